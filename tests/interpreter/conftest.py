import warnings

import numpy as np
import pytest

import s2sad


@pytest.fixture(params=["promoted", "dispatched", "fast"])
def route(request, monkeypatch):
    """Run a test with compiled pieces, with every operation dispatched, and on the fast paths.

    Return the back end for that.
    """
    disabled = {"promoted": "", "dispatched": "promote", "fast": "pieces"}[request.param]
    monkeypatch.setenv("S2SAD_DISABLE", disabled)
    return "auto" if request.param == "fast" else "numpy"


@pytest.fixture
def x():
    return np.array([0.7, -1.3, 0.4, 1.9, -0.6, 1.1])


@pytest.fixture
def matches_differences(route, x):
    """Compare value, writes and gradient of a function of one vector with the plain function's."""

    def check(function):
        def total(point):
            return np.sum(np.sin(function(point.copy())))

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            written, plain_written = x.copy(), x.copy()
            plain = function(plain_written)
            value, pullback = s2sad.vjp(function, backend=route)(written)
            steps = 1e-6 * np.eye(len(x))
            expected = [(total(x + step) - total(x - step)) / 2e-6 for step in steps]
        assert np.shape(value) == np.shape(plain)
        np.testing.assert_allclose(value, plain, rtol=1e-12, atol=1e-14)
        np.testing.assert_allclose(written, plain_written, rtol=1e-12)
        assert np.any(expected)
        for _ in range(2):
            np.testing.assert_allclose(pullback(np.cos(plain)), expected, rtol=1e-5, atol=1e-6)

    return check
