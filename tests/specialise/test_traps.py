"""Code that is not expected to run is left out of a piece, and the call is exact if it does run."""

import inspect
import logging
import random
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tiers import (
    X,
    assert_compiled,
    assert_right,
    assert_right_in_every_mode,
    interpreted_calls,
    printed,
)

import s2sad

log = logging.getLogger("traps")


def untyped(x):
    """Return `x` by a way that the compiler does not know."""
    return inspect.signature(lambda a: a).bind(x).args[0]


def clipping(x):
    total = 0.0
    for step in range(4):
        print("step", step)
        x[1:] *= np.cos(x[0])
        if step == 2 and x[0] > 5:
            print("rare")
            x = untyped(x) / 2
        total += x @ x
    return total


@pytest.fixture(autouse=True)
def nothing_has_fired(monkeypatch):
    from s2sad.compile import compiler
    from s2sad.specialise import traps

    compiler._compiler.cache_clear()
    monkeypatch.setattr(traps, "_hot", set())


FAR = np.array([6.0, -0.4, 1.3])


@pytest.mark.parametrize("backend", ["numpy", "auto"])
def test_a_branch_that_does_not_run_need_not_compile(backend):
    assert_compiled(clipping, X, backend)
    with interpreted_calls() as counter:
        assert_right(clipping, FAR, backend)
    assert counter.call_count == 1


@pytest.mark.parametrize("transform", [s2sad.grad, s2sad.vjp, s2sad.jacobian, s2sad.hessian])
def test_the_arguments_are_written_once(transform):
    expected, given = FAR.copy(), FAR.copy()
    text = printed(clipping, expected)[1]
    assert printed(transform(clipping, backend="numpy"), given)[1] == text
    assert_array_equal(given, expected)


@pytest.mark.parametrize("x", [X, FAR])
def test_every_mode_is_right(x):
    assert_right_in_every_mode(clipping, x)


def test_a_trap_fires_under_the_shortcut_too():
    gradient = s2sad.value_and_grad(clipping, backend="numpy")
    for x in X, X, FAR, X, X:
        (value, _), text = printed(gradient, x.copy())
        assert (value, text) == pytest.approx(printed(clipping, x.copy()))


def under_the_interpreter(x):
    x = untyped(x) * 1.0
    return clipping(x) + clipping(x[::-1].copy()) + np.sum(x**2)


def test_a_piece_under_the_interpreter_is_left_likewise():
    assert_right(under_the_interpreter, FAR)


def silent(x):
    for step in range(4):
        x[1:] *= np.cos(x[0])
        if step == 2 and x[0] > 5:
            x[:] = untyped(x) / 2


@pytest.mark.parametrize("transform", [s2sad.jvp, s2sad.hvp])
def test_tangents_are_restored_with_the_arrays(transform):
    def f(x):
        x = untyped(x) * 1.0
        silent(x)
        return x @ x

    way, step = np.array([0.3, 1.0, -0.6]), 1e-5
    result = transform(f, backend="numpy")(FAR, tangent=way)
    base = f if transform is s2sad.jvp else s2sad.grad(f, backend="numpy")
    expected = (base(FAR + step * way) - base(FAR - step * way)) / (2 * step)
    assert_allclose(result[1] if transform is s2sad.jvp else result, expected, rtol=1e-5)


def noisy(x, rng, own):
    total = 0.0
    for step in range(5):
        noise = rng.normal(0.0, 2.0, 3)
        noise *= x
        total += noise @ x + rng.normal(x[0], 1.0) + own.gauss(0.0, 1.0) * np.random.rand()
        if step == 3:
            total = untyped(total)
    return total


@pytest.mark.parametrize("backend", ["numpy", "auto"])
def test_draws_are_not_made_again(backend):
    def outcome(f):
        np.random.seed(2)
        rng, own = np.random.default_rng(0), random.Random(1)
        return f(X, rng, own), rng.random(), own.random(), np.random.rand()

    value, *states = outcome(noisy)
    (found, _), *later = outcome(s2sad.value_and_grad(noisy, backend=backend))
    assert found == pytest.approx(value) and later == states


def reporting(x):
    log.warning("starting at %.1f", x[0])
    warnings.warn("old", FutureWarning, stacklevel=1)
    if x[0] > 0:
        x = untyped(x)
    return x @ x


def test_records_and_warnings_come_once_and_from_their_lines(caplog):
    with pytest.warns(FutureWarning) as caught:
        assert_allclose(s2sad.grad(reporting)(X), 2 * X)
    first = reporting.__code__.co_firstlineno
    assert [(r.message, r.lineno) for r in caplog.records] == [("starting at 0.7", first + 1)]
    assert [w.lineno for w in caught] == [first + 2]


def test_a_piece_whose_trap_keeps_firing_is_seldom_tried():
    gradient = s2sad.grad(clipping, backend="numpy")
    with interpreted_calls() as counter:
        for _ in range(30):
            printed(gradient, FAR.copy())
    resumed = [call for call in counter.call_args_list if len(call.args) == 2]
    assert len(resumed) <= 4


def test_a_piece_is_taken_up_again_after_a_rare_trap():
    gradient = s2sad.grad(clipping, backend="numpy")
    for x in FAR, X:
        printed(gradient, x.copy())
    with interpreted_calls() as counter:
        printed(gradient, X.copy())
    assert not counter.called


def noting(x):
    notes = {}
    for _ in range(3):
        x = np.sin(x)
        if x[0] > 0.9:
            notes["large"] = lambda: 2.0
    return np.sum(x) * len(notes) + x @ x


def test_what_a_cold_branch_would_leave_behind_need_not_compile():
    assert_compiled(noting)
    assert_right(noting, np.array([1.5, 0.2, 0.3]))


def test_a_dump_has_no_traps():
    namespace = {}
    exec(printed(s2sad.grad(clipping).source, X.copy())[0], namespace)
    assert "Trap" not in namespace


def test_explain_names_the_trap_or_the_cause():
    gradient = s2sad.grad(clipping, backend="numpy")
    assert "can exit to the interpreter" in gradient.explain(X)
    assert "is interpreted" in gradient.explain(FAR)


def test_traps_can_be_switched_off(monkeypatch):
    monkeypatch.setenv("S2SAD_DISABLE", "traps")
    with interpreted_calls() as counter:
        assert_right(clipping)
    assert counter.called


def failing(x, rng):
    for k in range(5):
        x = np.sin(x) + rng.normal()
        if k == 2:
            print("failed")
            raise ValueError("too large")
    return x


def test_the_interpreter_can_catch_the_exception_of_a_loop_that_draws():
    def f(x):
        rng = np.random.default_rng(0)
        x = untyped(x)
        try:
            x = failing(x, rng)
        except ValueError:
            x = x * rng.normal()
        return x @ x

    assert_right(f)


def test_a_report_before_an_exception_is_made_once(capsys):
    class Model:
        pass

    def f(x, model):
        model.last = 2.0
        if x[0] > 0:
            print("failed")
            raise ValueError("too large")
        return x @ x

    with pytest.raises(ValueError, match="too large"):
        s2sad.grad(f)(X, model := Model())
    assert (capsys.readouterr().out, model.last) == ("failed\n", 2.0)
