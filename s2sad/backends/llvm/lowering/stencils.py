"""The adjoint of a stencil: one array, added into several shifted windows of another.

Done as written, each addition is a pass of its own, since the windows overlap. Instead the array
is stored once with a margin of zeros, and each element of the target gathers what it is due.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from s2sad.analysis.effects import is_basic
from s2sad.backends.llvm import arithmetic, library
from s2sad.backends.llvm.assembly.code import Variable, load, offset, when
from s2sad.backends.llvm.assembly.module import inside
from s2sad.backends.llvm.assembly.registers import ONE, all_of, integer
from s2sad.backends.llvm.loops import fill, is_unrolled
from s2sad.backends.llvm.lowering.indexing import select_from
from s2sad.backends.llvm.lowering.site import CallSite, Tensor, fit
from s2sad.backends.llvm.state.allocation import allocator, bytes_of
from s2sad.backends.llvm.state.references import references
from s2sad.backends.llvm.values import (
    Dims,
    DType,
    Memory,
    Number,
    Unsupported,
    are_same,
    element_type,
    literal,
)
from s2sad.ir.nodes import Call, Operation, Value
from s2sad.ir.primitives import add_item, subtract_item
from s2sad.ir.types import Array, Scalar
from s2sad.support.switches import enabled

_WIDEST_MARGIN = 16


def _is_spreading(op: Operation) -> bool:
    if not isinstance(op, Call) or op.function not in (add_item, subtract_item):
        return False
    array, index, value = op.args
    return (
        isinstance(value.type, Array)
        and is_basic(index)
        and not allocator().flows.may_overlap(array, value)
    )


def find_stencils(operations: Sequence[Operation]) -> Iterator[list[Call]]:
    """Yield the runs of updates of one array by one value. Only counting may come in between."""
    run: list[Call] = []
    for op in [*operations, Operation()] if enabled("gather") else ():
        values = [*op.results, *op.operands[1:]]
        if isinstance(op, Call) and op.results and all(isinstance(v.type, Scalar) for v in values):
            continue
        if run and not (
            isinstance(op, Call) and _is_spreading(op) and op.args[::2] == run[0].args[::2]
        ):
            if len(run) > 1:
                yield run
            run = []
        if isinstance(op, Call) and _is_spreading(op):
            run.append(op)


def _zeroed(dtype: DType, dims: Dims) -> Memory:
    """Return an array that is this place's own. It is zeroed only when its shape changes."""
    slot = references().new_slot(lasting=True)
    with inside(references().prologue):
        known = [Variable(-ONE) for _ in dims]

    def array() -> Memory:
        return allocator().memory(
            dtype, dims, offset(load("ptr", slot.address), library.HEADER), origin
        )

    origin = Value()
    with when(~all_of([old.get().eq(new) for old, new in zip(known, dims)]), likely=False):
        references().replace(slot, references().new_block(bytes_of(dims, dtype.itemsize)))
        fill(array(), literal(0, element_type(dtype)))
        for old, new in zip(known, dims):
            old.set(new)
    return array()


def gather(
    site: CallSite, updates: Sequence[Call], array: Any, indices: Sequence[Any], value: Any
) -> None:
    if not isinstance(value, Tensor) or value.dtype != array.dtype or value.dtype.kind not in "fc":
        raise Unsupported
    windows = [select_from(site, array, index) for index in indices]
    first, dims = windows[0], windows[0].view.dims
    if not dims or len(value.dims) > len(dims) or is_unrolled(dims):
        raise Unsupported
    shifts: list[list[Any]] = [
        [(a - b).value for a, b in zip(w.corner, first.corner)] for w in windows
    ]
    for window, shift in zip(windows, shifts):
        is_alike = are_same(window.view.dims, dims) and are_same(
            window.view.strides, first.view.strides
        )
        if (
            not is_alike
            or None in shift
            or not first.is_unit_stepped
            or max(map(abs, shift)) > _WIDEST_MARGIN
        ):
            raise Unsupported
        if not window.view.start.is_same(
            first.view.start + first.view.place([*map(integer, shift)])
        ):
            raise Unsupported
    fit(value.dims, dims)
    low, high = ([pick(along) for along in zip(*shifts)] for pick in (min, max))
    spans = [b - a for a, b in zip(low, high)]
    padded = _zeroed(value.dtype, tuple(n + 2 * span for n, span in zip(dims, spans)))
    box = tuple(n + span for n, span in zip(dims, spans))

    def part(whole: Memory, shape: Dims, corner: Sequence[int]) -> Memory:
        return whole.view(shape, whole.strides, whole.place([*map(integer, corner)]))

    def total(*numbers: Number) -> Number:
        result = literal(-0.0, numbers[0].type)
        for op, number in zip(updates, numbers):
            result = (arithmetic.add if op.function is add_item else arithmetic.subtract)(
                result, number
            )
        return result

    def add(old: Callable[[], Number], new: Number) -> Number:
        return arithmetic.add(old(), new)

    site.fuser.store(part(padded, dims, spans), value, lambda old, new: new)
    due = [part(padded, box, [b - s for b, s in zip(high, shift)]) for shift in shifts]
    totals = site.fuser.map(total, due, box, value.dtype)
    site.fuser.store(part(first.view, box, low), totals, add)
