"""The default for an operation of the user's that cannot be traced: Python makes the call."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sad.ir import language
from s2sad.ir.nodes import Call, Const, Value
from s2sad.ir.printer import describe as name_of
from s2sad.ir.types import BOOL, INT, RANGE, TEXT, Object
from s2sad.rules.call_backs import (
    is_report,
)
from s2sad.rules.registry import find_rule
from s2sad.specialise import control
from s2sad.specialise.folding import is_pure
from s2sad.specialise.handlers import HANDLERS, takes_choices
from s2sad.specialise.inference import Untyped
from s2sad.specialise.opaque import guards
from s2sad.specialise.opaque.callees import (
    ACCESSES,
    RESULTS,
    is_marked,
    names_its_line,
)
from s2sad.specialise.opaque.emitting import UserCall, call_back, cause_of, is_users_code, new_cause
from s2sad.specialise.opaque.operands import may_vary
from s2sad.specialise.opaque.state import Escapes, Escaping, holds_opaque, is_opaque
from s2sad.specialise.records import is_list
from s2sad.specialise.values import (
    Abstract,
    Choice,
    Closure,
    Generator,
    Items,
    Record,
    is_array,
)
from s2sad.support.errors import CannotCompile

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Keywords, Tracer

_COUNTING = range, slice, np.zeros, np.ones, np.empty  # these take integers


def deny_opaque(t: Tracer, function: Any, args: list[Abstract], keywords: Keywords) -> None:
    """Keep opaque values from every handler and rule, except from those that only move them."""
    is_kept = function in (list.append, operator.setitem) and type(args[0]) is Record
    for arg in args[:-1] if is_kept else (*args, *keywords.values()):
        if is_opaque(arg) and function not in takes_choices and function is not language.throw:
            name = getattr(arg, "name", "") or "a value"
            t.give_up(f"{name_of(function)} is given {name}, whose type only Python knows")


def trace(t: Tracer, op: Call, callee: Abstract, args: list[Abstract], named: Keywords) -> Abstract:
    """Trace a call of the user's, as a call-back if there is no other way."""
    python = t.python
    if python.has_opaque:
        for k, operand in enumerate((callee, *args)):
            if type(operand) is Choice and holds_opaque(operand):
                return _split(t, op, [callee, *args], k, named)
    call = UserCall(op, callee, args, named)
    region, start, began, steps = t.region, len(t.region.operations), t.now(), t.steps
    if op in python.left or names_its_line(call.function):
        try:
            return call_back(t, call, _no_rule(t, call))
        except CannotCompile as why:
            if op in python.left and isinstance(why, Escaping):
                raise
            del region.operations[start:]
    try:
        result = t.call(callee, args, named)
    except CannotCompile as why:
        if type(why) not in (CannotCompile, Untyped) or not is_users_code(t):
            raise
        del region.operations[start:]
        try:
            return _instead(t, call, why, has_run_code=t.steps > steps)
        except CannotCompile as last:
            is_opaque_at_fault = t.steps == steps and any(map(is_opaque, (callee, *call.operands)))
            if is_opaque_at_fault and type(last) is CannotCompile:
                raise _blamed(t, call, why) from None
            raise
    is_made_here = isinstance(result, Value | Record) and t.born(result) > began
    if isinstance(result, Items | Generator) or is_made_here:
        python.makers.setdefault(result, op)
    return result


def _blamed(t: Tracer, call: UserCall, why: CannotCompile) -> CannotCompile:
    """Return, for a failure on opaque values, the one that made them opaque."""
    cause = cause_of(t, call.op, [call.callee, *call.operands], why)
    first = cause.failure()
    is_denied = call.op in t.python.escapes.denied and cause.site is not call.op
    if is_denied and is_opaque(call.callee):
        return CannotCompile("it gives a differentiated value to what stays Python", t.position)
    if cause.is_conditional and cause.site not in t.python.escapes.denied:
        return Escaping(first, Escapes(denied=frozenset([cause.site])))
    return first


