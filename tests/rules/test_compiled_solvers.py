"""Solvers around a compiled function: the same value and effects, and right derivatives."""

import logging
import math
import pickle
import runpy
import tracemalloc
import warnings
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, optimize

import s2sad
from s2sad.interpreter.recording import Recording
from s2sad.rules.scipy import compiled_roots, implicit, quadrature, stepping

slow = pytest.mark.slow
RIPPLE = (1 - np.cos(60)) / 20  # the integral of sin(20 t) from 0 to 3
TIMES = np.linspace(0, 2, 9)
log = logging.getLogger(__name__)


@pytest.fixture
def compiled(monkeypatch):
    """Fail if the interpreter follows a solver's function, as the general rules have it do."""
    for module, name in (stepping, "_mesh"), (quadrature, "_spans"), (implicit, "_require_solved"):
        monkeypatch.setattr(module, name, lambda *args: pytest.fail("it took the general rule"))


@pytest.fixture
def one_piece(monkeypatch):
    monkeypatch.setattr(Recording, "__init__", lambda *args: pytest.fail("it was interpreted"))


@pytest.fixture(params=["in a piece", "in the interpreter"])
def either_tier(request, monkeypatch, compiled):
    if request.param == "in a piece":
        request.getfixturevalue("one_piece")
    else:
        monkeypatch.setenv("S2SAD_DISABLE", "definitions")


def slope(mode, f, x):
    if mode == "forward":
        return s2sad.jvp(f)(x, tangent=1e-20)[1] * 1e20
    return s2sad.grad(f)(x)


def assert_like(f, exact, x, rtol=1e-6):
    value, gradient = s2sad.value_and_grad(f)(x)
    assert_allclose(value, f(x), 1e-9)
    assert type(value) is type(f(x))
    assert_allclose(gradient, s2sad.grad(exact, backend="numpy")(x), rtol, 1e-12)


# Roots


def test_brent_takes_the_steps_that_scipy_takes():
    rng = np.random.default_rng(0)
    for _ in range(300):
        c, xtol, points = rng.normal(size=3), 10 ** rng.uniform(-14, -1), []

        def f(x, c=c, points=points):
            points.append(x)
            return (x - c[0]) ** 3 + 3 * math.sin(5 * c[1] * x) + math.floor(c[2] * x) / 3

        theirs, count = optimize.brentq(f, -6, 7, xtol=xtol), len(points)
        ours = compiled_roots._brent(f, -6.0, 7.0, xtol, compiled_roots.LEAST_RTOL, 100)
        assert_allclose([ours, *points[count:]], [theirs, *points[:count]], 1e-12, 1e-15)


SCALAR_SOLVERS = {
    "brentq": lambda f: optimize.brentq(f, 0, 3),
    "bisect": lambda f: optimize.bisect(f, 0, 3, xtol=1e-13),
    "newton": lambda f: optimize.newton(f, 1.0, lambda x: 3 * x * x, tol=1e-13),
    "root_scalar": lambda f: optimize.root_scalar(f, bracket=[0, 3]).root,
    "fsolve": lambda f: optimize.fsolve(f, 1.0, xtol=1e-12)[0],
    "root": lambda f: optimize.root(f, [1.0], tol=1e-12).x[0],
    "brenth": lambda f: optimize.brenth(f, 0, 3),
    "ridder": lambda f: optimize.ridder(f, 0, 3),
    "toms748": lambda f: optimize.toms748(f, 0, 3),
}


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=slow if k > 2 else ()) for k, n in enumerate(SCALAR_SOLVERS)]
)
def test_loop_around_a_root_is_one_piece(name, one_piece):
    solve = SCALAR_SOLVERS[name]

    def f(c):
        for k in range(len(c)):
            root = solve(lambda x: x**3 - c[k])  # noqa: B023
        return root

    c = np.array([1.0, 8.0])
    assert_like(f, lambda c: c[1] ** (1 / 3), c)
    assert_allclose(s2sad.hvp(f)(c, tangent=np.ones(2)), [0, -2 / 9 / 32], 1e-8)


def cube_root(c):
    return optimize.brentq(lambda x: x**3 - c, 0, 3)


