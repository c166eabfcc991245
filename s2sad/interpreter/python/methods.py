"""Calls to the methods of built-in classes: containers, generators, numbers and arrays."""

from __future__ import annotations

import itertools
import operator
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, MutableMapping
from types import (
    BuiltinFunctionType,
    ClassMethodDescriptorType,
    FunctionType,
    GeneratorType,
    MappingProxyType,
    MethodDescriptorType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from s2sad.interpreter import arrays
from s2sad.interpreter.handlers import Args, Handler, Keywords, handles_instances
from s2sad.interpreter.operands import same_number
from s2sad.interpreter.primitives import call_by_rule, past_overrides
from s2sad.interpreter.python import access, array_holders  # noqa: F401  (registers a handler)
from s2sad.interpreter.python.access import pairs
from s2sad.interpreter.python.container_ops import CACHE, kept, keys, move, moving, nested
from s2sad.interpreter.python.iteration import check_native_iterator, elements, iterate
from s2sad.interpreter.python.keys import check_key
from s2sad.interpreter.python.lookup import BUILT_IN, NUMERIC, written_method
from s2sad.interpreter.python.operators import COMPARISON_METHODS, compare_by_method, number_method
from s2sad.interpreter.python.ordering import search, with_sort_key
from s2sad.interpreter.python.subclasses import viewed_as, wrap_array
from s2sad.interpreter.python.text import join, sink
from s2sad.interpreter.recording import Recording
from s2sad.rules.registry import find_rule
from s2sad.runtime.memory import address
from s2sad.runtime.reach import library_of

_MAPPINGS = dict, OrderedDict, defaultdict, MappingProxyType
_VIEWS = [
    type(view()) for d in ({0: 0}, OrderedDict({0: 0})) for view in (d.keys, d.values, d.items)
]
# Every method of these classes only moves references.
MOVING_CLASSES = (
    *(list, tuple, deque, set, frozenset, *_MAPPINGS, *_VIEWS, slice),
    *(SimpleNamespace, BaseException, FunctionType, property, classmethod, staticmethod, CACHE),
)
_SET_ALGEBRA = """update union intersection difference symmetric_difference issubset issuperset
    isdisjoint intersection_update difference_update symmetric_difference_update"""
_ADAPTED: dict[tuple[type, str], Handler] = {
    **{(c, n): moving(kept, iterate) for c in (list, deque) for n in ("__init__", "__iadd__")},
    **{(c, n): moving(kept, iterate) for c in (list, deque) for n in ("extend", "extendleft")},
    **{(c, n): moving(kept, pairs) for c in _MAPPINGS for n in ("__init__", "update", "__ior__")},
    **{(c, n): moving(kept, check_key) for c in _MAPPINGS for n in ("get", "pop", "setdefault")},
    **{(c, "fromkeys"): moving(kept, keys) for c in _MAPPINGS},
    **{(c, n): moving(kept, rest=keys) for c in (set, frozenset) for n in _SET_ALGEBRA.split()},
    **{(c, n): search for c in (list, tuple, deque) for n in ("index", "count", "remove")},
    (defaultdict, "__init__"): moving(kept, kept, pairs),
    (tuple, "__new__"): moving(kept, iterate),
    (frozenset, "__new__"): moving(kept, keys),
    (set, "__init__"): moving(kept, keys),
    (set, "add"): moving(kept, check_key),
    (str, "join"): join,
    (itertools.chain, "from_iterable"): moving(kept, nested),
}
_WRITERS = frozenset(
    {"append", "appendleft", "extend", "extendleft", "insert", "remove", "reverse", "rotate"}
    | {"clear", "pop", "popitem", "popleft", "sort", "update", "__iadd__", "__imul__", "__ior__"}
)
# Unlike a dict, an OrderedDict stores through the `__setitem__` of its subclass.
_THROUGH_SETITEM = {
    "__init__": MutableMapping.update,
    "update": MutableMapping.update,
    "setdefault": MutableMapping.setdefault,
    "copy": lambda mapping: type(mapping)(mapping),
}
_TEXT = frozenset({"__repr__", "__str__", "__format__", "hex"})
# These methods of numbers and arrays give a fact, the array itself, a view or nothing.
_WITHOUT_ARITHMETIC = frozenset(
    {"is_integer", "__len__", "__bool__", "__contains__", "setflags", "__array_namespace__"}
    | {"to_device", "__array_finalize__"}
)


@handles_instances(BuiltinFunctionType, MethodWrapperType)
def _built_in_function(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    owner = callee.__self__
    if isinstance(owner, np.ufunc) and callee.__name__ == "__call__":
        return run.call(owner, *args, **keywords)
    if owner is None or isinstance(owner, ModuleType | np.ufunc) or callee.__name__ == "__set__":
        if owner is np.add and callee.__name__ == "at":
            return arrays.add_at(run, callee, args, keywords)
        return call_by_rule(run, callee, args, keywords)
    if callee.__name__ == "__new__":
        return _method_of(run, owner, callee, args, keywords)
    # The first built-in one, since a class that overrides it gets here only through `super()`.
    classes = [callee.__objclass__] if hasattr(callee, "__objclass__") else type(owner).__mro__
    for cls in (*classes, *(owner.__mro__ if isinstance(owner, type) else ())):
        if isinstance(method := cls.__dict__.get(callee.__name__), BUILT_IN):
            return run.call(method, owner, *args, **keywords)
    return call_by_rule(run, callee, args, keywords)


@handles_instances(MethodDescriptorType, WrapperDescriptorType, ClassMethodDescriptorType)
def _unbound_method(run: Recording, method: Any, args: Args, keywords: Keywords) -> Any:
    return _method_of(run, method.__objclass__, method, args, keywords)


def _method_of(run: Recording, cls: type, method: Any, args: Args, keywords: Keywords) -> Any:
    name = method.__name__
    if not args:
        return method(**keywords)  # raises Python's own error
    if name in _WRITERS:
        run.check_write(args[0])
    if cls is OrderedDict and name in _THROUGH_SETITEM and written_method(args[0], "__setitem__"):
        return run.call(_THROUGH_SETITEM[name], *args, **keywords)
    if adapted := _ADAPTED.get((cls, name)):
        return adapted(run, method, args, keywords)
    if name in _PROTOCOLS:
        return _PROTOCOLS[name](run, method, *args)
    if name in COMPARISON_METHODS and len(args) == 2:
        return compare_by_method(run, COMPARISON_METHODS[name], *args, method=method)
    if name in _TEXT or cls.__module__ == "_csv":
        return sink(run, method, args, keywords)
    if name == "__get__":
        is_read = cls is property and args[1] is not None
        return run.call(args[0].fget, args[1]) if is_read else _described(run, method, args)
    if name == "__set__" and cls is property:
        return run.call(args[0].fset, *args[1:])
    if name == "__call__" and cls is not type:
        return run.call(*args, **keywords)
    if cls is list and name == "sort":
        return method(*args, **with_sort_key(run, keywords))
    if issubclass(cls, MOVING_CLASSES) and name != "__hash__":
        return move(run, method, args, keywords)
    if cls is GeneratorType or name == "__next__":
        check_native_iterator(run, args[0])
        return run.call(next, *args) if name == "__next__" else method(*args)
    if cls is type and name == "__call__":
        from s2sad.interpreter.python.calls import construct

        return construct(run, args[0], args[1:], keywords)
    if cls is type and name in ("mro", "__subclasses__"):
        return method(*args, **keywords)
    if cls is object and name != "__hash__":
        return _object_method(run, method, args, keywords)
    if issubclass(cls, NUMERIC) and run.reaches_active(args, keywords):
        return _numeric_method(run, cls, method, args, keywords)
    if cls.__name__ == "SuperLU" and name == "solve":
        from s2sad.interpreter.sparse.matrices import solve_factorised

        return solve_factorised(run, *args, *keywords.values())
    if cls is np.ndarray and name == "__iter__":
        return elements(run, *args)
    if cls is np.flatiter and name in ("copy", "__array__"):
        return run.call(np.ndarray.flatten, args[0].base)
    return call_by_rule(run, method, args, keywords)


def _described(run: Recording, method: Any, args: Args) -> Any:
    """Bind a built-in descriptor, which may be an attribute of a number or an array."""
    return arrays.attribute(run, args[1], getattr(args[0], "__name__", ""), method(*args))


_PROTOCOLS: dict[str, Any] = {
    "__getattribute__": lambda run, method, *args: access.built_in_attribute(run, *args),
    "__setattr__": access.set_built_in_attribute,
    "__getitem__": access.built_in_item,
    "__setitem__": access.set_built_in_item,
}


def _object_method(run: Recording, method: Any, args: Args, keywords: Keywords) -> Any:
    """Call a method of `object`, unless `__reduce_ex__` would reach the user's methods unseen."""
    if method.__name__ == "__reduce_ex__":
        if written := written_method(args[0], "__reduce__"):
            return run.call(written, args[0])
        for name in "__getstate__", "__getnewargs__", "__getnewargs_ex__":
            code = getattr(written_method(args[0], name), "__code__", None)
            if code and library_of(code.co_filename) is None:
                return run.opaque(method, args, keywords, f"it would call {name} unseen")
    return method(*args, **keywords)


def _array_ufunc(
    run: Recording, array: Any, ufunc: Any, how: str, /, *inputs: Any, **options: Any
) -> Any:
    """Do what `ndarray.__array_ufunc__` does, which leaves an operand's own method its turn."""
    own = np.ndarray.__array_ufunc__
    operands = *inputs, *options.get("out", ()), options.get("where")
    if any(getattr(type(each), "__array_ufunc__", own) is not own for each in operands):
        return NotImplemented
    return run.call(ufunc if how == "__call__" else getattr(ufunc, how), *inputs, **options)


def _array_function(
    run: Recording, array: Any, function: Any, types: Any, args: Any, keywords: Any
) -> Any:
    """Do what `ndarray.__array_function__` does."""
    if not all(issubclass(cls, np.ndarray) for cls in types):
        return NotImplemented
    return past_overrides(run, function, tuple(args), keywords)


def _over_buffer(run: Recording, new: Any, args: Args, keywords: Keywords) -> Any:
    """Do what `ndarray.__new__` does. Over an array of the same dtype, that makes a view."""
    buffer = keywords.get("buffer", args[3] if len(args) > 3 else None)
    if new is np.ndarray.__new__ and isinstance(buffer, np.ndarray):
        made = new(np.ndarray, *args[1:], **keywords)
        steps = address(made) - address(buffer), *made.strides
        if made.dtype == buffer.dtype and not any(step % made.itemsize for step in steps):
            return made if args[0] is np.ndarray else viewed_as(run, made, args[0], None)
    return run.opaque(new, args, keywords)


def _as_lists(run: Recording, array: Any) -> list[Any]:
    """Do what `tolist` does for an array of doubles, by the fast paths."""
    if array.ndim > 1:
        return [_as_lists(run, row) for row in array]
    return [*map(run.operation(float), elements(run, array))]


_ARRAY_PROTOCOLS: dict[str, Callable[..., Any]] = {
    "__array__": lambda run, *args, **keywords: run.call(np.asarray, *args, **keywords),
    "__array_ufunc__": _array_ufunc,
    "__array_function__": _array_function,
    "__iter__": elements,
}


def _numeric_method(run: Recording, cls: type, method: Any, args: Args, keywords: Keywords) -> Any:
    """Call a built-in method of a number or an array, in a call that reaches an active value."""
    name, (value, *rest) = method.__name__, args
    if name in _WITHOUT_ARITHMETIC:
        return method(*args, **keywords)
    if name in _ARRAY_PROTOCOLS:
        return _ARRAY_PROTOCOLS[name](run, *args, **keywords)
    if name == "__new__":
        if cls not in (float, complex):
            return _over_buffer(run, method, args, keywords)
        number = run.call(cls, *rest, **keywords)
        return same_number(run, method(value, number), number)
    if name in ("__copy__", "__deepcopy__") and not value.dtype.hasobject:
        return run.call(np.ndarray.copy, value, "K") if cls is np.ndarray else value
    if name in ("item", "tolist") and value.dtype == object:
        return method(*args, **keywords)  # only moves references
    if name == "tolist" and run.fast and type(value) is np.ndarray:
        if value.dtype == float and value.ndim:
            return _as_lists(run, value)
    if name == "__array_wrap__":
        if cls is np.ndarray:
            return wrap_array(run, *args, **keywords)
        return method(*args, **keywords)  # gives a view
    if name.endswith("__"):
        return number_method(run, method, args)
    if cls is np.ndarray or find_rule(method):
        return call_by_rule(run, method, args, keywords)
    if name == "conjugate" and isinstance(value, float | complex):
        return same_number(run, method(value), run.call(np.conjugate, value))
    if not issubclass(cls, np.generic) or not hasattr(np.ndarray, name):
        return run.opaque(method, args, keywords)
    result = run.call(getattr(np.ndarray, name), run.call(np.asarray, value), *rest, **keywords)
    is_scalar = isinstance(result, np.ndarray) and not result.ndim
    return run.call(operator.getitem, result, ()) if is_scalar else result
