"""Series: local lists that a loop fills, each held in an array that doubles when it is full.

Arrays of any sizes lie end to end in one flat array, beside a table of their starts and shapes.
The items are copies, which is right as long as neither they nor their originals are written.
A dict whose keys are consecutive integers is held likewise.
"""

from __future__ import annotations

import operator
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sad.analysis.aliases import Aliases
from s2sad.ir.nodes import Call, Const, Function, Value
from s2sad.ir.types import INT, NUMPY_NUMBERS, Array, Scalar, is_inexact
from s2sad.rules.common import refuse, size_of
from s2sad.specialise.counters import Counters
from s2sad.specialise.handlers import handles
from s2sad.specialise.merging import join_types
from s2sad.specialise.records import fields_of, is_series, new_list, set_fields
from s2sad.specialise.values import (
    ELEMENT,
    NONE,
    Abstract,
    Fields,
    Items,
    Record,
    Tuple,
    describe,
    is_integer,
)
from s2sad.support.errors import CannotCompile

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer

# The fields of a series. One of numbers has the first two; one of arrays may also have its "last".
_STATE = ("values", "count", "layout", "used")
_FIRST_KEY = object()  # a dict has this field


class Grows(CannotCompile):
    """The news that a branch or a loop changes the length of a list or dict.

    `fields` are the record's afterwards. For a dict, `first_key` is the key of its first item.
    """

    def __init__(self, t: Tracer, record: Record, fields: Fields, first_key: int = 0) -> None:
        what = "a list changes its length" if record.cls is list else "a dict changes its keys"
        super().__init__(f"{what} as it runs", t.position)
        self.record, self.fields = record, fields
        self.first_key = fields.get(_FIRST_KEY, Const(first_key))


def reserve(array: Any, used: int, more: int) -> Any:
    """Stand for `with_room` until `place_reservations` has found the best place for it."""


def store(item: Any, values: Any, count: int, *table: Any) -> Any:
    """Stand for the work of appending, until it is known whether the items are read."""


def read(index: int, first_key: int | None, last: Any, values: Any, count: int, layout: Any) -> Any:
    """Stand for reading an array, until it is known whether that is always the last one."""


def follows(position: int, count: int) -> None:
    """Stand for the claim that a new key of a dict follows the others, until that is proved."""


@handles(reserve)
def _reserve(t: Tracer, array: Value, used: Value, more: Value) -> Value:
    t.reserves = True
    return t.emit(reserve, array.type, array, used, more)


def _element(fields: Fields) -> Scalar | Array:
    kind: Scalar | Array = getattr(fields[ELEMENT], "value")  # noqa: B009
    return kind


def _fields(t: Tracer, record: Record) -> dict[Any, Any]:
    return t.heap.get(record, record.loaded)


def _state(t: Tracer, record: Record) -> list[Value]:
    return [field for name, field in _fields(t, record).items() if name in _STATE]


def stored_fields(fields: Fields) -> list[Abstract]:
    """Return the arguments of `as_list`."""
    return [field for name, field in fields.items() if name is ELEMENT or name in _STATE]


def fits_int64(t: Tracer, item: Any) -> bool:
    """Tell whether a Python int is known to fit in an array."""
    if isinstance(item, Const):
        return bool(abs(item.value) < 2**62)
    if item in t.loops.starts:
        return isinstance(first := t.loops.starts[item], Const) and fits_int64(t, first)
    op = t.definitions.get(item)
    return op is not None and op.function is int and _is_numpy_int(op.args[0].type)


def _is_numpy_int(kind: Any) -> bool:
    return isinstance(kind, Scalar) and not kind.may_be_python and kind.dtype.kind == "i"


def element_type(t: Tracer, why: Grows) -> Scalar | Array | None:
    """Return the type of the items of a growing list or dict, if a series can hold them."""
    if ELEMENT in t.heap.get(why.record, ()) or why.record.frozen:
        return None
    if ELEMENT in why.fields:
        return _element(why.fields)
    kinds: list[Any] = [getattr(item, "type", None) for item in why.fields.values()]
    kind = reduce(lambda a, b: a and b and join_types(a, b), kinds) if kinds else None
    if not isinstance(kind, Scalar | Array) or (isinstance(kind, Array) and not kind.ndim):
        return None
    if kind == INT:
        is_held = all(fits_int64(t, item) for item in why.fields.values())
    else:
        is_held = len(set(kinds)) == 1 and _is_numpy_int(kind)
    return kind if is_inexact(kind) or (is_held and t.loops.makes_arrays) else None


