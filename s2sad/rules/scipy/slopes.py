"""Solves with the Jacobian of some equations, which is known through its products with vectors."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import linalg as sparse_linalg

from s2sad.rules.common import Array, refuse
from s2sad.rules.registry import linear
from s2sad.rules.samples import real, signed
from s2sad.support.properties import cached_property
from s2sad.support.sparsity import sparse_matrix

Product = Callable[[Array], Array]
SMALL = 48  # unknowns, up to which a Jacobian is written out; also the entries of a sparse row
TOLERANCE = 1e-11


def _gmres(matrix: Any, b: Array) -> Array:
    restart = min(len(b), 100)
    return sparse_linalg.gmres(
        matrix, b, rtol=TOLERANCE, restart=restart, maxiter=len(b) // restart
    )[0]


def conjugate_gradients(matrix: Any, b: Array, preconditioner: Any = None) -> Array:
    return sparse_linalg.cg(matrix, b, rtol=TOLERANCE, M=preconditioner)[0]


class Slopes:
    """A square Jacobian as a linear operator, which can be solved with.

    `pull` multiplies by the conjugate transpose of a square matrix, and `push` by the matrix. A
    small or sparse matrix is factorised. A large dense one would cost a product for each unknown,
    so a Krylov method is tried first, if there is the product that it needs.
    """

    def __init__(
        self, size: int, dtype: Any, pull: Product, push: Product | None = None, krylov: Any = None
    ) -> None:
        self._size, self._dtype = size, np.result_type(dtype, float)
        self._products = {True: pull, False: push}
        self._krylov = krylov or (None if size <= SMALL or self._is_sparse() else _gmres)

    def _is_sparse(self) -> bool:
        rows = (self._pull(np.eye(1, self._size, k * self._size // 3)[0]) for k in (1, 2))
        return all(np.count_nonzero(row) <= SMALL for row in rows)

    def _pull(self, vector: Array) -> Array:
        return self._products[True](np.astype(vector, self._dtype))  # type: ignore[misc]

    @cached_property
    def _adjoint(self) -> Any:
        def pull_each(vectors: Array) -> Array:
            return np.array([self._pull(vector) for vector in vectors], self._dtype)

        if self._size <= SMALL or self._dtype.kind == "c" or not self._is_sparse():
            return pull_each(np.eye(self._size)).T
        shape = self._size, self._size
        return sparse_matrix(shape, pull_each, None, None, float(np.finfo(float).eps))[0].tocsc()

    @cached_property
    def _direct(self) -> Callable[[Array, bool], Array]:
        if not sparse.issparse(self._adjoint):
            with warnings.catch_warnings(action="ignore", category=linalg.LinAlgWarning):
                lu = linalg.lu_factor(self._adjoint, check_finite=False)
            return lambda b, adjoint: linalg.lu_solve(
                lu, b, 0 if adjoint else 2, check_finite=False
            )
        try:
            factors = sparse_linalg.splu(self._adjoint)
        except RuntimeError:  # it is singular
            return lambda b, adjoint: b * np.nan
        return lambda b, adjoint: factors.solve(b, "N" if adjoint else "H")

    def attempt(self, b: Array, adjoint: bool) -> Array | None:
        """Solve with the matrix or its conjugate transpose. Return None if there is no solution."""
        b, product = np.astype(b, self._dtype), self._products[adjoint]
        if not np.any(b) or not np.all(np.isfinite(b)):
            return b * (np.nan if np.any(b) else 1)
        with np.errstate(all="ignore"):
            if self._krylov and product:
                shape = self._size, self._size
                x = self._krylov(sparse_linalg.LinearOperator(shape, product, dtype=b.dtype), b)
                if np.linalg.norm(product(x) - b) <= 1e3 * TOLERANCE * np.linalg.norm(b):
                    return x
                self._krylov = None
            x = self._direct(b, adjoint)
            image = self._adjoint @ x if adjoint else np.conj(np.conj(x) @ self._adjoint)
            return x if np.linalg.norm(image - b) <= 1e-3 * np.linalg.norm(b) else None

    def length_of_solution(self, b: Array) -> float:
        """Return the norm of the solution with the matrix.

        Where only the transpose is cheap, estimate it from two random components.
        """
        if self._krylov and not self._products[False]:
            probes = np.random.default_rng(0).normal(size=(2, self._size))
            rows = [self.attempt(probe, True) for probe in probes]
            return max(np.inf if row is None else float(abs(np.vdot(row, b))) for row in rows)
        x = self.attempt(b, False)
        return np.inf if x is None else float(np.linalg.norm(x))


def solved(b: Array, slopes: Slopes, adjoint: bool) -> Array:
    x = slopes.attempt(b, adjoint)
    if x is None:
        refuse(
            "cannot differentiate a solution that is not unique",
            "The equations that it satisfies are singular there.",
            "Fix the degrees of freedom that are left, or drop constraints that repeat others.",
        )
    return np.astype(x, b.dtype)


def _of_matrix(a: Array) -> Slopes:
    return Slopes(len(a), a.dtype, a.T.dot)


@linear(
    solved,
    examples=[
        (real(signed(2)), _of_matrix(np.array([[2.0, 1], [0, 3]])), k) for k in (False, True)
    ],
)
def solved_transpose(d: Array, b: Array, slopes: Slopes, adjoint: bool) -> Array:
    return solved(d, slopes, not adjoint)
