"""Sparse products, assembly and solves stay in the piece."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from one_piece import assert_every_mode, assert_one_piece, assert_right, why_interpreted

import s2sad

sp = pytest.importorskip("scipy.sparse")
linalg = pytest.importorskip("scipy.sparse.linalg")

X = np.array([0.3, 1.2, -0.7, 0.5])
DENSE = np.array([[4.0, 1, 0, 0], [0, 5, -2, 0], [1, 0, 6, 0], [0, 0, 0.5, 3]])
CSR, CSC, COO = sp.csr_array(DENSE), sp.csc_matrix(DENSE), sp.coo_array(DENSE)
DIA, WIDE, COUNTS = sp.dia_matrix(DENSE), sp.csr_matrix(DENSE[:3]), sp.csr_array(DENSE.astype(int))
LU, SOLVE = linalg.splu(CSC), linalg.factorized(CSC)
ROWS, COLUMNS, FREE = [0, 1, 2, 3, 0, 0, 2], np.array([0, 1, 2, 3, 2, 0, 1]), np.array([3, 0, 2])
CLASSES = [
    getattr(sp, f"{f}_{k}") for f in ("csr", "csc", "coo", "dia") for k in ("array", "matrix")
]


def assembled(x, cls=sp.coo_matrix):
    return cls((np.r_[3 + x, x[:3] ** 2], (ROWS, COLUMNS)), shape=(4, 4))


PRODUCTS = [
    lambda x: CSR @ x + CSC * x + COO.dot(x) + DIA @ x + COUNTS @ x,
    lambda x: x @ CSR + x * CSC + x @ COO + x @ DIA + WIDE.T @ x[:3],
    lambda x: CSR @ np.outer(x, x[:2]) + CSC @ x[:, None] + (np.outer(x[:2], x) @ COO).T,
    lambda x: DIA @ np.outer(x, x[:2]) + (x[0] * DIA - CSR / x[1]) @ np.ones((4, 2)),
    lambda x: np.abs((CSR * (1 + 2j * x[0])).conj() @ (x + 1j)),
]
OTHERS = [
    lambda x: assembled(x).toarray(),
    lambda x: assembled(x, sp.csc_array).T.tocoo().copy() @ x,
    lambda x: sp.csr_matrix(assembled(x)).asformat("csc").diagonal(-1),
    lambda x: sp.csr_array((x, [0, 2, 1, 1], [0, 2, 2, 4])).toarray(),
    lambda x: sp.coo_array(([x[0], 2, x[1]], ([0, 2, 2], (1, 0, 0)))).sum(axis=0),
    lambda x: (sp.csr_array((4, 4)) + x[0] * CSR).sum(-1) + sum([CSC, -assembled(x)]).sum(),
    lambda x: (assembled(x) @ CSC @ assembled(x).T).toarray(),
    lambda x: (CSR * x[0] + np.outer(x, x)) - (x - CSR),
    lambda x: assembled(x).tocsr()[FREE][:, FREE].toarray(),
    lambda x: assembled(x).tocsc()[np.ix_(FREE, [1, 1])].toarray(),
    lambda x: assembled(x).tocsr()[1:, x > 0].toarray() + assembled(x).tocsr()[0, :3].toarray(),
    lambda x: assembled(x).tocsr()[0, -4] * CSC[1, 2] * CSR[3, 0] + CSR[1, 2] * x,
    lambda x: sp.diags([x[1:], -2.0, x[:3]], [-1, 0, 1], shape=(4, 4)) @ x,
    lambda x: (sp.diags(x) @ CSR + sp.eye(4, k=1) - sp.identity(4, format="csr")).toarray(),
    lambda x: (sp.diags_array(x, offsets=-2) * 2 + sp.eye_array(6)).toarray(),
    lambda x: sp.kron(sp.eye(2), assembled(x), format="csr")[2:6, :].toarray(),
    lambda x: (sp.triu(assembled(x), 1) + sp.tril(CSR * x[0], format="csr")).toarray(),
    lambda x: x * sp.issparse(CSR) * CSR.shape[0] * CSC.ndim * (assembled(x).format == "coo"),
    lambda x: sp.bmat([[CSC, assembled(x)], [WIDE, None]]).toarray(),
    lambda x: sp.hstack([CSR, assembled(x)], "csr")[:, 2:].toarray().T @ x,
    lambda x: (sp.vstack((WIDE, sp.diags(x))).T @ sp.block_diag([assembled(x), WIDE])).toarray(),
    lambda x: np.asarray(abs(assembled(x)).power(1.5).sum(1)).ravel() * sp.isspmatrix_csc(CSC),
    lambda x: sp.spdiags([x, x**2], [0, -1], 4, 4) @ x * CSR.nnz,
    lambda x: (
        assembled(x).sum(1).A1 + assembled(x).sum(0).A + assembled(x).astype(float).todense().A
    ),
    lambda x: linalg.spsolve(assembled(x).tocsr(), x),
    lambda x: linalg.spsolve(CSC, np.sin(x)) + LU.solve(x, "T") + SOLVE(x),
    lambda x: linalg.splu(assembled(x).tocsc()).solve(np.outer(x, x), trans="T"),
    lambda x: linalg.factorized(assembled(x).tocsc())(x),
    lambda x: np.abs(linalg.spsolve((assembled(x) + 1j * CSC).tocsr(), x)),
    lambda x: np.abs(linalg.splu((assembled(x) + 1j * CSC).tocsc()).solve(x, "H")),
]


@pytest.mark.parametrize("f", PRODUCTS + OTHERS)
def test_it_is_one_piece_with_scipys_value(f):
    assert_one_piece(f, X)


@pytest.mark.parametrize("f", PRODUCTS)
@pytest.mark.slow
def test_native_products(f):
    def repeated(x):
        total = f(x)
        for k in range(len(x)):
            total = total + f(x * k + 1)
        return total

    assert_one_piece(repeated, X, "native")


def by_entries(k, cls=sp.lil_matrix):
    n = len(k) + 1
    a = cls((n, n))
    for e in range(n - 1):
        a[e, e] += k[e] ** 2
        a[e + 1, e] -= k[e]
        a[np.ix_([e, e + 1], [e, e + 1])] += k[e] * DENSE[:2, :2]
    a[0, :] = 0
    a[1:, -1] = k
    a[0, 0] = 1.0
    a.setdiag(k[:2], 2)
    return np.sum(linalg.spsolve(a.tocsr(), np.ones(n))) + a[1, 0] + np.sum(a[1:, :] @ a.diagonal())


def with_boundaries(k):
    a = assembled(k).tolil()
    a[FREE, FREE] = k[0]
    a[[0, 1]] = k
    a = a.tocsc()
    a *= k[1]
    a /= 3
    return a @ k


def test_assembly_entry_by_entry():
    assert_one_piece(by_entries, X)
    assert_one_piece(lambda k: by_entries(k, sp.lil_array), X)
    assert_one_piece(with_boundaries, X)


def rod(k):
    n = len(k) + 1
    a = sp.lil_matrix((n, n))
    for e in range(n - 1):
        for i in range(e, e + 2):
            for j in range(e, e + 2):
                a[i, j] += k[e] if i == j else -k[e]
    a[0, :] = 0
    a[0, 0] = 1.0
    return np.sum(linalg.spsolve(a.tocsr(), np.ones(n)))


@pytest.mark.slow
def test_assembly_in_native_code():
    assert_one_piece(rod, X, "native")


@pytest.mark.slow
def test_a_list_of_lists_that_is_too_full_is_left_to_the_interpreter():
    def filled(t):
        a = sp.lil_array((300, 300))
        a[:, :] = t
        return a.sum()

    assert s2sad.grad(filled, backend="numpy")(0.5) == 300**2


def diffusion(k):
    u, step = np.linspace(0, 1, 4), (sp.eye(4) + 0.1 * sp.diags(k) @ CSR).tocsc()
    solve = linalg.factorized(step)
    for _ in range(len(k)):
        u = solve(u + 0.01 * (CSC @ u**2))
        u[FREE] += linalg.spsolve(assembled(u * k).tocsr()[FREE][:, FREE], u[FREE])
    return np.sum(u**2)


@pytest.mark.slow
def test_a_solver_in_every_mode():
    assert_every_mode(diffusion, X)


@pytest.mark.parametrize("cls", CLASSES)
def test_the_gradient_by_a_matrix_has_its_pattern(cls):
    def f(a):
        return X @ (a @ X**2)

    assert why_interpreted(f, a := cls(DENSE)) is None
    gradient = s2sad.grad(f, backend="numpy")(a)
    assert type(gradient) is cls
    assert_allclose(gradient.toarray()[DENSE != 0], np.outer(X, X**2)[DENSE != 0])


@pytest.mark.slow
def test_a_change_between_calls_is_noticed():
    a = sp.csr_array(DENSE)
    gradient = s2sad.grad(lambda x: np.sum(a @ x))
    assert_array_equal(gradient(X), DENSE.sum(0))
    a.data *= 2
    assert_array_equal(gradient(X), 2 * DENSE.sum(0))
    a.resize(2, 4)
    assert_array_equal(gradient(X), 2 * DENSE[:2].sum(0))
    for a in sp.csc_array(DENSE), sp.lil_array(DENSE):  # noqa: B007
        assert_array_equal(gradient(X), DENSE.sum(0))


def test_other_factors_are_noticed():
    lu = LU
    gradient = s2sad.grad(lambda x: np.sum(np.abs(lu.solve(x)) ** 2))
    expected, lu = gradient(X), linalg.splu(2j * CSC)
    assert_allclose(gradient(X), expected / 4)


def shares_its_data(x):
    values = x.copy()
    shared = sp.coo_array((values, (ROWS[:4], COLUMNS[:4])))
    transposed, copied = shared.T, shared.tocsr()
    values *= x
    return transposed @ x + copied @ x


def assigns_data(x):
    a = assembled(x).tocsr()
    a.data = np.ones(6) * x[0]
    return a @ x


def test_writes_reach_the_matrices_that_scipy_shares_them_with():
    assert_one_piece(shares_its_data, X)
    assert_right(assigns_data, X)


def test_a_zero_that_scipy_drops_keeps_its_slope():
    def f(t):
        return np.sum((CSR + t * sp.eye_array(4, k=2)) @ X)

    assert why_interpreted(f, 0.0) is None
    assert_allclose(s2sad.grad(f)(0.0), X[2:].sum())


def applied(a, x):
    for _ in range(2):
        x = a @ x
    return np.sum(x)


def test_a_piece_does_not_lose_what_the_interpreter_holds_for_a_matrix():
    def dropped(t):
        return applied((sp.lil_array(DENSE) + t * sp.eye_array(4, k=2)).tocsr(), X)

    def solved(solve):
        return np.sum(solve(X))

    assert_right(dropped, 0.0)
    assert_right(lambda t: solved(linalg.factorized((t * sp.lil_array(DENSE)).tocsc())), 1.5)


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_dropped_zero_does_not_meet_a_nan(backend):
    gaps, mask = np.array([1.0, np.nan, 2.0, np.inf]), np.array([1.0, 0.0, 1.0, 0.0])

    def f(x):
        masked = sp.diags(mask) @ sp.diags(x, format="csr")
        return np.r_[masked @ gaps, (masked + masked) @ gaps, sp.diags(mask * x) @ gaps]

    assert_one_piece(f, X, backend)


def test_a_matrix_that_is_returned_is_scipys():
    value, _ = s2sad.vjp(lambda x: assembled(x).tocsr())(X)
    assert_array_equal(value.indices, assembled(X).tocsr().indices)


@pytest.mark.parametrize(
    "f, error",
    [
        (lambda x: WIDE @ x[:3], ValueError),
        (lambda x: (WIDE + assembled(x)) @ x, ValueError),
        (lambda x: sp.coo_array((x, ([0, 1, 2, -1], [0, 1, 2, 3])), shape=(4, 4)) @ x, ValueError),
        (lambda x: sp.diags(x[:2], shape=(4, 4)) @ x, ValueError),
        (lambda x: assembled(x).tocsr()[[4]] @ x, IndexError),
        (lambda x: CSR[0, 4] * x, IndexError),
        (lambda x: linalg.spsolve(WIDE, x), ValueError),
        (lambda x: linalg.splu((0 * x[0]) * CSC).solve(x), RuntimeError),
    ],
)
def test_it_raises_as_scipy_does(f, error):
    for each in f, s2sad.vjp(f):
        with pytest.raises(error):
            each(X)


def test_a_singular_solve_is_refused_at_its_line():
    with pytest.raises(
        s2sad.DifferentiationError, match=r"(?s)test_sparse_pieces.py:\d+.*singular"
    ):
        s2sad.vjp(lambda x: linalg.spsolve(0 * x[0] * CSC, x))(X)


def test_a_solve_in_another_format_warns():
    with pytest.warns(sp.SparseEfficiencyWarning):
        s2sad.vjp(lambda x: linalg.spsolve(sp.diags(x), x))(X)
