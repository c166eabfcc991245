"""SciPy's common special functions stay in native code, and agree with SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import s2sad

EDGES = [0.0, 1.0, -1.0, -3.0, 0.5, 0.500001, 1e-300, 800.0, -800.5, 1e12, np.inf, np.nan]
POINTS = np.concatenate([np.linspace(-30.3, 30.1, 77), np.linspace(0.01, 0.99, 15), EDGES])
NAMES = "erf erfc ndtr expit log_expit logit gamma gammaln digamma xlogy xlog1py"


def each(scale, x):
    out = np.empty((11, len(x)))
    for i, v in enumerate(x):
        weight = float(i % 3)
        out[0, i], out[1, i], out[2, i] = special.erf(v), special.erfc(v), special.ndtr(v)
        out[3, i], out[4, i], out[5, i] = special.expit(v), special.log_expit(v), special.logit(v)
        out[6, i], out[7, i], out[8, i] = special.gamma(v), special.gammaln(v), special.digamma(v)
        out[9, i], out[10, i] = special.xlogy(weight, v), special.xlog1py(weight, v)
    return scale * out


@pytest.mark.filterwarnings("ignore")
def test_values_agree_over_the_whole_range():
    got, _ = s2sad.vjp(each, backend="native")(1.0, POINTS)
    for name, mine, theirs in zip(NAMES.split(), got, each(1.0, POINTS)):
        assert_allclose(mine, theirs, rtol=2e-13, atol=1e-300, err_msg=name)


def likelihood(shape, data):
    total = 0.0
    for x in data:
        total += special.xlogy(shape - 1, x) - special.gammaln(shape + x) + special.expit(shape * x)
    return total * special.ndtr(shape)


def test_a_loop_and_its_adjoint_call_no_python():
    data = np.array([0.3, 1.2, 2.5])
    s2sad.check_grad(likelihood, 1.7, data, backend="native", mode="reverse")
    text = s2sad.grad(likelihood).explain(1.7, data)
    assert "runs as native code" in text and "calls Python" not in text
