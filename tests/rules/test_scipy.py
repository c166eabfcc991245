"""SciPy's objects and solvers, used as programs use them, against answers known in closed form."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, interpolate, linalg, ndimage, optimize, signal, special, stats
from scipy.spatial import distance
from scipy.spatial.transform import Rotation

import s2sad
from s2sad import DifferentiationError

KNOTS, VALUES = np.array([0.0, 0.8, 2.1, 3.0, 4.2]), np.array([0.3, -1.0, 0.4, 1.1, 0.9])
TIGHT = {"rtol": 1e-10, "atol": 1e-12}


def grad(f, wrt=0):
    return s2sad.grad(f, wrt, backend="numpy")


@pytest.mark.parametrize(
    "f",
    [
        lambda x, y: interpolate.CubicSpline(x, y).antiderivative()(2.5),
        lambda x, y: interpolate.PchipInterpolator(x, y).integrate(0.5, y[3]),
        lambda x, y: interpolate.make_interp_spline(x, y, bc_type="natural")(y[2], 1),
        lambda x, y: interpolate.interp1d(x, y, "quadratic")(1.5),
        lambda x, y: interpolate.RegularGridInterpolator((x, x), np.outer(y, x))([1, y[3]])[0],
        lambda x, y: np.sum(stats.gamma(x[1], scale=x[2]).logpdf(y + 2)),
        lambda x, y: stats.multivariate_normal(y, np.diag(x + 1)).logpdf(x),
        lambda x, y: interpolate.make_interp_spline(x, y).integrate(0.5, y[3]),
        lambda x, y: interpolate.splev(y[2], interpolate.splrep(x, y), 1)[()],
        lambda x, y: interpolate.UnivariateSpline(x, y, k=2, s=0).derivative()(y[3])[()],
        lambda x, y: interpolate.InterpolatedUnivariateSpline(x, y).get_coeffs()[2],
        lambda x, y: interpolate.RectBivariateSpline(x, x, np.outer(y, x**2))(y[2], y[3])[0, 0],
        lambda x, y: interpolate.interpn((x, x), np.outer(y, x), [1, y[3]])[0],
        lambda x, y: stats.gumbel_r(x[1], x[2]).logcdf(y[0]) + stats.invgamma.ppf(y[0], x[3]),
        lambda x, y: stats.geom.logpmf(3, y[0]) + stats.lognorm(x[1], scale=x[2]).std(),
        lambda x, y: stats.t.rvs(4, x[1], x[2], random_state=0) + stats.beta(x[1], y[0]).entropy(),
        lambda x, y: stats.poisson(x[1]).logpmf(2) + stats.truncnorm(y[1], x[2]).b,
        lambda x, y: signal.find_peaks(y + x / 9, prominence=0)[1]["prominences"][0],
        lambda x, y: linalg.eig_banded([x, y])[1][0, 1] ** 2,
        lambda x, y: stats.gaussian_kde([x, y], weights=x + 1)([1.0, y[0]])[0],
        lambda x, y: stats.pearsonr(x, y).pvalue + stats.linregress(x, y).intercept_stderr,
        lambda x, y: stats.ttest_rel(x, y).pvalue + stats.skew(x * y, keepdims=True)[0],
        lambda x, y: (Rotation.from_rotvec(y[:3]) * Rotation.from_euler("z", 1)).apply(x[1:4])[0],
        lambda x, y: Rotation.from_quat(y[:4]).inv().as_euler("zyx")[1],
        lambda x, y: ndimage.rotate(np.outer(x, y), 9 * y[3], reshape=False, mode="reflect")[1, 2],
        lambda x, y: ndimage.gaussian_laplace(np.outer(x, y), 0.4)[1, 2],
        lambda x, y: ndimage.median_filter(y, 3, mode="constant", cval=x[1]) @ x,
        lambda x, y: signal.resample_poly(y, 3, 2)[3] + signal.spectrogram(x, nperseg=4)[2][1, 0],
        lambda x, y: linalg.cho_solve_banded((linalg.cholesky_banded([y, x + 3]), False), y)[1],
        lambda x, y: linalg.solve_toeplitz((x + 1, y), y)[1],
        lambda x, y: linalg.eigvals(np.diag(x) + y, np.diag(x + 1))[1].real,
        lambda x, y: distance.pdist(np.stack([x, y], 1), "mahalanobis")[1],
    ],
)
def test_objects_carry_the_slopes_of_what_they_were_built_from(f):
    d_x, d_y, h = np.cos(np.arange(5)), np.sin(np.arange(5)), 1e-6
    expected = (f(KNOTS + h * d_x, VALUES + h * d_y) - f(KNOTS - h * d_x, VALUES - h * d_y)) / (
        2 * h
    )
    by_x, by_y = grad(f, (0, 1))(KNOTS, VALUES)
    assert_allclose(by_x @ d_x + by_y @ d_y, expected, 1e-6)


def test_order_of_a_struve_function_is_refused_only_if_it_varies():
    def f(v, x):
        return special.struve(v, x)

    assert_allclose(grad(f, 1)(0.0, 2.0), 2 / np.pi - special.struve(1, 2.0))
    with pytest.raises(DifferentiationError, match="order or shape"):
        grad(f, 0)(0.0, 2.0)


def test_root_follows_a_closure():
    assert_allclose(grad(lambda c: optimize.brentq(lambda x: x * x - c, 0, 9))(4.0), 0.25)


def test_roots_of_many_separate_equations():
    def f(c):
        return np.sum(optimize.newton(lambda x: x * x - c, np.ones(2), tol=1e-13))

    assert_allclose(grad(f)(np.array([4.0, 16.0])), [0.25, 0.125])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_solve_that_did_not_converge_is_refused():
    with pytest.raises(DifferentiationError, match="did not converge"):
        grad(lambda c: optimize.fsolve(lambda x: x * x + c, 1.0)[0])(4.0)


def test_minimum_on_a_bound_follows_the_bound():
    def f(p):
        bounds = [(p[1], None), (None, None)]
        jac = lambda x: 2 * (x - p[0])  # noqa: E731
        return optimize.minimize(
            lambda x: np.sum((x - p[0]) ** 2), [5, 5], jac=jac, bounds=bounds
        ).x @ [1, 10]

    assert_allclose(grad(f)(np.array([1.0, 2.0])), [10, 1])


def test_estimate_of_a_hessian_is_refused():
    def f(p):
        return optimize.minimize(lambda x: p * x @ x, [1.0], jac=lambda x: 2 * p * x).hess_inv[0, 0]

    with pytest.raises(DifferentiationError, match="estimate"):
        grad(f)(np.array([2.0]))


def test_integral_with_a_singular_end():
    assert_allclose(grad(lambda p: integrate.quad(lambda t: t**p, 0, 1)[0])(-0.5), -4, 1e-6)


@pytest.mark.parametrize("method", ["RK45", "BDF"])
def test_solution_at_rest_still_has_its_sensitivity(method):
    def f(y0):
        return integrate.solve_ivp(lambda t, y: -y, (0, 3), [y0], method, rtol=1e-6, atol=1e-10).y[
            0, -1
        ]

    assert_allclose(grad(f)(0.0), np.exp(-3), 1e-4)


def test_time_of_an_event():
    def ground(t, y):
        return y[0]

    ground.terminal = True

    def f(height):
        return integrate.solve_ivp(
            lambda t, y: [y[1], -2], (0, 9), [height, 0], events=ground, **TIGHT
        ).t[-1]

    assert_allclose(grad(f)(4.0), 0.25, 1e-7)
