import gc
import os
import signal
import subprocess
import sys
import threading
import traceback
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import s2sad
from s2sad.backends import llvm
from s2sad.backends.llvm import kernel
from s2sad.runtime import chain


def smooth(x, n):
    for i in range(n):
        x[i] += x[i + 1]
    return x[0]


def test_a_bad_index_raises_from_the_users_line_after_the_same_writes():
    x, plain = np.arange(5.0), np.arange(5.0)
    with pytest.raises(IndexError):
        smooth(plain, 9)
    with pytest.raises(IndexError) as raised:
        s2sad.grad(smooth, backend="native")(x, 9)
    assert_array_equal(x, plain)
    assert traceback.extract_tb(raised.tb)[-1].line == "x[i] += x[i + 1]"


def test_a_loop_that_is_checked_beforehand_copies_no_argument(compiled):
    def double(x, n):
        for i in range(n):
            x[i + 1] = 2 * x[i]
        return n

    assert "PyArray_NewCopy" not in llvm.llvm_text(compiled(double, np.ones(1), 1).ir)


def test_a_read_only_array_is_not_written(compiled):
    x = np.ones(3)
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        compiled(smooth, x, 1).run(x, 1)


@pytest.mark.parametrize("x", [[1.0, 2.0], np.ones(2, int), np.ones(2, ">f8"), np.ones((2, 1))])
def test_an_argument_of_another_type_goes_to_python(compiled, x):
    made = compiled(smooth, np.ones(1), 1)
    assert made.run(x, 1) == (x[0],) and made.bail_outs == 1


def test_prints_and_draws_happen_once_whatever_bails_out(compiled, capsys):
    def noisy(x, rng, n):
        count = 1
        for k in range(n):
            noise = rng.normal(size=len(x))
            noise *= 2
            x[k - 1 : k + 1] += np.sum(noise)
            print(k)
            count *= 1000
        return count

    made = compiled(noisy, np.ones(1), np.random.default_rng(), 1)
    for n in 3, 9:  # the first breaks an assumption, and the second overflows
        mine, plain = [(np.zeros(4), np.random.default_rng(1), n) for _ in range(2)]
        assert made.run(*mine) == (1000**n,)
        assert capsys.readouterr().out.split() == [str(k) for k in range(n)]
        noisy(*plain)
        capsys.readouterr()
        assert_allclose(mine[0], plain[0])
        assert mine[1].random() == plain[1].random()
    assert made.bail_outs == 1


def test_kernels_never_warn_and_obey_errstate(compiled):
    def logarithms(x):
        return np.log(x), np.log(x + 0j)

    x = np.zeros(2)
    made = compiled(logarithms, x)
    with np.testing.assert_no_warnings():
        assert made.run(x)[0][0] == -np.inf
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        made.run(x)
    made.check(x)


def test_ctrl_c_ends_an_endless_loop(compiled):
    def endless(x):
        while x > 0:
            x = x * 0.5 + 1
        return x

    made = compiled(endless, 1.0)
    made.run(-1.0)
    threading.Timer(0.02, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        made.run(1.0)


def test_an_array_that_cannot_be_allocated_raises_memory_error(compiled):
    def huge(n, k):
        x = np.empty((n, n))
        x[k, k] = 1.0
        return x[k, k]

    for n in 2**23, 2**32:
        with pytest.raises(MemoryError):
            compiled(huge, 1, 1).run(n, 0)


def drift(x, steps):
    total = 0.0
    for t in range(steps):
        x = np.sort(np.sin(x)) * x[t]
        total += np.sum(x)
    return total


def test_nothing_leaks_on_any_path(monkeypatch):
    monkeypatch.setattr(kernel, "HOT_SECONDS", np.inf)
    gradient, pulled = s2sad.grad(drift, backend="native"), s2sad.vjp(drift, backend="native")
    x = np.linspace(1, 2, 100)

    def exercise():
        gradient(x, 5)
        pulled(x, 5)[1](1.0)
        with pytest.raises(IndexError):
            gradient(x[:3], 5)

    exercise()
    gc.collect()
    references = sys.getrefcount(x)
    tracemalloc.start()
    for _ in range(40):
        exercise()
    gc.collect()
    before = tracemalloc.get_traced_memory()[0]
    for _ in range(200):
        exercise()
    gc.collect()
    grown = tracemalloc.get_traced_memory()[0] - before
    tracemalloc.stop()
    assert grown < 4000 and sys.getrefcount(x) == references
    assert llvm.release_memory() > 0 == llvm.release_memory()


def test_pullbacks_keep_their_own_state(rng):
    points = rng.normal(size=(3, 100))
    pullbacks = [s2sad.vjp(drift, backend="native")(x, 4)[1] for x in points]
    llvm.release_memory()
    for x, pullback in [*zip(points, pullbacks)] * 2:
        assert_allclose(pullback(2.0), 2 * s2sad.grad(drift, backend="numpy")(x, 4))


def test_zero_times_infinity_is_zero_in_the_chain_rule():
    def masked(x):
        total = 0.0
        for _ in range(2):
            total += np.sum(np.where(x > 0, np.sqrt(x), 0.0))
        return total

    gradient = s2sad.grad(masked, backend="native")
    assert_array_equal(gradient(np.array([1.0, 4.0])), [1.0, 0.5])
    assert_array_equal(gradient(np.array([0.0, -1.0, np.nan, 4.0])), [0.0, 0.0, 0.0, 0.5])


def test_a_guard_stays_where_its_nan_would_only_steer_the_program(compiled):
    def steered(slope, adjoint):
        return 1.0 if chain(slope, adjoint) == 0 else 2.0

    compiled(steered, 1.0, 1.0).check(np.inf, 0.0)


def test_only_a_hot_kernel_is_specialised_on_its_sizes(compiled, compilations, monkeypatch, rng):
    def spun(a, v):
        for _ in range(3):
            v = np.linalg.solve(a, a.T @ v) / np.linalg.det(a)
        return v

    def check(n):
        made.check(rng.normal(size=(n, n)) + 3 * np.eye(n)[::-1], rng.normal(size=n), rtol=1e-9)

    def kernels():
        return [module for module in compilations if "@kernel_" in module.text()]

    monkeypatch.setattr(kernel, "HOT_SECONDS", 0)
    made = compiled(spun, np.eye(1), np.ones(1))
    for n in 2, 3, 4, 20, 5, 5, 5:
        check(n)
    assert len(kernels()) == 1
    made = compiled(spun, np.eye(1), np.ones(1))
    for n in 3, 3, 3, 3, 3, 4, 3:
        check(n)
    assert len(kernels()) == 2


@pytest.mark.slow
def test_the_library_is_whole_whoever_installs_it_first(tmp_path):
    (script := tmp_path / "late.py").write_text(
        "import numpy as np, s2sad\n"
        "from s2sad.backends.llvm import library, threads\n"
        "threads.configure(), library.install()\n"
        "def power(x):\n"
        "    for _ in range(3):\n"
        "        x = x * x\n"
        "    return x.sum()\n"
        "print(s2sad.grad(power, backend='native')(np.ones(100))[0])\n"
    )
    variables = os.environ | {"S2SAD_CACHE_DIR": str(tmp_path / "cache")}
    done = subprocess.run([sys.executable, script], env=variables, capture_output=True, text=True)
    assert done.stdout == "8.0\n", done.stderr
