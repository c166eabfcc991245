"""Minima and least-squares fits, differentiated through the conditions that they satisfy.

Bounds and constraints that hold with equality are taken to go on doing so.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import linalg, optimize, sparse

from s2sad.rules.common import Array, Pair, as_array, cast, flattened, held, unsupported
from s2sad.rules.directives import variation
from s2sad.rules.registry import Function, composite, constant, example
from s2sad.rules.samples import positive, real, signed
from s2sad.rules.scipy.implicit import (
    as_root,
    estimate,
    first_result,
    gradient,
    hessian,
    pullback_of,
    with_estimates,
)
from s2sad.rules.scipy.roots import PARAMETERS, cubic
from s2sad.rules.scipy.solver_functions import as_args

UNBOUNDED = -np.inf, np.inf
# SciPy's methods that pass over these arguments, with no more than a warning.
_IGNORE_BOUNDS = "cg", "bfgs", "newton-cg", "dogleg", "trust-ncg", "trust-exact", "trust-krylov"
_IGNORE_CONSTRAINTS = *_IGNORE_BOUNDS, "nelder-mead", "powell", "l-bfgs-b", "tnc"

constant(optimize.linear_sum_assignment)


def _bowl(x: Array, p: Array) -> Array:
    return np.sum(x**4 / 4 + x**2 / 2 - p * x)


def _reach(x: Array) -> Array:
    """Return how far from a bound or a constraint a solver may have stopped."""
    return 1e-4 + 1e-3 * np.max(np.abs(x))


def _resting(slope: Function, x: Array, low: Array, high: Array) -> Pair:
    """Return which variables rest on their lower bounds, and which on their upper ones.

    Some methods stop short of a bound. It counts if the slope there still leads outward.
    """
    at_low, at_high = x <= low, x >= high
    near_low, near_high = [np.abs(x - bound) <= _reach(x) for bound in (low, high)]
    if np.any((near_low | near_high) & ~(at_low | at_high)):
        is_lower = near_low & (x - low <= high - x)
        with np.errstate(all="ignore"):
            there = flattened(slope(np.where(is_lower, low, np.where(near_high, high, x))))
        at_low = at_low | is_lower & (there > 0)
        at_high = at_high | near_high & ~is_lower & (there < 0)
    return at_low, at_high


def _minimum(slope: Function, found: Array, low: Array, high: Array) -> Array:
    """Return a minimum within bounds, with its derivatives.

    A variable that rests on a bound follows it. The slope by each of the others vanishes.
    """
    at_low, at_high = held(_resting, slope, found, low, high)
    rests = at_low | at_high
    if not np.any(rests):
        return as_root(slope, found, hessian)
    resting = found + variation(np.where(at_low, low, np.where(at_high, high, 0.0)))

    def equations(x: Array) -> Array:
        return np.where(rests, x - resting, slope(np.where(rests, resting, x)))

    return as_root(equations, found, hessian)


def _limits(bounds: Any) -> Pair:
    if bounds is None:
        return UNBOUNDED
    if isinstance(bounds, optimize.Bounds):
        return bounds.lb, bounds.ub
    lows = [-np.inf if low is None else low for low, _ in bounds]
    return np.array(lows), np.array([np.inf if high is None else high for _, high in bounds])


def _margins(constraint: Any, x: Array) -> Pair:
    """Return what must not be negative, and whether it must be zero."""
    if isinstance(constraint, dict):
        values = flattened(constraint["fun"](x, *constraint.get("args", ())))
        return values, np.full(len(values), constraint["type"].lower() == "eq")
    is_linear = isinstance(constraint, optimize.LinearConstraint)
    values = flattened(constraint.A @ x if is_linear else constraint.fun(x))
    low, high = [np.broadcast_to(b, values.shape) for b in (constraint.lb, constraint.ub)]
    below, above = np.isfinite(low), np.isfinite(high) & (high != low)
    margins = np.concatenate((values[below] - low[below], high[above] - values[above]))
    return margins, np.concatenate(((high == low)[below], np.zeros(np.sum(above), bool)))


def _binding(slope: Function, margins: Function, is_equal: Array, x: Array, free: Array) -> Pair:
    """Return the constraints that count, by the same test as the bounds, and their multipliers."""
    values, pullback = margins(x), pullback_of(margins, x)
    normals = np.array([pullback(seed) for seed in np.eye(len(values))]).reshape(-1, len(x))

    def multipliers(chosen: Array, at: Array) -> Array:
        found = np.zeros(len(values))
        found[chosen] = np.linalg.lstsq(normals[chosen][:, free].T, flattened(slope(at))[free])[0]
        return found

    holds = is_equal | (values <= 0)
    near = holds | (values <= np.linalg.norm(normals, axis=1) * _reach(x))
    there = x - np.linalg.lstsq(normals[near], values[near])[0]
    with np.errstate(all="ignore"):
        binds = holds | (multipliers(near, there) > 0)
    return binds, multipliers(binds, x)[binds]


def _constrained(
    slope: Function, constraints: Sequence[Any], found: Array, low: Array, high: Array
) -> Array:
    """Make the Lagrangian stationary, by the variables and the multipliers together."""

    def margins(x: Array) -> Array:
        return np.concatenate([_margins(constraint, x)[0] for constraint in constraints])

    n, low, high = len(found), np.broadcast_to(low, found.shape), np.broadcast_to(high, found.shape)
    is_equal = np.concatenate([held(_margins, each, found)[1] for each in constraints])
    free = np.minimum(found - low, high - found) > 1e-3 * np.max(np.abs(found))
    binds, multipliers = held(_binding, slope, margins, is_equal, found, free)

    def penalty(z: Array) -> Array:
        return z[n:] @ margins(z[:n])[binds]

    def lagrangian_slope(z: Array) -> Array:
        return np.append(slope(z[:n]), np.zeros(len(multipliers))) - gradient(penalty, z)

    endless = np.full(len(multipliers), np.inf)
    start = np.append(found, multipliers)
    return _minimum(lagrangian_slope, start, np.append(low, -endless), np.append(high, endless))[:n]


def _slope_of(fun: Function, args: Any, jac: Any) -> Function:
    """Return the gradient of an objective: the caller's own, if there is one."""
    objective = first_result(fun, args, jac is True)

    def slope(x: Array) -> Array:
        if jac is True:
            return as_array(fun(x, *as_args(args))[1])
        if callable(jac):
            return as_array(jac(x, *as_args(args)))
        return gradient(lambda x: flattened(objective(x))[0], x)

    return slope


