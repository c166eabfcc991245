"""The kinds of rule, and the table that finds the rule of a function.

A rule is plain Python. Where types are known the compiler inlines it, and drops what is not
needed; elsewhere it is called as it stands. Its parameters have the names and the order of the
function's own. An argument that it does not take is refused, unless it has its default value.
"""

from __future__ import annotations

import importlib.util
import inspect
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import field
from functools import cache, partial
from typing import Any, TypedDict, TypeVar, Unpack, cast

import numpy as np

from s2sad.rules.partials import in_double_precision
from s2sad.support.frozen import frozen
from s2sad.support.identity import is_own_module
from s2sad.support.recursion import compiling

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)


@frozen()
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
    fixed: bool
    turns: bool
    refuses: bool
    otherwise: Function


@frozen(kw_only=True)
class Rule:
    """What every kind of rule says about its function.

    The type of a result is found by calling the function on small sample arguments. `probe`
    is called instead where samples do not suit, and raises `CannotCompile` if the type depends on
    sizes or values. `view` says that the result may share memory with an argument, and `effect`
    that the call can be observed (a print, a draw), so it must run exactly once. `fixed`
    refuses a call with a differentiated argument. `otherwise` is a composite definition for
    calls with arguments that the rule does not take, which keeps rare options out of the rule.
    `turns` says that the rule's value may differ minutely from the function's, and must be used.
    `refuses` marks a helper that may refuse when it runs, and so must know the user's line.
    """

    function: Function
    examples: Sequence[Example | tuple[Any, ...]] = ()
    probe: Function | None = None
    view: bool = False
    effect: bool = False
    fixed: bool = False
    turns: bool = False
    refuses: bool = False
    otherwise: Function | None = None

    def for_call(self, positional: int, keywords: Iterable[str]) -> Rule:
        """Return the rule for a call with this many positional arguments and these keywords."""
        signature, keywords = signature_of(self), tuple(keywords)
        if signature is None or fits(signature, positional, keywords):
            return self
        if self.otherwise and fits(_signature(self.otherwise, 0, False), positional, keywords):
            return Composite(self.otherwise, function=self.function)
        if is_foreign(self.function):
            return self
        from s2sad.rules.respelling import respelled  # it is written with rules

        widest = _signature(self.otherwise, 0, False) if self.otherwise else signature
        definition = respelled(self.function, _shape_of(widest), positional, keywords)
        return Composite(definition, function=self.function) if definition else self


@frozen()
class Elementwise(Rule):
    """The rule of a function that treats each element by itself.

    `partials(*args, result)` gives the derivative by each argument: a tuple if several.

    `s2sad.rules.partials` has their forms. For complex arguments they are the complex derivatives,
    so a function that is not holomorphic needs `complex_definition`, a composite that serves in
    that case. The compiler calls `slopes`: the partials, in the precision that they need.
    """

    partials: Function
    slopes: Function
    complex_definition: Function | None = None
    is_special: bool = False


@frozen()
class Linear(Rule):
    """The rule of a function that is linear in its first argument: an array or a sequence of them.

    `transpose(d_result, *args, **keywords)` gives the first argument's adjoint, in its shape.
    """

    transpose: Function


@frozen()
class Composite(Rule):
    """A rule whose `definition` computes the same value through functions that have rules."""

    definition: Function


@frozen()
class General(Rule):
    """A rule that is written out for reverse mode, forward mode or both.

    `reverse(*args)` returns `(value, pullback)`, and `forward(*args, *tangents)` returns
    `(value, tangent)`. A pullback gives one gradient for each positional parameter, or None.
    """

    reverse: Function | None = None
    forward: Function | None = None

    @property
    def is_users(self) -> bool:
        modules = (getattr(f, "__module__", None) for f in (self.reverse, self.forward) if f)
        return not all(map(is_own_module, modules))


@frozen()
class Constant(Rule):
    """The rule of a function whose result has no derivative, and that writes no argument."""


