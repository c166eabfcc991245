"""Source positions, and the two ways in which the compiler says no."""

from __future__ import annotations

import linecache
import os
from collections import deque
from dataclasses import dataclass, replace
from types import CodeType
from typing import Any

_LONGEST_QUOTE = 200  # characters; a generated line can fill the screen


@dataclass(frozen=True, slots=True)
class Position:
    """A line of the user's code, and the call through which it was reached."""

    file: str
    line: int
    function: str
    statement: str = ""  # the enclosing statement on one line; of a compound one, its header
    caller: Position | None = None

    @staticmethod
    def of(code: CodeType) -> Position:
        """Return where a function begins."""
        return Position(code.co_filename, code.co_firstlineno, code.co_name)

    def called_from(self, caller: Position | None) -> Position:
        if self.caller is not None:
            caller = self.caller.called_from(caller)
        return self if caller is None else replace(self, caller=caller)

    def stack(self) -> list[Position]:
        """Return the calls that led here, outermost first, and then this position."""
        return [*(self.caller.stack() if self.caller else ()), self]

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.line).strip() or self.statement
        text = text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]} ..."
        return f"{os.path.basename(self.file)}:{self.line}, in {self.function}:  {text}"


def same_statement(a: Position | None, b: Position | None) -> bool:
    """Tell whether two positions are known, and lie in one statement of one call."""
    return a is not None and b is not None and (a.statement, a.caller) == (b.statement, b.caller)


class DifferentiationError(Exception):
    """The code cannot be differentiated. The message gives the place, the cause and a way out."""

    __module__ = "s2sad"


class GradientWarning(UserWarning):
    """The gradient is the derivative of what ran, but that may not be the function's slope."""

    __module__ = "s2sad"


def located(summary: str, position: Position | None, *advice: str) -> str:
    """Return a message in lines: its summary, the calls that led to a place, and then advice."""
    places = [f"  {place}" for place in position.stack()] if position else []
    return "\n".join([summary, *places, *advice])


def refusal(summary: str, position: Position | None, *advice: str) -> DifferentiationError:
    """Build the error for users. `advice` is the cause and then a way out, a sentence each."""
    return DifferentiationError(located(summary, position, *advice))


class CannotCompile(Exception):
    """A stage cannot treat this code as a whole, so a more general and slower route runs it.

    Users meet the reason only as an explanation. It completes "... because".
    """

    def __init__(self, reason: str, position: Position | None = None) -> None:
        super().__init__(reason)
        self.reason, self.position = reason, position


class Trap(CannotCompile):
    """A piece has come to code that was not compiled, so the interpreter has to make the call.

    Compiled code gives its `number` among the piece's traps, which tells the position. `log` has
    the observable calls that the piece made, which must not be made again.
    """

    def __init__(self, reason: str, position: Position | None = None, number: int = -1) -> None:
        super().__init__(reason, position)
        self.number = number
        self.log: deque[Any] = deque()
        self.latest: dict[int, tuple[Any, Any]] = {}  # arrays that its replay has set back


class OverBudget(MemoryError):
    """A loop makes too many checkpoints, or one iteration of it alone saves too much."""

    def __init__(self, place: str, is_one_iteration: bool) -> None:
        super().__init__(place, is_one_iteration)
        self.place, self.is_one_iteration = place, is_one_iteration