@slow
def test_third_and_fourth_derivatives_of_a_root(one_piece):
    third = s2sad.grad(s2sad.grad(s2sad.grad(cube_root)))
    assert_allclose(third(1.0), 10 / 27)
    assert_allclose(s2sad.jvp(third)(1.0, tangent=1.0)[1], -80 / 81)


@slow
def test_failures_of_a_root_finder_are_scipys_own():
    gradient = s2sad.grad(cube_root)
    with pytest.raises(ValueError, match="different signs"):
        gradient(30.0)
    with pytest.raises(ValueError, match="NaN"):
        gradient(math.nan)
    assert_allclose(gradient(8.0), 1 / 12)

    def caught(c):
        try:
            return cube_root(c)
        except ValueError:
            return 2 * c

    assert_allclose([s2sad.grad(caught)(c) for c in (8.0, 30.0, 1.0)], [1 / 12, 2, 1 / 3])


@slow
def test_jump_that_passes_for_a_root_is_refused():
    def f(c):
        return optimize.brentq(lambda x: c * x + (1.0 if x > 1 else -5.0), 0, 3)

    with pytest.raises(s2sad.DifferentiationError, match="did not converge"):
        s2sad.grad(f)(1.0)


@slow
def test_implicit_euler_steps(one_piece):
    def f(a):
        y = np.ones(2)
        for _ in range(20):
            y = optimize.fsolve(lambda z, old: z - old + 0.1 * a @ z, y, args=(y,))
        return y[0]

    def exact(a):
        y = np.ones(2)
        for _ in range(20):
            y = np.linalg.solve(np.eye(2) + 0.1 * a, y)
        return y[0]

    assert_like(f, exact, np.array([[1.0, 0.3], [-0.2, 2.0]]))


# Integrals


@pytest.mark.parametrize("mode", ["reverse", "forward"])
def test_integral_of_a_faint_ripple(mode, one_piece):
    def f(a):
        return integrate.quad(lambda t: 1 + a * np.sin(20 * t), 0, 3)[0]

    assert_allclose([slope(mode, f, a) for a in (0.0, 1e-12)], RIPPLE, 1e-9)


def test_limits_that_vary_meet_or_are_endless(one_piece):
    def f(p):
        return integrate.quad(lambda t, k: np.exp(-k * t * t), p[0], p[1], args=(p[2],))[0]

    for a, b in (0.2, 1.0), (1.0, -0.5), (0.5, 0.5), (0.3, np.inf), (-np.inf, 1), (np.inf, -np.inf):
        by_k = -integrate.quad(lambda t: t * t * np.exp(-2 * t * t), a, b)[0]
        expected = -np.exp(-2 * a * a), np.exp(-2 * b * b), by_k
        value, gradient = s2sad.value_and_grad(f)(p := np.array([a, b, 2.0]))
        assert_allclose([value, *gradient], [f(p), *expected], 1e-8)


@slow
def test_integrals_that_bisection_cannot_resolve_take_the_general_rule():
    def fall(b):
        return integrate.quad(lambda t: 1 / math.sqrt(b - t), 0, b)[0]  # 2 sqrt(b)

    assert_allclose([s2sad.grad(fall)(b) for b in (4.0, 1.0)], [0.5, 1], 1e-6)
    with pytest.raises(s2sad.DifferentiationError, match="did not converge"):
        s2sad.grad(lambda w: integrate.quad(lambda t: w / (1 - t), 0, 1)[0])(0.0)


@slow
def test_integral_of_integrals_and_of_roots(one_piece):
    def twice(k):
        return integrate.quad(lambda x: integrate.quad(lambda y: k * x * y, 0, k * x)[0], 0, 1)[0]

    assert_allclose(s2sad.grad(twice)(2.0), 12 / 8)
    area = s2sad.grad(lambda k: integrate.quad(lambda c: cube_root(k * c), 1, 8)[0])
    assert_allclose(area(1.0), 15 / 4)


@slow
@pytest.mark.parametrize("solver", ["quad", "odeint"])
def test_second_derivatives_keep_their_own_control(solver):
    def by_quad(a):
        return integrate.quad(lambda t: 1 + a * a * np.sin(20 * t), 0, 3)[0]

    def by_odeint(a):
        return integrate.odeint(lambda y, t: a * a * np.sin(20 * t), 1.0, [0, 3])[1, 0]

    f = by_quad if solver == "quad" else by_odeint
    assert_allclose(s2sad.hvp(f)(0.0, tangent=1.0), 2 * RIPPLE, 1e-5)
    assert_allclose(s2sad.grad(s2sad.grad(f))(0.0), 2 * RIPPLE, 1e-5)


