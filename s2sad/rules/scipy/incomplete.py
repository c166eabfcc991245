"""The incomplete gamma and beta functions, their inverses, and the distributions made of them.

A slope by a shape is found as a multiple of the density, which an inverse divides by. So neither
underflows in the tails.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from s2sad.rules.common import Array, Pair
from s2sad.rules.registry import special_function
from s2sad.rules.samples import fraction, positive, real, signed
from s2sad.rules.scipy.expansions import Dual, continued_fraction, floating, power_series
from s2sad.rules.scipy.gammas import TWO, digamma_difference
from s2sad.runtime import chain

FAR = 1e300  # stands in for infinity, where the formulas would subtract it from itself
Partials = tuple[Any, ...]


def gamma_density(a: Array, x: Array) -> Array:
    """Return the density of the gamma distribution.

    For a large shape the logarithm's terms cancel, so Stirling's series takes them out.
    """
    a, x = floating(a), np.minimum(x, FAR)
    plain = special.xlogy(a - 1, x) - x - special.gammaln(a)
    is_tall = (a > 1e3) & (np.abs(x - a) < 0.5 * a)
    if np.any(is_tall):
        tall = np.maximum(a, 1)
        excess = np.where(is_tall, x - a, 0) / tall
        scale = 0.5 * np.log(2 * np.pi * tall) + (1 / 12 - 1 / (360 * tall * tall)) / tall
        plain = np.where(is_tall, (a - 1) * np.log1p(excess) - (x - a) - scale, plain)[()]
    density = np.exp(plain)
    is_edge = (x == 0) | (a == 0)  # the logarithm is infinite there, and would hide the slope
    if np.any(is_edge):
        direct = np.where(is_edge, x, 1) ** (a - 1) * np.exp(-x) * special.rgamma(a)
        density = np.where(is_edge, direct, density)[()]
    return density


def _gamma_by_shape(a: Array, x: Array) -> Array:
    """Return the slope of `gammainc` by `a`, over `gamma_density(a + 1, x)`.

    Below the mean it is that density times a series. Above it, `gammaincc` is `a` times that
    density times Legendre's continued fraction.
    """
    shape, x = Dual(a, 1), np.minimum(x, FAR)
    is_low, by_density = x < a + 4, np.log(x) - special.digamma(a + 1)
    low, high = np.where(is_low, x, 0), np.where(is_low, FAR, x)
    series = power_series(lambda n: (shape + (n + 1)).inverse() * low)[0]
    first = -shape + high + 1
    upper = shape * continued_fraction(first, lambda n: ((shape - n) * n, first + 2 * n))
    by_lower = series.slope + series.value * by_density
    return np.where(is_low, by_lower, -(upper.slope + upper.value * by_density))


def _gamma_slopes(a: Array, x: Array, by_a: Array, by_x: Array) -> Pair:
    """Return the slopes of `gammainc`, times these factors."""
    return (
        lambda: by_a * chain(gamma_density(a + 1, x), _gamma_by_shape(a, x)),
        lambda: by_x * gamma_density(a, x),
    )


def _gamma_quantile_slopes(a: Array, x: Array, by_p: float) -> Pair:
    return lambda: -chain(x / a, _gamma_by_shape(a, x)), lambda: by_p / gamma_density(a, x)


def beta_density(a: Array, b: Array, x: Array, y: Array) -> Array:
    """Return the density of the beta distribution.

    `y` is `1 - x`. As a ratio of gamma densities this is accurate for large shapes too.
    """
    n = floating(a) + b
    return n * gamma_density(a, n * x) * gamma_density(b, n * y) / gamma_density(n, n)


def _log_of(x: Array, complement: Array) -> Array:
    return np.where(x < 0.5, np.log(x), np.log1p(-complement))


def _beta_by_shape(a: Array, b: Array, x: Array, y: Array, d_a: float, d_b: float) -> Array:
    """Return the slope of `betainc` along `(d_a, d_b)`, over `x * y` times the density.

    The function is that product over `a` times the continued fraction of DiDonato and Morris.
    Above the mean, it is one less the same with the two sides swapped.
    """
    swaps = (b + 1) * x > (a + 1) * y
    p = Dual(np.where(swaps, b, floating(a)), np.where(swaps, d_b, d_a))
    q = Dual(np.where(swaps, a, floating(b)), np.where(swaps, d_a, d_b))
    x, y = np.where(swaps, y, x), np.where(swaps, x, y)
    both, lead = p + q, p * y - q * x + 1

    def terms(m: int) -> tuple[Dual, Dual]:
        """Return the numerator numbered m, less its factor `p + m - 1`, and the denominator."""
        below = (p + (2 * m - 1)).inverse()
        part = (q - m) * below * (m * x)
        rest = (p + m) / (p + (2 * m + 1)) * (lead + m * (1 + y))
        return part * ((both + (m - 1)) * below * x), part + rest + m

    def later_terms(n: int) -> tuple[Dual, Dual]:
        numerator, denominator = terms(n + 1)
        return numerator * (p + n), denominator

    numerator, denominator = terms(1)
    whole = lead / (p + 1) + numerator * continued_fraction(denominator, later_terms)
    by_p = _log_of(x, y) + digamma_difference(p.value + 1, both.value, q.value - 1)
    by_q = _log_of(y, x) + digamma_difference(q.value, both.value, p.value)
    by_log = chain(p.slope, by_p) + chain(q.slope, by_q) - whole.slope / whole.value
    return np.where(swaps, -by_log, by_log) / (p.value * whole.value)


def _beta_kernel(a: Array, b: Array, x: Array, y: Array) -> Array:
    """Return `x * y` times the density, which is finite at both ends."""
    n = floating(a) + b
    return a / n * (b / (n + 1)) * beta_density(a + 1, b + 1, x, y)


def _beta_slopes(a: Array, b: Array, x: Array, sign: float) -> Partials:
    def by_shape(d_a: float, d_b: float) -> Array:
        return chain(_beta_kernel(a, b, x, 1 - x), _beta_by_shape(a, b, x, 1 - x, d_a, d_b))

    return (
        lambda: by_shape(sign, 0.0),
        lambda: by_shape(0.0, sign),
        lambda: sign * beta_density(a, b, x, 1 - x),
    )


def _beta_quantile_slopes(a: Array, b: Array, x: Array, sign: float) -> Partials:
    return (
        lambda: -chain(x * (1 - x), _beta_by_shape(a, b, x, 1 - x, 1.0, 0.0)),
        lambda: -chain(x * (1 - x), _beta_by_shape(a, b, x, 1 - x, 0.0, 1.0)),
        lambda: sign / beta_density(a, b, x, 1 - x),
    )


GAMMAS = [(real(positive(2, 1)), real(positive(3))), (1.5, 9.0), (40.0, 38.0), (0.3, 1.31)]
QUANTILES = [(positive(3), fraction(3))]
BETAS = [(positive(2, 1), positive(), fraction(3)), (2, 3, fraction(3))]


@special_function(special.gammainc, examples=GAMMAS)
def gammainc(a: Array, x: Array, *, result: Array) -> Pair:
    return _gamma_slopes(a, x, 1, 1)


@special_function(special.gammaincc, examples=GAMMAS)
def gammaincc(a: Array, x: Array, *, result: Array) -> Pair:
    return _gamma_slopes(a, x, -1, -1)


@special_function(special.gammaincinv, examples=QUANTILES)
def gammaincinv(a: Array, p: Array, *, result: Array) -> Pair:
    return _gamma_quantile_slopes(a, result, 1)


@special_function(special.gammainccinv, examples=QUANTILES)
def gammainccinv(a: Array, p: Array, *, result: Array) -> Pair:
    return _gamma_quantile_slopes(a, result, -1)


@special_function(special.chdtr, examples=TWO)
def chdtr(df: Array, x: Array, *, result: Array) -> Pair:
    return _gamma_slopes(df / 2, x / 2, 0.5, 0.5)


@special_function(special.chdtrc, examples=TWO)
def chdtrc(df: Array, x: Array, *, result: Array) -> Pair:
    return _gamma_slopes(df / 2, x / 2, -0.5, -0.5)


@special_function(special.chdtri, examples=QUANTILES)
def chdtri(df: Array, p: Array, *, result: Array) -> Pair:
    return _gamma_quantile_slopes(df / 2, result / 2, -2)


def _scaled_gamma_slopes(rate: Array, shape: Array, x: Array, sign: float) -> Partials:
    by_shape, density = _gamma_slopes(shape, rate * x, sign, sign)
    return lambda: chain(x, density()), by_shape, lambda: rate * density()


@special_function(special.gdtr, examples=[(positive(), *TWO[0])])
def gdtr(rate: Array, shape: Array, x: Array, *, result: Array) -> Partials:
    return _scaled_gamma_slopes(rate, shape, x, 1)


@special_function(special.gdtrc, examples=[(positive(), *TWO[0])])
def gdtrc(rate: Array, shape: Array, x: Array, *, result: Array) -> Partials:
    return _scaled_gamma_slopes(rate, shape, x, -1)


@special_function(special.pdtr, examples=[(2, positive(3))])
def pdtr(k: Array, mean: Array, *, result: Array) -> Pair:
    return None, -gamma_density(np.floor(k) + 1.0, mean)


@special_function(special.pdtrc, examples=[(2, positive(3))])
def pdtrc(k: Array, mean: Array, *, result: Array) -> Pair:
    return None, gamma_density(np.floor(k) + 1.0, mean)


@special_function(special.betainc, examples=BETAS)
def betainc(a: Array, b: Array, x: Array, *, result: Array) -> Partials:
    return _beta_slopes(a, b, x, 1.0)


@special_function(special.betaincc, examples=BETAS)
def betaincc(a: Array, b: Array, x: Array, *, result: Array) -> Partials:
    return _beta_slopes(a, b, x, -1.0)


@special_function(special.betaincinv, examples=BETAS)
def betaincinv(a: Array, b: Array, p: Array, *, result: Array) -> Partials:
    return _beta_quantile_slopes(a, b, result, 1)


@special_function(special.betainccinv, examples=BETAS)
def betainccinv(a: Array, b: Array, p: Array, *, result: Array) -> Partials:
    return _beta_quantile_slopes(a, b, result, -1)


def _shares(odds: Array) -> Pair:
    """Return the two probabilities that have these odds."""
    odds = np.minimum(odds, FAR)
    return odds / (1 + odds), 1 / (1 + odds)


def _fisher_by_freedom(m: Array, n: Array, x: Array, d_m: float, d_n: float) -> Array:
    """Return the slope of `fdtr` along `(d_m, d_n)`, over `x` times its density."""
    by_shapes = _beta_by_shape(m / 2, n / 2, *_shares(m * x / n), d_m / 2, d_n / 2)
    return by_shapes + (d_m / m - d_n / n)


def _fisher_density(m: Array, n: Array, x: Array) -> Array:
    share, rest = _shares(m * x / n)
    return beta_density(m / 2, n / 2, share, rest) * rest * rest * m / n


def _fisher_slopes(m: Array, n: Array, x: Array, sign: float) -> Partials:
    def by_freedom(d_m: float, d_n: float) -> Array:
        kernel = np.where(x < np.inf, _beta_kernel(m / 2, n / 2, *_shares(m * x / n)), 0)
        return chain(kernel, _fisher_by_freedom(m, n, x, d_m, d_n))

    return (
        lambda: by_freedom(sign, 0.0),
        lambda: by_freedom(0.0, sign),
        lambda: sign * _fisher_density(m, n, x),
    )


@special_function(special.fdtr, examples=[(positive(), 4.5, positive(3))])
def fdtr(m: Array, n: Array, x: Array, *, result: Array) -> Partials:
    return _fisher_slopes(m, n, x, 1.0)


@special_function(special.fdtrc, examples=[(positive(), 4.5, positive(3))])
def fdtrc(m: Array, n: Array, x: Array, *, result: Array) -> Partials:
    return _fisher_slopes(m, n, x, -1.0)


@special_function(special.fdtri, examples=[(3.5, positive(), fraction(3))])
def fdtri(m: Array, n: Array, p: Array, *, result: Array) -> Partials:
    return (
        lambda: -chain(result, _fisher_by_freedom(m, n, result, 1.0, 0.0)),
        lambda: -chain(result, _fisher_by_freedom(m, n, result, 0.0, 1.0)),
        lambda: 1 / _fisher_density(m, n, result),
    )


def student_log_density(df: Array, t: Array) -> Array:
    df = np.minimum(floating(df), 1e30)  # from there on it is the normal distribution
    scale = np.log(special.poch(0.5 * df, 0.5) / np.sqrt(np.pi * df))
    return scale - (df + 1) / 2 * np.log1p(t * t / df)


def _student_by_freedom(df: Array, t: Array) -> Array:
    """Return the slope of `stdtr` by `df`, over its density. The square of `t` is Fisher's F."""
    slope = 0.5 * t * _fisher_by_freedom(1, np.minimum(df, 1e30), t * t, 0.0, 1.0)
    return np.where(df < 1e30, slope, 0)


@special_function(special.stdtr, examples=[(positive(), signed(3)), (2, positive(3))])
def stdtr(df: Array, t: Array, *, result: Array) -> Pair:
    density = np.exp(student_log_density(df, t))
    return lambda: chain(density, _student_by_freedom(df, t)), density


@special_function(special.stdtrit, examples=[(positive(), fraction(3)), (3, fraction(3))])
def stdtrit(df: Array, p: Array, *, result: Array) -> Pair:
    return lambda: -_student_by_freedom(df, result), np.exp(-student_log_density(df, result))
