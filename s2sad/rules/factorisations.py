"""Eigenvalues, singular values, QR and least squares.

LAPACK is free to choose the phase of a complex vector, and the basis of a repeated value or of a
null space. A result that does not depend on the choice is differentiated; a pullback refuses one
that does, and a pushforward keeps the choice still.
"""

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
    conj,
    dagger,
    inexact,
    not_static,
    real_part,
    refuse,
    squared_modulus,
    unsupported,
)
from s2sad.rules.linalg import from_triangle, half_lower, per_matrix, to_triangle
from s2sad.rules.registry import composite, frule, rrule
from s2sad.rules.samples import Sample, real, signed
from s2sad.runtime import chain, chain_matmul

SQUARES = [(signed(3, 3),), (signed(2, 3, 3),)]
RECTANGLES = [signed(4, 2), signed(2, 2, 4), signed(3, 3)]


def _row(values: Array) -> Array:
    return values[..., None, :]


def _column(values: Array) -> Array:
    return values[..., :, None]


def _diagonal_matrix(values: Array) -> Array:
    return np.where(np.eye(values.shape[-1], dtype=bool), _row(values), 0)


def _epsilon(a: Array) -> float:
    return float(np.finfo(a.dtype).eps)


def _largest(a: Array) -> Array:
    return per_matrix(np.max(np.abs(a), axis=(-2, -1), initial=0))


def _gaps(values: Array) -> Array:
    """Return `values[j] - values[i]`, or 0 where that is only rounding."""
    gaps = _row(values) - _column(values)
    return np.where(np.abs(gaps) <= 32 * _epsilon(values) * _largest(_row(values)), 0, gaps)


def _rotation(change: Array, values: Array) -> Array:
    """Return how far each vector turns towards each other one: without bound, at a tie."""
    gaps = _gaps(values)
    slopes = np.where(gaps == 0, np.inf, 1 / np.where(gaps == 0, 1, gaps))
    return chain(change, np.where(np.eye(values.shape[-1], dtype=bool), 0, slopes))


def _refuse_choice(cause: str) -> None:
    refuse(
        "cannot differentiate this factorisation here",
        cause,
        "Use only quantities that do not depend on it, such as projectors, or a function with a"
        " rule of its own: np.linalg.eigvalsh, svdvals or pinv; scipy.linalg.expm, logm or sqrtm.",
    )


def _rotation_adjoint(overlaps: Array, torque: Array, values: Array, d_values: Array) -> Array:
    """Return `torque / gaps`, where `overlaps` holds the vectors' products with their adjoints.

    At a tie the quotient is 0 / 0. Its limit is 0 if the tied vectors enter only through their
    span. If they are weighted by a function of their values, it is a slope that is not at hand.
    """
    gaps = _gaps(values)
    ties = gaps == 0
    if np.iscomplexobj(overlaps) or np.sum(ties) > values.size:
        precision, others = _epsilon(values) ** 0.5, ties & ~np.eye(values.shape[-1], dtype=bool)
        noise = precision * (_largest(overlaps) + _largest(_row(values * d_values)))
        own = np.abs(np.linalg.diagonal(overlaps))
        uneven = np.abs(_row(d_values) - _column(d_values)) > precision * _largest(_row(d_values))
        weighted = (_row(d_values) != 0) | (_row(own) + _column(own) <= noise)
        if np.any(others & (uneven | (weighted & (np.abs(overlaps) > noise)))):
            _refuse_choice("The result depends on how the vectors of a repeated value part.")
        if np.any(ties & (np.abs(torque) > noise)):
            _refuse_choice("The result depends on the phase or the basis that LAPACK chose.")
    return np.where(ties, 0, torque / np.where(ties, 1, gaps))


def _skew(a: Array) -> Array:
    return a - dagger(a)


@frule(np.linalg.eigh)
def eigh_forward(a: Array, UPLO: Option, d_a: Array, _: None) -> tuple[Any, Pair]:
    result = np.linalg.eigh(a, UPLO)
    w, v = result
    change = dagger(v) @ from_triangle(d_a, UPLO.upper() == "L") @ v
    return result, (real_part(np.linalg.diagonal(change)), chain_matmul(v, _rotation(change, w)))


