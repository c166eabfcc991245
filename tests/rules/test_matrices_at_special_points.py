"""Matrices, polynomials, filters, rotations and solvers at zero, the identity and far scales."""

import warnings

import numpy as np
import pytest
from numpy.polynomial import Chebyshev, Polynomial
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, interpolate, linalg, ndimage, optimize, signal, sparse
from scipy.sparse import linalg as sparse_linalg
from scipy.spatial import transform
from scipy.spatial.transform import Rotation
from smooth import MODES, verdict

import s2sad

la = np.linalg
EYE, NOUGHT, STEPS = np.eye(3), np.zeros((3, 3)), np.diag([1.0, 2, 3])
JORDAN, M = EYE + np.eye(3, k=1), np.random.default_rng(0).normal(size=(3, 3))
ZERO, B, T = np.zeros(3), np.array([1.0, -2, 0.5]), np.linspace(0, 1, 6)
KNOTS, FLAT = np.array([0, 0.8, 2.1, 3, 4.2]), np.zeros(5)


def folded(function):
    def f(x):
        y = np.ravel(function(x))
        return np.sum(np.real(y * np.exp(1j * (1 + np.arange(len(y)))) + 0.3 * y * y))

    return f


def ring(weights):
    return sparse.csr_array((weights, ([0, 1, 2], [1, 2, 0])), shape=(3, 3))


