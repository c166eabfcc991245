"""The product of a sparse matrix, given by its arrays, and a dense vector or matrix."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sad.runtime.arithmetic import chain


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