@rrule(np.linalg.eigh, examples=[(real(signed(3, 3)),), (real(signed(2, 3, 3)), "U")])
def eigh_reverse(a: Array, UPLO: Option = "L") -> Reversed:
    result = np.linalg.eigh(a, UPLO)

    def pullback(seeds: Pair) -> tuple[Array, None]:
        (w, v), (d_w, d_v) = result, seeds
        overlaps = dagger(v) @ d_v
        core = _rotation_adjoint(overlaps, 0.5 * _skew(overlaps), w, d_w) + _diagonal_matrix(d_w)
        return to_triangle(v @ core @ dagger(v), UPLO.upper() == "L"), None

    return result, pullback


@frule(np.linalg.eigvalsh)
def eigvalsh_forward(a: Array, UPLO: Option, d_a: Array, _: None) -> Pair:
    w, v = np.linalg.eigh(a, UPLO)
    return w, real_part(np.sum(conj(v) * (from_triangle(d_a, UPLO.upper() == "L") @ v), axis=-2))


@rrule(np.linalg.eigvalsh, examples=[*SQUARES, (signed(3, 3), "U")])
def eigvalsh_reverse(a: Array, UPLO: Option = "L") -> Reversed:
    w, v = np.linalg.eigh(a, UPLO)

    def pullback(d_w: Array) -> tuple[Array, None]:
        return to_triangle(v * _row(d_w) @ dagger(v), UPLO.upper() == "L"), None

    return w, pullback


def _phase_gauge(v: Array) -> Array:
    """LAPACK keeps each vector's largest entry real. Return the rows that measure its phase."""
    chosen = np.arange(v.shape[-1])[:, None] == _row(np.argmax(np.abs(v), axis=-2))
    return np.where(chosen, 1 / np.where(chosen, v, 1), 0)


@frule(np.linalg.eig)
def eig_forward(a: Array, d_a: Array) -> tuple[Any, Pair]:
    result = np.linalg.eig(a)
    w, v = result
    change = np.linalg.solve(v, d_a @ v)
    d_v = chain_matmul(v, _rotation(change, w))
    stretch = np.real(np.sum(conj(v) * d_v, axis=-2))
    if np.iscomplexobj(v):
        stretch = stretch + 1j * np.imag(np.sum(chain(_phase_gauge(v), d_v), axis=-2))
    return result, (np.linalg.diagonal(change), d_v - v * _row(stretch))


@rrule(
    np.linalg.eig,
    probe=not_static("np.linalg.eig gives real or complex results, depending on the values"),
    examples=[*SQUARES, (Sample((3, 3), 0.0, 0.3, lambda a: a + np.diag([1, 2, 3])),)],
)
def eig_reverse(a: Array) -> Reversed:
    result = np.linalg.eig(a)

    def pullback(seeds: Pair) -> tuple[Array]:
        (w, v), (d_w, d_v) = result, seeds
        along = _row(np.sum(conj(v) * d_v, axis=-2))
        d_v = d_v - v * np.real(along)
        if np.iscomplexobj(v):
            d_v = d_v - 1j * np.imag(along) * conj(_phase_gauge(v))
        overlaps = dagger(v) @ d_v
        torque = np.where(np.eye(w.shape[-1], dtype=bool), 0, overlaps)
        core = _rotation_adjoint(overlaps, torque, conj(w), d_w) + _diagonal_matrix(d_w)
        d_a = np.linalg.solve(dagger(v), core @ dagger(v))
        return (d_a if np.iscomplexobj(a) else np.real(d_a),)

    return result, pullback


@composite(np.linalg.eigvals, examples=SQUARES)
def eigvals(a: Array) -> Array:
    return np.linalg.eig(a)[0]


def _completed(thin: Array, d_thin: Array, full: Array) -> Array:
    """Extend the tangent of a basis's first columns to the rest, which just keep orthogonal."""
    return np.concatenate((d_thin, -thin @ (dagger(d_thin) @ full[..., thin.shape[-1] :])), -1)


def _thinned(full: Array, d_full: Array, k: int) -> Array:
    """The transpose of `_completed`."""
    thin, rest, d_rest = full[..., :k], full[..., k:], d_full[..., k:]
    d_thin = d_full[..., :k].copy()
    if np.any(d_rest != 0):
        if np.any(np.abs(_skew(dagger(rest) @ d_rest)) > _epsilon(full) ** 0.5 * _largest(d_rest)):
            _refuse_choice("The result depends on the basis that LAPACK chose for a null space.")
        d_thin -= rest @ (dagger(d_rest) @ thin)
    return d_thin


