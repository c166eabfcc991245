"""The hypergeometric functions of `scipy.special`, and the polynomials that are cases of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from s2sad.rules.common import Array, Pair
from s2sad.rules.registry import special_function
from s2sad.rules.samples import fraction, positive, real, signed
from s2sad.rules.scipy.expansions import Dual, floating, power_series, unknown_slope
from s2sad.runtime import chain

DEGREES = [(np.arange(4)[:, None], real(fraction(3)))]
PARAMETER = real(positive())


def _series(upper: Sequence[Dual], lower: Dual, x: Array) -> Dual:
    """Sum a hypergeometric series. Refuse it if it overflows, or if six of its digits cancel."""

    def ratio(n: int) -> Dual:
        factor: Dual = (lower + n).inverse() * (x / (n + 1))
        for parameter in upper:
            factor = factor * (parameter + n)
        return factor

    if np.iscomplexobj(x):
        unknown_slope()
    total, bulk = power_series(ratio, 2 - lower.value)
    if np.any((bulk > 1e6 * (np.abs(total.value) + np.abs(total.slope))) | np.isinf(bulk)):
        unknown_slope()
    return total


def _complement_where(condition: Array, b: Dual, c: Dual) -> Dual:
    """Return `c - b` where the condition holds, and `b` elsewhere."""
    other = c - b
    return Dual(
        *[np.where(condition, *each) for each in [(other.value, b.value), (other.slope, b.slope)]]
    )


@special_function(special.hyp0f1, examples=[(PARAMETER, real(signed(3))), (2, signed(3))])
def hyp0f1(b: Array, x: Array, *, result: Array) -> Pair:
    b = floating(b)
    return lambda: _series((), Dual(b, 1), x).slope, special.hyp0f1(b + 1, x) / b


@special_function(
    special.hyp1f1, examples=[(PARAMETER, PARAMETER, real(signed(3))), (1, 3, signed(3))]
)
def hyp1f1(a: Array, b: Array, x: Array, *, result: Array) -> tuple[Any, ...]:
    def along(d_a: int, d_b: int) -> Array:
        """Kummer's transformation keeps the terms from alternating."""
        flips, lower = np.real(x) < 0, Dual(b, d_b)
        upper = _complement_where(flips, Dual(a, d_a), lower)
        return np.exp(np.where(flips, x, 0)) * _series([upper], lower, np.where(flips, -x, x)).slope

    a, b = floating(a), floating(b)
    return lambda: along(1, 0), lambda: along(0, 1), a / b * special.hyp1f1(a + 1, b + 1, x)


@special_function(
    special.hyp2f1,
    examples=[(*[PARAMETER] * 3, real(fraction(3))), (1, 2, 4, fraction(3)), (0.5, 1.2, 2.5, -3.0)],
)
def hyp2f1(a: Array, b: Array, c: Array, x: Array, *, result: Array) -> tuple[Any, ...]:
    def along(d_a: int, d_b: int, d_c: int) -> Array:
        """Pfaff's transformation brings a negative argument to between 0 and 1."""
        flips, lower = np.real(x) < 0, Dual(c, d_c)
        left, upper = np.where(flips, x, 0), _complement_where(flips, Dual(b, d_b), lower)
        z = x / np.where(flips, x - 1, 1)
        if np.any(np.abs(z) > 0.999):
            unknown_slope()
        total = _series([Dual(a, d_a), upper], lower, z)
        return (1 - left) ** -a * (total.slope - d_a * np.log1p(-left) * total.value)

    a, b, c = floating(a), floating(b), floating(c)
    by_x = a * b / c * special.hyp2f1(a + 1, b + 1, c + 1, x)
    return lambda: along(1, 0, 0), lambda: along(0, 1, 0), lambda: along(0, 0, 1), by_x


@special_function(special.hyperu, examples=[(1, 3, positive(3))])
def hyperu(a: Array, b: Array, x: Array, *, result: Array) -> tuple[Any, ...]:
    return unknown_slope, unknown_slope, chain(-floating(a), special.hyperu(a + 1, b + 1, x))


def one_less(n: Array) -> Array:
    """Return the degree before, or zero."""
    return n - (n > 0) * 1