class HasRule:
    """A callee that is made for one place in one piece, and so carries its rule with it."""

    rule: Rule


def receiver_of(rule: Rule) -> tuple[Function, int] | None:
    """Return the part of a rule that takes a call's arguments, and how many precede them."""
    match rule:
        case Elementwise():
            return rule.partials, 0
        case Linear():
            return rule.transpose, 1
        case Composite():
            return rule.definition, 0
        case General(reverse=reverse) if reverse is not None:
            return reverse, 0
    return None


def signature_of(rule: Rule) -> inspect.Signature | None:
    """Return the arguments that a rule takes; None if it leaves that to its function."""
    receiver = receiver_of(rule)
    return _signature(*receiver, isinstance(rule, Elementwise)) if receiver else None


@cache
def _signature(function: Function, skipped: int, takes_result: bool) -> inspect.Signature:
    signature = inspect.signature(partial(function, *[None] * skipped))
    given = (p for p in signature.parameters.values() if not (takes_result and p.name == "result"))
    return signature.replace(parameters=list(given))


def _bind(rule: Rule, args: Sequence[Any], keywords: dict[str, Any]) -> inspect.BoundArguments:
    return (signature_of(rule) or _signature(rule.function, 0, False)).bind(*args, **keywords)


def fits(signature: inspect.Signature, positional: int, keywords: Iterable[str]) -> bool:
    try:
        signature.bind(*[None] * positional, **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True


def _shape_of(signature: inspect.Signature) -> inspect.Signature:
    """Return a signature without the values of its defaults, so that it can be hashed."""
    parameters = signature.parameters.values()
    return inspect.Signature(
        [p if p.default is p.empty else p.replace(default=None) for p in parameters]
    )


def forward_arguments(
    rule: General, args: Sequence[Any], keywords: dict[str, Any]
) -> tuple[Sequence[Any], dict[str, Any]]:
    """Return a call's arguments as `forward` takes them: by position where it can, defaults too."""
    try:
        bound = _bind(rule, args, keywords)
    except ValueError:  # a built-in function need not have a signature
        return args, keywords
    bound.apply_defaults()
    return bound.args, bound.kwargs


_rules: dict[Hashable, Rule] = {}
_custom: set[Hashable] = set()  # functions whose rule a family that loads later must not replace
_foreign: set[Hashable] = set()  # those, and the functions that a plugin covers
_claims: dict[tuple[Function, Hashable], None] = {}  # those again, in order, with their classes
_waiting: dict[str, str] = {"s2sad.rules.families": "builtins"}  # family: the library it covers
_loading: list[list[tuple[str, Hashable]]] = []  # for each family: which module registered what
_missing: dict[str, str] = {}  # library: why a family of its rules did not load
_optional: set[str] = set()
version = [0]  # advances when a user's rule arrives, since compiled code may then be stale


def load_with(library: str, family: str, *, is_optional: bool = False) -> None:
    """Import a family of rules once the program has imported the library that it covers.

    An optional one has only definitions. If it does not fit the library, the calls are interpreted.
    """
    _waiting[family] = library
    if is_optional:
        _optional.add(family)


def _load_families(*, everything: bool = False) -> None:
    with compiling:
        while ready := [f for f, lib in _waiting.items() if everything or lib in sys.modules]:
            library = _waiting.pop(ready[0])
            if library in sys.modules or importlib.util.find_spec(library.partition(".")[0]):
                _load(ready[0], library)


def _load(family: str, library: str) -> None:
    """Import a family of rules.

    A family that fails leaves none of its rules, since they may need what it did not define.
    """
    before = dict(_rules)
    _loading.append([])
    try:
        importlib.import_module(family)
    except BaseException as error:
        for module, function in _loading[-1]:
            if module not in sys.modules:  # one that it imported may be complete, and stays
                _rules.pop(function, None)
                if function in before:
                    _rules[function] = before[function]
        if not isinstance(error, Exception) or library == "builtins":
            _waiting[family] = library  # Ctrl-C is no fault of the family
            raise
        if family not in _optional:
            _missing[library] = f"{family} failed to load ({type(error).__name__}: {error})"
    finally:
        _loading.pop()


def missing_rules(module: str) -> str | None:
    """Say why rules for a module's functions may be missing; None if nothing failed to load.

    The source of such a function must not be followed: it may take short cuts on values.
    """
    for library, reason in list(_missing.items()):
        if f"{module}.".startswith(f"{library}."):
            return f"the rules for {library} are incomplete, because {reason}"
    return None


def find_rule(function: object) -> Rule | None:
    """Return the rule of a function. An array's method or property is `np.ndarray.name`."""
    try:
        rule = _rules.get(function)
    except TypeError:  # not hashable
        return None
    if rule is None and issubclass(type(function), HasRule):
        return cast(HasRule, function).rule
    if rule is None and (not sys.modules.keys().isdisjoint([*_waiting.values()]) or _loading):
        _load_families()
        rule = _rules.get(function)
    return rule


def all_rules() -> list[Rule]:
    """Return s2sad's own rules, loading the families of all the libraries that are installed."""
    _load_families(everything=True)
    return [rule for function, rule in _rules.items() if function not in _foreign]


def claim(function: Function, types: Hashable = ()) -> None:
    """Take note that a user or a plugin is about to say how a function is differentiated."""
    _foreign.add(function)
    _claims.pop((function, types), None)
    _claims[function, types] = None
    if not _loading:
        _custom.add(function)


def is_foreign(function: Function) -> bool:
    """Tell whether a user or a plugin has said how a function is differentiated."""
    return function in _foreign


def claims() -> list[tuple[Function, Hashable]]:
    """Return what `claim` has been given, the latest last."""
    return list(_claims)


def register(rule: Rule) -> None:
    with compiling:
        if not _loading:
            version[0] += 1
        if not _loading or rule.function not in _custom:
            _rules[rule.function] = rule
            if _loading:
                _loading[-1].append((_module_being_imported(), rule.function))


def _module_being_imported() -> str:
    frame = sys._getframe()
    while frame.f_code.co_name != "<module>" and frame.f_back:
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))


