"""`scipy.stats`: smooth functions whose source takes a short cut at one value of a parameter.

Following that source would lose the slope by the parameter there, and near there it would cancel.
Each is defined again by one formula for all values.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial
from scipy import special, stats

from s2sad.rules.common import (
    Array,
    Axes,
    Option,
    as_array,
    cast,
    held,
    inexact,
    source_of,
    unsupported,
)
from s2sad.rules.directives import variation
from s2sad.rules.numpy.constants import members
from s2sad.rules.registry import F, Function, composite, constant, example
from s2sad.rules.samples import Sample, fraction, positive, real, signed
from s2sad.rules.scipy.distributions import LOG_ROOT_2_PI, ChiSquared
from s2sad.rules.scipy.special import log1p_over
from s2sad.runtime import chain

SMALL, DATA = Sample((3,), -0.2, 0.2, may_be_complex=False), real(positive(5))
INSIDE = np.array([0.2, 0.5, 0.7])  # the public methods hand these on in double precision


def replaces(distribution: Any, method: str, *sample: Any) -> Callable[[F], F]:
    """Define a private method of a distribution, if this version of SciPy gives it its own."""
    own = [vars(type(distribution))[method]] if method in vars(type(distribution)) else []
    return composite(*own, examples=[(distribution, *sample)])


@replaces(stats.skewnorm, "_pdf", INSIDE, SMALL)
def skewnorm_pdf(self: Any, x: Array, a: Array) -> Array:
    return 2 * np.exp(-0.5 * x * x - LOG_ROOT_2_PI) * special.ndtr(chain(a, x))


@replaces(stats.skewnorm, "_logpdf", INSIDE, SMALL)
def skewnorm_logpdf(self: Any, x: Array, a: Array) -> Array:
    return math.log(2) - 0.5 * x * x - LOG_ROOT_2_PI + special.log_ndtr(chain(a, x))


@replaces(stats.genpareto, "_logpdf", INSIDE, SMALL)
def genpareto_logpdf(self: Any, x: Array, c: Array) -> Array:
    return -chain(c + 1.0, log1p_over(c, x))


@replaces(stats.genpareto, "_logsf", INSIDE, SMALL)
def genpareto_logsf(self: Any, x: Array, c: Array) -> Array:
    return -log1p_over(c, x)


@replaces(stats.genpareto, "_munp", 3, Sample((3,), -0.9, -0.2, may_be_complex=False))
def genpareto_moment(self: Any, n: int, c: Array) -> Array:
    exists, moment = c * n < 1, np.float64(1)
    for k in range(1, int(n) + 1):
        moment = moment * k / (1 - k * np.where(exists, c, 0))
    return np.where(exists, moment, np.inf)


@replaces(stats.genpareto, "_get_support", INSIDE)
def genpareto_support(self: Any, c: Array) -> tuple[Array, Array]:
    return np.zeros(np.shape(c)), np.where(c < 0, -1 / np.where(c < 0, c, 1), np.inf)


@replaces(stats.tukeylambda, "_get_support", INSIDE)
def tukeylambda_support(self: Any, lam: Array) -> tuple[Array, Array]:
    end = np.where(lam > 0, 1 / np.where(lam > 0, lam, 1), np.inf)
    return -end, end


@replaces(stats.genextreme, "_get_support", INSIDE)
def genextreme_support(self: Any, c: Array) -> tuple[Array, Array]:
    pole = 1 / np.where(c == 0, 1, c)
    return np.where(c < 0, pole, -np.inf), np.where(c > 0, pole, np.inf)


@replaces(stats.genextreme, "_loglogcdf", INSIDE, SMALL)
def genextreme_loglogcdf(self: Any, x: Array, c: Array) -> Array:
    return log1p_over(c, -x)


@replaces(stats.genextreme, "_logpdf", INSIDE, SMALL)
def genextreme_logpdf(self: Any, x: Array, c: Array) -> Array:
    is_end = np.isinf(x) | (chain(c, x) == 1)
    log = log1p_over(c, -np.where(is_end, 0, x))
    at_end = np.where((c == 1) & (x == 1), 0, -np.inf)
    return np.where(is_end, at_end, (1.0 - c) * log - np.exp(log))


@replaces(stats.genextreme, "_ppf", INSIDE, SMALL)
def genextreme_ppf(self: Any, q: Array, c: Array) -> Array:
    return -special.boxcox(-np.log(q), c)


@replaces(stats.genextreme, "_isf", INSIDE, SMALL)
def genextreme_isf(self: Any, q: Array, c: Array) -> Array:
    return -special.boxcox(-np.log1p(-q), c)


def _gamma_series(n: int, degree: int = 36) -> Polynomial:
    """Return the Taylor polynomial of `gamma(1 + n * c)`, from that of its logarithm."""
    by_log = [-np.euler_gamma, *[(-1) ** k * special.zeta(k) for k in range(2, degree + 1)]]
    terms = [1.0]
    for k in range(1, degree + 1):
        terms.append(np.dot(by_log[:k], terms[::-1]) / k)
    return Polynomial(terms * float(n) ** np.arange(degree + 1))


def _gamma_moments(g1: Any, g2: Any, g3: Any, g4: Any) -> tuple[Any, ...]:
    """Return the mean and the central moments of a variable whose `1 - x` has these moments."""
    second, third = g2 - g1**2, -g3 + 3 * g1 * g2 - 2 * g1**3
    return 1 - g1, second, third, g4 - 4 * g1 * g3 + 6 * g1**2 * g2 - 3 * g1**4


# The moment of order n is that of `c * x` over `c ** n`. Each row is the series of one in c.
_SCALED = _gamma_moments(*map(_gamma_series, (1, 2, 3, 4)))
_EXTREME_SERIES = np.array([moment.coef[n + 1 : n + 34] for n, moment in enumerate(_SCALED)])


@replaces(stats.genextreme, "_stats", INSIDE)
def genextreme_stats(self: Any, c: Array) -> tuple[Array, ...]:
    c = cast(as_array(c), float)
    is_small = np.abs(c) < 0.08
    small, large = np.where(is_small, c, 0), np.where(is_small, 1, c)
    series = small[..., None] ** np.arange(33) @ np.transpose(_EXTREME_SERIES)
    gammas = [special.gamma(np.where(n * c < -1, np.nan, 1 + n * large)) for n in (1, 2, 3, 4)]
    mean, variance, third, fourth = [
        np.where(is_small, series[..., n], moment / large ** (n + 1))
        for n, moment in enumerate(_gamma_moments(*gammas))
    ]
    return mean, variance, third / variance**1.5, fourth / variance**2 - 3


@replaces(stats.kappa4, "_logcdf", INSIDE, SMALL, SMALL)
def kappa4_logcdf(self: Any, x: Array, h: Array, k: Array) -> Array:
    return log1p_over(h, -np.exp(log1p_over(k, -x)))


@replaces(stats.kappa4, "_logpdf", INSIDE, SMALL, SMALL)
def kappa4_logpdf(self: Any, x: Array, h: Array, k: Array) -> Array:
    return chain(1.0 - k, log1p_over(k, -x)) + chain(1.0 - h, kappa4_logcdf(self, x, h, k))


@replaces(stats.kappa4, "_ppf", INSIDE, SMALL, SMALL)
def kappa4_ppf(self: Any, q: Array, h: Array, k: Array) -> Array:
    return -special.boxcox(-special.boxcox(q, h), k)


@replaces(stats.kappa4, "_get_support", SMALL, SMALL)
def kappa4_support(self: Any, h: Array, k: Array) -> tuple[Array, Array]:
    pole = 1 / np.where(k == 0, 1, k)
    lowest = -special.boxcox(1 / np.where(h > 0, h, 1), k)
    return np.where(h > 0, lowest, np.where(k < 0, pole, -np.inf)), np.where(k > 0, pole, np.inf)


@replaces(stats.genlogistic, "_logpdf", INSIDE, real(positive()))
def genlogistic_logpdf(self: Any, x: Array, c: Array) -> Array:
    return np.log(c) + c * special.log_expit(x) + special.log_expit(-x)


def _gennorm_peak(beta: Array) -> Array:
    return 0.5 * special.rgamma(1 + 1 / beta)


@replaces(stats.gennorm, "_logpdf", INSIDE, real(positive()))
def gennorm_logpdf(self: Any, x: Array, beta: Array) -> Array:
    is_square = (x == 0) & (beta == 2)  # the kink of `abs` would hide its curvature
    power = np.where(is_square, np.where(is_square, x, 0) ** 2, np.abs(x) ** beta)
    return np.log(0.5 * beta) - special.gammaln(1 / beta) - power


@replaces(stats.gennorm, "_cdf", INSIDE, real(positive()))
def gennorm_cdf(self: Any, x: Array, beta: Array) -> Array:
    tail = 0.5 * special.gammaincc(1 / beta, np.abs(x) ** beta)
    return np.where(x == 0, 0.5 + chain(x, _gennorm_peak(beta)), np.where(x < 0, tail, 1 - tail))


@replaces(stats.gennorm, "_ppf", INSIDE, real(positive()))
def gennorm_ppf(self: Any, q: Array, beta: Array) -> Array:
    size = special.gammainccinv(1 / beta, 2 * np.minimum(q, 1 - q)) ** (1 / beta)
    return np.where(q == 0.5, (q - 0.5) / _gennorm_peak(beta), np.sign(q - 0.5) * size)


def _log1p_remainder(u: Array) -> Array:
    """Return `2 * (u - log1p(u)) / u**2`, for `abs(u)` up to a quarter."""
    total, k = 0 * u, 30
    while k > 1:
        total, k = 2 / k - u * total, k - 1
    return total


def _pearson3_logpdf(x: Array, skew: Array) -> Array:
    """The gamma density by Stirling's series. Its shape is `4 / skew**2`."""
    u, scale = skew * x / 2, LOG_ROOT_2_PI + skew**2 / 48 - skew**6 / 23040
    return -0.5 * x * x * _log1p_remainder(u) - np.log1p(u) - scale


