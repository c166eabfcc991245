"""Python's floats and `float32` in one list compile, and each keeps its own precision."""

from collections import deque

import numpy as np
import pytest
from numpy.testing import assert_allclose
from tiers import interpreted_calls

import s2sad

RATES = np.float32([0.7, -0.4, 1.3])
FINE = 1 + 2.0**-30  # single precision rounds this to 1


def history(p, n):
    values = [FINE]
    for _ in range(n):
        values.append(values[-1] * p[0] + p[1])
    return (values[0] - 1) * 2**30 * p[2] + values[-1]


def history_as_an_array(p, n):
    values = [FINE]
    for _ in range(n):
        values.append(values[-1] * p[0] + p[1])
    array = np.array(values)
    return (array[0] - 1) * 2**30 * p[2] + np.sum(array**2)


def stored_by_index(p, n):
    state = [FINE, 0.0, FINE]
    for k in range(n):
        state[k % 3] = state[k % 3] + 0.1 * p[k % 3] * state[(k + 2) % 3]
    return (state[2] - 1) * 2**30 * (n < 3) * p[2] + np.sum(state)


def oscillator(p, n):
    state, path = [1.0, 0.0], []
    for _ in range(n):
        x, v = state
        state = [x + 0.1 * v, v - 0.1 * p[0] * x + p[1] * v]
        path.append(state[0])
    return sum(path) + np.array(state) @ p[1:]


def rows(p, n):
    x, path = 1.0, [(0.0, 1.0)]
    for k in range(n):
        x = x * p[0] + p[1]
        path.append((0.1 * k, x))
    return np.mean(np.array(path) ** 2) * p[2]


def stacked_arrays(p, n):
    u, path = p[:2], [np.array([FINE, 0.0])]
    for _ in range(n):
        path.append(u := u * p[2])
    return np.sum(np.stack(path, axis=1) ** 2)


def counts_from_an_integer(p, n):
    totals = [0] * (n + 1)
    for k in range(n):
        totals[k + 1] = max(totals[k] + p[k % 3], 0.5)
    return sum(totals) * p[0]


def window(p, n):
    recent = deque([0.1, 0.2], maxlen=2)
    for _ in range(n):
        recent.append(p[0] * recent[0] + p[1] * recent[1])
    return np.mean(recent) * p[2]


def recursive(p, n):
    if n == 0:
        return 0.1
    first = recursive(p, n - 1)
    return first * p[0] + recursive(p, 0) * first


def after_a_double(p, n):
    values = [np.float64(0)]
    for _ in range(n):
        values.append(p[0] * p[1])
    return values[-1] * p[2]


def differences(f, n):
    p, steps = RATES.astype(float), 1e-6 * np.eye(3)
    return [(f(p + step, n) - f(p - step, n)) / 2e-6 for step in steps]


def assert_like_the_plain_call(f, n, backend):
    with interpreted_calls() as counter:
        value, gradient = s2sad.value_and_grad(f, backend=backend)(RATES, n)
    assert not counter.called, s2sad.grad(f).explain(RATES, n)
    expected = f(RATES, n)
    assert np.result_type(value) == np.result_type(expected)
    assert_allclose(value, expected, rtol=0 if backend == "numpy" else 1e-6)
    assert_allclose(gradient, differences(f, n), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("backend", ["numpy", pytest.param("auto", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "f",
    [
        history,
        history_as_an_array,
        stored_by_index,
        oscillator,
        rows,
        stacked_arrays,
        counts_from_an_integer,
        window,
        recursive,
        after_a_double,
    ],
)
def test_a_list_of_floats_and_singles_is_compiled(f, backend):
    for n in 1, 2, 7:
        assert_like_the_plain_call(f, n, backend)


def joined_in_two_precisions(x, n):
    y, z = x * np.ones(3), x
    for _ in range(n):
        y, z = np.r_[float(n), z[1:]], y
    return np.sum(y * z)


def test_a_path_of_a_rule_that_no_value_takes_does_not_fail_the_compiler(monkeypatch):
    monkeypatch.setenv("S2SAD_RAISE_INTERNAL", "1")
    gradient = s2sad.grad(joined_in_two_precisions, backend="numpy")
    for n in 1, 2:
        assert_allclose(gradient(RATES, n), [n % 2, -0.8, 2.6], rtol=1e-6)


def test_a_call_that_numpy_rejects_raises_only_where_it_runs(monkeypatch):
    def f(x):
        return np.astype(float(x[0]), float) if x[0] < 0 else x @ x

    monkeypatch.setenv("S2SAD_RAISE_INTERNAL", "1")
    assert_allclose(s2sad.grad(f, backend="numpy")(RATES), 2 * RATES)
