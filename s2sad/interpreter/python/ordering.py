"""Sorting, heaps and searches. Comparisons that are written in Python are interpreted.

A comparison has no derivative, but it may keep what it computes, as a cached property does.
"""

from __future__ import annotations

import bisect
import functools
import heapq
import operator
from collections.abc import Iterator
from typing import Any

from s2sad.interpreter.handlers import Args, Keywords, call_as_is, handles, handles_instances
from s2sad.interpreter.python.iteration import iterate
from s2sad.interpreter.python.proxies import call_shielded, is_inert, proxy_of, shielded, unwrapped
from s2sad.interpreter.recording import Recording
from s2sad.ir.types import NUMBERS


def holds(run: Recording, op: Any, a: Any, b: Any) -> bool:
    return bool(run.call(bool, run.call(op, a, b)))


def compare_sequences(run: Recording, op: Any, a: Any, b: Any) -> Any:
    for x, y in zip(a, b):
        if x is not y and not holds(run, operator.eq, x, y):
            return op is operator.ne if op in (operator.eq, operator.ne) else run.call(op, x, y)
    return op(len(a), len(b))


def matches(run: Recording, items: Any, wanted: Any) -> Iterator[bool]:
    return (item is wanted or holds(run, operator.eq, item, wanted) for item in iterate(run, items))


def search(run: Recording, method: Any, args: Args, keywords: Keywords) -> Any:
    """Serve `index`, `count` and `remove` of a sequence."""
    if len(args) > 2 and method.__name__ == "index":
        return call_shielded(run, list.index, (list(args[0]), *args[1:]), keywords)
    if len(args) != 2 or (is_inert(args) and not run.reaches_active(args[1])):
        return method(*args, **keywords)
    if method.__name__ == "count":
        return sum(matches(run, *args))
    for index, is_match in enumerate(matches(run, *args)):
        if is_match:
            return index if method.__name__ == "index" else operator.delitem(args[0], index)
    raise ValueError(f"{args[1]!r} is not in {type(args[0]).__name__}")


def _ordered(run: Recording, key: Any) -> Any:
    return key if type(key) in NUMBERS or is_inert(key) else proxy_of(run, key)


def with_sort_key(run: Recording, keywords: Keywords) -> Keywords:
    function = keywords.get("key")

    def key(item: Any) -> Any:
        item = unwrapped(item)
        return _ordered(run, item if function is None else run.call(function, item))

    return keywords | {"key": key}


@handles(sorted, min, max)
def _by_order(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    items = [iterate(run, *args)] if len(args) == 1 else args
    return callee(*items, **with_sort_key(run, keywords))


@handles(heapq.nsmallest, heapq.nlargest)
def _first_few(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    def first_few(n: int, iterable: Any, key: Any = None) -> Any:
        return callee(n, iterate(run, iterable), **with_sort_key(run, {"key": key}))

    return first_few(*args, **keywords)


@handles(bisect.bisect_left, bisect.bisect_right, bisect.insort_left, bisect.insort_right)
def _bisect(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    if args and not isinstance(args[0], list | tuple):
        args = (shielded(run, args[0]), *args[1:])
    if callee.__name__.startswith("bisect") and len(args) > 1:
        args = (args[0], _ordered(run, args[1]), *args[2:])
    return callee(*args, **with_sort_key(run, keywords))


@handles(functools.cmp_to_key)
def _comparison_to_key(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    return callee(functools.partial(run.call, *args, *keywords.values()))


handles_instances(type(functools.cmp_to_key(operator.sub)))(call_as_is)


@handles(heapq.heappush, heapq.heappop, heapq.heapify, heapq.heapreplace, heapq.heappushpop)
def _heap(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    heap, *items = args
    if not isinstance(heap, list) or is_inert([*heap[:1], *heap[-1:], *items]):
        return callee(*args, **keywords)
    return run.call(_HEAP_DEFINITIONS[callee], *args)


# The standard library keeps the two halves of these in Python, so the order of ties is its own.
_sift_down, _sift_up = vars(heapq)["_siftdown"], vars(heapq)["_siftup"]


def _push(heap: list[Any], item: Any) -> None:
    heap.append(item)
    _sift_down(heap, 0, len(heap) - 1)


def _replace(heap: list[Any], item: Any) -> Any:
    smallest, heap[0] = heap[0], item
    _sift_up(heap, 0)
    return smallest


def _pop(heap: list[Any]) -> Any:
    last = heap.pop()
    return _replace(heap, last) if heap else last


def _push_and_pop(heap: list[Any], item: Any) -> Any:
    return _replace(heap, item) if heap and heap[0] < item else item


def _heapify(heap: list[Any]) -> None:
    for index in reversed(range(len(heap) // 2)):
        _sift_up(heap, index)


_HEAP_DEFINITIONS: dict[Any, Any] = {
    heapq.heappush: _push,
    heapq.heappop: _pop,
    heapq.heapreplace: _replace,
    heapq.heappushpop: _push_and_pop,
    heapq.heapify: _heapify,
}
