"""Attributes, methods and construction of objects that exist only at compile time."""

from __future__ import annotations

import dataclasses
import inspect
import operator
from enum import Enum
from functools import cached_property, partial
from types import FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sad.ir.nodes import Const, Value
from s2sad.ir.types import NUMPY_NUMBERS, Array, Object, Scalar, python_class
from s2sad.rules.definitions import definition_of, is_followed
from s2sad.runtime.structure import (
    HEAP_TYPE,
    is_frozen_dataclass,
)
from s2sad.specialise.handlers import handles
from s2sad.specialise.inputs import is_plain_class, is_plain_namedtuple
from s2sad.specialise.opaque import stores
from s2sad.specialise.records import field_of, is_partial, require_constant, set_field
from s2sad.specialise.text import sink
from s2sad.specialise.values import (
    ITEMS,
    NONE,
    Abstract,
    Partial,
    Record,
    Tuple,
    describe,
    is_dict_subclass,
)
from s2sad.support.generated import is_generated
from s2sad.support.identity import is_own_module, top_package
from s2sad.support.versions import PLACEHOLDER, module_name

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Keywords, Tracer

MISSING = object()
_STEADY_MODULES = ("numpy", "math", "cmath", "operator", "builtins", "functools", "itertools")


def is_unread(module: str) -> bool:
    """Tell whether a module's functions are known here by their rules, and never by source."""
    return top_package(module) in ("numpy", "scipy") and not is_followed(module)


def lookup(cls: type, name: str, after: type | None = None) -> Any:
    """Find a name in a class or its bases, running no descriptor."""
    bases = cls.__mro__[cls.__mro__.index(after) + 1 :] if after else cls.__mro__
    for base in bases:  # guards call this, and a generator would take three times as long
        if name in (members := base.__dict__):
            return members[name]
    return MISSING


def _member_code(t: Tracer, cls: type, name: str, after: Any = None) -> str:
    """Return how a guard finds a member of a class."""
    return f"{t.inputs.name(lookup)}({t.inputs.name(cls)}, {name!r}, {t.inputs.name(after)})"


def _class_member(
    t: Tracer, cls: type, name: str, owner: Abstract | None, after: Any = None
) -> Abstract:
    """Return a class's attribute as `owner` sees it; with no owner, as the class does."""
    member = lookup(cls, name, after)
    if member is MISSING:
        t.give_up(f"{cls.__name__} has no attribute {name}")
    if isinstance(member, FunctionType) and is_own_module(module_name(cls)) and owner:
        return Partial(t.inputs.fixed(member), (owner,))  # nobody rebinds it, so it needs no guard
    t.inputs.watch(cls)
    if t.python.classes and (assigned := stores.assigned_member(t, cls, name, after)):
        return assigned
    code, text = _member_code(t, cls, name, after), f"{cls.__name__}_{name}"
    if isinstance(member, staticmethod | classmethod):
        function = t.inputs.read(member.__func__, f"{code}.__func__", text)
        return function if isinstance(member, staticmethod) else Partial(function, (Const(cls),))
    if type(member) is property and owner is not None:
        return t.call(t.inputs.read(member.fget, f"{code}.fget", text), [owner], {})
    if isinstance(member, FunctionType) or (hasattr(member, "__objclass__") and callable(member)):
        is_built_in = not isinstance(member, FunctionType) and cls.__module__ == "builtins"
        function = Const(member) if is_built_in else t.inputs.read(member, code, text)
        return function if owner is None else Partial(function, (owner,))
    if type(member) is cached_property and isinstance(owner, Record) and cls.__dictoffset__:
        value = t.call(t.inputs.read(member.func, f"{code}.func", text), [owner], {})
        set_field(t, owner, member.attrname, value)
        return value
    if _is_written_in_python(member, "__get__") and type(member) is not cached_property:
        descriptor = t.inputs.read(member, code, text)
        return t.apply(type(member).__get__, descriptor, owner or NONE, Const(cls))
    if hasattr(type(member), "__get__") and not (owner is None and type(member) is property):
        t.give_up(f"{cls.__name__}.{name} is a descriptor")
    return t.inputs.read(member, code, text)


