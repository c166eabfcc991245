"""The fast paths that only move references: attributes, variables and calls of functions.

Each returns the result, null after an exception, or `declined()` if it has done nothing.
"""

from __future__ import annotations

import types

from s2sad.backends.llvm import library
from s2sad.backends.llvm.assembly.code import (
    Variable,
    call,
    leave,
    load,
    loop,
    offset,
    store,
    symbol,
    when,
)
from s2sad.backends.llvm.assembly.registers import FALSE, NULL, TRUE, ZERO, Int, Reg, select
from s2sad.interpreter.fast.layout import InShortcut, InState
from s2sad.interpreter.fast.native import objects
from s2sad.interpreter.fast.native.objects import (
    after,
    at,
    checked,
    class_of,
    declined,
    helper,
    in_list,
    is_a,
    new_reference,
)
from s2sad.support.versions import LazyImport

# Numbers of the slots of a type, offsets in a descriptor of a member, and the member that a name
# in `__slots__` makes.
_DESCR_GET, _DESCR_SET, _GET_ATTRIBUTE, _SET_ATTRIBUTE = 54, 55, 58, 69
_MEMBER, _MEMBER_KIND, _HOLDS_AN_OBJECT = 40, 8, 16
_BINDING = types.FunctionType, types.MethodDescriptorType, staticmethod, classmethod


def _slot(cls: Reg, number: int) -> Reg:
    found: Reg = call("ptr", "PyType_GetSlot", cls, library.c_int(number))
    return found


def _has_generic(item: Reg, number: int, name: str) -> Reg:
    return _slot(class_of(item), number).eq(symbol(name))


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
    with when(is_a(member, *_BINDING, objects.FIELD_OF_A_TUPLE) | _holds_an_object(member)):
        leave(TRUE)
    return _slot(class_of(member), _DESCR_GET).eq(NULL)


@helper("ptr", "ptr", "ptr")
def get_attribute(state: Reg, args: Reg) -> Reg:
    item, name = at(args, 0), at(args, 1)
    is_plain = Variable(is_a(item, types.ModuleType))
    with when(_has_generic(item, _GET_ATTRIBUTE, "PyObject_GenericGetAttr")):
        member = call("ptr", "_PyType_Lookup", class_of(item), name)
        is_plain.set(_is_passive(member))
        with when(~is_plain.get()), when(is_a(member, property)):
            getter = load("ptr", member, objects.FIELDS)
            leave(call_function(state, select(getter.eq(NULL), member, getter), args, 1))
    with when(is_a(item, type)):
        is_plain.set(_is_passive(call("ptr", "_PyType_Lookup", item, name)))
    with when(is_plain.get(), likely=True):
        leave(call("ptr", "PyObject_GetAttr", item, name))
    return declined()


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
    return new_reference(objects.known("None"))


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


@helper("ptr", "ptr", "ptr", "i64")
def use_shortcut(state: Reg, key: Reg, count: Int) -> Reg:
    """Return the target of a shortcut for so many arguments, or null if none has a use left."""
    shortcut = objects.by_identity(in_list(state, InState.SHORTCUTS), key)
    with when(shortcut.eq(NULL)):
        leave(NULL)
    uses = in_list(shortcut, InShortcut.USES)
    left, expected = objects.to_int(uses), objects.to_int(in_list(shortcut, InShortcut.COUNT))
    with when((left <= 0) | expected.ne(count)):
        leave(NULL)
    store(objects.from_int(left - 1), objects.list_items(shortcut), 8 * InShortcut.USES)
    library.decref(uses)
    return in_list(shortcut, InShortcut.TARGET)


def _fill(packed: Reg, start: Int | int, items: Reg, count: Int) -> None:
    for k in loop(count):
        store(new_reference(at(items, k)), objects.tuple_items(packed), 8 * (start + k))


def bound(function: Reg, item: Reg) -> Reg:
    """Return a method that calls a function with an object, and takes over a reference to that."""
    method: Reg = call("ptr", "PyMethod_New", function, item)
    library.decref(item)
    return method


@helper("ptr", "ptr", "ptr", "ptr", "i64")
def enter(state: Reg, callee: Reg, args: Reg, count: Int) -> Reg:
    """Return what runs a function or a method in instrumented form, if it has a shortcut."""
    function, receivers = Variable(callee), Variable(ZERO)
    with when(is_a(callee, types.MethodType)):
        function.set(at(offset(callee, objects.FIELDS), 0))
        receivers.set(receivers.get() + 1)
    with when(~is_a(live := function.get(), types.FunctionType)):
        leave(declined())
    code = call("ptr", "PyFunction_GetCode", live)
    with when((target := use_shortcut(state, code, receivers.get() + count)).eq(NULL)):
        leave(declined())
    library.incref(target)
    tools = in_list(state, InState.TOOLS)
    start = objects.length(tools) + 1
    packet = checked(call("ptr", "PyTuple_New", start + receivers.get() + count))
    _fill(packet, 0, objects.tuple_items(tools), objects.length(tools))
    store(new_reference(live), objects.tuple_items(packet), 8 * (start - 1))
    _fill(packet, start, after(offset(callee, objects.FIELDS), 1), receivers.get())
    _fill(packet, start + receivers.get(), args, count)
    method = bound(target, packet)
    library.decref(target)
    return method


@helper("ptr", "ptr", "ptr", "ptr", "i64")
def call_function(state: Reg, callee: Reg, args: Reg, count: Int) -> Reg:
    """Make a call that has a shortcut. This takes C stack, as it does in a plain call."""
    entered = checked(enter(state, callee, args, count))
    with when(entered.eq(declined())):
        leave(declined())
    result = objects.invoke(entered)
    library.decref(entered)
    return result


@helper("ptr", "ptr", "i64")
def as_tuple(items: Reg, count: Int) -> Reg:
    packed = checked(call("ptr", "PyTuple_New", count))
    _fill(packed, 0, items, count)
    return packed
