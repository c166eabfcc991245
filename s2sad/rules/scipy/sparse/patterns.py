"""Where the entries of a result lie, and which entries of the operands they come from.

These functions see only integers, so compiled code calls them as constants. The values then
follow by gathering and adding. No entry is dropped for being zero, since its derivative need not
be.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from s2sad.rules.common import Array, returning
from s2sad.rules.registry import constant
from s2sad.runtime.sparse import entry_places

Pattern = tuple[Array, Array, int, int]  # the rows and columns of the entries, and the shape
_INDICES = np.zeros(1, np.int64)


def merged(rows: Array, columns: Array, width: int) -> tuple[Array, Array, Array]:
    """Return the distinct places in order, and the number of each entry's place among them."""
    keys = rows * np.int64(width) + columns
    order = np.argsort(keys, kind="stable")  # which is quick on runs that are sorted already
    ordered, is_new = keys[order], np.ones(len(keys), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_new[1:])
    places = np.empty(len(keys), np.int64)
    places[order] = np.cumsum(is_new) - 1
    chosen = order[is_new]
    return rows[chosen].astype(np.int64), columns[chosen].astype(np.int64), places


def on_diagonals(offsets: Array, length: int, height: int, width: int) -> tuple[Array, ...]:
    """Return the row, the column and the diagonal of each stored number that lies in the matrix."""
    rows = np.arange(min(length, width)) - offsets[:, None]
    diagonals, columns = np.nonzero((rows >= 0) & (rows < height))
    return rows[diagonals, columns], columns.copy(), diagonals.copy()


def meeting(columns: Array, rows: Array, inner: int) -> tuple[Array, Array]:
    """Pair each entry of a left factor with those of the right one in the row of its column."""
    sizes = np.bincount(rows, minlength=inner)
    counts = sizes[columns]
    left = np.repeat(np.arange(len(columns)), counts)
    right = np.arange(len(left)) + (np.cumsum(sizes)[columns] - np.cumsum(counts))[left]
    return left, np.argsort(rows, kind="stable")[right]


def selected(pattern: Pattern, key: Any) -> tuple[Any, ...]:
    """Return the pattern of `a[key]`, then the origin of each entry. Those of `a` are merged."""
    rows, columns, height, width = pattern
    indptr = np.searchsorted(rows, np.arange(height + 1))
    numbered = sparse.csr_matrix((np.arange(1, len(rows) + 1), columns, indptr), (height, width))
    result = numbered[key]
    rows, columns = entry_places(result.indices, result.indptr, "csr")
    return rows, columns, int(result.shape[0]), int(result.shape[1]), result.data[: len(rows)] - 1


constant(entry_places, meeting, probe=returning((_INDICES, _INDICES)))
constant(merged, on_diagonals, probe=returning((_INDICES, _INDICES, _INDICES)))
constant(selected, probe=returning((_INDICES, _INDICES, 1, 1, _INDICES)))
