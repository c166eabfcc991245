"""Finds the user's line from inside a rule, even when that line's own frame is gone."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

from s2sad.support.errors import Position
from s2sad.support.identity import is_own_file

T = TypeVar("T")


def on_behalf_of(
    position: Position | None, function: Callable[..., T], /, *args: Any, **keywords: Any
) -> T:
    """Make a call that belongs to a line which ran earlier, as a step of a backward pass does."""
    return function(*args, **keywords)


def users_line() -> Position | None:
    """Return the innermost line that is not s2sad's own, or that s2sad is working for."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        if code is on_behalf_of.__code__ and (position := frame.f_locals["position"]):
            return position  # type: ignore[no-any-return]
        if not is_own_file(code.co_filename):
            return Position(code.co_filename, frame.f_lineno, code.co_name)
        frame = frame.f_back
    return None
