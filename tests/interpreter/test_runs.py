"""Runs of statements in an interpreted function become pieces, and options apply to those."""

import tracemalloc
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from tiers import dispatched

import s2sad
from s2sad import ir
from s2sad.compile.compiler import compiler_for
from s2sad.interpreter import record

X = np.array([0.7, -1.3, 0.4])


def kinetic(v, masses):
    try:
        total = 0.0
        for name in sorted(masses):
            speed = np.sqrt(v @ v + 1.0)
            total += masses[name] * (speed - 1.0) + np.sum(np.sin(v) * v)
    finally:
        masses.get("done")
    return total


def kinetic_gradient(v, masses):
    return sum(m * v / np.sqrt(v @ v + 1) + np.cos(v) * v + np.sin(v) for m in masses.values())


def steps_of_the_third_call(function, *args):
    for _ in range(3):
        _, pullback = record(compiler_for("numpy"), function, args, {}, (0,))
    return len(pullback.tape), pullback(1.0)[0]


@pytest.mark.parametrize(("disabled", "steps"), [("patience", 2), ("runs", 19)])
def test_a_run_is_one_step_on_the_tape(disabled, steps, monkeypatch):
    monkeypatch.setenv("S2SAD_DISABLE", f"{disabled},call_backs,traps,tables")
    masses = {"a": 2.0, "b": 3.0}
    count, gradient = steps_of_the_third_call(kinetic, X, masses)
    assert_allclose(gradient, kinetic_gradient(X, masses))
    assert count <= steps if disabled == "patience" else count >= steps


def test_a_run_follows_a_change_of_types(monkeypatch):
    monkeypatch.setenv("S2SAD_DISABLE", "patience")
    gradient = s2sad.grad(kinetic, backend="numpy")
    for masses in [{"a": 2.0}] * 3 + [{"a": 2}, {"a": np.float32(2)}, {"a": True, "b": 0.5}]:
        assert_allclose(gradient(X, masses), kinetic_gradient(X, masses), rtol=1e-6)


def test_an_exception_in_a_run_arrives_after_what_came_before_it(monkeypatch):
    def writing(x, k, done):
        try:
            y = x * x
            y[0] = 5.0 * y[1]
            done.append("written")
            y[1] = np.sin(y[k]) + y[2]
            done.append("read")
        except IndexError:
            pass
        return np.sum(y)

    monkeypatch.setenv("S2SAD_DISABLE", "patience")
    gradient = s2sad.grad(writing, backend="numpy")
    for _ in range(3):
        gradient(X, 2, [])
    assert_allclose(gradient(X, 7, done := []), [0, 12 * X[1], 2 * X[2]])
    assert done == ["written"]


def test_a_large_matrix_that_a_run_reads_again_is_saved_once(monkeypatch):
    def iterated(x, matrix):
        for _ in range(50):
            x = np.tanh(matrix @ x) + 0.5 * x
            x = dispatched(x)
        return x.sum()

    monkeypatch.setenv("S2SAD_DISABLE", "patience")
    x, matrix = np.ones(400), np.eye(400)
    gradient = s2sad.grad(iterated, backend="numpy")
    for _ in range(3):
        gradient(x, matrix)
    tracemalloc.start()
    gradient(x, matrix)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * matrix.nbytes


def test_the_ir_has_the_adjoint_of_each_piece():
    adjoint = s2sad.grad(kinetic).ir(X, {"a": 2.0})
    assert "cos" in str(adjoint)


def test_a_pass_sees_every_statement():
    @ir.before_differentiation
    def without_the_sine(function):
        for op, (x,) in ir.find(function, np.sin):
            ir.replace(function, op, x)

    gradient = s2sad.grad(kinetic, passes=[without_the_sine])
    for _ in range(3):
        assert_allclose(gradient(X, {"a": 2.0}), 2 * X / np.sqrt(X @ X + 1) + 2 * X)


def stepping(x, steps):
    for _ in range(steps):
        x = np.sin(x)
    return np.sum(dispatched(x))


def test_a_budget_holds_for_a_compiled_loop_in_an_interpreted_function():
    x = np.full(1000, 0.5)
    expected, gradient = (
        s2sad.grad(stepping)(x, 2000),
        s2sad.grad(stepping, memory="1MB", backend="numpy"),
    )
    with warnings.catch_warnings(action="error"):
        gradient(x, 2000)
    tracemalloc.start()
    assert_allclose(gradient(x, 2000), expected)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e6


def test_an_interpreted_loop_says_that_it_goes_past_the_budget(monkeypatch):
    monkeypatch.setenv("S2SAD_DISABLE", "traps")

    def catching(x):
        for _ in range(200):
            try:
                x = np.sin(x)
            except ValueError:
                break
        return np.sum(x)

    with pytest.warns(UserWarning, match=r"(?s)more than memory=.*test_runs.py:\d+"):
        s2sad.grad(catching, memory="100kB")(np.ones(1000))
