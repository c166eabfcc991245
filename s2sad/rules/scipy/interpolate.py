"""`scipy.interpolate`: the compiled kernels of its splines. The rest is followed as source."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import interpolate, linalg
from scipy.interpolate import RegularGridInterpolator, _bsplines, _interpolate, _ndbspline

from s2sad.rules.common import (
    Array,
    Option,
    as_array,
    cast,
    flattened,
    held,
    inexact,
    lying_along,
    source_of,
    tensor_product_sum,
    unsupported,
    with_trailing_axes,
)
from s2sad.rules.definitions import pinned
from s2sad.rules.directives import variation
from s2sad.rules.registry import composite, example
from s2sad.rules.samples import Sample, fraction, increasing, positive, real, signed
from s2sad.rules.scipy.implicit import on_solution

# From SciPy 1.18 the public classes hand their work to private ones.
PPoly = getattr(_interpolate, "_PPoly", interpolate.PPoly)
BPoly = getattr(_interpolate, "_BPoly", interpolate.BPoly)
NdBSpline = getattr(_ndbspline, "_NdBSpline", interpolate.NdBSpline)
BSpline = getattr(_bsplines, "_BSpline", interpolate.BSpline)

POINTS = Sample((5,), -0.5, 4.5, may_be_complex=False)
KNOTS, VALUES = np.arange(5.0), np.cos(np.arange(10.0)).reshape(5, 2)
PIECES = PPoly(interpolate.CubicSpline(KNOTS, VALUES).c, KNOTS)


def interval(knots: Array, x: Array) -> Array:
    """Return the interval that holds each point, or else the nearest one."""
    if knots[-1] < knots[0]:
        before = len(knots) - np.searchsorted(knots[::-1], x)
    else:
        before = np.searchsorted(knots, x, side="right")
    return np.clip(before - 1, 0, len(knots) - 2)


def with_points_at(axis: int, values: Array, ndim: int) -> Array:
    """Move the first `ndim` axes, which are those of the points, to where the data had its own."""
    axes = list(range(ndim))
    return np.moveaxis(values, axes, [axis + k for k in axes]) if axis and ndim else values


def _polynomial(c: Array, t: Array, nu: int) -> Array:
    """Evaluate a derivative, or for `nu` of -1 the integral. The top power comes first."""
    t, total = lying_along(t, 0, c.ndim - 1), np.zeros_like(c[0])
    for power in range(len(c) - 1, max(nu, 0) - 1, -1):
        total = total * t + c[-1 - power] * (1 / (power + 1) if nu < 0 else math.perm(power, nu))
    return total * t if nu < 0 else total


def _beyond(knots: Array, x: Array, ndim: int) -> Array:
    return lying_along((x < np.min(knots)) | (x > np.max(knots)), 0, ndim)


@composite(
    PPoly._evaluate, examples=[(PIECES, POINTS, nu, True, np.zeros((5, 2))) for nu in (0, 2, 4)]
)
def evaluate(self: Any, x: Array, nu: int, extrapolate: bool, out: Array) -> None:
    if nu < 0:
        raise ValueError("Order of derivative cannot be negative")
    i = interval(self.x, x)
    values = np.reshape(_polynomial(self.c[:, i], x - self.x[i], nu), out.shape)
    out[...] = values if extrapolate else np.where(_beyond(self.x, x, 2), np.nan, values)


def _areas_before(c: Array, knots: Array) -> Array:
    return np.cumulative_sum(_polynomial(c, np.diff(knots), -1), axis=0, include_initial=True)


@composite(PPoly.integrate, examples=[(PIECES, real(signed()), 3), (PIECES, -3, 5.5, "periodic")])
def integrate(self: Any, a: Array, b: Array, extrapolate: Option = None) -> Array:
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    knots, ends, laps = self.x, np.array([a, b], float), np.zeros(2)
    if extrapolate == "periodic":
        laps, ends = np.divmod(ends - knots[0], knots[-1] - knots[0])
        ends = ends + knots[0]
    i, areas = interval(knots, ends), _areas_before(self.c, knots)
    totals = areas[i] + _polynomial(self.c[:, i], ends - knots[i], -1)
    if not extrapolate:
        totals = np.where(_beyond(knots, ends, totals.ndim), np.nan, totals)
    return np.asarray(totals[1] - totals[0] + (laps[1] - laps[0]) * areas[-1])


@composite(PPoly.solve, examples=[(PPoly(PIECES.c[..., 0], KNOTS), real(fraction()))])
def solve(
    self: Any, y: Array = 0.0, discontinuity: bool = True, extrapolate: Option = None
) -> Array:
    found = held(PPoly.solve, self, y, discontinuity, extrapolate)
    if self.c.ndim > 2 or np.any(np.isnan(found)):
        unsupported("the roots of several piecewise polynomials, or of one that is level")
    i = interval(self.x, found)

    def excess(x: Array) -> Array:
        return _polynomial(self.c[:, i], x - self.x[i], 0) - y

    size = np.max(np.abs(self.c[-1])) + abs(y)
    if np.any(np.abs(excess(found)) > 1e-8 * size):
        unsupported("a root of a piecewise polynomial at a jump")
    return on_solution(excess, found, held(_polynomial, self.c[:, i], found - self.x[i], 1))


@composite(
    BPoly._evaluate,
    examples=[(BPoly(PIECES.c, KNOTS), POINTS, nu, True, np.zeros((5, 2))) for nu in (0, 2, 4)],
)
def evaluate_bernstein(self: Any, x: Array, nu: int, extrapolate: bool, out: Array) -> None:
    """This is de Casteljau's recurrence, in which a derivative is a difference."""
    if nu < 0:
        raise NotImplementedError("Cannot do antiderivatives in the B-basis yet.")
    i = interval(self.x, x)
    c = np.reshape(self.c[:, i], (len(self.c), *out.shape))
    width = (self.x[i + 1] - self.x[i])[:, None]
    share = (x - self.x[i])[:, None] / width
    values = [c[k] * (nu < len(c)) for k in range(len(c))]
    for step in range(len(c) - 1):
        rate = (len(values) - 1) / width
        left, right = (-rate, rate) if step < nu else (1 - share, share)
        values = [left * a + right * b for a, b in zip(values[:-1], values[1:])]
    out[...] = values[0] if extrapolate else np.where(_beyond(self.x, x, 2), np.nan, values[0])


