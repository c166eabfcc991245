"""The tables of populations from outside (see `gathering`), and the changes that are made to them.

A change goes into an *overlay*: columns with a place for each object, or for each position of a
list, in which all is absent at first. A read looks there before it looks at what was gathered.
When the piece ends, what is present is written back.

Two populations may have an object in common, or one may have it twice. So the overlay of a class is
not indexed by position, but by a *roster*, in which the guards number its distinct instances.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable
from functools import partial
from types import MemberDescriptorType
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sad.ir.nodes import Const, Value
from s2sad.ir.types import INT
from s2sad.runtime.structure import Path
from s2sad.specialise import collectors, columns, control, rows
from s2sad.specialise.columns import ABSENT, OWNER, count_of, state_of
from s2sad.specialise.records import field_of
from s2sad.specialise.values import ELEMENT, EMPTY, ZERO, Abstract, Choice, Record, Source, Table
from s2sad.support.properties import cached_property
from s2sad.support.switches import enabled

if TYPE_CHECKING:
    from s2sad.specialise.gathering import Population
    from s2sad.specialise.tracer import Tracer

ALL = "\0"  # in the text of a dump, it stands for the population


def followed(path: Callable[[int], Path], step: Any, k: int) -> Path:
    return *path(k), step


def integer_at(t: Tracer, values: Value, position: Value) -> Value:
    with columns.droppable(t):
        return columns.number_at(t, INT, values, position)


def require_writable(t: Tracer, population: Population) -> None:
    """Give up unless a change to a population is worth compiling.

    A dump could not make the change, and the interpreter is quicker to make just one.
    """
    is_worthwhile = t.inputs.is_whole or t.loop_depth
    if not (t.exits.is_allowed and is_worthwhile and enabled("tables")):
        t.give_up(f"{population.source.text}, which is from outside, is changed")


def _or_else(t: Tracer, value: Abstract, original: Callable[[], Abstract]) -> Abstract:
    if isinstance(value, Choice):
        return control.split(t, value, lambda each: _or_else(t, each, original))
    return original() if value is EMPTY else value


class Roster(rows.Objects):
    """The overlay of the instances of one class."""

    grows = False

    def __init__(self, t: Tracer, cls: type, parent: Source) -> None:
        super().__init__(cls)
        self.source = t.inputs.derive(parent, {}, "{}", f"{cls.__name__}_roster")
        self.source.conversion = "a roster"
        count = t.inputs.postponed(self.source, 0, f"len({self.source.variable})", "_length")
        self.rows.loaded["count"] = count


class Gathered(Table):
    """The table of a population of instances, or of dicts."""

    def __init__(self, population: Population, cls: type) -> None:
        self.population, self.cls = population, cls
        self.fields: dict[Any, Population] = {}
        self.asked: set[Any] = set()  # the keys that have been looked for

    @cached_property
    def _dicts(self) -> Population:
        own = self.population
        return own if self.cls is dict else own.derive("", ALL, own.path, collectors.namespaces)

    def _is_slot(self, key: Any) -> bool:
        return self.cls is not dict and isinstance(getattr(self.cls, key, 0), MemberDescriptorType)

    def _extent(self, key: Any) -> str:
        """Tell whether none, some or all of the objects had a field on entry."""
        self.asked.add(key)
        if self._is_slot(key):
            return str(self.population.ask(collectors.have_slot, getattr(self.cls, key)))
        if self.cls is dict or self.cls.__dictoffset__:
            return str(self._dicts.ask(collectors.have_key, key))
        return collectors.NONE

    def _overlay(self, t: Tracer, key: Any) -> Roster | None:
        roster: Roster | None = t.loops.tables.get((Roster, self.cls))
        return roster if roster and roster.fields.get(key) in t.heap else None

    def _number(self, t: Tracer, roster: Roster, row: Value) -> Value:
        numbers = self.population.leaf("_number", ALL, collectors.numbered, roster.source)
        return integer_at(t, numbers, row)

    def has(self, t: Tracer, key: Any) -> bool:
        return self._overlay(t, key) is not None or self._extent(key) != collectors.NONE

    def names(self, t: Tracer) -> list[Any]:
        names, roster = self._dicts.ask(collectors.common_keys), t.loops.tables.get((Roster, dict))
        if names is None or (roster and not {*roster.present(t)} <= {*names}):
            t.give_up(f"the dicts of {self.population.source.text} differ in their keys")
        return list(names)

    def _field(self, t: Tracer, key: Any) -> Population:
        if key not in self.fields:
            own, is_whole = self.population, self._extent(key) == collectors.EVERY
            if type(key) not in (int, str):
                t.give_up(f"{own.source.text} has keys other than strings and integers")
            step = "item" if self.cls is dict else "attr", key
            access = f"x[{key!r}]" if self.cls is dict else f"getattr(x, {key!r})"
            if self.cls is not dict and key.isidentifier():
                access = f"x.{key}"
            collect: Any
            if self._is_slot(key):
                holders, collect, given = own, collectors.slots, [getattr(self.cls, key)]
            else:
                holders, collect, given = self._dicts, collectors.items, [key]
            if not is_whole:
                require_writable(t, own)  # a dump has no way to write what is absent
                given.append(EMPTY.value)
            path, written = partial(followed, own.path, step), f"[{access} for x in {ALL}]"
            self.fields[key] = holders.derive(f"_{key}", written, path, collect, *given)
            self.fields[key].key = key
        return self.fields[key]

    def get(self, t: Tracer, row: Value, key: Any) -> Abstract:
        def original() -> Abstract:
            is_absent = self._extent(key) == collectors.NONE
            return EMPTY if is_absent else self._field(t, key).item(t, row)

        if (roster := self._overlay(t, key)) is not None:
            return _or_else(t, roster.get(t, self._number(t, roster, row), key), original)
        if isinstance(value := original(), Value):
            t.loops.positions[value] = self, row, key
        return value

    def set(self, t: Tracer, row: Value, key: Any, value: Abstract) -> None:
        read_at = t.loops.positions.get(value) if isinstance(value, Value) else None
        if read_at == (self, row, key) and self._overlay(t, key) is None:
            return  # the end of `item.array += change`
        require_writable(t, self.population)
        if (Roster, self.cls) not in t.loops.tables:
            t.loops.tables[Roster, self.cls] = Roster(t, self.cls, self.population.source)
        roster = t.loops.tables[Roster, self.cls]
        roster.set(t, self._number(t, roster, row), key, value)

    def identity(self, t: Tracer, row: Value) -> tuple[Hashable, Value]:
        written = f"np.array([id(x) for x in {ALL}])"
        return id, integer_at(t, self.population.leaf("_id", written, collectors.ids), row)


class GatheredLists(Gathered):
    """The table of a population of lists, whose items are one population."""

    def __init__(self, population: Population) -> None:
        super().__init__(population, list)
        self.extent = Record(object)  # its field "count" is the number of positions
        blank = {ELEMENT: Const(ABSENT), OWNER: Const(self.extent)}
        self.overlay = Record(list, loaded=dict(blank), name=population.source.text)

    @cached_property
    def items(self) -> Population:
        own = self.population
        path = partial(_within, own.path, collectors.bounds(own.source.example))
        return own.derive("_items", f"[y for x in {ALL} for y in x]", path, collectors.chained)

    @cached_property
    def bounds(self) -> Value:
        written = f"np.cumsum([0, *map(len, {ALL})])"
        return self.population.leaf("_bounds", written, collectors.bounds)

    def get(self, t: Tracer, row: Value, key: Any) -> Abstract:
        return integer_at(t, self.bounds, row if key == "first" else t.compute(_after, row))

    def set(self, t: Tracer, row: Value, key: Any, value: Abstract) -> None:
        t.give_up(f"one of {self.population.source.text}, from outside, changes its length")

    def item(self, t: Tracer, position: Value) -> Abstract:
        if self.overlay in t.heap:
            found = columns.take(t, self.overlay, position, count_of(t, self.overlay))
            return _or_else(t, found, partial(self.items.item, t, position))
        if isinstance(item := self.items.item(t, position), Value):
            t.loops.positions[item] = self, position
        return item

    def _prepare(self, t: Tracer) -> Value:
        require_writable(t, self.population)
        if not self.extent.loaded:
            self.extent.loaded["count"] = self.items.leaf("_length", f"len({ALL})", len)
        return count_of(t, self.overlay)

    def set_item(self, t: Tracer, position: Value, item: Abstract) -> None:
        if self.overlay in t.heap or t.loops.positions.get(item) != (self, position):
            columns.put(t, self.overlay, position, self._prepare(t), item)


class GatheredList(GatheredLists):
    """The table of just one list, tuple or deque, which may change its length."""

    def __init__(self, source: Source, items: Population) -> None:
        super().__init__(items)
        self.source, self.items = source, items
        self.extent.loaded = {"first": ZERO, "count": items.leaf("_length", f"len({ALL})", len)}

    def get(self, t: Tracer, row: Value, key: Any) -> Abstract:
        if key == "maxlen" and type(self.source.example) is deque:
            return t.inputs.attribute(self.source, key)
        return field_of(t, self.extent, key)

    def set(self, t: Tracer, row: Value, key: Any, value: Abstract) -> None:
        self._prepare(t)
        t.heap[self.extent] = state_of(t, self.extent) | {key: value}

    def append(self, t: Tracer, row: Value, item: Abstract) -> None:
        columns.put(t, self.overlay, None, count := self._prepare(t), item)
        self.set(t, row, "count", t.compute(_after, count))

    def version(self, t: Tracer) -> object:
        return list(state_of(t, self.extent).values())

    def identity(self, t: Tracer, row: Value) -> tuple[Hashable, Value]:
        return self, row


def is_changed(t: Tracer, table: Table | None) -> bool:
    return isinstance(table, GatheredLists) and (table.overlay in t.heap or table.extent in t.heap)


def _within(path: Callable[[int], Path], bounds: Any, k: int) -> Path:
    row = int(np.searchsorted(bounds, k, "right")) - 1
    return *path(row), ("item", k - int(bounds[row]))


def _after(position: int) -> int:
    return position + 1
