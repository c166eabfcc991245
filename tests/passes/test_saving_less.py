"""Each optimisation leaves the gradient as it is, and has the effect that it is there for."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import s2sad
from s2sad import ir
from s2sad.passes.closures import fuse

RNG = np.random.default_rng(0)
POINTS, DATA = RNG.normal(size=(12, 3)), RNG.normal(size=12)


def saved_bytes(function, *args):
    text = s2sad.grad(function, backend="numpy").explain(*args)
    return int(re.search(r"saves ([\d,]+) bytes", text)[1].replace(",", ""))


def cholesky(a):
    a = a.copy()
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[j, :j]) / a[j, j]
        a[i, i] = np.sqrt(a[i, i] - a[i, :i] @ a[i, :i])
    return np.sum(np.log(np.diag(a)))


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_writes_are_undone_where_that_saves_less(backend, monkeypatch):
    root = RNG.normal(size=(60, 60))
    a = root @ root.T + 60 * np.eye(60)
    inverse = np.linalg.inv(a)
    want = np.tril(inverse) - 0.5 * np.diag(np.diag(inverse))  # half the log determinant
    _, pullback = s2sad.vjp(cholesky, backend=backend)(a)
    assert_allclose([pullback(1.0), pullback(1.0)], [want, want], atol=1e-14)
    assert_allclose(s2sad.grad(cholesky, backend=backend)(a), want, atol=1e-14)
    undone = saved_bytes(cholesky, a)
    monkeypatch.setenv("S2SAD_DISABLE", "undo")
    assert saved_bytes(cholesky, a) > 4 * undone


def linear_steps(x):
    u = x.copy()
    for _ in range(100):
        u[1:-1] += 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2])
    return u[5]


def test_a_linear_step_saves_nothing():
    s2sad.check_grad(linear_steps, DATA, backend="numpy", mode="reverse")
    assert saved_bytes(linear_steps, DATA) == 0


def pair_energy(points):
    energy = 0.0
    for i in range(len(points)):
        for j in range(i):
            r = np.sqrt(np.sum((points[i] - points[j]) ** 2))
            if r < 2.0:
                energy += np.exp(-r) / r
    return 0.5 * energy / len(points) + np.sum(points**2)


def root_of_a_sum(x):
    total = 0.0
    for v in x:
        total += np.exp(v)
    return np.sqrt(total)


def running_product(x):
    total = 1.0
    for v in x:
        total *= np.exp(np.sin(v))
    return total


def singular_term(x):
    total = 0.0
    for v in x:
        total += float(v) ** 0.5
    return total


def tapes(function, argument):
    fused = fuse(s2sad.grad(function).ir(argument))
    ir.verify(fused)
    return str(fused).count("new_tape")


@pytest.mark.parametrize(
    "function, argument, count",
    [(pair_energy, POINTS, 0), (root_of_a_sum, DATA, 1), (running_product, DATA, 1)],
)
def test_only_independent_iterations_lose_their_tape(function, argument, count):
    want = s2sad.vjp(function, backend="numpy")(argument)[1](1.0)
    s2sad.check_grad(function, argument, backend="numpy", mode="reverse")
    assert_allclose(s2sad.grad(function, backend="native")(argument), want)
    assert tapes(function, argument) == count


def test_an_interleaved_adjoint_does_not_raise():
    assert_allclose(
        s2sad.grad(singular_term, backend="native")(np.array([4.0, 0.0])), [0.25, np.inf]
    )


def with_an_invariant(x, steps):
    y = x
    for _ in range(steps):
        y = np.sin(y) * np.exp(0.5 * x)
    return y.sum()


def test_invariant_arrays_are_computed_and_saved_once(monkeypatch):
    for steps in (0, 50):
        s2sad.check_grad(with_an_invariant, DATA, steps, backend="numpy", mode="reverse")
    hoisted = saved_bytes(with_an_invariant, DATA, 50)
    monkeypatch.setenv("S2SAD_DISABLE", "hoist")
    assert saved_bytes(with_an_invariant, DATA, 50) >= hoisted + 49 * DATA.nbytes
