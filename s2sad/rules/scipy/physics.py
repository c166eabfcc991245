"""The part of `scipy.special` that solves differential equations: Bessel functions and kin."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from s2sad.rules.common import Array, Option, Pair, Reversed, as_operand, cast, conj
from s2sad.rules.registry import Function, composite, elementwise, frule, rrule
from s2sad.rules.samples import fraction, positive, real, signed
from s2sad.rules.scipy.special import FRACTION, ORDERED, POSITIVE, unknown_slope
from s2sad.runtime import chain

DEGREES = [(np.arange(4)[:, None], real(fraction(3)))]


def _register_bessel(
    general: Function, below: float, above: float, growth: int, *fixed: Any
) -> None:
    """The slope of order v is `below * f(v - 1) + above * f(v + 1)`, less any scaling's."""
    samples = [(real(positive(3)),)]

    def slope(v: Array, x: Array, result: Array) -> Array:
        plain = below * general(v - 1.0, x) + above * general(v + 1.0, x)
        if growth and np.iscomplexobj(x):
            return unknown_slope
        return plain - growth * np.sign(x) * result if growth else plain

    @elementwise(general, *fixed[2:], examples=[(2, *samples[0])])
    def of_any_order(v: Array, x: Array, *, result: Array) -> Pair:
        return unknown_slope, slope(v, x, result)

    @elementwise(fixed[0], examples=samples)
    def of_order_0(x: Array, *, result: Array) -> Array:
        plain = 2 * above * fixed[1](x)
        return plain - growth * np.sign(x) * result if growth else plain

    @elementwise(fixed[1], examples=samples)
    def of_order_1(x: Array, *, result: Array) -> Array:
        return slope(1, x, result)


_register_bessel(special.jv, 0.5, -0.5, 0, special.j0, special.j1)
_register_bessel(special.yv, 0.5, -0.5, 0, special.y0, special.y1, special.yn)
_register_bessel(special.iv, 0.5, 0.5, 0, special.i0, special.i1)
_register_bessel(special.kv, -0.5, -0.5, 0, special.k0, special.k1, special.kn)
_register_bessel(special.ive, 0.5, 0.5, 1, special.i0e, special.i1e)
_register_bessel(special.kve, -0.5, -0.5, -1, special.k0e, special.k1e)


def _register_hankel(function: Function) -> None:
    @elementwise(function, examples=ORDERED)
    def partials(v: Array, z: Array, *, result: Array) -> Pair:
        return unknown_slope, 0.5 * (function(v - 1.0, z) - function(v + 1.0, z))


_register_hankel(special.hankel1)
_register_hankel(special.hankel2)


def _register_spherical(function: Function, below: int, above: int) -> None:
    def slope(n: Array, z: Array) -> Array:
        lower, higher = function(_lower(n), z), function(n + 1, z)
        mean = (below * chain(n, lower) + above * (n + 1) * higher) / (2 * n + 1)
        return cast(mean, np.result_type(lower))

    def with_flag(n: Array, z: Array, derivative: bool = False) -> Array:
        n, z = as_operand(n), as_operand(z)
        return slope(n, z) if derivative else function(n, z)

    @elementwise(function, otherwise=with_flag, examples=[*DEGREES, (*DEGREES[0], True)])
    def partials(n: Array, z: Array, *, result: Array) -> Pair:
        return None, slope(n, z)


@elementwise(special.ellipk, examples=[*FRACTION, (0.0,)])
def ellipk(m: Array, *, result: Array) -> Array:
    return np.pi / 8 * special.hyp2f1(1.5, 1.5, 2, m)


@elementwise(special.ellipe, examples=[*FRACTION, (0.0,)])
def ellipe(m: Array, *, result: Array) -> Array:
    return -np.pi / 8 * special.hyp2f1(0.5, 1.5, 2, m)


@elementwise(special.ellipkm1, examples=FRACTION)
def ellipkm1(p: Array, *, result: Array) -> Array:
    return -ellipk(1 - p, result=result)


def _sine_integral(phi: Array, m: Array) -> Array:
    """Integrate `sin ** 2 / sqrt(1 - m * sin ** 2)`. For a small `m` the difference cancels."""
    s, c = np.sin(phi), np.cos(phi)
    second = (phi - s * c) / 2
    fourth = (3 * second - s**3 * c) / 4
    series = second + m * (fourth / 2 + m * (5 * fourth - s**5 * c) / 16)
    difference = special.ellipkinc(phi, m) - special.ellipeinc(phi, m)
    return np.where(np.abs(m) < 1e-4, series, difference / m)


