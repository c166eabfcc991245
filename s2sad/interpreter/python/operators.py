"""Python's operators and conversions, with the special methods behind them interpreted."""

from __future__ import annotations

import math
import operator
from abc import ABCMeta
from collections import deque
from collections.abc import ItemsView, KeysView
from types import GenericAlias, NoneType, UnionType
from typing import Any

import numpy as np

from s2sad.interpreter import arrays
from s2sad.interpreter.handlers import Args, Keywords, call_as_is, handles
from s2sad.interpreter.object_arrays import UNARY_UFUNCS
from s2sad.interpreter.operands import base_view, is_array_like, operand, same_number
from s2sad.interpreter.primitives import call_by_rule, call_rule
from s2sad.interpreter.python.keys import KEYED, look_up, note_method
from s2sad.interpreter.python.lookup import NUMERIC, PLAIN, call_method, lookup, written_method
from s2sad.interpreter.python.ordering import compare_sequences, matches
from s2sad.interpreter.python.parsing import parsed
from s2sad.interpreter.python.proxies import call_shielded, is_inert, shielded
from s2sad.interpreter.python.subclasses import is_subclassed
from s2sad.interpreter.python.text import formatting
from s2sad.interpreter.recording import Recording
from s2sad.interpreter.shadow import boxed
from s2sad.interpreter.taint import holds_numerals
from s2sad.ir.operators import BINARY, COMPARISONS, IN_PLACE, MIRRORED, Function, Operator, turns
from s2sad.ir.types import NUMBERS
from s2sad.rules.comparisons import TESTS
from s2sad.rules.registry import find_rule

_BINARY: dict[Function, Operator] = {**BINARY, divmod: Operator("divmod", "divmod()", np.divmod)}
COMPARISON_METHODS = {f"__{each.name}__": op for op, each in COMPARISONS.items()}
_UNARY: dict[Function, str] = {
    **{getattr(operator, name): name for name in ("neg", "pos", "invert", "abs", "index")},
    **{function: function.__name__ for function in (abs, round, int, float, complex)},
    **{function: function.__name__ for function in (math.floor, math.ceil, math.trunc)},
}
_UFUNC = "__array_ufunc__"
_OF_SETS = operator.or_, operator.and_, operator.xor, operator.sub
_TOWER = int, float, complex  # each does arithmetic with those before it
_HOOKS = _UFUNC, "__array_wrap__"
_TYPES = type, UnionType, GenericAlias, NoneType
_SEQUENCES = (list, tuple, deque)
_COLLECTIONS = (*_SEQUENCES, dict, set, frozenset, KeysView, ItemsView)


@handles(*_BINARY)
def binary(run: Recording, op: Function, args: Args, keywords: Keywords) -> Any:
    a, b = args
    if type(a) in PLAIN and type(b) in PLAIN:
        return op(a, b) if type(a) is int is type(b) else call_by_rule(run, op, args, {})
    if op is operator.mod and isinstance(a, str | bytes):
        return formatting(run, op, args, keywords)
    if run.has_varying_keys and op in _OF_SETS and isinstance(a, KEYED):
        note_method(run, op.__name__, args)
    name, symbol, ufunc = _BINARY[op]
    forward, reflected = f"__{name}__", f"__r{name}__"
    is_repetition = op is operator.mul and all(
        isinstance(x, (*_SEQUENCES, np.integer)) for x in args
    )
    has_built_in = is_repetition
    for method_name, is_reflected in turns(name, type(a), type(b)):
        owner, other = (b, a) if is_reflected else (a, b)
        if method := written_method(owner, method_name):
            result = call_method(run, method, owner, other)
            if result is not NotImplemented:
                return result
        elif not isinstance(owner, NUMERIC):
            has_built_in |= hasattr(type(owner), method_name)
        elif _accepts(owner, other) and not is_repetition:
            if isinstance(owner, np.ndarray | np.generic) and any(
                is_subclassed(x) or any(written_method(x, n) for n in (*_HOOKS, forward, reflected))
                for x in args
            ):
                return run.call(ufunc, a, b)
            return call_by_rule(run, op, args, {})
    if not has_built_in:
        names = f"{type(a).__name__!r} and {type(b).__name__!r}"
        symbol += " or pow()" if op is operator.pow else ""
        raise TypeError(f"unsupported operand type(s) for {symbol}: {names}")
    if isinstance(a, _COLLECTIONS) or isinstance(b, _COLLECTIONS):
        return op(*(x if isinstance(x, _COLLECTIONS) else shielded(run, x) for x in args))
    if op is operator.or_ and all(isinstance(x, _TYPES) for x in args):
        return a | b  # a union, for which it would be slow to search all that the classes reach
    return run.opaque(op, args, keywords)


