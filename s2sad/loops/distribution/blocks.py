"""A loop over blocks of steps, each with a prologue, the serial steps and an epilogue."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from s2sad.analysis.effects import has_effects, is_view
from s2sad.ir.nodes import Call, Const, Loop, Operation, Pack, Region, Value, reads, variables
from s2sad.ir.primitives import WRITES
from s2sad.ir.types import INT, RANGE, Array, scalar
from s2sad.loops.calls import CallList
from s2sad.loops.distribution.batching import ALL, PRODUCTS, Batch
from s2sad.loops.distribution.body import LoopBody, dtype, rank
from s2sad.loops.distribution.plan import BatchPlan, outer_factors, term_of
from s2sad.loops.strategy import worthwhile
from s2sad.runtime import chain, chain_matmul

_MOST_STEPS, _LEAST_STEPS = 256, 32  # in a block
_BLOCK_ELEMENTS = 1 << 13  # of an array for all of a block's steps, so that it stays in a cache
_LONGEST_VECTOR = 1 << 16


def steps_in_a_block(body: LoopBody, plan: BatchPlan) -> int:
    values = [*plan.stashed, *(op.results[0] for op in plan.prologue if not is_view(op))]
    widest = max((size for size in map(body.size, values) if math.isfinite(size)), default=0)
    count = int(np.clip(_BLOCK_ELEMENTS // max(widest, 1), _LEAST_STEPS, _MOST_STEPS))
    if any(math.isinf(body.size(value)) for value in values):
        count = 2 * _LEAST_STEPS
        _expect_short_vectors(body)
    return max(worthwhile(count), 2)


def in_blocks(body: LoopBody, plan: BatchPlan, count: int) -> tuple[Operation, Loop]:
    """Return what takes the place of a loop: the range of its blocks, and the loop over that."""
    loop, before = body.loop, CallList(body.loop)
    states = [Value(state.type, state.name) for state in loop.state]
    operations, results = _BlockWriter(body, plan, count).write(states)
    blocks = before.call(range, RANGE, *body.steps, count)
    region = Region([body.first, *states], operations, [Const(True), *results])
    return before.operations[0], replace(loop, iterable=blocks, body=region)


def _expect_short_vectors(body: LoopBody) -> None:
    """A batch of long vectors would take much memory. They are as long as a side of a matrix."""
    calls = (op for op in body.operations if isinstance(op, Call))
    arrays = (x for op in calls if op.function in (*PRODUCTS, *WRITES) for x in op.args)
    for matrix in dict.fromkeys(x for x in arrays if rank(x) == 2 and x not in body.inner):
        for axis in range(2):
            body.expectations.expect_at_most(matrix, axis, _LONGEST_VECTOR)


class _BlockWriter:
    """Writes the body of the loop over blocks."""

    def __init__(self, body: LoopBody, plan: BatchPlan, count: int) -> None:
        self._body, self._plan = body, plan
        head = CallList(body.loop)
        left = head.call(operator.sub, INT, body.steps.stop, body.first)
        self._count = head.call(min, INT, head.call(max, INT, left, 1), count)
        head.call(operator.add, body.end, body.first, self._count)
        self._batch = Batch(body)
        self._batch.operations += [
            *head.operations,
            *body.invariants,
            *body.expectations.operations,
        ]

    def write(self, states: Sequence[Value]) -> tuple[list[Operation], list[Value]]:
        """Return the operations, and the next states."""
        body, plan, batch, loop = self._body, self._plan, self._batch, self._body.loop
        for op in plan.prologue:
            batch.add(op)
        for value in sorted(plan.stashed, key=self._first_reader):
            shape = Pack(tuple, [self._count, *body.steady_shape(value, batch)])
            kind = Array(dtype(value), rank(value) + 1)
            batch.arrays[value] = batch.call(np.empty, kind, shape, dtype(value))
        sums = {op.results[0]: op for op in plan.sinks if op.results}
        serial = [k for k, final in enumerate(loop.next_state) if final not in sums]
        finals = {k: Value(loop.results[k].type, loop.results[k].name) for k in serial}
        steps = batch.call(range, RANGE, body.first, body.end)
        region = self._steps(serial)
        if region.operations or serial:
            initial = [states[k] for k in serial]
            inner = replace(loop, iterable=steps, initial=initial, body=region)
            batch.operations.append(replace(inner, results=[*finals.values()]))
        for op in plan.epilogue:
            if op not in plan.prologue and not outer_factors(body, op.results[0]):
                batch.add(op)
        for op in plan.sinks:
            batch.position = op.position
            if op.results:
                k = loop.next_state.index(op.results[0])
                total = self._summed(term_of(body, op))
                finals[k] = batch.call(operator.add, op.results[0].type, states[k], total)
            else:
                self._write(op)
        return batch.operations, [finals[k] for k in range(len(states))]

    def _first_reader(self, value: Value) -> tuple[int, int]:
        readers = ((k, [*variables(op.args)]) for k, op in enumerate(self._plan.epilogue))
        return next((k, operands.index(value)) for k, operands in readers if value in operands)

    def _steps(self, serial: Sequence[int]) -> Region:
        """Return the body of the serial loop, which keeps these of the states."""
        body, plan, loop = self._body, self._plan, self._body.loop
        steps, stashed = CallList(loop), set[Value]()
        row = steps.call(operator.sub, INT, loop.item, body.first)
        for op in body.operations:
            steps.position = op.position
            if op in plan.epilogue:
                for value in variables(op.operands):
                    if value in plan.stashed and value not in stashed:
                        stashed.add(value)
                        steps.call(operator.setitem, None, self._batch.arrays[value], row, value)
            elif op in plan.prologue and not _is_read(op):
                steps.call(operator.getitem, op.results[0], self._batch.arrays[op.results[0]], row)
            elif op not in plan.sinks:
                steps.operations.append(op)
        results = [loop.body.results[0], *(loop.next_state[k] for k in serial)]
        kept = _without_unread(steps.operations, results, {*plan.prologue})
        return Region([loop.item, *(loop.state[k] for k in serial)], kept, results)

    def _summed(self, term: Value) -> Value:
        """Return the sum of a value over the block's steps."""
        batch = self._batch
        kind = Array(dtype(term), rank(term)) if rank(term) else scalar(dtype(term).type)
        if (factors := outer_factors(self._body, term)) is None:
            return batch.call(np.sum, kind, batch.of(term), axis=0)
        op, column, row = factors
        columns = batch.subscript(batch.of(column), [ALL, ALL, Const(0)])
        rows = batch.of(row) if rank(row) == 1 else batch.subscript(batch.of(row), [ALL, Const(0)])
        multiply = chain_matmul if op.function is chain else operator.matmul
        return batch.call(multiply, kind, batch.transposed(columns, (1, 0)), rows)

    def _write(self, op: Call) -> None:
        batch, (array, index, value) = self._batch, op.args
        if any(self._body.offset(part) for part in variables([index])):
            rows = batch.rows(array, index)
            batch.call(op.function, None, rows, ..., batch.aligned(value, rank(rows) - 1))
        else:
            batch.call(op.function, None, array, index, self._summed(value))


def _is_read(op: Operation) -> bool:
    """Tell whether a step may as well repeat a call, since that computes nothing."""
    return isinstance(op, Call) and op.function is operator.getitem


def _without_unread(
    operations: list[Operation], results: Sequence[Value], checked: set[Operation]
) -> list[Operation]:
    """Drop the unread operations that cannot raise, or whose batch would have."""
    read, kept = set(variables(results)), []
    for op in reversed(operations):
        is_optional = (op.derived or op in checked) and not has_effects(op)
        if not is_optional or not read.isdisjoint(op.results):
            kept.append(op)
            read.update(reads(op))
    return kept[::-1]
