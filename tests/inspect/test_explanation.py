"""`.explain` gives every cause, the time by line, and advice that works."""

import itertools
import re
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import s2sad
from s2sad.inspect import timing
from s2sad.inspect.advice import ADVICE

X = np.array([0.7, -1.3, 0.4])


def explained(function):
    return s2sad.grad(function, backend="numpy").explain(X)


def shared(x):
    u = np.ones((2, 3)) * x
    flat = u.ravel()
    for k in range(3):
        flat[k] = u[1, k] * x[k]
    return u.sum()


def one_name(x):
    u = np.ones((2, 3)) * x
    for k in range(3):
        u[0, k] = u[1, k] * x[k]
    return u.sum()


def grouped(x):
    return sum(max(group) for _, group in itertools.groupby(x, lambda v: v > 0))


def grouped_by_a_loop(x):
    total, best = 0.0, x[0]
    for k in range(1, len(x)):
        if (x[k] > 0) != (x[k - 1] > 0):
            total, best = total + best, x[k]
        best = max(best, x[k])
    return total + best


def nested(x):
    history = None
    for k in range(len(x)):
        history = history, x[k] ** 2
    return history[1]


def listed(x):
    history = []
    for k in range(len(x)):
        history.append(x[k] ** 2)
    return history[-1]


def of_objects(x):
    squares = np.empty(3, object)
    for k in range(3):
        squares[k] = x[k] ** 2
    return squares[0] * squares[1]


def of_floats(x):
    squares = np.empty(3)
    for k in range(3):
        squares[k] = x[k] ** 2
    return squares[0] * squares[1]


class Settings:
    def __init__(self, gain):
        self.gain = gain

    def __getattribute__(self, name):
        return object.__getattribute__(self, name)


def inside(x):
    total = 0.0
    for value in x:
        gain = Settings(x[0]).gain
        total += gain * value**2
    return total


def outside(x):
    total, gain = 0.0, Settings(x[0]).gain
    for value in x:
        total += gain * value**2
    return total


FOLLOWED = [
    (shared, one_name),
    (grouped, grouped_by_a_loop),
    (nested, listed),
    (of_objects, of_floats),
    (inside, outside),
]


@pytest.mark.parametrize(("advice", "pair"), [*zip(ADVICE, FOLLOWED, strict=True)])
def test_following_the_advice_compiles_the_code(advice, pair):
    before, after = pair
    assert advice in explained(before)
    assert_allclose(s2sad.grad(after, backend="numpy")(X), s2sad.grad(before, backend="numpy")(X))
    text = explained(after)
    assert "typed throughout" in text or ("native code" in text and "as Python" not in text), text


def test_a_rule_compiles_what_has_none():
    def peaks(x):
        return grouped(x)

    def function(x):
        return peaks(x) ** 2

    assert "s2sad.rrule" in explained(function)
    s2sad.rrule(peaks)(lambda x: (np.sum(x), lambda d: (d * np.ones(len(x)),)))  # signs alternate
    assert "typed throughout" in explained(function)


def three_obstacles(x):
    total = 0.0
    for k in range(3):
        total += Settings(x[k]).gain
        total += np.sin(x[k])
        total += len(list(itertools.groupby(x * total)))
        total += of_objects(x)
    return total


def test_every_cause_is_named_and_nothing_else():
    causes = explained(three_obstacles).partition("Its loops")[0]
    for line in "Settings(x[k]).gain", "itertools.groupby(x", "squares[k] = x[k]":
        assert causes.count(line) == 1, causes
    assert "np.sin" not in causes


def test_time_goes_to_the_line_that_takes_it(monkeypatch):
    now = [0.0]

    def wait(seconds):
        now[0] += seconds

    def helper(y):
        s2sad.non_differentiable(wait)(3.0)
        return Settings(y).gain

    def function(x):
        s2sad.non_differentiable(wait)(1.0)
        return helper(x[0])

    monkeypatch.setattr(timing, "perf_counter", lambda: now[0])
    tracer, text = sys.gettrace(), explained(function)
    assert re.search(r"75%.* in helper: .*\n *25%.* in function: ", text), text
    assert sys.gettrace() is tracer


def noisy(x):
    total = 0.0
    for _ in range(3):
        total += x * np.random.rand()
    return total


def test_explaining_typed_code_takes_back_its_draws():
    before = np.random.get_state()[1:3]
    assert "It saves" in s2sad.grad(noisy, backend="numpy").explain(1.0)
    np.testing.assert_equal(np.random.get_state()[1:3], before)
