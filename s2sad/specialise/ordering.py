"""Sorting, heaps and searches, written in Python over lists of any length.

Like Python's own, they ask only `<` of the items, and keep equal ones in order. The heap makes the
same comparisons as `heapq`, so it has the same order whatever the items are.
"""

from __future__ import annotations

import bisect
import dataclasses
import heapq
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sad.analysis.effects import COMPARISONS, has_effects
from s2sad.ir.nodes import Const
from s2sad.rules.common import refuse
from s2sad.specialise import containers, data, series, traps
from s2sad.specialise.handlers import extends, handles
from s2sad.specialise.objects import has_method, lookup
from s2sad.specialise.records import is_series, needs_identity, place_of
from s2sad.specialise.values import (
    NONE,
    ZERO,
    Abstract,
    Partial,
    Record,
    Tuple,
    dtype_of,
    is_number,
    is_same,
)
from s2sad.support.generated import is_generated

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer

_EXTENDED = containers  # its handlers must be there first
_FALSE = Const(False)
_NO_DEFAULT = Const(type("NoDefault", (), {})())


@extends(operator.is_, operator.is_not, named=True)
def _identity(t: Tracer, function: Any, a: Abstract, b: Abstract) -> Abstract | None:
    if not (isinstance(a, Record) and isinstance(b, Record)) or a is b:
        return None
    if a.cls is not b.cls:
        return Const(function is operator.is_not)
    for record in a, b:
        if record.frozen and not place_of(t, record):
            needs_identity(t, record, "it asks whether two values are one object")
    (family, first), (other, second) = number_of(t, a), number_of(t, b)
    if family is not other:
        return Const(function is operator.is_not)
    return t.apply(operator.eq if function is operator.is_ else operator.ne, first, second)


def number_of(t: Tracer, record: Record) -> tuple[object, Abstract]:
    """Return a family and a number in it, which are equal only for one object."""
    if (source := record.source) is not None:
        return id, data.identity(t.inputs, source)
    place = place_of(t, record)
    return place[0].identity(t, place[1]) if place else (record, ZERO)


@extends(*COMPARISONS, named=True)
def _compare(t: Tracer, function: Any, a: Abstract, b: Abstract) -> Abstract | None:
    """Compare tuples part by part, and so dataclasses; and other instances by identity."""
    if not (isinstance(a, Record | Tuple) and isinstance(b, Record | Tuple)):
        return None
    name = f"__{function.__name__}__"
    if isinstance(a, Tuple) and isinstance(b, Tuple):
        is_plain = all(lookup(x.cls, name) is vars(tuple)[name] for x in (a, b))
        is_equality = function in (operator.eq, operator.ne)
        if is_plain and not (is_equality and all(map(_is_integer, (*a.items, *b.items)))):
            return t.apply(_in_order, Const(function), a, b, ZERO)
        return None
    if not (isinstance(a, Record) and isinstance(b, Record)):
        return None
    if function is operator.ne and all(lookup(x.cls, name) is object.__ne__ for x in (a, b)):
        return t.apply(operator.not_, t.apply(operator.eq, a, b))
    if function is operator.eq and all(lookup(x.cls, name) is object.__eq__ for x in (a, b)):
        return t.apply(operator.is_, a, b)
    if a.cls is b.cls and has_method(a, name) and dataclasses.is_dataclass(a.cls):
        if is_generated(method := lookup(a.cls, name)):
            author = next(base for base in a.cls.__mro__ if name in vars(base))
            t.inputs.require(f"{t.inputs.name(a.cls)}.{name} is {t.inputs.name(method)}")
            names = [Const(f.name) for f in dataclasses.fields(author) if f.compare]
            rows = (Tuple(tuple(t.apply(getattr, x, each) for each in names)) for x in (a, b))
            return t.apply(function, *rows)
    return None


def _is_integer(value: Abstract) -> bool:
    return (dtype := dtype_of(value)) is not None and dtype.kind in "iu"


@extends(operator.itemgetter, operator.attrgetter, named=True)
def _getter(t: Tracer, cls: Any, *keys: Abstract) -> Abstract | None:
    fetch = _item if cls is operator.itemgetter else _attribute
    return Partial(t.inputs.fixed(_fetched), (t.inputs.fixed(fetch), Tuple(keys))) if keys else None


