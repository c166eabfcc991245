"""Solves, inverses, determinants, Cholesky factors and norms."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sad.rules.common import (
    Array,
    Axes,
    Option,
    Pair,
    Reversed,
    as_array,
    as_tuple,
    axis_indices,
    cast,
    conj,
    dagger,
    flattened,
    inexact,
    modulus_power,
    real_part,
    size_of,
    squared_modulus,
    tiny,
    transposed,
)
from s2sad.rules.numpy.reductions import products_of_others, reduce
from s2sad.rules.registry import composite, example, frule, rrule
from s2sad.rules.samples import Sample, masked, positive_definite, signed, well_conditioned
from s2sad.runtime import chain, chain_matmul, unbroadcast

SQUARES = [(well_conditioned(3, 3),), (well_conditioned(2, 3, 3),)]
SINGULAR = masked([[1, 0, 1]] * 3)
BLOCK = 64  # the order up to which a triangular factor is inverted outright


def per_matrix(numbers: Array) -> Array:
    """Shape one number for each matrix of a stack so that it broadcasts with the stack."""
    return numbers if np.ndim(numbers) == 0 else numbers[..., None, None]


def _solve_tangent(a: Array, x: Array, d_a: Array, d_b: Array, vector: bool) -> Array:
    if vector and a.ndim > 2:
        return np.linalg.solve(a, d_b[:, None] - chain_matmul(d_a, x[..., None]))[..., 0]
    return np.linalg.solve(a, d_b - chain_matmul(d_a, x))  # from d_a @ x + a @ d_x = d_b


@frule(np.linalg.solve)
def solve_forward(a: Array, b: Array, d_a: Array, d_b: Array) -> Pair:
    x = np.linalg.solve(a, b)
    return x, _solve_tangent(a, x, d_a, d_b, b.ndim == 1)


@rrule(
    np.linalg.solve,
    probe=lambda a, b: np.linalg.solve(tiny(a), tiny(b)),
    examples=[(*a, b) for a in SQUARES for b in (signed(3), signed(3, 2), signed(4, 1, 3, 2))],
)
def solve_reverse(a: Array, b: Array) -> Reversed:
    a, b = as_array(a), as_array(b)
    x = np.linalg.solve(a, b)

    def pullback(d_x: Array) -> Pair:
        if b.ndim > 1:
            d_b = np.linalg.solve(dagger(a), d_x)
            d_a = chain_matmul(-d_b, dagger(x))
            return (
                (d_a, d_b)
                if x.ndim == 2
                else (unbroadcast(d_a, a.shape), unbroadcast(d_b, b.shape))
            )
        if a.ndim == 2:
            d_b = np.linalg.solve(dagger(a), d_x)
            return chain(-d_b[:, None], conj(x)), d_b
        d_b = np.linalg.solve(dagger(a), d_x[..., None])
        return chain(-d_b, conj(x)[..., None, :]), unbroadcast(d_b[..., 0], b.shape)

    return x, pullback


@frule(np.linalg.inv)
def inv_forward(a: Array, d_a: Array) -> Pair:
    inverse = np.linalg.inv(a)
    return inverse, -chain_matmul(chain_matmul(inverse, d_a), inverse)


@rrule(np.linalg.inv, examples=SQUARES)
def inv_reverse(a: Array) -> Reversed:
    inverse = np.linalg.inv(a)

    def pullback(d: Array) -> tuple[Array]:
        return (-chain_matmul(chain_matmul(dagger(inverse), d), dagger(inverse)),)

    return inverse, pullback


def adjugate(a: Array) -> Array:
    """Return `det(a) * inv(a)`, which exists for a singular matrix too."""
    det = np.linalg.det(a)
    if np.all(det != 0):  # this way keeps the small cofactors of a graded matrix
        scaled = per_matrix(det) * np.linalg.inv(a)
        if np.all(np.isfinite(scaled)):
            return scaled
    u, s, vh = np.linalg.svd(a)
    return per_matrix(np.linalg.det(u @ vh)) * dagger(u * products_of_others(s)[..., None, :] @ vh)


def _adjugate_tangent(a: Array, d_a: Array) -> Array:
    """Return the tangent of the adjugate.

    In the singular bases the matrix is diagonal, and its cofactors are plain products.
    """
    u, s, vh = np.linalg.svd(a)
    same = np.eye(a.shape[-1], dtype=bool)
    pairs = np.where(same, 0, products_of_others(np.where(same, 1, s[..., None, :])))
    change = dagger(u) @ d_a @ dagger(vh)
    core = np.where(same, pairs @ np.linalg.diagonal(change)[..., None], -pairs * change)
    return per_matrix(np.linalg.det(u @ vh)) * (dagger(vh) @ core @ dagger(u))


@frule(adjugate)
def adjugate_forward(a: Array, d_a: Array) -> Pair:
    return adjugate(a), _adjugate_tangent(a, d_a)


@rrule(adjugate, examples=[*SQUARES, (SINGULAR,)])
def adjugate_reverse(a: Array) -> Reversed:
    def pullback(d: Array) -> tuple[Array]:
        return (dagger(_adjugate_tangent(a, dagger(d))),)  # the Hessian of det is symmetric

    return adjugate(a), pullback


def _cofactors(a: Array, det: Array) -> Array:
    """Return the matrix of cofactors, which is the gradient of the determinant.

    Near a singular matrix, the derivative of `det * inv(a)` would be lost to cancellation.
    """
    size = np.abs(det)
    if np.all((size > 0) & (size < np.inf)):
        inverse = np.linalg.inv(a)
        condition = _sum_entries(np.abs(a)) * _sum_entries(np.abs(inverse))
        if np.all(condition < a.shape[-1] ** 3 * np.finfo(a.dtype).eps ** -0.4):
            return transposed(per_matrix(det) * inverse)
    return transposed(adjugate(a))


def _sum_entries(a: Array) -> Array:
    return np.sum(a) if a.ndim == 2 else np.sum(a, axis=(-2, -1))


@frule(np.linalg.det)
def det_forward(a: Array, d_a: Array) -> Pair:
    det = np.linalg.det(a)
    return det, _sum_entries(chain(_cofactors(a, det), d_a))


@rrule(np.linalg.det, examples=[*SQUARES, (SINGULAR,)])
def det_reverse(a: Array) -> Reversed:
    det = np.linalg.det(a)

    def pullback(d: Array) -> tuple[Array]:
        return (chain(conj(_cofactors(a, det)), per_matrix(d)),)

    return det, pullback


def _inverse_or_infinite(a: Array, sign: Array) -> Array:
    if np.all(sign != 0):
        return np.linalg.inv(a)
    singular = per_matrix(sign == 0)
    regular = np.linalg.inv(np.where(singular, np.eye(a.shape[-1], dtype=a.dtype), a))
    return np.where(singular, chain(adjugate(a), np.inf), regular)


@frule(np.linalg.slogdet)
def slogdet_forward(a: Array, d_a: Array) -> tuple[Any, Pair]:
    result = np.linalg.slogdet(a)
    d_log = _sum_entries(chain(transposed(_inverse_or_infinite(a, result[0])), d_a))
    d_sign = 1j * np.imag(d_log) * result[0] if np.iscomplexobj(a) else np.zeros_like(result[0])
    return result, (d_sign, real_part(d_log))


@rrule(np.linalg.slogdet, examples=SQUARES)
def slogdet_reverse(a: Array) -> Reversed:
    result = np.linalg.slogdet(a)

    def pullback(seeds: Pair) -> tuple[Array]:
        d_sign, d_log = seeds  # the logarithm of det is logabsdet + 1j * angle(sign)
        if np.iscomplexobj(a):
            d_log = d_log + 1j * np.imag(np.conj(result[0]) * d_sign)
        return (chain(dagger(_inverse_or_infinite(a, result[0])), per_matrix(d_log)),)

    return result, pullback


def half_lower(a: Array) -> Array:
    """Keep the lower triangle, and half the diagonal."""
    k = np.arange(a.shape[-1])
    return np.where(k[:, None] > k, a, np.where(k[:, None] == k, 0.5 * a, 0))


def from_triangle(a: Array, lower: bool) -> Array:
    """Return the Hermitian matrix that LAPACK sees when it reads one triangle of `a`."""
    half = half_lower(a if lower else dagger(a))
    return half + dagger(half)


def to_triangle(d: Array, lower: bool) -> Array:
    """The transpose of `from_triangle`."""
    half = half_lower(d + dagger(d))
    return half if lower else dagger(half)


@frule(np.linalg.cholesky)
def cholesky_forward(a: Array, d_a: Array, /, *, upper: bool = False) -> Pair:
    factor = np.linalg.cholesky(a, upper=upper)
    low = dagger(factor) if upper else factor
    whitened = np.linalg.solve(low, dagger(np.linalg.solve(low, from_triangle(d_a, not upper))))
    d_low = low @ half_lower(whitened)  # from d_low @ low.T + low @ d_low.T = d_a
    return factor, dagger(d_low) if upper else d_low


def _cholesky_adjoint(low: Array, d_low: Array) -> Array:
    """Reverse the blocked factorisation, last panel first, in about twice its own work.

    A panel's diagonal block is the factor of `a[j:k, j:k] - left @ left.T`, and what lies below
    it is `(a[k:, j:k] - corner @ left.T) @ inv(block).T`.
    """
    d, n = np.tril(d_low), low.shape[-1]
    for j in range((n - 1) // BLOCK * BLOCK, -1, -BLOCK):
        k = min(j + BLOCK, n)
        left, block = low[..., j:k, :j], low[..., j:k, j:k]
        inverse, d_block = np.linalg.inv(block), d[..., j:k, j:k]
        if k < n:
            d_below = d[..., k:, j:k] @ inverse
            d[..., k:, j:k] = d_below
            d[..., k:, :j] -= d_below @ left
            d[..., j:k, :k] -= dagger(d_below) @ low[..., k:, :k]
        inner = dagger(inverse) @ half_lower(dagger(block) @ d_block) @ inverse
        d_square = inner + dagger(inner)
        d[..., j:k, j:k] = half_lower(d_square)
        if j > 0:
            d[..., j:k, :j] -= d_square @ left
    return d


@rrule(
    np.linalg.cholesky,
    examples=[
        (positive_definite(3, 3),),
        (positive_definite(2 * BLOCK + 3, 2 * BLOCK + 3),),
        example(positive_definite(2, 3, 3), upper=True),
    ],
)
def cholesky_reverse(a: Array, /, *, upper: bool = False) -> Reversed:
    factor = np.linalg.cholesky(a, upper=True) if upper else np.linalg.cholesky(a)

    def pullback(d: Array) -> tuple[Array]:
        if upper:
            return (dagger(_cholesky_adjoint(dagger(factor), dagger(d))),)
        return (_cholesky_adjoint(factor, d),)

    return factor, pullback


def _vector_norm(x: Array, ord: Any, axis: Axes, keepdims: bool) -> Array:
    is_fixed = isinstance(ord, (int, np.integer))  # an order that is a float may be differentiated
    if ord is None or (is_fixed and ord == 2):
        # At the origin the root's infinite slope meets the zero slopes of the squares.
        return np.sqrt(reduce(np.sum, squared_modulus(x), axis, keepdims))
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order '{ord}' for vectors")
    if ord == np.inf:
        return reduce(np.max, np.abs(x), axis, keepdims)
    if ord == -np.inf:
        return reduce(np.min, np.abs(x), axis, keepdims)
    if ord == 0:
        return reduce(np.sum, x != 0, axis, keepdims, np.result_type(real_part(x)))
    if is_fixed and ord == 1:
        return reduce(np.sum, np.abs(x), axis, keepdims)
    total = reduce(np.sum, modulus_power(x, ord), axis, keepdims)
    return cast(total ** (1 / ord), np.result_type(real_part(x)))


def _matrix_norm(x: Array, ord: Any, axes: tuple[int, ...]) -> Array:
    if ord is None or ord in ("fro", "f"):
        return _vector_norm(x, None, axes, False)
    x = np.moveaxis(x, axes, (-2, -1))
    if ord == "nuc":
        return np.sum(np.linalg.svdvals(x), axis=-1)
    if ord in (2, -2):
        sizes = np.linalg.svdvals(x)
    elif ord in (1, -1, np.inf, -np.inf):
        sizes = np.sum(np.abs(x), axis=-2 if abs(ord) == 1 else -1)
    else:
        raise ValueError("Invalid norm order for matrices.")
    return np.max(sizes, axis=-1) if ord > 0 else np.min(sizes, axis=-1)


@composite(
    np.linalg.norm,
    examples=[
        *[(signed(4), ord) for ord in (None, 0, 1, 3, -1, np.inf, -np.inf)],
        *[(signed(3, 4), ord) for ord in (None, "fro", "nuc", 1, -1, 2, -2, np.inf)],
        (signed(2, 3, 4), None, -2, True),
        (signed(2, 3, 4), 1, (2, 0), True),
    ],
)
def norm(x: Array, ord: Option = None, axis: Axes = None, keepdims: bool = False) -> Array:
    x = inexact(as_array(x))
    axes = axis_indices(axis, np.ndim(x))
    if len(axes) == 1 or (axis is None and ord is None):
        return _vector_norm(x, ord, axis, keepdims)
    if len(axes) != 2:
        raise ValueError("Improper number of dimensions to norm.")
    result = _matrix_norm(x, ord, axes)
    return np.expand_dims(result, axes) if keepdims else result


@composite(np.linalg.vector_norm, examples=[example(signed(2, 3, 2), axis=(0, 2), ord=3)])
def vector_norm(
    x: Array, /, *, axis: Axes = None, keepdims: bool = False, ord: Option = 2
) -> Array:
    return _vector_norm(inexact(as_array(x)), ord, axis, keepdims)


@composite(np.linalg.matrix_norm, examples=[example(signed(2, 3, 2), ord=1)])
def matrix_norm(x: Array, /, *, keepdims: bool = False, ord: Option = "fro") -> Array:
    return np.linalg.norm(x, ord, (-2, -1), keepdims)


_COND_STAYS_COMPLEX = np.iscomplexobj(np.linalg.cond([[1j]], 1))  # in older versions of NumPy


@composite(np.linalg.cond, examples=[(*SQUARES[0], p) for p in (None, -2, "fro", 1)])
def cond(x: Array, p: Option = None) -> Array:
    if p is None or p in (2, -2):
        s = np.linalg.svdvals(x)
        return s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    ratio = np.linalg.norm(x, p, (-2, -1)) * np.linalg.norm(np.linalg.inv(x), p, (-2, -1))
    return ratio + 0j if _COND_STAYS_COMPLEX and np.iscomplexobj(x) else ratio


@composite(np.linalg.matrix_power, examples=[(*SQUARES[1], n) for n in (0, 1, 5, -2)])
def matrix_power(a: Array, n: int) -> Array:
    a = as_array(a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    if n == 1:
        return a
    square = np.linalg.inv(a) if n < 0 else a
    result = np.zeros_like(square) + np.eye(a.shape[-1], dtype=square.dtype)
    remaining = abs(n)
    while remaining > 0:
        if remaining % 2:
            result = result @ square
        remaining //= 2
        if remaining > 0:
            square = square @ square
    return result


TENSOR = Sample((4, 4), finish=lambda a: (a + 6 * np.eye(4)).reshape(2, 2, 4))


@composite(np.linalg.tensorsolve, examples=[(TENSOR, signed(2, 2)), (TENSOR, signed(4), (0, 1))])
def tensorsolve(a: Array, b: Array, axes: Axes = None) -> Array:
    if axes is not None:
        a = np.moveaxis(a, axes, tuple(range(-len(as_tuple(axes)), 0)))
    x = np.linalg.solve(np.reshape(a, (np.size(b), -1)), flattened(b))
    return np.reshape(x, np.shape(a)[np.ndim(b) :])


@composite(np.linalg.tensorinv, examples=[(TENSOR,)])
def tensorinv(a: Array, ind: int = 2) -> Array:
    shape = np.shape(a)
    inverse = np.linalg.inv(np.reshape(a, (size_of(shape[ind:]), -1)))
    return np.reshape(inverse, (*shape[ind:], *shape[:ind]))