ROTATIONS = {
    "from_rotvec": (lambda x: Rotation.from_rotvec(x).as_matrix(), ZERO, B * 1e-9, B / 100, 3 * B),
    "as_rotvec": (lambda x: Rotation.from_quat(x).as_rotvec(), [0, 0, 0, -2], [0.009, 0, 0, 1]),
    "from_matrix": (
        lambda x: Rotation.from_matrix(x).as_quat(),
        *(EYE, 2 * EYE, JORDAN, Rotation.from_rotvec(B).as_matrix()),
    ),
    "power": (
        lambda x: (Rotation.from_rotvec(x[:3]) ** x[3]).as_matrix(),
        *([*B / 2, n] for n in (0, 1, -1)),
    ),
    "euler": (lambda x: Rotation.from_euler("xyz", x).as_euler("ZYX"), ZERO),
    "mrp": (lambda x: Rotation.from_mrp(x).as_mrp(), ZERO),
}
SHORT_CUTS = {
    "poly1d": (lambda x: np.poly1d(x)(T), EYE[1], ZERO),
    "poly1d arithmetic": (lambda x: (1 - np.poly1d(x) * np.poly1d(B)).deriv()(T), EYE[1], ZERO),
    "poly1d composed": (lambda x: np.poly1d(x)(np.poly1d(x) ** 2 - 1).integ()(T), EYE[1], ZERO),
    "polyval of poly1d": (lambda x: np.polyval(x, np.poly1d(B))(T), B),
    "root at zero": (lambda x: np.sum(np.exp(np.roots(x))), [1, -3, 2, 0], [1, 0, 1]),
    "root at infinity": (lambda x: np.min(np.abs(np.roots(x))), [0, 1, -3, 2]),
    "poly": (np.poly, JORDAN, NOUGHT, EYE, M @ np.eye(3, k=1) @ la.inv(M), ZERO),
    "bilinear": (lambda x: signal.lfilter(*signal.bilinear(x, [1, 0.2, 3]), T), EYE[1], EYE[2]),
    "upfirdn": (lambda x: signal.upfirdn([1, 2.0, 3], B, 2, cval=x[0]), ZERO),
    "expm_multiply": (lambda x: sparse_linalg.expm_multiply(x, ZERO + 1), 1 - 3 * EYE, NOUGHT, EYE),
}
OTHERS = {
    "sparse expm_multiply": (lambda x: sparse_linalg.expm_multiply(ring(x), B, 0, 2, 3), ZERO),
    "expm": (lambda x: linalg.expm(x) + sparse_linalg.expm(-x), NOUGHT, EYE, JORDAN),
    "logm, sqrtm": (lambda x: linalg.logm(x) + linalg.sqrtm(x), EYE, STEPS, JORDAN),
    "sinm, coshm": (lambda x: linalg.sinm(x) + linalg.coshm(x), NOUGHT, JORDAN),
    "fractional power": (lambda x: linalg.fractional_matrix_power(x, 0.3), EYE, JORDAN),
    "whole power": (lambda x: linalg.fractional_matrix_power(JORDAN, x[0]), [0], [1], [2]),
    "solve, inv": (lambda x: linalg.solve(x, B) + linalg.inv(x), EYE, JORDAN),
    "det": (lambda x: linalg.det(x) + la.matrix_power(x, 3), NOUGHT, EYE),
    "lu": (lambda x: linalg.lu_solve(linalg.lu_factor(x), B), EYE, JORDAN),
    "cholesky": (lambda x: la.cholesky(x) + la.slogdet(x)[1], EYE),
    "qr": (lambda x: np.abs(np.diag(la.qr(x)[1])), EYE, JORDAN),
    "sylvester": (lambda x: linalg.solve_sylvester(x, EYE, M), NOUGHT, EYE),
    "lyapunov": (lambda x: linalg.solve_discrete_lyapunov(x, M), NOUGHT),
    "riccati": (lambda x: linalg.solve_discrete_are(x, EYE, EYE, EYE), NOUGHT, EYE),
    "toeplitz": (lambda x: linalg.solve_toeplitz(x, B), EYE[0]),
    "banded": (lambda x: linalg.solve_banded((1, 1), x, B), np.outer(EYE[1], ZERO + 1)),
    "polyfit": (lambda x: np.polyfit(T, np.polyval(x, T), 2) + np.vander(x)[0], ZERO),
    "lfilter": (lambda x: signal.lfilter(x, x + EYE[0], T), ZERO),
    "convolutions": (lambda x: signal.fftconvolve(x, x) + np.convolve(x, B), ZERO),
    "fill": (lambda x: signal.convolve2d(M, M, fillvalue=x[0]), ZERO),
    "image filter": (lambda x: ndimage.convolve(M, x), NOUGHT, EYE),
    "image shift": (lambda x: ndimage.shift(M, x, mode="mirror", order=5), [0, 0]),
    "spline": (lambda x: interpolate.make_interp_spline(KNOTS, x)(4 * T), FLAT),
    "spline at knots": (lambda x: interpolate.CubicSpline(KNOTS, KNOTS**3)(x), KNOTS),
    "even spacing": (lambda x: np.gradient(KNOTS, x) + integrate.simpson(KNOTS, x=x), range(5)),
    "root": (lambda x: optimize.fsolve(lambda t: np.exp(t) - 1 - x, ZERO, xtol=1e-13), ZERO),
    "cg": (lambda x: sparse_linalg.cg(STEPS, x, rtol=1e-14)[0], ZERO),
}
HAS_ROTATIONS = hasattr(transform, "_rotation_xp")  # from SciPy 1.17
CASES = (ROTATIONS if HAS_ROTATIONS else {}) | SHORT_CUTS | OTHERS


@pytest.mark.parametrize("name", SHORT_CUTS)
@pytest.mark.filterwarnings("error::s2sad.GradientWarning")
def test_slope_where_a_library_takes_a_short_cut(name):
    function, x, *_ = SHORT_CUTS[name]
    assert verdict("reverse", folded(function), np.array(x, float)) == "right"


@pytest.mark.parametrize("name", CASES)
@pytest.mark.filterwarnings("ignore::RuntimeWarning", "error::s2sad.GradientWarning")
@pytest.mark.slow
def test_every_mode_is_right_and_unflagged(name):
    function, *points = CASES[name]
    f = folded(function)
    for k, x in enumerate(points):
        for mode in MODES:
            assert verdict(mode, f, np.asarray(x, float), tolerance=2e-6) == "right", (mode, k)


