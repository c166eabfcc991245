"""`scipy.linalg`: solves with dense and triangular matrices, and their factors."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg

from s2sad.rules.common import (
    Array,
    Axes,
    Option,
    Pair,
    Reversed,
    as_array,
    cast,
    conj,
    dagger,
    inexact,
    transposed,
    unsupported,
)
from s2sad.rules.directives import stop_gradient
from s2sad.rules.numpy.linalg import from_triangle
from s2sad.rules.registry import composite, constant, example, frule, rrule
from s2sad.rules.samples import positive_definite, real, signed, well_conditioned
from s2sad.rules.scipy.kernels import substitute
from s2sad.runtime import chain, chain_matmul

SQUARE, DEFINITE = well_conditioned(3, 3), positive_definite(3, 3)
SIDES = signed(3), signed(3, 2)


def checked(a: Array, options: dict[str, Any]) -> Array:
    """Accept the options that only trade safety for speed. Nothing is overwritten."""
    a = cast(as_array(a), np.result_type(as_array(a), np.float32))
    if any(not name.startswith(("overwrite_", "check_finite", "lapack_")) for name in options):
        unsupported("this function of scipy.linalg with these options")
    if options.get("check_finite", True) and not np.all(np.isfinite(a)):
        raise ValueError("array must not contain infs or NaNs")
    return a


def _triangle(a: Array, lower: bool, strict: bool = False) -> Array:
    return np.tril(a, -int(strict)) if lower else np.triu(a, int(strict))


def _outer(x: Array, y: Array) -> Array:
    """Return `x @ y.T`, taking vectors as columns."""
    return chain(x[:, None], conj(y)) if x.ndim == 1 else chain_matmul(x, dagger(y))


@frule(substitute)
def substitute_forward(
    a: Array, b: Array, lower: bool, unit: bool, d_a: Array, d_b: Array, *_: None
) -> Pair:
    x = substitute(a, b, lower, unit)
    return x, substitute(a, d_b - chain_matmul(_triangle(d_a, lower, unit), x), lower, unit)


@rrule(substitute, examples=[(SQUARE, SIDES[0], True, False), (SQUARE, SIDES[1], False, True)])
def substitute_reverse(a: Array, b: Array, lower: bool, unit: bool) -> Reversed:
    x = substitute(a, b, lower, unit)

    def pullback(d_x: Array) -> tuple[Array, Array, None, None]:
        d_b = substitute(dagger(a), d_x, not lower, unit)
        return _triangle(_outer(-d_b, x), lower, unit), d_b, None, None

    return x, pullback


def require_unbatched(*matrices: Array) -> None:
    if any(np.ndim(a) > 2 for a in matrices):
        unsupported("this function of scipy.linalg on a stack of matrices")


def _oriented(a: Array, trans: Option) -> Array:
    return a if trans in (0, "N") else transposed(a) if trans in (1, "T") else dagger(a)


@composite(
    linalg.solve_triangular,
    examples=[(SQUARE, SIDES[0]), (SQUARE, SIDES[1], "T", True, True), (SQUARE, SIDES[0], 2)],
)
def solve_triangular(
    a: Array,
    b: Array,
    trans: Option = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    **options: Option,
) -> Array:
    require_unbatched(a, b)
    a, b = _oriented(checked(a, options), trans), checked(b, options)
    return substitute(a, b, lower == (trans in (0, "N")), unit_diagonal)


def _as_assumed(a: Array, assume_a: Option, lower: bool) -> Array:
    """Return the matrix that SciPy sees, given what it is told to assume."""
    if assume_a in (None, "gen", "general", "banded"):
        return a
    if assume_a in ("pos", "positive definite", "her", "hermitian"):
        return from_triangle(a, lower)
    if assume_a in ("sym", "symmetric"):
        return _triangle(a, lower) + transposed(_triangle(a, lower, True))
    if assume_a in ("lower triangular", "upper triangular"):
        return _triangle(a, assume_a == "lower triangular")
    if assume_a not in ("diagonal", "tridiagonal"):
        raise ValueError(f"{assume_a} is not a recognized matrix structure")
    width = int(assume_a == "tridiagonal")
    return np.tril(np.triu(a, -width), width)


@composite(
    linalg.solve,
    examples=[
        example(real(SQUARE), real(SIDES[1]), transposed=True),
        *[example(SQUARE, SIDES[0], assume_a=kind) for kind in ("sym", "her", "tridiagonal")],
    ],
)
def solve(
    a: Array,
    b: Array,
    lower: bool = False,
    *,
    assume_a: Option = None,
    transposed: bool = False,
    **options: Option,
) -> Array:
    a = _as_assumed(checked(inexact(np.atleast_2d(a)), options), assume_a, lower)
    if assume_a in ("pos", "positive definite"):
        np.linalg.cholesky(a)  # raises if it is not
    return np.linalg.solve(_oriented(a, int(transposed)), np.atleast_1d(checked(b, options)))


@composite(linalg.inv, examples=[(SQUARE,)])
def inv(a: Array, *, assume_a: Option = None, lower: bool = False, **options: Option) -> Array:
    return np.linalg.inv(_as_assumed(checked(a, options), assume_a, lower))


@composite(linalg.det, examples=[(SQUARE,)])
def det(a: Array, **options: Option) -> Array:
    a = checked(a, options)
    return np.linalg.det(np.asarray(a, np.result_type(a, np.float64)))


@composite(linalg.norm, examples=[(SQUARE,), (SQUARE, 1, 0), (SIDES[0],)])
def norm(
    a: Array, ord: Option = None, axis: Axes = None, keepdims: bool = False, **options: Option
) -> Array:
    a = checked(inexact(as_array(a)), options)
    if a.ndim == 1 and ord is None and axis is None and not keepdims:  # SciPy's does not overflow
        scale = stop_gradient(np.max(np.abs(a), initial=0))
        scale = scale if 0 < scale < np.inf else np.ones_like(scale)[()]
        return float(scale * np.linalg.norm(a / scale))
    return np.linalg.norm(a, ord, axis, keepdims)


@composite(linalg.cholesky, examples=[(DEFINITE,), (DEFINITE, True)])
def cholesky(a: Array, lower: bool = False, **options: Option) -> Array:
    return np.linalg.cholesky(checked(a, options), upper=not lower)


# From SciPy 1.18 the other triangle of floats is zero, and the flag is an array.
_IS_BATCHED = isinstance(linalg.cho_factor(np.eye(1))[1], np.ndarray)


@composite(linalg.cho_factor, examples=[(DEFINITE,), (DEFINITE, True)])
def cho_factor(a: Array, lower: bool = False, **options: Option) -> tuple[Array, Any]:
    factor = cholesky(a, lower, **options)
    if not _IS_BATCHED or as_array(a).dtype.kind in "biu":
        factor = factor + _triangle(a, not lower, True)
    return factor, np.array(lower) if _IS_BATCHED else lower


@composite(linalg.cho_solve, examples=[((SQUARE, lower), SIDES[0]) for lower in (False, True)])
def cho_solve(c_and_lower: tuple[Array, bool], b: Array, **options: Option) -> Array:
    c, lower = c_and_lower
    require_unbatched(c, b)
    low = checked(c, options) if lower else dagger(checked(c, options))
    return substitute(dagger(low), substitute(low, checked(b, options), True, False), False, False)


def row_order(pivots: Array, count: int) -> Array:
    """Return the order of the rows after LAPACK's successive swaps."""
    order = np.arange(count)
    for i, j in enumerate(pivots):
        order[[i, j]] = order[[j, i]]
    return order


