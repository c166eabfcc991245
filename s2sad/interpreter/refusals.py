"""The errors and warnings of an interpreted call, placed at the user's line."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence
from itertools import takewhile
from traceback import walk_tb
from typing import Any, NoReturn

import numpy as np

from s2sad.interpreter.frames import (
    call_chain,
    followed_frames,
    function_of,
    innermost_users_line,
    is_followed,
)
from s2sad.runtime.reach import library_of
from s2sad.support.errors import CannotCompile, DifferentiationError, Position, refusal
from s2sad.support.recursion import limit

HOLD_CONSTANT = "hold the argument constant with s2sad.stop_gradient"
_DEEP = 100  # calls, below which a `RecursionError` is none of the interpreter's doing
_shown: dict[Any, Any] = {}  # for the filters of `warnings`


def name_of(callee: Any) -> str:
    """Return the name by which a user would know a function."""
    name = getattr(callee, "__qualname__", None) or getattr(callee, "__name__", None)
    if not isinstance(name, str):
        return f"a {type(callee).__name__} object"
    if isinstance(getattr(callee, "__self__", None), np.ufunc):
        return f"{name_of(callee.__self__)}.{callee.__name__}"
    path = str(getattr(callee, "__module__", None) or "builtins").split(".")
    packages = [".".join(path[: k + 1]) for k in range(len(path))]
    top = name.partition(".")[0]
    module = next((p for p in packages if top in vars(sys.modules.get(p, sys))), packages[-1])
    return name if module in ("builtins", "__main__") else f"{module.lstrip('_')}.{name}"


class Refusals:
    """What one call has been refused for. The user's `except` cannot make it forget."""

    def __init__(self, variables: Sequence[str], position: Position | None) -> None:
        self.variables = " or ".join(variables)  # the differentiated parameters
        self.position = position  # of the function, for refusals that belong to no line of it
        self.first: DifferentiationError | None = None
        self.must_not_return: DifferentiationError | None = None  # but it may raise
        self._warned: set[tuple[str, Position]] = set()

    def refuse(self, what: str, cause: str, way_out: str) -> NoReturn:
        """Refuse to go through `what`."""
        frames = followed_frames()
        inside = list(takewhile(lambda f: library_of(f.f_code.co_filename), reversed(frames)))
        if inside:  # users know the library's function that they called, and not its insides
            entered = function_of(inside[-1])
            what, cause = (
                name_of(entered),
                f"It has no rule, and its source leads to {what}. {cause}",
            )
        raise self.remember(self.error(f"cannot differentiate through {what}", cause, way_out))

    def remember(self, error: DifferentiationError) -> DifferentiationError:
        """Keep the first refusal, which the call raises even if the user's code catches it."""
        self.first = self.first or error
        return error

    def warn_once(self, summary: str, why: CannotCompile, advice: str = "") -> None:
        """Say that an option cannot be honoured at the present line."""
        position = self.present_line()
        if position is not None and (summary, position) not in self._warned:
            self._warned.add((summary, position))
            text = f"{summary}, because {why.reason}\n  {position}\n{advice}".rstrip()
            warnings.warn_explicit(text, UserWarning, position.file, position.line, registry=_shown)

    def lose_derivative(self, error: Exception) -> None:
        """Note that a compiled piece raised, so the call is refused if it goes on to return."""
        if self.must_not_return is not None:
            return
        if isinstance(error, DifferentiationError):
            self.must_not_return = error
            return
        self.must_not_return = self.error(
            f"cannot differentiate past a {type(error).__name__} that was caught",
            "It came out of compiled code that cannot be run a second time to record how far it "
            "got.",
            "Move the prints and random draws out of the `try`, or set S2SAD_DISABLE=promote.",
        )

    def too_deep(self, position: Position | None) -> DifferentiationError:
        error = refusal(
            "cannot differentiate recursion that is this deep",
            position,
            "It passes through special methods, generators or call-backs, and each such call "
            "takes more of the stack than in plain code.",
            "Recurse by calling a function or a method directly, or write a loop.",
        )
        return self.remember(error)

    def note_overflow(self, error: RecursionError) -> None:
        """Refuse if it was Python's guard of the C stack, from 3.12, that ended a recursion."""
        steps = [step for step in walk_tb(error.__traceback__) if is_followed(step[0])]
        if _DEEP < len(steps) < limit.users() and "maximum recursion depth" in str(error):
            self.too_deep(call_chain(steps))

    def aliased_write(self) -> DifferentiationError:
        error = self.error(
            "cannot differentiate a write to data that is reached in two ways",
            f"Data in {self.variables} can also be reached through another argument, a global "
            "or a closure. The gradient holds that other route fixed, but a write changes both.",
            "Pass a copy, or use only one of the routes.",
        )
        return self.remember(error)

    def error(self, summary: str, *advice: str) -> DifferentiationError:
        """Build a refusal at the present line, with the calls that led there."""
        return refusal(summary, self.present_position(), *advice)

    def present_line(self) -> Position | None:
        return innermost_users_line() or self.position

    def present_position(self) -> Position | None:
        """Return the present line with the calls that led there."""
        frames = followed_frames()
        return call_chain([(frame, frame.f_lineno) for frame in frames]) or self.position
