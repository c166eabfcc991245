"""Checkpointing changes what is held in memory, and nothing else."""

import re
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import s2sad

X = np.linspace(0.2, 1.0, 50)
BACKENDS = pytest.mark.parametrize("backend", ["numpy", "native"])


def waves(c, steps=400):
    old, u, new = np.sin(c), np.cos(c), np.zeros_like(c)
    inner, energy = c[1:-1], 0.0
    for t in range(steps, 0, -1):
        new[1:-1] = 2 * u[1:-1] - old[1:-1] + 0.1 * inner * (u[2:] - 2 * u[1:-1] + u[:-2])
        energy += new[t % 7] ** 2
        old, u, new = u, new, old
    return energy


def relaxes(u, rate):
    head, change = u[:10], 1.0
    while change > 1e-5:
        step = rate * np.sin(u)
        u -= step
        head *= 0.999
        change = np.abs(step).max()
        rate = np.minimum(rate * 1.001, 0.5)
    return np.sum(u) * 1e4


def stops_early(x, weights):
    y = x
    for k in reversed(range(1000)):
        y = np.tanh(y * weights) + 0.001 * k * x
        if k == 600:
            break
    weights[:] = 0.0
    return y.sum()


def few_long_runs(x):
    total = 0.0
    for run in range(2):
        y = x * (run + 1)
        for _ in range(300):
            y = np.sin(y) + 0.1 * x
        total += y.sum()
    return total


CALLS = [
    (waves, lambda: (X.copy(),), 0),
    (relaxes, lambda: (X.copy(), np.full(50, 0.01)), (0, 1)),
    (stops_early, lambda: (X.copy(), X[::-1].copy()), (0, 1)),
    (few_long_runs, lambda: (X.copy(),), 0),
]


@BACKENDS
@pytest.mark.parametrize("function, make, wrt", CALLS)
def test_a_budget_leaves_value_gradient_and_arguments_as_they_are(function, make, wrt, backend):
    plain, given = make(), make()
    s2sad.check_grad(function, *plain, wrt=wrt, backend="numpy", mode="reverse")
    want = s2sad.value_and_grad(function, wrt, backend="numpy")(*plain)
    got = s2sad.value_and_grad(function, wrt, backend=backend, memory="60kB")(*given)
    for a, b in zip((*got, *given), (*want, *plain)):
        assert_allclose(a, b, rtol=1e-8, atol=1e-12)


def peak(call):
    call()
    tracemalloc.start()
    call()
    size = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return size


@pytest.mark.parametrize("memory", [4_000_000, 1_500_000])
def test_the_tapes_stay_within_the_budget(memory):
    c = np.linspace(0.2, 1.0, 2000)
    free, bound = (s2sad.grad(waves, backend="numpy", memory=m) for m in (None, memory))
    assert peak(lambda: bound(c, 1000)) < memory < 15_000_000 < peak(lambda: free(c, 1000))
    assert_allclose(bound(c, 1000), free(c, 1000))


def test_a_checkpointed_pullback_is_a_value():
    x, weights = X.copy(), X[::-1].copy()
    want = s2sad.grad(stops_early)(x.copy(), weights.copy())
    _, pullback = s2sad.vjp(stops_early, memory="60kB", backend="numpy")(x, weights)
    x[:] = np.nan
    assert_allclose([pullback(1.0), pullback(2.0)], [want, 2 * want])


def test_a_budget_that_cannot_be_met_names_the_loop():
    with pytest.raises(MemoryError, match=r"memory=100 bytes\s+test_checkpoints.py:\d+, in waves"):
        s2sad.grad(waves, memory=100, backend="numpy")(X)
    with pytest.raises(ValueError, match="100MB"):
        s2sad.grad(waves, memory="plenty")


ENDLESS = """
import math, resource, s2sad

def iterate(x, n):
    for _ in range(n):
        x = math.sin(x)
    return math.sqrt(x)

gradient = s2sad.grad(iterate, backend="native")
gradient(1.0, 1000)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**27, used + 2**27))
gradient(1.0, 10**9)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space as Linux does")
def test_a_tape_that_cannot_be_allocated_names_the_loop_and_the_option(tmp_path):
    (script := tmp_path / "endless.py").write_text(ENDLESS)
    errors = subprocess.run([sys.executable, script], capture_output=True, text=True).stderr
    assert re.search(r"MemoryError: .*\n  endless.py:5, in iterate: .*\n.*memory=", errors)


def marked(x, steps):
    y = x.copy()
    for t in s2sad.checkpoint(range(steps)):
        y *= np.cos(y)
        if t == 5:
            print("once")
    return y.sum()


@s2sad.checkpoint
def block(y):
    for _ in range(20):
        y = np.sin(y)
    return y


def blocks(x, count):
    for _ in range(count):
        x = block(x)
    return x.sum()


def saved_bytes(function, *args):
    text = s2sad.grad(function, backend="numpy").explain(*args)
    return int(re.search(r"saves ([\d,]+) bytes", text)[1].replace(",", ""))


@BACKENDS
def test_a_marked_loop_saves_the_root_of_its_length_and_prints_once(backend, capsys):
    gradient = s2sad.grad(marked, backend=backend)(X, 400)
    assert capsys.readouterr().out == "once\n"
    y, slope = X.copy(), np.ones(50)
    for _ in range(400):
        y, slope = y * np.cos(y), slope * (np.cos(y) - y * np.sin(y))
    assert_allclose(gradient, slope, atol=1e-12)
    assert 20 * X.nbytes <= saved_bytes(marked, X, 400) < 25 * X.nbytes


@BACKENDS
def test_a_marked_function_saves_only_its_inputs(backend):
    s2sad.check_grad(blocks, X, 10, backend=backend, mode="reverse")
    assert saved_bytes(blocks, X, 10) < 15 * X.nbytes


def draws(x, rng):
    for _ in s2sad.checkpoint(range(5)):
        x = np.sin(x) * rng.normal()
    return x.sum()


def test_a_draw_cannot_be_replayed():
    with pytest.raises(s2sad.DifferentiationError, match=r"test_checkpoints.py:\d+.*rng.normal"):
        s2sad.grad(draws)(X, np.random.default_rng(0))
