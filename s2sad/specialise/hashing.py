"""Dicts whose keys only the run knows: integers, instances, strings and tuples of those.

Such a dict is a series of its values, in the order of their keys' arrival, with a hash table that
finds the position of a key.
"""

from __future__ import annotations

import operator
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sad.ir.nodes import Const, Value
from s2sad.runtime.structure import is_leaf
from s2sad.specialise import containers, ordering, series, views
from s2sad.specialise.columns import state_of
from s2sad.specialise.handlers import extends, handles
from s2sad.specialise.objects import lookup
from s2sad.specialise.records import VARIES, constant_of, is_series, place_of, set_fields
from s2sad.specialise.values import (
    NONE,
    Abstract,
    Character,
    Choice,
    Items,
    Record,
    Tuple,
    describe,
    is_integer,
)
from s2sad.support.switches import enabled

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer

_PRIME = 2**31 - 1
_KEYS_SEEN = 100


def _index(t: Tracer, mapping: Abstract) -> Abstract | None:
    """Return the hash table of a dict, if it has one."""
    return state_of(t, mapping).get(series.INDEX) if isinstance(mapping, Record) else None


def _index_for(t: Tracer, mapping: Abstract, key: Abstract) -> Abstract | None:
    """Return the hash table of a dict that is to be given a key, if it has one or needs one."""
    _check_float_keys(t, mapping, key)
    if not (isinstance(mapping, Record) and mapping.cls is dict) or mapping.source is not None:
        return None
    if not is_series(t, mapping) and not place_of(t, mapping) and _needs_index(t, mapping, key):
        t.loops.has_speculated = True
        series.start(t, mapping, None, series.HASHED)
    return _index(t, mapping)


def _check_float_keys(t: Tracer, mapping: Abstract, key: Abstract) -> None:
    """Give up on a search of a dict from the interpreter by a float.

    Its keys may be active, and only the interpreter can tell what a hit means.
    """
    if t.inputs.is_whole or not isinstance(mapping, Record) or mapping.source is None:
        return
    if isinstance(table := mapping.source.example, dict):
        known = constant_of(t, key)
        if type(known) is not str and _has_float((known, *islice(table, _KEYS_SEEN))):
            t.give_up("it searches a dict by a floating-point key")


def _has_float(key: Any) -> bool:
    return any(map(_has_float, key)) if isinstance(key, tuple) else is_leaf(key)


def _needs_index(t: Tracer, mapping: Record, key: Abstract) -> bool:
    if not (t.loops.makes_arrays and enabled("tables")) or constant_of(t, key, True) is not VARIES:
        return False
    if ordering.is_to_be_read(t):
        return False
    is_tried = (series.INDEX, mapping.site) in t.loops.tabled
    return is_tried or not series.may_follow(t, mapping, key)


def _hash(key: Any) -> int:
    """Stand for a number that is equal for equal keys, and is below `_PRIME`."""
    raise NotImplementedError


@handles(_hash)
def _hash_of(t: Tracer, key: Abstract) -> Abstract:
    if isinstance(key, Tuple) and lookup(key.cls, "__eq__") is tuple.__eq__:
        return t.apply(_mixed, key)
    if isinstance(key, Record) and lookup(key.cls, "__eq__") is object.__eq__:
        if lookup(key.cls, "__hash__") is object.__hash__:
            return t.apply(operator.mod, ordering.number_of(t, key)[1], Const(_PRIME))
    if is_integer(key):
        return t.apply(operator.mod, t.apply(int, key), Const(_PRIME))
    if isinstance(key, Const) and type(key.value) in (str, type(None)):
        return Const(0)
    t.give_up(f"a dict that changes its keys has a key that is {describe(key)}")


@extends(operator.getitem)
def _get_item(t: Tracer, mapping: Abstract, key: Abstract) -> Abstract | None:
    index = _index_to_search(t, mapping, key)
    return index and t.apply(_value_of, mapping, index, key)


@extends(operator.setitem)
def _set_item(t: Tracer, mapping: Abstract, key: Abstract, value: Abstract) -> Abstract | None:
    if (index := _index_for(t, mapping, key)) and isinstance(mapping, Record):
        set_fields(t, mapping, state_of(t, mapping))  # which checks that it may be changed
    return index and t.apply(_store, mapping, index, key, value)


