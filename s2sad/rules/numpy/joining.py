"""Joining arrays, and the functions that grow or shift one: pad, roll, tile, insert."""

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
    as_tuple,
    axis_index,
    axis_indices,
    cast,
    flattened,
    is_integral,
    lying_along,
    sliced,
    tiny,
    unit_shape,
    unsupported,
    with_length,
    with_rank,
)
from s2sad.rules.numpy.constants import members
from s2sad.rules.registry import Function, composite, constant, example, linear, rearranging
from s2sad.rules.samples import real, signed

Arrays = Sequence[Array]
MATRIX = signed(2, 3)


def _joined(join: Function) -> Function:
    def probe(arrays: Any, axis: Axes = 0) -> Array:
        return join([tiny(a) for a in arrays], axis)

    return probe


def _cast_first(join: Function) -> Function:
    def definition(
        arrays: Arrays, axis: Axes = 0, *, dtype: Option = None, casting: str = "same_kind"
    ) -> Array:
        parts = [as_array(a) for a in arrays]
        target = np.result_type(*parts) if dtype is None else dtype
        if not all(np.can_cast(part.dtype, target, casting) for part in parts):  # type: ignore[arg-type]
            raise TypeError(f"Cannot cast array data according to the rule {casting!r}")
        return join([cast(part, dtype) for part in parts], axis)

    return definition


@linear(
    np.concatenate,
    probe=_joined(np.concatenate),
    otherwise=_cast_first(np.concatenate),
    examples=[
        ([MATRIX, signed(2, 1), MATRIX], -1),
        ((MATRIX, signed(2)), None),
        (signed(2, 3, 2), 1),
        example([signed(2), signed(1)], dtype=complex),
    ],
)
def concatenate(d: Array, arrays: Arrays, /, axis: Axes = 0) -> Any:
    if isinstance(arrays, np.ndarray):
        if axis is None:
            return np.reshape(d, np.shape(arrays))
        k, shape = axis_index(axis, d.ndim), np.shape(arrays)
        return np.moveaxis(np.reshape(d, (*shape[1 : k + 1], shape[0], *shape[k + 1 :])), k, 0)
    pieces, start = [], None
    for a in arrays:
        length = np.size(a) if axis is None else np.shape(a)[axis]
        stop = length if start is None else start + length
        piece = sliced(d, axis or 0, start, stop)
        pieces.append(np.reshape(piece, np.shape(a)) if axis is None else piece)
        start = stop
    return pieces


@linear(
    np.stack,
    probe=_joined(np.stack),
    otherwise=_cast_first(np.stack),
    examples=[([MATRIX, MATRIX], -2), ((signed(), signed()),), (signed(2, 3, 2), 2)],
)
def stack(d: Array, arrays: Arrays, axis: int = 0) -> Any:
    if isinstance(arrays, np.ndarray):
        return np.moveaxis(d, axis, 0)
    return [d[along(d, axis, k)] for k in range(len(arrays))]


@composite(np.hstack, examples=[([signed(), signed(3), 1],), ((MATRIX, MATRIX),)])
def hstack(tup: Arrays, **options: Option) -> Array:
    parts = [with_rank(as_array(a), 1) for a in tup]
    return np.concatenate(parts, 0 if parts[0].ndim == 1 else 1, **options)


@composite(np.vstack, *members(np, "row_stack"), examples=[([signed(3), MATRIX],)])
def vstack(tup: Arrays, **options: Option) -> Array:
    return np.concatenate([with_rank(as_array(a), 2) for a in tup], **options)


@composite(np.dstack, examples=[([signed(3), signed(3)],)])
def dstack(tup: Arrays) -> Array:
    return np.concatenate([np.atleast_3d(a) for a in tup], 2)


@composite(np.column_stack, examples=[([signed(2), MATRIX],)])
def column_stack(tup: Arrays) -> Array:
    parts = [with_rank(as_array(a), 1) for a in tup]
    return np.concatenate([a[:, None] if a.ndim == 1 else a for a in parts], 1)


def _depth(blocks: Any) -> int:
    if isinstance(blocks, tuple):
        raise TypeError("only lists can be used to arrange blocks")
    return 1 + _depth(blocks[0]) if isinstance(blocks, list) else 0


def _rank(blocks: Any) -> int:
    return max([_rank(b) for b in blocks]) if isinstance(blocks, list) else np.ndim(blocks)


def _assembled(blocks: Any, depth: int, ndim: int) -> Array:
    if _depth(blocks) != depth:
        raise ValueError("List depths are mismatched.")
    if depth == 0:
        return with_rank(as_array(blocks), ndim)
    return np.concatenate([_assembled(b, depth - 1, ndim) for b in blocks], -depth)


