"""Distributions stay in the piece, whether they are frozen inside the call or outside."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from one_piece import assert_every_mode, assert_one_piece, assert_right, assert_same_value

import s2sad

stats = pytest.importorskip("scipy.stats")
X = np.array([0.3, 1.2, -0.7])
POINTS = np.array(
    [-np.inf, -1.0, 0.0, 1e-20, 1e-9, 0.3, 0.5, 0.999, 1.0, 9.0, 50.0, np.inf, np.nan]
)
METHODS = ["pdf", "logpdf", "cdf", "logcdf", "sf", "logsf", "ppf", "isf"]
COUNTS, PRIOR = stats.binom(5, 0.3), stats.gamma(2.0, scale=3.0)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: PRIOR.logpdf(x),
        lambda x: COUNTS.pmf(np.arange(3)) * x,
        lambda x: stats.norm(x[0], scale=x[1]).cdf(x),
        lambda x: stats.norm(x[0], x[2]).pdf(x),
        lambda x: stats.poisson(x[1]).logpmf([0, 1, 1.5, -1]),
        lambda x: stats.t.freeze(df=3 + x[0]).ppf(0.2),
        lambda x: stats.halfnorm(scale=x[1]).logpdf(x) + stats.halfcauchy(0, x[0]).logpdf(x),
    ],
)
def test_it_is_one_piece_with_scipys_value(f):
    assert_one_piece(f, X)


@pytest.mark.parametrize("name", ["halfnorm", "halfcauchy"])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_values_at_special_points_are_scipys(name, method):
    function = getattr(getattr(stats, name), method)

    def f(x, scale):
        return function(x, scale=scale)

    for scale in 2.0, 0.0, -1.0:
        value = s2sad.vjp(f, backend="numpy")(POINTS, scale)[0]
        assert_allclose(value, f(POINTS, scale), rtol=1e-12)


class Parabolic(stats.rv_continuous):
    def _pdf(self, x, k):
        return (k + 1) * x**k


OWN = Parabolic(a=0, b=1, name="parabolic")
NORMAL = stats.multivariate_normal([0.0, 1.0, 0.5], np.eye(3) + 0.2)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: OWN.logpdf(x, 1 + x[0]),
        lambda x: stats.invgamma(x[1], scale=x[0]).logpdf(x),
        lambda x: stats.pareto.logsf(2 * x, x),
        lambda x: stats.truncnorm(-1, 3, x[0]).pdf(x[1]),
        lambda x: stats.betabinom.pmf([-1, 0, 2, 2.5, 9], 4, x[0], x[1]),
        lambda x: stats.gamma(x[:2], x[2], 2).mean() * stats.lognorm(x[0]).std() * PRIOR.median(),
        lambda x: NORMAL.logpdf(x) + NORMAL.pdf(np.outer(x, x)),
        lambda x: stats.dirichlet(np.exp(x)).logpdf([0.2, 0.3, 0.5]),
    ],
)
def test_a_distribution_with_no_standard_form(f):
    assert_one_piece(f, X)


@pytest.mark.parametrize("method", METHODS[:6])
@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::s2sad.GradientWarning")
def test_special_points_of_one_with_no_standard_form(method):
    function = getattr(stats.powerlaw, method)

    def f(x, a):
        return function(x, a, 0.0, np.array([[1.0], [9.0], [-1.0]]))

    for a in 0.5, 2.0, -1.0:
        assert_allclose(s2sad.vjp(f, backend="numpy")(POINTS, a)[0], f(POINTS, a), rtol=1e-12)


def test_draws_are_those_of_a_plain_call():
    def f(x):
        return x * PRIOR.rvs(3, random_state=1) + stats.norm(x).rvs(random_state=2)

    assert_right(f, X)


def test_a_change_between_calls_is_noticed():
    prior = stats.norm(1.0, scale=2.0)

    def f(x):
        return prior.logpdf(x)

    assert s2sad.grad(f)(3.0) == -0.5
    prior.kwds["scale"] = 1.0
    assert s2sad.grad(f)(3.0) == -2.0
    prior.args = (0.0,)
    assert s2sad.grad(f)(3.0) == -3.0
    prior = stats.expon(scale=0.25)
    assert s2sad.grad(f)(3.0) == -4.0


def test_one_that_is_handed_on_is_whole():
    def fitted(x):
        model = stats.norm(x[0], x[1])
        return model.logpdf(1.0), model

    (value, model), _ = s2sad.value_and_grad(fitted, has_aux=True)(X)
    assert_same_value(value, fitted(X)[0])
    assert (model.a, model.mean(), model.dist is stats.norm) == (-np.inf, X[0], False)


def test_a_field_that_the_definition_lacks_is_scipys():
    assert_right(lambda x: stats.uniform(x[0]).b * x, X)
    assert_right(lambda x: x * hasattr(stats.uniform(x[0]), "b"), X)


def test_wrong_parameters_raise():
    with pytest.raises(TypeError):
        s2sad.grad(lambda x: (stats.gamma(scale=x), x)[1])(1.0)


def posterior(x):
    total = PRIOR.logpdf(x[1])
    for k in range(5):
        total += stats.halfnorm(x[2], x[1]).logpdf(x[0] + k)
    return total


@pytest.mark.slow
def test_a_posterior_in_every_mode():
    assert_every_mode(posterior, X)
