"""What a pickled derivative takes along, since another process could not find it by importing.

That is the source of the functions that travel as bytecode, as those of a notebook do, and the
user's rules, without which the same function would quietly have another gradient.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from types import CodeType, FunctionType, ModuleType
from typing import Any

from s2sad.frontend.bytecode import nested_code
from s2sad.frontend.source import origin_of, receive, sources_of
from s2sad.support.frozen import frozen
from s2sad.support.identity import is_own

_LIBRARIES = frozenset(["numpy", "scipy", "s2sad", *sys.stdlib_module_names])


@frozen()
class Registration:
    """A call `register(function)(rule)` or, with no rule, `register(function)`."""

    register: Callable[[Any], Any]
    function: Any
    rule: Callable[..., Any] | None = None

    @property
    def key(self) -> tuple[Any, int]:
        return self.register, id(self.function)

    def note(self) -> None:
        _registrations.pop(self.key, None)  # a later rule replaces an earlier one, so order counts
        _registrations[self.key] = self

    def repeat(self) -> None:
        if _registrations.get(self.key) != self:
            decorate = self.register(self.function)
            if self.rule is not None:
                decorate(self.rule)


_registrations: dict[tuple[Any, int], Registration] = {}


class PickledDependencies:
    """The sources and the rules that a function needs in another process."""

    def __init__(self, function: Any) -> None:
        reached = reachable(function)
        ours = [item for item in reached.values() if hasattr(type(item), "_twin")]
        decorated = {id(item.__wrapped__): item for item in ours}  # these travel only as a whole
        self.registrations = [
            replace(r, function=decorated.get(id(r.function), r.function))
            for r in _registrations_of(reached)
        ]
        self.sources = [
            (origin_of(code), lines)
            for item in reached.values()
            if _travels_by_value(item)
            for code in _within(item.__code__)
            for lines in sources_of(code)
        ]

    def unpack(self) -> None:
        for origin, lines in self.sources:
            receive(origin, lines)
        for registration in self.registrations:
            registration.repeat()


def reachable(root: Any) -> dict[int, Any]:
    """Return, by identity, the objects that a call may use if it has `root`, and their rules."""
    reached: dict[int, Any] = {}
    pending = [root]
    while pending:
        if id(item := pending.pop()) not in reached:
            reached[id(item)] = item
            pending += _parts(item)
        if not pending:
            pending = [r.rule for r in _registrations_of(reached) if id(r.rule) not in reached]
    return reached


def _registrations_of(reached: dict[int, Any]) -> list[Registration]:
    return [r for r in list(_registrations.values()) if id(r.function) in reached]


def _is_users(module: object) -> bool:
    return str(module).partition(".")[0] not in _LIBRARIES


def _travels_by_value(item: Any) -> bool:
    return type(item) is FunctionType and _has_no_module(item)


def _has_no_module(item: Any) -> bool:
    """Tell whether another process could not import a function or a class."""
    return item.__module__ == "__main__" or (
        "<" in item.__qualname__ and _is_users(item.__module__)
    )


def _within(code: CodeType) -> list[CodeType]:
    return [code, *(inner for nested in nested_code(code) for inner in _within(nested))]


def _parts(item: Any) -> Iterator[Any]:
    """Yield what a call that has this object at hand may go on to use."""
    cls = type(item)
    if cls is FunctionType:
        yield item.__closure__
        if _is_users(item.__module__):
            yield from (item.__defaults__, item.__kwdefaults__)
            names = {name for code in _within(item.__code__) for name in code.co_names}
            yield from _named(item.__globals__, names, set())
        if item.__module__ == "__main__":  # the arguments may be instances of any class here
            classes = (x for x in list(item.__globals__.values()) if isinstance(x, type))
            # One that workers import matters only for its rules, and may lead to a whole package.
            yield from (x for x in classes if _registrations or _has_no_module(x))
    elif isinstance(item, type):
        if _is_users(item.__module__):
            yield from (*vars(item).values(), *item.__bases__)
    elif is_own(cls):
        yield from (getattr(item, name, None) for name in ("_function", "__wrapped__"))
    elif not isinstance(item, ModuleType):
        yield from gc.get_referents(item)


def _named(scope: dict[str, Any], names: set[str], seen: set[int]) -> Iterator[Any]:
    """Yield the variables of a module that bear one of the names, and so on in its modules."""
    seen.add(id(scope))
    for item in [scope[name] for name in names if name in scope]:
        yield item
        if isinstance(item, ModuleType) and id(vars(item)) not in seen:
            yield from _named(vars(item), names, seen)
