"""Matrix products and contractions. All but `matmul` are defined through it or elementwise."""

from __future__ import annotations

import operator
from collections.abc import Sequence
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
    is_integral,
    refuse,
    size_of,
    with_rank,
)
from s2sad.rules.numpy.constants import members
from s2sad.rules.numpy.reductions import delivered, reduce
from s2sad.rules.registry import Function, composite, example, frule, rrule
from s2sad.rules.samples import signed
from s2sad.runtime import chain, chain_matmul, unbroadcast

SHAPES = [(3,), (3, 3), (2, 3, 3)]
EVERY_RANK = [(signed(*a), signed(*b)) for a in SHAPES for b in SHAPES]


def _rows(a: Array) -> Array:
    """Stack the rows of all the matrices, so that one product sums over the batch."""
    return a if a.ndim == 2 else np.reshape(a, (size_of(a.shape[:-1]), a.shape[-1]))


def _left_adjoint(d: Array, a: Array, b: Array) -> Array:
    if b.ndim == 1:
        return chain(d if a.ndim == 1 else d[..., None], conj(b))
    if b.ndim == 2:
        return chain_matmul(conj(b), d) if a.ndim == 1 else chain_matmul(d, dagger(b))
    if a.ndim == 1:
        return unbroadcast(chain_matmul(conj(b), d[..., None])[..., 0], a.shape)
    if a.ndim == 2:
        return chain_matmul(dagger(_rows(dagger(d))), _rows(dagger(b)))
    return unbroadcast(chain_matmul(d, dagger(b)), a.shape)


def _right_adjoint(d: Array, a: Array, b: Array) -> Array:
    if a.ndim == 1:
        if b.ndim == 1:
            return chain(d, conj(a))
        return chain(conj(a)[:, None], d if b.ndim == 2 else d[..., None, :])
    if b.ndim == 1:
        return chain_matmul(flattened(d), conj(_rows(a)))
    if b.ndim == 2:
        return chain_matmul(dagger(_rows(a)), _rows(d))
    return unbroadcast(chain_matmul(dagger(a), d), b.shape)


def _register_matmul(matmul: Function) -> None:
    @frule(matmul)
    def forward(a: Array, b: Array, d_a: Array, d_b: Array, /) -> Pair:
        return matmul(a, b), chain_matmul(d_a, b) + chain_matmul(a, d_b)

    @rrule(matmul, examples=[*EVERY_RANK, (signed(2, 1, 2, 3), signed(3, 3, 2))])
    def reverse(a: Array, b: Array, /) -> Reversed:
        def pullback(d: Array) -> Pair:
            return _left_adjoint(d, a, b), _right_adjoint(d, a, b)

        return matmul(a, b), pullback


_register_matmul(operator.matmul)
_register_matmul(chain_matmul)


def _with_core_axes(product: Function, ranks: Function) -> Function:
    """Return a generalised ufunc with its options. `ranks(a, b)` counts the core axes of the
    operands and of the result, which `product` has last.
    """

    def definition(
        a: Array,
        b: Array,
        /,
        out: Array = None,
        *,
        axes: Axes = None,
        axis: Axes = None,
        keepdims: bool = False,
        dtype: Option = None,
    ) -> Array:
        a, b = cast(as_array(a), dtype), cast(as_array(b), dtype)
        counts = ranks(a, b)
        if counts != (1, 1, 0) and (keepdims or axis is not None):
            raise TypeError("axis and keepdims need one shared core dimension")
        last = [tuple(range(-count, 0)) for count in (*counts[:2], 1 if keepdims else counts[2])]
        if axes is not None:
            places = [*[as_tuple(each) for each in axes], last[2]]
        else:
            places = last if axis is None else [(axis,), (axis,), (axis,) if keepdims else ()]
        result = product(np.moveaxis(a, places[0], last[0]), np.moveaxis(b, places[1], last[1]))
        if keepdims:
            result = np.expand_dims(result, -1)
        return delivered(np.moveaxis(result, last[2], places[2]) if last[2] else result, out)

    return definition


def _matmul_ranks(a: Array, b: Array) -> tuple[int, int, int]:
    left, right = min(a.ndim, 2), min(b.ndim, 2)
    return left, right, left + right - 2


