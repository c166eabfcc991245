"""The standard forms of common distributions: no location, and unit scale."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from s2sad.rules.common import Array
from s2sad.rules.scipy.incomplete import beta_density, gamma_density, student_log_density

LOG_ROOT_2_PI = 0.5 * math.log(2 * math.pi)


class Distribution:
    """A density and a distribution function, and the other functions that follow from them.

    Each takes a point within the support, then the shape parameters.
    """

    low, high, within = -math.inf, math.inf, 0.0
    logpdf: Any
    cdf: Any
    ppf: Any

    def allows(self, *shapes: Array) -> Array:
        return math.prod([shape > 0 for shape in shapes]) > 0

    def pdf(self, x: Array, *shapes: Array) -> Array:
        return np.exp(self.logpdf(x, *shapes))

    def sf(self, x: Array, *shapes: Array) -> Array:
        return self.cdf(-x, *shapes)

    def logcdf(self, x: Array, *shapes: Array) -> Array:
        return np.log(self.cdf(x, *shapes))

    def logsf(self, x: Array, *shapes: Array) -> Array:
        return np.log(self.sf(x, *shapes))

    def isf(self, q: Array, *shapes: Array) -> Array:
        return -self.ppf(q, *shapes)


class Positive(Distribution):
    """A distribution with a lower bound. Not being symmetric, it gives its own `sf` and `isf`."""

    low, within = 0.0, 0.5


class Normal(Distribution):
    def logpdf(self, x: Array) -> Array:
        return -0.5 * x**2 - LOG_ROOT_2_PI

    def cdf(self, x: Array) -> Array:
        return special.ndtr(x)

    def logcdf(self, x: Array, *shapes: Array) -> Array:
        return special.log_ndtr(x)

    def logsf(self, x: Array, *shapes: Array) -> Array:
        return special.log_ndtr(-x)

    def ppf(self, q: Array) -> Array:
        return special.ndtri(q)


class Student(Distribution):
    def logpdf(self, x: Array, df: Array) -> Array:
        return student_log_density(df, x)

    def cdf(self, x: Array, df: Array) -> Array:
        return special.stdtr(df, x)

    def ppf(self, q: Array, df: Array) -> Array:
        return special.stdtrit(df, q)


class Laplace(Distribution):
    def logpdf(self, x: Array) -> Array:
        return -np.abs(x) - math.log(2)

    def cdf(self, x: Array) -> Array:
        tail = 0.5 * np.exp(np.where(x > 0, -x, x))
        return np.where(x > 0, 1 - tail, tail)

    def ppf(self, q: Array) -> Array:
        return np.where(q > 0.5, -np.log(2 * (1 - q)), np.log(2 * q))


class Cauchy(Distribution):
    def logpdf(self, x: Array) -> Array:
        return -np.log1p(x**2) - math.log(math.pi)

    def cdf(self, x: Array) -> Array:
        return np.arctan2(1, -x) / math.pi

    def ppf(self, q: Array) -> Array:
        """Each form keeps its angle small, where the tangent is accurate."""
        is_central = np.abs(q - 0.5) < 0.25
        tangent = np.tan(math.pi * (q - np.where(is_central, 0.5, np.rint(q))))
        return np.where(is_central, tangent, -1 / np.where(is_central, 1, tangent))


class Logistic(Distribution):
    def logpdf(self, x: Array) -> Array:
        return special.log_expit(x) + special.log_expit(-x)

    def cdf(self, x: Array) -> Array:
        return special.expit(x)

    def logcdf(self, x: Array, *shapes: Array) -> Array:
        return special.log_expit(x)

    def logsf(self, x: Array, *shapes: Array) -> Array:
        return special.log_expit(-x)

    def ppf(self, q: Array) -> Array:
        return special.logit(q)


class HalfNormal(Positive):
    def logpdf(self, x: Array) -> Array:
        return -0.5 * x**2 + 0.5 * math.log(2 / math.pi)

    def cdf(self, x: Array) -> Array:
        return special.erf(x / math.sqrt(2))

    def sf(self, x: Array, *shapes: Array) -> Array:
        return 2 * special.ndtr(-x)

    def logcdf(self, x: Array, *shapes: Array) -> Array:
        return _log_probability(self.cdf(x), self.sf(x))

    def logsf(self, x: Array, *shapes: Array) -> Array:
        return _log_probability(self.sf(x), self.cdf(x))

    def ppf(self, q: Array) -> Array:
        return special.ndtri((1 + q) / 2)

    def isf(self, q: Array, *shapes: Array) -> Array:
        return 0.0 - special.ndtri(q / 2)


class HalfCauchy(HalfNormal):
    def logpdf(self, x: Array) -> Array:
        return math.log(2 / math.pi) - np.log1p(x**2)

    def cdf(self, x: Array) -> Array:
        return 2 / math.pi * np.arctan(x)

    def sf(self, x: Array, *shapes: Array) -> Array:
        return 2 / math.pi * np.arctan2(1, x)

    def ppf(self, q: Array) -> Array:
        return np.tan(math.pi / 2 * q)

    def isf(self, q: Array, *shapes: Array) -> Array:
        tangent = np.tan(math.pi / 2 * np.where(q > 0.5, 1 - q, q))  # of the smaller angle
        return np.where(q > 0.5, tangent, 1 / np.where(q > 0.5, 1, tangent))


def _log_probability(p: Array, rest: Array) -> Array:
    """Return the logarithm of a probability. Near one, it comes from `rest`, which is `1 - p`."""
    small = np.log(np.where((p < 0.5) & (p > 0), p, 1))
    return np.where(
        p == 0, -np.inf, np.where(p < 0.5, small, np.log1p(-np.where(p < 0.5, 0, rest)))
    )


class Gamma(Positive):
    def logpdf(self, x: Array, a: Array) -> Array:
        return special.xlogy(a - 1.0, x) - x - special.gammaln(a)

    def cdf(self, x: Array, a: Array) -> Array:
        return special.gammainc(a, x)

    def sf(self, x: Array, *shapes: Array) -> Array:
        return special.gammaincc(shapes[0], x)

    def ppf(self, q: Array, a: Array) -> Array:
        return special.gammaincinv(a, q)

    def isf(self, q: Array, *shapes: Array) -> Array:
        return special.gammainccinv(shapes[0], q)


class ChiSquared(Positive):
    def logpdf(self, x: Array, df: Array) -> Array:
        return special.xlogy(df / 2 - 1, x / 2) - x / 2 - special.gammaln(df / 2) - math.log(2)

    def cdf(self, x: Array, df: Array) -> Array:
        return special.gammainc(df / 2, x / 2)

    def sf(self, x: Array, *shapes: Array) -> Array:
        return special.gammaincc(shapes[0] / 2, x / 2)

    def ppf(self, q: Array, df: Array) -> Array:
        return 2 * special.gammaincinv(df / 2, q)

    def isf(self, q: Array, *shapes: Array) -> Array:
        return 2 * special.gammainccinv(shapes[0] / 2, q)


class Weibull(Positive):
    """Weibull's distribution or, with no shape, the exponential one."""

    def logpdf(self, x: Array, c: Array = 1) -> Array:
        return np.log(c) + special.xlogy(c - 1, x) - x**c

    def cdf(self, x: Array, c: Array = 1) -> Array:
        return -np.expm1(-(x**c))

    def logsf(self, x: Array, *shapes: Array) -> Array:
        return -(x ** shapes[0]) if shapes else -x

    def sf(self, x: Array, *shapes: Array) -> Array:
        return np.exp(self.logsf(x, *shapes))

    def ppf(self, q: Array, c: Array = 1) -> Array:
        return (-np.log1p(-q)) ** (1 / c)

    def isf(self, q: Array, *shapes: Array) -> Array:
        log = 0.0 - np.log(q)
        return log ** (1 / shapes[0]) if shapes else log


