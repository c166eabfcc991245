"""Series: lists and deques whose length only the run knows, with their items in `columns`.

The items are those from the position `first` up to `count`, so that the oldest can be dropped at
no cost. A dict whose keys are consecutive integers is held likewise.
"""

from __future__ import annotations

import operator
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sad.ir.nodes import Const, Value, is_const
from s2sad.ir.types import INT, Array, Scalar, is_inexact
from s2sad.rules.common import refuse
from s2sad.specialise import columns, rows, traps
from s2sad.specialise.columns import count_of, layout_of, state_of
from s2sad.specialise.counters import Counters
from s2sad.specialise.merging import Layout, Leaf, join_types, leaf_types, note_precisions
from s2sad.specialise.records import (
    field_of,
    fields_of,
    is_series,
    new_list,
    place_of,
    set_field,
    set_fields,
)
from s2sad.specialise.values import (
    ELEMENT,
    NONE,
    ZERO,
    Abstract,
    Fields,
    Items,
    Record,
    Tuple,
    describe,
    is_integer,
    lift,
)

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer

JOINS = np.stack, np.vstack, np.hstack, np.column_stack
FIRST_KEY = object()  # a dict has this field, which is `HASHED` if its keys are not consecutive
HASHED = Const(type("Hashed", (), {})())
INDEX = object()  # the field with the hash table of such a dict


class HashTable:
    """The `keys` of a dict in order, and the `slots` that find them; see `hashing`."""


def enter_key(index: HashTable, key: Any) -> None:
    """Stand for adding a key to a hash table."""


def follows(position: int, count: int, site: object) -> None:
    """Stand for the claim that a new key of a dict follows the others, until that is proved."""


def plain_type(fields: Fields) -> Scalar | Array | None:
    """Return the type of the items of a series, if they are just numbers or just arrays."""
    layout = layout_of(fields)
    kind = layout.type if isinstance(layout, Leaf) else None
    return kind if isinstance(kind, Scalar | Array) else None


def is_plain(t: Tracer, fields: Fields) -> bool:
    """Tell whether a list or dict holds just numbers or just arrays, and a column suits them."""
    if ELEMENT in fields:
        return plain_type(fields) is not None
    kinds: list[Any] = [getattr(item, "type", None) for item in fields.values()]
    kind = reduce(lambda a, b: a and b and join_types(a, b), kinds) if kinds else None
    if kind is None or not columns.can_hold(kind):
        return False
    if kind == INT:
        is_held = all(columns.fits_int64(t, item) for item in fields.values())
    else:
        is_held = len(set(kinds)) == 1 and columns.is_numpy_int(kind)
    return is_inexact(kind) or (is_held and t.loops.makes_arrays)


def start(
    t: Tracer, record: Record, layout: Layout = None, first_key: Abstract | None = None
) -> None:
    """Move the items of a list or dict into columns, which also fit `layout`."""
    keys, items = list(fields_of(t, record)), list(fields_of(t, record).values())
    for item in items:
        rows.enter(t, item)
        layout = columns.joined(t, layout, columns.item_layout(t, item))
    fields = columns.empty(t, layout)
    kind = plain_type(fields)
    t.loops.has_speculated |= record.cls is dict or kind is None or not is_inexact(kind)
    count, is_numbers = ZERO, isinstance(kind, Scalar) and len(items) > 1
    if kind and is_numbers and (is_inexact(kind) or is_plain(t, t.heap[record])):
        has_double = any(isinstance(x, Value) and _is_double(x.type) for x in items)
        dtype = {} if kind.dtype == float and has_double else {"dtype": Const(kind.dtype)}
        fields["values"] = t.compute(np.array, new_list(t, items), **dtype)
        count, items = Const(len(items)), []
    ahead = {key: fields.pop(key) for key in (ELEMENT, "values") if key in fields}
    fields = {**ahead, "count": count, **fields, "first": ZERO, "is_packed": Const(True)}
    if isinstance(kind, Array) and t.loops.makes_arrays:
        fields["last"] = NONE
    if first_key is not None:
        fields[FIRST_KEY] = first_key
    if first_key is HASHED:
        start(t, listed := new_list(t, ()))
        slots = t.compute(np.zeros, Const(9), dtype=Const(np.intp))
        fields[INDEX] = t.new_record(HashTable, {"keys": listed, "slots": slots})
        for key in keys:
            t.apply(enter_key, fields[INDEX], lift(key))
    set_fields(t, record, fields)
    for item in items:
        append(t, record, item)


