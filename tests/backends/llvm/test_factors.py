"""Solves with one matrix share its factors, for as long as it stays the same."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import s2sad
from s2sad.backends.llvm.factorisation import Factorisation


def implicit_steps(a, u):
    matrix = a.copy()
    matrix[0, 0] += 1.0
    for _ in range(30):
        u = np.sin(np.linalg.solve(matrix, u)) + 0.1
    return np.sum(np.abs(u) ** 2)


def every_form(a, u):
    total = 0.0
    for k in range(20):
        matrix = a + k * np.eye(len(a))
        if k % 2:
            total += np.sum(np.abs(np.linalg.solve(matrix.conj(), np.outer(u, u[:2]))))
        total += np.sum(np.abs(np.linalg.solve(matrix.T, u) + np.linalg.solve(matrix, u)))
    return total


def changing(a, u):
    matrix = a.copy()
    for k in range(20):
        u = np.sin(np.linalg.solve(matrix, u)) + 0.1
        matrix[k % 3, 1] += 0.1
    return np.sum(np.abs(u) ** 2)


@pytest.mark.parametrize("unit", [0, pytest.param(1j, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "function",
    [implicit_steps, *(pytest.param(f, marks=pytest.mark.slow) for f in (every_form, changing))],
)
def test_value_and_gradient_are_those_of_the_plain_call(function, unit, monkeypatch):
    forms, real = [], Factorisation.solve
    monkeypatch.setattr(
        Factorisation, "solve", lambda *a, form: forms.append(form) or real(*a, form)
    )
    a, b, step = np.random.default_rng(0).normal(size=(3, 15, 15))
    a, u = 3 * np.eye(15)[::-1] + 0.3 * (a + unit * b), b[0] + unit * a[0]
    value, gradient = s2sad.value_and_grad(function, backend="native")(a, u)
    difference = (function(a + 1e-6 * step, u) - function(a - 1e-6 * step, u)) / 2e-6
    assert_allclose(value, function(a, u), 1e-11)
    assert_allclose(np.sum(gradient.real * step), difference, 1e-6)
    assert bool(forms) == (function is not changing)


def test_a_singular_matrix_raises_only_if_it_is_used():
    def steps(a, u, count):
        for _ in range(count):
            u = np.linalg.solve(a, u)
        return np.sum(u)

    compiled = s2sad.jit(steps, backend="native")
    assert compiled(np.ones((9, 9)), np.ones(9), 0) == 9
    with pytest.raises(np.linalg.LinAlgError):
        compiled(np.ones((9, 9)), np.ones(9), 2)