constant(row_order, probe=lambda pivots, count: np.arange(1))


def _unpacked(lu: Array) -> Pair:
    k = min(lu.shape[0], lu.shape[1])
    return np.tril(lu[:, :k], -1) + np.eye(len(lu), k, dtype=lu.dtype), np.triu(lu[:k])


def _over_upper(x: Array, up: Array) -> Array:
    """Return `x @ inv(up)`."""
    return transposed(substitute(transposed(up), transposed(x), True, False))


def _lu_factor_with_options(a: Array, **options: Option) -> Any:
    require_unbatched(a)
    return linalg.lu_factor(checked(a, options))


@frule(linalg.lu_factor)
def lu_factor_forward(a: Array, d_a: Array) -> tuple[Any, tuple[Array, None]]:
    lu, pivots = linalg.lu_factor(a)
    (low, up), k, d_a = _unpacked(lu), len(pivots), d_a[row_order(pivots, len(a))]
    change = substitute(lu[:k, :k], _over_upper(d_a[:k, :k], lu[:k, :k]), True, True)
    d_low, d_up = low[:k] @ np.tril(change, -1), np.triu(change) @ up[:, :k]
    d_lu = np.zeros_like(lu)
    d_lu[:k, :k] = d_low + d_up
    d_lu[k:, :k] = _over_upper(d_a[k:, :k] - low[k:] @ d_up, lu[:k, :k])
    d_lu[:k, k:] = substitute(lu[:k, :k], d_a[:k, k:] - d_low @ up[:, k:], True, True)
    return (lu, pivots), (d_lu, None)


