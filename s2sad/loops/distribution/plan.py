"""The choice of the operations that leave a loop: the costly ones, and what has to go with them."""

from __future__ import annotations

import math
import operator
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from s2sad.analysis.effects import MEASURES, is_view
from s2sad.ir.nodes import Call, Loop, Operation, Region, Value, reads, variables, walk
from s2sad.ir.primitives import WRITES, add_item, pop, subtract_item
from s2sad.ir.types import Array, Scalar
from s2sad.loops.distribution.batching import PRODUCTS, batching_rule, counters_in
from s2sad.loops.distribution.body import LoopBody, dtype, rank
from s2sad.loops.strategy import COSTLY, is_elementary, worthwhile
from s2sad.loops.sums import plain_sums
from s2sad.runtime import chain

_SMALL_MATRIX = 100  # elements, up to which a product with a vector gains nothing
_FEW = 8  # elements
_MOST_BYTES = 1 << 18  # of one step's value of a known shape; an unknown one must be a vector


@dataclass
class BatchPlan:
    """The operations that run in a batch before a block's steps, and after them.

    The epilogue ends in `sinks`. It reads what the prologue makes, and values that steps *stash*.
    """

    prologue: list[Call]
    epilogue: list[Call]
    sinks: list[Call]
    stashed: set[Value]


def outer_factors(body: LoopBody, value: Value) -> tuple[Call, Value, Value] | None:
    """If a matrix is the product of a column and a row that both vary, return that and the two."""
    op = body.maker(value, operator.mul, np.multiply, chain)
    if op is None or rank(value) != 2 or any(map(body.is_invariant, op.args)):
        return None
    for column, row in op.args, op.args[::-1]:
        lengths = [[n.value for n in body.lengths(x)] for x in (column, row)]
        if lengths[0][1:] == [1] and (rank(row) == 1 or (rank(row) == 2 and lengths[1][0] == 1)):
            return op, column, row
    return None


def term_of(body: LoopBody, sink: Call) -> Value:
    """Return what a sink adds or stores."""
    if sink.function in WRITES:
        return sink.args[2]
    return sink.args[1] if sink.args[0] in body.loop.state else sink.args[0]


