"""The methods of lists and deques whose length only the run knows.

Each is written in Python, over the few things that a series does itself: reading and setting an
item, appending one, and dropping items from either end.
"""

from __future__ import annotations

import operator
from collections import deque
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sad.analysis.effects import BINARY
from s2sad.ir import language
from s2sad.ir.nodes import Const, Value
from s2sad.ir.types import Array, python_class, scalar
from s2sad.specialise import intrinsics, jumps, lookups, mappings, operators, pulling, series
from s2sad.specialise.handlers import extends, handles
from s2sad.specialise.iteration import MOST_UNROLLED
from s2sad.specialise.records import (
    VARIES,
    constant_of,
    field_of,
    is_list,
    is_series,
    set_fields,
)
from s2sad.specialise.text import throw_new
from s2sad.specialise.traced import as_list, extend
from s2sad.specialise.values import (
    NONE,
    Abstract,
    Items,
    Partial,
    Record,
    Tuple,
    is_array,
    is_integer,
    is_same,
)

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer

_EXTENDED = intrinsics, lookups, mappings, pulling  # their handlers must be there first
_NOTHING = Tuple(())


def is_sequence(t: Tracer, value: Abstract) -> bool:
    """Tell whether this is a series other than a dict."""
    return isinstance(value, Record) and value.cls is not dict and is_series(t, value)


def is_long(t: Tracer, value: Abstract) -> bool:
    """Tell whether the items of an iterable cannot be had one by one while tracing."""
    if isinstance(value, Tuple) and value.cls is range:
        known = constant_of(t, value)
        return known is VARIES or len(known) > MOST_UNROLLED
    if isinstance(value, Items):
        return value.bound is None
    return is_series(t, value) or (isinstance(value, Value) and isinstance(value.type, Array))


def _keep(items: Any, start: int, stop: int) -> None:
    """Stand for dropping all but `items[start:stop]`. A negative `start` takes back room."""


def _dropped(items: Any) -> int:
    """Stand for the number of positions that are free in front of the items."""
    raise NotImplementedError


def _matches(a: Any, b: Any) -> bool:
    """Stand for the test by which a list is searched."""
    raise NotImplementedError


@handles(_keep)
def _keep_items(t: Tracer, record: Record, start: Value, stop: Abstract) -> Abstract:
    first, bounds = series.first_of(t, record), {}
    if not (isinstance(start, Const) and start.value == 0):
        bounds["first"] = t.apply(operator.add, first, start)
    if not (isinstance(stop, Const) and stop.value is None):
        bounds["count"] = t.apply(operator.add, first, stop)
    series.set_bounds(t, record, **bounds)
    return NONE


@handles(_dropped)
def _dropped_count(t: Tracer, record: Record) -> Abstract:
    return Const(0) if series.is_in_table(t, record) else series.first_of(t, record)


@handles(_matches)
def _match(t: Tracer, a: Abstract, b: Abstract) -> Abstract:
    if isinstance(a, Record) and isinstance(b, Record):
        return t.apply(_is_or_equals, a, b)
    return t.apply(bool, t.apply(operator.eq, a, b))


@handles(deque)
def _new_deque(t: Tracer, iterable: Abstract = _NOTHING, maxlen: Abstract = NONE) -> Abstract:
    record = t.new_record(deque, {})
    series.start(t, record)
    set_fields(t, record, t.heap[record] | {"maxlen": t.apply(_checked_limit, maxlen)})
    t.apply(extend, record, iterable)
    return record


@extends(getattr)
def _deque_attribute(t: Tracer, owner: Abstract, name: Abstract) -> Abstract | None:
    if not (isinstance(owner, Record) and owner.cls is deque and isinstance(name, Const)):
        return None
    if name.value == "maxlen":
        return field_of(t, owner, "maxlen")
    method = getattr(deque, name.value, None)
    return Partial(Const(method), (owner,)) if method in _METHODS else None


