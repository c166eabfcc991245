"""Definitions for assembling a `lil_matrix` or a `lil_array`, entry by entry."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from scipy import sparse

from s2sad.rules.common import Array, Option, as_array, as_operand, cast, flattened, unsupported
from s2sad.rules.definitions import defines, is_literal, is_partial
from s2sad.rules.scipy.sparse.construction import checked_shape
from s2sad.rules.scipy.sparse.layouts import Entries, HashedEntries, layout_of, matrix
from s2sad.rules.scipy.sparse.methods import (
    CLASSES,
    dense,
    index_rank,
    is_sparse,
    method,
    position,
    subscript,
)


def _table_of(a: Any) -> HashedEntries:
    if not (is_partial(a) and isinstance(a._layout, HashedEntries)):
        unsupported("a write to a sparse matrix that was made elsewhere")
    table: HashedEntries = a._layout
    return table


def _filled(a: Entries, dtype: Option) -> HashedEntries:
    a = a.merged()
    table = HashedEntries(a.shape, a.values.dtype if dtype is None else dtype, len(a.values))
    for k in range(len(a.values)):
        table.store(int(a.rows[k]), int(a.columns[k]), a.values[k])
    return table


@defines(sparse.lil_array.__init__)
def initialise(self: Any, arg1: Any, *, dtype: Option = None) -> None:
    if isinstance(arg1, tuple):
        self._layout = HashedEntries(checked_shape(arg1), float if dtype is None else dtype)
    elif is_sparse(arg1) and arg1.format != "lil":
        self._layout = _filled(layout_of(arg1).entries(), dtype)
    else:
        unsupported("a list of lists that is made from this")


@method("tolil")
def to_lil(self: Any) -> Any:
    if self.format == "lil":
        return self
    cls = CLASSES["lil", isinstance(self, sparse.sparray)]
    return matrix(cls, _filled(layout_of(self).entries(), None))


def _places(table: HashedEntries, i: Any, j: Any) -> tuple[Array, Array]:
    """Return the rows and the columns that a subscript picks, in one shape."""
    rows, columns = [_positions(index, n) for index, n in zip((i, j), table.shape)]
    if isinstance(i, slice) or isinstance(j, slice):
        if np.ndim(rows) > 1 or np.ndim(columns) > 1:
            unsupported("this index into a sparse matrix")
        rows, columns = flattened(rows)[:, None], flattened(columns)
    rows, columns = np.broadcast_arrays(rows, columns)
    return rows, columns


def _positions(index: Any, length: int) -> Array:
    if isinstance(index, slice) or as_array(index).dtype.kind == "b":
        return np.arange(length)[index]
    if np.any((index < -length) | (index >= length)):
        raise IndexError("index out of range")
    return index % length


def _parts(key: Any) -> tuple[Any, Any]:
    i, j = key if isinstance(key, tuple) else (key, slice(None))
    return as_operand(i), as_operand(j)


@defines(sparse.lil_array.__getitem__)
def read(self: Any, key: Any) -> Any:
    table, (i, j) = _table_of(self), _parts(key)
    if (ranks := (index_rank(i), index_rank(j))) == (0, 0):
        return table.item(position(i, table.shape[0]), position(j, table.shape[1]))
    if ranks != (2, 2):
        return matrix(type(self), subscript(self.tocsr(), key)._layout)
    rows, columns = _places(table, i, j)  # the block of one element, which must be quick
    block = np.empty(rows.size, table.values.dtype)
    for k, (row, column) in enumerate(zip(flattened(rows), flattened(columns))):
        block[k] = table.item(int(row), int(column))
    return matrix(type(self), _all_entries(np.reshape(block, rows.shape)))


def _all_entries(block: Array) -> Entries:
    steps, width = np.arange(block.size), max(block.shape[1], 1)
    return Entries(flattened(block), steps // width, steps % width, block.shape, True)


def _as_dense(value: Any) -> Array:
    """Return a value as an array. Of partial objects, it may be sparse or an `np.matrix`."""
    return as_array(dense(value) if is_sparse(value) else value.A if is_partial(value) else value)


def _define_update(name: str, function: Any) -> None:
    @defines(getattr(sparse.lil_array, name))
    def updated(self: Any, other: Any) -> Any:
        if not is_partial(self):
            unsupported("a write to a sparse matrix that was made elsewhere")
        total, dtype = function(self, other), layout_of(self).values.dtype
        a = layout_of(total).entries() if is_sparse(total) else _all_entries(_as_dense(total))
        if isinstance(self._layout, HashedEntries):
            self._layout = _filled(a, dtype)
        else:
            self._layout = a.holding(cast(a.values, dtype))
        return self


_define_update("__iadd__", operator.add)
_define_update("__isub__", operator.sub)


@defines(sparse.lil_array.__setitem__)
def write(self: Any, key: Any, value: Any) -> None:
    table, (i, j) = _table_of(self), _parts(key)
    if (index_rank(i), index_rank(j)) == (0, 0):
        if np.ndim(value) != 0:
            unsupported("an array that is stored in one entry")
        table.store(position(i, table.shape[0]), position(j, table.shape[1]), value)
        return
    is_clearing = is_literal(value) and value == 0
    rows, columns = _places(table, i, j)
    values = _as_dense(value)
    if values.ndim > rows.ndim:
        unsupported("a value with more axes than its place in a sparse matrix")
    is_line = rows.ndim == 2 and rows.shape[1] == 1 and values.size == rows.size
    values = flattened(values) if is_line else flattened(np.broadcast_to(values, rows.shape))
    for row, column, number in zip(flattened(rows), flattened(columns), values):
        if is_clearing:  # which needs no room
            table.values[table.slot(int(row), int(column))] = 0
        else:
            table.store(int(row), int(column), number)


@defines(sparse.lil_array.setdiag)
def set_diagonal(self: Any, values: Any, k: int = 0) -> None:
    table, values = _table_of(self), as_array(values)
    height, width = table.shape
    if not -height < k < width:
        raise ValueError("k exceeds array dimensions")
    length = min(height + min(k, 0), width - max(k, 0))
    for n in range(length if values.ndim == 0 else min(length, len(values))):
        table.store(n - min(k, 0), n + max(k, 0), values[n] if values.ndim else values[()])
