"""Faults that random programs have exposed, each reduced to a few lines."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import s2sad

pytestmark = pytest.mark.parametrize("backend", ["numpy", "auto"])


def test_arrays_made_alike_in_two_iterations_are_separate(backend):
    def f(x):
        a = b = c = x
        for _ in range(3):
            a, b, c = b, c, 2 * x
        return a, b

    (a, b), _ = s2sad.vjp(f, backend=backend)(np.ones(2))
    a[0] = 7.0
    assert_array_equal(b, [2.0, 2.0])


def test_both_arms_of_a_branch_read_one_sum(backend):
    def f(a, y):
        for _ in range(3):
            y -= 1
        total = np.sum(y * a)
        return total * np.sin(a) if a > 0 else total * np.cos(a)

    gradient = s2sad.grad(f, backend=backend)
    assert_allclose(gradient(1.0, np.full(2, 4.0)), 2 * np.sin(1) + 2 * np.cos(1))
    assert_allclose(gradient(-1.0, np.full(2, 4.0)), 2 * np.cos(1) - 2 * np.sin(1))