@extends(list, named=True)
def _collect(t: Tracer, cls: type, iterable: Abstract) -> Abstract | None:
    if not (t.loops.makes_arrays and is_long(t, iterable)):
        return None
    return t.apply(as_list, iterable)


@extends(np.ndarray.tolist)
def _to_list(t: Tracer, array: Abstract) -> Abstract | None:
    kind = array.type if isinstance(array, Value) else None
    if not (isinstance(kind, Array) and kind.ndim and t.loops.makes_arrays):
        return None
    t.loops.has_speculated = True
    if kind.ndim > 1:
        return t.apply(_rows_to_lists, array)
    cls = python_class(kind.dtype)
    if not np.can_cast(kind.dtype, cls):
        return None
    return series.of_numbers(t, t.compute(np.ndarray.astype, array, Const(cls)), scalar(cls))


@extends(operator.add)
def _join(t: Tracer, a: Abstract, b: Abstract) -> Abstract | None:
    if is_list(a) and is_list(b) and (is_series(t, a) or is_series(t, b)):
        return t.apply(_joined, a, b)
    return None


@extends(operator.mul)
def _repeat(t: Tracer, a: Abstract, b: Abstract) -> Abstract | None:
    items, times = (a, b) if is_list(a) else (b, a)
    if not (is_list(items) and is_integer(times) and t.loops.makes_arrays):
        return None
    source = t.inputs.leaves.get(times) if isinstance(times, Value) else None
    count = source.example if source else constant_of(t, times)
    if count is not VARIES and not is_series(t, items) and count <= operators.MOST_REPEATED:
        return None
    t.loops.has_speculated = True
    return t.apply(_repeated, items, times)


@extends(*BINARY, named=True)
def _with_array(t: Tracer, function: Any, a: Abstract, b: Abstract) -> Abstract | None:
    """Trace an operator on an array and a series, which NumPy takes for an array too."""
    if (is_array(a) and is_sequence(t, b)) or (is_array(b) and is_sequence(t, a)):
        return t.apply(function, t.apply(np.asarray, a), t.apply(np.asarray, b))
    return None


@extends(operator.add)
def _join_tuples(t: Tracer, a: Abstract, b: Abstract) -> Abstract | None:
    are_tuples = all(getattr(each, "cls", None) is tuple for each in (a, b))
    if are_tuples and (isinstance(a, Record) or isinstance(b, Record)):
        return t.apply(tuple, t.apply(_joined, a, b))
    return None


@extends(operator.iadd)
def _add_in_place(t: Tracer, a: Abstract, b: Abstract) -> Abstract | None:
    if isinstance(a, Record) and a.cls in (list, deque) and is_array(b):
        return t.apply(operator.add, a, b)  # Python asks the array before it extends
    if not (isinstance(a, Record) and a.cls is deque):
        return None
    t.apply(deque.extend, a, b)
    return a


@extends(operator.contains)
def _contains(t: Tracer, container: Abstract, item: Abstract) -> Abstract | None:
    return t.apply(_has, container, item) if is_sequence(t, container) else None


@extends(operator.setitem)
def _set_item(t: Tracer, target: Abstract, index: Abstract, item: Abstract) -> Abstract | None:
    note_change(t, target)
    if isinstance(target, Record) and target.cls is deque and is_integer(index):
        series.set_at(t, target, index, item)
        return NONE
    return t.apply(_assign_all, target, item) if is_list(target) and _is_all(t, index) else None


def _is_all(t: Tracer, index: Abstract) -> bool:
    return isinstance(index, Tuple) and constant_of(t, index) == slice(None)


@extends(operator.delitem)
def _delete(t: Tracer, target: Abstract, index: Abstract) -> Abstract | None:
    if not (isinstance(target, Record) and target.cls in (list, deque)):
        return None
    note_change(t, target)
    if is_integer(index):
        t.apply(_pop if target.cls is deque else list.pop, target, index)
        return NONE
    if isinstance(index, Tuple) and index.cls is slice and constant_of(t, index.items[2]) is None:
        series.require(t, target, "it deletes a slice of a list")
        return t.apply(_delete_slice, target, index)
    return None