# Initial value problems


def forced(method):
    def f(a):
        run = integrate.solve_ivp(
            lambda t, y: [a * np.sin(20 * t)], (0, 3), [1.0], method, rtol=1e-6, atol=1e-9
        )
        return run.y[0, -1]

    return f


@pytest.mark.parametrize("mode", ["reverse", pytest.param("forward", marks=slow)])
@pytest.mark.parametrize(
    "method", ["RK45", *[pytest.param(m, marks=slow) for m in ("DOP853", "LSODA", "BDF")]]
)
def test_faint_forcing(mode, method, either_tier):
    assert_allclose([slope(mode, forced(method), a) for a in (0.0, 1e-9)], RIPPLE, 1e-4)


@slow
def test_resonance_at_rest_beside_a_parameter_with_a_huge_slope(either_tier):
    def f(p):
        def motion(y, t):
            return [y[1], p[0] * np.sin(5 * t) - 25 * y[0], 1e9 * p[1] + 1e-20 * p[2] * (t > 1.3)]

        return integrate.odeint(motion, [0, 0, 1], [0, 4])[-1] @ [1, 0, 1]

    want = [(np.sin(20) - 20 * np.cos(20)) / 50, 4e9, 2.7e-20]
    assert_allclose(s2sad.grad(f)(np.array([0, 1e-9, 0])), want, 1e-5, 1e-15)


@slow
@pytest.mark.parametrize("method", ["odeint", "RK23", "Radau", "BDF", "LSODA"])
@pytest.mark.parametrize("sign", [1, -1])
def test_linear_system_by_its_matrix_and_its_start(method, sign, compiled):
    times, stiffness = sign * TIMES, 3.0 if method == "RK23" else 1e5

    def matrix(p):
        return sign * np.array([[-p[0], 1.0], [stiffness * p[1], -stiffness]])

    def by_odeint(p):
        return integrate.odeint(lambda y, t, a: a @ y, p[2:], times, (matrix(p),)).T

    def by_solve_ivp(p):
        given = times[[0, -1]], p[2:], method, times
        a = matrix(p)
        return integrate.solve_ivp(lambda t, y: a @ y, *given, rtol=1e-7, atol=1e-9).y

    def exact(p):
        return np.array([linalg.expm(t * matrix(p)) @ p[2:] for t in times]).T

    f, p = by_odeint if method == "odeint" else by_solve_ivp, np.array([2.0, 0.5, 1.0, 3.0])
    columns = [(exact(p + h) - exact(p - h)) / 2e-4 for h in 1e-4 * np.eye(4)]
    assert_allclose(s2sad.jacobian(f)(p), np.stack(columns, -1), atol=1e-5)


@slow
def test_stiff_value_has_the_rounding_of_the_plain_call(either_tier):
    def robertson(y, t, a, b, c):
        return [
            c * y[1] * y[2] - a * y[0],
            a * y[0] - c * y[1] * y[2] - b * y[1] ** 2,
            b * y[1] ** 2,
        ]

    def f(k, rtol=None):
        args, options = (k[0], k[1], k[2]), {"rtol": rtol, "atol": rtol, "mxstep": 5000}
        return integrate.odeint(robertson, [1, 0, 0], [0, 1, 1e3], args, **options)[2, 0]

    k = np.array([0.04, 3e7, 1e4])
    value, gradient = s2sad.value_and_grad(f)(k)
    assert value == f(k)
    slopes = [(f(k + h, 1e-12) - f(k - h, 1e-12)) / 2e-3 for h in np.diag(1e-3 * k)]
    assert_allclose(gradient * k, slopes, 1e-4)


@slow
def test_sensitivities_that_are_stiff_while_the_state_rests(either_tier):
    def f(a):
        return integrate.odeint(lambda y, t: 1e7 * (a - y), 0.0, [0, 1])[1, 0]

    assert_allclose(s2sad.grad(f)(0.0), 1, 1e-6)


