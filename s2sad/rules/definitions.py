"""Definitions: plain Python that the compiler inlines in the place of a library's method.

A spline, a sparse matrix or a frozen distribution is an instance like any other, so compiled code
reads its arrays afresh on each call, under guards. A definition says what a method does with
those arrays. Unlike a composite rule it need not cover every case: where it cannot be compiled,
or calls `unsupported`, the interpreter makes the call.

A library's own source can serve as a definition, where it is plain enough: see `follow`.

An object that a definition makes is *partial*: it has only the fields that other definitions
read. Compiled code therefore never lets one out.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from types import FunctionType
from typing import Any, TypeVar

import numpy as np

from s2sad.rules.registry import F, find_rule, is_foreign
from s2sad.support.switches import enabled

T = TypeVar("T")
_definitions: dict[Hashable, Callable[..., Any]] = {}
_followed: set[str] = set()
_DISPATCHER: Any = type(np.sum)  # the class that wraps the source of most of NumPy's functions


def defines(*functions: Any) -> Callable[[F], F]:
    """Register a definition. That of an `__init__` assigns the fields of a partial object."""

    def decorate(definition: F) -> F:
        _definitions.update(dict.fromkeys(functions, definition))
        return definition

    return decorate


def follow(*sources: Any) -> None:
    """Let functions be their own definitions. A module's name stands for all that has no rule."""
    _followed.update(source for source in sources if isinstance(source, str))
    _definitions.update((source, source) for source in sources if callable(source))


def is_followed(module: str) -> bool:
    return module in _followed


def definition_of(function: Any) -> Callable[..., Any] | None:
    """Return a function's definition. A user's rule for it comes first."""
    rule = find_rule(function)  # which loads the families of the libraries that have been imported
    try:
        definition = _definitions.get(function)
    except TypeError:  # it cannot be hashed
        return None
    if definition is None and rule is None:
        source = function._implementation if type(function) is _DISPATCHER else function
        if type(source) is FunctionType and is_followed(source.__globals__.get("__name__", "")):
            definition = source
    return (
        definition if definition and enabled("definitions") and not is_foreign(function) else None
    )


# The specialiser evaluates these itself.


def pinned(value: T) -> T:
    """Compile in an integer or a flag from outside, or the length of an array from outside."""
    return value


def known(function: Callable[..., T], *args: Any) -> T:
    """Call a pure function while compiling, on constants or on objects from outside."""
    return function(*args)


def bet(condition: Any, otherwise: str) -> bool:
    """Take a condition for granted, behind a trap. `otherwise` describes the other case.

    The result is a constant: false once the trap has fired, or where there can be no trap.
    """
    return False


def stored(owner: Any, name: str) -> Any:
    """Read a property of an object from outside as if it were a field: the guards evaluate it."""
    return getattr(owner, name)


def noted(function: Callable[[Any], T], owner: Any) -> T | None:
    """Read what the interpreter has noted of an object from outside. The guards call `function`."""
    return function(owner)


def new_partial(cls: type, **fields: Any) -> Any:
    """Return a partial object of a library's class."""
    raise TypeError("a partial object exists only in compiled code")


def is_literal(value: Any) -> bool:
    """Tell whether a value is compiled in, and so is sure not to be differentiated."""
    return False


def is_partial(value: Any) -> bool:
    """Tell whether a definition has made an object, or the library has."""
    return False