@rrule(
    linalg.lu_factor,
    otherwise=_lu_factor_with_options,
    examples=[(signed(3, 3),), (signed(4, 2),), (signed(2, 4),)],
)
def lu_factor_reverse(a: Array) -> Reversed:
    require_unbatched(a)
    lu, pivots = linalg.lu_factor(a)

    def pullback(seeds: Pair) -> tuple[Array]:
        (low, up), k, d = _unpacked(lu), len(pivots), seeds[0]
        square = dagger(lu[:k, :k])
        d_a = np.zeros_like(lu)
        d_a[k:, :k] = dagger(substitute(lu[:k, :k], dagger(d[k:, :k]), False, False))
        d_a[:k, k:] = substitute(square, d[:k, k:], False, True)
        d_low = d[:k, :k] - d_a[:k, k:] @ dagger(up[:, k:])
        d_up = d[:k, :k] - dagger(low[k:]) @ d_a[k:, :k]
        change = np.tril(dagger(low[:k]) @ d_low, -1) + np.triu(d_up @ dagger(up[:, :k]))
        change = substitute(square, change, False, True)
        d_a[:k, :k] = dagger(substitute(lu[:k, :k], dagger(change), False, False))
        return (d_a[np.argsort(row_order(pivots, len(a)))],)

    return (lu, pivots), pullback


@composite(
    linalg.lu_solve,
    examples=[((SQUARE, np.array([1, 2, 2], np.int32)), SIDES[t % 2], t) for t in range(3)],
)
def lu_solve(lu_and_piv: Pair, b: Array, trans: int = 0, **options: Option) -> Array:
    lu, pivots = lu_and_piv
    require_unbatched(lu, b)
    b, order, lu = checked(b, options), row_order(pivots, len(lu)), _oriented(lu, trans)
    if trans == 0:
        return substitute(lu, substitute(lu, b[order], True, True), False, False)
    return substitute(lu, substitute(lu, b, True, False), False, True)[np.argsort(order)]


@composite(linalg.lu, examples=[(signed(4, 3),), (signed(3, 4), True)])
def lu(a: Array, permute_l: bool = False, *, p_indices: bool = False, **options: Option) -> Any:
    packed, pivots = linalg.lu_factor(checked(a, options))
    (low, up), back = _unpacked(packed), np.argsort(row_order(pivots, len(packed)))
    if permute_l:
        return low[back], up
    rows = np.eye(len(low), dtype=np.real(low).dtype)[back]
    return np.astype(back, np.int32) if p_indices else rows, low, up
