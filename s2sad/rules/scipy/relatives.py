"""The functions of `scipy.special` that are others in disguise, or nearly so."""

from __future__ import annotations

import math

import numpy as np
from scipy import special

from s2sad.rules.common import Array, Pair
from s2sad.rules.registry import elementwise
from s2sad.rules.samples import fraction, positive
from s2sad.rules.scipy.special import (
    ANY,
    POSITIVE,
    TWO,
    betainc,
    gammainc,
    gammainccinv,
    unknown_slope,
)
from s2sad.runtime import chain

DEGREE = math.pi / 180


@elementwise(special.sindg, examples=ANY)
def sindg(x: Array, *, result: Array) -> Array:
    return DEGREE * special.cosdg(x)


@elementwise(special.cosdg, examples=ANY)
def cosdg(x: Array, *, result: Array) -> Array:
    return -DEGREE * special.sindg(x)


@elementwise(special.tandg, examples=ANY)
def tandg(x: Array, *, result: Array) -> Array:
    return DEGREE * (1 + result * result)


@elementwise(special.cosm1, examples=ANY)
def cosm1(x: Array, *, result: Array) -> Array:
    return -np.sin(x)


@elementwise(special.exp10, examples=ANY)
def exp10(x: Array, *, result: Array) -> Array:
    return math.log(10) * result


@elementwise(special.powm1, examples=TWO)
def powm1(x: Array, y: Array, *, result: Array) -> Pair:
    return chain(y, np.power(x, y - 1.0)), chain(result + 1, np.log(x))


@elementwise(special.wrightomega, examples=ANY)
def wrightomega(z: Array, *, result: Array) -> Array:
    return result / (1 + result)


@elementwise(special.chdtr, examples=TWO)
def chdtr(df: Array, x: Array, *, result: Array) -> Pair:
    by_a, by_x = gammainc(df / 2, x / 2, result=result)
    return by_a / 2, by_x / 2


@elementwise(special.chdtrc, examples=TWO)
def chdtrc(df: Array, x: Array, *, result: Array) -> Pair:
    by_df, by_x = chdtr(df, x, result=result)
    return -by_df, -by_x


@elementwise(special.chdtri, examples=[(positive(3), fraction(3))])
def chdtri(df: Array, p: Array, *, result: Array) -> Pair:
    by_a, by_p = gammainccinv(df / 2, p, result=result / 2)
    return by_a, 2 * by_p


@elementwise(special.gdtr, examples=[(positive(), *TWO[0])])
def gdtr(rate: Array, shape: Array, x: Array, *, result: Array) -> tuple[Array, ...]:
    by_shape, density = gammainc(shape, rate * x, result=result)
    return x * density, by_shape, rate * density


@elementwise(special.pdtr, examples=[(2, positive(3))])
def pdtr(k: Array, mean: Array, *, result: Array) -> Pair:
    count = np.floor(k)
    return None, -np.exp(special.xlogy(count, mean) - mean - special.gammaln(count + 1))


@elementwise(special.pdtrc, examples=[(2, positive(3))])
def pdtrc(k: Array, mean: Array, *, result: Array) -> Pair:
    return None, -pdtr(k, mean, result=result)[1]


@elementwise(special.fdtr, examples=[(3, 4, positive(3))])
def fdtr(m: Array, n: Array, x: Array, *, result: Array) -> tuple[Array, ...]:
    density = betainc(m / 2, n / 2, m * x / (m * x + n), result=result)[2]
    return unknown_slope, unknown_slope, density * m * n / (m * x + n) ** 2


@elementwise(special.fdtrc, examples=[(3, 4, positive(3))])
def fdtrc(m: Array, n: Array, x: Array, *, result: Array) -> tuple[Array, ...]:
    return unknown_slope, unknown_slope, -fdtr(m, n, x, result=result)[2]


@elementwise(special.fdtri, examples=[(3, 4, fraction(3))])
def fdtri(m: Array, n: Array, p: Array, *, result: Array) -> tuple[Array, ...]:
    return unknown_slope, unknown_slope, 1 / fdtr(m, n, result, result=p)[2]


@elementwise(special.voigt_profile, examples=[(*POSITIVE[0], *[positive()] * 2), (0.5, 1.0, 0.1)])
def voigt_profile(x: Array, sigma: Array, gamma: Array, *, result: Array) -> tuple[Array, ...]:
    """It is the real part of a function of `x + 1j * gamma` that obeys the heat equation."""
    z = x + 1j * gamma
    w = special.wofz(z / (sigma * math.sqrt(2))) / (sigma * math.sqrt(2 * math.pi))
    is_narrow = np.abs(z) > 50 * sigma  # there the differences cancel, and a series takes over
    t = sigma * sigma / (z * z)
    first = -1j / (np.pi * z * z) * (1 + 3 * t * (1 + 5 * t * (1 + 7 * t * (1 + 9 * t))))
    second = 1j / (np.pi * z**3) * (2 + 3 * t * (4 + 5 * t * (6 + 7 * t * (8 + 90 * t))))
    first = np.where(is_narrow, first, (1j / np.pi - z * w) / sigma**2)
    second = np.where(is_narrow, second, -(w + z * first) / sigma**2)
    return np.real(first), sigma * np.real(second), -np.imag(first)
