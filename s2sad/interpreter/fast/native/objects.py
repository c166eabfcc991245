"""Python's objects as native code sees them, and the state of a recording."""

from __future__ import annotations

import abc
import collections
import functools
import itertools
import operator
import threading
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from s2sad.backends.llvm import library
from s2sad.backends.llvm.assembly import jit
from s2sad.backends.llvm.assembly.code import (
    Variable,
    call,
    leave,
    load,
    loop,
    offset,
    procedure,
    spill,
    store,
    symbol,
    when,
)
from s2sad.backends.llvm.assembly.registers import NULL, Int, Reg, constant
from s2sad.interpreter.fast.layout import DOUBLE, InState, Permit, Register
from s2sad.interpreter.python.overrides import DISPATCHER
from s2sad.interpreter.reads import FIELD_OF_A_TUPLE
from s2sad.interpreter.shadow import ArrayRegion
from s2sad.ir import language
from s2sad.support.versions import LazyImport

# Offsets in CPython's structs.
TUPLE_ITEMS, BYTES_DATA, TYPE_FLAGS = tuple.__basicsize__, bytes.__basicsize__ - 1, 168
_ITEM_SIZE = 40  # in a dtype
_DTYPE_NUMBER, _LAST_NUMERIC_DTYPE = 28, np.dtype(np.clongdouble).num
IS_A_CLASS = 1 << 31  # among the flags of a type
FIELDS = 16  # the first of any object of fixed size

TRAVERSE, TYPE_DICT, TYPE_BASES, TYPE_ORDER = 184, 264, 336, 344

_VIEWS = {0: 0}.keys(), {0: 0}.values(), {0: 0}.items()
VIEWS = tuple(map(type, _VIEWS))
ITERABLES = (
    *(range, zip, enumerate, collections.deque, set, frozenset, *VIEWS, map, itertools.chain),
    *map(type, (reversed([0]), *map(iter, ([0], (0,), {0}, range(0), *_VIEWS)))),
)
BUILT_IN_CALLEES = (
    *(types.BuiltinFunctionType, types.MethodDescriptorType, np.ufunc, DISPATCHER, type),
)
_CLASSES = (
    *(float, np.float64, int, np.int64, bool, np.bool_, type(None), type(...), str, slice),
    *(object, bytes, super, threading.local, np.complex128, np.dtype),
    *(list, tuple, dict, type, np.ndarray, np.void, np.ufunc, *ITERABLES, DISPATCHER),
    *(types.FunctionType, types.MethodType, types.BuiltinFunctionType, types.ModuleType),
    *(types.MethodDescriptorType, types.MemberDescriptorType, FIELD_OF_A_TUPLE, LazyImport),
    *(property, staticmethod, classmethod, ArrayRegion, complex, np.generic),
    *(types.WrapperDescriptorType, types.CellType, types.GeneratorType),
    *(types.GetSetDescriptorType, types.UnionType, types.CodeType),
)
_ATTRIBUTES = (
    *("__builtins__", "__getattr__", "__getattribute__", "__init__", "__instancecheck__"),
    *("__bool__", "__len__", "shape", "strides", "gi_code"),
    *("catching", "is_set", "has_varying_keys"),
)
_NAMED = {
    "None": None,
    "True": True,
    "False": False,
    "NotImplemented": NotImplemented,
    "nothing": (),
    "apply": language.apply,
    "check_of_type": vars(type)["__instancecheck__"],
    "check_of_abc": vars(abc.ABCMeta)["__instancecheck__"],
    "declined": object(),
    **{name: name for name in _ATTRIBUTES},
}


def provide_classes() -> None:
    for k, cls in enumerate(_CLASSES):
        jit.provide(f"s2sad_fast_class_{k}", id(cls))
    for name, item in _NAMED.items():
        jit.provide(f"s2sad_fast_object_{name}", id(item))


def class_object(cls: Any) -> Reg:
    return symbol(f"s2sad_fast_class_{_CLASSES.index(cls)}")


def known(name: str) -> Reg:
    return symbol(f"s2sad_fast_object_{name}")


def declined() -> Reg:
    """Return what a fast path gives if it leaves the work to the handlers. It is no reference."""
    return known("declined")


def class_of(item: Reg) -> Reg:
    cls: Reg = load("ptr", item, library.TYPE)
    return cls


def is_a(item: Reg, *classes: Any) -> Reg:
    """Test whether an object's class is exactly one of these."""
    cls = class_of(item)
    return functools.reduce(operator.or_, (cls.eq(class_object(each)) for each in classes))


def has_type_flag(item: Reg, flag: int) -> Reg:
    result: Reg = (load("i32", class_of(item), TYPE_FLAGS) & flag).ne(0)
    return result


def is_instance(item: Reg, cls: Any) -> Reg:
    result: Reg = call("i32", "PyType_IsSubtype", class_of(item), class_object(cls)).ne(0)
    return result


def is_of_a_number_class(item: Reg) -> Reg:
    classes = int, float, complex, np.ndarray, np.generic
    return functools.reduce(operator.or_, (is_instance(item, cls) for cls in classes))


