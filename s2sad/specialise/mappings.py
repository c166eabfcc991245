"""Subclasses of dict. An instance of one is a record with a plain dict in its field `ITEMS`."""

from __future__ import annotations

import operator
from collections import OrderedDict, defaultdict
from typing import TYPE_CHECKING, Any

from s2sad.ir.nodes import Const
from s2sad.specialise import exceptions, intrinsics, operators  # noqa: F401  # they are extended
from s2sad.specialise.handlers import HANDLERS, extends, handles
from s2sad.specialise.lookups import class_of_scalar, python_name
from s2sad.specialise.objects import MISSING, has_method, lookup, special_method
from s2sad.specialise.records import (
    VARIES,
    constant_of,
    field_of,
    has_field,
    is_series,
    plain_dict,
    set_field,
)
from s2sad.specialise.values import (
    NONE,
    STANDARD_DICTS,
    Abstract,
    Record,
    describe,
    is_dict_subclass,
    is_same,
)

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer

# Each operation, and the method of dict that it calls.
_SLOTS: dict[Any, Any] = {
    operator.getitem: dict.__getitem__,
    operator.setitem: dict.__setitem__,
    operator.contains: dict.__contains__,
    len: dict.__len__,
    iter: dict.__iter__,
}
_COMPLAINTS = {len: "object of type {!r} has no len()", iter: "{!r} object is not iterable"}
_OPERATIONS = {slot: operation for operation, slot in _SLOTS.items()}
_METHODS = [
    f for f in HANDLERS if getattr(f, "__objclass__", None) is dict and f not in _OPERATIONS
]


_REDEFINED = [
    "__init__",
    "__setitem__",
    "__iter__",
    "keys",
    "values",
    "items",
    "update",
    "pop",
    "setdefault",
]


def _is_subclass(value: Abstract) -> bool:
    return type(value) is Record and is_dict_subclass(value.cls)


@extends(*_SLOTS, named=True)
def _operation(t: Tracer, function: Any, owner: Abstract, *args: Abstract) -> Abstract | None:
    if t.target and function in _COMPLAINTS and (cls := class_of_scalar(owner)):
        message = _COMPLAINTS[function].format(python_name(cls))
        exceptions.fail(t, TypeError, (message,), message)
    if type(owner) is not Record:
        return None
    name = _SLOTS[function].__name__
    is_inherited = _is_subclass(owner) and not has_method(owner, name)  # others go the usual way
    if is_inherited or (function is operator.contains and has_method(owner, name)):
        result = t.call(special_method(t, owner, name), list(args), {})
        return t.apply(bool, result) if function is operator.contains else result
    if function is len and has_method(owner, "__iter__") and not has_method(owner, name):
        t.give_up(f"it asks for the length of {describe(owner)}")
    if function is operator.getitem and owner.cls is dict and t.target and len(args) == 1:
        if (key := _missing_key(t, owner, args[0])) is not VARIES:
            exceptions.fail(t, KeyError, (key,), f"a dict has no {key!r}")
    return None


def _missing_key(t: Tracer, mapping: Record, key: Abstract) -> Any:
    """Return a key if a dict is known to lack it, else `VARIES`."""
    known = VARIES if is_series(t, mapping) else constant_of(t, key)
    is_plain = isinstance(known, str | int)
    return known if is_plain and not has_field(t, mapping, known) else VARIES


@handles(*_OPERATIONS, named=True)
def _slot(t: Tracer, slot: Any, owner: Abstract, *args: Abstract) -> Abstract:
    items = plain_dict(t, owner)
    assert isinstance(owner, Record)
    if slot is dict.__getitem__ and lookup(owner.cls, "__missing__") is not MISSING:
        return t.apply(_or_missing, owner, items, *args)
    return t.apply(_OPERATIONS[slot], items, *args)


def _or_missing(owner: Any, items: dict[Any, Any], key: Any) -> Any:
    return items[key] if key in items else type(owner).__missing__(owner, key)


@extends(*_METHODS, named=True)
def _method(
    t: Tracer, method: Any, owner: Abstract, /, *args: Abstract, **keywords: Abstract
) -> Abstract | None:
    if not _is_subclass(owner):
        return None
    if method is dict.copy:
        return t.apply(dict, owner)
    return t.apply(method, plain_dict(t, owner), *args, **keywords)


@handles(dict.__init__)
def _initialise(t: Tracer, owner: Abstract, /, *args: Abstract, **items: Abstract) -> Abstract:
    return t.apply(dict.update, plain_dict(t, owner), *args, **items)


# The dicts of `collections` that are written in C.


@handles(*(vars(OrderedDict)[name] for name in _REDEFINED), named=True)
def _of_ordered(t: Tracer, method: Any, /, *args: Abstract, **keywords: Abstract) -> Abstract:
    return t.apply(getattr(dict, method.__name__), *args, **keywords)


@handles(defaultdict.__init__)
def _initialise_with_factory(
    t: Tracer, owner: Record, factory: Abstract = NONE, /, *args: Abstract, **items: Abstract
) -> Abstract:
    if factory is not NONE and not is_same(t.apply(callable, factory), Const(True)):
        t.give_up(f"the factory of a defaultdict is {describe(factory)}")
    set_field(t, owner, "default_factory", factory)
    return t.apply(dict.__init__, owner, *args, **items)


@handles(defaultdict.__missing__)
def _by_default(t: Tracer, owner: Record, key: Abstract) -> Abstract:
    return t.apply(_with_new_item, owner, key, field_of(t, owner, "default_factory"))


def _with_new_item(owner: Any, key: Any, factory: Any) -> Any:
    if factory is None:
        raise KeyError(key)
    owner[key] = item = factory()
    return item


@extends(setattr)
def _keep_items_apart(t: Tracer, owner: Abstract, name: Abstract, value: Abstract) -> None:
    """Give up on an attribute of a standard dict.

    What is stored into one of these at the end of a piece is taken for an item.
    """
    if type(owner) is Record and owner.cls in STANDARD_DICTS:
        t.give_up(f"it assigns an attribute of {describe(owner)}")
