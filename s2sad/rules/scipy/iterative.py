"""`scipy.sparse.linalg`: iterative solvers, differentiated through the equation that they solve.

Their iterations will not do: from a lucky start they stop before the derivative has converged.

A singular system has many solutions, and a solver keeps the part of its start that lies in the null
space. So Newton's steps begin at a point with the start's derivatives. They remove all the rest.
"""

from __future__ import annotations

import inspect
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from s2sad.rules.common import (
    Array,
    Option,
    as_array,
    cast,
    conj,
    derivative_order,
    flattened,
    held,
    refuse,
    unsupported,
)
from s2sad.rules.directives import stop_gradient, variation
from s2sad.rules.registry import Function, composite, example
from s2sad.rules.samples import real, signed, well_conditioned
from s2sad.rules.scipy.implicit import estimate, on_solution, pullback_of
from s2sad.rules.scipy.slopes import Slopes, conjugate_gradients, solved
from s2sad.rules.sensitivity import varies


def _times(a: Any, x: Array) -> Array:
    is_matrix = sparse.issparse(a) or isinstance(a, np.ndarray)
    return flattened(as_array(a @ x if is_matrix else a.matvec(x)))


def _slopes(a: Any, x: Array, krylov: Any) -> Slopes:
    """Return the Jacobian of a linear system: a copy, since the caller's matrix may change."""
    if sparse.issparse(a) or isinstance(a, np.ndarray):
        matrix = sparse.csr_array(a, copy=True) if sparse.issparse(a) else np.array(a)
        return Slopes(len(x), x.dtype, matrix.conj().T.dot, matrix.dot, krylov)
    pull = pullback_of(partial(_times, a), x)
    return Slopes(len(x), x.dtype, pull, pull if krylov else None, krylov)


def _require_converged(has_converged: bool) -> None:
    if not has_converged:
        refuse(
            "cannot differentiate a solve that did not converge",
            "The solver stopped before it had reached its tolerance.",
            "Give it a preconditioner, a looser tolerance or more iterations.",
        )


def _started_at(x: Array, start: Array) -> Array:
    """Return a solution with the derivatives of the solver's start."""
    return x + cast(variation(flattened(start)), x.dtype) if varies(start) else x


def _register_solver(solver: Function, sample: Any) -> None:
    @composite(solver, examples=[example(sample, real(signed(3)), rtol=1e-14)])
    def definition(A: Any, b: Array, x0: Array = None, **options: Option) -> tuple[Array, int]:
        if options.get("shift") or varies(options.get("shift")):
            unsupported("scipy.sparse.linalg.minres with a shift")
        x, info = held(solver, A, b, x0, **options)
        _require_converged(info == 0)
        is_symmetric = solver in (linalg.cg, linalg.minres)
        krylov = (
            partial(conjugate_gradients, preconditioner=options.get("M")) if is_symmetric else None
        )
        slopes = held(_slopes, A, x, krylov)
        return on_solution(lambda x: _times(A, x) - flattened(b), _started_at(x, x0), slopes), info


for each in linalg.cg, linalg.minres:
    _register_solver(each, np.diag([1.0, 2, 3]))
for name in "bicg", "bicgstab", "cgs", "gmres", "lgmres", "gcrotmk", "qmr", "tfqmr":
    _register_solver(getattr(linalg, name), real(well_conditioned(3, 3)))


def _normal_slopes(a: Any, x: Array, damp: float) -> Slopes:
    matrix = a.copy()

    def product(v: Array) -> Array:
        return flattened(matrix.conj().T @ (matrix @ v)) + damp**2 * v

    return Slopes(len(x), x.dtype, product, product, conjugate_gradients)


def _has_null_space(normal: Slopes, a: Any, x: Array) -> bool:
    """Tell whether the normal equations fail to give a random vector back from its image."""
    probe = np.random.default_rng(0).normal(size=len(x))
    found = normal.attempt(flattened(a.conj().T @ (a @ probe)), False)
    return found is None or bool(np.max(np.abs(found - probe), initial=0) > 1e-5)


def _in_row_space(a: Any, x: Array, start: Array, normal: Slopes) -> Array:
    """Return zeros with which the shortest step from the start stays in the row space of `a`."""
    if derivative_order() > 1:
        unsupported("a second derivative of a least-squares solve by a matrix of deficient rank")
    step = x if start is None else x - flattened(stop_gradient(start))
    weights = stop_gradient(a @ solved(step, normal, False))
    return cast(variation(conj(conj(weights) @ a)), x.dtype)


def _register_least_squares(solver: Function) -> None:
    later = list(inspect.signature(solver).parameters)[3:]

    @composite(solver, examples=[(np.vander(np.arange(4.0), 2), np.cos(np.arange(4)), 1)])
    def definition(A: Any, b: Array, damp: Array = 0.0, *more: Option, **options: Option) -> Any:
        is_matrix = sparse.issparse(A) or type(A) is np.ndarray
        start = {**dict(zip(later, more)), **options}.get("x0")
        if not is_matrix or ((damp or varies(damp)) and start is not None):
            unsupported("a least-squares solve with an operator, or damped towards a start")
        x, stop, *rest = held(solver, A, b, damp, *more, **options)
        _require_converged(stop in (0, 1, 2, 4, 5))

        def equations(x: Array) -> Array:
            return conj(conj(A @ x - flattened(b)) @ A) + damp**2 * x

        normal = held(_normal_slopes, A, x, float(damp))
        if not damp and varies(A) and held(_has_null_space, normal, A, x):
            x = x + _in_row_space(A, x, start, normal)
        x = on_solution(equations, _started_at(x, start), normal)
        return x, stop, rest[0], *[estimate(as_array(part), x)[()] for part in rest[1:]]


_register_least_squares(linalg.lsqr)
_register_least_squares(linalg.lsmr)


@composite(
    linalg.spsolve_triangular,
    examples=[(sparse.csr_array([[2.0, 1], [0, 3]]), signed(2), False)],
)
def spsolve_triangular(
    A: Any, b: Array, lower: bool = True, *, unit_diagonal: bool = False, **options: Option
) -> Array:
    x = held(linalg.spsolve_triangular, A, b, lower, unit_diagonal=unit_diagonal)
    offset = int(unit_diagonal)
    triangle = sparse.tril(A, -offset, "csc") if lower else sparse.triu(A, offset, "csc")
    if unit_diagonal:
        triangle = triangle + sparse.eye_array(len(x), format="csc")
    return np.astype(np.reshape(linalg.spsolve(triangle, as_array(b)), x.shape), x.dtype)
