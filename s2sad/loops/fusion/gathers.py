"""The statement for `x[indices]`: an element of the whole array, at a place that was checked."""

from __future__ import annotations

import operator

import numpy as np

from s2sad.analysis.effects import index_parts
from s2sad.analysis.shapes.table import Indeterminate
from s2sad.ir.nodes import Call, Value, is_const
from s2sad.ir.types import Array, scalar
from s2sad.loops.fusion.block import StraightBlock, iterators_of
from s2sad.loops.fusion.statements import Apply, Expression, IteratorIndex, dtype_of
from s2sad.loops.views import Lengths, slice_ends


def is_index_array(part: Value) -> bool:
    kind = part.type
    is_array = isinstance(kind, Array) and bool(kind.ndim)
    return is_array and dtype_of(part).kind in "iu" and dtype_of(part) != np.uint64


def _is_whole(part: Value) -> bool:
    return (ends := slice_ends(part)) is not None and all(is_const(end, None) for end in ends)


class Gather:
    """A read whose subscript has index arrays side by side, and otherwise only whole axes."""

    def __init__(self, block: StraightBlock, op: Call) -> None:
        self._block, self._table = block, op.args[0]
        parts = index_parts(op.args[1])
        self._indices = {axis: part for axis, part in enumerate(parts) if not _is_whole(part)}
        self._first, last = min(self._indices), max(self._indices)
        is_plain = all(map(is_index_array, self._indices.values()))
        if not is_plain or last - self._first >= len(self._indices):
            raise Indeterminate
        if self._first and block.flows[op.results[0]].shows_layout:
            raise Indeterminate  # NumPy puts the axes of the index arrays first in memory
        self.views = [*map(block.view, [self._table, *self._indices.values()])]
        own, *others = (view.lengths for view in self.views)
        before, after = own[: self._first], own[last + 1 :]
        if None in (*before, *after) or last >= len(own):
            raise Indeterminate
        self._common = block.broadcast(others)
        self.lengths: Lengths = (*before, *self._common, *after)

    def element(self) -> Expression:
        block, iterators = self._block, iterators_of(self.lengths)
        end = self._first + len(self._common)
        block.pin(self._table)
        places = (block.places(self._table, *pair) for pair in self._indices.items())
        index: list[Expression] = [
            *map(IteratorIndex, iterators[: self._first]),
            *(block.load(view, iterators[self._first : end]) for view in places),
            *map(IteratorIndex, iterators[end:]),
        ]
        return Apply(operator.getitem, (self._table, *index), scalar(dtype_of(self._table).type))
