"""SciPy's solvers take the derivatives in the forms that docs/ecosystem.md gives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize

import s2sad

T = np.linspace(0.0, 4.0, 30)


def rosenbrock(x, steepness):
    return np.sum(steepness * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


GRAD, HVP = s2sad.grad(rosenbrock), s2sad.hvp(rosenbrock)


def hessp(x, p, *args):
    return HVP(x, *args, tangent=p)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("BFGS", {"jac": GRAD}),
        ("L-BFGS-B", {"fun": s2sad.value_and_grad(rosenbrock), "jac": True}),
        ("trust-exact", {"jac": GRAD, "hess": s2sad.hessian(rosenbrock)}),
        ("trust-constr", {"jac": GRAD, "hess": s2sad.hessian(rosenbrock, sparse=True)}),
        ("trust-ncg", {"jac": GRAD, "hessp": hessp}),
        ("Newton-CG", {"jac": GRAD, "hessp": hessp}),
    ],
)
def test_minimize(method, options):
    options = {"fun": rosenbrock, "x0": [0, 1, 2], "args": (100.0,)} | options
    assert_allclose(optimize.minimize(method=method, **options).x, np.ones(3), atol=1e-3)


def test_the_derivatives_are_scipys_own_of_this_function():
    x, p = np.array([0.3, -1.2, 0.8]), np.array([1.0, 2.0, 3.0])
    assert_allclose(GRAD(x, 100.0), optimize.rosen_der(x))
    assert_allclose(s2sad.hessian(rosenbrock)(x, 100.0), optimize.rosen_hess(x))
    assert_allclose(hessp(x, p, 100.0), optimize.rosen_hess_prod(x, p))


def test_constraints():
    def inside(x):
        return 1 - x @ x

    constraint = {"type": "ineq", "fun": inside, "jac": s2sad.jacobian(inside)}
    found = optimize.minimize(np.sum, np.zeros(2), jac=s2sad.grad(np.sum), constraints=constraint)
    assert_allclose(found.x, [-(0.5**0.5)] * 2, atol=1e-4)


def decay(t, height, rate):
    return height * np.exp(-rate * t)


def residuals(p, t, *, data):
    return decay(t, p[0], p[1]) - data


@pytest.mark.parametrize(("method", "sparse"), [("lm", False), ("trf", False), ("trf", True)])
def test_least_squares(method, sparse):
    jac, known = s2sad.jacobian(residuals, sparse=sparse), {"data": decay(T, 2.0, 0.7)}
    found = optimize.least_squares(residuals, [1, 1], jac, method=method, args=(T,), kwargs=known)
    assert_allclose(found.x, [2.0, 0.7], rtol=1e-6)


@pytest.mark.parametrize("bounds", [(-np.inf, np.inf), (0, 5)])
def test_curve_fit_counts_the_parameters_of_a_decorated_model(bounds):
    model = s2sad.differentiate(decay)
    columns, data = s2sad.jacobian(model, (1, 2)), decay(T, 2.0, 0.7) + 0.01 * np.sin(9 * T)
    found = optimize.curve_fit(
        model, T, data, bounds=bounds, jac=lambda *args: np.column_stack(columns(*args))
    )
    for ours, by_differences in zip(found, optimize.curve_fit(decay, T, data)):
        assert_allclose(ours, by_differences, rtol=1e-4)


def stiff(t, y, fast):
    return [-fast * y[0], fast * y[0] - y[1]]


@pytest.mark.parametrize("method", ["Radau", "BDF", "LSODA"])
def test_solve_ivp(method):
    def rates(t, y, fast):
        return np.array(stiff(t, y, fast))

    jac = s2sad.jacobian(rates, 1, sparse=method == "BDF")
    found = integrate.solve_ivp(rates, (0, 1), [1, 0], method, args=(1e4,), jac=jac, rtol=1e-8)
    assert found.njev > 0
    assert_allclose(found.y[1, -1], np.exp(-1) * 1e4 / (1e4 - 1), rtol=1e-4)


def test_solve_ivp_with_rates_in_a_list():
    jac = s2sad.jacobian(stiff, 1)
    found = integrate.solve_ivp(stiff, (0, 1), [1, 0], "Radau", args=(1e4,), jac=jac)
    assert_allclose(found.y[1, -1], np.exp(-1), rtol=1e-2)
