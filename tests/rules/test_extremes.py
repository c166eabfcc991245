"""Programs whose slopes, taken one operation at a time, would overflow, underflow or cancel."""

import cmath
import math

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import s2sad

ROUTES = ["numpy", "native", "dispatched"]


@pytest.fixture(params=ROUTES)
def backend(request, monkeypatch):
    monkeypatch.setenv("S2SAD_DISABLE", "promote" if request.param == "dispatched" else "")
    return "numpy" if request.param == "dispatched" else request.param


@pytest.mark.parametrize("x", [np.array([-400.0]), np.array([-60], np.float32)])
@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.sum(np.log(1 / (1 + np.exp(-x)))),
        lambda x: np.log(1 / (1 + np.exp(-x[0]))),
        lambda x: np.sum(np.log(np.reciprocal(1 + np.exp(-x)))),
    ],
)
def test_logarithm_of_a_quotient_whose_slope_underflows(f, x, backend):
    assert_allclose(s2sad.grad(f, backend=backend)(x), [1], 1e-6)
    assert_allclose(s2sad.jvp(f, backend=backend)(x, tangent=np.ones_like(x))[1], 1, 1e-6)


def test_logarithm_of_a_negative_power_whose_slope_overflows():
    assert_allclose(s2sad.grad(lambda x: np.log(x**-2))(1e-110), -2e110)


@pytest.mark.parametrize("x", [0.0, np.zeros(2)])
@pytest.mark.parametrize(
    "f",
    [
        lambda v: np.sum(special.jv(v, 1 + 1j).real),
        lambda a: np.sum(special.hyp2f1(a + 0.5, 1, 3, 0.9999)),
        lambda b: np.sum(special.hyp0f1(b + 1, -400)),
        lambda s: np.sum(special.zeta(s - 9)),
    ],
)
def test_slope_by_a_parameter_is_refused_where_its_series_fails(f, x, backend):
    place = f"test_extremes.py:{f.__code__.co_firstlineno},"
    with pytest.raises(s2sad.DifferentiationError, match=f"(?s)order or shape.*{place}"):
        s2sad.grad(f, backend=backend)(x)


@pytest.mark.filterwarnings("error")
def test_slopes_that_overflow_on_the_way_do_not_warn(backend):
    def f(x):
        return np.sum(np.tanh(x) + np.logaddexp(x, 0) + special.expit(x))

    x = np.array([-800.0, 800.0])
    assert_allclose(s2sad.grad(f, backend=backend)(x), [0, 1])
    assert_allclose(s2sad.jvp(f, backend=backend)(x, tangent=np.ones(2))[1], 1)
    assert_allclose(s2sad.hvp(f, backend=backend)(x, tangent=np.ones(2)), [0, 0])


def softmax(*x):
    return mp.exp(x[0]) / mp.fsum(map(mp.exp, x))


def correlation(*x):
    centred = [value - mp.fsum(x) / 3 for value in x]
    return (centred[2] - centred[0]) / mp.sqrt(2 * mp.fdot(centred, centred))


COMPOSITES = {
    "prod": (np.prod, lambda a, b, c: a * b * c, [1e-20, 2.0, 3.0]),
    "prod that underflows": (np.prod, lambda a, b, c: a * b * c, [1e-107] * 3),
    "cumprod": (lambda x: np.sum(np.cumprod(x)), lambda a, b: a + a * b, [1e-20, 2.0]),
    "softmax": (lambda x: special.softmax(x)[0], softmax, [40.0, 0.0, 1.0]),
    "log_softmax": (lambda x: special.log_softmax(x)[0], lambda *x: mp.log(softmax(*x)), [40.0, 0]),
    "dist of huge": (lambda x: math.dist(x, (0, 0)), mp.hypot, [3e160, 4e160]),
    "dist of tiny": (lambda x: math.dist(x, (0, 0)), mp.hypot, [3e-170, 4e-170]),
    "hypot.reduce": (np.hypot.reduce, lambda *x: mp.norm(x), [0.0, 0.0, 2.0]),
    "corrcoef": (
        lambda x: np.corrcoef(x, [1, 2, 3])[0, 1] + x[0],
        lambda *x: correlation(*x) + x[0],
        [0.1, 0.4, 0.7],
    ),
    "angle": (lambda x: np.angle(x[0] + 1j * x[1]), lambda x, y: mp.atan2(y, x), [-3e-99, 1e-99]),
    "polar": (lambda x: cmath.polar(complex(*x))[1], lambda x, y: mp.atan2(y, x), [1e99, 1e99]),
    "airy": (lambda x: special.airy(x[0])[0], mp.airyai, [0.0]),
    "sici": (lambda x: special.sici(x[0])[0], mp.si, [1e-3]),
    "shichi": (lambda x: special.shichi(x[0])[0], mp.shi, [1e-7]),
    "fresnel": (lambda x: special.fresnel(x[0])[0], mp.fresnels, [1e-9]),
    "ellipj": (lambda x: special.ellipj(*x)[2], lambda u, m: mp.ellipfun("dn", u, m), [1.0, 1e-9]),
    "logistic": (lambda x: stats.logistic.logcdf(x[0]), lambda x: -mp.log1p(mp.exp(-x)), [-800.0]),
    "isf": (lambda x: stats.expon.isf(x[0]), lambda q: -mp.log(q), [1e-30]),
}


@pytest.mark.parametrize("name", COMPOSITES)
@pytest.mark.slow
def test_composite_agrees_with_mpmath(name):
    f, exact, point = COMPOSITES[name]
    x, axes = np.array(point, float), np.eye(len(point), dtype=int)
    with mp.workdps(800):
        slopes = [float(mp.diff(exact, point, orders.tolist(), h=1e-200)) for orders in axes]
        rows = [[mp.diff(exact, point, (a + b).tolist(), h=1e-200) for b in axes] for a in axes]
        assert_allclose(s2sad.value_and_grad(f)(x)[0], float(exact(*point)), 1e-12, 1e-15)
    assert_allclose(s2sad.grad(f)(x), slopes, 1e-9, 1e-14 * np.max(np.abs(slopes)))
    product = np.array(rows, float).sum(axis=1)
    floor = 1e-12 * np.max(np.abs(np.array(rows, float))) + 1e-300
    assert_allclose(s2sad.hvp(f)(x, tangent=np.ones_like(x)), product, 1e-7, floor)
