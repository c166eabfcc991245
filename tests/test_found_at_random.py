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


def test_adjoint_of_a_sum_is_carried_beside_a_buffer(backend):
    def f(x, m, n):
        q = np.outer(x, np.ones(2))
        for _ in range(n):
            x, q = q.sum(axis=0), m
        return x[0] + 3 * x[1]

    gradient = s2sad.vjp(f, (0, 1), backend=backend)
    assert_array_equal(gradient(np.ones(2), np.eye(2), 1)[1](1.0)[0], [4.0, 4.0])
    assert_array_equal(gradient(np.ones(2), np.eye(2), 2)[1](1.0)[1], [[1.0, 3.0]] * 2)


def test_a_replayed_loop_saves_what_it_goes_on_to_overwrite(backend):
    def f(x):
        y = np.ones(2)
        for _ in s2sad.checkpoint(range(4)):
            x *= 2
            y *= x
        return y.sum()  # of 2 * 4 * 8 * 16 * x**4

    assert_allclose(s2sad.grad(f, backend=backend)(np.array([1.0, 0.5])), [4096, 512])


def spread(x):
    for _ in range(1):
        x[::2] = x[:4]
    return x @ np.arange(8.0)


def gather(x):
    for _ in range(1):
        x[:4] = x[::2]
    return x @ np.arange(8.0)


def row_to_column(x, start):
    for _ in range(1):
        x.T[2][start:] = x[2][: 4 - start]
    return x[:, 2].sum()


@pytest.mark.parametrize("disabled", ["", "promote"])
def test_an_assignment_that_reads_its_own_writes_is_refused(backend, disabled, monkeypatch):
    monkeypatch.setenv("S2SAD_DISABLE", disabled)
    for f, *args in (spread, np.ones(8)), (row_to_column, np.ones((4, 4)), 1):
        with pytest.raises(s2sad.DifferentiationError, match=r"(?s)random\.py:\d+.*overwritten"):
            s2sad.grad(f, backend=backend)(*args)
    assert_array_equal(s2sad.grad(gather, backend=backend)(np.ones(8)), [0, 0, 1, 0, 6, 5, 9, 7])
    slopes = s2sad.grad(row_to_column, backend=backend)(np.ones((4, 4)), 0)
    assert_array_equal(slopes, np.outer([0, 0, 1, 0], np.ones(4)))


def test_a_numpy_bool_indexes_as_a_mask(backend, monkeypatch):
    def f(x):
        x[x[0] > 0] = 0.0
        return x.sum()

    monkeypatch.setenv("S2SAD_DISABLE", "promote")
    assert_array_equal(s2sad.grad(f, backend=backend)(np.ones(3)), np.zeros(3))


def _mean_square(v):
    return np.mean(np.asarray(v).reshape(-1) ** 2)


def writes_what_a_helper_has_read(m):
    for row in m:
        m[-1, 1] = _mean_square(row)
    return np.sum(m[-1])


def test_the_dump_of_a_helper_that_reads_an_array_which_is_then_written(backend):
    m = np.array([[1.0, 2.0], [3.0, 4.0]])
    exec(s2sad.vjp(writes_what_a_helper_has_read, backend=backend).source(m), module := {})
    value, pullback = module["writes_what_a_helper_has_read_vjp"](m)
    assert value == 3 + (9 + 2.5**2) / 2
    assert pullback(1.0).tolist() == [[2.5, 5.0], [4.0, 0.0]]
