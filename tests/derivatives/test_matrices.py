"""Jacobians and Hessians, dense and sparse."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import rosen_hess

import s2sad
from s2sad.support.sparsity import sparse_matrix

every_mode = pytest.mark.parametrize("mode", ["auto", "forward", "reverse"])


def residual(u):
    r = np.empty_like(u)
    r[0], r[-1] = u[0], u[-1]
    for i in range(1, len(u) - 1):
        r[i] = u[i - 1] - u[i] ** 2 + 3 * u[i + 1]
    return r


def tridiagonal(u):
    below, above, middle = np.ones(len(u) - 1), np.full(len(u) - 1, 3.0), -2 * u
    below[-1], above[0], middle[[0, -1]] = 0, 0, 1
    return scipy.sparse.diags_array([below, middle, above], offsets=[-1, 0, 1])


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@every_mode
@pytest.mark.parametrize("shape", [(1, 1), (2, 11), (11, 2), (13, 13), (0, 3), (3, 0)])
def test_dense_jacobian_of_any_shape(mode, shape, route):
    a, x = np.random.default_rng(0).normal(size=shape), np.linspace(0, 1, shape[1])
    found = s2sad.jacobian(lambda x: a @ np.sin(x), mode=mode, backend="numpy")(x)
    assert_allclose(found, a * np.cos(x), strict=True)


@every_mode
@pytest.mark.parametrize("sparse", [False, True])
def test_function_runs_once(mode, sparse, route, capsys):
    def scale(x):
        x *= 2.0
        return x * x

    def talk(x):
        print("called")
        return scale(x)

    for f in scale, talk:
        x = np.arange(1.0, 12)
        found = s2sad.jacobian(f, mode=mode, sparse=sparse, backend="numpy")(x)
        assert_array_equal(found.toarray() if sparse else found, np.diag(4 * x))
        assert_array_equal(x, 2 * np.arange(1.0, 12))
    assert capsys.readouterr().out == "called\n"


@every_mode
def test_blocks_follow_the_value_and_then_the_arguments(mode, route):
    def f(a, p):
        return {"y": a * p["k"], "z": np.exp(1j * p["k"]), "n": 3}, "note"

    a = np.ones((2, 3), np.float32)
    found, aux = s2sad.jacobian(f, (0, 1), mode=mode, has_aux=True)(a, {"k": 2.0})
    assert_allclose(found["y"][0], 2 * np.eye(6, dtype=np.float32).reshape(2, 3, 2, 3), strict=True)
    assert_allclose(found["y"][1]["k"], a)
    assert_allclose(found["z"][1]["k"], 1j * np.exp(2j))
    assert (found["n"], aux) == (None, "note")


def test_complex_arguments_and_unknown_modes_are_refused():
    with pytest.raises(s2sad.DifferentiationError, match="complex128"):
        s2sad.jacobian(lambda z: z * z)(1j)
    with pytest.raises(ValueError, match="mode"):
        s2sad.jacobian(residual, mode="sideways")


def test_rrule_alone_makes_the_choice(route):
    def double(x):
        return 2 * x

    s2sad.rrule(double)(lambda x: (2 * x, lambda d: (2 * d,)))
    for sparse in False, True:
        found = s2sad.jacobian(lambda x: double(x) + 1, sparse=sparse)(np.ones(2))
        assert_array_equal(found.toarray() if sparse else found, 2 * np.eye(2))


@pytest.mark.parametrize("sparse", [False, True])
def test_hessian(sparse, route):
    x = np.linspace(-1, 2, 10)
    found = s2sad.hessian(rosenbrock, sparse=sparse, backend="numpy")(x)
    assert_allclose(found.toarray() if sparse else found, rosen_hess(x), atol=1e-12)


def test_hessian_by_two_arguments_has_four_blocks(route):
    (aa, ax), (xa, xx) = s2sad.hessian(lambda a, x: a * a * (x @ x), (0, 1))(3.0, np.ones(2))
    assert aa == 4
    assert_array_equal([ax, xa], np.full((2, 2), 12))
    assert_array_equal(xx, 18 * np.eye(2))


@every_mode
def test_sparse_jacobian_of_a_loop_that_writes(mode, route):
    jacobian = s2sad.jacobian(residual, mode=mode, sparse=True, backend="numpy")
    for u in np.arange(1.0, 20), np.arange(2.0, 21), np.ones(7):
        found = jacobian(u)
        assert isinstance(found, scipy.sparse.csr_array)
        assert found.nnz == 3 * len(u) - 4
        assert_array_equal(found.toarray(), tridiagonal(u).toarray())


def test_large_tridiagonal_jacobian_takes_linear_memory():
    u, jacobian = np.linspace(1, 2, 5_000), s2sad.jacobian(residual, sparse=True)
    jacobian(u[:9])
    tracemalloc.start()
    found = jacobian(u)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert abs(found - tridiagonal(u)).max() == 0
    assert peak < 150 * u.nbytes


def test_pattern_follows_the_values():
    def f(x, order):
        return np.maximum(x[1:], x[:-1]) * x[np.argmax(x)] + 1e-9 * x[order]

    sparse, dense = s2sad.jacobian(f, sparse=True), s2sad.jacobian(f)
    rng = np.random.default_rng(0)
    for x in np.zeros(12), *rng.normal(size=(6, 12)):
        for order in rng.integers(12, size=(2, 11)):
            assert_allclose(sparse(x, order).toarray(), dense(x, order), 1e-12)


def products_needed(matrix, guess=None):
    counts = []

    def product(a):
        return lambda vectors: counts.append(len(vectors)) or (a @ vectors.T).T

    found, pattern = sparse_matrix(matrix.shape, product(matrix), product(matrix.T), guess, 2e-16)
    assert abs(found - matrix).max() == 0
    return counts, pattern


def test_tridiagonal_matrix_takes_three_sweeps_and_then_two():
    matrix = tridiagonal(np.linspace(1, 2, 4096)).tocsr()
    counts, pattern = products_needed(matrix)
    assert counts == [4, 4, 4]
    assert products_needed(matrix, pattern)[0] == [4, 4]


def test_scattered_pattern_takes_sweeps_in_proportion_to_the_logarithm():
    order = np.random.default_rng(0).permutation(4096)
    matrix = tridiagonal(np.linspace(1, 2, 4096)).tocsr()[order]
    assert len(products_needed(matrix)[0]) <= 2 * 12


def test_one_small_entry_off_the_diagonals_is_found():
    matrix = tridiagonal(np.linspace(1, 2, 500)).tolil()
    _, pattern = products_needed(matrix.tocsr())
    for column in range(100, 500, 3):
        stray = matrix.copy()
        stray[77, column] = 1e-11
        products_needed(stray.tocsr(), pattern if column % 2 else None)


def test_dense_row_and_column_do_not_spoil_the_colouring():
    arrow = scipy.sparse.lil_array(scipy.sparse.eye_array(1000))
    arrow[0], arrow[:, 0] = 2.0, 3.0
    _, pattern = products_needed(arrow.tocsr())
    assert sum(products_needed(arrow.tocsr(), pattern)[0]) == 3 + 5  # and five probes