def start(t: Tracer, why: Grows) -> None:
    """Move the items so far into an array."""
    if (kind := element_type(t, why)) is None:
        raise why
    record, items = why.record, list(t.heap[why.record].values())
    t.loops.has_bet |= record.cls is dict or not is_inexact(kind)
    dtype = {} if kind.dtype == float else {"dtype": Const(kind.dtype)}
    state = [t.compute(np.empty, Const(0), **dtype), Const(0)]
    if len(items) > 1 and not kind.ndim and all(_can_hold(t, kind, item) for item in items):
        state, items = [t.compute(np.array, new_list(t, items), **dtype), Const(len(items))], []
    if kind.ndim:
        shape = Tuple((Const(0), Const(1 + kind.ndim)))
        state += [t.compute(np.zeros, shape, dtype=Const(np.intp)), Const(0)]
    fields: Fields = {ELEMENT: Const(kind), **dict(zip(_STATE, state))}
    if kind.ndim and t.loops.makes_arrays:
        fields["last"] = NONE
    if record.cls is dict:
        fields[_FIRST_KEY] = why.first_key
    t.heap[record], t.reserves = fields, True
    for item in items:
        append(t, record, item)


def append(t: Tracer, record: Record, item: Abstract) -> Abstract:
    fields = dict(_fields(t, record))
    kind, (values, count, *table) = _element(fields), _state(t, record)
    if not (isinstance(item, Value) and _can_hold(t, kind, item)):
        t.give_up(f"a list of {kind} that changes its length is given {describe(item)}")
    kinds = [part.type for part in (values, *table)]
    values, *table = t.emit_call(store, kinds, [item, values, count, *table], {})
    fields |= dict(zip(_STATE, (values, t.compute(operator.add, count, Const(1)), *table)))
    if "last" in fields:
        fields["last"] = item
    set_fields(t, record, fields)
    t.reserves = True
    return NONE


def _can_hold(t: Tracer, kind: Scalar | Array, item: Abstract) -> bool:
    if not isinstance(item, Value):
        return False
    if not is_inexact(kind):
        return item.type == kind and (kind != INT or fits_int64(t, item))
    joined = join_types(kind, item.type)
    parts = joined.classes if isinstance(joined, Scalar) else [getattr(joined, "dtype", object)]
    return bool(np.result_type(*parts) == kind.dtype)  # among float32s, a float would be rounded


def expand_store(t: Tracer, op: Call) -> list[Value]:
    """Trace what a call of `store` stands for, and return its results."""
    item = op.args[0]
    is_array = isinstance(item.type, Array)
    state: Any = t.apply(_append_array if is_array else _append_number, *op.args)
    if is_array:
        t.listed.append((item, t.region.operations[-1]))
    return list(state.items)


def set_number(t: Tracer, record: Record, index: Abstract, item: Abstract) -> None:
    """Trace `record[index] = item` on a list of numbers, where only the run may know the index."""
    if not is_series(t, record):
        if record.source is None and t.loops.makes_arrays:
            why = Grows(t, record, {**fields_of(t, record), index: item})
            if isinstance(element_type(t, why), Scalar):
                t.loops.has_bet = True
                raise why
        t.give_up("an index into a list is not known until the code runs")
    kind = _element(fields := _fields(t, record))
    if not (isinstance(kind, Scalar) and _can_hold(t, kind, item) and t.loops.makes_arrays):
        t.give_up(f"an item of a list of {kind} that changes its length is set to {describe(item)}")
    set_fields(t, record, fields)  # which checks that the list may be changed
    t.apply(operator.setitem, _filled_part(t, record), index, item)


def set_item(t: Tracer, record: Record, key: Abstract, item: Abstract) -> None:
    """Trace `record[key] = item` on a dict, where the key should be the next integer."""
    if not (isinstance(key, Value) and key.type == INT) or record.source is not None:
        t.give_up("a key is not known until the code runs")
    if not is_series(t, record):
        fields = fields_of(t, record)
        first = next(iter(fields)) if fields else _first_value(t, key)
        keys = list(fields)
        if type(first) is not int or any(type(known) is not int for known in keys):
            t.give_up("a key is not known until the code runs")
        if keys != list(range(first, first + len(keys))):
            t.give_up("a dict changes its keys as it runs")
        raise Grows(t, record, {**fields, key: item}, first)
    position = t.compute(operator.sub, key, _fields(t, record)[_FIRST_KEY])
    t.emit_effect(follows, position, length(t, record))
    append(t, record, item)


def _first_value(t: Tracer, key: Value) -> int | None:
    """Return what an integer is in the first iteration of the loops around it, if that is known."""
    counters = Counters(t.definitions, t.naturals)
    for counter, first in t.loops.starts.items():
        counters.assume(counter, first)
    return counters.difference(key, Const(0))


def has_key(t: Tracer, record: Record, key: Abstract) -> Value:
    if not is_integer(key):
        t.give_up(f"a dict that changes its keys is searched for {describe(key)}")
    return t.compute(_has_key, key, _fields(t, record)[_FIRST_KEY], length(t, record))


def length(t: Tracer, record: Record) -> Value:
    count: Value = _fields(t, record)["count"]
    return count


