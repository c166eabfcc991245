"""Attributes that may be missing: `hasattr`, defaults, `__getattr__`, and those set on first use.

A field that a branch or a loop adds holds `EMPTY` on the other paths, as an unassigned cell does.
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable
from functools import partial
from types import (
    FunctionType,
    GeneratorType,
    MemberDescriptorType,
    ModuleType,
    NoneType,
    TracebackType,
)
from typing import TYPE_CHECKING, Any, NoReturn

from s2sad.ir.nodes import Const, Value
from s2sad.ir.types import Object, Scalar
from s2sad.specialise import control, exceptions, jumps, views
from s2sad.specialise.handlers import extends, handles
from s2sad.specialise.intrinsics import classes_of
from s2sad.specialise.objects import MISSING, lookup, special_method
from s2sad.specialise.records import (
    PARTIAL,
    field_of,
    held_by,
    is_instance,
    is_partial,
    place_of,
    plain_dict,
    require_constant,
    set_field,
)
from s2sad.specialise.text import throw_new
from s2sad.specialise.values import (
    EMPTY,
    ITEMS,
    NONE,
    Abstract,
    Choice,
    Closure,
    Fields,
    Generator,
    Partial,
    Record,
    describe,
    is_same,
)

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer

Use = Callable[[Abstract], Abstract]


def _may_be_empty(value: Abstract) -> bool:
    if isinstance(value, Choice):
        return _may_be_empty(value.yes) or _may_be_empty(value.no)
    return value is EMPTY


def _each_case(t: Tracer, held: Abstract, use: Use) -> Abstract:
    """Trace a use of a field once where it is empty, and once where it is not."""
    if isinstance(held, Choice) and _may_be_empty(held):
        return control.split(t, held, lambda side: _each_case(t, side, use))
    return use(held)


def _is_own_namespace(t: Tracer, record: Record) -> bool:
    """Tell whether a subclass of dict has done `self.__dict__ = self`."""
    held = t.heap.get(record, {}).get("__dict__") or record.loaded.get("__dict__")
    if held is not None and held is not record:
        t.give_up(f"{describe(record)} may or may not be its own __dict__")
    return held is record


def _as_instance(t: Tracer, owner: Abstract, attribute: Abstract) -> Abstract:
    """Return a function from outside as an instance, if the attribute is the user's own."""
    if type(owner) is not Closure or owner.source is None or not t.exits.is_allowed:
        return owner
    is_users = isinstance(name := getattr(attribute, "value", None), str) and name[:2] != "__"
    return t.inputs.attributes_of(owner.source) if is_users and not owner.is_ours else owner


def _own(t: Tracer, record: Record, name: str) -> Abstract:
    """Return what an instance holds under a name, or `EMPTY` if its class has to be asked."""
    member = lookup(record.cls, name)
    is_slot = isinstance(member, MemberDescriptorType)
    if _is_own_namespace(t, record) and not inspect.isdatadescriptor(member):
        return t.apply(dict.get, plain_dict(t, record), Const(name), EMPTY)
    has_dict = record.source is None or record.cls.__dictoffset__
    if is_slot or (has_dict and not inspect.isdatadescriptor(member)):
        return held_by(t, record, name)
    return EMPTY


def class_of_scalar(value: Abstract) -> type | None:
    """Return the class of None or of a number, if it has only one."""
    if isinstance(value, Value) and isinstance(value.type, Scalar) and len(value.type.classes) == 1:
        return next(iter(value.type.classes))
    return NoneType if is_same(value, NONE) else None


def python_name(cls: type) -> str:
    """Return what Python's messages call a class."""
    return f"numpy.{cls.__name__}" if cls.__module__ == "numpy" else cls.__name__


def _lacks(t: Tracer, cls: type, name: str, is_set_elsewhere: bool = False) -> NoReturn:
    message = f"{python_name(cls)!r} object has no attribute {name!r}"
    if is_set_elsewhere and not jumps.can_raise(t):
        throw_new(t, AttributeError, message)
    exceptions.fail(t, AttributeError, (message,), f"{cls.__name__} has no attribute {name}")


def _found(t: Tracer, record: Record, name: str, held: Abstract) -> Abstract:
    """Go on with the look-up of an attribute, given what the instance holds."""
    if held is not EMPTY:
        return held
    t.inputs.watch(cls := record.cls)

    def missing() -> Abstract:
        if lookup(cls, "__getattr__") is not MISSING:
            return t.call(special_method(t, record, "__getattr__"), [Const(name)], {})
        _lacks(t, cls, name, name in t.heap.get(record, ()))

    if (member := lookup(cls, name)) is MISSING or isinstance(member, MemberDescriptorType):
        return missing()
    if lookup(cls, "__getattr__") is MISSING:
        return special_method(t, record, name)
    return exceptions.unless_missing(t, partial(special_method, t, record, name), missing)


