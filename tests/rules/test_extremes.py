"""Programs whose slopes, taken one operation at a time, would overflow, underflow or cancel."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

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