@composite(
    np.matmul,
    otherwise=_with_core_axes(operator.matmul, _matmul_ranks),
    examples=[
        *EVERY_RANK[:2],
        example(signed(2, 3, 4), signed(2, 4, 3), axes=[(0, 1), (2, 0), (1, 0)]),
        example(signed(3, 2, 4), signed(3), axes=[(1, 0), 0, 0]),
    ],
)
@composite(np.linalg.matmul, examples=EVERY_RANK[:2])
def matmul(a: Array, b: Array, /, out: Array = None) -> Array:
    return delivered(as_array(a) @ as_array(b), out)


@composite(np.dot, examples=[*EVERY_RANK, (signed(), signed(2, 3))])
def dot(a: Array, b: Array, out: Array = None) -> Array:
    a, b = as_array(a), as_array(b)
    if a.ndim == 0 or b.ndim == 0:
        return delivered(a * b, out)
    return delivered(a @ b if a.ndim == 1 or b.ndim <= 2 else np.tensordot(a, b, (-1, -2)), out)


@composite(np.vdot, examples=[(signed(2, 3), signed(6))])
def vdot(a: Array, b: Array, /) -> Array:
    return conj(flattened(a)) @ flattened(b)


@composite(np.inner, examples=[*EVERY_RANK, (signed(), signed(3))])
def inner(a: Array, b: Array, /) -> Array:
    return np.dot(a, b if np.ndim(a) == 0 or np.ndim(b) < 2 else np.swapaxes(b, -1, -2))


@composite(np.outer, np.linalg.outer, examples=[(signed(2), signed(3))])
def outer(a: Array, b: Array, out: Array = None) -> Array:
    return delivered(flattened(a)[:, None] * flattened(b), out)


@composite(
    np.vecdot,
    otherwise=_with_core_axes(np.vecdot, lambda a, b: (1, 1, 0)),
    examples=[
        example(signed(3, 2), signed(3, 1), axis=0),
        example(signed(3, 2), signed(3, 1), axis=0, keepdims=True),
        example(signed(3, 2), signed(2, 3), axes=[0, 1]),
    ],
)
@composite(np.linalg.vecdot, examples=[example(signed(3, 2), signed(3, 1), axis=0)])
def vecdot(a: Array, b: Array, /, *, axis: int = -1) -> Array:
    a, b = np.moveaxis(a, axis, -1), np.moveaxis(b, axis, -1)
    if a.shape[-1] != b.shape[-1]:
        raise ValueError("vecdot: the vectors differ in length")
    products = conj(a) * b
    return reduce(np.sum, products, -1, False, products.dtype if is_integral(products) else None)


@composite(
    *members(np, "matvec"),
    otherwise=_with_core_axes(np.matvec, lambda a, v: (2, 1, 1)),
    examples=[
        (signed(2, 2, 3), signed(2, 3)),
        example(signed(3, 2, 4), signed(3, 4), axes=[(1, 0), 0, 0]),
    ],
)
def matvec(a: Array, v: Array, /) -> Array:
    return (as_array(a) @ as_array(v)[..., None])[..., 0]


@composite(
    *members(np, "vecmat"),
    otherwise=_with_core_axes(np.vecmat, lambda v, a: (1, 2, 1)),
    examples=[
        (signed(2, 2), signed(2, 2, 3)),
        example(signed(3, 4), signed(3, 2, 4), axes=[0, (0, 1), 0]),
    ],
)
def vecmat(v: Array, a: Array, /) -> Array:
    return (conj(as_array(v))[..., None, :] @ as_array(a))[..., 0, :]


@composite(
    np.tensordot,
    examples=[
        (signed(2, 3, 4), signed(3, 4, 2)),
        (signed(2), signed(3), 0),
        (signed(2, 3, 4), signed(4, 2, 2), ([-1, 0], [0, 2])),
        (signed(3), signed(3), 1),
    ],
)
@composite(np.linalg.tensordot, examples=[example(signed(2, 3), signed(3), axes=1)])
def tensordot(a: Array, b: Array, axes: Axes = 2) -> Array:
    a, b = as_array(a), as_array(b)
    if not isinstance(axes, (list, tuple)):
        axes = tuple(range(-axes, 0)), tuple(range(axes))
    of_a, of_b = axis_indices(axes[0], a.ndim), axis_indices(axes[1], b.ndim)
    if len(of_a) != len(of_b):
        raise ValueError("shape-mismatch for sum")
    for i, j in zip(of_a, of_b):
        if a.shape[i] != b.shape[j]:
            raise ValueError("shape-mismatch for sum")
    rows = [k for k in range(a.ndim) if k not in of_a]
    columns = [k for k in range(b.ndim) if k not in of_b]
    product = grouped(a, rows, of_a) @ grouped(b, of_b, columns)
    return np.reshape(product, [*[a.shape[k] for k in rows], *[b.shape[k] for k in columns]])


