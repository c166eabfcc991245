"""Independent loops run on threads, and give one result whatever their number."""

import math
import os
import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import s2sad
from s2sad.backends import native
from s2sad.backends.llvm import emitter


def pairs(x, k):
    energy = 0.0
    for i in range(len(x)):
        for j in range(i + 1, len(x)):
            gap = x[i] - x[j]
            if gap * gap < 0.5:
                energy += k * math.cos(gap)
    return energy


def ensemble(x, k):
    """Each member takes its own number of steps."""
    ends = np.zeros(len(x))
    for i in range(len(x)):
        state, clock = np.array([x[i], 0.0]), 0.0
        while clock < 1.0 + i % 3:
            state = state + 0.01 * np.array([state[1], -k * math.sin(state[0])])
            clock += 0.0101
        ends[i] = state[0]
    return np.sum(ends**2)


def stepped(x, k):
    for _ in range(3):
        force = np.zeros(len(x))
        for i in range(len(x)):
            for j in range(i):
                pull = math.tanh(k * (x[j] - x[i]))
                force[i] += pull
                force[j] -= pull
        x = x + 1e-3 * force
    return np.sum(x**3)


def responses(x, k):
    """Each step makes and solves a system of its own."""
    total, ramp = 0.0, np.linspace(0.0, 1.0, 12)
    for w in x:
        matrix = np.eye(12) * (3 + w * w) + k * np.cos(np.outer(ramp, ramp) * w) / 12
        total += np.sum(np.linalg.solve(matrix, ramp) ** 2)
    return total


def fields(x, k):
    """Members start from one array, and save the arrays that follow it."""
    ends = np.zeros(len(x))
    for _ in range(2):
        start = np.linspace(0.0, 1.0, 100) * k + np.mean(ends)
        for i in range(len(x)):
            u = start
            for _ in range(1 + i % 4):
                u = np.sin(u * x[i]) + 0.5 * u[::-1]
            ends[i] = np.mean(u[u > -0.123])
    return np.sum(ends**2)


def running_total(x, k):
    """The running value is read, so the order matters."""
    total = 0.0
    for i in range(len(x)):
        for j in range(len(x)):
            total += 1e-5 * math.sin(k * x[i] * x[j] + total)
    return total


def relaxed(x, k):
    """Each row reads the one before."""
    y = x.copy()
    for i in range(1, len(x)):
        for j in range(len(x)):
            y[i] += 1e-3 * math.sin(k * y[i - 1] * x[j])
    return np.sum(y)


def wrapped_round(x, k):
    """Negative counters meet positive ones."""
    y = x.copy()
    for i in range(-len(x), len(x)):
        for j in range(len(x)):
            y[i] = y[i] * (1 + 1e-4 * k * x[j])
    return np.sum(y)


X = np.random.default_rng(0).normal(size=300)


@pytest.fixture
def shared(monkeypatch):
    """List the loops that are written for threads."""
    found, real = [], emitter.write_parallel_loop
    monkeypatch.setattr(emitter, "write_parallel_loop", lambda *a: found.append(a[1]) or real(*a))
    return found


def check(function):
    gradient = s2sad.value_and_grad(function, (0, 1), backend="native")
    for x in X, X[:5], X[:1], X:
        value, (d_x, d_k) = gradient(x, 1.3)
        ahead, behind = (function(x + step * np.cos(x), 1.3 + step) for step in (1e-7, -1e-7))
        assert_allclose(value, function(x, 1.3), 1e-11)
        assert_allclose(d_x @ np.cos(x) + d_k, (ahead - behind) / 2e-7, 1e-5, 1e-6)
    return value, d_x, d_k