@extends(language.unpack)
def _unpack(t: Tracer, value: Abstract, count: Const, star: Const = NONE) -> Abstract | None:
    if not is_sequence(t, value) or star.value is not None:
        return None
    t.apply(_require_length, value, count)
    return Tuple(tuple(t.apply(operator.getitem, value, Const(k)) for k in range(count.value)))


def note_change(t: Tracer, target: Abstract) -> None:
    """Have the next trace read a list from outside in a way that lets it be changed."""
    if isinstance(target, Record) and target.cls is list and target.source is not None:
        if not series.is_in_table(t, target) and t.exits.is_allowed:
            if t.inputs.is_constant(target.source) or (t.loop_depth and not t.inputs.is_whole):
                t.loops.wanted.add(id(target.source.example))
        if not series.is_in_table(t, target):
            t.give_up(f"{target.source.text}, a list from outside, is changed")


@extends(list.append)
def _append(t: Tracer, target: Abstract, item: Abstract) -> None:
    note_change(t, target)


@extends(getattr, setattr, operator.getitem, operator.setitem, len, named=True)
def _on_none(t: Tracer, function: Any, owner: Abstract, *args: Abstract) -> None:
    """Trace a use of None as the exception that it raises.

    A reference that may be None is used only where it is not, so this path need not compile.
    """
    if is_same(owner, NONE) and t.facts and not jumps.can_raise(t):
        name = getattr(args[0], "value", None) if function in (getattr, setattr) else None
        if isinstance(name, str) and not hasattr(None, name):
            throw_new(t, AttributeError, f"'NoneType' object has no attribute {name!r}")
        if function not in (getattr, setattr):
            throw_new(t, TypeError, "'NoneType' object has no items")


def _method(t: Tracer, method: Any, target: Abstract, *args: Abstract) -> Abstract | None:
    """Trace a method of a list or a deque.

    A short list is left to the handler that moves its items while tracing, if that can.
    """
    if not isinstance(target, Record):
        return None
    if method not in _READING:
        note_change(t, target)
    if not is_series(t, target):
        if method is list.extend:
            needs_columns = len(args) == 1 and is_long(t, args[0])
        elif method in (list.insert, list.pop):
            needs_columns = bool(args) and constant_of(t, args[0], pin=True) is VARIES
        else:
            needs_columns = method in (list.remove, list.clear, list.index, list.count)
        if not needs_columns or (method is list.extend and not t.loops.makes_arrays):
            return None
        if method is list.clear:
            set_fields(t, target, {})
            return NONE
        if method not in (list.index, list.count, list.extend):
            series.require(t, target, "an index into a list is not known until the code runs")
    if method is list.pop and len(args) == 1 and constant_of(t, args[0]) == 0:
        return t.apply(_pop_left, target)
    if method is list.extend and args and args[0] is target:
        args = (t.apply(as_list, target),)
    return t.apply(_METHODS[method], target, *args)


# What follows is traced, not run.


def _checked_limit(maxlen: int | None) -> int | None:
    if maxlen is not None and maxlen < 0:
        raise ValueError("maxlen must be non-negative")
    return None if maxlen is None else operator.index(maxlen)


def _is_or_equals(a: Any, b: Any) -> bool:
    return a is b or bool(a == b)


def _require_length(items: list[Any], count: int) -> None:
    if len(items) != count:
        raise ValueError("wrong number of values to unpack")


def _rows_to_lists(array: Any) -> list[Any]:
    return [row.tolist() for row in array]


def _joined(a: list[Any], b: list[Any]) -> list[Any]:
    both = as_list(a)
    extend(both, b)
    return both


def _repeated(items: list[Any], times: int) -> list[Any]:
    return [item for _ in range(times) for item in items]


def _assign_all(target: list[Any], iterable: Any) -> None:
    items = list(iterable)
    target.clear()
    target.extend(items)


