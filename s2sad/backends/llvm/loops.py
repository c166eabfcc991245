"""Small loops over arrays, and what all loops over arrays share."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from s2sad.backends.llvm.assembly.code import NO_UNROLLING, Variable, independent_iterations, loop
from s2sad.backends.llvm.assembly.registers import Int
from s2sad.backends.llvm.values import (
    DType,
    Memory,
    Number,
    element_type,
    known_shape,
    literal,
    size_of,
)
from s2sad.support.frozen import frozen
from s2sad.support.switches import enabled

UNROLLED = 16  # elements of a loop that is written out as straight code


def is_unrolled(dims: Sequence[Int], limit: int = UNROLLED) -> bool:
    return known_shape(dims, limit) is not None and enabled("tiny")


def each_index(dims: Sequence[Int], unroll: bool | None = None) -> Iterator[tuple[Int, ...]]:
    """Loop over a shape in C order."""
    unroll = is_unrolled(dims) if unroll is None else unroll
    if not dims:
        yield ()
        return
    for first in loop(dims[0], unroll=unroll):
        for rest in each_index(dims[1:], unroll):
            yield first, *rest


def fill(array: Memory, number: Number) -> None:
    """Set every element of a contiguous array."""
    size = size_of(array.dims)
    for k in loop(size, (NO_UNROLLING,), unroll=is_unrolled([size])):
        array.store(number, k * array.dtype.itemsize)


def update_all(array: Memory, other: Memory, combine: Callable[[Number, Number], Number]) -> None:
    """Combine each element of a contiguous array with that of another."""
    for k in loop(size_of(array.dims), (NO_UNROLLING,)):
        place = k * array.dtype.itemsize
        array.store(combine(array.load(place), other.load(place)), place)


def vector_hints(count: Int, is_interleaved: bool) -> list[str]:
    copies = 2 if is_interleaved else 1
    hints = [independent_iterations(), f'!"llvm.loop.interleave.count", i32 {copies}']
    return hints if is_unrolled([count], 2 * UNROLLED) else [*hints, NO_UNROLLING]


@frozen()
class Reduction:
    """A way to combine elements into one, such as a sum or a maximum."""

    dtype: DType  # in which it accumulates
    identity: Any
    combine: Callable[[Number, Number], Number]  # may be applied in any order

    @property
    def start(self) -> Number:
        return literal(self.identity, element_type(self.dtype))


class Accumulator:
    """A number that a loop updates."""

    def __init__(self, initial: Number) -> None:
        self._type, self._parts = initial.type, [Variable(part) for part in initial.parts]

    def get(self) -> Number:
        return Number(self._type, *(part.get() for part in self._parts))

    def set(self, number: Number) -> None:
        for variable, part in zip(self._parts, number.parts):
            variable.set(part)
