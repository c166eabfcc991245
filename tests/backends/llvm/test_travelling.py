"""A tiny array crosses a loop or a tape as a copy only where no write could tell."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import s2sad


def finished_in_place(x):
    c = np.ones(3)
    for _ in range(40):
        c = 0.9 * c * np.cos(x)
        c[1:] += 0.3 * c[:-1]
    return np.sum(c**2)


def written_after_a_branch(x):
    total = 0.0
    for t in range(40):
        a, b = x * t, np.sin(x)
        chosen = a if t % 3 else b
        a[0] = 2.0
        total += chosen @ x
    return total


def written_through_a_state(x):
    first = x * 2.0
    c = first
    for _ in range(40):
        c[0] += 0.1
        c = np.sin(c)
    return first @ c


def written_in_a_later_step(x):
    shared, kept, total = x * 2.0, x * 1.0, 0.0
    for _ in range(40):
        shared[1] = np.cos(shared[1])
        total += kept @ x
        kept = shared[::-1]
    return total


@pytest.mark.parametrize(
    "function",
    [finished_in_place, written_after_a_branch, written_through_a_state, written_in_a_later_step],
)
def test_value_and_gradient_are_those_of_the_plain_call(function, monkeypatch):
    monkeypatch.setattr("s2sad.backends.llvm.kernel.LARGE", 0)  # so that sizes are known at once
    x = np.array([0.3, -0.2, 0.5])
    value, gradient = s2sad.jit(function, backend="native")(x), s2sad.grad(function)(x)
    differences = [(function(x + step) - function(x - step)) / 2e-6 for step in 1e-6 * np.eye(3)]
    assert_allclose(value, function(x), 1e-12)
    assert_allclose(gradient, differences, 1e-6, 1e-8)
