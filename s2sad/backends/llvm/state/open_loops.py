"""The loops of the user's code that enclose the place where code is being written."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from s2sad.backends.llvm.assembly.module import CodeScope, inside
from s2sad.backends.llvm.assembly.registers import (
    Atom,
    Int,
)
from s2sad.backends.llvm.state.checks import Checks


@dataclass
class CountedLoop:
    """A loop whose counter takes each value below `count`, and the scope just before it."""

    counter: Atom
    count: Int
    before: CodeScope
    follows_write: bool  # of an argument
    indexes_an_array: bool = False  # then it ends soon


class OpenLoops:
    """The stack of those loops, along which a check may move outwards."""

    def __init__(self, checks: Checks) -> None:
        self._checks = checks
        self.stack: list[CountedLoop | None] = []  # None marks what a check must not leave
        self.depth = 0
        self.inlines_math = False  # in the scalar code of the innermost one

    @property
    def innermost(self) -> CountedLoop | None:
        return self.stack[-1] if self.stack else None

    @contextmanager
    def beneath(self, loop: CountedLoop | None) -> Iterator[None]:
        self.stack.append(loop)
        yield
        self.stack.pop()

    @contextmanager
    def before(self, loop: CountedLoop) -> Iterator[None]:
        """Add code in front of a loop, where the loop's own writes have not happened yet."""
        has_written, self._checks.has_written = self._checks.has_written, loop.follows_write
        with inside(loop.before):
            yield
        self._checks.has_written = has_written


current = ContextVar[OpenLoops]("open_loops")
open_loops = current.get
