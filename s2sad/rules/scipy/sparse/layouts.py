"""The ways in which definitions see a sparse matrix.

A matrix from outside is read where it lies, so a product with it copies nothing. Whatever
changes a pattern works on `Entries`.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from s2sad.rules.common import Array, lying_along, unsupported
from s2sad.rules.definitions import bet, is_partial, new_partial
from s2sad.rules.scipy.sparse import patterns
from s2sad.rules.scipy.sparse.products import transposed_format
from s2sad.runtime.sparse import entry_places, sparse_product

FORMATS = {
    getattr(sparse, f"{format}_{kind}"): format
    for format in ("csr", "csc", "coo", "dia", "lil")
    for kind in ("array", "matrix")
}
Shape = tuple[int, int]


class SparseFormat:
    """Values, and where they lie in a matrix of some shape."""

    values: Array
    shape: Shape

    def entries(self) -> Entries:
        raise NotImplementedError

    def transposed(self) -> SparseFormat:
        return self.entries().transposed()


class Entries(SparseFormat):
    """Values with their rows and columns. Those at one place add up.

    It `has_gaps` if SciPy would have dropped those that are zero, so that they cannot meet an inf.
    """

    def __init__(
        self, values: Array, rows: Array, columns: Array, shape: Shape, has_gaps: bool = False
    ) -> None:
        self.values, self.rows, self.columns = values, rows, columns
        self.shape, self.has_gaps = shape, has_gaps

    def entries(self) -> Entries:
        return self

    def transposed(self) -> Entries:
        return Entries(self.values, self.columns, self.rows, self.shape[::-1], self.has_gaps)

    def holding(self, values: Array) -> Entries:
        return Entries(values, self.rows, self.columns, self.shape, self.has_gaps)

    def times(self, x: Array) -> Array:
        if self.has_gaps:  # it may be known only when the code runs
            return self._times(x, True)
        return self._times(x, False)

    def _times(self, x: Array, guarded: bool) -> Array:
        return sparse_product(
            self.values, self.rows, self.columns, x, self.shape[0], "coo", guarded
        )

    def scaled(self, factors: Array) -> Entries:
        if self.has_gaps:
            is_void = (self.values == 0) & ~np.isfinite(factors)
            dtype = np.result_type(self.values, factors)
            return self.holding(self.values * np.where(is_void, np.zeros((), dtype), factors))
        return self.holding(self.values * factors)

    def merged(self) -> Entries:
        """Return entries that are sorted by row and column, with one at each place."""
        rows, columns, places = patterns.merged(self.rows, self.columns, self.shape[1])
        values = np.zeros(len(rows), self.values.dtype)
        np.add.at(values, places, self.values)
        return Entries(values, rows, columns, self.shape, self.has_gaps)

    def where(self, is_kept: Array) -> Entries:
        kept = np.flatnonzero(is_kept)
        return Entries(
            self.values[kept], self.rows[kept], self.columns[kept], self.shape, self.has_gaps
        )

    def item(self, i: int, j: int) -> Array:
        return np.sum(np.where((self.rows == i) & (self.columns == j), self.values, 0))


class Compressed(SparseFormat):
    """SciPy's compressed rows or columns."""

    def __init__(
        self, values: Array, indices: Array, indptr: Array, shape: Shape, format: str
    ) -> None:
        self.values, self.indices, self.indptr = values, indices, indptr
        self.shape, self.format = shape, format

    def entries(self) -> Entries:
        rows, columns = entry_places(self.indices, self.indptr, self.format)
        return Entries(self.values, rows, columns, self.shape)

    def transposed(self) -> Compressed:
        shape, format = self.shape[::-1], transposed_format(self.format)
        return Compressed(self.values, self.indices, self.indptr, shape, format)

    def holding(self, values: Array) -> Compressed:
        return Compressed(values, self.indices, self.indptr, self.shape, self.format)

    def times(self, x: Array) -> Array:
        height, format = self.shape[0], self.format
        return sparse_product(self.values, self.indices, self.indptr, x, height, format, False)

    def item(self, i: int, j: int) -> Array:
        line, other = (i, j) if self.format == "csr" else (j, i)
        part = slice(self.indptr[line], self.indptr[line + 1])
        return np.sum(np.where(self.indices[part] == other, self.values[part], 0))


