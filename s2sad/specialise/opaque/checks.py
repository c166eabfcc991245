"""What must hold of a finished trace that has call-backs."""

from __future__ import annotations

import logging
import operator
from collections.abc import Iterator, Sequence
from enum import Enum
from functools import cache, partial
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sad.analysis.activity import varying_values
from s2sad.analysis.aliases import Aliases
from s2sad.analysis.effects import IN_PLACE, arrays_read
from s2sad.ir import language
from s2sad.ir.nodes import (
    Call,
    Const,
    Function,
    Loop,
    Operation,
    Pack,
    Region,
    Value,
    calls_in,
    free_variables,
    regions_within,
    variables,
    walk,
)
from s2sad.ir.types import BOOL, NUMBERS, RANGE, TEXT, Array, Object, Scalar, is_inexact
from s2sad.rules.call_backs import OPAQUE, CallBack, Expectation, home_of, is_reporter
from s2sad.rules.registry import General, find_rule
from s2sad.runtime.isolation import Isolation
from s2sad.runtime.reach import library_of_class
from s2sad.specialise import traps
from s2sad.specialise.opaque import stores
from s2sad.specialise.opaque.state import Escapes, Escaping
from s2sad.specialise.values import Source
from s2sad.support.errors import CannotCompile
from s2sad.support.identity import top_package

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer

_IMMUTABLE = {*NUMBERS, str, bytes, range, slice, tuple, type(None), type(...)}
_CODE = type, ModuleType, FunctionType, BuiltinFunctionType, MethodType, Enum, np.dtype, np.ufunc
_OF_TABLES = "pandas", "polars", "xarray"
_OF_READERS = "builtins", "_operator", "numpy", "scipy", *_OF_TABLES
_WRITING = setattr, delattr, operator.setitem, operator.delitem, map, *IN_PLACE


def settle(t: Tracer, function: Function, has_stores: bool) -> None:
    """Add the guards that call-backs need, or raise why they cannot be made."""
    stores.require_one_route(t)
    calls = list(calls_in(function.body)) if t.python.has_opaque else []
    if not (made := [op for op in calls if isinstance(op.function, CallBack)]):
        return
    t.position = made[0].position
    if t.inputs.on_device:
        raise made[0].function.why
    _check_activity(t, function, made)
    _check_arrays(function, calls)
    _check_text(function, calls)
    _check_checkpoints(function)
    _require_isolation(t, function, made)
    # An exception must lose no stores, and ties are examined with the help of the log.
    has_ties = any(op.is_watched for op in calls) and any(unrepeatable(function.body))
    if t.exits.is_allowed and (has_stores or has_ties or not t.inputs.is_whole):
        traps.expect_exceptions(t, "a call to Python raises")


def _check_activity(t: Tracer, function: Function, made: list[Call]) -> None:
    """Check that no call-back is given a value that varies.

    Only a whole call knows by now what varies. Each derivative of a piece checks its own.
    """
    fixed = [op for op in made if not op.function.may_vary and _takes_reals(op)]
    if fixed and t.inputs.is_whole:
        sources = enumerate(t.inputs.leaves[param] for param in function.body.params)
        varying = varying_values(function, [k for k, s in sources if not t.inputs.is_constant(s)])
        for op in fixed:
            if any(v in varying and is_inexact(v.type) for v in variables(op.operands)):
                denied = frozenset([op.function.site])
                raise Escaping(op.function.why, Escapes(denied=denied))


def _takes_reals(op: Call) -> bool:
    return any(is_inexact(value.type) for value in variables(op.operands))


def _check_arrays(function: Function, calls: list[Call]) -> None:
    """Check that nothing can tell the copies that pass to and from Python from the originals."""
    aliases = cache(partial(Aliases, function))
    for op in calls:
        if isinstance(op.function, Expectation) and isinstance(op.function.kind, Array):
            if not aliases().is_only_read(op.results[0]):
                raise CannotCompile("it writes or returns an array that Python has", op.position)
        elif isinstance(op.function, CallBack) and op.results:
            if op.function.spelling.lent and not isinstance(op.function.function, type):
                continue  # it tests that by itself, though it cannot see into every instance
            if any(aliases().is_written(array) for array in arrays_read(op)):
                if not _is_read_as_a_number(function, op.results[0]):
                    raise CannotCompile("it writes an array that Python may hold", op.position)


def _is_read_as_a_number(function: Function, value: Value) -> bool:
    """Tell whether an opaque value is used only in ways that a view of an array would not suit."""
    regions = regions_within(function.body)
    return not any(value in region.results for region in regions) and all(
        isinstance(op, Call)
        and getattr(op.function, "function", op.function) is not operator.getitem
        and all(isinstance(result.type, Scalar) for result in op.results)
        for op in walk(function.body)
        if value in variables(op.operands)
    )