@composite(np.block, examples=[([[signed(2, 2), signed(2, 1)], [signed(2), signed()]],), (MATRIX,)])
def block(arrays: Any) -> Array:
    depth = _depth(arrays)
    return _assembled(arrays, depth, max(depth, _rank(arrays))) if depth else np.array(arrays)


@composite(np.append, examples=[(MATRIX, signed()), (MATRIX, [signed(3)], 0)])
def append(arr: Array, values: Array, axis: Axes = None) -> Array:
    if axis is None:
        return np.concatenate((flattened(arr), flattened(values)))
    return np.concatenate((as_array(arr), as_array(values)), axis)


@composite(np.roll, examples=[(MATRIX, 5), (MATRIX, (1, -4), (0, -1)), (MATRIX, (1, 1), 1)])
def roll(a: Array, shift: Option, axis: Axes = None) -> Array:
    a = as_array(a)
    if axis is None and a.ndim != 1:
        return np.reshape(np.roll(flattened(a), shift), a.shape)
    shifts, axes = as_tuple(shift), axis_indices(axis, a.ndim)
    if len(shifts) != len(axes) and len(shifts) != 1 and len(axes) != 1:
        raise ValueError("'shift' and 'axis' cannot be broadcast together")
    for i in range(max(len(shifts), len(axes))):
        k = axes[i % len(axes)]
        cut = -int(shifts[i % len(shifts)]) % max(a.shape[k], 1)
        a = np.concatenate((sliced(a, k, cut), sliced(a, k, None, cut)), k)
    return a


@composite(np.tile, examples=[(MATRIX, 2), (MATRIX, (2, 1, 2)), (signed(), 3)])
def tile(A: Array, reps: Option) -> Array:
    counts = as_tuple(reps)
    a = with_rank(as_array(A), len(counts))
    counts = (1,) * (a.ndim - len(counts)) + counts
    spread = np.empty([n for pair in zip(counts, a.shape) for n in pair], a.dtype)
    spread[...] = a[(None, slice(None)) * a.ndim]
    return np.reshape(spread, [count * length for count, length in zip(counts, a.shape)])


rearranging(
    np.repeat,
    probe=lambda a, repeats, axis=None: np.repeat(a, 1, axis),
    examples=[(MATRIX, 2), (MATRIX, [2, 0, 3], -1)],
)
rearranging(
    np.delete,
    probe=lambda arr, obj, axis=None: np.delete(arr, 0, axis),
    examples=[(MATRIX, [0, -1], 1), (MATRIX, slice(1, 4))],
)
rearranging(
    np.resize,
    probe=lambda a, new_shape: np.resize(a, unit_shape(new_shape)),
    examples=[(MATRIX, (4, 4))],
)


def numbered(a: Array, first: int = 0) -> Array:
    """Return the position of each element, in the shape of `a`."""
    return np.reshape(np.arange(first, first + np.size(a)), np.shape(a))


def _inserted_positions(arr: Array, obj: Option, values: Array, axis: Axes) -> Array:
    return np.insert(numbered(arr), obj, numbered(values, arr.size), axis)


constant(
    _inserted_positions,
    probe=lambda arr, obj, values, axis: np.ones((1,) * (1 if axis is None else arr.ndim), int),
)


@composite(np.insert, examples=[(MATRIX, 1, signed(2), 1), (signed(3), [2, 0], signed(2))])
def insert(arr: Array, obj: Option, values: Array, axis: Axes = None) -> Array:
    arr = as_array(arr)
    values = cast(as_array(values), arr.dtype)
    return np.append(arr, values)[_inserted_positions(arr, obj, values, axis)]


def _per_side(option: Any, ndim: int) -> list[tuple[Any, Any]]:
    """Spread an option of `np.pad` to a pair, before and after, for each axis."""
    if isinstance(option, dict):
        chosen = {axis_index(k, ndim): width for k, width in option.items()}
        return [_per_side(chosen.get(k, 0), 1)[0] for k in range(ndim)]
    if option is None or (not isinstance(option, (list, tuple)) and np.ndim(option) == 0):
        return [(option, option)] * ndim
    if not isinstance(option[0], (list, tuple)) and np.ndim(option[0]) == 0:
        if len(option) > 2:
            raise ValueError("expected one value, or one for each side")
        return [(option[0], option[-1])] * ndim
    if len(option) != 1 and len(option) != ndim:
        raise ValueError("expected one pair of values, or one for each axis")
    return [_per_side(option[k % len(option)], 1)[0] for k in range(ndim)]


