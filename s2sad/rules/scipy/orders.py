"""The slopes of Bessel functions by their order, for real arguments.

Each is the derivative of an integral that neither oscillates nor cancels. The integrands are
analytic and vanish at both ends, so the trapezoidal rule gives every digit with a modest step.
"""

from __future__ import annotations

import numpy as np
from scipy import special

from s2sad.rules.common import Array, Pair
from s2sad.rules.scipy.expansions import NEGLIGIBLE, floating, unknown_slope
from s2sad.runtime import chain


def _admitted(v: Array, x: Array, is_finite: Array = True) -> tuple[Array, Array, Array]:
    """Return where the integrals exist, and the arguments with harmless ones elsewhere."""
    if np.iscomplexobj(x):
        unknown_slope()
    exists = (np.real(x) > 1e-290) & (np.abs(x) < 1e290) & (np.abs(v) < 1e15) & is_finite
    return exists, np.where(exists, floating(v), 1.0), np.where(exists, np.real(x), 1.0)


def _coarse(x: Array) -> Array:
    """Round down by up to a sixth. The result has no slope, so the nodes stay where they are."""
    return np.exp2(np.floor(4 * np.log2(x)) / 4)


def of_k(v: Array, x: Array, result: Array) -> Array:
    """Return the slope of K by its order.

    K is the integral of `exp(-x * cosh(t)) * cosh(v * t)` over positive t. Addition formulas carry
    `sinh(t / 2)`, `cosh(t / 2)` and `expm1(-2 * v * t)` to the next node.
    """
    exists, v, x = _admitted(v, x)
    sign = np.where(v < 0, -1.0, 1.0)
    v = sign * v
    step, peak = _coarse(0.6 / np.sqrt(np.hypot(v, x) + 7)), np.arcsinh(v / x)
    t = step * np.floor(np.maximum(peak - 40 / v - np.sqrt(80 / v), 0) / step)
    top = np.floor(v * peak - 2 * x * np.sinh(peak / 2) ** 2)
    sinh, cosh, mirrored = np.sinh(t / 2), np.cosh(t / 2), np.expm1(-2 * v * t)
    sinh_step, cosh_step, decay = np.sinh(step / 2), np.cosh(step / 2), np.expm1(-2 * v * step)
    total, moment, goes_on = 0.0 * x, 0.0 * x, True
    while goes_on:
        weight = np.exp(v * t - 2 * x * sinh * sinh - top)
        total = total + np.where(t == 0, 0.5, 1) * weight * (2 + mirrored)
        moment = moment - t * weight * mirrored
        goes_on = bool(np.any((t < peak) | (weight > NEGLIGIBLE)))
        sinh, cosh = sinh * cosh_step + cosh * sinh_step, cosh * cosh_step + sinh * sinh_step
        t, mirrored = t + step, mirrored + decay * (1 + mirrored)
    return chain(result, np.where(exists, sign * moment / total, np.nan))


def _log_slope_of_i(v: Array, x: Array) -> Array:
    """Return the slope of `log(I)` by its order.

    I is Schläfli's integral of `exp(x * cosh(w) - v * w)`, for v that is not negative. Here
    `exp(w)` runs along a parabola, as `(1 + 1j * t) ** 2` times a point just past the saddle.
    """
    size = np.hypot(v, x)
    step, outer = _coarse(0.25 / np.sqrt(size + 10)), 0.5 * (v + size) + 2
    inner = 0.25 * x * (x / outer)
    total, moment, k, goes_on = 0.5 + 0.0 * x, 0.0 * x, 1, True
    while goes_on:
        t = step * k
        z, growth = 1 + 1j * t, t * (2j - t)
        log = np.log1p(t * t) + 2j * np.arctan(t)
        weight = np.exp(growth * (outer - inner / (z * z)) - v * log) / z
        total, moment = total + np.real(weight), moment + np.real(weight * log)
        k, goes_on = k + 1, bool(np.any(np.abs(weight) > NEGLIGIBLE))
    return np.log(0.5 * x / outer) - moment / total


