"""`f(*array)` and `tuple(array)`, which need a length that is no part of any type.

The length that the array has in the present call is found by computing it from the examples, as
far as that is possible. The piece takes that length for granted, and is left if it is wrong.
"""

from __future__ import annotations

import inspect
import itertools
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sad.analysis.effects import MEASURES, has_effects
from s2sad.ir import language
from s2sad.ir.nodes import Call, Const, Pack, Value, variables
from s2sad.ir.types import Array, Scalar
from s2sad.rules.registry import find_rule, is_foreign
from s2sad.specialise import columns, containers, traps
from s2sad.specialise.handlers import extends
from s2sad.specialise.inputs import MOST_ITEMS
from s2sad.specialise.iteration import all_items
from s2sad.specialise.records import constant_of, fields_of, new_list
from s2sad.specialise.unrolling import MOST_INNER_STEPS
from s2sad.specialise.values import (
    NONE,
    Abstract,
    Closure,
    Generator,
    Record,
    Tuple,
    assemble,
    describe,
    is_array,
    is_same,
)
from s2sad.support.background import ignoring_warnings
from s2sad.support.errors import CannotCompile
from s2sad.support.failures import pass_on_interruption

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer

_PLAIN = {*MEASURES, operator.getitem, operator.truth, min, max, int, float, range}
_ANY_LENGTHS = 101, 102
_MOST_TERMS = 20


class _Examples:
    """What values are in the first iteration of each loop. Writes to arrays are not seen.

    An array that cannot be computed is taken to have axes of some `length`.
    """

    def __init__(self, t: Tracer, length: int) -> None:
        self._t, self._known, self._length = t, dict[Value, Any](), length

    def of(self, value: Value) -> Any:
        if value not in self._known:
            try:
                self._known[value] = self._compute(value)
            except IndexError:  # it comes from an array that is filled by writes
                self._known[value] = self._any(value)
        return self._known[value]

    def _compute(self, value: Value) -> Any:
        t = self._t
        if isinstance(value, Const):
            return value.value
        if isinstance(value, Pack):
            return assemble(value.kind, list(map(self.of, value.items)))
        if value in t.inputs.leaves:
            return t.inputs.leaves[value].example
        if (model := t.loops.models.get(value) or t.loops.starts.get(value)) is not None:
            return self.of(model)
        if (op := t.definitions.get(value)) is None:
            return self._any(value)
        if op.function in (operator.getitem, columns.read):
            if (item := self._stored(op.args[3 if op.function is columns.read else 0])) is not None:
                return self.of(item)
        if op.function is columns.read:
            index, _, _, *state = map(self.of, op.args)
            if type(state[2]) is tuple:
                return np.resize(state[0], state[2])
            return columns.array_at(index, getattr(value.type, "ndim", 0), *state)
        return self._call(op)[op.results.index(value)] if self._is_safe(op) else self._any(value)

    def _stored(self, column: Value) -> Value | None:
        """Return one of the items of a column."""
        while column in self._t.loops.models:
            column = self._t.loops.models[column]
        op = self._t.definitions.get(column)
        return op.args[0] if op and op.function in (columns.store, columns.overwrite) else None

    def _is_safe(self, op: Call) -> bool:
        is_library = find_rule(op.function) is not None and not is_foreign(op.function)
        return op.function in _PLAIN or (is_library and not has_effects(op))

    def _call(self, op: Call) -> Any:
        named = {name: self.of(arg) for name, arg in op.keywords.items()}
        result = op.function(*map(self.of, op.args), **named)
        return result if op.unpacks else [result]

    def _any(self, value: Value) -> Any:
        if not isinstance(kind := value.type, Scalar | Array):
            raise LookupError(value)
        number = kind.dtype.type(kind.dtype.kind in "fc")
        if isinstance(kind, Scalar):
            return number.item()
        if kind.ndim is None or kind.ndim > 2:
            raise LookupError(value)
        return np.full((self._length,) * kind.ndim, number)


def likely(t: Tracer, number: Value) -> int | None:
    """Return what an integer is in the present call, if the examples settle that."""
    try:
        with np.errstate(all="ignore"), ignoring_warnings():
            first, second = (operator.index(_Examples(t, n).of(number)) for n in _ANY_LENGTHS)
            return first if first == second else None
    except Exception as error:  # the examples stand in for values that are not known
        pass_on_interruption(error)
        return None


