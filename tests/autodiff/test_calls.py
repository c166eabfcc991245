"""In a dump, a helper has a `_vjp` of its own. Each dump is run, and held against differences."""

import ast
import copy
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import s2sad

X = np.array([0.3, -0.7, 1.1, 0.5])
DAMPING = 0.25


def load(f, *args):
    """Check a dump, and return what it defines. Its inputs are spoilt before the pullback runs."""
    text = s2sad.vjp(f, wrt=(0, 1)).source(*args)
    exec(text, module := {})
    given, plain = copy.deepcopy(args), copy.deepcopy(args)
    value, pullback = module[f"{f.__name__}_vjp"](*given)
    assert_allclose(value, f(*plain))
    assert_allclose(given[0], plain[0])
    given[0][...] = np.nan

    def at(step, k):
        moved = list(copy.deepcopy(args))
        moved[k] = moved[k] + step * np.cos(5 * moved[k])
        return f(*moved)

    for k, gradient in [*enumerate(pullback(1.0)), *enumerate(pullback(1.0))]:
        slope = np.sum(gradient * np.cos(5 * args[k]))
        assert_allclose(slope, (at(1e-6, k) - at(-1e-6, k)) / 2e-6, rtol=1e-6, atol=1e-8)
    functions = [node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef)]
    module["signatures"] = {f.name: [a.arg for a in f.args.args] for f in functions[1:]}
    return module


def morse(r, depth, width=1.5):
    decay = np.exp(-width * r)
    return depth * (1 - decay) ** 2


def called_in_many_ways(x, a):
    total = morse(a, 2.0) + morse(x[0], depth=a, width=0.5) + morse(a, a)
    for k in range(len(x)):
        total += morse(x[k], 3.0)
    return total


def test_one_vjp_serves_all_the_calls_of_a_signature():
    module = load(called_in_many_ways, X, 0.8)
    assert module["signatures"] == {"morse_vjp": ["r", "depth", "width"]}


def test_the_vjp_of_a_helper_can_be_called_by_itself():
    value, pullback = load(called_in_many_ways, X, 0.8)["morse_vjp"](math.log(2), 4.0, 1.0)
    assert_allclose([value, *pullback(1.0)], [1.0, 2.0, 0.25])


def number_and_array(x, a):
    return morse(a, 2.0) * np.sum(morse(x, a))


def test_each_signature_has_its_own():
    assert list(load(number_and_array, X, 0.8)["signatures"]) == ["morse_vjp", "morse_vjp_1"]


def swing(state, dt):
    angle, speed = state
    speed = speed - dt * (np.sin(angle) + DAMPING * speed)
    return angle + dt * speed, speed


def tuples(x, a):
    state = x[0], x[1]
    for _ in range(len(x)):
        state = swing(state, a)
    return state[0]


def test_tuples_are_spread_and_globals_are_passed():
    module = load(tuples, X, 0.1)
    assert module["signatures"] == {"swing_vjp": ["angle", "speed", "dt", "DAMPING"]}
    (angle, speed), _ = module["swing_vjp"](0.0, 1.0, 0.5, 1.0)
    assert (angle, speed) == (0.25, 0.5)


class Tank:
    def __init__(self, level, leak):
        self.level, self.leak = level, leak

    def fill(self, inflow):
        self.level = self.level * np.exp(-self.leak) + inflow
        return self.level**2


def methods(x, a):
    upper, lower = Tank(x[0], a), Tank(x[1], 2 * a)
    return lower.fill(upper.fill(x[2])) + upper.fill(lower.level)


def test_a_method_takes_the_attributes_that_it_reads_and_returns_those_that_it_assigns():
    signatures = load(methods, X, 0.4)["signatures"]
    assert signatures == {"Tank_fill_vjp": ["self_level", "self_leak", "inflow"]}


def midpoint(rate, y, dt):
    return y + dt * rate(y + dt / 2 * rate(y))


def nested(x, a):
    def logistic(y):
        return a * y * (1 - y)

    for _ in range(len(x)):
        x = midpoint(logistic, x, 0.1)
    return x @ x


def test_a_helper_calls_the_vjp_of_another():
    signatures = load(nested, X, 0.4)["signatures"]
    assert signatures == {"midpoint_vjp": ["a", "y", "dt"], "logistic_vjp": ["y", "a"]}


def squash(v):
    return np.tanh(v * v + 1)


