"""The fast paths that compute with active numbers, and those for the elements of arrays.

Each returns the result, null after an exception, or `declined()` if it has done nothing.
"""

from __future__ import annotations

import numpy as np

from s2sad.backends.llvm import library
from s2sad.backends.llvm.assembly.code import (
    Variable,
    call,
    intrinsic,
    leave,
    load,
    loop,
    offset,
    spill,
    store,
    when,
)
from s2sad.backends.llvm.assembly.registers import (
    FALSE,
    NULL,
    TRUE,
    ZERO,
    Int,
    Reg,
    integer,
    select,
)
from s2sad.interpreter.fast.layout import (
    DOUBLE,
    ENTRY,
    READ,
    WRITE,
    InSite,
    InState,
    Permit,
    Register,
)
from s2sad.interpreter.fast.native import numbers, objects
from s2sad.interpreter.fast.native.objects import at, checked, helper, in_list, is_a, register
from s2sad.rules import comparisons

_CONTIGUOUS = 0x3  # in either order


def field(name: str) -> int:
    assert ENTRY.fields is not None
    return ENTRY.fields[name][1]


def _class_code(number: Reg) -> Int:
    code: Int = select(is_a(number, float), ZERO, select(is_a(number, np.float64), integer(1), 2))
    return code


@helper("ptr", "ptr")
def _new_entry(state: Reg) -> Reg:
    """Return the place of the next entry. Any other step since the last one ends its segment."""
    chunk = in_list(state, InState.CHUNK)
    is_open = (
        (register(state, Register.USED) < load("i64", load("ptr", chunk, library.DIMS)))
        & objects.length(in_list(state, InState.TAPE)).eq(register(state, Register.TAPE_LENGTH))
        & objects.length(in_list(state, InState.TRACE)).eq(register(state, Register.TRACE_LENGTH))
    )
    with when(~is_open, likely=False):
        library.decref(checked(objects.invoke(in_list(state, InState.OPEN_SEGMENT))))
    used = register(state, Register.USED)
    objects.set_register(state, Register.USED, used + 1)
    return offset(objects.data(in_list(state, InState.CHUNK)), used * ENTRY.itemsize)


def _add_entry(state: Reg, result: Reg, /, **fields: Reg) -> None:
    """Add an entry. If that fails, the operation's result is dropped and the procedure left."""
    entry = _new_entry(state)
    with when(entry.eq(NULL), likely=False):
        library.decref(result)
        leave(NULL)
    for name, value in fields.items():
        store(
            value.cast("trunc", "i32") if name in ("code", "classes") else value, entry, field(name)
        )


def _activated(state: Reg, result: Reg) -> Reg:
    """Make a number the result of the last entry."""
    slot = -(register(state, Register.BASE) + register(state, Register.USED))
    with when(~numbers.activate(state, result, slot), likely=False):
        library.decref(result)
        leave(NULL)
    return result


@helper("ptr", "ptr")
def _boxed_anew(number: Reg) -> Reg:
    made = Variable(NULL)
    with when(is_a(number, float)):
        made.set(call("ptr", "PyFloat_FromDouble", objects.real_value(number)))
    with when(is_a(number, np.float64)):
        place = spill([objects.real_value(number)])
        made.set(call("ptr", "PyArray_Scalar", place, library.descriptor(DOUBLE), NULL))
    library.decref(number)
    box: Reg = made.get()
    return box


@helper("ptr", "ptr", "ptr", "ptr", "i64", "i64")
def record(state: Reg, callee: Reg, args: Reg, count: Int, code: Int) -> Reg:
    """Call an elementwise function of one or two real numbers."""
    a, b = at(args, 0), at(args, count - 1)
    made = Variable(checked(objects.call_with(callee, args, count)))
    with when(~is_a(made.get(), float, np.float64), likely=False):  # as a power may be complex
        library.decref(made.get())
        leave(objects.declined())
    with when(~objects.is_unshared(made.get()), likely=False):
        made.set(checked(_boxed_anew(made.get())))
    result = made.get()
    _add_entry(
        state,
        result,
        code=code,
        classes=_class_code(a) + 4 * _class_code(b),
        first=numbers.slot_of_number(state, a),
        second=select(count.eq(2), numbers.slot_of_number(state, b), 0),
        a=objects.real_value(a),
        b=objects.real_value(b),
        result=load("double", result, library.NUMBER),
    )
    return _activated(state, result)


