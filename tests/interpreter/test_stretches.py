"""A loop whose trap fires in a few iterations is compiled between those, and stays exact."""

import logging
import pickle
from unittest import mock

import numpy as np
import pytest
from tiers import X, assert_right, assert_right_in_every_mode, printed

import s2sad
from s2sad.interpreter import stretches

DATA = np.linspace(0.0, 1.0, 120).reshape(40, 3)
log = logging.getLogger("stretches")


def untyped(value):
    holder = type("Holder", (), {})()
    holder.value = value
    return holder.value


def periodic(x):
    total = 0
    for step in range(3, 123, 2):
        x = np.sin(x) + 0.3 * x[0]
        if step % 40 == 1:
            x = untyped(x) * 0.9
        total += x[1] * step
    return total


def divides_by_zero_once(x):
    u = x.copy()
    for k, (row, weight) in enumerate(zip(DATA * x, range(50))):
        u += 0.1 * np.cos(u * row)
        try:
            u[0] *= 1 + 0.01 * weight / (k - 17)
        except ZeroDivisionError:
            u[0] *= u[1]
    return u @ row


def reports_and_draws(x):
    rng = np.random.default_rng(0)
    for step in range(60):
        x = np.sin(x) + 0.1 * rng.normal(size=3)
        print(step)
        log.debug("at %d", step)
        if step in (20, 45):
            x = untyped(x) * rng.uniform()
    return x @ x * rng.uniform()


def ends_by_a_test(x):
    time, steps = 0.0, 0
    while time < 5:
        time, steps, x = time + 0.1 + 0.01 * x[0], steps + 1, np.cos(x)
        if steps == 30:
            x = untyped(x) * time
    else:
        x = x * 2
    return x @ x * time


def returns_early(x):
    for step in range(100):
        x = np.sin(x) + 0.2
        if step == 10:
            x = untyped(x)
        if step == 50:
            return x @ x
    return 0.0


class Solver:
    def __init__(self, u):
        self.u, self.history = u, []

    def step(self):
        self.u = np.sin(self.u) + 0.2
        if self.u[0] > 1e6:
            pickle.dumps(self)


def never_hands_the_solver_to_python(x):
    solver = Solver(untyped(x))
    for _ in range(50):
        solver.step()
    return solver.u @ x


@pytest.fixture
def interpreted():
    real = stretches._Progress._interpret
    with mock.patch.object(stretches._Progress, "_interpret", autospec=True) as counter:
        counter.side_effect = real
        yield counter


@pytest.mark.parametrize(
    ("f", "traps"),
    [
        *((periodic, 3), (divides_by_zero_once, 1), (reports_and_draws, 2)),
        *((ends_by_a_test, 1), (returns_early, 1), (never_hands_the_solver_to_python, 0)),
    ],
)
@pytest.mark.parametrize("backend", ["numpy", pytest.param("auto", marks=pytest.mark.slow)])
def test_only_the_first_iteration_and_those_with_traps_are_interpreted(
    f, traps, backend, interpreted
):
    counts = []
    for _ in range(4):
        interpreted.reset_mock()
        assert_right(f, backend=backend)
        counts.append(interpreted.call_count)
    assert 1 + traps in counts and max(counts) == 1 + traps


@pytest.mark.slow
@pytest.mark.parametrize("f", [periodic, divides_by_zero_once, reports_and_draws, ends_by_a_test])
def test_every_mode_is_right(f):
    for _ in range(2):
        assert_right_in_every_mode(f)


def always(x):
    for step in range(200):
        x = np.sin(x) + 0.2
        if step >= 0:
            x = untyped(x)
    return x @ x


def test_a_trap_that_always_fires_is_soon_left_alone():
    gradient = s2sad.grad(always, backend="numpy")
    with mock.patch.object(stretches, "_offer_eagerly", wraps=stretches._offer_eagerly) as offers:
        for _ in range(8):
            gradient(X)
    assert 0 < offers.call_count < 400
    assert_right(always)


def test_an_exception_comes_from_its_own_iteration(capsys):
    def f(x):
        for step in range(40):
            x[0] += 1
            print(step)
            if step == 5:
                untyped(x)
            x[1] = x[step // 10]
        return x @ x

    for _ in range(3):
        with pytest.raises(IndexError):
            s2sad.grad(f, backend="numpy")(x := np.zeros(3))
        assert x[0] == 31 and capsys.readouterr().out.split() == [*map(str, range(31))]


def test_stretches_can_be_switched_off(monkeypatch, interpreted):
    monkeypatch.setenv("S2SAD_DISABLE", "stretches")
    printed(s2sad.grad(periodic, backend="numpy"), X)
    assert not interpreted.called


@pytest.mark.parametrize("end", [0.0, 5.0])
def test_a_while_loop_may_take_no_step(end):
    def f(x):
        time = 0.0
        while time < end:
            time += 0.25
            x = np.cos(x)
            if time == 2:
                x = untyped(x) * 2
        return x @ x

    for _ in range(3):
        assert_right(f)
