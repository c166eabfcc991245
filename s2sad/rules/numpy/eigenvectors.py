"""Eigenvalues with their vectors, and the eigenvalues of a general matrix.

LAPACK is free to choose the phase of a complex vector of a Hermitian matrix. A result that does
not depend on it is differentiated; a pullback refuses one that does, and a pushforward follows
LAPACK. For repeated values, see `repeated`.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from s2sad.rules.common import (
    Array,
    Option,
    Pair,
    Reversed,
    conj,
    dagger,
    held,
    not_static,
    real_part,
    refuse,
    transposed,
)
from s2sad.rules.numpy.linalg import from_triangle, to_triangle
from s2sad.rules.numpy.repeated import (
    SUMMARY,
    closeness,
    column,
    core_adjoint,
    coupled,
    diagonal_matrix,
    epsilon,
    gaps_of,
    may_tie,
    no_ties,
    off_diagonal,
    phase_rates,
    rotation,
    row,
    skew,
    tie_tolerances,
    ties_within,
    top,
    turn,
    undefined_where,
)
from s2sad.rules.numpy.spectra import SQUARES
from s2sad.rules.registry import constant, frule, rrule
from s2sad.rules.samples import Sample, real, signed
from s2sad.runtime.undefined import nan_marks

EighResult, EigResult = type(np.linalg.eigh(np.eye(1))), type(np.linalg.eig(np.eye(1)))
DEFECTIVE = (
    "The result depends on a repeated eigenvalue that has too few vectors, and so no derivative.",
    "For a symmetric function of the values use np.poly, np.trace or np.linalg.det; for a function"
    " of the matrix, scipy.linalg.expm, logm or sqrtm.",
)


def hermitian_ties(a: Array, w: Array, v: Array, lower: bool) -> Array:
    return ties_within(w, tie_tolerances(from_triangle(a, lower), v, w, v))


constant(hermitian_ties)


def _eigh(a: Array, UPLO: Option) -> tuple[Array, Array, Array]:
    w, v = np.linalg.eigh(a, UPLO)
    if not may_tie(w):
        return w, v, no_ties(w)
    ties = hermitian_ties(a, w, v, UPLO.upper() == "L")
    return w, v + turn(v, ties), ties


@frule(np.linalg.eigh)
def eigh_forward(a: Array, UPLO: Option, d_a: Array, _: None) -> tuple[Any, Pair]:
    w, v, ties = _eigh(a, UPLO)
    change = dagger(v) @ from_triangle(d_a, UPLO.upper() == "L") @ v
    d_w, d_v = real_part(np.linalg.diagonal(change)), v @ rotation(change, w, ties)
    if np.iscomplexobj(v) and v.size:
        k = 0 if UPLO.upper() == "L" else -1
        d_v = d_v + v * phase_rates(v[..., k, :], d_v[..., k, :])
    if np.any(ties):
        lost = coupled(change, ties, change)
        d_w, d_v = undefined_where(d_w, lost), undefined_where(d_v, row(lost))
    return EighResult(w, v), (d_w, d_v)


@rrule(
    np.linalg.eigh,
    turns=True,
    examples=[(real(signed(3, 3)),), (real(signed(2, 3, 3)), "U")],
)
def eigh_reverse(a: Array, UPLO: Option = "L") -> Reversed:
    w, v, ties = _eigh(a, UPLO)

    def pullback(seeds: Pair) -> tuple[Array, None]:
        overlaps = dagger(v) @ seeds[1]
        core = core_adjoint(overlaps, 0.5 * skew(overlaps), w, seeds[0], ties)
        return to_triangle(v @ core @ dagger(v), UPLO.upper() == "L"), None

    return EighResult(w, v), pullback


def _measured_inverse(v: Array) -> Array:
    """Return the inverse of some unit vectors, or one that is merely huge if they are dependent."""
    with suppress(np.linalg.LinAlgError):
        inverse = np.linalg.inv(v)
        if np.all(np.abs(inverse) < epsilon(v) ** (-1 / 3)):
            return inverse
    u, s, vh = np.linalg.svd(v)
    return dagger(u / row(np.maximum(s, epsilon(v))) @ vh)


def _diagnosis(a: Array, w: Array, v: Array, has_vectors: bool) -> Pair:
    """Return which values are defective as far as rounding can tell, and the ties of the others.

    Derivatives of values lose digits by the condition number, and those of vectors by its square.
    """
    left, gaps = _measured_inverse(v), np.abs(gaps_of(w))
    conditions, sizes = np.max(np.abs(left), axis=-1, initial=0), np.abs(w)
    distances = closeness(w) * np.sum(np.abs(transposed(left)) * (np.abs(a) @ np.abs(v)), axis=-2)
    ties = ties_within(w, np.minimum(distances, closeness(w) * top(w)))
    is_near = ties_within(w, distances) | off_diagonal(gaps <= 1e-3 * row(sizes))
    is_poor = (conditions > epsilon(w) ** (-1 / 3)) & np.any(is_near, axis=-1)
    is_lost = (conditions > 1 / closeness(w)) | np.any(ties, axis=-1) | has_vectors
    defective = is_poor & is_lost
    return defective, ties & ~row(defective) & ~column(defective)


def matching(found: Array, wanted: Array) -> Array:
    """Return the order of some numbers that puts each beside the nearest of others."""
    gaps, order = np.abs(column(wanted) - row(found)), np.zeros(wanted.shape, np.intp)
    for k in range(order.shape[-1]):
        order[..., k] = np.argmin(gaps[..., k, :], axis=-1)
        gaps = np.where(np.arange(found.shape[-1]) == order[..., k, None, None], np.inf, gaps)
    return order


def _offsets(w: Array, defective: Array) -> Array:
    """Return a rounding error for each defective value, so that no use of one has slope zero."""
    steps = 4 * epsilon(w) * np.abs(w) + float(np.finfo(w.dtype).tiny) ** 0.25
    return np.astype(defective * np.cumsum(defective, axis=-1) * steps, w.dtype)


class _Eigen(NamedTuple):
    """An eigendecomposition of a general matrix.

    `right` and `left` are the columns and the rows that are dual, and zero where `defective`.
    """

    w: Array
    v: Array
    right: Array
    left: Array
    ties: Array
    defective: Array


def _eig(a: Array, has_vectors: bool) -> _Eigen:
    w, v = np.linalg.eig(a)
    defective, ties = held(_diagnosis, a, w, v, has_vectors)
    if has_vectors and np.any(ties):
        v = v + turn(v, ties, False)
    if not np.any(defective):
        return _Eigen(w, v, v, np.linalg.inv(v), ties, defective)
    others, rows = np.linalg.eig(transposed(a))
    rows = transposed(np.take_along_axis(rows, row(held(matching, others, w)), -1))
    right, rows = np.where(row(defective), 0, v), np.where(column(defective), 0, rows)
    left = np.linalg.solve(rows @ right + diagonal_matrix(np.astype(defective, v.dtype)), rows)
    left = left if np.iscomplexobj(v) else np.real(left)
    return _Eigen(w + held(_offsets, w, defective), v, right, left, ties, defective)


def _resolved(a: Array, eigen: _Eigen, columns: Array, is_adjoint: bool) -> Array:
    """Solve with `w[k] - a` for each column `k`, within the space of the defective values."""
    identity = np.eye(a.shape[-1], dtype=a.dtype)
    kept = (eigen.right @ eigen.left)[..., None, :, :]
    shifted = (eigen.w[..., None, None] * identity - a[..., None, :, :]) @ (identity - kept) + kept
    systems = np.where(eigen.defective[..., None, None], identity, shifted)
    systems, rest = (dagger(systems), dagger(kept)) if is_adjoint else (systems, kept)
    solved = np.linalg.solve(systems, (identity - rest) @ column(transposed(columns)))
    return transposed(solved[..., 0])


def _phase_gauge(v: Array) -> Array:
    """Return the rows that measure each vector's phase. LAPACK keeps its largest entry real."""
    sizes = np.abs(v) * np.where(np.imag(v) == 0, 2, 1)  # of equal entries, it is the real one
    chosen = np.arange(v.shape[-1])[:, None] == row(np.argmax(sizes, axis=-2))
    return np.where(chosen, 1 / np.where(chosen, v, 1), 0)


