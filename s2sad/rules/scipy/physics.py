"""The part of `scipy.special` that physics uses: elliptic and exponential integrals, and kin."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from s2sad.rules.common import Array, Option, Pair, Reversed, cast, conj
from s2sad.rules.registry import Function, composite, elementwise, frule, rrule, special_function
from s2sad.rules.samples import fraction, positive, signed
from s2sad.rules.scipy import bessel, hypergeometric  # noqa: F401 - their rules load with these
from s2sad.rules.scipy.special import FRACTION, POSITIVE, log1p_over
from s2sad.runtime import chain


def _first_kind_slope(m: Array, rest: Array, k: Array) -> Array:
    """Return the slope of the complete elliptic integral of the first kind.

    `rest` is `1 - m`. Near zero the closed form cancels, so a series takes over.
    """
    is_small = np.abs(m) < 0.1
    series = np.pi / 8 * special.hyp2f1(1.5, 1.5, 2, np.where(is_small, m, 0))
    e = special.ellipe(np.minimum(m, 1 - 2**-53))  # its slope is infinite where m rounds to 1
    return np.where(is_small, series, (e / rest - k) / (2 * m))


@special_function(special.ellipk, examples=[*FRACTION, (0.0,)])
def ellipk(m: Array, *, result: Array) -> Array:
    return _first_kind_slope(m, 1 - m, result)


@special_function(special.ellipkm1, examples=FRACTION)
def ellipkm1(p: Array, *, result: Array) -> Array:
    return -_first_kind_slope(1 - p, p, result)


@special_function(special.ellipe, examples=[*FRACTION, (0.0,)])
def ellipe(m: Array, *, result: Array) -> Array:
    is_small = np.abs(m) < 0.1
    series = -np.pi / 8 * special.hyp2f1(0.5, 1.5, 2, np.where(is_small, m, 0))
    return np.where(is_small, series, (result - special.ellipk(m)) / (2 * m))


def _carlson(x: Array, y: Array, z: Array) -> Array:
    """Return Carlson's integral RD. Each duplication brings the three arguments nearer."""
    x, y, z = np.broadcast_arrays(x, y, z)
    x, y, z, total, weight = 1.0 * x, 1.0 * y, 1.0 * z, 0.0 * z, 1.0
    while weight > 4.0**-24:
        a, b, c = np.sqrt(x), np.sqrt(y), np.sqrt(z)
        shift = a * b + b * c + c * a
        total, weight = total + 3 * weight / (c * (z + shift)), weight / 4
        x, y, z = (x + shift) / 4, (y + shift) / 4, (z + shift) / 4
    return total + weight * ((x + y + 3 * z) / 5) ** -1.5


def _by_parameter(phi: Array, m: Array, is_first_kind: bool) -> Array:
    """Integrate `sin**2 / 2` over the first or third power of `sqrt(1 - m * sin**2)`."""

    def from_zero(sine: Array, cosine_squared: Array) -> Array:
        rest = cosine_squared + (1 - m) * sine * sine
        others = (1.0, rest) if is_first_kind else (rest, 1.0)
        return sine**3 / 6 * _carlson(cosine_squared, *others)

    turns = np.rint(phi / np.pi)
    part = (1 - 2 * (turns % 2)) * from_zero(np.sin(phi), np.cos(phi) ** 2)
    return part + np.where(turns == 0, 0, 2 * turns * from_zero(1.0, 0.0))


def _delta(phi: Array, m: Array) -> Array:
    return np.sqrt(np.cos(phi) ** 2 + (1 - m) * np.sin(phi) ** 2)


AMPLITUDES = [(signed(3), fraction(2, 1)), (4.0, 0.0)]


@special_function(special.ellipkinc, examples=AMPLITUDES)
def ellipkinc(phi: Array, m: Array, *, result: Array) -> Pair:
    return 1 / _delta(phi, m), lambda: _by_parameter(phi, m, True)


@special_function(special.ellipeinc, examples=AMPLITUDES)
def ellipeinc(phi: Array, m: Array, *, result: Array) -> Pair:
    return _delta(phi, m), lambda: -_by_parameter(phi, m, False)


def amplitude(u: Array, m: Array) -> Array:
    return special.ellipj(u, m)[3]


@special_function(amplitude, examples=AMPLITUDES[:1])
def amplitude_slopes(u: Array, m: Array, *, result: Array) -> Pair:
    delta = _delta(result, m)  # it is the inverse of `ellipkinc`
    return delta, lambda: -delta * _by_parameter(result, m, True)


@composite(special.ellipj, examples=AMPLITUDES[:1])
def ellipj(u: Array, m: Array, /) -> tuple[Array, ...]:
    phi = amplitude(u, m)
    return np.sin(phi), np.cos(phi), cast(_delta(phi, m), phi.dtype), phi


@special_function(special.spence, examples=[*POSITIVE, (1.0,)])
def spence(z: Array, *, result: Array) -> Array:
    return np.where(np.abs(z - 1) < 0.5, -log1p_over(z - 1, 1.0), np.log(z) / (1 - z))


@elementwise(special.exp1, examples=POSITIVE)
def exp1(x: Array, *, result: Array) -> Array:
    return -np.exp(-x) / x


@elementwise(special.expi, examples=POSITIVE)
def expi(x: Array, *, result: Array) -> Array:
    return np.exp(x) / x


@elementwise(special.expn, examples=[(2, positive(3))])
def expn(n: Array, x: Array, *, result: Array) -> Pair:
    return None, np.where(n < 1, -result * (1 + 1 / x), -special.expn(np.maximum(n, 1) - 1, x))


@special_function(special.lambertw, examples=[*POSITIVE, (0.0,), (-0.2, -1)])
def lambertw(z: Array, *options: Option, result: Array) -> Any:
    slope = 1 / (z + np.exp(result))
    return (slope, *[None for _ in options]) if options else slope


def _sinh_over(x: Array) -> Array:
    t = x * x
    return np.where(np.abs(x) < 0.01, 1 + t / 6 * (1 + t / 20 * (1 + t / 42)), np.sinh(x) / x)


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
_register_several(special.shichi, lambda x, *_: (_sinh_over(x), np.cosh(x) / x))
_register_several(special.sici, lambda x, si, ci: (np.sinc(x / np.pi), np.cos(x) / x))
_register_several(
    special.fresnel, lambda x, s, c: (np.sin(np.pi / 2 * x * x), np.cos(np.pi / 2 * x * x))
)