def grouped(a: Array, *groups: Sequence[int]) -> Array:
    """Reorder the axes, and merge each group of them into one."""
    order = [k for group in groups for k in group]
    moved = a if order == list(range(a.ndim)) else np.transpose(a, tuple(order))
    if all(len(group) == 1 for group in groups):
        return moved
    return np.reshape(moved, tuple([size_of([a.shape[k] for k in group]) for group in groups]))


@composite(np.kron, examples=[(signed(2, 3), signed(3, 2)), (signed(2), signed(2, 3))])
def kron(a: Array, b: Array) -> Array:
    n = max(np.ndim(a), np.ndim(b))
    a, b = with_rank(as_array(a), n), with_rank(as_array(b), n)
    product = a[(slice(None), None) * n] * b[(None, slice(None)) * n]
    return np.reshape(product, [i * j for i, j in zip(a.shape, b.shape)]) if n else product


@composite(
    np.cross,
    examples=[
        (signed(3), signed(3)),
        (signed(4, 3), signed(3)),
        (signed(3, 4), signed(3), 0, 0, 0),
    ],
)
def cross(
    a: Array, b: Array, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Axes = None
) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = _vectors_last(a, axisa), _vectors_last(b, axisb)
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        refuse(
            "cannot differentiate np.cross of vectors that do not have three components",
            "NumPy has deprecated it for two.",
            "Write a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0] instead.",
        )
    a0, a1, a2 = [a[k] if a.ndim == 1 else a[..., k] for k in range(3)]
    b0, b1, b2 = [b[k] if b.ndim == 1 else b[..., k] for k in range(3)]
    parts = [a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0]
    return np.array(parts) if a.ndim == b.ndim == 1 else np.stack(parts, axisc)


def _vectors_last(a: Array, axis: int) -> Array:
    return as_array(a) if axis == -1 else np.moveaxis(a, axis, -1)


@composite(np.linalg.cross, examples=[(signed(4, 3), signed(3))])
def cross_along(a: Array, b: Array, /, *, axis: int = -1) -> Array:
    return np.cross(a, b, axis=axis)


def _cheapest_product(matrices: list[Array]) -> Array:
    """Multiply outward from the thinnest dimension, which costs little more than the best order."""
    if len(matrices) == 1:
        return matrices[0]
    inner_sizes = [m.shape[0] for m in matrices[1:]]
    first, last = matrices[0], matrices[-1]
    if last.ndim == 1 or len(matrices) == 2:
        return first @ _cheapest_product(matrices[1:])
    if first.ndim == 1:
        return _cheapest_product(matrices[:-1]) @ last
    thinnest = min(inner_sizes)
    if last.shape[-1] <= min(thinnest, first.shape[0]):
        return first @ _cheapest_product(matrices[1:])
    if first.shape[0] <= thinnest:
        return _cheapest_product(matrices[:-1]) @ last
    cut = 1 + inner_sizes.index(thinnest)
    return _cheapest_product(matrices[:cut]) @ _cheapest_product(matrices[cut:])


@composite(
    np.linalg.multi_dot,
    examples=[
        ([signed(2), signed(2, 3), signed(3, 4), signed(4)],),
        ([signed(3, 2), signed(2, 1), signed(1, 4), signed(4, 3)],),
    ],
)
def multi_dot(arrays: Sequence[Array]) -> Array:
    if len(arrays) < 2:
        raise ValueError("Expecting at least two arrays.")
    return _cheapest_product([as_array(a) for a in arrays])


@composite(np.trace, examples=[(signed(3, 3),), (signed(3, 2, 4), 1, 0, -1)])
def trace(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Option = None) -> Array:
    plain = np.ndim(a) == 2 and (offset, axis1, axis2) == (0, 0, 1)
    entries = np.diagonal(a) if plain else np.diagonal(a, offset, axis1, axis2)
    return reduce(np.sum, entries, None if entries.ndim == 1 else -1, False, dtype)


@composite(np.linalg.trace, examples=[example(signed(2, 3, 3), offset=1)])
def last_trace(x: Array, /, *, offset: int = 0, dtype: Option = None) -> Any:
    return np.trace(x, offset, -2, -1, dtype)
