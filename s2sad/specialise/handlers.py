"""The table of functions that the specialiser evaluates itself, on abstract values."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from s2sad.specialise.values import Abstract
from s2sad.support.signatures import accepts

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer

H = TypeVar("H", bound=Callable[..., Abstract])
E = TypeVar("E", bound=Callable[..., Abstract | None])
Handler = Callable[["Tracer", list[Abstract], dict[str, Abstract]], Abstract]
HANDLERS: dict[Any, Handler] = {}
takes_choices: set[Any] = set()  # these only move their arguments, so need not tell them apart


def handles(*functions: Any, moves: bool = False, named: bool = False) -> Callable[[H], H]:
    """Register `handler(tracer, *args)`; if `named`, `handler(tracer, function, *args)`."""

    def decorate(handler: H) -> H:
        HANDLERS.update((f, _checked(handler, f, (f,) if named else ())) for f in functions)
        takes_choices.update(functions if moves else ())
        return handler

    return decorate


def extends(*functions: Any, named: bool = False) -> Callable[[E], E]:
    """Register a handler for some calls. Where it returns None, the earlier one takes the call."""

    def decorate(handler: E) -> E:
        for f in functions:
            HANDLERS[f] = _before(handler, f, (f,) if named else (), HANDLERS.get(f))
        return handler

    return decorate


def _before(handler: Any, function: Any, first: tuple[Any, ...], other: Handler | None) -> Handler:

    def call(t: Tracer, args: list[Abstract], keywords: dict[str, Abstract]) -> Abstract:
        if accepts(handler, 1 + len(first) + len(args), *keywords):
            if (result := handler(t, *first, *args, **keywords)) is not None:
                return result  # type: ignore[no-any-return]
        if other is None:
            t.give_up(f"{function.__name__} has no rule for these arguments")
        return other(t, args, keywords)

    return call


def _checked(handler: Callable[..., Abstract], function: Any, first: tuple[Any, ...]) -> Handler:

    def call(t: Tracer, args: list[Abstract], keywords: dict[str, Abstract]) -> Abstract:
        if not accepts(handler, 1 + len(first) + len(args), *keywords):
            t.give_up(f"{function.__name__} is called with unusual arguments")
        return handler(t, *first, *args, **keywords)

    return call