def _is_double(kind: Any) -> bool:
    """Tell whether a number makes an array of doubles, which integers alone do not."""
    return isinstance(kind, Scalar) and kind.classes <= {float, np.float64}


def require(t: Tracer, record: Record, reason: str) -> None:
    """Make a series of a list, unless it is one. Give up for `reason` if it cannot be one."""
    if not is_series(t, record):
        if record.source is not None or not t.loops.makes_arrays:
            t.give_up(reason)
        t.loops.has_speculated = True
        start(t, record)


def of_numbers(t: Tracer, values: Value, kind: Scalar) -> Record:
    """Return a list of the numbers in a vector, which nothing else may refer to."""
    fields: Fields = {ELEMENT: Const(kind), "values": values, "count": t.apply(len, values)}
    return t.new_record(list, fields | {"first": ZERO, "is_packed": Const(True)})


def plain_items(t: Tracer, record: Record) -> Scalar | Array | None:
    """Return the type of the items of a series with columns of its own, if that is plain."""
    fields = state_of(t, record)
    return plain_type(fields) if ELEMENT in fields else None


def has_items(t: Tracer, record: Record) -> bool:
    """Tell whether a series may have any item at this point of the trace."""
    fields = state_of(t, record)
    return ELEMENT not in fields or layout_of(fields) is not None


def is_in_table(t: Tracer, record: Record) -> bool:
    return place_of(t, record) is not None


def set_bounds(t: Tracer, record: Record, **bounds: Abstract) -> None:
    """Drop items from either end, by a new "first" or "count"."""
    if place_of(t, record):
        for name, bound in bounds.items():
            set_field(t, record, name, bound)
        return
    fields = state_of(t, record)
    if "last" in fields:
        bounds["last"] = NONE
    if isinstance(plain_type(fields), Array):
        bounds["is_packed"] = Const(False)  # they no longer lie in order with no gaps
    set_fields(t, record, fields | bounds)


def first_of(t: Tracer, record: Record) -> Value:
    first = field_of(t, record, "first")
    assert isinstance(first, Value)
    return first


def length(t: Tracer, record: Record) -> Value:
    count, first = count_of(t, record), first_of(t, record)
    return count if is_const(first, 0) else t.compute(operator.sub, count, first)


def append(t: Tracer, record: Record, item: Abstract) -> Abstract:
    rows.enter(t, item)
    if place := place_of(t, record):
        place[0].append(t, place[1], item)
        return NONE
    columns.put(t, record, None, count := count_of(t, record), item)
    fields = state_of(t, record) | {"count": t.compute(operator.add, count, Const(1))}
    if "last" in fields and plain_type(fields):
        fields["last"] = item
    set_fields(t, record, fields)
    return NONE


def set_at(t: Tracer, record: Record, index: Abstract, item: Abstract) -> None:
    """Trace `record[index] = item` on a list, where only the run may know the index."""
    require(t, record, "an index into a list is not known until the code runs")
    rows.enter(t, item)
    if place := place_of(t, record):
        place[0].set_item(t, _position(t, record, index, item), item)
        return
    columns.widen(t, record, columns.item_layout(t, item), count_of(t, record))
    if isinstance(kind := plain_items(t, record), Scalar) and is_inexact(kind):
        set_fields(t, record, state_of(t, record))  # which checks that the list may be changed
        t.apply(operator.setitem, _filled_part(t, record), index, item)
    else:
        set_value_at(t, record, _position(t, record, index, item), item)


def set_value_at(t: Tracer, record: Record, position: Value, item: Abstract) -> None:
    rows.enter(t, item)
    columns.put(t, record, position, count_of(t, record), item)
    set_bounds(t, record)


def _position(t: Tracer, record: Record, index: Abstract, item: Abstract = NONE) -> Value:
    """Return where an index points, or raise. For an `item` just read there, as it was found."""
    first, count = first_of(t, record), count_of(t, record)
    load = t.definitions.get(item) if isinstance(item, Value) else None
    if load and load.function is columns.read:
        if t.loops.positions.get(load.args[0]) == (index, first, count):
            return load.args[0]
    position = t.compute(_checked, index, first, count)
    t.loops.positions[position] = index, first, count
    return position


