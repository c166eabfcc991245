"""`scipy.sparse.linalg`: iterative solvers, differentiated through the equation that they solve.

Their iterations will not do: from a lucky start they stop before the derivative has converged.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from s2sad.rules.common import (
    Array,
    Option,
    as_array,
    conj,
    flattened,
    held,
    refuse,
    unsupported,
)
from s2sad.rules.registry import Function, composite, example
from s2sad.rules.samples import real, signed, well_conditioned
from s2sad.rules.scipy.implicit import estimate, on_solution, pullback_of
from s2sad.rules.scipy.slopes import Slopes, conjugate_gradients
from s2sad.rules.sensitivity import varies


def _times(a: Any, x: Array) -> Array:
    is_matrix = sparse.issparse(a) or isinstance(a, np.ndarray)
    return flattened(as_array(a @ x if is_matrix else a.matvec(x)))


def _slopes(a: Any, x: Array, krylov: Any) -> Slopes:
    """They must not change when the caller's matrix does. Only `cg` has a `krylov`."""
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
        return on_solution(lambda x: _times(A, x) - flattened(b), x, slopes), info


for each in linalg.cg, linalg.minres:
    _register_solver(each, np.diag([1.0, 2, 3]))
for name in "bicg", "bicgstab", "cgs", "gmres", "lgmres", "gcrotmk", "qmr", "tfqmr":
    _register_solver(getattr(linalg, name), real(well_conditioned(3, 3)))


def _normal_slopes(a: Any, x: Array, damp: float) -> Slopes:
    matrix = a.copy()

    def product(v: Array) -> Array:
        return flattened(matrix.conj().T @ (matrix @ v)) + damp**2 * v

    return Slopes(len(x), x.dtype, product, product, conjugate_gradients)


def _register_least_squares(solver: Function) -> None:
    @composite(solver, examples=[(np.vander(np.arange(4.0), 2), np.cos(np.arange(4)), 1)])
    def definition(A: Any, b: Array, damp: Array = 0.0, *more: Option, **options: Option) -> Any:
        is_matrix = sparse.issparse(A) or type(A) is np.ndarray
        if not is_matrix or ((damp or varies(damp)) and options.get("x0") is not None):
            unsupported("a least-squares solve with an operator, or damped towards a start")
        x, stop, *rest = held(solver, A, b, damp, *more, **options)
        _require_converged(stop in (0, 1, 2, 4, 5))

        def equations(x: Array) -> Array:
            return conj(conj(A @ x - flattened(b)) @ A) + damp**2 * x

        x = on_solution(equations, x, held(_normal_slopes, A, x, float(damp)))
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
