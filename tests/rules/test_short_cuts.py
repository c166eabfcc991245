"""Smooth functions at the values for which a rule, or SciPy, might take a short cut."""

import statistics

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from scipy.spatial import distance

import s2sad

SAMPLE = np.array([1.0, -2.0, 0.5, 0.8])


@pytest.mark.parametrize("order", [1.0, 2.0, 3.0])
def test_norm_has_a_slope_by_its_order(order):
    powers = np.abs(SAMPLE) ** order
    norm = np.sum(powers) ** (1 / order)
    expected = norm / order * (powers @ np.log(np.abs(SAMPLE)) / np.sum(powers) - np.log(norm))
    assert_allclose(s2sad.grad(lambda p: np.linalg.norm(SAMPLE, p))(order), expected)


@pytest.mark.parametrize("order", [2, 2.0])
def test_euclidean_norm_is_curved_where_an_entry_is_zero(order):
    hessian = s2sad.hessian(lambda x: np.linalg.norm(x, order))(np.array([0.0, 2.0]))
    assert_allclose(hessian, [[0.5, 0], [0, 0]])


def assert_smooth(f, at, step=2e-3, tolerance=1e-6):
    """Compare the slope and the curvature with differences of points that miss the short cut."""
    offsets = np.array([-3.5, -2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 3.5])
    fitted = np.polynomial.polynomial.polyfit(offsets, [f(at + step * k) for k in offsets], 7)
    assert_allclose(s2sad.grad(f)(at), fitted[1] / step, tolerance, tolerance)
    curvature = s2sad.hvp(f)(at, tangent=1.0)
    assert_allclose(curvature, 2 * fitted[2] / step**2, 100 * tolerance, 100 * tolerance)


POSITIVE, LEVELS = np.array([0.3, 1.0, 2.5]), np.array([0.1, 0.5, 0.8])
AT_ZERO = {
    "skewnorm.pdf": lambda a: stats.skewnorm.pdf(SAMPLE, a).sum(),
    "skewnorm.logpdf": lambda a: stats.skewnorm.logpdf(SAMPLE, a).sum(),
    "genextreme.logpdf": lambda c: stats.genextreme.logpdf(SAMPLE, c).sum(),
    "genextreme.cdf": lambda c: stats.genextreme(c, 0.2).cdf(SAMPLE).sum(),
    "genextreme.ppf": lambda c: stats.genextreme.ppf(LEVELS, c).sum(),
    "genextreme.isf": lambda c: stats.genextreme.isf(LEVELS, c).sum(),
    "genextreme.mean": lambda c: stats.genextreme.mean(c) + stats.genextreme.var(c),
    "genpareto.pdf": lambda c: stats.genpareto.pdf(POSITIVE, c).sum(),
    "genpareto.logsf": lambda c: stats.genpareto.logsf(POSITIVE, c).sum(),
    "genpareto.cdf": lambda c: stats.genpareto.cdf(POSITIVE, c).sum(),
    "genpareto.ppf": lambda c: stats.genpareto.ppf(LEVELS, c).sum(),
    "kappa4.logpdf": lambda h: stats.kappa4.logpdf(POSITIVE, h, -2 * h).sum(),
    "kappa4.cdf": lambda k: stats.kappa4.cdf(POSITIVE, 0.5, k).sum(),
    "kappa4.ppf": lambda h: stats.kappa4.ppf(LEVELS, h, 2 * h).sum(),
    "kappa4.support": lambda k: stats.kappa4.support(0.5, k)[0],
    "pearson3.pdf": lambda skew: stats.pearson3.pdf(SAMPLE, skew).sum(),
    "pearson3.cdf": lambda skew: stats.pearson3.cdf(SAMPLE, skew).sum(),
    "pearson3.sf": lambda skew: stats.pearson3.sf(0.3, skew),
    "pearson3.ppf": lambda skew: stats.pearson3.ppf(LEVELS, skew).sum(),
    "genlogistic.logpdf": lambda x: stats.genlogistic.logpdf(x, 0.4),
    "gennorm.logpdf": lambda x: stats.gennorm.logpdf(x, 2.0),
    "gennorm.cdf": lambda x: stats.gennorm.cdf(x, 2 + x),
    "gennorm.ppf": lambda q: stats.gennorm.ppf(0.5 + q, 2 + q),
    "tukeylambda.ppf": lambda p: stats.tukeylambda.ppf(LEVELS, p).sum(),
    "boxcox": lambda p: stats.boxcox(POSITIVE, p).sum(),
    "boxcox_llf": lambda p: stats.boxcox_llf(p, POSITIVE),
    "yeojohnson at 0": lambda p: np.sum(stats.yeojohnson(SAMPLE, p) ** 2),
    "yeojohnson at 2": lambda p: np.sum(stats.yeojohnson(SAMPLE, 2 + p) ** 2),
    "yeojohnson_llf": lambda p: stats.yeojohnson_llf(p, SAMPLE),
    "pmean": lambda p: stats.pmean(POSITIVE, p, weights=LEVELS),
    "logsumexp": lambda b: special.logsumexp(POSITIVE, b=np.array([b, 0.5, 0.5])),
    "cauchy.ppf": lambda q: stats.cauchy.ppf(0.5 + q),
    "minkowski": lambda p: distance.cdist([SAMPLE], [[1, 0, p, 0]], "minkowski", p=2 + p)[0, 0],
}


