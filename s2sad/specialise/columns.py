"""Columns: how a run-time number of like items is stored, with an array for each of their parts.

The items share a *layout* (see `merging`), and each of its leaves has a column. Numbers lie in an
array that doubles when it is full. Arrays of any sizes lie end to end in one flat array, beside a
table of their starts and shapes. What is the same in every item takes no room.

The columns are fields of a record, so branches and loops carry them like any others. An item that
does not fit widens the layout, and the items so far move to new columns.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sad.ir.nodes import Call, Const, Value, is_const
from s2sad.ir.types import (
    INT,
    NUMPY_NUMBERS,
    Array,
    Object,
    Scalar,
    Type,
    is_single,
    python_class,
    scalar,
)
from s2sad.rules.common import size_of
from s2sad.specialise import room, shelves, traps
from s2sad.specialise.handlers import handles
from s2sad.specialise.merging import (
    Either,
    Fixed,
    Layout,
    Leaf,
    Merger,
    Parts,
    leaf_types,
    note_precisions,
)
from s2sad.specialise.records import field_of, set_fields
from s2sad.specialise.values import (
    ELEMENT,
    EMPTY,
    NONE,
    ZERO,
    Abstract,
    Fields,
    Heap,
    Record,
    Table,
    dtype_option,
    is_number,
    lift,
)

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer

_PARTS = {Scalar: ("values",), Array: ("values", "layout", "used")}  # the fields of a column
_SHELVED = "values", "shelf"
ABSENT = Fixed(EMPTY, {})  # the layout of a field that no row has
OWNER = object()  # the columns of a table have this field: the record that counts its rows
IN_TABLE = object()  # and this one, which tells whether the table can get more rows


def reserve(array: Any, used: int, more: int) -> Any:
    """Stand for `with_room` until `place_reservations` has found the best place for it."""


def store(item: Any, values: Any, count: int, *table: Any) -> Any:
    """Stand for the work of appending, until it is known whether the column is read."""


def overwrite(item: Any, values: Any, position: int, *table: Any) -> Any:
    """Stand for the work of replacing an item, likewise."""


def read(index: int, first_key: int | None, last: Any, values: Any, count: int, layout: Any) -> Any:
    """Stand for reading an array, until it is known whether that is always the last one."""


@handles(reserve)
def _reserve(t: Tracer, array: Value, used: Value, more: Value) -> Value:
    t.reserves = True
    return t.emit(reserve, array.type, array, used, more)


@contextmanager
def droppable(t: Tracer) -> Iterator[None]:
    """Trace reads that cannot fail, so that they are dropped if nothing needs them."""
    start = len(t.region.operations)
    yield
    for op in t.region.operations[start:]:
        op.derived = True


def state_of(t: Tracer, record: Record) -> dict[Any, Any]:
    return t.heap.get(record, record.loaded)


def count_of(t: Tracer, record: Record) -> Value:
    """Return the position after the last item."""
    owner = getattr(state_of(t, record).get(OWNER), "value", record)
    count = field_of(t, owner, "count")
    assert isinstance(count, Value)
    return count


# Layouts


def layout_of(fields: Fields) -> Layout:
    known: Type | Layout = getattr(fields[ELEMENT], "value")  # noqa: B009
    return Leaf(known) if isinstance(known, Scalar | Array) else known  # type: ignore[return-value]


def item_layout(t: Tracer, item: Abstract, heap: Heap | None = None) -> Layout:
    """Return the layout of one item, whose numbers are taken to vary."""
    if isinstance(item, Value) and is_number(item):
        return Leaf(item.type)
    return _varied(t, Merger(t, t.now()), Fixed(item, t.heap if heap is None else heap))


def _varied(t: Tracer, merger: Merger, layout: Layout) -> Layout:
    match layout:
        case Fixed(value, heap):
            if type(value) is Value and shelves.is_shelved(value.type):
                return Leaf(value.type)
            if isinstance(value, Value) and isinstance(value.type, Scalar):
                is_setting = isinstance(value, Const) and type(value.value) in (int, bool)
                return layout if is_setting else Leaf(value.type)
            found = merger.layout(value, heap)
            return found if isinstance(found, Fixed) else _varied(t, merger, found)
        case Parts(form, parts, rebuild):
            return Parts(form, tuple(_varied(t, merger, part) for part in parts), rebuild)
        case Either(yes, no):
            return Either(_varied(t, merger, yes), _varied(t, merger, no))
    return layout


def as_seen_before(t: Tracer, layout: Layout, start: int) -> Layout:
    """Return a layout that refers to nothing that was made since the time `start`."""
    merger = Merger(t, start)
    match layout:
        case Fixed(value, heap):
            return merger.layout(value, heap)
        case Parts(form, parts, rebuild):
            return Parts(form, tuple(as_seen_before(t, part, start) for part in parts), rebuild)
        case Either(yes, no):
            return merger.join(as_seen_before(t, yes, start), as_seen_before(t, no, start))
    return layout


def joined(t: Tracer, a: Layout, b: Layout) -> Layout:
    """Return a layout that holds both. It is `a` if that does."""
    both = Merger(t, t.now()).join(a, b)
    return a if both == a else _varied(t, Merger(t, t.now()), both)


def can_hold(kind: Type) -> bool:
    """Tell whether a column gives each value of this type back as it was."""
    if isinstance(kind, Scalar):
        is_exact = np.result_type(*kind.classes) == kind.dtype  # a float32 would round a float
        is_exact = is_exact and is_single(kind) == is_single(scalar(kind.dtype.type))
        return bool(is_exact) and (bool not in kind.classes or kind.dtype == bool)
    return isinstance(kind, Array) and bool(kind.ndim)


def _columns(layout: Layout) -> list[tuple[Any, tuple[str, ...]]]:
    """Return the type of each leaf, with the names of the fields that make up its column."""
    return [
        (kind, tuple(f"{name}_{k}" if k else name for name in _PARTS.get(type(kind), _SHELVED)))
        for k, kind in enumerate(leaf_types(layout))
    ]


def column_fields(fields: Fields) -> list[list[Abstract]]:
    """Return what makes up each column."""
    return [[fields[name] for name in names] for _, names in _columns(layout_of(fields))]


def empty(t: Tracer, layout: Layout, size: Value = ZERO) -> Fields:
    """Return the fields of new columns, with room for so many items."""
    for kind in leaf_types(layout):
        if not (can_hold(kind) or (shelves.is_shelved(kind) and t.exits.is_allowed)):
            note_precisions(t, [kind])
            t.give_up(f"a list or an object that is one of many holds a value of type {kind}")
    element = layout.type if isinstance(layout, Leaf) and can_hold(layout.type) else layout
    fields: Fields = {ELEMENT: Const(element)}
    for kind, names in _columns(layout):
        if shelves.is_shelved(kind):
            shelf = t.emit(shelves.new_shelf, Object(list))
            fields |= zip(names, (t.compute(np.empty, size, dtype=Const(np.intp)), shelf))
            continue
        state = [t.compute(np.empty, ZERO if kind.ndim else size, **dtype_option(kind.dtype))]
        if kind.ndim:
            state += [t.compute(_blank_table, size, Const(1 + kind.ndim)), ZERO]
        fields |= zip(names, state)
    t.reserves = True
    return fields


def widen(t: Tracer, record: Record, layout: Layout, count: Value) -> None:
    """Make the columns, which hold `count` items, fit a layout too."""
    fields = state_of(t, record)
    old = layout_of(fields)
    if (wider := joined(t, None if old is ABSENT and is_const(count, 0) else old, layout)) == old:
        return
    is_fixed = IN_TABLE in fields and room.is_fixed(t)
    new = empty(t, wider, room.new_capacity(t) if is_fixed and fields[IN_TABLE].value else count)
    if _is_stored_alike(old, wider):
        new = fields | {ELEMENT: new[ELEMENT]}
    elif old is not None and not is_const(count, 0):
        source, target = t.new_record(object, fields), t.new_record(object, new)
        if is_const(count, 1):  # an array that it fixed is then moved, as `sharing` may need
            put(t, target, ZERO, count, take(t, source, ZERO, count))
        else:
            with own_integers(t):
                t.apply(_move, source, target, count)
        new = t.heap[target]
    stale = {name for _, names in _columns(old) for name in names}
    kept = {key: value for key, value in fields.items() if key not in stale}
    if "last" in kept:
        kept["last"] = NONE
    set_fields(t, record, kept | new)


def _is_stored_alike(a: Layout, b: Layout) -> bool:
    if isinstance(a, Leaf) and isinstance(b, Leaf):
        kinds: Any = a.type, b.type
        return a == b or bool(kinds[0].dtype == kinds[1].dtype and kinds[0].ndim == kinds[1].ndim)
    if isinstance(a, Parts) and isinstance(b, Parts):
        return a.form == b.form and all(map(_is_stored_alike, a.parts, b.parts))
    if isinstance(a, Either) and isinstance(b, Either):
        return _is_stored_alike(a.yes, b.yes) and _is_stored_alike(a.no, b.no)
    return a == b


# Items


def take(t: Tracer, record: Record, position: Value, count: Value) -> Abstract:
    """Return the item at a position, which is known to be one of the `count` that there are."""
    fields, leaves = state_of(t, record), list[Value]()
    if (layout := layout_of(fields)) is None:
        t.apply(has_no_items)
    with droppable(t):
        for kind, names in _columns(layout):
            values, *table = (fields[name] for name in names)
            if shelves.is_shelved(kind):
                place = number_at(t, INT, values, position)
                leaves.append(t.emit(shelves.fetch, kind, table[0], place))
            elif table:
                leaves.append(t.emit(read, kind, position, NONE, NONE, values, count, table[0]))
            else:
                leaves.append(number_at(t, kind, values, position))
    t.reserves = True
    return Merger(t, 0).unpack(layout, iter(leaves))


def number_at(t: Tracer, kind: Scalar, values: Value, position: Value) -> Value:
    number = t.compute(operator.getitem, values, position)
    return number if kind.classes & NUMPY_NUMBERS else t.compute(python_class(kind.dtype), number)


def put(t: Tracer, record: Record, position: Value | None, count: Value, item: Abstract) -> None:
    """Replace one of `count` items or, with no position, add one. The caller counts it."""
    widen(t, record, item_layout(t, item), count)
    fields = dict(state_of(t, record))
    if IN_TABLE in fields:
        room.note_change(t)
    layout, how = layout_of(fields), store if position is None else overwrite
    position = position or count
    leaves = _Packer(t, 0).pack(layout, item, t.heap)
    for (kind, names), leaf, is_own in zip(_columns(layout), leaves, _own_leaves(layout)):
        values, *table = (fields[name] for name in names)
        if shelves.is_shelved(kind):
            with droppable(t):
                leaf = t.emit(shelves.shelve, INT, table.pop(), leaf)
        elif how is overwrite and _is_read_from(t, leaf, values, position):
            continue  # the end of `item.array += change`
        elif isinstance(leaf.type, Scalar) and not (is_own or t.loops.stores_positions):
            require_int64(t, leaf)
        elif is_own and table:  # a column of a series, which is frozen from here on
            with droppable(t):
                leaf = t.compute(np.ndarray.copy, leaf)
        if IN_TABLE in fields and room.is_fixed(t) and not table:
            if how is store:
                room.require_room(t, values, position)
            t.apply(operator.setitem, values, position, leaf)
            continue
        kinds = [part.type for part in (values, *table)]
        fields |= zip(names, t.emit_call(how, kinds, [leaf, values, position, *table], {}))
    set_fields(t, record, fields)
    t.reserves = True


def _own_leaves(layout: Layout) -> list[bool]:
    """Tell, for each leaf, whether it is a row number or another that s2sad keeps for itself."""
    match layout:
        case Parts(form, parts) if not any(
            isinstance(key, Table) or key is ELEMENT for key in form
        ):
            return [is_own for part in parts for is_own in _own_leaves(part)]
        case Either(yes, no):
            return [True, *_own_leaves(yes), *_own_leaves(no)]
    return [isinstance(layout, Parts)] * len(leaf_types(layout))


@contextmanager
def own_integers(t: Tracer) -> Iterator[None]:
    """Store integers that are known to be small."""
    before, t.loops.stores_positions = t.loops.stores_positions, True
    try:
        yield
    finally:
        t.loops.stores_positions = before


class _Packer(Merger):
    """A merger that gives zeros for what an item lacks, since they are stored."""

    def _placeholder(self, kind: Type) -> Value:
        if shelves.is_shelved(kind):
            return Const("")
        if isinstance(kind, Scalar):
            return Const(kind.dtype.type(0).item())
        return super()._placeholder(kind)


def _is_read_from(t: Tracer, leaf: Value, values: Value, position: Value) -> bool:
    op = t.definitions.get(leaf)
    return bool(op and op.function is read and op.args[3] is values and op.args[0] is position)


def fits_int64(t: Tracer, item: Any) -> bool:
    """Tell whether a Python int is known to fit in an array."""
    if isinstance(item, Const):
        return bool(abs(item.value) < 2**62)
    if item in t.loops.starts:
        return isinstance(first := t.loops.starts[item], Const) and fits_int64(t, first)
    op = t.definitions.get(item)
    if op is None or op.function is len:
        return op is not None
    return op.function is int and is_numpy_int(op.args[0].type)


def is_numpy_int(kind: Any) -> bool:
    return isinstance(kind, Scalar) and not kind.may_be_python and kind.dtype.kind == "i"


def require_int64(t: Tracer, item: Value) -> None:
    """Provide for an int that is too large for a column.

    NumPy raises when it is given an int that is too large, and the interpreter takes over.
    """
    assert isinstance(item.type, Scalar)
    if item.type.dtype.kind == "i" and int in item.type.classes and not fits_int64(t, item):
        traps.expect_exceptions(t, "a list that changes its length is given an int of any size")


def _taken(columns: Any, position: int, count: int) -> Any:
    """Stand for `take` in code that is traced."""


def _placed(columns: Any, position: int, count: int, item: Any) -> None:
    """Stand for `put`, likewise."""


@handles(_taken)
def _take(t: Tracer, record: Record, position: Value, count: Value) -> Abstract:
    return take(t, record, position, count)


@handles(_placed, moves=True)
def _put(t: Tracer, record: Record, position: Value, count: Value, item: Abstract) -> Abstract:
    put(t, record, position, count, item)
    return NONE


def expand_store(t: Tracer, op: Call) -> list[Value]:
    """Trace what a call of `store` or `overwrite` stands for, and return its results."""
    is_new, start = op.function is store, len(t.region.operations)
    is_array = isinstance(op.args[0].type, Array)
    state: Any = t.apply(_store_array if is_array else _store_number, Const(is_new), *op.args)
    if is_array:
        _note_last(t, operator.setitem, start)
    return list(state.items)


def expand_read(t: Tracer, op: Call) -> list[Value]:
    """Trace what a call of `read` stands for, in general."""
    index, first_key, _, *state = op.args
    start, ndim = len(t.region.operations), getattr(op.results[0].type, "ndim")  # noqa: B009
    position = t.compute(position_of_key, index, first_key, state[1])
    if isinstance(shape := state[2], Const):  # which all the arrays have
        array = t.compute(_block_at, position, state[0], lift(shape.value))
    else:
        array = t.compute(array_at, position, Const(ndim), *state)
    _note_last(t, np.ndarray.copy, start)
    for each in t.region.operations[start:]:
        each.derived |= op.derived and isinstance(each, Call)
    return [array]


def _note_last(t: Tracer, function: Any, start: int) -> None:
    """Note the operation that copies an array into a column or out of it; see `sharing`."""
    calls = [op for op in t.region.operations[start:] if isinstance(op, Call)]
    op = next(op for op in reversed(calls) if op.function is function)
    t.array_copies.append((op.args[0], op))


# What follows is traced, not run.


def has_no_items() -> None:
    raise IndexError("list index out of range")


def _blank_table(rows: int, width: int) -> Any:
    return np.zeros((rows, width), dtype=np.intp)


def _move(source: Any, target: Any, count: int) -> None:
    for k in range(count):
        _placed(target, k, count, _taken(source, k, count))


def _store_number(is_new: bool, item: Any, values: Any, count: int) -> tuple[Any]:
    if is_new:
        values = reserve(values, count, 1)
    values[count] = item
    return (values,)


def _store_array(
    is_new: bool, item: Any, values: Any, count: int, layout: Any, used: int
) -> tuple[Any, ...]:
    size = item.size
    values = reserve(values, used, size)
    if is_new:
        layout = reserve(layout, count, 1)
    end = used + size
    for k, number in enumerate((used, *item.shape)):
        layout[count, k] = number
    values[used:end] = item if item.ndim == 1 else np.ravel(item)
    return values, layout, end


def has_key(key: int, first_key: int, count: int) -> bool:
    return bool(first_key <= key < first_key + count)


def position_of_key(index: int, first_key: int | None, count: int) -> int:
    if first_key is None:
        return index
    if not has_key(index, first_key, count):
        raise KeyError(index)
    return int(index) - first_key


def _block_at(index: int, values: Any, shape: tuple[int, ...]) -> Any:
    start = index * size_of(shape)
    return np.reshape(values[start : start + size_of(shape)], shape).copy()


def array_at(index: int, ndim: int, values: Any, count: int, layout: Any) -> Any:
    start, *shape = [int(layout[:count][index, k]) for k in range(1 + ndim)]
    flat = values[start : start + size_of(shape)].copy()
    return flat if ndim == 1 else np.reshape(flat, tuple(shape))
