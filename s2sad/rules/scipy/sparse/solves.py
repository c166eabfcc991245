"""Direct solves with a sparse matrix. The backward pass uses the factors of the forward pass."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from s2sad.rules.common import (
    Array,
    Option,
    Pair,
    Reversed,
    as_array,
    cast,
    conj,
    refuse,
    unsupported,
)
from s2sad.rules.definitions import defines, is_partial, known, new_partial, noted
from s2sad.rules.registry import constant, frule, rrule
from s2sad.rules.samples import SCRATCH, Sample, signed
from s2sad.rules.scipy.sparse.layouts import FORMATS, Entries, layout_of
from s2sad.rules.scipy.sparse.methods import is_sparse
from s2sad.rules.scipy.sparse.products import paired
from s2sad.runtime.sparse import entries_behind, sparse_product

_UNIT = linalg.splu(sparse.csc_array(np.eye(1)))
SCRATCH[linalg.SuperLU] = lambda: _UNIT


def factorise(values: Array, rows: Array, columns: Array, n: int, order: Option = None) -> Any:
    """Return SuperLU's factors of the matrix that has these entries."""
    return linalg.splu(sparse.csc_array((values, (rows, columns)), (n, n)), order)


def factorise_or_refuse(values: Array, rows: Array, columns: Array, n: int, order: Option) -> Any:
    """Return the factors, or refuse a singular matrix, for which `spsolve` gives NaN."""
    try:
        return factorise(values, rows, columns, n, order)
    except RuntimeError:
        refuse(
            "cannot differentiate through spsolve",
            "The matrix is singular.",
            "Fix the degrees of freedom left.",
        )


def warn_of_format(message: str) -> None:
    warnings.warn(message, sparse.SparseEfficiencyWarning, stacklevel=2)


constant(factorise, probe=lambda *args: _UNIT)
constant(factorise_or_refuse, probe=lambda *args: _UNIT, refuses=True)
constant(warn_of_format, effect=True, probe=lambda message: None)


def solve_sparse(
    values: Array, rows: Array, columns: Array, b: Array, trans: str, factors: Any
) -> Array:
    """Solve with a matrix, its transpose or its adjoint: `trans` is "N", "T" or "H".

    The entries matter only for the derivative, unless `factors` is None.
    """
    factors = factors or factorise(values, rows, columns, len(b))
    if np.iscomplexobj(b) and not np.iscomplexobj(values):
        return factors.solve(b.real, trans) + 1j * factors.solve(b.imag, trans)
    return factors.solve(b, trans)


@frule(solve_sparse)
def solve_forward(
    values: Array, rows: Array, columns: Array, b: Array, trans: str, factors: Any, *tangents: Array
) -> Pair:
    x = solve_sparse(values, rows, columns, b, trans, factors)
    i, j = (rows, columns) if trans == "N" else (columns, rows)
    d_values, d_b = conj(tangents[0]) if trans == "H" else tangents[0], tangents[3]
    right = d_b - sparse_product(d_values, i, j, x, len(x), "coo", True)  # d_a @ x + a @ d_x = d_b
    return x, solve_sparse(values, rows, columns, right, trans, factors)


_ENTRIES = (
    Sample((4,), finish=lambda a: a + [5, 5, 5, 0]),
    np.array([0, 1, 2, 0]),
    np.array([0, 1, 2, 2]),
)


@rrule(
    solve_sparse,
    probe=lambda values, rows, columns, b, trans, factors: values[0] * b,
    examples=[
        (*_ENTRIES, signed(3, 2), "N", None),
        *[(*_ENTRIES, signed(3), k, None) for k in "TH"],
    ],
)
def solve_reverse(
    values: Array, rows: Array, columns: Array, b: Array, trans: str, factors: Any
) -> Reversed:
    x = solve_sparse(values, rows, columns, b, trans, factors)

    def pullback(d_x: Array) -> tuple[Any, ...]:
        if trans == "T":
            d_b = conj(solve_sparse(values, rows, columns, conj(d_x), "N", factors))
        else:
            d_b = solve_sparse(values, rows, columns, d_x, "H" if trans == "N" else "N", factors)
        i, j = (rows, columns) if trans == "N" else (columns, rows)
        d_values = -paired(d_b, x, i, j)
        return conj(d_values) if trans == "H" else d_values, None, None, d_b, None, None

    return x, pullback


def _square(A: Any) -> Entries:
    a: Entries = layout_of(A).entries()
    if a.values.dtype.kind not in "fc":
        unsupported("a solve with a sparse matrix of integers")
    if a.shape[0] != a.shape[1]:
        raise ValueError(f"matrix must be square (has shape {a.shape})")
    return a


@defines(linalg.spsolve)
def spsolve(A: Any, b: Any, permc_spec: Option = None, use_umfpack: bool = True) -> Array:
    if is_sparse(b) or np.ndim(b) not in (1, 2):
        unsupported("spsolve with this right side")
    a, b = _square(A), as_array(b)
    if FORMATS[type(A)] not in ("csr", "csc"):
        warn_of_format("spsolve requires A be CSC or CSR matrix format")
    if len(b) != a.shape[0]:
        raise ValueError(f"matrix - rhs dimension mismatch ({a.shape} - {len(b)})")
    if b.ndim == 2 and b.shape[1] == 1:
        unsupported("spsolve with one column, which gives a vector")
    dtype = np.result_type(a.values, b)
    values = cast(a.values, dtype)
    factors = factorise_or_refuse(values, a.rows, a.columns, a.shape[0], permc_spec)
    return solve_sparse(values, a.rows, a.columns, cast(b, dtype), "N", factors)


@defines(linalg.splu)
def splu(A: Any, permc_spec: Option = None) -> Any:
    a = _square(A)
    if FORMATS[type(A)] != "csc":
        warn_of_format("splu converted its input to CSC format")
    factors = factorise(a.values, a.rows, a.columns, a.shape[0], permc_spec)
    return new_partial(linalg.SuperLU, _entries=a.holding(a.values.copy()), _factors=factors)


@defines(linalg.factorized)
def factorized(A: Any) -> Any:
    return splu(A).solve


def _dtype_of(factors: Any) -> Any:
    return factors.solve(np.empty((factors.shape[0], 0), np.float32)).dtype


@defines(linalg.SuperLU.solve)
def solve(self: Any, rhs: Array, trans: str = "N") -> Array:
    if is_partial(self):
        values, rows, columns = self._entries.values, self._entries.rows, self._entries.columns
    elif (entries := noted(entries_behind, self)) is not None:
        values, rows, columns = entries
    else:
        values, rows = np.zeros(0, known(_dtype_of, self)), np.zeros(0, np.int64)
        columns = rows
    b = as_array(rhs)
    if b.ndim not in (1, 2) or np.result_type(values, b) != values.dtype:
        unsupported("a solve with this right side")
    factors = self._factors if is_partial(self) else self
    return solve_sparse(values, rows, columns, cast(b, values.dtype), trans, factors)