def _check_text(function: Function, calls: list[Call]) -> None:
    """Check that no real number comes back, if text that was made from numbers goes to Python."""
    reason = "it may parse text that was made from a differentiated value"
    is_captured = any(getattr(op.function, "method", "") == "getvalue" for op in calls)
    printing = (op for op in calls if is_captured and _prints(op) and _takes_reals(op))
    for op in (*filter(_writes_numbers, calls), *printing):
        if takes_reals_from_python(function):
            raise CannotCompile(reason, op.position)
    formats = [op for op in calls if op.results and op.results[0].type == TEXT]
    shown = [*formats, *filter(_makes_an_exception, calls if formats else ())]
    if not any(_takes_reals(op) and not isinstance(op.function, CallBack) for op in shown):
        return
    for op in calls:
        if isinstance(op.function, CallBack) and not op.function.may_vary:
            if any(value.type == TEXT for value in variables(op.operands)):
                is_read = any(result.type != BOOL for result in op.results)
                if is_read or takes_reals_from_python(function):
                    raise CannotCompile(reason, op.position)


def _prints(op: Call) -> bool:
    return getattr(op.function, "function", op.function) is print


def _makes_an_exception(op: Call) -> bool:
    return isinstance(op.function, type) and issubclass(op.function, BaseException)


def _writes_numbers(op: Operation) -> bool:
    """Tell whether a report puts the piece's numbers in a file, which might be read again."""
    if not (isinstance(op, Call) and isinstance(op.function, CallBack) and op.function.may_vary):
        return False
    has_a_file = not {"file", "stream"}.isdisjoint(op.keywords) or "writerow" in op.function.method
    return has_a_file and _takes_reals(op)


def takes_reals_from_python(function: Function) -> bool:
    """Tell whether a real number can come out of a call-back, into the piece or its results."""
    calls = calls_in(function.body)
    given = (v for op in calls if type(op.function) in (CallBack, Expectation) for v in op.results)
    is_returned = any(value.type == OPAQUE for value in function.body.results)
    return is_returned or any(is_inexact(value.type) for value in given)


def unrepeatable(region: Region) -> Iterator[Call]:
    """Yield the call-backs whose results are used, so that their code cannot be run again."""
    for op in calls_in(region):
        if isinstance(op.function, CallBack) and op.results:
            yield op


def _check_checkpoints(function: Function) -> None:
    for loop in walk(function.body):
        if isinstance(loop, Loop) and loop.checkpointed:
            for op in unrepeatable(loop.body):
                raise op.function.why


def _constants(operands: Sequence[Value]) -> Iterator[Any]:
    for operand in operands:
        if isinstance(operand, Pack):
            yield from _constants(operand.items)
        elif isinstance(operand, Const) and type(operand.value) not in _IMMUTABLE:
            yield operand.value


def constants_handed(function: Function) -> list[Any]:
    """Return the functions, classes and the like that call-backs name."""
    found: list[Any] = []
    for op in calls_in(function.body):
        if isinstance(op.function, CallBack):
            found += [op.function.function, *_constants(op.operands[1:])]
    return list({id(each): each for each in found}.values())


def _passed_on(body: Region) -> Iterator[Value]:
    """Yield the values that may get to a call-back. A rule that gives numbers keeps nothing."""
    for op in walk(body):
        is_ruled = isinstance(op, Call) and isinstance(find_rule(op.function), General)
        if not is_ruled or any(isinstance(result.type, Object) for result in op.results):
            yield from variables([*op.operands, *(v for each in op.regions for v in each.results)])


class PythonPart:
    """What the interpreter has to know of a piece's call-backs, before it may run the piece."""

    def __init__(self, function: Function) -> None:
        self._constants = constants_handed(function)
        params = enumerate(function.body.params if self._constants else ())
        used = set(_passed_on(function.body) if self._constants else ())
        self._places = [k for k, v in params if isinstance(v.type, Object) and v in used]
        self.gives_reals = bool(self._constants) and takes_reals_from_python(function)
        self.writes_numbers = bool(self._constants) and any(
            map(_writes_numbers, walk(function.body))
        )

    def __bool__(self) -> bool:
        return bool(self._constants)

    def handed(self, leaves: Sequence[Any]) -> list[Any]:
        """Return all that the call-backs start from. None of it may reach an active value."""
        return [*self._constants, *(leaves[k] for k in self._places)]


