"""Roots, differentiated through the equation that they satisfy.

The solver runs as a constant. The user's function is then called at the solution, where the
compiler sees whatever it reads: `args`, a closure or an object alike.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import optimize

from s2sad.rules.common import Array, as_array, held, unsupported
from s2sad.rules.registry import Function, composite, example
from s2sad.rules.samples import positive, real
from s2sad.rules.scipy import compiled_roots  # noqa: F401  (registers definitions)
from s2sad.rules.scipy.implicit import (
    as_root,
    diagonal_slopes,
    first_result,
    jacobian,
    with_estimates,
)

PARAMETER, PARAMETERS = real(positive()), real(positive(2))


def cubic(x: Array, p: Array) -> Array:
    return x**3 + x - p


def _with_details(residual: Function, returned: Any, slopes_of: Function = jacobian) -> Any:
    """Serve a solver that returns the root alone, or first in a tuple, with the root's results."""
    if not isinstance(returned, tuple):
        return as_root(residual, returned, slopes_of)
    x, details = as_root(residual, returned[0], slopes_of), returned[1]
    if isinstance(details, optimize.RootResults):
        details.root = x
    elif isinstance(details, dict):
        with_estimates(details, x)
    else:
        unsupported("this solver's full output")
    return (x, *returned[1:])


def _register_bracketing(solver: Function) -> None:
    @composite(solver, examples=[example(cubic, 0, 2, (PARAMETER,), xtol=1e-15)])
    def definition(
        f: Function, a: float, b: float, args: Any = (), *more: Any, **options: Any
    ) -> Any:
        found = held(solver, f, a, b, args, *more, **options)
        return _with_details(first_result(f, args, False), found)


for each in optimize.brentq, optimize.brenth, optimize.bisect, optimize.ridder, optimize.toms748:
    _register_bracketing(each)


@composite(optimize.newton, examples=[example(cubic, 1, args=(PARAMETER,), tol=1e-14)])
def newton(
    func: Function, x0: Array, fprime: Any = None, args: Any = (), *more: Any, **options: Any
) -> Any:
    found = held(optimize.newton, func, x0, fprime, args, *more, **options)
    return _with_details(lambda x: func(x, *args), found, diagonal_slopes)


@composite(optimize.fsolve, examples=[example(cubic, [1, 1], (PARAMETERS,), xtol=1e-12)])
def fsolve(func: Function, x0: Array, args: Any = (), *more: Any, **options: Any) -> Any:
    found = held(optimize.fsolve, func, x0, args, *more, **options)
    return _with_details(first_result(func, args, False), found)


@composite(
    optimize.fixed_point, examples=[(lambda x, p: np.cos(p * x) / 2, 1, (PARAMETER,), 1e-14)]
)
def fixed_point(func: Function, x0: Array, args: Any = (), *more: Any, **options: Any) -> Array:
    found = held(optimize.fixed_point, func, x0, args, *more, **options)
    return as_root(lambda x: as_array(func(x, *args)) - x, found)


@composite(optimize.root, examples=[example(cubic, [1, 1], (PARAMETERS,), tol=1e-12)])
def root(
    fun: Function, x0: Array, args: Any = (), method: str = "hybr", jac: Any = None, **options: Any
) -> Any:
    result = held(optimize.root, fun, x0, args, method, jac, **options)
    if np.size(result["fun"]) != np.size(result["x"]):
        unsupported("scipy.optimize.root with more equations than unknowns")
    result["x"] = as_root(first_result(fun, args, jac is True), result["x"])
    return with_estimates(result, result["x"])


@composite(
    optimize.root_scalar, examples=[example(cubic, (PARAMETER,), bracket=(0, 2), xtol=1e-15)]
)
def root_scalar(f: Function, args: Any = (), **options: Any) -> Any:
    result = held(optimize.root_scalar, f, args, **options)
    several = options.get("fprime") is True or options.get("fprime2") is True
    result["root"] = as_root(first_result(f, args, several), result["root"])
    return result


def _register_nonlinear(solver: Function) -> None:
    @composite(solver, examples=[example(lambda x: cubic(x, 1.5), PARAMETERS, f_tol=1e-13)])
    def definition(F: Function, xin: Array, *args: Any, **options: Any) -> Array:
        return as_root(F, held(solver, F, xin, *args, **options))


for each in optimize.newton_krylov, optimize.broyden1, optimize.broyden2, optimize.anderson:
    _register_nonlinear(each)
