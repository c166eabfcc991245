"""The Bessel functions of `scipy.special`, and their kin."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from s2sad.rules.common import Array, Pair, as_operand, cast
from s2sad.rules.registry import Function, special_function
from s2sad.rules.samples import positive, real, signed
from s2sad.rules.scipy import orders
from s2sad.rules.scipy.expansions import floating, unknown_slope
from s2sad.rules.scipy.hypergeometric import DEGREES, one_less
from s2sad.runtime import chain

SAMPLES, ORDERED = [(real(positive(3)),)], [(2, positive(3))]
ANY_ORDER = [(real(signed(2, 1)), *SAMPLES[0]), *ORDERED]


def _less_growth(plain: Array, growth: int, v: Array, x: Array, result: Array) -> Array:
    """Return the slope of a function that is scaled by `exp(-growth * abs(x))`.

    Far out, the two terms cancel. There the function is `x ** -0.5` times Hankel's series.
    """
    if not growth:
        return plain
    if np.iscomplexobj(x):
        return plain + result
    slope, size = plain - growth * np.sign(x) * result, np.abs(x)
    is_far = size > 100 * (1 + v * v)
    if np.any(is_far):
        term, total, weighted = 1.0, 1.0, 0.5
        for k in (1, 2, 3, 4, 5, 6, 7, 8, 9):
            term = term * (growth * ((k - 0.5) ** 2 - v * v) / (2 * k) / size)
            total, weighted = total + term, weighted + (k + 0.5) * term
        slope = np.where(is_far, -result / x * weighted / total, slope)[()]
    return slope


def _register_bessel(
    general: Function, by_order: Function, below: float, above: float, growth: int, *fixed: Any
) -> None:
    """Register a family of Bessel functions.

    The slope of order v is `below * f(v - 1) + above * f(v + 1)`, less any scaling's. `fixed` are
    the functions of order 0 and 1, and perhaps one that takes whole orders.
    """

    def slope(v: Array, x: Array, result: Array) -> Array:
        if growth > 0 and np.iscomplexobj(x):  # this scaling is not holomorphic
            unknown_slope()
        plain = below * general(v - 1.0, x) + above * general(v + 1.0, x)
        return _less_growth(plain, growth, floating(v), x, result)

    @special_function(general, examples=ANY_ORDER[:1] if growth > 0 else ANY_ORDER)
    def of_any_order(v: Array, x: Array, *, result: Array) -> Pair:
        return lambda: by_order(v, x, result), lambda: slope(v, x, result)

    @special_function(fixed[0], examples=SAMPLES)
    def of_order_0(x: Array, *, result: Array) -> Array:
        return _less_growth(2 * above * fixed[1](x), growth, 0, x, result)

    @special_function(fixed[1], examples=SAMPLES)
    def of_order_1(x: Array, *, result: Array) -> Array:
        return slope(1, x, result)

    @special_function(*fixed[2:], examples=[(2, *SAMPLES[0])])
    def of_whole_order(n: Array, x: Array, *, result: Array) -> Pair:
        return None, slope(np.trunc(floating(n)), x, result)


_register_bessel(special.jv, orders.of_j, 0.5, -0.5, 0, special.j0, special.j1)
_register_bessel(special.yv, orders.of_y, 0.5, -0.5, 0, special.y0, special.y1, special.yn)
_register_bessel(special.iv, orders.of_i, 0.5, 0.5, 0, special.i0, special.i1)
_register_bessel(special.kv, orders.of_k, -0.5, -0.5, 0, special.k0, special.k1, special.kn)
_register_bessel(special.ive, orders.of_scaled_i, 0.5, 0.5, 1, special.i0e, special.i1e)
_register_bessel(special.kve, orders.of_k, -0.5, -0.5, -1, special.k0e, special.k1e)


def _register_hankel(function: Function, unit: complex) -> None:
    @special_function(function, examples=ANY_ORDER)
    def partials(v: Array, z: Array, *, result: Array) -> Pair:
        def by_order() -> Array:
            by_j, by_y = orders.of_j_and_y(v, z)
            return by_j + unit * by_y

        return by_order, 0.5 * (function(v - 1.0, z) - function(v + 1.0, z))


_register_hankel(special.hankel1, 1j)
_register_hankel(special.hankel2, -1j)


def _register_spherical(function: Function, below: int, above: int) -> None:
    def slope(n: Array, z: Array) -> Array:
        lower, higher = function(one_less(n), z), function(n + 1, z)
        mean = (below * chain(n, lower) + above * (n + 1) * higher) / (2 * n + 1)
        return cast(mean, np.result_type(lower))

    def with_flag(n: Array, z: Array, derivative: bool = False) -> Array:
        n, z = as_operand(n), as_operand(z)
        return slope(n, z) if derivative else function(n, z)

    @special_function(function, otherwise=with_flag, examples=[*DEGREES, (*DEGREES[0], True)])
    def partials(n: Array, z: Array, *, result: Array) -> Pair:
        return None, slope(n, z)


_register_spherical(special.spherical_jn, 1, -1)
_register_spherical(special.spherical_yn, 1, -1)
_register_spherical(special.spherical_in, 1, 1)
_register_spherical(special.spherical_kn, -1, -1)


@special_function(special.struve, examples=ORDERED)
def struve(v: Array, x: Array, *, result: Array) -> Pair:
    """Near zero the recurrence cancels, so the power series takes over."""
    v, series = floating(v), 0.0
    power = (0.5 * x) ** v * special.rgamma(v + 1.5) / np.sqrt(np.pi)
    recurrence = 0.5 * (special.struve(v - 1, x) - special.struve(v + 1, x) + power)
    for k in (0, 1, 2, 3, 4):
        factor = (-1) ** k * (k + 0.5 * (v + 1)) / math.gamma(k + 1.5) * special.rgamma(k + v + 1.5)
        series = series + chain(factor, (0.5 * x) ** (2 * k + v))
    return unknown_slope, np.where(np.abs(x) < 0.1, series, recurrence)
