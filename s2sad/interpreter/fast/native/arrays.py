"""The regions of active arrays, and the chain rule on arrays of doubles, in native code."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from s2sad.backends.llvm import library
from s2sad.backends.llvm.assembly.code import (
    Variable,
    call,
    leave,
    load,
    loop,
    offset,
    stack,
    store,
    when,
)
from s2sad.backends.llvm.assembly.registers import FALSE, NULL, ONE, TRUE, ZERO, Int, Reg, select
from s2sad.interpreter.fast.layout import DOUBLE, MOST_AXES, InState, Permit
from s2sad.interpreter.fast.native import numbers, objects
from s2sad.interpreter.fast.native.objects import (
    at,
    checked,
    helper,
    in_list,
    is_a,
    known,
    new_reference,
)
from s2sad.interpreter.shadow import ArrayRegion


def chain(slope: Reg, adjoint: Reg) -> Reg:
    product: Reg = select(slope.eq(0.0) | adjoint.eq(0.0), 0.0, slope * adjoint)
    return product


@helper("ptr", "ptr", "ptr")
def region_of(state: Reg, array: Reg) -> Reg:
    """Do what `Shadow.region_of` does, or leave it to that unless the array is of doubles."""
    with when(~(is_a(array, np.ndarray) & objects.permits(state, Permit.RUN))):
        leave(objects.invoke(in_list(state, InState.REGION_OF), array))
    record = checked(numbers.allocation_of(state, array))
    with when(record.eq(known("None")) | (size := objects.bytes_in(array)).eq(0)):
        leave(objects.none())
    with when(~objects.holds_doubles(array)):
        leave(objects.invoke(in_list(state, InState.REGION_OF), array))
    allocation, start, end = (at(objects.tuple_items(record), k) for k in range(3))
    first = objects.data(array).cast("ptrtoint", "i64")
    is_all = size.eq(objects.to_int(end) - objects.to_int(start))
    is_whole = is_all & library.has_flag(array, library.C_CONTIGUOUS)
    parts = [
        new_reference(allocation),
        call("ptr", "PyLong_FromLongLong", first - objects.to_int(start)),
        call("ptr", "PyObject_GetAttr", array, known("shape")),
        call("ptr", "PyObject_GetAttr", array, known("strides")),
        new_reference(library.descriptor(DOUBLE)),
        call("ptr", "PyBool_FromLong", is_whole.cast("zext", "i64")),
    ]
    region = call("ptr", "PyType_GenericAlloc", objects.class_object(ArrayRegion), len(parts))
    for k, part in enumerate(parts):
        store(checked(part), objects.tuple_items(checked(region)), 8 * k)
    return region  # type: ignore[no-any-return]


def _slot_of(state: Reg, args: Reg, count: Int) -> Reg:
    """`slot_of(value)`, as the shadow table has it."""
    item = at(args, 0)
    with when((slot := numbers.slot_of_number(state, item)).ne(0)):
        leave(objects.from_int(slot))
    with when(objects.is_instance(item, np.ndarray) | objects.is_instance(item, np.void)):
        leave(region_of(state, item))
    return objects.none()


class _Strided(NamedTuple):
    """Doubles on `MOST_AXES` axes, as they lie on the stack. An axis of length 1 has no stride."""

    place: Reg

    @property
    def data(self) -> Reg:
        return at(self.place, 0)

    def length(self, axis: Int | int) -> Int:
        return load("i64", self.place, 8 * (1 + axis))  # type: ignore[no-any-return]

    def stride(self, axis: Int | int) -> Int:
        return load("i64", self.place, 8 * (1 + MOST_AXES + axis))  # type: ignore[no-any-return]

    def set_axis(self, axis: Int | int, length: Int, stride: Int) -> None:
        store(length, self.place, 8 * (1 + axis))
        store(select(length.eq(1), ZERO, stride), self.place, 8 * (1 + MOST_AXES + axis))


_OWN_NUMBER = 8 * (1 + 2 * MOST_AXES)  # where a description holds a number that is in no array


@helper("i1", "ptr", "ptr", "ptr")
def _describe(place: Reg, item: Reg, blocks: Reg) -> Reg:
    """Describe a number, an array, or the adjoint of a region. Return false if it is none such."""
    made = _Strided(place)
    for axis in range(MOST_AXES):
        made.set_axis(axis, ONE, ZERO)
    with when(is_a(item, float, np.float64, int)):
        store(objects.real_value(item), own := offset(place, _OWN_NUMBER))
        store(own, place)
        leave(TRUE)
    with when(is_a(item, np.ndarray)):
        rank = objects.rank_of(item)
        with when(~objects.holds_doubles(item) | (rank > MOST_AXES)):
            leave(FALSE)
        for k in loop(rank):
            made.set_axis(MOST_AXES - rank + k, *objects.axis_of(item, k))
        store(objects.data(item), place)
        leave(TRUE)
    with when(~is_a(item, ArrayRegion)):
        leave(FALSE)
    allocation, start, shape, strides, dtype = (at(objects.tuple_items(item), k) for k in range(5))
    block, rank = call("ptr", "PyDict_GetItem", blocks, allocation), objects.length(shape)
    with when(block.eq(NULL) | dtype.ne(library.descriptor(DOUBLE)) | (rank > MOST_AXES)):
        leave(FALSE)
    last = Variable(objects.to_int(start))
    for k in loop(rank):
        length, stride = (objects.to_int(at(objects.tuple_items(x), k)) for x in (shape, strides))
        made.set_axis(MOST_AXES - rank + k, length, stride)
        last.set(last.get() + select(stride > 0, stride * (length - 1), 0))
    store(offset(objects.data(block), objects.to_int(start)), place)
    result: Reg = last.get() + 8 <= objects.bytes_in(block)
    return result


def _add_product(state: Reg, args: Reg, count: Int) -> Reg:
    """`add_product(blocks, target, adjoint, first, second)` adds the chain of the last three.

    All four may be broadcast, so a target that is smaller gets a sum. It is a region that has a
    block, or a number, whose new value is then returned. The others are numbers, arrays or regions.
    If this cannot be done, the result is None.
    """
    target, *factors = sides = [_Strided(stack(_OWN_NUMBER + 8)) for _ in range(4)]
    for k, side in enumerate(sides):
        with when(~_describe(side.place, at(args, k + 1), at(args, 0))):
            leave(objects.none())
    lengths = [factors[0].length(axis) for axis in range(MOST_AXES)]
    for side in sides:
        for axis, length in enumerate(lengths):
            with when(side.length(axis).ne(1) & side.length(axis).ne(length)):
                leave(objects.none())

    def sweep(axis: int, places: list[Reg]) -> None:
        if axis == MOST_AXES:
            total, term, *slopes = (load("double", place) for place in places)
            for slope in slopes:
                term = chain(slope, term)
            return store(total + term, places[0])
        strides = [side.stride(axis) for side in sides]
        for k in loop(lengths[axis]):
            sweep(axis + 1, [offset(place, k * stride) for place, stride in zip(places, strides)])

    sweep(0, [side.data for side in sides])
    with when(is_a(at(args, 1), ArrayRegion)):
        leave(new_reference(at(args, 1)))
    return call("ptr", "PyFloat_FromDouble", load("double", target.data))  # type: ignore[no-any-return]


def _address(state: Reg, args: Reg, count: Int) -> Reg:
    return objects.from_int(objects.data(at(args, 0)).cast("ptrtoint", "i64"))


FUNCTIONS = {"slot_of": _slot_of, "add_product": _add_product, "address": _address}
