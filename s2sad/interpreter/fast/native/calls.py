"""The fast paths into the user's code: functions, methods, special methods and classes.

Each returns its result, null after an exception, or `declined()` if it has done nothing.
"""

from __future__ import annotations

import types
from inspect import CO_VARARGS, CO_VARKEYWORDS
from typing import NamedTuple

from s2sad.backends.llvm import library
from s2sad.backends.llvm.assembly.code import Variable, call, leave, loop, spill, store, when
from s2sad.backends.llvm.assembly.registers import FALSE, NULL, TRUE, ZERO, Int, Reg, select
from s2sad.interpreter.fast.layout import InShortcut, InSite, InState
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
    known,
    length,
    new_reference,
    tuple_items,
)

_NEW = 65  # the number of a slot of a type


class Given(NamedTuple):
    """The arguments of a call.

    They are a `receiver` or null, `count` positional ones, and then one for each of the `names`,
    which are a tuple or null.
    """

    receiver: Reg
    args: Reg
    count: Int  # type: ignore[assignment]
    names: Reg

    def total(self) -> Int:
        """Return the number of positional arguments, a receiver included."""
        total: Int = self.receiver.ne(NULL).cast("zext", "i64") + self.count
        return total

    def operand(self, index: Int) -> Reg:
        """Return an argument by its place, where a receiver has the first."""
        skipped = self.receiver.ne(NULL).cast("zext", "i64")
        item = Variable(self.receiver)
        with when(index >= skipped):
            item.set(at(self.args, index - skipped))
        return item.get()  # type: ignore[no-any-return]


GIVEN = "ptr", "ptr", "i64", "ptr"


def count_of(names: Reg) -> Int:
    """Return the length of a tuple, and 0 for null."""
    count = Variable(ZERO)
    with when(names.ne(NULL)):
        count.set(length(names))
    return count.get()  # type: ignore[no-any-return]


@helper("ptr", "ptr", "ptr")
def shortcut_for(state: Reg, key: Reg) -> Reg:
    """Return the shortcut for some code or a loop, or null if none has a use left."""
    shortcut = objects.by_identity(in_list(state, InState.SHORTCUTS), key)
    with when(shortcut.ne(NULL)), when(objects.to_int(in_list(shortcut, InShortcut.USES)) > 0):
        leave(shortcut)
    return NULL


def use(shortcut: Reg) -> Reg:
    """Count a use of a shortcut, and return a new reference to its target."""
    uses = in_list(shortcut, InShortcut.USES)
    left = objects.from_int(objects.to_int(uses) - 1)
    store(left, objects.list_items(shortcut), 8 * InShortcut.USES)
    library.decref(uses)
    return new_reference(in_list(shortcut, InShortcut.TARGET))


def _fill(places: Reg, items: Reg, count: Int) -> None:
    for k in loop(count):
        store(new_reference(at(items, k)), places, 8 * k)


@helper("ptr", "ptr", "i64")
def as_tuple(items: Reg, count: Int) -> Reg:
    packed = checked(call("ptr", "PyTuple_New", count))
    _fill(tuple_items(packed), items, count)
    return packed


def bound(function: Reg, item: Reg) -> Reg:
    """Return a method that calls a function with an object, and takes over a reference to that."""
    method: Reg = call("ptr", "PyMethod_New", function, item)
    library.decref(item)
    return method


