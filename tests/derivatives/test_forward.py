"""Forward mode and products with the Hessian."""

import dataclasses
import math
import pickle
import tracemalloc
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import s2sad


def decay(rate, y, observed):
    loss = 0.0
    for t in range(len(observed)):
        y = y - rate * y * y
        loss += (y - observed[t]) ** 2
    return loss


def shift(y):
    y[1:] = y[:-1]
    return y * y


def rosenbrock(x):
    total = 0.0
    for i in range(len(x) - 1):
        total += 100 * (x[i + 1] - x[i] ** 2) ** 2 + (1 - x[i]) ** 2
    return total


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_loop_agrees_with_differences(backend):
    observed, step = np.linspace(1, 2, 5), 1e-6
    value, slope = s2sad.jvp(decay, (0, 1), backend=backend)(0.1, 2.0, observed, tangent=(1.0, 3.0))
    up, down = (decay(0.1 + h, 2.0 + 3 * h, observed) for h in (step, -step))
    assert_allclose([value, slope], [decay(0.1, 2.0, observed), (up - down) / 2 / step], 1e-7)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_hessian_product_of_a_loop(backend):
    from scipy.optimize import rosen_hess_prod

    x, v = np.linspace(-1, 2, 6), np.arange(6.0)
    assert_allclose(s2sad.hvp(rosenbrock, backend=backend)(x, tangent=v), rosen_hess_prod(x, v))


def test_argument_is_written_but_its_tangent_is_not(route):
    y, tangent = np.array([1.0, 2.0, 3.0]), np.array([1.0, 10.0, 100.0])
    _, slope = s2sad.jvp(shift)(y, tangent=tangent)
    assert_array_equal(slope, [2, 2, 40])
    assert_array_equal(y, [1, 1, 2])
    assert_array_equal(tangent, [1, 10, 100])


def test_argument_may_be_its_own_tangent(route):
    def f(y):
        y *= 2.0
        return y * y

    y = np.array([1.0, 2.0])
    assert_array_equal(s2sad.jvp(f)(y, tangent=y)[1], [8, 32])


def test_write_does_not_reach_a_tangent_that_was_only_passed_on(route):
    def f(x):
        y = x + 1.0
        y[0] = 0.0
        return x * y

    assert_array_equal(s2sad.jvp(f)(np.array([2.0, 3.0]), tangent=np.ones(2))[1], [0, 7])


def test_derivatives_own_their_memory(route):
    tangent = np.ones(2)
    _, parts = s2sad.jvp(lambda x: (x, x + 1, x[::-1], x))(np.zeros(2), tangent=tangent)
    arrays = [tangent, *parts]
    assert not any(np.shares_memory(a, b) for k, a in enumerate(arrays) for b in arrays[:k])


def test_tangent_is_broadcast_with_its_value(route):
    _, slope = s2sad.jvp(lambda a, x: a + x)(1.0, np.zeros((2, 3), np.float32), tangent=2.0)
    assert slope.dtype == np.float32
    assert slope.flags.writeable
    assert_array_equal(slope, np.full((2, 3), 2))


def test_zero_tangent_times_an_infinite_slope_is_zero_and_silent(route):
    def f(a, x):
        return math.sqrt(a) + np.sum(np.where(x > 0, np.sqrt(x), 0.0))

    x = np.array([0.0, 4.0])
    with warnings.catch_warnings(action="error"):
        assert s2sad.jvp(f, (0, 1))(0.0, x, tangent=(0.0, np.ones(2)))[1] == 0.25
        assert s2sad.jvp(f, (0, 1))(0.0, x, tangent=(1.0, None))[1] == np.inf


@dataclasses.dataclass
class Spring:
    stiffness: float
    rest: np.ndarray
    name: str


def test_structures_go_in_and_come_out(route):
    def f(spring, x):
        return {"force": spring.stiffness * (spring.rest - x), "count": len(x)}, "note"

    spring, x = Spring(2.0, np.array([1.0, 2.0]), "a"), np.zeros(2)
    _, slope, aux = s2sad.jvp(f, has_aux=True)(spring, x, tangent=Spring(1.0, np.ones(2), None))
    assert_array_equal(slope["force"], [3, 4])
    assert (slope["count"], aux) == (None, "note")


def test_outputs_name_what_is_written(route):
    def square(x, out):
        out[:] = x * x

    _, slope = s2sad.jvp(square, outputs="out")(np.arange(3.0), np.empty(3), tangent=np.ones(3))
    assert_array_equal(slope, [0, 2, 4])


def test_wrong_tangents_are_named(route):
    with pytest.raises(ValueError, match=r"tangent has shape \(2,\)"):
        s2sad.jvp(shift)(np.ones(3), tangent=np.ones(2))
    with pytest.raises(ValueError, match="tuple of 2"):
        s2sad.jvp(decay, (0, 1))(0.1, 2.0, [1.0], tangent=1.0)
    with pytest.raises(TypeError, match="tangent="):
        s2sad.hvp(rosenbrock)(np.ones(3))
    with pytest.raises(s2sad.DifferentiationError, match="one real number"):
        s2sad.hvp(shift)(np.ones(3), tangent=np.ones(3))


