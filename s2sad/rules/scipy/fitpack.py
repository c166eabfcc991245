"""`scipy.interpolate`: FITPACK's splines. A surface may vary only if it interpolates its data."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import interpolate
from scipy.interpolate import BSpline, _fitpack_impl

from s2sad.rules.common import Array, Option, Pair, as_array, flattened, held, inexact, unsupported
from s2sad.rules.directives import variation
from s2sad.rules.registry import composite, example
from s2sad.rules.samples import increasing, positive, real, signed
from s2sad.rules.scipy.implicit import on_solution
from s2sad.rules.scipy.interpolate import KNOTS, POINTS, VALUES, clamped, surface_values
from s2sad.rules.scipy.smoothing import (
    NOISE,
    SITES,
    Observations,
    chord_lengths,
    fitted,
    observed,
    placed_knots,
)

LINE = increasing(6), real(signed(6))


def _through(x: Array, y: Array, k: int, t: Array, c: Array) -> Pair:
    """Give FITPACK's knots and coefficients, which it pads, the derivatives of an interpolant."""
    same = held(interpolate.make_interp_spline, x, y, k).t
    if len(same) != len(t) or not np.allclose(same, t, 1e-12, 0):
        unsupported("a spline that has knots or ends of its own")
    spline = interpolate.make_interp_spline(x, y, k)
    padding = [(0, len(c) - len(spline.c)), *[(0, 0)] * (c.ndim - 1)]
    return t + variation(spline.t), c + np.pad(variation(spline.c), padding)


def _require_exact(residual: float, y: Array) -> None:
    if residual > 1e-20 * np.sum(as_array(y) ** 2):
        unsupported("a surface that smooths its data")


def _curve(
    tck: Any, data: Observations, ends: Pair, inner: Array, s: Array, periodic: bool = False
) -> tuple[Array, Array, Array]:
    """Return FITPACK's knots and coefficients with their derivatives, and those of the residual."""
    (t, c, k), is_plain = tck, inner is None and not periodic and all(end is None for end in ends)
    if s == 0 and is_plain:
        return *_through(data.x, np.reshape(data.y, (-1, *c.shape[1:])), k, t, c), 0.0
    t, count = placed_knots(t, k, data.x, ends, inner, periodic), len(t) - k - 1
    change, residual = fitted(data, t, k, c[:count], s if inner is None else 0, periodic)
    return t, np.concatenate((c[:count] + change, c[count:])), residual


def _default_smoothing(count: int) -> float:
    return count - math.sqrt(2 * count)


@composite(
    interpolate.splrep,
    examples=[LINE, example(*LINE, k=2), example(SITES, NOISE, s=1), example(SITES, NOISE, t=[4])],
)
def splrep(
    x: Array,
    y: Array,
    w: Array = None,
    xb: Array = None,
    xe: Array = None,
    k: int = 3,
    task: int = 0,
    s: Array = None,
    t: Array = None,
    full_output: Option = 0,
    per: Option = 0,
    quiet: Option = 1,
) -> Any:
    found = held(interpolate.splrep, x, y, w, xb, xe, k, task, s, t, full_output, per, quiet)
    if s is None:
        s = 0 if w is None else _default_smoothing(len(x))
    tck = found[0] if full_output else found
    t, c, change = _curve(tck, observed(x, y, w), (xb, xe), t, s, bool(per))
    return ((t, c, k), found[1] + change, *found[2:]) if full_output else (t, c, k)


@composite(interpolate.splprep, examples=[example([SITES, NOISE], s=s) for s in (0, 1)])
def splprep(
    x: Array,
    w: Array = None,
    u: Array = None,
    ub: Array = None,
    ue: Array = None,
    k: int = 3,
    task: int = 0,
    s: Array = None,
    t: Array = None,
    full_output: Option = 0,
    nest: Option = None,
    per: Option = 0,
    quiet: Option = 1,
) -> Any:
    x = as_array(x)
    if per and x.flags.writeable:
        x[:, -1] = x[:, 0]  # SciPy closes the curve in the caller's array
    given = x, w, u, ub, ue, k, task, s, t
    found = held(interpolate.splprep, *given, full_output, nest, per, quiet)
    (knots, c, _), sites = found[0] if full_output else found
    points, ends = np.transpose(inexact(x)), (None, None) if u is None else (ub, ue)
    u = sites + variation(chord_lengths(points) if u is None else as_array(u))
    inner = as_array(t)[k + 1 : -k - 1] if task == -1 else None
    s = _default_smoothing(len(u)) if s is None else s
    tck = knots, np.transpose(c), k
    t, c, change = _curve(tck, observed(u, points, w), ends, inner, s, bool(per))
    curve = [t, list(np.transpose(c)), k], u
    return (curve, found[1] + change, *found[2:]) if full_output else curve


def _as_b_spline(tck: Any) -> Any:
    t, c, k = tck
    return BSpline.construct_fast(as_array(t), np.asarray(c, float), k)


@composite(
    _fitpack_impl.splev,
    examples=[(POINTS, interpolate.splrep(KNOTS, VALUES[:, 0]), k % 2, k) for k in (0, 1, 3)],
)
def splev(x: Array, tck: Any, der: int = 0, ext: int = 0) -> Any:
    found, (t, c, k), x = held(_fitpack_impl.splev, x, tck, der, ext), tck, as_array(x)
    if isinstance(found, list):
        return [splev(x, (t, part, k), der, ext) for part in c]
    inside = clamped(x, as_array(t), k)
    y = _as_b_spline(tck)(inside if ext == 3 and not der else x, der)
    return np.asarray(found + variation(np.where(x == inside, y, 0) if ext == 1 else y))