def _is_written_in_python(member: Any, method: str) -> bool:
    return isinstance(lookup(type(member), method), FunctionType) and is_plain_class(type(member))


def special_method(t: Tracer, owner: Record | Tuple, name: str) -> Abstract:
    return _class_member(t, owner.cls, name, owner)


def has_method(value: Abstract, name: str) -> bool:
    """Tell whether the user's class of a value defines a special method."""
    return isinstance(value, Record | Tuple) and isinstance(lookup(value.cls, name), FunctionType)


@handles(getattr)
def get_attribute(t: Tracer, owner: Abstract, attribute: Abstract) -> Abstract:
    name = require_constant(t, attribute, "the name of an attribute")
    match owner:
        case Value(type=Scalar() | Array() as kind):
            return _array_attribute(t, owner, kind, name)
        case Const(value=constant):
            return _constant_attribute(t, constant, name)
        case Value(type=Object(cls)) if issubclass(cls, list | dict | tuple):
            t.give_up(f"it uses a {cls.__name__}")
        case Value(type=Object(cls)) if hasattr(lookup(cls, name), "__call__"):  # noqa: B004
            return Partial(Const(lookup(cls, name)), (owner,))
        case Record(cls) if cls is super:
            after, instance = (field_of(t, owner, key) for key in ("after", "instance"))
            assert isinstance(after, Const) and isinstance(instance, Record)
            return _class_member(t, instance.cls, name, instance, after.value)
        case Record(cls) | Tuple(_, cls) if name == "__class__":
            return Const(cls)
        case Record(cls) if cls in (list, dict) and hasattr(cls, name):
            return Partial(Const(getattr(cls, name)), (owner,))
        case Record():  # `lookups` takes those that are instances
            return _class_member(t, owner.cls, name, owner)
        case Tuple(items, cls):
            names = (
                ("start", "stop", "step") if cls in (slice, range) else getattr(cls, "_fields", ())
            )
            if name == "_replace":
                return Partial(Const(dataclasses.replace), (owner,))
            return items[names.index(name)] if name in names else _class_member(t, cls, name, owner)
    t.give_up(f"it reads the attribute {name} of {describe(owner)}")


def _array_attribute(t: Tracer, array: Value, kind: Scalar | Array, name: str) -> Abstract:
    is_python = isinstance(kind, Scalar) and not kind.classes & NUMPY_NUMBERS
    if not hasattr(kind.dtype.type if is_python else np.ndarray, name) or (
        is_python and name not in ("real", "imag", "conjugate")
    ):
        t.give_up(f"it reads the attribute {name} of {describe(array)}")
    if name == "dtype":
        if isinstance(kind, Scalar) and len(kind.classes & NUMPY_NUMBERS) > 1 and not t.in_rule:
            t.give_up("it asks for the dtype of a variable that changes its class")
        return Const(kind.dtype)
    if name in ("shape", "ndim", "size"):
        return t.apply(getattr(np, name), array)
    if isinstance(kind, Scalar) and name in ("copy", "item"):
        return Partial(
            Const(python_class(kind.dtype) if name == "item" else operator.pos), (array,)
        )
    member = getattr(np.ndarray, name)
    return Partial(Const(member), (array,)) if callable(member) else t.apply(member, array)


