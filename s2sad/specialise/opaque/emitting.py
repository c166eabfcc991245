"""The writing of one call-back: its callee, its operands and its results."""

from __future__ import annotations

import logging
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from types import FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sad.analysis.effects import is_observable
from s2sad.ir.nodes import Call, Const, Operation, Region, Value, variables, walk
from s2sad.ir.types import RANGE, Object, Type
from s2sad.rules.call_backs import (
    LEVELS,
    OPAQUE,
    CallBack,
    Place,
    Spelling,
    home_of,
    is_report,
    unheard,
)
from s2sad.runtime.reach import library_of
from s2sad.specialise import traps
from s2sad.specialise.opaque import guards
from s2sad.specialise.opaque.callees import (
    ACCESSES,
    RESULTS,
    copies_its_arguments,
    is_allowed,
    is_marked,
    names_its_line,
)
from s2sad.specialise.opaque.operands import Operands, is_repeated, may_vary
from s2sad.specialise.opaque.state import Cause, is_opaque
from s2sad.specialise.values import (
    NONE,
    Abstract,
    Closure,
    Partial,
    Record,
    Tuple,
    is_array,
)
from s2sad.support.errors import CannotCompile
from s2sad.support.identity import top_package

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Keywords, Tracer

_NUMERICAL = "math", "numpy", "scipy"
_NEAR = 64  # operations that may work out the arguments of a method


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


def call_back(t: Tracer, call: UserCall, why: CannotCompile) -> Abstract:
    """Trace a call that Python makes, or raise `why` it could not be traced itself."""
    op = call.op
    function, method, first = _target(t, call, why)
    given = [*first, *call.args]
    if op in t.python.escapes.denied or not _may_stay_python(t, function, given):
        raise why
    if _opens_without_closing(t, method or getattr(function, "__name__", "")):
        raise why
    is_dropped = not op.results or names_its_line(function)
    if is_dropped and method in LEVELS and _trace_unheard(t, call, method, given[0]):
        return NONE

    only_reads = is_marked(function) or (is_dropped and _shows(t, call, function, method, first))
    own = t.python.left.get(op) or new_cause(t, op, why)
    operands = Operands(t, own, only_reads, only_reads or copies_its_arguments(function))
    needs_loan = not (only_reads or method) and any(map(_holds_arrays, call.operands))
    lent = guards.lending(t, op, function) if needs_loan else None
    operands.borrows = lent is not None
    args = [*map(operands.of, first), *map(operands.of, call.args, op.args)]
    keywords = {name: operands.of(arg, op.keywords[name]) for name, arg in call.keywords.items()}
    if not only_reads and top_package(home_of(function)) not in _NUMERICAL:
        _require_one_kind(t, [*args, *keywords.values()])
    if lent:
        traps.expect_exceptions(t, why.reason)

    stack, has_arrays = places(t, has_callers="stacklevel" in keywords), operands.has_arrays
    spelling = Spelling(function, method, stack, len(args), bool(keywords), has_arrays, lent)
    cause = cause_of(t, op, [*given, *call.keywords.values()], why)
    callee = CallBack.of(spelling, op, cause.failure(), only_reads)
    if op.unpacks:
        kinds: list[Type] = [OPAQUE] * len(op.results)
    else:
        kinds = [] if is_dropped else [RESULTS.get(function, OPAQUE)]
    results = t.emit_call(callee, kinds, args, keywords, op.unpacks)
    t.python.has_opaque = True
    t.python.causes.update(dict.fromkeys(results, cause))
    _note_origins(t, function in ACCESSES, results, [*args, *keywords.values()])
    return Tuple(tuple(results)) if op.unpacks else results[0] if results else NONE


def _require_one_kind(t: Tracer, operands: list[Value]) -> None:
    """Give up on an operand that may be an int or a float.

    Native code keeps a number in the widest of its classes, and Python could tell.
    """
    for value in variables(operands):
        kinds = {np.dtype(cls).kind for cls in getattr(value.type, "classes", ())}
        if len(kinds) > 1:
            t.give_up(f"Python is given {value.name or 'a number'}, which may be an int or a float")


