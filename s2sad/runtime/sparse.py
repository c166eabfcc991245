"""Sparse matrices that are given by their arrays."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from s2sad.runtime.arithmetic import chain


@dataclass
class Factorised:
    """The entries of a differentiated matrix, which SuperLU's factors of it do not show."""

    values: Any
    rows: Any
    columns: Any


# By the id of the factors. The recording that has made them keeps both alive.
FACTORISED = WeakValueDictionary[int, Factorised]()


def entries_behind(factors: Any) -> tuple[Any, Any, Any] | None:
    found = FACTORISED.get(id(factors))
    return None if found is None else (found.values, found.rows, found.columns)


def sparse_product(
    values: Any, first: Any, second: Any, x: Any, height: int, format: str, guarded: bool
) -> Any:
    """Return `a @ x`, where `a` has `height` rows and holds `values`.

    In the formats "csr" and "csc", `first` and `second` are SciPy's `indices` and `indptr`; in
    "coo" they are the rows and the columns. If `guarded`, zero times anything is zero.
    """
    from scipy import sparse

    parts = (values, (first, second)) if format == "coo" else (values, first, second)
    product = getattr(sparse, f"{format}_matrix")(parts, (height, len(x))) @ x
    if guarded and np.isnan(product).any():
        rows, columns = entry_places(first, second, format)
        weights = values[: len(rows), None] if x.ndim == 2 else values[: len(rows)]
        product = np.zeros_like(product)
        with np.errstate(all="ignore"):
            np.add.at(product, rows, chain(weights, x[columns]))
    return product


def entry_places(first: Any, second: Any, format: str) -> tuple[Any, Any]:
    """Return the row and the column of each entry, as new arrays."""
    if format == "coo":
        return first.astype(np.int64), second.astype(np.int64)
    major = np.repeat(np.arange(len(second) - 1), np.diff(second))
    minor = first[: len(major)].astype(np.int64)
    return (major, minor) if format == "csr" else (minor, major)