def _unless_defective(tangent: Array, defective: Array, d_a: Array) -> Array:
    if not np.any(defective):
        return tangent
    return tangent * nan_marks(defective & np.any(d_a != 0), SUMMARY, *DEFECTIVE)


def _refuse_defective(seed: Array, defective: Array) -> None:
    if np.any(defective & (seed != 0)):
        refuse(SUMMARY, *DEFECTIVE)


def _like(a: Array, d_a: Array) -> Array:
    return d_a if np.iscomplexobj(a) else np.real(d_a)


@frule(np.linalg.eig)
def eig_forward(a: Array, d_a: Array) -> tuple[Any, Pair]:
    w, v, right, left, ties, defective = eigen = _eig(a, True)
    change = left @ d_a @ right
    d_v = right @ rotation(change, w, ties | row(defective) | column(defective))
    if np.any(defective):
        d_v = d_v + _resolved(a, eigen, d_a @ right, False)
    stretch = np.real(np.sum(conj(v) * d_v, axis=-2))
    if np.iscomplexobj(v):
        stretch = stretch + 1j * np.imag(np.sum(_phase_gauge(v) * d_v, axis=-2))
    lost = coupled(change, ties, change)
    d_w = _unless_defective(undefined_where(np.linalg.diagonal(change), lost), defective, d_a)
    d_v = _unless_defective(undefined_where(d_v - v * row(stretch), row(lost)), row(defective), d_a)
    return EigResult(w, v), (d_w, d_v)


