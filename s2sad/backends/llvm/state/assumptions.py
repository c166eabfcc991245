"""Speculation: a kernel assumes what is nearly always so, and checks it.

If it was wrong it bails out with the name of the assumption, which the next variant withdraws.
"""

from __future__ import annotations

from contextvars import ContextVar

from s2sad.backends.llvm.assembly.registers import (
    Int,
    Reg,
    assume_equal,
)
from s2sad.backends.llvm.state.checks import Checks
from s2sad.backends.llvm.variants import (
    assumption,
    is_assumed,
)


class Disproved(Exception):
    """The news that an assumption is false at compile time, so the kernel must be written again."""


class Assumptions:
    """What one variant of a kernel may still assume, at each line of the user's code."""

    def __init__(self, withdrawn: frozenset[int], checks: Checks) -> None:
        self._withdrawn, self._checks = withdrawn, checks
        self.line = 0  # stands for the line that is being translated
        self.guards_chains = True  # false if it assumes that no gradient is NaN

    def checked_by(self, checks: Checks) -> Assumptions:
        """Return the same assumptions, for code with other exits."""
        made = Assumptions(self._withdrawn, checks)
        made.line, made.guards_chains = self.line, self.guards_chains
        return made

    def assumes(self, kind: str) -> bool:
        return is_assumed(kind, self.line, self._withdrawn)

    def speculate(self, kind: str, condition: Reg, *, everywhere: bool = False) -> None:
        """Bail out unless a condition holds, and withdraw its kind of assumption."""
        code = assumption(kind, 0 if everywhere else self.line)
        if condition.value is False:
            raise Disproved(code)
        self._checks.require(condition, code)

    def speculate_equal(self, kind: str, a: Int, b: Int) -> None:
        self.speculate(kind, a.eq(b))
        assume_equal(a, b)


current = ContextVar[Assumptions]("assumptions")
assumptions = current.get
