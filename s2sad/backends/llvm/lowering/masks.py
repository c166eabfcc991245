"""Finding the true elements of a boolean array, 64 at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from s2sad.backends.llvm.arithmetic import convert
from s2sad.backends.llvm.assembly.code import (
    LIMIT,
    Variable,
    call,
    intrinsic,
    load,
    loop,
    offset,
    procedure,
    repeat,
    stack,
    store,
    when,
)
from s2sad.backends.llvm.assembly.registers import FALSE, TRUE, ZERO, Int, Reg, pure
from s2sad.backends.llvm.lowering.site import CallSite, as_int, as_ints, lowers, tensor
from s2sad.backends.llvm.state.allocation import allocator
from s2sad.backends.llvm.state.checks import checks
from s2sad.backends.llvm.values import Memory, Number, Unsupported, size_of, whole
from s2sad.ir.nodes import Value
from s2sad.ir.types import BOOL, INT
from s2sad.passes.masks import require_fit, vector_shape

_BYTES = "<64 x i8>"


def is_mask(part: Any) -> bool:
    return isinstance(part, Memory) and part.dtype.kind == "b" and len(part.dims) > 0


def _words(data: Reg, size: Int) -> Iterator[tuple[Int, Int]]:
    """Loop over a mask. Yield the place of every 64th element, and a bit for each from there."""
    padded = stack(64)
    for word in loop(((size + 63) >> 6).narrowed(0, LIMIT)):
        first = word * 64
        source = Variable(offset(data, first))
        with when(size - first < 64, likely=False):
            store(Reg(_BYTES, "zeroinitializer"), padded)
            call("void", "llvm.memcpy.p0.p0.i64", padded, source.get(), size - first, FALSE)
            source.set(padded)
        truths = pure("<64 x i1>", f"icmp ne {load(_BYTES, source.get())}, zeroinitializer")
        yield first, truths.cast("bitcast", "i64")


def _count(data: Reg, size: Int) -> Reg:
    count = Variable(ZERO)
    for _, bits in _words(data, size):
        count.set(count.get() + intrinsic("ctpop", bits))
    total: Reg = count.get()
    return total


class TrueElements:
    """The elements of an array that are not zero, in C order, and their `count`."""

    def __init__(self, site: CallSite, array: Memory) -> None:
        if array.dtype.kind != "b" or not array.is_dense:
            array = site.loops.map(lambda x: convert(x, BOOL), [array], array.dims, BOOL.dtype)
        self._mask, self._size = array, size_of(array.dims)
        counting = procedure("count_true", "i64", ("ptr", "i64"), _count, "noinline")
        self.count: Int = call("i64", counting, self._mask.address, self._size).narrowed(0, LIMIT)
        site.poller.spend(self._size)

    def __iter__(self) -> Iterator[tuple[Int, Int]]:
        """Loop over them. Yield how many came before each, and its place in the flat array."""
        before = Variable(ZERO)
        for first, bits in _words(self._mask.address, self._size):
            # Another thread may have changed the mask since it was counted.
            checks().require(before.get() + intrinsic("ctpop", bits) <= self.count)
            left = Variable(bits)
            with when(bits.ne(0)), repeat(lambda: rest.ne(0)):
                now, rank = left.get(), before.get(0, LIMIT)
                lowest = call("i64", "llvm.cttz.i64", now, TRUE, is_pure=True)
                yield rank, first + lowest.narrowed(0, 63)
                before.set(rank + 1)
                left.set(rest := now & (now - 1))
        checks().require(before.get().eq(self.count))

    def places(self, origin: Value | None = None) -> Memory:
        """Return what `np.flatnonzero` does."""
        made = allocator().allocate(INT.dtype, (self.count,), origin or Value())
        for rank, place in self:
            made[rank,] = whole(place)
        return made

    def indices(self, origins: list[Value]) -> list[Memory]:
        """Return what `np.nonzero` does."""
        made = [allocator().allocate(INT.dtype, (self.count,), origin) for origin in origins]
        for rank, place in self:
            for array, length in zip(made[:0:-1], self._mask.dims[::-1]):
                array[rank,] = whole(place.binary("urem", length))
                place = place.binary("udiv", length)
            made[0][rank,] = whole(place)
        return made


def flat_view(array: Memory, start: int, stop: int) -> Memory | None:
    """Join some neighbouring axes into one, if their elements are known to be evenly spaced."""
    dims, strides = array.dims, array.strides
    if not all(strides[k - 1].is_same(strides[k] * dims[k]) for k in range(start + 1, stop)):
        return None
    return array.view(
        [*dims[:start], size_of(dims[start:stop]), *dims[stop:]],
        [*strides[:start], *strides[stop - 1 :]],
    )


@lowers(np.flatnonzero)
def flatnonzero(site: CallSite, a: Any) -> Memory:
    if not tensor(a).dims:
        raise Unsupported
    return TrueElements(site, a).places(site.result)


@lowers(np.nonzero)
def nonzero(site: CallSite, a: Any) -> list[Memory]:
    if not tensor(a).dims:
        raise Unsupported
    return TrueElements(site, a).indices(site.op.results)


@lowers(require_fit)
def fits(site: CallSite, shape: Any, mask_shape: Any) -> Number:
    for length, wanted in zip(as_ints(mask_shape), as_ints(shape)):
        checks().require_equal(length, wanted)
    return Number(BOOL, TRUE)


@lowers(vector_shape)
def shape_of_vector(site: CallSite, length: Any) -> tuple[Number]:
    return (whole(as_int(length).narrowed(0, LIMIT)),)
