"""The two functions that instrumented code calls, which choose a fast path or the handlers.

`perform(site, callee, *args)` does an operation whose callee is known. `begin(site, callee, *args)`
returns what gives the result of any other call, so that Python can call Python with no C stack.
"""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

import numpy as np

from s2sad.backends.llvm import library
from s2sad.backends.llvm.assembly.code import (
    Variable,
    call,
    leave,
    load,
    loop,
    offset,
    repeat,
    spill,
    when,
)
from s2sad.backends.llvm.assembly.registers import NULL, TRUE, ZERO, Int, Reg, integer, select
from s2sad.interpreter.fast.layout import (
    CASE,
    KIND_BITS,
    TESTED_OPERANDS,
    Action,
    InShortcut,
    InSite,
    InState,
    Operand,
    Permit,
    Register,
)
from s2sad.interpreter.fast.native import arithmetic, calls, inert, numbers, objects, references
from s2sad.interpreter.fast.native.objects import (
    after,
    at,
    checked,
    declined,
    helper,
    in_list,
    is_a,
    known,
    new_reference,
)

_BY_CLASS = {
    Operand.INTEGER: (int, np.int64),
    Operand.FLAG: (bool, np.bool_),
    Operand.SEQUENCE: (list, tuple),
    Operand.NONE: (type(None),),
    Operand.TEXT: (str,),
    Operand.DICT: (dict,),
    Operand.CLASS: (type,),
    Operand.ITERABLE: objects.ITERABLES,
}
_CONSTANT = Operand.INTEGER | Operand.FLAG | Operand.REAL | Operand.ARRAY


def _either(is_active: Reg, active: Operand, constant: Operand) -> Int:
    kind: Int = select(is_active, integer(active), int(constant))
    return kind


@helper("i64", "ptr", "ptr", traits="alwaysinline")
def _kind_of(state: Reg, item: Reg) -> Reg:
    """Return the `Operand` that an object is, or 0 after an exception."""
    with when(is_a(item, float, np.float64), likely=True):
        is_active = numbers.slot_of_number(state, item).ne(0)
        leave(_either(is_active, Operand.ACTIVE_REAL, Operand.REAL))
    return _rarer_kind_of(state, item)  # type: ignore[no-any-return]


@helper("i64", "ptr", "ptr")
def _rarer_kind_of(state: Reg, item: Reg) -> Reg:
    for kind, classes in _BY_CLASS.items():
        with when(is_a(item, *classes)):
            leave(integer(kind))
    with when(is_a(item, np.ndarray)), when(objects.holds_numbers(item)):
        with when((allocation := numbers.allocation_of(state, item)).eq(NULL)):
            leave(ZERO)
        leave(_either(allocation.ne(known("None")), Operand.ACTIVE_ARRAY, Operand.ARRAY))
    with when(is_a(item, types.GeneratorType)):
        with when((code := call("ptr", "PyObject_GetAttr", item, known("gi_code"))).eq(NULL)):
            leave(ZERO)
        library.decref(code)  # the generator keeps it
        is_seen = objects.by_identity(in_list(state, InState.INSTRUMENTED), code).ne(NULL)
        leave(_either(is_seen, Operand.ITERABLE, Operand.OTHER))
    return _either(arithmetic.is_plain_slice(item), Operand.SLICE, Operand.OTHER)


@helper("i64", "ptr", *calls.GIVEN, traits="alwaysinline")
def _kinds_of(state: Reg, *parts: Any) -> Reg:
    """Return the kinds of a call's operands side by side, or 0 after an exception."""
    given = calls.Given(*parts)
    absent = sum(Operand.ABSENT << KIND_BITS * k for k in range(TESTED_OPERANDS))
    kinds = Variable(integer(absent))
    total = given.total()
    for k in loop(select(total > TESTED_OPERANDS, TESTED_OPERANDS, total)):
        with when((kind := _kind_of(state, given.operand(k))).eq(0), likely=False):
            leave(ZERO)
        kinds.set(kinds.get() ^ ((kind | int(Operand.ABSENT)) << KIND_BITS * k))
    surplus = int(Operand.SURPLUS) << KIND_BITS * (TESTED_OPERANDS - 1)
    result: Int = kinds.get() | select(total > TESTED_OPERANDS, integer(surplus), 0)
    return result


