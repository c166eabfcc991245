"""Functions and options that only the later releases of NumPy have."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from one_piece import assert_one_piece, assert_right

import s2sad

X = np.array([[0.3, -1.2, 2.5, 0.9], [1.7, 0.1, -0.4, 1.1]])
needs_descending = pytest.mark.skipif(
    "descending" not in inspect.signature(np.partition).parameters, reason="NumPy lacks the option"
)


def needs(name):
    return pytest.mark.skipif(not hasattr(np, name), reason=f"NumPy lacks {name}")


def in_place(x):
    a, b = x.copy(), x.copy()
    a.sort(descending=True)
    b.partition(1, descending=True)
    return a * b


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize(
    "f",
    [
        pytest.param(lambda x: np.sort(x, 0, descending=True), marks=needs_descending),
        pytest.param(lambda x: np.sort(x, descending=False), marks=needs_descending),
        pytest.param(lambda x: np.partition(x, 2, descending=True), marks=needs_descending),
        pytest.param(in_place, marks=needs_descending),
        pytest.param(lambda x: np.multiply(*np.top_k(x, 3)), marks=needs("top_k")),
        pytest.param(lambda x: np.top_k(x, 3, axis=None, sorted=False)[0], marks=needs("top_k")),
        pytest.param(lambda x: np.divide(*np.minmax(x, 1, keepdims=True)), marks=needs("minmax")),
        pytest.param(lambda x: np.divide(*np.minmax(x, 0, initial=(1, 2))), marks=needs("minmax")),
    ],
)
def test_it_stays_in_the_piece(f, backend):
    assert_one_piece(f, X, backend)


@needs("minmax")
def test_both_extremes_are_written():
    def spread(x):
        low, high = np.zeros((2, 4))
        np.minmax(x, 0, out=(low, high))
        return high - 2 * low

    assert_right(spread, X)


@needs("top_k")
def test_of_equal_elements_those_that_numpy_names_get_the_slope():
    x, expected = np.array([1.0, np.nan, 3.0, 1.0, 3.0, 1.0]), np.zeros(6)
    expected[np.top_k(x, 3)[1]] = 1
    assert_array_equal(s2sad.grad(lambda x: np.sum(np.top_k(x, 3)[0]))(x), expected)