@composite(PPoly.antiderivative, examples=[(PIECES, 2)])
def antiderivative(self: Any, nu: int = 1) -> Any:
    if nu <= 0:
        return self.derivative(-nu)
    c = self.c
    for _ in range(nu):
        raised = c / lying_along(np.arange(len(c), 0, -1), 0, c.ndim)
        c = np.concatenate((raised, _areas_before(c, self.x)[None, :-1]))
    extrapolate = self.extrapolate != "periodic" and self.extrapolate
    return self.construct_fast(c, self.x, extrapolate, self.axis)


def basis(t: Array, k: int, x: Array, nu: int) -> tuple[Array, list[Array]]:
    """Return the first of the B-splines that reach each point, and their derivatives there."""
    i = interval(t[k : len(t) - k], x) + k
    weights = [np.ones(len(x)) * (nu <= k)]
    for n in range(1, k + 1):  # the recurrence of Cox and de Boor
        raised = [np.zeros(len(x))]
        for j, w in enumerate(weights):
            left, right = t[i + j + 1 - n], t[i + j + 1]
            share = w / np.where(right == left, np.inf, right - left)
            falling, rising = (-n, n) if n > k - nu else (right - x, x - left)
            raised[-1] = raised[-1] + falling * share
            raised.append(rising * share)
        weights = raised
    return i - k, weights


def clamped(x: Array, t: Array, k: int) -> Array:
    """Move points into a spline's base interval. Unlike `np.clip`, its ends keep their slopes."""
    return np.where(x < t[k], t[k], np.where(x > t[-k - 1], t[-k - 1], x))


def surface_values(tck: Any, degrees: Any, x: Array, y: Array, dx: int, dy: int) -> Array:
    """Evaluate a derivative of one of FITPACK's surfaces, at the flattened points."""
    (tx, ty, c), (kx, ky) = tck[:3], degrees
    i, down = basis(tx, kx, np.clip(flattened(x), tx[kx], tx[-kx - 1]), dx)
    j, across = basis(ty, ky, np.clip(flattened(y), ty[ky], ty[-ky - 1]), dy)
    table = np.reshape(c, (len(tx) - kx - 1, -1))
    lines = [sum([v * table[i + m, j + n] for n, v in enumerate(across)]) for m in range(kx + 1)]
    return sum([u * line for u, line in zip(down, lines)])


