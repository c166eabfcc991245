"""Reading and changing the fields of lists, dicts, cells and instances."""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable
from types import CellType, MemberDescriptorType
from typing import Any, NoReturn

from s2sad.ir.nodes import Const, Value
from s2sad.specialise.builder import Builder
from s2sad.specialise.collectors import has_slot
from s2sad.specialise.unrolling import MOST_INNER_STEPS
from s2sad.specialise.values import (
    CONTENTS,
    ELEMENT,
    EMPTY,
    ITEMS,
    Abstract,
    Fields,
    Heap,
    Record,
    Table,
    Tuple,
    assemble,
    describe,
    is_dict_subclass,
)


class _Varies:
    """What `constant_of` gives for a value that only the run knows."""


VARIES = _Varies()
_CONTAINERS = {list, tuple, set, dict, deque, defaultdict, OrderedDict, CellType, super}
PARTIAL = "<partial>"  # the field that marks an object which a definition has made


def is_partial(b: Builder, value: Abstract) -> bool:
    """Tell whether a library's object lacks fields, and so cannot be turned into a real one."""
    return isinstance(value, Record) and PARTIAL in b.heap.get(value, ())


def row_of(fields: Fields) -> tuple[Table, Value] | None:
    """Return the table and the row, if these are the fields of a record that is in a table."""
    for key, row in fields.items() if len(fields) == 1 else ():
        if isinstance(key, Table) and isinstance(row, Value):
            return key, row
    return None


def place_of(b: Builder, record: Record) -> tuple[Table, Value] | None:
    return row_of(b.heap.get(record, record.loaded))


def needs_identity(b: Builder, record: Record, reason: str) -> NoReturn:
    """Give up on a record that stands for several. The next trace keeps its like in a table."""
    b.loops.wanted.add(record.kind)
    b.give_up(reason)


def has_field(b: Builder, record: Record, key: Any) -> bool:
    if is_series(b, record):
        b.give_up("a dict that changes its keys is searched for a key of another kind")
    if place := place_of(b, record):
        return place[0].has(b, key)
    if key in b.heap.get(record, ()) or key in record.loaded:
        return True
    if is_partial(b, record) and not hasattr(record.cls, key):
        b.give_up(f"it reads the attribute {key} of {describe(record)} that it has made")
    if (source := record.source) is None:
        return False
    if record.cls is dict:
        is_there = key in source.example
        b.inputs.require(f"({b.inputs.name(key)} in {source.variable}) is {is_there}")
    else:
        is_there = key in vars(source.example)
        b.inputs.require(f"({key!r} in {source.variable}.__dict__) is {is_there}")
    return is_there


def field_of(b: Builder, record: Record, key: Any, heap: Heap | None = None) -> Abstract:
    fields = (b.heap if heap is None else heap).get(record, {})
    if key in fields:
        return fields[key]
    if key not in record.loaded:
        if place := place_of(b, record):
            return place[0].get(b, place[1], key)
        source = record.source
        try:
            if source is None:
                raise KeyError(key)
            if record.cls in (list, dict):
                record.loaded[key] = b.inputs.item(source, key)
            else:
                text = source.text if key == CONTENTS else ""
                record.loaded[key] = b.inputs.attribute(source, key, text)
        except (LookupError, AttributeError, ValueError):
            b.give_up(f"{describe(record)} has no {key!r}")
    return record.loaded[key]


def is_instance(record: Record) -> bool:
    """Tell whether the fields of a record are its attributes."""
    return record.cls not in _CONTAINERS


def held_by(b: Builder, record: Record, name: str, heap: Heap | None = None) -> Abstract:
    """Return what an instance has in a slot or in its `__dict__`, or else `EMPTY`."""
    fields, source = (b.heap if heap is None else heap).get(record, {}), record.source
    if name in fields or name in record.loaded:
        return field_of(b, record, name, heap)
    if source and isinstance(slot := getattr(record.cls, name, None), MemberDescriptorType):
        is_set = has_slot(source.example, slot)
        test = f"{b.inputs.name(has_slot)}({source.variable}, {b.inputs.name(slot)})"
        if not is_set or hasattr(record.cls, "__getattr__"):  # else the read is the guard
            b.inputs.require(f"{test} is {is_set}")
        return field_of(b, record, name, heap) if is_set else EMPTY
    if heap is None:
        return field_of(b, record, name) if has_field(b, record, name) else EMPTY
    present, b.heap = b.heap, heap
    try:
        return held_by(b, record, name)
    finally:
        b.heap = present