def _constant_attribute(t: Tracer, constant: Any, name: str) -> Abstract:
    if isinstance(constant, type) and constant.__flags__ & HEAP_TYPE:
        if is_plain_class(constant) or not t.in_rule:
            if (found := _class_attribute(t, constant, name)) is not None:
                return found
    if isinstance(constant, ModuleType) and t.python.modules:
        if assigned := stores.assigned_global(t, vars(constant), name):
            return assigned
    if not hasattr(constant, name):
        t.give_up(f"{describe(Const(constant))} has no attribute {name}")
    member = getattr(constant, name)
    if isinstance(constant, ModuleType):
        is_steady = top_package(constant.__name__) in _STEADY_MODULES
        if not (t.in_rule or is_steady and constant.__name__ != "numpy.random"):  # that is mocked
            code = f"{t.inputs.name(constant)}.{name}"
            t.inputs.namespaces[id(vars(constant))] = vars(constant)
            return t.inputs.read(member, code, name)
    elif isinstance(constant, str | Enum) and callable(member):
        return _class_member(t, type(constant), name, Const(constant))
    elif isinstance(constant, Enum) and name not in ("name", "value"):
        if lookup(type(constant), name) is not MISSING:
            return _class_member(t, type(constant), name, Const(constant))
        return t.inputs.read(member, f"{t.inputs.name(constant)}.{name}", name)
    elif not isinstance(constant, np.dtype | np.ufunc | np.finfo | np.iinfo | type | Enum):
        t.give_up(f"it reads the attribute {name} of {describe(Const(constant))}")
    return t.inputs.fixed(member, name)


def _class_attribute(t: Tracer, cls: type, name: str) -> Abstract | None:
    """Do what `type.__getattribute__` does. Return None for what nobody can rebind."""
    meta = type(cls)
    of_meta, own = lookup(meta, name), lookup(cls, name)
    if lookup(meta, "__getattribute__") is not type.__getattribute__:
        t.give_up(f"the metaclass of {cls.__name__} looks up its attributes")
    if issubclass(cls, Enum) and name in cls.__members__:
        return None
    t.inputs.watch(cls)
    if inspect.isdatadescriptor(of_meta) and of_meta is lookup(type, name):
        return None  # such as `__name__`
    if inspect.isdatadescriptor(of_meta) or (own is MISSING and of_meta is not MISSING):
        return _class_member(t, meta, name, Const(cls))
    return _class_member(t, cls, name, None)


@handles(setattr, object.__setattr__, named=True, moves=True)
def _set_attribute(
    t: Tracer, how: Any, owner: Abstract, attribute: Abstract, value: Abstract
) -> Abstract:
    name = require_constant(t, attribute, "the name of an attribute")
    if how is setattr and type(owner) is Const and stores.set_member(t, owner.value, name, value):
        return NONE
    if not isinstance(owner, Record) or not (
        is_plain_class(owner.cls) or is_dict_subclass(owner.cls) or owner.cls is SimpleNamespace
    ):
        t.give_up(f"it assigns the attribute {name} of {describe(owner)}")
    if is_partial(t, owner) and not t.in_rule:  # its definitions might not look there
        t.give_up(f"it assigns the attribute {name} of {describe(owner)} that it has made")
    member = lookup(owner.cls, name)
    usual = object.__setattr__, SimpleNamespace.__setattr__
    if how is setattr and lookup(owner.cls, "__setattr__") not in usual:
        t.call(special_method(t, owner, "__setattr__"), [attribute, value], {})
    elif type(member) is property and member.fset:
        code = f"{t.inputs.name(owner.cls)}.{name}.fset"
        t.call(t.inputs.read(member.fset, code, name), [owner, value], {})
    elif _is_written_in_python(member, "__set__"):
        descriptor = t.inputs.read(member, _member_code(t, owner.cls, name), name)
        t.apply(type(member).__set__, descriptor, owner, value)
    elif isinstance(member, MemberDescriptorType) or (
        not inspect.isdatadescriptor(member) and owner.cls.__dictoffset__
    ):
        set_field(t, owner, name, value)
    else:
        t.give_up(f"{owner.cls.__name__}.{name} cannot be assigned")
    return NONE


@handles(super)
def _super(t: Tracer, after: Const, instance: Abstract) -> Abstract:
    if not isinstance(instance, Record):
        t.give_up(f"it calls super on {describe(instance)}")
    return t.new_record(super, {"after": after, "instance": instance})


@handles(object.__init__)
def _object_init(t: Tracer, instance: Abstract) -> Abstract:
    return NONE


@handles(partial, moves=True)
def _partial(t: Tracer, function: Abstract, /, *args: Abstract, **keywords: Abstract) -> Abstract:
    if any(map(is_placeholder, [*args[-1:], *keywords.values()])):
        t.give_up("a Placeholder stands where Python allows none")
    return Partial(function, args, keywords)