@extends(min, max, named=True)
def _extreme(
    t: Tracer, pick: Any, *args: Abstract, key: Abstract = NONE, default: Abstract = _NO_DEFAULT
) -> Abstract | None:
    is_plain = is_same(key, NONE) and default is _NO_DEFAULT
    if not args or (len(args) > 1 and default is not _NO_DEFAULT):
        return None
    if is_plain and (len(args) == 1 or all(map(is_number, args))):
        return None
    is_better = Const(operator.lt if pick is min else operator.gt)
    items = args[0] if len(args) == 1 else Tuple(args)
    return t.apply(_best, items, key, is_better, Const(default is not _NO_DEFAULT), default)


def is_to_be_read(t: Tracer) -> bool:
    """Tell a trace for a dump or for passes, where one of Python's algorithms would be clutter."""
    return t.loops.has_interpreter and not t.exits.is_allowed


@extends(sorted)
def _sorted(
    t: Tracer, iterable: Abstract, /, *, key: Abstract = NONE, reverse: Abstract = _FALSE
) -> Abstract:
    if is_to_be_read(t):
        t.give_up("it sorts a list")
    items = t.apply(list, iterable)
    assert isinstance(items, Record)
    keys = items if is_same(key, NONE) else t.apply(_keys, items, key)
    assert isinstance(keys, Record)
    for record in keys, items:
        series.require(t, record, "it sorts a list")
    restore, start, heap = t.checkpoint(), len(t.region.operations), dict(t.heap)
    t.apply(_compares_two, keys)
    if t.has_changed_since(heap) or any(map(_acts, t.region.operations[start:])):
        t.give_up("it sorts by a comparison that has effects")
    restore()
    return t.apply(_picked, items, t.apply(_sorting_order, keys, reverse))


def _acts(op: Any) -> bool:
    """Tell whether an operation has any effect but that of raising."""
    if op.regions:
        return any(_acts(inner) for region in op.regions for inner in region.operations)
    return has_effects(op) and getattr(op.function, "__name__", "") != "throw"


@extends(list.sort)
def _sort(t: Tracer, items: Abstract, /, **options: Abstract) -> Abstract:
    return t.apply(_overwrite, items, t.apply(sorted, items, **options))


def _is_unordered(a: Any, b: Any) -> bool:
    """Stand for the test of whether a NaN has decided that `b` is not less than `a`."""
    raise NotImplementedError


@handles(_is_unordered)
def _unordered(t: Tracer, a: Abstract, b: Abstract) -> Abstract:
    if isinstance(a, Tuple) and isinstance(b, Tuple):
        tests = [t.apply(_is_unordered, *pair) for pair in zip(a.items, b.items)]
        return t.reduce(operator.or_, tests, _FALSE)
    return t.apply(_has_nan, a, b) if is_number(a) and is_number(b) else _FALSE


def _cannot_sort() -> None:
    """Stand for leaving the piece, since Python's order of such items depends on its algorithm."""


@handles(_cannot_sort)
def _leave(t: Tracer) -> Abstract:
    if t.exits.is_allowed:
        traps.leave(t, "it sorts by a key that is NaN")
    return t.apply(_refuse_nan)


def _on_a_heap(t: Tracer, function: Any, heap: Abstract, *args: Abstract) -> Abstract | None:
    if not (isinstance(heap, Record) and heap.cls is list):
        return None
    if is_to_be_read(t):
        t.give_up("it keeps a heap")
    containers.note_change(t, heap)
    series.require(t, heap, "it keeps a heap")
    return t.apply(_HEAP[function], heap, *args)


@extends(
    bisect.bisect_left, bisect.bisect_right, bisect.insort_left, bisect.insort_right, named=True
)
def _search(
    t: Tracer,
    function: Any,
    a: Abstract,
    x: Abstract,
    lo: Abstract = ZERO,
    hi: Abstract = NONE,
    *,
    key: Abstract = NONE,
) -> Abstract:
    is_right, inserts = function.__name__.endswith("right"), function.__name__.startswith("insort")
    wanted = t.call(key, [x], {}) if inserts and not is_same(key, NONE) else x
    if isinstance(a, Record | Tuple) and not is_series(t, a) and not inserts:
        if not (isinstance(a, Record) and a.source is not None):
            a = t.apply(list, a)
            assert isinstance(a, Record)
            series.require(t, a, "it searches a list")
    place = t.apply(_bisect, a, wanted, lo, hi, key, Const(is_right))
    return t.call(t.apply(getattr, a, Const("insert")), [place, x], {}) if inserts else place


# What follows is traced, not run.


def _in_order(compare: Any, a: tuple[Any, ...], b: tuple[Any, ...], k: int) -> Any:
    if k == len(a) or k == len(b):
        return compare(len(a), len(b))
    if containers._matches(a[k], b[k]):
        return _in_order(compare, a, b, k + 1)
    if compare is operator.eq or compare is operator.ne:
        return compare is operator.ne
    return bool(compare(a[k], b[k]))