@composite(
    optimize.minimize,
    examples=[example(_bowl, [1, 1], (PARAMETERS,), jac=cubic, tol=1e-13)],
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
    options = {"bounds": bounds, "constraints": constraints, **options}
    result = held(optimize.minimize, fun, x0, args, method, jac, **options)
    objective, slope = first_result(fun, args, jac is True), _slope_of(fun, args, jac)
    name = method.lower() if isinstance(method, str) else None
    limits = UNBOUNDED if name in _IGNORE_BOUNDS else _limits(bounds)
    if constraints and name not in _IGNORE_CONSTRAINTS:
        listed = constraints if isinstance(constraints, (list, tuple)) else [constraints]
        result["x"] = _constrained(slope, listed, result["x"], *limits)
    else:
        result["x"] = _minimum(slope, result["x"], *limits)
    result["fun"] = flattened(objective(result["x"]))[0]
    return with_estimates(result, result["x"])


def _scalar_minimum(f: Function, found: Array, low: Array, high: Array) -> Array:
    return _minimum(lambda x: gradient(lambda x: f(x[0]), x), flattened(found), low, high)[0]


@composite(optimize.minimize_scalar, examples=[(_bowl, None, (2, 3), (1,))])
def minimize_scalar(
    fun: Function,
    bracket: Any = None,
    bounds: Any = None,
    args: Any = (),
    *more: Any,
    **options: Any,
) -> Any:
    result = held(optimize.minimize_scalar, fun, bracket, bounds, args, *more, **options)
    objective = first_result(fun, args, False)
    result["x"] = _scalar_minimum(
        objective, result["x"], *(UNBOUNDED if bounds is None else bounds)
    )
    result["fun"] = objective(result["x"])
    return result


def _register_minimiser(solver: Function, position: int, *start: Any) -> None:
    """Register one of the older interfaces, whose `args` is at this position."""

    @composite(solver, examples=[example(_bowl, *start, args=(1,), disp=0)])
    def definition(f: Function, *given: Any, **options: Any) -> Array:
        found = held(solver, f, *given, **options)
        if isinstance(found, tuple):
            unsupported("this solver's full output")
        args = given[position - 1] if len(given) >= position else options.get("args", ())
        if solver is optimize.fminbound:
            low, high = [*given, *[options[name] for name in ("x1", "x2")[len(given) :]]][:2]
            return _scalar_minimum(first_result(f, args, False), found, low, high)
        return _minimum(_slope_of(f, args, None), found, *UNBOUNDED)


_register_minimiser(optimize.fmin, 2, [1])
_register_minimiser(optimize.fmin_powell, 2, [1, 1])
_register_minimiser(optimize.fmin_bfgs, 3, [1])
_register_minimiser(optimize.fmin_cg, 3, [1])
_register_minimiser(optimize.fminbound, 3, 0, 2)

# Each loss as a function of the squared residual, with its slope.
_LOSSES: dict[str, Function] = {
    "linear": lambda z: (z, 1),
    "soft_l1": lambda z: (2 * np.sqrt(1 + z) - 2, 1 / np.sqrt(1 + z)),
    "huber": lambda z: (np.where(z > 1, 2 * np.sqrt(z) - 1, z), 1 / np.sqrt(np.maximum(z, 1))),
    "cauchy": lambda z: (np.log1p(z), 1 / (1 + z)),
    "arctan": lambda z: (np.arctan(z), 1 / (1 + z * z)),
}


def _cost(residuals: Array, loss: Function, scale: Array) -> Array:
    return 0.5 * scale**2 * np.sum(loss((as_array(residuals) / scale) ** 2)[0])


def _fit(
    residuals: Function, jac: Any, found: Array, bounds: Any, loss: Any = "linear", scale: Array = 1
) -> Array:
    loss = loss if callable(loss) else _LOSSES[loss]

    def slope(x: Array) -> Array:
        if not callable(jac):
            return gradient(lambda x: _cost(residuals(x), loss, scale), x)
        r, slopes = flattened(residuals(x)), jac(x)
        matrix = slopes if np.ndim(slopes) == 2 else np.atleast_2d(slopes)
        return r * loss((r / scale) ** 2)[1] @ matrix

    low, high = (bounds.lb, bounds.ub) if isinstance(bounds, optimize.Bounds) else bounds
    return _minimum(slope, found, as_array(low), as_array(high))


@composite(
    optimize.least_squares,
    examples=[example(cubic, [1, 1], lambda x, p: np.diag(3 * x**2 + 1), args=(PARAMETERS,))],
)
def least_squares(
    fun: Function,
    x0: Array,
    jac: Any = "2-point",
    bounds: Any = UNBOUNDED,
    method: str = "trf",
    *,
    args: Any = (),
    kwargs: Any = None,
    **options: Any,
) -> Any:
    keywords, loss, scale = kwargs or {}, options.get("loss", "linear"), options.get("f_scale", 1)
    result = held(
        optimize.least_squares, fun, x0, jac, bounds, method, args=args, kwargs=keywords, **options
    )
    residuals = first_result(fun, tuple(args), False, **keywords)
    slopes = callable(jac) and first_result(jac, tuple(args), False, **keywords)
    result["x"] = _fit(residuals, slopes, result["x"], bounds, loss, scale)
    result["fun"] = flattened(residuals(result["x"]))
    result["cost"] = _cost(result["fun"], loss if callable(loss) else _LOSSES[loss], scale)
    return with_estimates(result, result["x"])


def _with_report(returned: Any, x: Array, residuals: Function) -> Any:
    """Serve `(x, covariance, report, ...)`, or its start."""
    _, second, *rest = returned
    if rest:
        with_estimates(rest[0], x)["fvec"] = flattened(residuals(x))
    return x, estimate(second, x) if isinstance(second, np.ndarray) else second, *rest


@composite(optimize.leastsq, examples=[example(cubic, [1, 1], (PARAMETERS,), xtol=1e-14)])
def leastsq(func: Function, x0: Array, args: Any = (), *more: Any, **options: Any) -> Any:
    returned = held(optimize.leastsq, func, x0, args, *more, **options)
    residuals = first_result(func, args, False)
    return _with_report(returned, _fit(residuals, None, returned[0], UNBOUNDED), residuals)


@composite(optimize.curve_fit, examples=[(lambda t, a: a * t, [1, 2], [2, 3])])
def curve_fit(
    f: Function,
    xdata: Any,
    ydata: Array,
    p0: Array = None,
    sigma: Array = None,
    *,
    bounds: Any = UNBOUNDED,
    **options: Any,
) -> Any:
    if options.get("nan_policy") == "omit":
        unsupported("scipy.optimize.curve_fit with nan_policy='omit'")
    returned = held(optimize.curve_fit, f, xdata, ydata, p0, sigma, bounds=bounds, **options)
    points = np.asarray(xdata, float) if isinstance(xdata, (list, tuple, np.ndarray)) else xdata
    low = linalg.cholesky(sigma, lower=True) if np.ndim(sigma) == 2 else None

    def residuals(p: Array) -> Array:
        errors = f(points, *p) - np.asarray(ydata, float)
        if low is not None:
            return linalg.solve_triangular(low, errors, lower=True)
        return errors if sigma is None else errors / as_array(sigma)

    loss, scale = options.get("loss", "linear"), options.get("f_scale", 1)
    return _with_report(
        returned, _fit(residuals, None, returned[0], bounds, loss, scale), residuals
    )


@composite(optimize.nnls, examples=[(real(signed(5, 3)), real(signed(5)))])
def nnls(A: Array, b: Array, **options: Any) -> Pair:
    a, b = as_array(A), flattened(b)
    x = held(optimize.nnls, a, b, **options)[0]
    x[x > 0] = np.linalg.lstsq(a[:, x > 0], b)[0]
    return x, float(np.linalg.norm(a @ x - b))


@composite(optimize.lsq_linear, examples=[(real(signed(5, 3)), real(signed(5)), (0, 1), "bvls")])
def lsq_linear(A: Array, b: Array, bounds: Any = UNBOUNDED, *more: Any, **options: Any) -> Any:
    result, b = held(optimize.lsq_linear, A, b, bounds, *more, **options), as_array(b)
    a = A if sparse.issparse(A) else as_array(A)
    x = _fit(lambda x: a @ x - b, None, result["x"], bounds)
    residuals = a @ x - b
    for name, value in ("x", x), ("fun", residuals), ("cost", residuals @ residuals / 2):
        result[name] = result[name] + cast(variation(value), np.result_type(result[name]))
    unbounded, *report = result["unbounded_sol"]
    result["unbounded_sol"] = estimate(unbounded, x), *report
    return result


@composite(
    optimize.fmin_l_bfgs_b,
    examples=[(lambda x, p: (x @ x / 2 - p @ x, x - p), [1, 1], None, (PARAMETERS,))],
)
def fmin_l_bfgs_b(
    func: Function,
    x0: Array,
    fprime: Any = None,
    args: Any = (),
    approx_grad: Any = 0,
    bounds: Any = None,
    *more: Any,
    **options: Any,
) -> Any:
    given = func, x0, fprime, args, approx_grad, bounds, *more
    found, _, report = held(optimize.fmin_l_bfgs_b, *given, **options)
    jac = None if approx_grad else fprime or True
    slope = _slope_of(func, args, jac)
    x = _minimum(slope, found, *_limits(bounds))
    report["grad"] = report["grad"] + variation(flattened(slope(x)))
    return x, flattened(first_result(func, args, jac is True)(x))[0], report


@composite(
    optimize.isotonic_regression, examples=[example(real(signed(7)), weights=real(positive(7)))]
)
def isotonic_regression(y: Array, *, weights: Array = None, increasing: bool = True) -> Any:
    """Each block of the result is the mean of its data."""
    result = held(optimize.isotonic_regression, y, weights=weights, increasing=increasing)
    w = np.ones(len(y)) if weights is None else as_array(weights)
    lengths = np.diff(result["blocks"])
    blocks = np.repeat(np.arange(len(lengths)), lengths)
    totals = np.bincount(blocks, w)
    result["x"] = result["x"] + variation(np.bincount(blocks, w * as_array(y)) / totals)[blocks]
    result["weights"] = result["weights"] + variation(totals)
    return result
