"""Splines and interpolators stay in the piece, and keep SciPy's values at special points."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from one_piece import assert_every_mode, assert_one_piece, assert_same_value, why_interpreted

import s2sad

si = pytest.importorskip("scipy.interpolate")

KNOTS = np.array([0.0, 0.5, 1.5, 2.0, 3.5, 4.0])
Y, TABLE = np.cos(KNOTS), np.sin(np.outer(KNOTS + 1, KNOTS))
X = np.array([0.3, 1.2, -0.7, 3.7, 4.4, 2.1])
SPECIAL = np.array([-1.0, 0.0, 0.25, 0.5, 1.0, 3.5, 4.0, 9.0, np.nan])
TCK, CUBIC = si.splrep(KNOTS, Y, s=0.01), si.CubicSpline(KNOTS, Y)
SURFACE, LINE = si.RectBivariateSpline(KNOTS, KNOTS, TABLE, ky=2), si.interp1d(KNOTS, Y)
GRID = si.RegularGridInterpolator((KNOTS, KNOTS[::-1]), TABLE, bounds_error=False)
STRICT = si.RegularGridInterpolator((KNOTS,), TABLE)

CURVES = {
    "cubic": CUBIC,
    "periodic": si.CubicSpline(KNOTS, np.r_[Y[:-1], Y[0]], bc_type="periodic"),
    "columns": si.CubicSpline(KNOTS, TABLE[:2], axis=1, extrapolate=False),
    "pchip": si.PchipInterpolator(KNOTS, Y),
    "akima": si.Akima1DInterpolator(KNOTS, Y),
    "descending": si.PPoly(TABLE[:3, 1:], KNOTS[::-1]),
    "steps": si.PPoly(TABLE[:1, 1:], KNOTS),
    "slope": lambda x: CUBIC(x, 1) + CUBIC.derivative(2)(x) + CUBIC(x, 4),
    "area": lambda x: CUBIC.antiderivative()(x),
    "b_spline": si.make_interp_spline(KNOTS, TABLE[:2], k=2, axis=1),
    "b_steps": si.BSpline(KNOTS, Y, 0, extrapolate=False),
    "splev": lambda x: si.splev(x, TCK) + si.splev(x, TCK, der=1, ext=1),
    "splev_held": lambda x: si.splev(x, TCK, ext=3) + si.splev(x, TCK, 1, 3),
    "smoothing": si.UnivariateSpline(KNOTS, Y, k=2, ext="const"),
    "linear": si.interp1d(KNOTS, Y, bounds_error=False, fill_value=(-1, 2)),
    "extrapolated": si.interp1d(KNOTS, TABLE[:2], fill_value="extrapolate"),
    **{
        kind: si.interp1d(KNOTS, Y, kind, bounds_error=False)
        for kind in ("nearest", "previous", "next", "quadratic")
    },
    "surface": lambda x: SURFACE.ev(x, 0.7 * x) + SURFACE(1.1, x, dx=1, grid=False),
    "table": lambda x: GRID((x, 4 - x)),
    "nearest_in_table": lambda x: GRID((0.25, x), method="nearest"),
}


@pytest.mark.parametrize("name", CURVES)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_constant_curve(name):
    curve = CURVES[name]
    assert_one_piece(lambda x: curve(x), X)
    assert_same_value(s2sad.vjp(lambda x: curve(x), backend="numpy")(SPECIAL)[0], curve(SPECIAL))


@pytest.mark.parametrize("name", ["cubic", "columns", "b_spline", "splev", "linear", "table"])
def test_a_constant_curve_at_one_point(name):
    curve = CURVES[name]
    assert_one_piece(lambda x: curve(x), 1.3)


def cubic(count, ends):
    return lambda y: si.CubicSpline(KNOTS[:count] + 0.1 * y[:count], y[:count], bc_type=ends)(X)


@pytest.mark.parametrize(
    "f",
    [
        *(cubic(count, "not-a-knot") for count in (2, 3, 6)),
        cubic(3, ("not-a-knot", "clamped")),
        cubic(6, "natural"),
        lambda y: si.CubicSpline(KNOTS, y, bc_type=((2, y[0]), (2, y[1])))(X, 1),
        lambda y: si.CubicSpline(KNOTS, np.outer(y[:2], y), 1).derivative()(X.reshape(2, 3)),
        lambda y: si.CubicSpline(KNOTS, y).integrate(0.2, 3.0),
        lambda y: si.CubicHermiteSpline(KNOTS, y, y**2)(X),
        lambda y: si.PchipInterpolator(KNOTS, np.c_[y, np.sort(y), y**3])(X),
        lambda y: si.make_interp_spline(KNOTS + 0.01 * y, y, bc_type="natural")(X),
        lambda y: si.make_interp_spline(KNOTS, np.outer(y, y), 2, axis=-1)(X),
        lambda y: np.r_[si.splrep(KNOTS, y, k=2)[:2]],
        lambda y: si.InterpolatedUnivariateSpline(KNOTS, y, ext="const")(X),
        lambda y: si.UnivariateSpline(KNOTS, y, k=1, s=0)(X),
        lambda y: si.BSpline(np.arange(9), y, 2)(X + 2, 1),
        lambda y: si.interp1d(y, KNOTS, bounds_error=False, fill_value=y[0])([-2, 0.0, 3]),
        lambda y: si.interp1d(KNOTS, np.outer(y, y), "cubic", 0, fill_value="extrapolate")(X),
        lambda y: si.RegularGridInterpolator((KNOTS[::-1], KNOTS), np.outer(y, y))([1.1, y[1]]),
        lambda y: si.interpn((KNOTS,), y, X[:, None], bounds_error=False, fill_value=None),
        lambda y: STRICT(y[:2]) + SURFACE(y[:2], KNOTS),
    ],
)
def test_one_that_is_made_from_the_argument(f):
    assert_one_piece(f, X)


def test_level_data_in_a_monotone_cubic_is_flagged():
    with pytest.warns(s2sad.GradientWarning):
        s2sad.grad(lambda y: si.PchipInterpolator(KNOTS, y)(0.7)[()])(np.ones(6))


def relaxed(y):
    u, drive = 0.5, si.CubicSpline(KNOTS, y)
    for k in range(3 * len(y)):
        u = u + 0.1 * (drive(0.2 * k) - CUBIC(u) * LINE(u * u / (1 + u * u)))
    return u


@pytest.mark.slow
def test_a_loop_in_every_mode():
    assert_every_mode(relaxed, X)


def test_a_change_between_calls_is_noticed():
    curve = si.CubicSpline(KNOTS, Y)
    slope = s2sad.grad(lambda x: curve(x)[()])
    assert why_interpreted(lambda x: curve(x)[()], 1.3) is None
    for change in [
        lambda: None,
        lambda: curve.c.__imul__(2),
        lambda: curve.extend(np.ones((5, 1)), np.array([5.0])),
        lambda: setattr(curve, "extrapolate", "periodic"),
    ]:
        change()
        assert_allclose([slope(1.3), slope(5.5)], curve([1.3, 5.5], 1))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: LINE(x),
        lambda x: STRICT(x),
        lambda x: si.splev(x, TCK, ext=2),
        lambda x: si.CubicSpline(x, x)(0.5),
        lambda x: si.CubicSpline(KNOTS, x[1:])(0.5),
        lambda x: si.BSpline(x, x, 1)(0.5),
        lambda x: SURFACE(x, x),
    ],
)
def test_it_raises_as_scipy_does(f):
    for each in f, s2sad.vjp(f):
        with pytest.raises(ValueError):
            each(X)