def helper(result: str, *parameters: str, traits: str = "") -> Callable[..., Callable[..., Any]]:
    """Make a function the body of a procedure of the module, and its name a call of that."""

    def decorate(body: Callable[..., Any]) -> Callable[..., Any]:
        name = "fast_" + body.__name__.lstrip("_")
        return lambda *args: call(result, procedure(name, result, parameters, body, traits), *args)

    return decorate


def define_builtin(name: str, body: Callable[..., Reg]) -> None:
    """Define a function that CPython calls with a state, the arguments and their count."""
    procedure(name, "ptr", ("ptr", "ptr", "i64"), body, exported=True)


def new_reference(item: Reg) -> Reg:
    library.incref(item)
    return item


def none() -> Reg:
    """Return a new reference to None."""
    return new_reference(known("None"))


def is_unshared(item: Reg) -> Reg:
    result: Reg = load("i32", item).eq(1)
    return result


def length(container: Reg) -> Int:
    size: Int = load("i64", container, library.LENGTH)
    return size


def at(items: Reg, index: Int | int) -> Reg:
    """Return an item of a C array of objects."""
    item: Reg = load("ptr", items, index * 8)
    return item


def after(items: Reg, count: Int | int) -> Reg:
    return offset(items, count * 8)


def list_items(items: Reg) -> Reg:
    found: Reg = load("ptr", items, library.LIST_ITEMS)
    return found


def in_list(items: Reg, index: Int | int) -> Reg:
    return at(list_items(items), index if isinstance(index, Int) else int(index))


def tuple_items(items: Reg) -> Reg:
    return offset(items, TUPLE_ITEMS)


def data(array: Reg) -> Reg:
    found: Reg = load("ptr", array, library.DATA)
    return found


def to_int(item: Reg) -> Int:
    number: Int = call("i64", "PyLong_AsLongLong", item)
    return number


def from_int(number: Int) -> Reg:
    return checked(call("ptr", "PyLong_FromLongLong", number))


def checked(result: Reg) -> Reg:
    """Pass an exception on, from a procedure that returns an object."""
    with when(result.eq(NULL), likely=False):
        leave(NULL)
    return result


def call_with(function: Reg, args: Reg, count: Int | int, names: Reg = NULL) -> Reg:
    result: Reg = call("ptr", "PyObject_Vectorcall", function, args, count, names)
    return result


def invoke(function: Reg, *args: Reg) -> Reg:
    return call_with(function, spill(args) if args else NULL, len(args))


@helper("ptr", "ptr", "ptr")
def by_identity(table: Reg, item: Reg) -> Reg:
    """Return what a dict holds under the id of an object, or null."""
    key = call("ptr", "PyLong_FromVoidPtr", item)
    with when(key.eq(NULL), likely=False):
        call("void", "PyErr_Clear")
        leave(NULL)
    found: Reg = call("ptr", "PyDict_GetItem", table, key)
    library.decref(key)
    return found


@helper("double", "ptr", traits="alwaysinline")
def real_value(number: Reg) -> Reg:
    """Return a real number as a double. An integer that is too large gives NaN."""
    with when(is_a(number, float, np.float64), likely=True):
        leave(load("double", number, library.NUMBER))
    value: Reg = call("double", "PyFloat_AsDouble", number)
    with when(value.eq(-1.0)), when(call("ptr", "PyErr_Occurred").ne(NULL)):
        call("void", "PyErr_Clear")
        leave(constant("double", np.nan))
    return value


def rank_of(array: Reg) -> Int:
    rank: Int = load("i32", array, library.NDIM).cast("sext", "i64")
    return rank


def holds_doubles(array: Reg) -> Reg:
    result: Reg = load("ptr", array, library.DESCR).eq(library.descriptor(DOUBLE))
    return result


@helper("i64", "ptr")
def bytes_in(array: Reg) -> Reg:
    size = Variable(load("i64", load("ptr", array, library.DESCR), _ITEM_SIZE))
    for k in loop(rank_of(array)):
        size.set(size.get() * load("i64", load("ptr", array, library.DIMS), 8 * k))
    total: Int = size.get()
    return total


def holds_numbers(array: Reg) -> Reg:
    dtype = load("i32", load("ptr", array, library.DESCR), _DTYPE_NUMBER)
    result: Reg = (dtype >= 0) & (dtype <= _LAST_NUMERIC_DTYPE)
    return result


def axis_of(array: Reg, axis: Int) -> tuple[Int, Int]:
    """Return the length and the stride of an axis."""
    lengths, strides = (load("ptr", array, place) for place in (library.DIMS, library.STRIDES))
    return load("i64", lengths, 8 * axis), load("i64", strides, 8 * axis)


def register(state: Reg, which: Register) -> Int:
    number: Int = load("i64", data(in_list(state, InState.REGISTERS)), 8 * which)
    return number


def permits(state: Reg, permit: Permit) -> Reg:
    """Test whether the state of the recording allows something."""
    result: Reg = (register(state, Register.PERMITS) & int(permit)).ne(0)
    return result


def set_register(state: Reg, which: Register, number: Int) -> None:
    store(number, data(in_list(state, InState.REGISTERS)), 8 * which)
