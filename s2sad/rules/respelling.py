"""Other spellings of a call that a rule takes.

A rule need not repeat its function's whole signature. An argument that it takes only by position
is moved there, and an option that it lacks is dropped if it has its default value.
"""

from __future__ import annotations

import inspect
from functools import cache
from inspect import Parameter, Signature
from typing import Any

from s2sad.rules.common import Instance, unsupported
from s2sad.rules.registry import Function, fits

_VARIADIC = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD
_LIKE_DEFAULTS = {"device": "cpu"}


@cache
def respelled(
    function: Function, taken: Signature, positional: int, keywords: tuple[str, ...]
) -> Function | None:
    """Return a composite that calls a function again, in a way that fits the signature `taken`."""
    try:
        own = inspect.signature(function)
        own.bind(*[None] * positional, **dict.fromkeys(keywords))
    except (TypeError, ValueError):
        return None
    names = [name for name, p in own.parameters.items() if p.kind < p.VAR_POSITIONAL]
    if positional > len(names):
        return None
    given = [*names[:positional], *keywords]
    leading = _by_position(names, given, taken)
    named = tuple(name for name in given if name not in leading and _takes_keyword(taken, name))
    dropped = tuple(name for name in given if name not in leading + named)
    is_same = (len(leading), named) == (positional, keywords)
    if is_same or not fits(taken, len(leading), named) or not own.parameters.keys() >= {*dropped}:
        return None
    defaults = {name: p.default for name, p in own.parameters.items()}
    return _calling(function, tuple(names), leading, named, dropped, defaults)


def _by_position(names: list[str], given: list[str], taken: Signature) -> tuple[str, ...]:
    """Return the parameters up to the last that is given, and that a rule knows by place alone."""
    kinds = [p.kind for p in taken.parameters.values()]
    if Parameter.VAR_POSITIONAL not in kinds:
        names = names[: sum(kind < Parameter.VAR_POSITIONAL for kind in kinds)]
    elif "out" in names:  # that is always passed on by name
        names = names[: names.index("out")]
    places = [k for k, name in enumerate(names) if name in given and not _has_name(taken, name)]
    return tuple(names[: max(places, default=-1) + 1])


def _has_name(signature: Signature, name: str) -> bool:
    found = signature.parameters.get(name)
    return found is not None and found.kind not in (*_VARIADIC, found.POSITIONAL_ONLY)


def _takes_keyword(signature: Signature, name: str) -> bool:
    takes_any = any(p.kind == p.VAR_KEYWORD for p in signature.parameters.values())
    return takes_any or _has_name(signature, name)


def _is_default(value: Any, default: Any) -> bool:
    """Tell whether an option can be dropped. A float never can, as it may be differentiated."""
    if default is None or type(default) not in (int, str, float):
        return value is default
    return type(default) is not float and type(value) is type(default) and value == default


def _calling(
    function: Function,
    names: tuple[str, ...],
    leading: tuple[str, ...],
    named: tuple[str, ...],
    dropped: tuple[str, ...],
    defaults: dict[str, Any],
) -> Function:
    title = getattr(function, "__qualname__", None) or function.__name__
    options = tuple(
        (name, defaults[name], _LIKE_DEFAULTS.get(name, defaults[name]), f"{title} with {name}=")
        for name in dropped
    )
    places = tuple((name, defaults[name]) for name in leading)

    def respelling(*args: Instance, **keywords: Instance) -> Any:
        given = {**dict(zip(names, args)), **keywords}
        for name, default, alike, call in options:
            if not (_is_default(given[name], default) or _is_default(given[name], alike)):
                unsupported(call)
        first = [given.get(name, default) for name, default in places]
        return function(*first, **{name: given[name] for name in named})

    return respelling
