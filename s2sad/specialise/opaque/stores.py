"""Assignments to globals, to members of classes, and to a dict from outside by a word.

Like attributes, these are variables inside a piece, and are stored when it ends. A dump could not
say which dict it stores into, so only a piece that is going to run may do this.
"""

from __future__ import annotations

from abc import ABCMeta
from types import ModuleType
from typing import TYPE_CHECKING, Any

from s2sad.ir import language
from s2sad.ir.nodes import Const
from s2sad.ir.types import NUMBERS
from s2sad.runtime.reach import library_of_class, library_of_module
from s2sad.specialise.handlers import handles
from s2sad.specialise.records import field_of, has_field, set_field
from s2sad.specialise.values import NONE, Abstract, Closure, Record, Source, is_number
from s2sad.support.errors import CannotCompile

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer


def set_item(t: Tracer, mapping: Record, key: Any, value: Abstract) -> None:
    """Trace `mapping[key] = value`. A dict with other keys than words may be read as a table."""
    source, is_word = mapping.source, type(key) is str and len(key) > 1 and key != "default_factory"
    if source is None or mapping.frozen or not (is_word and _may_store(t, mapping)):
        set_field(t, mapping, key, value)
    elif not has_field(t, mapping, key) or value is not field_of(t, mapping, key):
        t.heap[mapping] = {**t.heap.get(mapping, {}), key: value}


def _may_store(t: Tracer, mapping: Record) -> bool:
    assert mapping.source is not None
    is_constant = t.inputs.is_constant(mapping.source) or not t.inputs.is_whole
    return is_constant and t.python.is_enabled and t.exits.is_allowed


@handles(language.store_global, moves=True)
def _store_global(t: Tracer, function: Abstract, name: Const, value: Abstract) -> Abstract:
    if not (isinstance(function, Closure) and _set_global(t, function.globals, name.value, value)):
        t.give_up(f"it assigns the global {name.value}")
    return NONE


def _set_global(t: Tracer, names: dict[str, Any], name: str, value: Abstract) -> bool:
    module = t.inputs.read(names, t.inputs.name(names), "globals")
    if not (isinstance(module, Record) and _may_store(t, module)):
        return False
    has_field(t, module, name)  # which guards whether it is new
    t.python.modules[id(names)] = module
    t.heap[module] = {**t.heap.get(module, {}), name: value}
    return True


def set_member(t: Tracer, owner: Any, name: str, value: Abstract) -> bool:
    """Trace `owner.name = value` for a user's module or class that has such a number, if it can."""
    if not (isinstance(owner, type) or type(owner) is ModuleType) or not is_number(value):
        return False
    if type(vars(owner).get(name)) not in NUMBERS:
        return False
    if not isinstance(owner, type):
        is_users = library_of_module(owner) in t.python.followed
        return is_users and _set_global(t, vars(owner), name, value)
    record = t.python.classes.get(owner) or Record(
        type(owner), Source(owner, t.inputs.name(owner), owner.__name__)
    )
    is_plain = type(owner) in (type, ABCMeta) and library_of_class(owner) in t.python.followed
    if not (is_plain and _may_store(t, record)):
        return False
    t.inputs.watch(owner)
    t.python.classes[owner] = record
    t.heap[record] = {**t.heap.get(record, {}), name: value}
    return True


def assigned_member(t: Tracer, cls: type, name: str, after: type | None) -> Abstract | None:
    """Return what the piece has assigned to a member of a class or of its bases, if anything."""
    bases = cls.__mro__[cls.__mro__.index(after) + 1 :] if after else cls.__mro__
    record = t.python.classes.get(next((base for base in bases if name in vars(base)), object))
    return t.heap.get(record, {}).get(name) if record else None


def assigned_global(t: Tracer, names: dict[str, Any], name: str) -> Abstract | None:
    """Return what the piece has assigned to a global, if anything."""
    module = t.python.modules.get(id(names))
    return t.heap.get(module, {}).get(name) if module else None


def require_one_route(t: Tracer) -> None:
    """Guard that no dict that is stored into has also been read under another name."""
    for record in t.heap:
        if (own := record.source) is not None and type(own.example) is dict:
            others = [(s.variable, s.example) for s in t.inputs.sources if s is not own]
            if record not in t.python.modules.values():
                others += [(t.inputs.name(names), names) for names in t.inputs.namespaces.values()]
            others += [
                (f"{code}.__dict__", vars(example))
                for code, example in others
                if type(example).__dictoffset__ and not callable(example)
                if isinstance(getattr(example, "__dict__", None), dict)
            ]
            dicts = [(code, example) for code, example in others if type(example) is dict]
            for code, example in dicts:
                if example is own.example:
                    t.inputs.require(f"{own.variable} is {code}")
                    raise CannotCompile(f"it changes {own.text}, which it reaches in two ways")
            identities = "".join(f"id({code}), " for code, _ in dicts)
            t.inputs.require(f"id({own.variable}) not in ({identities})")