def _pearson3_cdf(x: Array, skew: Array) -> Array:
    """Temme's uniform expansion of the incomplete gamma function."""
    z, half = x * np.sqrt(_log1p_remainder(skew * x / 2)), skew / 2
    eta = z * half
    first = -1 / 3 + eta * (1 / 12 + eta * (-2 / 135 + eta * (1 / 864 + eta / 2835)))
    second = -1 / 540 + eta * (-1 / 288 + eta / 378)
    correction = half * (first + half**2 * (second + half**2 * 25 / 6048))
    return special.ndtr(z) - np.exp(-0.5 * z * z - LOG_ROOT_2_PI) * correction


def _pearson3_ppf(q: Array, skew: Array) -> Array:
    """Newton's method, in the nearer tail. Its steps converge in their slopes too."""
    sign = np.where(q < 0.5, 1, -1)
    level, skew = np.where(q < 0.5, q, 1 - q), sign * skew
    z = special.ndtri(level)
    x, steps = z + skew / 6 * (z * z - 1), 0
    while steps < 5:
        miss = _pearson3_cdf(x, skew) - level
        x, steps = x - miss * np.exp(-_pearson3_logpdf(x, skew)), steps + 1
    return sign * x


def _register_pearson3(method: str, smooth: Function) -> None:
    """Register a method of the Pearson type III distribution.

    Near no skew, SciPy's source cancels or gives the normal. The slopes come from `smooth`.
    """
    function = getattr(type(stats.pearson3), method)
    source = source_of(function)

    @replaces(stats.pearson3, method, INSIDE, real(positive()))
    def definition(self: Any, x: Array, skew: Array) -> Array:
        is_near = (np.abs(skew) < 0.01) & np.isfinite(x) & (np.abs(chain(skew, x)) < 0.5)
        if not np.any(is_near):
            return source(self, x, skew)
        near = smooth(np.where(is_near, x, 0.5), np.where(is_near, skew, 0))
        value = held(function, self, x, skew) + variation(near)
        return np.where(is_near, value, source(self, x, np.where(is_near, 0, skew)))


