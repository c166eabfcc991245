"""What varies, what the caller sees afterwards, and what a pullback keeps."""

import dataclasses
import gc
import tracemalloc
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tiers import dispatched

import s2sad

pytestmark = pytest.mark.usefixtures("route")


class Node:
    def __init__(self, value, following=None):
        self.value, self.following = value, following


@dataclasses.dataclass(frozen=True)
class Rates:
    gain: np.ndarray


NOMINAL, SETTINGS, BODY = Rates(np.array([1.0, 2.0])), {"rate": 2.0}, Node(3.0)


def test_argument_is_the_callers_own_object():
    log = []

    def keep(x, table):
        log.extend([x, table, table["w"]])
        return dispatched(x) @ table["w"]

    x, table = np.ones(2), {"w": np.ones(2), "t": (1.0, 2.0)}
    pair = table["t"]
    s2sad.grad(keep, (0, 1))(x, table)
    assert all(a is b for a, b in zip([*log, table["t"]], [x, table, table["w"], pair]))


def test_frozen_instance_that_is_also_a_global_gives_partials():
    def ratio(rates):
        return np.sum(dispatched(rates).gain / NOMINAL.gain)

    assert_array_equal(s2sad.grad(ratio)(NOMINAL).gain, [1.0, 0.5])


def test_array_in_an_instance_that_is_also_another_argument_gives_partials():
    x = np.array([1.0, 2.0])
    node = Node(x)
    gradient = s2sad.grad(lambda node, other: dispatched(node).value ** 2 @ other)(node, x)
    assert_array_equal(gradient.value, [2.0, 8.0])
    assert node.value is x


def test_columns_of_one_array_are_separate_and_may_be_written():
    def update(a, b):
        a *= dispatched(b)
        b += 1
        return a @ b

    table = np.array([[1.0, 2.0], [3.0, 4.0]])
    gradient = s2sad.grad(update)(table[:, 0], table[:, 1])
    assert_array_equal(gradient, [6.0, 20.0])
    assert_array_equal(table, [[2.0, 3.0], [12.0, 5.0]])


def test_mutable_instance_that_is_also_a_global_is_refused():
    with pytest.raises(s2sad.DifferentiationError, match="reached in two ways"):
        s2sad.grad(lambda body: dispatched(body).value * BODY.value)(BODY)


def test_bump_and_restore_of_a_dict_that_is_also_a_global_is_refused():
    def bumped(settings):
        saved = dispatched(settings)["rate"]
        settings.update(rate=saved + 1)
        price = SETTINGS["rate"] * saved
        settings.update(rate=saved)
        return price

    with pytest.raises(s2sad.DifferentiationError, match="reached in two ways"):
        s2sad.grad(bumped)(SETTINGS)
    assert SETTINGS == {"rate": 2.0}


def test_tied_weights_share_their_gradient():
    w = np.array([1.0, 2.0])
    gradient = s2sad.grad(lambda n: dispatched(n).value ** 2 @ n.following)(Node(w, w))
    assert_array_equal(gradient.value, [3.0, 12.0])
    assert_array_equal(gradient.following, [3.0, 12.0])


def test_view_that_is_never_read_shares_the_gradient_too():
    w = np.array([1.0, 2.0, 3.0])
    gradient = s2sad.grad(lambda n: n.following @ n.following)(Node(w, w[1:]))
    assert_array_equal(gradient.value, [0.0, 4.0, 6.0])


def test_long_cyclic_chain():
    def total(first):
        node, result = first.following, first.value**2
        while node is not first:
            node, result = node.following, result + node.value**2
        return result

    last = first = Node(1.0)
    for _ in range(1500):
        first = Node(2.0, first)
    last.following = first
    assert_array_equal(s2sad.flatten(s2sad.grad(total)(first))[0], [4.0] * 1500 + [2.0])


def test_exception_leaves_what_a_plain_call_would():
    def stop(state, x):
        dispatched(state).append(state[0] * 2)
        x[0] = 5.0
        raise KeyError("mine")

    state, x = [1.5], np.zeros(2)
    with pytest.raises(KeyError, match="mine"):
        s2sad.vjp(stop, (0, 1))(state, x)
    assert (state, x.tolist()) == ([1.5, 3.0], [5.0, 0.0])


def test_pullback_outlives_writes_to_arguments_results_and_gradients():
    def f(x, matrix, index):
        y = np.exp(np.linalg.solve(dispatched(matrix), x * x)[index])
        return [y]

    x, matrix, index = np.array([1.0, 2.0]), 2 * np.eye(2), np.array([1, 0])
    value, pullback = s2sad.vjp(f)(x, matrix, index)
    expected = np.exp([0.5, 2.0]) * x * [3, 1]
    for array in x, matrix, index, value.pop(), pullback([np.ones(2)]):
        array[...] = 0
    assert_allclose(pullback([np.array([1.0, 3.0])]), expected)


def test_gradient_shares_no_memory_with_the_seed():
    seed = np.ones(2)
    _, pullback = s2sad.vjp(lambda a, b: dispatched(a) + b, (0, 1))(np.ones(2), np.ones(2))
    a, b = pullback(seed)
    assert not any(np.shares_memory(*pair) for pair in [(a, b), (a, seed), (b, seed)])


def test_generator_that_outlives_the_call_runs_on():
    def f(x):
        return x * x, (x * k for k in dispatched(range(3)))

    _, rest = s2sad.grad(f, has_aux=True)(2.0)
    assert list(rest) == [0.0, 2.0, 4.0]


def test_backward_pass_does_not_warn_and_zero_masks_infinity():
    def f(x):
        root = np.sqrt(dispatched(x))
        return 0.0 * root[0] + root[1] + 0.0 * float(x[0]) ** 0.5

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_array_equal(s2sad.grad(f)(np.array([0.0, 4.0])), [0.0, 0.25])


def test_warning_points_at_the_users_line():
    def f(x):
        warnings.warn(f"at {dispatched(x)}", stacklevel=1)
        return x

    with pytest.warns(UserWarning) as caught:
        s2sad.grad(f)(1.0)
    assert (caught[0].filename, caught[0].lineno) == (__file__, f.__code__.co_firstlineno + 1)


def test_memory_is_that_of_the_saved_values():
    def smooth(x, matrix, steps):
        for _ in range(steps):
            x = dispatched(x + 1 - 0.5 * x[::-1])
            x[:10] = matrix @ x[:1000]
        return x.sum()

    x, matrix = np.ones(20_000), np.full((10, 1000), 1e-3)
    gradient = s2sad.grad(smooth, backend="numpy")
    gradient(x, matrix, 2)
    gc.collect()
    gc.disable()  # no array may wait for the collector, which each Python runs at other times
    tracemalloc.start()
    try:
        gradient(x, matrix, 100)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        gc.enable()
    assert peak < 30 * x.nbytes
