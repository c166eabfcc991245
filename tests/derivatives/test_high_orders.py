"""Derivatives past the second order of interpreted code, against closed forms."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from tiers import dispatched

import s2sad

integrate = pytest.importorskip("scipy.integrate")
optimize = pytest.importorskip("scipy.optimize")
special = pytest.importorskip("scipy.special")
slow = pytest.mark.slow


def by_grad(f):
    return s2sad.grad(f, backend="numpy")


def by_jvp(f):
    return lambda x: s2sad.jvp(f, backend="numpy")(x, tangent=1.0)[1]


def derivative(f, *ways):
    def interpreted(x):
        return f(dispatched(x))

    for way in ways:
        interpreted = way(interpreted)
    return interpreted


def bracketed(p):
    return optimize.brentq(lambda x: x**3 - p, 0, 3, xtol=1e-14)


def of_a_system(p):
    return optimize.fsolve(lambda x: [x[0] * x[1] - p, x[1] - x[0] ** 2], [1.1, 0.9], xtol=1e-12)[0]


def minimised(p):
    return optimize.minimize(lambda x: x[0] ** 4 / 4 - p * x[0], [1.0], tol=1e-10).x[0]


def of_a_polynomial(p):
    return np.max(np.roots(np.array([1.0, 0.0, 0.0, -p])).real)


@pytest.mark.parametrize("way", [by_grad, pytest.param(by_jvp, marks=slow)])
@pytest.mark.parametrize("cube_root", [bracketed, of_a_system, minimised, of_a_polynomial])
def test_third_derivative_of_a_cube_root(cube_root, way):
    assert_allclose(derivative(cube_root, way, way, way)(1.0), 10 / 27)


@slow
def test_fourth_derivative_of_a_cube_root():
    assert_allclose(derivative(bracketed, by_grad, by_jvp, by_grad, by_jvp)(1.0), -80 / 81)


def reciprocal(k):
    return integrate.quad(lambda t: np.exp(-k * t), 0, np.inf)[0]


def decayed(k):
    return integrate.solve_ivp(lambda t, y: -k * y, (0, 1), [1.0], rtol=1e-6).y[0, -1]


@slow
@pytest.mark.parametrize(("f", "expected"), [(reciprocal, -6), (decayed, -np.exp(-1))])
def test_third_derivative_of_an_integral(f, expected):
    assert_allclose(derivative(f, by_grad, by_grad, by_grad)(1.0), expected, 1e-3)


def up_to(b):
    return integrate.quad(np.exp, 0, b)[0]


def from_one_to(b):
    return integrate.quad(np.exp, 1, b)[0]


def grown_until(t):
    return integrate.solve_ivp(lambda t, y: y, (0, t), [1.0], rtol=1e-6).y[0, -1]


def time_to_reach(level):
    solution = integrate.solve_ivp(lambda t, y: y, (0, 1), [0.5], events=lambda t, y: y[0] - level)
    return solution.t_events[0][0]  # log(2 * level)


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (up_to, np.e),
        (from_one_to, np.e),
        pytest.param(grown_until, np.e, marks=slow),
        pytest.param(time_to_reach, 2, marks=slow),
    ],
)
def test_third_derivative_by_a_limit_or_a_time(f, expected):
    assert_allclose(derivative(f, by_grad, by_grad, by_grad)(1.0), expected, 1e-4)


def test_a_rule_that_has_only_two_orders_is_refused_at_the_third():
    def cubic(x):
        return special.legendre_p(3, x)[0]

    assert_allclose(derivative(cubic, by_grad, by_grad)(0.2), 15 * 0.2)
    with pytest.raises(s2sad.DifferentiationError, match=r"(?s)Legendre.*test_high_orders.py:\d+"):
        derivative(cubic, by_grad, by_grad, by_grad)(0.2)


def test_a_pullback_from_outside_a_further_derivative_is_refused():
    def f(x):
        _, pullback = s2sad.vjp(np.sin, backend="numpy")(x)
        return by_grad(lambda seed: pullback(seed * seed))(x)

    with pytest.raises(s2sad.DifferentiationError, match=r"(?s)pullback.*test_high_orders.py:\d+"):
        by_grad(f)(1.0)


def in_windows(t):
    windows = np.lib.stride_tricks.sliding_window_view(t * np.arange(1.0, 4.0), 2)
    return np.sum(windows[:, ::-1] ** 3)  # (1 + 8 + 8 + 27) * t**3


@pytest.mark.parametrize("ways", list(itertools.product([by_grad, by_jvp], repeat=3)))
def test_third_derivative_through_views_that_overlap(ways):
    assert derivative(in_windows, *ways)(2.0) == 6 * 44


def cube(x):
    return x**3


@s2sad.frule(cube)
def cube_forward(x, d_x):
    return cube(x), 3 * x**2 * d_x


@s2sad.rrule(cube)
def cube_reverse(x):
    return cube(x), lambda d: (3 * x**2 * d,)


@pytest.mark.parametrize("way", [by_grad, by_jvp])
def test_third_derivative_through_a_users_rules(way):
    def f(t):
        x = np.array([t, 2 * t])
        y = cube(x)
        x[:] = 0  # which the rules must not see
        return np.sum(y) * t  # 9 * t**4

    assert derivative(f, way, way, way)(2.0) == 9 * 24 * 2
