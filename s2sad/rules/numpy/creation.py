"""Arrays made from values: conversions, copies, fills and ranges."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from s2sad.rules.common import (
    Array,
    Option,
    Pair,
    Reversed,
    as_array,
    as_operand,
    cast,
    inexact,
    nested_leaves,
    nested_rank,
    unsupported,
    with_rank,
    with_trailing_axes,
)
from s2sad.rules.registry import Function, composite, example, frule, linear, rrule
from s2sad.rules.samples import positive, real, signed
from s2sad.runtime import chain

VALUES = [(signed(),), (signed(2, 3),), ([signed(2), [signed(), 1]],)]


def _converted(convert: Function) -> Function:
    """Return a probe that does not need the arrays in a nested list to match its length."""

    def probe(a: Any, *args: Option, **keywords: Option) -> Any:
        if isinstance(a, (list, tuple)) and nested_leaves(a):
            a = np.ones((1,) * nested_rank(a), np.result_type(*nested_leaves(a)))
        return convert(a, *args, **keywords)

    return probe


def _array_with_options(
    object: Any,
    dtype: Option = None,
    *,
    copy: Option = True,
    order: Option = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Array:
    if copy:
        a = np.array(object, dtype, order=order)
    else:
        a = np.asarray(object, dtype, order=order, copy=copy)
    return with_rank(a, ndmin)


@linear(
    np.array,
    probe=_converted(np.array),
    otherwise=_array_with_options,
    examples=[*VALUES, (signed(2), complex), example(signed(3), ndmin=2, copy=None)],
)
def array(d: Array, object: Any, dtype: Option = None, *, order: Option = "K") -> Array:
    return d


@linear(np.asarray, np.asanyarray, view=True, probe=_converted(np.asarray), examples=VALUES)
def asarray(
    d: Array, a: Any, dtype: Option = None, order: Option = None, *, copy: Option = None
) -> Array:
    return d


@linear(
    np.ascontiguousarray,
    np.asfortranarray,
    view=True,
    probe=_converted(np.ascontiguousarray),
    examples=VALUES,
)
def contiguous(d: Array, a: Any, dtype: Option = None) -> Array:
    return d[0] if np.ndim(a) == 0 else d


@linear(np.require, view=True, examples=[(signed(2, 3), None, "F")])
def require(d: Array, a: Any, dtype: Option = None, requirements: Option = None) -> Array:
    return d


@composite(np.asarray_chkfinite, examples=VALUES)
def asarray_chkfinite(a: Any, dtype: Option = None, order: Option = None) -> Array:
    a = np.asarray(a, dtype, order)
    if not np.all(np.isfinite(a)):
        raise ValueError("array must not contain infs or NaNs")
    return a


@linear(np.ndarray.copy, examples=[(signed(2, 3),)])
def copy_method(d: Array, a: Array, /, order: Option = "C") -> Array:
    return d


@composite(np.copy, examples=VALUES)
def copy(a: Any, order: Option = "K", subok: bool = False) -> Array:
    return np.array(a) if order == "K" else np.array(a, order=order)


def _astype_maybe_in_place(x: Array, dtype: Option, /, *, copy: bool = True) -> Array:
    return x if not copy and x.dtype == dtype else np.astype(x, dtype)


@linear(
    np.astype,
    otherwise=_astype_maybe_in_place,
    examples=[(signed(3), complex), example(signed(3), complex, copy=False)],
)
def astype(d: Array, x: Array, dtype: Option, /) -> Array:
    return d


@composite(np.full, examples=[((2, 3), signed()), ((2, 3), signed(3)), (2, 1)])
def full(shape: Option, fill_value: Array, dtype: Option = None, order: Option = "C") -> Array:
    fill_value = as_operand(fill_value)
    dtype = as_array(fill_value).dtype if dtype is None else dtype
    filled = np.empty(shape, dtype) if order == "C" else np.empty(shape, dtype, order)
    filled[...] = fill_value
    return filled


@composite(np.full_like, examples=[(signed(2, 3), signed(3))])
def full_like(
    a: Array,
    fill_value: Array,
    dtype: Option = None,
    order: Option = "K",
    subok: bool = True,
    shape: Option = None,
) -> Array:
    plain = dtype is None and order == "K" and shape is None
    filled = np.empty_like(a) if plain else np.empty_like(a, dtype, order, subok, shape)
    filled[...] = as_operand(fill_value)
    return filled


def _arange_by_name(
    start: Array = None, stop: Array = None, step: Array = None, dtype: Option = None
) -> Array:
    if stop is None:
        start, stop = None, start
    return np.arange(0 if start is None else start, stop, 1 if step is None else step, dtype=dtype)


@frule(np.arange)
def arange_forward(*limits_and_tangents: Array, dtype: Option = None) -> Pair:
    count = len(limits_and_tangents) // 2
    steps = np.arange(*limits_and_tangents[:count], dtype=dtype)
    tangents = limits_and_tangents[count:]
    d_steps = np.zeros_like(steps)
    if count > 1 and tangents[0] is not None:
        d_steps = d_steps + tangents[0]
    if count > 2 and tangents[2] is not None:
        d_steps = d_steps + chain(np.arange(len(steps)), tangents[2])
    return steps, d_steps


@rrule(
    np.arange,
    probe=lambda *limits, dtype=None: np.arange(*map(np.ones_like, limits), dtype=dtype),
    otherwise=_arange_by_name,
    examples=[(3.5,), (0.3, 3.5), (0.3, 3.5, 0.7), example(0.3, stop=3.5, step=0.7)],
)
def arange_reverse(*limits: Array, dtype: Option = None) -> Reversed:
    steps = np.arange(*limits) if dtype is None else np.arange(*limits, dtype=dtype)

    def pullback(d: Array) -> tuple[Array, ...]:
        if len(limits) == 1:
            return (None,)
        d_step = np.sum(chain(np.arange(len(d)), d))
        return (np.sum(d), None, d_step, None)[: len(limits)]

    return steps, pullback


@composite(
    np.linspace,
    examples=[
        (signed(), signed(), 5),
        (0, 1, 1),
        example(signed(), signed(), 4, endpoint=False, retstep=True),
        example(signed(2), signed(3, 1), 3, axis=-1),
    ],
)
def linspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Option = None,
    axis: int = 0,
) -> Any:
    if num < 0:
        raise ValueError("Number of samples must be non-negative.")
    start, stop = inexact(as_operand(start)), inexact(as_operand(stop))
    span, intervals = stop - start, num - 1 if endpoint else num
    step = span / max(intervals, 1)
    counts = np.arange(num, dtype=np.result_type(span))
    points = with_trailing_axes(counts, np.ndim(span)) * step + start
    if endpoint and num > 1:
        points[-1] = stop
    if axis != 0:
        points = np.moveaxis(points, 0, axis)
    if dtype is not None and np.dtype(dtype).kind in "iu":
        points = np.floor(points)
    points = cast(points, dtype)
    return (points, step if intervals > 0 else step * np.nan) if retstep else points


@composite(np.logspace, examples=[example(signed(), 1, 4, base=positive()), (signed(2), 1.0, 3)])
def logspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    base: Array = 10.0,
    dtype: Option = None,
    axis: int = 0,
) -> Array:
    if np.ndim(base) > 0:
        start, stop, base = np.broadcast_arrays(start, stop, base)
        base = np.expand_dims(base, axis)
    return cast(np.power(base, np.linspace(start, stop, num, endpoint, axis=axis)), dtype)


@composite(np.geomspace, examples=[(positive(), positive(), 4), (-1.0, -8.0, 3, False)])
def geomspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    dtype: Option = None,
    axis: int = 0,
) -> Array:
    start, stop = inexact(as_operand(start)), inexact(as_operand(stop))
    if np.any(start == 0) or np.any(stop == 0):
        raise ValueError("Geometric sequence cannot include zero")
    if dtype is not None and np.dtype(dtype).kind == "c":
        start = start + 0j
    sign = np.sign(start)
    points = sign * np.logspace(np.log10(start / sign), np.log10(stop / sign), num, endpoint)
    if num > 0:
        points[0] = start
    if num > 1 and endpoint:
        points[-1] = stop
    return cast(np.moveaxis(points, 0, axis), dtype)


@composite(
    np.meshgrid,
    examples=[(signed(2), signed(3)), example(signed(2), [1, 2], 0.5, indexing="ij", sparse=True)],
)
def meshgrid(
    *xi: Array, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Array, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    n = len(xi)
    axes = [1, 0, *range(2, n)] if indexing == "xy" and n > 1 else list(range(n))
    grids = [np.reshape(xi[i], [-1 if k == axes[i] else 1 for k in range(n)]) for i in range(n)]
    if not sparse:
        shape = tuple([np.size(xi[i]) for i in axes])
        grids = [np.broadcast_to(grid, shape) for grid in grids]
    return tuple([grid.copy() for grid in grids] if copy else grids)


@composite(np.fromfunction, examples=[(np.hypot, (2, 3))])
def fromfunction(
    function: Callable[..., Any],
    shape: Option,
    *,
    dtype: Option = float,
    like: Option = None,
    **keywords: Any,
) -> Any:
    if like is not None:
        unsupported("fromfunction with like=")
    indices = np.indices(shape, dtype)
    return function(*[indices[k] for k in range(len(shape))], **keywords)


@composite(np.fromiter, examples=[(real(signed(4)), float), ([0.5, 1.5, 2.5], float, 2)])
def fromiter(iter: Iterable[Any], dtype: Option, count: int = -1) -> Array:
    items = list(iter) if count < 0 else [item for _, item in zip(range(count), iter)]
    if len(items) < count:
        raise ValueError("iterator too short")
    return np.array(items, dtype)


@composite(np.apply_along_axis, examples=[(np.outer, -2, signed(2, 3, 2), signed(2))])
def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: Array, *args: Any, **keywords: Any
) -> Array:
    lines = np.moveaxis(as_array(arr), axis, -1)
    outer, results = lines.shape[:-1], None
    for index in np.ndindex(outer):
        result = np.asarray(func1d(lines[index], *args, **keywords))
        if results is None:
            results = np.empty(outer + result.shape, result.dtype)
        results[index] = result
    if results is None:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    first, inner = axis % lines.ndim, range(results.ndim - len(outer))
    return np.moveaxis(results, [len(outer) + k for k in inner], [first + k for k in inner])


@composite(np.apply_over_axes, examples=[(np.sum, signed(2, 3, 2), [0, -1])])
def apply_over_axes(func: Callable[..., Any], a: Array, axes: Option) -> Array:
    a = as_array(a)
    for axis in [axes] if np.ndim(axes) == 0 else axes:
        result = func(a, axis % a.ndim)
        a = result if result.ndim == a.ndim else np.expand_dims(result, axis % a.ndim)
    return a
