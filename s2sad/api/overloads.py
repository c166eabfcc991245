"""Rules that hold only for some classes of argument, and classes that go back through the source.

Each case has a stand-in for the function, with a rule of its own or with none. Both routes ask
which stand-in a call's arguments select, and otherwise go on as they would have.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import partial, wraps
from itertools import product
from types import FunctionType
from typing import Any

from s2sad.interpreter.handlers import Args, Keywords, handler_of, handles
from s2sad.interpreter.recording import Recording
from s2sad.rules import registry
from s2sad.rules.common import source_of
from s2sad.specialise import Tracer
from s2sad.specialise.handlers import HANDLERS
from s2sad.specialise.intrinsics import classes_of
from s2sad.specialise.numeric import call_by_rule
from s2sad.specialise.values import Abstract

Types = tuple[Any, ...]  # for each leading parameter, what `issubclass` takes


class _Overloads:
    """The cases of one function, by the classes of its leading arguments."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.cases = function, dict[Types, Callable[..., Any]]()
        self.source = source_of(function) if isinstance(function, FunctionType) else None
        self._traced, self._dispatched = HANDLERS.get(function), handler_of(function)
        HANDLERS[function] = self._trace
        handles(function)(self._dispatch)

    def add(self, types: Types, stand_in: Callable[..., Any]) -> None:
        self.cases.pop(types, None)
        self.cases[types] = stand_in
        registry.claim(stand_in, types)
        registry.version[0] += 1

    def _leading(self, args: Sequence[Any], keywords: dict[str, Any]) -> Sequence[Any]:
        count = max(map(len, self.cases))
        if keywords and len(args) < count and self.source:
            args = inspect.signature(self.source).bind_partial(*args, **keywords).args
        return args[:count]

    def _select(self, classes: Sequence[type]) -> Callable[..., Any] | None:
        """Return the stand-in for these classes, or None. The case that was given last wins."""
        for types, stand_in in reversed(self.cases.items()):
            if len(types) <= len(classes) and all(map(issubclass, classes, types)):
                return stand_in
        return None if registry.find_rule(self.function) else self.source

    def _dispatch(self, run: Recording, function: Any, args: Args, keywords: Keywords) -> Any:
        chosen = self._select([type(arg) for arg in self._leading(args, keywords)])
        if chosen is None:
            return self._dispatched(run, function, args, keywords)
        return run.call(chosen, *args, **keywords)

    def _trace(self, t: Tracer, args: list[Abstract], keywords: dict[str, Abstract]) -> Abstract:
        possible = product(*(classes_of(t, arg) for arg in self._leading(args, keywords)))
        chosen, *others = set(map(self._select, possible))
        if others:
            t.give_up("which rule applies depends on a variable that changes its class")
        if chosen is not None:
            return t.apply(chosen, *args, **keywords)
        return (self._traced or partial(_by_rule, self.function))(t, args, keywords)


_overloads: dict[Any, _Overloads] = {}


def _by_rule(function: Any, t: Tracer, args: list[Abstract], keywords: Any) -> Abstract:
    return call_by_rule(t, function, args, keywords)


def _of(function: Callable[..., Any]) -> _Overloads:
    if function not in _overloads:
        _overloads[function] = _Overloads(function)
    return _overloads[function]


def stand_in(function: Callable[..., Any], types: Types) -> Callable[..., Any]:
    """Return the function whose rule is that of `function` for these classes."""
    overloads = _of(function)
    found = overloads.cases.get(types)
    if found is None or found is overloads.source:

        @wraps(function)
        def same(*args: Any, **keywords: Any) -> Any:
            return function(*args, **keywords)

        found = same
    overloads.add(types, found)
    return found


def use_source(function: Callable[..., Any], types: Types) -> None:
    if (source := _of(function).source if isinstance(function, FunctionType) else None) is None:
        raise TypeError(f"{function!r} is not written in Python, so it has no source to go back to")
    _of(function).add(types, source)