def _item(owner: Any, key: Any) -> Any:
    return owner[key]


def _attribute(owner: Any, path: str) -> Any:
    for name in path.split("."):
        owner = getattr(owner, name)
    return owner


def _fetched(fetch: Any, keys: tuple[Any, ...], owner: Any) -> Any:
    return fetch(owner, keys[0]) if len(keys) == 1 else tuple([fetch(owner, key) for key in keys])


def _best(items: Any, key: Any, is_better: Any, has_default: bool, default: Any) -> Any:
    found = None
    for item in items:
        score = item if key is None else key(item)
        if found is None or is_better(score, found[0]):
            found = score, item
    if found is not None:
        return found[1]
    if not has_default:
        raise ValueError("the iterable is empty")
    return default


def _keys(items: list[Any], key: Any) -> list[Any]:
    return [key(item) for item in items]


def _compares_two(keys: list[Any]) -> Any:
    return len(keys) > 1 and keys[len(keys) - 1] < keys[len(keys) - 2]


def _has_nan(a: Any, b: Any) -> bool:
    return bool(a != a or b != b)


def _refuse_nan() -> None:
    refuse(
        "cannot differentiate through this sort",
        "One of its keys is NaN, so the order depends on the details of Python's algorithm.",
        "Leave such items out before sorting.",
    )


def _sorting_order(keys: list[Any], reverse: bool) -> Any:
    """Merge runs of doubling width, from the first half of `order` to the second and back."""
    size = len(keys)
    order = np.arange(2 * size)
    source, width = 0, 1
    while width < size:
        target = size - source
        for low in range(0, size, 2 * width):
            left, middle, high = low, min(low + width, size), min(low + 2 * width, size)
            right = middle
            for k in range(low, high):
                takes_right = left == middle
                if left < middle and right < high:
                    a, b = order[source + right], order[source + left]
                    first, second = keys[b if reverse else a], keys[a if reverse else b]
                    if _is_unordered(first, second):
                        _cannot_sort()
                    takes_right = bool(first < second)
                order[target + k] = order[source + (right if takes_right else left)]
                left, right = left + (not takes_right), right + takes_right
        source, width = target, 2 * width
    return order[source : source + size]


def _picked(items: list[Any], order: Any) -> list[Any]:
    return [items[k] for k in order]


def _overwrite(items: list[Any], others: list[Any]) -> None:
    for k in range(len(others)):
        items[k] = others[k]


def _bisect(items: Any, x: Any, low: int, high: int | None, key: Any, is_right: bool) -> int:
    if low < 0:
        raise ValueError("lo must be non-negative")
    low, high = int(low), len(items) if high is None else int(high)
    while low < high:
        middle = (low + high) // 2
        item = items[middle] if key is None else key(items[middle])
        if (not x < item) if is_right else item < x:
            low = middle + 1
        else:
            high = middle
    return low


def _rise(heap: list[Any], top: int, place: int, item: Any) -> None:
    """Put an item in the hole at `place`, or as far above it as it belongs."""
    while place > top:
        parent = heap[(place - 1) // 2]
        if not item < parent:
            break
        heap[place] = parent
        place = (place - 1) // 2
    heap[place] = item


def _sink(heap: list[Any], top: int, item: Any) -> None:
    """Move the hole at `top` down along the smaller children, and let an item rise from there."""
    size, place = len(heap), top
    while (child := 2 * place + 1) < size:
        if child + 1 < size and not heap[child] < heap[child + 1]:
            child += 1
        heap[place] = heap[child]
        place = child
    _rise(heap, top, place, item)


def _push(heap: list[Any], item: Any) -> None:
    heap.append(item)
    _rise(heap, 0, len(heap) - 1, item)


def _pop(heap: list[Any]) -> Any:
    last = heap.pop()
    return _replace(heap, last) if heap else last


def _replace(heap: list[Any], item: Any) -> Any:
    least = heap[0]
    _sink(heap, 0, item)
    return least


def _push_and_pop(heap: list[Any], item: Any) -> Any:
    return _replace(heap, item) if heap and heap[0] < item else item


def _heapify(heap: list[Any]) -> None:
    for top in reversed(range(len(heap) // 2)):
        _sink(heap, top, heap[top])


_HEAP: dict[Any, Any] = {
    heapq.heappush: _push,
    heapq.heappop: _pop,
    heapq.heapreplace: _replace,
    heapq.heappushpop: _push_and_pop,
    heapq.heapify: _heapify,
}
extends(*_HEAP, named=True)(_on_a_heap)