def _accepts(number: Any, other: Any) -> bool:
    """Tell whether a number or an array does the operation itself, or leaves it to `other`."""
    if not isinstance(number, np.ndarray | np.generic):
        takes = next(k for k, cls in enumerate(_TOWER) if isinstance(number, cls))
        return isinstance(other, _TOWER[: takes + 1])
    if isinstance(other, NUMERIC):
        return True
    if hasattr(type(other), "__array_ufunc__"):
        return type(other).__array_ufunc__ is not None
    if getattr(other, "__array_priority__", -1e6) > number.__array_priority__:
        return False
    return isinstance(number, np.ndarray) or is_array_like(other)


@handles(*IN_PLACE)
def in_place(run: Recording, op: Function, args: Args, keywords: Keywords) -> Any:
    a, b = args
    if type(a) in NUMBERS:
        return binary(run, IN_PLACE[op], args, keywords)
    name = f"__{op.__name__}__"
    if method := written_method(a, name):
        result = call_method(run, method, a, b)
        if result is not NotImplemented:
            return result
    elif isinstance(a, np.ndarray):
        if _accepts(a, b):
            return _update_array(run, op, a, b)
    elif hasattr(type(a), name) and not isinstance(b, np.ndarray):  # an array takes over the sum
        return run.call(getattr(a, name), b)
    return binary(run, IN_PLACE[op], args, keywords)


def _update_array(run: Recording, op: Function, array: Any, other: Any) -> Any:
    run.check_write(array)
    if not run.reaches_active(array, other):
        return op(array, other)
    is_wrapped = is_subclassed(array) or is_subclassed(other) or written_method(other, _UFUNC)
    if op is not operator.imatmul and (is_wrapped or array.dtype == object):
        return run.call(BINARY[IN_PLACE[op]].ufunc, array, other, out=(array,))
    result = run.call(IN_PLACE[op], array, operand(run, other))
    if np.shape(result) != array.shape or not np.can_cast(result.dtype, array.dtype, "same_kind"):
        return op(array, other)  # raises NumPy's own error
    arrays.write(run, array, ..., result)
    return array


