"""The language's own callees and the built-in functions, on abstract values."""

from __future__ import annotations

import builtins
import functools
import importlib.util
import math
import operator
import sys
from abc import ABCMeta
from collections.abc import Iterable
from types import CellType, FunctionType, GeneratorType, UnionType
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sad.ir import language
from s2sad.ir.nodes import Const, Value
from s2sad.ir.types import Array, Object, Scalar, Shape
from s2sad.specialise import control, series, tables, traced, views
from s2sad.specialise.handlers import handles
from s2sad.specialise.iteration import all_items, iterator_of
from s2sad.specialise.merging import merged_type
from s2sad.specialise.numeric import as_number
from s2sad.specialise.opaque import stores
from s2sad.specialise.records import (
    field_of,
    fields_of,
    has_field,
    is_series,
    new_list,
    plain_dict,
    require_constant,
    set_field,
    set_fields,
)
from s2sad.specialise.text import throw
from s2sad.specialise.values import (
    CONTENTS,
    EMPTY,
    NONE,
    ONE,
    Abstract,
    Choice,
    Closure,
    Generator,
    Global,
    Partial,
    Record,
    Tuple,
    describe,
    is_number,
)
from s2sad.support.versions import LazyImport, read_global

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer

NOTHING = Tuple(())


@handles(language.build_tuple, moves=True)
def _build_tuple(t: Tracer, *items: Abstract) -> Abstract:
    return Tuple(items)


@handles(language.build_list, moves=True)
def _build_list(t: Tracer, *items: Abstract) -> Abstract:
    return new_list(t, items)


@handles(language.build_dict, moves=True)
def _build_dict(t: Tracer, *parts: Abstract) -> Abstract:
    keys = [require_constant(t, key, "a key") for key in parts[::2]]
    return t.new_record(dict, dict(zip(keys, parts[1::2])))


@handles(slice)
def _slice(t: Tracer, *bounds: Abstract) -> Abstract:
    return Tuple((NONE, *bounds, NONE) if len(bounds) == 1 else (*bounds, NONE)[:3], slice)


@handles(tuple, list, named=True)
def _collect(t: Tracer, cls: type, iterable: Abstract = NOTHING) -> Abstract:
    if cls is tuple and isinstance(iterable, Value) and isinstance(iterable.type, Shape):
        return iterable
    if isinstance(iterable := iterator_of(t, iterable), Generator) and cls is list:
        return t.apply(traced.as_list, iterable)
    items = all_items(t, iterable)
    return Tuple(tuple(items)) if cls is tuple else new_list(t, items)


def _mapping(t: Tracer, value: Abstract) -> dict[Any, Abstract]:
    if isinstance(value, Record) and value.cls is dict:
        return fields_of(t, value)
    if isinstance(value, Record) and hasattr(value.cls, "keys"):
        if getattr(value.cls, "__iter__", None) is not dict.__iter__:
            return _mapping(t, t.apply(_by_keys, value))
        return fields_of(t, plain_dict(t, value))
    pairs = [all_items(t, pair) for pair in all_items(t, value)]
    if any(len(pair) != 2 for pair in pairs):
        t.give_up("a dict is not made from pairs")
    return {require_constant(t, key, "a key"): item for key, item in pairs}


@handles(dict, dict.copy)
def _dict(t: Tracer, initial: Abstract = NOTHING, /, **more: Abstract) -> Abstract:
    return t.new_record(dict, _mapping(t, initial) | more)


@handles(language.merge_keywords)
def _merge_keywords(t: Tracer, first: Abstract, second: Abstract) -> Abstract:
    left, right = _mapping(t, first), _mapping(t, second)
    if left.keys() & right.keys():
        t.give_up("a keyword argument is given twice")
    return t.new_record(dict, left | right)


@handles(dict.update)
def _update(t: Tracer, target: Record, other: Abstract = NOTHING, /, **more: Abstract) -> Abstract:
    set_fields(t, target, fields_of(t, target) | _mapping(t, other) | more)
    return NONE


@handles(dict.get)
def _get(t: Tracer, mapping: Record, key: Abstract, default: Abstract = NONE) -> Abstract:
    if not isinstance(mapping, Record):
        t.give_up("it reads a special kind of dict")
    if tables.is_searched(t, mapping, key):
        return tables.lookup(t, mapping, key, default)
    known = require_constant(t, key, "a key")
    return field_of(t, mapping, known) if has_field(t, mapping, known) else default


@handles(dict.pop)
def _pop(t: Tracer, mapping: Record, key: Abstract, *default: Abstract) -> Abstract:
    fields, known = dict(fields_of(t, mapping)), require_constant(t, key, "a key")
    if known not in fields and not default:
        t.give_up(f"a dict has no {known!r}")
    value = fields.pop(known, *default)
    set_fields(t, mapping, fields)
    return value


@handles(dict.keys, dict.values, dict.items, named=True)
def _view(t: Tracer, which: Any, mapping: Record) -> Abstract:
    return views.of_record(t, which, mapping)


