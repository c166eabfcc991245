"""Definitions of SciPy's integrators, for a function that compiles and has no effects.

SciPy calls the compiled function for the value, and a compiled integrator finds the first
derivatives. Wherever either fails, the piece is left, and the composite rules take over.
"""

from __future__ import annotations

import warnings
from functools import partial
from typing import Any

import numpy as np
from scipy import integrate

from s2sad.rules.common import Array, as_array, unsupported
from s2sad.rules.definitions import defines, new_partial, pinned
from s2sad.rules.directives import variation
from s2sad.rules.embedded import Method, Model, leave, solved_by
from s2sad.rules.registry import Function
from s2sad.rules.scipy.bisection import Quadrature, integral_slopes
from s2sad.rules.scipy.primal_solutions import METHODS, PrimalSolution, call_odeint, call_solve_ivp
from s2sad.rules.scipy.solver_functions import (
    MATRIX,
    VECTOR,
    Report,
    checked_doubles,
    scalar_valued,
    take_only,
    vector,
)
from s2sad.rules.scipy.trajectories import slopes_at

FEW_JACOBIANS = 5
_ODEINT_OPTIONS = ("rtol", "atol", "h0", "hmax", "hmin", "mxstep", "tcrit", "ml", "mu", "col_deriv")
FINISHED = "The solver successfully reached the end of the integration interval."


def _call_quad(f: Function, a: float, b: float, **options: Any) -> Any:
    if a == b:
        return (0.0, 0.0), Quadrature(a, b, 0.0, 0.0, options)
    value, error, report, *trouble = integrate.quad(f, a, b, full_output=1, **options)
    if trouble:
        leave("quad does not converge")
    spans = report["alist"][: report["last"]], report["blist"][: report["last"]]
    return (value, error), Quadrature(a, b, value, error, options, *spans)


def _quad() -> Method:
    return Method(_call_quad, integral_slopes, (0.0, 0.0))


@defines(integrate.quad)
def quad(func: Function, a: float, b: float, args: Any = (), **options: Any) -> Any:
    take_only(options, ("epsabs", "epsrel", "limit", "points"))
    limits = float(checked_doubles(a)), float(checked_doubles(b))
    return solved_by(_quad, scalar_valued(func, args), (0.0,), limits, **options)


def _call_dblquad(
    f: Function, a: float, b: float, low: Function, high: Function, **options: Any
) -> Any:
    with warnings.catch_warnings(action="error", category=integrate.IntegrationWarning):
        found = integrate.dblquad(f, a, b, partial(low, 0.0), partial(high, 0.0), **options)
    return tuple(map(float, found)), None


def _dblquad() -> Method:
    return Method(_call_dblquad, None, (0.0, 0.0))


@defines(integrate.dblquad)
def dblquad(
    func: Function, a: float, b: float, gfun: Any, hfun: Any, args: Any = (), **options: Any
) -> Any:
    """SciPy gives the value and its estimate of the error, and two `quad`s the derivatives."""

    def f(y: float, x: float) -> float:
        return float(checked_doubles(func(y, x, *args)))

    def low(y: float, x: float) -> float:
        return float(gfun(x) if callable(gfun) else gfun)

    def high(y: float, x: float) -> float:
        return float(hfun(x) if callable(hfun) else hfun)

    def inner(x: float) -> Any:
        return quad(f, low(0.0, x), high(0.0, x), (x,), **options)[0]

    value, error = solved_by(_dblquad, f, (0.0, 0.0), (), a, b, low=low, high=high, **options)
    return value + variation(quad(inner, a, b, **options)[0]), error


def _of_a_float(f: Any) -> Any:
    """Adapt a compiled function, which takes the time as Python's float, to NumPy's."""
    return f and (lambda t, y: f(float(t), y))


def _trajectory_slopes(notes: tuple[PrimalSolution, Array], model: Model) -> Array:
    return slopes_at(*notes, model)


def _is_stiff(notes: tuple[PrimalSolution, Array]) -> bool:
    """Tell whether the solver has needed more than a few Jacobians.

    On a stiff problem, LSODA turns a change in the last bit into one of the size of `rtol`.
    """
    return notes[0].jacobians > FEW_JACOBIANS


def _call_odeint(f: Function, y0: Array, t: Array, **options: Any) -> Any:
    with warnings.catch_warnings(action="ignore", category=integrate.ODEintWarning):
        found, _, primal = call_odeint(f, y0, t, (), True, options, leave)
    return (found,), (primal, primal.times)


def _odeint() -> Method:
    return Method(_call_odeint, _trajectory_slopes, (MATRIX,), _is_stiff)


@defines(integrate.odeint)
def odeint(
    func: Function,
    y0: Array,
    t: Array,
    args: Any = (),
    Dfun: Any = None,
    *,
    tfirst: bool = False,
    **options: Any,
) -> Array:
    take_only(options, _ODEINT_OPTIONS)
    if np.ndim(y0) > 1 or not isinstance(args, tuple):
        unsupported("odeint with these arguments")
    is_first, start = pinned(tfirst), vector(y0)

    def f(t: float, y: Array) -> Array:
        return vector(func(t, y, *args) if is_first else func(y, t, *args))

    def jacobian(t: float, y: Array) -> Array:
        return np.asarray(Dfun(t, y, *args) if is_first else Dfun(y, t, *args), float)

    options = options if Dfun is None else {"Dfun": jacobian, **options}
    return solved_by(_odeint, f, (0.0, start), (start,), as_array(t), **options)[0]


def _call_solve_ivp(
    f: Function, y0: Array, span: Any, method: str, t_eval: Array, jac: Any = None, **options: Any
) -> Any:
    if jac is not None:
        options["jac"] = _of_a_float(jac) if callable(jac) else jac
    run, primal = call_solve_ivp((_of_a_float(f), span, y0, method, t_eval, False), options, leave)
    times = np.array(run.t, float)
    counts = int(run.nfev), int(run.njev), int(run.nlu)
    return (np.array(run.y.T, order="C"), times, *counts), (primal, times)


def _solve_ivp() -> Method:
    return Method(_call_solve_ivp, _trajectory_slopes, (MATRIX, VECTOR, 0, 0, 0))


def _lsoda() -> Method:
    return _solve_ivp()._replace(is_sensitive=_is_stiff)


@defines(integrate.solve_ivp)
def solve_ivp(
    fun: Function,
    t_span: Any,
    y0: Array,
    method: str = "RK45",
    t_eval: Array = None,
    *,
    args: Any = None,
    jac: Any = None,
    **options: Any,
) -> Any:
    take_only(options, ("rtol", "atol", "max_step", "first_step", "min_step", "lband", "uband"))
    if np.ndim(y0) != 1 or method not in METHODS:
        unsupported("solve_ivp with these arguments")
    extra, start, (t0, end) = () if args is None else tuple(args), vector(y0), t_span

    def f(t: float, y: Array) -> Array:
        return vector(fun(t, y, *extra))

    def jacobian(t: float, y: Array) -> Array:
        return np.asarray(jac(t, y, *extra), float)

    options = options if jac is None else {"jac": jacobian, **options}
    given = (t0, end), method, None if t_eval is None else as_array(t_eval)
    solver = _lsoda if method == "LSODA" else _solve_ivp
    states, times, *counts = solved_by(solver, f, (0.0, start), (start,), *given, **options)
    report = new_partial(Report)
    report.t, report.y, report.sol, report.t_events, report.y_events = times, states.T, *[None] * 3
    report.nfev, report.njev, report.nlu = counts
    report.status, report.success, report.message = 0, True, FINISHED
    return report
