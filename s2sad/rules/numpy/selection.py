"""Taking, choosing and sorting elements; diagonals and triangles."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from s2sad.rules.common import (
    Array,
    Axes,
    Option,
    along,
    as_array,
    as_operand,
    axis_index,
    flattened,
    held,
    is_integral,
    lying_along,
)
from s2sad.rules.numpy.constants import members
from s2sad.rules.numpy.reductions import delivered
from s2sad.rules.numpy.shapes import diagonal_index
from s2sad.rules.registry import composite, constant, example
from s2sad.rules.samples import MASK, real, signed

MATRIX = signed(3, 4)


def bounded(indices: Any, length: int, mode: str) -> Array:
    """Apply the `mode` of `take`, `put` and `choose`."""
    indices = as_operand(indices)
    is_mask = np.result_type(indices).kind == "b"
    if is_mask or (np.ndim(indices) > 0 and not is_integral(indices) and np.size(indices) == 0):
        indices = np.asarray(indices, np.intp)
    if mode == "wrap":
        return indices % length
    if mode == "clip":
        return np.clip(indices, 0, length - 1)
    if mode != "raise":
        raise ValueError("mode must be one of 'clip', 'raise' or 'wrap'")
    return indices


@composite(
    np.take,
    examples=[
        (MATRIX, [[0, -1], [0, 2]], 1),
        (MATRIX, 1, -2),
        (MATRIX, 7),
        example(MATRIX, [-1, 15], mode="wrap"),
        example(MATRIX, [-1, 15], mode="clip"),
    ],
)
def take(
    a: Array, indices: Any, axis: Axes = None, out: Array = None, mode: Option = "raise"
) -> Array:
    a, axis = flattened(a) if axis is None else as_array(a), axis or 0
    taken = a[along(a, axis, bounded(indices, a.shape[axis], mode))]
    return delivered(taken.copy() if np.ndim(indices) == 0 and a.ndim > 1 else taken, out)


def crossing(a: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    """Return the subscript that takes `indices` along one axis, and everything along the others."""
    if indices.ndim != a.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    axis = axis_index(axis, a.ndim)
    lines = [lying_along(np.arange(a.shape[k]), k, a.ndim) for k in range(a.ndim)]
    return (*lines[:axis], indices, *lines[axis + 1 :])


@composite(np.take_along_axis, examples=[(MATRIX, np.array([[2, 0, 2, 1]]), 0)])
def take_along_axis(arr: Array, indices: Array, axis: Axes = -1) -> Array:
    return flattened(arr)[indices] if axis is None else arr[crossing(arr, indices, axis)]


@composite(np.compress, examples=[([True, False, True], MATRIX, 1), ([0, 2], MATRIX)])
def compress(condition: Array, a: Array, axis: Axes = None) -> Array:
    (chosen,) = np.nonzero(condition)
    return np.take(a, chosen, axis)


@composite(np.extract, examples=[(MASK, MATRIX)])
def extract(condition: Array, arr: Array) -> Array:
    return np.take(arr, np.flatnonzero(condition))


@composite(np.choose, examples=[([0, 2, 1, 0], [signed(4), signed(2, 1), signed()])])
def choose(a: Array, choices: Sequence[Array], out: Array = None, mode: Option = "raise") -> Array:
    index = bounded(a, len(choices), mode)
    if np.any((index < 0) | (index >= len(choices))):
        raise ValueError("invalid entry in choice array")
    chosen = np.select([index == k for k in range(len(choices))], list(choices))
    return delivered(chosen[()] if chosen.ndim == 0 else chosen, out)


@composite(np.select, examples=[([MASK[0], MASK], [MATRIX, signed(4)], signed())])
def select(condlist: Sequence[Array], choicelist: Sequence[Array], default: Array = 0) -> Array:
    if len(condlist) != len(choicelist) or len(condlist) == 0:
        raise ValueError("list of cases must be same length as list of conditions, and not empty")
    dtype = np.result_type(*[as_operand(c) for c in choicelist], as_operand(default))
    result = np.asarray(default, dtype)
    for k in range(len(condlist) - 1, -1, -1):
        result = np.where(condlist[k], choicelist[k], result)
    return result


@composite(np.piecewise, examples=[(MATRIX, [MASK], [np.sin, signed()])])
def piecewise(
    x: Array, condlist: Any, funclist: Sequence[Any], *args: Any, **options: Any
) -> Array:
    x = as_array(x)
    single = np.ndim(condlist) == 0 or (x.ndim > 0 and np.ndim(condlist[0]) == 0)
    conditions = [np.asarray(c, bool) for c in ([condlist] if single else condlist)]
    if len(funclist) == len(conditions) + 1:
        conditions.append(np.logical_not(np.any(conditions, axis=0)))
    if len(funclist) != len(conditions):
        raise ValueError("expected one function for each condition, and perhaps a default")
    y = np.zeros_like(x)
    for condition, piece in zip(conditions, funclist):
        if not callable(piece):
            y[condition] = piece
        elif np.any(condition):
            y[condition] = piece(x[condition], *args, **options)
    return y


@composite(np.diag, examples=[(signed(3),), (signed(3), -1), (MATRIX,), (MATRIX, 2)])
def diag(v: Array, k: int = 0) -> Array:
    v = as_array(v)
    if v.ndim == 2:
        return np.diagonal(v) if k == 0 else np.diagonal(v, k)
    if v.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    n = len(v) if k == 0 else len(v) + abs(k)
    matrix = np.zeros((n, n), v.dtype)
    matrix[diagonal_index(np.arange(len(v)), k, 2)] = v
    return matrix


@composite(np.diagflat, examples=[(signed(2, 2), 1)])
def diagflat(v: Array, k: int = 0) -> Array:
    return np.diag(flattened(v), k)


def _offsets(m: Array) -> Array:
    """Return the diagonal that each entry lies on."""
    return np.arange(m.shape[-1]) - np.arange(m.shape[-min(m.ndim, 2)])[:, None]


TRIANGLES = [(signed(2, 3, 4), -1), (signed(3),)]


@composite(np.tril, examples=TRIANGLES)
def tril(m: Array, k: int = 0) -> Array:
    m = as_array(m)
    return np.where(_offsets(m) <= k, m, False if m.dtype == bool else 0)


@composite(np.triu, examples=TRIANGLES)
def triu(m: Array, k: int = 0) -> Array:
    m = as_array(m)
    return np.where(_offsets(m) >= k, m, False if m.dtype == bool else 0)


def direction(descending: Option) -> dict[str, Any]:
    """Return the option as a keyword if it has been given, since older NumPy does not take it."""
    return {} if descending is None else {"descending": descending}


@composite(np.sort, examples=[(MATRIX,), (MATRIX, 0, "stable"), (MATRIX, None)])
def sort(
    a: Array,
    axis: Axes = -1,
    kind: Option = None,
    order: Option = None,
    *,
    stable: Option = None,
    descending: Option = None,
) -> Array:
    a, fields = as_array(a), {} if order is None else {"order": order}
    how: Any = (
        {"kind": "stable"} if descending is None else {"stable": True, **direction(descending)}
    )
    return np.take_along_axis(a, np.argsort(a, axis=axis, **how, **fields), axis)


@composite(np.sort_complex, examples=[(signed(4),)])
def sort_complex(a: Array) -> Array:
    return np.astype(np.sort(a), held(np.sort_complex, as_array(a)[..., :1]).dtype)


def _partition_order(a: Array, kth: Option, axis: int, order: Option, **how: Option) -> Array:
    """Find where each element of `np.partition` came from: `argpartition` may order otherwise."""
    ranks = np.argsort(np.argsort(np.partition(a, kth, axis, order=order, **how), axis), axis)
    return np.take_along_axis(np.argsort(a, axis), ranks, axis)


constant(_partition_order, probe=lambda a, kth, axis, order, **how: np.argsort(a, axis))


@composite(np.partition, examples=[(real(signed(2, 9)), 2), (real(MATRIX), [1, -2], None)])
def partition(
    a: Array,
    kth: Option,
    axis: Axes = -1,
    kind: Option = "introselect",
    order: Option = None,
    descending: Option = None,
) -> Array:
    a, axis = flattened(a) if axis is None else as_array(a), -1 if axis is None else axis
    return np.take_along_axis(
        a, _partition_order(a, kth, axis, order, **direction(descending)), axis
    )


def _top_places(a: Array, k: int, axis: int, mode: Option, is_sorted: Option) -> Array:
    """Let NumPy choose, since it does not say which of equal elements it takes."""
    return vars(np)["top_k"](a, k, axis=axis, mode=mode, sorted=is_sorted)[1]


constant(_top_places, probe=lambda a, k, axis, mode, is_sorted: np.argsort(a, axis))


@composite(
    *members(np, "top_k"),
    examples=[(real(MATRIX), 2), example(real(MATRIX), 5, axis=None, mode="smallest")],
)
def top_k(
    a: Array, k: int, /, *, axis: Axes = -1, mode: Option = "largest", sorted: Option = True
) -> tuple[Array, Array]:
    a, axis = flattened(a) if axis is None else as_array(a), -1 if axis is None else axis
    places = _top_places(a, k, axis, mode, sorted)
    return np.take_along_axis(a, places, axis), places
