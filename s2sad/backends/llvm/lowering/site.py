"""The table of array operations that have a native form, and what their lowerings share."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from s2sad.analysis.flows import Flows
from s2sad.backends.llvm.arithmetic import convert
from s2sad.backends.llvm.assembly.registers import ONE, Int, Reg, all_of, select
from s2sad.backends.llvm.nests import ArrayLoops
from s2sad.backends.llvm.state.allocation import allocator
from s2sad.backends.llvm.state.assumptions import assumptions
from s2sad.backends.llvm.state.checks import checks
from s2sad.backends.llvm.state.polling import Poller
from s2sad.backends.llvm.values import (
    Dims,
    DType,
    Memory,
    Number,
    Unsupported,
    element_type,
)
from s2sad.ir.nodes import Call, Value
from s2sad.ir.types import INT, Array, Scalar
from s2sad.support.frozen import frozen

F = TypeVar("F", bound=Callable[..., Any])
Numeric = Number | Memory
LOWERINGS: dict[Any, tuple[Callable[..., Any], inspect.Signature]] = {}


def lowers(*functions: Any) -> Callable[[F], F]:
    """Register a lowering. It takes a `CallSite` and the operands, and returns the result.

    It may raise `Unsupported`, but only before it has written anything that has an effect.
    """

    def decorate(lowering: F) -> F:
        LOWERINGS.update(dict.fromkeys(functions, (lowering, inspect.signature(lowering))))
        return lowering

    return decorate


@frozen()
class CallSite:
    """A call that is being lowered."""

    op: Call
    flows: Flows
    poller: Poller
    # It writes a call of the function itself, and returns the result. None if a pass made it.
    call_back: Callable[[], Any] | None
    is_plain_sum: bool  # it is a `total += term` that may be done in any order
    is_in_bounds: bool  # its subscript has been checked already
    solve_by_factors: Callable[[Memory, Memory], None] | None  # that it shares with other solves

    @property
    def loops(self) -> ArrayLoops:
        return ArrayLoops(self.poller)

    @property
    def result(self) -> Value:
        return self.op.results[0]

    @property
    def dtype(self) -> DType:
        if not isinstance(self.result.type, Scalar | Array):
            raise Unsupported
        return self.result.type.dtype

    @property
    def element(self) -> Scalar:
        kind = self.result.type
        return kind if isinstance(kind, Scalar) else element_type(self.dtype)

    def operand(self, value: Any) -> Numeric:
        """Return a number or an array. One of rank 0 is read as a number."""
        if not isinstance(value, Numeric):
            raise Unsupported
        return value if isinstance(value, Number) or value.dims else value.load()

    def memory(self, value: Any) -> Memory:
        """Return an array as memory. A number becomes one of rank 0."""
        if isinstance(value, Number):
            array = allocator().allocate(value.dtype, (), self.result)
            array.store(value)
            return array
        return tensor(value)

    def keep_layout(self, *operands: Any) -> None:
        """Make sure that no one can tell that the result is in C order.

        A kernel's arrays always are, while NumPy follows the operands.
        """
        kind = self.result.type
        if (
            isinstance(kind, Array)
            and (kind.ndim or 0) > 1
            and self.flows[self.result].shows_layout
        ):
            in_order = is_in_c_order([x for x in operands if isinstance(x, Memory)])
            if not in_order.value:
                if not assumptions().assumes("order"):
                    raise Unsupported
                assumptions().speculate("order", in_order)


def is_in_c_order(arrays: Sequence[Memory]) -> Reg:
    """Test that NumPy would lay out a result of these operands as a kernel does."""
    tests = []
    for array in (array for array in arrays if not array.is_dense):
        steps = [select(s < 0, -s, s) for s in array.strides]
        tests += [a.eq(0) | (a >= b) for k, a in enumerate(steps) for b in steps[k + 1 :]]
    return all_of(tests)


def tensor(value: Any) -> Memory:
    if not isinstance(value, Memory):
        raise Unsupported
    return value


def as_int(value: Any) -> Int:
    if not isinstance(value, Number) or value.dtype.kind not in "iu":
        raise Unsupported
    result: Int = convert(value, INT, checked=True).real
    return result


def as_ints(value: Any) -> list[Int]:
    return [as_int(item) for item in (value if isinstance(value, tuple | list) else [value])]


def known(value: Any) -> Any:
    """Return the constant that an option holds."""
    if isinstance(value, tuple | list):
        return tuple(map(known, value))
    if isinstance(value, Number) and value.real.value is not None and value.dtype.kind in "bi":
        return value.real.value
    if value is None or isinstance(value, str):
        return value
    raise Unsupported


def as_axes(value: Any, ndim: int) -> list[int]:
    """Return the axes that an option names, counted from the front. None names all."""
    given = (
        range(ndim)
        if value is None
        else known(value if isinstance(value, tuple | list) else [value])
    )
    axes = [axis % ndim for axis in given if type(axis) is int and -ndim <= axis < ndim]
    if len(set(axes)) != len(given):
        raise Unsupported
    return axes


def broadcast(shapes: Sequence[Dims]) -> Dims:
    """Return the shape to which several broadcast, or bail out."""
    dims = []
    for axis in range(-max(map(len, shapes)), 0):
        length = ONE
        for other in (shape[axis] for shape in shapes if len(shape) >= -axis):
            if length.value == 1:
                length = other
            elif other.value == 1 or other.is_same(length):
                continue
            elif assumptions().assumes("broadcast"):
                assumptions().speculate_equal("broadcast", length, other)
            else:
                checks().require(length.eq(other) | length.eq(1) | other.eq(1))
                length = select(length.eq(1), other, length)
        dims.append(length)
    return tuple(dims)


def fit(shape: Dims, dims: Dims) -> None:
    """Bail out unless a shape, of no higher rank, broadcasts to `dims`."""
    for length, wanted in zip(reversed(shape), reversed(dims)):
        if length.value != 1 and not length.is_same(wanted):
            if assumptions().assumes("broadcast"):
                assumptions().speculate_equal("broadcast", length, wanted)
            else:
                checks().require(length.eq(wanted) | length.eq(1))
