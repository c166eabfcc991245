"""Definitions of the root finders, for a function that compiles and has no effects.

The root is found as a constant: by Brent's method in the piece itself, or by SciPy, which calls the
compiled function. Steps of Newton's method then give it its derivatives. Wherever SciPy would
raise or warn, or the root is doubtful, the piece is left, and the rules in `roots` take over.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import optimize

from s2sad.rules.common import Array, derivative_order, unsupported
from s2sad.rules.definitions import defines, new_partial
from s2sad.rules.directives import stop_gradient, variation
from s2sad.rules.embedded import Method, leave, require_pure, solved_by
from s2sad.rules.registry import Function
from s2sad.rules.scipy.linearisation import MOST_CONDITION, MOST_UNKNOWNS, has_converged
from s2sad.rules.scipy.solver_functions import (
    VECTOR,
    Report,
    checked_doubles,
    matrix_valued,
    scalar_valued,
    take_only,
    vector,
    vector_valued,
)
from s2sad.support import hooks

LEAST_RTOL = 4 * float(np.finfo(float).eps)


def _as_root(f: Function, x: float) -> float:
    """Return a root of one equation, varying so that the equation keeps its value."""
    x = stop_gradient(x)
    left, slope = hooks.jvp(f)(x, tangent=1.0)
    slope = float(stop_gradient(slope))
    if not (0 < abs(slope) < np.inf and abs(left) <= 1e-3 * (1 + abs(x)) * abs(slope)):
        leave("a root is doubtful")
    for _ in range(derivative_order()):
        x = x - variation(f(x)) / slope
    return x


def _as_roots(f: Function, x: Array) -> Array:
    """Return a root of several equations, varying so that they keep their values."""
    if len(x) > MOST_UNKNOWNS:
        leave("a solver has too many unknowns for a dense Jacobian")
    slopes = stop_gradient(hooks.jacobian(f)(x))
    inverse = np.linalg.inv(slopes)
    is_regular = np.max(np.abs(inverse) @ np.abs(slopes)) < MOST_CONDITION
    if not (is_regular and has_converged(inverse @ f(x), x)):
        leave("a root is doubtful")
    for _ in range(derivative_order()):
        x = x - inverse @ variation(f(x))
    return x


@defines(optimize.brentq)
def brentq(
    f: Function,
    a: float,
    b: float,
    args: Any = (),
    xtol: float = 2e-12,
    rtol: float = LEAST_RTOL,
    maxiter: int = 100,
) -> float:
    equation = scalar_valued(f, args)
    require_pure(equation, 0.0)
    if not (xtol > 0 and rtol >= LEAST_RTOL):
        leave("a solver is given wrong tolerances")
    return _as_root(equation, _brent(equation, float(a), float(b), xtol, rtol, maxiter))


def _brent(f: Function, a: float, b: float, xtol: float, rtol: float, most: int) -> float:
    """Brent's method. It chooses its steps as SciPy does, so it ends at the same root.

    `best` is the estimate, `last` the one before, and the sign changes between `best` and `far`.
    """
    best = last = far = step = wanted = older_step = 0.0
    f_best = f_last = f_far = np.float64(0)  # whose quotients may be infinite
    for count in range(most + 1):
        last, f_last = best, f_best
        best = a if count == 0 else b if count == 1 else best + step
        f_best = np.float64(f(best))
        if f_best != f_best:
            break
        if count == 0:
            continue
        if count == 1 and f_last == 0:
            return a
        if f_best == 0:
            return best
        if (f_last < 0) != (f_best < 0):
            far, f_far = last, f_last
            older_step = wanted = best - last
        elif count == 1:
            raise ValueError("f(a) and f(b) must have different signs")
        if abs(f_far) < abs(f_best):
            last, best, far = best, far, best
            f_last, f_best, f_far = f_best, f_far, f_best
        least, half = (xtol + rtol * abs(best)) / 2, (far - best) / 2
        if abs(half) < least:
            return best
        trial = np.inf
        if abs(older_step) > least and abs(f_best) < abs(f_last):
            trial = float(_interpolated(best, last, far, f_best, f_last, f_far))
        if 2 * abs(trial) < min(abs(older_step), 3 * abs(half) - least):
            older_step, wanted = wanted, trial
        else:
            older_step = wanted = half
        step = wanted if abs(wanted) > least else least if half > 0 else -least
    leave("brentq finds no root")


def _interpolated(x: float, last: float, far: float, y: Any, y_last: Any, y_far: Any) -> Any:
    """Return the step to the root of the secant or, given three points, of the inverse parabola."""
    if last == far:
        return -y * (x - last) / (y - y_last)
    to_last, to_far = (y_last - y) / (last - x), (y_far - y) / (far - x)
    return -y * (y_far * to_far - y_last * to_last) / (to_far * to_last * (y_far - y_last))


def _call_bracketing(f: Function, a: float, b: float, name: str, **options: Any) -> Any:
    return (float(getattr(optimize, name)(lambda x: f(float(x)), a, b, **options)),), None


def _bracketing() -> Method:
    return Method(_call_bracketing, None, (0.0,))


def _bracketed(name: str, f: Function, a: float, b: float, args: Any, options: Any) -> float:
    take_only(options, ("xtol", "rtol", "maxiter"))
    equation = scalar_valued(f, args)
    (x,) = solved_by(_bracketing, equation, (0.0,), (), a, b, name, **options)
    return _as_root(equation, x)


def _define_bracketing(name: str) -> None:
    @defines(getattr(optimize, name))
    def solver(f: Function, a: float, b: float, args: Any = (), **options: Any) -> float:
        return _bracketed(name, f, a, b, args, options)


for _name in "brenth", "bisect", "ridder":
    _define_bracketing(_name)


@defines(optimize.toms748)
def toms748(f: Function, a: float, b: float, args: Any = (), **options: Any) -> Any:
    return np.float64(_bracketed("toms748", f, a, b, args, options))


def _of_floats(options: dict[str, Any]) -> dict[str, Any]:
    """Adapt the functions among the options, which take Python's floats, to NumPy's."""
    return {k: (lambda x, f=f: f(float(x))) if callable(f) else f for k, f in options.items()}


def _call_newton(f: Function, x0: float, **options: Any) -> Any:
    return (float(optimize.newton(lambda x: f(float(x)), x0, **_of_floats(options))),), None


def _newton() -> Method:
    return Method(_call_newton, None, (0.0,))


def _with_slopes(options: dict[str, Any], args: Any) -> dict[str, Any]:
    return {
        name: scalar_valued(value, args)
        if name in ("fprime", "fprime2") and value is not None
        else value
        for name, value in options.items()
    }


@defines(optimize.newton)
def newton(func: Function, x0: float, fprime: Any = None, args: Any = (), **options: Any) -> Any:
    take_only(options, ("tol", "maxiter", "fprime2", "x1", "rtol"))
    if np.ndim(checked_doubles(x0)):
        unsupported("newton on an array")
    equation, options = scalar_valued(func, tuple(args)), {"fprime": fprime, **options}
    (x,) = solved_by(_newton, equation, (0.0,), (), x0, **_with_slopes(options, tuple(args)))
    return np.float64(_as_root(equation, x))


def _call_root_scalar(f: Function, **options: Any) -> Any:
    found = optimize.root_scalar(lambda x: f(float(x)), **_of_floats(options))
    if not found.converged:
        leave("root_scalar finds no root")
    return (float(found.root), int(found.iterations), int(found.function_calls)), None


def _root_scalar() -> Method:
    return Method(_call_root_scalar, None, (0.0, 0, 0))


@defines(optimize.root_scalar)
def root_scalar(f: Function, args: Any = (), **options: Any) -> Any:
    equation, report = scalar_valued(f, args), new_partial(Report)
    found = solved_by(_root_scalar, equation, (0.0,), (), **_with_slopes(options, args))
    report.root, report.converged, report.flag = _as_root(equation, found[0]), True, "converged"
    report.iterations, report.function_calls = found[1:]
    return report


def _call_fsolve(f: Function, x0: Array, **options: Any) -> Any:
    x, _, status, message = optimize.fsolve(f, x0, full_output=True, **options)
    if status != 1:
        leave(message)
    return (x,), None


def _fsolve() -> Method:
    return Method(_call_fsolve, None, (VECTOR,))


@defines(optimize.fsolve)
def fsolve(func: Function, x0: Array, args: Any = (), fprime: Any = None, **options: Any) -> Array:
    take_only(options, ("xtol", "maxfev", "band", "epsfcn", "factor", "diag", "col_deriv"))
    equations, start = vector_valued(func, args), vector(x0)
    slopes = None if fprime is None else matrix_valued(fprime, args)
    (x,) = solved_by(_fsolve, equations, (start,), (), start, fprime=slopes, **options)
    return _as_roots(equations, x)


def _call_root(f: Function, x0: Array, method: str, tol: Any, jac: Any, **options: Any) -> Any:
    found = optimize.root(f, x0, (), method, jac, tol, None, options)
    if not found.success or np.size(found.fun) != np.size(x0):
        leave("root finds no root")
    return (found.x, np.array(found.fun), int(found.status), int(found.nfev)), None


def _root() -> Method:
    return Method(_call_root, None, (VECTOR, VECTOR, 0, 0))


@defines(optimize.root)
def root(
    fun: Function,
    x0: Array,
    args: Any = (),
    method: str = "hybr",
    jac: Any = None,
    tol: Any = None,
    *,
    options: Any = None,
) -> Any:
    if np.ndim(x0) > 1 or method not in ("hybr", "lm"):
        unsupported("root with this method")
    equations, start = vector_valued(fun, args), vector(x0)
    given = {"jac": None if jac is None else matrix_valued(jac, args), **(options or {})}
    x, *others = solved_by(_root, equations, (start,), (), start, method, tol, **given)
    report = new_partial(Report)
    report.x, report.success = _as_roots(equations, x), True
    report.fun, report.status, report.nfev = others
    return report
