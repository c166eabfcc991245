"""Eigenvalues of a Hermitian matrix, and singular values, without their vectors.

A symmetric function of them is smooth where they tie. Its curvature there comes out right in the
basis in which the values part: the one that makes the direction diagonal within each tie.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from s2sad.rules.common import Array, Option, Pair, Reversed, conj, dagger, real_part
from s2sad.rules.numpy.linalg import from_triangle, per_matrix, to_triangle
from s2sad.rules.numpy.repeated import (
    PARTING,
    closeness,
    column,
    coupled,
    diagonal_matrix,
    epsilon,
    gaps_of,
    largest,
    may_tie,
    no_ties,
    not_differentiable,
    off_diagonal,
    over_gaps,
    refuse_choice,
    row,
    skew,
    tie_tolerances,
    top,
    undefined_where,
)
from s2sad.rules.registry import constant, frule, rrule
from s2sad.rules.samples import real, signed
from s2sad.runtime.undefined import seeds_are_held

SQUARES = [(signed(3, 3),), (signed(2, 3, 3),)]
RECTANGLES = [signed(4, 2), signed(2, 2, 4), signed(3, 3)]


def _beside(basis: Array, x: Array) -> Array:
    return x - basis @ (dagger(basis) @ x)


def outside(basis: Array, x: Array) -> Array:
    """Project onto the complement of a basis, exactly so if there is none."""
    return _beside(basis, x) * (basis.shape[-2] > basis.shape[-1])


def may_vanish(s: Array) -> bool:
    """Tell whether a singular value is close to zero, where it ties with its own negative."""
    return bool(np.any(s[..., -1:] <= closeness(s) * s[..., :1]))


def is_lone(zeros: Array, a: Array) -> Array:
    """Tell whether a real square matrix has just one zero value. Its vectors are then unique."""
    is_plain = a.shape[-2] == a.shape[-1] and not np.iscomplexobj(a)
    return is_plain & (np.sum(zeros, axis=-1, keepdims=True) == 1)


def _factors(a: Array, triangle: Option) -> tuple[Array, Array, Array]:
    """Return `u`, `values` and `v` in `a @ v = u * values`.

    `triangle` is "L" or "U" for the eigenvalues of a Hermitian matrix, or None for singular values.
    """
    if triangle is not None:
        w, v = np.linalg.eigh(a, triangle)
        return v, w, v
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return u, s, dagger(vh)


def _as_read(a: Array, triangle: Option) -> Array:
    return a if triangle is None else from_triangle(a, triangle.upper() == "L")


def _as_gradient(d_a: Array, triangle: Option) -> Array:
    return d_a if triangle is None else to_triangle(d_a, triangle.upper() == "L")


def _rates(u: Array, e: Array, v: Array) -> Array:
    return real_part(np.sum(conj(u) * (e @ v), axis=-2))


class _Parting(NamedTuple):
    """Factors in the basis in which the values part along a direction."""

    u: Array
    values: Array
    v: Array
    rates: Array
    ties: Array
    mixed: Array  # the tied values whose vectors are no longer LAPACK's
    zeros: Array  # the singular values that vanish
    rising: Array  # those of them whose vectors the direction chose


def _parting(a: Array, e: Array, triangle: Option) -> _Parting:
    (u, values, v), is_hermitian = _factors(a, triangle), triangle is not None
    distances, count = tie_tolerances(_as_read(a, triangle), u, values, v), values.shape[-1]
    zeros = (values <= distances) & (not is_hermitian)
    is_step = np.abs(np.diff(values)) > np.maximum(distances[..., 1:], distances[..., :-1])
    labels = np.cumsum(np.insert(is_step | np.diff(zeros), 0, False, -1), axis=-1)
    is_same, change = gaps_of(labels) == 0, dagger(u) @ e @ v
    block = np.where(is_same & ~row(zeros), (change + dagger(change)) / 2, 0)
    mixed = coupled(block, off_diagonal(is_same), e)
    if np.any(mixed):
        # Scaled to a norm below 1 and set 2 apart, the blocks keep their order and do not mix.
        scaled = block / ((count + 1) * np.where(largest(block) > 0, largest(block), 1))
        shifts = diagonal_matrix(np.astype(2 * labels, values.dtype))
        q = np.linalg.eigh(shifts + (scaled if is_hermitian else -scaled))[1]
        q = np.where(per_matrix(np.any(mixed, axis=-1)), q, np.eye(count, dtype=q.dtype))
        u, v = u @ q, v @ q
    rates, rising = _rates(u, e, v), zeros & ~is_lone(zeros, a)
    if np.any(rising):
        rest = _beside(v * row(~zeros), dagger(_beside(u * row(~zeros), e)))
        rising = rising & (_size(rest) > epsilon(a) ** 0.5 * _size(e))
        left, speeds, right = _factors(dagger(rest), None)
        places = np.maximum(np.cumsum(zeros, axis=-1) - 1, 0)
        u = np.where(row(rising), np.take_along_axis(left, row(places), -1), u)
        v = np.where(row(rising), np.take_along_axis(right, row(places), -1), v)
        rates = np.where(rising, np.take_along_axis(speeds, places, -1), rates)
    return _Parting(u, values, v, rates, off_diagonal(is_same), mixed, zeros, rising)


def _size(a: Array) -> Array:
    return top(np.max(np.abs(a), axis=-1, initial=0))


def parting_rates(a: Array, e: Array, triangle: Option) -> Array:
    return _parting(a, e, triangle).rates


def is_parted_anew(a: Array, e: Array, triangle: Option) -> bool:
    parting = _parting(a, e, triangle)
    return bool(np.any(parting.mixed | parting.rising))


def _change(parting: _Parting, d: Array, e: Array, d_d: Array, triangle: Option) -> Array:
    """Return the tangent of `with_spectrum(a, d)` as `a` moves along `e`, and `d` along `d_d`."""
    u, s, v, _, ties, _, zeros, rising = parting
    left, right = u * row(~rising), v * row(~rising)
    change = dagger(left) @ e @ right
    core = over_gaps((change + dagger(change)) / 2 * gaps_of(d), s, ties)
    total = u * row(d_d) @ dagger(v)
    if triangle is None:
        sums = np.where(row(zeros) & column(zeros), np.inf, row(s) + column(s))
        core = core + skew(change) / 2 * (row(d) + column(d)) / sums
        ratios = row(d / np.where(zeros, np.inf, s))
        total = total + _beside(left, e @ right) * ratios @ dagger(right)
        total = total + left * ratios @ dagger(_beside(right, dagger(e) @ left))
    return total + left @ core @ dagger(right)


def change_at_ties(a: Array, d: Array, e: Array, d_d: Array, triangle: Option) -> Array:
    _, s, _, rates, ties, mixed, _, rising = parting = _parting(a, e, triangle)
    # A kink has no curvature. Nor is it known if `d_d` leaves out what follows this step.
    curvature = top(d_d) / np.where(top(rates) > 0, top(rates), np.inf)
    noise = epsilon(a) ** 0.5 * (top(d) + curvature * top(s))
    is_kink = np.any(ties & (np.abs(gaps_of(d)) > column(noise)), axis=-1)
    lost = mixed & (is_kink | seeds_are_held()) | rising & ((np.abs(d) > noise) | seeds_are_held())
    return undefined_where(_change(parting, d, e, d_d, triangle), per_matrix(np.any(lost, axis=-1)))


constant(parting_rates, is_parted_anew)
constant(change_at_ties, refuses=True)


def _may_repeat(values: Array, triangle: Option) -> bool:
    return may_tie(values) or (triangle is None and may_vanish(values))


def _derivatives(a: Array, d: Array, e: Array, d_d: Array, triangle: Option) -> Pair:
    """Return the tangents of `spectrum_of(a)` and `with_spectrum(a, d)`. A tie has none."""
    u, values, v = _factors(a, triangle)
    if _may_repeat(values, triangle):
        origin = np.concatenate([np.reshape(each, -1) for each in (a, d, e, d_d)])
        rates, change = parting_rates(a, e, triangle), change_at_ties(a, d, e, d_d, triangle)
        return not_differentiable(rates, origin), not_differentiable(change, origin)
    rates, none = _rates(u, e, v), np.zeros(values.shape, bool)
    parting = _Parting(u, values, v, rates, no_ties(values), none, none, none)
    return rates, _change(parting, d, e, d_d, triangle)


def spectrum_of(a: Array, triangle: Option) -> Array:
    """Return the values of a matrix, in the form whose tangent suits that of `with_spectrum`."""
    return _factors(a, triangle)[1]


def with_spectrum(a: Array, d: Array, triangle: Option) -> Array:
    """Return the matrix that has the vectors of `a`, and the values `d`."""
    u, _, v = _factors(a, triangle)
    return u * row(d) @ dagger(v)


@frule(spectrum_of)
def spectrum_of_forward(a: Array, triangle: Option, d_a: Array, _: None) -> Pair:
    values = spectrum_of(a, triangle)
    zeros = np.zeros_like(values)
    return values, _derivatives(a, zeros, _as_read(d_a, triangle), zeros, triangle)[0]


@rrule(spectrum_of, examples=[(signed(3, 3), "U"), *[(a, None) for a in RECTANGLES]])
def spectrum_of_reverse(a: Array, triangle: Option) -> Reversed:
    def pullback(d: Array) -> tuple[Array, None]:
        return _as_gradient(with_spectrum(a, d, triangle), triangle), None

    return spectrum_of(a, triangle), pullback


@frule(with_spectrum)
def with_spectrum_forward(
    a: Array, d: Array, triangle: Option, d_a: Array, d_d: Array, _: None
) -> Pair:
    return with_spectrum(a, d, triangle), _derivatives(
        a, d, _as_read(d_a, triangle), d_d, triangle
    )[1]


@rrule(
    with_spectrum,
    examples=[
        (signed(2, 3, 3), real(signed(2, 3)), "L"),
        (signed(4, 2), real(signed(2)), None),
        (signed(2, 3), real(signed(2)), None),
    ],
)
def with_spectrum_reverse(a: Array, d: Array, triangle: Option) -> Reversed:
    def pullback(seed: Array) -> tuple[Array, Array, None]:
        """The derivative by `a` is a Hessian, and so its own transpose."""
        e = seed if triangle is None else (seed + dagger(seed)) / 2
        if is_parted_anew(a, e, triangle):  # the values' pullback would not know the basis
            refuse_choice(PARTING)
        d_d, d_a = _derivatives(a, d, e, np.zeros_like(d), triangle)
        return _as_gradient(d_a, triangle), d_d, None

    return with_spectrum(a, d, triangle), pullback


def _values_forward(a: Array, d_a: Array, triangle: Option) -> Pair:
    u, values, v = _factors(a, triangle)
    return values, _rates(u, _as_read(d_a, triangle), v)


def _values_reverse(a: Array, triangle: Option) -> Any:
    u, values, v = _factors(a, triangle)
    is_tied = _may_repeat(values, triangle)

    def gradient(d: Array) -> Array:
        whole = with_spectrum(a, d, triangle) if is_tied else u * row(d) @ dagger(v)
        return _as_gradient(whole, triangle)

    return spectrum_of(a, triangle) if is_tied else values, gradient


@frule(np.linalg.eigvalsh)
def eigvalsh_forward(a: Array, UPLO: Option, d_a: Array, _: None) -> Pair:
    return _values_forward(a, d_a, UPLO)


@rrule(np.linalg.eigvalsh, examples=[*SQUARES, (signed(3, 3), "U")])
def eigvalsh_reverse(a: Array, UPLO: Option = "L") -> Reversed:
    w, gradient = _values_reverse(a, UPLO)
    return w, lambda d_w: (gradient(d_w), None)


@frule(np.linalg.svdvals)
def svdvals_forward(x: Array, d_x: Array, /) -> Pair:
    return _values_forward(x, d_x, None)


@rrule(np.linalg.svdvals, examples=[(a,) for a in RECTANGLES])
def svdvals_reverse(x: Array, /) -> Reversed:
    s, gradient = _values_reverse(x, None)
    return s, lambda d_s: (gradient(d_s),)
