"""`scipy.linalg`: solves with banded and Toeplitz matrices."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg

from s2sad.rules.common import (
    Array,
    Option,
    Pair,
    Reversed,
    as_array,
    conj,
    derivative_order,
    held,
    lying_along,
    tiny,
    unsupported,
)
from s2sad.rules.directives import stop_gradient, variation
from s2sad.rules.registry import composite, example, frule, linear, rrule
from s2sad.rules.samples import Sample, real, signed
from s2sad.rules.scipy.linalg import SIDES, checked, require_unbatched
from s2sad.runtime import chain


def _band(k: int, above: int, n: int) -> tuple[slice, slice]:
    """Return the rows and the columns of the matrix entries in row `k` of banded storage."""
    offset = max(-n, min(above - k, n))
    return slice(max(-offset, 0), n - max(offset, 0)), slice(max(offset, 0), n - max(-offset, 0))


def _banded_dagger(bands: Array, above: int) -> Array:
    flipped = np.zeros_like(bands)
    for k in range(len(bands)):
        rows, columns = _band(k, above, bands.shape[1])
        flipped[-1 - k, rows] = conj(bands[k, columns])
    return flipped


def _solve_banded_with_options(l_and_u: Option, ab: Array, b: Array, **options: Option) -> Array:
    return linalg.solve_banded(l_and_u, checked(ab, options), checked(b, options))


@frule(linalg.solve_banded)
def solve_banded_forward(
    l_and_u: Option, ab: Array, b: Array, _: None, d_ab: Array, d_b: Array
) -> Pair:
    x = linalg.solve_banded(l_and_u, ab, b)
    rest = np.astype(d_b, x.dtype)
    for k in range(len(ab)):
        rows, columns = _band(k, l_and_u[1], len(x))
        rest[rows] -= chain(lying_along(d_ab[k, columns], 0, x.ndim), x[columns])
    return x, linalg.solve_banded(l_and_u, ab, rest, check_finite=False)


def _dominant_row(row: int, *shape: int) -> Sample:
    return Sample(shape, -1.0, 1.0, lambda a: a + 5 * (np.arange(len(a))[:, None] == row))


@rrule(
    linalg.solve_banded,
    probe=lambda l_and_u, ab, b: linalg.solve_banded((0, 0), tiny(ab), tiny(b)),
    otherwise=_solve_banded_with_options,
    examples=[((2, 1), _dominant_row(1, 4, 3), b) for b in SIDES],
)
def solve_banded_reverse(l_and_u: Option, ab: Array, b: Array) -> Reversed:
    require_unbatched(ab, b)
    x, (below, above) = linalg.solve_banded(l_and_u, ab, b), l_and_u

    def pullback(d_x: Array) -> tuple[None, Array, Array]:
        d_b = linalg.solve_banded((above, below), _banded_dagger(ab, above), d_x)
        d_ab = np.zeros(ab.shape, d_b.dtype)
        for k in range(len(ab)):
            rows, columns = _band(k, above, len(x))
            terms = chain(-d_b[rows], conj(x[columns]))
            d_ab[k, columns] = terms if x.ndim == 1 else np.sum(terms, axis=1)
        return None, d_ab, d_b

    return x, pullback


@composite(
    linalg.solveh_banded,
    examples=[
        (_dominant_row(1, 2, 3), SIDES[1]),
        example(_dominant_row(0, 3, 3), SIDES[0], lower=True),
    ],
)
def solveh_banded(ab: Array, b: Array, *, lower: bool = False, **options: Option) -> Array:
    ab, width = checked(ab, options), len(ab) - 1
    held(linalg.cholesky_banded, ab, lower=lower)  # raises if it is not positive definite
    upper = _banded_dagger(ab, 0) if lower else ab
    bands = np.concatenate((upper[:-1], np.real(upper[-1:]), _banded_dagger(upper, width)[1:]))
    return linalg.solve_banded((width, width), bands, checked(b, options))


@composite(
    linalg.cholesky_banded,
    examples=[(real(_dominant_row(2, 3, 4)),), (real(_dominant_row(0, 2, 4)), False, True)],
)
def cholesky_banded(
    ab: Array, overwrite_ab: bool = False, lower: bool = False, **options: Option
) -> Array:
    factor = checked(ab, options).copy()
    if np.iscomplexobj(factor):
        unsupported("scipy.linalg.cholesky_banded of a complex matrix")
    width, n = len(factor) - 1, factor.shape[1]

    def at(i: int, j: int) -> tuple[int, int]:
        return (i - j, j) if lower else (width + j - i, i)

    for j in range(n):
        for i in range(j, min(j + width + 1, n)):
            rest = factor[at(i, j)]
            for k in range(max(i - width, 0), j):
                rest = rest - factor[at(i, k)] * factor[at(j, k)]
            if i == j and not rest > 0:
                raise np.linalg.LinAlgError("a leading minor is not positive definite")
            factor[at(i, j)] = np.sqrt(rest) if i == j else rest / factor[at(j, j)]
    return factor


@composite(
    linalg.cho_solve_banded,
    examples=[((real(_dominant_row(k, 2, 3)), not k), SIDES[k]) for k in range(2)],
)
def cho_solve_banded(cb_and_lower: tuple[Array, bool], b: Array, **options: Option) -> Array:
    given, lower = checked(cb_and_lower[0], options), cb_and_lower[1]
    width = len(given) - 1
    other = _banded_dagger(given, 0 if lower else width)
    half = linalg.solve_banded((width, 0), given if lower else other, checked(b, options))
    return linalg.solve_banded((0, width), other if lower else given, half)


def levinson(b: Array, c: Array, r: Array) -> Array:
    return linalg.solve_toeplitz((c, r), b, check_finite=False)


@linear(levinson, examples=[(b, np.array([4, 1, 2]), np.array([4, 0, 1])) for b in SIDES])
def levinson_transpose(d: Array, b: Array, c: Array, r: Array) -> Array:
    return levinson(d, conj(np.append(c[0], r[1:])), conj(c))


FIRST = Sample((3,), -1.0, 1.0, lambda a: a + [5, 0, 0])


@composite(linalg.solve_toeplitz, examples=[(FIRST, SIDES[0]), ((FIRST, signed(3)), SIDES[1])])
def solve_toeplitz(c_or_cr: Any, b: Array, check_finite: bool = True) -> Array:
    """Correct the solution by steps that move nothing, each for one order of its derivatives."""
    x = held(linalg.solve_toeplitz, c_or_cr, b, check_finite)
    c, r = c_or_cr if isinstance(c_or_cr, tuple) else (c_or_cr, conj(as_array(c_or_cr)))
    matrix, edges = linalg.toeplitz(c, r), stop_gradient((as_array(c), as_array(r)))
    for _ in range(derivative_order()):
        x = x - levinson(variation(matrix @ x - as_array(b)), *edges)
    return x
