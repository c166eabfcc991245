"""SciPy's sparse matrices."""

import logging
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import factorized, splu, spsolve
from tiers import X, assert_right_in_every_mode, dispatched

import s2sad

ROWS, COLUMNS = np.array([0, 2, 1, 1, 2, 0]), np.array([2, 0, 1, 1, 2, 0])  # one is repeated
VECTOR = np.array([0.5, -1.0, 2.0])
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


def matrix(x, kind=sp.csr_array):
    return kind((x, (ROWS, COLUMNS)), shape=(3, 3))


@program
def every_format(x):
    a = matrix(x, sp.coo_array)
    formats = "csr", "csc", "bsr", "dia", "lil", "dok", "coo"
    return [a.asformat(name) @ x[:3] * k for k, name in enumerate(formats)] * np.ones(3)


@program
def products_on_both_sides(x):
    a, b = matrix(x), matrix(x[::-1], sp.csc_matrix)
    dense = x.reshape(2, 3)
    return dense @ a + (b * dense.T).T + x[:3] * b + (a @ b).toarray()[:2] + a.dot(x[3:])


@program
def elementwise_arithmetic(x):
    a, b = matrix(x), matrix(x**2).T
    c = -a * b + x[0] * a / x[1] - a.multiply(x[:3]) + a.power(2) + abs(a) + a.tanh() + sum([a, b])
    c *= x[2]
    return (c + np.outer(x[:3], x[3:])) - (1.0 * np.eye(3) - a)


@program
def reductions(x):
    a = matrix(x, sp.csr_matrix)
    by_row, by_column = np.asarray(a.sum(axis=1)).ravel(), a.mean(axis=0).A1
    return by_row * by_column + a.sum() * a.diagonal() + a.trace() + a.todense()[1, 1]


@program
def indexing_and_stacking(x):
    a = matrix(x)
    block = sp.block_array([[a, None], [a[[0, 2]][:, ::-1], sp.csr_array(x[:2, None])]]).tocsr()
    wide = sp.hstack([sp.triu(a), sp.tril(a, -1)]) @ x
    return block[1:4] @ x[:4] * a[1, 1] + wide + a[[0, 1, 2], [2, 1, 1]]


@program
def kronecker_and_diagonals(x):
    a = sp.diags([x[:2], x[2:5]], [-1, 0]) + sp.spdiags(x[:3], 1, 3, 3)
    return sp.kron(a, sp.diags_array(x[4:])) @ x + sp.block_diag([a, a]) @ x


@program
def assembled_entry_by_entry(x):
    totals = []
    for k in sp.lil_matrix((4, 4)), sp.dok_array((4, 4)):
        for e in range(3):
            k[e, e] += x[e] ** 2 + 1
            k[e + 1, e] -= x[e]
        k[np.ix_([2, 3], [2, 3])] += sp.csr_array(np.outer(x[4:], x[:2]) + 2 * np.eye(2))
        k[0, :] = 0
        k[0, 0] = 1
        totals.append(spsolve(k.tocsr(), x[:4]))
    return totals[0] * totals[1]


@program
def data_written_after_construction(x):
    data = np.ones(3)
    a = sp.csr_array((data, [0, 2, 1], [0, 1, 2, 3]))
    transposed = a.T
    data *= x[:3]
    a.data[0] *= x[3]
    b = sp.csr_array((data, [0, 2, 1], [0, 1, 2, 3]))
    data[1] = x[4] ** 2
    b.setdiag(x[3:])
    return transposed @ x[3:] + b @ VECTOR


@program
def entries_that_happen_to_be_zero(x):
    at_zero = x[0] - 0.7
    a = sp.eye_array(3) + at_zero * matrix(np.ones(6))
    b = sp.csr_array(np.eye(3) + at_zero * np.ones((3, 3)))
    return spsolve((a @ b).tocsc(), VECTOR) + sp.diags([at_zero, 1.0], [0, 1], (3, 3)) @ VECTOR


@program
def factors_used_many_times(x):
    constant = factorized(matrix(np.arange(1.0, 7), sp.csc_array))
    factors = splu(matrix(x, sp.csc_array))
    return factors.solve(constant(x[:3])) + factors.solve(x.reshape(3, 2), "T")[:, 1]


@program
def complex_solves(x):
    a = matrix(x + 1j * x[::-1], sp.csc_array)
    factors = splu(a)
    z = spsolve(a.conj(), x[:3]) + factors.solve(VECTOR + 0j, "H") * factors.solve(1j * x[3:], "T")
    return z.real * z.imag


@pytest.mark.parametrize("function", PROGRAMS, ids=lambda function: function.__name__)
def test_gradient_matches_differences(function, matches_differences):
    matches_differences(function)


@pytest.mark.parametrize("name", ["csr", "csc", "coo", "bsr", "lil", "dok"])
def test_gradient_has_the_format_and_pattern_of_the_argument(name, x):
    a = matrix(x).asformat(name)
    gradient = s2sad.grad(lambda a: VECTOR @ (a @ VECTOR))(a)
    assert type(gradient) is type(a)
    np.testing.assert_allclose(gradient.toarray(), np.outer(VECTOR, VECTOR) * (a.toarray() != 0))


def test_dense_seed_serves_for_a_sparse_result(x):
    _, pullback = s2sad.vjp(matrix)(x)
    seed = np.arange(9.0).reshape(3, 3)
    np.testing.assert_array_equal(pullback(seed), seed[ROWS, COLUMNS])


def test_second_derivative_of_a_solve(x):
    def sparse(x):
        return np.sum(spsolve(matrix(x), x[:3]) ** 2)

    def dense(x):
        return np.sum(np.linalg.solve(matrix(x).toarray(), x[:3]) ** 2)

    products = [s2sad.hvp(f, backend="numpy")(x, tangent=x[::-1]) for f in (sparse, dense)]
    np.testing.assert_allclose(*products)


def test_no_dense_matrix_is_made():
    def energy(a, u):
        return u @ spsolve(a + a.T @ a, u)

    n = 5000
    a = sp.diags([np.ones(n - 1), np.full(n, 3.0)], [-1, 0], format="csr")
    s2sad.grad(energy)(a[:3, :3], np.ones(3))
    tracemalloc.start()
    s2sad.grad(energy)(a, np.ones(n))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < n * n


def factors_of(x):
    return splu(dispatched(sp.diags_array(2 + x * x) + sp.eye_array(3, k=1)).tocsc())


def test_a_compiled_loop_solves_with_factors_that_the_interpreter_has_made():
    def f(x):
        factors, u = factors_of(x), np.ones(3)
        for step in range(20):
            u = factors.solve(np.cos(u) + x)
            logging.getLogger("factors").debug("step %d", step)
        return u @ u

    assert_right_in_every_mode(f)
    assert "for step in range(20):\n    runs as native code" in s2sad.grad(f).explain(X)


def test_a_loop_that_solves_with_factors_may_not_read_them():
    def f(x):
        factors, u = factors_of(x), np.ones(3)
        for _ in range(20):
            u = factors.solve(np.cos(u)) + factors.U.diagonal()
        return u @ u

    with pytest.raises(s2sad.DifferentiationError, match=r"test_sparse\.py:\d+"):
        s2sad.grad(f)(X)