@slow
def test_solution_is_followed_where_the_solver_has_drifted(either_tier):
    def f(y0):
        run = integrate.solve_ivp(lambda t, y: [y[1], -y[0]], (0, 300), y0, t_eval=[300])
        return run.y[0, 0]

    y0 = np.array([1.0, 0.5])  # the solution is linear in this, on a fixed mesh
    value, gradient = s2sad.value_and_grad(f)(y0)
    assert abs(value - y0 @ [np.cos(300), np.sin(300)]) > 0.01
    assert_allclose(gradient @ y0, value, 1e-6)


@slow
def test_doses_between_integrations(either_tier):
    def f(k):
        level = 0.0
        for _ in range(3):
            level = integrate.odeint(lambda y, t: -k * y, level + 1, [0, 0, 1])[-1, 0]
        return level

    assert_like(f, lambda k: np.exp(-k) + np.exp(-2 * k) + np.exp(-3 * k), 0.7)


@slow
def test_events_dense_output_and_times_that_vary(compiled):
    def halved(t, y):
        return y[0] - 0.5

    def f(p):
        k, t0, end, t = p
        run = integrate.solve_ivp(
            lambda t, y: -k * y,
            (t0, end),
            [1.0],
            dense_output=True,
            events=halved,
            rtol=1e-8,
            atol=0,
        )
        return run.y[0, -1] + run.sol(t)[0] + run.t_events[0][0]

    def exact(p):
        k, t0, end, t = p
        return np.exp(k * (t0 - end)) + np.exp(k * (t0 - t)) + t0 + np.log(2) / k

    p = np.array([1.5, 0.1, 2.0, 0.9])
    assert_like(f, exact, p, 1e-5)


class Tank:
    """A right side with every kind of effect."""

    def __init__(self, k):
        self.k, self.calls, self.seen, self.change = k, 0, [], np.zeros(1)

    def __call__(self, y, t):
        self.calls += 1
        self.last_time = t
        self.seen.append(t)
        print("at", t)
        log.debug("level %s", y)
        self.change[:] = -self.k * y
        return self.change


def test_effects_of_the_right_side_are_those_of_one_plain_call(compiled, capsys):
    def f(k):
        tank = Tank(k)
        return integrate.odeint(tank, [1.0], TIMES)[-1, 0], (tank.calls, tank.seen)

    expected, shown = f(0.5), capsys.readouterr().out
    outcome, gradient = s2sad.value_and_grad(f, has_aux=True)(0.5)
    assert (outcome, capsys.readouterr().out) == (expected, shown)
    assert_allclose(gradient, -2 / np.e, 1e-6)


@slow
@pytest.mark.parametrize("limit", [1.0, 9.0], ids=["raises", "returns"])
def test_counter_in_compiled_code_ends_where_the_plain_one_does(limit, compiled):
    class Decay:
        def __init__(self, k):
            self.k, self.calls = k, 0

        def __call__(self, t, y):
            self.calls += 1
            if t > limit:
                raise OverflowError(t)
            return -self.k * y

    def f(k):
        model = Decay(k)
        try:
            level = integrate.solve_ivp(model, (0, 2), [1.0], rtol=1e-8).y[0, -1]
        except OverflowError:
            level = k
        return level, model.calls

    (value, calls), gradient = s2sad.value_and_grad(f, has_aux=True)(0.5)
    assert_allclose([value, calls], f(0.5), 1e-12)
    assert_allclose(gradient, 1 if limit == 1 else -2 / np.e, 1e-5)


@slow
def test_variables_in_a_long_list_of_objects(compiled):
    class Leak:
        def __init__(self, k):
            self.k = k

    def f(k):
        leaks = [Leak(float(each)) for each in k[1:]]

        def right_side(y, t):
            log.debug("at %s", t)
            return -k[0] * y * sum(leak.k for leak in leaks)

        return integrate.odeint(right_side, 1.0, [0, 1])[1, 0]

    assert_like(f, lambda k: np.exp(-k[0] * np.sum(k[1:])), np.linspace(0.2, 0.0, 101), 1e-5)


@slow
def test_right_side_that_remembers_takes_the_general_rule():
    def f(k):
        when, rate = None, 0.0

        def decay(y, t):
            nonlocal when, rate
            if t != when:
                when, rate = t, k * t
            return -rate * y

        return integrate.odeint(decay, 1.0, [0, 2])[1, 0]

    assert_allclose(s2sad.grad(f)(0.5), -2 / np.e, 1e-5)


