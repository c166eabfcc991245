"""`np.r_` and its relatives stay in the piece."""

import numpy as np
import pytest
from numpy import c_
from one_piece import assert_every_mode, assert_one_piece, assert_right, why_interpreted

import s2sad

X = np.array([0.3, 1.2, -0.7])
MASK, INNER = np.array([True, False, True]), np.s_[1:]

CASES = [
    lambda x: np.r_[x[0], x[1:], 0, 2.5],
    lambda x: np.r_[x[0]],
    lambda x: np.r_[[1, 2], x, (x[0], 3)],
    lambda x: np.r_[0:3, x[0] : x[1] : 4j, :2],
    lambda x: np.r_[1:4, 7] * x[0],
    lambda x: np.r_[np.float32(1), 2.0] * np.r_[True, 2] * x[:2],
    lambda x: np.r_["0,2", x, x**2],
    lambda x: np.r_["1,2,0", x, 0:3],
    lambda x: np.r_["0,3,1", x, x],
    lambda x: np.r_["0,3,-2", x, x],
    lambda x: np.r_["-1", np.outer(x, x), x[:, None]],
    lambda x: np.c_[x, x**2, np.outer(x, x)],
    lambda x: c_[x[None], 0, x[1]],
    lambda x: c_[0:3, x],
    lambda x: np.mgrid[0:2, 1 : len(x) + 1] * x,
    lambda x: np.mgrid[x[0] : x[1] : 3j, 0:1:0.4],
    lambda x: np.mgrid[x[0] : x[1] : 3j],
    lambda x: np.mgrid[x[0] : 2 : 1j, :2],
    lambda x: np.mgrid[:3] * x,
    lambda x: np.ogrid[0:2, 0 : x[1] : 3j][1] * np.ogrid[0:2, 0:3][0],
    lambda x: x[np.s_[::2]] + x[np.index_exp[1:]] + x[INNER],
    lambda x: np.outer(x, x + 1)[np.ix_([0, 2], MASK)],
    lambda x: np.outer(x, x + 1)[np.ix_(range(1, 3), np.arange(3))],
]


@pytest.mark.parametrize("f", CASES)
def test_it_is_one_piece_with_numpys_value(f):
    assert_one_piece(f, X)


def smoothed(u):
    for _ in range(20):
        u = np.r_[u[1], 0.5 * (u[:-2] + u[2:]) * u[1:-1], u[-2]]
    return np.sum(np.c_[u, u**2])


@pytest.mark.slow
def test_a_loop_that_joins_in_every_mode():
    assert_every_mode(smoothed, np.linspace(0.98, 1.0, 5))


def test_a_matrix_is_left_to_numpy():
    assert why_interpreted(lambda x: np.r_["r", 1.0, 2.0][0, 1] * x, X)


def test_the_switch_leaves_it_to_the_interpreter(monkeypatch):
    monkeypatch.setenv("S2SAD_DISABLE", "definitions")
    assert why_interpreted(CASES[0], X)
    assert_right(CASES[0], X)


def test_parts_that_do_not_fit_raise():
    with pytest.raises(ValueError, match="dimension"):
        s2sad.grad(lambda x: np.c_[x, x[1:]].sum())(X)