SPLINE = interpolate.make_interp_spline(KNOTS, VALUES.T, axis=1)
SPLINE = BSpline.construct_fast(SPLINE.t, SPLINE.c, SPLINE.k, axis=1)


@composite(BSpline.__call__, examples=[(SPLINE, POINTS), (SPLINE, POINTS, 2, "periodic")])
def spline_at(self: Any, x: Array, nu: int = 0, extrapolate: Option = None) -> Array:
    extrapolate = pinned(self.extrapolate if extrapolate is None else extrapolate)
    t, c, k, points = self.t, self.c, pinned(self.k), cast(flattened(x), float)
    if extrapolate == "periodic":
        points = t[k] + (points - t[k]) % (t[-k - 1] - t[k])
    first, weights = basis(t, k, points, pinned(nu))
    values = sum([lying_along(w, 0, c.ndim) * c[first + j] for j, w in enumerate(weights)])
    if not extrapolate:
        values = np.where(_beyond(t[k : len(t) - k], points, c.ndim), np.nan, values)
    values = np.where(lying_along(np.isnan(points), 0, c.ndim), np.nan, values)
    values = np.reshape(values, np.shape(x) + c.shape[1:])
    return with_points_at(pinned(self.axis), values, np.ndim(x))


@composite(
    BSpline.integrate, examples=[(SPLINE, real(signed()), 4.5, flag) for flag in (True, False)]
)
def spline_integral(self: Any, a: Array, b: Array, extrapolate: Option = None) -> Array:
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    if extrapolate == "periodic":
        unsupported("the integral of a periodic B-spline")
    ends = np.array([a, b], float)
    if not extrapolate:
        ends = np.clip(ends, self.t[self.k], self.t[-self.k - 1])
    areas = interpolate.BSpline.construct_fast(self.t, self.c, self.k).antiderivative()(ends)
    return np.asarray(areas[1] - areas[0])


@composite(
    interpolate.make_interp_spline,
    examples=[
        (increasing(5), signed(5, 2), 2),
        example(increasing(5), signed(5), bc_type=([(1, real(signed()))], "natural")),
        example(increasing(5), signed(5), 2, bc_type=(None, [(1, 0.5)])),
    ],
)
def make_interp_spline(
    x: Array,
    y: Array,
    k: int = 3,
    t: Array = None,
    bc_type: Option = None,
    axis: int = 0,
    check_finite: bool = True,
) -> Any:
    held(interpolate.make_interp_spline, x, y, k, t, bc_type, axis, check_finite)  # may raise
    return interpolant(x, y, k, t, bc_type, axis)


def _conditions(end: Any) -> Any:
    """Return the orders and the values of the derivatives that are given at one end."""
    if end is None or isinstance(end, str):
        return [(1, 0)] if end == "clamped" else [(2, 0)] if end == "natural" else []
    return end


def interpolant(x: Array, y: Array, k: int, t: Array, bc_type: Option, axis: int) -> Any:
    """Return the B-spline through some points, which have been checked."""
    if k == 0 or (isinstance(bc_type, str) and bc_type == "periodic"):
        unsupported("make_interp_spline of degree 0, or with periodic ends")
    x, y = cast(as_array(x), float), np.moveaxis(inexact(as_array(y)), axis, 0)
    ends = (bc_type, bc_type) if bc_type is None or isinstance(bc_type, str) else bc_type
    left, right = _conditions(ends[0]), _conditions(ends[1])
    order = len(left) + len(right)
    if t is None:
        if order:
            skipped, sites = 1, x
        else:  # not-a-knot
            skipped, sites = (k + 1) // 2, x if k % 2 else (x[1:] + x[:-1]) / 2
        t = np.concatenate(([x[0]] * (k + 1), sites[skipped:-skipped], [x[-1]] * (k + 1)))
    t, blocks = as_array(t), [(x, 0)]
    if order:
        blocks = [*[(x[:1], nu) for nu, _ in left], (x, 0), *[(x[-1:], nu) for nu, _ in right]]
        before, after = [[np.zeros_like(y[:1]) + v for _, v in end] for end in (left, right)]
        y = np.concatenate((*before, y, *after))
    bands, row = np.zeros((2 * k + 1, len(y))), 0
    for points, nu in blocks:
        first, weights = basis(t, k, points, nu)
        for j, w in enumerate(weights):
            bands[k + row + np.arange(len(points)) - first - j, first + j] = w
        row += len(points)
    c = linalg.solve_banded((k, k), bands, np.reshape(y, (len(y), -1)), check_finite=False)
    return interpolate.BSpline.construct_fast(t, np.reshape(c, y.shape), k, axis=axis % y.ndim)


