"""Tracing the definitions of libraries' methods, which `s2sad.rules.definitions` explains."""

from __future__ import annotations

from collections.abc import Callable
from types import CellType
from typing import TYPE_CHECKING, Any

from s2sad import frontend
from s2sad.ir.nodes import Const, Value
from s2sad.rules import definitions
from s2sad.specialise import jumps, traps
from s2sad.specialise.binding import bind
from s2sad.specialise.handlers import handles
from s2sad.specialise.records import PARTIAL, VARIES, constant_of, field_of, is_partial, set_field
from s2sad.specialise.values import CONTENTS, Abstract, Closure, Record, Tuple, describe, lift
from s2sad.support.errors import CannotCompile
from s2sad.support.identity import is_own

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Keywords, Tracer


def call(
    t: Tracer,
    function: Any,
    definition: Callable[..., Any],
    args: list[Abstract],
    keywords: Keywords,
) -> Abstract:
    """Trace a call of a library's function through its definition."""
    if not is_own(definition):
        return _call_source(t, definition, args, keywords)
    if function.__name__ == "__init__":
        if not (args and isinstance(instance := args[0], Record) and instance.source is None):
            t.give_up(f"{function.__qualname__} is applied to an object that exists already")
        set_field(t, instance, PARTIAL, Const(True))
    callee = t.inputs.fixed(definition)
    if target := jumps.direct_target(t, function):  # so that a `try` around it gets what it raises
        t.direct = callee, target
    return t.call(callee, args, keywords)


def _call_source(t: Tracer, function: Any, args: list[Abstract], keywords: Keywords) -> Abstract:
    """Trace a library's function as the user's code is traced, so that its ties are watched.

    Only its defaults differ: they are constants, since they often choose the form of the result.
    """
    fixed = t.inputs.fixed
    cells = [
        t.new_record(CellType, {CONTENTS: fixed(c.cell_contents)})
        for c in function.__closure__ or ()
    ]
    defaults = Tuple(tuple(map(fixed, function.__defaults__ or ())))
    named = t.new_record(dict, {k: fixed(v) for k, v in (function.__kwdefaults__ or {}).items()})
    closure = Closure(function.__code__, function.__globals__, None, tuple(cells), defaults, named)
    bound = [closure, *bind(t, closure, args, keywords)]
    return t.inline(frontend.lower(closure.code), bound)[0]


@handles(definitions.bet)
def _bet(t: Tracer, condition: Abstract, otherwise: Const) -> Abstract:
    if not t.exits.allows(why := CannotCompile(otherwise.value, t.position)):
        return Const(False)
    t.inputs.require(f"{t.inputs.name(t.exits.allows)}({t.inputs.name(why)})")  # until it is lost
    traps.require(t, t.compute(bool, condition), why.reason)
    return Const(True)


@handles(definitions.pinned)
def _pinned(t: Tracer, value: Abstract) -> Abstract:
    if not isinstance(value, Value):
        return value
    if (known := constant_of(t, value, pin=True)) is not VARIES:
        return Const(known)
    op = t.definitions.get(value)
    source = t.inputs.leaves.get(op.args[0]) if op and op.function is len else None
    if source is None or source.example is None:
        return value
    t.inputs.require(f"len({source.variable}) == {len(source.example)}")
    return Const(len(source.example))


@handles(definitions.known)
def _known(t: Tracer, function: Abstract, *args: Abstract) -> Abstract:
    """Make a call while tracing.

    If an argument comes from outside, the guards make the call again.
    """
    (call, code), *parts = [_real(t, each) for each in (function, *args)]
    result = call(*[part for part, _ in parts])
    if not all(isinstance(arg, Const | Closure | Tuple) for arg in args):
        t.inputs.require(
            f"{code}({', '.join(text for _, text in parts)}) == {t.inputs.name(result)}"
        )
    return lift(result)


def _real(t: Tracer, value: Abstract) -> tuple[Any, str]:
    """Return the object that a value stands for, and what the guards call it."""
    if (constant := constant_of(t, value)) is not VARIES:
        return constant, t.inputs.name(constant)
    source = t.inputs.leaves.get(value) if isinstance(value, Value) else None
    if isinstance(value, Closure | Record) and not t.heap.get(value):  # type: ignore[arg-type]
        source = value.source
    if source is None:
        t.give_up(f"{describe(value)} is not known until the code runs")
    return source.example, source.variable


@handles(definitions.stored)
def _stored(t: Tracer, owner: Abstract, name: Const) -> Abstract:
    if not isinstance(owner, Record) or owner.source is None or t.heap.get(owner):
        t.give_up(f"it reads the attribute {name.value} of {describe(owner)} that it has changed")
    return field_of(t, owner, name.value)


@handles(definitions.noted)
def _noted(t: Tracer, function: Abstract, owner: Abstract) -> Abstract:
    if t.inputs.is_whole or not t.exits.is_allowed:  # no interpreter is there, as for a dump
        return Const(None)
    (read, name), (example, variable) = _real(t, function), _real(t, owner)
    return t.inputs.read(read(example), f"{name}({variable})", "noted")


@handles(definitions.new_partial)
def _new_partial(t: Tracer, cls: Const, **fields: Abstract) -> Abstract:
    return t.new_record(cls.value, {PARTIAL: Const(True), **fields})


@handles(definitions.is_literal)
def _is_literal(t: Tracer, value: Abstract) -> Abstract:
    return Const(isinstance(value, Const))


@handles(definitions.is_partial)
def _is_partial(t: Tracer, value: Abstract) -> Abstract:
    return Const(is_partial(t, value))
