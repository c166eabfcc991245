"""Recurrences over a table run along diagonals, and give what they give row by row."""

import importlib.util
import math
import os
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import s2sad
from s2sad.loops.wavefronts import Wavefronts


@pytest.fixture
def lags(monkeypatch):
    """List the lag of each nest that is skewed."""
    found, real = [], Wavefronts._along_diagonals
    monkeypatch.setattr(Wavefronts, "_along_diagonals", lambda *a: found.append(a[3]) or real(*a))
    return found


def paths(weights):
    """With weights of one, each cell counts the lattice paths that reach it."""
    table = np.ones(weights.shape)
    for i in range(1, len(weights)):
        for j in range(1, weights.shape[1]):
            table[i, j] = weights[i, j] * (table[i - 1, j] + table[i, j - 1])
    return table[-1, -1]


def test_the_slope_by_a_cell_counts_the_paths_through_it(lags):
    n, m = 40, 9
    value, slopes = s2sad.value_and_grad(paths, backend="native")(np.ones((n, m)))
    through = [
        [math.comb(i + j, i) * math.comb(n + m - 2 - i - j, m - 1 - j) for j in range(1, m)]
        for i in range(1, n)
    ]
    assert value == math.comb(n + m - 2, m - 1)
    assert_array_equal(slopes[1:, 1:], through)
    assert lags == [1, 1]


def smooth(u, first, last):
    for i in range(first, len(u) - 1):
        for j in range(first, u.shape[1] + last):
            u[i, j] = 0.3 * (u[i - 1, j + 1] + u[i, j - 1] + u[i + 1, j - 1])


@pytest.mark.parametrize("first", [1, 0, 50], ids=["inside", "wrapping round", "empty"])
def test_cells_are_those_of_the_plain_call(first, lags):
    ours = np.random.default_rng(0).normal(size=(37, 21))
    smooth(wanted := ours.copy(), first, -1)
    s2sad.jit(smooth, backend="native")(ours, first, -1)
    assert_allclose(ours, wanted, 1e-14, 1e-16)
    assert set(lags) <= {2}


def test_a_bad_index_raises_where_python_does():
    ours, wanted = np.ones((9, 9)), np.ones((9, 9))
    for function, u in (smooth, wanted), (s2sad.jit(smooth, backend="native"), ours):
        with pytest.raises(IndexError):
            function(u, 1, 0)
    assert_array_equal(ours, wanted)


def with_a_new_row(x):
    t = x * 0.5
    for i in range(1, len(x)):
        row = np.zeros(x.shape[1])
        for j in range(1, x.shape[1]):
            row[j] += x[i, j] + 0.5 * row[j - 1]
            t[i, j] = 0.3 * (t[i - 1, j] + t[i, j - 1]) + row[j]
    return np.sum(t * t)


def with_a_row_sum(x):
    t, y = x * 0.5, x[:, 0].copy()
    for i in range(1, len(x)):
        total = 0.0
        for j in range(1, x.shape[1]):
            t[i, j] = 0.3 * (t[i - 1, j] + t[i, j - 1]) + 0.1 * y[i]
            total += t[i, j]
        y[i] += total
    return np.sum(t * t) + y @ y


def with_a_rows_first_value(x):
    """Its adjoint adds a row's sum to an element that the cells set."""
    t, y = x * 0.5, x[:, 0].copy()
    for i in range(1, len(x)):
        first = y[i]
        for j in range(1, x.shape[1]):
            t[i, j] = 0.3 * (t[i - 1, j] + t[i, j - 1]) + 0.1 * first
            y[i] = 0.5 * y[i] + t[i, j]
    return np.sum(t * t) + y @ y


@pytest.mark.parametrize("f", [with_a_new_row, with_a_row_sum, with_a_rows_first_value])
def test_what_is_done_once_for_a_row_is_seen_so_by_its_cells(f):
    x, direction = np.random.default_rng(0).normal(size=(2, 20, 19))
    assert_allclose(s2sad.jit(f, backend="native")(x), f(x), 1e-12)
    slope = (f(x + direction) - f(x - direction)) / 2  # exact, since f is quadratic
    assert_allclose(np.vdot(s2sad.grad(f, backend="native")(x), direction), slope, 1e-9)