@extends(operator.contains)
def _contains(t: Tracer, mapping: Abstract, key: Abstract) -> Abstract | None:
    index = _index_to_search(t, mapping, key)
    return index and t.apply(operator.ge, t.apply(_position, index, key), Const(0))


def _index_to_search(t: Tracer, mapping: Abstract, key: Abstract) -> Abstract | None:
    """Return the hash table with which to search a dict, if any.

    A fixed dict can be searched for an integer as it is.
    """
    _check_float_keys(t, mapping, key)
    is_simple = is_integer(key) or isinstance(key, Character | Choice)
    return _index(t, mapping) if is_simple else _index_for(t, mapping, key)


@extends(dict.get)
def _get(t: Tracer, mapping: Abstract, key: Abstract, default: Abstract = NONE) -> Abstract | None:
    index = _index_to_search(t, mapping, key)
    return index and t.apply(_value_or, mapping, index, key, default)


@extends(dict.setdefault)
def _set_default(t: Tracer, mapping: Abstract, key: Abstract, default: Abstract = NONE) -> Abstract:
    return t.apply(_with_default, mapping, key, default)


@extends(dict.keys, dict.values, dict.items, named=True)
def _view(t: Tracer, which: Any, mapping: Abstract) -> Abstract | None:
    if not (isinstance(mapping, Record) and mapping.cls is dict and is_series(t, mapping)):
        return None
    keys = series.items(t, mapping)

    def item(k: Value) -> Abstract:
        key = keys.get(k)  # which checks that there are as many as before
        return views.item_of(which, lambda: key, lambda: series.value_at(t, mapping, k))

    return Items(keys.length, item)


def _at(mapping: Any, position: int) -> Any:
    """Stand for the value at a position."""


def _put(mapping: Any, position: int, value: Any) -> None:
    """Stand for replacing it."""


@handles(_at)
def _value_at(t: Tracer, mapping: Record, position: Value) -> Abstract:
    return series.value_at(t, mapping, position)


@handles(_put, moves=True)
def _put_at(t: Tracer, mapping: Record, position: Value, value: Abstract) -> Abstract:
    series.set_value_at(t, mapping, position, value)
    return NONE


@handles(series.enter_key, moves=True)
def _enter(t: Tracer, index: Record, key: Abstract) -> Abstract:
    return t.apply(_add_key, index, key)


# What follows is traced, not run.


def _mixed(parts: tuple[Any, ...]) -> int:
    total = 0
    for part in parts:
        total = (total * 92821 + _hash(part)) % _PRIME
    return total


def _first_slot(key: Any, size: int) -> int:
    return _hash(key) * 48271 % _PRIME % size


def _position(index: Any, key: Any) -> int:
    """Return the position of a key, or -1. A slot holds one more than that."""
    slot = _first_slot(key, len(index.slots))
    while index.slots[slot] and not containers._matches(index.keys[index.slots[slot] - 1], key):
        slot = (slot + 1) % len(index.slots)
    return int(index.slots[slot]) - 1


def _add_key(index: Any, key: Any) -> None:
    first = len(index.keys)
    index.keys.append(key)
    if 2 * len(index.keys) > len(index.slots):
        first, index.slots = 0, np.zeros(4 * len(index.keys) + 1, np.intp)
    for position in range(first, len(index.keys)):
        slot = _first_slot(index.keys[position], len(index.slots))
        while index.slots[slot]:
            slot = (slot + 1) % len(index.slots)
        index.slots[slot] = position + 1


def _value_of(mapping: Any, index: Any, key: Any) -> Any:
    if (position := _position(index, key)) < 0:
        raise KeyError(key)
    return _at(mapping, position)


def _value_or(mapping: Any, index: Any, key: Any, default: Any) -> Any:
    position = _position(index, key)
    return default if position < 0 else _at(mapping, position)


def _store(mapping: Any, index: Any, key: Any, value: Any) -> None:
    if (position := _position(index, key)) < 0:
        _add_key(index, key)
        list.append(mapping, value)
    else:
        _put(mapping, position, value)


def _with_default(mapping: Any, key: Any, default: Any) -> Any:
    if key not in mapping:
        mapping[key] = default
    return mapping[key]