def _outside(basis: Array, x: Array) -> Array:
    """Project onto the complement of a basis, exactly so if there is none."""
    return (x - basis @ (dagger(basis) @ x)) * (basis.shape[-2] > basis.shape[-1])


@frule(np.linalg.svdvals)
def svdvals_forward(x: Array, d_x: Array, /) -> Pair:
    u, s, vh = np.linalg.svd(x, full_matrices=False)
    return s, real_part(np.sum((dagger(u) @ d_x) * conj(vh), axis=-1))


@rrule(np.linalg.svdvals, examples=[(a,) for a in RECTANGLES])
def svdvals_reverse(x: Array, /) -> Reversed:
    u, s, vh = np.linalg.svd(x, full_matrices=False)

    def pullback(d_s: Array) -> tuple[Array]:
        return (u * _row(d_s) @ vh,)

    return s, pullback


def _svd_with_options(
    a: Array, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    if not compute_uv:
        return np.linalg.svdvals(from_triangle(as_array(a), True) if hermitian else a)
    if hermitian:
        unsupported("the vectors of np.linalg.svd with hermitian=True")
    return np.linalg.svd(a, full_matrices)


@frule(np.linalg.svd)
def svd_forward(a: Array, full_matrices: bool, d_a: Array, _: None) -> tuple[Any, Any]:
    result = np.linalg.svd(a, full_matrices)
    s = result[1]
    u, v = result[0][..., : s.shape[-1]], dagger(result[2])[..., : s.shape[-1]]
    change = dagger(u) @ d_a @ v
    together = _rotation(0.5 * (change + dagger(change)), s)
    apart = chain(0.5 * _skew(change), 1 / (_row(s) + _column(s)))
    d_u = chain_matmul(u, together + apart) + chain(_outside(u, d_a @ v), 1 / _row(s))
    d_v = chain_matmul(v, together - apart) + chain(_outside(v, dagger(d_a) @ u), 1 / _row(s))
    d_u, d_v = _completed(u, d_u, result[0]), _completed(v, d_v, dagger(result[2]))
    return result, (d_u, real_part(np.linalg.diagonal(change)), dagger(d_v))


@rrule(
    np.linalg.svd,
    otherwise=_svd_with_options,
    examples=[
        *[(real(a), False) for a in RECTANGLES],
        (real(signed(3, 2)),),
        (real(signed(2, 3)),),
        (signed(3, 3), False, False, True),
    ],
)
def svd_reverse(a: Array, full_matrices: bool = True) -> Reversed:
    result = np.linalg.svd(a, full_matrices)

    def pullback(seeds: tuple[Array, Array, Array]) -> tuple[Array, None]:
        (u, s, vh), (d_u, d_s, d_vh) = result, seeds
        v, d_v, k = dagger(vh), dagger(d_vh), s.shape[-1]
        if full_matrices:
            u, d_u, v, d_v = u[..., :k], _thinned(u, d_u, k), v[..., :k], _thinned(v, d_v, k)
        left, right = dagger(u) @ d_u, dagger(v) @ d_v
        together = _rotation_adjoint(left + right, 0.5 * _skew(left + right), s, d_s)
        apart = chain(0.5 * _skew(left - right), 1 / (_row(s) + _column(s)))
        inside = u @ (together + apart + _diagonal_matrix(d_s))
        d_a = (inside + chain(_outside(u, d_u), 1 / _row(s))) @ dagger(v)
        return d_a + u @ dagger(chain(_outside(v, d_v), 1 / _row(s))), None

    return result, pullback


def _divided_by_triangle(x: Array, r: Array) -> Array:
    """Return `x @ inv(r).T`."""
    if np.any(np.linalg.diagonal(r) == 0):
        _refuse_choice("The columns of the matrix are linearly dependent.")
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
    return (r, d_r) if mode == "r" else (result, (_completed(q, d_q, result[0]), d_r))


@rrule(
    np.linalg.qr,
    examples=[*[(a,) for a in RECTANGLES], (signed(4, 2), "r"), (real(signed(3, 2)), "complete")],
)
def qr_reverse(a: Array, mode: str = "reduced") -> Reversed:
    result, k = _qr_of(a, mode), min(a.shape[-2], a.shape[-1])

    def pullback(seeds: Any) -> tuple[Array, None]:
        q, r = result[0][..., :k], result[1][..., :k, :k]
        d_q = np.zeros_like(q) if mode == "r" else _thinned(result[0], seeds[0], k)
        d_r = np.triu(seeds if mode == "r" else seeds[1][..., :k, :])
        d_q = d_q + a[..., k:] @ dagger(d_r[..., k:])  # columns beyond the square are q.T @ a
        inner = from_triangle(r @ dagger(d_r[..., :k]) - dagger(d_q) @ q, True)
        return np.concatenate(
            (_divided_by_triangle(d_q + q @ inner, r), q @ d_r[..., k:]), -1
        ), None

    return result[1] if mode == "r" else result, pullback


def _reciprocals(s: Array, rcond: Array) -> Array:
    kept = s > np.asarray(rcond)[..., None] * s[..., :1]
    return np.where(kept, 1 / np.where(kept, s, 1), 0)


def _pinv_change(u: Array, s: Array, vh: Array, g: Array, d: Array) -> Array:
    """Differentiate `u * g @ vh`, the transposed pseudo-inverse. The map is its own transpose."""
    v, change = dagger(vh), dagger(u) @ d @ dagger(vh)
    both, mixed = _row(g) * _column(g), (_row(g) == 0) != (_column(g) == 0)
    gaps, sums = np.where(mixed, _row(s) - _column(s), 1), np.where(mixed, _row(s) + _column(s), 1)
    even = np.where(mixed, (_row(g) - _column(g)) / gaps, -both)
    odd = np.where(mixed, (_row(g) + _column(g)) / sums, both)
    core = 0.5 * (even * (change + dagger(change)) + odd * _skew(change))
    left = u @ core + _outside(u, d @ v) * _row(g * g)
    return left @ vh + u * _row(g * g) @ dagger(_outside(v, dagger(d) @ u))


def _pinv_with_options(
    a: Array, rcond: Option = None, hermitian: bool = False, *, rtol: Option = 1e-15
) -> Array:
    a = inexact(as_array(a))
    if rcond is None:
        rcond = max(a.shape[-2], a.shape[-1]) * _epsilon(a) if rtol is None else rtol
    return np.linalg.pinv(from_triangle(a, True) if hermitian else a, rcond)


@frule(np.linalg.pinv)
def pinv_forward(a: Array, rcond: Option, d_a: Array, _: Any) -> Pair:
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    g = _reciprocals(s, 1e-15 if rcond is None else rcond)
    return dagger(u * _row(g) @ vh), dagger(_pinv_change(u, s, vh, g, d_a))


@rrule(
    np.linalg.pinv,
    otherwise=_pinv_with_options,
    examples=[*[(a,) for a in RECTANGLES], (signed(5, 4), 0.5), (signed(3, 3), None, True)],
)
def pinv_reverse(a: Array, rcond: Option = None) -> Reversed:
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    g = _reciprocals(s, 1e-15 if rcond is None else rcond)

    def pullback(d: Array) -> tuple[Array, None]:
        return _pinv_change(u, s, vh, g, dagger(d)), None

    return dagger(u * _row(g) @ vh), pullback


@composite(np.linalg.lstsq, examples=[(signed(5, 3), signed(5, 2)), (signed(2, 4), signed(2))])
def lstsq(a: Array, b: Array, rcond: Option = None) -> tuple[Array, Array, Array, Array]:
    a, b = inexact(as_array(a)), as_array(b)
    m, n = a.shape
    if rcond is None:
        rcond = max(m, n) * _epsilon(a)
    rcond = _epsilon(a) if rcond < 0 else rcond
    x, s = np.linalg.pinv(a, rcond) @ b, np.linalg.svdvals(a)
    rank = np.int32(np.count_nonzero(s > rcond * s[:1]))
    residuals = np.atleast_1d(np.sum(squared_modulus(b - a @ x), axis=0))
    count = len(residuals) if rank == n and m > n else 0
    return x, residuals[:count], rank, cast(s, residuals.dtype)