_register_pearson3("_logpdf", _pearson3_logpdf)
_register_pearson3("_cdf", _pearson3_cdf)
_register_pearson3("_sf", lambda x, skew: _pearson3_cdf(-x, -skew))
_register_pearson3("_ppf", _pearson3_ppf)
constant(type(stats.pearson3)._rvs, fixed=True)


def _sides_of_triangle(x: Array, c: Array) -> tuple[Array, Array, Array]:
    """Return whether x is on the rising side, and how far up it is on that and on the other."""
    rises = (x < c) | (c == 1)
    return rises, x / np.where(rises, c, 1), (1 - x) / np.where(rises, 1, 1 - c)


@replaces(stats.triang, "_pdf", INSIDE, real(fraction()))
def triang_pdf(self: Any, x: Array, c: Array) -> Array:
    return 2 * np.where(*_sides_of_triangle(x, c))


@replaces(stats.triang, "_cdf", INSIDE, real(fraction()))
def triang_cdf(self: Any, x: Array, c: Array) -> Array:
    rises, left, right = _sides_of_triangle(x, c)
    return np.where(rises, x * left, (x * (2 - x) - c) / np.where(rises, 1, 1 - c))


_NONCENTRAL = type(stats.ncx2)
_NONCENTRAL_LOGPDF = source_of(_NONCENTRAL._logpdf)
# SciPy computes these in C, except that with no noncentrality it leaves that parameter out.
constant(*members(_NONCENTRAL, "_pdf _cdf _sf _ppf _isf"), fixed=True)