def overwritten_afterwards(x, a):
    y = a * x
    z = squash(y)
    y[1:] = z[:-1]
    z *= a
    return y @ z + np.sum(squash(x))


def relax(u, k):
    u[1:-1] += k * np.sin(u[2:] - u[:-2])


def writes_its_argument(x, a):
    for _ in range(len(x)):
        relax(x, a)
        relax(x[::-1], 0.5)
    return x @ x


def sweep(u, source, h, sweeps):
    for _ in range(sweeps):
        u[1:-1] = 0.5 * (u[2:] + u[:-2] + h**2 * source[1:-1])


def measures_what_it_has_written(x, a):
    u = np.zeros(x.shape)
    for _ in range(len(x)):
        sweep(u, x, a, 4)
        x[1] = a * u[1]
    return u @ x


def square_in_place(u, k):
    u *= k * u
    return u @ u


def reads_what_it_has_written(x, a):
    return square_in_place(x, a) * square_in_place(x, 0.5)


def bond(x, k, rest):
    return (x[k + 1] - x[k] - rest) ** 2


def picks_elements(x, a):
    return sum(bond(x, k, a) for k in range(len(x) - 1))


def settle(y, a, steps):
    for _ in range(steps):
        y = np.sin(a * y)
    return y


def may_return_its_argument(x, a):
    return settle(x, a, len(x) - 4) @ settle(x, a, len(x))


def scaled(v, factor):
    return np.sin(v) * v * (1.0 if factor is None else factor)


def optional(x, a):
    factor = None
    total = 0.0
    for item in x:
        total += scaled(item, factor)
        if item < 0:
            factor = a * item
    return total


def peak(v, axis):
    return np.log(np.sum(np.exp(v), axis=axis))


def needs_a_constant(x, a):
    return np.sum(peak(a * x.reshape(2, 2), 0) ** 2)


def interpreted(x, a):
    total = float(len({1, 2}))
    for item in x:
        total += morse(item, a) * morse(a, total)
    return total


@pytest.mark.parametrize(
    ("f", "name"),
    [
        (overwritten_afterwards, "squash_vjp"),
        (writes_its_argument, "relax_vjp"),
        (measures_what_it_has_written, "sweep_vjp"),
        (reads_what_it_has_written, "square_in_place_vjp"),
        (picks_elements, "bond_vjp"),
        (may_return_its_argument, "settle_vjp"),
        (optional, "scaled_vjp"),
        (needs_a_constant, "peak_vjp"),
        (interpreted, "morse_vjp"),
    ],
)
def test_the_helper_is_a_call(f, name):
    assert name in load(f, X, 0.6)["signatures"]


def test_reading_one_element_adds_to_one_element():
    value, pullback = load(picks_elements, X, 0.6)["bond_vjp"](np.array([0.0, 3.0, 9.0]), 0, 1.0)
    d_rest = pullback(1.0, d_x := np.ones(3))
    assert (value, d_rest, list(d_x)) == (4.0, -4.0, [-3.0, 5.0, 1.0])


def window(n):
    steps = np.arange(n) / n
    return np.sin(np.pi * steps) ** 2


def constant_helper(x, a):
    return a * x @ window(len(x))


def test_a_helper_that_nothing_varies_in_is_a_plain_function():
    assert load(constant_helper, X, 0.6)["signatures"] == {"window": ["n"]}


def shift(source, target):
    for k in range(1, len(source)):
        target[k] = np.sin(source[k - 1]) * target[k]


def one_array_twice(x, a):
    shift(x[::-1], x)
    return a * x @ x


def tail(v, a):
    return v[int(a * a + 1) :]


def writes_through_a_result(x, a):
    tail(x, 0.5)[0] *= a
    return x @ x


def spring(k, x):
    return -k * x


def one_liner(x, a):
    return spring(a, x[0]) * (lambda v: np.sin(v) * v + a)(x[1])


@pytest.mark.parametrize("f", [one_array_twice, writes_through_a_result, one_liner])
def test_what_cannot_be_a_call_or_is_too_short_stays_inlined(f):
    assert load(f, X, 0.6)["signatures"] == {}


def test_the_ir_has_its_helpers_inlined():
    for function in s2sad.to_ir(tuples, X, 0.1), s2sad.grad(tuples).ir(X, 0.1):
        assert "swing" not in str(function) and "np.sin" in str(function)