def test_dispatched_forward_mode_keeps_no_tape(monkeypatch):
    def relax(x):
        for _ in range(200):
            x = np.sin(x)
        return x

    monkeypatch.setenv("S2SAD_DISABLE", "promote")
    x, forward = np.ones(10_000), s2sad.jvp(relax)
    forward(x[:2], tangent=x[:2])
    tracemalloc.start()
    forward(x, tangent=x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * x.nbytes


def test_draws_are_made_once(route):
    def noisy(x, rng):
        total = 0.0
        for v in x:
            total += v**3 * rng.normal()
        return total

    rng, x = np.random.default_rng(0), np.array([1.0, 2.0])
    draws = np.random.default_rng(0).normal(size=5)
    assert_allclose(s2sad.jvp(noisy)(x, rng, tangent=x)[1], 3 * x**3 @ draws[:2])
    assert_allclose(s2sad.hvp(noisy)(x, rng, tangent=x), 6 * x**2 * draws[2:4])
    assert rng.normal() == draws[4]


def test_rrule_alone_is_refused_until_there_is_an_frule(route):
    def cube(x, scale=2.0):
        return scale * x**3

    @s2sad.rrule(cube)
    def _(x, scale=2.0):
        return cube(x, scale), lambda d: (3 * scale * x**2 * d, x**3 * d)

    def f(x):
        return cube(x) + 1

    for transform in s2sad.jvp, s2sad.hvp:
        with pytest.raises(s2sad.DifferentiationError, match=r"(?s)test_forward.py:\d+.*frule"):
            transform(lambda x: f(x) ** 2)(1.0, tangent=1.0)

    @s2sad.frule(cube)
    def _(x, scale, d_x, d_scale):
        return cube(x, scale), 3 * scale * x**2 * d_x + x**3 * d_scale

    assert s2sad.jvp(f)(2.0, tangent=1.0) == (17, 24)
    assert s2sad.grad(f)(2.0) == 24
    assert s2sad.hvp(f)(2.0, tangent=1.0) == 24
    assert s2sad.grad(s2sad.grad(f))(2.0) == 24


def test_frule_replaces_the_source_and_alone_serves_no_gradient(route):
    def rounded(x):
        return np.round(x)

    @s2sad.frule(rounded)
    def _(x, d_x):
        return rounded(x), d_x

    def f(x):
        return np.sum(rounded(x) ** 2)

    x = np.array([0.9, 2.2])
    assert s2sad.jvp(f)(x, tangent=np.ones(2)) == (5, 6)
    assert_array_equal(s2sad.jacobian(f)(np.full(12, 0.9)), np.full(12, 2))
    with pytest.raises(s2sad.DifferentiationError, match=r"(?s)test_forward.py:\d+.*s2sad.rrule"):
        s2sad.grad(f)(x)


def test_frule_is_inlined_and_what_it_reads_stays_live():
    slope = [1.0]

    def rounded(x):
        return np.round(x)

    @s2sad.frule(rounded)
    def _(x, d_x):
        return rounded(x), slope[0] * d_x

    def f(x):
        return rounded(x) ** 2

    derivative = s2sad.jvp(f)
    assert "def f_jvp" in derivative.source(2.9)
    assert derivative(2.9, tangent=1.0) == (9, 6)
    slope[0] = 2.0
    assert derivative(2.9, tangent=1.0) == (9, 12)


@s2sad.differentiate(wrt="k")
def energy(x, k):
    return k * x * x


def test_decorator_offers_jvp_and_transforms_can_be_pickled():
    assert pickle.loads(pickle.dumps(energy.jvp))(3.0, 1.0, tangent=2.0) == (9, 18)
    assert pickle.loads(pickle.dumps(s2sad.hvp(energy)))(3.0, 1.0, tangent=2.0) == 4
    assert pickle.loads(pickle.dumps(s2sad.hessian(s2sad.grad(energy))))(3.0, 1.0) == 0


@pytest.mark.parametrize(("transform", "name"), [(s2sad.jvp, "jvp"), (s2sad.hvp, "hvp")])
def test_dump_runs_as_it_stands(transform, name):
    args, derivative, module = (0.1, 2.0, np.arange(4.0)), transform(decay, (0, 1)), {}
    text = derivative.source(*args)
    exec(text, module)
    dumped = module[f"decay_{name}"](*args, tangent=(1.0, 2.0))
    assert_allclose(dumped, derivative(*args, tangent=(1.0, 2.0)))
    assert "y_dot" in text
    assert ("saved" in text) == (name == "hvp")
    assert "loop" in str(derivative.ir(*args))
    assert "native code" in derivative.explain(*args)


def test_dump_needs_no_example_arguments():
    def f(x, y):
        y *= x
        return np.sin(y)

    module = {}
    exec(s2sad.jvp(f).source(), module)
    assert_allclose(module["f_jvp"](0.5, 2.0, tangent=1.0), (np.sin(1), 2 * np.cos(1)))
