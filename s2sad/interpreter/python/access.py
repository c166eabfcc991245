"""Attributes and subscripts, with properties, descriptors and special methods interpreted."""

from __future__ import annotations

import operator
from collections import defaultdict, deque
from collections.abc import Mapping
from enum import EnumType
from functools import partial, reduce
from types import GetSetDescriptorType, MappingProxyType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from s2sad.interpreter import arrays
from s2sad.interpreter.handlers import Args, Keywords, handles, handles_instances
from s2sad.interpreter.opaque.calls import hidden_attribute
from s2sad.interpreter.opaque.footprint import Hidden
from s2sad.interpreter.python.iteration import iterate
from s2sad.interpreter.python.keys import distinct, for_storing, look_up, note_stored
from s2sad.interpreter.python.lookup import NUMERIC, call_method, lookup, written_method
from s2sad.interpreter.python.proxies import is_built_in, shielded
from s2sad.interpreter.python.subclasses import call_with_hooks, has_hooks
from s2sad.interpreter.recording import Recording
from s2sad.rules.numpy.writers import Flat, setter
from s2sad.rules.registry import find_rule
from s2sad.runtime.structure import leaves

_FIELDS = GetSetDescriptorType, MemberDescriptorType
_VIEWS = "T", "mT", "real", "imag"


