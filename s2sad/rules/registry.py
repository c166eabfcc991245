"""The kinds of rule, and the table that finds the rule of a function.

A rule is plain Python. Where types are known the compiler inlines it, and drops what is not
needed; elsewhere it is called as it stands. Its parameters have the names and the order of the
function's own, and an argument that it does not take is refused.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict, TypeVar, Unpack

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)


@dataclass(frozen=True)
class Example:
    """Arguments at which a rule is tested. A plain tuple serves where there is no keyword."""

    args: tuple[Any, ...]
    keywords: dict[str, Any] = field(default_factory=dict)


def example(*args: Any, **keywords: Any) -> Example:
    return Example(args, keywords)


class Traits(TypedDict, total=False):
    examples: Sequence[Example | tuple[Any, ...]]
    probe: Function
    view: bool
    effect: bool


@dataclass(frozen=True, kw_only=True)
class Rule:
    """What every kind of rule says about its function.

    The type of a result is found by calling the function on small sample arguments. `probe`
    is called instead where samples do not suit, and raises `NotStatic` if the type depends on
    sizes or values. `view` says that the result may share memory with an argument, and `effect`
    that the call can be observed (a print, a draw), so it must run exactly once.
    """

    function: Function
    examples: Sequence[Example | tuple[Any, ...]] = ()
    probe: Function | None = None
    view: bool = False
    effect: bool = False


@dataclass(frozen=True)
class Elementwise(Rule):
    """`partials(*args, result)` gives the derivative by each argument: a tuple if several.

    None stands for zero. For complex arguments they are the complex derivatives, so a function
    that is not holomorphic needs `complex_definition`, a composite that serves in that case.
    """

    partials: Function
    complex_definition: Function | None = None


@dataclass(frozen=True)
class Linear(Rule):
    """Linear in its first argument, an array or a sequence of them; the others are options.

    `transpose(d_result, *args, **keywords)` gives the first argument's adjoint, in its shape.
    """

    transpose: Function


@dataclass(frozen=True)
class Composite(Rule):
    """`definition` computes the same value through functions that have rules."""

    definition: Function


@dataclass(frozen=True)
class General(Rule):
    """`reverse(*args)` returns `(value, pullback)`, and `forward(*args, *tangents)` returns
    `(value, tangent)`. A pullback gives one gradient for each positional parameter, or None.
    """

    reverse: Function | None = None
    forward: Function | None = None


@dataclass(frozen=True)
class Constant(Rule):
    """The result has no derivative, and no argument is written."""


_FAMILIES = "s2sad.rules.families"
_rules: dict[Hashable, Rule] = {}
_loaded = False
version = [0]  # advances when a user's rule arrives, since compiled code may then be stale


def _load_families() -> None:
    global _loaded
    if not _loaded:
        _loaded = True
        importlib.import_module(_FAMILIES)


def find_rule(function: object) -> Rule | None:
    """Return the rule of a function. An array's method or property is `np.ndarray.name`."""
    _load_families()
    return _rules.get(function) if isinstance(function, Hashable) else None


def all_rules() -> list[Rule]:
    _load_families()
    return list(_rules.values())


def register(rule: Rule) -> None:
    _load_families()
    _rules[rule.function] = rule
    version[0] += 1


def elementwise(
    *functions: Function, complex_definition: Function | None = None, **traits: Unpack[Traits]
) -> Callable[[F], F]:
    def decorate(partials: F) -> F:
        for function in functions:
            register(Elementwise(partials, complex_definition, function=function, **traits))
        return partials

    return decorate


def linear(*functions: Function, **traits: Unpack[Traits]) -> Callable[[F], F]:
    def decorate(transpose: F) -> F:
        for function in functions:
            register(Linear(transpose, function=function, **traits))
        return transpose

    return decorate


def composite(*functions: Any, **traits: Unpack[Traits]) -> Callable[[F], F]:
    def decorate(definition: F) -> F:
        for function in functions:
            register(Composite(definition, function=function, **traits))
        return definition

    return decorate


def rrule(function: Function, **traits: Unpack[Traits]) -> Callable[[F], F]:
    def decorate(reverse: F) -> F:
        known = _rules.get(function)
        forward = known.forward if isinstance(known, General) else None
        register(General(reverse, forward, function=function, **traits))
        return reverse

    return decorate


def frule(function: Function) -> Callable[[F], F]:
    """Register a pushforward. It comes before the function's `rrule`, which has the traits."""

    def decorate(forward: F) -> F:
        register(General(None, forward, function=function))
        return forward

    return decorate


def constant(*functions: Function, **traits: Unpack[Traits]) -> None:
    for function in functions:
        register(Constant(function=function, **traits))
