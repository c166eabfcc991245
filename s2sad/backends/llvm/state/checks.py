"""The checks that a kernel makes as it runs.

A kernel never raises an exception of the user's program. It *bails out*: it undoes its writes,
and hands the call to Python with a code that says why.
"""

from __future__ import annotations

from contextvars import ContextVar

from s2sad.backends.llvm.assembly.code import (
    LIMIT,
    Variable,
    jump_unless,
    label,
)
from s2sad.backends.llvm.assembly.module import module
from s2sad.backends.llvm.assembly.registers import (
    FALSE,
    TRUE,
    Int,
    Reg,
    assume_equal,
)
from s2sad.backends.llvm.variants import (
    ANOMALY,
    FAILED,
)


class Checks:
    """The jumps to a kernel's exits, and whether one of them can follow a write to an argument."""

    def __init__(self, covers_arithmetic: bool) -> None:
        self.covers_arithmetic = covers_arithmetic  # Python's own, which raises and never wraps
        self.predicate = TRUE  # of code that runs whether or not its branch is taken
        self.has_written = self.may_bail_after_write = False
        self.exits: dict[int, str] = {}  # the label for each code
        self._suspicious = Variable(FALSE)
        self._has_suspicions = False

    def require(self, condition: Reg, code: int = ANOMALY) -> None:
        """Bail out unless a condition holds."""
        scope, fact = module().scope, f"holds {condition.text}"
        if not condition.value and not scope.recall(fact):
            if code not in self.exits:
                self.exits[code] = label()
            jump_unless(condition, self.exits[code])
            scope.known[fact] = True
            self.may_bail_after_write |= code != FAILED and (self.has_written or scope.in_loop)

    def require_equal(self, a: Int, b: Int, code: int = ANOMALY) -> None:
        self.require(a.eq(b), code)
        assume_equal(a, b)

    def suspect(self, condition: Reg) -> None:
        """Bail out later if the condition holds. Until then the code must be safe regardless."""
        if condition.value is not False:
            self._suspicious.set(self._suspicious.get() | (condition & self.predicate))
            self._has_suspicions = True

    def settle(self) -> None:
        """Bail out if there has been a suspicion. A loop may raise one further down."""
        if self._has_suspicions or module().scope.in_loop:
            self.require(~self._suspicious.get())

    def bounded(self, value: Int, low: int = -LIMIT) -> Int:
        """Bail out unless an integer is small enough to be a length or the end of a range."""
        if not value.is_between(max(low, -16 * LIMIT), 16 * LIMIT):
            self.require((value - low).is_below(LIMIT - low))
        return value if value.is_between(-16 * LIMIT, 16 * LIMIT) else value.narrowed(low, LIMIT)


current = ContextVar[Checks]("checks")
checks = current.get