def is_placeholder(value: Abstract) -> bool:
    return isinstance(value, Const) and value.value is PLACEHOLDER


@handles(dataclasses.replace)
def _replace(t: Tracer, original: Abstract, /, **changes: Abstract) -> Abstract:
    if isinstance(original, Tuple) and hasattr(original.cls, "_fields"):
        fields = dict(zip(original.cls._fields, original.items))
    elif isinstance(original, Record) and dataclasses.is_dataclass(original.cls):
        names = [f.name for f in dataclasses.fields(original.cls) if f.init]
        fields = {name: t.apply(getattr, original, Const(name)) for name in names}
    else:
        t.give_up(f"it replaces fields of {describe(original)}")
    return construct(t, original.cls, [], fields | changes)


def is_constructible(cls: Any) -> bool:
    if not isinstance(cls, type) or type(cls).__call__ is not type.__call__:
        return False
    if issubclass(cls, BaseException):
        return True
    if is_dict_subclass(cls):
        return not inspect.isabstract(cls)
    if issubclass(cls, tuple):
        return is_plain_namedtuple(cls) and is_generated(cls.__new__)
    return is_plain_class(cls) and not inspect.isabstract(cls) and not hasattr(cls, "__del__")


def construct(t: Tracer, cls: type, args: list[Abstract], keywords: Keywords) -> Abstract:
    if issubclass(cls, BaseException):
        return sink(t, cls, Object(cls), args, keywords)
    t.inputs.watch(cls)
    if issubclass(cls, tuple):
        return Tuple(tuple(_generated_arguments(t, cls, args, keywords).values()), cls)
    if is_unread(str(getattr(cls.__init__, "__module__", ""))) and not definition_of(cls.__init__):
        t.give_up(f"{cls.__name__} has no rule")
    record = t.new_record(cls, {ITEMS: t.new_record(dict, {})} if is_dict_subclass(cls) else {})
    if not (dataclasses.is_dataclass(cls) and is_generated(cls.__init__)):
        t.call(special_method(t, record, "__init__"), args, keywords)
        return record
    given = _generated_arguments(t, cls, args, keywords)
    author: Any = next(base for base in cls.__mro__ if "__init__" in vars(base))
    for field in dataclasses.fields(author):
        if field.name in given:
            value = given.pop(field.name)
        elif field.default_factory is not dataclasses.MISSING:
            value = t.apply(field.default_factory)
        elif field.default is not dataclasses.MISSING:
            value = _default(t, field.default, field.name)
        else:
            continue
        assign = object.__setattr__ if is_frozen_dataclass(author) else setattr
        t.apply(assign, record, Const(field.name), value)
    if "__post_init__" in author.__init__.__code__.co_names:  # a subclass's alone is not called
        extras = [given[name] for name in author.__dataclass_fields__ if name in given]
        t.call(special_method(t, record, "__post_init__"), extras, {})
    return record


def _default(t: Tracer, value: Any, name: str) -> Abstract:
    if isinstance(value, tuple):  # it keeps its identity, and may hold what can change
        return t.inputs.read(value, t.inputs.name(value), name)
    return t.inputs.fixed(value, name)


def _generated_arguments(
    t: Tracer, cls: type, args: list[Abstract], keywords: Keywords
) -> Keywords:
    """Bind the arguments of a generated constructor. Factories are left to the caller."""
    signature, method = inspect.signature(cls), "__new__" if issubclass(cls, tuple) else "__init__"
    function, code = getattr(cls, method), f"{t.inputs.name(cls)}.{method}"
    t.inputs.require(f"{code} is {t.inputs.name(function)}")
    t.inputs.require(f"{code}.__defaults__ is {t.inputs.name(function.__defaults__)}")
    try:
        given = signature.bind(*args, **keywords).arguments
    except TypeError as error:
        t.give_up(f"{cls.__name__} is given the wrong arguments ({error})")
    return {
        name: given[name] if name in given else _default(t, parameter.default, name)
        for name, parameter in signature.parameters.items()
        if name in given or repr(parameter.default) != "<factory>"
    }
