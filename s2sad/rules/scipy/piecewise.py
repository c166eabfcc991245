"""Definitions for `PPoly`, and so for `CubicSpline`, `PchipInterpolator` and their relatives."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import linalg
from scipy.interpolate import CubicHermiteSpline, CubicSpline, PchipInterpolator

from s2sad.rules.common import (
    Array,
    Option,
    as_array,
    cast,
    lying_along,
    unsupported,
    with_trailing_axes,
)
from s2sad.rules.definitions import bet, defines, new_partial, pinned
from s2sad.rules.scipy.delegation import BREAKPOINTS, COEFFICIENTS, worker_for
from s2sad.rules.scipy.interpolate import PPoly, interval, with_points_at


def _assign(self: Any, c: Array, x: Array, extrapolate: Option, axis: int) -> None:
    setattr(self, COEFFICIENTS, c)
    setattr(self, BREAKPOINTS, x)
    self.extrapolate, self.axis = True if extrapolate is None else extrapolate, axis


def _arrays(self: Any) -> tuple[Array, Array]:
    return getattr(self, COEFFICIENTS), getattr(self, BREAKPOINTS)


@defines(PPoly.construct_fast.__func__)
def constructed(cls: type, c: Array, x: Array, extrapolate: Option = None, axis: int = 0) -> Any:
    spline = new_partial(cls)
    _assign(spline, as_array(c), as_array(x), extrapolate, axis)
    return spline


def _require_powers(self: Any) -> None:
    if not isinstance(self, PPoly):
        unsupported("a piecewise polynomial in another basis")


def as_points(x: Any) -> Array:
    """Return doubles. A number stays one, which native code keeps in a register."""
    if np.iscomplexobj(x):
        unsupported("a spline at complex points")
    return np.float64(x) if isinstance(x, (int, float)) else cast(as_array(x), float)[()]


@defines(PPoly.__call__)
def value_at(self: Any, x: Any, nu: int = 0, extrapolate: Option = None) -> Array:
    _require_powers(self)
    (c, knots), x, nu = _arrays(self), as_points(x), pinned(nu)
    if nu < 0:
        raise ValueError("Order of derivative cannot be negative")
    extrapolate = pinned(self.extrapolate if extrapolate is None else extrapolate)
    if extrapolate == "periodic":
        x, extrapolate = knots[0] + (x - knots[0]) % (knots[-1] - knots[0]), False
    i, extra = interval(knots, x), c.ndim - 2
    offset = with_trailing_axes(x - knots[i], extra)
    total, power = _filled(c[0, i], 0), _filled(offset, 1)
    for k in range(nu, pinned(len(c))):  # in SciPy's order, which decides what an inf gives
        total = total + c[-1 - k, i] * power * _falling(k, nu)
        power = power * offset
    is_void = np.isnan(x)
    if not extrapolate:
        is_void = is_void | (x < min(knots[0], knots[-1])) | (x > max(knots[0], knots[-1]))
    values = np.where(with_trailing_axes(is_void, extra), np.nan, total)
    return with_points_at(pinned(self.axis), values, np.ndim(x))


def _filled(like: Array, number: int) -> Array:
    return np.full_like(like, number) if np.ndim(like) else like.dtype.type(number)


def _falling(k: int, count: int) -> int:
    return math.prod([k - j for j in range(count)])


@defines(PPoly.derivative)
def derivative(self: Any, nu: int = 1) -> Any:
    if pinned(nu) < 0:
        return self.antiderivative(-nu)
    c, x = _arrays(self)
    c = c.copy()
    for _ in range(pinned(nu)):
        c = (
            c[:-1] * lying_along(np.arange(len(c) - 1, 0, -1), 0, c.ndim)
            if len(c) > 1
            else np.zeros_like(c)
        )
    return constructed(type(self), c, x, self.extrapolate, self.axis)


def checked_data(x: Any, y: Any, axis: int) -> tuple[Array, Array]:
    """Return the data of a spline in double precision, with `y` running along its first axis."""
    x, y = as_array(x), as_array(y)
    if x.ndim != 1 or np.iscomplexobj(x):
        unsupported("a cubic through these points")
    x = np.astype(x, float)
    y = np.moveaxis(cast(y, complex if np.iscomplexobj(y) else float), axis, 0)
    if len(x) < 2 or len(x) != len(y):
        raise ValueError("`x` must contain at least 2 elements, and as many as `y` along `axis`.")
    if not (np.all(np.isfinite(x)) and np.all(np.isfinite(y))):
        raise ValueError("`x` and `y` must contain only finite values.")
    if np.any(x[1:] <= x[:-1]):
        raise ValueError("`x` must be strictly increasing sequence.")
    return x, y


def _steps(x: Array, y: Array) -> tuple[Array, Array]:
    """Return the width of each interval, and the slope of its chord."""
    widths = lying_along(x[1:] - x[:-1], 0, y.ndim)
    return widths, (y[1:] - y[:-1]) / widths


def _assign_cubics(
    self: Any, x: Array, y: Array, slopes: Array, axis: int, extrapolate: Option
) -> None:
    widths, chords = _steps(x, y)
    bend = (slopes[:-1] + slopes[1:] - 2 * chords) / widths
    c = np.array([bend / widths, (chords - slopes[:-1]) / widths - bend, slopes[:-1], y[:-1]])
    _assign(worker_for(self, PPoly), c, x, extrapolate, axis % y.ndim)


@defines(CubicHermiteSpline.__init__)
def hermite(
    self: Any, x: Any, y: Any, dydx: Any, axis: int = 0, extrapolate: Option = None
) -> None:
    if np.shape(y) != np.shape(dydx):
        raise ValueError("The shapes of `y` and `dydx` must be identical.")
    axis = pinned(axis)
    _assign_cubics(
        self, *checked_data(x, y, axis), checked_data(x, dydx, axis)[1], axis, extrapolate
    )


def _end_slope(h: Array, chords: Array) -> Array:
    """Return the slope of a parabola through the first points, held to their trend."""
    slope = ((2 * h[0] + h[1]) * chords[0] - h[0] * chords[1]) / (h[0] + h[1])
    overshoots = (np.sign(chords[0]) != np.sign(chords[1])) & (
        np.abs(slope) > 3 * np.abs(chords[0])
    )
    return np.where(
        np.sign(slope) != np.sign(chords[0]), 0.0, np.where(overshoots, 3 * chords[0], slope)
    )


@defines(PchipInterpolator.__init__)
def monotone(self: Any, x: Any, y: Any, axis: int = 0, extrapolate: Option = None) -> None:
    x, y = checked_data(x, y, pinned(axis))
    h, chords = _steps(x, y)
    is_usual = len(x) > 2 and np.all(chords != 0)  # a level chord is a tie, which must be flagged
    if np.iscomplexobj(y) or not bet(is_usual, "a monotone cubic has level data, or two points"):
        unsupported("a monotone cubic through these points")
    agree = (chords[1:] > 0) == (chords[:-1] > 0)
    before, after = 2 * h[1:] + h[:-1], h[1:] + 2 * h[:-1]
    harmonic = np.where(agree, before / chords[:-1] + after / chords[1:], 1.0)
    slopes = np.empty(y.shape)
    slopes[1:-1] = np.where(agree, (before + after) / harmonic, 0.0)
    slopes[0], slopes[-1] = _end_slope(h, chords), _end_slope(h[::-1], chords[::-1])
    _assign_cubics(self, x, y, slopes, pinned(axis), extrapolate)


def _condition(given: Any, ndim: int) -> tuple[int, Any]:
    """Return the order of the derivative that an end prescribes, and its value. 0 is not-a-knot."""
    if isinstance(given, str):
        if given not in ("not-a-knot", "clamped", "natural"):
            unsupported("a cubic spline with these ends")
        return ("not-a-knot", "clamped", "natural").index(given), 0.0
    order, value = given
    if pinned(order) not in (1, 2) or ndim != 1 or np.ndim(value) != 0 or np.iscomplexobj(value):
        unsupported("a cubic spline with these ends")
    return pinned(order), value


def _set_end(
    bands: Array, right: Array, steps: tuple[Array, Array], end: tuple[int, Any], other: int
) -> None:
    """Write the first equation for the slopes. With everything reversed, it writes the last."""
    (h, chords), (order, value) = steps, end
    if order == 1:
        bands[1, 0], right[0] = 1.0, value
    elif order == 2:
        bands[1, 0], bands[0, 1] = 2 * h[0], h[0]
        right[0] = 3 * h[0] * chords[0] - 0.5 * value * h[0] ** 2
    elif len(h) == 1:
        bands[1, 0], right[0] = 1.0, chords[0]
    elif len(h) == 2 and other == 0:  # a parabola
        bands[1, 0], bands[0, 1], right[0] = 1.0, 1.0, 2 * chords[0]
    else:
        both = h[0] + h[1]
        bands[1, 0], bands[0, 1] = h[1], both
        right[0] = ((h[0] + 2 * both) * h[1] * chords[0] + h[0] ** 2 * chords[1]) / both


@defines(CubicSpline.__init__)
def cubic_spline(
    self: Any,
    x: Any,
    y: Any,
    axis: int = 0,
    bc_type: Any = "not-a-knot",
    extrapolate: Option = None,
) -> None:
    x, y = checked_data(x, y, pinned(axis))
    ends = (bc_type, bc_type) if isinstance(bc_type, str) else bc_type
    first, (order, value) = [_condition(end, y.ndim) for end in ends]
    (widths, chords), h = _steps(x, y), x[1:] - x[:-1]
    bands, right = np.zeros((3, len(x))), np.zeros(y.shape, y.dtype)
    bands[0, 2:], bands[1, 1:-1], bands[2, :-2] = h[:-1], 2 * (h[:-1] + h[1:]), h[1:]
    right[1:-1] = 3 * (widths[1:] * chords[:-1] + widths[:-1] * chords[1:])
    last = order, -value if order == 2 else value
    _set_end(bands, right, (h, chords), first, order)
    _set_end(bands[::-1, ::-1], right[::-1], (h[::-1], chords[::-1]), last, first[0])
    columns = right if y.ndim <= 2 else np.reshape(right, (len(x), -1))
    slopes = np.reshape(linalg.solve_banded((1, 1), bands, columns), y.shape)
    _assign_cubics(self, x, y, slopes, pinned(axis), extrapolate)
