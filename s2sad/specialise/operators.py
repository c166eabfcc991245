"""Python's operators and conversions, on whatever they meet."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sad.analysis.effects import BINARY, COMPARISONS, IN_PLACE
from s2sad.ir.nodes import Const, Value
from s2sad.ir.operators import MIRRORED, turns
from s2sad.ir.types import BOOL, INT, NUMPY_NUMBERS, TEXT, Array, Scalar, Shape
from s2sad.specialise import characters, indexing, series, tables
from s2sad.specialise.handlers import handles
from s2sad.specialise.iteration import all_items, items_of
from s2sad.specialise.numeric import as_number, call_by_rule, operand
from s2sad.specialise.objects import has_method, is_unread, special_method
from s2sad.specialise.opaque import stores
from s2sad.specialise.records import (
    VARIES,
    constant_of,
    field_of,
    fields_of,
    has_field,
    is_list,
    is_series,
    new_list,
    require_constant,
    sequence_items,
    set_field,
)
from s2sad.specialise.text import sink, throw_new
from s2sad.specialise.values import (
    NONE,
    Abstract,
    Items,
    Record,
    Tuple,
    describe,
    is_array,
    is_integer,
    is_number,
    is_same,
)

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer

MOST_REPEATED = 64  # items of `[x] * n`


def _dunder(function: Any) -> str:
    return f"__{function.__name__.rstrip('_')}__"


def _parts(t: Tracer, value: Abstract) -> list[Abstract] | None:
    """Return the items of a tuple, a list or a shape."""
    is_shape = isinstance(value, Value) and isinstance(value.type, Shape)
    return all_items(t, value) if is_shape else sequence_items(t, value)


def _like(t: Tracer, model: Abstract, items: list[Abstract]) -> Abstract:
    return new_list(t, items) if is_list(model) else Tuple(tuple(items))


@handles(*BINARY, named=True)
def _binary(t: Tracer, function: Any, a: Abstract, b: Abstract) -> Abstract:
    if is_number(a) and is_number(b):
        return call_by_rule(t, function, [a, b], {})
    is_python = isinstance(a, Value) and isinstance(a.type, Scalar)
    classes = (each.cls if isinstance(each, Record | Tuple) else float for each in (a, b))
    for name, is_reflected in turns(function.__name__.rstrip("_"), *classes):
        owner, other = (b, a) if is_reflected else (a, b)
        if has_method(owner, name):
            assert isinstance(owner, Record | Tuple)
            is_asked = _outranks_arrays(owner) or (is_python and _defers(owner))
            if is_reflected and is_number(a) and not is_asked:
                t.give_up(f"an array meets {describe(b)}")
            result = t.call(special_method(t, owner, name), [other], {})
            if not is_same(result, Const(NotImplemented)):
                return result
    if isinstance(a, Value) and a.type == TEXT and function in (operator.mod, operator.add):
        return sink(t, function, TEXT, [a, b], {})
    if is_same(a, NONE) or is_same(b, NONE):
        return _fail(t, a, b)
    if function is operator.or_ and isinstance(a, Record) and isinstance(b, Record):
        if a.cls is b.cls is dict:
            return t.new_record(dict, fields_of(t, a) | fields_of(t, b))
    left, right = _parts(t, a), _parts(t, b)
    if function is operator.add and left is not None and right is not None:
        if is_list(a) == is_list(b):
            return _like(t, a, left + right)
    elif function is operator.mul and (is_integer(a) or is_integer(b)):
        sequence, items, times = (a, left, b) if is_integer(b) else (b, right, a)
        count = require_constant(t, times, "the length of a list")
        if items is not None and len(items) * count <= MOST_REPEATED:
            return _like(t, sequence, items * count)
    elif is_array(a) or is_array(b):
        return call_by_rule(t, function, [as_number(t, a), as_number(t, b)], {})
    t.give_up(f"{function.__name__} is applied to {describe(a)} and {describe(b)}")


def _require_no_override(t: Tracer, a: Abstract, b: Abstract, reflection: str) -> None:
    """Give up if the right operand's class derives from the left's, and has a reflection.

    Python may then ask the right operand first.
    """
    if isinstance(a, Record | Tuple) and isinstance(b, Record | Tuple):
        if b.cls is not a.cls and issubclass(b.cls, a.cls) and has_method(b, reflection):
            t.give_up(f"an operator meets {describe(a)} and its subclass {b.cls.__name__}")


def _defers(owner: Record | Tuple) -> bool:
    """Tell whether NumPy's scalars leave an operator to an object, which is unlike an array."""
    return not any(hasattr(owner.cls, name) for name in ("__array__", "__len__", "__getitem__"))


def _outranks_arrays(owner: Record | Tuple) -> bool:
    """Tell whether an array leaves an operator to a library's class, as to a sparse one."""
    if hasattr(owner.cls, "__array_ufunc__") or not is_unread(owner.cls.__module__):
        return False
    return bool(getattr(owner.cls, "__array_priority__", 0) > 0)