@handles(list.append, list.extend, list.insert, list.pop, list.reverse, list.copy, named=True)
def _list_method(t: Tracer, method: Any, target: Record, *args: Abstract) -> Abstract:
    """Trace a method that only moves references, by calling it on a list of abstract values."""
    if method is list.append and is_series(t, target) and len(args) == 1:
        return series.append(t, target, args[0])
    if method is list.extend and len(args) == 1 and isinstance(args[0], Generator):
        return t.apply(traced.extend, target, args[0])
    items = list(fields_of(t, target).values())
    given: list[Any] = list(args)
    if method is list.extend:
        given = [all_items(t, arg) for arg in args]
    elif method in (list.insert, list.pop) and args:
        given[0] = require_constant(t, args[0], "an index into a list")
    try:
        result = method(items, *given)
    except (IndexError, TypeError) as error:
        t.give_up(str(error))
    if method is list.copy:
        return new_list(t, items)
    set_fields(t, target, dict(enumerate(items)))
    return result or NONE


@handles(language.apply)
def _apply(t: Tracer, callee: Abstract, args: Abstract, keywords: Abstract) -> Abstract:
    return t.call(callee, all_items(t, args), _mapping(t, keywords))


@handles(language.load_global)
def _load_global(t: Tracer, function: Abstract, name: Const) -> Abstract:
    if not isinstance(function, Closure):
        t.give_up("it is part of a function that has a rule")
    names, key = function.globals, name.value
    if t.python.modules and (assigned := stores.assigned_global(t, names, key)):
        return assigned
    try:
        example = read_global(names, key) if key in names else vars(builtins).get(key, EMPTY)
    except ImportError as error:
        t.inputs.require(f"type({t.inputs.name(names)}[{key!r}]) is {t.inputs.name(LazyImport)}")
        t.give_up(str(error))
    if example is EMPTY:
        t.inputs.require(f"{key!r} not in {t.inputs.name(names)}")
        t.give_up(f"the name {key} is not defined")
    if function.is_ours:
        return t.inputs.fixed(example, key)
    t.inputs.namespaces[id(names)] = names
    fallback = "" if key in names else f", {t.inputs.name(example)}"
    code = f".get({key!r}{fallback})" if fallback else f"[{key!r}]"
    return t.inputs.read(example, t.inputs.name(names) + code, key, start=Global(names, key))


@handles(language.import_module)
def _import(t: Tracer, function: Closure, name: Const, names: Abstract, level: Const) -> Abstract:
    listed_names = require_constant(t, names, "an import")
    module = importlib.util.resolve_name(
        "." * level.value + name.value, function.globals.get("__package__")
    )
    if (t.facts or t.loop_depth) and not t.in_rule and module not in sys.modules:
        t.inputs.require(f"{module!r} not in {t.inputs.name(sys.modules)}")
        t.give_up(f"it imports {module} on a path that has not run yet")
    try:
        return Const(__import__(name.value, function.globals, None, listed_names, level.value))
    except ImportError as error:
        t.give_up(str(error))


@handles(language.closure_cell)
def _closure_cell(t: Tracer, function: Closure, name: Const) -> Abstract:
    k = function.code.co_freevars.index(name.value)
    if (source := function.source) is None:
        return function.cells[k]
    cell = source.example.__closure__[k]
    if function.is_ours and source.variable == t.inputs.name(source.example):  # not an argument
        return t.new_record(CellType, {CONTENTS: t.inputs.fixed(cell.cell_contents, name.value)})
    return t.inputs.read(cell, f"{source.variable}.__closure__[{k}]", name.value, start=CellType)


@handles(language.new_cell, moves=True)
def _new_cell(t: Tracer, contents: Abstract = EMPTY) -> Abstract:
    return t.new_record(CellType, {CONTENTS: contents})


@handles(language.load_cell)
def _load_cell(t: Tracer, cell: Record, name: Const) -> Abstract:
    def checked(contents: Abstract) -> Abstract:
        if isinstance(contents, Choice):
            return control.split(t, contents, checked)
        return throw(t, language.unbound, name) if contents is EMPTY else contents

    return checked(field_of(t, cell, CONTENTS))


@handles(language.store_cell, moves=True)
def _store_cell(t: Tracer, cell: Abstract, value: Abstract) -> Abstract:
    if not isinstance(cell, Record):
        t.give_up("a branch picks the variable that a closure assigns")
    set_field(t, cell, CONTENTS, value)
    return NONE


@handles(language.make_function)
def _make_function(
    t: Tracer, parent: Closure, code: Const, cells: Tuple, defaults: Abstract, named: Abstract
) -> Abstract:
    has_keywords = isinstance(named, Record) and fields_of(t, named)
    return Closure(
        code.value, parent.globals, None, cells.items, defaults, named if has_keywords else None
    )


def classes_of(t: Tracer, value: Abstract) -> frozenset[type]:
    match value:
        case Const():
            return frozenset([type(value.value)])
        case Value(type=Scalar(classes)):
            return classes
        case Value(type=Array(ndim=int())):
            return frozenset([np.ndarray])
        case Value(type=Shape()):
            return frozenset([tuple])
        case Value(type=Object(cls)) | Tuple(_, cls) | Record(cls):
            return frozenset([cls])
        case Closure():
            return frozenset([FunctionType])
        case Generator(is_rule=False):
            return frozenset([GeneratorType])
    t.give_up(f"it asks for the class of {describe(value)}")


