"""What the rules of solvers share: giving a value that was found the slopes of its equation."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from s2sad.rules.common import (
    Array,
    Pair,
    Reversed,
    derivative_order,
    flattened,
    held,
    inexact,
    refuse,
    unsupported,
)
from s2sad.rules.directives import variation
from s2sad.rules.embedded import compiled_variation
from s2sad.rules.registry import Function, frule, rrule
from s2sad.rules.samples import positive, real
from s2sad.rules.scipy.linearisation import (
    has_converged,
    irregular,
    is_diagonal,
    root_slopes,
    separate_root_slopes,
)
from s2sad.rules.scipy.slopes import Slopes, solved
from s2sad.rules.scipy.solver_functions import as_args
from s2sad.runtime import chain
from s2sad.support import hooks


def gradient(function: Function, x: Array) -> Array:
    return hooks.grad(function)(x)


def pullback_of(function: Function, x: Array) -> Any:
    return hooks.vjp(function, backend="numpy")(x)[1]


def _real(x: Array) -> Array:
    if np.iscomplexobj(x):
        unsupported("an implicit solve in complex numbers")
    return x


def jacobian(function: Function, x: Array) -> Slopes:
    """Return the slopes of a function from vectors to vectors of the same length."""
    return Slopes(len(x), x.dtype, pullback_of(function, _real(x)))


def hessian(slope: Function, x: Array) -> Slopes:
    """Return the slopes of a gradient, which are symmetric."""
    pullback = pullback_of(slope, _real(x))
    return Slopes(len(x), x.dtype, pullback, pullback)


def diagonal_slopes(function: Function, x: Array) -> Array | Slopes:
    """Return the Jacobian's diagonal if that is all of it, and else the Jacobian."""
    pullback = pullback_of(function, _real(x))
    diagonal = pullback(np.ones(len(x)))
    if is_diagonal(diagonal, pullback(irregular(len(x)))):
        return diagonal
    return Slopes(len(x), x.dtype, pullback)


def on_solution(equations: Function, x: Array, slopes: Any) -> Array:
    """Return `x`, varying so that the equations keep their value.

    These are steps of Newton's method with a fixed matrix. None of them moves `x`, but each makes
    one more order of its derivatives exact.
    """
    for _ in range(derivative_order()):
        change = variation(equations(x))
        x = x - (solved(change, slopes, False) if isinstance(slopes, Slopes) else change / slopes)
    return x


def _require_solved(equations: Function, x: Array, slopes: Any) -> None:
    left = equations(x)
    if isinstance(slopes, Slopes):
        step = slopes.length_of_solution(left)
    else:
        step = float(np.linalg.norm(chain(left, 1 / slopes)))
    if not has_converged(step, x):
        refuse(
            "cannot differentiate a solve that did not converge",
            f"Newton's method would still move the solution by {step:.2g}.",
            "Give the solver a better start, a tighter tolerance or more iterations.",
        )


def as_root(residual: Function, found: Array, slopes_of: Function = jacobian) -> Array:
    """Return a root that was found, as a function of what the residual reads."""
    shape = np.shape(found)

    def equations(x: Array) -> Array:
        return flattened(residual(np.reshape(x, shape)[()]))

    x = np.array(flattened(inexact(found)))
    derive = separate_root_slopes if slopes_of is diagonal_slopes else root_slopes
    if (change := compiled_variation(partial(derive, x), equations, (x,))) is not None:
        x = x + change
    else:
        slopes = held(slopes_of, equations, x)
        held(_require_solved, equations, x, slopes)
        x = on_solution(equations, x, slopes)
    return np.reshape(x, shape) if isinstance(found, np.ndarray) else type(inexact(found))(x[0])


def first_result(fun: Function, args: Any, returns_more: bool, **keywords: Any) -> Function:
    if returns_more:
        return lambda x: fun(x, *as_args(args), **keywords)[0]
    return lambda x: fun(x, *as_args(args), **keywords)


def estimate(value: Array, solution: Array) -> Array:
    """Return a by-product of a solve, which varies with the solution in an unknown way."""
    return value.copy()


@frule(estimate)
def estimate_forward(value: Array, solution: Array, *tangents: Array) -> Pair:
    return value.copy(), np.full(value.shape, np.nan, np.result_type(value, 1.0))


@rrule(estimate, examples=[(np.arange(2), real(positive(2)))])
def estimate_reverse(value: Array, solution: Array) -> Reversed:
    def pullback(d: Array) -> tuple[None, None]:
        if np.any(d != 0):
            refuse(
                "cannot differentiate this by-product of a solve, such as an estimate of a Hessian",
                "It depends on the iterations that the solver happened to make.",
                "Compute it at the solution, or hold it constant with s2sad.stop_gradient.",
            )
        return None, None

    return value.copy(), pullback


# The fields of a solver's report that depend on its iterations.
_ESTIMATES = (
    *("jac", "hess", "hess_inv", "cov_x", "fjac", "r", "qtf", "grad", "lagrangian_grad"),
    *("multipliers", "v", "constr", "direc", "final_simplex", "allvecs", "rlist"),
)


def _as_estimate(found: Any, solution: Array) -> Any:
    """Apply `estimate` to the arrays that a field of a report holds."""
    if isinstance(found, np.ndarray):
        return estimate(found, solution)
    if isinstance(found, (list, tuple)):
        return type(found)([_as_estimate(part, solution) for part in found])
    if sparse.issparse(found):
        return found * _as_estimate(np.ones(()), solution)[()]
    if type(found).__name__ == "LbfgsInvHessProduct":
        found.rho = estimate(found.rho, solution)
    return found


def with_estimates(result: Any, solution: Array) -> Any:
    """Return a solver's report, whose by-products are refused if a derivative depends on them."""
    for name in _ESTIMATES:
        if name in result:
            result[name] = _as_estimate(result[name], solution)
    return result
