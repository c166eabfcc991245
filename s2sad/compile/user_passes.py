"""Runs the passes that users write, checks what each leaves, and notices when one has changed."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from s2sad.analysis.effects import may_fail, written_by
from s2sad.ir import primitives
from s2sad.ir.cloning import clone_function
from s2sad.ir.nodes import (
    Call,
    Const,
    Function,
    Loop,
    Pack,
    Value,
    all_calls,
    substitute,
    walk_all,
)
from s2sad.ir.types import Array, Scalar, TapeType, Type
from s2sad.ir.verifier import InvalidIR, place_of, verify
from s2sad.loops.fusion.expansion import expand_maps
from s2sad.passes.dead import remove_dead
from s2sad.passes.deferred import expand
from s2sad.rules.registry import find_rule
from s2sad.specialise.inference import Untyped, infer
from s2sad.support.identity import top_package

Pass = Callable[[Function], Function | None]
MOST_WATCHED = 2000  # objects that are compared on each call


@dataclass(frozen=True)
class before_differentiation:
    """Wrap a pass so that it runs on the function itself, and its result is differentiated."""

    run: Pass

    def __call__(self, function: Function) -> Function | None:
        return self.run(function)

    def __reduce__(self) -> Any:
        name = getattr(self.run, "__qualname__", "")
        is_decorator = getattr(sys.modules.get(self.run.__module__), name, None) is self
        return (_named, (self.run.__module__, name)) if is_decorator else (type(self), (self.run,))


def _named(module: str, name: str) -> Any:
    return getattr(__import__(module, fromlist=[name]), name)


class Passes:
    """The passes of one transformed function. What was compiled with them is kept here alone."""

    def __init__(self, passes: Iterable[Pass]) -> None:
        self.all = tuple(passes)
        self.on_primal = [each for each in self.all if isinstance(each, before_differentiation)]
        self.on_adjoint = [each for each in self.all if each not in self.on_primal]
        self._compilers: dict[Hashable, Any] = {}
        self._version: list[object] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Passes, (self.all,)

    def compilers(self) -> dict[Hashable, Any]:
        """Return the cache, which is empty again once a pass or something it reads is rebound."""
        version = _ingredients(self.all)
        if len(version) != len(self._version) or any(map(operator.is_not, version, self._version)):
            self._compilers, self._version = {}, version
        return self._compilers

    def apply(self, passes: Iterable[Pass], function: Function) -> Function:
        result = function
        for each in passes:
            result = _checked(each, result)
            self._version = _ingredients(self.all)  # a pass may keep count, or a log
        if result is not function:
            result = expand_maps(result)
        # The guards and users' rules know the parameters by their identity.
        for region in result.regions if result is not function else ():
            substitute(region, dict(zip(result.body.params, function.body.params)))
        result.body.params = function.body.params
        return result


def as_passes(passes: Iterable[Pass]) -> Passes | None:
    if callable(passes) or not all(map(callable, listed := list(passes))):
        raise TypeError(f"passes takes a list of functions from IR to IR, not {passes!r}")
    return Passes(listed) if listed else None


def _ingredients(passes: Iterable[Pass]) -> list[object]:
    """Return the code of the passes and all that it can read, nearest first, but for libraries."""
    found, seen = list[object](passes), set[int]()
    for item in found:  # which grows meanwhile
        if id(item) not in seen and len(found) < MOST_WATCHED:
            seen.add(id(item))
            found += _parts(item)
    return found


def _parts(item: Any) -> Iterator[object]:
    if isinstance(item, before_differentiation):
        yield item.run
    elif isinstance(item, partial):
        yield from (item.func, item.args, item.keywords)
    elif isinstance(item, MethodType):
        yield from (item.__func__, item.__self__)
    elif isinstance(item, dict | list | tuple):
        if len(item) < MOST_WATCHED:
            yield from item.values() if isinstance(item, dict) else item
    elif _is_library(item):
        return
    elif isinstance(item, FunctionType):
        yield from (item.__code__, item.__defaults__, item.__kwdefaults__)
        for cell in item.__closure__ or ():
            with suppress(ValueError):  # it is empty
                yield cell.cell_contents
        names = list(_names(item.__code__))
        for value in map(item.__globals__.get, names):
            yield value
            if isinstance(value, ModuleType) and not _is_library(value):
                yield from map(vars(value).get, names)
    elif not isinstance(item, ModuleType):
        yield from item.__bases__ if isinstance(item, type) else [type(item)]
        yield from getattr(item, "__dict__", {}).values()


def _is_library(item: Any) -> bool:
    owner = item if isinstance(item, FunctionType | type) else type(item)
    module = item.__name__ if isinstance(item, ModuleType) else owner.__module__
    package = top_package(module)
    return package in ("s2sad", "numpy", "scipy") or package in sys.stdlib_module_names


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _checked(run: Pass, function: Function) -> Function:
    """Run a pass on a copy, so that one that fails or keeps the IR spoils nothing."""
    named: Any = run.run if isinstance(run, before_differentiation) else run
    named = getattr(named, "func", named)
    name = getattr(named, "__name__", type(named).__name__)
    copy = clone_function(expand(function))  # or the pass would not see all of it
    trusted = {_form(op) for op in all_calls(copy)}
    try:
        result = run(copy)
        if not isinstance(result, Function | None):
            raise InvalidIR(f"it returns a {type(result).__name__}, and not the function or None")
        result = clone_function(check(expand(result or copy), trusted))
        _check_interface(result, function)
    except InvalidIR as error:
        raise InvalidIR(f"the pass {name} broke the IR of {function.name}: {error}") from error
    remove_dead(result)
    return result


def check(function: Function, trusted: Iterable[Hashable] = ()) -> Function:
    """Verify edited IR, and also its types and its tapes, on which native code relies."""
    for op in walk_all(function):
        for value in (*op.operands, *(v for inner in op.regions for v in inner.results)):
            if not isinstance(value, Value):
                raise InvalidIR(f"{place_of(op)} is given {value!r}; write ir.Const({value!r})")
    verify(function)
    known = set(trusted)
    for op in all_calls(function):
        if _form(op) not in known:
            _check_type(op)
    _check_tapes(function)
    return function


def _form(op: Call) -> Hashable:
    def key(value: Value) -> Hashable:
        if isinstance(value, Pack):
            return tuple(map(key, value.items))
        return id(value.value) if isinstance(value, Const) else value.type

    return tuple(map(key, [*op.operands, *op.results]))


def same_kind(a: Type, b: Type) -> bool:
    """Tell whether two types have one representation."""
    if isinstance(a, Scalar) and isinstance(b, Scalar):
        return a.dtype == b.dtype
    return a == b or any(isinstance(kind, Array) and kind.ndim is None for kind in (a, b))


def _check_type(op: Call) -> None:
    rule = find_rule(op.function)
    if rule is None or rule.effect or rule.probe or len(op.results) != 1 or any(written_by(op)):
        return
    try:
        found = infer(op.function, op.args, op.keywords, lenient=True)
    except Untyped as why:
        if isinstance(why.error, TypeError) and not may_fail(op):
            raise InvalidIR(f"{place_of(op)} does not take its operands ({why.error})") from None
        return
    declared = op.results[0].type
    if op.function is np.where and isinstance(declared, Scalar) and isinstance(found, Array):
        declared = Array(declared.dtype, 0)  # in a map it selects a number
    if isinstance(found, Scalar | Array) and isinstance(declared, Scalar | Array):
        is_widened = op.function is operator.pow or op.derived
        has_rank = type(found) is type(declared) and found.ndim == declared.ndim
        if not (same_kind(found, declared) or (is_widened and has_rank)):
            raise InvalidIR(f"{place_of(op)} gives {found}, but its result is typed {declared}")


def _check_tapes(function: Function) -> None:
    loops = [op for op in walk_all(function) if isinstance(op, Loop)]
    first = {op for loop in loops for op in loop.body.operations[:1]}
    last = {op for loop in loops for op in loop.body.operations[-1:]}
    pushed = {op.args[0] for op in all_calls(function) if op.function is primitives.push}
    for op in all_calls(function):
        if op.function is primitives.new_tape and not pushed.issuperset(op.results):
            raise InvalidIR(f"nothing is pushed on the tape of {place_of(op)}")
        if op.function is primitives.push or op.function is primitives.pop:
            is_push, tape = op.function is primitives.push, op.args[0].type
            if op not in (last if is_push else first):
                raise InvalidIR(
                    f"{place_of(op)} must come {'last' if is_push else 'first'} in a loop"
                )
            kinds = [value.type for value in (op.args[1:] if is_push else op.results)]
            fields = tape.fields if isinstance(tape, TapeType) else ()
            if len(kinds) != len(fields) or not all(map(same_kind, kinds, fields)):
                raise InvalidIR(f"{place_of(op)} does not fit its {tape}")


def _check_interface(new: Function, old: Function) -> None:
    if len(new.regions) != len(old.regions):
        raise InvalidIR("it adds or drops the pullback")
    for whose, ours, theirs in zip(("function", "pullback"), new.regions, old.regions):
        for what in ("params", "results"):
            now, before = ([v.type for v in getattr(region, what)] for region in (ours, theirs))
            if len(now) != len(before) or not all(map(same_kind, now, before)):
                listed = [", ".join(map(str, kinds)) for kinds in (before, now)]
                raise InvalidIR(f"the {what} of the {whose} were ({listed[0]}), now ({listed[1]})")