def is_steadily_natural(t: Tracer, number: Value) -> bool:
    """Tell whether an integer is not negative now, and comes from the arguments alone."""
    pending = {number}
    for _ in range(_MOST_TERMS):
        if not pending:
            return (value_now := likely(t, number)) is not None and value_now >= 0
        if (value := pending.pop()) in t.definitions:
            pending.update(variables(t.definitions[value].operands))
        elif value not in t.inputs.leaves:
            break
    return False


def _items(t: Tracer, value: Abstract) -> list[Abstract] | None:
    """Return the items of an array or a series, as many as there are now."""
    kind = value.type if isinstance(value, Value) else None
    if not ((isinstance(kind, Array) and kind.ndim) or containers.is_sequence(t, value)):
        return None
    length = t.compute(len, value)
    most = MOST_ITEMS if is_array(value) else MOST_INNER_STEPS
    is_counted = length in t.loops.models  # by a loop, whose first iteration tells nothing
    if is_counted or (count := likely(t, length)) is None or count > most:
        return None
    return _first(t, value, count, length)


def _first(t: Tracer, value: Abstract, count: int, length: Value) -> list[Abstract]:
    """Return the items of a sequence that is taken to have so many."""
    source = t.inputs.leaves.get(value if is_array(value) else length)  # type: ignore[arg-type]
    if source is not None and (source.conversion == "{}" or not is_array(value)):
        measure = f"len({source.variable})" if is_array(value) else source.variable
        t.inputs.require(f"{measure} == {count}")
    else:
        reason = f"{describe(value)} is taken apart, and may not have {count} items"
        traps.require(t, t.compute(operator.eq, length, Const(count)), reason)
    return [t.apply(operator.getitem, value, Const(k)) for k in range(count)]


@extends(tuple)
def _tuple(t: Tracer, iterable: Abstract) -> Abstract | None:
    """Trace `tuple(iterable)`. That of a long series is a series too."""
    if isinstance(iterable, Generator) and t.loops.makes_arrays and not t.in_rule:
        restore = t.checkpoint()
        try:
            return Tuple(tuple(all_items(t, iterable)))
        except CannotCompile:  # only the run knows how many items it has
            restore()
        return t.apply(tuple, t.apply(list, iterable))
    if (items := _items(t, iterable)) is not None:
        return Tuple(tuple(items))
    if not containers.is_sequence(t, iterable):
        return None
    copy = t.apply(list, iterable)
    assert isinstance(copy, Record)
    made = t.new_record(tuple, t.heap[copy])
    made.frozen = True
    return made


@extends(language.apply)
def _apply(t: Tracer, callee: Abstract, args: Abstract, keywords: Abstract) -> Abstract | None:
    """Trace `zip(*rows)`, or a call that has a place for each of the arguments."""
    if not containers.is_sequence(t, args):
        return None
    length = t.compute(len, args)
    if isinstance(callee, Closure) and not callee.code.co_flags & inspect.CO_VARARGS:
        return t.apply(
            language.apply,
            callee,
            Tuple(tuple(_first(t, args, callee.code.co_argcount, length))),
            keywords,
        )
    if not is_same(callee, Const(zip)) or fields_of(t, keywords):  # type: ignore[arg-type]
        return None
    traps.require(t, t.compute(operator.gt, length, Const(0)), "it unzips an empty list")
    if not isinstance(row := t.apply(operator.getitem, args, Const(0)), Tuple):
        return None
    parts = [t.apply(_column, args, Const(k)) for k in range(len(row.items))]
    return t.apply(iter, Tuple(tuple(parts)))


def _column(rows: Any, k: int) -> Any:
    """Return one part of every row. This is traced, not run."""
    return tuple([row[k] for row in rows])


@extends(itertools.combinations)
def _combinations(t: Tracer, iterable: Abstract, r: Abstract) -> Abstract | None:
    if (size := constant_of(t, r, pin=True)) not in (2, 3):
        return None
    return t.apply(_pairs if size == 2 else _triples, t.apply(list, iterable))


def _pairs(items: list[Any]) -> Any:
    for i in range(len(items)):
        for j in range(i + 1, len(items)):
            yield items[i], items[j]


def _triples(items: list[Any]) -> Any:
    for i in range(len(items)):
        for j in range(i + 1, len(items)):
            for k in range(j + 1, len(items)):
                yield items[i], items[j], items[k]


@extends(language.unpack)
def _unpack(t: Tracer, value: Abstract, count: Const, star: Const = NONE) -> Abstract | None:
    items = None if star.value is None else _items(t, value)
    return None if items is None else t.apply(language.unpack, new_list(t, items), count, star)