AMPLITUDES = [(signed(3), fraction(2, 1)), (4.0, 0.0)]


@elementwise(special.ellipkinc, examples=AMPLITUDES)
def ellipkinc(phi: Array, m: Array, *, result: Array) -> Pair:
    slope = 1 / np.sqrt(1 - m * np.sin(phi) ** 2)
    rest = result - _sine_integral(phi, m) - np.sin(phi) * np.cos(phi) * slope
    return slope, rest / (2 * (1 - m))


@elementwise(special.ellipeinc, examples=AMPLITUDES)
def ellipeinc(phi: Array, m: Array, *, result: Array) -> Pair:
    return np.sqrt(1 - m * np.sin(phi) ** 2), -0.5 * _sine_integral(phi, m)


def amplitude(u: Array, m: Array) -> Array:
    return special.ellipj(u, m)[3]


@elementwise(amplitude, examples=AMPLITUDES[:1])
def amplitude_slopes(u: Array, m: Array, *, result: Array) -> Pair:
    by_phi, by_m = ellipkinc(result, m, result=u)  # it is that function's inverse
    return 1 / by_phi, -by_m / by_phi


@composite(special.ellipj, examples=AMPLITUDES[:1])
def ellipj(u: Array, m: Array, /) -> tuple[Array, ...]:
    phi = amplitude(u, m)
    return np.sin(phi), np.cos(phi), cast(np.sqrt(1 - m * np.sin(phi) ** 2), phi.dtype), phi


@elementwise(special.hyp0f1, examples=[(2, signed(3))])
def hyp0f1(b: Array, x: Array, *, result: Array) -> Pair:
    return unknown_slope, special.hyp0f1(b + 1, x) / b


@elementwise(special.hyperu, examples=[(1, 3, positive(3))])
def hyperu(a: Array, b: Array, x: Array, *, result: Array) -> tuple[Array, ...]:
    return unknown_slope, unknown_slope, -a * special.hyperu(a + 1, b + 1, x)


@elementwise(special.spence, examples=[*POSITIVE, (1.0,)])
def spence(z: Array, *, result: Array) -> Array:
    return -1 / special.exprel(np.log(z)) if not np.iscomplexobj(z) else np.log(z) / (1 - z)


@elementwise(special.struve, examples=ORDERED)
def struve(v: Array, x: Array, *, result: Array) -> Pair:
    power = (0.5 * x) ** v * special.rgamma(v + 1.5) / np.sqrt(np.pi)
    return unknown_slope, 0.5 * (special.struve(v - 1, x) - special.struve(v + 1, x) + power)


@elementwise(special.exp1, examples=POSITIVE)
def exp1(x: Array, *, result: Array) -> Array:
    return -np.exp(-x) / x


@elementwise(special.expi, examples=POSITIVE)
def expi(x: Array, *, result: Array) -> Array:
    return np.exp(x) / x


@elementwise(special.expn, examples=ORDERED)
def expn(n: Array, x: Array, *, result: Array) -> Pair:
    return None, np.where(n == 0, -result * (1 + 1 / x), -special.expn(np.maximum(n, 1) - 1, x))


@elementwise(special.lambertw, examples=[*POSITIVE, (0.0,), (-0.2, -1)])
def lambertw(z: Array, *options: Option, result: Array) -> Any:
    slope = 1 / (z + np.exp(result))
    return (slope, *[None for _ in options]) if options else slope


@elementwise(special.hyp2f1, examples=[(1, 2, 4, fraction(3))])
def hyp2f1(a: Array, b: Array, c: Array, x: Array, *, result: Array) -> tuple[Array, ...]:
    by_x = a * b / c * special.hyp2f1(a + 1, b + 1, c + 1, x)
    return unknown_slope, unknown_slope, unknown_slope, by_x


@elementwise(special.hyp1f1, examples=[(1, 3, signed(3))])
def hyp1f1(a: Array, b: Array, x: Array, *, result: Array) -> tuple[Array, ...]:
    return unknown_slope, unknown_slope, a / b * special.hyp1f1(a + 1, b + 1, x)


def _lower(n: Array) -> Array:
    return n - (n > 0) * 1