@extends(getattr)
def _get(t: Tracer, owner: Abstract, attribute: Abstract, *default: Abstract) -> Abstract | None:
    if len(default) == 1:
        return _probe(t, owner, attribute, lambda value: value, default[0])
    if default or not (isinstance(attribute, Const) and isinstance(name := attribute.value, str)):
        return None
    owner = _as_instance(t, owner, attribute)
    if isinstance(owner, Record) and is_instance(owner) and name != "__class__":
        if name == "__dict__" and _is_own_namespace(t, owner):
            return owner
        if name == "__dict__" and owner.cls.__dictoffset__:
            return t.new_record(_Namespace, {"owner": owner, PARTIAL: Const(True)})
        target, find = jumps.direct_target(t, getattr), partial(_found, t, owner, name)
        return _each_case(
            t, _own(t, owner, name), lambda held: jumps.landing(t, target, partial(find, held))
        )
    if t.target and (cls := class_of_scalar(owner)) and not hasattr(cls, name):
        _lacks(t, cls, name)
    if isinstance(owner, Generator) and name == "send":
        return Partial(Const(GeneratorType.send), (owner,))
    if isinstance(owner, Closure) and owner.source and name in ("__name__", "__qualname__"):
        return t.inputs.attribute(owner.source, name)
    if name == "__traceback__" and isinstance(owner, Value) and isinstance(owner.type, Object):
        return t.new_record(TracebackType, {PARTIAL: Const(True)})  # it can only be passed on
    return None


@extends(setattr, object.__setattr__, named=True)
def _set(
    t: Tracer, how: Any, owner: Abstract, attribute: Abstract, value: Abstract
) -> Abstract | None:
    if type(record := _as_instance(t, owner, attribute)) is not Record:
        return None
    if record.cls is FunctionType:
        set_field(t, record, require_constant(t, attribute, "a name"), value)
        return NONE
    is_hooked = how is setattr and lookup(record.cls, "__setattr__") is not object.__setattr__
    if is_hooked or not (issubclass(record.cls, dict) and record.cls.__dictoffset__):
        return None
    name = require_constant(t, attribute, "the name of an attribute")
    if name == "__dict__" and value is record and [*t.heap.get(record, ())] == [ITEMS]:
        set_field(t, record, name, record)
        return NONE
    if _is_own_namespace(t, record) and not inspect.isdatadescriptor(lookup(record.cls, name)):
        return t.apply(operator.setitem, plain_dict(t, record), attribute, value)
    return None


@handles(hasattr)
def _has(t: Tracer, owner: Abstract, attribute: Abstract) -> Abstract:
    return _probe(t, owner, attribute, None, Const(False))


def _probe(
    t: Tracer, owner: Abstract, attribute: Abstract, use: Use | None, default: Abstract
) -> Abstract:
    """Trace `use` of an attribute, or give a default. With no `use`, its presence gives True."""
    name = require_constant(t, attribute, "the name of an attribute")
    if isinstance(owner := _as_instance(t, owner, attribute), Record) and is_instance(owner):

        def attempt(held: Abstract) -> Abstract:
            value = _found(t, owner, name, held)
            return use(value) if use else Const(True)

        def case(held: Abstract) -> Abstract:
            return exceptions.unless_missing(t, partial(attempt, held), lambda: default)

        return _each_case(t, _own(t, owner, name), case)
    if not _is_present(t, owner, name):
        return default
    return use(t.apply(getattr, owner, attribute)) if use else Const(True)


def _is_present(t: Tracer, owner: Abstract, name: str) -> bool:
    """Tell this of an attribute of a module, or of a value whose class is built in."""
    if isinstance(owner, Const) and type(owner.value) is ModuleType:
        if name in vars(owner.value) or "__getattr__" not in vars(owner.value):
            is_there = hasattr(owner.value, name)
            t.inputs.require(f"hasattr({t.inputs.name(owner.value)}, {name!r}) is {is_there}")
            return is_there
    elif not (isinstance(owner, Value) and isinstance(owner.type, Object)) or is_same(owner, NONE):
        classes = classes_of(t, owner)
        answers = {lookup(cls, name) is not MISSING for cls in classes}
        is_closed = not any(cls.__dictoffset__ or hasattr(cls, "__getattr__") for cls in classes)
        may_raise = name == "mT" or any(type(lookup(cls, name)) is property for cls in classes)
        if is_closed and len(answers) == 1 and not may_raise:
            for cls in classes:
                t.inputs.watch(cls)
            return answers.pop()
    t.give_up(f"it asks whether {describe(owner)} has the attribute {name}")


@handles(delattr)
def _delete(t: Tracer, owner: Abstract, attribute: Abstract) -> Abstract:
    name = require_constant(t, attribute, "the name of an attribute")
    is_made_here = isinstance(owner, Record) and owner.source is None and is_instance(owner)
    if not is_made_here or not isinstance(owner, Record) or place_of(t, owner):
        t.give_up(f"it deletes the attribute {name} of {describe(owner)}")
    t.inputs.watch(owner.cls)
    is_usual = lookup(owner.cls, "__delattr__") is object.__delattr__
    if not is_usual or _is_own_namespace(t, owner) or _may_be_empty(_own(t, owner, name)):
        t.give_up(f"it deletes the attribute {name}, which {describe(owner)} may not have")
    t.reordered.add(owner.cls)
    set_field(t, owner, name, EMPTY)
    return NONE


