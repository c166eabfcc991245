"""The fast paths for calls whose operands neither vary nor have methods that must be interpreted.

Each returns the result, null after an exception, or `declined()` if it has done nothing.
"""

from __future__ import annotations

import types

import numpy as np

from s2sad.backends.llvm import library
from s2sad.backends.llvm.assembly.code import (
    call,
    leave,
    load,
    loop,
    procedure,
    repeat,
    spill,
    store,
    when,
)
from s2sad.backends.llvm.assembly.registers import FALSE, NULL, TRUE, Int, Reg, integer, select
from s2sad.interpreter.fast.layout import Demand, InState
from s2sad.interpreter.fast.native import calls, numbers, objects
from s2sad.interpreter.fast.native.objects import (
    at,
    checked,
    class_of,
    declined,
    helper,
    in_list,
    is_a,
    known,
    new_reference,
)
from s2sad.runtime.structure import HEAP_TYPE

_STATE, _DEMAND, _ITEMS_LEFT = range(0, 24, 8)  # offsets in the struct of one examination
_MOST_ITEMS = 512
_HASH, _COMPARE = 120, 200  # offsets in a type


def _shares_slot(item: Reg, place: int, *classes: type) -> Reg:
    """Test whether an object's class has one of its slots from one of these."""
    shares = FALSE
    for cls in classes:
        shares |= load("ptr", class_of(item), place).eq(
            load("ptr", objects.class_object(cls), place)
        )
    return shares


def _demands(walk: Reg, demand: Demand) -> Reg:
    result: Reg = (load("i64", walk, _DEMAND) & int(demand)).ne(0)
    return result


@helper("i1", "ptr", "ptr")
def _holds_only_inert(walk: Reg, holder: Reg) -> Reg:
    def visit(item: Reg, walk: Reg) -> Reg:
        return (~_is_inert(walk, item)).cast("zext", "i32")  # type: ignore[no-any-return]

    visitor = Reg("ptr", "@" + procedure("fast_visit_inert", "i32", ("ptr", "ptr"), visit))
    traverse = load("ptr", class_of(holder), objects.TRAVERSE)
    return call("i32", traverse, holder, visitor, walk).eq(0)  # type: ignore[no-any-return]


@helper("i1", "ptr", "ptr")
def _is_inert(walk: Reg, item: Reg) -> Reg:
    """Test whether an object is what the examination demands. This runs no Python."""
    store(left := load("i64", walk, _ITEMS_LEFT) - 1, walk, _ITEMS_LEFT)
    with when(left < 0, likely=False):
        leave(FALSE)
    cls, state = class_of(item), load("ptr", walk, _STATE)
    with when(_demands(walk, Demand.ALWAYS_TRUE)):
        found = [calls.function_in(cls, known(name)) for name in ("__bool__", "__len__")]
        leave(found[0].eq(known("None")) & found[1].eq(known("None")))
    with when(is_a(item, tuple, frozenset, types.UnionType)):
        leave(_holds_only_inert(walk, item))
    with when(_demands(walk, Demand.CLASSES)):
        check = calls.function_in(cls, known("__instancecheck__"))
        leave(check.eq(known("check_of_type")) | check.eq(known("check_of_abc")))
    with when(is_a(item, str, int, bool, type(None), bytes, type(...))):
        leave(TRUE)
    with when(_demands(walk, Demand.KEY)):
        is_by_identity = _shares_slot(item, _HASH, object) & _shares_slot(item, _COMPARE, object)
        leave(is_by_identity | is_a(item, np.int64))
    with when(is_a(item, list, dict, set, slice, *objects.VIEWS)):
        leave(_holds_only_inert(walk, item))
    with when(is_a(item, float, complex)):
        leave(numbers.slot_of_number(state, item).eq(0))
    with when(_demands(walk, Demand.COMPARABLE)):
        with when(_shares_slot(item, _COMPARE, tuple)):
            for k in loop(objects.length(item)):
                with when(~_is_inert(walk, at(objects.tuple_items(item), k))):
                    leave(FALSE)
            leave(TRUE)
        leave(_shares_slot(item, _COMPARE, object, int, str))
    with when(is_a(item, np.float64, np.complex128, np.int64, np.bool_, range)):
        leave(numbers.slot_of_number(state, item).eq(0))
    with when(is_a(item, np.ndarray)), when(objects.holds_numbers(item)):
        leave(numbers.allocation_of(state, item).eq(known("None")))
    with when(is_a(item, type)):  # NumPy takes one for a dtype
        is_built_in = (load("i32", item, objects.TYPE_FLAGS) & HEAP_TYPE).eq(0)
        leave(is_built_in)
    return objects.is_instance(item, np.dtype)


def _unless_false(owner: Reg, name: str) -> None:
    """Decline unless an attribute is False."""
    library.decref(flag := checked(call("ptr", "PyObject_GetAttr", owner, known(name))))
    with when(flag.ne(known("False"))):
        leave(declined())


@helper("ptr", "ptr", "ptr", "i64", *calls.GIVEN)
def call_if_inert(state: Reg, callee: Reg, demand: Int, *parts: Reg) -> Reg:
    _, args, count, names = given = calls.Given(*parts)  # type: ignore[arg-type]
    numbers.forget_freed(state)  # now, and not during a traversal
    walk = spill([state, demand, integer(_MOST_ITEMS)])
    total = given.total() + calls.count_of(names)
    with when(_demands(walk, Demand.KEY)):
        with when(_demands(walk, Demand.OF_THE_SECOND)):
            table = given.operand(integer(0))
            with when(~(is_a(table, set, frozenset) | objects.is_instance(table, dict))):
                leave(declined())
        _unless_false(in_list(state, InState.RUN), "has_varying_keys")
    for k in loop(total):
        is_spared = _demands(walk, Demand.OF_THE_SECOND) & k.ne(1)
        is_spared |= _demands(walk, Demand.OF_EVERY_OTHER) & (k & 1).ne(0)
        with when(~is_spared), when(~_is_inert(walk, given.operand(k))):
            leave(declined())
    with when(_demands(walk, Demand.NO_TAINT)):
        _unless_false(in_list(state, InState.TEXT_TAINT), "is_set")
    return objects.call_with(callee, args, count, names)


@helper("ptr", "ptr", "ptr", "i64")
def any_or_all(state: Reg, iterable: Reg, is_any: Int) -> Reg:
    """Do what `any` or `all` does. The handlers tell the truth of what is not a bool."""
    decisive = select(is_any.ne(0), known("True"), known("False"))
    iterator = checked(call("ptr", "PyObject_GetIter", iterable))
    with repeat(lambda: TRUE):
        with when((item := call("ptr", "PyIter_Next", iterator)).eq(NULL)):
            has_failed = call("ptr", "PyErr_Occurred").ne(NULL)
            library.decref(iterator)
            with when(has_failed):
                leave(NULL)
            leave(new_reference(select(is_any.ne(0), known("False"), known("True"))))
        truth = _truth_of(state, item)
        library.decref(item)
        with when(truth.eq(NULL) | truth.eq(decisive)):
            library.decref(iterator)
            leave(truth)
        library.decref(truth)
    return NULL


@helper("ptr", "ptr", "ptr")
def _truth_of(state: Reg, item: Reg) -> Reg:
    with when(is_a(item, bool, np.bool_), likely=True):
        is_true = call("i32", "PyObject_IsTrue", item).ne(0)
        leave(new_reference(select(is_true, known("True"), known("False"))))
    make_call = at(objects.tuple_items(in_list(state, InState.TOOLS)), 2)
    return objects.invoke(make_call, objects.class_object(bool), item)
