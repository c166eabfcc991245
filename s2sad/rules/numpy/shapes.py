"""Views of one array: reshaping, transposing, flipping, broadcasting and splitting."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from s2sad.rules.common import (
    Array,
    Axes,
    Option,
    along,
    as_array,
    as_tuple,
    axis_index,
    axis_indices,
    sliced,
    strided_view,
    tiny,
    unit_shape,
    unsupported,
    with_rank,
)
from s2sad.rules.definitions import bet, defines
from s2sad.rules.registry import Function, composite, example, linear
from s2sad.rules.samples import Sample, real, signed
from s2sad.runtime import unbroadcast

BLOCK = signed(2, 3, 4)
PERMUTED = Sample((2, 3, 4), finish=lambda a: a.transpose(1, 2, 0))


def _to_shape(function: Function) -> Function:
    return lambda a, shape, **options: function(tiny(a), unit_shape(shape))


def _is_by_columns(a: Array, order: Option) -> bool:
    if order not in (None, "C", "F", "A", "c", "f", "a"):
        raise ValueError("order must be one of 'C', 'F' or 'A'")
    return order in ("F", "f") or (order in ("A", "a") and np.isfortran(a))


def _reshape_with_options(
    a: Array, /, shape: Option, order: Option = "C", *, copy: Option = None
) -> Array:
    a = as_array(a)
    if _is_by_columns(a, order):
        return np.transpose(np.reshape(np.transpose(a), as_tuple(shape)[::-1], copy=copy))
    reshaped = np.reshape(a.copy() if copy else a, shape)
    if copy is False and a.size and not np.may_share_memory(a, reshaped):
        raise ValueError("Unable to avoid creating a copy while reshaping.")
    return reshaped


@linear(
    np.reshape,
    view=True,
    probe=_to_shape(np.reshape),
    otherwise=_reshape_with_options,
    examples=[(BLOCK, (4, -1)), (signed(), 1), (BLOCK, (4, 6), "F"), example(BLOCK, 24, copy=True)],
)
def reshape(d: Array, a: Array, /, shape: Option) -> Array:
    return np.reshape(d, np.shape(a))


def _ravel_in_order(a: Array, order: Option = "C") -> Array:
    a = as_array(a)
    if order in ("K", "k"):
        return np.ravel(np.transpose(a, _axes_by_stride(a)))
    return np.ravel(np.transpose(a)) if _is_by_columns(a, order) else np.ravel(a)


def _axes_by_stride(a: Array) -> list[int]:
    strides = [abs(stride) for stride in a.strides]
    if any(stride == 0 and length > 1 for stride, length in zip(strides, a.shape)):
        unsupported("ravel(order='K') of a broadcast array")
    return sorted(range(a.ndim), key=lambda k: -strides[k])


@linear(
    np.ravel,
    view=True,
    otherwise=_ravel_in_order,
    examples=[(BLOCK,), (BLOCK, "F"), (PERMUTED, "K"), (PERMUTED, "A")],
)
def ravel(d: Array, a: Array) -> Array:
    return np.reshape(d, np.shape(a))


@linear(np.transpose, view=True, examples=[(BLOCK,), (BLOCK, (1, -1, 0))])
def transpose(d: Array, a: Array, axes: Axes = None) -> Array:
    if axes is None:
        return np.transpose(d)
    order = axis_indices(axes, np.ndim(a))
    return np.transpose(d, tuple([order.index(k) for k in range(len(order))]))


@composite(np.swapaxes, examples=[(BLOCK, 0, -1)])
def swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    i, j = axis_indices((axis1, axis2), np.ndim(a))
    return np.transpose(a, tuple([j if k == i else i if k == j else k for k in range(np.ndim(a))]))


@composite(np.matrix_transpose, np.linalg.matrix_transpose, examples=[(BLOCK,)])
def matrix_transpose(x: Array, /) -> Array:
    return np.transpose(x) if np.ndim(x) == 2 else np.swapaxes(x, -1, -2)


@composite(np.moveaxis, examples=[(BLOCK, 0, -1), (BLOCK, (0, 1), (-1, 0))])
def moveaxis(a: Array, source: Axes, destination: Axes) -> Array:
    n = np.ndim(a)
    sources, targets = axis_indices(source, n), axis_indices(destination, n)
    if len(sources) != len(targets):
        raise ValueError("`source` and `destination` must have the same number of elements")
    origins = [*sources, *[k for k in range(n) if k not in sources]]
    places = [*targets, *[k for k in range(n) if k not in targets]]
    return np.transpose(a, tuple([origins[places.index(k)] for k in range(n)]))


@composite(np.rollaxis, examples=[(BLOCK, 2, 1), (BLOCK, 0, 3), (BLOCK, 0, -1)])
def rollaxis(a: Array, axis: int, start: int = 0) -> Array:
    axis, start = axis_index(axis, a.ndim), start + a.ndim if start < 0 else start
    return np.moveaxis(a, axis, start - 1 if axis < start else start)


@linear(np.expand_dims, view=True, examples=[(signed(2, 3), 1), (signed(), (0, -1))])
def expand_dims(d: Array, a: Array, axis: Axes) -> Array:
    added = axis_indices(axis, np.ndim(d))
    return d[tuple([0 if k in added else slice(None) for k in range(np.ndim(d))])]


@composite(np.squeeze, examples=[(signed(1, 3, 1),), (signed(1, 3, 1), -1), (signed(1),)])
def squeeze(a: Array, axis: Axes = None) -> Array:
    shape = np.shape(a)
    if axis is None:
        return np.reshape(a, [length for length in shape if length != 1])
    axes = axis_indices(axis, len(shape))
    for k in axes:
        if shape[k] != 1:
            raise ValueError("cannot select an axis to squeeze out which has size not equal to one")
    return as_array(a)[(*[0 if k in axes else slice(None) for k in range(len(shape))], ...)]


@defines(np.squeeze)
def squeezed_by_bet(a: Array, axis: Axes = None) -> Array:
    """Squeeze, betting on the rank if no axis is given. Most often one axis goes."""
    shape = np.shape(a)
    if axis is None and len(shape) > 0:
        count = sum([int(length != 1) for length in shape])
        for ndim in [*range(len(shape) - 1, -1, -1), len(shape)]:
            if bet(count == ndim, "squeeze does not leave " + str(ndim) + " axes"):
                kept = (1,) * ndim
                for length in shape if ndim else ():
                    kept = kept if length == 1 else (*kept[1:], length)
                return np.reshape(a, kept)
    return squeeze(a, axis)


def _each(lift: Function, arrays: tuple[Any, ...]) -> Any:
    lifted = tuple([lift(as_array(a)) for a in arrays])
    return lifted[0] if len(lifted) == 1 else lifted


RANKS = [(signed(),), (signed(2), signed(2, 3), BLOCK)]


@composite(np.atleast_1d, examples=RANKS)
def atleast_1d(*arys: Array) -> Any:
    return _each(lambda a: with_rank(a, 1), arys)


@composite(np.atleast_2d, examples=RANKS)
def atleast_2d(*arys: Array) -> Any:
    return _each(lambda a: with_rank(a, 2), arys)


@composite(np.atleast_3d, examples=RANKS)
def atleast_3d(*arys: Array) -> Any:
    return _each(lambda a: with_rank(a, 2)[..., None] if a.ndim < 3 else a, arys)


@linear(
    np.broadcast_to,
    view=True,
    probe=_to_shape(np.broadcast_to),
    examples=[(signed(3, 1), (2, 3, 4)), (signed(), 3)],
)
def broadcast_to(d: Array, array: Array, shape: Option, subok: bool = False) -> Array:
    return unbroadcast(d, np.shape(array))


@composite(np.broadcast_arrays, examples=[(signed(3, 1), signed(2), signed())])
def broadcast_arrays(*args: Array, subok: bool = False) -> tuple[Array, ...]:
    arrays = [as_array(a) for a in args]
    shape = np.broadcast_shapes(*[a.shape for a in arrays])
    return tuple(
        [
            a if a.ndim == len(shape) and a.shape == shape else np.broadcast_to(a, shape)
            for a in arrays
        ]
    )


@composite(np.flip, examples=[(BLOCK,), (BLOCK, (0, -1))])
def flip(m: Array, axis: Axes = None) -> Array:
    m = as_array(m)
    axes = axis_indices(axis, m.ndim)
    return m[tuple([slice(None, None, -1 if k in axes else None) for k in range(m.ndim)])]


@composite(np.fliplr, examples=[(BLOCK,)])
def fliplr(m: Array) -> Array:
    return np.flip(m, 1)


@composite(np.flipud, examples=[(BLOCK,)])
def flipud(m: Array) -> Array:
    return np.flip(m, 0)


@composite(np.rot90, examples=[(BLOCK, k, (2, 1)) for k in range(-1, 3)])
def rot90(m: Array, k: int = 1, axes: Axes = (0, 1)) -> Array:
    first, second = axes
    if k % 2 == 0:
        return np.flip(m, axes) if k % 4 else as_array(m)[:]
    return np.swapaxes(np.flip(m, second if k % 4 == 1 else first), first, second)


@composite(
    np.array_split, examples=[(BLOCK, 3, -1), (BLOCK, [1, 5], 1), (BLOCK, np.array([2, -3, 9]), 2)]
)
def array_split(ary: Array, indices_or_sections: Option, axis: int = 0) -> list[Array]:
    ary = as_array(ary)
    is_array = isinstance(indices_or_sections, np.ndarray) and indices_or_sections.ndim > 0
    if is_array and indices_or_sections.dtype.kind == "i":  # its length need not be compiled in
        ends = np.concatenate(([0], indices_or_sections, [ary.shape[axis]]))
        return [sliced(ary, axis, ends[k], ends[k + 1]) for k in range(len(ends) - 1)]
    if np.ndim(indices_or_sections) > 0:
        cuts = list(indices_or_sections)
    else:
        count = int(indices_or_sections)
        if count <= 0:
            raise ValueError("number sections must be larger than 0.")
        each, extra = divmod(ary.shape[axis], count)
        cuts = [k * each + min(k, extra) for k in range(1, count)]
    return [sliced(ary, axis, a, b) for a, b in zip([None, *cuts], [*cuts, None])]


@composite(np.split, examples=[(BLOCK, 2), (BLOCK, [1, 2], -1)])
def split(ary: Array, indices_or_sections: Option, axis: int = 0) -> list[Array]:
    if np.ndim(indices_or_sections) > 0 or indices_or_sections < 0:
        return np.array_split(ary, indices_or_sections, axis)
    length, count = np.shape(ary)[axis], int(indices_or_sections)
    if length % indices_or_sections:
        raise ValueError("array split does not result in an equal division")
    return np.array_split(ary, [k * (length // count) for k in range(1, count)], axis)


@composite(np.hsplit, examples=[(BLOCK, 3), (signed(4), 2)])
def hsplit(ary: Array, indices_or_sections: Option) -> list[Array]:
    return np.split(ary, indices_or_sections, 1 if np.ndim(ary) > 1 else 0)


@composite(np.vsplit, examples=[(BLOCK, 2)])
def vsplit(ary: Array, indices_or_sections: Option) -> list[Array]:
    return np.split(ary, indices_or_sections, axis_index(1, np.ndim(ary)) - 1)


@composite(np.dsplit, examples=[(BLOCK, 2)])
def dsplit(ary: Array, indices_or_sections: Option) -> list[Array]:
    return np.split(ary, indices_or_sections, 2)


@composite(np.unstack, examples=[example(BLOCK, axis=1)])
def unstack(x: Array, /, *, axis: int = 0) -> tuple[Array, ...]:
    return tuple([x[along(x, axis, k)] for k in range(x.shape[axis])])


@linear(np.diagonal, view=True, examples=[(signed(3, 3),), (BLOCK, 1, 2, 0), (BLOCK, -1, -1, 1)])
def diagonal(d: Array, a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    d_a, k = np.zeros(np.shape(a), np.result_type(d)), np.arange(np.shape(d)[-1])
    in_place = np.ndim(a) == 2 and (axis1, axis2) == (0, 1)
    matrices = d_a if in_place else np.moveaxis(d_a, (axis1, axis2), (-2, -1))
    matrices[diagonal_index(k, offset, np.ndim(a))] = d
    return d_a


def diagonal_index(k: Array, offset: int, ndim: int) -> tuple[Any, ...]:
    """Return the subscript of the entries `k` of a diagonal in the last two axes."""
    rows, columns = k - offset if offset < 0 else k, k + offset if offset > 0 else k
    return (rows, columns) if ndim == 2 else (..., rows, columns)


@composite(np.linalg.diagonal, examples=[example(BLOCK, offset=1)])
def last_diagonal(x: Array, /, *, offset: int = 0) -> Array:
    return np.diagonal(x, offset, -2, -1)


def _windows_probe(x: Array, window_shape: Option, axis: Axes = None) -> Array:
    return sliding_window_view(tiny(x), unit_shape(window_shape), axis)


@linear(
    sliding_window_view,
    view=True,
    probe=_windows_probe,
    examples=[(signed(4, 5), (2, 3)), (signed(4, 5), 3, 0), (signed(6), (2, 3), (0, 0))],
)
def windows(d: Array, x: Array, window_shape: Option, axis: Axes = None) -> Array:
    for k in axis_indices(axis, np.ndim(x))[::-1]:
        count, width = d.shape[k], d.shape[-1]
        shape = [d.shape[i] + (width - 1 if i == k else 0) for i in range(d.ndim - 1)]
        summed = np.zeros(shape, d.dtype)
        for shift in range(width):
            summed[along(summed, k, slice(shift, shift + count))] += d[..., shift]
        d = summed
    return d


@linear(
    strided_view,
    view=True,
    probe=lambda flat, shape, *options: np.ones(unit_shape(shape), flat.dtype),
    examples=[(signed(6), (4, 3), (1, 1), True)],
)
def strided(d: Array, flat: Array, shape: Option, steps: Option, writeable: bool) -> Array:
    d_flat = np.zeros(np.shape(flat), d.dtype)
    np.add.at(d_flat, strided_view(np.arange(len(flat)), shape, steps, False), d)
    return d_flat


@composite(as_strided, examples=[(real(signed(6)), (2, 3), (16, 8))])
def strided_within(
    x: Array,
    shape: Option = None,
    strides: Option = None,
    subok: bool = False,
    writeable: bool = True,
) -> Array:
    shape = x.shape if shape is None else shape
    strides = x.strides if strides is None else strides
    flat = x if x.ndim == 1 else np.ravel(x)
    unit = flat.strides[0]
    if not np.may_share_memory(flat, x) or unit <= 0:
        unsupported("as_strided of an array that is not evenly spaced in memory")
    steps = [stride // unit for stride in strides]
    reach = sum([step * (length - 1) for step, length in zip(steps, shape)])
    if any(stride % unit or stride < 0 for stride in strides) or reach >= len(flat):
        unsupported("as_strided with strides that leave the array's own elements")
    return strided_view(flat, tuple(shape), tuple(steps), writeable)
