"""A local list that grows as a loop runs is held in an array that doubles when it is full.

Arrays of any sizes lie end to end in one flat array, beside a table of their starts and shapes.
The items are copies, which is right as long as neither they nor their originals are written.
"""

from __future__ import annotations

from functools import partial, reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sad.analysis.aliases import Aliases
from s2sad.ir.nodes import Const, Function, Value
from s2sad.ir.types import NUMPY_NUMBERS, Array, Scalar, is_inexact
from s2sad.rules.common import refuse, size_of
from s2sad.specialise.merging import join_types
from s2sad.specialise.records import set_fields
from s2sad.specialise.reserving import reserve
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

_STATE = ("values", "count", "layout", "used")


class Grows(CannotCompile):
    """A branch or a loop changes the length of a list. `fields` are the list's at its end."""

    def __init__(self, t: Tracer, record: Record, fields: Fields) -> None:
        super().__init__("a list changes its length as it runs", t.position)
        self.record, self.fields = record, fields


def _element(fields: Fields) -> Scalar | Array:
    kind: Scalar | Array = getattr(fields[ELEMENT], "value")  # noqa: B009
    return kind


def _fields(t: Tracer, record: Record) -> Fields:
    return t.heap.get(record, record.loaded)


def _state(t: Tracer, record: Record) -> list[Abstract]:
    return [field for name, field in _fields(t, record).items() if name in _STATE]


def start(t: Tracer, why: Grows) -> None:
    """Move a list's items so far into an array."""
    record, items = why.record, list(t.heap[why.record].values())
    if ELEMENT in t.heap[record] or record.frozen:
        raise why
    kinds: list[Any] = [getattr(item, "type", None) for item in why.fields.values()]
    if ELEMENT in why.fields:
        kinds = [_element(why.fields)]
    kind = reduce(lambda a, b: a and b and join_types(a, b), kinds) if kinds else None
    if kind is None or not is_inexact(kind) or (isinstance(kind, Array) and not kind.ndim):
        raise why
    dtype = {} if kind.dtype == float else {"dtype": Const(kind.dtype)}
    state = [t.compute(np.empty, Const(0), **dtype), Const(0)]
    if kind.ndim:
        shape = Tuple((Const(0), Const(1 + kind.ndim)))
        state += [t.compute(np.zeros, shape, dtype=Const(np.intp)), Const(0)]
    t.heap[record] = {ELEMENT: Const(kind), **dict(zip(_STATE, state))}
    for item in items:
        append(t, record, item)


def append(t: Tracer, record: Record, item: Abstract) -> Abstract:
    kind = _element(_fields(t, record))
    joined = join_types(kind, item.type) if isinstance(item, Value) else None
    parts = joined.classes if isinstance(joined, Scalar) else [getattr(joined, "dtype", object)]
    if np.result_type(*parts) != kind.dtype:  # among float32s, a Python float would be rounded
        t.give_up(f"a list of {kind} that changes its length is given {describe(item)}")
    assert isinstance(item, Value)
    state = t.apply(_append_array if kind.ndim else _append_number, item, *_state(t, record))
    assert isinstance(state, Tuple)
    set_fields(t, record, _fields(t, record) | dict(zip(_STATE, state.items)))
    if kind.ndim:
        t.listed.append((item, t.region.operations[-1]))
    return NONE


def length(t: Tracer, record: Record) -> Value:
    count = _fields(t, record)["count"]
    assert isinstance(count, Value)
    return count


def get(t: Tracer, record: Record, index: Abstract) -> Abstract:
    kind, (values, count, *table) = _element(_fields(t, record)), _state(t, record)
    if isinstance(kind, Scalar) and isinstance(index, Tuple) and index.cls is slice:
        part = t.compute(_number_slice, index, values, count)
        return t.new_record(
            list, _fields(t, record) | {"values": part, "count": t.apply(len, part)}
        )
    if not is_integer(index):
        t.give_up(f"a list of varying length is indexed by {describe(index)}")
    if isinstance(kind, Scalar):
        number = t.apply(_number_at, index, values, count)
        python_class = type(kind.dtype.type(0).item())
        return number if kind.classes & NUMPY_NUMBERS else t.apply(python_class, number)
    array = t.compute(_array_at, index, Const(kind.ndim), values, count, table[0])
    t.listed.append((array, t.region.operations[-1]))
    return array


def items(t: Tracer, record: Record) -> Items:
    count = length(t, record)

    def item(k: Value) -> Abstract:
        if length(t, record) is not count:
            t.give_up("a list changes its length while it is iterated")
        return get(t, record, k)

    return Items(partial(length, t, record), item)


def as_array(t: Tracer, record: Record, joined: bool = False) -> Value:
    """Return `np.array(items)`; if `joined`, `np.concatenate(items)`."""
    kind, (values, count, *table) = _element(_fields(t, record)), _state(t, record)
    if isinstance(kind, Scalar):
        if joined:
            t.give_up("numbers are concatenated")
        return t.compute(_numbers, values, count)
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


def _append_number(item: Any, values: Any, count: int) -> tuple[Any, int]:
    values = reserve(values, count, 1)
    values[count] = item
    return values, count + 1


def _append_array(item: Any, values: Any, count: int, layout: Any, used: int) -> tuple[Any, ...]:
    size = item.size
    values, layout, end = reserve(values, used, size), reserve(layout, count, 1), used + size
    for k, number in enumerate((used, *item.shape)):
        layout[count, k] = number
    values[used:end] = item if item.ndim == 1 else np.ravel(item)
    return values, count + 1, layout, end


def _numbers(values: Any, count: int) -> Any:
    return values[:count].copy()


def _number_slice(index: slice, values: Any, count: int) -> Any:
    return values[:count][index].copy()


def _number_at(index: int, values: Any, count: int) -> Any:
    return values[:count][index]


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