def _in_case(case: Reg, name: str) -> Int:
    assert CASE.fields is not None
    number: Int = load("i64", case, CASE.fields[name][1])
    return number


@helper("ptr", "ptr", "ptr", "ptr", "i64")
def _call_for_constant(state: Reg, callee: Reg, args: Reg, count: Int) -> Reg:
    result = checked(objects.call_with(callee, args, count))
    with when(((kind := _kind_of(state, result)) & int(_CONSTANT)).eq(0)):
        library.decref(result)
        leave(select(kind.eq(0), NULL, declined()))
    return result


@helper("ptr", "ptr", "ptr", "ptr", "i64", "i64")
def _record_arrays(state: Reg, callee: Reg, args: Reg, count: Int, code: Int) -> Reg:
    given = spill([number := objects.from_int(code), callee, at(args, 0), at(args, count - 1)])
    result = objects.call_with(in_list(state, InState.RECORD_ARRAYS), given, 2 + count)
    library.decref(number)
    return result


@helper("ptr", "ptr", "ptr", "i64", *calls.GIVEN)
def _record_in_python(state: Reg, callee: Reg, code: Int, *parts: Reg) -> Reg:
    """Call a recorder with one or two operands, and with a method as its class has it."""
    given, function = calls.Given(*parts), Variable(new_reference(callee))  # type: ignore[arg-type]
    count = given.total()
    with when(given.receiver.ne(NULL)):
        library.decref(callee)
        name = load("ptr", load("ptr", callee, objects.FIELDS))
        cls = objects.class_of(given.receiver)
        function.set(checked(call("ptr", "PyObject_GetAttrString", cls, name)))
    recorder = at(objects.tuple_items(in_list(state, InState.RECORDERS)), code)
    operands = given.operand(ZERO), given.operand(count - 1)
    args = spill([in_list(state, InState.RUN), function.get(), *operands])
    result = objects.call_with(recorder, args, 2 + count)
    library.decref(function.get())
    return result


@helper("ptr", "ptr", "i64")
def _count_try(state: Reg, change: Int) -> Reg:
    run = in_list(state, InState.RUN)
    before = checked(call("ptr", "PyObject_GetAttr", run, known("catching")))
    now = objects.from_int(objects.to_int(before) + change)
    has_failed = call("i32", "PyObject_SetAttr", run, known("catching"), now).ne(0)
    library.decref(before)
    library.decref(now)
    with when(has_failed, likely=False):
        leave(NULL)
    return objects.none()


@helper("ptr", "ptr", "ptr")
def _decline_again(state: Reg, callee: Reg) -> Reg:
    with when((shortcut := calls.shortcut_for(state, callee)).eq(NULL)):
        leave(declined())
    return calls.use(shortcut)


@helper("ptr", "ptr", "ptr")
def _end_loop(state: Reg, args: Reg) -> Reg:
    shortcut = objects.by_identity(in_list(state, InState.SHORTCUTS), at(args, 0))
    with when(shortcut.ne(NULL)), when(in_list(shortcut, InShortcut.TARGET).eq(at(args, 1))):
        leave(objects.none())
    return declined()


