"""Roots and minima, differentiated through the equation that they satisfy.

The solver runs as a constant. The user's function is then called at the solution, where the
compiler sees whatever it reads: `args`, a closure or an object alike.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import optimize

from s2sad.rules.common import Array, Pair, Reversed, as_array, flattened, held, refuse, unsupported
from s2sad.rules.registry import Function, composite, example, frule, rrule
from s2sad.rules.samples import positive, real
from s2sad.rules.scipy.implicit import as_args, diagonal_slopes, gradient, jacobian, on_solution
from s2sad.runtime import chain

PARAMETER, PARAMETERS = real(positive()), real(positive(2))


def _cubic(x: Array, p: Array) -> Array:
    return x**3 + x - p


def _bowl(x: Array, p: Array) -> Array:
    return np.sum(x**4 / 4 + x**2 / 2 - p * x)


def _require_solved(residual: Function, x: Array, slopes: Array) -> None:
    left = flattened(residual(x))
    step = chain(left, 1 / slopes) if slopes.ndim == 1 else np.linalg.lstsq(slopes, left)[0]
    if slopes.ndim == 2 and not np.linalg.norm(slopes @ step - left) <= 1e-6 * (
        1 + np.linalg.norm(left)
    ):
        step = np.full(1, np.inf)  # the slopes are singular, and no step would do
    if not np.linalg.norm(step) <= 1e-3 * (1 + np.linalg.norm(x)):
        refuse(
            "cannot differentiate a solve that did not converge",
            f"Newton's method would still move the solution by {np.linalg.norm(step):.2g}.",
            "Give the solver a better start, a tighter tolerance or more iterations.",
        )


def _root(residual: Function, found: Array, slopes_of: Function = jacobian) -> Array:
    """Return a root that was found, as a function of what the residual reads."""
    shape = np.shape(found)

    def equations(x: Array) -> Array:
        return flattened(residual(np.reshape(x, shape)[()]))

    x = np.array(flattened(found))
    slopes = held(slopes_of, equations, x)
    held(_require_solved, equations, x, slopes)
    x = on_solution(equations, x, slopes)
    return np.reshape(x, shape) if isinstance(found, np.ndarray) else type(found)(x[0])


def estimate(value: Array, solution: Array) -> Array:
    """Return a by-product of a solve, which varies with the solution in an unknown way."""
    return value.copy()


@frule(estimate)
def estimate_forward(value: Array, solution: Array, *tangents: Array) -> Pair:
    return value.copy(), np.full(value.shape, np.nan)


@rrule(estimate, examples=[(np.arange(2), PARAMETERS)])
def estimate_reverse(value: Array, solution: Array) -> Reversed:
    def pullback(d: Array) -> tuple[None, None]:
        if np.any(d != 0):
            refuse(
                "cannot differentiate a solver's estimate of a Jacobian or a Hessian",
                "It depends on the iterations that the solver happened to make.",
                "Compute the matrix at the solution, or hold it constant with s2sad.stop_gradient.",
            )
        return None, None

    return value.copy(), pullback


def _with_estimates(result: Any, solution: Array) -> Any:
    for name in ("jac", "hess", "hess_inv", "fjac", "r", "qtf", "direc", "grad"):
        if isinstance(result.get(name), np.ndarray):
            result[name] = estimate(result[name], solution)
    return result


def _with_details(residual: Function, returned: Any, slopes_of: Function = jacobian) -> Any:
    """Serve a solver that returns the root alone, or first in a tuple, with the root's results."""
    if not isinstance(returned, tuple):
        return _root(residual, returned, slopes_of)
    x, details = _root(residual, returned[0], slopes_of), returned[1]
    if isinstance(details, optimize.RootResults):
        details.root = x
    elif isinstance(details, dict):
        _with_estimates(details, x)
    else:
        unsupported("this solver's full output")
    return (x, *returned[1:])


def _register_bracketing(solver: Function) -> None:
    @composite(solver, examples=[example(_cubic, 0, 2, (PARAMETER,), xtol=1e-15)])
    def definition(
        f: Function, a: float, b: float, args: Any = (), *more: Any, **options: Any
    ) -> Any:
        found = held(solver, f, a, b, args, *more, **options)
        return _with_details(lambda x: f(x, *as_args(args)), found)


for each in optimize.brentq, optimize.brenth, optimize.bisect, optimize.ridder, optimize.toms748:
    _register_bracketing(each)


@composite(optimize.newton, examples=[example(_cubic, 1, args=(PARAMETER,), tol=1e-14)])
def newton(
    func: Function, x0: Array, fprime: Any = None, args: Any = (), *more: Any, **options: Any
) -> Any:
    found = held(optimize.newton, func, x0, fprime, args, *more, **options)
    return _with_details(lambda x: func(x, *args), found, diagonal_slopes)


@composite(optimize.fsolve, examples=[example(_cubic, [1, 1], (PARAMETERS,), xtol=1e-12)])
def fsolve(func: Function, x0: Array, args: Any = (), *more: Any, **options: Any) -> Any:
    found = held(optimize.fsolve, func, x0, args, *more, **options)
    return _with_details(lambda x: func(x, *as_args(args)), found)


