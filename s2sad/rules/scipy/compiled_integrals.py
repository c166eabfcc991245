"""Definitions of `quad`, `odeint` and `solve_ivp`, for a function that compiles and has no effects.

SciPy calls the compiled function for the value, and a compiled integrator finds the first
derivatives. Wherever either fails, the piece is left, and the composite rules take over.
"""

from __future__ import annotations

import math
import warnings
from typing import Any

import numpy as np
from scipy import integrate

from s2sad.rules.common import Array, as_array, unsupported
from s2sad.rules.definitions import defines, new_partial, pinned
from s2sad.rules.embedded import Calls, Method, Model, leave, solved_by
from s2sad.rules.registry import Function
from s2sad.rules.scipy.courses import METHODS, Course, call_odeint, call_solve_ivp
from s2sad.rules.scipy.doubts import has_moving_jump, has_tie
from s2sad.rules.scipy.nodes import FEJER
from s2sad.rules.scipy.solver_functions import (
    MATRIX,
    VECTOR,
    Report,
    real,
    scalar_valued,
    take_only,
    vector,
)
from s2sad.rules.scipy.trajectories import slopes_at
from s2sad.support.errors import CannotCompile

MOST_SPLITS = 300
FEW_JACOBIANS = 5
_ODEINT_OPTIONS = ("rtol", "atol", "h0", "hmax", "hmin", "mxstep", "tcrit", "ml", "mu", "col_deriv")
FINISHED = "The solver successfully reached the end of the integration interval."


def _call_quad(f: Function, a: float, b: float, **options: Any) -> Any:
    epsabs, tolerance = float(options.get("epsabs", 1e-7)), max(options.get("epsrel", 0.0), 1e-7)
    if a == b:
        return (0.0, 0.0), (a, b, 0.0, epsabs, float(tolerance), VECTOR, VECTOR)
    value, error, report, *trouble = integrate.quad(f, a, b, full_output=1, **options)
    if trouble:
        leave("quad does not converge")
    spans = report["alist"][: report["last"]], report["blist"][: report["last"]]
    return (value, error), (a, b, value, 10 * error + epsabs, float(tolerance), *spans)


def _quad_slopes(notes: Any, model: Model) -> Array:
    given = model.starts, model.sizes, model.vectors, model.move
    is_resolved, model.has_moving_jump, slopes = model.run(_adaptive, *FEJER, *given, *notes)
    if not is_resolved:
        raise CannotCompile("the derivative of an integral does not converge by bisection")
    return slopes


def _adaptive(f: Calls, *given: Any) -> tuple[bool, bool, Array]:
    """Integrate the function and its tangents, and halve SciPy's spans until all are resolved.

    For each span, `parts` has the integrals, errors and sizes of the tangents and of the function.
    """
    nodes, weights, moves, sizes, vectors, move = given[:6]
    a, b, value, doubt, tolerance, starts, stops = given[6:]
    low, high, count, sign = min(a, b), max(a, b), len(moves), 1.0 if a <= b else -1.0
    spans, known = np.empty((2 * (len(starts) + MOST_SPLITS), 2)), 0
    for j in range(len(starts)):  # as in `nodes.on_both_sides`
        if low == -np.inf or high < np.inf:
            spans[known, 0], spans[known, 1], known = starts[j], stops[j], known + 1
        if high == np.inf:
            spans[known, 0], spans[known, 1], known = -stops[j], -starts[j], known + 1
    origin = low if math.isfinite(low) else high if math.isfinite(high) else 0.0
    parts, totals = np.empty((len(spans), 3, count + 1)), np.zeros((3, count + 1))
    done, roughest, is_tied, jumps = 0, -1, False, False
    while done < known:
        start, length = spans[done, 0], spans[done, 1] - spans[done, 0]
        parts[done], first = 0.0, 0.0
        for i in range(len(nodes)):
            t = u = start + length * nodes[i]
            scale = length
            if math.isinf(high - low):
                t, scale = origin - (1 - abs(u)) / u, length / (u * u)
            if f.may_jump((0.0,)):
                is_tied |= has_tie(f, t, None, None, move)
                first = t if i == 0 else first
                if i == len(nodes) - 1 and known > 1:
                    jumps |= has_moving_jump(f, (first, None), (t, None), None, move, 1.0)
            for k in range(count + 1):
                pair = f.push((float(t),), 0.0, vectors[k])
                term = scale * (pair[1] if k < count else pair[0])
                parts[done, 0, k] += weights[0, i] * term
                parts[done, 1, k] += weights[1, i] * term
                parts[done, 2, k] += weights[0, i] * abs(term)
        done += 1
        if done == known:
            roughest = _roughest(parts[:known], totals, sizes, tolerance)
            if roughest >= 0 and known + 2 <= len(spans):
                start, stop = spans[roughest, 0], spans[roughest, 1]
                spans[known, 0], spans[known + 1, 1] = start, stop
                spans[known, 1] = spans[known + 1, 0] = (start + stop) / 2
                parts[roughest], known = 0.0, known + 2
    slopes = sign * totals[0, :count]
    for j in range(2):  # a limit that moves sweeps over the values just inside it
        limit, other = (a, b) if j == 0 else (b, a)
        if math.isfinite(limit) and np.any(moves[:, j] != 0):
            inward = min(1e-14 * abs(limit) + 1e-300, abs(other - limit))
            t = float(limit + inward if other > limit else limit - inward)
            slopes += (2 * j - 1) * f.value((t,), None) * moves[:, j]
    agrees = abs(sign * totals[0, count] - value) <= doubt + 10 * tolerance * totals[2, count]
    is_finite = bool(np.all(np.isfinite(slopes)))
    return bool(roughest < 0 and agrees and is_finite and not is_tied), jumps, slopes


