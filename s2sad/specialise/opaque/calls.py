"""The default for an operation of the user's that cannot be traced: Python makes the call."""

from __future__ import annotations

import logging
import operator
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from types import FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sad.analysis.effects import is_observable
from s2sad.ir import language
from s2sad.ir.nodes import Call, Const, Operation, Region, Value, variables, walk
from s2sad.ir.printer import describe as name_of
from s2sad.ir.types import BOOL, FLOAT, INT, RANGE, TEXT, Object, Type
from s2sad.rules.call_backs import OPAQUE, CallBack, Place, Spelling, home_of, is_report
from s2sad.rules.registry import Constant, find_rule, is_foreign, missing_rules
from s2sad.runtime.reach import library_of
from s2sad.specialise import control, traps
from s2sad.specialise.folding import is_pure
from s2sad.specialise.handlers import HANDLERS, takes_choices
from s2sad.specialise.inference import Untyped
from s2sad.specialise.opaque import guards
from s2sad.specialise.opaque.operands import Operands, is_a_call, is_repeated, may_vary
from s2sad.specialise.opaque.state import Cause, Escapes, Escaping, holds_opaque, is_opaque
from s2sad.specialise.records import is_list
from s2sad.specialise.values import (
    NONE,
    Abstract,
    Choice,
    Closure,
    Generator,
    Items,
    Partial,
    Record,
    Tuple,
    is_array,
)
from s2sad.support.errors import CannotCompile
from s2sad.support.identity import is_own_module

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Keywords, Tracer

# Python itself vouches for the types of these results.
_RESULTS: dict[Any, Type] = {
    **dict.fromkeys((operator.truth, operator.not_, operator.contains, bool, any, all), BOOL),
    **dict.fromkeys((isinstance, issubclass, hasattr, callable), BOOL),
    **dict.fromkeys((len, int, ord), INT),
    **dict.fromkeys((str, repr, ascii, format), TEXT),
    float: FLOAT,
}
_ACCESSES = (getattr, setattr, operator.getitem, operator.setitem, operator.contains)
_LEVELS = "debug", "info", "warning", "error", "critical", "exception", "log"
_OWNERS = logging, logging.Logger, logging.LoggerAdapter
# These name their caller's line, which a call-back has and a kernel has not.
_LOCATING = {id(warnings.warn), *(id(getattr(x, level)) for x in _OWNERS for level in _LEVELS)}
# These look at the stack, or change how the code around them runs.
_INTROSPECTIVE = (
    eval,
    exec,
    globals,
    locals,
    vars,
    dir,
    super,
    breakpoint,
    __import__,
    np.seterr,
    np.errstate,
)
_INTROSPECTIVE_MODULES = (
    "sys",
    "inspect",
    "gc",
    "traceback",
    "importlib",
    "contextvars",
    "_contextvars",
)
_NEAR = 64  # operations that may work out the arguments of a method
_COUNTING = (range, slice, np.zeros, np.ones, np.empty)  # these take integers
_BY_IDENTITY = (getattr, setattr, delattr, next, id)  # of the built-in functions
_READING = (operator.contains, operator.getitem, operator.eq, operator.ne, operator.mod)


@dataclass(frozen=True)
class UserCall:
    """An untyped call, with what its operands stand for."""

    op: Call
    callee: Abstract
    args: list[Abstract]
    keywords: Keywords

    @property
    def operands(self) -> list[Abstract]:
        """Return the arguments, after those that the callee has bound."""
        bound = self.callee.args if isinstance(self.callee, Partial) else ()
        return [*bound, *self.args, *self.keywords.values()]

    @property
    def function(self) -> Any:
        """Return the real function, if it is known by its identity."""
        callee = self.callee.function if isinstance(self.callee, Partial) else self.callee
        return callee.value if isinstance(callee, Const) else None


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
    if op in python.left or id(call.function) in _LOCATING:
        try:
            return _call_back(t, call, _no_rule(t, call))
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
            raise (
                _blamed(t, call, why)
                if is_opaque_at_fault and type(last) is CannotCompile
                else last
            ) from None
    is_made_here = isinstance(result, Value | Record) and t.born(result) > began
    if isinstance(result, Items | Generator) or is_made_here:
        python.makers.setdefault(result, op)
    return result


