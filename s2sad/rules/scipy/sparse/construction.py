"""Definitions of the constructors of sparse matrices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from s2sad.rules.common import Array, Option, as_array, cast, unsupported
from s2sad.rules.definitions import defines, known, pinned
from s2sad.rules.scipy.sparse.layouts import (
    FORMATS,
    Compressed,
    Diagonals,
    Entries,
    Shape,
    joined,
    layout_of,
    matrix,
)
from s2sad.rules.scipy.sparse.methods import in_format, is_number, is_sparse, result_of


def checked_shape(shape: Any) -> Shape:
    if len(shape) != 2 or np.result_type(shape[0], shape[1]).kind not in "iu":
        unsupported("a sparse array that is not a matrix")
    if shape[0] < 0 or shape[1] < 0:
        raise ValueError("'shape' elements cannot be negative")
    return int(shape[0]), int(shape[1])


def _values(data: Any, dtype: Option) -> Array:
    values: Array = cast(as_array(data), dtype)
    if values.ndim != 1 or values.dtype.kind == "b":
        unsupported("a sparse matrix of these values")
    return values


def _indices(indices: Any) -> Array:
    array = as_array(indices)
    if array.ndim != 1:
        unsupported("a sparse matrix with these indices")
    return np.astype(array, np.int64)


def _require_within(indices: Array, length: int, axis: int) -> None:
    if np.any((indices < 0) | (indices >= length)):
        raise ValueError(f"axis {axis} index exceeds matrix dimension {length}, or is negative")


def _listed(values: Array, coordinates: Any, shape: Any) -> Entries:
    rows, columns = coordinates
    rows, columns = _indices(rows), _indices(columns)
    if not len(values) == len(rows) == len(columns):
        raise ValueError("all index and data arrays must have the same length")
    shape = checked_shape((np.max(rows) + 1, np.max(columns) + 1) if shape is None else shape)
    _require_within(rows, shape[0], 0)
    _require_within(columns, shape[1], 1)
    return Entries(values, rows, columns, shape)


def _compressed(values: Array, indices: Any, indptr: Any, shape: Any, format: str) -> Compressed:
    indices, indptr, step = _indices(indices), _indices(indptr), 1 if format == "csr" else -1
    shape = checked_shape(
        (len(indptr) - 1, np.max(indices) + 1)[::step] if shape is None else shape
    )
    if len(indptr) != shape[::step][0] + 1 or indptr[0] != 0:
        raise ValueError("index pointer has the wrong size, or does not start with 0")
    count = indptr[-1]
    if len(indices) != len(values) or count > len(indices):
        raise ValueError("indices and data should have the same size, within the index pointer")
    return Compressed(values[:count], indices[:count], indptr, shape, format)


@defines(sparse.coo_array.__init__, sparse.csr_array.__init__)
def initialise(
    self: Any, arg1: Any, shape: Any = None, dtype: Option = None, copy: bool = False
) -> None:
    if type(self) not in FORMATS:
        unsupported("a sparse matrix of this class")
    format = FORMATS[type(self)]
    a: Any
    if is_sparse(arg1) and shape is None:
        a = layout_of(in_format(arg1, format))
        a = a.holding(_values(a.values, dtype))
    elif not isinstance(arg1, tuple):
        unsupported("a sparse matrix that is made from a dense one")
    elif len(arg1) == 3 and format != "coo":
        a = _compressed(_values(arg1[0], dtype), arg1[1], arg1[2], shape, format)
    elif len(arg1) != 2:
        unsupported("a sparse array that is not a matrix")
    elif np.isscalar(arg1[0]) and shape is None:
        nowhere = np.zeros(0, np.int64)
        a = Entries(_values(np.zeros(0), dtype), nowhere, nowhere, checked_shape(arg1))
    else:
        a = _listed(_values(arg1[0], dtype), arg1[1], shape)
        a = a if format == "coo" else a.merged()
    self._layout = a.holding(a.values.copy()) if pinned(copy) else a


def _diagonal(values: Array, offset: int, shape: Shape, dtype: Option) -> Entries:
    length = min(shape[0] + offset, shape[1] - offset, shape[0], shape[1])
    if length < 0:
        raise ValueError(f"Offset {offset} out of bounds")
    line, steps = np.empty(length, dtype), np.arange(length)
    line[:] = values[:length]
    return Entries(line, steps - min(offset, 0), steps + max(offset, 0), shape)


def _banded(
    cls: type, diagonals: Any, offsets: Any, shape: Any, format: Option, dtype: Option
) -> Any:
    if is_number(offsets):
        diagonals, offsets = [diagonals], [offsets]
    count = pinned(len(offsets))
    if len(diagonals) != count:
        raise ValueError("Different number of diagonals and offsets.")
    lines = [np.atleast_1d(diagonals[k]) for k in range(count)]
    offsets = [int(offsets[k]) for k in range(count)]
    if any(line.ndim != 1 for line in lines):
        unsupported("diagonals that are not vectors")
    if any(offsets[j] == offsets[k] for k in range(count) for j in range(k)):
        raise ValueError("offset array contains duplicates")
    if dtype is None:
        dtype = np.result_type(*lines)
    elif dtype is ...:
        dtype = _inexact_dtype(lines)
    shape = checked_shape((len(lines[0]) + abs(offsets[0]),) * 2 if shape is None else shape)
    parts = [_diagonal(line, offset, shape, dtype) for line, offset in zip(lines, offsets)]
    return in_format(matrix(cls, joined(parts, shape, False)), format)


def _inexact_dtype(lines: list[Array]) -> Any:
    """Return the dtype of some diagonals. SciPy turns integers into floats, and warns of it."""
    dtype = np.result_type(*lines)
    if dtype.kind not in "fc":
        unsupported("diagonals of integers with no dtype")
    return np.result_type(*[line if line.dtype.kind in "fc" else float for line in lines])


@defines(sparse.diags)
def diags(
    diagonals: Any, offsets: Any = 0, shape: Any = None, format: Option = None, dtype: Option = ...
) -> Any:
    return _banded(sparse.dia_matrix, diagonals, offsets, shape, format, dtype)


@defines(sparse.diags_array)
def diags_array(
    diagonals: Any,
    /,
    *,
    offsets: Any = 0,
    shape: Any = None,
    format: Option = None,
    dtype: Option = ...,
) -> Any:
    return _banded(sparse.dia_array, diagonals, offsets, shape, format, dtype)


@defines(sparse.eye)
def eye(
    m: int, n: int | None = None, k: int = 0, dtype: Option = float, format: Option = None
) -> Any:
    return diags(np.ones(1, dtype), k, (m, m if n is None else n), format, dtype)


@defines(sparse.eye_array)
def eye_array(
    m: int, n: int | None = None, *, k: int = 0, dtype: Option = float, format: Option = None
) -> Any:
    shape = m, m if n is None else n
    return diags_array(np.ones(1, dtype), offsets=k, shape=shape, format=format, dtype=dtype)


@defines(sparse.identity)
def identity(n: int, dtype: Option = "d", format: Option = None) -> Any:
    return eye(n, n, 0, dtype, format)


def _entries(a: Any) -> Entries:
    entries: Entries = layout_of(in_format(a, "coo")).entries()
    return entries


def _class_of_kron(format: Option, *classes: type) -> type:
    return type(sparse.kron(*[cls(np.eye(4)) for cls in classes], format=format))


@defines(sparse.kron)
def kron(A: Any, B: Any, format: Option = None) -> Any:
    """With no format, SciPy stores a right factor that is half full in dense blocks."""
    a, b = _entries(A), _entries(B)
    height, width = b.shape
    entries = Entries(
        np.ravel(a.values[:, None] * b.values),
        np.ravel(a.rows[:, None] * np.int64(height) + b.rows),
        np.ravel(a.columns[:, None] * np.int64(width) + b.columns),
        (a.shape[0] * height, a.shape[1] * width),
        a.has_gaps or b.has_gaps,
    )
    return matrix(known(_class_of_kron, format, type(A), type(B)), entries)


def _define_triangle(function: Any, is_upper: bool) -> None:
    @defines(function)
    def triangle(A: Any, k: int = 0, format: Option = None) -> Any:
        a = _entries(A)
        is_kept = a.columns - a.rows >= k if is_upper else a.columns - a.rows <= k
        return in_format(result_of(function, a.where(is_kept), A), format)


_define_triangle(sparse.triu, True)
_define_triangle(sparse.tril, False)


@defines(sparse.spdiags)
def spdiags(data: Any, diags: Any, m: Any, n: int | None = None, format: Option = None) -> Any:
    values, offsets = np.atleast_2d(np.array(data)), np.atleast_1d(np.array(diags))
    if isinstance(data, np.ndarray) and format in (None, "dia"):
        values = np.atleast_2d(data)  # which SciPy does not copy
    if len(values) != len(offsets) or np.count_nonzero(offsets == offsets[:, None]) > len(offsets):
        raise ValueError("each diagonal needs an offset of its own")
    shape = checked_shape(m if n is None else (m, n))
    return in_format(matrix(sparse.dia_matrix, Diagonals(values, offsets, shape)), format)


def _class_of_blocks(function: Any, format: Option, classes: Any) -> type:
    def sample(cls: Any) -> Any:
        return list(map(sample, cls)) if isinstance(cls, tuple) else cls and cls(np.eye(2))

    return type(function(sample(classes), format=format))


def _starts(lines: list[list[Any]], axis: int) -> list[int]:
    """Return where each row or column of blocks starts, and where the last one ends."""
    starts = [0]
    for line in lines:
        lengths = [block.shape[axis] for block in line if block is not None] or [0]
        if any(length != lengths[0] for length in lengths):
            raise ValueError("blocks have incompatible dimensions")
        starts.append(starts[-1] + lengths[0])
    return starts


def _tiled(function: Any, given: Any, rows: list[list[Any]], format: Option) -> Any:
    """Return the matrix that has these rows of blocks, which `function` makes of `given`."""
    if any(len(row) != len(rows[0]) for row in rows):
        unsupported("rows of blocks that differ in length")
    tops, lefts = _starts(rows, 0), _starts([list(line) for line in zip(*rows)], 1)
    parts, has_gaps = [], False
    for top, row in zip(tops, rows):
        for left, block in zip(lefts, row):
            if block is not None:
                a = _entries(block)
                rows_at, columns_at = a.rows + np.int64(top), a.columns + np.int64(left)
                parts.append(Entries(a.values, rows_at, columns_at, a.shape))
                has_gaps = has_gaps or a.has_gaps
    cls = known(_class_of_blocks, function, format, _classes(given))
    return matrix(cls, joined(parts, (tops[-1], lefts[-1]), has_gaps))


def _classes(blocks: Any) -> Any:
    if isinstance(blocks, (list, tuple)):
        return tuple([_classes(block) for block in blocks])
    return None if blocks is None else type(blocks)


def _define_blocks(function: Any, arranged: Callable[[Any], list[list[Any]]]) -> None:
    @defines(function)
    def from_blocks(blocks: Any, format: Option = None) -> Any:
        return _tiled(function, blocks, arranged(blocks), format)


def _on_diagonal(blocks: Any) -> list[list[Any]]:
    return [[a if j == k else None for j in range(len(blocks))] for k, a in enumerate(blocks)]


_define_blocks(sparse.bmat, lambda blocks: [list(row) for row in blocks])
_define_blocks(sparse.block_array, lambda blocks: [list(row) for row in blocks])
_define_blocks(sparse.hstack, lambda blocks: [list(blocks)])
_define_blocks(sparse.vstack, lambda blocks: [[a] for a in blocks])
_define_blocks(sparse.block_diag, _on_diagonal)
