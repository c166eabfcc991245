"""Lookups in a fixed sequence or dict, by an index or a key that only the run knows.

Numbers of one class are put in an array, which is then indexed. Other items are chosen among by
a chain of branches. A dict is searched for its key in an array of its keys.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sad.ir.nodes import Const, Value
from s2sad.ir.types import INT, NUMPY_NUMBERS, TEXT, Scalar
from s2sad.specialise import control, data, series
from s2sad.specialise.columns import droppable, fits_int64
from s2sad.specialise.records import VARIES, constant_of, fields_of, is_series, new_list
from s2sad.specialise.text import throw_new
from s2sad.specialise.values import (
    MADE_HERE,
    Abstract,
    Character,
    Record,
    Tuple,
    describe,
    is_integer,
)

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer

FEW_ITEMS = 4
MOST_BRANCHES = 16
_INT64 = range(-(2**63), 2**63)


def pick(t: Tracer, items: Sequence[Abstract], index: Value) -> Abstract:
    """Trace `items[index]`."""
    if t.loops.makes_arrays and len(items) > FEW_ITEMS and _is_column(t, items):
        return _from_column(t, items, index)
    if not 0 < len(items) <= MOST_BRANCHES:
        t.give_up(f"it indexes a sequence of {len(items)} items by {describe(index)}")
    return _by_branches(t, items, index)


def item_of_loop(t: Tracer, items: Sequence[Abstract], counter: Value) -> Abstract:
    """Trace `items[counter]`, if the items are numbers, characters or tuples of those."""
    if isinstance(counter, Const):
        return items[int(counter.value)]
    if _is_column(t, items):
        with droppable(t):
            return _from_column(t, items, counter)
    if len(items) <= FEW_ITEMS and all(isinstance(_type_of(item), Scalar) for item in items):
        return _by_branches(t, items, counter)
    rows = [item for item in items if isinstance(item, Tuple) and issubclass(item.cls, tuple)]
    if len(rows) < len(items) or len({(row.cls, len(row.items)) for row in rows}) != 1:
        t.give_up("it loops over items that no array can hold")
    columns = zip(*(row.items for row in rows))
    parts = tuple(item_of_loop(t, column, counter) for column in columns)
    origins = [row.origin for row in rows]
    if all(origin is MADE_HERE for origin in origins):
        return Tuple(parts, rows[0].cls)
    with droppable(t):
        origin = item_of_loop(t, origins, counter)
    assert isinstance(origin, Value)
    return Tuple(parts, rows[0].cls, origin)


def _type_of(item: Abstract) -> Any:
    return item.type if isinstance(item, Value) else None


def is_character(item: Any) -> bool:
    return type(item) is str and len(item) == 1


def _is_column(t: Tracer, items: Sequence[Abstract]) -> bool:
    """Tell whether an array would give each item back with its own value and class."""
    if items and all(isinstance(item, Const) and is_character(item.value) for item in items):
        return True
    kinds = set(map(_type_of, items))
    if len(kinds) != 1 or not isinstance(kind := kinds.pop(), Scalar) or len(kind.classes) > 1:
        return False
    return kind != INT or all(_fits_int64(t, item) for item in items)


def _fits_int64(t: Tracer, item: Any) -> bool:
    if (source := t.inputs.leaves.get(item)) is not None and source.example in _INT64:
        t.inputs.require(f"-2**63 <= {source.variable} < 2**63")
        return True
    return fits_int64(t, item)


def _from_column(t: Tracer, items: Sequence[Any], index: Value) -> Abstract:
    t.loops.has_speculated = True
    if items[0].type == TEXT:
        codes = _array_of(t, [ord(item.value) for item in items])
        return Character(t.compute(operator.getitem, codes, index))
    if len(items) > FEW_ITEMS and (source := t.inputs.leaves.get(items[0])):
        t.loops.looped_over.update(data.lists_holding(t.inputs, source))
    (cls,) = items[0].type.classes
    return _element(t, t.compute(np.array, new_list(t, items)), index, cls)


def _array_of(t: Tracer, integers: Sequence[int]) -> Value:
    return t.compute(np.array, new_list(t, map(Const, integers)))


def _element(t: Tracer, array: Value, index: Value, cls: type) -> Abstract:
    number = t.apply(operator.getitem, array, index)
    return number if cls in NUMPY_NUMBERS else t.apply(cls, number)


def _by_branches(t: Tracer, items: Sequence[Abstract], index: Value) -> Abstract:
    if index not in t.naturals:
        wraps = t.apply(operator.mul, t.apply(operator.lt, index, Const(0)), Const(len(items)))
        index = t.compute(operator.add, index, wraps)

    def from_on(k: int) -> list[Abstract]:
        if k == len(items):
            throw_new(t, IndexError, "index out of range")
        is_here = t.compute(bool, t.apply(operator.eq, index, Const(k)))
        return control.branch(t, is_here, lambda: [items[k]], partial(from_on, k + 1))

    return from_on(0)[0]


# Dicts


def is_searched(t: Tracer, mapping: Abstract, key: Abstract) -> bool:
    """Tell whether this is a dict, and a key that the functions below look for as the code runs."""
    if not (isinstance(mapping, Record) and mapping.cls is dict):
        return False
    if is_series(t, mapping) or isinstance(key, Character):
        return True
    return t.loops.makes_arrays and is_integer(key) and constant_of(t, key, pin=True) is VARIES


def contains(t: Tracer, mapping: Record, key: Abstract) -> Value:
    if is_series(t, mapping):
        return series.has_key(t, mapping, key)
    return _Search(t, mapping, key).is_found


def lookup(t: Tracer, mapping: Record, key: Abstract, default: Abstract | None = None) -> Abstract:
    """Trace `mapping[key]`; with a default, `mapping.get(key, default)`."""
    if is_series(t, mapping):
        if default is None:
            return series.get(t, mapping, key)
        is_found, found = series.has_key(t, mapping, key), partial(series.get, t, mapping, key)
    else:
        search = _Search(t, mapping, key)
        is_found, found = search.is_found, partial(search.value)

    if default is not None:
        return control.branch(t, is_found, lambda: [found()], lambda: [default])[0]

    def missing() -> Any:
        shown: Any = t.emit(chr, TEXT, key.code) if isinstance(key, Character) else key
        throw_new(t, KeyError, shown)

    control.branch(t, is_found, list, missing)
    return found()


class _Search:
    """The comparison of one key with all those of a dict."""

    def __init__(self, t: Tracer, mapping: Record, key: Any) -> None:
        self._t, t.loops.has_speculated = t, True
        by_character = isinstance(key, Character)
        self._value_at: Callable[[Value], Abstract]
        if mapping.source and (table := data.table(t.inputs, mapping.source, by_character)):
            keys, values, cls = table
            self._value_at = partial(_element, t, values, cls=cls)
        else:
            fields = fields_of(t, mapping)
            if by_character and all(type(known) is str for known in fields):
                fields = {ord(known): item for known, item in fields.items() if len(known) == 1}
            elif by_character or not all(type(k) is int and k in _INT64 for k in fields):
                t.give_up("a key is not known until the code runs")
            keys, items = _array_of(t, list(fields)), list(fields.values())
            self._value_at = partial(_from_column if _is_column(t, items) else pick, t, items)
            if not fields:
                self.is_found: Value = Const(False)
                return
        self._matches = t.compute(operator.eq, keys, key.code if by_character else key)
        self.is_found = t.compute(bool, t.apply(np.any, self._matches))

    def value(self) -> Abstract:
        self._t.naturals.add(position := self._t.compute(np.argmax, self._matches))
        return self._value_at(position)
