"""What a possible view holds is saved before a later iteration overwrites its memory."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import s2sad
from s2sad.ir.nodes import Call, Loop, walk

GRID = np.arange(1.0, 7.0).reshape(2, 3) / 7
BACKENDS = pytest.mark.parametrize("backend", ["numpy", "auto"])

VIEWS = {
    "ravel": lambda u, k: u.ravel(),
    "reshape": lambda u, k: u.reshape(3, 2),
    "asarray": lambda u, k: np.asarray(u),
    "contiguous": lambda u, k: np.ascontiguousarray(u),
    "real": lambda u, k: u.real,
    "expanded": lambda u, k: np.expand_dims(u, 0),
    "broadcast": lambda u, k: np.broadcast_to(u, (1, 2, 3)),
    "branch": lambda u, k: u if k != 1 else u + 0.0,
}


@BACKENDS
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_update_in_place_and_then_a_possible_view(view, backend):
    def loss(x):
        u, total = np.zeros_like(x), 0.0
        for k in range(3):
            u += x
            total += np.sum(view(u, k) ** 2)
        return total

    assert_allclose(s2sad.grad(loss, backend=backend)(GRID), 28 * GRID)
    assert_allclose(s2sad.hvp(loss, backend=backend)(GRID, tangent=GRID), 28 * GRID)


@BACKENDS
def test_possible_view_in_an_inner_loop(backend):
    def loss(x):
        u, total = np.zeros_like(x), 0.0
        for _ in range(3):
            u += x
            flat = u.ravel()
            for _ in range(2):
                total += flat @ flat
        return total

    assert_allclose(s2sad.grad(loss, backend=backend)(GRID), 56 * GRID)


@BACKENDS
@pytest.mark.parametrize("memory", [None, "40MB"])
def test_replay_keeps_the_copy_that_an_inner_loop_saves(backend, memory):
    def loss(x, n):
        q, product = np.zeros(2), np.ones(2)
        for _ in range(n):
            q += x
            for _ in range(n):
                product *= q[::-1]
        return np.sum(product)  # 4 x ** 4 for n = 2

    x = np.array([0.7, 1.1])
    assert_allclose(s2sad.grad(loss, memory=memory, backend=backend)(x, 2), 16 * x**3)


@BACKENDS
@pytest.mark.parametrize("step", [1, 2, -1])
def test_writes_through_a_reshaped_vector(backend, step):
    def loss(x):
        u = np.zeros(6 * abs(step))
        for i in range(3):
            u[::step].reshape(-1, 2)[i] += x * (i + 1)
        return u @ u

    x = np.array([0.7, 1.1])
    gradient = s2sad.grad(loss, backend=backend)
    assert_allclose(gradient(x), 28 * x)
    assert "pullback" in gradient.source(x)


ELEMENTS = {
    "asarray": (6, lambda x, i: np.asarray(x, dtype=float)[i]),
    "contiguous": (6, lambda x, i: np.ascontiguousarray(x)[i]),
    "vector reshaped": (6, lambda x, i: x.reshape(-1, 2)[i // 2, i % 2]),
    "ravel": ((2, 3), lambda x, i: x.ravel()[i]),
    "matrix reshaped": ((2, 3), lambda x, i: x.reshape(3, 2)[i // 2, i % 2]),
}


@pytest.mark.parametrize(("shape", "element"), ELEMENTS.values(), ids=ELEMENTS)
def test_reading_one_element_of_a_possible_view_takes_no_array_of_zeros(shape, element):
    def loss(x):
        total = 0.0
        for i in range(x.size):
            total += element(x, i) ** 2
        return total

    x, gradient = GRID.reshape(shape), s2sad.grad(loss)
    assert_allclose(gradient(x), 2 * x)
    (loop,) = (op for op in gradient.ir(x).pullback.operations if isinstance(op, Loop))
    assert not any(isinstance(op, Call) and op.function is np.zeros for op in walk(loop.body))
