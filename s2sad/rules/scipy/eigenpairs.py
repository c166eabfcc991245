"""Some eigenpairs of a real symmetric matrix that is banded or sparse.

A vector's derivative takes one sparse solve, and none if the result does not use the vector.
"""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import linalg as sparse_linalg

from s2sad.rules.common import (
    Array,
    Option,
    Pair,
    as_array,
    cast,
    derivative_order,
    held,
    refuse,
    unsupported,
)
from s2sad.rules.directives import stop_gradient, variation
from s2sad.rules.registry import composite, example, linear
from s2sad.rules.samples import real, signed
from s2sad.runtime.undefined import nan_marks


@dataclass(eq=False)
class Pencil:
    """Constant copies of `a`, `m`, `w` and `v` in `a @ v = m @ v * w`."""

    a: Any
    m: Any
    w: Array
    v: Array


def _pencil(a: Any, m: Any, w: Array, v: Array) -> Pencil:
    m = sparse.eye_array(len(v)) if m is None else m
    is_explicit = all(sparse.issparse(x) or isinstance(x, np.ndarray) for x in (a, m))
    a, m = [sparse.csc_array(x, copy=True) if is_explicit else None for x in (a, m)]
    return Pencil(a, m, w.copy(), v.copy())


def _turn(pencil: Pencil, j: int, residual: Array) -> Array | None:
    """Solve with `a - w[j] * m`, which is regular once the vector's largest entry is fixed."""
    a, m, w, v = pencil.a, pencil.m, pencil.w, pencil.v[:, j]
    if a is None or np.sum(np.abs(w - w[j]) <= 1e-11 * np.max(np.abs(w))) > 1:
        return None
    rest, turn = np.delete(np.arange(len(v)), np.argmax(np.abs(v))), np.zeros_like(v)
    right = residual - m @ v * (v @ residual)
    if len(rest):
        with warnings.catch_warnings(action="ignore", category=sparse_linalg.MatrixRankWarning):
            turn[rest] = sparse_linalg.spsolve((a - w[j] * m)[rest][:, rest], right[rest])
    if not 1e-13 * (np.abs(turn) @ (abs(a) @ np.abs(turn))) <= np.abs(turn) @ np.abs(right):
        return None  # the value repeats among those that were not asked for
    return turn - v * (v @ (m @ turn))


_NO_TURN = (
    "cannot differentiate this eigenvector",
    "It belongs to a repeated value, or the matrix is known only as an operator.",
    "Use only the values, or np.linalg.eigh of the dense matrix.",
)


def turned(residuals: Array, pencil: Pencil, is_adjoint: bool) -> Array:
    turns = np.zeros_like(residuals)
    for j in np.flatnonzero(np.any(residuals != 0, axis=0)).tolist():
        turn = _turn(pencil, j, residuals[:, j])
        if turn is None and is_adjoint:
            refuse(*_NO_TURN)
        turns[:, j] = nan_marks(True, *_NO_TURN) if turn is None else turn
    return turns


@linear(
    turned,
    examples=[
        (
            real(signed(3, 2)),
            _pencil(np.diag([1.0, 2, 4]), None, np.arange(1.0, 3), np.eye(3, 2)),
            False,
        )
    ],
)
def turned_transpose(d: Array, residuals: Array, pencil: Pencil, is_adjoint: bool) -> Array:
    return turned(d, pencil, not is_adjoint)


def _quotients(a: Any, m: Any, v: Array) -> tuple[Array, ...]:
    a_v, m_v = a @ v, v if m is None else m @ v
    lengths = np.sum(v * m_v, axis=0)
    return np.sum(v * a_v, axis=0) / lengths, lengths, a_v, m_v


def _varying(a: Any, m: Any, w: Array, v: Array) -> Pair:
    """Take Newton's steps, which move nothing. Rayleigh's quotient is one order ahead of them."""
    if np.iscomplexobj(v):
        unsupported("some eigenpairs of a complex matrix")
    pencil = held(_pencil, a, m, w, v)
    for _ in range(derivative_order()):
        values, lengths, a_v, m_v = _quotients(a, m, v)
        v = v - turned(variation(a_v - m_v * values), pencil, False) - v * variation(lengths) / 2
    return w + cast(variation(values), w.dtype), cast(v, pencil.v.dtype)