def plain_dict(b: Builder, value: Abstract) -> Record:
    """Return a dict itself, or the one that has the items of an instance of a subclass."""
    if isinstance(value, Record) and value.cls is dict:
        return value
    if isinstance(value, Record) and is_dict_subclass(value.cls):
        if ITEMS in value.loaded or (value.source is None and has_field(b, value, ITEMS)):
            return plain_dict(b, field_of(b, value, ITEMS))
    b.give_up(f"{describe(value)} is taken as a dict")


def fields_of(b: Builder, record: Record) -> Fields:
    """Return all that a list or dict holds."""
    if is_series(b, record):
        b.give_up(f"{describe(record)} that changes its length is used as a whole")
    if place := place_of(b, record):
        return {key: field_of(b, record, key) for key in place[0].names(b)}
    if (source := record.source) is None:
        return b.heap[record]
    if record.cls is list and len(source.example) > MOST_INNER_STEPS and b.loops.makes_arrays:
        if b.inputs.is_constant(source):
            b.loops.looped_over.add(id(source.example))
    b.inputs.require_length(source)
    keys = list(range(len(source.example)) if record.cls is list else source.example)
    if record.cls is dict:
        if not all(type(key) in (str, int) for key in keys):
            b.give_up(f"{source.text} has keys other than strings and integers")
        b.inputs.require(f"list({source.variable}) == {b.inputs.name(keys)}")
        if int in (kinds := list(map(type, keys))):  # since 1 == 1.0 == True
            b.inputs.require(f"list(map(type, {source.variable})) == {b.inputs.name(kinds)}")
    added = b.heap.get(record, {}) if record.cls is dict else {}
    return {key: field_of(b, record, key) for key in keys} | added


def set_fields(b: Builder, record: Record, fields: Fields) -> None:
    if place_of(b, record):
        b.give_up(f"{describe(record)} that is one of many is changed as a whole")
    if record.frozen:
        reason = f"{describe(record)} that a branch or loop picked is changed afterwards"
        needs_identity(b, record, reason)
    if record.source is not None and record.cls in (list, dict):
        b.give_up(f"{record.source.text}, {describe(record)} from outside, is changed")
    b.heap[record] = fields


def set_field(b: Builder, record: Record, key: Any, value: Abstract) -> None:
    """Assign a field. Storing what is there already, as `self.u += du` does, changes nothing."""
    fields = b.heap.get(record, {})
    if place := place_of(b, record):
        place[0].set(b, place[1], key, value)
    elif value is not fields.get(key, record.loaded.get(key)):
        set_fields(b, record, {**fields, key: value})


def new_list(b: Builder, items: Iterable[Abstract]) -> Record:
    return b.new_record(list, dict(enumerate(items)))


def is_list(value: Abstract) -> bool:
    return isinstance(value, Record) and value.cls is list


def is_series(b: Builder, value: Abstract) -> bool:
    """Tell whether this is a list, a deque or a dict whose length only the run knows."""
    if not isinstance(value, Record):
        return False
    fields = b.heap.get(value, value.loaded)
    return ELEMENT in fields or (value.cls in (list, tuple, deque) and row_of(fields) is not None)


def sequence_items(b: Builder, value: Abstract) -> list[Abstract] | None:
    """Return the items of a tuple or of a list of known length; for anything else, None."""
    if isinstance(value, Tuple) and issubclass(value.cls, tuple):
        return list(value.items)
    if isinstance(value, Record) and value.cls is list and not is_series(b, value):
        return list(fields_of(b, value).values())
    return None


def constant_of(b: Builder, value: Abstract, pin: bool = False) -> Any:
    """Return the real object if it is known, else `VARIES`.

    With `pin`, an integer or bool that comes straight from outside is made known by a guard.
    """
    if isinstance(value, Const):
        return value.value
    if isinstance(value, Value):
        source = b.inputs.leaves.get(value)
        can_pin = pin and source is not None and type(source.example) in (int, bool)
        return b.inputs.pin(value).value if can_pin else VARIES
    if is_series(b, value):
        return VARIES
    if isinstance(value, Tuple) or (is_list(value) and (pin or not getattr(value, "source", None))):
        assert isinstance(value, Tuple | Record)
        items = value.items if isinstance(value, Tuple) else fields_of(b, value).values()
        known = [constant_of(b, item, pin) for item in items]
        if all(item is not VARIES for item in known):
            return range(*known) if value.cls is range else assemble(value.cls, known)
    return VARIES


def require_constant(b: Builder, value: Abstract, what: str) -> Any:
    if (known := constant_of(b, value, pin=True)) is VARIES:
        b.give_up(f"{what} is not known until the code runs")
    return known
