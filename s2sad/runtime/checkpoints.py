"""The mark that asks for code to be run again in the backward pass, rather than saved."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def checkpoint(target: T) -> T:
    """Mark a function, or what a `for` loop goes over. A plain call gives the same value.

    Of a function only the inputs are saved. Of a loop of n iterations, the state is saved about
    sqrt(n) times. The backward pass computes the rest again.
    """
    if not callable(target):
        return target
    function: Callable[..., Any] = target

    @functools.wraps(function)
    def checkpointed(*args: Any, **keywords: Any) -> Any:
        return call_checkpointed(function, *args, **keywords)

    return checkpointed  # type: ignore[return-value]


def call_checkpointed(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    for _ in checkpoint(range(1)):
        result = function(*args, **keywords)
    return result
