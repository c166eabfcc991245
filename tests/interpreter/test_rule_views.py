"""A user's rule may return its argument, or a view of it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import s2sad


def reversed_gradient(x):
    return x[:]


@pytest.fixture(autouse=True, scope="module")
def rules():
    s2sad.frule(reversed_gradient)(lambda x, d_x: (x[:], -d_x))
    s2sad.rrule(reversed_gradient)(lambda x: (x[:], lambda seed: (-seed,)))


def source_is_written(x):
    state = x.copy()
    same = reversed_gradient(state)
    state *= x
    return np.sum(same)


def view_is_written(x):
    state = x.copy()
    reversed_gradient(state)[0] = 0.0
    return np.sum(state)


def argument_is_written(x):
    same = reversed_gradient(x)
    for i in range(len(x)):
        same[i] *= 2.0
    return np.sum(same)


@pytest.mark.parametrize("function", [source_is_written, view_is_written])
def test_write_that_should_show_in_the_other_is_refused(route, x, function):
    for transform in s2sad.grad(function), lambda x: s2sad.jvp(function)(x, tangent=x.copy()):
        with pytest.raises(s2sad.DifferentiationError, match="reversed_gradient returns a view"):
            transform(x.copy())


def test_write_to_the_view_reaches_the_caller_or_is_refused(route, x):
    given = x.copy()
    try:
        gradient = s2sad.grad(argument_is_written)(given)
    except s2sad.DifferentiationError as error:
        assert "reversed_gradient returns a view" in str(error)
    else:
        assert_allclose([given, gradient], [2 * x, np.full(6, -2)])


def test_write_is_fine_if_the_other_is_not_used_again(route, x):
    def loss(x):
        u = x.copy()
        for _ in range(3):
            u = reversed_gradient(u)
            u *= 2.0
        return np.sum(u)

    assert_allclose(s2sad.grad(loss)(x), -8)
