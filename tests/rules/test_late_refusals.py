"""A refusal that only a pullback finds names the line that is at fault, on every route."""

import contextlib
import re

import numpy as np
import pytest
from scipy.sparse.linalg import cg

import s2sad

RING = 2 * np.eye(4) - np.roll(np.eye(4), 1, 0) - np.roll(np.eye(4), -1, 0)


def first_pivot(a):
    total = 0.0
    for _ in range(2):
        total += np.linalg.qr(a)[1][0, 0]
    return total


def guarded(a):
    with contextlib.nullcontext():
        return first_pivot(a)


def pressure(b):
    return cg(RING, b - np.mean(b), rtol=1e-12)[0][0]


def place_of(function, line, text):
    number = function.__code__.co_firstlineno + line
    return re.escape(f"test_late_refusals.py:{number}, in {function.__name__}:  {text}")


@pytest.mark.parametrize("function", [first_pivot, guarded])
@pytest.mark.parametrize("route", ["auto", "numpy", "dispatched"])
def test_pullback_of_a_factorisation(function, route, monkeypatch):
    monkeypatch.setenv("S2SAD_DISABLE", "promote" if route == "dispatched" else "")
    backend, zeros = "numpy" if route == "dispatched" else route, np.zeros((3, 3))
    place = place_of(first_pivot, 3, "total += np.linalg.qr")
    with pytest.raises(s2sad.DifferentiationError, match=place):
        s2sad.vjp(function, backend=backend)(zeros)[1](1.0)
    with pytest.raises(s2sad.DifferentiationError, match=place):
        s2sad.grad(function, backend=backend)(zeros)
    with pytest.raises(s2sad.DifferentiationError, match=place):
        s2sad.hvp(function, backend="numpy")(zeros, tangent=np.eye(3))


def test_helper_that_was_inlined():
    with pytest.raises(s2sad.DifferentiationError, match=place_of(first_pivot, 3, "total +=")):
        s2sad.grad(lambda a: 2 * first_pivot(a), backend="numpy")(np.zeros((3, 3)))


def test_transpose_of_an_implicit_solve():
    with pytest.raises(s2sad.DifferentiationError, match=place_of(pressure, 1, "return cg")):
        s2sad.grad(pressure)(np.arange(4.0))