@helper("i1", "ptr", "ptr", "ptr", "ptr", "ptr", "ptr")
def _bind_the_rest(
    function: Reg, shortcut: Reg, places: Reg, values: Reg, names: Reg, others: Reg
) -> Reg:
    """Fill the empty places of parameters from keywords and defaults, if that fills each once.

    `others` is the dict for further keywords, or null.
    """
    parameters = in_list(shortcut, InShortcut.PARAMETERS)
    for k in loop(count_of(names)):
        is_placed = Variable(FALSE)
        for j in loop(length(parameters)):
            is_named = at(tuple_items(parameters), j).eq(at(tuple_items(names), k))
            with when(is_named):
                with when(at(places, j).ne(NULL)):
                    leave(FALSE)
                store(new_reference(at(values, k)), places, 8 * j)
                is_placed.set(TRUE)
        with when(~is_placed.get()):
            with when(others.eq(NULL)):
                leave(FALSE)
            name = at(tuple_items(names), k)
            with when(call("i32", "PyDict_SetItem", others, name, at(values, k)).ne(0)):
                call("void", "PyErr_Clear")  # the handlers will come to it again
                leave(FALSE)
    positional = objects.to_int(in_list(shortcut, InShortcut.POSITIONAL))
    defaults = call("ptr", "PyFunction_GetDefaults", function)
    by_name = call("ptr", "PyFunction_GetKwDefaults", function)
    for j in loop(length(parameters)):
        with when(at(places, j).eq(NULL)):
            value, place = Variable(NULL), j - positional + count_of(defaults)
            with when((j < positional) & (place >= 0)):
                value.set(at(tuple_items(defaults), place))
            with when((j >= positional) & by_name.ne(NULL)):
                value.set(call("ptr", "PyDict_GetItem", by_name, at(tuple_items(parameters), j)))
            with when(value.get().eq(NULL)):
                leave(FALSE)
            store(new_reference(value.get()), places, 8 * j)
    return TRUE


@helper("ptr", "ptr", "ptr", *GIVEN)
def _packet(state: Reg, function: Reg, *parts: Reg) -> Reg:
    """Return what the instrumented form of a function takes, if the function has a shortcut."""
    given = Given(*parts)  # type: ignore[arg-type]
    with when(~is_a(function, types.FunctionType)):
        leave(declined())
    shortcut = shortcut_for(state, call("ptr", "PyFunction_GetCode", function))
    with when(shortcut.eq(NULL)):
        leave(declined())
    count = given.total()
    wanted = length(in_list(shortcut, InShortcut.PARAMETERS))
    positional = objects.to_int(in_list(shortcut, InShortcut.POSITIONAL))
    flags = objects.to_int(in_list(shortcut, InShortcut.FLAGS))
    has_tuple, has_dict = ((flags & flag).ne(0) for flag in (CO_VARARGS, CO_VARKEYWORDS))
    with when((count > positional) & ~has_tuple):
        leave(declined())
    library.incref(shortcut)  # making a tuple may start the collector, which may run anything
    tools, named = in_list(state, InState.TOOLS), select(count > positional, positional, count)
    total = wanted + has_tuple.cast("zext", "i64") + has_dict.cast("zext", "i64")
    packet = checked(call("ptr", "PyTuple_New", length(tools) + 2 + total))
    _fill(tuple_items(packet), tuple_items(tools), length(tools))
    store(new_reference(function), tuple_items(packet), 8 * (length(tools) + 1))
    places, others = after(tuple_items(packet), length(tools) + 2), Variable(NULL)
    for k in loop(named):
        store(new_reference(given.operand(k)), places, 8 * k)
    with when(has_tuple):
        store(rest := checked(call("ptr", "PyTuple_New", count - named)), places, 8 * wanted)
        for k in loop(count - named):
            store(new_reference(given.operand(named + k)), tuple_items(rest), 8 * k)
    with when(has_dict):
        others.set(checked(call("ptr", "PyDict_New")))
        store(others.get(), places, 8 * (total - 1))
    is_bound = Variable(TRUE)
    with when(named.ne(wanted) | given.names.ne(NULL)):
        values = after(given.args, given.count)
        is_bound.set(_bind_the_rest(function, shortcut, places, values, given.names, others.get()))
    with when(~is_bound.get()):
        library.decref(packet)
        library.decref(shortcut)
        leave(declined())
    store(use(shortcut), tuple_items(packet), 8 * length(tools))
    library.decref(shortcut)
    return packet


def _code_in(state: Reg, packet: Reg) -> Reg:
    return at(tuple_items(packet), length(in_list(state, InState.TOOLS)))


@helper("ptr", "ptr", "ptr", *GIVEN)
def enter(state: Reg, function: Reg, *given: Reg) -> Reg:
    """Return what runs a function in instrumented form when it is called with no arguments."""
    with when((packet := checked(_packet(state, function, *given))).eq(declined())):
        leave(declined())
    return bound(_code_in(state, packet), packet)


@helper("ptr", "ptr", "ptr", *GIVEN)
def call_function(state: Reg, function: Reg, *given: Reg) -> Reg:
    """Run a function in instrumented form. This takes C stack, as it does in a plain call."""
    with when((packet := checked(_packet(state, function, *given))).eq(declined())):
        leave(declined())
    result = objects.invoke(_code_in(state, packet), packet)
    library.decref(packet)
    return result