@pytest.mark.parametrize("name", AT_ZERO)
@pytest.mark.filterwarnings("error::s2sad.GradientWarning")
@pytest.mark.slow
def test_parameter_keeps_its_slope_at_its_special_value(name):
    assert_smooth(AT_ZERO[name], 0.0, 0.05 if name.startswith("pearson3") else 2e-3)


@pytest.mark.parametrize("name", ["pearson3.pdf", "pearson3.cdf", "pearson3.ppf"])
@pytest.mark.parametrize("skew", [1e-4, -0.009])
@pytest.mark.slow
def test_small_skew_keeps_its_slope(name, skew):
    assert_smooth(AT_ZERO[name], skew, 0.05)


@pytest.mark.parametrize("name", ["genextreme.logpdf", "genpareto.logsf", "boxcox_llf", "pmean"])
def test_slope_does_not_cancel_beside_the_special_value(name):
    assert_smooth(AT_ZERO[name], 1e-13)


def test_skewness_and_kurtosis_of_extreme_values_have_slopes_at_gumbel():
    def f(c):
        return sum(stats.genextreme.stats(c, moments="sk"))

    def exact(c):
        g1, g2, g3, g4 = (mp.gamma(1 + n * c) for n in (1, 2, 3, 4))
        variance = g2 - g1**2
        skewness = mp.sign(c) * (3 * g1 * g2 - g3 - 2 * g1**3) / variance**1.5
        return skewness + (g4 - 4 * g1 * g3 + 6 * g1**2 * g2 - 3 * g1**4) / variance**2

    for c in 0.0, 0.079, -0.081:
        with mp.workdps(80):
            expected = mp.diff(exact, c, h=mp.mpf(10) ** -9)
        assert_allclose(s2sad.grad(f)(c), float(expected), 1e-9)


@pytest.mark.parametrize(
    ("f", "at", "slope"),
    [
        (lambda mean: stats.poisson.pmf(1, mean), 0.0, 1),
        (lambda p: stats.bernoulli.pmf(1, p), 0.0, 1),
        (lambda p: stats.binom.pmf(4, 5, p), 1.0, -5),
        (lambda p: stats.nbinom.pmf(1, 3, p), 1.0, -3),
        (lambda q: stats.uniform.ppf(q, scale=2) + stats.expon.ppf(q), 0.0, 3),
        (lambda c: stats.triang.pdf(0.5, c) + stats.triang.cdf(0.5, c), 0.0, 1 - 0.25),
        (lambda nc: stats.ncx2.logpdf(3.0, 2, nc), 0.0, 0.25),
        (lambda q: np.quantile(POSITIVE, q), 1.0, 3),
        (lambda x: statistics.harmonic_mean([1.0, x, 2.0]), 0.0, 3),
    ],
)
@pytest.mark.filterwarnings("ignore::s2sad.GradientWarning")  # SciPy checks its domain, and ties
def test_slope_at_the_edge_of_a_domain_is_that_from_inside(f, at, slope):
    assert_allclose(s2sad.grad(f)(at), slope)


@pytest.mark.filterwarnings("ignore::s2sad.GradientWarning")
def test_noncentrality_is_refused_where_scipy_leaves_it_out():
    with pytest.raises(s2sad.DifferentiationError, match="test_short_cuts.py"):
        s2sad.grad(lambda nc: stats.ncx2.cdf(3.0, 2, nc))(0.0)


def test_weight_at_zero_hides_a_huge_score_but_has_its_slope():
    def f(scores, weights):
        return special.logsumexp(scores, b=weights)

    by_scores, by_weights = s2sad.grad(f, (0, 1))(np.array([0.0, 900, 1]), np.array([1.0, 0, 0]))
    assert_allclose(by_scores, [1, 0, 0])
    assert_allclose(by_weights, [1, np.inf, np.e])