def value_at(t: Tracer, record: Record, position: Value) -> Abstract:
    if place := place_of(t, record):
        return place[0].item(t, position)
    return columns.take(t, record, position, count_of(t, record))


def may_follow(t: Tracer, record: Record, key: Abstract) -> bool:
    """Tell whether the keys of a dict, with a new one, may be consecutive integers."""
    if not (isinstance(key, Value) and key.type == INT):
        return False
    keys = list(fields_of(t, record))
    first: Any = keys[0] if keys else _first_value(t, key)
    return {type(first), *map(type, keys)} == {int} and keys == [*range(first, first + len(keys))]


def set_item(t: Tracer, record: Record, key: Abstract, item: Abstract) -> None:
    """Trace `record[key] = item` on a dict, where the key should be the next integer."""
    if not (isinstance(key, Value) and key.type == INT) or record.source is not None:
        t.give_up("a key is not known until the code runs")
    if not is_series(t, record):
        if not may_follow(t, record, key):
            t.give_up("a key is not known until the code runs")
        first = next(iter(fields_of(t, record)), _first_value(t, key))
        start(t, record, columns.item_layout(t, item), Const(first))
    position = t.compute(operator.sub, key, state_of(t, record)[FIRST_KEY])
    t.emit_effect(follows, position, length(t, record), Const(record.site))
    append(t, record, item)


def _first_value(t: Tracer, key: Value) -> int | None:
    """Return what an integer is in the first iteration of the loops around it, if that is known."""
    counters = Counters(t.definitions, t.naturals)
    for counter, first in t.loops.starts.items():
        counters.assume(counter, first)
    return counters.difference(key, ZERO)


def has_key(t: Tracer, record: Record, key: Abstract) -> Value:
    if not is_integer(key):
        t.give_up(f"a dict that changes its keys is searched for {describe(key)}")
    return t.compute(columns.has_key, key, state_of(t, record)[FIRST_KEY], length(t, record))


def get(t: Tracer, record: Record, index: Abstract) -> Abstract:
    """Trace `record[index]`."""
    fields, kind = state_of(t, record), plain_items(t, record)
    if isinstance(index, Tuple) and index.cls is slice and record.cls is list:
        if isinstance(kind, Scalar):
            return of_numbers(t, t.compute(_copied, _filled_part(t, record), index), kind)
        return t.apply(_sliced, record, index)
    if not (isinstance(index, Value) and is_integer(index)):
        t.give_up(f"{describe(record)} of varying length is indexed by {describe(index)}")
    first_key = fields.get(FIRST_KEY, NONE)
    if kind and type(last := fields.get("last")) is Value and is_const(fields["first"], 0):
        t.loops.has_speculated = True
        state = fields["values"], fields["count"], fields["layout"]
        return t.emit(columns.read, kind, index, first_key, last, *state)
    if record.cls is dict:
        index = t.compute(columns.position_of_key, index, first_key, fields["count"])
    if isinstance(kind, Scalar):
        return columns.number_at(t, kind, _filled_part(t, record), index)
    return value_at(t, record, _position(t, record, index))


def _filled_part(t: Tracer, record: Record) -> Value:
    fields: Any = state_of(t, record)
    values, first, count = fields["values"], fields["first"], fields["count"]
    if not is_const(first, 0):
        return t.compute(operator.getitem, values, t.apply(slice, first, count))
    measure = t.definitions.get(count)
    is_full = record.source or (measure and measure.function is len and measure.args[0] is values)
    if (made := t.definitions.get(values)) and made.function is np.array:  # and not appended to
        is_full = is_const(count, len(getattr(made.args[0], "items", ())))
    return values if is_full else t.compute(operator.getitem, values, t.apply(slice, count))


def items(t: Tracer, record: Record) -> Items:
    """Return the items of a list, or the keys of a dict."""
    count, first, size = count_of(t, record), first_of(t, record), length(t, record)
    place = place_of(t, record)
    version = place and place[0].version(t)

    def check() -> None:
        if place:
            is_steady = place[0].version(t) == version
        else:
            is_steady = count_of(t, record) is count and first_of(t, record) is first
        if not is_steady:
            t.give_up(f"{describe(record)} changes its length while it is iterated")

    def item(k: Value) -> Abstract:
        check()
        if isinstance(index := state_of(t, record).get(INDEX), Record):
            return t.apply(operator.getitem, field_of(t, index, "keys"), k)
        if record.cls is dict:
            return t.apply(operator.add, k, state_of(t, record)[FIRST_KEY])
        return value_at(t, record, k if is_const(first, 0) else t.compute(operator.add, first, k))

    def checked_size() -> Value:
        check()
        return size

    return Items(checked_size, item)