def _agreed(t: Tracer, answers: Iterable[Any]) -> Abstract:
    if len(distinct := set(answers)) > 1:
        t.give_up("it asks for the class of a variable that changes its class")
    return Const(distinct.pop())


@handles(isinstance)
def _isinstance(t: Tracer, value: Abstract, classes: Abstract) -> Abstract:
    known = require_constant(t, classes, "a class")
    if not _goes_by_class(known):
        t.give_up("it asks isinstance of a class that looks at the instance")
    if isinstance(value, Record) and type(known) is not type and not issubclass(value.cls, known):
        names = t.inputs.name(value.cls), t.inputs.name(known)  # an abstract class may register it
        t.inputs.require(f"not issubclass({', '.join(names)})")
    return _agreed(t, (issubclass(cls, known) for cls in classes_of(t, value)))


def _goes_by_class(classes: Any) -> bool:
    if isinstance(classes, tuple | UnionType):
        return all(map(_goes_by_class, classes if isinstance(classes, tuple) else classes.__args__))
    check = getattr(type(classes), "__instancecheck__", None)
    return check in (type.__instancecheck__, ABCMeta.__instancecheck__)


@handles(type)
def _type(t: Tracer, value: Abstract) -> Abstract:
    return _agreed(t, classes_of(t, value))


@handles(callable)
def _callable(t: Tracer, value: Abstract) -> Abstract:
    if isinstance(value, Partial):
        return Const(True)
    return _agreed(t, ("__call__" in dir(cls) for cls in classes_of(t, value)))


@handles(np.isscalar)
def _is_scalar(t: Tracer, value: Abstract) -> Abstract:
    return _agreed(
        t, (issubclass(cls, (*np.ScalarType, np.generic)) for cls in classes_of(t, value))
    )


@handles(np.iscomplexobj, np.isrealobj, named=True)
def _is_complex(t: Tracer, function: Any, value: Abstract) -> Abstract:
    kind = as_number(t, value).type
    assert isinstance(kind, Scalar | Array)
    return Const(function(np.zeros((), kind.dtype)))


@handles(np.result_type)
def _result_type(t: Tracer, *values: Abstract) -> Abstract:
    def stand_in(value: Abstract) -> Any:
        kind = value.type if isinstance(value, Value) else None
        if isinstance(kind, Scalar) and kind.classes <= {bool, int, float, complex}:
            return kind.dtype.type(0).item()
        if isinstance(value, Const):
            return value.value
        return getattr(as_number(t, value).type, "dtype", None)

    return Const(np.result_type(*map(stand_in, values)))


@handles(min, max, named=True)
def _extreme(t: Tracer, pick: Any, first: Abstract, *others: Abstract) -> Abstract:
    if not others:
        return t.apply(_fold, Const(pick), first)

    def of_two(a: Abstract, b: Abstract) -> Abstract:
        if not (isinstance(a, Value) and isinstance(b, Value) and is_number(a) and is_number(b)):
            t.give_up(f"{pick.__name__} is applied to {describe(a)} and {describe(b)}")
        if isinstance(a, Const) and isinstance(b, Const):
            return Const(pick(a.value, b.value))
        is_better = operator.lt if pick is min else operator.gt
        kind = merged_type(t, a.type, b.type)
        if not isinstance(kind, Scalar):
            condition = t.compute(bool, t.apply(is_better, b, a))
            return control.branch(t, condition, lambda: [b], lambda: [a])[0]
        return t.emit(pick, kind, a, b)

    return functools.reduce(of_two, others, first)


@handles(math.prod)
def _product(t: Tracer, iterable: Abstract, /, *, start: Abstract = ONE) -> Abstract:
    return t.apply(_accumulate, Const(operator.mul), iterable, start)


@handles(functools.reduce)
def _reduce(t: Tracer, function: Abstract, iterable: Abstract, *start: Abstract) -> Abstract:
    return t.apply(_accumulate if start else _fold, function, iterable, *start)


@handles(any, all, named=True)
def _quantify(t: Tracer, which: Any, iterable: Abstract) -> Abstract:
    if not isinstance(iterable := iterator_of(t, iterable), Generator):
        iterable = t.apply(list, iterable)
    return t.apply(_search, iterable, Const(which is any))


# What follows is traced, not run.


def _by_keys(mapping: Any) -> dict[Any, Any]:
    return {key: mapping[key] for key in mapping.keys()}  # noqa: SIM118


def _accumulate(function: Any, iterable: Any, total: Any) -> Any:
    for item in iterable:
        total = function(total, item)
    return total


def _fold(function: Any, iterable: Any) -> Any:
    total = None
    for item in iterable:
        total = item if total is None else function(total, item)
    if total is None:
        raise ValueError("the iterable is empty")
    return total


def _search(iterable: Any, wanted: bool) -> bool:
    for item in iterable:
        if bool(item) == wanted:
            return wanted
    return not wanted
