"""Dense matrices that take several sweeps, which run as one loop over a stack of unit vectors."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import rosen_hess

import s2sad
from s2sad.compile import stacking
from s2sad.compile.whole import Mode, compile_whole
from s2sad.ir.nodes import Loop, calls_in

both_modes = pytest.mark.parametrize("mode", ["forward", "reverse"])
RNG = np.random.default_rng(0)
X, A, B = np.linspace(0.1, 1, 11), RNG.normal(size=(13, 11)), RNG.normal(size=(12, 13))


def network(x, a, b):
    return b @ np.tanh(a @ x)


def network_jacobian(x, a, b):
    return b / np.cosh(a @ x) ** 2 @ a


def squarings(x, count):
    for _ in range(count):
        x = x * x
    return x


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def stacked(function, mode, *args):
    whole, _ = compile_whole(s2sad.jacobian(function)._invoke(args, {}), mode)
    return whole.stacked


@pytest.mark.parametrize("mode", [Mode.JVP, Mode.VJP, Mode.HVP])
def test_values_are_computed_once_for_all_directions(mode):
    def total(x, a, b):
        return np.sum(network(x, a, b))

    made = stacked(total if mode is Mode.HVP else network, mode, X, A, B)
    (loop,) = (op for op in made.function.regions[-1].operations if isinstance(op, Loop))
    assert made.width == 1
    assert {np.tanh, np.cosh}.isdisjoint(op.function for op in calls_in(loop.body))


def test_directions_share_a_sweep_that_has_no_matrix_product():
    assert stacked(squarings, Mode.JVP, X, 2).width == 8
    assert stacked(rosenbrock, Mode.HVP, X).width == 2


@pytest.mark.parametrize("mode", ["auto", "forward", "reverse"])
def test_first_and_later_calls_agree_with_the_closed_form(mode):
    jacobian = s2sad.value_and_jacobian(network, mode=mode, backend="numpy")
    for x, b in (X, B), (-X, B), (X, B[:3]), (X, B[:0]):
        value, found = jacobian(x, A, b)
        assert_allclose(value, network(x, A, b))
        assert_allclose(found, network_jacobian(x, A, b), strict=True)
        assert found.flags.c_contiguous


@both_modes
def test_blocks_of_trees_keep_their_places_and_types(mode):
    def f(p, s):
        y = p["m"] * p["zero"] * s
        return {"y": y, "again": y, "sum": p["v"].sum() * s, "n": 3}, "note"

    m, v = np.arange(6, dtype=np.float32).reshape(2, 3), X.astype(np.float32)
    jacobian = s2sad.jacobian(f, (0, 1), mode=mode, has_aux=True, backend="numpy")
    for s in 2.0, 3.0:
        found, aux = jacobian({"m": m, "zero": np.array(5, np.float32), "v": v}, s)
        for by_p, by_s in found["y"], found["again"]:
            identity = np.eye(6, dtype=np.float32).reshape(2, 3, 2, 3)
            assert_array_equal(by_p["m"], 5 * s * identity, strict=True)
            assert_array_equal(by_p["zero"], s * m, strict=True)
            assert_array_equal(by_p["v"], np.zeros((2, 3, 11)))
            assert_array_equal(by_s, 5 * m)
        assert_array_equal(found["sum"][0]["v"], np.full(11, s, np.float32), strict=True)
        assert (found["n"], aux) == (None, "note")


@both_modes
def test_array_that_is_overwritten_between_its_uses(mode):
    def f(x):
        weights = np.arange(11.0)
        early = weights * x
        weights[:] = 1.0
        y = x.copy()
        y[1:] += x[:-1]
        return early + weights * y

    expected = np.diag(np.arange(1.0, 12)) + np.eye(11, k=-1)
    assert_allclose(s2sad.jacobian(f, mode=mode, backend="numpy")(X), expected)


@pytest.mark.parametrize("mode", ["auto", "forward", "reverse"])
def test_arguments_are_written_once(mode):
    def advance(x, total):
        total += x * x
        x *= 2.0
        return x * total

    jacobian = s2sad.jacobian(advance, mode=mode, backend="numpy")
    for _ in range(2):
        x, total = X.copy(), np.ones(11)
        assert_allclose(jacobian(x, total), np.diag(2 + 6 * X**2))
        assert_allclose([x, total], [2 * X, 1 + X**2])


@both_modes
def test_tie_is_flagged_at_each_call(mode):
    def f(x):
        return x if x[0] == 0 else x + x[0]

    jacobian = s2sad.jacobian(f, mode=mode, backend="numpy")
    for _ in range(2):
        with pytest.warns(s2sad.GradientWarning, match="ties") as caught:
            assert_array_equal(jacobian(X - X[0]), np.eye(11))
        assert len(caught) == 1
    with warnings.catch_warnings(action="error"):
        assert_array_equal(jacobian(X), np.eye(11) + np.eye(1, 11))


def test_error_comes_from_the_line_that_raises_first():
    def f(x, table, k):
        for _ in range(2):
            if k >= len(table):
                raise ValueError("no such entry")
            x = x * x
        return x * table[k]

    with pytest.raises(ValueError, match="no such entry"):
        s2sad.jacobian(f, mode="forward", backend="numpy")(X, np.ones(2), 5)


@pytest.mark.parametrize("width", [1, 8])
def test_large_stack_of_unit_vectors_takes_linear_memory(width):
    number, matrix = stacking.unit_stacks([1.0, np.ones((20, 15), np.float32)], width)
    rows = np.column_stack([number.ravel(), matrix.reshape(-1, 300)])
    assert_array_equal(rows, np.eye(304 if width == 8 else 301, 301))
    low, high = np.lib.array_utils.byte_bounds(matrix)
    assert matrix.dtype == np.float32
    assert high - low < 3 * 301 * 4


@pytest.mark.slow
@both_modes
@pytest.mark.parametrize("size", [40, 300])
def test_native_code_agrees_with_closed_forms(mode, size):
    x, a = np.linspace(0.9, 1, size), RNG.normal(size=(size, size)) / size
    of_network = s2sad.jacobian(network, mode=mode, backend="native")
    of_squarings = s2sad.jacobian(squarings, mode=mode, backend="native")
    big = np.tile(a, (3, 1))  # the larger one is compiled at once
    for _ in range(2):
        assert_allclose(of_network(x, big, big.T), network_jacobian(x, big, big.T), atol=1e-14)
        assert_allclose(of_squarings(x, 3), np.diag(8 * x**7))


@pytest.mark.slow
def test_native_hessian_of_a_loop():
    def in_steps(x):
        return sum(rosenbrock(x[k : k + 2]) for k in range(len(x) - 1))

    hessian, x = s2sad.hessian(in_steps, backend="native"), np.linspace(-1, 2, 300)
    for _ in range(2):
        assert_allclose(hessian(x), rosen_hess(x), atol=1e-10)
