"""Lazy iterators as generators, which compiled code inlines. The interpreter runs the real ones."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Iterator
from typing import Any

from s2sad.rules.common import unsupported
from s2sad.rules.definitions import defines
from s2sad.rules.registry import Function


@defines(itertools.count)
def count(start: Any = 0, step: Any = 1) -> Iterator[Any]:
    while True:
        yield start
        start = start + step


@defines(itertools.repeat)
def repeat(object: Any, times: int | None = None) -> Iterator[Any]:
    if times is None:
        while True:
            yield object
    for _ in range(times):
        yield object


@defines(itertools.islice)
def islice(iterable: Iterable[Any], first: int | None, /, *rest: int | None) -> Iterator[Any]:
    start, stop, step = (first, *rest, None)[:3] if rest else (None, first, None)
    start, step = 0 if start is None else start, 1 if step is None else step
    if len(rest) > 2 or start < 0 or step < 1 or (stop is not None and stop < 0):
        raise ValueError("the bounds of islice must not be negative, and its step must be positive")
    return _sliced(iterable, start, None if stop is None else max(start, stop), step)


def _sliced(iterable: Iterable[Any], start: int, end: int | None, step: int) -> Iterator[Any]:
    if end is None or end > 0:
        k = 0
        for item in iterable:
            if (start == 0 or k >= start) and (step == 1 or (k - start) % step == 0):
                yield item
            k += 1  # noqa: SIM113  # enumerate would be one more generator
            if end is not None and k >= end:
                break


@defines(itertools.chain)
def chain(*iterables: Iterable[Any]) -> Iterator[Any]:
    for iterable in iterables:
        yield from iterable


@defines(itertools.chain.from_iterable)
def flattened(iterables: Iterable[Iterable[Any]], /) -> Iterator[Any]:
    for iterable in iterables:
        yield from iterable


@defines(filter)
def filtered(function: Function | None, iterable: Iterable[Any], /) -> Iterator[Any]:
    for item in iterable:
        if item if function is None else function(item):
            yield item


@defines(itertools.takewhile)
def takewhile(predicate: Function, iterable: Iterable[Any], /) -> Iterator[Any]:
    for item in iterable:
        if not predicate(item):
            break
        yield item


@defines(itertools.starmap)
def starmap(function: Function, iterable: Iterable[Any], /) -> Iterator[Any]:
    for args in iterable:
        yield function(*args)


@defines(itertools.pairwise)
def pairwise(iterable: Iterable[Any], /) -> Iterator[Any]:
    is_first, last = True, None
    for item in iterable:
        if not is_first:
            yield last, item
        is_first, last = False, item


@defines(itertools.accumulate)
def accumulate(
    iterable: Iterable[Any], func: Function | None = None, *, initial: Any = None
) -> Iterator[Any]:
    combine, total, is_first = operator.add if func is None else func, initial, initial is None
    if not is_first:
        yield total
    for item in iterable:
        total, is_first = item if is_first else combine(total, item), False
        yield total


def _pool(iterable: Iterable[Any]) -> Any:
    """Return the items as they are now."""
    return iterable if isinstance(iterable, range) else tuple(iterable)


@defines(itertools.product)
def product(*iterables: Iterable[Any], repeat: int = 1) -> Iterator[Any]:
    return _product(tuple([_pool(iterable) for iterable in iterables]) * repeat, ())


def _product(pools: tuple[Any, ...], prefix: tuple[Any, ...]) -> Iterator[Any]:
    if not pools:
        yield prefix
    else:
        for item in pools[0]:
            yield from _product(pools[1:], (*prefix, item))


@defines(itertools.combinations)
def combinations(iterable: Iterable[Any], r: int) -> Iterator[Any]:
    if not isinstance(iterable, range):
        pool = tuple(iterable)
        return (tuple([pool[k] for k in ks]) for ks in _increasing(0, len(pool), r, ()))
    if iterable.step != 1:
        unsupported("the combinations of a range with a step")
    return _increasing(iterable.start, iterable.stop, r, ())


def _increasing(start: int, stop: int, r: int, prefix: tuple[int, ...]) -> Iterator[Any]:
    if r == 0:
        yield prefix
    else:
        for k in range(start, stop):
            yield from _increasing(k + 1, stop, r - 1, (*prefix, k))


@defines(dict.fromkeys)
def fromkeys(keys: Any, value: Any = None, /) -> dict[Any, Any]:
    return {key: value for key in keys}  # noqa: C420