def function_in(cls: Reg, name: Reg) -> Reg:
    """Return what a class has under a name; or if it has nothing, None."""
    member = call("ptr", "_PyType_Lookup", cls, name)
    return select(member.eq(NULL), known("None"), member)  # type: ignore[no-any-return]


@helper("ptr", "ptr", "ptr", "ptr", "ptr", "i64", "i64")
def call_special_method(
    state: Reg, site: Reg, callee: Reg, args: Reg, count: Int, owner: Int
) -> Reg:
    """Call the first method that Python tries for an operator. It is operand number `owner`'s.

    A site names that of the first operand, then any that stands in for it, and last the reflection.
    """
    names, item = in_list(site, InSite.NAMES), at(args, owner)
    with when(count.eq(2) & owner.eq(0)):  # an heir may go first
        mine, other = class_of(item), class_of(at(args, 1))
        with when(mine.ne(other)), when(call("i32", "PyType_IsSubtype", other, mine).ne(0)):
            leave(declined())
    with when(owner.eq(1)):  # Python's numbers leave the work to anything but a number
        is_left = is_a(at(args, 0), int, float) & ~objects.is_of_a_number_class(item)
        with when(~is_left):
            leave(declined())
    method = Variable(function_in(class_of(item), at(tuple_items(names), owner * 2)))
    with when(method.get().eq(known("None")) & owner.eq(0)):
        method.set(function_in(class_of(item), at(tuple_items(names), 1)))
    library.incref(function := method.get())
    result = call_function(state, function, item, after(args, 1 - owner), count - 1, NULL)
    with when(result.eq(known("NotImplemented")), likely=False):
        library.decref(result)
        rest = objects.invoke(
            in_list(state, InState.GO_ON), function, callee, operands := as_tuple(args, count)
        )
        library.decref(operands)
        library.decref(function)
        leave(rest)
    library.decref(function)
    return result  # type: ignore[no-any-return]


@helper("ptr", "ptr", "ptr", "ptr", "i64", "ptr")
def construct(state: Reg, cls: Reg, args: Reg, count: Int, names: Reg) -> Reg:
    """Make an instance of a class that has `object.__new__`, no finaliser and an `__init__`."""
    init = function_in(cls, known("__init__"))
    with when(~is_a(init, types.FunctionType)):
        leave(declined())
    new = call("ptr", "PyType_GetSlot", cls, library.c_int(_NEW))
    instance = checked(call("ptr", new, cls, known("nothing"), NULL))
    returned = call_function(state, init, instance, args, count, names)
    with when(returned.eq(known("None")), likely=True):
        library.decref(returned)
        leave(instance)
    library.decref(instance)
    with when(returned.eq(NULL) | returned.eq(declined())):
        leave(returned)
    failure = objects.invoke(in_list(state, InState.REJECT_RESULT), returned)
    library.decref(returned)
    return failure


@helper("ptr", "ptr", "ptr", "ptr")
def spread(callee: Reg, args: Reg, keywords: Reg) -> Reg:
    """Return a tuple of the keywords' names, the callee and the arguments of `f(*args, **kw)`."""
    count, place = length(args), spill([ZERO, known("None"), NULL])
    size: Int = call("i64", "PyDict_Size", keywords)
    flat = checked(call("ptr", "PyTuple_New", 2 + count + size))
    store(names := checked(call("ptr", "PyTuple_New", size)), tuple_items(flat))
    store(new_reference(callee), tuple_items(flat), 8)
    _fill(after(tuple_items(flat), 2), tuple_items(args), count)
    for k in loop(size):
        is_there = call("i32", "PyDict_Next", keywords, place, after(place, 1), after(place, 2))
        with when(is_there.eq(0) | ~is_a(at(place, 1), str), likely=False):
            library.decref(flat)
            leave(declined())
        store(new_reference(at(place, 2)), tuple_items(flat), 8 * (2 + count + k))
        store(new_reference(at(place, 1)), name := after(tuple_items(names), k))
        call("void", "PyUnicode_InternInPlace", name)  # parameters are found by identity
    return flat
