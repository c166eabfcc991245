"""What a call can reach, as it was before the call, so that every change can be found."""

from __future__ import annotations

import builtins
import gc
import inspect
import numbers
import operator
import types
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import date, time, timedelta
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np

from s2sad.runtime.reach import reachable
from s2sad.runtime.structure import (
    HEAP_TYPE,
    children,
    is_container,
    is_instance,
    is_leaf,
    store,
    tuple_like,
)

_LARGEST_INDEX = 2**23  # a larger integer may be the bits of a float, even of a single one
_TRANSPARENT = frozenset({"collections", "types", "functools"})
_BUILT_IN = {x for module in (builtins, types) for x in vars(module).values() if type(x) is type}
_HAS_GC = 1 << 14
_IMMUTABLE = np.generic | np.dtype | np.ufunc | float | complex
_QUANTITIES = numbers.Number, date, time, timedelta


class Hidden(tuple[Any, ...]):
    """The note on a compiled object that may keep an active value where Python cannot see it."""


def hides_state(value: Any) -> bool:
    """Tell whether an object is of a compiled class, whose fields Python cannot see."""
    if isinstance(value, np.ndarray | type | ModuleType | _IMMUTABLE) or inspect.isroutine(value):
        return False
    return any(
        (not base.__flags__ & HEAP_TYPE or type(vars(base).get("__new__")) is BuiltinFunctionType)
        and not _is_transparent(base)
        for base in type(value).__mro__
    )


def _is_transparent(cls: type) -> bool:
    """Tell whether the garbage collector sees all that the instances of a compiled class hold.

    An extension's class that names no module, as `SuperLU`, passes for one of `builtins`.
    """
    if cls.__module__ != "builtins":
        return cls.__module__ in _TRANSPARENT
    is_traversed = cls.__flags__ & _HAS_GC and not cls.__flags__ & HEAP_TYPE
    return bool(is_traversed) or cls in _BUILT_IN


def _contents(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        array = np.asarray(value)
        return array.ravel().tolist() if array.dtype.hasobject else array.tobytes()
    if type(value) is FunctionType:
        return [*map(value.__globals__.get, value.__code__.co_names)]
    return bytes(value) if type(value) is bytearray else gc.get_referents(value)


def _is_same(old: Any, new: Any) -> bool:
    if type(old) is bytes:
        return bool(old == new)
    return len(old) == len(new) and all(map(operator.is_, old, new))


class Footprint:
    """The objects that some roots reach, each with its contents."""

    def __init__(self, roots: list[Any]) -> None:
        self._roots = roots
        self._before = {id(value): (value, _contents(value)) for value in reachable(roots)}
        self.leaves = [*filter(is_leaf, self.objects())]
        self._arrays = [leaf for leaf in self.leaves if isinstance(leaf, np.ndarray)]
        self.writable = [array for array in self._arrays if _can_lock(array)]
        self.largest_index = max([_LARGEST_INDEX, *(array.size for array in self._arrays)])

    def objects(self) -> list[Any]:
        return [value for value, _ in self._before.values()]

    def had(self, value: Any) -> bool:
        return id(value) in self._before

    @contextmanager
    def read_only(self) -> Iterator[None]:
        """Keep a call from writing floats. A write of the same bits could not be found later."""
        for array in self.writable:
            array.flags.writeable = False
        try:
            yield
        finally:
            for array in sorted(self.writable, key=_depth):
                array.flags.writeable = True

    def unlock(self, view: Any) -> None:
        """Make writable a view that was taken while its array was not."""
        if any(np.may_share_memory(view, array) for array in self.writable):
            with suppress(ValueError):
                view.flags.writeable = True

    def viewed(self, array: Any) -> Any:
        """Return the old array of floats whose memory a new array shares, if there is one."""
        if array.base is None:
            return None
        return next((old for old in self._arrays if np.may_share_memory(old, array)), None)

    def changed(self) -> list[Any]:
        before = self._before.values()
        return [value for value, contents in before if not _is_same(contents, _contents(value))]

    def made(self, result: Any) -> list[Any]:
        """Return the new objects that the roots and a result now reach."""
        return [value for value in reachable([*self._roots, result]) if not self.had(value)]

    def new_atoms(self, holder: Any) -> list[Any]:
        """Return what a new or changed object holds, less what it held before."""
        if type(contents := _contents(holder)) is bytes:
            return []
        if not self.had(holder):
            return contents  # type: ignore[no-any-return]
        old = set(map(id, self._before[id(holder)][1]))
        return [item for item in contents if id(item) not in old]

    def is_discrete(self, value: Any) -> bool:
        """Tell whether a value that is no float is too coarse to stand for one."""
        if isinstance(value, np.ndarray | np.generic):
            array: Any = np.asarray(value)
            if array.dtype.names:
                return all(self.is_discrete(array[name]) for name in array.dtype.names)
            if array.dtype.kind in "iu" and array.size:
                is_raw = array.dtype == np.uint8 and array.max() > 1
                extreme = max(int(array.max()), -int(array.min()))
                return not is_raw and extreme <= self.largest_index
            return array.dtype.kind not in "mMV"
        if isinstance(value, int):
            return abs(value) <= self.largest_index
        return not isinstance(value, (*_QUANTITIES, memoryview))

    def with_new_numbers(
        self, value: Any, changed: Iterable[Any], image: Callable[[Any], Any]
    ) -> Any:
        """Replace each new float by its image, in a value and in the old objects that changed."""
        seen: set[int] = set()

        def visit(node: Any, is_changed: bool = False) -> Any:
            if (self.had(node) and not is_changed) or id(node) in seen:
                return node
            if is_leaf(node):
                return node if isinstance(node, np.ndarray) else image(node)
            if not (is_container(node) or is_instance(node)):
                return node
            seen.add(id(node))
            old = children(node)
            new = [(step, visit(child)) for step, child in old]
            moved = [now for now, then in zip(new, old) if now[1] is not then[1]]
            if isinstance(node, tuple):
                return tuple_like(node, new) if moved else node
            for step, child in moved:
                store(node, step, child)
            return node

        for node in changed:
            visit(node, is_changed=True)
        return visit(value)


def _depth(array: Any) -> int:
    """Count the arrays of which this is a view. They must be writable before it can be."""
    return 1 + _depth(array.base) if isinstance(array.base, np.ndarray) else 0


def _can_lock(array: Any) -> bool:
    """Tell whether an array is writable and can be made so again, unlike those of `as_strided`."""
    if (array.size > 1 and 0 in array.strides) or not array.flags.writeable:
        return False
    try:
        array.flags.writeable = True
    except ValueError:
        return False
    return True
