"""`scipy.linalg.blas` and `lapack`: the commonest routines in real double precision.

Their results are in Fortran's order, and some are left in an argument if that has this layout.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg
from scipy.linalg import blas, lapack

from s2sad.rules.common import Array, Option, flattened, held, unsupported
from s2sad.rules.registry import composite, example
from s2sad.rules.samples import positive_definite, real, signed, well_conditioned
from s2sad.rules.scipy.implicit import estimate

NUMBER, VECTOR, MATRIX = real(signed()), real(signed(3)), real(signed(3, 2))
SQUARE, DEFINITE = real(well_conditioned(3, 3)), real(positive_definite(3, 3))


def _doubles(a: Array) -> Array:
    return np.asarray(a, float)


def _matrix(a: Array, transposed: Option = 0) -> Array:
    """Return a matrix as Fortran sees it: a vector is a column."""
    a = np.reshape(_doubles(a), (len(a), -1))
    return np.transpose(a) if transposed else a


def _left_in(target: Array, result: Array, overwrite: Option) -> Array:
    is_fit = isinstance(target, np.ndarray) and target.dtype == float and target.flags.f_contiguous
    if not (overwrite and is_fit):
        return np.array(result, order="F")
    target[...] = result
    return target


def _triangle_mask(a: Array, lower: Option) -> Array:
    return np.tri(len(a), dtype=bool) if lower else np.transpose(np.tri(len(a), dtype=bool))


@composite(blas.ddot, examples=[(VECTOR, VECTOR)])
def dot(x: Array, y: Array) -> float:
    x = np.ravel(_doubles(x), "F")
    return float(x @ np.ravel(_doubles(y), "F")[: len(x)])


@composite(blas.dnrm2, examples=[(VECTOR,)])
def nrm2(x: Array) -> float:
    return float(linalg.norm(flattened(_doubles(x)), check_finite=False))


@composite(blas.daxpy, examples=[example(VECTOR, VECTOR, a=NUMBER)])
def axpy(x: Array, y: Array, n: Option = None, a: Array = 1.0) -> Array:
    if np.ndim(x) != 1 or np.shape(x) != np.shape(y) or n not in (None, len(x)):
        unsupported("daxpy of anything but two whole vectors")
    return _left_in(y, a * _doubles(x) + _doubles(y), True)


@composite(blas.dscal, examples=[(NUMBER, VECTOR)])
def scal(a: Array, x: Array) -> Array:
    return _left_in(x, a * _doubles(x), True)


def _plus(product: Array, beta: Array, c: Array) -> Array:
    """Return `product + beta * c`. BLAS does not read `c` if `beta` is zero."""
    if c is None:
        return product
    return product + beta * np.where((beta == 0) & ~np.isfinite(c), 0, _doubles(c))


@composite(
    blas.dgemv,
    examples=[example(NUMBER, MATRIX, VECTOR, trans=1), (NUMBER, SQUARE, VECTOR, NUMBER, VECTOR)],
)
def gemv(
    alpha: Array,
    a: Array,
    x: Array,
    beta: Array = 0.0,
    y: Array = None,
    *,
    trans: Option = 0,
    overwrite_y: Option = 0,
) -> Array:
    return _left_in(y, _plus(alpha * (_matrix(a, trans) @ _doubles(x)), beta, y), overwrite_y)


@composite(
    blas.dgemm,
    examples=[
        (NUMBER, SQUARE, MATRIX, NUMBER, MATRIX, 1),
        example(NUMBER, VECTOR, VECTOR, trans_b=1),
    ],
)
def gemm(
    alpha: Array,
    a: Array,
    b: Array,
    beta: Array = 0.0,
    c: Array = None,
    trans_a: Option = 0,
    trans_b: Option = 0,
    overwrite_c: Option = 0,
) -> Array:
    product = alpha * (_matrix(a, trans_a) @ _matrix(b, trans_b))
    return _left_in(c, _plus(product, beta, c), overwrite_c)


@composite(
    blas.dsyrk,
    examples=[(NUMBER, MATRIX, NUMBER, SQUARE), example(NUMBER, MATRIX, trans=1, lower=1)],
)
def syrk(
    alpha: Array,
    a: Array,
    beta: Array = 0.0,
    c: Array = None,
    trans: Option = 0,
    lower: Option = 0,
    overwrite_c: Option = 0,
) -> Array:
    a = _matrix(a, trans)
    whole = _plus(alpha * (a @ np.transpose(a)), beta, c)
    return _left_in(
        c, np.where(_triangle_mask(a, lower), whole, 0.0 if c is None else c), overwrite_c
    )


def _substituted(a: Array, b: Array, lower: Option, trans: Option, unit: Option) -> Array:
    a, b = _doubles(a), _doubles(b)
    return linalg.solve_triangular(a, b, int(trans), bool(lower), bool(unit), check_finite=False)


@composite(blas.dtrsm, examples=[(NUMBER, SQUARE, MATRIX), (NUMBER, SQUARE, SQUARE, 1, 1, 1, 1)])
def trsm(
    alpha: Array,
    a: Array,
    b: Array,
    side: Option = 0,
    lower: Option = 0,
    trans_a: Option = 0,
    diag: Option = 0,
    overwrite_b: Option = 0,
) -> Array:
    if side:
        x = np.transpose(_substituted(a, _matrix(b, True), lower, not trans_a, diag))
    else:
        x = _substituted(a, b, lower, trans_a, diag)
    return _left_in(b, alpha * np.reshape(x, np.shape(b)), overwrite_b)


def _require_success(routine: Any, *args: Any) -> None:
    if held(routine, *args)[-1]:
        unsupported("a routine of LAPACK that has met a singular matrix")


@composite(lapack.dtrtrs, examples=[(SQUARE, MATRIX), (SQUARE, VECTOR, 1, 1, 1)])
def trtrs(
    a: Array,
    b: Array,
    lower: Option = 0,
    trans: Option = 0,
    unitdiag: Option = 0,
    *,
    overwrite_b: Option = 0,
) -> tuple[Array, int]:
    _require_success(lapack.dtrtrs, a, b, lower, trans, unitdiag)
    return _left_in(b, _substituted(a, b, lower, trans, unitdiag), overwrite_b), 0


@composite(lapack.dtrtri, examples=[(SQUARE,), (SQUARE, 1)])
def trtri(c: Array, lower: Option = 0, *, overwrite_c: Option = 0) -> tuple[Array, int]:
    _require_success(lapack.dtrtri, c, lower)
    inverse = _substituted(c, np.eye(len(c)), lower, 0, 0)
    return _left_in(c, np.where(_triangle_mask(c, lower), inverse, c), overwrite_c), 0


@composite(lapack.dpotrf, examples=[(DEFINITE,), (DEFINITE, 1, 0)])
def potrf(
    a: Array, lower: Option = 0, clean: Option = 1, overwrite_a: Option = 0
) -> tuple[Array, int]:
    found, info = held(lapack.dpotrf, a, lower, clean)
    if info:  # callers test for this, and try again with a larger diagonal
        return _left_in(a, estimate(found, a), overwrite_a), info
    factor = np.linalg.cholesky(_doubles(a), upper=not lower)
    return _left_in(
        a, np.where(_triangle_mask(a, lower), factor, 0.0 if clean else a), overwrite_a
    ), 0


def _over_factors(c: Array, b: Array, lower: Option) -> Array:
    return _substituted(c, _substituted(c, b, lower, not lower, 0), lower, lower, 0)


@composite(lapack.dpotrs, examples=[(SQUARE, MATRIX), (SQUARE, VECTOR, 1)])
def potrs(c: Array, b: Array, lower: Option = 0, overwrite_b: Option = 0) -> tuple[Array, int]:
    return _left_in(b, _over_factors(c, b, lower), overwrite_b), 0


@composite(lapack.dpotri, examples=[(SQUARE,), (SQUARE, 1)])
def potri(c: Array, lower: Option = 0, overwrite_c: Option = 0) -> tuple[Array, int]:
    _require_success(lapack.dpotri, c, lower)
    inverse = _over_factors(c, np.eye(len(c)), lower)
    return _left_in(c, np.where(_triangle_mask(c, lower), inverse, c), overwrite_c), 0


@composite(lapack.dgesv, examples=[(SQUARE, VECTOR), (SQUARE, MATRIX)])
def gesv(a: Array, b: Array, overwrite_a: Option = 0, overwrite_b: Option = 0) -> tuple[Any, ...]:
    _require_success(lapack.dgesv, a, b)
    lu, pivots = linalg.lu_factor(_doubles(a))
    x = linalg.lu_solve((lu, pivots), _doubles(b))
    return _left_in(a, lu, overwrite_a), pivots, _left_in(b, x, overwrite_b), 0


@composite(lapack.dgtsv, examples=[([0.5, 0.2], [3, 4, 5], [1, -1], b) for b in (VECTOR, MATRIX)])
def gtsv(dl: Array, d: Array, du: Array, b: Array) -> tuple[Any, ...]:
    _require_success(lapack.dgtsv, dl, d, du, b)
    bands = np.stack((np.append(0.0, du), _doubles(d), np.append(dl, 0.0)))
    x = np.asfortranarray(linalg.solve_banded((1, 1), bands, _doubles(b), check_finite=False))
    return *[estimate(part, bands) for part in held(lapack.dgtsv, dl, d, du, b)[:3]], x, 0


@composite(linalg.matrix_balance, examples=[([[NUMBER, 300], [0.01, NUMBER]],)])
def matrix_balance(
    A: Array, permute: bool = True, scale: bool = True, separate: bool = False
) -> Any:
    """The scales are powers of two, and so constants."""
    a = np.atleast_2d(A)
    scales, order = held(linalg.matrix_balance, a, permute, scale, True)[1]
    found, transform = held(linalg.matrix_balance, a, permute, scale, separate)
    balanced = a[order[:, None], order] * scales / scales[:, None]
    return np.asarray(balanced, found.dtype), transform
