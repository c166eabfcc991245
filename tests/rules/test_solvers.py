"""SciPy's solvers, small and large, against answers known in closed form."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, optimize, sparse
from scipy.sparse import linalg as sparse_linalg

import s2sad
from s2sad import DifferentiationError

TIGHT = {"rtol": 1e-9, "atol": 1e-11}
N = 60  # more unknowns than a Jacobian is written out for
WEIGHTS = np.cos(np.arange(N))


def grad(f, wrt=0):
    return s2sad.grad(f, wrt, backend="numpy")


def slope(f, x, tangent):
    return s2sad.jvp(f, backend="numpy")(x, tangent=tangent)[1]


@pytest.mark.parametrize("name", ["cg", "minres", "gmres", "bicgstab"])
@pytest.mark.parametrize("start", [None, np.full(4, 1 / 7)])
def test_iterative_solve_that_ends_at_once_has_the_slope_of_the_solution(name, start):
    a = 3 * np.eye(4) + 1  # the right side is an eigenvector

    def f(b):
        return getattr(sparse_linalg, name)(a, b, start, rtol=1e-12)[0][0]

    assert_allclose(grad(f)(np.ones(4)), np.linalg.inv(a)[0])


def test_iterative_solve_by_the_scale_of_an_operator_to_second_order():
    def f(c):
        a = sparse_linalg.LinearOperator((N, N), lambda v: c * (v + np.mean(v)), dtype=float)
        return np.mean(sparse_linalg.cg(a, np.full(N, 2.0), rtol=1e-12)[0])  # 1 / c

    assert_allclose(grad(f)(2.0), -1 / 4)
    assert_allclose(s2sad.hvp(f, backend="numpy")(2.0, tangent=1.0), 2 / 8)


def test_singular_solve_serves_a_result_that_ignores_the_null_space():
    ring = 2 * np.eye(4) - np.roll(np.eye(4), 1, 0) - np.roll(np.eye(4), -1, 0)

    def pressure(b):
        return sparse_linalg.cg(ring, b - np.mean(b), rtol=1e-12)[0]

    b, inverse = np.arange(4.0), np.linalg.pinv(ring)
    assert_allclose(grad(lambda b: np.diff(pressure(b))[0])(b), inverse[1] - inverse[0])
    with pytest.raises(DifferentiationError, match="not unique"):
        grad(lambda b: pressure(b)[0])(b)


def test_iterative_solve_that_stopped_short_is_refused():
    with pytest.raises(DifferentiationError, match="did not converge"):
        grad(lambda b: sparse_linalg.cg(np.diag([1.0, 2, 9]), b, maxiter=1)[0][0])(np.ones(3))


def test_sparse_least_squares_and_triangular_solves():
    a = np.array([[2.0, 0], [1, 3], [1, 1]])
    fit = grad(lambda b: sparse_linalg.lsqr(sparse.csr_array(a), b, 0, 1e-13, 1e-13)[0][0])
    assert_allclose(fit(np.ones(3)), np.linalg.pinv(a)[0])
    solve = grad(lambda b: sparse_linalg.spsolve_triangular(sparse.csr_array(a[:2]), b)[1])
    assert_allclose(solve(np.ones(2)), [-1 / 6, 1 / 3])


@pytest.mark.parametrize("spread", [0.0, 1.0], ids=["sparse", "dense"])
def test_root_of_many_equations(spread):
    matrix = 3 * np.eye(N) + np.eye(N, k=1) + spread / N

    def f(b):
        return WEIGHTS @ optimize.root(lambda x: matrix @ x - b, b, method="krylov", tol=1e-12).x

    expected = np.linalg.solve(matrix.T, WEIGHTS)
    assert_allclose(grad(f)(np.ones(N)), expected, atol=1e-9)
    assert_allclose(slope(f, np.ones(N), WEIGHTS), expected @ WEIGHTS)


def test_minimum_in_many_variables():
    def f(b):
        def bowl(x):
            return x @ x + np.sum(x) ** 2 / 2 - b @ x, 2 * x + np.sum(x) - b

        return WEIGHTS @ optimize.minimize(bowl, b, jac=True, method="L-BFGS-B", tol=1e-14).x

    assert_allclose(grad(f)(WEIGHTS), np.linalg.solve(2 * np.eye(N) + 1, WEIGHTS), atol=1e-9)


@pytest.mark.parametrize(
    ("method", "tol", "budget"),
    [
        ("SLSQP", 1e-12, lambda c: {"type": "eq", "fun": lambda x, c: np.sum(x) - c, "args": (c,)}),
        ("SLSQP", 1e-12, lambda c: [{"type": "ineq", "fun": lambda x: [c - np.sum(x), 9 - x[0]]}]),
        ("SLSQP", 1e-12, lambda c: [optimize.NonlinearConstraint(np.sum, c, c)]),
        ("trust-constr", None, lambda c: optimize.LinearConstraint([[1, 1, 1]], -5, c)),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_projection_onto_a_simplex(method, tol, budget):
    def f(p, c):
        settings = {"bounds": [(0, None)] * 3, "constraints": budget(c), "tol": tol}
        return optimize.minimize(
            lambda x: np.sum((x - p) ** 2),
            np.ones(3),
            (),
            method,
            lambda x: 2 * (x - p),
            **settings,
        ).x[0]  # (p[0] - p[1] + c) / 2

    d_p, d_c = grad(f, (0, 1))(np.array([1.0, 0.8, -1.0]), 1.0)
    assert_allclose([*d_p, d_c], [0.5, -0.5, 0, 0.5], atol=1e-9)


def test_minimum_on_a_circle_turns_with_the_objective():
    def f(angle):
        circle = {"type": "ineq", "fun": lambda x: 1 - x @ x}
        push = np.array([np.cos(angle), np.sin(angle)])
        return optimize.minimize(lambda x: -push @ x, [0.5, 0.5], constraints=circle, tol=1e-12).x[
            1
        ]

    assert_allclose(grad(f)(0.7), np.cos(0.7), 1e-5)


def test_minimum_just_inside_a_bound_does_not_follow_it():
    def f(p):
        return optimize.least_squares(lambda x: 1e6 * (x - p), [1.0], bounds=(0, 2), gtol=1e-14).x[
            0
        ]

    assert_allclose([grad(f)(1e-5), grad(f)(-1e-5)], [1, 0], atol=1e-9)


@pytest.mark.parametrize(
    "solve",
    [
        lambda f: optimize.minimize_scalar(f).x,
        lambda f: optimize.minimize_scalar(f, bounds=(-2, 2)).x,
        lambda f: optimize.fminbound(f, -2, x2=2),
        lambda f: optimize.fmin(f, 0.5, disp=False)[0],
        lambda f: optimize.fmin_bfgs(f, [0.5], disp=False)[0],
    ],
)
def test_minimum_of_one_variable(solve):
    assert_allclose(grad(lambda k: solve(lambda x: np.exp(x) - k * x))(2.0), 0.5, 1e-3)


def test_fits_of_a_line():
    t, y = np.array([1.0, 2.0]), np.array([1.0, 3.0])
    weighted = grad(lambda y: optimize.curve_fit(lambda t, a: a * t, t, y, sigma=[1, 2])[0][0])
    assert_allclose(weighted(y), [0.5, 0.25], 1e-6)
    assert_allclose(
        grad(lambda y: optimize.leastsq(lambda a: a * t - y, 1.0)[0][0])(y), t / 5, 1e-6
    )
    assert_allclose(grad(lambda y: optimize.nnls(np.array([t, [0, -1]]).T, y)[0][0])(y), t / 5)


def test_outlier_has_no_say_in_a_robust_mean():
    def f(y):
        return optimize.least_squares(lambda m: m - y, [0.0], loss="huber").x[0]

    assert_allclose(grad(f)(np.array([0.0, 0.2, 50.0])), [0.5, 0.5, 0], atol=1e-9)


def test_root_from_a_solver_that_scipy_generates():
    def f(c):
        return optimize.newton_krylov(lambda x: x * x - c, [1.0], f_tol=1e-12)[0]

    assert_allclose(grad(f)(4.0), 0.25)


@pytest.mark.parametrize("method", ["RK45", "DOP853", "LSODA"])
@pytest.mark.parametrize("end", [1.0, -1.0])
@pytest.mark.slow
def test_dense_output_varies_with_the_parameters_and_the_time(method, end):
    def f(rate, t):
        run = integrate.solve_ivp(
            lambda t, y: -rate * y, (0, end), [1.0], method, None, True, rtol=1e-7, atol=1e-9
        )
        rate = 0.0  # the output must not call the function again
        return run.sol(t)[0] + run.sol([t, 0.0])[0, 0]

    t = 0.4 * end
    assert_allclose(grad(f, (0, 1))(2.0, t), -2 * np.exp(-2 * t) * np.array([t, 2]), 1e-5)


def test_stiff_integration_of_many_states():
    def f(y0):
        run = integrate.solve_ivp(
            lambda t, y: np.diff(y, 2, 0, 0 * y[:1], 0 * y[:1]),
            (0, 0.3),
            y0,
            "Radau",
            vectorized=True,
        )
        return WEIGHTS @ run.y[:, -1]

    matrix = np.eye(N, k=1) + np.eye(N, k=-1) - 2 * np.eye(N)
    assert_allclose(grad(f)(WEIGHTS), linalg.expm(0.3 * matrix) @ WEIGHTS, atol=1e-4)


def test_reports_of_integrators_come_through():
    def f(k):
        y, report = integrate.odeint(lambda y, t: -k * y, 1.0, [0, 1], full_output=True)
        area, _, details = integrate.quad(lambda t: k * t, 0, 1, full_output=True)
        assert report["nst"][-1] > 0 and details["neval"] > 0
        return y[-1, 0] + area

    assert_allclose(grad(f)(2.0), 0.5 - np.exp(-2), 1e-6)


def test_integrals_with_a_weight_or_complex_values():
    wave = grad(lambda w: integrate.quad(lambda t: 1.0, 0, 1, weight="cos", wvar=w)[0])
    assert_allclose(wave(2.0), np.cos(2) / 2 - np.sin(2) / 4)
    turn = grad(
        lambda w: integrate.quad(lambda t: np.exp(1j * w * t), 0, 1, complex_func=True)[0].real
    )
    assert_allclose(turn(2.0), wave(2.0))


def test_double_integral():
    def f(k):
        return integrate.dblquad(lambda y, x: k * x * y, 0, 1, 0, lambda x: k)[0]  # k ** 3 / 4

    assert_allclose(grad(f)(2.0), 3)


@pytest.mark.parametrize(
    "lowest",
    [
        lambda d, e: linalg.eigh_tridiagonal(d, e, select="i", select_range=(0, 1)),
        lambda d, e: sparse_linalg.eigsh(
            sparse.diags_array([e, d, e], offsets=[-1, 0, 1]), 2, which="SA", v0=np.arange(5.0)
        ),
    ],
)
def test_some_eigenpairs_agree_with_all_of_them(lowest):
    def dense(d, e):
        return np.linalg.eigh(np.diag(d) + np.diag(e, -1))

    def curvature(solve):
        def f(d, e):
            w, v = solve(d, e)
            return w[1] ** 2 + WEIGHTS[:5] @ v[:, 0] ** 2

        args = np.arange(5.0), WEIGHTS[:4]
        product = s2sad.hvp(f, (0, 1), backend="numpy")(*args, tangent=args)
        return np.concatenate([*grad(f, (0, 1))(*args), *product])

    assert_allclose(curvature(lowest), curvature(dense), atol=1e-9)


def test_vector_of_a_repeated_value_is_refused_but_the_value_is_not():
    d, e = np.array([1.0, 1.0, 3.0]), np.zeros(2)
    assert_allclose(grad(lambda d: np.sum(linalg.eigh_tridiagonal(d, e)[0][:2]))(d), [1, 1, 0])
    with pytest.raises(DifferentiationError, match="repeated"):
        grad(lambda e: linalg.eigh_tridiagonal(d, e)[1][1, 0])(e)


@pytest.mark.filterwarnings("ignore:Method")
@pytest.mark.parametrize(
    "ignored",
    [{"bounds": [(0, 1)]}, {"constraints": {"type": "eq", "fun": lambda x: x[0] - 2}}],
    ids=["bounds", "constraints"],
)
def test_what_a_method_ignores_does_not_hold_its_minimum(ignored):
    def f(p):
        return optimize.minimize(lambda x: (x[0] - p) ** 2, [0.5], method="BFGS", **ignored).x[0]

    assert_allclose(grad(f)(2.0), 1.0)


def minimum_by(method, p, **options):
    return optimize.minimize(lambda x: p * (x[0] - p) ** 2, [5.5], method=method, options=options)


@pytest.mark.parametrize(
    "by_product",
    [
        lambda p: minimum_by("L-BFGS-B", p).hess_inv.todense()[0, 0],
        lambda p: (minimum_by("L-BFGS-B", p).hess_inv @ np.ones(1))[0],
        lambda p: minimum_by("Nelder-Mead", p).final_simplex[0][0, 0],
        lambda p: minimum_by("BFGS", p, return_all=True).allvecs[-1][0],
        lambda p: optimize.root(lambda x: p * x - 1, [5.5], method="lm").cov_x[0, 0],
        lambda p: optimize.least_squares(
            lambda x: p * x - 1, [5, 1], jac_sparsity=np.eye(2)
        ).jac.sum(),
    ],
    ids=["hess_inv", "its product", "final_simplex", "allvecs", "cov_x", "sparse jac"],
)
def test_by_products_of_any_kind_are_refused(by_product):
    with pytest.raises(DifferentiationError, match="by-product"):
        grad(by_product)(2.0)


@pytest.mark.parametrize("solver", [sparse_linalg.lsqr, sparse_linalg.lsmr])
def test_shortest_solution_follows_its_matrix_and_its_start(solver):
    def by_matrix(p):  # the first entry is 5 / (1 + p**2)
        return solver(np.array([[1.0, p]]), np.array([5.0]))[0]

    def by_start(p):  # the nearest point to (p, 0) on a line
        return solver(np.array([[1.0, 2.0]]), np.array([5.0]), x0=np.array([p, 0.0]))[0]

    assert_allclose(slope(by_matrix, 2.0, 1.0), [-0.8, -0.6])
    assert_allclose(grad(lambda p: np.sum(by_matrix(p) ** 2))(2.0), -4.0)
    assert_allclose(slope(by_start, 2.0, 1.0), [0.8, -0.4])
    with pytest.raises(DifferentiationError, match="deficient rank"):
        slope(lambda p: slope(by_matrix, p, 1.0), 2.0, 1.0)


def test_start_of_an_iterative_solve_counts_only_in_the_null_space():
    def f(p, shift):
        matrix = np.array([[1.0, -1.0], [-1.0, 1.0 + shift]])
        return sparse_linalg.cg(matrix, np.array([1.0, -1.0]), np.array([p, 0.0]))[0][1]

    assert_allclose(slope(lambda p: f(p, 0.0), 2.0, 1.0), 0.5)
    assert_allclose(grad(f)(2.0, 1.0), 0.0, atol=1e-12)
    with pytest.raises(DifferentiationError, match="not unique"):
        grad(f)(2.0, 0.0)


def test_newton_on_an_array_whose_equations_are_coupled():
    matrix = np.array([[2.0, 0.5], [0.0, 1.0]])

    def f(b):
        return optimize.newton(lambda x: matrix @ x - b, np.ones(2), lambda x: np.diag(matrix))[0]

    assert_allclose(grad(f)(np.array([1.0, 3.0])), [0.5, -0.25])
    hessian = s2sad.hessian(lambda b: f(b) ** 2, backend="numpy")  # which is not compiled
    assert_allclose(hessian(np.array([1.0, 3.0])), [[0.5, -0.25], [-0.25, 0.125]])