@handles(getattr, hasattr)
def _get_attribute(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    value, name, *default = args
    if callee is getattr and not default:
        return getattr(value, name) if type(value) is ModuleType else _attribute(run, value, name)
    try:
        with run.may_catch():
            found = _attribute(run, value, name)
    except AttributeError:
        return default[0] if default else False
    return found if default else True


def _attribute(run: Recording, value: Any, name: str) -> Any:
    if type(value) is EnumType and name in value._member_map_:
        return getattr(value, name)
    fallback = written_method(value, "__getattr__")
    if method := written_method(value, "__getattribute__"):
        find, args = call_method, (run, method, value, name)
    else:
        find, args = built_in_attribute, (run, value, name)  # type: ignore[assignment]
    if fallback is None:
        return find(*args)
    try:
        with run.may_catch():
            return find(*args)
    except AttributeError:
        return call_method(run, fallback, value, name)


def built_in_attribute(run: Recording, value: Any, name: str) -> Any:
    """Do what `object.__getattribute__` does, or the same method of another built-in class."""
    cls, subject = type(value), value
    if cls is super:
        subject, order = value.__self__, value.__self_class__.__mro__
        later = order[order.index(value.__thisclass__) + 1 :]
        descriptor = next((vars(base)[name] for base in later if name in vars(base)), None)
    else:
        descriptor = lookup(cls, name)
    if type(descriptor) is property and descriptor.fget is not None:
        return run.call(descriptor.fget, subject)
    if isinstance(descriptor, property) and not written_method(descriptor, "__get__"):
        return run.call(descriptor.fget, subject)
    if descriptor is not None and (getter := written_method(descriptor, "__get__")):
        is_data = hasattr(type(descriptor), "__set__") or hasattr(type(descriptor), "__delete__")
        if is_data or cls is super or name not in getattr(value, "__dict__", ()):
            return call_method(run, getter, descriptor, subject, type(subject))
    elif hasattr(type(descriptor), "fget") and hasattr(subject, "__dict__"):
        if not (isinstance(descriptor, property) or issubclass(cls, type)):
            return _compiled_property(run, descriptor, subject)
    if issubclass(cls, type) and not hasattr(type(descriptor), "__set__"):
        member = lookup(value, name)
        if member is not None and (getter := written_method(member, "__get__")):
            return call_method(run, getter, member, None, value)
    if name in _VIEWS and type(descriptor) in _FIELDS and has_hooks(cls):
        return call_with_hooks(run, getattr, (value, name), {})
    for base in cls.__mro__:
        if hasattr(vars(base).get("__getattribute__"), "__objclass__"):
            break
    if run.notes and type(descriptor) in _FIELDS and type(run.notes.get(id(subject))) is Hidden:
        if not name.endswith("__"):
            return hidden_attribute(run, vars(base)["__getattribute__"], value, name)
    may_have_old_slot = base is object and is_built_in(cls)  # as in `_set_attribute`
    found = (getattr if may_have_old_slot else vars(base)["__getattribute__"])(value, name)
    if isinstance(subject, NUMERIC) and type(descriptor) in _FIELDS:
        return arrays.attribute(run, subject, name, found)
    if run.notes.get(id(value)) and type(descriptor) in _FIELDS and not name.endswith("__"):
        if any(leaves(found)):
            run.refusals.refuse(
                f"{cls.__name__}.{name}",
                f"It depends on {run.variables}, and is computed outside Python.",
                "Use the object's methods, or a dense factorisation.",
            )
    return found


def _compiled_property(run: Recording, descriptor: Any, subject: Any) -> Any:
    """Read a property of a compiled class of descriptor, which would call its function unseen.

    pandas' `cache_readonly` is one, and other libraries use it too.
    """
    function = descriptor.fget
    if type(descriptor).__name__ != "CachedProperty":
        return run.opaque(descriptor.__get__, (subject, type(subject)), {}, "it calls back unseen")
    if getattr(subject, "_cache", None) is None:
        subject._cache = {}
    if function.__name__ not in subject._cache:
        subject._cache[function.__name__] = run.call(function, subject)
    return subject._cache[function.__name__]


@handles(setattr)
def _set_attribute(run: Recording, callee: Any, args: Args, keywords: Keywords) -> None:
    if method := written_method(args[0], "__setattr__"):
        call_method(run, method, *args)
    else:
        store = lookup(type(args[0]), "__setattr__")
        # A class with only the old slot `tp_setattr`, as f2py's, rejects what it seems to inherit.
        set_built_in_attribute(run, setattr if store is object.__setattr__ else store, *args)


def set_built_in_attribute(run: Recording, store: Any, target: Any, name: str, value: Any) -> None:
    descriptor = lookup(type(target), name)
    if run.fast and isinstance(target, type):
        run.fast.forget_classes()
    if not isinstance(target, np.ndarray):
        run.check_write(target)
    if descriptor is not None and (method := written_method(descriptor, "__set__")):
        call_method(run, method, descriptor, target, value)
    elif isinstance(descriptor, property) and descriptor.fset is not None:
        run.call(descriptor.fset, target, value)
    elif isinstance(target, np.ndarray) and type(descriptor) is GetSetDescriptorType:
        if name == "shape":
            store(target, name, value)
        elif find_rule(setter(name)):
            run.call(setter(name), target, value)
        else:
            run.opaque(store, (target, name, value), {})
    elif _keeps_references(target, descriptor):
        store(target, name, value)
    else:
        run.opaque(store, (target, name, value), {}, "the attribute is stored outside Python")


def _keeps_references(target: Any, descriptor: Any) -> bool:
    if not hasattr(type(descriptor), "__set__") or isinstance(descriptor, property):
        return True
    owner = getattr(descriptor, "__objclass__", None)
    return owner is not None and (
        "__slots__" in vars(owner)
        or descriptor.__name__.endswith("__")
        or owner.__module__ in ("builtins", "collections")
    )


@handles(delattr)
def _delete_attribute(run: Recording, callee: Any, args: Args, keywords: Keywords) -> None:
    target, name = args
    descriptor = lookup(type(target), name)
    if method := written_method(target, "__delattr__"):
        call_method(run, method, target, name)
    elif isinstance(descriptor, property) and descriptor.fdel is not None:
        run.call(descriptor.fdel, target)
    else:
        delattr(target, name)


@handles(operator.getitem)
def _get_item(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    container, key = args
    if type(container) in (list, tuple):
        return container[key if type(key) is int else shielded(run, key)]
    if method := written_method(container, "__getitem__"):
        return call_method(run, method, container, key)
    return built_in_item(run, lookup(type(container), "__getitem__"), container, key)


def built_in_item(run: Recording, method: Any, container: Any, key: Any) -> Any:
    if isinstance(container, np.ndarray):
        return arrays.read(run, container, key)
    if isinstance(container, dict | MappingProxyType):
        key = look_up(run, container, key, is_read=True)
    if isinstance(container, dict) and not dict.__contains__(container, key):
        if missing := written_method(container, "__missing__"):
            return call_method(run, missing, container, key)
        if isinstance(container, defaultdict) and container.default_factory:
            container[note_stored(run, key)] = made = run.call(container.default_factory)
            return made
    if method is None:
        return container[key]  # a generic class, or Python's own error
    if isinstance(container, list | tuple | dict | deque | MappingProxyType | str | range):
        return method(container, key)
    if isinstance(container, np.flatiter):
        return run.call(Flat.__getitem__, Flat(container.base), key)
    if isinstance(container, np.generic) and run.slot_of(container):
        if isinstance(container, np.void):
            return arrays.read_field(run, container, key)
        return arrays.read(run, run.call(np.asarray, container), key)
    return run.opaque(method, (container, key), {})


@handles(operator.setitem)
def _set_item(run: Recording, callee: Any, args: Args, keywords: Keywords) -> None:
    if method := written_method(args[0], "__setitem__"):
        call_method(run, method, *args)
    else:
        set_built_in_item(run, lookup(type(args[0]), "__setitem__"), *args)


def set_built_in_item(run: Recording, method: Any, container: Any, key: Any, value: Any) -> None:
    if isinstance(container, np.ndarray):
        arrays.write(run, container, key, value)
    elif isinstance(container, list | dict | deque):
        run.check_write(container)
        if isinstance(container, dict):
            key = for_storing(run, container, key)
        method(container, key, list(iterate(run, value)) if isinstance(key, slice) else value)
    elif isinstance(container, np.void) and container.dtype.names:
        name = key if isinstance(key, str | list) else container.dtype.names[key]
        arrays.write(run, np.asarray(container), name, value)
    elif isinstance(container, np.flatiter):
        run.call(Flat.__setitem__, Flat(container.base), key, value)
    elif method is None:
        container[key] = value  # raises Python's own error
    else:
        run.opaque(method, (container, key, value), {})


@handles(operator.delitem)
def _delete_item(run: Recording, callee: Any, args: Args, keywords: Keywords) -> None:
    run.check_write(args[0])
    if method := written_method(args[0], "__delitem__"):
        call_method(run, method, *args)
    else:
        container, key = args
        del container[look_up(run, container, key) if isinstance(container, dict) else key]


def pairs(run: Recording, source: Any) -> Any:
    """Return the pairs that `dict(source)` takes."""
    if isinstance(source, dict) and not written_method(source, "__iter__"):
        return source
    if isinstance(source, Mapping) or run.call(hasattr, source, "keys"):
        keys = iterate(run, run.call(run.call(getattr, source, "keys")))
        return [(key, run.call(operator.getitem, source, key)) for key in keys]
    found = [tuple(iterate(run, pair)) for pair in iterate(run, source)]
    distinct(run, [note_stored(run, pair[0]) for pair in found if pair])
    return found


@handles_instances(operator.itemgetter, operator.attrgetter)
def _getter(run: Recording, getter: Any, args: Args, keywords: Keywords) -> Any:
    (value,), keys = args, getter.__reduce__()[1]
    if isinstance(getter, operator.itemgetter):
        found = [run.call(operator.getitem, value, key) for key in keys]
    else:
        found = [reduce(lambda v, n: _attribute(run, v, n), key.split("."), value) for key in keys]
    return tuple(found) if len(found) > 1 else found[0]


@handles_instances(operator.methodcaller)
def _method_caller(run: Recording, caller: Any, args: Args, keywords: Keywords) -> Any:
    constructor, given = caller.__reduce__()  # with keywords, a partial that holds the name too
    bound = partial(constructor, *given)
    method = run.call(getattr, *args, bound.args[0])
    return run.call(method, *bound.args[1:], **bound.keywords)