@elementwise(special.eval_gegenbauer, examples=[(3, 2, fraction(3))])
def gegenbauer(n: Array, alpha: Array, x: Array, *, result: Array) -> tuple[Array, ...]:
    by_x = 2 * alpha * special.eval_gegenbauer(n - 1, alpha + 1, x) * (n != 0)
    return unknown_slope, unknown_slope, by_x


@elementwise(special.eval_legendre, examples=DEGREES)
def legendre(n: Array, x: Array, *, result: Array) -> Pair:
    degree = np.maximum(n, -n - 1)  # the two give the same polynomial
    return unknown_slope, special.eval_gegenbauer(degree - 1, 1.5, x) * (degree != 0)


@elementwise(special.eval_chebyt, examples=DEGREES)
def chebyt(n: Array, x: Array, *, result: Array) -> Pair:
    return unknown_slope, n * special.eval_chebyu(n - 1, x)


@elementwise(special.eval_chebyu, examples=DEGREES)
def chebyu(n: Array, x: Array, *, result: Array) -> Pair:
    return unknown_slope, 2 * np.sign(n + 1) * special.eval_gegenbauer(np.abs(n + 1) - 2, 2, x)


@elementwise(special.eval_hermite, examples=DEGREES)
def hermite(n: Array, x: Array, *, result: Array) -> Pair:
    return None, 2 * n * special.eval_hermite(_lower(n), x)


@elementwise(special.eval_hermitenorm, examples=DEGREES)
def hermitenorm(n: Array, x: Array, *, result: Array) -> Pair:
    return None, n * special.eval_hermitenorm(_lower(n), x)


@elementwise(special.eval_genlaguerre, examples=[(3, 1, signed(3))])
def genlaguerre(n: Array, alpha: Array, x: Array, *, result: Array) -> tuple[Array, ...]:
    return unknown_slope, unknown_slope, -special.eval_genlaguerre(n - 1, alpha + 1, x)


@elementwise(special.eval_laguerre, examples=DEGREES)
def laguerre(n: Array, x: Array, *, result: Array) -> Pair:
    return unknown_slope, -special.eval_genlaguerre(n - 1, 1, x)


_register_spherical(special.spherical_jn, 1, -1)
_register_spherical(special.spherical_yn, 1, -1)
_register_spherical(special.spherical_in, 1, 1)
_register_spherical(special.spherical_kn, -1, -1)


@elementwise(special.eval_jacobi, examples=[(3, 1, 2, fraction(3))])
def jacobi(n: Array, alpha: Array, beta: Array, x: Array, *, result: Array) -> tuple[Array, ...]:
    lower = special.eval_jacobi(n - 1, alpha + 1, beta + 1, x)
    by_x = np.where(n == 0, 0, 0.5 * (n + alpha + beta + 1) * lower)
    return unknown_slope, unknown_slope, unknown_slope, by_x


@elementwise(
    special.lpmv, examples=[(m, np.arange(2, 5)[:, None], fraction(2)) for m in (-1, 0, 2)]
)
def lpmv(m: Array, v: Array, x: Array, *, result: Array) -> tuple[Array, ...]:
    by_x = ((v - m + 1) * special.lpmv(m, v + 1, x) - (v + 1) * x * result) / (x * x - 1)
    return None, unknown_slope, by_x


def _register_several(function: Function, slopes: Function) -> None:
    """Register a ufunc of one argument and several results, from `slopes(x, *results)`."""

    @frule(function)
    def forward(x: Array, d_x: Array, /) -> tuple[Any, Any]:
        results = function(x)
        return results, tuple([chain(slope, d_x) for slope in slopes(x, *results)])

    @rrule(function, examples=POSITIVE)
    def reverse(x: Array, /) -> Reversed:
        results = function(x)

        def pullback(seeds: tuple[Array, ...]) -> tuple[Array]:
            return (sum([chain(conj(slope), d) for slope, d in zip(slopes(x, *results), seeds)]),)

        return results, pullback


_register_several(special.airy, lambda x, ai, aip, bi, bip: (aip, x * ai, bip, x * bi))
_register_several(
    special.shichi, lambda x, *_: (np.where(x == 0, 1, np.sinh(x) / x), np.cosh(x) / x)
)
_register_several(special.sici, lambda x, si, ci: (np.sinc(x / np.pi), np.cos(x) / x))
_register_several(
    special.fresnel, lambda x, s, c: (np.sin(np.pi / 2 * x * x), np.cos(np.pi / 2 * x * x))
)
