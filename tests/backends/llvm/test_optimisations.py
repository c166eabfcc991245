import multiprocessing
import os
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import s2sad
from s2sad.backends import llvm
from s2sad.backends.llvm import threads
from s2sad.backends.llvm.variants import (
    KINDS,
)


def diffusion(u, steps):
    u = u.copy()
    for _ in range(steps):
        u[1:-1, 1:-2] = np.sin(u[2:, 1:-2] + u[:-2, :-3] - u[1:-1, 3:])
    return np.sum(u * u)


def clipped(x, steps):
    total = 0.0
    for i in range(steps):
        d = x[i, 0] - x[i, 1]
        if d > 0.1:
            d *= d
        total += np.exp(d)
    return total


def rotation(x, steps):
    v = np.ones(2)
    for _ in range(steps):
        v = np.tanh(x[:2, :2] @ v + np.array([v[1], 1.0]))
    return np.sum(v)


def whitening(x, steps):
    total = 0.0
    for k in range(steps):
        total += np.sum(np.linalg.solve(np.tril(x) + 9 * np.eye(len(x)), x[k]) @ (x @ x))
    return total


def waves(x, steps):
    v = x[0]
    for k in range(steps):
        v = np.sin(v * x[:, k]) + 1
    return v[0]


SWITCHES = {
    "gather": diffusion,
    "fuse threads vectorise vector_math assume_angles assume_broadcast assume_strides": waves,
    "assume_finite assume_shapes": waves,
    "select scalar_math reassociate assume_indices assume_integers": clipped,
    "tiny assume_slices": rotation,
    "triangular tiles": whitening,
}


@pytest.mark.parametrize(
    ("switch", "function"), [(name, f) for names, f in SWITCHES.items() for name in names.split()]
)
def test_each_optimisation_changes_the_code_and_not_the_result(monkeypatch, rng, switch, function):
    x, loaded, load = rng.normal(size=(15, 15)), [], llvm.load
    wanted = s2sad.value_and_grad(function, backend="numpy")(x, 3)
    monkeypatch.setattr(llvm, "load", lambda ir, *rest: loaded.append(ir) or load(ir, *rest))
    for disabled in "", switch:
        monkeypatch.setenv("S2SAD_DISABLE", disabled)
        value, gradient = s2sad.value_and_grad(function, backend="native")(x, 3)
        assert_allclose(value, wanted[0], 1e-12)
        assert_allclose(gradient, wanted[1], 1e-10, 1e-12)
    without = llvm.llvm_text(loaded[-1])
    monkeypatch.delenv("S2SAD_DISABLE")
    assert llvm.llvm_text(loaded[-1]) != without


def test_with_no_assumption_at_all(monkeypatch, rng):
    monkeypatch.setenv("S2SAD_DISABLE", ",".join(f"assume_{kind}" for kind in KINDS))
    x = rng.normal(size=(7, 9))
    for function in diffusion, rotation:
        wanted = s2sad.grad(function, backend="numpy")(x, 3)
        assert_allclose(s2sad.grad(function, backend="native")(x, 3), wanted, 1e-10, 1e-12)


@pytest.mark.parametrize("function", [diffusion, clipped, whitening])
def test_a_long_kernel_is_right_without_the_optimisers(monkeypatch, rng, function):
    monkeypatch.setenv("S2SAD_DISABLE", "llvm")
    x = rng.normal(size=(15, 15))
    wanted = s2sad.grad(function, backend="numpy")(x, 3)
    assert_allclose(s2sad.grad(function, backend="native")(x, 3), wanted, 1e-10, 1e-12)


def chained(x):
    y = np.exp(-x * x) / (1 + x * x)
    return np.sum(y * x), np.max(y), np.sum(np.sin(y), axis=1), np.sum(y, axis=0)


def test_a_chain_and_its_sums_are_one_vector_loop_with_no_temporary(compiled):
    def energy(x):
        y = np.exp(-x * x)
        return np.sum(y * x) + np.sum(y)

    ir = compiled(energy, np.ones(1)).ir
    assert "s2sad_allocate" not in llvm.llvm_text(ir)
    assert re.search(r"fma\.v\d+f64|fmul <\d+ x double>", llvm.llvm_text(ir, optimised=True))


def test_results_do_not_depend_on_the_threads(compiled, monkeypatch, rng):
    def rows(x):
        return chained(x)[:3]

    x, results = rng.normal(size=(301, 499)), []
    for count in "1", "4", "2":
        monkeypatch.setenv("S2SAD_NUM_THREADS", count)
        made = compiled(rows, x)
        results += [made.check(x, rtol=1e-11), *(made.run(x) for _ in range(5))]
    for result in results:
        for a, b in zip(result, results[0]):
            assert_array_equal(a, b)
    compiled(chained, x).check(x, rtol=1e-11)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_use_threads(compiled, monkeypatch, rng):
    monkeypatch.setenv("S2SAD_NUM_THREADS", "2")
    x = rng.normal(size=300_000)
    made = compiled(lambda x: np.sum(np.exp(x)), x)
    made.check(x)
    child = multiprocessing.get_context("fork").Process(target=made.check, args=(x,))
    child.start()
    child.join(30)
    assert child.exitcode == 0


def test_a_wrong_thread_count_is_reported(monkeypatch):
    monkeypatch.setenv("S2SAD_NUM_THREADS", "many")
    with pytest.raises(ValueError, match="S2SAD_NUM_THREADS"):
        threads.thread_count()