def _split(t: Tracer, op: Call, parts: list[Abstract], k: int, named: Keywords) -> Abstract:
    def use(each: Abstract) -> Abstract:
        given = [*parts[:k], each, *parts[k + 1 :]]
        return trace(t, op, given[0], given[1:], named)

    assert isinstance(choice := parts[k], Choice)
    return control.split(t, choice, use)


def _no_rule(t: Tracer, call: UserCall) -> CannotCompile:
    name = call.callee.code.co_qualname if isinstance(call.callee, Closure) else None
    name = name or (name_of(call.function) if call.function else "what it calls")
    return CannotCompile(f"{name} stays Python, and is given a value that may vary", t.position)


def is_python(value: Abstract) -> bool:
    """Tell whether a value is an object whose contents the compiler does not know."""
    is_object = type(value) is Value and isinstance(value.type, Object)
    return holds_opaque(value) or (is_object and getattr(value, "type", None) not in (TEXT, RANGE))


def _instead(t: Tracer, call: UserCall, why: CannotCompile, has_run_code: bool) -> Abstract:
    """Trace a call that has failed."""
    function, operands = call.function, call.operands
    if isinstance(call.callee, Value) and call.callee in t.inputs.leaves:
        name = t.inputs.leaves[call.callee].text
        why = CannotCompile(f"only Python can call {name}", t.position)
    if function in (operator.is_, operator.is_not, language.build_string):
        if all(is_opaque(x) or type(x) is Const or getattr(x, "type", 0) == TEXT for x in operands):
            kind = TEXT if function is language.build_string else BOOL
            return t.emit(function, kind, *(x for x in operands if isinstance(x, Value)))
        raise why
    if t.exits.is_eager and t.facts and not any(map(is_python, (call.callee, *operands))):
        raise why  # a call-back might be handed what is differentiated, even if it never runs
    if _needs_types(t, call):
        return _with_types(t, call)
    is_unknown = function is not None and not (function in HANDLERS or find_rule(function))
    is_unknown = is_unknown and not is_pure(t, function) and not isinstance(function, type)
    is_final = any(map(is_python, (call.callee, *operands))) or is_unknown or is_marked(function)
    if is_final and not has_run_code:
        return call_back(t, call, why)
    # An unrolled loop may yet give it constants, and a failed trace has left guards behind.
    restore = t.checkpoint()
    call_back(t, call, why)
    restore()
    raise Escaping.of(call.op, new_cause(t, call.op, why))


def _needs_types(t: Tracer, call: UserCall) -> bool:
    """Tell whether opaque values meet what Python must not be given, or give a size."""
    function, operands = call.function, call.operands
    rule = find_rule(function)
    lists = [t.heap.get(x, {}).values() for x in operands if type(x) is Record and x.cls is list]
    if not any(map(holds_opaque, [*operands, *(item for items in lists for item in items)])):
        return False
    if not (rule or function in HANDLERS) or is_report(function) or is_marked(function):
        return False
    if function in ACCESSES:
        owner = operands[0]
        takes_any_key = isinstance(owner, Const | Record) and not is_list(owner)
        return not (is_python(owner) or takes_any_key)
    if function in _COUNTING:
        return True
    is_needed = call.op in t.python.escapes.denied
    is_needed = is_needed or any(is_array(x) or may_vary(t, x) for x in operands)
    return is_needed and function not in RESULTS


def _with_types(t: Tracer, call: UserCall) -> Abstract:
    conversion, function = guards.Conversion(t, call.op), call.function
    region, start = t.region, len(t.region.operations)
    is_count = function in _COUNTING
    args = [
        conversion.of(arg, INT if is_count or (k == 1 and function in ACCESSES) else guards.REAL)
        for k, arg in enumerate(call.args)
    ]
    keywords = {name: conversion.of(arg, guards.REAL) for name, arg in call.keywords.items()}
    try:
        return t.call(call.callee, args, keywords)
    except CannotCompile as why:
        if type(why) not in (CannotCompile, Untyped) or not conversion.guessed:
            raise
    del region.operations[start:]
    guards.learn(t, *conversion.guessed[0])
