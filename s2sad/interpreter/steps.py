"""The steps on the tape, and the table of their forward forms.

A step is a function and its arguments after the first, which is the `AdjointTable`. The function
pulls adjoints back. Its forward form takes the same arguments, and carries tangents across.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

Step = tuple[Any, ...]
F = TypeVar("F", bound=Callable[..., Any])

FORWARD_FORMS: dict[Any, Callable[..., Any]] = {}
OVERWRITING: set[Any] = set()  # the steps that stand for a write to their first argument


def forward_form_of(backward: Callable[..., Any], overwrites: bool = False) -> Callable[[F], F]:
    def register(forward: F) -> F:
        FORWARD_FORMS[backward] = forward
        if overwrites:
            OVERWRITING.add(backward)
        return forward

    return register