def _with_vectors(a: Any, w: Array, v: Array) -> Pair:
    """Return values and vectors with their derivatives, also where values repeat.

    A function of two equal values may vanish, and so hide that it weights their vectors. The rule
    of `np.linalg.eigh` can tell, so it gets the matrix within the span of those vectors.
    """
    is_equal = np.diff(w) == 0
    tied = np.flatnonzero(np.append(is_equal, False) | np.append(False, is_equal))
    levels, (w, v) = w[tied], _varying(a, None, w, v)
    if len(tied):
        span = stop_gradient(v[:, tied])
        within = np.where(levels[:, None] == levels, variation(span.T @ (a @ span)), 0)
        found, turns = np.linalg.eigh(np.diag(levels) + within)
        w[tied], v[:, tied] = found + variation(w[tied] - np.diag(within)), v[:, tied] @ turns
    return w, v


def _values_only(found: Array, w: Array) -> Array:
    """Give derivatives to values that a solver, asked for no vectors, may list in another order."""
    return found + variation(w)[np.argsort(w)[np.argsort(np.argsort(found))]]


def _tridiagonal(d: Array, e: Array) -> Any:
    return sparse.diags_array(
        [as_array(e), as_array(d), as_array(e)], offsets=[-1, 0, 1], dtype=float
    )


BANDS = real(signed(4)), real(signed(3))


@composite(linalg.eigh_tridiagonal, examples=[BANDS, (*BANDS, True, "i", (1, 2))])
def eigh_tridiagonal(
    d: Array, e: Array, eigvals_only: bool = False, *args: Option, **options: Option
) -> Any:
    if eigvals_only:
        return eigvalsh_tridiagonal(d, e, *args, **options)
    found = held(linalg.eigh_tridiagonal, d, e, False, *args, **options)
    return _with_vectors(_tridiagonal(d, e), *found)


@composite(linalg.eigvalsh_tridiagonal, examples=[BANDS])
def eigvalsh_tridiagonal(
    d: Array,
    e: Array,
    select: str = "a",
    select_range: Option = None,
    *args: Option,
    **options: Option,
) -> Array:
    found = held(linalg.eigvalsh_tridiagonal, d, e, select, select_range, *args, **options)
    pairs = held(linalg.eigh_tridiagonal, d, e, False, select, select_range)
    return _values_only(found, _varying(_tridiagonal(d, e), None, *pairs)[0])


@composite(linalg.eig_banded, examples=[(real(signed(2, 4)),), (real(signed(3, 4)), True, True)])
def eig_banded(
    a_band: Array,
    lower: bool = False,
    eigvals_only: bool = False,
    overwrite_a_band: bool = False,
    *args: Option,
    **options: Option,
) -> Any:
    bands = as_array(a_band)
    width, n = len(bands) - 1, bands.shape[1]
    offsets = list(range(-min(width, n - 1), min(width, n - 1) + 1))
    diagonals = [
        bands[abs(k), : n - abs(k)] if lower else bands[width - abs(k), abs(k) :] for k in offsets
    ]
    a = sparse.diags_array(diagonals, offsets=offsets, dtype=np.result_type(bands, float))
    found = held(linalg.eig_banded, bands, lower, False, False, *args, **options)
    return _varying(a, None, *found)[0] if eigvals_only else _with_vectors(a, *found)


@composite(
    sparse_linalg.eigsh, examples=[example(np.diag([1.0, 2, 4, 8]), 2, return_eigenvectors=False)]
)
def eigsh(
    A: Any,
    k: int = 6,
    M: Any = None,
    *args: Option,
    return_eigenvectors: bool = True,
    **options: Option,
) -> Any:
    if options.get("mode", "normal") != "normal" or len(args) > 6:
        unsupported("scipy.sparse.linalg.eigsh in this mode")
    w, v = _varying(A, M, *held(sparse_linalg.eigsh, A, k, M, *args, **options))
    if return_eigenvectors:
        return w, v
    return _values_only(
        held(sparse_linalg.eigsh, A, k, M, *args, return_eigenvectors=False, **options), w
    )