class LogNormal(Positive):
    def logpdf(self, x: Array, s: Array) -> Array:
        log = np.log(np.where(x > 0, x, 1))
        return np.where(x > 0, -0.5 * (log / s) ** 2 - log - np.log(s) - LOG_ROOT_2_PI, -np.inf)

    def cdf(self, x: Array, s: Array) -> Array:
        return special.ndtr(np.log(x) / s)

    def sf(self, x: Array, *shapes: Array) -> Array:
        return special.ndtr(-np.log(x) / shapes[0])

    def ppf(self, q: Array, s: Array) -> Array:
        return np.exp(s * special.ndtri(q))

    def isf(self, q: Array, *shapes: Array) -> Array:
        return np.exp(-shapes[0] * special.ndtri(q))


class Beta(Positive):
    high = 1.0

    def logpdf(self, x: Array, a: Array, b: Array) -> Array:
        return special.xlogy(a - 1.0, x) + special.xlog1py(b - 1.0, -x) - special.betaln(a, b)

    def cdf(self, x: Array, a: Array, b: Array) -> Array:
        return special.betainc(a, b, x)

    def sf(self, x: Array, *shapes: Array) -> Array:
        return special.betaincc(shapes[0], shapes[1], x)

    def ppf(self, q: Array, a: Array, b: Array) -> Array:
        return special.betaincinv(a, b, q)

    def isf(self, q: Array, *shapes: Array) -> Array:
        return special.betainccinv(shapes[0], shapes[1], q)


