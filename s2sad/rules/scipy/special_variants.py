"""The functions of `scipy.special` that are others in disguise, or nearly so."""

from __future__ import annotations

import math

import numpy as np
from scipy import special

from s2sad.rules.common import Array, Pair
from s2sad.rules.registry import elementwise, special_function
from s2sad.rules.samples import positive
from s2sad.rules.scipy.gammas import TWO
from s2sad.rules.scipy.special import ANY, POSITIVE, odd_factorial_series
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
    return chain(y, np.power(x, y - 1.0)), chain(np.power(x, y), np.log(x))


@elementwise(special.wrightomega, examples=ANY)
def wrightomega(z: Array, *, result: Array) -> Array:
    return result / (1 + result)


@special_function(
    special.voigt_profile, examples=[(*POSITIVE[0], *[positive()] * 2), (0.5, 1.0, 0.1)]
)
def voigt_profile(x: Array, sigma: Array, gamma: Array, *, result: Array) -> tuple[Array, ...]:
    """It is the real part of a function of `x + 1j * gamma` that obeys the heat equation."""
    z = x + 1j * gamma
    u, height = z / sigma, 1 / (sigma * math.sqrt(2 * math.pi))
    w = special.wofz(u / math.sqrt(2)) * height
    first = (1j / np.pi - z * w) / sigma**2
    second = -(w + z * first) / sigma**2
    is_narrow = np.abs(z) > 10 * sigma  # there these cancel
    if np.any(is_narrow):
        t = (sigma / z) ** 2
        series, slope = odd_factorial_series(t)
        bell = np.where(gamma < sigma, np.exp(-0.5 * u * u) * height / sigma**2, 0)
        far = -1j / np.pi / z / z
        first = np.where(is_narrow, far * series - chain(z, bell), first)[()]
        curve = -2 * far / z * (series + t * slope) + chain(u * u - 1, bell)
        second = np.where(is_narrow, curve, second)[()]
    return np.real(first), sigma * np.real(second), -np.imag(first)