@pytest.mark.skipif(not HAS_ROTATIONS, reason="this SciPy has no rotations in Python")
def test_hessian_of_the_trace_of_a_rotation_at_none():
    hessian = s2sad.hessian(lambda turn: np.trace(Rotation.from_rotvec(turn).as_matrix()))
    assert_allclose(hessian(ZERO), -2 * EYE)  # the trace is 1 + 2 cos |turn|


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: np.polyval(np.poly1d(x).coeffs, T), EYE[1]),
        (lambda x: np.polyval(np.polymul(x, B), T), ZERO),
        (lambda x: (Polynomial(x) + Polynomial([1, 2]))(T), ZERO),
        (lambda x: (Chebyshev(x) * Chebyshev([1, 2]))(T), ZERO),
        (lambda x: signal.lfilter(*signal.bilinear([1.0], x), T), np.array([0, 1, 2.0])),
        (np.poly, np.array([1 + 1j, 1 - 1j])),
    ],
)
def test_dropped_coefficient_that_changes_a_shape_or_a_type_is_flagged(function, x):
    with pytest.warns(s2sad.GradientWarning):
        s2sad.grad(folded(function), backend="numpy")(x)


def test_poly1d_holds_what_a_plain_call_gives_it():
    def f(x):
        p = np.poly1d(x) * 2
        return p(1.0), p

    (_, p), gradient = s2sad.value_and_grad(f, has_aux=True)(np.array([0, 1, 2.0]))
    assert_array_equal(gradient, [2, 2, 2])
    assert p == np.poly1d([2, 4]) and vars(p).keys() == vars(np.poly1d([2, 4])).keys()


def test_multiple_root_is_refused():
    with pytest.raises(s2sad.DifferentiationError, match="too few vectors"):
        s2sad.grad(lambda p: np.sum(np.roots(p) ** 2).real)(np.array([1.0, 0, 0]))


def test_shift_of_zero_that_varies_is_refused():
    with pytest.raises(s2sad.DifferentiationError, match="shift"):
        s2sad.grad(lambda s: sparse_linalg.minres(STEPS, B, shift=s)[0][0])(0.0)


HOMOGENEOUS = {  # with their degrees
    "inv": (la.inv, -1),
    "det": (lambda a: la.det(a[:2, :2]), 2),
    "cholesky": (la.cholesky, 0.5),
    "eigh": (lambda a: la.eigh(a)[1] ** 2 * la.eigvalsh(a), 1),
    "eig": (lambda a: la.eig(a)[1][:, np.argsort(la.eigvals(a))] ** 2, 0),
    "svd": (lambda a: la.svd(a[:, :2], False)[0] ** 2 * la.norm(a, "nuc"), 1),
    "qr": (lambda a: la.qr(a)[0], 0),
    "lstsq": (lambda a: la.lstsq(a[:, :2], B)[0], -1),
    "sqrtm": (linalg.sqrtm, 0.5),
    "tridiagonal": (lambda a: linalg.eigh_tridiagonal(a[0], a[1, :2])[1] ** 2, 0),
    "roots": (lambda a: np.sort(np.abs(np.roots(a[0]))), 0),
    "quad": (lambda a: integrate.quad(lambda t: np.exp(-t / a[0, 0]), 0, a[1, 1], epsabs=0)[0], 1),
}


@pytest.mark.parametrize("name", HOMOGENEOUS)
@pytest.mark.slow
def test_derivatives_scale_with_a_huge_or_a_tiny_matrix(name):
    (function, degree), a = HOMOGENEOUS[name], M @ M.T + EYE

    def f(a):
        y = np.ravel(function(a))
        return np.real(y @ np.cos(np.arange(len(y))))

    def derivatives(c):
        slope = s2sad.jvp(f, backend="numpy")(c * a, tangent=c * M)[1] / c
        product = s2sad.hvp(f, backend="numpy")(c * a, tangent=c * M)
        found = [slope, *s2sad.grad(f, backend="numpy")(c * a).ravel(), *product.ravel()]
        return np.array(found) * c ** (1 - degree)

    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        for c in 2.0**-300, 2.0**300:
            assert_allclose(derivatives(c), derivatives(1.0), 1e-6, 1e-7)


def test_length_of_a_huge_vector_does_not_overflow():
    value, gradient = s2sad.value_and_grad(lambda v: linalg.norm(v))(np.array([3e200, 4e200]))
    assert_allclose([value, *gradient], [5e200, 0.6, 0.8])
