"""The routines that all kernels share: references, boxing, and calls into Python.

`pool` and `threads` add theirs. Array memory always has a Python object as its *owner*, so
reference counts free it. The owner is an ndarray, or a *block* from the pool.
"""

from __future__ import annotations

import ctypes
import struct
import sys
import sysconfig
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from s2sad.backends.llvm.assembly import jit
from s2sad.backends.llvm.assembly.code import (
    Variable,
    call,
    leave,
    load,
    loop,
    offset,
    procedure,
    stack,
    store,
    symbol,
    when,
)
from s2sad.backends.llvm.assembly.module import LlvmModule, building
from s2sad.backends.llvm.assembly.registers import (
    FALSE,
    NULL,
    TRUE,
    ZERO,
    Int,
    Reg,
    constant,
    select,
)
from s2sad.ir.types import NUMBERS, NUMPY_NUMBERS
from s2sad.support.errors import CannotCompile

HEADER = 64  # a block's data follows its header

# Offsets in CPython's and NumPy's structs.
TYPE, NUMBER, LENGTH, LIST_ITEMS = 8, 16, 16, 24
DATA, NDIM, DIMS, STRIDES, DESCR, FLAGS = 16, 24, 32, 40, 56, 64
_KIND, _BYTE_ORDER, _ITEM_SIZE = 24, 26, 40
_DESTRUCTOR = 48
C_CONTIGUOUS, WRITEABLE = 0x1, 0x400
_NUMPY_API = {"CopyInto": 50, "NewCopy": 85, "NewFromDescr": 94, "SetBaseObject": 282, "Scalar": 60}

_Definition = tuple[str, tuple[str, ...], Callable[..., Reg | None], str]
_routines: dict[str, _Definition] = {}
_immortals: list[object] = []


