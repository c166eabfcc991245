"""The conversions of Python objects into registers, and back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from s2sad.backends.llvm import library
from s2sad.backends.llvm.arithmetic import convert, widen
from s2sad.backends.llvm.assembly.code import (
    Variable,
    branches,
    call,
    load,
    load_length,
    offset,
    spill,
    stack,
)
from s2sad.backends.llvm.assembly.module import inside
from s2sad.backends.llvm.assembly.registers import NULL, TRUE, Int, Reg, constant, integer
from s2sad.backends.llvm.loops import Accumulator
from s2sad.backends.llvm.program import MAKE_RANGE, RANGE_PARTS
from s2sad.backends.llvm.state.allocation import allocator
from s2sad.backends.llvm.state.checks import checks
from s2sad.backends.llvm.state.references import references
from s2sad.backends.llvm.values import (
    Boxed,
    Memory,
    Number,
    Range,
    ReferenceSlot,
    literal,
    load_number,
    store_number,
    whole,
)
from s2sad.backends.llvm.variants import (
    DENSE,
    FAILED,
    LAYOUT,
    RAISED,
    ROWS,
    STRIDED,
    Expected,
)
from s2sad.ir.nodes import Value
from s2sad.ir.types import INT, NUMPY_NUMBERS, RANGE, Array, Scalar, Shape, scalar


def unbox(item: Reg, value: Value, expected: Expected, slot: ReferenceSlot | None = None) -> Any:
    """Read an object as the given value, or bail out if it is not of that type."""
    match kind := value.type:
        case Scalar():
            return _unbox_number(item, kind)
        case Array():
            check_array(item, value)
            return read_array(item, value, expected, slot)
        case Shape():
            return tuple(whole(checks().bounded(n, 0)) for n in _unbox_ints(item, kind.ndim or 0))
    if kind == RANGE:
        parts = invoke(references().entry(RANGE_PARTS), [Boxed(item)]).owner
        steps = Range(*(checks().bounded(part) for part in _unbox_ints(parts, 3)))
        checks().require(steps.step.ne(0))
        return steps
    return Boxed(item, slot)


def items_of(item: Reg, count: int) -> list[Reg]:
    checks().require(library.has_class(item, tuple))
    checks().require(load("i64", item, library.LENGTH).eq(count))
    return [call("ptr", "PyTuple_GetItem", item, k) for k in range(count)]


def _unbox_ints(item: Reg, count: int) -> list[Int]:
    return [_unbox_number(part, INT).real for part in items_of(item, count)]


def _unbox_number(item: Reg, type: Scalar) -> Number:
    first, *others = sorted(type.classes, key=lambda cls: (cls.__module__, cls.__name__))
    if not others:
        checks().require(library.has_class(item, first))
        return _read_number(item, first)
    result = Accumulator(literal(0, type))
    for scope, classes in zip(branches(library.has_class(item, first)), ([first], others)):
        with inside(scope):
            result.set(widen(_unbox_number(item, scalar(*classes)), type))
    return result.get()


def _read_number(item: Reg, cls: type) -> Number:
    if cls is bool:
        return Number(scalar(bool), call("i32", "PyObject_IsTrue", item).ne(0))
    if cls is not int:
        return load_number(scalar(cls), offset(item, library.NUMBER))
    overflow = stack(4)
    number = call("i64", "PyLong_AsLongLongAndOverflow", item, overflow)
    checks().require(load("i32", overflow).eq(0))
    return whole(number)


def check_array(item: Reg, value: Value) -> None:
    assert isinstance(value.type, Array) and value.type.ndim is not None
    checks().require(library.has_class(item, np.ndarray))
    checks().require(library.is_array(item, value.type.dtype, value.type.ndim))


def read_array(item: Reg, value: Value, expected: Expected, slot: ReferenceSlot | None) -> Memory:
    assert isinstance(value.type, Array) and value.type.ndim is not None
    dtype, axes = value.type.dtype, range(value.type.ndim)
    lengths, steps = load("ptr", item, library.DIMS), load("ptr", item, library.STRIDES)
    dims = [load_length(lengths, 8 * k) for k in axes]
    for k, size in enumerate(expected.sizes):
        if size is not None:
            checks().require(dims[k].eq(size), LAYOUT)
            dims[k] = integer(size)
    strides = [] if expected.layout == DENSE else [load("i64", steps, 8 * k) for k in axes]
    if expected.layout == DENSE:
        checks().require(library.has_flag(item, library.C_CONTIGUOUS), LAYOUT)
    elif expected.layout == ROWS:
        checks().require(strides[-1].eq(dtype.itemsize), LAYOUT)
        strides[-1] = integer(dtype.itemsize)
    data = load("ptr", item, library.DATA)
    return allocator().memory(
        dtype, tuple(dims), data, value, strides=tuple(strides), owner=item, slot=slot
    )


def unbox_result(
    item: Reg, value: Value, slot: ReferenceSlot, *, is_new: bool, is_users: bool
) -> Any:
    """Read what a call-back returned. A new array is made contiguous, where that cannot show.

    Only the user's code can try to write a read-only array: an adjoint writes what it owns.
    """
    if not isinstance(value.type, Array):
        return unbox(item, value, Expected(), slot)
    check_array(item, value)
    if is_users and allocator().flows.is_written_through(value):
        checks().require(library.has_flag(item, library.WRITEABLE))
    if not is_new or (value.type.ndim != 1 and allocator().flows[value].shows_layout):
        return read_array(item, value, Expected(STRIDED), slot)
    dense = Variable(item)
    yes, no = branches(library.has_flag(item, library.C_CONTIGUOUS), likely=True)
    with inside(yes):
        library.incref(item)
    with inside(no):
        dense.set(call("ptr", "PyArray_NewCopy", item, library.c_int(0)))
    item = dense.get()
    return read_array(item, value, Expected(), references().hold(item))


def box(item: Any, *, detach: bool = False, lend: bool = False) -> Reg:
    """Return a new reference to the Python form of a value, or null.

    With `detach` an array gets memory that NumPy owns. One on the stack always does, unless it is
    only lent to a function that writes it and keeps no reference.
    """
    match item:
        case Number():
            return _box_number(item)
        case Memory():
            layout = len(item.dims), spill(item.dims), spill(item.strides), item.address
            copies = TRUE if detach else item.owner.eq(NULL) & constant("i1", not lend)
            result: Reg = library.box_array(
                library.descriptor(item.dtype), *layout, item.owner, copies
            )
            return result
        case Range():
            parts = [whole(part) for part in (item.start, item.stop, item.step)]
            return box(invoke(references().entry(MAKE_RANGE), parts))
        case Boxed():
            library.incref(item.owner)
            return item.owner
    return box(box_tuple(item))


def box_tuple(items: Sequence[Any], *, detach: bool = False) -> Boxed:
    made = call("ptr", "PyTuple_New", len(items))
    slot = references().hold(made)
    for k, item in enumerate(items):
        boxed = box(item, detach=detach)
        checks().require(boxed.ne(NULL), FAILED)
        call("i32", "PyTuple_SetItem", made, k, boxed)
    return Boxed(made, slot)


def _box_number(number: Number) -> Reg:
    dtype, classes = number.dtype, number.type.classes
    if not classes.isdisjoint(NUMPY_NUMBERS):
        place = stack(dtype.itemsize)
        store_number(number, place)
        result: Reg = call("ptr", "PyArray_Scalar", place, library.descriptor(dtype), NULL)
    elif dtype.kind == "b":
        result = call("ptr", "PyBool_FromLong", convert(number, INT).real)
    else:
        name = {"i": "PyLong_FromLongLong", "f": "PyFloat_FromDouble", "c": "PyComplex_FromDoubles"}
        result = call("ptr", name[dtype.kind], *number.parts)
    return result


def invoke(
    function: Reg, items: Sequence[Any], *, lends_first: bool = False, is_users: bool = False
) -> Boxed:
    """Call a Python function. The user's own code keeps NumPy's floating-point warnings."""
    args = []
    for k, item in enumerate(items):
        if isinstance(item, Boxed):
            args.append(item.owner)
        else:
            args.append(box(item, lend=lends_first and k == 0))
            references().hold(args[-1])
    if is_users:
        result = call("ptr", "PyObject_Vectorcall", function, spill(args), integer(len(args)), NULL)
    else:
        result = library.call_quietly(function, spill(args), len(args))
    slot = references().hold(result, RAISED)
    return Boxed(result, slot)
