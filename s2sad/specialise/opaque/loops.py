"""Loops over iterables that only Python can take apart, such as a progress bar or a set."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

from s2sad.ir.nodes import Const, Loop, Region, Undefined, Value
from s2sad.ir.types import BOOL, INT
from s2sad.rules.call_backs import OPAQUE, CallBack, Spelling
from s2sad.specialise import control, peeling
from s2sad.specialise.control import Step
from s2sad.specialise.opaque import guards
from s2sad.specialise.opaque.calls import is_python
from s2sad.specialise.opaque.emitting import cause_of, is_users_code, places
from s2sad.specialise.values import Abstract, describe
from s2sad.support.errors import CannotCompile

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer

END = Const(StopIteration)  # what `next` gives at the end


def is_iterated_by_python(t: Tracer, iterable: Value) -> bool:
    return is_python(iterable) and t.python.is_enabled and not t.in_rule and is_users_code(t)


def _call_back(t: Tracer, op: Loop, function: Any, count: int) -> CallBack:
    spelling = Spelling(function, "", places(t, has_callers=False), count)
    t.python.has_opaque = True
    return CallBack.of(spelling, op, CannotCompile("it iterates in Python", t.position), False)


def trace_loop(
    t: Tracer,
    op: Loop,
    iterable: Value,
    initial: list[Abstract],
    step: Step,
) -> list[Abstract]:
    """Trace a `while` loop that fetches each item at the end of the iteration before it."""
    cause = cause_of(t, op, [iterable], CannotCompile(f"it iterates over {describe(iterable)}"))
    position, start, advance = t.position, _call_back(t, op, iter, 1), _call_back(t, op, next, 2)
    iterator = t.emit(start, OPAQUE, iterable)
    t.python.causes[iterator] = cause
    iterator.name = "iterator"
    seen = guards.observed(t, op) if iterable in t.python.counting and t.exits.is_allowed else None

    def fetch() -> list[Abstract]:
        t.position = position
        item = t.emit(advance, OPAQUE, iterator, END)
        return [t.emit(operator.is_not, BOOL, item, END), item]

    def body(_: Value, state: list[Abstract]) -> list[Abstract]:
        item, *state = state
        assert isinstance(item, Value)
        t.python.causes[item] = cause
        if seen is not None and not seen.types:
            item = guards.expect(t, item, INT, seen)
        goes_on, *state = step(item, state)
        assert isinstance(goes_on, Value)
        return [*control.branch(t, goes_on, fetch, lambda: [Const(False), Undefined()]), *state]

    exists, first = fetch()
    assert isinstance(exists, Value)
    names = [op.item.name, *(value.name for value in op.state)]
    typed = Loop(None, exists, [], Region())
    return peeling.loop(t, typed, [first, *initial], names, body, (op, position, OPAQUE))[1:]