@handles(operator.concat, operator.iconcat)
def _concatenate(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    if len(args) != 2 or isinstance(args[0], NUMERIC) or not hasattr(args[0], "__getitem__"):
        return call_shielded(run, callee, args, keywords)  # raises Python's own error
    return run.call(operator.add if callee is operator.concat else operator.iadd, *args)


@handles(pow)
def _power(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    if len(args) == 2 and not keywords:
        return binary(run, operator.pow, args, keywords)
    return run.opaque(callee, args, keywords)


@handles(*COMPARISONS)
def _compare(run: Recording, op: Function, args: Args, keywords: Keywords) -> Any:
    a, b = args
    if type(a) in PLAIN and type(b) in PLAIN:
        result = op(a, b)
        if not type(a) is int is type(b):
            run.ties.compared(TESTS[op], args, result)
        return result
    order = [(a, op, b), (b, MIRRORED[op], a)]
    if type(a) is not type(b) and isinstance(b, type(a)):
        order.reverse()
    for owner, asked, other in order:
        if (result := compare_by_method(run, asked, owner, other)) is not NotImplemented:
            return result
    if op in (operator.eq, operator.ne):
        return op(id(a), id(b))
    names = f"{type(a).__name__!r} and {type(b).__name__!r}"
    raise TypeError(f"{COMPARISONS[op].symbol!r} not supported between instances of {names}")


def compare_by_method(run: Recording, op: Function, a: Any, b: Any, method: Any = None) -> Any:
    """Do what a special method of the first operand does: this built-in one, or else its own."""
    name = f"__{op.__name__}__"
    if method is None and (written := written_method(a, name)):
        return call_method(run, written, a, b)
    method = method or lookup(type(a), name)
    owner: Any = getattr(method, "__objclass__", object)
    if method is object.__ne__:
        is_equal = compare_by_method(run, operator.eq, a, b)
        return is_equal if is_equal is NotImplemented else run.call(operator.not_, is_equal)
    if owner in _SEQUENCES and isinstance(b, owner):
        rows = (list(vars(owner)["__iter__"](each)) for each in (a, b))
        return compare_sequences(run, op, *rows)
    if run.has_varying_keys and isinstance(a, KEYED) and isinstance(b, KEYED):
        note_method(run, name, (a, b))
    if owner is dict and isinstance(b, dict) and op in (operator.eq, operator.ne):
        if dict.keys(a) == dict.keys(b):
            values = ([dict.__getitem__(each, key) for key in dict.keys(a)] for each in (a, b))
            return compare_sequences(run, op, *values)
    if isinstance(a, np.ndarray | np.generic) and not is_inert((a, b)):
        if not _accepts(a, b):
            return NotImplemented
        if run.reaches_active(a, b):
            return run.call(COMPARISONS[op].ufunc, a, b)
    result = method(a, b)
    if result is not NotImplemented and isinstance(a, NUMERIC):
        run.ties.compared(TESTS[op], (a, b), result)
    return result


@handles(*_UNARY)
def _unary(run: Recording, function: Function, args: Args, keywords: Keywords) -> Any:
    if args and (method := written_method(args[0], f"__{_UNARY[function]}__")):
        return call_method(run, method, *args, **keywords)
    if function in (float, complex) and len(args) == 1 and type(args[0]) in (str, bytes):
        return parsed(run, function, args[0])
    if function in (float, complex) and run.text_taint.is_set and holds_numerals(args):
        run.text_taint.refuse_parsing(function)
    if keywords and (rule := find_rule(function)):
        return call_rule(run, rule, function, args, keywords)
    if args and is_subclassed(args[0]) and function in UNARY_UFUNCS:
        return run.call(UNARY_UFUNCS[function], *args)
    if function is float and args and isinstance(args[0], float):
        return same_number(run, float.conjugate(args[0]), args[0])
    return call_by_rule(run, function, args, {})


@handles(operator.truth, bool, operator.not_)
def _truth(run: Recording, function: Function, args: Args, keywords: Keywords) -> Any:
    if args and type(args[0]) not in PLAIN:
        name = "__bool__" if hasattr(type(args[0]), "__bool__") else "__len__"
        if method := written_method(args[0], name):
            return function(call_method(run, method, args[0]))
    result = function(*args)
    if args and type(args[0]) not in (bool, np.bool_) and isinstance(args[0], NUMERIC):
        run.ties.compared(TESTS[function], args, result)
    return result


@handles(len)
def _length(run: Recording, function: Function, args: Args, keywords: Keywords) -> Any:
    if len(args) == 1 and (method := written_method(args[0], "__len__")):
        return operator.index(call_method(run, method, args[0]))
    return len(*args)


# These look only at classes. A `Protocol` leads here, and checks that `abc` is its caller.
handles(ABCMeta.__instancecheck__, ABCMeta.__subclasscheck__)(call_as_is)


@handles(operator.contains)
def _contains(run: Recording, function: Function, args: Args, keywords: Keywords) -> Any:
    container, item = args
    if method := written_method(container, "__contains__"):
        return run.call(bool, call_method(run, method, container, item))
    if isinstance(container, KEYED):
        return look_up(run, container, item) in container
    is_searched = isinstance(container, _SEQUENCES) or not hasattr(container, "__contains__")
    if is_searched and not (
        type(item) in (int, str) and type(container) in _SEQUENCES and is_inert(container)
    ):
        return any(matches(run, container, item))
    if isinstance(container, np.ndarray):
        return bool(np.any(run.call(operator.eq, container, item)))
    if (is_there := item in container) and isinstance(item, float | np.floating):
        run.ties.compared(TESTS[operator.eq], (item, boxed(item)), is_there)
    return is_there


def number_method(run: Recording, method: Any, args: Args) -> Any:
    """Do an operator that was called by the name of its built-in method, as through `super()`."""
    name = method.__name__.strip("_")
    is_array = issubclass(method.__objclass__, np.ndarray | np.generic)
    own = args[0] if is_array else operand(run, args[0])
    for op, (forward, _, ufunc) in _BINARY.items():
        if name in (forward, f"r{forward}"):
            if not _accepts(own, args[1]):
                return NotImplemented
            pair = own, args[1] if is_array else operand(run, args[1])
            return run.call(ufunc if is_array else op, *(pair if name == forward else pair[::-1]))
        if name == f"i{forward}":
            return _update_array(run, getattr(operator, name), own, args[1])
    for function, unary_name in _UNARY.items():
        if name == unary_name:
            if is_array and function in UNARY_UFUNCS:
                return run.call(UNARY_UFUNCS[function], own)
            return call_by_rule(run, function, (base_view(own), *args[1:]), {})
    return run.opaque(method, args, {})
