"""Types each of s2sad's own rules once for each signature, and copies its IR in from then on.

A *template* is the trace of a call on stand-ins for its arguments, by a tracer of its own that
knows nothing else. It is therefore right wherever the signature is the same. A call that needs
more, as one does that reads a user's global or writes an argument, is traced where it stands.
"""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from functools import lru_cache
from types import EllipsisType, NoneType
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sad.analysis.aliases import writes_outside
from s2sad.analysis.effects import BINARY, COMPARISONS
from s2sad.ir.cloning import clone_operation
from s2sad.ir.nodes import (
    Call,
    Const,
    Pack,
    Region,
    Value,
    calls_in,
    replaced,
    variables,
    walk,
)
from s2sad.ir.primitives import WRITES
from s2sad.ir.types import NUMBERS, Array, Object, Scalar, is_inexact
from s2sad.rules import registry
from s2sad.rules.definitions import definition_of
from s2sad.runtime import real_power
from s2sad.specialise.builder import Unreachable
from s2sad.specialise.handlers import HANDLERS
from s2sad.specialise.records import place_of
from s2sad.specialise.values import EMPTY, MADE_HERE, Abstract, Closure, Heap, Record, Tuple
from s2sad.support.errors import CannotCompile
from s2sad.support.frozen import frozen
from s2sad.support.switches import enabled

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Keywords, Tracer

Trace = Callable[["Tracer", Any, list[Abstract], "Keywords"], Abstract]
Copies = dict[Any, Any]  # of values and records
MOST_TEMPLATES = 20_000
_ARITHMETIC = {*BINARY, *COMPARISONS, operator.neg, abs}  # handlers that lead to a rule
_POWERS = (operator.pow, pow, real_power)  # their types depend on the values of constants
_LITERALS = {*NUMBERS, NoneType, EllipsisType, str}


class _Unsuited(Exception):
    """A value has more to it than a template can know."""


class _Signature:
    """Describes arguments by all that their trace depends on, and lists their parts in `given`.

    If `is_general`, a constant float counts as any float, so `0.1 * x` and `0.2 * x` are alike.
    """

    __slots__ = ("given", "is_general", "t")

    def __init__(self, t: Tracer, is_general: bool) -> None:
        self.t, self.is_general = t, is_general
        self.given: dict[Abstract, int] = {}

    def of(self, value: Abstract | None) -> Hashable:
        if value in self.given:
            return self.given[value]
        if type(value) is Value:
            self.given[value] = len(self.given)
            kind = value.type
            if type(kind) is Array and kind.dtype.kind == "f":
                return kind.dtype.char, kind.ndim  # which is quicker to hash
            if is_inexact(kind):
                return kind
            may_be_pinned = type(kind) is Scalar and value in self.t.inputs.leaves
            if may_be_pinned or type(kind) is Object or value in self.t.facts:
                raise _Unsuited
            return ("natural", kind) if value in self.t.naturals else kind
        if type(value) is Const:
            return self._constant(value)
        if type(value) is Tuple and value.origin is MADE_HERE and value.cls in (tuple, slice):
            return "tuple", value.cls, *map(self.of, value.items)
        if type(value) is Closure and value.is_ours:
            return self._closure(value)
        if type(value) is Record and _is_plain(value) and not place_of(self.t, value):
            self.given[value] = len(self.given)
            fields = self.t.heap[value]
            return "record", value.cls, tuple(fields), *map(self.of, fields.values())
        if value is not None:
            raise _Unsuited
        return None

    def _constant(self, value: Const) -> Hashable:
        constant = value.value
        if self.is_general and type(constant) in (float, np.float64):
            self.given[value] = len(self.given)
            return "constant", value.type
        if type(constant) in _LITERALS:
            return "literal", value.type, repr(constant) if is_inexact(value.type) else constant
        if isinstance(constant, np.dtype) and constant.type in NUMBERS and not constant.metadata:
            return "dtype", constant.char, constant.isnative
        is_class = type(constant) is type and constant in NUMBERS
        if is_class or value is EMPTY or registry.find_rule(constant) is not None:
            return "object", constant
        raise _Unsuited

    def _closure(self, closure: Closure) -> Hashable:
        if closure.source is None:
            parts = closure.defaults, closure.keyword_defaults, *closure.cells
            return "closure", id(closure.code), *map(self.of, parts)
        if self.t.inputs.fixed(closure.source.example) is not closure:  # a guard finds it
            raise _Unsuited
        return "function", closure.source.example


