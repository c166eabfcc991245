"""Singular values with their vectors.

LAPACK is free to choose the phase of complex vectors, and the basis of a null space. A result that
does not depend on the choice is differentiated; a pullback refuses one that does. A pushforward
follows LAPACK's phase where it can, and keeps the rest of the choice still. For repeated values,
see `repeated`; zero repeats as its own negative.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sad.rules.common import (
    Array,
    Pair,
    Reversed,
    as_array,
    dagger,
    real_part,
    tiny,
    unsupported,
)
from s2sad.rules.numpy.linalg import from_triangle
from s2sad.rules.numpy.repeated import (
    BASIS,
    PARTING,
    column,
    core_adjoint,
    coupled,
    epsilon,
    equal_at_ties,
    ill_conditioned,
    largest,
    may_tie,
    no_ties,
    perturbation,
    phase_rates,
    refuse_choice,
    rotation,
    row,
    skew,
    tie_tolerances,
    ties_within,
    top,
    turn,
    undefined_where,
)
from s2sad.rules.numpy.spectra import RECTANGLES, is_lone, may_vanish, outside
from s2sad.rules.registry import constant, frule, rrule
from s2sad.rules.samples import real, signed

SVDResult = type(np.linalg.svd(np.eye(1)))


def completed(thin: Array, d_thin: Array, full: Array) -> Array:
    """Extend the tangent of a basis's first columns to the rest, which just keep orthogonal."""
    return np.concatenate((d_thin, -thin @ (dagger(d_thin) @ full[..., thin.shape[-1] :])), -1)


def completed_transpose(full: Array, d_full: Array, k: int) -> Array:
    """The transpose of `completed`."""
    thin, rest, d_rest = full[..., :k], full[..., k:], d_full[..., k:]
    d_thin = d_full[..., :k].copy()
    if np.any(d_rest != 0):
        if np.any(np.abs(skew(dagger(rest) @ d_rest)) > epsilon(full) ** 0.5 * largest(d_rest)):
            refuse_choice("The result depends on the basis that LAPACK chose for a null space.")
        d_thin -= rest @ (dagger(d_rest) @ thin)
    return d_thin


def ties_and_zeros(a: Array, u: Array, s: Array, v: Array) -> Pair:
    """Return the ties, and the values that are as good as zero and have no unique vectors."""
    distances = tie_tolerances(a, u[..., : s.shape[-1]], s, v[..., : s.shape[-1]])
    zeros = s <= distances
    return ties_within(s, distances), zeros & ~is_lone(zeros, a)


def null_turn(basis: Array, ties: Array, exact: Array, is_longer: bool) -> Array:
    """Return what turns the vectors of one side. Those of an exact zero turn apart from the other
    side's, and on the longer side out of the thin basis too.
    """
    extra = [(0, 0)] * (exact.ndim - 1) + [(0, basis.shape[-1] - exact.shape[-1])]
    change = turn(basis, np.pad(ties, [*extra, extra[-1]]))
    if is_longer and np.any(exact):
        own, null = np.pad(exact, extra), np.pad(exact, extra, constant_values=True)
        mask = row(own) & column(null) | row(null) & column(own)
        beyond = outside(basis, perturbation(basis.shape[-2:], basis, 2)) * row(own)
        change = change + turn(basis, mask, seed=1) + beyond
    return change


def dropped_zeros(pulls: Array, sizes: Array, s: Array, d_s: Array, zeros: Array) -> Array:
    """Return the zero values by which nothing is to be divided, and refuse unless that is right.

    `pulls` are the largest of what would be divided, and `sizes` those of the vectors' adjoints.
    """
    eps = epsilon(s)
    if np.any(zeros & (pulls > eps**0.5 * (top(sizes) + top(s * d_s)))):
        refuse_choice(BASIS)
    allowed = 1024 * eps * (sizes > 0) + 4096 * s / np.maximum(top(s), np.finfo(s.dtype).tiny)
    is_used = np.abs(d_s) > allowed * top(d_s)
    is_swamped = (s == 0) | (eps**0.5 * sizes > s * top(d_s))
    if np.any(zeros & is_used & is_swamped):
        refuse_choice(PARTING)
    return zeros & ~is_used


constant(ties_and_zeros, null_turn)
constant(dropped_zeros, refuses=True, probe=lambda *args: tiny(args[-1]))


def _svd(a: Array, full_matrices: bool) -> tuple[Array, Array, Array, Array, Array]:
    u, s, vh = np.linalg.svd(a, full_matrices)
    ties, zeros = no_ties(s), np.zeros(s.shape, bool)
    if may_tie(s) or may_vanish(s):
        ties, zeros = ties_and_zeros(a, u, s, dagger(vh))
        exact, is_tall = zeros & (s == 0), a.shape[-2] >= a.shape[-1]
        u = u + null_turn(u, ties, exact, is_tall)
        vh = vh + dagger(null_turn(dagger(vh), ties, exact, not is_tall))
    return u, s, vh, ties, zeros


def _over(x: Array, divisors: Array, is_dropped: Array) -> Array:
    is_dropped = is_dropped | (divisors == 0)
    return np.where(is_dropped, 0, x / np.where(is_dropped, 1, divisors))


