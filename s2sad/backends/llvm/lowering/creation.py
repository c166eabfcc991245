"""New arrays: constant ones, ranges, and those that are put together from parts."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from s2sad.backends.llvm import library
from s2sad.backends.llvm.arithmetic import convert
from s2sad.backends.llvm.assembly.code import (
    LIMIT,
    NO_UNROLLING,
    Variable,
    load,
    loop,
    offset,
    when,
)
from s2sad.backends.llvm.assembly.module import inside
from s2sad.backends.llvm.assembly.registers import ONE, ZERO, Int, all_of, integer, larger, smaller
from s2sad.backends.llvm.loops import fill
from s2sad.backends.llvm.lowering.elementwise import converted
from s2sad.backends.llvm.lowering.indexing import assign
from s2sad.backends.llvm.lowering.masks import flat_view
from s2sad.backends.llvm.lowering.shapes import trip_count
from s2sad.backends.llvm.lowering.site import (
    CallSite,
    Numeric,
    as_axes,
    as_int,
    as_ints,
    fit,
    known,
    lowers,
    tensor,
)
from s2sad.backends.llvm.nests import Ramp
from s2sad.backends.llvm.state.allocation import allocator, bytes_of
from s2sad.backends.llvm.state.checks import checks
from s2sad.backends.llvm.state.references import references
from s2sad.backends.llvm.values import Dims, Memory, Number, Range, Unsupported, literal, whole
from s2sad.ir.types import BOOL, INT
from s2sad.loops.stencils import zeros_around

_FILLS = {np.zeros: 0, np.zeros_like: 0, np.ones: 1, np.ones_like: 1}


def _lengths(shape: Any) -> Dims:
    return tuple(checks().bounded(length, 0) for length in as_ints(shape))


def _filled(site: CallSite, dims: Dims) -> Numeric:
    if site.op.function not in _FILLS:
        return allocator().allocate(site.dtype, dims, site.result)
    number = literal(_FILLS[site.op.function], site.element)
    return site.loops.map(lambda: number, [], dims, site.dtype, site.result) if dims else number


@lowers(np.zeros, np.ones, np.empty)
def of_shape(site: CallSite, shape: Any, dtype: Any = None, order: Any = "C") -> Numeric:
    if known(order) != "C":
        raise Unsupported
    return _filled(site, _lengths(shape))


@lowers(np.zeros_like, np.ones_like, np.empty_like)
def like(site: CallSite, a: Any, dtype: Any = None, order: Any = "K") -> Numeric:
    if not isinstance(a, Numeric) or known(order) not in ("C", "K"):
        raise Unsupported
    if order == "K":
        site.keep_layout(a)
    return _filled(site, a.dims)


@lowers(zeros_around)
def reused_zeros(site: CallSite, shape: Any, dtype: Any) -> Memory:
    """Each call gives the same array, which is zeroed only when its shape changes."""
    dims, slot = _lengths(shape), references().new_slot(lasting=True)
    with inside(references().prologue):
        before = [Variable(-ONE) for _ in dims]

    def array() -> Memory:
        data = offset(load("ptr", slot.address), library.HEADER)
        return allocator().memory(site.dtype, dims, data, site.result)

    with when(~all_of([old.get().eq(new) for old, new in zip(before, dims)]), likely=False):
        references().replace(slot, references().new_block(bytes_of(dims, site.dtype.itemsize)))
        fill(array(), literal(0, site.element))
        for old, new in zip(before, dims):
            old.set(new)
    return array()


@lowers(np.eye)
def eye(site: CallSite, N: Any, M: Any = None, k: Any = None, dtype: Any = None) -> Numeric:
    shift, type = ZERO if k is None else as_int(k), site.element
    dims = _lengths((N, N if M is None else M))

    def entry(diagonal: Number) -> Number:
        return convert(Number(BOOL, diagonal.real.eq(shift)), type)

    return site.loops.map(entry, [Ramp((-ONE, ONE))], dims, site.dtype, site.result)


@lowers(np.identity)
def identity(site: CallSite, n: Any, dtype: Any = None) -> Numeric:
    return eye(site, n)


@lowers(np.arange)
def arange(site: CallSite, *limits: Any, dtype: Any = None) -> Numeric:
    if not 1 <= len(limits) <= 3 or site.dtype not in (np.int64, np.float64):
        raise Unsupported
    steps, type = Range.of([checks().bounded(limit) for limit in as_ints(limits)]), site.element
    checks().require(steps.step.ne(0))
    dims = (larger(trip_count(steps), 0),)

    def entry(distance: Number) -> Number:
        return convert(whole(steps.start + distance.real), type)

    return site.loops.map(entry, [Ramp((steps.step,))], dims, site.dtype, site.result)


def _leaves(
    site: CallSite, nested: Any, place: tuple[int, ...] = ()
) -> Iterator[tuple[Any, Numeric]]:
    if isinstance(nested, tuple | list):
        for k, item in enumerate(nested):
            yield from _leaves(site, item, (*place, k))
    else:
        yield place, site.operand(nested)


def _nesting(nested: Any) -> tuple[int, ...]:
    """Return the shape of nested sequences, which must all be as long and as deep."""
    if not isinstance(nested, tuple | list):
        return ()
    if len(shapes := set(map(_nesting, nested))) != 1:
        raise Unsupported
    return len(nested), *shapes.pop()


def _require_alike(site: CallSite, parts: list[Numeric], but: int | None = None) -> None:
    loses_parts = site.dtype.kind != "c" and any(part.dtype.kind == "c" for part in parts)
    if loses_parts or len({len(part.dims) for part in parts}) != 1:
        raise Unsupported
    for part in parts:
        for axis, (length, first) in enumerate(zip(part.dims, parts[0].dims)):
            if axis != but:
                checks().require_equal(length, first)


@lowers(np.array)
def array(site: CallSite, object: Any, dtype: Any = None, *, order: Any = "K") -> Numeric:
    if not isinstance(object, tuple | list):
        return converted(site, object, order)
    if known(order) not in ("C", "K"):
        raise Unsupported
    outer, leaves = _nesting(object), dict(_leaves(site, object))
    _require_alike(site, parts := list(leaves.values()))
    made = allocator().allocate(site.dtype, (*map(integer, outer), *parts[0].dims), site.result)
    for place, leaf in leaves.items():
        skip = made.place([*map(integer, place)])
        assign(site, made.view(leaf.dims, made.strides[len(outer) :], skip), leaf)
    return made


@lowers(np.asarray, np.asanyarray)
def asarray(site: CallSite, a: Any, dtype: Any = None) -> Numeric:
    return a if isinstance(a, Memory) and a.dtype == site.dtype else array(site, a)


@lowers(np.concatenate)
def concatenate(site: CallSite, arrays: Any, /, axis: Any = 0) -> Memory:
    if not isinstance(arrays, tuple | list) or not arrays or axis is None:
        raise Unsupported
    parts: list[Numeric] = [tensor(part) for part in arrays]
    if not parts[0].dims:
        raise Unsupported
    (along,) = [0] if isinstance(axis, int) else as_axes([axis], len(parts[0].dims))
    site.keep_layout(*parts)
    _require_alike(site, parts, but=along)
    dims = list(parts[0].dims)
    dims[along] = checks().bounded(sum((part.dims[along] for part in parts), ZERO), 0)
    made = allocator().allocate(site.dtype, tuple(dims), site.result)
    start: Int = ZERO
    for part in parts:
        assign(site, made.view(part.dims, made.strides, start * made.strides[along]), part)
        start += part.dims[along]
    return made


@lowers(np.stack)
def stack(site: CallSite, arrays: Any, axis: Any = 0) -> Memory:
    if not isinstance(arrays, tuple | list) or not arrays:
        raise Unsupported
    parts = [*map(site.operand, arrays)]
    (along,) = [0] if isinstance(axis, int) else as_axes([axis], len(parts[0].dims) + 1)
    site.keep_layout(*parts)
    _require_alike(site, parts)
    dims = parts[0].dims
    stacked = *dims[:along], integer(len(parts)), *dims[along:]
    made = allocator().allocate(site.dtype, stacked, site.result)
    strides = [*made.strides]
    step = strides.pop(along)
    for k, part in enumerate(parts):
        assign(site, made.view(dims, strides, step * k), part)
    return made


@lowers(np.repeat)
def repeated(site: CallSite, a: Any, repeats: Any, axis: Any = None) -> Memory:
    if not isinstance(a, Memory) or not a.dims:
        raise Unsupported
    if isinstance(repeats, Memory):
        return _repeated_unevenly(site, a, repeats, axis)
    times, last = checks().bounded(as_int(repeats), 0), len(a.dims) - 1
    (along,) = [last] if axis is None else as_axes([axis], len(a.dims))
    after = along + 1
    dims = *a.dims[:after], times, *a.dims[after:]
    copies = a.view(dims, [*a.strides[:after], ZERO, *a.strides[after:]])
    made = site.loops.copy(copies, site.result)
    joined = flat_view(made, 0 if axis is None else along, after + 1)
    assert joined is not None
    return joined


def _repeated_unevenly(site: CallSite, a: Memory, repeats: Memory, axis: Any) -> Memory:
    if len(a.dims) != 1 or len(repeats.dims) != 1 or not np.can_cast(repeats.dtype, np.intp):
        raise Unsupported
    as_axes(axis, 1)
    fit(repeats.dims, a.dims)
    counts = site.loops.map(lambda n: convert(n, INT), [repeats], a.dims, INT.dtype)
    total = Variable(ZERO)
    for k in loop(a.dims[0]):
        checks().require(counts[k,].real.is_below(LIMIT - total.get()))
        total.set(total.get() + counts[k,].real)
    made = allocator().allocate(site.dtype, (total.get(0, LIMIT),), site.result)
    site.poller.spend(made.dims[0])
    total.set(ZERO)
    for k in loop(a.dims[0]):
        start, count = total.get(0, LIMIT), counts[k,].real.narrowed(0, LIMIT)
        for copy in loop(count):
            made[start + copy,] = a[k,]
        total.set(start + count)
    return made


@lowers(np.tril_indices, np.triu_indices)
def triangle_indices(site: CallSite, n: Any, k: Any = None, m: Any = None) -> list[Memory]:
    height, width = _lengths((n, n if m is None else m))
    shift = ZERO if k is None else checks().bounded(as_int(k))
    checks().require(bytes_of((height, width), 1) < LIMIT)

    def span(row: Int) -> tuple[Int, Int]:
        """Return the first column of the triangle in a row, and how many it has."""
        if site.op.function is np.tril_indices:
            return ZERO, smaller(larger(row + shift + 1, 0), width)
        first = smaller(larger(row + shift, 0), width)
        return first, width - first

    total = Variable(ZERO)
    for row in loop(height):
        total.set(total.get() + span(row)[1])
    dims = (total.get(0, LIMIT),)
    rows, columns = (allocator().allocate(INT.dtype, dims, result) for result in site.op.results)
    site.poller.spend(dims[0])
    total.set(ZERO)
    for row in loop(height):
        start, (first, count) = total.get(0, LIMIT), span(row)
        for j in loop(count, (NO_UNROLLING,)):
            rows[start + j,], columns[start + j,] = whole(row), whole(first + j)
        total.set(start + count)
    return [rows, columns]
