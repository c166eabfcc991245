"""The table that says how the interpreter makes a call, by its callee or the callee's class."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

Args = tuple[Any, ...]
Keywords = dict[str, Any]
Handler = Callable[[Any, Any, Args, Keywords], Any]  # of the recording, the callee, and these
H = TypeVar("H", bound=Handler)

_by_identity: dict[int, Handler] = {}
_by_class: dict[type, Handler] = {}
_registered: list[Any] = []  # keeps the identities valid


def handles(*callees: Any) -> Callable[[H], H]:
    """Register what happens when one of these very objects is called."""

    def decorate(handler: H) -> H:
        _registered.extend(callees)
        _by_identity.update((id(callee), handler) for callee in callees)
        return handler

    return decorate


def handles_instances(*classes: type) -> Callable[[H], H]:
    """Register what happens when an object of exactly this class is called, or of any: `object`."""

    def decorate(handler: H) -> H:
        _by_class.update((cls, handler) for cls in classes)
        return handler

    return decorate


def call_as_is(run: Any, callee: Any, args: Args, keywords: Keywords) -> Any:
    """The handler of a callee that computes no float, and so runs as plain code on any values."""
    return callee(*args, **keywords)


def has_own_handler(callee: Any) -> bool:
    return id(callee) in _by_identity


def handler_of(callee: Any) -> Handler:
    return _by_identity.get(id(callee)) or _by_class.get(type(callee)) or _by_class[object]
