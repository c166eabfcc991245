"""Keeps the user's methods in sight while built-in code works on the user's objects.

Built-in code may call any method of what it is given: `np.shape` reads a property, `bisect` calls
`__lt__`, and either may be the first to fill a cache from differentiated values. So only values of
built-in classes are handed over as they are. Any other object is handed over as a proxy, which
dispatches whatever is asked of it.
"""

from __future__ import annotations

import itertools
import operator
from collections import deque
from collections.abc import Callable
from functools import lru_cache, partial
from types import MethodType
from typing import Any

import numpy as np

from s2sad.interpreter.handlers import Args, Keywords
from s2sad.interpreter.python.lookup import NUMERIC, call_method, is_inherited, lookup
from s2sad.interpreter.recording import Recording
from s2sad.runtime.structure import HEAP_TYPE, Task, complete

_IMMUTABLE_TYPE = 1 << 8  # in `__flags__`; no class statement makes such a class
_DATA = (*NUMERIC, str, bytes, type)
_BY_FUNCTION: dict[str, Callable[..., Any]] = {
    **{f"__{name}__": getattr(operator, name) for name in ("lt", "le", "eq", "ne", "ge", "gt")},
    **{f"__{function.__name__}__": function for function in (repr, str, format, hash)},
}
_OF_THE_PROXY = frozenset({*vars(object), "__del__", "__getattr__", "__class_getitem__"})
_GIVE_ITEMS = "__getitem__", "__iter__", "__next__", "__reversed__"


def is_built_in(cls: type) -> bool:
    return not cls.__flags__ & HEAP_TYPE or bool(cls.__flags__ & _IMMUTABLE_TYPE)


def is_inert(value: Any) -> bool:
    """Tell whether built-in code can look at a value, and all its items, and run no Python."""
    pending, seen = [value], set()
    while pending:
        if _is_container(value := pending.pop()):
            if id(value) not in seen:
                pending += _items(value)
            seen.add(id(value))
        elif not is_built_in(type(value)):
            return False
    return True


def _is_container(value: Any) -> bool:
    cls = type(value)
    return cls in (tuple, list, deque, dict) or (cls is np.ndarray and value.dtype == object)


def _items(container: Any) -> Any:
    if isinstance(container, np.ndarray):
        return container.flat
    return container.values() if type(container) is dict else container


class Proxy:
    """Takes an object's place. A subclass has the special methods that the object's class has."""

    __slots__ = ("_run", "_subject")

    def __init__(self, run: Recording, subject: Any) -> None:
        self._run, self._subject = run, subject

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._subject)

    def __getattr__(self, name: str) -> Any:
        found = self._run.call(getattr, self._subject, name)
        return partial(self._run.call, found) if type(found) is MethodType else found


def _forwarding(name: str) -> Callable[..., Any]:
    def method(proxy: Proxy, /, *args: Any, **keywords: Any) -> Any:
        run, subject, given = proxy._run, proxy._subject, map(unwrapped, args)
        if name == "__hash__" and is_inherited(subject, name):
            return hash(subject)
        if name in _BY_FUNCTION:
            return run.call(_BY_FUNCTION[name], subject, *given)
        result = call_method(run, lookup(type(subject), name), subject, *given, **keywords)
        if name in ("__iter__", "__reversed__"):
            return map(partial(shielded, run), run.call(itertools.chain, result))
        return shielded(run, result) if name in _GIVE_ITEMS else result

    return method


@lru_cache(maxsize=1024)
def _proxy_class(name: str, methods: frozenset[str]) -> type[Proxy]:
    return type(name, (Proxy,), {"__slots__": (), **{m: _forwarding(m) for m in methods}})


def proxy_of(run: Recording, value: Any) -> Any:
    members = (item for base in type(value).__mro__[:-1] for item in vars(base).items())
    special = {name for name, member in members if name[-2:] == "__" and callable(member)}
    methods = frozenset(special - _OF_THE_PROXY | _BY_FUNCTION.keys())
    return _proxy_class(type(value).__name__, methods)(run, value)


def unwrapped(value: Any) -> Any:
    return value._subject if issubclass(type(value), Proxy) else value


def shielded(run: Recording, value: Any) -> Any:
    """Return a value with proxies for the objects in it that can reach anything active.

    A number, an array or a string of a class of the user's stays, as built-in code reads its data.
    """
    if is_inert(value):
        return value
    images: dict[int, Any] = {}

    def image(part: Any) -> Task:
        cls = type(part)
        if id(part) in images:
            return images[id(part)]
        images[id(part)] = part
        if _is_container(part):
            items = []
            for item in _items(part):
                items.append((yield image(item)))
            if any(map(operator.is_not, items, _items(part))):
                images[id(part)] = _refilled(part, items)
        elif not (is_built_in(cls) or issubclass(cls, _DATA)) and run.reaches_active(part):
            images[id(part)] = proxy_of(run, part)
        return images[id(part)]

    try:
        return complete(image(value))
    finally:
        image = None  # type: ignore[assignment]  # its cycle would keep the parts alive


def _refilled(container: Any, items: list[Any]) -> Any:
    if type(container) is np.ndarray:
        return np.fromiter(items, object, len(items)).reshape(container.shape)
    return type(container)(zip(container, items) if type(container) is dict else items)


def call_shielded(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    """Call built-in code that only looks at its arguments, and keeps none of them."""
    return unwrapped(run.plain(callee, shielded(run, args), shielded(run, keywords)))
