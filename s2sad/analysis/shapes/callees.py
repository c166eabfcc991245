"""Gives a subroutine an `assume` of its own, of what is proved at every call of it.

So a helper's adjoint is as free of `unbroadcast` as it would be inlined, and it still checks its
arguments when it is called by itself.
"""

from __future__ import annotations

from collections.abc import Sequence

from s2sad.analysis.shapes.assumptions import ShapeAssumptions
from s2sad.analysis.shapes.betting import Bettor
from s2sad.analysis.shapes.binding import LengthBinding
from s2sad.analysis.shapes.facts import Facts
from s2sad.analysis.shapes.inference import Shapes
from s2sad.analysis.shapes.lengths import Condition, Length
from s2sad.ir.nodes import Function, Operation, Region, Value

InlinedCall = tuple[Operation, Sequence[Value]]  # its first operation, and its arguments


class CallerShapes(Shapes):
    """The lengths in a function that has its helpers inlined, with the facts at each operation."""

    def __init__(self, function: Function) -> None:
        self._before: dict[Operation, Facts] = {}
        super().__init__(function)

    def _scan(self, region: Region) -> None:
        for op in region.operations:
            self._before[op] = self.table.facts
            super()._scan(Region([], [op]))

    def assumed_in(
        self, callee: Function, varied: Sequence[int], calls: Sequence[InlinedCall]
    ) -> Function:
        """Return `callee` with what it may assume, given all the calls of it."""
        if not (varied and self._before):
            return callee
        params = callee.body.params
        bindings = [LengthBinding(params, args, self.table, self._before[op]) for op, args in calls]
        return ShapeAssumptions.of(callee, _Prover(callee, varied, bindings).bets).stated_in(callee)


class _Prover(Bettor):
    """A bettor whose example is every call at once, so that it bets only on what is certain."""

    def __init__(
        self, callee: Function, varied: Sequence[int], bindings: Sequence[LengthBinding]
    ) -> None:
        self._bindings = bindings
        super().__init__(callee, varied, {})

    def _example(self, length: Length) -> int | None:
        """Return 0 if it is zero in every call, and 1 if it is never negative."""
        for value, is_equality in (0, True), (1, False):
            proofs = (b.facts.implies(Condition(b(length), is_equality)) for b in self._bindings)
            if length.is_known_on_entry and all(proofs):
                return value
        return None
