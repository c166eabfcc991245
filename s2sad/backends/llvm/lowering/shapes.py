"""Sizes, ranges, and views of a whole array."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sad.backends.llvm.arithmetic import divide_integers
from s2sad.backends.llvm.assembly.code import LIMIT
from s2sad.backends.llvm.assembly.registers import ONE, ZERO, Int, all_of, larger, select, smaller
from s2sad.backends.llvm.lowering.site import (
    CallSite,
    Numeric,
    as_axes,
    as_int,
    as_ints,
    fit,
    lowers,
    tensor,
)
from s2sad.backends.llvm.nests import stretched
from s2sad.backends.llvm.state.allocation import bytes_of
from s2sad.backends.llvm.state.assumptions import assumptions
from s2sad.backends.llvm.state.checks import checks
from s2sad.backends.llvm.values import (
    Dims,
    Memory,
    Number,
    Range,
    Span,
    Unsupported,
    are_same,
    dense_strides,
    size_of,
    whole,
)


def trip_count(steps: Range) -> Int:
    """Count the items of a range. The count of an empty one may be negative."""
    span, step = steps.stop - steps.start, steps.step
    if step.value in (1, -1):
        return span * step
    count: Int = divide_integers(span + step - select(step > 0, ONE, -ONE), step)[0]
    return count


@lowers(range)
def make_range(site: CallSite, *limits: Any) -> Range:
    steps = Range.of([checks().bounded(limit) for limit in as_ints(limits)])
    checks().require(steps.step.ne(0))
    return steps


def _dims(value: Any) -> Dims:
    if not isinstance(value, Numeric):
        raise Unsupported
    return value.dims


@lowers(np.shape)
def shape_of(site: CallSite, a: Any) -> tuple[Number, ...]:
    return tuple(map(whole, _dims(a)))


@lowers(np.size)
def size(site: CallSite, a: Any, axis: Any = None) -> Number:
    dims = _dims(a)
    return whole(size_of([dims[k] for k in as_axes(axis, len(dims))]))


@lowers(len)
def length_of(site: CallSite, sized: Any, /) -> Number:
    if isinstance(sized, Span):
        return whole(sized.count)
    if isinstance(sized, Range):
        return whole(larger(trip_count(sized), 0))
    if not _dims(sized):
        raise Unsupported
    return whole(sized.dims[0])


@lowers(np.transpose)
def transpose(site: CallSite, a: Any, axes: Any = None) -> Memory:
    ndim = len(tensor(a).dims)
    order = as_axes(axes, ndim)[:: -1 if axes is None else 1]
    if len(order) != ndim:
        raise Unsupported
    array = site.memory(a)
    return array.view([array.dims[k] for k in order], [array.strides[k] for k in order])


@lowers(np.expand_dims)
def expand_dims(site: CallSite, a: Any, axis: Any) -> Memory:
    ndim = len(_dims(a)) + len(as_ints(axis))
    added, array = as_axes(axis, ndim), site.memory(a)
    old = iter(zip(array.dims, array.strides))
    layout = [(ONE, ZERO) if k in added else next(old) for k in range(ndim)]
    return array.view([length for length, _ in layout], [stride for _, stride in layout])


@lowers(np.squeeze)
def squeeze(site: CallSite, a: Any, axis: Any) -> Memory:
    if axis is None:
        raise Unsupported
    dropped, array = as_axes(axis, len(tensor(a).dims)), site.memory(a)
    for k in dropped:
        checks().require_equal(array.dims[k], ONE)
    kept = [k for k in range(len(array.dims)) if k not in dropped]
    return array.view([array.dims[k] for k in kept], [array.strides[k] for k in kept])


def _require_hidden(site: CallSite) -> None:
    """Decline a view that should be read-only, if that could show.

    A kernel's views are never read-only, so one that should be must not be written or seen.
    """
    family = site.flows[site.result]
    if family.written or family.returned:
        raise Unsupported


@lowers(np.broadcast_to)
def broadcast_to(site: CallSite, array: Any, shape: Any) -> Memory:
    _require_hidden(site)
    if len(_dims(array)) > len(as_ints(shape)):
        raise Unsupported
    dims = tuple(checks().bounded(length, 0) for length in as_ints(shape))
    fit(array.dims, dims)
    return stretched(site.memory(array), dims)


@lowers(np.diagonal)
def diagonal(
    site: CallSite, a: Any, offset: Any = None, axis1: Any = None, axis2: Any = None
) -> Memory:
    _require_hidden(site)
    if len(tensor(a).dims) < 2 or (axis1 is None) != (axis2 is None):
        raise Unsupported
    i, j = (0, 1) if axis1 is None else as_axes((axis1, axis2), len(a.dims))
    shift = ZERO if offset is None else checks().bounded(as_int(offset))
    array, row, column = site.memory(a), larger(-shift, 0), larger(shift, 0)
    dims, strides = array.dims, array.strides
    length = larger(smaller(dims[i] - row, dims[j] - column), 0)
    rest = [k for k in range(len(dims)) if k not in (i, j)]
    return array.view(
        [*(dims[k] for k in rest), length],
        [*(strides[k] for k in rest), strides[i] + strides[j]],
        row * strides[i] + column * strides[j],
    )


@lowers(np.ravel)
def ravel(site: CallSite, a: Any) -> Memory:
    array = _contiguous(site, a)
    return array.view([_length(size_of(array.dims))], [ONE * array.dtype.itemsize])


@lowers(np.reshape)
def reshape(site: CallSite, a: Any, /, shape: Any) -> Memory:
    dims = as_ints(shape)
    unknown = [k for k, length in enumerate(dims) if length.value == -1]
    if len(unknown) > 1 or not isinstance(a, Numeric):
        raise Unsupported
    if isinstance(a, Memory) and are_same(a.dims, dims):
        return a
    if any(length.value is None and not length.is_between(0, 1 << 200) for length in dims):
        if assumptions().assumes("shapes"):
            assumptions().speculate("shapes", all_of([n >= 0 for n in dims if n.value != -1]))
        elif site.flows[site.result].is_value:
            raise Unsupported
    array, total = site.memory(a) if len(a.dims) == 1 else _contiguous(site, a), size_of(a.dims)
    dims = [ONE if k in unknown else checks().bounded(length, 0) for k, length in enumerate(dims)]
    checks().require(bytes_of(dims, 1) < LIMIT)
    for k in unknown:
        others = size_of(dims)
        checks().require(others.ne(0))
        dims[k] = _length(total if others.value == 1 else divide_integers(total, others)[0])
    checks().require(size_of(dims).eq(total))
    if array.is_dense:
        return array.view(dims, dense_strides(dims, array.dtype))
    return array.view(dims, [size_of(dims[k + 1 :]) * array.strides[0] for k in range(len(dims))])


def _length(count: Int) -> Int:
    """Return an integer as a length, or bail out.

    A product of lengths stays a product, so that it can be compared with others.
    """
    return count if count.is_between(0, 1 << 200) else checks().bounded(count, 0)


def _contiguous(site: CallSite, a: Any) -> Memory:
    """Return an array in C order, copied if need be.

    NumPy reshapes some other layouts without a copy, which shows only if memory is shared.
    """
    array = site.memory(a)
    if array.is_dense:
        return array
    family = site.flows[site.result]
    if not family.is_value:
        raise Unsupported
    return site.loops.copy(array, site.result)