@helper("ptr", "ptr", "ptr", "ptr", "ptr", *calls.GIVEN)
def _follow(state: Reg, site: Reg, cases: Reg, callee: Reg, *given: Any) -> Reg:
    """Do what the first case says that fits, and does not decline."""
    _, args, count, names = given
    found = Variable(ZERO)
    with when(_in_case(offset(cases, objects.BYTES_DATA), "kinds").ne(-1)):  # or it takes any
        found.set(_kinds_of(state, *given))
        with when(found.get().eq(0), likely=False):
            leave(NULL)
    kinds = found.get()
    positional = select(names.eq(NULL), integer(Permit.POSITIONAL), 0)
    permits = objects.register(state, Register.PERMITS) | positional
    place = Variable(offset(cases, objects.BYTES_DATA))
    with repeat(lambda: TRUE):
        case = place.get()
        with when((action := _in_case(case, "action")).eq(int(Action.END))):
            leave(declined())
        misfits = (kinds & ~_in_case(case, "kinds")) | (_in_case(case, "permits") & ~permits)
        code = _in_case(case, "code")
        actions: dict[Action, Callable[[], Reg]] = {
            Action.CALL: lambda: objects.call_with(callee, args, count, names),
            Action.CALL_IF_INERT: lambda: inert.call_if_inert(state, callee, code, *given),
            Action.RECORD_IN_PYTHON: lambda: _record_in_python(state, callee, code, *given),
            Action.TEST_ITEMS: lambda: inert.any_or_all(state, at(args, 0), code),
            Action.ASK_FOR_ATTRIBUTE: lambda: references.ask_for_attribute(callee, args, count),
            Action.COUNT_TRY: lambda: _count_try(state, code),
            Action.CALL_METHOD: lambda: calls.call_special_method(
                state, site, callee, args, count, code
            ),
            Action.CONSTRUCT: lambda: calls.construct(state, callee, args, count, names),
            Action.PEEK_AT_ATTRIBUTE: lambda: references.peek_at_attribute(args),
            Action.CALL_FOR_CONSTANT: lambda: _call_for_constant(state, callee, args, count),
            Action.RECORD: lambda: arithmetic.record(state, callee, args, count, code),
            Action.RECORD_ARRAYS: lambda: _record_arrays(state, callee, args, count, code),
            Action.COMPARE: lambda: arithmetic.compare(state, site, callee, args),
            Action.GET_ATTRIBUTE: lambda: references.get_attribute(state, args, code),
            Action.SET_ATTRIBUTE: lambda: references.set_attribute(args),
            Action.GET_ELEMENT: lambda: arithmetic.get_element(state, args),
            Action.SET_ELEMENT: lambda: arithmetic.set_element(state, args),
            Action.LOAD_GLOBAL: lambda: references.load_global(args),
            Action.LOAD_CELL: lambda: references.load_cell(args),
            Action.UNPACK: lambda: references.unpack(args),
            Action.FIRST: lambda: new_reference(at(args, 0)),
            Action.NOTHING: lambda: objects.none(),
            Action.DECLINE_AGAIN: lambda: _decline_again(state, callee),
            Action.END_LOOP: lambda: _end_loop(state, args),
        }
        with when(misfits.eq(0)):
            for which, act in actions.items():
                with when(action.eq(int(which))), when((done := act()).ne(declined()), likely=True):
                    leave(done)
        place.set(offset(case, CASE.itemsize))
    return NULL


def _is_fast(state: Reg, site: Reg) -> Reg:
    rules = in_list(in_list(state, InState.RULES), 0)
    result: Reg = (
        in_list(site, InSite.OBSERVER).eq(known("None"))
        & rules.eq(in_list(state, InState.KNOWN_RULES))
        & objects.permits(state, Permit.RUN)
    )
    return result


@helper("ptr", "ptr", "ptr", "ptr", "i64", "ptr", traits="noinline")
def _for_the_handlers(state: Reg, site: Reg, operands: Reg, count: Int, names: Reg) -> Reg:
    """Return what `dispatch` takes. `operands` are the callee and `count` more."""
    observer = in_list(site, InSite.OBSERVER)
    mark = select(observer.ne(known("None")), observer, in_list(site, InSite.MARK))
    is_marked = mark.ne(known("None"))
    library.incref(callee := select(is_marked, mark, at(operands, 0)))
    skipped = (~is_marked).cast("zext", "i64")
    args, packet = calls.as_tuple(after(operands, skipped), count + 1 - skipped), Variable(NULL)
    with when(args.ne(NULL)):
        parts = (
            in_list(state, InState.RUN),
            callee,
            args,
            select(names.eq(NULL), known("None"), names),
        )
        packet.set(calls.as_tuple(spill(parts), len(parts)))
    library.decref(args)
    library.decref(callee)
    made: Reg = packet.get()
    return made