def _pad_constant(a: Array, widths: Any, constant_values: Any = 0) -> Array:
    padded = np.empty([n + low + high for n, (low, high) in zip(a.shape, widths)], a.dtype)
    inner = [slice(low, low + n) for n, (low, _) in zip(a.shape, widths)]
    padded[tuple(inner)] = a
    for k, (before, after) in enumerate(_per_side(constant_values, a.ndim)):
        padded[along(a, k, slice(None, widths[k][0]))] = before
        padded[along(a, k, slice(widths[k][0] + a.shape[k], None))] = after
    return padded


def _pad_copies(a: Array, axis: int, low: int, high: int, mode: str, reflect_type: Option) -> Array:
    n = a.shape[axis]
    places = np.arange(-low, n + high)
    if mode == "edge":
        return a[along(a, axis, np.clip(places, 0, n - 1))]
    if mode == "wrap":
        return a[along(a, axis, places % n)]
    half = n if mode == "symmetric" else max(n - 1, 1)  # half a period
    phase, mirror = places % (2 * half), 2 * n - 1 if mode == "symmetric" else 2 * half
    backward = phase >= half
    copies = a[along(a, axis, np.minimum(np.where(backward, mirror - phase, phase), n - 1))]
    if reflect_type != "odd":
        return copies
    first, last = sliced(a, axis, None, 1), sliced(a, axis, -1)
    laps = lying_along(cast(places // (2 * half), a.dtype), axis, a.ndim)
    turned = np.where(lying_along(backward, axis, a.ndim), 2 * last - copies, copies)
    return turned + 2 * laps * (last - first)


def _pad_side(a: Array, axis: int, width: int, mode: str, option: Any) -> Array:
    """Return what goes before the start of an axis."""
    if mode == "linear_ramp":
        return np.linspace(option, a[along(a, axis, 0)], width, False, dtype=a.dtype, axis=axis)
    statistic: Any = {"maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median}
    value = statistic[mode](sliced(a, axis, None, option), axis=axis, keepdims=True)
    value = cast(np.rint(value) if is_integral(a) else value, a.dtype)
    return np.broadcast_to(value, with_length(a.shape, axis, width))


@composite(
    np.pad,
    examples=[
        (MATRIX, 1),
        example(MATRIX, ((1, 0), (2, 1)), constant_values=(signed(), 0.5)),
        *[(MATRIX, (5, 7), mode) for mode in ("edge", "wrap", "reflect", "symmetric")],
        (signed(1), 2, "reflect"),
        example(MATRIX, (5, 7), "reflect", reflect_type="odd"),
        example(MATRIX, (5, 7), "symmetric", reflect_type="odd"),
        example(MATRIX, (2, 3), "linear_ramp", end_values=(signed(), 1.0)),
        example(signed(3, 4), 1, "mean", stat_length=2),
        *[(real(MATRIX), 1, mode) for mode in ("maximum", "minimum", "median")],
    ],
)
def pad(array: Array, pad_width: Option, mode: Option = "constant", **options: Any) -> Array:
    a = as_array(array)
    widths = _per_side(pad_width, a.ndim)
    is_one_width = isinstance(pad_width, int)
    if (pad_width if is_one_width else min([0, *[min(pair) for pair in widths]])) < 0:
        raise ValueError("index can't contain negative values")
    if mode in ("constant", "empty"):
        return _pad_constant(a, widths, **options)
    if mode not in _PAD_OPTIONS or any(name != _PAD_OPTIONS[mode] for name in options):
        unsupported("np.pad with this mode and these options")
    option = options.get(_PAD_OPTIONS[mode], 0 if mode == "linear_ramp" else None)
    for axis, (low, high) in enumerate(widths):
        if mode in ("edge", "wrap", "reflect", "symmetric"):
            a = _pad_copies(a, axis, low, high, mode, option)
        else:
            start, end = _per_side(option, a.ndim)[axis]
            before = _pad_side(a, axis, low, mode, start)
            after = np.flip(_pad_side(np.flip(a, axis), axis, high, mode, end), axis)
            a = np.concatenate((before, a, after), axis)
    return a


_PAD_OPTIONS = {
    **dict.fromkeys(("edge", "wrap"), ""),
    **dict.fromkeys(("reflect", "symmetric"), "reflect_type"),
    **dict.fromkeys(("maximum", "minimum", "mean", "median"), "stat_length"),
    "linear_ramp": "end_values",
}
