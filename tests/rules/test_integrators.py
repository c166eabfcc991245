"""Integrators control the error of a derivative, where the value alone asks for no effort."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special

import s2sad

RIPPLE = (1 - np.cos(60)) / 20  # the integral of sin(20 t) from 0 to 3
slow = pytest.mark.slow


def slope(mode, f, x):
    if mode == "forward":
        return s2sad.jvp(f, backend="numpy")(x, tangent=1e-20)[1] * 1e20
    return s2sad.grad(f, backend="numpy")(x)


def curvature(f, x):
    return s2sad.hvp(f, backend="numpy")(x, tangent=1.0)


every_mode = pytest.mark.parametrize("mode", ["reverse", "forward"])


@every_mode
@pytest.mark.parametrize("depth", [0.0, 1e-12])
@pytest.mark.parametrize("level", [0.0, 1.0])
def test_integral_of_a_faint_ripple(mode, depth, level):
    def f(a):
        return integrate.quad(lambda t: level + a * np.sin(20 * t), 0, 3)[0]

    assert_allclose(slope(mode, f, depth), RIPPLE, 1e-9)


def test_faint_ripple_beside_a_parameter_with_a_huge_slope():
    def f(p):
        return integrate.quad(lambda t: p[0] * np.sin(20 * t) + 1e9 * p[1], 3, 0)[0]

    assert_allclose(s2sad.grad(f)(np.array([0, 1e-9])), [-RIPPLE, -3e9], 1e-7)


def test_ripple_that_shows_only_in_the_curvature():
    def f(a):
        return integrate.quad(lambda t: 1 + a * a * np.sin(20 * t), 0, 3)[0]

    assert_allclose(curvature(f, 0.0), 2 * RIPPLE, 1e-9)


@pytest.mark.parametrize(
    ("shape", "a", "b", "area"),
    [
        (lambda t: np.exp(-t) * np.cos(5 * t), 0, np.inf, 1 / 26),
        (lambda t: np.exp(t) * np.cos(5 * t), -np.inf, 0, 1 / 26),
        (lambda t: np.exp(-((t - 1) ** 2)), -np.inf, np.inf, np.pi**0.5),
        (lambda t: t**-0.5, 0, 1, 2),
        (lambda t: np.log(1 - t), 0, 1, -1),
        (lambda t: 1.0 * (t > 0.3), 0, 1, 0.7),
        (lambda t: abs(t - 0.3), 0, 1, 0.29),
    ],
)
def test_shapes_that_have_no_weight_yet(shape, a, b, area):
    got = s2sad.grad(lambda w: integrate.quad(lambda t: w * shape(t), a, b)[0], backend="numpy")(
        0.0
    )
    assert_allclose(got, area, 1e-6)


@slow
def test_derivative_that_cannot_be_integrated_is_refused():
    with pytest.raises(s2sad.DifferentiationError, match="did not converge"):
        s2sad.grad(lambda w: integrate.quad(lambda t: w / (1 - t), 0, 1)[0])(0.0)


@every_mode
def test_singularity_that_moves_with_a_limit(mode):
    def fall(b):
        return integrate.quad(lambda t: 1 / math.sqrt(b - t), 0, b)[0]  # 2 sqrt(b)

    def tail(a):
        return integrate.quad(lambda t: np.exp(-t) / np.sqrt(t - a), a, np.inf)[0]

    assert_allclose(slope(mode, fall, 4.0), 0.5, 1e-6)
    assert_allclose(slope(mode, tail, 1.0), -np.sqrt(np.pi) / np.e, 1e-6)


def test_period_of_a_pendulum_by_its_amplitude():
    def quarter(top):
        return integrate.quad(lambda a: (2 * (math.cos(a) - math.cos(top))) ** -0.5, 0, top)[0]

    m = np.sin(0.5) ** 2  # it is the complete elliptic integral of this
    by_m = (special.ellipe(m) - (1 - m) * special.ellipk(m)) / (2 * m * (1 - m))
    assert_allclose(s2sad.grad(quarter)(1.0), by_m * np.sin(1) / 2, 1e-7)


def test_period_up_to_a_turning_point_that_is_computed():
    def quarter(p):
        top = np.sqrt(2 * p[0] / p[1])
        return integrate.quad(lambda x: (2 * p[0] - p[1] * x * x) ** -0.5, 0, top)[0]

    assert_allclose(s2sad.grad(quarter)(np.array([3.0, 4.0])), [0, -np.pi / 32], atol=1e-9)


def test_curvature_by_the_limits():
    def disc(r):
        return integrate.quad(lambda t: 2 * math.sqrt(r * r - t * t), -r, r)[0]

    def bell(x):
        return integrate.quad(lambda t: np.exp(-t * t), -x, 2 * x - 3)[0]

    assert_allclose([s2sad.grad(disc)(2.0), curvature(disc, 2.0)], [4 * np.pi, 2 * np.pi], 1e-5)
    for x in 1.0, 2.0:  # at the first the limits meet
        want = -2 * x * np.exp(-x * x) - 8 * (2 * x - 3) * np.exp(-((2 * x - 3) ** 2))
        assert_allclose(curvature(bell, x), want, 1e-9)


def test_function_whose_slopes_are_infinite_at_a_limit_but_cancel():
    def segments(r):
        def area(t):
            n = r + t
            return n * n * math.acos(r / n) - r * math.sqrt(n * n - r * r)

        return integrate.quad(area, 0, r)[0]  # a multiple of the cube

    assert_allclose(s2sad.grad(segments)(0.7), 3 * segments(0.7) / 0.7, 1e-7)


def test_vector_of_integrals():
    def f(a):
        return integrate.quad_vec(lambda t: np.array([[1, a * np.sin(20 * t)]]), 0, 3 + a)[0]

    assert_allclose(s2sad.jacobian(f)(0.0), [[1, RIPPLE]], 1e-9)


def by_tanhsinh(a):
    return integrate.tanhsinh(lambda t: 1 + a * np.sin(20 * t), 0, 3).integral


def by_cubature(a):
    return integrate.cubature(lambda t: 1 + a * np.sin(20 * t[:, 0]), [0], [3]).estimate


def by_collocation(a):
    mesh, guess = np.linspace(0, 3, 5), np.zeros((1, 5))
    run = integrate.solve_bvp(lambda t, y: a * np.sin(20 * t)[None], lambda u, v: u, mesh, guess)
    return run.y[0, -1]


@slow
@pytest.mark.parametrize(
    ("name", "f"),
    [("tanhsinh", by_tanhsinh), ("cubature", by_cubature), ("solve_bvp", by_collocation)],
)
def test_integrators_that_are_followed_refuse_what_they_did_not_resolve(name, f):
    if not hasattr(integrate, name):
        pytest.skip("this SciPy does not have it")
    assert_allclose(s2sad.grad(f, backend="numpy")(1.0), RIPPLE, 1e-2)
    with pytest.raises(s2sad.DifferentiationError, match="did not converge"):
        s2sad.grad(f, backend="numpy")(0.0)


def forced(method, rtol=1e-6, force=lambda a, t: a * np.sin(20 * t)):
    def f(a):
        run = integrate.solve_ivp(
            lambda t, y: [force(a, t)], (0, 3), [1.0], method, rtol=rtol, atol=1e-9
        )
        return run.y[0, -1]

    return f


@every_mode
@pytest.mark.parametrize("amplitude", [0.0, pytest.param(1e-9, marks=slow)])
@pytest.mark.parametrize(
    "method", ["DOP853", *[pytest.param(m, marks=slow) for m in ("RK45", "LSODA")]]
)
def test_faint_forcing(mode, method, amplitude):
    assert_allclose(slope(mode, forced(method), amplitude), RIPPLE, 1e-4)


@slow
@pytest.mark.parametrize(("mode", "method"), [("reverse", "BDF"), ("forward", "Radau")])
def test_faint_forcing_with_an_implicit_method(mode, method):
    assert_allclose(slope(mode, forced(method, 1e-3), 0.0), RIPPLE, 1e-3)


@slow
def test_forcing_that_shows_only_in_the_curvature():
    f = forced("DOP853", force=lambda a, t: a * a * np.sin(20 * t))
    assert_allclose(curvature(f, 0.0), 2 * RIPPLE, 1e-4)


@slow
def test_force_that_sets_in_and_has_no_strength_yet():
    f = forced("RK45", force=lambda a, t: a * (t > 1.3))
    assert_allclose(slope("reverse", f, 0.0), 1.7, 1e-3)


@slow
def test_resonance_at_rest_beside_a_parameter_with_a_huge_slope():
    def f(p):
        def motion(y, t):
            return [y[1], p[0] * np.sin(5 * t) - 25 * y[0], 1e9 * p[1]]

        return integrate.odeint(motion, [0, 0, 1], [0, 4])[-1] @ [1, 0, 1]

    want = [(np.sin(20) - 20 * np.cos(20)) / 50, 4e9]
    assert_allclose(s2sad.grad(f, backend="numpy")(np.array([0, 1e-9])), want, 1e-5)


@slow
def test_dense_output_of_faint_forcing():
    def f(a):
        run = integrate.solve_ivp(
            lambda t, y: [a * np.cos(9 * t)], (0, 2), [1.0], dense_output=True, rtol=1e-6
        )
        return run.sol(1.23)[0]

    assert_allclose(slope("reverse", f, 0.0), np.sin(9 * 1.23) / 9, 1e-4)


@slow
def test_right_side_with_a_kink():
    def f(y0):
        run = integrate.solve_ivp(
            lambda t, y: 1 + np.maximum(y, 0), (0, 2), [y0], rtol=1e-8, atol=1e-10
        )
        return run.y[0, -1]  # exp(2 + y0) - 1

    assert_allclose(slope("reverse", f, -0.7), np.exp(1.3), 1e-3)


@slow
def test_one_faint_force_among_hundreds_of_rates():
    def f(p):
        run = integrate.solve_ivp(
            lambda t, y: p[0] * np.sin(20 * t) - p[1:] * y,
            (0, 3),
            np.ones(300),
            "DOP853",
            rtol=1e-6,
        )
        return run.y[0, -1]

    want = (np.sin(60) - 20 * np.cos(60) + 20 * np.exp(-3)) / 401, -3 * np.exp(-3)
    assert_allclose(s2sad.grad(f, backend="numpy")(np.append(0, np.ones(300)))[:2], want, 1e-4)


@slow
def test_curvature_by_the_start_and_the_output_times():
    def f(times):
        return integrate.odeint(lambda y, t: t - y, [1.0], times, rtol=1e-11, atol=1e-12)[1, 0]

    def exact(times):
        return times[1] - 1 + (2 - times[0]) * np.exp(times[0] - times[1])

    times = np.array([0.3, 1.2])
    assert_allclose(s2sad.hessian(f, backend="numpy")(times), s2sad.hessian(exact)(times), 1e-7)


@slow
def test_integrand_that_has_only_a_pushforward():
    def wave(x):
        return special.sindg(x)

    @s2sad.frule(wave)
    def wave_forward(x, d_x):
        return wave(x), special.cosdg(x) * d_x * np.pi / 180

    def f(a):
        return integrate.quad(lambda t: wave(a * np.sin(20 * t)), 0, 3)[0]

    assert_allclose(s2sad.jacobian(f)(0.0), RIPPLE * np.pi / 180, 1e-9)
