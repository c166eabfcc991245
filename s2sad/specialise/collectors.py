"""What the guards run to turn a population (see `gathering`) into arrays, or to test it.

Each takes a real list, and runs none of the user's code. They work through `map` and its like, so
that an object costs some tens of nanoseconds.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from enum import Enum
from itertools import chain, compress, repeat
from operator import attrgetter, contains, eq, is_, itemgetter
from types import FunctionType
from typing import Any

import numpy as np

from s2sad.runtime import memory

Objects = Sequence[Any]
NONE, SOME, EVERY = "none", "some", "every"
_NAMED = (Enum, FunctionType, type, np.ufunc, type(len))  # each of these is a kind of its own
_SMALL = 16  # elements
_FORM = attrgetter("dtype", "ndim")


def kind_of(item: Any) -> Any:
    """Return what is equal for objects that the same code serves."""
    cls = type(item)
    if cls is np.ndarray:
        return cls, *_FORM(item)
    if cls is str:
        return cls, item
    return (cls, id(item), item) if issubclass(cls, _NAMED) else cls


def test_for(kind: Any) -> str:
    """Return an expression in `x` that tells a kind from the others, for a dump."""
    if not isinstance(kind, tuple):
        return f"type(x).__qualname__ == {kind.__qualname__!r}"
    if kind[0] is np.ndarray:
        return f"(type(x) is np.ndarray and (x.dtype, x.ndim) == ({str(kind[1])!r}, {kind[2]}))"
    if kind[0] is str:
        return f"(type(x) is str and x == {kind[1]!r})"
    attribute = "name" if issubclass(kind[0], Enum) else "__name__"
    return f"getattr(x, {attribute!r}, None) == {getattr(kind[2], attribute)!r}"


def _matching(objects: Objects, kind: Any) -> Any:
    if isinstance(kind, tuple):
        return map(eq, map(kind_of, objects), repeat(kind))
    return map(is_, map(type, objects), repeat(kind))


def are_all(objects: Objects, kind: Any) -> bool:
    if isinstance(kind, tuple) and kind[0] is np.ndarray:
        return are_all(objects, np.ndarray) and set(map(_FORM, objects)) <= {kind[1:]}
    return all(_matching(objects, kind))


def are_among(objects: Objects, kinds: list[Hashable]) -> bool:
    by_class = not any(isinstance(kind, tuple) for kind in kinds)
    return set(map(type if by_class else kind_of, objects)) <= set(kinds)


def are_text(objects: Objects) -> bool:
    return are_all(objects, str)


def has_few_kinds(objects: Objects, most: int) -> bool:
    return len(set(map(kind_of, objects))) <= most


def those(objects: Objects, kind: Hashable) -> list[Any]:
    return list(compress(objects, _matching(objects, kind)))


def ranks(objects: Objects, kind: Hashable) -> Any:
    """Return the position of each object among those of a kind; for the others, -1."""
    mask = np.fromiter(_matching(objects, kind), bool, len(objects))
    return np.where(mask, np.cumsum(mask) - 1, -1)


def is_shared(objects: Objects) -> bool:
    """Tell whether these are all one object, which is more than a number."""
    if not objects or isinstance(objects[0], int | float | complex | np.generic):
        return False
    return all(map(is_, objects, repeat(objects[0])))


def are_equal(objects: Objects) -> bool:
    """Tell whether the first object can stand for them all."""
    is_text = bool(objects) and type(objects[0]) is str
    return are_all(objects, kind_of(objects[0])) if is_text else is_shared(objects)


def common_length(objects: Objects) -> int | None:
    return lengths.pop() if len(lengths := set(map(len, objects))) == 1 else None


def common_keys(dicts: Objects) -> tuple[Any, ...] | None:
    if not set(map(type, chain.from_iterable(dicts))) <= {str}:
        return None
    return keys.pop() if len(keys := set(map(tuple, dicts))) == 1 else None


def _how_many(count: int, total: int) -> str:
    return NONE if count == 0 else EVERY if count == total else SOME


def have_key(dicts: Objects, key: Any) -> str:
    return _how_many(sum(map(contains, dicts, repeat(key))), len(dicts))


def have_slot(objects: Objects, slot: Any) -> str:
    try:
        return _how_many(len(list(map(slot.__get__, objects))), len(objects))
    except AttributeError:
        return SOME if any(has_slot(item, slot) for item in objects) else NONE


def has_slot(item: Any, slot: Any) -> bool:
    try:
        slot.__get__(item)
    except AttributeError:
        return False
    return True


def values(mapping: dict[Any, Any]) -> list[Any]:
    return list(mapping.values())


def positions(mapping: dict[Any, Any]) -> dict[Any, int]:
    return dict(zip(mapping, range(len(mapping))))


def are_plain_keys(keys: Objects) -> bool:
    classes = set(map(type, keys))
    if tuple in classes and not are_plain_keys(chained(those(keys, tuple))):
        return False
    return all(cls in (int, str, tuple) or issubclass(cls, np.integer) for cls in classes)


def namespaces(objects: Objects) -> list[Any]:
    return list(map(vars, objects))


def items(objects: Objects, key: Any, *default: Any) -> list[Any]:
    if default:
        return list(map(dict.get, objects, repeat(key), repeat(*default)))
    return list(map(itemgetter(key), objects))


def slots(objects: Objects, slot: Any, *default: Any) -> list[Any]:
    if default:
        return [slot.__get__(item) if has_slot(item, slot) else default[0] for item in objects]
    return list(map(slot.__get__, objects))


def numbered(objects: Objects, roster: dict[int, Any]) -> Any:
    """Add the objects to a roster, by their ids, and return the place of each in it."""
    roster.update(zip(identities := list(map(id, objects)), objects))
    places = dict(zip(roster, range(len(roster))))
    return np.fromiter(map(places.__getitem__, identities), np.intp, len(objects))


def chained(lists: Objects) -> list[Any]:
    return list(chain.from_iterable(lists))


def bounds(lists: Objects) -> Any:
    return np.cumsum(np.fromiter(chain([0], map(len, lists)), np.intp, len(lists) + 1))


def ids(objects: Objects) -> Any:
    return np.fromiter(map(id, objects), np.intp, len(objects))


def numbers(objects: Objects, dtype: np.dtype[Any]) -> Any:
    try:
        return np.fromiter(objects, dtype, len(objects))
    except OverflowError:
        return None


def flattened(arrays: Objects, dtype: np.dtype[Any]) -> Any:
    return np.concatenate(arrays, axis=None) if arrays else np.empty(0, dtype)


def small_shape(arrays: Objects) -> tuple[int, ...] | None:
    """Return the shape of arrays that all have the same, if it is worth compiling in."""
    shapes = set(map(attrgetter("shape"), arrays))
    return shapes.pop() if len(shapes) == 1 and arrays[0].size <= _SMALL else None


def layout(arrays: Objects, ndim: int) -> Any:
    """Return a row for each array: where it starts in `flattened`, and its shape."""
    table = np.zeros((len(arrays), 1 + ndim), np.intp)
    lengths = chain.from_iterable(map(attrgetter("shape"), arrays))
    table[:, 1:] = np.fromiter(lengths, np.intp, len(arrays) * ndim).reshape(-1, ndim)
    np.cumsum(table[:-1, 1:].prod(axis=1), out=table[1:, 0])
    return table


def are_disjoint(objects: Objects, others: Objects) -> bool:
    return set(map(id, objects)).isdisjoint(map(id, others))


def is_apart(arrays: Objects, other: Any) -> bool:
    """Tell whether none of the arrays shares memory with another one."""
    if other.base is None and all(map(is_, map(attrgetter("base"), arrays), repeat(None))):
        return are_disjoint([other], arrays)
    return not any(memory.overlap(array, other) for array in arrays)


def are_apart(objects: Objects, others: Objects) -> bool:
    """Tell whether objects are all different, and none of them is among the others."""
    return len(set(map(id, objects))) == len(objects) and are_disjoint(objects, others)


def have_own_memory(arrays: Objects, others: Objects) -> bool:
    """Tell whether arrays can be written without changing each other, or any of the others."""
    if not all(map(attrgetter("flags.writeable"), arrays)):
        return False
    if all(map(is_, map(attrgetter("base"), chain(arrays, others)), repeat(None))):
        return are_apart(arrays, others)
    spans = sorted(memory.bounds(array) for array in arrays if array.size)
    starts, ends = np.array(spans, np.uintp).reshape(-1, 2).T
    if (starts[1:] < ends[:-1]).any() or any(map(memory.overlaps_itself, arrays)):
        return False
    lows, highs = np.array([*map(memory.bounds, others)], np.uintp).reshape(-1, 2).T
    return bool((np.searchsorted(ends, lows, "right") >= np.searchsorted(starts, highs)).all())
