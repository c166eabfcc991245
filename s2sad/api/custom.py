"""Rules that users give."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from s2sad.api.transforms import Differentiable
from s2sad.rules import registry
from s2sad.rules.common import not_static

F = TypeVar("F", bound=Callable[..., Any])


def ruled(function: Any) -> Callable[..., Any]:
    """Return the object under which a function's rule is registered."""
    if not callable(function):
        raise TypeError(f"a rule is for a function, not for {function!r}")
    return function.__wrapped__ if isinstance(function, Differentiable) else function  # type: ignore[no-any-return]


def rrule(function: Callable[..., Any]) -> Callable[[F], F]:
    """Register the decorated function as the reverse rule of `function`.

    It takes the same arguments and returns `(value, pullback)`. `pullback(seed)` returns a tuple
    with one gradient, or None, for each positional parameter.
    """
    return registry.rrule(ruled(function), view=True)


def frule(function: Callable[..., Any]) -> Callable[[F], F]:
    """Register the decorated function as the forward rule of `function`.

    It takes each positional parameter, defaults included, and then a tangent for each: zeros for
    a float that is constant, None for what is no float. It returns `(value, tangent)`.
    """
    target = ruled(function)

    def decorate(forward: F) -> F:
        known = registry.find_rule(target)
        is_paired = isinstance(known, registry.General)
        rule = known if is_paired else registry.General(function=target, view=True)
        registry.register(replace(rule, forward=forward))  # type: ignore[type-var,arg-type]
        return forward

    return decorate


def non_differentiable(function: F) -> F:
    """Declare that what `function` returns is a constant. It must not write its arguments."""
    probe = not_static(
        f"it calls {getattr(function, '__name__', 'a function')}, which stays Python"
    )
    registry.constant(ruled(function), probe=probe, effect=True, view=True)
    return function