@special_function(special.eval_gegenbauer, examples=[(3, 2, fraction(3))])
def gegenbauer(n: Array, alpha: Array, x: Array, *, result: Array) -> tuple[Array, ...]:
    by_x = 2 * alpha * special.eval_gegenbauer(n - 1, alpha + 1, x) * (n != 0)
    return unknown_slope, unknown_slope, by_x


@special_function(special.eval_legendre, examples=DEGREES)
def legendre(n: Array, x: Array, *, result: Array) -> Pair:
    degree = np.maximum(n, -n - 1)  # the two give the same polynomial
    return unknown_slope, special.eval_gegenbauer(degree - 1, 1.5, x) * (degree != 0)


@special_function(special.eval_chebyt, examples=DEGREES)
def chebyt(n: Array, x: Array, *, result: Array) -> Pair:
    return unknown_slope, n * special.eval_chebyu(n - 1, x)


@special_function(special.eval_chebyu, examples=DEGREES)
def chebyu(n: Array, x: Array, *, result: Array) -> Pair:
    return unknown_slope, 2 * np.sign(n + 1) * special.eval_gegenbauer(np.abs(n + 1) - 2, 2, x)


@special_function(special.eval_hermite, examples=DEGREES)
def hermite(n: Array, x: Array, *, result: Array) -> Pair:
    return None, 2 * n * special.eval_hermite(one_less(n), x)


@special_function(special.eval_hermitenorm, examples=DEGREES)
def hermitenorm(n: Array, x: Array, *, result: Array) -> Pair:
    return None, n * special.eval_hermitenorm(one_less(n), x)


@special_function(special.eval_genlaguerre, examples=[(3, 1, signed(3))])
def genlaguerre(n: Array, alpha: Array, x: Array, *, result: Array) -> tuple[Array, ...]:
    return unknown_slope, unknown_slope, -special.eval_genlaguerre(n - 1, alpha + 1, x)


@special_function(special.eval_laguerre, examples=DEGREES)
def laguerre(n: Array, x: Array, *, result: Array) -> Pair:
    return unknown_slope, -special.eval_genlaguerre(n - 1, 1, x)


@special_function(special.eval_jacobi, examples=[(3, 1, 2, fraction(3))])
def jacobi(n: Array, alpha: Array, beta: Array, x: Array, *, result: Array) -> tuple[Array, ...]:
    lower = special.eval_jacobi(n - 1, alpha + 1, beta + 1, x)
    by_x = np.where(n == 0, 0, 0.5 * (n + alpha + beta + 1) * lower)
    return unknown_slope, unknown_slope, unknown_slope, by_x


def _legendre_slope_near_one(m: Array, v: Array, x: Array) -> Array:
    """Return the slope of an associated Legendre function near 1.

    The function is a multiple of `(1 - x**2) ** (abs(m) / 2)` times a hypergeometric series.
    """
    k, square, z = np.abs(m), (1 - x) * (1 + x), (1 - x) / 2
    scale = np.where(m > 0, (1 - 2 * (k % 2)) * special.poch(v - k + 1, 2 * k), 1)
    a, b, c = k - v, k + v + 1, k + 1
    by_power = -chain(k * x * special.hyp2f1(a, b, c, z), square ** (k / 2 - 1))
    by_series = -0.5 * a * b / c * special.hyp2f1(a + 1, b + 1, c + 1, z) * square ** (k / 2)
    return chain(scale * 0.5**k * special.rgamma(c), by_power + by_series)


@special_function(
    special.lpmv, examples=[(m, np.arange(2, 5)[:, None], fraction(2)) for m in (-1, 0, 2)]
)
def lpmv(m: Array, v: Array, x: Array, *, result: Array) -> tuple[Any, ...]:
    """The recurrence cancels at 1 and, for a whole degree, at -1, where parity gives the slope."""
    m, v = floating(m), floating(v)
    by_x = ((v - m + 1) * special.lpmv(m, v + 1, x) - (v + 1) * x * result) / (x * x - 1)
    is_mirrored = (x < 0) & (v % 1 == 0) & (np.maximum(v, -v - 1) >= np.abs(m))
    near = np.where(is_mirrored, -x, x)
    is_near = (1 - near) * (2 + v * v) < 1
    sign = np.where(is_mirrored, 2 * ((np.maximum(v, -v - 1) + m) % 2) - 1, 1)
    at_end = sign * _legendre_slope_near_one(m, v, np.where(is_near, near, 0.5))
    return None, unknown_slope, np.where(is_near, at_end, by_x)
