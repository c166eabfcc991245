"""Wavefronts: a recurrence over a table is computed along diagonals, whose cells are independent.

    for i in rows:                  for top in strips of rows:
        for j in columns:    ==>        for d in diagonals:
            t[i, j] = ...                   for r in the rows that d crosses:
                                                i, j = top + r, d - lag * r

Along a row each cell waits for the last. Along a diagonal the processor overlaps them, or they fill
a vector. Each cell computes what it did before; only sums take their terms in another order.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from s2sad.analysis.effects import MEASURES, arrays_read, has_effects, is_view, may_fail, written_by
from s2sad.analysis.flows import Family, Flows
from s2sad.ir.cloning import with_regions
from s2sad.ir.nodes import Call, Const, Loop, Operation, Region, Value, is_const, reads, walk
from s2sad.ir.primitives import add_item, new_tape, pop, push, rewind, subtract_item
from s2sad.ir.types import BOOL, INT, RANGE, Array, Scalar, TapeType
from s2sad.loops.calls import CallList, expect
from s2sad.loops.distances import TableUses, table_uses
from s2sad.loops.nests import StepRange, has_inner_loop, loops_in, steps_of
from s2sad.loops.strategy import is_elementary, worthwhile
from s2sad.loops.sums import carries_only_sums

_STRIP = 16  # rows; more would leave the cache, and fewer would leave the processor idle
_TAPE_CALLS = new_tape, push, pop, rewind
_ADDITIONS = add_item, subtract_item


@dataclass
class _Nest:
    """Two loops, with what the outer one does besides running the inner one."""

    outer: Loop
    inner: Loop
    rows: StepRange
    columns: StepRange
    before: list[Operation] = field(default_factory=list)  # the same for all rows
    each_cell: list[Operation] = field(default_factory=list)  # for a row, and cheap to repeat
    additions: list[Call] = field(default_factory=list)  # of a row's sums to arrays
    after: list[Operation] = field(default_factory=list)

    @property
    def cell(self) -> list[Operation]:
        return [*self.each_cell, *self.inner.body.operations, *self.additions]


def _nest_of(outer: Loop, makers: Mapping[Value, Operation], flows: Flows) -> _Nest | None:
    loops = [op for op in outer.body.operations if isinstance(op, Loop)]
    if len(loops) != 1 or has_inner_loop(inner := loops[0]) or inner.reverse != outer.reverse:
        return None
    rows, columns = steps_of(outer, makers), steps_of(inner, makers)
    if not (rows and columns and carries_only_sums(outer) and carries_only_sums(inner)):
        return None
    nest, varying = _Nest(outer, inner, rows, columns), set(outer.body.params)
    written, has_run = {flows[array] for array in written_by(outer)}, False
    for op in outer.body.operations:
        if op is inner:
            has_run = True
        elif not isinstance(op, Call):
            return None
        elif op.function in _TAPE_CALLS:
            if not all(isinstance(value.type, TapeType) for value in (*op.args, *op.results)):
                return None
            (nest.after if has_run else nest.before).append(op)
        elif has_run and op.function in _ADDITIONS and _adds_a_sum(op, inner):
            nest.additions.append(op)
        elif (
            has_effects(op)
            or _touches_any(op, written, flows)
            or {*inner.results, *outer.state}.intersection(reads(op))
        ):
            return None
        elif varying.isdisjoint(reads(op)):
            nest.before.append(op)
        elif _is_cheap(op):
            varying.update(op.results)
            nest.each_cell.append(op)
        else:
            return None
    added = {op.args[2] for op in nest.additions}
    sums = {(a, b) for a, b in zip(inner.initial, inner.results) if b not in added}
    if sums != set(zip(outer.state, outer.next_state)) or inner.iterable in varying:
        return None
    return None if _shows_partial_sums(nest, flows) else nest


def _adds_a_sum(op: Call, loop: Loop) -> bool:
    """Tell whether a write adds a sum that started at zero, so that it may add each term."""
    starts = dict(zip(loop.results, loop.initial))
    return op.args[2] in starts and is_const(starts[op.args[2]], 0.0)


def _shows_partial_sums(nest: _Nest, flows: Flows) -> bool:
    """Tell whether a cell reads or sets an array that would get a row's sum term by term."""
    totals = {flows[op.args[0]] for op in nest.additions}
    calls = (op for op in walk(nest.inner.body) if isinstance(op, Call))
    return any(op.function not in _ADDITIONS and _touches_any(op, totals, flows) for op in calls)


def _touches_any(op: Call, families: set[Family], flows: Flows) -> bool:
    """Tell whether a call uses the elements of such an array, or makes one."""
    arrays = (value for value in (*op.operands, *reads(op), *op.results) if _is_array(value))
    return op.function not in MEASURES and any(flows[array] in families for array in arrays)


def _is_array(value: Value) -> bool:
    return isinstance(value.type, Array)


def _is_cheap(op: Call) -> bool:
    """Tell whether a call takes the same time for arrays of any size."""
    if any(map(_is_array, op.results)):
        return is_view(op)
    return op.function is operator.getitem or not arrays_read(op)


def _tapes(nest: _Nest, flows: Flows) -> frozenset[Family]:
    calls = (op for op in walk(nest.outer.body) if getattr(op, "function", None) in (push, pop))
    return frozenset(flows[op.operands[1]] for op in calls)