@slow
def test_right_side_over_dicts_and_counters(compiled):
    class Network:
        def __init__(self, k):
            self.reactions = [(Counter(a=2), Counter(b=1), k)]
            self.species, self.calls = ["a", "b"], 0

        def rhs(self, t, y):
            self.calls += 1
            level, change = dict(zip(self.species, y)), dict.fromkeys(self.species, 0.0)
            for used, made, k in self.reactions:
                rate = k * math.prod(level[s] ** n for s, n in used.items())
                for s, n in used.items():
                    change[s] -= n * rate
                for s, n in made.items():
                    change[s] += n * rate
            return [change[s] for s in self.species]

    def f(k):
        return integrate.solve_ivp(Network(k).rhs, (0, 1), [1, 0], rtol=1e-8, atol=1e-10).y[0, -1]

    assert_like(f, lambda k: 1 / (1 + 2 * k), 0.7)


@slow
@pytest.mark.parametrize("solver", ["odeint", "quad", "brentq"])
def test_tie_inside_the_function_is_flagged(solver):
    def rate(k):
        return 1.0 if k == 0 else np.expm1(k) / k

    solvers = {
        "odeint": lambda k: integrate.odeint(lambda y, t: -rate(k) * y, 1.0, [0, 1])[1, 0],
        "quad": lambda k: integrate.quad(lambda t: rate(k) * t, 0, 1)[0],
        "brentq": lambda k: optimize.brentq(lambda x: x * x - rate(k), 0, 3),
    }
    gradient = s2sad.grad(solvers[solver])
    with warnings.catch_warnings(action="error"):
        gradient(0.5)
    with pytest.warns(s2sad.GradientWarning, match="ties"):
        gradient(0.0)


JUMPING = {
    "state": lambda p: final(lambda t, y: [p[0] if y[0] < 1 else p[1]]),
    "time": lambda p: final(lambda t, y: np.where(t < p[0], 1.0, p[1])),
    "sign": lambda p: final(lambda t, y: [p[0] + np.sign(y[0] - 1) / 2], "Radau"),
    "integrand": lambda p: integrate.quad(lambda t: 1.0 if t < p[0] else p[1], 0, 2.3)[0],
}


def final(f, method="RK45"):
    return integrate.solve_ivp(f, (0, 2), [0.0], method, rtol=1e-8, atol=1e-8).y[0, -1]


@slow
@pytest.mark.parametrize("name", JUMPING)
def test_jump_that_moves_is_flagged(name):
    with pytest.warns(s2sad.GradientWarning, match="jumps at a place that moves"):
        s2sad.grad(JUMPING[name])(np.array([1.1, 0.3]))


@slow
@pytest.mark.filterwarnings("error")
def test_kinks_fixed_jumps_and_ties_at_rest_are_no_cause(compiled):
    def f(p):
        def right_side(t, y):
            level = np.where(y < 0, 0, y)  # it ties until the force sets in
            return (p[0] if t > 0.5 else 0.0) + p[1] * (level if level[0] > 1 else np.ones(1)) * (
                t > 1
            )

        return final(right_side)

    def exact(p):  # the level passes 1 at this time, and then grows exponentially
        time = 1 + (1 - p[0] / 2) / (p[0] + p[1])
        return (1 + p[0] / p[1]) * np.exp(p[1] * (2 - time)) - p[0] / p[1]

    assert_like(f, exact, np.array([1.1, 0.3]), 1e-4)


@slow
def test_many_variables_and_few_equations(either_tier):
    def f(w):
        return integrate.odeint(lambda y, t: -np.sum(w * w) * y, w[0, :2], [0, 1])[1, 0]

    assert_like(f, lambda w: w[0, 0] * np.exp(-np.sum(w * w)), np.full((40, 30), 0.02))


