"""Tables of the objects that a call makes in bulk, and then changes or tells apart.

A list holds copies of its records at first, which is right while nothing changes them. If that
fails, the call is traced again with every record of that kind in a table. A table has columns for
each field, and a reference to one of its records is a row number. So two references to one object
see each other's writes, and a structure may have cycles.
"""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, Any

from s2sad.ir.nodes import Const, Operation, Value
from s2sad.ir.types import INT
from s2sad.specialise import columns
from s2sad.specialise.columns import IN_TABLE, OWNER, count_of, layout_of
from s2sad.specialise.inputs import is_plain_class
from s2sad.specialise.merging import Either, Fixed, Layout, Leaf
from s2sad.specialise.records import is_partial, place_of
from s2sad.specialise.values import (
    ELEMENT,
    EMPTY,
    ZERO,
    Abstract,
    Choice,
    Fields,
    Partial,
    Record,
    Table,
    Tuple,
    is_array,
    is_same,
)

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer

_UNSEEN = "the site of what is stored before the user's code has it"
_BOUNDS = "first", "count", "room"


class Objects(Table):
    """A table of instances or of dicts."""

    grows = True

    def __init__(self, cls: type) -> None:
        self.cls, self.rows = cls, Record(object, loaded={"count": ZERO})
        self.fields: dict[Any, Record] = {}  # the columns of each

    def columns_of(self, key: Any) -> Record:
        if key not in self.fields:
            blank: Fields = {ELEMENT: Const(columns.ABSENT), OWNER: Const(self.rows)}
            blank[IN_TABLE] = Const(self.grows)
            self.fields[key] = Record(dict, loaded=blank, name=f"{self.cls.__name__}_{key}".lower())
        return self.fields[key]

    def add(self, t: Tracer, fields: Fields) -> None:
        """Add a row."""
        count = count_of(t, self.rows)
        for key in dict.fromkeys((*self.present(t), *fields)):
            columns.put(t, self.columns_of(key), None, count, fields.get(key, EMPTY))
        t.heap[self.rows] = {"count": t.compute(operator.add, count, Const(1))}

    def present(self, t: Tracer) -> list[Any]:
        return [key for key, record in self.fields.items() if record in t.heap]

    def has(self, t: Tracer, key: Any) -> bool:
        return self.fields.get(key) in t.heap

    def names(self, t: Tracer) -> list[Any]:
        names = self.present(t)
        if any(_may_be_absent(layout_of(t.heap[self.fields[key]])) for key in names):
            t.give_up("many dicts that may differ in their keys are read as a whole")
        return names

    def get(self, t: Tracer, row: Value, key: Any) -> Abstract:
        return columns.take(t, self.columns_of(key), row, count_of(t, self.rows))

    def set(self, t: Tracer, row: Value, key: Any, value: Abstract) -> None:
        enter(t, value)
        columns.put(t, self.columns_of(key), row, count_of(t, self.rows), value)

    def identity(self, t: Tracer, row: Value) -> tuple[Hashable, Value]:
        return self, row


def _may_be_absent(layout: Layout) -> bool:
    if isinstance(layout, Either):
        return _may_be_absent(layout.yes) or _may_be_absent(layout.no)
    return isinstance(layout, Fixed) and layout.value is EMPTY


