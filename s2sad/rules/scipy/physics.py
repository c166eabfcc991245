"""The part of `scipy.special` that solves differential equations: Bessel functions and kin."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from s2sad.rules.common import Array, Option, Pair, Reversed, conj
from s2sad.rules.registry import Function, elementwise, frule, rrule
from s2sad.rules.samples import fraction, positive, real, signed
from s2sad.rules.scipy.special import FRACTION, ORDERED, POSITIVE, unknown_slope
from s2sad.runtime import chain


def _register_bessel(
    general: Function, below: float, above: float, growth: int, *fixed: Any
) -> None:
    """The slope of order v is `below * f(v - 1) + above * f(v + 1)`, less any scaling's."""
    samples = [(real(positive(3)),)]

    def slope(v: Array, x: Array, result: Array) -> Array:
        plain = below * general(v - 1.0, x) + above * general(v + 1.0, x)
        if growth and np.iscomplexobj(x):
            return unknown_slope()
        return plain - growth * np.sign(x) * result if growth else plain

    @elementwise(general, *fixed[2:], examples=[(2, *samples[0])])
    def of_any_order(v: Array, x: Array, *, result: Array) -> Pair:
        return unknown_slope(), slope(v, x, result)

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


@elementwise(special.ellipk, examples=[*FRACTION, (0.0,)])
def ellipk(m: Array, *, result: Array) -> Array:
    return np.pi / 8 * special.hyp2f1(1.5, 1.5, 2, m)


@elementwise(special.ellipe, examples=[*FRACTION, (0.0,)])
def ellipe(m: Array, *, result: Array) -> Array:
    return -np.pi / 8 * special.hyp2f1(0.5, 1.5, 2, m)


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
    return unknown_slope(), unknown_slope(), unknown_slope(), by_x


@elementwise(special.hyp1f1, examples=[(1, 3, signed(3))])
def hyp1f1(a: Array, b: Array, x: Array, *, result: Array) -> tuple[Array, ...]:
    return unknown_slope(), unknown_slope(), a / b * special.hyp1f1(a + 1, b + 1, x)


DEGREES = [(np.arange(4)[:, None], real(fraction(3)))]


def _lower(n: Array) -> Array:
    return n - (n > 0) * 1


@elementwise(special.eval_gegenbauer, examples=[(3, 2, fraction(3))])
def gegenbauer(n: Array, alpha: Array, x: Array, *, result: Array) -> tuple[Array, ...]:
    by_x = 2 * alpha * special.eval_gegenbauer(n - 1, alpha + 1, x) * (n != 0)
    return unknown_slope(), unknown_slope(), by_x


@elementwise(special.eval_legendre, examples=DEGREES)
def legendre(n: Array, x: Array, *, result: Array) -> Pair:
    degree = np.maximum(n, -n - 1)  # the two give the same polynomial
    return unknown_slope(), special.eval_gegenbauer(degree - 1, 1.5, x) * (degree != 0)


@elementwise(special.eval_chebyt, examples=DEGREES)
def chebyt(n: Array, x: Array, *, result: Array) -> Pair:
    return unknown_slope(), n * special.eval_chebyu(n - 1, x)


@elementwise(special.eval_chebyu, examples=DEGREES)
def chebyu(n: Array, x: Array, *, result: Array) -> Pair:
    return unknown_slope(), 2 * np.sign(n + 1) * special.eval_gegenbauer(np.abs(n + 1) - 2, 2, x)


@elementwise(special.eval_hermite, examples=DEGREES)
def hermite(n: Array, x: Array, *, result: Array) -> Pair:
    return None, 2 * n * special.eval_hermite(_lower(n), x)


@elementwise(special.eval_hermitenorm, examples=DEGREES)
def hermitenorm(n: Array, x: Array, *, result: Array) -> Pair:
    return None, n * special.eval_hermitenorm(_lower(n), x)


@elementwise(special.eval_genlaguerre, examples=[(3, 1, signed(3))])
def genlaguerre(n: Array, alpha: Array, x: Array, *, result: Array) -> tuple[Array, ...]:
    return unknown_slope(), unknown_slope(), -special.eval_genlaguerre(n - 1, alpha + 1, x)


@elementwise(special.eval_laguerre, examples=DEGREES)
def laguerre(n: Array, x: Array, *, result: Array) -> Pair:
    return unknown_slope(), -special.eval_genlaguerre(n - 1, 1, x)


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
_register_several(special.sici, lambda x, si, ci: (np.sinc(x / np.pi), np.cos(x) / x))
_register_several(
    special.fresnel, lambda x, s, c: (np.sin(np.pi / 2 * x * x), np.cos(np.pi / 2 * x * x))
)
