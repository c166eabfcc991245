"""`scipy.interpolate`: the compiled kernels of its splines. The rest is followed as source."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
from scipy import interpolate, linalg
from scipy.interpolate import RegularGridInterpolator, _bsplines, _interpolate

from s2sad.rules.common import (
    Array,
    Option,
    as_array,
    cast,
    flattened,
    held,
    inexact,
    lying_along,
    unsupported,
)
from s2sad.rules.definitions import pinned
from s2sad.rules.registry import composite, example
from s2sad.rules.samples import Sample, increasing, positive, real, signed

# From SciPy 1.18 the public classes hand their work to private ones.
PPoly = getattr(_interpolate, "_PPoly", interpolate.PPoly)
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


@composite(interpolate.make_interp_spline, examples=[(increasing(5), signed(5, 2), 2)])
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


def interpolant(x: Array, y: Array, k: int, t: Array, bc_type: Option, axis: int) -> Any:
    """Return the B-spline through some points, which have been checked."""
    if k == 0 or bc_type not in (None, "not-a-knot", "natural", "clamped"):
        unsupported("make_interp_spline of degree 0, or with these boundary conditions")
    x, y = cast(as_array(x), float), np.moveaxis(inexact(as_array(y)), axis, 0)
    order = 1 if bc_type == "clamped" else 2 if bc_type == "natural" else 0
    if t is None:
        skipped, sites = (0, x) if order else (k // 2, x if k % 2 else (x[1:] + x[:-1]) / 2)
        skipped += bool(order or k % 2)
        t = np.concatenate(([x[0]] * (k + 1), sites[skipped:-skipped], [x[-1]] * (k + 1)))
    t, blocks = as_array(t), [(x, 0)]
    if order:
        blocks, level = [(x[:1], order), (x, 0), (x[-1:], order)], np.zeros_like(y[:1])
        y = np.concatenate((level, y, level))
    bands, row = np.zeros((2 * k + 1, len(y))), 0
    for points, nu in blocks:
        first, weights = basis(t, k, points, nu)
        for j, w in enumerate(weights):
            bands[k + row + np.arange(len(points)) - first - j, first + j] = w
        row += len(points)
    c = linalg.solve_banded((k, k), bands, np.reshape(y, (len(y), -1)), check_finite=False)
    return interpolate.BSpline.construct_fast(t, np.reshape(c, y.shape), k, axis=axis % y.ndim)


GRID = RegularGridInterpolator((KNOTS, [0, 2]), VALUES, bounds_error=False, fill_value=0.5)


@composite(
    RegularGridInterpolator.__call__,
    examples=[(GRID, POINTS._replace(shape=(6, 2))), example(GRID, (POINTS, 0.3), "nearest")],
)
def grid_at(self: Any, xi: Any, method: Option = None) -> Array:
    shape, method = held(self, xi, method).shape, method or self.method
    if method not in ("linear", "nearest"):
        unsupported(f"RegularGridInterpolator with method={method!r}")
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
    values = sum(
        [
            math.prod([w for _, w in corner]) * self.values[tuple([i for i, _ in corner])]
            for corner in itertools.product(*sides)
        ]
    )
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