def test_an_empty_row_still_raises():
    def damp(t, rates):
        for i in range(1, len(t)):
            rate = math.log(rates[i])
            for j in range(1, t.shape[1]):
                t[i, j] = rate * (t[i - 1, j] + t[i, j - 1])

    with pytest.raises(ValueError, match="math domain error|positive"):
        s2sad.jit(damp, backend="native")(np.ones((20, 1)), -np.ones(20))


def test_a_pass_over_a_row_is_not_repeated_for_each_cell(lags):
    def spread(t, x):
        for i in range(1, len(t)):
            level = np.sum(x[i])
            for j in range(1, t.shape[1]):
                t[i, j] = level + 0.3 * (t[i - 1, j] + t[i, j - 1])

    ours, wanted, x = np.ones((3, 20, 19))
    spread(wanted, x)
    s2sad.jit(spread, backend="native")(ours, x)
    assert_allclose(ours, wanted, 1e-14)
    assert not lags


TERMS = [
    *("t[i{}, j{}]", "t[i{}, j{}]", "t[i{}, j{}]", "u[i{}, j{}]", "row[j{}]", "column[i{}]"),
    *("x[i{}, j{}]", "start", "k", "t[i, 0]", "t[2, j{}]"),
]
STATEMENTS = [
    "t[i, j] = 0.4 * math.tanh(@ + t[i, j - 1]) + 0.3 * t[i - 1, j] * @",
    "t[i{}, j{}] += 0.1 * math.sin(@ * @)",
    "u[i, j] = math.exp(-((@ - @) ** 2)) + 0.2 * min(@, 0.123)",
    "row[j] = 0.3 * (row[j - 1] + @)",
    "column[i] += 0.1 * @",
    "total += math.cos(@)",
    "if x[i, j] > 0:\n                t[i, j] *= math.cos(@)",
]
PROGRAM = """\
import math
import numpy as np

def f(x, k):
    t, u, row, column, total = x * 0.5, np.cos(x), x[0] * k, x[:, 0] * k, 0.0
    for i in range({first}, len(x) - 2):
        start = x[i, 1] * k
        for j in range({first}, x.shape[1] - 2):
            {body}
    return total + np.sum(np.sin(t + x) * u) + row @ x[1] + column @ x[:, 2]
"""


def source(seed):
    draws = random.Random(seed)
    chosen = [STATEMENTS[0], *draws.choices(STATEMENTS, k=draws.randint(0, 2))]
    body = "\n            ".join(draws.sample(chosen, len(chosen)))
    while "@" in body:
        body = body.replace("@", draws.choice(TERMS), 1)
    while "{}" in body:
        body = body.replace("{}", draws.choice(["", "", " - 1", " + 1", " - 2", " + 2"]), 1)
    return PROGRAM.format(first=draws.choice([2, 2, 2, 1]), body=body)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::s2sad.GradientWarning")
@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_LOOPS", 16))))
def test_a_random_nest(seed, tmp_path, monkeypatch):
    (path := tmp_path / "nest.py").write_text(source(seed))
    spec = importlib.util.spec_from_file_location("nest", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    monkeypatch.setenv("S2SAD_DISABLE", "cost_model" if seed % 2 else "")
    x = np.random.default_rng(seed).normal(size=(41, 13) if seed % 3 else (10, 30))
    wanted = s2sad.grad(module.f, (0, 1), backend="numpy")(x, 0.7)
    value, found = s2sad.value_and_grad(module.f, (0, 1), backend="native")(x, 0.7)
    assert_allclose(value, module.f(x, 0.7), 1e-9, err_msg=source(seed))
    for a, b in zip(found, wanted):
        assert_allclose(a, b, 1e-7, 1e-9, err_msg=source(seed))
