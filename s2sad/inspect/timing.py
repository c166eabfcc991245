"""Measures the time that each of the user's lines takes in an interpreted call."""

from __future__ import annotations

import sys
from collections import Counter
from time import perf_counter
from types import FrameType
from typing import Any

from s2sad.interpreter.frames import is_followed
from s2sad.interpreter.pieces import run_adjoint
from s2sad.runtime.reach import library_of
from s2sad.support.errors import Position
from s2sad.support.recursion import with_deep_stack

_COMPILING = with_deep_stack(id).__code__  # every stage of the compiler runs under this code
_IN_A_PIECE, _IN_THE_COMPILER = "piece", "compiler"
Account = tuple[str, int, str] | str | None  # a file, a line and a function; or one of those two


class LineTimer:
    """A tracer that charges time to the innermost line, but for what pieces and the compiler take.

    A library's code counts towards the line that called it.
    """

    def __init__(self) -> None:
        self._seconds: dict[Account, float] = Counter()  # type: ignore[assignment]
        self._accounts: list[Account] = [None]
        self._since = 0.0

    def __enter__(self) -> LineTimer:
        self._previous, self._since = sys.gettrace(), perf_counter()
        sys.settrace(self._called)
        return self

    def __exit__(self, *error: object) -> None:
        sys.settrace(self._previous)

    def _called(self, frame: FrameType, event: str, _: object) -> Any:
        code, account = frame.f_code, self._accounts[-1]
        if code is _COMPILING or (code is run_adjoint.__code__ and account != _IN_THE_COMPILER):
            account = _IN_THE_COMPILER if code is _COMPILING else _IN_A_PIECE
            frame.f_trace_lines = False
        elif is_followed(frame) and library_of(code.co_filename) is None:
            account = code.co_filename, frame.f_lineno, code.co_name
        else:
            return None
        self._seconds[self._accounts[-1]] += perf_counter() - self._since
        self._accounts.append(account)
        self._since = perf_counter()
        return self._went_on

    def _went_on(self, frame: FrameType, event: str, _: object) -> Any:
        self._seconds[self._accounts[-1]] += perf_counter() - self._since
        if event == "return":
            self._accounts.pop()
        elif event == "line":
            self._accounts[-1] = frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name
        self._since = perf_counter()
        return self._went_on

    def shares(self) -> tuple[list[tuple[Position, float]], float]:
        """Return the lines with their shares of the time, largest first, and that of the pieces."""
        lines = {key: time for key, time in self._seconds.items() if isinstance(key, tuple)}
        total = sum(lines.values()) + self._seconds[_IN_A_PIECE] or 1.0
        ranked = sorted(lines, key=lines.__getitem__, reverse=True)
        shares = [(Position(*key), lines[key] / total) for key in ranked]
        return shares, self._seconds[_IN_A_PIECE] / total