@handles(functools.update_wrapper)
def _update_wrapper(t: Tracer, wrapper: Abstract, wrapped: Abstract, **which: Abstract) -> Abstract:
    """Trace `functools.update_wrapper` as doing nothing.

    No attribute of a function that is made here can be read, so none need be copied.
    """
    if not isinstance(wrapper, Closure) or wrapper.source is not None:
        t.give_up(f"it copies the attributes of {describe(wrapped)} to {describe(wrapper)}")
    return wrapper


@handles(vars)
def _vars(t: Tracer, owner: Abstract) -> Abstract:
    if not (isinstance(owner, Record) and is_instance(owner)):
        t.give_up(f"it asks for the variables of {describe(owner)}")
    return t.apply(getattr, owner, Const("__dict__"))


def _held(owner: Any, name: str) -> Any:
    """Stand for what the `__dict__` of an instance has under a name, or else `EMPTY`."""


def _hold(owner: Any, name: str, value: Any) -> None:
    """Stand for storing in that `__dict__`."""


def _view(view: Any, owner: Any) -> Any:
    """Stand for a view of that `__dict__`, such as `dict.items` gives."""


@handles(_view)
def _trace_view(t: Tracer, view: Const, owner: Record) -> Abstract:
    return views.of_record(t, view.value, owner, _in_known_order)


def _in_known_order(t: Tracer, owner: Record) -> Fields:
    if owner.cls in t.reordered:
        t.give_up(f"only the run knows the order of the attributes of {describe(owner)}")
    return all_attributes(t, owner)


def all_attributes(t: Tracer, record: Record) -> Fields:
    """Return the `__dict__` of an instance, if its keys are known."""
    cls, source = record.cls, record.source
    has_slots = any(vars(base).get("__slots__") for base in cls.__mro__)
    is_unknown = is_partial(t, record) or place_of(t, record)
    if has_slots or is_unknown or not cls.__dictoffset__ or _is_own_namespace(t, record):
        t.give_up(f"it reads all the attributes of {describe(record)}")
    names = [*vars(source.example)] if source else []
    if source:
        t.inputs.require(f"[*{source.variable}.__dict__] == {t.inputs.name(names)}")
    names += [name for name in t.heap.get(record, ()) if name is not ITEMS]
    fields = {name: field_of(t, record, name) for name in names}
    if any(map(_may_be_empty, fields.values())):
        t.give_up(f"it reads all the attributes of {describe(record)}, and some may not be set")
    return fields


def _field_name(t: Tracer, owner: Record, key: Abstract) -> str:
    name = require_constant(t, key, "the name of an attribute")
    if type(name) is not str or inspect.isdatadescriptor(lookup(owner.cls, name)):
        t.give_up(f"the __dict__ of {describe(owner)} is used for {name!r}")
    return name


@handles(_held)
def _trace_held(t: Tracer, owner: Record, key: Abstract) -> Abstract:
    return held_by(t, owner, _field_name(t, owner, key))


@handles(_hold, moves=True)
def _trace_hold(t: Tracer, owner: Record, key: Abstract, value: Abstract) -> Abstract:
    if is_same(value, EMPTY):
        if owner.source is not None or place_of(t, owner):
            t.give_up(f"it deletes an attribute of {describe(owner)}")
        t.reordered.add(owner.cls)
        value = EMPTY
    set_field(t, owner, _field_name(t, owner, key), value)
    return NONE


_NOTHING = EMPTY.value


class _Namespace(dict[str, Any]):
    """The `__dict__` of an instance. This is traced, not run, and has no items of its own."""

    owner: Any

    def __contains__(self, name: Any) -> bool:
        return _held(self.owner, name) is not _NOTHING

    def __getitem__(self, name: str) -> Any:
        if (value := _held(self.owner, name)) is _NOTHING:
            raise KeyError(name)
        return value

    def __setitem__(self, name: str, value: Any) -> None:
        _hold(self.owner, name, value)

    def get(self, name: str, default: Any = None) -> Any:
        return default if (value := _held(self.owner, name)) is _NOTHING else value

    def pop(self, name: str, *default: Any) -> Any:
        value = self.get(name, *default) if default else self[name]
        _hold(self.owner, name, _NOTHING)
        return value

    def __iter__(self) -> Any:
        return iter(self.keys())

    def copy(self) -> dict[str, Any]:
        return dict(self.items())

    def keys(self) -> Any:
        return _view(dict.keys, self.owner)

    def items(self) -> Any:
        return _view(dict.items, self.owner)

    def values(self) -> Any:
        return _view(dict.values, self.owner)

    def update(self, other: Any = (), /, **more: Any) -> None:
        for name, value in dict(other, **more).items():
            _hold(self.owner, name, value)
