"""Under the interpreter, a loop that swaps or replaces the arrays that it writes is compiled."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from tiers import X, assert_right, assert_right_in_every_mode

import s2sad


def interpreted(x):
    """Give a copy, in a way that no piece can."""
    return np.array([value for _, value in np.ndenumerate(x)])


def swapped(x, steps):
    first, second = interpreted(x), interpreted(x * x)
    u, v = first, second
    for _ in range(steps):
        v[:] = np.sin(u) * v[::-1]
        u, v = v, u
    u[0] *= 3  # which shows in the array that it is
    return u @ v + np.sum(first) + second @ x


def replaced(x, steps):
    u = first = interpreted(x)
    old = second = interpreted(-x)
    for _ in range(steps):
        u[1] *= old[0]
        old[2] += u[0]
        old, u = u, np.cos(u) + old
    old[0] *= 3
    return u @ old + np.sum(first) + second @ x


def rotated(x, steps):
    a, b, c = buffers = interpreted(x), np.zeros(3), interpreted(2 * x)
    for _ in range(steps):
        c[:] = 2 * b - a * c
        a, b, c = b, c, a
        if c[0] > 0.9:
            break
    return a @ b + buffers[0] @ buffers[2] + np.sum(buffers[1] * c)


@pytest.mark.parametrize("solver", [swapped, replaced, rotated])
def test_every_name_sees_every_write(solver):
    for steps in range(5):
        assert_right(lambda x, steps=steps: solver(x, steps))
    assert "share" not in s2sad.grad(solver, backend="numpy").explain(X, 3)


@pytest.mark.parametrize("solver", [swapped, replaced])
@pytest.mark.slow
def test_in_every_mode_and_natively(solver):
    assert_right_in_every_mode(lambda x: solver(x, len(x)))
    assert_right(lambda x: solver(x, len(x)), backend="native")


def also_read_by_name(x):
    u = first = interpreted(x)
    for _ in range(len(x)):
        u[0] *= 2
        u = u * first
    return np.sum(u)


def flattened(x):
    u = interpreted(np.r_[x, x]).reshape(2, 3).T
    for _ in range(len(x)):
        u.ravel()[0] *= 2
        u = u * u
    return np.sum(u)


@pytest.mark.parametrize("f", [also_read_by_name, flattened])
def test_an_array_that_a_copy_could_not_stand_for(f):
    assert_right(f)


def test_an_exception_leaves_the_writes_that_came_before_it():
    def failing(x, u, v):
        k = interpreted(x)
        for i in range(len(x) + 1):
            v[:] = u + k[i]
            u, v = v, u
        return np.sum(u)

    buffers = [np.zeros(2) for _ in range(4)]
    for f, pair in (failing, buffers[:2]), (s2sad.grad(failing, backend="numpy"), buffers[2:]):
        with pytest.raises(IndexError):
            f(X, *pair)
    assert_array_equal(buffers[:2], buffers[2:])
