"""The fast paths that only move references: attributes and variables.

Each returns the result, null after an exception, or `declined()` if it has done nothing.
"""

from __future__ import annotations

import threading
import types

from s2sad.backends.llvm import library
from s2sad.backends.llvm.assembly.code import (
    Variable,
    call,
    leave,
    load,
    loop,
    offset,
    symbol,
    when,
)
from s2sad.backends.llvm.assembly.registers import FALSE, NULL, TRUE, Int, Reg, select
from s2sad.interpreter.fast.native import calls, objects
from s2sad.interpreter.fast.native.objects import (
    after,
    at,
    checked,
    class_of,
    declined,
    helper,
    is_a,
    known,
    new_reference,
)
from s2sad.interpreter.reads import FIELD_OF_A_TUPLE
from s2sad.runtime.structure import HEAP_TYPE
from s2sad.support.versions import LazyImport

# Offsets of the slots of a type and in a descriptor of a member, and the member that a name
# in `__slots__` makes.
_DESCR_GET, _DESCR_SET, _GET_ATTRIBUTE, _SET_ATTRIBUTE = 272, 280, 144, 152
_MEMBER, _MEMBER_KIND, _HOLDS_AN_OBJECT = 40, 8, 16
_WRAPPED = 48  # in the descriptor of a slot, its C function
_BINDING = (
    *(types.FunctionType, types.MethodDescriptorType, types.WrapperDescriptorType),
    *(staticmethod, classmethod),
)


def _slot(cls: Reg, place: int) -> Reg:
    found: Reg = load("ptr", cls, place)
    return found


def _has_generic(item: Reg, place: int, name: str) -> Reg:
    return _slot(class_of(item), place).eq(symbol(name))


@helper("i1", "ptr")
def _holds_an_object(descriptor: Reg) -> Reg:
    with when(~is_a(descriptor, types.MemberDescriptorType)):
        leave(FALSE)
    result: Reg = load("i32", load("ptr", descriptor, _MEMBER), _MEMBER_KIND).eq(_HOLDS_AN_OBJECT)
    return result


@helper("i1", "ptr")
def _is_passive(member: Reg) -> Reg:
    """Test whether reading what a class holds, if anything, runs no code and makes no number."""
    with when(member.eq(NULL)):
        leave(TRUE)
    with when(is_a(member, *_BINDING, FIELD_OF_A_TUPLE) | _holds_an_object(member)):
        leave(TRUE)
    return _slot(class_of(member), _DESCR_GET).eq(NULL)


@helper("i1", "ptr", "ptr")
def _is_passive_in_bases(proxy: Reg, name: Reg) -> Reg:
    """Test whether the member that an object of `super` finds is passive."""
    start, _, cls = (at(offset(proxy, objects.FIELDS), k) for k in range(3))
    with when(cls.eq(NULL)):
        leave(FALSE)
    order, is_later = _slot(cls, objects.TYPE_ORDER), Variable(FALSE)
    for k in loop(objects.length(order)):
        base = at(objects.tuple_items(order), k)
        with when(is_later.get()):
            with when((members := _slot(base, objects.TYPE_DICT)).eq(NULL)):
                leave(FALSE)
            with when((member := call("ptr", "PyDict_GetItem", members, name)).ne(NULL)):
                leave(_is_passive(member))
        is_later.set(is_later.get() | base.eq(start))
    return FALSE


@helper("i1", "ptr", "ptr")
def _is_plain_read(item: Reg, name: Reg) -> Reg:
    """Test whether the attribute of an instance or a class is found with no code run."""
    with when(_has_generic(item, _GET_ATTRIBUTE, "PyObject_GenericGetAttr"), likely=True):
        leave(_is_passive(call("ptr", "_PyType_Lookup", class_of(item), name)))
    with when(is_a(item, threading.local)):
        leave(_is_passive(call("ptr", "_PyType_Lookup", class_of(item), name)))
    with when(is_a(item, super)):
        leave(_is_passive_in_bases(item, name))
    usual = _slot(objects.class_object(type), _GET_ATTRIBUTE)
    with when(_slot(class_of(item), _GET_ATTRIBUTE).eq(usual)):
        in_metaclass = call("ptr", "_PyType_Lookup", class_of(item), name)
        is_usual = is_a(item, type) | in_metaclass.eq(NULL)
        leave(is_usual & _is_passive(call("ptr", "_PyType_Lookup", item, name)))
    return FALSE


@helper("ptr", "ptr", "ptr", "i64")
def ask_for_attribute(callee: Reg, args: Reg, count: Int) -> Reg:
    with when(is_a(at(args, 0), types.ModuleType) | _is_plain_read(at(args, 0), at(args, 1))):
        leave(objects.call_with(callee, args, count))
    return declined()