TCK = interpolate.splrep(KNOTS, VALUES[:, 0])


@composite(_fitpack_impl.splint, examples=[(real(signed()), 4.5, TCK)])
def splint(a: Array, b: Array, tck: Any) -> Any:
    found, (t, c, k) = held(_fitpack_impl.splint, a, b, tck), tck
    if isinstance(found, list):
        return [splint(a, b, (t, part, k)) for part in c]
    area = _as_b_spline(tck).integrate(a, b, extrapolate=False)
    return found + float(variation(area))


@composite(_fitpack_impl.spalde, examples=[(real(positive()), TCK)])
def spalde(x: Array, tck: Any) -> Any:
    found, (t, c, k) = held(_fitpack_impl.spalde, x, tck), tck
    if np.ndim(c) > 1:
        return [spalde(x, (t, part, k)) for part in c]
    if isinstance(found, list):
        return [spalde(each, tck) for each in x]
    return found + variation(np.array([splev(flattened(x)[0], tck, nu) for nu in range(k + 1)]))


@composite(_fitpack_impl.sproot, examples=[((TCK[0], real(signed(9)), 3),)])
def sproot(tck: Any, mest: int = 10) -> Any:
    found, (t, c, k) = held(_fitpack_impl.sproot, tck, mest), tck
    if isinstance(found, list):
        return [sproot((t, part, k), mest) for part in c]
    if len(found) == 0:
        return found
    return on_solution(lambda x: splev(x, tck), found, held(_fitpack_impl.splev, found, tck, 1))


def _refit(self: Any, data: Observations, ends: Pair, inner: Array, s: Array) -> None:
    """Give a curve that has just been made the derivatives of its data."""
    t, c, change = _curve(self._eval_args, data, ends, inner, s)
    self._eval_args = t, c, self._eval_args[2]
    self._data = *self._data[:8], t, c, self._data[10] + change, *self._data[11:]


Smoothing, Fitting = interpolate.UnivariateSpline, interpolate.LSQUnivariateSpline
Interpolating, NO_ENDS = interpolate.InterpolatedUnivariateSpline, (None, None)


@composite(Smoothing.__init__, examples=[example(Smoothing(KNOTS, KNOTS), KNOTS, KNOTS**4, s=0)])
def smoothing_curve(
    self: Any,
    x: Array,
    y: Array,
    w: Array = None,
    bbox: Any = NO_ENDS,
    k: int = 3,
    s: Array = None,
    *args: Option,
    **options: Option,
) -> None:
    held(Smoothing.__init__, self, x, y, w, bbox, k, s, *args, **options)
    _refit(self, observed(x, y, w), bbox, None, len(x) if s is None else s)


@composite(Interpolating.__init__, examples=[(Interpolating(KNOTS, KNOTS), KNOTS, KNOTS**4)])
def interpolating_curve(
    self: Any,
    x: Array,
    y: Array,
    w: Array = None,
    bbox: Any = NO_ENDS,
    *args: Option,
    **options: Option,
) -> None:
    held(Interpolating.__init__, self, x, y, w, bbox, *args, **options)
    _refit(self, observed(x, y, w), bbox, None, 0)


@composite(Fitting.__init__, examples=[(Fitting(KNOTS, KNOTS, []), SITES, NOISE, [4])])
def fitting_curve(
    self: Any,
    x: Array,
    y: Array,
    t: Array,
    w: Array = None,
    bbox: Any = NO_ENDS,
    *args: Option,
    **options: Option,
) -> None:
    held(Fitting.__init__, self, x, y, t, w, bbox, *args, **options)
    _refit(self, observed(x, y, w), bbox, t, 0)


TABLE = np.cos(np.outer(KNOTS, KNOTS))
Surface = interpolate.RectBivariateSpline


@composite(
    Surface.__init__, examples=[(Surface(KNOTS, KNOTS, TABLE), KNOTS, KNOTS, real(signed(5, 5)))]
)
def surface_through(
    self: Any, x: Array, y: Array, z: Array, *args: Option, **options: Option
) -> None:
    held(Surface.__init__, self, x, y, z, *args, **options)
    _require_exact(self.get_residual(), z)
    (tx, ty, c), (kx, ky) = self.tck, self.degrees
    tx, rows = _through(x, z, kx, tx, held(interpolate.make_interp_spline, x, z, kx).c)
    ty, columns = _through(y, rows.T, ky, ty, np.zeros(rows.T.shape))
    self.tck = tx, ty, c + flattened(columns.T)


@composite(
    Surface.__call__,
    examples=[
        (Surface(KNOTS, KNOTS, TABLE), POINTS, POINTS, 1, 0, False),
        (Surface(KNOTS, KNOTS, TABLE), increasing(2), increasing(3)),
    ],
)
def surface_at(self: Any, x: Array, y: Array, dx: int = 0, dy: int = 0, grid: bool = True) -> Array:
    found = held(Surface.__call__, self, x, y, dx, dy, grid)
    x, y = np.broadcast_arrays(*((flattened(x)[:, None], flattened(y)) if grid else (x, y)))
    change = variation(surface_values(self.tck, self.degrees, x, y, dx, dy))
    return np.asarray(found + np.reshape(change, found.shape))