class Diagonals(SparseFormat):
    """SciPy's diagonals: `values[k, j]` lies in column `j`, on the diagonal `offsets[k]`."""

    def __init__(self, values: Array, offsets: Array, shape: Shape) -> None:
        self.values, self.offsets, self.shape = values, offsets, shape

    def entries(self) -> Entries:
        rows, columns, k = patterns.on_diagonals(self.offsets, self.values.shape[1], *self.shape)
        return Entries(self.values[k, columns], rows, columns, self.shape)

    def holding(self, values: Array) -> Diagonals:
        return Diagonals(values, self.offsets, self.shape)

    def times(self, x: Array) -> Array:
        height, width = self.shape
        y = np.zeros((height, *x.shape[1:]), np.result_type(self.values, x))
        for k in range(len(self.offsets)):
            offset = int(self.offsets[k])
            start, stop = max(offset, 0), min(height + offset, width, self.values.shape[1])
            if start < stop:
                weights = lying_along(self.values[k, start:stop], 0, x.ndim)
                y[start - offset : stop - offset] += weights * x[start:stop]
        return y


class HashedEntries(SparseFormat):
    """Entries that are read and written one by one, in a table with open addressing.

    It never grows, which keeps the code of each write short. It has room for about a hundred
    entries in each row (thirty in a very large matrix) besides `count`, and past that it traps.
    """

    def __init__(self, shape: Shape, dtype: Any, count: int = 0) -> None:
        if np.dtype(dtype).kind not in "fc":
            unsupported("a list of lists of integers")
        (height, width), size = shape, 2
        while size < min(2 * height * width, 128 * max(shape), 2**21 + 32 * max(shape)) + 2 * count:
            size *= 2
        self.keys, self.values = np.zeros(size, np.int64), np.zeros(size, dtype)  # 0 is no key
        self.shape, self.room, self.row_length = shape, size - size // 8 - 1, size // max(height, 1)

    def _key(self, i: int, j: int) -> int:
        return i * self.shape[1] + j + 1

    def slot(self, i: int, j: int) -> int:
        """Return where an entry is, or would go. The first try keeps a row's entries together."""
        key, last = self._key(i, j), len(self.keys) - 1
        k = (i * self.row_length + (j - i) % 31) & last
        while (self.keys[k] != 0) & (self.keys[k] != key):
            k = (k + 2 * j + 1) & last
        return k

    def store(self, i: int, j: int, value: Array) -> None:
        k = self.slot(i, j)
        self.room -= int(self.keys[k] == 0)
        if not bet(self.room >= 0, "a list of lists has too many entries in each row"):
            unsupported("a list of lists that may be too full")
        self.keys[k], self.values[k] = self._key(i, j), value

    def item(self, i: int, j: int) -> Array:
        return self.values[self.slot(i, j)]

    def entries(self) -> Entries:
        slots, width = np.flatnonzero(self.keys), max(self.shape[1], 1)
        places = self.keys[slots] - 1
        return Entries(self.values[slots], places // width, places % width, self.shape, True)


def layout_of(a: Any) -> Any:
    if type(a) not in FORMATS:
        unsupported("a sparse matrix of this class")
    if is_partial(a):
        return a._layout.entries() if isinstance(a._layout, HashedEntries) else a._layout
    format, shape = FORMATS[type(a)], a._shape
    if format == "lil" or len(shape) != 2 or a.data.dtype.kind == "b":
        unsupported("a sparse array that is not a matrix of numbers")
    if format == "coo":
        return Entries(a.data, a.coords[0], a.coords[1], shape)
    if format == "dia":
        return Diagonals(a.data, a.offsets, shape)
    count = a.indptr[-1]  # SciPy may keep room for more
    return Compressed(a.data[:count], a.indices[:count], a.indptr, shape, format)


def matrix(cls: type, layout: SparseFormat) -> Any:
    """Return a partial matrix. Its class need not be that of its layout."""
    if cls not in FORMATS:
        unsupported("a sparse matrix of this class")
    return new_partial(cls, _layout=layout)


def joined(parts: list[Entries], shape: Shape, has_gaps: bool) -> Entries:
    return Entries(
        np.concatenate([part.values for part in parts]),
        np.concatenate([part.rows for part in parts]),
        np.concatenate([part.columns for part in parts]),
        shape,
        has_gaps,
    )
