"""What products and solves share: stacks of matrices, and the choice to leave a call to NumPy."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from s2sad.backends.llvm.arithmetic import convert
from s2sad.backends.llvm.assembly.code import branches, loop
from s2sad.backends.llvm.assembly.module import inside
from s2sad.backends.llvm.assembly.registers import ONE, ZERO, Int, Reg, larger, select
from s2sad.backends.llvm.linalg.routines import part, quotient
from s2sad.backends.llvm.lowering.site import CallSite, broadcast
from s2sad.backends.llvm.state.assumptions import assumptions
from s2sad.backends.llvm.state.checks import checks
from s2sad.backends.llvm.state.parts import is_in_part
from s2sad.backends.llvm.transport import merge
from s2sad.backends.llvm.values import Dims, DType, Memory, element_type, size_of
from s2sad.ir.nodes import Value


def by_size(site: CallSite, is_small: Reg, dims: Dims, natively: Callable[[], Any]) -> Any:
    """Choose between native code and NumPy as the kernel runs. Both give a result of this shape."""

    def by_numpy() -> Any:
        assert site.call_back is not None
        result = site.call_back()
        for array in result if site.op.unpacks else [result]:
            for length, wanted in zip(array.dims, dims):
                checks().require_equal(length, wanted)
        return result

    if is_in_part():
        assumptions().speculate("parts", is_small)
        return natively()
    if is_small.value is not None:
        return natively() if is_small.value else by_numpy()
    arms = []
    for scope, compute in zip(branches(is_small), (natively, by_numpy)):
        with inside(scope):
            arms.append((scope, compute() if site.op.unpacks else [compute()]))
    merged = merge(site.op.results, arms)
    return merged if site.op.unpacks else merged[0]


def in_dtype(site: CallSite, array: Memory, dtype: DType) -> Memory:
    """Return an array as memory that can be read now, converted if it has another dtype."""
    if array.dtype != dtype:
        type = element_type(dtype)
        array = site.loops.map(lambda x: convert(x, type), [array], array.dims, dtype, Value())
    return array


def with_axis(array: Memory, position: int) -> Memory:
    """Insert an axis of length 1, which then has this place from the end."""
    k = len(array.dims) + 1 + position
    dims, strides = array.dims, array.strides
    return array.view((*dims[:k], ONE, *dims[k:]), (*strides[:k], ZERO, *strides[k:]))


def stack_shape(site: CallSite, *arrays: Memory) -> Dims:
    """Return the shape to which the axes before the last two broadcast."""
    shape = broadcast([array.dims[:-2] for array in arrays])
    if len(shape) > 1:  # NumPy orders these axes as the operands do
        site.keep_layout(*arrays)
    return shape


def each_matrix(
    shape: Dims, *arrays: Memory, run: tuple[Int, Int] | None = None
) -> Iterator[list[Memory]]:
    """Loop over stacks that broadcast to a shape, or over a run: its start and its length."""
    first, count = run or (ZERO, size_of(shape))
    for step in loop(count):
        index, rest = list[Int](), first + step
        for length in shape[:0:-1]:
            outer = quotient(rest, larger(length, 1))
            index.insert(0, rest - outer * length)
            rest = outer
        yield [_matrix_at(array, [rest, *index], shape) for array in arrays]


def _matrix_at(array: Memory, index: list[Int], shape: Dims) -> Memory:
    axes = zip(reversed(array.dims[:-2]), reversed(index), reversed(shape))
    places = [k if n.is_same(full) else select(n.eq(1), ZERO, k) for n, k, full in axes]
    return part(array, *reversed(places), None, None)