class _BatchPlanner:
    def __init__(self, body: LoopBody) -> None:
        self._body = body
        self._readers: dict[Value, list[Operation | None]] = defaultdict(list)
        for op in body.operations:
            for value in reads(op):
                self._readers[value].append(op)
        for value in variables(body.loop.body.results):
            self._readers[value].append(None)
        self._calls = [op for op in body.operations if isinstance(op, Call)]
        self._sums = plain_sums(body.loop, replace(body.loop.body, operations=body.operations))
        self._is_scalar = not any(_is_array_work(body, op) for op in body.operations)

    def plan(self) -> BatchPlan | None:
        if not any(map(self._is_costly, self._calls)):
            return None
        early = self._independent()
        sinks = [op for op in self._calls if self._is_sum(op) or self._is_lone_write(op)]
        while True:  # each round but the last drops a sink
            late = self._late(sinks, early)
            wanted = [op for op in sinks if self._body.makers.get(term_of(self._body, op)) in late]
            inputs = self._inputs(late) - {op.results[0] for op in early}
            failing = self._downstream({v for v in inputs if not self._can_stash(v)}, late)
            kept = [op for op in wanted if term_of(self._body, op) not in failing]
            if kept == sinks:
                break
            sinks = kept
        seeds = [op for op in early if self._is_costly(op)]
        needed = self._upstream([*(op.results[0] for op in seeds), *self._inputs(late)], early)
        if not (seeds or sinks):
            return None
        return BatchPlan(self._in_order(needed), self._in_order(late), sinks, inputs)

    def _in_order(self, chosen: set[Call]) -> list[Call]:
        return [op for op in self._calls if op in chosen]

    def _is_outer(self, op: Call) -> bool:
        return bool(op.results and outer_factors(self._body, op.results[0]))

    def _is_costly(self, op: Call) -> bool:
        body = self._body
        if op.function in PRODUCTS:
            matrices = [arg for arg in op.args if rank(arg) == 2 and body.is_invariant(arg)]
            return any(body.size(matrix) > worthwhile(_SMALL_MATRIX) for matrix in matrices)
        if len(op.results) != 1 or not isinstance(op.results[0].type, Scalar | Array):
            return False
        if not worthwhile(COSTLY):
            return not is_view(op)
        if rank(op.results[0]):
            return self._is_outer(op) and body.size(op.results[0]) > worthwhile(_SMALL_MATRIX)
        return self._is_scalar and is_elementary(op)

    def _can_batch(self, op: Call) -> bool:
        body = self._body
        if batching_rule(body, op) is None:
            return False
        is_light = is_view(op) or self._is_outer(op) or self._is_light(op.results[0])
        return is_light and not all(map(body.is_invariant, variables(op.args)))

    def _is_light(self, value: Value) -> bool:
        size = self._body.size(value)
        return rank(value) <= 1 if math.isinf(size) else size * dtype(value).itemsize <= _MOST_BYTES

    def _can_stash(self, value: Value) -> bool:
        body = self._body
        is_read_once = len(self._readers[value]) == 1 or not body.changes(value)
        is_numeric = isinstance(value.type, Scalar | Array) and is_read_once
        return is_numeric and body.has_steady_shape(value) and self._is_light(value)

    def _independent(self) -> set[Call]:
        """Return the calls that depend only on the counter and on invariants."""
        body, found, known = self._body, set[Call](), set[Value]()
        for op in self._calls:
            operands = (v for v in variables(op.args) if v not in known and not body.offset(v))
            is_ready = all(map(body.is_invariant, operands))
            if is_ready and self._can_batch(op) and not self._is_outer(op):
                found.add(op)
                known.update(op.results)
        return found

    def _is_sum(self, op: Call) -> bool:
        if op not in self._sums:
            return False
        term = term_of(self._body, op)
        state = op.args[op.args[0] is term]
        return dtype(term) == dtype(op.results[0]) and not self._body.changes(state)

    def _is_lone_write(self, op: Call) -> bool:
        """Tell whether a write can wait, since the loop does nothing else with that memory.

        Additions commute, so there may be several of those.
        """
        body = self._body
        if op.function not in (operator.setitem, add_item, subtract_item):
            return False
        array, index, value = op.args
        counters = counters_in(body, array, index)
        if array in body.inner or counters not in ((1,) if _sets(op) else (0, 1)):
            return False
        if not isinstance(value.type, Scalar | Array) or dtype(value) != dtype(array):
            return False
        for other in walk(Region([], body.operations)):
            for at, operand in enumerate(variables(other.operands)):
                if other is op and at == 0 or getattr(other, "function", None) in MEASURES:
                    continue
                if isinstance(operand.type, Array) and body.family(operand) is body.family(array):
                    is_addition = getattr(other, "function", None) in (add_item, subtract_item)
                    if _sets(op) or not (is_addition and at == 0):
                        return False
        return not any(
            body.family(v) is body.family(array) for v in variables(body.loop.next_state)
        )

    def _late(self, sinks: list[Call], early: set[Call]) -> set[Call]:
        """Return the costly calls that end only in these sinks, and what lies between."""
        ending: set[Operation | None] = set(sinks)
        for op in reversed(self._calls):
            readers = self._readers[op.results[0]] if len(op.results) == 1 else []
            if readers and ending.issuperset(readers) and op not in sinks and self._can_batch(op):
                is_summed = all(
                    isinstance(x, Call) and x in sinks and _sums(self._body, x) for x in readers
                )
                if is_summed or not self._is_outer(op):
                    ending.add(op)
        late, made = set[Call](), set[Value]()
        for op in self._calls:
            is_reached = self._is_costly(op) or not made.isdisjoint(variables(op.args))
            if op in ending and op not in sinks and is_reached:
                late.add(op)
                made.update(op.results)
        return late

    def _inputs(self, calls: set[Call]) -> set[Value]:
        body, made = self._body, {op.results[0] for op in calls}
        operands = {value for op in calls for value in variables(op.args)} - made
        return {v for v in operands if not (body.is_invariant(v) or body.offset(v))}

    def _downstream(self, values: set[Value], among: set[Call]) -> set[Value]:
        for op in self._in_order(among):
            if not values.isdisjoint(variables(op.args)):
                values.update(op.results)
        return values

    def _upstream(self, values: Iterable[Value], among: set[Call]) -> set[Call]:
        wanted, found = set(values), set[Call]()
        for op in reversed(self._in_order(among)):
            if op.results[0] in wanted:
                found.add(op)
                wanted.update(variables(op.args))
        return found


def _sets(op: Call) -> bool:
    return op.function is operator.setitem


def _sums(body: LoopBody, sink: Call) -> bool:
    return sink.function not in WRITES or not counters_in(body, *sink.args[:2])


def _is_array_work(body: LoopBody, op: Operation) -> bool:
    """Tell whether an operation takes so long that a function of a number is little beside it."""
    if isinstance(op, Call):
        arrays = (value for value in op.results if isinstance(value.type, Array))
        return (
            op.function is not pop and not is_view(op) and any(body.size(x) > _FEW for x in arrays)
        )
    inner = (each for region in op.regions for each in region.operations)
    return isinstance(op, Loop) or any(_is_array_work(body, each) for each in inner)


def plan_of(body: LoopBody) -> BatchPlan | None:
    """Return what should leave a loop, if anything."""
    return _BatchPlanner(body).plan()
