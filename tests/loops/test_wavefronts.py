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