def cause_of(t: Tracer, site: Operation, given: Sequence[Abstract], why: CannotCompile) -> Cause:
    """Return the first failure from which a call-back follows. It is `why`, if none came before."""
    python = t.python
    for value in given:
        if isinstance(value, Value) and is_opaque(value):
            source = t.inputs.leaves.get(value)
            known = python.left.get(id(source.example)) if source else python.causes.get(value)
            # What a branch or a loop has merged most likely comes from the latest one.
            if known := known or next(
                reversed([*python.left.values(), *python.causes.values()]), None
            ):
                return known
    return python.left.get(site) or Cause(
        site, why.reason, why.position or t.position, bool(t.facts)
    )


def _blamed(t: Tracer, call: UserCall, why: CannotCompile) -> CannotCompile:
    """Return, for a failure on opaque values, the one that made them opaque."""
    cause = cause_of(t, call.op, [call.callee, *call.operands], why)
    first = CannotCompile(cause.reason, cause.position)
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


def is_users_code(t: Tracer) -> bool:
    """The interpreter runs a library's function as one call, and so must a piece."""
    places = t.position.stack() if t.position else []
    return bool(places) and all(library_of(place.file) in t.python.followed for place in places)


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
    is_final = any(map(is_python, (call.callee, *operands))) or is_unknown or _is_marked(function)
    if is_final and not has_run_code:
        return _call_back(t, call, why)
    # An unrolled loop may yet give it constants, and a failed trace has left guards behind.
    restore = t.checkpoint()
    _call_back(t, call, why)
    restore()
    raise Escaping.of(call.op, Cause(call.op, why.reason, why.position, bool(t.facts)))


def _is_marked(function: Any) -> bool:
    """Tell whether the user has declared a function `non_differentiable`."""
    return isinstance(find_rule(function), Constant) and is_foreign(function)


def _needs_types(t: Tracer, call: UserCall) -> bool:
    """Tell whether opaque values meet what Python must not be given, or give a size."""
    function, operands = call.function, call.operands
    rule = find_rule(function)
    lists = [t.heap.get(x, {}).values() for x in operands if type(x) is Record and x.cls is list]
    if not any(map(holds_opaque, [*operands, *(item for items in lists for item in items)])):
        return False
    if not (rule or function in HANDLERS) or is_report(function) or _is_marked(function):
        return False
    if function in _ACCESSES:
        owner = operands[0]
        takes_any_key = isinstance(owner, Const | Record) and not is_list(owner)
        return not (is_python(owner) or takes_any_key)
    if function in _COUNTING:
        return True
    is_needed = call.op in t.python.escapes.denied
    is_needed = is_needed or any(is_array(x) or may_vary(t, x) for x in operands)
    return is_needed and function not in _RESULTS


