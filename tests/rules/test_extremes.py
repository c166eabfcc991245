"""Programs whose slopes, taken one operation at a time, would overflow, underflow or cancel."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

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