def _fail(t: Tracer, *args: Abstract) -> Abstract:
    """Trace arithmetic on None, or an ordering. It mostly lies on a path that never runs."""
    names = " and ".join("'NoneType'" if is_same(arg, NONE) else "a number" for arg in args)
    result: Abstract = throw_new(t, TypeError, f"unsupported operand type(s): {names}")
    return result


@handles(*IN_PLACE, named=True)
def _in_place(t: Tracer, function: Any, a: Abstract, b: Abstract) -> Abstract:
    if isinstance(a, Value) and is_array(a):
        return indexing.update_in_place(t, function, a, b)
    if isinstance(a, Record) and has_method(a, name := _dunder(function)):
        result = t.call(special_method(t, a, name), [b], {})
        if not is_same(result, Const(NotImplemented)):
            return result
    if isinstance(a, Record) and a.cls in (list, dict):
        if function is not operator.iadd:
            t.give_up(f"{function.__name__} is applied to {describe(a)}")
        t.apply(list.extend, a, b)
        return a
    return t.apply(IN_PLACE[function], a, b)


@handles(operator.neg, operator.pos, operator.invert, abs, float, int, complex, named=True)
def _unary(t: Tracer, function: Any, a: Abstract, *more: Abstract) -> Abstract:
    if isinstance(a, Record | Tuple) and has_method(a, name := _dunder(function)) and not more:
        return t.call(special_method(t, a, name), [], {})
    if not all(map(is_number, (a, *more))):
        t.give_up(f"{function.__name__} is applied to {describe(a)}")
    if function is operator.pos and not is_array(a):
        return a
    if isinstance(function, type) and isinstance(a, Value) and isinstance(a.type, Array):
        if a.type.ndim not in (0, None):
            t.give_up(f"{function.__name__} is applied to an array")
    return call_by_rule(t, function, [a, *more], {})


@handles(*COMPARISONS, named=True)
def _compare(t: Tracer, function: Any, a: Abstract, b: Abstract) -> Abstract:
    if isinstance(a, Record | Tuple) and has_method(a, name := _dunder(function)):
        _require_no_override(t, a, b, _dunder(MIRRORED[function]))
        answer = t.call(special_method(t, a, name), [b], {})
        if is_same(answer, Const(NotImplemented)):
            t.give_up(f"{describe(a)} declines a comparison")
        return answer
    if function in (operator.eq, operator.ne) and not (is_array(a) or is_array(b)):
        if all(isinstance(v, Value) and isinstance(v.type, Shape) for v in (a, b)):
            return t.emit(function, BOOL, operand(t, a), operand(t, b))
        left, right = _parts(t, a), _parts(t, b)
        if left is not None and right is not None and all(map(is_integer, left + right)):
            if len(left) != len(right) or is_list(a) != is_list(b):
                return Const(function is operator.ne)
            pairs = [t.apply(bool, t.apply(operator.eq, *pair)) for pair in zip(left, right)]
            equal = t.reduce(operator.and_, pairs, Const(True))
            return equal if function is operator.eq else t.apply(operator.not_, equal)
        is_other = [isinstance(v, Const) and isinstance(v.value, str | None) for v in (a, b)]
        if any(is_other) and (is_number(a) or is_number(b) or left or right):
            return Const(function is operator.ne)
    is_on_none = any(is_same(x, NONE) and is_number(y) for x, y in ((a, b), (b, a)))
    if is_on_none and not (is_array(a) or is_array(b)):
        return _fail(t, a, b)
    if not (is_array(a) or is_array(b) or (is_number(a) and is_number(b))):
        t.give_up(f"it compares {describe(a)} with {describe(b)}")
    return call_by_rule(t, function, [a, b], {})


@handles(operator.truth, operator.not_, bool, named=True)
def _truth(t: Tracer, function: Any, value: Abstract) -> Abstract:
    if isinstance(value, Value) and is_number(value):
        if function is not operator.not_ and value.type == BOOL:
            return value
        return t.emit(operator.truth if function is bool else function, BOOL, value)
    if isinstance(value, Record | Tuple) and has_method(value, "__bool__"):
        return t.apply(function, t.call(special_method(t, value, "__bool__"), [], {}))
    if isinstance(value, Record) and not hasattr(value.cls, "__len__"):
        return Const(function(True))
    return t.apply(function, t.apply(len, value))


@handles(operator.is_, operator.is_not, named=True)
def _identity(t: Tracer, function: Any, a: Abstract, b: Abstract) -> Abstract:
    for truth, other in (a, b), (b, a):
        if isinstance(truth, Const) and type(truth.value) is bool and isinstance(other, Value):
            if other.type == BOOL:
                test = operator.eq if function is operator.is_ else operator.ne
                return t.apply(test, other, truth)
            if isinstance(other.type, Scalar) and bool not in other.type.classes:
                return Const(function is operator.is_not)
    if not is_same(a, b):
        constants = [v for v in (a, b) if isinstance(v, Const) and not is_number(v)]
        constants += [
            v for v, other in ((a, b), (b, a)) if isinstance(v, Const) and is_array(other)
        ]
        are_records = all(isinstance(v, Record) and not (v.frozen or v.source) for v in (a, b))
        if not (constants or are_records):
            t.give_up("it asks whether two values are one object")
    return Const(is_same(a, b) == (function is operator.is_))


