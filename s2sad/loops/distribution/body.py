"""What is known of the body of a loop that may be distributed."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from s2sad.analysis.effects import MEASURES, has_effects, written_by
from s2sad.analysis.flows import Family, Flows
from s2sad.analysis.shapes import Shapes
from s2sad.analysis.shapes.lengths import Length
from s2sad.ir.nodes import (
    Call,
    Const,
    Loop,
    Operation,
    Region,
    Value,
    free_variables,
    variables,
)
from s2sad.ir.types import INT, Array, Scalar, Shape
from s2sad.loops.calls import CallList
from s2sad.loops.nests import StepRange
from s2sad.loops.strategy import Strategy
from s2sad.support.properties import cached_property


def rank(value: Value) -> int:
    return getattr(value.type, "ndim", 0) or 0


def dtype(value: Value) -> np.dtype[Any]:
    found: np.dtype[Any] = value.type.dtype  # type: ignore[union-attr]
    return found


class LoopBody:
    """The operations of a loop's body, and what they depend on.

    The analyses are of the `original` loop. `made_lengths` has the shapes of new arrays.
    """

    def __init__(
        self,
        original: Loop,
        region: Region,
        steps: StepRange,
        flows: Flows,
        shapes: Callable[[], Shapes],
        strategy: Strategy,
    ) -> None:
        self.loop, self.steps, self.flows, self.strategy = original, steps, flows, strategy
        self.operations, self._shapes = list(region.operations), shapes
        self.expectations = CallList(original)  # checks and views, made for each block
        self.first, self.end = Value(INT, "first"), Value(INT, "end")  # of a block's steps
        self._bases: dict[Value, Value] = {}
        self.made_lengths: dict[Value, tuple[Length, ...]] = {}  # of the arrays that are new
        self.makers = {v: op for op in self.operations for v in op.results}
        self.inner = {*region.params, *self.makers}
        self.invariants = [*filter(self._adopt_if_invariant, region.operations)]

    def _adopt_if_invariant(self, op: Operation) -> bool:
        """Take a call out of the body if every step would get the same from it."""
        if not isinstance(op, Call) or len(op.results) != 1 or has_effects(op):
            return False
        (result,) = op.results
        if not isinstance(result.type, Scalar | Array | Shape) or self.flows[result].written:
            return False
        if op.function not in MEASURES and any(map(self.changes, variables(op.operands))):
            return False
        if not self.inner.isdisjoint(variables(op.operands)):
            return False
        self.operations.remove(op)
        self.inner.remove(result)
        del self.makers[result]
        return True

    def replace(self, op: Operation, operations: Sequence[Operation]) -> None:
        at = self.operations.index(op)
        self.operations[at : at + 1] = operations
        self.makers |= {value: new for new in operations for value in new.results}
        self.inner.update(self.makers)

    def maker(self, value: Value, *functions: Any) -> Call | None:
        """Return the call in the body that makes a value, if it is of one of these functions."""
        op = self.makers.get(value)
        return op if isinstance(op, Call) and op.function in functions else None

    @cached_property
    def _changed(self) -> set[object]:
        return {self.flows[array] for array in written_by(self.loop)}

    def changes(self, value: Value) -> bool:
        """Tell whether the loop may write an array."""
        return isinstance(value.type, Array) and self.family(value) in self._changed

    def is_invariant(self, value: Value) -> bool:
        return value not in self.inner and not self.changes(value)

    def offset(self, value: Value) -> tuple[Value, int] | None:
        """If an integer is the counter plus or minus an invariant, return that and its sign."""
        if value is self.loop.item:
            return Const(0), 1
        op = self.maker(value, operator.add, operator.sub)
        if op is None or any(arg.type != INT for arg in op.args):
            return None
        counter, other = op.args
        if op.function is operator.add and other is self.loop.item:
            counter, other = other, counter
        is_shifted = counter is self.loop.item and other not in self.inner
        return (other, 1 if op.function is operator.add else -1) if is_shifted else None

    def ends(self, counter: Value, calls: CallList) -> list[Value]:
        """Return the range, over a block, of an integer that follows the loop's counter."""
        shift, sign = self.offset(counter) or (Const(0), 1)
        move = operator.add if sign > 0 else operator.sub
        return [calls.call(move, INT, end, shift) for end in (self.first, self.end)]

    def add_invariant(self, view: Value, base: Value, lengths: tuple[Length, ...]) -> None:
        """Note a view that is made for each block."""
        self.made_lengths[view], self._bases[view] = lengths, base
        self._axes.update({length: (view, axis) for axis, length in enumerate(lengths)})

    def family(self, array: Value) -> Family:
        return self.flows[self._bases.get(array, array)]

    def lengths(self, value: Value) -> Sequence[Length]:
        if not rank(value):
            return ()
        if isinstance(value, Const):
            return [*map(Length.of, value.value.shape)]
        return self.made_lengths.get(value) or self._shapes().key(value)

    def size(self, value: Value) -> float:
        """Return the number of elements, or infinity if that is not known."""
        return math.prod(math.inf if n.value is None else n.value for n in self.lengths(value))

    @cached_property
    def _axes(self) -> dict[Length, tuple[Value, int]]:
        arrays = (
            value for value in free_variables(self.loop.body) if isinstance(value.type, Array)
        )
        return {n: (x, axis) for x in arrays for axis, n in enumerate(self.lengths(x))}

    def has_steady_shape(self, value: Value) -> bool:
        """Tell whether each length is a constant, or that of an array from outside the loop."""
        return all(n.value is not None or n in self._axes for n in self.lengths(value))

    def steady_shape(self, value: Value, calls: CallList) -> list[Value]:
        return [
            calls.call(np.size, INT, *self._axes[n]) if n.value is None else Const(n.value)
            for n in self.lengths(value)
        ]
