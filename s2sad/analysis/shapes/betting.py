"""Chooses what to assume of a function's arguments, so that it is known where they broadcast.

`x + y` may repeat `x` if one of its axes has length 1, and the adjoint must then sum along it.
The bet is that later calls broadcast as the first does: here that `len(x) == len(y)`, or that
`len(x) == 1`. It speaks only of what is known on entry, so it is settled before anything runs.
Where lengths depend on the data, as after a mask, nothing is assumed.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

import numpy as np

from s2sad.analysis.activity import varying_values
from s2sad.analysis.shapes.inference import Shapes
from s2sad.analysis.shapes.lengths import (
    ONE,
    Condition,
    Dimensions,
    InputAxis,
    Length,
    LengthOperator,
    Symbol,
    cases,
)
from s2sad.analysis.shapes.rules import MATRIX_PRODUCTS, is_elementwise
from s2sad.analysis.shapes.table import Indeterminate, rank
from s2sad.ir.nodes import Call, Function

Sizes = Mapping[InputAxis, int]  # in an example; of those that are left out nothing is assumed
MOST_EFFORT = 200  # operators that are settled for the sake of one pair of lengths


def choose_bets(function: Function, varied: Sequence[int], sizes: Sizes) -> list[Condition]:
    """Return conditions that the example meets. `varied` are places among the parameters."""
    return Bettor(function, varied, sizes).bets


class Bettor(Shapes):
    """A walk that makes a bet wherever it would otherwise have to ask at run time."""

    def __init__(self, function: Function, varied: Sequence[int], sizes: Sizes) -> None:
        self._sizes, self._varying = sizes, varying_values(function, varied)
        self._effort = 0
        super().__init__(function)

    def _start(self, function: Function) -> None:
        super()._start(function)
        self.bets: list[Condition] = []

    @contextmanager
    def _inside(self) -> Iterator[None]:
        count = len(self.bets)
        with super()._inside():
            yield
        for bet in self.bets[count:]:
            self.table.facts = self.table.facts.given(bet)

    def _scan_call(self, op: Call) -> None:
        super()._scan_call(op)
        with suppress(Indeterminate):
            for small, large in self._broadcasts(op):
                for a, b in zip(small[::-1], large[::-1]):
                    if not self._agree(a, b):
                        self._agree(a, ONE)

    def _broadcasts(self, op: Call) -> Iterator[tuple[Dimensions, Dimensions]]:
        """Yield the shape of each operand that varies, and the shape to which it is broadcast."""
        shape = self.table.shape
        if op in self._targets and op.args[2] in self._varying:
            yield shape(op.args[2]), self._targets[op]
        if len(op.results) != 1 or not rank(result := op.results[0]):
            return
        operands = [arg for arg in op.args if arg in self._varying]
        if op.function in (*MATRIX_PRODUCTS, np.linalg.solve):
            core = 1 if any(rank(arg) == 1 for arg in op.args) else 2
            yield from ((shape(arg)[:-2], shape(result)[:-core]) for arg in operands)
        elif op.function is np.broadcast_to or is_elementwise(op):
            yield from ((shape(arg), shape(result)) for arg in operands)

    def _agree(self, a: Length, b: Length) -> bool:
        self._effort = MOST_EFFORT
        return a == b or self._try_equal(a, b)

    def _try_equal(self, a: Length, b: Length) -> bool:
        """Make bets from which it follows that two lengths are equal, or else make none."""
        table, facts, count = self.table, self.table.facts, len(self.bets)
        if self._make_polynomial(a - b):
            gap = table.facts.reduce(a - b)
            if gap.symbols and self._example(gap) == 0:
                self._bet(Condition(gap, is_equality=True))
        if table.facts.are_equal(a, b):
            return True
        table.facts, self.bets = facts, self.bets[:count]
        return False

    def _make_polynomial(self, length: Length) -> bool:
        """Bet on the case that each operator in a length takes. Quotients may stay."""
        while (x := _innermost_operator(self.table.facts.reduce(length))) is not None:
            self._effort -= 1
            if self._effort < 0 or not self._settle(x):
                return False
        return True

    def _settle(self, x: Symbol) -> bool:
        if x.operator is LengthOperator.EITHER:
            return self._try_equal(*x.args[:2])
        if x.operator is LengthOperator.BROADCAST:
            a, b = x.args[:2]
            return self._try_equal(a, b) or self._try_equal(a, ONE) or self._try_equal(b, ONE)
        assert x.operator is not None
        for gaps, _ in cases(x.operator, x.args):
            doubtful = (gap for gap in gaps if not self.table.facts.is_natural(gap))
            needed = [self._on_entry(gap) for gap in doubtful]
            if all((value := self._example(gap)) is not None and value >= 0 for gap in needed):
                for gap in needed:
                    self._bet(Condition(gap))
                return self.table.facts.reduce(Length.of(x)).symbol is not x
        return False

    def _on_entry(self, gap: Length) -> Length:
        """Replace the counters of loops by their bounds, so that one test serves each iteration."""
        for x in reversed(gap.symbols):
            if not x.is_known_on_entry and (worst := self.table.facts.at_worst(gap, x)):
                return self._on_entry(worst)
        return gap

    def _bet(self, condition: Condition) -> None:
        self.bets.append(condition)
        self.table.facts = self.table.facts.given(condition)

    def _example(self, length: Length) -> int | None:
        def value_of(x: Symbol) -> int | None:
            if divisor := x.divisor:
                return None if (whole := self._example(x.args[0])) is None else whole // divisor
            return None if x.source is None else self._sizes.get(x.source)

        return length.evaluate(value_of)


def _innermost_operator(length: Length) -> Symbol | None:
    """Return the operator in a length that has to be settled first.

    The arguments of a broadcast or a branch may agree while they are still unsettled.
    """
    for x in length.symbols:
        if x.operator in (LengthOperator.BROADCAST, LengthOperator.EITHER):
            return x
        if inner := next(filter(None, map(_innermost_operator, x.args)), None):
            return inner
        if x.operator is not None and not x.divisor:
            return x
    return None
