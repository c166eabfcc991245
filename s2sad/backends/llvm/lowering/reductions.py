"""Sums, products and extremes over axes, whole or running."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from s2sad.backends.llvm import arithmetic
from s2sad.backends.llvm.arithmetic import choose, convert, is_nan, less, limits
from s2sad.backends.llvm.assembly.code import Variable, intrinsic, loop
from s2sad.backends.llvm.assembly.registers import ONE, ZERO, select
from s2sad.backends.llvm.loops import Accumulator, Reduction, each_index, is_unrolled
from s2sad.backends.llvm.lowering.site import (
    CallSite,
    Numeric,
    as_axes,
    as_ints,
    known,
    lowers,
    tensor,
)
from s2sad.backends.llvm.nests import itself
from s2sad.backends.llvm.state.allocation import allocator
from s2sad.backends.llvm.state.assumptions import assumptions
from s2sad.backends.llvm.state.checks import checks
from s2sad.backends.llvm.values import (
    Dims,
    DType,
    Memory,
    Number,
    Unsupported,
    are_same,
    element_type,
    literal,
    size_of,
    whole,
)
from s2sad.ir.nodes import Value
from s2sad.ir.types import BOOL, Scalar
from s2sad.runtime import unbroadcast


def summing(dtype: DType) -> Reduction:
    """Return the reduction that adds.

    Single precision is summed in double, which is as good as NumPy's pairwise sum.
    """
    wide = np.result_type(dtype, np.float64) if dtype.kind in "fc" else dtype
    return Reduction(wide, 0, arithmetic.add_in_any_order)


ANY_TRUE = Reduction(np.dtype(bool), False, arithmetic.add)
ALL_TRUE = Reduction(np.dtype(bool), True, arithmetic.multiply)


def extreme_of(dtype: DType, largest: bool) -> Reduction:
    if dtype.kind == "c":
        raise Unsupported
    if dtype.kind != "f":
        return Reduction(
            dtype, limits(dtype)[not largest], partial(arithmetic.extreme, largest=largest)
        )

    def combine(a: Number, b: Number) -> Number:
        return a.like(intrinsic("maximum" if largest else "minimum", a.real, b.real))

    return Reduction(dtype, -math.inf if largest else math.inf, combine)


def reduction_by(ufunc: np.ufunc, dtype: DType) -> Reduction:
    """Return the reduction of a map's output."""
    if ufunc in (np.maximum, np.minimum):
        return extreme_of(dtype, ufunc is np.maximum)
    if ufunc in (np.add, np.logical_or):
        return Reduction(dtype, 0, arithmetic.add_in_any_order)
    return Reduction(dtype, 1, arithmetic.multiply)


def reduced(
    site: CallSite,
    reduction: Reduction,
    operands: Sequence[Memory],
    kept: Dims,
    dims: Dims,
    term: Callable[..., Number] = itself,
) -> Memory:
    if isinstance(site.result.type, Scalar) or reduction.dtype == site.dtype:
        return site.loops.reduce(reduction, operands, kept, dims, site.result, term)
    wide, type = site.loops.reduce(reduction, operands, kept, dims, Value(), term), site.element
    return site.loops.map(lambda x: convert(x, type), [wide], dims, site.dtype, site.result)


def _over_axes(site: CallSite, reduction: Reduction, a: Any, axis: Any, keepdims: Any) -> Numeric:
    a = site.operand(a)
    axes, keeps = as_axes(axis, len(a.dims)), known(keepdims)
    if a.dtype.kind == "c" and site.dtype.kind not in "bc":
        raise Unsupported
    if isinstance(a, Number):
        return convert(a, site.element)
    site.keep_layout(a)
    kept = tuple(ONE if k in axes else length for k, length in enumerate(a.dims))
    dims = kept if keeps else tuple(n for k, n in enumerate(kept) if k not in axes)
    return reduced(site, reduction, [a], kept, dims)


@lowers(np.sum)
def total(
    site: CallSite, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = None
) -> Numeric:
    return _over_axes(site, summing(site.dtype), a, axis, keepdims)


@lowers(np.prod)
def product(
    site: CallSite, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = None
) -> Numeric:
    return _over_axes(site, Reduction(site.dtype, 1, arithmetic.multiply), a, axis, keepdims)


@lowers(np.any, np.all)
def quantify(site: CallSite, a: Any, axis: Any = None, *, keepdims: Any = None) -> Numeric:
    return _over_axes(site, ALL_TRUE if site.op.function is np.all else ANY_TRUE, a, axis, keepdims)


