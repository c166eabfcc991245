"""The adjoint of a stencil: one array, added into several shifted windows of another.

    d_u[:-2] += r                   padded = zeros_around(n + 4)
    d_u[2:] += r          ==>       padded[2:-2] = r
                                    d_u[:] += padded[2:] + padded[:-2]

As written, each addition is a pass of its own, since the windows overlap. With a margin of zeros,
each element of the target gathers what it is due, and fusion makes one pass of that.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np

from s2sad.analysis.flows import Flows
from s2sad.analysis.shapes import Shapes
from s2sad.analysis.shapes.table import Indeterminate
from s2sad.ir.cloning import with_regions
from s2sad.ir.nodes import Call, Const, Operation, Pack, Region, Value, is_const
from s2sad.ir.primitives import add_item, subtract_item
from s2sad.ir.types import BOOL, INT, Array, Scalar
from s2sad.loops.calls import CallList, expect
from s2sad.loops.strategy import worthwhile
from s2sad.loops.views import slice_ends, spelled_out, subscript_key

_WIDEST_MARGIN = 16
_FEW_ELEMENTS = 16


def zeros_around(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """Return an array whose margin is zero. The caller fills all the rest, and does not keep it."""
    return np.zeros(shape, dtype)


def gather_stencils(region: Region, flows: Flows, shapes: Callable[[], Shapes]) -> Region:
    """Return a region with its stencils gathered: the same object, if it has none."""
    replaced: dict[Operation, Sequence[Operation]] = {}
    for op in region.operations:
        if (regions := [gather_stencils(r, flows, shapes) for r in op.regions]) != [*op.regions]:
            replaced[op] = [with_regions(op, regions)]
    for run in _runs(region.operations, flows):
        try:
            gathered = _Stencil(run, shapes()).gathered()
        except Indeterminate:
            continue
        replaced |= dict.fromkeys(run, ()) | {run[-1]: gathered}
    if not replaced:
        return region
    operations = [new for op in region.operations for new in replaced.get(op, [op])]
    return Region(region.params, operations, region.results)


def _is_spreading(op: Operation, flows: Flows) -> bool:
    if not isinstance(op, Call) or op.function not in (add_item, subtract_item):
        return False
    target, term = op.args[0].type, op.args[2].type
    is_alike = isinstance(target, Array) and isinstance(term, Array) and target.dtype == term.dtype
    return is_alike and not flows.may_overlap(*op.args[::2])


def _runs(operations: Sequence[Operation], flows: Flows) -> Iterator[list[Call]]:
    """Yield the runs of updates of one array by one value. Only counting may come in between."""
    run: list[Call] = []
    for op in [*operations, Operation()]:
        values = [*op.results, *op.operands[1:]]
        if isinstance(op, Call) and op.results and all(isinstance(v.type, Scalar) for v in values):
            continue
        update = op if isinstance(op, Call) and _is_spreading(op, flows) else None
        if run and not (update and update.args[::2] == run[0].args[::2]):
            yield from [run] if len(run) > 1 else []
            run = []
        run += [update] if update else []


class _Stencil:
    """A run of updates, with how far each window is shifted from the first along each axis."""

    def __init__(self, updates: list[Call], shapes: Shapes) -> None:
        self._updates, self._calls = updates, CallList(updates[0])
        self._array, _, self._term = updates[0].args
        assert isinstance(self._array.type, Array)
        self._dtype, ndim = self._array.type.dtype, self._array.type.ndim or 0
        subscripts = [spelled_out(op.args[1], ndim) for op in updates]
        self._parts = subscripts[0]
        self._axes = [k for k, part in enumerate(self._parts) if slice_ends(part)]
        fixed = {subscript_key([x for x in parts if not slice_ends(x)]) for parts in subscripts}
        is_small = (shapes.constant_size(self._term) or np.inf) <= worthwhile(_FEW_ELEMENTS)
        if len(fixed) > 1 or {*map(len, subscripts)} != {ndim} or not self._axes or is_small:
            raise Indeterminate
        self._starts = [[_start(parts[k]) for k in self._axes] for parts in subscripts]
        self._shifts = np.array(
            [[_shift(a, b, shapes) for a, b in zip(row, self._starts[0])] for row in self._starts]
        )

    def gathered(self) -> list[Operation]:
        call, kind = self._calls.call, Array(self._dtype, len(self._axes))
        lengths, low, high = self._lengths(), self._shifts.min(0), self._shifts.max(0)
        spans = high - low
        shape = Pack(tuple, self._added(lengths, 2 * spans))
        padded = call(zeros_around, kind, shape, self._dtype)
        call(operator.setitem, None, padded, self._window(spans, lengths), self._term)
        box = self._added(lengths, spans)
        due = [
            call(operator.getitem, kind, padded, self._window(high - s, box)) for s in self._shifts
        ]
        first = self._updates[0].function

        def with_term(total: Value, k: int) -> Value:
            is_alike = self._updates[k].function is first
            return call(operator.add if is_alike else operator.sub, kind, total, due[k])

        total = reduce(with_term, range(1, len(due)), due[0])
        target = dict(zip(self._axes, self._slices(self._added(self._starts[0], low), box)))
        index = Pack(tuple, [target.get(k, part) for k, part in enumerate(self._parts)])
        call(first, None, self._array, index, total)
        return self._calls.operations

    def _lengths(self) -> list[Value]:
        """Return the shape of the windows, with checks that they are alike and shifted as found."""
        call, kind = self._calls.call, Array(self._dtype, len(self._axes))
        views = [call(operator.getitem, kind, *op.args[:2]) for op in self._updates]
        shapes = [[call(np.size, INT, view, k) for k in range(kind.ndim or 0)] for view in views]
        for shape, starts, shifts in zip(shapes, self._starts, self._shifts):
            wanted = [*shapes[0], *self._added(self._starts[0], shifts)]
            for ours, theirs in zip([*shape, *starts], wanted):
                call(expect, None, call(operator.eq, BOOL, ours, theirs))
            for start, length in zip(starts, shape):
                call(expect, None, call(operator.ge, BOOL, start, 0))
                call(expect, None, call(operator.gt, BOOL, length, 0))
        return shapes[0]

    def _added(self, values: Sequence[Value], numbers: Any) -> list[Value]:
        return [self._calls.call(operator.add, INT, x, int(k)) for x, k in zip(values, numbers)]

    def _slices(self, starts: Sequence[Value], lengths: Sequence[Value]) -> list[Value]:
        stops = (self._calls.call(operator.add, INT, *pair) for pair in zip(starts, lengths))
        return [Pack(slice, [start, stop, Const(None)]) for start, stop in zip(starts, stops)]

    def _window(self, corner: Any, lengths: Sequence[Value]) -> Value:
        return Pack(tuple, self._slices([Const(int(k)) for k in corner], lengths))


def _start(part: Value) -> Value:
    if (ends := slice_ends(part)) is None:
        raise Indeterminate
    start, _, step = ends
    start = Const(0) if is_const(start, None) else start
    counts_back = isinstance(start, Const) and start.value < 0
    if counts_back or start.type != INT or not (is_const(step, None) or is_const(step, 1)):
        raise Indeterminate
    return start


def _shift(start: Value, origin: Value, shapes: Shapes) -> int:
    shift = (shapes.table.integer(start) - shapes.table.integer(origin)).value
    if shift is None or abs(shift) > _WIDEST_MARGIN:
        raise Indeterminate
    return shift
