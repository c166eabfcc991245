"""CuPy arrays. The refusals come before anything runs, so they need not even a stand-in."""

import math
import sys
from dataclasses import dataclass
from types import ModuleType

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import s2sad

X = np.array([0.5, -1.0, 2.0, 1.5])


@pytest.fixture
def device_array(monkeypatch):
    """An array that looks like CuPy's and holds nothing."""

    class ndarray(bytes):
        dtype, ndim, shape, size = np.dtype(float), 1, (4,), 4

    cupy = ModuleType("cupy")
    cupy.ndarray = ndarray
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    return ndarray()


def shift(y):
    y[1:] = y[:-1]
    return y @ np.array([1.0, 10.0, 100.0, 1000.0])


def element_then_write(y):
    first = y[0]
    y[0] = 7.0
    return first * first * y[0]


def scalar_kept_while_updated(y):
    total = y.sum()
    start = total
    for k in range(3):
        total *= y[k]
    return total + start**2


def steered(y):
    total = np.zeros(np.sum(y > 0))
    while total.sum() < 20:
        total += y[y > 0] * y[np.argmax(y)]
    return np.sum(total) * math.cos(y[1])


def masked_root(y):
    return np.sum(np.where(y > 0, np.sqrt(y), 0.0))


def linear_algebra(y):
    matrix = np.outer(y, y) + np.eye(len(y))
    return np.linalg.solve(matrix, y) @ np.tanh(y) + np.linalg.norm(matrix) + y[[0, 0, 2]].mean()


@pytest.mark.parametrize(
    "f",
    [shift, element_then_write, scalar_kept_while_updated, steered, masked_root, linear_algebra],
)
@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_value_writes_and_gradient_are_those_on_the_host(cp, f, dtype):
    host, gradient_of = X.astype(dtype), s2sad.value_and_grad(f)
    with np.errstate(invalid="ignore"):
        expected, slopes = s2sad.value_and_grad(f, backend="numpy")(host)
    for _ in range(2):
        value, gradient = gradient_of(moved := cp.asarray(X, dtype))
        assert type(gradient) is cp.ndarray and gradient.dtype == dtype
        assert_allclose(float(value), expected, rtol=1e-5)
        assert_allclose(gradient.get(), slopes, rtol=1e-4)
        assert_array_equal(moved.get(), host)


def binned(y):
    mass = np.histogram(y, bins=3, range=(-1.0, 2.0), weights=y * y)[0]
    return mass @ np.arange(3.0) + np.sum(np.bincount(np.argsort(y) // 2, y) ** 2)


def mirrored(y):
    table = np.empty((4, 4))
    for i in range(4):
        table[i, : i + 1] = y[i] * y[: i + 1]
        table[: i + 1, i] = table[i, : i + 1]
    return y @ table @ y


def ordered(y):
    return np.partition(y, 2)[2] * np.unique(y)[0] + np.sum(np.insert(y, 1, y[3]) ** 2)


def convolved(y):
    return np.sum(np.convolve(y, y[:2]) ** 2) * np.sum(s2sad.stop_gradient(y))


def singular(y):
    matrix = np.outer(y, y) + np.diag(y * [1, 1, 0, 0])
    return np.linalg.det(matrix) + np.einsum("ii->i", matrix) @ np.linalg.eigvalsh(matrix)


@pytest.mark.parametrize(
    "f", [binned, mirrored, ordered, convolved, pytest.param(singular, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("disabled", ["gpu_kernels", pytest.param("", marks=pytest.mark.slow)])
def test_helpers_of_rules_take_device_arrays(cp, monkeypatch, f, disabled):
    monkeypatch.setenv("S2SAD_DISABLE", disabled)
    expected, slopes = s2sad.value_and_grad(f, backend="numpy")(X)
    value, gradient = s2sad.value_and_grad(f)(cp.asarray(X))
    assert_allclose(float(value), expected)
    assert_allclose(gradient.get(), slopes, atol=1e-12)


def test_assignment_that_overruns_its_source_is_refused_as_on_the_host(cp, monkeypatch):
    monkeypatch.setenv("S2SAD_DISABLE", "gpu_kernels")

    def spread(y, start):
        y[start::2] = y[:3]
        return y @ np.arange(6.0)

    with pytest.raises(s2sad.DifferentiationError, match=r"(?s)y\[start::2\] = .*overwritten"):
        s2sad.grad(spread)(cp.arange(6.0), 0)


def test_cupys_own_functions_structures_and_host_numbers(cp):
    @dataclass
    class Model:
        weights: list
        scale: float

    def loss(model, rate):
        return model.scale * rate * cp.sum(cp.exp(model.weights[0]) * cp.ones(4))

    d_model, d_rate = s2sad.grad(loss, (0, 1))(Model([cp.asarray(X)], 2.0), np.float64(3.0))
    assert_allclose(d_model.weights[0].get(), 6 * np.exp(X))
    assert type(d_model.scale) is float and type(d_rate) is np.float64
    assert_allclose([d_model.scale, d_rate], np.exp(X).sum() * np.array([3, 2]))


def test_one_gradient_serves_the_host_and_the_device(cp):
    gradient = s2sad.grad(masked_root)
    for array in (abs(X), cp.asarray(abs(X)), abs(X)):
        assert type(found := gradient(array)) is type(array)
        assert_allclose(cp.asnumpy(found), 0.5 / np.sqrt(abs(X)))


def test_pullback_takes_seeds_from_either_side_and_outlives_writes(cp):
    (squares, growth), pullback = s2sad.vjp(lambda y: (y * y, np.exp(y.sum())))(cp.asarray(X))
    squares[...] = growth[...] = 0
    for seed in (X, cp.asarray(X)):
        assert_allclose(pullback((seed, 1.0)).get(), 2 * X * X + np.exp(X.sum()))


def test_racing_writes_are_refused(cp):
    def scatter(y, places):
        z = np.zeros(4)
        z[places] = y
        return z @ np.arange(4.0)

    gradient = s2sad.grad(scatter)
    assert_array_equal(gradient(cp.asarray(X), cp.array([3, 2, 1, 0])).get(), [3, 2, 1, 0])
    with pytest.raises(s2sad.DifferentiationError, match=r"(?s)repeated index.*z\[places\] = y"):
        gradient(cp.asarray(X), cp.array([3, 3, 1, 0]))


def product(y, weights):
    return np.sum(y * weights)


def through_a_set(y):
    return sum({y[0], y[1]})


def noisy(y):
    return np.random.normal() * y[0]


def test_mixing_host_and_device_is_refused(device_array):
    with pytest.raises(s2sad.DifferentiationError, match=r"(?s)test_device.py:\d+.*weights is on"):
        s2sad.grad(product)(device_array, X)


@pytest.mark.parametrize(
    ("derivative", "cause"),
    [
        (s2sad.grad(through_a_set), r"sum\(\{y\[0\], y\[1\]\}\)"),
        (s2sad.grad(noisy), "draws random numbers"),
        (s2sad.grad(masked_root, memory="1MB"), "memory="),
        (s2sad.grad(masked_root, backend="native"), "native"),
        (lambda y: s2sad.jvp(masked_root)(y, tangent=y), "only grad"),
        (s2sad.hessian(masked_root), "Only grad"),
        (lambda y: s2sad.grad(lambda k: k * s2sad.grad(through_a_set)(y)[0])(1.0), "asnumpy"),
    ],
)
def test_what_cannot_run_on_the_device_is_refused(device_array, derivative, cause):
    with pytest.raises(s2sad.DifferentiationError, match=rf"(?s)test_device.py:\d+.*{cause}"):
        derivative(device_array)
