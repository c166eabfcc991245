"""Exported models pass ONNX's checker, and onnxruntime gets s2sad's numbers from them."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import s2sad

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
ELEMENTWISE = pytest.importorskip("s2sad.backends.onnx.elementwise").ELEMENTWISE
OFFSETS = np.array([0.5, -0.25, 2.0])


def ramp(*shape):
    return np.cos(np.arange(math.prod(shape)) * 1.7).reshape(shape)


def runner(model):
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [each.name for each in model.graph.input]
    return lambda *args: session.run(None, dict(zip(names, map(np.asarray, args), strict=True)))


def operators(graph):
    inner = (a.g for node in graph.node for a in node.attribute if a.HasField("g"))
    return {node.op_type for node in graph.node}.union(*map(operators, inner))


def network(w1, b1, w2, x, labels):
    scores = np.maximum(np.tanh(x @ w1 + b1), 0) @ w2
    scores = scores - scores.max(axis=1, keepdims=True)
    chosen = scores[np.arange(len(x)), labels]
    return np.mean(np.log(np.exp(scores).sum(axis=1)) - chosen)


def diffusion(k, start, steps):
    u = start.copy()
    inner = u[1:-1]
    for _ in range(steps):
        for i in range(1, len(u) - 1):
            if u[i] > 0:
                u[i] += k * np.sin(u[i - 1] - u[i + 1])
        inner *= 1 - k * u[:-2]
    return np.sum(u**2)


def newton_root(a):
    x = a
    while abs(x * x - a) > 1e-13:
        x = 0.5 * (x + a / x)
    return x


def leapfrog(c, start, steps):
    old, new = start.copy(), np.sin(start)
    for _ in range(steps):
        old[1:-1] = 2 * new[1:-1] - old[1:-1] + c * np.diff(new, 2)
        old, new = new, old
    return new @ new


def ragged(x):
    total = 0.0
    for n in range(len(x)):
        for k in range(n, -1, -2):
            total += np.sum(np.exp(x[:k] * total))
            if total > 3:
                break
        total *= 0.2
    return total


def scattered(x, index):
    y = np.zeros((2, 3))
    y.T[index, 1] = x  # of repeated indices, the last counts
    np.add.at(y[0], index, x**2)
    y[y < 0] = 0.5
    return np.sum(y**3 * OFFSETS)


def singular(x, w):
    return np.sum(np.where(x > 0, np.sqrt(x), 0)) + np.sqrt(w @ x)[1]


def transposed(a, x):
    return np.prod(a.T @ (a @ x))


def layers(batch):
    return ramp(3, 4), ramp(4), ramp(4, 3), ramp(batch, 3), np.arange(batch) % 3


CASES = {
    network: ((0, 1, 2), {"MatMul"}, [layers(5), layers(1)]),
    diffusion: ((0, 1), {"Loop", "If", "ScatterND"}, [(0.1, ramp(n), n - 2) for n in (7, 2, 4)]),
    newton_root: ((0,), {"Loop"}, [(2.0,), (1e4,), (1.0,)]),
    leapfrog: ((0, 1), {"ScatterElements"}, [(0.3, ramp(6), steps) for steps in (3, 4, 0)]),
    ragged: ((0,), {"Loop"}, [(ramp(6),), (ramp(0),)]),
    scattered: ((0,), {"ScatterElements"}, [(ramp(4), np.array([2, 0, 2, -2]))]),
    singular: ((0, 1), set(), [(np.array([0.0, 4.0]), np.array([[1.0, 0.0], [1.0, 1.0]]))]),
    transposed: ((0, 1), set(), [(ramp(3, 3), ramp(3))]),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
def test_one_model_serves_every_size_and_trip_count(function):
    wrt, expected_operators, calls = CASES[function]
    gradient = s2sad.grad(function, wrt, backend="numpy")
    model = s2sad.to_onnx(gradient, *calls[0])
    assert expected_operators <= operators(model.graph)
    run = runner(model)
    for args in calls:
        for found, expected in zip(run(*args), (function(*args), *gradient(*args)), strict=True):
            assert_allclose(found, expected, rtol=1e-11, atol=1e-14, strict=True)


UFUNCS = [f for f in ELEMENTWISE if isinstance(f, np.ufunc) and "bitwise" not in f.__name__]
POINTS = np.array([-np.inf, -40.0, -2.5, -1.0, -0.3, 1e-12, 0.3, 1.0, 1.5, 7.0, 800.0, np.inf])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("ufunc", sorted(set(UFUNCS) - {np.invert}, key=str), ids=str)
def test_elementwise_functions_are_numpys(ufunc):
    def apply(scale, *args):
        return scale, ufunc(*args)

    args = [POINTS] if ufunc.nin == 1 else [POINTS[1:-1, None], POINTS[2:-3]]
    _, _, found = runner(s2sad.to_onnx(s2sad.grad(apply, has_aux=True), 1.0, *args))(1.0, *args)
    assert_allclose(found, ufunc(*args), rtol=1e-13, strict=True)


@pytest.mark.parametrize(
    "index",
    [
        lambda i, k: (k, slice(None, None, -1)),
        lambda i, k: (slice(-9, None, k), ..., None),
        lambda i, k: (slice(k, 9), slice(9, -9, -2)),
        lambda i, k: (i, slice(None), i),
        lambda i, k: (slice(None), i[:, None], i),
        lambda i, k: (k, slice(1, None), i),
        lambda i, k: (..., i, k),
        lambda i, k: (slice(None), i > 0),
    ],
)
def test_indices_read_and_write_as_in_numpy(index):
    def f(a, i, k):
        b = a * 2
        b[index(i, k)] = np.sin(a[index(i, k)])
        return b, a[index(i, k)] * 1

    args = ramp(3, 3, 4), np.array([2, -3, 1]), -1
    expected, pullback = s2sad.vjp(f, backend="numpy")(*args)
    seeds = [np.cos(part) for part in expected]
    *found, gradient = runner(s2sad.to_onnx(s2sad.vjp(f), *args))(*args, *seeds)
    for ours, theirs in zip(found, f(*args), strict=True):
        assert_allclose(ours, theirs, strict=True)
    assert_allclose(gradient, pullback(tuple(seeds)))


def test_identity_takes_its_dtype_by_position():
    gradient = s2sad.grad(lambda a: np.sum(np.identity(len(a), float) * a), backend="numpy")
    assert_array_equal(runner(s2sad.to_onnx(gradient, ramp(2, 2)))(ramp(3, 3))[1], np.eye(3))


def test_inputs_and_outputs_bear_the_users_names():
    def f(params, value, axis, scale=3.0):
        return np.sum((params["w"] * value + OFFSETS).sum(axis)) * params["b"] * scale

    args = {"w": np.ones(3, np.float32), "b": 2.0}, np.ones(3), 0
    model = s2sad.to_onnx(s2sad.grad(f, ("value", "params")), *args)
    assert [x.name for x in model.graph.input] == ["value", "params.w", "params.b"]
    names = [x.name for x in model.graph.output]
    assert names == ["value_", "d_value", "d_params.w", "d_params.b"]
    found = runner(model)(np.ones(3), np.ones(3, np.float32), 2.0)
    assert found[0] == 31.5
    assert_array_equal(found[2], np.full(3, 6, np.float32), strict=True)


def test_a_model_fails_where_the_function_raises():
    def f(x):
        while x != 0:
            if x < 0:
                raise ValueError(f"{x} is negative")
            x -= 1
        return x

    run = runner(s2sad.to_onnx(s2sad.grad(f), 2.0))
    assert run(2.0) == [0, 1]
    with pytest.raises(Exception, match=f"raises.*idx={f.__code__.co_firstlineno + 3}"):
        run(2.5)


def test_a_model_fails_rather_than_wrap_an_integer_round():
    def f(x, n):
        factorial = 1
        for k in range(1, n + 1):
            factorial *= k
        return x / factorial

    run = runner(s2sad.to_onnx(s2sad.grad(f), 1.0, 3))
    assert_allclose(run(2.0, 20), np.array([2, 1]) / math.factorial(20))
    with pytest.raises(Exception, match="outgrows"):
        run(2.0, 21)


def solves(a):
    y = np.linalg.solve(a, a[0])
    return y @ y


def prints(a):
    print(a)
    return a.sum()


def turns_complex(a):
    z = a * 1j
    return np.sum(abs(z))


def catches(a):
    try:
        return a.sum()
    except ValueError:
        return 0.0


@pytest.mark.parametrize(
    ("function", "cause"),
    [(solves, "linalg.solve"), (prints, "print"), (turns_complex, "complex"), (catches, "try")],
)
def test_what_onnx_lacks_is_refused_by_line(function, cause):
    line = function.__code__.co_firstlineno + 1
    with pytest.raises(s2sad.DifferentiationError, match=rf"py:{line}, (.|\n)*because .*{cause}"):
        s2sad.to_onnx(s2sad.grad(function), np.eye(2))


def test_a_write_that_may_reach_another_array_is_refused():
    def f(x, a):
        b = np.reshape(a, -1)
        b[0] = 5.0
        return x * np.sum(a)

    with pytest.raises(s2sad.DifferentiationError, match="share"):
        s2sad.to_onnx(s2sad.grad(f), 1.0, np.eye(2))