@composite(
    optimize.fixed_point, examples=[(lambda x, p: np.cos(p * x) / 2, 1, (PARAMETER,), 1e-14)]
)
def fixed_point(func: Function, x0: Array, args: Any = (), *more: Any, **options: Any) -> Array:
    found = held(optimize.fixed_point, func, x0, args, *more, **options)
    return _root(lambda x: as_array(func(x, *args)) - x, found)


@composite(optimize.root, examples=[example(_cubic, [1, 1], (PARAMETERS,), tol=1e-12)])
def root(
    fun: Function, x0: Array, args: Any = (), method: str = "hybr", jac: Any = None, **options: Any
) -> Any:
    result = held(optimize.root, fun, x0, args, method, jac, **options)
    if np.size(result["fun"]) != np.size(result["x"]):
        unsupported("scipy.optimize.root with more equations than unknowns")
    result["x"] = _root(_first(fun, args, jac is True), result["x"])
    return _with_estimates(result, result["x"])


@composite(
    optimize.root_scalar, examples=[example(_cubic, (PARAMETER,), bracket=(0, 2), xtol=1e-15)]
)
def root_scalar(f: Function, args: Any = (), **options: Any) -> Any:
    result = held(optimize.root_scalar, f, args, **options)
    several = options.get("fprime") is True or options.get("fprime2") is True
    result["root"] = _root(_first(f, args, several), result["root"])
    return result


def _first(fun: Function, args: Any, returns_more: bool, **keywords: Any) -> Function:
    if returns_more:
        return lambda x: fun(x, *as_args(args), **keywords)[0]
    return lambda x: fun(x, *as_args(args), **keywords)


def _minimum(slope: Function, found: Array, low: Array, high: Array) -> Array:
    """A variable that rests on a bound follows it. The slope by each of the others vanishes."""
    at_low, at_high = np.isclose(found, low, 0, 1e-9), np.isclose(found, high, 0, 1e-9)
    bound = np.where(at_low, low, np.where(at_high, high, 0))
    return _root(lambda x: np.where(at_low | at_high, x - bound, slope(x)), found)


def _limits(bounds: Any) -> tuple[Array, Array]:
    if bounds is None:
        return -np.inf, np.inf
    if isinstance(bounds, optimize.Bounds):
        return bounds.lb, bounds.ub
    lows = [-np.inf if low is None else low for low, _ in bounds]
    return np.array(lows), np.array([np.inf if high is None else high for _, high in bounds])


@composite(
    optimize.minimize,
    examples=[example(_bowl, [1, 1], (PARAMETERS,), jac=_cubic, tol=1e-13)],
)
def minimize(
    fun: Function,
    x0: Array,
    args: Any = (),
    method: Any = None,
    jac: Any = None,
    *,
    bounds: Any = None,
    constraints: Any = (),
    **options: Any,
) -> Any:
    if constraints:
        unsupported("scipy.optimize.minimize with constraints")
    result = held(optimize.minimize, fun, x0, args, method, jac, bounds=bounds, **options)
    objective = _first(fun, args, jac is True)

    def slope(x: Array) -> Array:
        if jac is True:
            return as_array(fun(x, *as_args(args))[1])
        return as_array(jac(x, *as_args(args))) if callable(jac) else gradient(objective, x)

    result["x"] = _minimum(slope, result["x"], *_limits(bounds))
    result["fun"] = flattened(objective(result["x"]))[0]
    return _with_estimates(result, result["x"])


@composite(
    optimize.least_squares,
    examples=[example(_cubic, [1, 1], lambda x, p: np.diag(3 * x**2 + 1), args=(PARAMETERS,))],
)
def least_squares(
    fun: Function,
    x0: Array,
    jac: Any = "2-point",
    bounds: Any = (-np.inf, np.inf),
    *,
    loss: Any = "linear",
    args: Any = (),
    kwargs: Any = None,
    **options: Any,
) -> Any:
    if loss != "linear":
        unsupported("scipy.optimize.least_squares with a robust loss")
    keywords = kwargs or {}
    result = held(
        optimize.least_squares, fun, x0, jac, bounds, args=args, kwargs=keywords, **options
    )
    residuals = _first(fun, tuple(args), False, **keywords)

    def cost(x: Array) -> Array:
        return 0.5 * np.sum(as_array(residuals(x)) ** 2)

    def slope(x: Array) -> Array:
        if callable(jac):
            return flattened(residuals(x)) @ np.atleast_2d(jac(x, *args, **keywords))
        return gradient(cost, x)

    low, high = (bounds.lb, bounds.ub) if isinstance(bounds, optimize.Bounds) else bounds
    result["x"] = _minimum(slope, result["x"], as_array(low), as_array(high))
    result["fun"] = flattened(residuals(result["x"]))
    result["cost"] = 0.5 * np.sum(result["fun"] ** 2)
    return _with_estimates(result, result["x"])