def _is_plain(record: Record) -> bool:
    return record.source is None and not record.frozen and record.cls.__module__ == "builtins"


def _copied(value: Any, heap: Heap, t: Tracer, copies: Copies) -> Any:
    """Make again in `t` a value whose records are in `heap`. `copies` has its IR values."""
    if type(value) is Tuple:
        return Tuple(tuple([_copied(item, heap, t, copies) for item in value.items]), value.cls)
    if type(value) is Record and value not in copies:
        record = copies[value] = t.new_record(value.cls, {})
        t.heap[record] = {key: _copied(part, heap, t, copies) for key, part in heap[value].items()}
    if type(value) is not Closure:
        return copies.get(value, value)
    if value.source is not None:
        return t.inputs.fixed(value.source.example)
    parts = value.defaults, value.keyword_defaults, *value.cells
    defaults, named, *cells = [_copied(part, heap, t, copies) for part in parts]
    return replace(value, cells=tuple(cells), defaults=defaults, keyword_defaults=named)


@frozen(eq=False)
class _Template:
    """The trace of a call, in which `params` stand for what its signature lists as given."""

    params: list[Abstract]
    body: Region
    result: Abstract
    heap: Heap
    naturals: list[Value]
    origins: list[tuple[Value, tuple[str, Value | None]]]
    steps: int

    def paste(self, t: Tracer, given: Iterable[Abstract]) -> Abstract:
        copies: Copies = dict(zip(self.params, given))
        for op in self.body.operations:
            if type(op) is Call and not op.keywords and len(op.results) == 1:  # nearly all
                args = list(map(copies.get, op.args, op.args))
                if Pack in map(type, args):
                    args = [replaced(arg, copies) for arg in op.args]
                (model,) = op.results
                made = copies[model] = t.new_value(model.type, model.name)
                call = Call(op.callee, args, {}, op.unpacks, op.is_watched, results=[made])
                call.position, call.derived, t.definitions[made] = t.position, op.derived, call
                t.region.operations.append(call)
            else:
                t.take_in(clone_operation(op, copies))
        if self.naturals:
            t.naturals.update(copies[value] for value in self.naturals)
        for model, (word, source) in self.origins:
            value = copies[model]
            if type(value) is Value and (value.origin is None or model not in self.params):
                source = copies.get(source)
                value.origin = word, source if type(source) is Value else None
        t.steps += self.steps
        result: Abstract = copies.get(self.result) or _copied(self.result, self.heap, t, copies)
        return result


class Templates:
    """The templates that have been made for one set of rules and switches."""

    def __init__(self, is_enabled: bool) -> None:
        self._is_enabled = is_enabled
        self._made: dict[Hashable, _Template | None] = {}

    def call(
        self, t: Tracer, trace: Trace, callee: Any, args: list[Abstract], keywords: Keywords
    ) -> Abstract:
        """Do what `trace(t, callee, args, keywords)` does, for a closure or a real function."""
        is_closure = type(callee) is Closure
        if not (self._is_enabled and (is_closure or callee in _ARITHMETIC or _is_ruled(callee))):
            return trace(t, callee, args, keywords)
        for is_general in True, False:
            signature = _Signature(t, is_general)
            try:
                key = (
                    signature.of(callee) if is_closure else callee,
                    (t.in_rule, t.in_adjoint, t.watches and not t.in_rule, *keywords),
                    *map(signature.of, (*args, *keywords.values()) if keywords else args),
                )
            except _Unsuited:
                break
            if template := self._made.get(key):
                return template.paste(t, signature.given)
            if key not in self._made:
                if Value not in map(type, signature.given):  # it is likely to be folded
                    break
                if len(self._made) > MOST_TEMPLATES:
                    self._made.clear()
                self._made[key] = None  # so that a rule that calls itself is traced
                if template := _new_template(signature, trace, callee, args, keywords):
                    self._made[key] = template
                    return template.paste(t, signature.given)
        return trace(t, callee, args, keywords)


