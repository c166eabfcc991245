"""Unusual sizes, layouts and interruptions give the right gradient or the user's own exception."""

import contextlib
import gc
import math
import operator
import os
import signal
import sys
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose

import s2sad
from s2sad import specialise
from s2sad.backends import python
from s2sad.backends.llvm import entry
from s2sad.compile import pipeline
from s2sad.compile.piece import Piece
from s2sad.interpreter import elementwise
from s2sad.support import recursion

X = np.array([0.3, 0.7, 1.1])


def iterated_sine(a, steps):
    for _ in range(steps):
        a = np.sin(a)
    return a.sum()


def test_column_after_a_block_of_columns():
    gradient = s2sad.grad(iterated_sine)
    for a in np.ones((4, 5))[:, :3], X[:, None], np.ones((1, 4)).T:
        assert_allclose(gradient(a, 1), np.cos(a))


def test_many_axes_of_length_one():
    def loss(x, n):
        return iterated_sine(x.reshape((3,) + (1,) * 11) * np.ones((n,) * 12), n)

    assert_allclose(s2sad.grad(loss)(X, 1), np.cos(X))


def test_long_chain_of_pairs():
    def loss(x):
        chain, total = (), 0.0
        for value in x:
            chain = value * value, chain
        while chain:
            head, chain = chain
            total += head
        return total

    assert_allclose(s2sad.grad(loss)(np.ones(9000)), 2)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_single_precision_loop_under_try(dtype):
    def loss(x):
        with contextlib.suppress(KeyError):
            total = x[0] * 0
            for value in x:
                total += value * value
        return total.real

    assert_allclose(s2sad.grad(loss)(X.astype(dtype)), 2 * X, rtol=1e-6)


def test_budget_does_not_depend_on_earlier_calls():
    gradient, wide = s2sad.grad(iterated_sine, memory="2MB"), np.ones(50_000)
    for _ in range(2):
        assert_allclose(gradient(wide, 2), np.cos(1) * np.cos(np.sin(1)))
        assert np.all(gradient(np.ones(1000), 30_000) > 0)


NEVER = {
    "arange": lambda: np.arange(10**14).mean(),
    "small steps": lambda: np.arange(0.0, 1.0, 1e-14).mean(),
    "power": lambda: float(7**10**13),
    "shift": lambda: float(1 << 10**14),
    "factorial": lambda: float(math.factorial(10**12)),
    "text": lambda: len("ab" * 10**14),
    "range": lambda: sum(range(10**14)),
    "counts": lambda: np.bincount([1], minlength=10**14).sum(),
}


@pytest.mark.parametrize("huge", NEVER.values(), ids=NEVER)
def test_branch_that_does_not_run_is_not_evaluated(huge):
    def loss(x, exact):
        return x * huge() if exact else x * x

    assert s2sad.grad(loss, backend="numpy")(3.0, False) == 6


def test_branch_that_does_not_run_imports_nothing(tmp_path, monkeypatch):
    (tmp_path / "rarely_needed.py").write_text("GAIN = 5.0\n")
    monkeypatch.syspath_prepend(tmp_path)

    def loss(x, wanted):
        if wanted:
            import rarely_needed

            return x * rarely_needed.GAIN
        return x * x

    gradient = s2sad.grad(loss)
    assert gradient(3.0, False) == 6 and "rarely_needed" not in sys.modules
    assert gradient(3.0, True) == gradient(3.0, True) == 5
    del sys.modules["rarely_needed"]


def products(x, steps):
    a = np.ones((100, 100)) * x
    for _ in range(steps):
        a = np.tanh(a @ a)
    return a.sum()


def products_under_try(x, steps):
    try:
        return products(x, steps)
    except KeyError:
        return 0.0


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
@pytest.mark.parametrize("function", [products, products_under_try])
def test_exception_of_a_signal_handler_is_not_swallowed(function):
    def expire(number, frame):
        raise TimeoutError

    gradient = s2sad.grad(function)
    gradient(0.3, 20)
    before = signal.signal(signal.SIGVTALRM, expire)
    try:
        with pytest.raises(TimeoutError):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)
            gradient(0.3, 3000)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def test_collector_runs_again_wherever_ctrl_c_strikes(monkeypatch):
    monkeypatch.setattr(recursion, "deep_stack", contextlib.nullcontext())
    stage = recursion.with_deep_stack(lambda: None)
    for victim in range(40):
        calls = iter(range(99))

        def strike(frame, event, _, victim=victim, calls=calls):
            if event in ("call", "c_return") and next(calls) == victim:
                raise KeyboardInterrupt

        with contextlib.suppress(KeyboardInterrupt):
            sys.setprofile(strike)
            stage()
            sys.setprofile(None)
        assert gc.isenabled()
        with pytest.raises(RuntimeError, match="un-acquired"):
            recursion.compiling.release()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_child_that_is_forked_during_a_compilation_can_compile():
    started, forking = threading.Event(), threading.Event()

    def linger(function):
        started.set()
        forking.wait()
        return function

    slow = s2sad.grad(lambda x: x * x, passes=[linger])
    (thread := threading.Thread(target=slow, args=(1.0,))).start()
    started.wait()
    threading.Timer(0.05, forking.set).start()
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(0 if s2sad.grad(lambda x: x**3)(2.0) == 12 and gc.isenabled() else 1)
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_child_that_is_forked_between_the_stages_of_a_compilation_can_compile(monkeypatch):
    started, forked, vjp = threading.Event(), threading.Event(), Piece.vjp

    def linger(*args, **keywords):
        if threading.current_thread() is thread:
            started.set()
            forked.wait()
        return vjp(*args, **keywords)

    monkeypatch.setattr(Piece, "vjp", linger)
    thread = threading.Thread(target=s2sad.grad(lambda x: x * x), args=(1.0,))
    thread.start()
    assert started.wait(60)
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(0 if s2sad.grad(lambda x: x**3)(2.0) == 12 else 1)
    forked.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


def broken(*args, **keywords):
    raise KeyError("planted")


@pytest.fixture
def as_for_users(monkeypatch):
    monkeypatch.delenv("S2SAD_RAISE_INTERNAL")


@pytest.mark.parametrize(
    ("module", "stage"),
    [
        (specialise, "Outputs"),
        (pipeline, "optimise"),
        (pipeline, "reverse"),
        (entry, "write_kernel"),
    ],
)
def test_fault_in_a_stage_leads_to_a_slower_route(as_for_users, monkeypatch, module, stage):
    scale = float(len(stage))
    monkeypatch.setattr(module, stage, broken)
    monkeypatch.setenv("S2SAD_DISABLE", stage)  # so that nothing comes from a cache

    def loss(x):
        return scale * iterated_sine(x, 1)

    assert_allclose(s2sad.grad(loss)(X), scale * np.cos(X))


def test_fault_in_a_dispatched_backward_pass_is_refused(as_for_users, monkeypatch):
    monkeypatch.setenv("S2SAD_DISABLE", "promote")
    monkeypatch.setattr(elementwise, "accumulate", operator.getitem)
    with pytest.raises(s2sad.DifferentiationError, match=r"(?s)test_strain.py:\d+.*TypeError"):
        s2sad.grad(iterated_sine)(X, 1)


def test_fault_with_no_other_route_is_refused_at_the_users_line(as_for_users, monkeypatch):
    monkeypatch.setattr(python, "define", broken)
    with pytest.raises(s2sad.DifferentiationError, match=r"(?s)test_strain.py:\d+.*planted"):
        s2sad.grad(lambda x: x**5)(2.0)