def elementwise(
    *functions: Function,
    complex_definition: Function | None = None,
    is_special: bool = False,
    **traits: Unpack[Traits],
) -> Callable[[F], F]:
    """Return a decorator that registers partial derivatives.

    The partials of a special function work in double precision, and may refuse.
    """

    def decorate(partials: F) -> F:
        for function in functions:
            slopes = in_double_precision(function, partials) if is_special else partials
            parts = partials, slopes, complex_definition, is_special
            register(Elementwise(*parts, function=function, **traits))
        return partials

    return decorate


special_function = partial(elementwise, is_special=True)


def linear(*functions: Any, **traits: Unpack[Traits]) -> Callable[[F], F]:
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


def rearranging(*functions: Function, **traits: Unpack[Traits]) -> None:
    """Register functions that only move the elements of their first argument, or add zeros."""
    for function in functions:
        register(Linear(_gathering_back(function), function=function, **traits))


def _gathering_back(function: Function) -> Function:
    def transpose(d: Any, a: Any, /, *args: Any, **keywords: Any) -> Any:
        numbered = np.reshape(np.arange(1, np.size(a) + 1), np.shape(a))  # 0 marks a new zero
        origins = function(numbered, *args, **keywords)
        d_a = np.zeros(np.size(a) + 1, np.result_type(d, np.float64))  # one may get very many terms
        np.add.at(d_a, np.reshape(origins, -1), np.reshape(np.asarray(d, d_a.dtype), -1))
        return np.reshape(d_a[1:], np.shape(a))

    return transpose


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


def constant(*functions: Any, **traits: Unpack[Traits]) -> None:
    for function in functions:
        register(Constant(function=function, **traits))