class Uniform(Positive):
    high = 1.0

    def logpdf(self, x: Array) -> Array:
        return 0 * x

    def cdf(self, x: Array) -> Array:
        return x

    def sf(self, x: Array, *shapes: Array) -> Array:
        return 1 - x

    def ppf(self, q: Array) -> Array:
        return q

    def isf(self, q: Array, *shapes: Array) -> Array:
        return 1 - q


class Poisson(Positive):
    """Poisson's distribution. As for any discrete one, `pdf` is the mass at a whole number.

    It is not taken from its logarithm, which would lose the slope of a mass that is zero.
    """

    within = 0.0

    def allows(self, *shapes: Array) -> Array:
        return shapes[0] >= 0

    def logpdf(self, k: Array, mu: Array) -> Array:
        return special.xlogy(k, mu) - special.gammaln(k + 1) - mu

    def pdf(self, x: Array, *shapes: Array) -> Array:
        return gamma_density(x + 1, shapes[0])

    def cdf(self, k: Array, mu: Array) -> Array:
        return special.gammaincc(k + 1, mu)

    def sf(self, x: Array, *shapes: Array) -> Array:
        return special.gammainc(x + 1, shapes[0])


def _trials_and_chance(shapes: tuple[Array, ...]) -> tuple[Array, ...]:
    return shapes if len(shapes) > 1 else (1, *shapes)


class Binomial(Positive):
    """The binomial distribution or, with one shape, Bernoulli's."""

    within = 0.0

    def allows(self, *shapes: Array) -> Array:
        n, p = _trials_and_chance(shapes)
        return (p >= 0) & (p <= 1) & (n >= 0) & (n % 1 == 0)

    def logpdf(self, k: Array, *shapes: Array) -> Array:
        n, p = _trials_and_chance(shapes)
        rest = np.maximum(n - k, 0)
        ways = special.gammaln(n + 1) - special.gammaln(k + 1) - special.gammaln(rest + 1)
        return np.where(k > n, -np.inf, ways + special.xlogy(k, p) + special.xlog1py(rest, -p))

    def pdf(self, x: Array, *shapes: Array) -> Array:
        n, p = _trials_and_chance(shapes)
        mass = beta_density(x + 1, np.maximum(n - x, 0) + 1, p, 1 - p) / (n + 1)
        return np.where(x > n, 0, mass)

    def cdf(self, k: Array, *shapes: Array) -> Array:
        n, p = _trials_and_chance(shapes)
        return np.where(k < n, special.betainc(np.maximum(n - k, 1), k + 1, 1 - p), 1)

    def sf(self, x: Array, *shapes: Array) -> Array:
        n, p = _trials_and_chance(shapes)
        return np.where(x < n, special.betainc(x + 1, np.maximum(n - x, 1), p), 0)


class NegativeBinomial(Positive):
    within = 0.0

    def allows(self, *shapes: Array) -> Array:
        return (shapes[0] > 0) & (shapes[1] > 0) & (shapes[1] <= 1)

    def logpdf(self, k: Array, n: Array, p: Array) -> Array:
        ways = special.gammaln(n + k) - special.gammaln(k + 1) - special.gammaln(n)
        return ways + n * np.log(p) + special.xlog1py(k, -p)

    def pdf(self, x: Array, *shapes: Array) -> Array:
        n, p = shapes
        return p * beta_density(n, x + 1, p, 1 - p) / (n + x)

    def cdf(self, k: Array, n: Array, p: Array) -> Array:
        return special.betainc(n, k + 1, p)

    def sf(self, x: Array, *shapes: Array) -> Array:
        return special.betainc(x + 1, shapes[0], 1 - shapes[1])


BY_NAME: dict[str, Distribution] = {
    "norm": Normal(),
    "t": Student(),
    "laplace": Laplace(),
    "cauchy": Cauchy(),
    "logistic": Logistic(),
    "halfnorm": HalfNormal(),
    "halfcauchy": HalfCauchy(),
    "gamma": Gamma(),
    "chi2": ChiSquared(),
    "expon": Weibull(),
    "weibull_min": Weibull(),
    "lognorm": LogNormal(),
    "beta": Beta(),
    "uniform": Uniform(),
    "poisson": Poisson(),
    "binom": Binomial(),
    "bernoulli": Binomial(),
    "nbinom": NegativeBinomial(),
}
