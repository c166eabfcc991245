"""The transport of values across the end of a branch, an iteration or a tape, as registers.

An array crosses by reference, as its owner, address, lengths and strides. If it is tiny and nobody
can tell the difference, its elements cross instead, and it never leaves registers. A part that is
the same on every path does not cross at all, so what is known about it stays known.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from s2sad.backends.llvm.assembly.code import LIMIT, Variable, global_bytes
from s2sad.backends.llvm.assembly.module import CodeScope, inside, module
from s2sad.backends.llvm.assembly.registers import FALSE, NULL, Int, Reg, constant
from s2sad.backends.llvm.loops import each_index
from s2sad.backends.llvm.program import NONE
from s2sad.backends.llvm.state.allocation import allocator
from s2sad.backends.llvm.state.assumptions import assumptions
from s2sad.backends.llvm.state.references import references
from s2sad.backends.llvm.values import (
    Boxed,
    Memory,
    Number,
    Range,
    ReferenceSlot,
    Span,
    dense_strides,
    element_type,
    indices,
    known_shape,
    llvm_type,
    whole,
)
from s2sad.ir.nodes import Value
from s2sad.ir.types import RANGE, Array, Scalar, Shape, TapeType
from s2sad.support.frozen import frozen
from s2sad.support.switches import enabled

Part = tuple[str, tuple[int, ...]]  # a type, and for an integer perhaps its bounds
_POINTER: Part = "ptr", ()
_LENGTH: Part = "i64", (0, LIMIT)


@frozen()
class TransportForm:
    """The registers that a value is split into. None stands for a value that is never read."""

    value: Value
    shape: tuple[int, ...] | None = None  # of an array whose elements cross
    is_dense: bool = False  # then the strides follow from the lengths

    @property
    def has_owner(self) -> bool:
        """Tell whether the first part is a reference."""
        kind = self.value.type
        return self.shape is None and not (
            isinstance(kind, Scalar | Shape | TapeType) or kind == RANGE
        )

    def layout(self) -> list[Part]:
        match kind := self.value.type:
            case Array() if self.shape is None:
                strides: list[Part] = [] if self.is_dense else [("i64", ())]
                return [
                    _POINTER,
                    _POINTER,
                    *[_LENGTH] * (kind.ndim or 0),
                    *strides * (kind.ndim or 0),
                ]
            case Scalar() | Array():
                number: list[Part] = [(llvm_type(kind.dtype), ())] * (
                    2 if kind.dtype.kind == "c" else 1
                )
                return [part for _ in indices(self.shape or ()) for part in number]
            case Shape():
                return [_LENGTH] * (kind.ndim or 0)
            case TapeType():
                return [_LENGTH] * 2
        return [("i64", (-16 * LIMIT, 16 * LIMIT))] * 3 if kind == RANGE else [_POINTER]

    def parts(self, item: Any) -> list[Reg]:
        match item:
            case None:
                return self._blank()
            case Memory() if self.shape is not None:
                return [part for index in indices(self.shape) for part in item[index].parts]
            case Memory():
                return [
                    item.owner,
                    item.address,
                    *item.dims,
                    *(() if self.is_dense else item.strides),
                ]
            case Number():
                return item.parts
            case Range():
                return [item.start, item.stop, item.step]
            case Span():
                return [item.first, item.count]
            case Boxed():
                return [item.owner]
        return [length.real for length in item]

    def _blank(self) -> list[Reg]:
        """Return the parts of zero, of None, or of an array of zeros or of no elements."""
        if self.has_owner and not isinstance(self.value.type, Array):
            return [references().entry(NONE)]
        parts = [constant(type, 0) for type, _ in self.layout()]
        return [NULL, global_bytes("nothing", 16), *parts[2:]] if self.has_owner else parts

    def assemble(self, parts: Sequence[Any], slot: ReferenceSlot | None = None) -> Any:
        match kind := self.value.type:
            case Scalar():
                return Number(kind, *parts)
            case Array() if self.shape is not None:
                array, width = (
                    allocator().on_stack(kind.dtype, self.shape, self.value),
                    1 + (kind.dtype.kind == "c"),
                )
                for k, index in enumerate(indices(self.shape)):
                    array[index] = Number(
                        element_type(kind.dtype), *parts[k * width : (k + 1) * width]
                    )
                return array
            case Array():
                owner, data, *layout = parts
                dims, strides = tuple(layout[: kind.ndim]), tuple(layout[kind.ndim :])
                return allocator().memory(
                    kind.dtype, dims, data, self.value, strides=strides, owner=owner, slot=slot
                )
            case Shape():
                return tuple(map(whole, parts))
            case TapeType():
                return Span(*parts)
        return Range(*parts) if kind == RANGE else Boxed(parts[0], slot)


def crossing_shape(item: Any) -> tuple[int, ...] | None:
    """Return the shape of an array whose elements may cross in its place."""
    if not isinstance(item, Memory) or not enabled("tiny"):
        return None
    is_compact = item.is_dense or item.owner is NULL
    return (
        known_shape(item.dims)
        if is_compact and allocator().flows.travels_by_copy(item.origin)
        else None
    )


def on_heap(array: Memory) -> Memory:
    copy = allocator().allocate(array.dtype, array.dims, array.origin, heap=True)
    for index in each_index(array.dims):
        copy[index] = array[index]
    return copy


def referable(item: Any) -> Any:
    """Move an array off the stack, if it is there only because it was expected to be copied."""
    if (
        isinstance(item, Memory)
        and item.owner is NULL
        and allocator().flows.travels_by_copy(item.origin)
    ):
        return on_heap(item)
    return item


class Carrier:
    """The variables in which a value crosses. It holds a reference of its own to an owner."""

    def __init__(self, form: TransportForm, kept: Sequence[Reg | None]) -> None:
        self.form, self._kept = form, kept
        self._variables = [Variable(type) for type, _ in form.layout()]
        self._slot = references().new_slot() if form.has_owner and kept[0] is None else None

    def receive(self, value: Value | None = None) -> Any:
        """Return what was sent. After a loop that is one of its results, and not its state."""
        columns = zip(self._kept, self._variables, self.form.layout())
        parts = [
            variable.get(*bounds) if kept is None else kept
            for kept, variable, (_, bounds) in columns
        ]
        return replace(self.form, value=value or self.form.value).assemble(parts, self._slot)

    @staticmethod
    def send(carriers: Sequence[Carrier], loads: Sequence[Sequence[Reg]]) -> None:
        """Set all at once. The references that they drop may be what keeps the new values alive."""
        owners = [(c._slot, parts[0]) for c, parts in zip(carriers, loads) if c._slot is not None]
        for _, owner in owners:
            references().incref(owner)
        for slot, owner in owners:
            references().replace(slot, owner)
        for carrier, parts in zip(carriers, loads):
            for kept, variable, part in zip(carrier._kept, carrier._variables, parts):
                if kept is None:
                    variable.set(part)


def simplified(part: Reg) -> Reg:
    return part.simplified() if isinstance(part, Int) else part


def merge(results: Sequence[Value], arms: Sequence[tuple[CodeScope, Sequence[Any]]]) -> list[Any]:
    """Pass on what the branches of an `if` yield. Each arm is a scope and its values."""
    carriers, outer = [], module().scope
    loads: list[list[list[Reg]]] = [[] for _ in arms]
    for k, result in enumerate(results):
        items = [values[k] for _, values in arms]
        form = _common_form(result, [scope for scope, _ in arms], items)
        for (scope, _), item, load in zip(arms, items, loads):
            with inside(scope):
                load.append([*map(simplified, form.parts(item))])
        defined = [load[k] for load, item in zip(loads, items) if item is not None]
        kept: list[Reg | None] = [None] * len(form.layout())
        if len(defined) == len(arms) or not form.has_owner:
            for j, (first, *others) in enumerate(zip(*defined)):
                if first.is_visible_in(outer) and all(
                    other.is_visible_in(outer) and first.is_same(other) for other in others
                ):
                    kept[j] = first
        if form.has_owner and any(item is not None and item.slot is not None for item in items):
            kept[0] = None
        carriers.append(Carrier(form, kept))
    for (scope, _), load in zip(arms, loads):
        with inside(scope):
            Carrier.send(carriers, load)
    return [carrier.receive() for carrier in carriers]


def _common_form(result: Value, scopes: Sequence[CodeScope], items: list[Any]) -> TransportForm:
    """Choose a form that suits every branch. It replaces the items that have to be moved."""
    defined = [(k, scope) for k, scope in enumerate(scopes) if isinstance(items[k], Memory)]
    shapes, is_dense = set(), True
    for k, scope in defined:
        with inside(scope):
            shapes.add(crossing_shape(items[k]))
    if len(shapes) == 1 and None not in shapes:
        return TransportForm(result, shapes.pop())
    for k, scope in defined:
        with inside(scope):
            items[k] = referable(items[k])
            is_dense &= items[k].is_dense
    return TransportForm(result, None, is_dense)


class State:
    """A value that a loop carries. An array is assumed to keep its shape and stay contiguous."""

    def __init__(self, value: Value, initial: Any) -> None:
        is_steady = isinstance(initial, Memory) and assumptions().assumes("shapes")
        is_steady = is_steady and not allocator().flows[value].resized  # as a list's column is
        shape = crossing_shape(initial) if is_steady else None
        if shape is None:
            initial = self._prepared(initial)
        is_dense = isinstance(value.type, Array) and assumptions().assumes("strides")
        self.form = TransportForm(value, shape, is_dense and (initial is None or initial.is_dense))
        self.initial = self.form.parts(initial)
        self._dims = initial.dims if is_steady else ()
        kept: list[Reg | None] = [None] * len(self.initial)
        if is_steady and shape is None:
            kept[2 : 2 + len(self._dims)] = self._dims
        self.carrier = Carrier(self.form, kept)

    @staticmethod
    def _prepared(item: Any) -> Any:
        """Return an array in the form in which it enters a loop.

        A broadcast array is expanded, since the arrays that follow it will be contiguous.
        """
        layout = zip(item.dims, item.strides) if isinstance(item, Memory) else ()
        is_broadcast = any(stride.value == 0 and length.value != 1 for length, stride in layout)
        return (
            on_heap(item)
            if is_broadcast and allocator().flows.travels_by_copy(item.origin)
            else referable(item)
        )

    def parts(self, item: Any) -> list[Reg]:
        """Check the assumptions about the next value, and return its parts."""
        if item is None and self._dims:
            assumptions().speculate("shapes", FALSE)
        if isinstance(item, Memory):
            for length, steady in zip(item.dims, self._dims):
                assumptions().speculate_equal("shapes", length, steady)
            if self.form.shape is None:
                item = self._prepared(item)
                wanted = zip(item.dims, item.strides, dense_strides(item.dims, item.dtype))
                for length, stride, dense in wanted if self.form.is_dense else ():
                    assumptions().speculate("strides", stride.eq(dense) | length.eq(1))
        return self.form.parts(item)