def _by_column(*parts: Array) -> Array:
    return np.max(np.abs(np.concatenate(parts, -2)), axis=-2, initial=0)


def _with_options(
    a: Array, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    if not compute_uv:
        return np.linalg.svdvals(from_triangle(as_array(a), True) if hermitian else a)
    if hermitian:
        unsupported("the vectors of np.linalg.svd with hermitian=True")
    return np.linalg.svd(a, full_matrices)


@frule(np.linalg.svd)
def svd_forward(a: Array, full_matrices: bool, d_a: Array, _: None) -> tuple[Any, Any]:
    whole_u, s, vh, ties, zeros = _svd(a, full_matrices)
    u, v = whole_u[..., : s.shape[-1]], dagger(vh)[..., : s.shape[-1]]
    change, both = dagger(u) @ d_a @ v, row(zeros) & column(zeros)
    beyond_u, beyond_v = outside(u, d_a @ v), outside(v, dagger(d_a) @ u)
    together = rotation(0.5 * (change + dagger(change)), s, ties)
    apart = _over(0.5 * skew(change), row(s) + column(s), both)
    d_u = u @ (together + apart) + _over(beyond_u, row(s), row(zeros))
    d_v = v @ (together - apart) + _over(beyond_v, row(s), row(zeros))
    if np.iscomplexobj(v) and v.size:
        side, d_side = (v, d_v) if a.shape[-2] >= a.shape[-1] else (u, d_u)
        phases = phase_rates(side[..., 0, :], d_side[..., 0, :])
        d_u, d_v = d_u + u * phases, d_v + v * phases
    d_u, d_v = completed(u, d_u, whole_u), completed(v, d_v, dagger(vh))
    d_s = real_part(np.linalg.diagonal(change))
    if np.any(ties) or np.any(zeros):
        lost = coupled(change + dagger(change), ties, d_a)
        pulls = _by_column(np.where(both, change, 0), beyond_u, beyond_v)
        is_pulled = zeros & (pulls > epsilon(s) ** 0.5 * top(_by_column(d_a)))
        is_rising = np.any(is_pulled, axis=-1, keepdims=True)
        d_s = undefined_where(d_s, lost | zeros & is_rising)
        d_u = undefined_where(
            d_u, _lost_vectors(d_u, lost, zeros, is_rising, a.shape[-2] >= a.shape[-1])
        )
        d_v = undefined_where(
            d_v, _lost_vectors(d_v, lost, zeros, is_rising, a.shape[-2] < a.shape[-1])
        )
    return SVDResult(whole_u, s, vh), (d_u, d_s, dagger(d_v))


def _lost_vectors(
    basis: Array, lost: Array, zeros: Array, is_rising: Array, is_longer: bool
) -> Any:
    """Return the mask of the vectors that have no tangent.

    A rising zero takes its vectors from the whole null space, if that is more than a line.
    """
    is_chosen = is_rising & (is_longer | (np.sum(zeros, axis=-1, keepdims=True) > 1))
    extra = np.broadcast_to(is_chosen, (*lost.shape[:-1], basis.shape[-1] - lost.shape[-1]))
    return row(np.concatenate((lost | zeros & is_chosen, extra), -1))


@rrule(
    np.linalg.svd,
    otherwise=_with_options,
    turns=True,
    examples=[
        *[(real(a), False) for a in RECTANGLES],
        (real(signed(3, 2)),),
        (real(signed(2, 3)),),
        (signed(3, 3), False, False, True),
    ],
)
def svd_reverse(a: Array, full_matrices: bool = True) -> Reversed:
    whole_u, s, vh, ties, zeros = _svd(a, full_matrices)

    def pullback(seeds: tuple[Array, Array, Array]) -> tuple[Array, None]:
        u, v, k = whole_u, dagger(vh), s.shape[-1]
        d_u, d_s, d_v = seeds[0], seeds[1], dagger(seeds[2])
        if full_matrices:
            u, d_u, v, d_v = (
                u[..., :k],
                completed_transpose(u, d_u, k),
                v[..., :k],
                completed_transpose(v, d_v, k),
            )
        left, right = dagger(u) @ d_u, dagger(v) @ d_v
        twist, beyond_u, beyond_v = 0.5 * skew(left - right), outside(u, d_u), outside(v, d_v)
        dropped = zeros
        if np.any(zeros):
            pulls = _by_column(np.where(column(zeros), twist, 0), beyond_u, beyond_v)
            sizes = _by_column(seeds[0][..., :k], dagger(seeds[2])[..., :k])
            dropped = dropped_zeros(pulls, sizes, s, d_s, zeros)
            d_s = ill_conditioned(equal_at_ties(d_s, s, ties, dropped), zeros & ~dropped)
        together = core_adjoint(left + right, 0.5 * skew(left + right), s, d_s, ties)
        apart = _over(twist, row(s) + column(s), row(dropped) & column(dropped))
        d_a = (u @ (together + apart) + _over(beyond_u, row(s), row(dropped))) @ dagger(v)
        return d_a + u @ dagger(_over(beyond_v, row(s), row(dropped))), None

    return SVDResult(whole_u, s, vh), pullback
