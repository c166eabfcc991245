"""Definitions for B-splines, FITPACK's splines, `interp1d` and `RegularGridInterpolator`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import interpolate
from scipy.interpolate import RegularGridInterpolator, interp1d

from s2sad.rules.common import (
    Array,
    Option,
    as_array,
    cast,
    flattened,
    inexact,
    lying_along,
    unsupported,
    with_trailing_axes,
)
from s2sad.rules.definitions import bet, defines, is_literal, new_partial, pinned
from s2sad.rules.scipy.delegation import COEFFICIENTS, KNOTS, worker_for
from s2sad.rules.scipy.interpolate import (
    BSpline,
    clamped,
    interpolant,
    interval,
    surface_values,
    with_points_at,
)
from s2sad.rules.scipy.piecewise import as_points, checked_data


def _assign(self: Any, t: Array, c: Array, k: int, extrapolate: Option, axis: int) -> None:
    setattr(self, KNOTS, t)
    setattr(self, COEFFICIENTS, c)
    self.k, self.extrapolate, self.axis = k, extrapolate, axis


@defines(BSpline.construct_fast.__func__)
def constructed(
    cls: type, t: Array, c: Array, k: int, extrapolate: Option = True, axis: int = 0
) -> Any:
    spline = new_partial(cls)
    _assign(spline, as_array(t), as_array(c), k, extrapolate, axis)
    return spline


@defines(interpolate.BSpline.__init__)
def b_spline(self: Any, t: Any, c: Any, k: int, extrapolate: Option = True, axis: int = 0) -> None:
    t, c, k, axis = cast(as_array(t), float), as_array(c), pinned(k), pinned(axis)
    if t.ndim != 1 or k < 0:
        unsupported("a B-spline with these knots")
    c, count = np.moveaxis(c, axis, 0) if axis else c, len(t) - k - 1
    if count < k + 1 or len(c) < count:
        raise ValueError("Knots, coefficients and degree are inconsistent.")
    if not np.all(np.isfinite(t)) or np.any(t[1:] < t[:-1]) or t[k] == t[count]:
        raise ValueError("Knots must be finite, in a non-decreasing order, and not all alike.")
    c = np.ascontiguousarray(c, complex if np.iscomplexobj(c) else float)
    _assign(worker_for(self, BSpline), t, c, k, extrapolate, axis % c.ndim)


@defines(interpolate.make_interp_spline)
def spline_through(x: Any, y: Any, k: int = 3, *, bc_type: Option = None, axis: int = 0) -> Any:
    k, axis = pinned(k), pinned(axis)
    if k < 1 or (k != 3 and bc_type is not None):
        unsupported("make_interp_spline of this degree")
    if len(checked_data(x, y, axis)[0]) <= k:
        unsupported("a spline through so few points")
    return interpolant(x, y, k, None, bc_type, axis)


# FITPACK


@defines(interpolate.splrep)
def splrep(x: Any, y: Any, *, k: int = 3, s: float = 0.0) -> tuple[Array, Array, int]:
    if np.ndim(y) != 1 or np.iscomplexobj(y) or not 1 <= pinned(k) <= 5:
        unsupported("splrep with these arguments")
    if not (is_literal(s) and s == 0 and bet(np.all(np.isfinite(y)), "a spline meets a NaN")):
        unsupported("a spline that smooths its data, or may meet a NaN")
    spline = spline_through(x, y, k)
    return spline.t, np.concatenate((spline.c, np.zeros(pinned(k) + 1))), k


@defines(interpolate.InterpolatedUnivariateSpline.__init__)
def curve_through(self: Any, x: Any, y: Any, *, k: int = 3, ext: Option = 0) -> None:
    modes = "extrapolate", "zeros", "raise", "const"
    if pinned(ext) not in (0, 1, 2, 3, *modes):
        unsupported("this kind of extrapolation")
    self.ext = modes.index(ext) if isinstance(ext, str) else ext
    self._eval_args = splrep(x, y, k=k)


@defines(interpolate.UnivariateSpline.__init__)
def curve_near(self: Any, x: Any, y: Any, *, k: int = 3, s: Option = None, ext: Option = 0) -> None:
    if not (is_literal(s) and s == 0):
        unsupported("a spline that smooths its data")
    curve_through(self, x, y, k=k, ext=ext)


@defines(interpolate.splev)
def splev(x: Any, tck: Any, der: int = 0, ext: int = 0) -> Array:
    if isinstance(tck, interpolate.BSpline):
        if tck.c.ndim > 1 or pinned(ext) != 0:
            unsupported("splev of this B-spline")
        return tck(x, der, True)
    t, c, k = tck
    t, c, x = as_array(t), as_array(c), as_points(x)
    k, der, ext = pinned(k), pinned(der), pinned(ext)
    if c.ndim != 1 or not 0 <= der <= k or ext not in (0, 1, 2, 3):
        unsupported("splev with these arguments")
    is_outside = (x < t[k]) | (x > t[-k - 1])
    if np.size(x) == 0 or (ext == 2 and np.any(is_outside)):
        raise ValueError("Found x value not in the domain")
    if ext == 3 and not der:
        x = clamped(x, t, k)
    y = constructed(BSpline, t, c, k)(x, der)
    return np.where(is_outside, 0.0, y) if ext == 1 else y


@defines(interpolate.UnivariateSpline.__call__)
def curve_at(self: Any, x: Any, nu: int = 0) -> Array:
    if np.ndim(x) == 1 and len(x) == 0:
        return np.zeros(0)
    return splev(x, self._eval_args, nu, self.ext)


@defines(interpolate.RectBivariateSpline.ev)
def surface_at(self: Any, xi: Any, yi: Any, dx: int = 0, dy: int = 0) -> Array:
    kx, ky = [pinned(k) for k in self.degrees]
    if not (0 <= pinned(dx) < kx and 0 <= pinned(dy) < ky) and (pinned(dx) or pinned(dy)):
        unsupported("a derivative of this order")
    x, y = np.broadcast_arrays(as_points(xi), as_points(yi))
    return np.reshape(surface_values(self.tck, (kx, ky), x, y, pinned(dx), pinned(dy)), x.shape)


@defines(interpolate.RectBivariateSpline.__call__)
def surface_on_grid(
    self: Any, x: Any, y: Any, dx: int = 0, dy: int = 0, grid: bool = True
) -> Array:
    if not pinned(grid):
        return surface_at(self, x, y, dx, dy)
    if np.ndim(x) > 1 or np.ndim(y) > 1:
        unsupported("a grid that is not given by two vectors")
    x, y = flattened(x), flattened(y)
    if not (np.all(x[1:] >= x[:-1]) and np.all(y[1:] >= y[:-1])):
        raise ValueError("x and y must be strictly increasing when `grid` is True")
    return surface_at(self, x[:, None], y, dx, dy)


# interp1d. Each of its private methods takes a vector of points, and gives a row for each.


@defines(interp1d._call_linear_np)
def _by_numpy(self: Any, x: Array) -> Array:
    return np.interp(x, self.x, self.y)[:, None]


@defines(interp1d._call_linear)
def _linear(self: Any, x: Array) -> Array:
    high = np.clip(np.searchsorted(self.x, x), 1, len(self.x) - 1)
    start, level = self.x[high - 1], self._y[high - 1]
    slope = (self._y[high] - level) / (self.x[high] - start)[:, None]
    return slope * (x - start)[:, None] + level


@defines(interp1d._call_nearest)
def _nearest(self: Any, x: Array) -> Array:
    return self._y[np.clip(np.searchsorted(self.x_bds, x, side=self._side), 0, len(self.x) - 1)]


@defines(interp1d._call_previousnext)
def _neighbour(self: Any, x: Array) -> Array:
    found = np.searchsorted(self._x_shift, x, side=self._side) + self._ind - 1
    return self._y[np.clip(found, 0, len(self.x) - 1)]


@defines(interp1d._call_spline)
def _by_spline(self: Any, x: Array) -> Array:
    return self._spline(x)


@defines(interp1d.__call__)
def line_at(self: Any, x: Any) -> Array:
    if not isinstance(self, interp1d):
        unsupported("an interpolating polynomial")
    x = inexact(as_array(x)) if np.ndim(x) else as_array(inexact(x))
    points = flattened(x)
    rows = self._call(self, points)
    if not pinned(self._extrapolate):
        below, above = points < self.x[0], points > self.x[-1]
        if self.bounds_error and np.any(below | above):
            raise ValueError("A value in x_new is outside the interpolation range.")
        low = cast(self._fill_value_below, rows.dtype)
        high = cast(self._fill_value_above, rows.dtype)
        rows = np.where(below[:, None], low, np.where(above[:, None], high, rows))
    values = np.reshape(rows, (*x.shape, *self._y_extra_shape))
    return with_points_at(pinned(self._y_axis), values, x.ndim)


@defines(interp1d.__init__)
def line_through(
    self: Any,
    x: Any,
    y: Any,
    kind: Option = "linear",
    axis: int = -1,
    copy: bool = True,
    bounds_error: bool | None = None,
    fill_value: Any = np.nan,
    assume_sorted: bool = False,
) -> None:
    x, y, axis = np.array(x), inexact(np.array(y)), pinned(axis)
    if kind not in ("linear", "cubic") or x.ndim != 1 or not pinned(copy):
        unsupported("interp1d with these arguments")
    y, self._y_axis = np.moveaxis(y, axis, 0), axis % y.ndim
    if len(x) != len(y) or len(x) < (1 if kind == "linear" else 4):
        raise ValueError("x and y arrays must be equal in length, and long enough.")
    if not assume_sorted:
        order = np.argsort(x, kind="mergesort")
        x, y = x[order], y[order]
    self.x, self._y, self._y_extra_shape = x, np.reshape(y, (len(y), -1)), y.shape[1:]
    self._extrapolate = isinstance(fill_value, str)
    if self._extrapolate:
        if fill_value != "extrapolate" or pinned(bounds_error):
            unsupported("interp1d with these arguments")
    else:
        fills = fill_value if isinstance(fill_value, tuple) else (fill_value, fill_value)
        if any(np.ndim(fill) > 0 for fill in fills):
            unsupported("interp1d that fills with arrays")
        self._fill_value_below, self._fill_value_above = [np.array([fill]) for fill in fills]
        self.bounds_error = True if bounds_error is None else bounds_error
    if kind == "cubic":
        if not (np.all(np.isfinite(x)) and np.all(np.isfinite(y))):
            unsupported("a cubic through data with gaps")
        self._call, self._spline = _by_spline, interpolate.CubicSpline(x, self._y)
    elif y.ndim == 1 and y.dtype == float and x.dtype in (float, int) and not self._extrapolate:
        self._call, self.y = _by_numpy, y
    else:
        self._call = _linear


# Tables


@defines(RegularGridInterpolator.__init__)
def table(
    self: Any,
    points: Any,
    values: Any,
    method: str = "linear",
    bounds_error: bool = True,
    fill_value: Any = np.nan,
) -> None:
    grid, values = [cast(as_array(axis), float) for axis in points], inexact(as_array(values))
    if method not in ("linear", "nearest") or len(grid) > values.ndim:
        unsupported("RegularGridInterpolator with these arguments")
    for k, axis in enumerate(grid):
        if len(axis) != values.shape[k]:
            raise ValueError(
                f"There are {len(axis)} points and {values.shape[k]} values in dimension {k}"
            )
        if not (np.all(axis[1:] > axis[:-1]) or np.all(axis[1:] < axis[:-1])):
            raise ValueError(
                f"The points in dimension {k} must be strictly ascending or descending"
            )
    self._grid, self._values, self.method = tuple(grid), values, method
    self.bounds_error, self.fill_value = bounds_error, fill_value


def _coordinates(xi: Any, count: int) -> list[Array]:
    """Return the coordinates of the points along each axis of a table, all in one shape."""
    if isinstance(xi, tuple) and len(xi) > 1:
        if len(xi) != count:
            unsupported("points with the wrong number of coordinates")
        return list(np.broadcast_arrays(*[as_array(as_points(x)) for x in xi]))
    xi = cast(as_array(xi[0] if isinstance(xi, tuple) else xi), float)
    xi = np.reshape(xi, (-1, count)) if xi.ndim == 1 else xi
    if xi.shape[-1] != count:
        raise ValueError("The requested sample points xi have the wrong dimension")
    return [xi[..., k] for k in range(count)]


def _blended(
    values: Array, cells: list[tuple[Array, Array, Array]], corner: tuple[Array, ...]
) -> Array:
    """Interpolate along the axes after those of `corner`, between two indices on each."""
    if len(corner) == len(cells):
        return values[corner]
    low, high, share = cells[len(corner)]
    share = lying_along(share, 0, values.ndim - len(cells) + 1)
    ends = _blended(values, cells, (*corner, low)), _blended(values, cells, (*corner, high))
    return ends[0] * (1 - share) + ends[1] * share


@defines(RegularGridInterpolator.__call__)
def table_at(self: Any, xi: Any, method: Option = None) -> Array:
    method, values, grid = method or self.method, self._values, self._grid
    if method not in ("linear", "nearest") or values.dtype not in (float, complex):
        unsupported("RegularGridInterpolator with this method or dtype")
    coordinates, extra = _coordinates(xi, len(grid)), values.ndim - len(grid)
    cells, nearest, is_outside, is_void = [], [], False, False
    for axis, given in zip(grid, coordinates):
        x, step = flattened(given), int(len(axis) > 1)
        low = np.maximum(interval(axis, x), 0)
        width = axis[low + step] - axis[low]
        share = np.where(width == 0, 0.0, (x - axis[low]) / np.where(width == 0, 1.0, width))
        cells.append((low, low + step, share))
        nearest.append(low + ((share > 0.5) | ((share == 0.5) & (width < 0))))
        is_outside = is_outside | (x < min(axis[0], axis[-1])) | (x > max(axis[0], axis[-1]))
        is_void = is_void | np.isnan(x)
    result = _blended(values, cells, ()) if method == "linear" else values[tuple(nearest)]
    if pinned(self.bounds_error):
        if np.any(is_outside | is_void):
            raise ValueError("One of the requested xi is out of bounds")
    elif self.fill_value is not None:
        result = np.where(with_trailing_axes(is_outside, extra), self.fill_value, result)
    result = np.where(with_trailing_axes(is_void, extra), np.nan, result)
    return np.reshape(result, (*coordinates[0].shape, *values.shape[len(grid) :]))