def _of_either_i(v: Array, x: Array, is_scaled: bool) -> Array:
    """Return the slope of I, or of its scaled form, by the order.

    A negative order adds `2 / pi * sin(-pi * v)` times K to the I of the opposite order.
    """
    exists, order, point = _admitted(v, x)
    is_negative = order < 0
    order = np.where(is_negative, -order, order)
    i = (special.ive if is_scaled else special.iv)(order, point)
    slope = i * _log_slope_of_i(order, point)
    if np.any(is_negative):
        k = special.kv(order, point) * (np.exp(-point) if is_scaled else 1)
        whole = np.rint(order)
        angle, by_k = np.pi * (order - whole), of_k(order, point, k)
        added = 2 * np.cos(angle) * k + chain(2 / np.pi * np.sin(angle), by_k)
        slope = np.where(is_negative, -slope - (1 - 2 * (whole % 2)) * added, slope)[()]
    return np.where(exists, slope, np.where((x == 0) & (v > 0), 0, np.nan))


def of_i(v: Array, x: Array, result: Array) -> Array:
    return _of_either_i(v, x, False)


def of_scaled_i(v: Array, x: Array, result: Array) -> Array:
    return _of_either_i(v, x, True)


def _nicholson(v: Array, x: Array, log_scale: Array) -> Pair:
    """Integrate `K0(2 * x * sinh(t)) * exp(2 * v * t - log_scale)`, and t times that, over t > 0.

    The nodes crowd towards zero, where K0 is infinite. Further out they are evenly spaced, at a
    fraction of the width of the integrand's peak or of its decay.
    """
    excess = np.maximum(v - x, 0)
    sharpness = np.maximum(x - v, 0) + np.cbrt(x) + (excess * (v + x)) ** 0.25
    width, peak = _coarse(1 / (1 + 0.75 * sharpness)), np.arccosh(1 + excess / x)
    total, moment, k, goes_on = 0.0 * x, 0.0 * x, -20, True
    while goes_on:
        s = 0.2 * k
        u = s - np.exp(-s)
        t, spacing = width * np.logaddexp(0, u), 0.2 * width * (1 + np.exp(-s)) / (1 + np.exp(-u))
        z = 2 * x * np.sinh(t)
        term = spacing * special.k0e(z) * np.exp(2 * v * t - z - log_scale)
        total, moment = total + term, moment + t * term
        k, goes_on = k + 1, bool(np.any((t < peak) | (term > NEGLIGIBLE * total)))
    return total, moment


def of_j_and_y(v: Array, x: Array) -> Pair:
    """Return the slopes of J and Y by their order.

    With `J + 1j * Y = M * exp(1j * theta)`, Nicholson's integrals give `M**2` and Watson's the
    slope of theta.
    """
    j, y = special.jv(v, np.real(x)), special.yv(v, np.real(x))
    exists, order, point = _admitted(v, x, np.isfinite(j) & np.isfinite(y))
    size = np.hypot(j, y)
    log_scale = np.floor(np.log(np.where(exists, size, 1)))
    scale = np.exp(log_scale) / size
    _, rising = _nicholson(order, point, log_scale)
    turning, falling = _nicholson(-order, point, log_scale)
    growth, turn = 4 / np.pi**2 * (rising - falling) * scale, -4 / np.pi * turning * scale
    by_j, by_y = j * (growth / size) - y / size * turn, y * (growth / size) + j / size * turn
    is_vanishing = (j == 0) & (v > 0)  # where Y overflows
    return np.where(exists, by_j, np.where(is_vanishing, 0, np.nan)), np.where(exists, by_y, np.nan)


def of_j(v: Array, x: Array, result: Array) -> Array:
    return of_j_and_y(v, x)[0]


def of_y(v: Array, x: Array, result: Array) -> Array:
    return of_j_and_y(v, x)[1]
