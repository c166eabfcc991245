"""The derivatives of the product of a sparse matrix and a dense vector or matrix."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sad.rules.common import Array, Pair, Reversed, conj
from s2sad.rules.registry import frule, rrule
from s2sad.rules.samples import signed
from s2sad.runtime import chain
from s2sad.runtime.sparse import entry_places, sparse_product

_INDICES, _INDPTR, _ROWS = np.array([0, 2, 1, 2]), np.array([0, 2, 2, 4]), np.array([0, 0, 1, 0])


def transposed_format(format: str) -> str:
    return "csc" if format == "csr" else "csr" if format == "csc" else format


def paired(left: Array, right: Array, rows: Array, columns: Array) -> Array:
    """Return the entries of `left @ right.conj().T` at some places."""
    terms = chain(left[rows], conj(right[columns]))
    return np.sum(terms, axis=1) if terms.ndim == 2 else terms


@frule(sparse_product)
def product_forward(
    values: Array,
    first: Array,
    second: Array,
    x: Array,
    height: int,
    format: str,
    guarded: bool,
    *tangents: Array,
) -> Pair:
    y = sparse_product(values, first, second, x, height, format, guarded)
    d_values, d_x, d_y = tangents[0], tangents[3], np.zeros_like(y)
    if d_values is not None:
        d_y = d_y + sparse_product(d_values, first, second, x, height, format, True)
    if d_x is not None:
        d_y = d_y + sparse_product(values, first, second, d_x, height, format, True)
    return y, d_y


@rrule(
    sparse_product,
    probe=lambda values, first, second, x, *options: values[0] * x,
    examples=[
        (signed(4), _INDICES, _INDPTR, signed(3), 3, "csr", False),
        (signed(4), _INDICES, _INDPTR, signed(3, 2), 4, "csc", True),
        (signed(4), _ROWS, _INDICES, signed(3), 2, "coo", False),
    ],
)
def product_reverse(
    values: Array, first: Array, second: Array, x: Array, height: int, format: str, guarded: bool
) -> Reversed:
    width = len(x)

    def pullback(d: Array) -> tuple[Any, ...]:
        indices = (second, first) if format == "coo" else (first, second)
        d_x = sparse_product(conj(values), *indices, d, width, transposed_format(format), True)
        rows, columns = (first, second) if format == "coo" else entry_places(first, second, format)
        return paired(d, x, rows, columns), None, None, d_x, None, None, None

    return sparse_product(values, first, second, x, height, format, guarded), pullback