def _is_ruled(function: Any) -> bool:
    has_rule = function not in HANDLERS and registry.find_rule(function) is not None
    return has_rule and not definition_of(function)  # that may depend on where it stands


def _new_template(
    signature: _Signature, trace: Trace, callee: Any, args: list[Abstract], keywords: Keywords
) -> _Template | None:
    t, alone = signature.t, type(signature.t)()
    alone.in_rule, alone.in_adjoint, alone.watches = t.in_rule, t.in_adjoint, t.watches
    values = [value for value in signature.given if isinstance(value, Value)]
    copies: Copies = {value: alone.new_value(value.type) for value in values}
    alone.naturals = {copies[value] for value in values if value in t.naturals}
    callee = _copied(callee, t.heap, alone, copies)
    args = [_copied(arg, t.heap, alone, copies) for arg in args]
    keywords = {name: _copied(arg, t.heap, alone, copies) for name, arg in keywords.items()}
    before = dict(alone.heap)
    try:
        result = trace(alone, callee, args, keywords)
        (returned := _Signature(alone, False)).of(result)
    except (CannotCompile, Unreachable, _Unsuited):
        return None  # where it stands it may fare better, or else will say why not
    body = Region([copies[value] for value in values], alone.region.operations)
    is_changed = any(r.frozen or alone.heap[r] is not fields for r, fields in before.items())
    constants = {copies[value] for value in values if type(value) is Const}
    if is_changed or _needs_its_context(alone, body) or _would_fold(body, constants):
        return None
    made = [value for op in walk(body) for value in op.results]
    naturals = [value for value in made if value in alone.naturals]
    origins = [(value, value.origin) for value in (*body.params, *made) if value.origin]
    heap = {record: alone.heap[record] for record in returned.given if type(record) is Record}
    params = [copies[value] for value in signature.given]
    return _Template(params, body, result, heap, naturals, origins, alone.steps)


def _needs_its_context(alone: Tracer, body: Region) -> bool:
    """Tell whether a trace has done more than append operations that spare its arguments."""
    if alone.inputs.has_guards or alone.needed_by_rules or alone.reserves or alone.array_copies:
        return True
    if any(op.position is not None for op in walk(body)):  # it has run the user's code
        return True
    return any(op.function in WRITES for op in calls_in(body)) and writes_outside(body)


def _would_fold(body: Region, constants: set[Value]) -> bool:
    """Tell whether a trace might differ if it knew the values of these parameters."""
    for op in walk(body) if constants else ():
        read = set(variables(op.operands))
        passed = variables(value for region in op.regions for value in region.results)
        if not constants.isdisjoint(passed):
            return True
        is_sensitive = not isinstance(op, Call) or op.function in _POWERS
        if read & constants and (is_sensitive or read <= constants):
            return True
    return False


def present_templates() -> Templates:
    """Return the templates for the present rules and switches.

    A plugin's rules arrive without advancing the version, so they are counted too.
    """
    return _templates(registry.version[0], len(registry.claims()), os.environ.get("S2SAD_DISABLE"))


@lru_cache(maxsize=2)
def _templates(rules: int, claims: int, switches: str | None) -> Templates:
    return Templates(enabled("templates"))