def as_data(t: Tracer, value: Abstract) -> Abstract:
    """Return a series of floats as an array, and any other value as it is. Ints may be a shape."""
    if isinstance(value, Record) and is_series(t, value):
        if is_inexact((array := as_array(t, value)).type):
            return array
    return value


def as_array(t: Tracer, record: Record, joined: bool = False) -> Value:
    """Return `np.array(items)`; if `joined`, `np.concatenate(items)`."""
    fields = state_of(t, record)
    if record.cls is dict:
        t.give_up("a dict is handed to a library")
    if isinstance(kind := plain_items(t, record), Scalar):
        if joined:
            t.give_up("numbers are concatenated")
        return t.compute(np.ndarray.copy, _filled_part(t, record))
    if kind is None or not is_const(fields["is_packed"], True):
        if not has_items(t, record):
            return t.compute(np.empty, ZERO)
        arrays = t.apply(_as_arrays, record)
        if not (isinstance(arrays, Record) and plain_items(t, arrays)):
            if isinstance(arrays, Record) and ELEMENT in state_of(t, arrays):
                note_precisions(t, leaf_types(layout_of(state_of(t, arrays))))
            t.give_up("an array is made from a list whose items differ in type")
        if t.exits.is_allowed and isinstance(plain_items(t, arrays), Array):
            is_filled = t.compute(operator.gt, length(t, arrays), ZERO)
            traps.require(t, is_filled, "an array is made from an empty list")
        return as_array(t, arrays, joined)
    state = fields["values"], fields["count"], fields["layout"], fields["used"]
    return t.compute(_joined if joined else _stacked, Const(kind.ndim), *state)


def join(
    t: Tracer, function: Any, args: list[Any], keywords: dict[str, Abstract]
) -> Abstract | None:
    """Trace one of NumPy's functions that join a sequence of arrays, or return None."""
    record, *others = args
    most_options = 1 if function is np.stack else 0
    if keywords.keys() - {"axis"} or len(others) + len(keywords) > most_options:
        return None
    if function is np.stack:
        axis = [*others, *keywords.values()]
        return t.apply(np.moveaxis, as_array(t, record), ZERO, *axis) if axis else None
    rank = getattr(plain_items(t, record), "ndim", None)
    if function is np.vstack and rank:
        return as_array(t, record, joined=rank > 1)
    if function is np.column_stack and rank == 1:
        return t.apply(np.transpose, as_array(t, record))
    if function is np.hstack and rank in (0, 1):
        return as_array(t, record, joined=rank == 1)
    return None


# What follows is traced, not run.


def _checked(index: int, first: int, count: int) -> int:
    position = int(index) + (count if index < 0 else first)
    if (position < first) | (position >= count):
        raise IndexError("list index out of range")
    return position


def _copied(values: Any, index: slice) -> Any:
    return values[index].copy()


def _sliced(items: list[Any], index: slice) -> list[Any]:
    return [items[k] for k in np.arange(len(items))[index]]


def _as_arrays(items: list[Any]) -> list[Any]:
    return [item if np.isscalar(item) else np.asarray(item) for item in items]


def _common_shape(first: int, ndim: int, count: int, layout: Any) -> tuple[int, ...]:
    """Return the lengths of the axes from `first` on, which all items must have."""
    if count == 0:
        refuse(
            "cannot differentiate an array made from an empty list",
            "The list holds arrays when its loop runs, so the result would change its rank.",
            "Handle the empty case before making the array.",
        )
    for row in range(count):
        for k in tuple(range(1 + first, 1 + ndim)):
            if layout[row, k] != layout[0, k]:
                raise ValueError("all input arrays must have the same shape")
    return tuple([int(layout[0, k]) for k in range(1 + first, 1 + ndim)])


def _stacked(ndim: int, values: Any, count: int, layout: Any, used: int) -> Any:
    return np.reshape(values[:used].copy(), (count, *_common_shape(0, ndim, count, layout)))


def _joined(ndim: int, values: Any, count: int, layout: Any, used: int) -> Any:
    rest = _common_shape(1, ndim, count, layout)
    return np.reshape(values[:used].copy(), (int(np.sum(layout[:count, 1])), *rest))