def _may_stay_python(t: Tracer, function: Any, given: list[Abstract]) -> bool:
    """Tell whether a call may be a call-back.

    Outside a loop, a function of the user's is better offered to the compiler in its parts.
    """
    is_users = isinstance(function, FunctionType) and not is_marked(function)
    if is_users and library_of(function.__code__.co_filename) in t.python.followed:
        return is_repeated(t) and is_users_code(t)
    reads_a_function = function is getattr and type(given[0]) is Closure  # such as its globals
    return is_users_code(t) and is_allowed(function) and not reads_a_function


def _opens_without_closing(t: Tracer, name: str) -> bool:
    """Tell whether this opens a file outside a `with`.

    Results are kept until the piece ends, so a file would not be closed by being dropped.
    """
    return name == "open" and not (t.position and t.position.statement.startswith("with "))


def _shows(t: Tracer, call: UserCall, function: Any, method: str, first: list[Abstract]) -> bool:
    """Tell whether a call is a report. For a method of an opaque value, that takes a guard."""
    if not (method and function is operator.call and isinstance(owner := first[0], Value)):
        return is_report(function)
    matters = any(isinstance(x, Record) or is_array(x) or may_vary(t, x) for x in call.operands)
    return matters and guards.is_a_report(t, call.op, owner, method)


def _trace_unheard(t: Tracer, call: UserCall, method: str, logger: Abstract) -> bool:
    """Bet that a logger is off, if it is given objects that exist only at compile time."""
    is_simple = not any(map(_holds_objects, call.operands))
    if is_simple or not (isinstance(logger, Value) and t.exits.is_allowed):
        return False
    if (seen := guards.observed(t, (call.op, "heard"))).types:
        return False
    why = CannotCompile("it logs an object that the compiled code has", t.position)
    test = unheard(method, seen, t.position)
    callee = CallBack.of(Spelling(test, "", places(t, has_callers=False), 1), call.op, why, True)
    callee.function, callee.method = getattr(logging.Logger, method), method  # for its replay
    traps.expect_exceptions(t, why.reason)
    t.emit_effect(callee, logger)
    t.python.has_opaque = True
    return True


def _holds_objects(value: Abstract) -> bool:
    if isinstance(value, Tuple) and value.cls is tuple:
        return any(map(_holds_objects, value.items))
    return not isinstance(value, Value)


def _holds_arrays(value: Abstract) -> bool:
    return any(map(_holds_arrays, value.items)) if isinstance(value, Tuple) else is_array(value)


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


def is_users_code(t: Tracer) -> bool:
    """Tell whether this line, and every call that led to it, is the user's.

    The interpreter runs a library's function as one call, and so must a piece.
    """
    places = t.position.stack() if t.position else []
    return bool(places) and all(library_of(place.file) in t.python.followed for place in places)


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


def new_cause(t: Tracer, site: Operation, why: CannotCompile) -> Cause:
    """Return a failure as a cause.

    A failure inside a library is told as that of the user's line.
    """
    library = library_of(why.position.file) if why.position else None
    if library not in (*t.python.followed, "s2sad"):
        name = "the standard library" if library == "python" else library
        return Cause(site, f"only Python can run this call of {name}", t.position, bool(t.facts))
    return Cause(site, why.reason, why.position or t.position, bool(t.facts))


def cause_of(t: Tracer, site: Operation, given: Sequence[Abstract], why: CannotCompile) -> Cause:
    """Return the first failure from which a call-back follows. It is `why`, if none came before."""
    python = t.python
    for value in given:
        if isinstance(value, Value) and is_opaque(value):
            source = t.inputs.leaves.get(value)
            known = python.left.get(id(source.example)) if source else python.causes.get(value)
            if known:
                return known
            if earlier := [*python.left.values(), *python.causes.values()]:
                return earlier[-1]  # a branch or a loop has merged it, most likely from the latest
    return python.left.get(site) or new_cause(t, site, why)
