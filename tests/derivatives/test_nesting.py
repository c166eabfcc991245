"""Transforms of transforms, and transforms called inside a differentiated function."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tiers import dispatched

import s2sad


def by_grad(f):
    return s2sad.grad(f, backend="numpy")


def by_jvp(f):
    return lambda x: s2sad.jvp(f, backend="numpy")(x, tangent=1.0)[1]


def by_vjp(f):
    return lambda x: s2sad.vjp(f, backend="numpy")(x)[1](1.0)


def by_jacobian(f):
    return s2sad.jacobian(f, backend="numpy")


WAYS = by_grad, by_jvp, by_vjp, by_jacobian
every_pair = pytest.mark.parametrize(("outer", "inner"), list(itertools.product(WAYS, WAYS)))


def power(x):
    """x**5, with a loop that writes."""
    powers = np.ones(6)
    for k in range(5):
        powers[k + 1] = powers[k] * x
    return powers[5]


def untyped_power(x):
    return dispatched(power(x))


@every_pair
@pytest.mark.parametrize("f", [power, untyped_power])
def test_second_derivative(outer, inner, f, route):
    assert outer(inner(f))(2.0) == 160


@every_pair
def test_levels_are_not_confused(outer, inner, route):
    assert outer(lambda x: x * inner(lambda y: x + y)(1.0))(1.0) == 1
    assert outer(lambda x: x * inner(lambda y: x * y)(x))(3.0) == 6
    assert outer(lambda x: inner(lambda y: x * x)(x))(3.0) == 0


@pytest.mark.parametrize("ways", list(itertools.product([by_grad, by_jvp], repeat=3)))
@pytest.mark.parametrize("f", [lambda x: x**5, power, untyped_power])
def test_third_derivative(ways, f):
    assert ways[0](ways[1](ways[2](f)))(2.0) == 240


def test_fourth_derivative_of_dispatched_code():
    assert by_grad(by_grad(by_grad(by_grad(untyped_power))))(2.0) == 240


@pytest.mark.parametrize(("transform", "expected"), [(s2sad.grad, 160), (s2sad.hessian, 240)])
def test_a_transform_that_a_compiled_helper_returns(transform, expected):
    def make(f):
        return transform(f)

    assert by_grad(lambda x: dispatched(make(untyped_power))(x))(2.0) == expected


def arrays_on_one_path(t):
    total = np.sum(np.exp(np.sin(np.cumsum(t * DATA[DATA > 0])))) if t > 0 else t**4
    return total * total * t


def test_reverse_over_reverse_takes_the_path_that_saves_no_arrays():
    assert by_grad(by_grad(arrays_on_one_path))(-1.0) == -9 * 8


def on_arrays(x, k):
    y = np.array([dispatched(x[0] ** 3), k * x[1], 2.0])
    y[1:] *= x[::-1][:2]
    return np.exp(1j * y).imag @ x


@pytest.mark.slow
@pytest.mark.parametrize(
    "f",
    [
        lambda x: s2sad.hvp(on_arrays)(x, x[2], tangent=x) @ x,
        lambda x: s2sad.hessian(lambda y: untyped_power(y[0] * y[1] * x[2]))(x)[0, 1],
        lambda x: s2sad.jvp(lambda y: s2sad.jvp(on_arrays)(y, x[2], tangent=x)[1])(x, tangent=x)[1],
    ],
    ids=["hvp", "hessian", "jvp"],
)
def test_third_derivative_of_dispatched_code_on_arrays(f):
    x = np.array([0.7, 0.4, 0.9])
    assert_allclose(s2sad.grad(f)(x), slopes(f, x), 1e-6)


def slopes(f, x):
    return np.array([(f(x + h) - f(x - h)) / 2e-6 for h in 1e-6 * np.eye(len(x))])


def check(f, x):
    expected, direction = slopes(f, x), np.arange(1.0, len(x) + 1)
    assert_allclose(by_grad(f)(x), expected, 1e-6, 1e-8)
    value, slope = s2sad.jvp(f, backend="numpy")(x, tangent=direction)
    assert_allclose([value, slope], [f(x), expected @ direction], 1e-6)


DATA = np.array([[1.0, 2.0], [0.5, -1.0], [-0.3, 0.8]])


def test_training_steps(route):
    def loss(params, decay):
        return np.sum(np.tanh(DATA @ params["w"] + params["b"]) ** 2) + decay * params["b"] ** 2

    def trained(x):
        params = {"w": x[:2], "b": 0.1}
        for _ in range(3):
            _, step = s2sad.value_and_grad(loss)(params, x[3])
            params = {key: params[key] - x[2] * step[key] for key in params}
        return loss(params, 0.0)

    check(trained, np.array([0.3, -0.2, 0.1, 0.5]))


def potential(q, k):
    total = 0.0
    for i in range(len(q) - 1):
        total += k * np.cos(q[i + 1] - q[i])
    return total


force = s2sad.grad(potential, backend="numpy")


def test_gradient_is_not_recomputed_from_what_was_overwritten():
    def f(x):
        q = x.copy()
        slope = s2sad.grad(lambda q: -np.sum(q * x))(q), s2sad.grad(lambda q: np.sum(q * q))(q)
        q *= 3.0
        return np.sum(slope[0] * x + slope[1] * x * q)

    check(f, np.array([0.3, -0.7]))


def test_force_from_a_potential(route):
    def simulate(x):
        q, p = x[:3].copy(), np.zeros(3)
        for _ in range(4):
            p -= 0.1 * force(q, x[3])
            q += 0.1 * p
        return q @ q

    check(simulate, np.array([0.3, -0.2, 0.9, 2.0]))


def test_gradient_through_the_gradient_of_a_loop_is_one_kernel():
    def simulate(x):
        y = x[0]
        for _ in range(5):
            y -= 0.01 * x[1] * s2sad.grad(power)(y)
        return y

    x, derivative = np.array([0.8, 1.5]), s2sad.grad(simulate, backend="native")
    assert "one kernel" in derivative.explain(x)
    assert_allclose(derivative(x), slopes(simulate, x), 1e-6)
    assert_allclose(s2sad.vjp(simulate, backend="native")(x)[1](1.0), derivative(x))
    assert_allclose(s2sad.hessian(simulate, backend="numpy")(x), slopes(derivative, x), 1e-6)


def test_laplacian_in_a_loss():
    def loss(w):
        second = s2sad.hessian(lambda x: np.sum(np.tanh(w * x * x[0])))(DATA[0])
        return np.trace(second) ** 2

    check(loss, np.array([0.3, -0.2]))


def test_jacobian_in_a_loss(route):
    def loss(x):
        return np.linalg.det(s2sad.jacobian(lambda y: np.sin(y * y[::-1] + x[0] * y))(x))

    check(loss, np.array([0.3, -0.7]))


def test_seed_and_tangent_may_vary_too(route):
    def f(x):
        y, pullback = s2sad.vjp(lambda v: np.sin(v) * x[0])(x)
        _, pushed = s2sad.jvp(np.exp)(y, tangent=x * x)
        return pullback(pushed) @ pullback(y)

    check(f, np.array([0.3, -0.7]))


class Layer:
    def __init__(self, w):
        self.w, self.calls = w, 0

    def __call__(self, x):
        self.calls += 1
        self.last = np.tanh(self.w * x)
        return np.sum(self.last**2)


def test_inner_function_may_write_its_arguments(route):
    def scaled(layer, y):
        y *= layer.w
        return layer(y)

    def f(x):
        layer, y = Layer(x * 2), x.copy()
        by_layer, by_y = s2sad.grad(scaled, (0, 1))(layer, y)
        return by_layer.w @ by_y + layer.calls * layer.last @ y

    check(f, np.array([0.3, -0.7]))


def test_write_by_two_routes_is_refused(route):
    def f(x):
        def inner(y):
            y[0] = 0.0
            return y @ x

        return np.sum(s2sad.grad(inner)(x))

    with pytest.raises(s2sad.DifferentiationError, match=r"(?s)two ways.*test_nesting.py:\d+"):
        s2sad.grad(f)(np.ones(2))


def test_hessian_is_the_jacobian_of_the_gradient(route):
    q = np.array([0.3, -0.2, 0.9])
    expected = slopes(lambda q: force(q, 2.0), q)
    for mode in "forward", "reverse":
        assert_allclose(s2sad.jacobian(force, mode=mode)(q, 2.0), expected, atol=1e-8)
    assert_array_equal(s2sad.jvp(force)(q, 2.0, tangent=None)[1], 0)
