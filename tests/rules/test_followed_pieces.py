"""Polynomials, least squares, `np.vectorize` and other everyday functions stay in the piece."""

import numpy as np
import pytest
from numpy.polynomial import Chebyshev, Polynomial, legendre
from one_piece import assert_every_mode, assert_one_piece, assert_right

import s2sad

X, T = np.array([0.3, 1.2, -0.7, 0.5]), np.linspace(0, 1, 4)
OLD, NEW, FITTED = np.poly1d([1.0, 2, 3]), Polynomial([1.0, 2, 3]), Chebyshev.fit(T, T**3, 2)


@np.vectorize
def ramp(a, b):
    return a * b if a > b else a - b


def step(a):
    return 0 if a < 0.4 else a


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.polyfit(x, T * x, 2, w=T + 1),
        lambda x: np.r_[np.linalg.lstsq(np.c_[x, T], x**2)[1], x],
        lambda x: np.polyval(np.polyadd(np.polyder(x), x), T),
        lambda x: OLD(x) + NEW(x) + FITTED(x[0]) + np.poly1d(x)(T),
        lambda x: legendre.legval(T, x) + np.polynomial.polynomial.polyvander(x, 3),
        lambda x: sum(part.sum() ** 2 for part in np.split(x, np.cumsum([1, 2, 1])[:-1])),
        lambda x: ramp(x, T[:, None]) + ramp(x[0], 2),
        lambda x: np.vectorize(step, otypes=[float])(x),
    ],
)
def test_it_is_one_piece_with_numpys_value(f):
    assert_one_piece(f, X)


def test_the_first_result_decides_the_dtype_of_a_mapping():
    for x in X, X[::-1]:
        value = s2sad.vjp(lambda x: np.vectorize(step)(x) * x)(x)[0]
        np.testing.assert_array_equal(value, np.vectorize(step)(x) * x)


def test_a_mapping_is_called_as_often_as_numpy_calls_it(capsys):
    def loud(a):
        print("called")
        return a * a

    s2sad.grad(lambda x: np.vectorize(loud)(x).sum())(X)
    assert capsys.readouterr().out.count("called") == len(X) + 1


def evaluated(p):
    total = 0.0
    for t in T:
        total += p(t)
    return total


def test_a_leading_zero_that_the_interpreter_holds_keeps_its_slope():
    assert_right(lambda x: evaluated(np.poly1d(x - X) + 1), X)


def regression(x):
    return np.sum(np.polyfit(x, ramp(x, T), 1) ** 2)


@pytest.mark.slow
def test_a_regression_in_every_mode():
    assert_every_mode(regression, X)


def test_least_squares_is_accurate_for_a_poor_matrix():
    a = np.vander(np.linspace(0, 1, 30), 11)  # its condition number is 2e7
    solution, pullback = s2sad.vjp(lambda b: np.linalg.lstsq(a, b)[0])(a @ np.ones(11))
    np.testing.assert_allclose(solution, 1, rtol=1e-7)
    np.testing.assert_allclose(pullback(np.eye(11)[0]), np.linalg.pinv(a)[0], rtol=1e-6)


@pytest.mark.parametrize("rows", [1, 4])
def test_least_squares_with_many_solutions_compiles_at_the_second_attempt(rows):
    def f(x):
        return np.linalg.lstsq(np.outer(x[:rows], x[2:]), x[:rows] ** 2)[0]

    for _ in range(3):
        assert_right(f, X)
    assert_one_piece(f, X)


def test_squeeze_finds_its_rank():
    def f(x):
        return np.outer(x, x)[None, : len(x) - 2, None].squeeze() * 2

    for x in X[:3], X:
        for _ in range(4):
            assert_right(f, x)
    assert_one_piece(lambda x: x @ np.mean(np.outer(x, x), axis=1, keepdims=True).squeeze(), X)


def test_a_distance():
    distance = pytest.importorskip("scipy.spatial.distance")
    assert_one_piece(lambda x: x * distance.cosine(x, T) * distance.euclidean(x, T), X)
