"""The calls that a dump may leave as they are written, since they only move references."""

from __future__ import annotations

import operator
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence, Set
from types import BuiltinFunctionType, MemberDescriptorType
from typing import Any

import numpy as np

from s2sad.interpreter.python.lookup import lookup, written_method
from s2sad.interpreter.reads import MISSING, READS
from s2sad.ir import language

_CONTAINERS = list, tuple, dict, defaultdict, deque, str
_VIEWS: Any = type({}.keys()), type({}.values()), type({}.items()), range, zip, enumerate
_ON_ITEMS = operator.getitem, operator.setitem, operator.delitem, operator.contains
_ON_CONTAINERS = zip, enumerate, reversed, list, tuple, iter, len, operator.add, operator.truth
_METHODS = "append", "pop", "insert", "get", "setdefault", "items", "keys", "values", "copy"
_DISPLAYS = language.build_tuple, language.build_list, language.build_dict
_ANYWHERE = isinstance, callable, type, *_DISPLAYS, language.merge_keywords
_MEASURES = "shape", "size", "ndim", "dtype"


def is_among(function: Any, functions: Iterable[Any]) -> bool:
    """Search by identity, since a callee may have any `__eq__`."""
    return any(function is each for each in functions)


def is_move(callee: Any, args: Sequence[Any]) -> bool:
    """Tell whether a call only moves references, as any will with arguments of these classes."""
    if is_among(callee, _ANYWHERE):
        return True
    if is_among(callee, _ON_ITEMS):
        return type(args[0]) in _CONTAINERS and type(args[1]) in (int, str, np.int64, slice)
    if is_among(callee, _ON_CONTAINERS):
        return all(map(holds_references, args))
    if callee is operator.mul and type(args[0]) in (list, tuple):
        return type(args[1]) is int
    if is_among(callee, (operator.sub, operator.and_, operator.or_)):
        return isinstance(args[0], Set) and type(args[0]).__module__ == "builtins"
    if callee is language.unpack:
        return holds_references(args[0])
    if callee is getattr:
        return _is_plain_attribute(*args[:2])
    if callee is setattr:
        member = lookup(type(args[0]), args[1])
        is_stored = isinstance(member, MemberDescriptorType) or not hasattr(member, "__set__")
        return is_stored and not written_method(args[0], "__setattr__")
    is_method = isinstance(callee, BuiltinFunctionType) and type(callee.__self__) in _CONTAINERS
    return is_method and callee.__name__ in _METHODS


def holds_references(value: Any) -> bool:
    """Tell whether iterating over a value hands out objects that exist, and runs no method."""
    return type(value) in (*_CONTAINERS, *_VIEWS)


def _is_plain_attribute(value: Any, name: str) -> bool:
    member = lookup(type(value), name)
    is_measure = name in _MEASURES and not isinstance(member, property)
    is_method = callable(member) and not written_method(value, "__getattribute__")
    return is_measure or is_method or READS[getattr](value, name) is not MISSING