@handles(operator.contains)
def _contains(t: Tracer, container: Abstract, item: Abstract) -> Abstract:
    if isinstance(container, Record) and container.cls is dict:
        if tables.is_searched(t, container, item):
            return tables.contains(t, container, item)
        return Const(has_field(t, container, require_constant(t, item, "a key")))
    members = all_items(t, container) if isinstance(container, Items) else _parts(t, container)
    if members is None or any(map(is_array, (item, *members))):
        t.give_up(f"it searches {describe(container)}")
    matches = [t.apply(bool, t.apply(operator.eq, item, member)) for member in members]
    return t.reduce(operator.or_, matches, Const(False))


@handles(len)
def _length(t: Tracer, value: Abstract) -> Abstract:
    if isinstance(value, Record | Tuple) and has_method(value, "__len__"):
        return t.call(special_method(t, value, "__len__"), [], {})
    if isinstance(value, Value) and isinstance(value.type, Array | Shape):
        is_known = isinstance(value.type, Shape) and value.type.ndim is not None
        if is_known or value.type.ndim != 0:
            return Const(value.type.ndim) if is_known else indexing.length_of(t, len, value)
    if isinstance(value, Tuple | Record) or (isinstance(value, Items) and value.depth is None):
        return items_of(t, value).length()
    t.give_up(f"it asks for the length of {describe(value)}")


@handles(np.shape, np.size, np.ndim, named=True)
def _measure(t: Tracer, function: Any, value: Abstract, axis: Abstract = NONE) -> Abstract:
    array = as_number(t, value)
    assert isinstance(array.type, Scalar | Array)
    ndim = array.type.ndim
    if not is_same(axis, NONE):
        return t.apply(operator.getitem, t.apply(np.shape, array), axis)
    if function is np.ndim:
        return t.emit(np.ndim, INT, array) if ndim is None else Const(ndim)
    if function is np.shape:
        return Tuple(()) if ndim == 0 else t.emit(np.shape, Shape(ndim), array)
    return Const(1) if ndim == 0 else indexing.length_of(t, np.size, array)


@handles(operator.getitem)
def _get_item(t: Tracer, container: Abstract, index: Abstract) -> Abstract:
    if isinstance(container, Value) and is_array(container):
        return indexing.get_elements(t, container, index)
    if isinstance(container, Record | Tuple) and has_method(container, "__getitem__"):
        return t.call(special_method(t, container, "__getitem__"), [index], {})
    if isinstance(container, Record) and container.cls is dict:
        if tables.is_searched(t, container, index):
            return tables.lookup(t, container, index)
        return field_of(t, container, require_constant(t, index, "a key"))
    if isinstance(container, Const) and isinstance(container.value, str):
        characters.note_loop(t, container.value)
    if isinstance(container, Value) and isinstance(container.type, Scalar):
        if container.type.classes <= NUMPY_NUMBERS and constant_of(t, index) == ():
            return container
    if isinstance(container, Record) and is_series(t, container):
        return series.get(t, container, index)
    key = constant_of(t, index, pin=not is_integer(index))
    if isinstance(container, Value) and isinstance(container.type, Shape) and type(key) is int:
        ndim = container.type.ndim
        if ndim is None or -ndim <= key < ndim:
            return indexing.length_of(t, operator.getitem, container, Const(key))
    if isinstance(container, Record) and container.cls is list and type(key) is int:
        if container.source is not None:
            return field_of(t, container, key if key >= 0 else len(fields_of(t, container)) + key)
    if (items := _parts(t, container)) is not None:
        if isinstance(key, slice):
            return _like(t, container, items[key])
        if key is VARIES and isinstance(index, Value) and is_integer(index):
            return tables.pick(t, items, index)
        if isinstance(key, int | np.integer) and -len(items) <= key < len(items):
            return items[key]
    t.give_up(f"it indexes {describe(container)} by {describe(index)}")


@handles(operator.setitem)
def _set_item(t: Tracer, container: Abstract, index: Abstract, value: Abstract) -> Abstract:
    if isinstance(container, Value) and is_array(container):
        indexing.set_elements(t, container, index, value)
    elif isinstance(container, Record) and has_method(container, "__setitem__"):
        t.call(special_method(t, container, "__setitem__"), [index, value], {})
    elif isinstance(container, Record) and tables.is_searched(t, container, index):
        series.set_item(t, container, index, value)
    elif isinstance(container, Record) and container.cls is dict:
        stores.set_item(t, container, require_constant(t, index, "a key"), value)
    elif isinstance(container, Record) and container.cls is list and is_integer(index):
        if is_series(t, container) or (key := constant_of(t, index, pin=True)) is VARIES:
            series.set_at(t, container, index, value)
            return NONE
        length = len(fields_of(t, container))
        if not -length <= key < length:
            t.give_up("an index into a list is out of range")
        set_field(t, container, key % length, value)
    else:
        t.give_up(f"it assigns to an item of {describe(container)}")
    return NONE