class Wavefronts:
    """The nests of one region that run along diagonals. The region is left as it was."""

    def __init__(self, region: Region, flows: Flows) -> None:
        self._plans: dict[Operation, tuple[_Nest, TableUses, int]] = {}
        self.in_vectors: set[Value] = set()  # counters of diagonals whose cells share no element
        self.in_bounds: set[Operation] = set()  # their subscripts are checked before the nest
        for group in _groups(region, flows):
            if any(uses.is_recurrence for _, uses in group):
                lag = max(uses.lag for _, uses in group)
                self._plans |= {nest.outer: (nest, uses, lag) for nest, uses in group}
        self.region = self._region(region) if self._plans else region

    def _region(self, region: Region) -> Region:
        operations: list[Operation] = []
        for op in region.operations:
            if op in self._plans:
                operations += self._along_diagonals(*self._plans[op])
            elif op.regions:
                operations.append(with_regions(op, [*map(self._region, op.regions)]))
            else:
                operations.append(op)
        return Region(region.params, operations, region.results)

    def _along_diagonals(self, nest: _Nest, uses: TableUses, lag: int) -> list[Operation]:
        outer, inner, (top, diagonal, row) = nest.outer, nest.inner, map(Value, [INT] * 3)
        head, strip, line, cell = (CallList(outer) for _ in range(4))
        head.operations += nest.before
        for (array, axis, counter), offsets in uses.reach.items():
            start, stop = (nest.rows, nest.columns)[counter]
            room = head.call(operator.sub, INT, head.call(np.size, INT, array, axis), max(offsets))
            head.call(expect, None, head.call(operator.ge, BOOL, start, -min(offsets)))
            head.call(expect, None, head.call(operator.le, BOOL, stop, room))
        self.in_bounds |= uses.in_bounds
        width = head.call(operator.sub, INT, nest.columns.stop, nest.columns.start)
        if any(map(may_fail, [*nest.each_cell, *nest.additions])):  # an empty row would skip them
            head.call(expect, None, head.call(operator.gt, BOOL, width, 0))
        height = max(worthwhile(_STRIP), 3)
        strips = head.call(range, RANGE, *nest.rows, height)

        rows = strip.call(min, INT, strip.call(operator.sub, INT, nest.rows.stop, top), height)
        skew = strip.call(operator.mul, INT, strip.call(operator.sub, INT, rows, 1), lag)
        diagonals = strip.call(range, RANGE, strip.call(operator.add, INT, width, skew))

        def row_after(column: Value) -> Value:
            """Return the first row in which the diagonal lies before a column."""
            ahead = line.call(operator.sub, INT, diagonal, column)
            whole = ahead if lag == 1 else line.call(operator.floordiv, INT, ahead, lag)
            return line.call(operator.add, INT, whole, 1)

        ends = (
            line.call(max, INT, row_after(width), 0),
            line.call(min, INT, row_after(Const(0)), rows),
        )
        crossed = line.call(range, RANGE, *ends)

        column = cell.call(operator.sub, INT, diagonal, cell.call(operator.mul, INT, row, lag))
        cell.call(operator.add, outer.item, top, row)
        cell.call(operator.add, inner.item, nest.columns.start, column)
        for state, result in zip(inner.state, inner.results):
            if result not in outer.next_state:
                cell.call(state.type.dtype.type, state, 0.0)  # type: ignore[union-attr]
        terms = dict(zip(inner.results, inner.next_state))
        cell.operations += [*nest.each_cell, *inner.body.operations]
        cell.operations += [
            replace(op, args=[*op.args[:2], terms[op.args[2]]]) for op in nest.additions
        ]

        places = [inner.results.index(final) for final in outer.next_state]
        states, finals = ([each[k] for k in places] for each in (inner.state, inner.next_state))
        body = Region([row, *states], cell.operations, [Const(True), *finals])
        for steps, item, calls in (crossed, diagonal, line), (diagonals, top, strip):
            states, finals = _like(states), _like(finals)
            loop = replace(inner, iterable=steps, initial=states, body=body, results=finals)
            body = Region([item, *states], [*calls.operations, loop], [Const(True), *finals])
        if uses.are_cells_apart and any(map(is_elementary, walk(inner.body))):
            self.in_vectors.add(row)
        return [*head.operations, replace(outer, iterable=strips, body=body), *nest.after]


def _like(values: Sequence[Value]) -> list[Value]:
    return [Value(value.type, value.name) for value in values]


def _groups(region: Region, flows: Flows) -> Iterator[list[tuple[_Nest, TableUses]]]:
    """Yield the nests that can be skewed. One that saves goes with the one that reads that."""
    makers = {value: op for op in walk(region) for value in op.results}
    by_tapes: dict[frozenset[Family], list[tuple[_Nest, TableUses]]] = defaultdict(list)
    for loop, _ in loops_in(region):
        if (nest := _nest_of(loop, makers, flows)) and _is_of_numbers(nest):
            counters = loop.item, nest.inner.item
            if uses := table_uses(nest.cell, counters, flows):
                by_tapes[_tapes(nest, flows)].append((nest, uses))
    yield from ([each] for each in by_tapes.pop(frozenset(), []))
    calls = [op for op in walk(region) if isinstance(op, Call) and op.function in (push, pop)]
    for tapes, group in by_tapes.items():
        inside = {op for nest, _ in group for op in walk(nest.outer.body)}
        is_whole = inside.issuperset(op for op in calls if flows[op.args[0]] in tapes)
        if is_whole and len(group) == 2 and not any(tape.outlives for tape in tapes):
            yield group


def _is_of_numbers(nest: _Nest) -> bool:
    made = (value for op in walk(Region([], nest.inner.body.operations)) for value in op.results)
    return all(isinstance(value.type, Scalar) for value in made)