def get(t: Tracer, record: Record, index: Abstract) -> Abstract:
    """Trace `record[index]`."""
    fields = _fields(t, record)
    kind, (values, count, *table) = _element(fields), _state(t, record)
    first_key = fields.get(_FIRST_KEY, NONE)
    is_slice = isinstance(index, Tuple) and index.cls is slice
    if isinstance(kind, Scalar) and is_slice and record.cls is list:
        part = t.compute(_copied, _filled_part(t, record), index)
        return t.new_record(list, fields | {"values": part, "count": t.apply(len, part)})
    if not (isinstance(index, Value) and is_integer(index)):
        t.give_up(f"{describe(record)} of varying length is indexed by {describe(index)}")
    if isinstance(kind, Scalar):
        position = t.compute(_position, index, first_key, count)
        return _number(t, kind, _filled_part(t, record), position)
    last = fields.get("last")
    if type(last) is Value and t.loops.makes_arrays:
        t.loops.has_bet = True
        return t.emit(read, kind, index, first_key, last, values, count, table[0])
    return _read_array(t, kind, index, first_key, values, count, table[0])


def expand_read(t: Tracer, op: Call) -> list[Value]:
    """Trace what a call of `read` stands for, in general."""
    index, first_key, _, *state = op.args
    return [_read_array(t, op.results[0].type, index, first_key, *state)]


def _read_array(t: Tracer, kind: Any, index: Value, first_key: Value, *state: Value) -> Value:
    position = t.compute(_position, index, first_key, state[1])
    array = t.compute(_array_at, position, Const(kind.ndim), *state)
    t.listed.append((array, t.region.operations[-1]))
    return array


def _filled_part(t: Tracer, record: Record) -> Value:
    values, count = _state(t, record)
    measure = t.definitions.get(count)
    is_full = record.source or (measure and measure.function is len and measure.args[0] is values)
    if (made := t.definitions.get(values)) and made.function is np.array:  # and not appended to
        is_full = True
    return values if is_full else t.compute(operator.getitem, values, t.apply(slice, count))


def _number(t: Tracer, kind: Scalar, values: Value, position: Value) -> Abstract:
    number = t.apply(operator.getitem, values, position)
    python_class = type(kind.dtype.type(0).item())
    return number if kind.classes & NUMPY_NUMBERS else t.apply(python_class, number)


def items(t: Tracer, record: Record) -> Items:
    """Return the items of a list, or the keys of a dict."""
    count, kind = length(t, record), _element(_fields(t, record))

    def item(k: Value) -> Abstract:
        if length(t, record) is not count:
            t.give_up(f"{describe(record)} changes its length while it is iterated")
        if record.cls is dict:
            return t.apply(operator.add, k, _fields(t, record)[_FIRST_KEY])
        if isinstance(kind, Scalar):
            return _number(t, kind, _state(t, record)[0], k)
        return get(t, record, k)

    return Items(partial(length, t, record), item)


def as_array(t: Tracer, record: Record, joined: bool = False) -> Value:
    """Return `np.array(items)`; if `joined`, `np.concatenate(items)`."""
    kind, (values, count, *table) = _element(_fields(t, record)), _state(t, record)
    if record.cls is dict:
        t.give_up("a dict is handed to a library")
    if isinstance(kind, Scalar):
        if joined:
            t.give_up("numbers are concatenated")
        return t.compute(np.ndarray.copy, _filled_part(t, record))
    return t.compute(_joined if joined else _stacked, Const(kind.ndim), values, count, *table)


def as_list(
    kind: Scalar | Array, values: Any, count: int, layout: Any = None, *_: Any
) -> list[Any]:
    """Return the real list, once the function has run."""
    if isinstance(kind, Array):
        return [_array_at(k, kind.ndim or 0, values, count, layout) for k in range(count)]
    return list(values[:count] if kind.classes & NUMPY_NUMBERS else values[:count].tolist())


def check_unwritten(t: Tracer, function: Function) -> None:
    aliases = Aliases(function) if t.listed else None
    for array, op in t.listed:
        if aliases and op in aliases.moments and aliases.is_written_after(array, op):
            raise CannotCompile(
                "an array is written while a list that changes its length holds it", op.position
            )


# What follows is traced, not run.


def _append_number(item: Any, values: Any, count: int) -> tuple[Any]:
    values = reserve(values, count, 1)
    values[count] = item
    return (values,)


def _append_array(item: Any, values: Any, count: int, layout: Any, used: int) -> tuple[Any, ...]:
    size = item.size
    values, layout, end = reserve(values, used, size), reserve(layout, count, 1), used + size
    for k, number in enumerate((used, *item.shape)):
        layout[count, k] = number
    values[used:end] = item if item.ndim == 1 else np.ravel(item)
    return values, layout, end


def _copied(values: Any, index: slice) -> Any:
    return values[index].copy()


def _has_key(key: int, first_key: int, count: int) -> bool:
    return bool(first_key <= key < first_key + count)


def _position(index: int, first_key: int | None, count: int) -> int:
    if first_key is None:
        return index
    if not _has_key(index, first_key, count):
        raise KeyError(index)
    return int(index) - first_key


def _array_at(index: int, ndim: int, values: Any, count: int, layout: Any) -> Any:
    start, *shape = [int(layout[:count][index, k]) for k in range(1 + ndim)]
    flat = values[start : start + size_of(shape)].copy()
    return flat if ndim == 1 else np.reshape(flat, tuple(shape))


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
