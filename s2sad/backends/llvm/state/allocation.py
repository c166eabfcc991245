"""The memory of the arrays that a kernel makes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from s2sad.analysis.flows import Flows
from s2sad.backends.llvm import library
from s2sad.backends.llvm.assembly.code import (
    LIMIT,
    load,
    offset,
    spill,
    stack,
)
from s2sad.backends.llvm.assembly.module import module
from s2sad.backends.llvm.assembly.registers import (
    NULL,
    ZERO,
    Int,
    Reg,
    constant,
    integer,
    select,
)
from s2sad.backends.llvm.state.references import references
from s2sad.backends.llvm.values import (
    Dims,
    DType,
    Memory,
    dense_strides,
    known_shape,
    size_of,
)
from s2sad.backends.llvm.variants import (
    RAISED,
)
from s2sad.ir.nodes import Value
from s2sad.support.switches import enabled

_MOST_STACK_BYTES = 1 << 17  # of arrays; a thread may have as little as 512 KiB in all


class Allocator:
    """The source of a kernel's arrays, which places each by where `flows` says that it may go."""

    def __init__(self, flows: Flows) -> None:
        self.flows = flows
        self._stack_bytes = 0

    def memory(self, dtype: DType, dims: Dims, data: Reg, origin: Value, **rest: Any) -> Memory:
        strides = rest.pop("strides", None) or dense_strides(dims, dtype)
        return Memory(dtype, dims, strides, data, origin, self.flows[origin].name, **rest)

    def on_stack(self, dtype: DType, shape: Sequence[int], origin: Value) -> Memory:
        size = max(1, math.prod(shape)) * dtype.itemsize
        self._stack_bytes += size
        return self.memory(dtype, tuple(map(integer, shape)), stack(size), origin)

    def allocate(self, dtype: DType, dims: Dims, origin: Value, *, heap: bool = False) -> Memory:
        """Make an array on the stack, in NumPy or in the pool, as suits where it may go."""
        family, in_loop = self.flows[origin], module().scope.in_loop
        shape = known_shape(dims)
        is_confined = not family.travels or not (in_loop or family.outlives)
        may_use_stack = enabled("tiny") and not heap and self._stack_bytes < _MOST_STACK_BYTES
        if family.is_shared or (family.returned and not in_loop):
            layout = len(dims), spill(dims), NULL, NULL
            owner = library.new_array(library.descriptor(dtype), *layout)
            slot = references().hold(owner, RAISED)
            data = load("ptr", owner, library.DATA)
        elif (
            shape is not None
            and may_use_stack
            and (is_confined or self.flows.travels_by_copy(origin))
        ):
            return self.on_stack(dtype, shape, origin)
        else:
            owner = references().new_block(bytes_of(dims, dtype.itemsize))
            references().replace(slot := references().new_slot(), owner)
            data = offset(owner, library.HEADER)
        return self.memory(dtype, dims, data, origin, owner=owner, slot=slot)


def bytes_of(dims: Sequence[Int], item_size: int) -> Int:
    """Multiply lengths. A product that would overflow becomes one that cannot be allocated."""
    size = size_of(dims) * item_size
    if size.fits:
        return size
    estimate = constant("double", item_size)
    for length in dims:
        estimate *= length.cast("sitofp", "double")
    result: Int = select(estimate < LIMIT, size, ZERO + LIMIT)
    return result


current = ContextVar[Allocator]("allocator")
allocator = current.get
