"""Very many contributions in single precision to one entry of a gradient.

Added one after the other they would drift: by a part in a thousand after 200,000 of them.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import s2sad

COUNT, SLOPE = 200_000, np.float32(0.7123)
LABELS, COLUMNS = np.zeros(COUNT, np.int8), np.full((COUNT, 2), SLOPE)
COLUMN = COLUMNS[:, 0].copy()
WEIGHTS = np.ones(2, np.float32)


def spread_by_cumsum(w):
    steps = np.zeros(COUNT, np.float32)
    steps[0] = w[0]
    return np.sum(np.cumsum(steps) * COLUMN)


ARRAYS = {
    "gather": lambda w: np.sum(w[LABELS] * COLUMN),
    "gather from a view": lambda w: np.sum(w[:1][LABELS] * COLUMN),
    "repeat": lambda w: np.sum(np.repeat(w[:1], COUNT) * COLUMN),
    "tile": lambda w: np.sum(np.tile(w, (COUNT, 1)) * COLUMNS),
    "pad": lambda w: np.sum(np.pad(w[:1], (COUNT - 1, 0), "edge") * COLUMN),
    "broadcasting": lambda w: np.sum(w * COLUMNS),
    "broadcast_to": lambda w: np.sum(np.broadcast_to(w, COLUMNS.shape) * COLUMNS),
    "product": lambda w: np.sum(COLUMNS @ w),
    "cumsum": spread_by_cumsum,
}


def reads_an_element(w):
    total = 0.0
    for i in range(COUNT):
        total += float(w[0] * COLUMN[i])
    return total


def reads_a_number(w):
    total, first = 0.0, w[0]
    for i in range(COUNT):
        total += float(first * COLUMN[i])
    return total


def reads_a_view_in_an_inner_loop(w):
    total = 0.0
    for block in range(COUNT // 100):
        for i in range(100):
            total += float(w[:1] @ COLUMNS[100 * block + i, :1])
    return total


def reads_in_a_piece(w):
    seen = {"started"}  # a set has no static type, so the loop runs as a piece
    total = 0.0
    for i in range(COUNT):
        total += float(w[0] * COLUMN[i])
    return total * len(seen) + 0 * w[1]


def assert_adds_up(f, backend):
    value, pullback = s2sad.vjp(f, backend=backend)(WEIGHTS)
    gradient = pullback(type(value)(1))
    assert gradient.dtype == np.float32
    assert_allclose(gradient[0], COUNT * float(SLOPE), 5e-5)


@pytest.mark.parametrize("route", ["numpy", "native", "dispatched"])
@pytest.mark.parametrize("name", ARRAYS)
def test_contributions_of_an_array_add_up(name, route, monkeypatch):
    monkeypatch.setenv("S2SAD_DISABLE", "promote" if route == "dispatched" else "")
    assert_adds_up(ARRAYS[name], "native" if route == "native" else "numpy")


@pytest.mark.parametrize("backend", [pytest.param("numpy", marks=pytest.mark.slow), "native"])
@pytest.mark.parametrize(
    "f", [reads_an_element, reads_a_number, reads_a_view_in_an_inner_loop, reads_in_a_piece]
)
def test_contributions_of_a_loop_add_up(f, backend):
    assert_adds_up(f, backend)


def test_twenty_million_contributions_do_not_stall():
    labels = np.zeros(20_000_000, np.int8)
    assert_allclose(s2sad.grad(lambda w: np.sum(w[labels]))(WEIGHTS), [2e7, 0])