_DEPENDS = not_static("np.linalg.eig gives real or complex results, depending on the values")
_REAL_VALUES = (Sample((3, 3), 0.0, 0.3, lambda a: a + np.diag([1, 2, 3])),)


@rrule(np.linalg.eig, probe=_DEPENDS, examples=[*SQUARES, _REAL_VALUES])
def eig_reverse(a: Array) -> Reversed:
    w, v, right, left, ties, defective = eigen = _eig(a, True)

    def pullback(seeds: Pair) -> tuple[Array]:
        d_w, d_v = seeds
        _refuse_defective(d_w, defective)
        _refuse_defective(d_v, row(defective))
        along = row(np.sum(conj(v) * d_v, axis=-2))
        d_v = d_v - v * np.real(along)
        if np.iscomplexobj(v):
            d_v = d_v - 1j * np.imag(along) * conj(_phase_gauge(v))
        overlaps = dagger(right) @ d_v
        torque = np.where(np.eye(w.shape[-1], dtype=bool), 0, overlaps)
        unused = off_diagonal(row(defective) & column(defective))
        d_right = dagger(left) @ core_adjoint(overlaps, torque, conj(w), d_w, ties | unused)
        if np.any(defective):
            d_right = d_right + _resolved(a, eigen, d_v, True)
        return (_like(a, d_right @ dagger(right)),)

    return EigResult(w, v), pullback


@frule(np.linalg.eigvals)
def eigvals_forward(a: Array, d_a: Array) -> Pair:
    w, _, right, left, _, defective = _eig(a, False)
    return w, _unless_defective(np.sum(transposed(left) * (d_a @ right), axis=-2), defective, d_a)


@rrule(np.linalg.eigvals, probe=_DEPENDS, examples=[*SQUARES, _REAL_VALUES])
def eigvals_reverse(a: Array) -> Reversed:
    w, _, right, left, _, defective = _eig(a, False)

    def pullback(d_w: Array) -> tuple[Array]:
        _refuse_defective(d_w, defective)
        return (_like(a, dagger(left) * row(d_w) @ dagger(right)),)

    return w, pullback