def _perform(state: Reg, args: Reg, count: Int) -> Reg:
    site, callee = at(args, 0), at(args, 1)
    with when(_is_fast(state, site), likely=True):
        given = calls.Given(NULL, after(args, 2), count - 2, NULL)
        result = _follow(state, site, in_list(site, InSite.CASES), callee, *given)
        with when(result.ne(declined()), likely=True):
            leave(result)
    packet = checked(_for_the_handlers(state, site, after(args, 1), count - 2, NULL))
    outcome = objects.invoke(in_list(state, InState.DISPATCH), packet)
    library.decref(packet)
    return outcome


@helper("ptr", "ptr", "ptr", "ptr", *calls.GIVEN)
def _call_by_recipe(state: Reg, site: Reg, callee: Reg, _: Reg, *rest: Any) -> Reg:
    """Follow the recipe of a callee. A built-in method goes by its definition, as it is new."""
    key, receiver = Variable(callee), Variable(NULL)
    with when(is_a(callee, types.BuiltinFunctionType)):
        key.set(at(offset(callee, objects.FIELDS), 0))
        with when((owner := at(offset(callee, objects.FIELDS), 1)).ne(NULL)):
            receiver.set(select(is_a(owner, types.ModuleType), NULL, owner))
    cases = Variable(objects.by_identity(in_list(state, InState.RECIPES), key.get()))
    with when(cases.get().eq(NULL), likely=False):
        number = checked(call("ptr", "PyLong_FromVoidPtr", key.get()))
        cases.set(objects.invoke(in_list(state, InState.LEARN), number, callee))
        library.decref(number)
        library.decref(checked(cases.get()))  # the table of recipes keeps them
    result: Reg = _follow(state, site, cases.get(), callee, receiver.get(), *rest)
    return result


def _begin(state: Reg, args: Reg, count: Int) -> Reg:
    site = at(args, 0)
    is_spread = at(args, 1).eq(known("apply")) & count.eq(5) & _is_fast(state, site)
    with when(is_spread), when(is_a(at(args, 3), tuple) & is_a(at(args, 4), dict)):
        flat = checked(calls.spread(at(args, 2), at(args, 3), at(args, 4)))
        with when(flat.ne(declined())):
            items = objects.tuple_items(flat)
            names = select(objects.length(at(items, 0)).eq(0), NULL, at(items, 0))
            begun = _begin_call(state, site, after(items, 1), objects.length(flat) - 2, names)
            library.decref(flat)
            leave(begun)
    names = select((listed := in_list(site, InSite.NAMES)).eq(known("None")), NULL, listed)
    return _begin_call(state, site, after(args, 1), count - 2, names)  # type: ignore[no-any-return]


@helper("ptr", "ptr", "ptr", "ptr", "i64", "ptr")
def _begin_call(state: Reg, site: Reg, operands: Reg, count: Int, names: Reg) -> Reg:
    """Begin a call whose `operands` are the callee and `count` more. The last have `names`."""
    callee = at(operands, 0)
    given = calls.Given(NULL, after(operands, 1), count - calls.count_of(names), names)
    with when(_is_fast(state, site), likely=True):
        function, receiver = Variable(callee), Variable(NULL)
        with when(is_a(callee, types.MethodType)):
            function.set(at(offset(callee, objects.FIELDS), 0))
            receiver.set(at(offset(callee, objects.FIELDS), 1))
        entered = calls.enter(state, function.get(), *given._replace(receiver=receiver.get()))
        with when(entered.ne(declined())):
            leave(entered)
        is_class = objects.has_type_flag(callee, objects.IS_A_CLASS)
        with when(is_class | is_a(callee, *objects.BUILT_IN_CALLEES)):
            result = checked(_call_by_recipe(state, site, callee, *given))
            with when(result.ne(declined())):
                leave(calls.bound(in_list(state, InState.IDENTITY), result))
    packet = checked(_for_the_handlers(state, site, operands, count, names))
    return calls.bound(in_list(state, InState.DISPATCH), packet)


def _identity(state: Reg, args: Reg, count: Int) -> Reg:
    return new_reference(at(args, 0))


FUNCTIONS = {"perform": _perform, "begin": _begin, "identity": _identity}
