"""QR, the pseudo-inverse and least squares."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sad.rules.common import (
    Array,
    Option,
    Pair,
    Reversed,
    as_array,
    cast,
    dagger,
    inexact,
    squared_modulus,
    unsupported,
)
from s2sad.rules.definitions import bet, defines
from s2sad.rules.directives import variation
from s2sad.rules.numpy.linalg import from_triangle, half_lower
from s2sad.rules.numpy.repeated import column, epsilon, may_tie, refuse_choice, row, skew, top
from s2sad.rules.numpy.singular_vectors import completed, completed_transpose
from s2sad.rules.numpy.spectra import RECTANGLES, may_vanish, outside
from s2sad.rules.registry import composite, constant, frule, rrule
from s2sad.rules.samples import real, signed


def _divided_by_triangle(x: Array, r: Array) -> Array:
    """Return `x @ inv(r).T`."""
    if np.any(np.linalg.diagonal(r) == 0):
        refuse_choice("The columns of the matrix are linearly dependent.")
    return dagger(np.linalg.solve(r, dagger(x)))


def _qr_of(a: Array, mode: str) -> Any:
    if mode not in ("reduced", "complete", "r"):
        unsupported(f"np.linalg.qr with mode={mode!r}")
    return np.linalg.qr(a, "complete" if mode == "complete" else "reduced")


@frule(np.linalg.qr)
def qr_forward(a: Array, mode: str, d_a: Array, _: None) -> tuple[Any, Any]:
    result, k = _qr_of(a, mode), min(a.shape[-2], a.shape[-1])
    q, r = result[0][..., :k], result[1][..., :k, :]
    x = _divided_by_triangle(d_a[..., :k], dagger(r[..., :k]))
    change = dagger(q) @ x  # a skew part, which turns q, and an upper one with a real diagonal
    d_q = x - q @ dagger(half_lower(change + dagger(change)))
    d_r = np.zeros_like(result[1])
    d_r[..., :k, :] = np.triu(dagger(q) @ (d_a - d_q @ r))
    return (r, d_r) if mode == "r" else (result, (completed(q, d_q, result[0]), d_r))


@rrule(
    np.linalg.qr,
    examples=[*[(a,) for a in RECTANGLES], (signed(4, 2), "r"), (real(signed(3, 2)), "complete")],
)
def qr_reverse(a: Array, mode: str = "reduced") -> Reversed:
    result, k = _qr_of(a, mode), min(a.shape[-2], a.shape[-1])

    def pullback(seeds: Any) -> tuple[Array, None]:
        q, r = result[0][..., :k], result[1][..., :k, :k]
        d_q = np.zeros_like(q) if mode == "r" else completed_transpose(result[0], seeds[0], k)
        d_r = np.triu(seeds if mode == "r" else seeds[1][..., :k, :])
        d_q = d_q + a[..., k:] @ dagger(d_r[..., k:])  # columns beyond the square are q.T @ a
        inner = from_triangle(r @ dagger(d_r[..., :k]) - dagger(d_q) @ q, True)
        return np.concatenate(
            (_divided_by_triangle(d_q + q @ inner, r), q @ d_r[..., k:]), -1
        ), None

    return result[1] if mode == "r" else result, pullback


def _reciprocals(s: Array, rcond: Array) -> Array:
    kept = s > np.asarray(1e-15 if rcond is None else rcond)[..., None] * s[..., :1]
    return np.where(kept, 1 / np.where(kept, s, 1), 0)


def _pinv_change(u: Array, s: Array, vh: Array, g: Array, d: Array) -> Array:
    """Differentiate `u * g @ vh`, the transposed pseudo-inverse. The map is its own transpose."""
    v, change = dagger(vh), dagger(u) @ d @ dagger(vh)
    both, mixed = row(g) * column(g), (row(g) == 0) != (column(g) == 0)
    gaps, sums = np.where(mixed, row(s) - column(s), 1), np.where(mixed, row(s) + column(s), 1)
    even = np.where(mixed, (row(g) - column(g)) / gaps, -both)
    odd = np.where(mixed, (row(g) + column(g)) / sums, both)
    core = 0.5 * (even * (change + dagger(change)) + odd * skew(change))
    left = u @ core + outside(u, d @ v) * row(g * g)
    return left @ vh + u * row(g * g) @ dagger(outside(v, dagger(d) @ u))


def _needs_no_vectors(s: Array, g: Array) -> bool:
    """Tell whether values repeat, while those that are cut off are zero but for rounding."""
    return (may_tie(s) or may_vanish(s)) and not np.any((g == 0) & (s > 32 * epsilon(s) * top(s)))


def _change_by_itself(a: Array, x: Array, g: Array, d: Array) -> Array:
    """Return `_pinv_change` from the pseudo-inverse alone, which is smooth where values repeat."""
    if a.shape[-2] < a.shape[-1]:
        return dagger(_tall_change(dagger(a), dagger(x), g, dagger(d)))
    return _tall_change(a, x, g, d)


def _tall_change(a: Array, x: Array, g: Array, d: Array) -> Array:
    t, inside, is_deficient = dagger(x), x @ d, np.any(g == 0)
    change = -t @ (dagger(d) @ t)
    if is_deficient or a.shape[-2] > a.shape[-1]:
        change = change + (d - a @ inside) @ (x @ t)
    if is_deficient:
        rest = a - a @ (x @ a)  # what is cut off: zero, but it may grow
        rest, cubed = variation(rest), t @ (x @ t)
        change = change + t @ (inside - inside @ (x @ a))
        change = change + rest @ (dagger(d) @ cubed) + cubed @ (dagger(d) @ rest)
    return change


def _pinv_with_options(
    a: Array, rcond: Option = None, hermitian: bool = False, *, rtol: Option = 1e-15
) -> Array:
    a = inexact(as_array(a))
    if rcond is None:
        rcond = max(a.shape[-2], a.shape[-1]) * epsilon(a) if rtol is None else rtol
    return np.linalg.pinv(from_triangle(a, True) if hermitian else a, rcond)


@frule(np.linalg.pinv)
def pinv_forward(a: Array, rcond: Option, d_a: Array, _: Any) -> Pair:
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    g = _reciprocals(s, rcond)
    if _needs_no_vectors(s, g):
        x = np.linalg.pinv(a, rcond)
        return x, dagger(_change_by_itself(a, x, g, d_a))
    return dagger(u * row(g) @ vh), dagger(_pinv_change(u, s, vh, g, d_a))


@rrule(
    np.linalg.pinv,
    otherwise=_pinv_with_options,
    examples=[*[(a,) for a in RECTANGLES], (signed(5, 4), 0.5), (signed(3, 3), None, True)],
)
def pinv_reverse(a: Array, rcond: Option = None) -> Reversed:
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    g = _reciprocals(s, rcond)
    is_tied = _needs_no_vectors(s, g)
    x = np.linalg.pinv(a, rcond) if is_tied else dagger(u * row(g) @ vh)

    def pullback(d: Array) -> tuple[Array, None]:
        if is_tied:
            return _change_by_itself(a, x, g, dagger(d)), None
        return _pinv_change(u, s, vh, g, dagger(d)), None

    return x, pullback


def _squared_residuals(a: Array, b: Array, x: Array) -> Array:
    return np.atleast_1d(np.sum(squared_modulus(b - a @ x), axis=0))


@composite(np.linalg.lstsq, examples=[(signed(5, 3), signed(5, 2)), (signed(2, 4), signed(2))])
def lstsq(a: Array, b: Array, rcond: Option = None) -> tuple[Array, Array, Array, Array]:
    a, b = inexact(as_array(a)), as_array(b)
    m, n = a.shape
    if rcond is None:
        rcond = max(m, n) * epsilon(a)
    rcond = epsilon(a) if rcond < 0 else rcond
    x, s = np.linalg.pinv(a, rcond) @ b, np.linalg.svdvals(a)
    rank = np.int32(np.count_nonzero(s > rcond * s[:1]))
    residuals = _squared_residuals(a, b, x)
    count = len(residuals) if rank == n and m > n else 0
    return x, residuals[:count], rank, cast(s, residuals.dtype)


def _solution_and_basis(a: Array, b: Array) -> Pair:
    """Return NumPy's solution, and a matrix that makes the columns of `a` orthonormal."""
    return np.linalg.lstsq(a, b)[0], np.linalg.inv(np.linalg.qr(a, "r"))


constant(_solution_and_basis)


@defines(np.linalg.lstsq)
def lstsq_of_full_rank(a: Array, b: Array, rcond: Option = None) -> tuple[Array, ...]:
    """One step of refinement from a constant solution, in a constant basis, has every derivative.

    That compiles far sooner than `pinv`, whose rule must allow for repeated singular values.
    """
    a, b = inexact(as_array(a)), as_array(b)
    m, n = a.shape
    s = np.linalg.svdvals(a)
    cutoff = np.maximum(0.0 if rcond is None else rcond, max(m, n) * epsilon(a))
    if not bet(0 < n <= m and s[-1] > cutoff * s[0], "a least-squares problem has many solutions"):
        return lstsq(a, b, rcond)
    start, basis = _solution_and_basis(a, b)
    columns = a @ basis
    x = start + basis @ np.linalg.solve(
        dagger(columns) @ columns, dagger(columns) @ (b - a @ start)
    )
    residuals = _squared_residuals(a, b, x)
    count = len(residuals) if m > n else 0
    return x, residuals[:count], np.int32(n), cast(s, residuals.dtype)