def _with_types(t: Tracer, call: UserCall) -> Abstract:
    conversion, function = guards.Conversion(t, call.op), call.function
    region, start = t.region, len(t.region.operations)
    is_count = function in _COUNTING
    args = [
        conversion.of(arg, INT if is_count or (k == 1 and function in _ACCESSES) else guards.REAL)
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


def _target(t: Tracer, call: UserCall, why: CannotCompile) -> tuple[Any, str, list[Abstract]]:
    """Return the function of a call-back, its name if it is a method, and its first arguments."""
    match call.callee:
        case Const(value=function):
            return function, "", []
        case Partial(Const(value=function), (owner,), {} as keywords) if not keywords:
            name, kind = getattr(function, "__name__", ""), getattr(owner, "type", None)
            cls = kind.cls if isinstance(kind, Object) else getattr(owner, "cls", np.ndarray)
            if getattr(cls, name, None) is function and isinstance(owner, Value | Record):
                return function, name, [owner]
        case Closure(source=source) if source is not None and not source.example.__closure__:
            t.inputs.require(f"{source.variable} is {t.inputs.name(source.example)}")
            return source.example, "", []
        case Value() if found := _method_just_read(t, call):
            return found
        case Partial(Closure(), (Record(),)) | Closure() | Value() | Record():
            return operator.call, "", [call.callee]
    raise why


def _method_just_read(t: Tracer, call: UserCall) -> tuple[Any, str, list[Abstract]] | None:
    """Take back the read of `owner.name` in `owner.name(...)`, so that one call-back does both."""
    assert isinstance(call.callee, Value)
    read, operations = t.definitions.get(call.callee), t.region.operations
    if read is None or call.op.callee.name or getattr(read.function, "function", 0) is not getattr:
        return None
    name = getattr(read.args[1], "value", "")
    later = takewhile(lambda op: op is not read, reversed(operations))
    is_own_read = call.op.callee in read.function.site.results and read in operations[-_NEAR:]
    if not (is_own_read and len(read.args) == 2 and str.isidentifier(name)):
        return None
    if any(map(is_observable, walk(Region([], [*later])))):
        return None
    operations.remove(read)
    return operator.call, name, [read.args[0]]


def _is_allowed(function: Any) -> bool:
    if (module := home_of(function)) == language.__name__:
        return is_a_call(function)
    is_ours = is_own_module(module) or missing_rules(module) is not None
    is_introspective = module in _INTROSPECTIVE_MODULES or function in _INTROSPECTIVE
    return callable(function) and not (is_ours or is_introspective or function is slice)


def _copies_its_arguments(function: Any) -> bool:
    """The built-in functions and the methods of strings change no list or dict that they get."""
    owner = getattr(function, "__objclass__", None)
    is_built_in = owner is None and getattr(function, "__module__", None) == "builtins"
    is_built_in = (is_built_in and function not in _BY_IDENTITY) or function in _READING
    return is_built_in or owner in (str, set, frozenset)


def _call_back(t: Tracer, call: UserCall, why: CannotCompile) -> Abstract:
    op = call.op
    function, method, first = _target(t, call, why)
    given = [*first, *call.args]
    is_denied = op in t.python.escapes.denied or not is_users_code(t)
    if (
        is_denied
        or not _is_allowed(function)
        or (function is getattr and type(given[0]) is Closure)
    ):
        raise why
    if isinstance(function, FunctionType) and not _is_marked(function):
        if library_of(function.__code__.co_filename) in t.python.followed and not is_repeated(t):
            raise why  # the interpreter offers its parts
    is_dropped = not op.results or id(function) in _LOCATING
    shows = is_dropped and is_report(function)
    if is_dropped and method and function is operator.call and isinstance(given[0], Value):
        if any(isinstance(x, Record) or is_array(x) or may_vary(t, x) for x in call.operands):
            shows = guards.is_a_report(t, op, given[0], method)
    only_reads = shows or _is_marked(function)
    cause = cause_of(t, op, [*given, *call.keywords.values()], why)
    own = Cause(op, why.reason, why.position or t.position, bool(t.facts))
    operands = Operands(
        t, t.python.left.get(op, own), only_reads, only_reads or _copies_its_arguments(function)
    )
    lent = guards.lending(t, op, function) if any(map(_holds_arrays, call.operands)) else None
    operands.borrows = lent is not None and not (only_reads or method)
    args = [*map(operands.of, first), *map(operands.of, call.args, op.args)]
    keywords = {name: operands.of(arg, op.keywords[name]) for name, arg in call.keywords.items()}
    kinds = [OPAQUE] * len(op.results) if op.unpacks else [_RESULTS.get(function, OPAQUE)]
    if is_dropped and not op.unpacks:
        kinds = []
    stack = places(t, has_callers="stacklevel" in keywords)
    spelling = Spelling(function, method, stack, len(args), bool(keywords), operands.has_arrays)
    if operands.borrows:
        spelling = replace(spelling, lent=lent)
        traps.expect_exceptions(t, why.reason)
    callee = CallBack.of(spelling, op, CannotCompile(cause.reason, cause.position), only_reads)
    t.python.has_opaque = True
    results = t.emit_call(callee, kinds, args, keywords, op.unpacks)
    t.python.causes.update(dict.fromkeys(results, cause))
    _note_origins(t, function in _ACCESSES, results, [*args, *keywords.values()])
    return Tuple(tuple(results)) if op.unpacks else results[0] if results else NONE


def _holds_arrays(value: Abstract) -> bool:
    return any(map(_holds_arrays, value.items)) if isinstance(value, Tuple) else is_array(value)


def places(t: Tracer, has_callers: bool) -> list[Place]:
    """Return the present line, perhaps after those that led to it, each with its globals."""
    assert t.position is not None
    modules = {names.get("__file__"): names for names in t.inputs.namespaces.values()}
    stack = t.position.stack() if has_callers else [t.position]
    return [(place, modules.get(place.file, {})) for place in stack]


def _note_origins(t: Tracer, is_a_read: bool, results: Sequence[Value], given: list[Value]) -> None:
    read = list(variables(given))
    if not t.loop_depth or (is_a_read and given[0] in t.python.set_up):
        t.python.set_up.update(results)
    if read and (read[0].type == RANGE or read[0] in t.python.counting):
        t.python.counting.update(results)
