"""Assignments to globals, and to the keys that a dict from outside has already.

Like attributes, these are variables inside a piece, and are stored when it ends. A dump could not
say which dict it stores into, so only a piece that is going to run may do this.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from s2sad.ir import language
from s2sad.ir.nodes import Const
from s2sad.specialise.handlers import handles
from s2sad.specialise.records import field_of, has_field, set_field
from s2sad.specialise.values import NONE, Abstract, Closure, Record
from s2sad.support.errors import CannotCompile

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer


def set_item(t: Tracer, mapping: Record, key: Any, value: Abstract) -> None:
    """Trace `mapping[key] = value`. A dict with other keys than words may be read as a table."""
    source, is_word = mapping.source, type(key) is str and len(key) > 1
    if source is None or mapping.frozen or not (is_word and _may_store(t, mapping)):
        set_field(t, mapping, key, value)
    elif not has_field(t, mapping, key):
        t.give_up(f"{source.text}, a dict from outside, is changed")
    elif value is not field_of(t, mapping, key):
        t.heap[mapping] = {**t.heap.get(mapping, {}), key: value}


def _may_store(t: Tracer, mapping: Record) -> bool:
    assert mapping.source is not None
    is_constant = t.inputs.is_constant(mapping.source) or not t.inputs.is_whole
    return is_constant and t.python.is_enabled and t.exits.is_allowed


@handles(language.store_global, moves=True)
def _store_global(t: Tracer, function: Abstract, name: Const, value: Abstract) -> Abstract:
    if isinstance(function, Closure):
        names = function.globals
        module = t.inputs.read(names, t.inputs.name(names), "globals")
        if isinstance(module, Record) and _may_store(t, module):
            t.python.modules[id(names)] = module
            t.heap[module] = {**t.heap.get(module, {}), name.value: value}
            return NONE
    t.give_up(f"it assigns the global {name.value}")


def assigned_global(t: Tracer, names: dict[str, Any], name: str) -> Abstract | None:
    """Return what the piece has assigned to a global, if anything."""
    module = t.python.modules.get(id(names))
    return t.heap.get(module, {}).get(name) if module else None


def require_one_route(t: Tracer) -> None:
    """Guard that no dict that is stored into has also been read under another name."""
    for record in t.heap:
        if record.cls is dict and (own := record.source) is not None:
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