def _has_contents(source: Source) -> bool:
    """Tell whether what the piece knows of an object could be changed under it."""
    example = source.example
    if type(example) in _IMMUTABLE or isinstance(example, _CODE):
        return False
    return not (callable(example) and find_rule(example))  # a half-built object has no hash yet


def _require_isolation(t: Tracer, function: Function, made: list[Call]) -> None:
    inputs = t.inputs
    used = free_variables(Region([], function.body.operations))
    handed = [inputs.leaves[v] for v in used if v in inputs.leaves and isinstance(v.type, Object)]
    opaque = {id(source.example) for source in handed}
    unread = [s for v, s in inputs.leaves.items() if id(s.example) in opaque and v.type != TEXT]
    unread = [s for s in unread if type(s.example) is not np.ndarray or s in handed]
    held = [
        s for s in inputs.sources if (_has_contents(s) or inputs.is_instance(s)) and s not in unread
    ]
    constants = [each for each in constants_handed(function) if not is_reporter(each)]

    owners = *t.python.modules.values(), *t.python.classes.values()
    stored = {name for owner in owners for name in t.heap.get(owner, ())}
    for op in made:
        if op.function.function in (setattr, delattr):
            if getattr(op.args[1], "value", None) in (None, *inputs.names_read, *stored):
                raise op.function.why  # its object may be a class or a module
    logs = any(op.function.may_vary or is_reporter(op.function.function) for op in made)
    logs = logs or any(isinstance(source.example, logging.Filterer) for source in handed)
    namespaces = [*inputs.namespaces, *t.python.modules]
    test = Isolation(
        t.python.followed, inputs.names_read | stored, stored, namespaces, logs
    ).conflict

    members = [each.source for each in t.loops.populations if each.cls]  # of long lists

    def require(handed: list[Source], constants: list[Any], held: list[Source]) -> None:
        varied = [s for s in handed if inputs.is_whole and not inputs.is_constant(s)]
        groups = ["".join(f"{s.variable}, " for s in group) for group in (handed, held, varied)]
        groups[1] += "".join(f"*{s.variable}, " for s in members)
        first = f"({groups[0]}*{inputs.name(constants)},)"
        code = f"{inputs.name(test)}({first}, ({groups[1]}), ({groups[2]}))"
        given, kept, varying = ([s.example for s in group] for group in (handed, held, varied))
        kept += [x for s in members for x in s.example]
        conflict = test([*given, *constants], kept, varying)
        inputs.require(code if conflict else f"not {code}")
        if conflict:
            raise CannotCompile(f"code that stays Python can reach {conflict}", made[0].position)

    tables = _tables_only_read(t, used, made)
    require([s for s in handed if s not in tables], constants, held)
    if tables:
        aliases = Aliases(function)
        arrays = (v for v in function.body.params if isinstance(v.type, Array))
        shared = [inputs.leaves[v] for v in arrays if not aliases.is_written(v)]
        require(tables, [], [s for s in held if s not in shared])


def _tables_only_read(t: Tracer, used: list[Value], made: list[Call]) -> list[Source]:
    """Return the DataFrames and the like, whose columns may be arrays of the piece too.

    Their methods change them only for an assignment, for `inplace` or `out`, or in a call whose
    result is of no use. Such a change cannot be compiled: whether it shows in an array that was
    taken earlier depends on which views are alive, and compiled code keeps them all alive.
    """
    leaves = {v: t.inputs.leaves[v] for v in used if v in t.inputs.leaves}
    tables = [v for v, s in leaves.items() if library_of_class(type(s.example)) in _OF_TABLES]
    if not tables and not any(_is_of_tables(op) for op in made):
        return []
    others = set(leaves).difference(tables)  # what cannot have come of them
    for op in made:
        objects = (v for v in variables(op.operands) if isinstance(v.type, Object))
        if all(v in others or v.type in (TEXT, RANGE) for v in objects):
            others.update(() if _is_of_tables(op) else op.results)
        elif not op.function.may_vary and _may_write(op):
            raise CannotCompile("it may change a DataFrame or the like", op.position)
    return [leaves[v] for v in tables]


def _is_of_tables(op: Call) -> bool:
    return top_package(home_of(op.function.function)) in _OF_TABLES


def _may_write(op: Call) -> bool:
    function = op.function.function
    is_for_effect = not op.results or not {"inplace", "out"}.isdisjoint(op.keywords)
    is_known = op.function.method or top_package(home_of(function)) in _OF_READERS
    is_known = function is language.unpack or (is_known and function not in _WRITING)
    return is_for_effect or not is_known or (function is operator.call and not op.function.method)