@pytest.mark.parametrize(
    "function",
    [
        pairs,
        pytest.param(ensemble, marks=pytest.mark.slow),
        pytest.param(stepped, marks=pytest.mark.slow),
        pytest.param(responses, marks=pytest.mark.slow),
        pytest.param(fields, marks=pytest.mark.slow),
    ],
)
def test_the_result_does_not_depend_on_the_threads(function, shared, monkeypatch):
    from s2sad.backends.llvm import threads

    wanted = check(function)
    sweeps = {False} if function in (pairs, responses) else {False, True}
    assert {loop.reverse for loop in shared} == sweeps
    for count in "1", "5":
        monkeypatch.setenv("S2SAD_NUM_THREADS", count)
        threads.configure()
        value, gradients = s2sad.value_and_grad(function, (0, 1), backend="native")(X, 1.3)
        assert_array_equal(np.hstack([value, *gradients]), np.hstack(wanted))
    monkeypatch.undo()
    threads.configure()


@pytest.mark.slow
@pytest.mark.parametrize("function", [running_total, relaxed, wrapped_round])
def test_iterations_that_depend_on_each_other_stay_in_order(function):
    check(function)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "in_pullback"),
    [(ensemble, ""), (stepped, ""), (fields, ""), (lambda x, k: 2 * fields(x, k), "assume_parts")],
)
def test_a_pullback_reads_the_tapes_of_threads(function, in_pullback, shared, monkeypatch):
    wanted = s2sad.grad(function, (0, 1), backend="numpy")(X, 1.3)
    value, pullback = s2sad.vjp(function, (0, 1), backend="native")(X, 1.3)
    s2sad.vjp(function, (0, 1), backend="native")(X[::-1].copy(), 0.4)
    monkeypatch.setenv("S2SAD_DISABLE", in_pullback)
    assert_allclose(value, function(X, 1.3), 1e-11)
    for seed in 1.0, -2.0:
        assert_allclose(np.hstack(pullback(seed)), seed * np.hstack(wanted), 1e-8, 1e-10)
    assert {loop.reverse for loop in shared} == {False, True}


@pytest.mark.slow
@pytest.mark.parametrize("function", [responses, fields])
def test_parts_give_their_memory_back(function):
    gradient = s2sad.grad(function, backend="native")
    gradient(np.tile(X, 4), 1.3)
    native.release_memory()
    tracemalloc.start()
    for _ in range(20):
        gradient(np.tile(X, 4), 1.3)
    native.release_memory()
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 30_000


TRACED = """\
import tracemalloc
import numpy as np
import s2sad

@s2sad.jit(backend="native")
def power(a, n):
    for _ in range(n):
        a = a @ a
    return a

a = np.full((200, 200), 1 / 200)
power(a, 1)
tracemalloc.start()
np.testing.assert_allclose(power(a, 20), a, 1e-6)
"""


@pytest.mark.slow
def test_a_worker_may_allocate_while_memory_is_traced(tmp_path):
    """It needs the GIL for that. A deadlock would hang the suite, so this has its own process."""
    (script := tmp_path / "traced.py").write_text(TRACED)
    settings = os.environ | {"S2SAD_NUM_THREADS": "4"}
    subprocess.run([sys.executable, script], env=settings, check=True, timeout=120)


def test_an_error_in_one_part_is_raised_and_writes_stop_there(shared):
    def roots(out, x):
        for i in range(len(x)):
            for j in range(len(x)):
                out[i] += math.sqrt(x[i] + 0 * x[j])

    x, out = np.ones(600), np.zeros(600)
    x[400] = -1
    with pytest.raises(ValueError, match="math domain error|nonnegative"):
        s2sad.jit(roots)(out, x)
    assert_array_equal(out, [600] * 400 + [0] * 200)
    assert shared


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer")
@pytest.mark.parametrize("stuck", [0, 99_999])
def test_an_endless_part_answers_a_signal(stuck, shared):
    def spin(x):
        total = 0.0
        for i in range(len(x)):
            y = x[i]
            while y < 1:
                y = y * 2
            total += y
        return total

    def interrupt(*_):
        raise KeyboardInterrupt

    x, compiled = np.ones(100_000), s2sad.jit(spin)
    assert compiled(x) == len(x)
    x[stuck] = 0
    before = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    try:
        with pytest.raises(KeyboardInterrupt):
            compiled(x)
    finally:
        signal.signal(signal.SIGALRM, before)
    assert compiled(x + 1) == 2 * len(x) - 1
