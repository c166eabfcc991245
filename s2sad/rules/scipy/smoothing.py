"""`scipy.interpolate`: splines that are fitted to data, by least squares or with a penalty."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import interpolate, linalg
from scipy.interpolate._fitpack_repro import root_rati

from s2sad.rules.common import (
    Array,
    Option,
    Pair,
    as_array,
    cast,
    held,
    inexact,
    refuse,
    squared_modulus,
    unsupported,
)
from s2sad.rules.directives import variation
from s2sad.rules.registry import composite, example
from s2sad.rules.samples import increasing, positive, real, signed
from s2sad.rules.scipy.interpolate import basis, interpolant

_FITPACK_TOLERANCE = 1e-3  # of the smoothing condition, beside `s`


class Observations(NamedTuple):
    """The data of a fit. `y` has a column for each curve, and `w` multiplies the residuals."""

    x: Array
    y: Array
    w: Array


def observed(x: Array, y: Array, w: Array) -> Observations:
    x = cast(as_array(x), float)
    w = np.ones(len(x)) if w is None else cast(as_array(w), float)
    return Observations(x, np.reshape(inexact(as_array(y)), (len(x), -1)), w)


def _gram(columns: Array, values: Array, count: int) -> Array:
    """Return `a.T @ a`, for a matrix whose rows have these few values in these columns."""
    product = np.zeros((count, count))
    np.add.at(
        product, (columns[:, :, None], columns[:, None]), values[:, :, None] * values[:, None]
    )
    return product


class SplineFit:
    """The normal equations of a spline on given knots. A periodic one repeats `k` coefficients."""

    def __init__(self, data: Observations, t: Array, k: int, periodic: bool = False) -> None:
        x, y, w = [part[:-1] for part in data] if periodic else data
        first, weights = basis(t, k, x, 0)
        count = len(t) - k - 1 - (k if periodic else 0)
        self.repeated = np.arange(len(t) - k - 1) % count
        self.columns = self.repeated[first[:, None] + np.arange(k + 1)]
        self.values, self.sides = w[:, None] * np.stack(weights, axis=1), w[:, None] * y
        self.gram = _gram(self.columns, self.values, count)
        self.moments = np.zeros((count, y.shape[1]), self.sides.dtype)
        np.add.at(self.moments, self.columns, self.values[:, :, None] * self.sides[:, None])

    def solved(self, penalty: Array = 0.0) -> Pair:
        """Return the coefficients, and the sum of the squared residuals."""
        c = np.linalg.solve(self.gram + penalty, self.moments)
        fitted = np.sum(self.values[:, :, None] * c[self.columns], axis=1)
        return c[self.repeated], np.sum(squared_modulus(fitted - self.sides))


def _roughness(t: Array, k: int) -> Array:
    """Return the quadratic form that sums the squared jumps of the highest derivative.

    The jump of a B-spline at a knot is that knot's weight in a divided difference. FITPACK measures
    lengths by the mean gap between knots.
    """
    count, steps = len(t) - k - 1, np.arange(k + 2)
    columns = np.arange(count - k - 1)[:, None] + steps
    knots, reach = columns[:, -1, None, None], columns[:, :, None] + steps
    unit = (t[count] - t[k]) / (count - k)
    gaps = np.where(reach == knots, 1.0, (t[knots] - t[reach]) / unit)
    jumps = (t[columns + k + 1] - t[columns]) / unit / np.prod(gaps, axis=-1)
    return _gram(columns, jumps, count)


def _smoothed(data: Observations, t: Array, k: int, s: Array, fit: SplineFit) -> Pair:
    """Weigh the roughness so that the residual is `s`.

    FITPACK stops within a thousandth of that, which shows in the derivative. So its iteration is
    followed, and not the condition that it aims at.
    """
    roughness, ends = _roughness(t, k), np.concatenate((t[: k + 1], t[-k - 1 :]))
    smoothest, closest = SplineFit(data, ends, k).solved()[1], fit.solved()[1]
    p = root_rati(
        lambda p: fit.solved(roughness / p**2)[1] - s,
        1 / np.mean(np.diagonal(np.linalg.cholesky(fit.gram))),
        ((0, smoothest - s), (np.inf, closest - s)),
        _FITPACK_TOLERANCE * s,
    ).root
    return fit.solved(roughness / p**2)


def _agree(c: Array, found: Array) -> bool:
    return bool(np.max(np.abs(c - found)) <= 1e-7 * np.max(np.abs(found)))


def fitted(
    data: Observations, t: Array, k: int, found: Array, s: Array = 0.0, periodic: bool = False
) -> Pair:
    """Return the variations of coefficients that SciPy has found, and of their residual."""
    fit, columns = SplineFit(data, t, k, periodic), np.reshape(found, (len(found), -1))
    c, residual = fit.solved()
    if s > 0 and len(t) > 2 * k + 2 and not held(_agree, c, columns):
        if periodic:
            unsupported("a periodic spline that smooths its data")
        c, residual = _smoothed(data, t, k, s, fit)
    if not held(_agree, c, columns):
        refuse(
            "cannot differentiate this fit of a spline",
            "Its coefficients are too poorly determined to be found again.",
            "Give it fewer knots, or a larger smoothing factor.",
        )
    return np.reshape(variation(c), found.shape), variation(residual)


def _nearest(pool: Array, wanted: Array) -> Array:
    order = np.argsort(pool, kind="stable")
    return order[np.searchsorted((pool[order][1:] + pool[order][:-1]) / 2, wanted)]


def placed_knots(
    found: Array, k: int, x: Array, ends: Pair, inner: Array = None, periodic: bool = False
) -> Array:
    """Give knots the derivatives of what FITPACK puts them at: sites, or the points between them.

    `ends` and `inner` are what the caller has given, or None.
    """
    if inner is None:
        pool = np.concatenate((x, (x[1:] + x[:-1]) / 2))
        inner = pool[held(_nearest, pool, found[k + 1 : -k - 1])]
    low, high = [own if end is None or periodic else end for end, own in zip(ends, (x[0], x[-1]))]
    span = np.concatenate(([low], inner, [high]))
    if not periodic:
        return found + variation(np.pad(span, k, "edge"))
    laps, places = np.divmod(np.arange(-k, len(span) + k), len(span) - 1)
    return found + variation(span[places] + laps * (high - low))


SITES, NOISE = increasing(9), real(signed(9))
CUBIC_KNOTS = [0.0] * 4 + [4.0] + [14.0] * 4


@composite(
    interpolate.make_lsq_spline,
    examples=[
        (SITES, signed(9), CUBIC_KNOTS),
        (SITES, signed(2, 9), [0, 0, 4, 14, 14], 1, real(positive(9)), 1),
    ],
)
def make_lsq_spline(
    x: Array, y: Array, t: Array, k: int = 3, w: Array = None, axis: int = 0, **options: Option
) -> Any:
    spline = held(interpolate.make_lsq_spline, x, y, t, k, w, axis, **options)
    t = cast(as_array(t), float)
    change = fitted(observed(x, np.moveaxis(y, axis, 0), w), t, k, spline.c)[0]
    return spline.construct_fast(t, spline.c + change, k, axis=spline.axis)


def _with_slopes(
    spline: Any, data: Observations, ends: Pair, s: Array, t: Array, bc: Option
) -> Any:
    k, periodic = spline.k, bc == "periodic"
    t = placed_knots(spline.t, k, data.x, ends, None, periodic) if t is None else as_array(t)
    change = fitted(data, cast(t, float), k, spline.c, s, periodic)[0]
    return spline.construct_fast(t, spline.c + change, k, spline.extrapolate, spline.axis)


@composite(interpolate.make_splrep, examples=[example(SITES, NOISE, s=1), (SITES, NOISE)])
def make_splrep(
    x: Array,
    y: Array,
    *,
    w: Array = None,
    xb: Array = None,
    xe: Array = None,
    s: Array = 0,
    t: Array = None,
    **options: Option,
) -> Any:
    spline = held(interpolate.make_splrep, x, y, w=w, xb=xb, xe=xe, s=s, t=t, **options)
    if s == 0 and options.get("bc_type") != "periodic":
        return interpolant(x, y, spline.k, None, None, 0)
    return _with_slopes(spline, observed(x, y, w), (xb, xe), s, t, options.get("bc_type"))


def chord_lengths(points: Array) -> Array:
    """Return how far along a polygon each of its corners is, from 0 to 1."""
    lengths = np.cumulative_sum(
        np.linalg.norm(np.diff(points, axis=0), axis=1), include_initial=True
    )
    return lengths / lengths[-1]


@composite(interpolate.make_splprep, examples=[example([SITES, NOISE], s=1), ([SITES, NOISE],)])
def make_splprep(
    x: Array,
    *,
    w: Array = None,
    u: Array = None,
    ub: Array = None,
    ue: Array = None,
    s: Array = 0,
    t: Array = None,
    **options: Option,
) -> Any:
    spline, found = held(interpolate.make_splprep, x, w=w, u=u, ub=ub, ue=ue, s=s, t=t, **options)
    points = np.transpose(as_array(x))
    if u is None:
        u = found + cast(variation(chord_lengths(inexact(points))), found.dtype)
    if s == 0:
        return interpolant(u, np.transpose(points), spline.k, None, None, 1), u
    data = observed(u, points, w)
    return _with_slopes(spline, data, (ub, ue), s, t, options.get("bc_type")), data.x


@composite(
    interpolate.make_smoothing_spline,
    examples=[(SITES, NOISE, real(positive(9)), real(positive()))],
)
def make_smoothing_spline(
    x: Array, y: Array, w: Array = None, lam: Array = None, *, axis: int = 0
) -> Any:
    """Reinsch's equations give the values at the sites, and a natural spline goes through those."""
    if lam is None:
        refuse(
            "cannot differentiate make_smoothing_spline without lam",
            "SciPy's search for it is too coarse for the result to have a reliable slope.",
            "Pass lam, which may itself be differentiated.",
        )
    spline = held(interpolate.make_smoothing_spline, x, y, w, lam, axis=axis)
    x, y, w = observed(x, np.moveaxis(y, axis, 0), w)
    h, slack = np.diff(x), lam / w
    before, after = 1 / h[:-1], 1 / h[1:]  # the weights of a second difference, with `middle`
    middle = -before - after
    bands = np.zeros((5, len(x) - 2))
    bands[2] = (h[:-1] + h[1:]) / 3 + before**2 * slack[:-2] + middle**2 * slack[1:-1]
    bands[2] += after**2 * slack[2:]
    near = middle[:-1] * before[1:] * slack[1:-2] + after[:-1] * middle[1:] * slack[2:-1]
    bands[1, 1:] = bands[3, :-1] = h[1:-1] / 6 + near
    bands[0, 2:] = bands[4, :-2] = after[:-2] * before[2:] * slack[2:-2]

    def bends(values: Array) -> Array:
        return np.diff(np.diff(values, axis=0) / h[:, None], axis=0)

    curvatures = np.pad(linalg.solve_banded((2, 2), bands, bends(y)), ((1, 1), (0, 0)))
    shear = np.pad(np.diff(curvatures, axis=0) / h[:, None], ((1, 1), (0, 0)))
    natural = interpolant(x, y - slack[:, None] * np.diff(shear, axis=0), 3, None, "natural", 0)
    c = spline.c + np.reshape(variation(natural.c), spline.c.shape)
    return spline.construct_fast(natural.t, c, 3, axis=spline.axis)