@helper("ptr", "ptr", "ptr")
def _trend_of(state: Reg, site: Reg) -> Reg:
    """Return the bytes that hold the two running sums of a comparison."""
    trends, key = in_list(state, InState.TRENDS), in_list(site, InSite.KEY)
    with when((found := call("ptr", "PyDict_GetItem", trends, key)).ne(NULL), likely=True):
        leave(found)
    made = checked(call("ptr", "PyBytes_FromStringAndSize", spill([ZERO, ZERO]), 16))
    has_failed = call("i32", "PyDict_SetItem", trends, key, made).ne(0)
    library.decref(made)
    trend: Reg = select(has_failed, NULL, made)
    return trend


@helper("ptr", "ptr", "ptr", "ptr", "ptr")
def compare(state: Reg, site: Reg, callee: Reg, args: Reg) -> Reg:
    """Compare two real numbers, and follow their gap as `comparisons.trend` does.

    Only a comparison that may be a suspect is reported.
    """
    with when(in_list(site, InSite.MARK).ne(objects.known("None"))):  # it is not watched
        leave(objects.call_with(callee, args, 2))
    left, right = at(args, 0), at(args, 1)
    a, b = objects.real_value(left), objects.real_value(right)
    with when(~(a.eq(a) & b.eq(b)), likely=False):
        leave(objects.declined())
    trend = checked(_trend_of(state, site))
    result = checked(objects.call_with(callee, args, 2))
    with when(left.eq(right)):
        leave(result)
    gap, sums = intrinsic("fabs", a - b) + 1e-300, offset(trend, objects.BYTES_DATA)
    fast = gap + comparisons.FAST_MEMORY * load("double", sums)
    slow = gap + comparisons.SLOW_MEMORY * load("double", sums, 8)
    store(fast, sums)
    store(slow, sums, 8)
    is_left_active = numbers.slot_of_number(state, left).ne(0)
    side, threshold = select(is_left_active, a, b), select(is_left_active, b, a)
    point = (threshold > 0.5).cast("uitofp", "double") - (threshold < -0.5).cast("uitofp", "double")
    margin = intrinsic("fabs", threshold - point)
    is_near = (intrinsic("fabs", side - point) <= margin) & (margin <= comparisons.MARGIN)
    with when(a.eq(b) | is_near | comparisons.is_closing_in(fast, slow), likely=False):
        done = objects.invoke(in_list(state, InState.SUSPECT), callee, left, right, result, trend)
        with when(done.eq(NULL)):
            library.decref(result)
            leave(NULL)
        library.decref(done)
    return result


@helper("i1", "ptr")
def is_plain_slice(item: Reg) -> Reg:
    with when(~is_a(item, slice)):
        leave(FALSE)
    parts = [at(offset(item, objects.FIELDS), k) for k in range(3)]
    start, stop, step = (is_a(part, type(None), int, np.int64) for part in parts)
    result: Reg = start & stop & step
    return result


def _parts(args: Reg) -> tuple[Reg, Int]:
    """Return the items of the index that is an operation's second operand, and their count."""
    index = at(args, 1)
    items, count = Variable(objects.after(args, 1)), Variable(integer(1))
    with when(is_a(index, tuple)):
        items.set(objects.tuple_items(index))
        count.set(objects.length(index))
    return items.get(), count.get()


@helper("i1", "ptr", "i1")
def _is_plain_index(args: Reg, takes_arrays: Reg) -> Reg:
    """Test whether an index runs no code of the user's. If it has no array, it gives a view."""
    items, count = _parts(args)
    for k in loop(count):
        part = at(items, k)
        is_basic = is_a(part, int, np.int64, type(None), type(...)) | is_plain_slice(part)
        with when(~(is_basic | (takes_arrays & is_a(part, np.ndarray)))):
            leave(FALSE)
    return TRUE