@slow
@pytest.mark.parametrize("count", [2, 30], ids=["forward passes", "reverse passes"])
def test_right_side_with_loops_and_writes(count, one_piece):
    def right_side(y, t, w):
        change, level = np.zeros(2), y.copy()
        for k in range(len(w)):
            level[k % 2] = np.sin(level[0] * level[1] / 9 + w[k])
            change += level * w[k] / len(w)
            level *= 0.9
        return change - y

    def f(w):
        return integrate.odeint(right_side, [1, 2], [0, 1], (w,), rtol=1e-12, atol=1e-12)[1] @ [
            1,
            2,
        ]

    w = np.linspace(1.2, 0.5, count)
    slopes = [(f(w + h) - f(w - h)) / 2e-4 for h in 1e-4 * np.eye(count)[:8]]
    assert_allclose(s2sad.grad(f)(w)[:8], slopes, 1e-5, 1e-7)


def test_newton_on_an_array(compiled):
    def f(c):
        return np.sum(optimize.newton(lambda x: x**3 - c * np.arange(1, 500), np.full(499, 5.0)))

    assert_allclose(s2sad.grad(f)(2.0), f(2.0) / 6, 1e-6)


@slow
@pytest.mark.parametrize("mode", ["reverse", "forward"])
def test_complex_state_and_variables(mode, compiled):
    def f(x):
        h = x * np.array([[0, 1j], [-1j, 0]])
        start = np.array([np.exp(1j * x), 0])
        run = integrate.solve_ivp(lambda t, y: -1j * h @ y, (0, 1), start, rtol=1e-9, atol=1e-11)
        return run.y[0, -1].real  # cos(x) ** 2

    assert_allclose(slope(mode, f, 0.4), -np.sin(0.8), 1e-6)


@slow
def test_shooting_and_a_double_integral(one_piece):
    def launch(k):
        def miss(v):
            return integrate.odeint(lambda y, t: [y[1], -k * y[0]], [0, v], [0, 1])[1, 0] - 1

        return optimize.brentq(miss, 0, 3, xtol=1e-9)

    assert_allclose(s2sad.grad(launch)(1.0), (1 - 1 / np.tan(1)) / np.sin(1) / 2, 1e-6)
    volume = s2sad.grad(lambda k: integrate.dblquad(lambda y, x: k * x * y, 0, 1, 0, k)[0])
    assert_allclose(volume(2.0), 3)


@pytest.mark.parametrize("mode", ["reverse", pytest.param("forward", marks=slow)])
def test_roots_and_integrals_call_a_function_with_effects_as_often_as_scipy(mode, compiled):
    calls = 0

    def f(c):
        def cubic(x):
            nonlocal calls
            calls += 1
            return x**3 - c

        return optimize.brentq(cubic, 0, 3) + integrate.quad(cubic, 0, c)[0]

    f(8.0)
    plain = calls
    assert_allclose(slope(mode, f, 8.0), 1 / 12 + 512 - 16)
    assert calls == 2 * plain


def decayed(k):
    return integrate.odeint(lambda y, t: -k * y, 1.0, TIMES)[-1, 0] + cube_root(k)


@slow
def test_dump_pickle_budget_and_numpy_backend(tmp_path):
    expected, gradient = -2 * np.exp(-2) + 1 / 3, s2sad.grad(decayed)
    others = s2sad.grad(decayed, memory="1MB"), s2sad.grad(decayed, backend="numpy")
    for each in gradient, pickle.loads(pickle.dumps(gradient)), *others:
        assert_allclose(each(1.0), expected, 1e-6)
    (path := tmp_path / "dump.py").write_text(s2sad.vjp(decayed).source(1.0))
    module = runpy.run_path(str(path))
    assert_allclose(module["decayed_vjp"](1.0)[1](1.0), expected, 1e-6)
    assert "interpreted" not in gradient.explain(1.0)


@slow
def test_failed_integration_is_refused():
    def f(k):
        return integrate.solve_ivp(lambda t, y: k * y * y, (0, 2), [1.0]).y[0, -1]

    with pytest.raises(s2sad.DifferentiationError, match="integration that failed"):
        s2sad.grad(f)(1.0)


def test_a_wide_system_takes_linear_memory():
    def f(x):
        run = integrate.solve_ivp(lambda t, y: -y, (0, 1), x, rtol=1e-6, atol=1e-9)
        return run.y[:, -1].sum()

    x = np.linspace(1, 2, 10_000)
    tracemalloc.start()
    gradient = s2sad.grad(f)(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(gradient, math.exp(-1), rtol=1e-5)
    assert peak < 8 * len(x) ** 2 / 4