@replaces(stats.ncx2, "_logpdf", INSIDE, np.full(3, 2.5), real(positive(3)))
def ncx2_logpdf(self: Any, x: Array, df: Array, nc: Array) -> Array:
    is_small = nc * x < 1
    series = special.hyp0f1(df / 2, np.where(is_small, nc * x, 0) / 4)
    small = ChiSquared().logpdf(x, df) - nc / 2 + np.log(series)
    return np.where(is_small, small, _NONCENTRAL_LOGPDF(self, x, df, np.where(is_small, 1, nc)))


_FITTED_YEO_JOHNSON = source_of(stats.yeojohnson)


def _yeo_johnson(x: Array, power: Array) -> Array:
    is_negative = x < 0
    sign = 1 - 2 * np.astype(is_negative, x.dtype)
    return sign * special.boxcox1p(sign * x, sign * power + (1 - sign))


@composite(stats.yeojohnson, examples=[(real(signed(5)), real(signed())), (DATA, 0)])
def yeojohnson(x: Array, lmbda: Array = None) -> Any:
    if lmbda is None:
        return _FITTED_YEO_JOHNSON(x)
    return _yeo_johnson(as_array(inexact(as_array(x))), lmbda)


def _samples(data: Array, nan_policy: Option) -> Array:
    if nan_policy != "propagate":
        unsupported("a log-likelihood with this nan_policy")
    return as_array(inexact(as_array(data)))


@composite(stats.yeojohnson_llf, examples=[(real(signed()), real(signed(5, 2)))])
def yeojohnson_llf(
    lmb: Array,
    data: Array,
    *,
    axis: Axes = 0,
    nan_policy: Option = "propagate",
    keepdims: bool = False,
) -> Array:
    x = _samples(data, nan_policy)
    logs = np.where(x < 0, -np.log1p(-np.minimum(x, 0)), np.log1p(np.where(x < 0, 0, x)))
    spread = np.log(np.var(_yeo_johnson(x, lmb), axis, keepdims=keepdims))
    return np.size(x, axis) * ((lmb - 1) * np.mean(logs, axis, keepdims=keepdims) - 0.5 * spread)


def _leading(x: Array, power: Array, axis: Axes) -> Array:
    """Return the entry whose power is largest. Divided by it, none overflows."""
    return np.where(power < 0, np.min(x, axis, keepdims=True), np.max(x, axis, keepdims=True))


@composite(stats.boxcox_llf, examples=[(real(signed()), real(positive(5, 2)))])
def boxcox_llf(
    lmb: Array,
    data: Array,
    *,
    axis: Axes = 0,
    keepdims: bool = False,
    nan_policy: Option = "propagate",
) -> Array:
    x = _samples(data, nan_policy)
    scale = _leading(x, lmb, axis)
    spread = np.log(np.var(special.boxcox(x / scale, lmb), axis, keepdims=keepdims))
    logs = np.mean(lmb * np.log(x / scale) - np.log(x), axis, keepdims=keepdims)
    return np.size(x, axis) * (logs - 0.5 * spread)


_PMEAN = source_of(stats.pmean)


def _rarer_pmean(a: Array, p: float, **options: Option) -> Array:
    if isinstance(p, float) and abs(p) < 1e-6:
        unsupported("a power mean with these options, and an exponent near zero")
    return _PMEAN(a, p, **options)


@composite(
    stats.pmean,
    otherwise=_rarer_pmean,
    examples=[(DATA, real(signed())), example(DATA, 0, weights=DATA)],
)
def pmean(a: Array, p: float, *, axis: Axes = 0, weights: Array = None) -> Array:
    if isinstance(p, int) and p == 0:
        return stats.gmean(a, axis, weights=weights)
    x = as_array(inexact(as_array(a)))
    x = np.where(x < 0, np.nan, x)
    if abs(p) > 0.01:
        return np.average(x**p, axis, weights) ** (1 / p)
    mean = np.average(special.boxcox(x, p), axis, weights)
    return np.exp(cast(log1p_over(p, mean), mean.dtype))