@helper("i64", "ptr")
def _address_of_element(args: Reg) -> Reg:
    """Return where the one double lies that an index selects; 0 if it selects no such thing."""
    array, (items, count) = at(args, 0), _parts(args)
    with when(~(objects.holds_doubles(array) & objects.rank_of(array).eq(count))):
        leave(ZERO)
    address = Variable(objects.data(array).cast("ptrtoint", "i64"))
    for k in loop(count):
        with when(~is_a(part := at(items, k), int, np.int64)):
            leave(ZERO)
        index = call("i64", "PyNumber_AsSsize_t", part, NULL)  # clipped, if it is huge
        size, stride = objects.axis_of(array, k)
        index = select(index < 0, index + size, index)
        with when(~index.is_below(size)):
            leave(ZERO)
        address.set(address.get() + index * stride)
    found: Int = address.get()
    return found


def _element_fields(state: Reg, allocation: Reg, address: Int) -> dict[str, Reg]:
    """Return the fields of an entry that say which element it concerns."""
    touched, parts = in_list(state, InState.TOUCHED), objects.tuple_items(allocation)
    with when(call("i32", "PyList_Append", touched, at(parts, 0)).ne(0), likely=False):
        leave(NULL)
    return {"first": objects.length(touched) - 1, "offset": address - objects.to_int(at(parts, 1))}


@helper("ptr", "ptr", "ptr")
def get_element(state: Reg, args: Reg) -> Reg:
    """Index an array. A view needs no entry: its adjoint is the same view of the array's."""
    array, index = at(args, 0), at(args, 1)
    allocation = checked(numbers.allocation_of(state, array))
    is_constant = allocation.eq(objects.known("None"))
    with (
        when(~is_constant & objects.permits(state, Permit.RECORD)),
        when((address := _address_of_element(args)).ne(0)),
    ):
        fields = _element_fields(state, allocation, address)
        place = address.cast("inttoptr", "ptr")
        number = checked(call("ptr", "PyArray_Scalar", place, library.descriptor(DOUBLE), NULL))
        _add_entry(state, number, code=integer(READ), **fields)
        leave(_activated(state, number))
    with when(~_is_plain_index(args, is_constant)):
        leave(objects.declined())
    result = checked(call("ptr", "PyObject_GetItem", array, index))
    with when(~(is_constant | is_a(result, np.ndarray))):
        library.decref(result)
        leave(objects.declined())
    return result


@helper("ptr", "ptr", "ptr")
def set_element(state: Reg, args: Reg) -> Reg:
    """Assign a real number to an element, or any constant to part of a constant array."""
    array, index, value = (at(args, k) for k in range(3))
    allocation = checked(numbers.allocation_of(state, array))
    source = numbers.slot_of_number(state, value)
    with when(allocation.eq(objects.known("None"))):
        with when(source.ne(0) | ~_is_plain_index(args, TRUE)):
            leave(objects.declined())
        with when(call("i32", "PyObject_SetItem", array, index, value).ne(0)):
            leave(NULL)
        leave(objects.none())
    is_number = is_a(value, float, np.float64, int)
    with when(
        ~(
            is_number
            & objects.permits(state, Permit.RECORD)
            & library.has_flag(array, library.WRITEABLE)
        )
    ):
        leave(objects.declined())
    address, number = _address_of_element(args), objects.real_value(value)
    with when(address.eq(0) | ~number.eq(number) | ~_has_distinct_elements(array)):
        leave(objects.declined())
    fields = _element_fields(state, allocation, address)
    _add_entry(state, NULL, code=integer(WRITE), second=source, b=number, **fields)
    store(number, address.cast("inttoptr", "ptr"))
    return objects.none()


@helper("i1", "ptr")
def _has_distinct_elements(array: Reg) -> Reg:
    """Test whether an array of doubles is contiguous, or has strides that keep elements apart."""
    with when(library.has_flag(array, _CONTIGUOUS)):
        leave(TRUE)
    rank, covered = objects.rank_of(array), Variable(integer(8))
    for k in loop(rank):
        size, stride = objects.axis_of(array, rank - 1 - k)
        stride = select(stride < 0, -stride, stride)
        with when((size > 1) & (stride < covered.get())):
            leave(FALSE)
        covered.set(covered.get() + stride * (size - 1))
    return TRUE