def _clear(items: Any) -> None:
    _keep(items, 0, 0)


def _pop(items: Any, index: int | None = None) -> Any:
    size = len(items)
    if size == 0:
        raise IndexError("pop from an empty sequence")
    item = items[-1 if index is None else index]
    if index is not None:
        for k in range(index % size, size - 1):
            items[k] = items[k + 1]
    _keep(items, 0, size - 1)
    return item


def _pop_left(items: Any) -> Any:
    if len(items) == 0:
        raise IndexError("pop from an empty sequence")
    item = items[0]
    _keep(items, 1, None)  # type: ignore[arg-type]
    return item


def _clipped(bound: int | None, default: int, size: int) -> int:
    return default if bound is None else int(min(max(bound + size * (bound < 0), 0), size))


def _delete_slice(items: Any, part: slice) -> None:
    size = len(items)
    start = _clipped(part.start, 0, size)
    gap = max(_clipped(part.stop, size, size) - start, 0)
    for k in range(start, size - gap):
        items[k] = items[k + gap]
    _keep(items, 0, size - gap)


def _insert(items: Any, index: int, item: Any) -> None:
    size = len(items)
    place = _clipped(index, 0, size)
    list.append(items, item)
    for k in range(size, place, -1):
        items[k] = items[k - 1]
    items[place] = item


def _reverse(items: Any) -> None:
    size = len(items)
    for k in range(size // 2):
        items[k], items[size - 1 - k] = items[size - 1 - k], items[k]


def _find(items: Any, wanted: Any) -> int:
    for k, item in enumerate(items):
        if _matches(item, wanted):
            return k
    return -1


def _has(items: Any, wanted: Any) -> bool:
    return _find(items, wanted) >= 0


def _index(items: Any, wanted: Any) -> int:
    if (k := _find(items, wanted)) < 0:
        raise ValueError("the item is not in the sequence")
    return k


def _count(items: Any, wanted: Any) -> int:
    total = 0
    for item in items:
        total += _matches(item, wanted)
    return total


def _remove(items: Any, wanted: Any) -> None:
    _pop(items, _index(items, wanted))


def _append_right(items: Any, item: Any) -> None:
    list.append(items, item)
    if items.maxlen is not None:
        _keep(items, max(len(items) - items.maxlen, 0), None)  # type: ignore[arg-type]


def _append_left(items: Any, item: Any) -> None:
    if _dropped(items) > 0:
        _keep(items, -1, None)  # type: ignore[arg-type]
    else:  # move the items back by their own number, so that this is seldom needed
        size = len(items)
        list.append(items, item)
        list.append(items, item)
        for k in range(size):
            list.append(items, items[k])
        _keep(items, size + 1, None)  # type: ignore[arg-type]
    items[0] = item
    if items.maxlen is not None:
        _keep(items, 0, min(len(items), items.maxlen))


def _extend_left(items: Any, iterable: Any) -> None:
    for item in iterable:
        _append_left(items, item)


def _rotate(items: Any, steps: int = 1) -> None:
    size = len(items)
    for _ in range(-steps % size if size else 0):
        list.append(items, _pop_left(items))


def _copy_deque(items: Any) -> Any:
    return deque(items, items.maxlen)


_READING = list.index, list.count, list.copy
_SHARED = {"extend": extend, "clear": _clear, "pop": _pop, "reverse": _reverse}
_SHARED |= {"index": _index, "count": _count, "remove": _remove}
_METHODS: dict[Any, Any] = {
    **{getattr(cls, name): model for name, model in _SHARED.items() for cls in (list, deque)},
    list.insert: _insert,
    list.copy: as_list,
    deque.append: _append_right,
    deque.appendleft: _append_left,
    deque.extendleft: _extend_left,
    deque.popleft: _pop_left,
    deque.rotate: _rotate,
    deque.copy: _copy_deque,
}
extends(*_METHODS, named=True)(_method)
