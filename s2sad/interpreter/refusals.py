"""The errors and warnings of an interpreted call, placed at the user's line."""

from __future__ import annotations

import ast
import linecache
import re
import sys
import warnings
from collections.abc import Sequence
from dataclasses import replace
from traceback import walk_tb
from types import FrameType, ModuleType
from typing import Any, NoReturn

import numpy as np

from s2sad.interpreter.frames import (
    call_chain,
    followed_frames,
    function_of,
    innermost_users_line,
    is_followed,
    is_users,
)
from s2sad.runtime.reach import library_of
from s2sad.support.errors import CannotCompile, DifferentiationError, Position, refusal
from s2sad.support.recursion import limit

HOLD_CONSTANT = "hold the argument constant with s2sad.stop_gradient"
WRITE_A_RULE = (
    "Give it a rule with s2sad.rrule, or write that step with NumPy's and SciPy's functions, "
    f"or {HOLD_CONSTANT}."
)
_HOLDING = re.compile(r",? or hold [\w ]+ constant with s2sad\.stop_gradient")
_CONSTRUCTOR = re.compile(r"\.__(init|new)__$")
_IF_UNUSED = f"If the result does not depend on this line, {HOLD_CONSTANT}."
_INNER_CALLS_SHOWN = 2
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
    found = ((p, vars(sys.modules.get(p, sys)).get(top, sys)) for p in packages)
    module = next((p for p, known in found if type(known) is not ModuleType), packages[-1])
    name = _CONSTRUCTOR.sub("", name)
    return name if module in ("builtins", "__main__") else f"{module.lstrip('_')}.{name}"


def without_holding(advice: str) -> str:
    """Return advice less its clause on `stop_gradient`, which would lose the derivative."""
    return _HOLDING.sub("", advice)


class Refusal:
    """The parts of an error for users. Their own last line comes first, and a library's last."""

    def __init__(self, summary: str, position: Position | None, *advice: str) -> None:
        self._summary, self._position, self._advice = summary, position, advice

    def of_a_needed_value(self) -> Refusal:
        """Return this for use where the result is known to depend on what is refused."""
        return Refusal(self._summary, self._position, *map(without_holding, self._advice))

    def error(self) -> DifferentiationError:
        summary, position, advice = self.parts()
        return refusal(summary, position, *advice)

    def parts(self) -> tuple[str, Position | None, list[str]]:
        stack = self._position.stack() if self._position else []
        own = [stack[k] for k in _users([place.file for place in stack])] or stack[:1]
        inside = stack[len(own[-1].stack()) :] if own else []
        lines = [f"  called from {place}" for place in own[-2::-1]]
        if left_out := len(inside[:-_INNER_CALLS_SHOWN]):
            calls = "1 call" if left_out == 1 else f"{left_out} calls"
            lines.append(f"  which goes through {calls} of library code")
        lines += [f"  and leads to {place}" for place in inside[-_INNER_CALLS_SHOWN:]]
        lines += map(without_holding, self._advice)
        if own and not inside and any(map(_HOLDING.search, self._advice)):
            if _discards_its_result(own[-1]):
                lines.append(_IF_UNUSED)
        return self._summary, replace(own[-1], caller=None) if own else None, lines


def _users(files: Sequence[str]) -> list[int]:
    """Return the places of the user's files in a chain. At a prompt, the first stands for one."""
    found = [k for k, file in enumerate(files) if is_users(file)]
    return found or [k for k, file in enumerate(files[:1]) if library_of(file) is None]


def _discards_its_result(place: Position) -> bool:
    try:
        body = ast.parse(linecache.getline(place.file, place.line).strip()).body
    except SyntaxError:
        return False
    call = body[0].value if len(body) == 1 and isinstance(body[0], ast.Expr) else None
    return isinstance(call, ast.Call) and not any(
        isinstance(node, ast.Call) for node in ast.walk(call) if node is not call
    )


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
        raise self.remember(self.prepare(what, cause, way_out).error())

    def prepare(self, what: str, cause: str, way_out: str) -> Refusal:
        """Return the refusal to go through `what` at the present line, which may never be due."""
        frames = followed_frames()
        own = _users([frame.f_code.co_filename for frame in frames])
        inside = frames[own[-1] + 1 :] if own else frames
        if inside:  # users know the library's function that they called, and not its insides
            entered = name_of(function_of(inside[0]))
            what, cause = entered, f"It has no rule, and its source leads to {what}. {cause}"
            if "s2sad." in way_out:  # the user can neither give a rule nor hold a value in there
                way_out = WRITE_A_RULE.replace("Give it", f"Give {entered}")
        return Refusal(f"cannot differentiate through {what}", self._place(frames), cause, way_out)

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
        error = Refusal(
            "cannot differentiate recursion that is this deep",
            position,
            "It passes through special methods, generators or call-backs, and each such call "
            "takes more of the stack than in plain code.",
            "Recurse by calling a function or a method directly, or write a loop.",
        ).error()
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
        return Refusal(summary, self.present_position(), *advice).error()

    def present_line(self) -> Position | None:
        return innermost_users_line() or self.position

    def present_position(self) -> Position | None:
        """Return the present line with the calls that led there."""
        return self._place(followed_frames())

    def _place(self, frames: list[FrameType]) -> Position | None:
        return call_chain([(frame, frame.f_lineno) for frame in frames]) or self.position
