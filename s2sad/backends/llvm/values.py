"""The forms that a value of the IR takes while its code is being written.

A constant that is not a number is the Python object itself, and a pack is a tuple, list or slice.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from s2sad.backends.llvm.assembly.code import load, offset, store
from s2sad.backends.llvm.assembly.registers import NULL, ONE, ZERO, Int, Reg, constant, integer
from s2sad.ir.nodes import Value
from s2sad.ir.types import INT, Scalar, scalar
from s2sad.support.frozen import frozen

DType = np.dtype[Any]
Dims = tuple[Int, ...]
TINY = 64  # elements of an array that may live on the stack, and be copied where it moves


class Unsupported(Exception):
    """This use of a function has no native form, so the kernel calls the function itself."""


def llvm_type(dtype: DType) -> str:
    """Return the type of a number or, if it is complex, of each of its parts."""
    if dtype.kind in "fc":
        return "float" if dtype.char in "fF" else "double"
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


@frozen(eq=False)
class Number:
    """A number in registers."""

    type: Scalar
    real: Any  # a Reg; for 64-bit integers an Int
    imag: Any = None

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def dims(self) -> Dims:
        return ()

    @property
    def parts(self) -> list[Reg]:
        return [self.real] if self.imag is None else [self.real, self.imag]

    def like(self, *parts: Reg) -> Number:
        return Number(self.type, *parts)


def literal(value: Any, type: Scalar) -> Number:
    parts = (value.real, value.imag) if type.dtype.kind == "c" else (value,)
    return Number(type, *(constant(llvm_type(type.dtype), part) for part in parts))


def whole(value: Int) -> Number:
    return Number(INT, value)


def element_type(dtype: DType) -> Scalar:
    return scalar(dtype.type)


@dataclass(eq=False)
class ReferenceSlot:
    """A place that holds one reference. Whatever is left in it is dropped as the kernel ends."""

    address: Reg
    region: object  # that lets go of it, once past operation number `until`
    until: float


@frozen(eq=False)
class Memory:
    """An array. Its strides count bytes, and it has no owner if it is on the stack."""

    dtype: DType
    dims: Dims
    strides: Dims
    data: Reg
    origin: Value  # stands for it in questions about aliases
    tag: str
    owner: Reg = NULL
    slot: ReferenceSlot | None = (
        None  # that keeps the owner alive, unless the caller or a tape does
    )
    start: Int = ZERO

    @property
    def address(self) -> Reg:
        return offset(self.data, self.start)

    @property
    def is_dense(self) -> bool:
        """Tell whether it is known to be contiguous, in C order."""
        layout = zip(self.dims, self.strides, dense_strides(self.dims, self.dtype))
        return all(length.value == 1 or a.is_same(b) for length, a, b in layout)

    def view(self, dims: Sequence[Int], strides: Sequence[Int], skip: Int = ZERO) -> Memory:
        return replace(self, dims=tuple(dims), strides=tuple(strides), start=self.start + skip)

    def is_same(self, other: Memory) -> bool:
        mine, theirs = ((m.data, m.start, *m.dims, *m.strides) for m in (self, other))
        return self.dtype == other.dtype and are_same(mine, theirs)

    def place(self, index: Sequence[Int]) -> Int:
        return sum((i * stride for i, stride in zip(index, self.strides)), ZERO)

    def load(self, place: Int = ZERO) -> Number:
        pointer = offset(self.data, self.start + place, in_bounds=True)
        return load_number(element_type(self.dtype), pointer, self.tag)

    def store(self, number: Number, place: Int = ZERO) -> None:
        store_number(number, offset(self.data, self.start + place, in_bounds=True), self.tag)

    def __getitem__(self, index: Sequence[Int]) -> Number:
        return self.load(self.place(index))

    def __setitem__(self, index: Sequence[Int], number: Number) -> None:
        self.store(number, self.place(index))


@frozen(eq=False)
class Boxed:
    """Any Python object."""

    owner: Reg
    slot: ReferenceSlot | None = None


@frozen(eq=False)
class Range:
    """A `range` in registers."""

    start: Int
    stop: Int
    step: Int

    @staticmethod
    def of(limits: Sequence[Int]) -> Range:
        """Fill in what the arguments of `range` leave out."""
        return Range(ZERO, limits[0], ONE) if len(limits) == 1 else Range(*(*limits, ONE)[:3])


@frozen(eq=False)
class Span:
    """A tape: a run of the records that its family has saved."""

    first: Int
    count: Int


def load_number(type: Scalar, pointer: Reg, tag: str | None = None) -> Number:
    dtype = type.dtype
    if dtype.kind == "b":
        return Number(type, load("i8", pointer, 0, tag).ne(0))
    places = (0, dtype.itemsize // 2) if dtype.kind == "c" else (0,)
    return Number(type, *(load(llvm_type(dtype), pointer, at, tag) for at in places))


def store_number(number: Number, pointer: Reg, tag: str | None = None) -> None:
    for k, part in enumerate(number.parts):
        stored = part.cast("zext", "i8") if part.type == "i1" else part
        store(stored, pointer, k * number.dtype.itemsize // 2, tag)


def are_same(a: Sequence[Reg], b: Sequence[Reg]) -> bool:
    return len(a) == len(b) and all(x.is_same(y) for x, y in zip(a, b))


def size_of(dims: Sequence[Int]) -> Int:
    return reduce(Int.__mul__, dims, ONE)


def dense_strides(dims: Sequence[Int], dtype: DType) -> Dims:
    return tuple(size_of(dims[k + 1 :]) * dtype.itemsize for k in range(len(dims)))


def known_shape(dims: Sequence[Int], limit: int = TINY) -> tuple[int, ...] | None:
    """Return the lengths, if they are constants and make for at most `limit` elements."""
    shape = tuple(length.value for length in dims if length.value is not None)
    is_small = all(0 <= length <= limit for length in (*shape, math.prod(shape)))
    return shape if len(shape) == len(dims) and is_small else None


def indices(shape: tuple[int, ...]) -> Iterator[Dims]:
    return product(*([*map(integer, range(length))] for length in shape))