class Lists(Objects):
    """A table of lists or of deques, whose items lie in one series.

    Each has `room` up to some position. One that is full moves to the end, and doubles its room.
    """

    def __init__(self, cls: type) -> None:
        super().__init__(cls)
        blank: Fields = {ELEMENT: Const(None), "count": ZERO, "first": ZERO}
        blank |= {"is_packed": Const(False), IN_TABLE: Const(True)}
        self.contents = Record(list, loaded=blank, name="lists")
        self._changes = Record(object, loaded={"count": ZERO})  # to the length of any list

    def add(self, t: Tracer, fields: Fields) -> None:
        t.heap.setdefault(self.contents, self.contents.loaded)
        first = count_of(t, self.contents)
        items = list(fields.values())
        if ELEMENT in fields:
            t.apply(_refill, self.contents, t.new_record(list, fields))
        elif len(items) > 1 and all(is_same(item, items[0]) for item in items):
            t.apply(_repeat, self.contents, items[0], Const(len(items)))
        else:
            for item in items:
                t.apply(list.append, self.contents, item)
        for name in _BOUNDS:
            columns.widen(t, self.columns_of(name), Leaf(INT), count_of(t, self.rows))
        end = count_of(t, self.contents)
        limit = {"maxlen": fields["maxlen"]} if self.cls is deque else {}
        with columns.own_integers(t):
            super().add(t, {"first": first, "count": end, "room": end} | limit)

    def set(self, t: Tracer, row: Value, key: Any, value: Abstract) -> None:
        with columns.own_integers(t):
            super().set(t, row, key, value)
        t.heap[self._changes] = {
            "count": t.compute(operator.add, count_of(t, self._changes), Const(1))
        }

    def item(self, t: Tracer, position: Value) -> Abstract:
        return columns.take(t, self.contents, position, count_of(t, self.contents))

    def set_item(self, t: Tracer, position: Value, item: Abstract) -> None:
        columns.put(t, self.contents, position, count_of(t, self.contents), item)

    def append(self, t: Tracer, row: Value, item: Abstract) -> None:
        columns.widen(t, self.contents, columns.item_layout(t, item), count_of(t, self.contents))
        bounds: Any = t.apply(
            _appended, self.contents, item, *(self.get(t, row, k) for k in _BOUNDS)
        )
        for name, bound in zip(_BOUNDS, bounds.items):
            self.set(t, row, name, bound)

    def version(self, t: Tracer) -> object:
        return count_of(t, self._changes)


def is_instance_class(callee: Any) -> bool:
    """Tell whether a call makes a record. It is made once, even if an argument has two forms."""
    return isinstance(callee, type) and is_plain_class(callee)


def note_result(t: Tracer, op: Operation, record: Record) -> None:
    """Note where a record was made, once the user's code has it, and put it in its table if any."""
    if not record.frozen:
        record.site = record.site or op
        if record.kind in t.loops.tabled:
            enter(t, record)


def enter(t: Tracer, value: Abstract) -> None:
    """Give a row to each record in a value that belongs in a table, and has none yet."""
    if type(value) is Record and value.site is None and not value.frozen:
        value.site = _UNSEEN
    reached = list(_reached(t, value))
    t.loops.with_arrays.update(r.kind for r in reached if any(map(is_array, t.heap[r].values())))
    waiting = [record for record in reached if record.kind in t.loops.tabled]
    entries: list[tuple[Record, Objects, Fields]] = []
    for record in waiting:
        if (
            record.frozen
            or is_partial(t, record)
            or (record.cls is dict and ELEMENT in t.heap[record])
        ):
            t.give_up(f"a {record.cls.__name__} cannot be one of many")
        if record.kind not in t.loops.tables:
            is_list = record.cls in (list, deque)
            t.loops.tables[record.kind] = (Lists if is_list else Objects)(record.cls)
        table = t.loops.tables[record.kind]
        row = count_of(t, table.rows)
        if ahead := sum(other is table for _, other, _ in entries):
            row = t.compute(operator.add, row, Const(ahead))
        entries.append((record, table, t.heap[record]))
        t.heap[record], t.loops.has_speculated = {table: row}, True
    for _, table, fields in entries:
        table.add(t, fields)


def _reached(t: Tracer, value: Abstract) -> Iterator[Record]:
    """Yield the records that a value holds, if they were made here and are in no table."""
    pending, seen = [value], set[Record]()
    while pending:
        match part := pending.pop():
            case Tuple(items):
                pending += items
            case Choice(_, yes, no):
                pending += yes, no
            case Partial(_, args):
                pending += args
            case Record(_, None) if part not in seen and part in t.heap and not place_of(t, part):
                seen.add(part)
                yield part
                pending += t.heap[part].values()


# What follows is traced, not run.


def _refill(target: list[Any], items: list[Any]) -> None:
    for item in items:
        list.append(target, item)


def _repeat(target: list[Any], item: Any, count: int) -> None:
    for _ in range(count):
        list.append(target, item)


def _appended(contents: list[Any], item: Any, first: int, count: int, room: int) -> Any:
    if count == room and room < len(contents):
        start, size = len(contents), count - first
        for k in range(2 * size):
            contents.append(contents[first + k % size])
        first, count, room = start, start + size, start + 2 * size
    if count < room:
        contents[count] = item
    else:
        contents.append(item)
    return first, count + 1, max(room, count + 1)
