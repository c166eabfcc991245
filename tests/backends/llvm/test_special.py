"""Special functions, small solves and interpolation stay in native code, and agree with SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, special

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


def assert_native(f, *args):
    text = s2sad.grad(f).explain(*args)
    assert "runs as native code" in text and "calls Python" not in text
    assert_allclose(
        s2sad.value_and_grad(f, backend="native")(*args),
        s2sad.value_and_grad(f, backend="numpy")(*args),
        rtol=1e-6 if np.result_type(args[0]) == np.float32 else 1e-11,
    )


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_other_functions_call_the_compiled_code_of_scipy(dtype):
    def f(scale, data):
        total = 0.0
        for x in scale * data:
            total += special.ndtri(x) + special.log_ndtr(x) + special.betaln(x, 2) + special.i0e(x)
            total += special.jv(2, x) + special.gammainc(2, x) + special.softplus(x)
        return total

    assert_native(f, dtype(0.9), np.array([0.3, 0.5, 0.8], dtype))


@pytest.mark.filterwarnings("ignore")
def test_slope_of_digamma_agrees_over_the_whole_range():
    def f(x):
        total = 0.0
        for v in x:
            total += special.digamma(v)
        return total

    x = POINTS[np.isfinite(POINTS) & (np.abs(POINTS) < 1e3)]
    assert "calls Python" not in s2sad.grad(f).explain(x)
    assert_allclose(s2sad.grad(f, backend="native")(x), special.polygamma(1, x), rtol=1e-12)


def test_interpolation_stays_native():
    def f(scale, table, points):
        total = 0.0
        for x in points:
            total += np.interp(scale * x, table, table**2)
            total += np.sum(np.interp(x * scale * points, table, scale * table))
        return total

    assert_native(f, 1.1, np.array([0.0, 0.5, 2.0]), np.array([-1.0, 0.2, 0.7, 3.0]))


@pytest.mark.parametrize("table", [[], [1.0], [-np.inf, 0, 1, 1, 1, 2, np.inf, np.nan, np.nan]])
def test_bisection_agrees_at_ties_and_nan(table):
    def f(scale, table, points):
        places = np.zeros((2, len(points)))
        for i, x in enumerate(points):
            places[0, i] = np.searchsorted(table, x)
        places[1] = table.searchsorted(points, "right")
        return scale * places

    args = 1.0, np.array(table), np.array(EDGES)
    assert_allclose(s2sad.vjp(f, backend="native")(*args)[0], f(*args), rtol=0)


@pytest.mark.parametrize("order", [3, 14])
def test_triangular_solves_stay_native(order):
    def f(scale, a, b):
        total = 0.0
        for k in range(2):
            total += np.sum(linalg.cho_solve(linalg.cho_factor(a * scale + k), b[:, 0]))
            total += np.sum(linalg.solve_triangular(a * scale, b, "T", unit_diagonal=True) ** 2)
        return total

    rng = np.random.default_rng(0)
    a = rng.uniform(size=(order, order)) + order * np.eye(order)
    assert_native(f, 1.2, a, rng.normal(size=(order, 2)))


def test_singular_triangle_raises():
    def f(a):
        return sum(linalg.solve_triangular(a, a[0])[0] for _ in range(len(a)))

    with pytest.raises(np.linalg.LinAlgError):
        s2sad.grad(f, backend="native")(np.array([[1.0, 2.0], [3.0, 0.0]]))
