"""Operations that only move references. The reads among them can be tried ahead of time."""

from __future__ import annotations

import operator
from collections import namedtuple
from collections.abc import Callable
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any, TypeGuard

from s2sad.interpreter.python.lookup import lookup
from s2sad.ir import language
from s2sad.ir.nodes import Call, Operation
from s2sad.runtime.structure import HEAP_TYPE
from s2sad.support.versions import LazyImport


class _Missing:
    """The result of a read that would raise, or would run code."""


MISSING = _Missing()
FIELD_OF_A_TUPLE = type(vars(namedtuple("Named", "field"))["field"])
_FIELDS = MemberDescriptorType, FIELD_OF_A_TUPLE
# These only move references, and run no code of the user's.
_DIRECT = frozenset(
    {
        language.build_tuple,
        language.build_list,
        language.merge_keywords,
        language.with_variables,
        language.import_module,
        language.matched_attribute,
        language.load_global,
        language.store_global,
        language.closure_cell,
        language.new_cell,
        language.load_cell,
        language.store_cell,
        language.unbound,
        language.make_function,
        language.throw,
        language.active_exception,
        language.yield_value,
        operator.is_,
        operator.is_not,
        slice,
    }
)


def is_direct(op: Call) -> bool:
    """Tell whether a call is made as it is written, and not through the interpreter."""
    return callable(op.function) and op.function in _DIRECT


def is_plain_call(op: Operation) -> TypeGuard[Call]:
    """Tell whether an operation is a call, other than a `yield`."""
    return isinstance(op, Call) and not language.yields([op])


def _attribute(value: Any, name: str) -> Any:
    cls = type(value)
    if cls is ModuleType:
        return _variable(vars(value), name)
    is_plain = cls.__flags__ & HEAP_TYPE or cls.__name__ == "SimpleNamespace"
    finder = lookup(cls, "__getattribute__")
    if value is MISSING or not is_plain or isinstance(finder, FunctionType):
        return MISSING
    if isinstance(value, type | float | complex) or hasattr(cls, "__array_finalize__"):
        return MISSING
    member = lookup(cls, name)
    if type(member) in (*_FIELDS, FunctionType) or not hasattr(type(member), "__get__"):
        try:
            return object.__getattribute__(value, name)
        except AttributeError:
            return MISSING
    return MISSING


def _variable(namespace: dict[str, Any], name: str) -> Any:
    found = namespace.get(name, MISSING)
    return MISSING if type(found) is LazyImport else found


def _global(function: Any, name: str) -> Any:
    is_builtin = name not in function.__globals__
    return _variable(function.__builtins__ if is_builtin else function.__globals__, name)


def _cell(cell: Any, name: str) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _item(container: Any, key: Any) -> Any:
    if type(container) is dict and type(key) in (int, str):
        return container.get(key, MISSING)
    if type(container) in (list, tuple) and type(key) is int:
        return container[key] if -len(container) <= key < len(container) else MISSING
    return MISSING


def _of_integers(function: Callable[..., int]) -> Callable[..., Any]:
    """Return a read's index arithmetic, which has to be done ahead of time along with it."""
    return lambda *args: function(*args) if {*map(type, args)} == {int} else MISSING


READS: dict[Any, Callable[..., Any]] = {
    getattr: _attribute,
    operator.getitem: _item,
    language.load_global: _global,
    language.load_cell: _cell,
}
INDEX_ARITHMETIC = {
    function: _of_integers(function)
    for function in (operator.add, operator.sub, operator.mul, operator.neg)
}
