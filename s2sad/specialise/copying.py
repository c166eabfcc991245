"""`copy.copy` and `copy.deepcopy` of containers, arrays and plain instances."""

from __future__ import annotations

import copy
import operator
from enum import Enum
from itertools import combinations
from types import NoneType
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sad.analysis.effects import is_view, may_return_a_view
from s2sad.ir.nodes import Const, Value
from s2sad.ir.types import Scalar
from s2sad.specialise import traps
from s2sad.specialise.handlers import handles
from s2sad.specialise.inputs import is_plain_class
from s2sad.specialise.lookups import all_attributes
from s2sad.specialise.records import fields_of, plain_dict
from s2sad.specialise.values import (
    EMPTY,
    ITEMS,
    NONE,
    STANDARD_DICTS,
    Abstract,
    Choice,
    Closure,
    Fields,
    Record,
    Source,
    Tuple,
    describe,
    is_array,
    is_dict_subclass,
    is_same,
)

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer

_ATOMS = str, NoneType, type, Enum, np.ufunc, np.dtype, type(len)
_HOOKS = "__copy__ __deepcopy__ __reduce__ __reduce_ex__ __getstate__ __setstate__ __del__"
MOST_DOUBTS = 16  # pairs of arrays of which only the run can tell that they are two


def _is_atom(value: Abstract) -> bool:
    if isinstance(value, Const) and (value is EMPTY or isinstance(value.value, _ATOMS)):
        return True
    return isinstance(value, Closure) or isinstance(getattr(value, "type", None), Scalar)


def _contents(t: Tracer, record: Record) -> Fields:
    """Return the fields of a record that Python copies in the usual way."""
    if (cls := record.cls) in (list, dict):
        return fields_of(t, record)
    own = [vars(base) for base in cls.__mro__ if base not in (dict, object)]
    hooks = [*_HOOKS.split(), *(("__setitem__", "items") if is_dict_subclass(cls) else ())]
    is_usual = is_plain_class(cls) or (is_dict_subclass(cls) and cls not in STANDARD_DICTS)
    if not is_usual or any(hook in members for members in own for hook in hooks):
        t.give_up(f"it copies {describe(record)}")
    t.inputs.watch(cls)
    fields = all_attributes(t, record)
    if hasattr(cls, "__getattr__"):  # Python asks the instance for its hooks
        if fields or not is_same(t.apply(getattr, record, Const("__deepcopy__"), NONE), NONE):
            t.give_up(f"it copies {describe(record)}")
    if is_dict_subclass(cls):
        return {ITEMS: t.new_record(dict, dict(fields_of(t, plain_dict(t, record))))} | fields
    return fields


def _copied_array(t: Tracer, array: Abstract) -> Abstract:
    return t.apply(np.copy, array)


@handles(copy.copy)
def _copy(t: Tracer, value: Abstract) -> Abstract:
    if _is_atom(value) or (isinstance(value, Tuple) and value.cls is tuple):
        return value
    if isinstance(value, Record):
        return t.new_record(value.cls, dict(_contents(t, value)))
    if not is_array(value):
        t.give_up(f"it copies {describe(value)}")
    return _copied_array(t, value)


@handles(copy.deepcopy)
def _deep_copy(t: Tracer, root: Abstract) -> Abstract:
    copies: dict[Abstract, Abstract] = {}

    def visit(value: Abstract) -> Abstract:
        if _is_atom(value) or value in copies:
            return copies.get(value, value)
        if isinstance(value, Tuple):
            return Tuple(tuple(map(visit, value.items)), value.cls)
        if isinstance(value, Choice) and _is_atom(value.yes) and _is_atom(value.no):
            return value
        if isinstance(value, Record):
            fields = _contents(t, value)
            copies[value] = made = t.new_record(value.cls, {})
            t.heap[made] = {key: visit(part) for key, part in fields.items()}
        elif is_array(value):
            copies[value] = _copied_array(t, value)
        else:
            t.give_up(f"it copies {describe(value)}")
        return copies[value]

    result = visit(root)
    _require_distinct(t, list(copies))
    return result


def _require_distinct(t: Tracer, originals: list[Any]) -> None:
    """Require that the originals of a deep copy are different objects.

    A deep copy makes one object of what is one object, so what seem to be two have to be.
    """
    sources: list[Source] = []
    for each in originals:
        sources += filter(
            None, [each.source if type(each) is Record else t.inputs.leaves.get(each)]
        )
    if len(sources) > 1:
        count = len({id(source.example) for source in sources})
        identities = ", ".join(f"id({source.variable})" for source in sources)
        t.inputs.require(f"len({{{identities}}}) == {count}")
        if count < len(sources):
            t.give_up("it copies an object that holds another twice")
    for a, b in combinations((each for each in originals if type(each) is Record), 2):
        if a.cls is b.cls and (a.frozen or b.frozen) and not (a.source and b.source):
            t.give_up(f"it copies {describe(a)} that a branch or loop picked, with its like")
    arrays = [each for each in originals if type(each) is Value]
    doubts = [(a, b) for a, b in combinations(arrays, 2) if _may_be_one(t, a, b)]
    if len(doubts) > MOST_DOUBTS:
        t.give_up("it copies too many arrays that may be one")
    for pair in doubts:
        are_two = t.compute(operator.not_, t.apply(np.may_share_memory, *pair))
        traps.require(t, are_two, "it copies arrays that share memory")


def _may_be_one(t: Tracer, a: Value, b: Value) -> bool:
    """Tell whether two values may be one array.

    The later of two arrays can be the earlier only if it need not be new.
    """
    later = max(a, b, key=t.born)
    if a.type != b.type or later in t.inputs.leaves:
        return False
    op = t.definitions.get(later)
    return op is None or (may_return_a_view(op) and not is_view(op))