@helper("ptr", "ptr", "ptr", "i64")
def get_attribute(state: Reg, args: Reg, trusts_getters: Int) -> Reg:
    item, name = at(args, 0), at(args, 1)
    with when(is_a(item, types.ModuleType)):
        leave(call("ptr", "PyObject_GetAttr", item, name))
    member = call("ptr", "_PyType_Lookup", class_of(item), name)
    with when(_has_generic(item, _GET_ATTRIBUTE, "PyObject_GenericGetAttr"), likely=True):
        with when(_is_passive(member), likely=True):
            leave(call("ptr", "PyObject_GenericGetAttr", item, name))
        with when(trusts_getters.ne(0) & is_a(member, types.GetSetDescriptorType)):
            leave(call("ptr", "PyObject_GenericGetAttr", item, name))
        with when(is_a(member, property)):
            getter = load("ptr", member, objects.FIELDS)
            function = select(getter.eq(NULL), member, getter)
            leave(calls.call_function(state, function, item, NULL, 0, NULL))
        leave(declined())
    with when(_is_plain_read(item, name)):
        leave(call("ptr", "PyObject_GetAttr", item, name))
    finder = calls.function_in(class_of(item), known("__getattribute__"))
    with when(~(is_a(finder, types.WrapperDescriptorType) & _is_passive(member))):
        leave(declined())
    with when(load("ptr", finder, _WRAPPED).ne(symbol("PyObject_GenericGetAttr"))):
        leave(declined())
    with when((found := call("ptr", "PyObject_GenericGetAttr", item, name)).ne(NULL)):
        leave(found)
    call("void", "PyErr_Clear")  # if this declines, the handlers raise it again
    fallback = calls.function_in(class_of(item), known("__getattr__"))
    return calls.call_function(state, fallback, item, after(args, 1), 1, NULL)  # type: ignore[no-any-return]


@helper("ptr", "ptr")
def peek_at_attribute(args: Reg) -> Reg:
    item, name, found = at(args, 0), at(args, 1), Variable(NULL)
    with when(is_a(item, types.ModuleType)):
        held = call("ptr", "PyDict_GetItem", call("ptr", "PyModule_GetDict", item), name)
        with when(held.ne(NULL)), when(~is_a(held, LazyImport)):
            leave(new_reference(held))
    with when(objects.has_type_flag(item, HEAP_TYPE)), when(_is_plain_read(item, name)):
        found.set(call("ptr", "PyObject_GetAttr", item, name))
        call("void", "PyErr_Clear")
    return select(found.get().eq(NULL), declined(), found.get())  # type: ignore[no-any-return]


@helper("ptr", "ptr")
def set_attribute(args: Reg) -> Reg:
    item, name, value = (at(args, k) for k in range(3))
    with when(~_has_generic(item, _SET_ATTRIBUTE, "PyObject_GenericSetAttr")):
        leave(declined())
    member = call("ptr", "_PyType_Lookup", class_of(item), name)
    with when(member.ne(NULL)):
        has_setter = _slot(class_of(member), _DESCR_SET).ne(NULL)
        with when(has_setter & ~_holds_an_object(member)):
            leave(declined())
    with when(call("i32", "PyObject_SetAttr", item, name, value).ne(0)):
        leave(NULL)
    return objects.none()


@helper("ptr", "ptr")
def load_global(args: Reg) -> Reg:
    function, name = at(args, 0), at(args, 1)
    namespace = call("ptr", "PyFunction_GetGlobals", function)
    with when(~is_a(namespace, dict)):
        leave(declined())
    found = Variable(call("ptr", "PyDict_GetItem", namespace, name))
    with when(found.get().eq(NULL)):
        built_in = checked(call("ptr", "PyObject_GetAttr", function, objects.known("__builtins__")))
        library.decref(built_in)  # the function keeps it
        with when(is_a(built_in, dict)):
            found.set(call("ptr", "PyDict_GetItem", built_in, name))
    with when(found.get().ne(NULL)), when(~is_a(found.get(), LazyImport)):
        leave(new_reference(found.get()))
    return declined()


def load_cell(args: Reg) -> Reg:
    contents = call("ptr", "PyCell_Get", at(args, 0))
    result: Reg = select(contents.eq(NULL), declined(), contents)
    return result


@helper("ptr", "ptr")
def unpack(args: Reg) -> Reg:
    """Pass on a list or a tuple that has the right length."""
    with when(objects.length(at(args, 0)).eq(objects.to_int(at(args, 1))), likely=True):
        leave(new_reference(at(args, 0)))
    return declined()