def _roughest(parts: Array, totals: Array, sizes: Array, tolerance: float) -> int:
    """Sum up the parts, and return the span that is to be halved next, or -1."""
    totals[:] = 0.0
    for j in range(len(parts)):
        for k in range(parts.shape[2]):
            totals[0, k] += parts[j, 0, k]
            totals[1, k] += abs(parts[j, 1, k])
            totals[2, k] += parts[j, 2, k]
    for k in range(parts.shape[2]):
        rounding = 1e-14 * totals[2, -1] / (max(sizes[k], 1.0) if k < len(sizes) else 1.0)
        if totals[1, k] > tolerance * totals[2, k] + rounding:
            return int(np.argmax(np.abs(parts[:, 1, k])))
    return -1


def _quad() -> Method:
    return Method(_call_quad, _quad_slopes, (0.0, 0.0))


@defines(integrate.quad)
def quad(func: Function, a: float, b: float, args: Any = (), **options: Any) -> Any:
    take_only(options, ("epsabs", "epsrel", "limit", "points"))
    limits = float(real(a)), float(real(b))
    return solved_by(_quad, scalar_valued(func, args), (0.0,), limits, **options)


def _of_a_float(f: Any) -> Any:
    """SciPy may give the time as NumPy's number, and the compiled function takes Python's."""
    return f and (lambda t, y: f(float(t), y))


def _trajectory_slopes(notes: tuple[Course, Array], model: Model) -> Array:
    return slopes_at(*notes, model)


def _require_stable_rounding(course: Course) -> None:
    """On a stiff problem, LSODA turns a change in the last bit into one of the size of `rtol`.

    Compiled code rounds in its own way, so the interpreter has to give such a value.
    """
    if course.jacobians > FEW_JACOBIANS:
        leave("LSODA needs the plain function's rounding on a stiff problem")


def _call_odeint(f: Function, y0: Array, t: Array, **options: Any) -> Any:
    with warnings.catch_warnings(action="ignore", category=integrate.ODEintWarning):
        found, _, course = call_odeint(f, y0, t, (), True, options, leave)
    _require_stable_rounding(course)
    return (found,), (course, course.times)


def _odeint() -> Method:
    return Method(_call_odeint, _trajectory_slopes, (MATRIX,))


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
    run, course = call_solve_ivp((_of_a_float(f), span, y0, method, t_eval, False), options, leave)
    if method == "LSODA":
        _require_stable_rounding(course)
    times = np.array(run.t, float)
    counts = int(run.nfev), int(run.njev), int(run.nlu)
    return (np.array(run.y.T, order="C"), times, *counts), (course, times)


def _solve_ivp() -> Method:
    return Method(_call_solve_ivp, _trajectory_slopes, (MATRIX, VECTOR, 0, 0, 0))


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
    states, times, *counts = solved_by(_solve_ivp, f, (0.0, start), (start,), *given, **options)
    report = new_partial(Report)
    report.t, report.y, report.sol, report.t_events, report.y_events = times, states.T, *[None] * 3
    report.nfev, report.njev, report.nlu = counts
    report.status, report.success, report.message = 0, True, FINISHED
    return report