@composite(
    NdBSpline.__call__,
    examples=[
        example(
            NdBSpline((SPLINE.t, SPLINE.t), np.outer(VALUES, VALUES)[:5, :5], 3),
            real(positive(3, 2)),
            nu=nu,
        )
        for nu in (None, (1, 2))
    ],
)
def tensor_spline_at(
    self: Any, xi: Array, *, nu: Option = None, extrapolate: Option = None
) -> Array:
    found, c = held(NdBSpline.__call__, self, xi, nu=nu, extrapolate=extrapolate), self.c
    points, sides = np.reshape(np.asarray(xi, float), (-1, len(self.t))), []
    for axis, (t, k) in enumerate(zip(self.t, self.k)):
        first, weights = basis(t, int(k), points[:, axis], 0 if nu is None else int(nu[axis]))
        sides.append((first[:, None] + np.arange(k + 1), np.stack(weights, axis=1)))
    rank = len(sides)
    spread = [
        (slice(None), *[slice(None) if j == axis else None for j in range(rank)])
        for axis in range(rank)
    ]
    shares: Array = math.prod([w[where] for (_, w), where in zip(sides, spread)])
    reached = c[tuple([i[where] for (i, _), where in zip(sides, spread)])]
    values = np.sum(reached * with_trailing_axes(shares, c.ndim - rank), tuple(range(1, rank + 1)))
    return found + variation(np.where(np.isfinite(found), np.reshape(values, found.shape), 0))


GRID = RegularGridInterpolator((KNOTS, [0, 2]), VALUES, bounds_error=False, fill_value=0.5)


@composite(
    RegularGridInterpolator.__call__,
    examples=[(GRID, POINTS._replace(shape=(6, 2))), example(GRID, (POINTS, 0.3), "nearest")],
)
def grid_at(self: Any, xi: Any, method: Option = None, *, nu: Option = None) -> Array:
    if (method or self.method) not in ("linear", "nearest") or nu is not None:
        return held(source_of, RegularGridInterpolator.__call__)(self, xi, method, nu=nu)
    shape, method = held(self, xi, method).shape, method or self.method
    if isinstance(xi, tuple) and len(xi) > 1:
        xi = np.stack(np.broadcast_arrays(*xi), -1)
    points = np.reshape(as_array(xi), (-1, len(self.grid)))
    ndim, sides, outside = self.values.ndim - len(self.grid) + 1, [], False
    for knots, x in zip(self.grid, np.transpose(points)):
        i = interval(knots, x)
        share = lying_along((x - knots[i]) / (knots[i + 1] - knots[i]), 0, ndim)
        share = share if method == "linear" else np.where(np.isnan(share), np.nan, share > 0.5)
        sides.append([(i, 1 - share), (i + 1, share)])
        outside = outside | _beyond(knots, x, ndim)
    values = tensor_product_sum(self.values, sides)
    if self.fill_value is not None:
        values = np.where(outside, self.fill_value, values)
    return np.reshape(values, shape)


@composite(
    interpolate.interpn, examples=[((KNOTS, [0, 2]), real(signed(5, 2)), real(positive(3, 2)))]
)
def interpn(
    points: Any,
    values: Array,
    xi: Any,
    method: str = "linear",
    bounds_error: bool = True,
    fill_value: Array = np.nan,
) -> Array:
    if method == "splinef2d":
        unsupported("scipy.interpolate.interpn with method='splinef2d'")
    options = {"bounds_error": bounds_error, "fill_value": fill_value}
    return RegularGridInterpolator(points, values, method, **options)(xi)
