"""Describes the rules that users have registered, for the key of an adjoint on disk.

Reverse mode traces a user's rule through closed inputs. So it can see nothing of the user's but
what the guards of the call have read, and those guards, with the code and the constants that they
compare with, stand for the rule, its helpers, its globals and its cells.
"""

from __future__ import annotations

import marshal
import re
from collections.abc import Callable, Sequence
from functools import partial
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from s2sad.compile.encoding import CANONICAL
from s2sad.ir.types import NUMBERS
from s2sad.rules import registry
from s2sad.specialise.inputs import Inputs
from s2sad.specialise.values import Source
from s2sad.support.identity import is_own

Pickled = Callable[[Any], bytes | None]
# All that tracing learns about an instance of one of these classes is in a guard.
_GUARDED = {FunctionType, CellType, ModuleType, partial, list, dict, tuple, np.ndarray, *NUMBERS}
_NAME = re.compile(r"\bk\d+\b")


def registrations(traced: Sequence[Any] = ()) -> list[Any]:
    """Describe what has been registered. A rule's functions go by their places in `traced`."""
    places = {id(item): k for k, item in enumerate(traced)}

    def described(function: Any, types: object) -> Any:
        rule = registry.find_rule(function)
        parts = [places.get(id(part), is_own(part) if part else None) for part in _parts(function)]
        traits = rule and (rule.view, rule.effect, rule.fixed)
        return _name(function), str(types), type(rule).__name__, traits, parts

    return [described(*claim) for claim in registry.claims()]


def rules_in_reach(inputs: Inputs, params: Sequence[Source], pickled: Pickled) -> list[Any] | None:
    """Describe the rules as a call's adjoint sees them; None if they may see more than guards tell.

    `params` are the sources of the function's parameters, among which a rule finds its data.
    """
    if not registry.claims():
        return []
    text, names, sources = inputs.guards()
    mentioned = [name for name in dict.fromkeys(_NAME.findall(text)) if name in names]
    constants = [names[name] for name in mentioned]
    rules = {id(part) for claim in registry.claims() for part in _parts(claim[0]) if part}
    if rules.isdisjoint(map(id, constants)):
        return []
    for source in filter(_may_reach_a_rule, sources[1:]):  # the first is the callee
        if type(source.example) not in _GUARDED and pickled(source.example) is None:
            return None
    numbers = {name: f"constant{k}" for k, name in enumerate(mentioned)}
    return [
        _NAME.sub(lambda found: numbers.get(found[0], found[0]), text),
        [_described(constant, pickled) for constant in constants],
        [source.variable for source in params],
        registrations(constants),
    ]


def _parts(function: Any) -> list[Any]:
    return [getattr(registry.find_rule(function), part, None) for part in ("reverse", "forward")]


def _may_reach_a_rule(source: Source) -> bool:
    """Tell whether a rule could read an object.

    A rule is given only numbers and arrays, so it cannot see the call's own objects.
    """
    return source.argument is None and source.path[:1] != (("attr", "__self__"),)


def _name(item: Any) -> list[str]:
    parts = (getattr(item, part, "") for part in ("__module__", "__name__", "__qualname__"))
    return [type(item).__name__, *(part for part in parts if type(part) is str)]


def _described(constant: Any, pickled: Pickled) -> Any:
    if type(constant) is CodeType:
        return marshal.dumps(constant, CANONICAL)
    if type(constant) is FunctionType:
        return _name(constant), _described(constant.__code__, pickled), pickled(constant)
    if type(constant) in (list, tuple):
        return type(constant).__name__, [_described(item, pickled) for item in constant]
    if type(constant) is dict:  # the guards have read its items
        return name if type(name := constant.get("__name__")) is str else None
    return _name(constant), None if type(constant) is np.ndarray else pickled(constant)
