"""Long dicts from outside that are iterated, or searched for a key that only the run knows.

Their keys and their values are two populations (see `gathering`). They are only read.
"""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

from s2sad.ir.nodes import Const, Value
from s2sad.ir.types import INT
from s2sad.specialise import collectors, hashing, shelves, views
from s2sad.specialise.gathering import Population
from s2sad.specialise.handlers import extends, handles
from s2sad.specialise.inputs import MOST_ITEMS
from s2sad.specialise.numeric import operand
from s2sad.specialise.overlays import ALL
from s2sad.specialise.records import VARIES, constant_of
from s2sad.specialise.values import NONE, Abstract, Items, Record, Source, Tuple, is_integer
from s2sad.support.switches import enabled

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer

_EXTENDED = hashing  # its handlers must be there first


class LongDict:
    """The two populations of one dict."""

    def __init__(self, t: Tracer, source: Source) -> None:
        keys = list(source.example)
        alias = t.inputs.derive(source, source.example, source.variable, source.text)
        alias.conversion, self.source = "{0}", source
        self._whole = Population(t, alias, lambda k: (*source.path, ("item", keys[k])))
        self.keys = self._whole.derive("_keys", f"list({ALL})", self._no_path, list)
        written = f"list({ALL}.values())"
        self.values = self._whole.derive("_values", written, self._whole.path, collectors.values)
        self.length = self.keys.leaf("_length", f"len({ALL})", len)
        t.loops.populations.append(self._whole)

    def _no_path(self, k: int) -> Any:
        return self.source.path

    def position(self, t: Tracer, key: Abstract) -> Value:
        if not t.exits.is_allowed:  # a dump has no such function
            t.give_up("a key is not known until the code runs")
        if not self.keys.ask(collectors.are_plain_keys):
            t.give_up(f"{self.source.text} has keys that compare by their own code")
        alias = self._whole.source
        code = f"{t.inputs.name(collectors.positions)}({alias.variable})"
        if (key_of_leaf := (LongDict, code)) not in t.loops.tables:
            t.loops.tables[key_of_leaf] = t.inputs.leaf(t.inputs.derive(alias, {}, code, "places"))
        return t.emit(shelves.place_in, INT, t.loops.tables[key_of_leaf], operand(t, key))


def _long(t: Tracer, mapping: Abstract, most: int = MOST_ITEMS) -> LongDict | None:
    source = mapping.source if isinstance(mapping, Record) and mapping.cls is dict else None
    if source is None or len(source.example) <= most or not isinstance(mapping, Record):
        return None
    is_allowed = t.inputs.is_constant(source) or (not t.inputs.is_whole and t.position)
    if not (is_allowed and t.loops.makes_arrays and enabled("tables")):
        return None
    if mapping not in t.loops.tables:
        t.loops.tables[mapping], t.loops.has_speculated = LongDict(t, source), True
    found: LongDict = t.loops.tables[mapping]
    return found


def _is_plain(key: Abstract) -> bool:
    if isinstance(key, Tuple):
        return key.cls is tuple and all(map(_is_plain, key.items))
    return is_integer(key) or (isinstance(key, Const) and type(key.value) is str)


@extends(dict.keys, dict.values, dict.items, named=True)
def _view(t: Tracer, which: Any, mapping: Abstract) -> Abstract | None:
    if (found := _long(t, mapping)) is None:
        return None

    def item(k: Value) -> Abstract:
        return views.item_of(which, lambda: found.keys.item(t, k), lambda: found.values.item(t, k))

    return Items(lambda: found.length, item)


@extends(len)
def _length(t: Tracer, mapping: Abstract) -> Abstract | None:
    return found.length if (found := _long(t, mapping)) else None


@extends(operator.getitem, operator.contains, dict.get, named=True)
def _search(
    t: Tracer, how: Any, mapping: Abstract, key: Abstract, default: Abstract = NONE
) -> Abstract | None:
    """Trace a search of a long dict. A short one is searched for an integer in `tables`."""
    if type(mapping) is not Record or not _is_plain(key) or constant_of(t, key) is not VARIES:
        return None
    if (found := _long(t, mapping, MOST_ITEMS if is_integer(key) else 0)) is None:
        return None
    position = found.position(t, key)
    if how is operator.contains:
        return t.apply(operator.ge, position, Const(0))
    return t.apply(_found, Const(found), position, key, Const(how is dict.get), default)


def _value(found: LongDict, position: int) -> Any:
    """Stand for the value at a position."""


@handles(_value)
def _value_at(t: Tracer, found: Const, position: Value) -> Abstract:
    value: Abstract = found.value.values.item(t, position)
    return value


def _found(found: LongDict, position: int, key: Any, has_default: bool, default: Any) -> Any:
    """Return the value at a position, or the default. This is traced, not run."""
    if position >= 0:
        return _value(found, position)
    if has_default:
        return default
    raise KeyError(key)