@lowers(np.count_nonzero)
def count_nonzero(site: CallSite, a: Any, axis: Any = None, *, keepdims: Any = None) -> Numeric:
    if not tensor(a).dims:
        raise Unsupported
    truths = site.loops.map(lambda x: convert(x, BOOL), [a], a.dims, BOOL.dtype)
    return _over_axes(site, summing(site.dtype), truths, axis, keepdims)


@lowers(np.max, np.amax, np.min, np.amin)
def extreme(site: CallSite, a: Any, axis: Any = None, *, keepdims: Any = None) -> Numeric:
    reduction = extreme_of(site.dtype, site.op.function in (np.max, np.amax))
    dims = site.operand(a).dims
    for k in as_axes(axis, len(dims)):
        checks().require(dims[k] > 0)
    return _over_axes(site, reduction, a, axis, keepdims)


@lowers(unbroadcast)
def sum_to_shape(site: CallSite, adjoint: Any, shape: Any) -> Numeric:
    dims = tuple(as_ints(shape))
    if not isinstance(adjoint, Numeric) or len(dims) > len(adjoint.dims):
        raise Unsupported
    kept = (ONE,) * (len(adjoint.dims) - len(dims)) + dims
    for length, full in zip(kept, adjoint.dims):
        if length.value != 1 and not length.is_same(full):
            if assumptions().assumes("broadcast"):
                assumptions().speculate_equal("broadcast", length, full)
            else:
                checks().require(length.eq(full) | length.eq(1))
    if isinstance(adjoint, Number) or are_same(dims, adjoint.dims):
        return adjoint
    return reduced(site, summing(site.dtype), [adjoint], kept, dims)


def _lines(site: CallSite, a: Any, axis: Any) -> tuple[Memory, int]:
    """Return an array with the given axis last, and where that was. With none it is flattened."""
    if not tensor(a).dims or a.dtype.kind == "c" and site.dtype.kind != "c":
        raise Unsupported
    (along,) = [0] if axis is None else as_axes([axis], len(a.dims))
    array = tensor(a)
    if axis is None and len(array.dims) > 1:
        dense = array if array.is_dense else site.loops.copy(array)
        array = dense.view([size_of(dense.dims)], [ONE * dense.dtype.itemsize])
    site.poller.spend(size_of(array.dims))
    return _axis_last(array, along), along


def _axis_last(array: Memory, axis: int) -> Memory:
    order = [*range(axis), *range(axis + 1, len(array.dims)), axis]
    return array.view([array.dims[k] for k in order], [array.strides[k] for k in order])


@lowers(np.cumsum, np.cumprod)
def running(site: CallSite, a: Any, axis: Any = None, dtype: Any = None) -> Memory:
    site.keep_layout(a)
    lines, along = _lines(site, a, axis)
    *outer, length = lines.dims
    made = allocator().allocate(site.dtype, (*outer[:along], length, *outer[along:]), site.result)
    target, is_sum = _axis_last(made, along), site.op.function is np.cumsum
    combine = arithmetic.add if is_sum else arithmetic.multiply
    unroll = is_unrolled(lines.dims)
    for index in each_index(outer, unroll):
        so_far = Accumulator(literal(int(not is_sum), site.element))
        for k in loop(length, unroll=unroll):
            number = combine(so_far.get(), convert(lines[*index, k], site.element))
            so_far.set(number)
            target[*index, k] = number
    return made


@lowers(np.argmax, np.argmin)
def position_of_extreme(site: CallSite, a: Any, axis: Any = None) -> Memory:
    """Lower `argmax` or `argmin`. The first NaN wins, and otherwise the first of the extremes."""
    lines, _ = _lines(site, a, axis)
    *outer, length = lines.dims
    checks().require(length > 0)
    made = allocator().allocate(site.dtype, tuple(outer), site.result)
    for index in each_index(outer, unroll=False):
        best, where = Accumulator(lines[*index, ZERO]), Variable(ZERO)
        for k in loop(length):
            old, new = best.get(), lines[*index, k]
            beats = less(old, new) if site.op.function is np.argmax else less(new, old)
            wins = beats | (is_nan(new) & ~is_nan(old))
            best.set(choose(wins, new, old))
            where.set(select(wins, k, where.get()))
        made[index] = convert(whole(where.get()), element_type(site.dtype))
    return made
