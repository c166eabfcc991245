"""`scipy.linalg.schur`: the basis turns so that the form stays triangular."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg

from s2sad.rules.common import (
    Array,
    Option,
    Pair,
    Reversed,
    cast,
    conj,
    dagger,
    derivative_order,
    held,
    not_static,
    refuse,
)
from s2sad.rules.directives import variation
from s2sad.rules.registry import composite, example, frule, linear, rrule
from s2sad.rules.samples import real, signed
from s2sad.rules.scipy.linalg import checked, require_unbatched
from s2sad.runtime.undefined import nan_marks

_PHASES = (
    "cannot differentiate the phases of a complex Schur form",
    "They depend on the iterations that LAPACK happened to make.",
    "Use output='real', or a result that the phases leave unchanged, in reverse mode.",
)


def _require_unique(t: Array, pairs: Array) -> None:
    """Refuse a Schur form that is not unique. `pairs` are the first rows of its 2 by 2 blocks."""
    w, least = np.linalg.eigvals(t), np.sqrt(np.finfo(t.dtype).eps) * np.max(np.abs(t))
    gaps = np.abs(w[:, None] - w)[np.triu_indices(len(w), 1)]
    if np.any(gaps <= least) or np.any(np.abs(t[pairs, pairs + 1] + t[pairs + 1, pairs]) <= least):
        refuse(
            "cannot differentiate a Schur form that is not unique",
            "An eigenvalue is repeated, or a 2 by 2 block is the same in every basis.",
            "Use a function of the whole matrix, such as expm or solve_sylvester.",
        )


def clearing(change: Array, t: Array, adjoint: bool) -> Array:
    """Return the `x` below the blocks of `t` with which `change + t @ x - x @ t` is zero there.

    The adjoint has the conjugate transpose of `t` in that sum. Either splits into two halves and
    a Sylvester equation for the corner between them.
    """
    cuts = 1 + np.flatnonzero(np.diagonal(t, -1) == 0)
    x = np.zeros(t.shape, np.result_type(t, change))
    if len(cuts) == 0:
        return x
    k, t = cuts[len(cuts) // 2], t.astype(x.dtype)
    first, between, last = t[:k, :k], t[:k, k:], t[k:, k:]
    if adjoint:
        x[:k, :k] = clearing(change[:k, :k], first, True)
        x[k:, k:] = clearing(change[k:, k:], last, True)
        corner = change[k:, :k] + dagger(between) @ x[:k, :k] - x[k:, k:] @ dagger(between)
        x[k:, :k] = linalg.solve_sylvester(dagger(last), -dagger(first), -corner)
    else:
        x[k:, :k] = linalg.solve_sylvester(last, -first, -change[k:, :k])
        x[:k, :k] = clearing(change[:k, :k] + between @ x[k:, :k], first, False)
        x[k:, k:] = clearing(change[k:, k:] - x[k:, :k] @ between, last, False)
    return x


FORM = np.triu(np.cos(np.arange(16.0)).reshape(4, 4)) + np.diag([0, 1, 0], -1)


@linear(
    clearing,
    probe=not_static("a Schur form"),
    examples=[(signed(4, 4), FORM, adjoint) for adjoint in (False, True)],
)
def clearing_transpose(d: Array, change: Array, t: Option, adjoint: bool) -> Array:
    return clearing(d, t, not adjoint)


def _turn(t: Array, pairs: Array, change: Array) -> Array:
    """Return the skew matrix by which the basis turns. It keeps each block's diagonal level."""
    x = clearing(change, t, False)
    turn = x - dagger(x)
    diagonal = np.diagonal(change + t @ turn - turn @ t)
    angles = (diagonal[pairs + 1] - diagonal[pairs]) / (t[pairs, pairs + 1] + t[pairs + 1, pairs])
    turn[pairs + 1, pairs], turn[pairs, pairs + 1] = angles / 2, -angles / 2
    return turn


@composite(
    linalg.schur,
    examples=[(real(signed(4, 4)),), example(signed(3, 3), "complex", sort="lhp")],
)
def schur(
    a: Array, output: str = "real", lwork: Option = None, *, sort: Option = None, **options: Option
) -> Any:
    """Each of Newton's steps leaves the basis as it is, and makes one more order exact."""
    require_unbatched(a)
    t, z, *count = held(linalg.schur, a, output, lwork, sort=sort)
    a, pairs = cast(checked(a, options), t.dtype), np.flatnonzero(np.diagonal(t, -1))
    held(_require_unique, t, pairs)
    identity = np.eye(len(t), dtype=t.dtype)
    for _ in range(derivative_order()):
        turn = _turn(t, pairs, variation(dagger(z) @ a @ z))
        z = z @ (identity + turn + turn @ turn / 2)
    is_kept = np.triu(np.ones(t.shape, bool)) | (t != 0)
    t = t + np.where(is_kept, variation(dagger(z) @ a @ z), 0)
    return *(any_phases(t, z) if np.iscomplexobj(t) else (t, z)), *count


def any_phases(t: Array, z: Array) -> Pair:
    """Return a Schur form, whose vectors' phases vary in an unknown way."""
    return t.copy(), z.copy()


@frule(any_phases)
def any_phases_forward(t: Array, z: Array, d_t: Array, d_z: Array) -> tuple[Pair, Pair]:
    above = np.triu(np.ones(t.shape, bool), 1) & np.iscomplexobj(t)
    everywhere = np.full(z.shape, np.iscomplexobj(z))
    tangents = d_t * nan_marks(above, *_PHASES), d_z * nan_marks(everywhere, *_PHASES)
    return any_phases(t, z), tangents


@rrule(any_phases, probe=not_static("a Schur form"), examples=[(real(signed(2, 2)),) * 2])
def any_phases_reverse(t: Array, z: Array) -> Reversed:
    def pullback(seeds: Pair) -> Pair:
        by_t, by_z = conj(t) * seeds[0], conj(z) * seeds[1]
        by_phase = np.imag(np.sum(by_z + by_t, axis=0) - np.sum(by_t, axis=1))
        size = np.sum(np.abs(by_t)) + np.sum(np.abs(by_z))
        if np.any(np.abs(by_phase) > np.sqrt(np.finfo(t.dtype).eps) * size):
            refuse(*_PHASES)
        return seeds

    return any_phases(t, z), pullback