def routine(
    result: str, *parameters: str, is_hot: bool = False
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make a function the body of a routine of the library, and its name a call of that.

    Only hot ones are optimised, since a first call with an empty cache waits for all of them.
    """

    def decorate(body: Callable[..., Any]) -> Callable[..., Any]:
        name = "s2sad_" + body.__name__.lstrip("_")
        _routines[name] = result, parameters, body, "noinline" if is_hot else "noinline optnone"
        return lambda *args: call(result, name, *args)

    return decorate


def class_object(cls: type) -> Reg:
    return symbol(f"s2sad_class_{cls.__module__}_{cls.__name__}")


def descriptor(dtype: np.dtype[Any]) -> Reg:
    return symbol(f"s2sad_dtype_{dtype.num}")


def c_int(value: int) -> Reg:
    return constant("i32", value)


def incref(item: Reg) -> None:
    if item is not NULL:
        call("void", "Py_IncRef", item)


def decref(item: Reg) -> None:
    call("void", "Py_DecRef", item)


def has_class(item: Reg, cls: type) -> Reg:
    result: Reg = load("ptr", item, TYPE).eq(class_object(cls))
    return result


def has_flag(array: Reg, flag: int) -> Reg:
    result: Reg = (load("i32", array, FLAGS) & flag).ne(0)
    return result


def is_array(item: Reg, dtype: np.dtype[Any], ndim: int) -> Reg:
    """Test the rank and the dtype of an object that is known to be an ndarray."""
    kind = load("ptr", item, DESCR)
    result: Reg = (
        load("i32", item, NDIM).eq(ndim)
        & load("i8", kind, _KIND).eq(ord(dtype.kind))
        & load("i8", kind, _BYTE_ORDER).ne(ord(">"))
        & load("i64", kind, _ITEM_SIZE).eq(dtype.itemsize)
    )
    return result


@routine("void", "ptr", "ptr", is_hot=True)
def replace(slot: Reg, item: Reg) -> None:
    """Put a new reference in a slot, and drop the one that was there."""
    old = load("ptr", slot)
    store(item, slot)
    decref(old)


@routine("void", "ptr", "i64", is_hot=True)
def release(slots: Reg, count: Int) -> None:
    for k in loop(count):
        item = load("ptr", slots, k * 8)
        with when(item.ne(NULL)):
            decref(item)


@routine("ptr", "ptr", "i64", "ptr", "ptr", "ptr")
def new_array(dtype: Reg, ndim: Int, dims: Reg, strides: Reg, data: Reg) -> Reg:
    """Return an ndarray on the given data or, if that is null, on memory of its own."""
    incref(dtype)
    flags = select(data.eq(NULL), c_int(0), WRITEABLE)
    layout = ndim.cast("trunc", "i32"), dims, strides, data, flags
    made: Reg = call("ptr", "PyArray_NewFromDescr", class_object(np.ndarray), dtype, *layout, NULL)
    return made


@routine("ptr", "ptr", "i64", "ptr", "ptr", "ptr", "ptr", "i1")
def box_array(
    dtype: Reg, ndim: Int, dims: Reg, strides: Reg, data: Reg, owner: Reg, detach: Reg
) -> Reg:
    """Return the owner if it is this very array, else a view of it.

    With `detach`, memory that NumPy does not own is copied.
    """
    is_numpys, flags = Variable(FALSE), Variable(c_int(-1))
    with when(owner.ne(NULL)), when(has_class(owner, np.ndarray)):
        is_numpys.set(TRUE)
        flags.set(load("i32", owner, FLAGS) | ~WRITEABLE)
        same = Variable(load("ptr", owner, DATA).eq(data))
        with when(load("i32", owner, NDIM).cast("sext", "i64").eq(ndim)):
            for k in loop(ndim):
                length, stride = load("i64", dims, k * 8), load("i64", strides, k * 8)
                steps_alike = load("i64", load("ptr", owner, STRIDES), k * 8).eq(stride)
                is_as_long = load("i64", load("ptr", owner, DIMS), k * 8).eq(length)
                same.set(same.get() & is_as_long & (steps_alike | (length <= 1)))
            sizes = (load("i64", d, _ITEM_SIZE) for d in (dtype, load("ptr", owner, DESCR)))
            with when(same.get() & next(sizes).eq(next(sizes))):
                incref(owner)
                leave(owner)
    view: Reg = new_array(dtype, ndim, dims, strides, data)
    with when(view.eq(NULL), likely=False):
        leave(NULL)
    with when(detach & ~is_numpys.get()):
        copy = call("ptr", "PyArray_NewCopy", view, c_int(0))
        decref(view)
        leave(copy)
    store(load("i32", view, FLAGS) & flags.get(), view, FLAGS)
    with when(owner.ne(NULL)):
        incref(owner)
        call("i32", "PyArray_SetBaseObject", view, owner)
    return view


@routine("ptr", "ptr", "ptr", "i64")
def call_quietly(function: Reg, args: Reg, count: Int) -> Reg:
    """Call a Python function with NumPy's floating-point warnings off."""
    token = call("ptr", "PyContextVar_Set", symbol("s2sad_errstate"), symbol("s2sad_quiet"))
    with when(token.eq(NULL), likely=False):
        leave(NULL)
    result: Reg = call("ptr", "PyObject_Vectorcall", function, args, count, NULL)
    call("i32", "PyContextVar_Reset", symbol("s2sad_errstate"), token)
    decref(token)
    return result


@routine("void", "ptr", "i64")
def catch(table: Reg, place: Int) -> None:
    """Move the exception that has been raised, with its traceback, into a kernel's table."""
    triple = stack(24)
    parts = [offset(triple, 8 * k) for k in range(3)]
    call("void", "PyErr_Fetch", *parts)
    call("void", "PyErr_NormalizeException", *parts)
    cls, error, traceback = (load("ptr", part) for part in parts)
    with when(traceback.ne(NULL)):
        call("i32", "PyException_SetTraceback", error, traceback)
    call("i32", "PyList_SetItem", table, place, error)
    decref(cls)
    decref(traceback)


def current_errstate() -> Reg:
    """Return NumPy's error state, as a borrowed reference."""
    place = stack(8)
    call("i32", "PyContextVar_Get", symbol("s2sad_errstate"), NULL, place)
    state: Reg = load("ptr", place)
    decref(state)
    return state


@routine("i1")
def poll() -> Reg:
    """Enter the interpreter, which lets other threads and signal handlers run. Did none raise?"""
    outcome = call("ptr", "PyObject_CallNoArgs", symbol("s2sad_nothing"))
    decref(outcome)
    result: Reg = outcome.ne(NULL)
    return result


@routine("ptr", "ptr", "ptr", "i64", "i64")
def hand_over(table: Reg, args: Reg, count: Int, code: Int) -> Reg:
    """Pass a call on to Python, as `table[0](code, args)`."""
    packed = call("ptr", "PyTuple_New", count)
    with when(packed.eq(NULL), likely=False):
        leave(NULL)
    for k in loop(count):
        item = load("ptr", args, k * 8)
        incref(item)
        call("i32", "PyTuple_SetItem", packed, k, item)
    number, both = call("ptr", "PyLong_FromLongLong", code), stack(16)
    result = Variable(NULL)
    with when(number.ne(NULL)):
        store(number, both)
        store(packed, both, 8)
        handler = load("ptr", load("ptr", table, LIST_ITEMS))
        result.set(call("ptr", "PyObject_Vectorcall", handler, both, 2, NULL))
    decref(number)
    decref(packed)
    value: Reg = result.get()
    return value


@routine("ptr", "ptr", "ptr", "i64")
def _enter_python(table: Reg, args: Reg, count: Int) -> Reg:
    result: Reg = hand_over(table, args, count, ZERO)
    return result


def _all_routines() -> dict[str, _Definition]:
    for name in "pool", "threads":  # which add theirs
        import_module(f"{__package__}.{name}")
    return _routines


def _build() -> tuple[LlvmModule, jit.Notes]:
    with building() as made:
        for name, definition in _all_routines().items():
            procedure(name, *definition, exported=True)
    return made, {}


def c_function(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def permanent(data: bytes) -> int:
    """Copy bytes to memory that is never freed, since CPython keeps pointers into it."""
    address: int = c_function("PyMem_RawMalloc", ctypes.c_void_p, ctypes.c_size_t)(len(data))
    ctypes.memmove(address, data, len(data))
    return address


def _provide_object(name: str, item: object) -> None:
    _immortals.append(item)
    jit.provide(name, id(item))


def _require_known_layouts() -> None:
    if (
        sys.implementation.name != "cpython"
        or sysconfig.get_config_var("Py_GIL_DISABLED")
        or object.__basicsize__ != 16
        or sys.byteorder != "little"
        or not np.__version__.startswith("2.")
    ):
        raise CannotCompile(
            "native code needs NumPy 2 on a 64-bit little-endian CPython with a GIL"
        )


@cache
def start() -> bool:
    return jit.start(jit.make_key("library"), _build)


@cache
def install() -> None:
    """Make the library, and the objects and functions that kernels name, known to the linker."""
    _require_known_layouts()
    core: Any = np._core  # type: ignore[attr-defined,unused-ignore]
    get_pointer = c_function(
        "PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
    )
    table = get_pointer(core._multiarray_umath._ARRAY_API, None)
    for name, index in _NUMPY_API.items():
        jit.provide(f"PyArray_{name}", ctypes.c_size_t.from_address(table + 8 * index).value)
    for cls in (*NUMBERS, np.ndarray, tuple):
        _provide_object(f"s2sad_class_{cls.__module__}_{cls.__name__}", cls)
    for cls in NUMPY_NUMBERS:
        _provide_object(f"s2sad_dtype_{np.dtype(cls).num}", np.dtype(cls))
    jit.provide("s2sad_pool_sharers", permanent(bytes(8)))
    _provide_object("s2sad_nothing", lambda: None)
    _provide_object("s2sad_errstate", core.umath._extobj_contextvar)
    with np.errstate(all="ignore"):
        _provide_object("s2sad_quiet", errstate())

    # A block's type must exist before the library is linked, and its destructor is in the library.
    spec = struct.pack(
        "PiiIP", permanent(b"s2sad.Block\0"), HEADER, 0, 1 << 7, permanent(bytes(16))
    )
    block = c_function("PyType_FromSpec", ctypes.py_object, ctypes.c_void_p)(permanent(spec))
    _provide_object("s2sad_block", block)
    jit.load(jit.make_key("library"), _build)
    for name in _all_routines():
        jit.provide(name, jit.address_of(name))
    ctypes.c_size_t.from_address(id(block) + _DESTRUCTOR).value = jit.address_of("s2sad_recycle")


def is_installed() -> bool:
    return install.cache_info().currsize > 0


def errstate() -> object:
    """Return the object that stands for NumPy's current error state."""
    core: Any = np._core  # type: ignore[attr-defined,unused-ignore]
    return core.umath._extobj_contextvar.get()


class Builtin:
    """A `METH_FASTCALL` function of CPython, whose code can be exchanged."""

    def __init__(self, entry: str, table: list[Any]) -> None:
        self._definition = permanent(struct.pack("PPiP", _name(), 0, 0x80, 0))
        self.enter(entry)
        new = c_function(
            "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, *[ctypes.py_object] * 2
        )
        self.function: Callable[..., Any] = new(self._definition, table, "s2sad")

    def enter(self, entry: str) -> None:
        ctypes.c_size_t.from_address(self._definition + 8).value = jit.address_of(entry)


@cache
def _name() -> int:
    return permanent(b"kernel\0")
