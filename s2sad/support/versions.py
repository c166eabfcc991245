"""What differs among versions of Python, in forms that load on all of them."""

from __future__ import annotations

import abc
import builtins
import functools
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class _Absent:
    """Stands for a class that this Python lacks."""


PLACEHOLDER: Any = getattr(functools, "Placeholder", _Absent())  # from 3.14
LazyImport: Any = getattr(types, "LazyImportType", _Absent)  # from 3.15
FrozenDict: Any = getattr(builtins, "frozendict", _Absent)  # from 3.15

# For each class of running total, the terms that `sum` adds to it with compensation.
COMPENSATED: dict[type, set[type]] = {}
if sys.version_info >= (3, 14):
    COMPENSATED = {float: {bool, int, float}, complex: {bool, int, float, complex}}
elif sys.version_info >= (3, 12):
    COMPENSATED = {float: {float}}

# The tests behind `isinstance` that run no method of the instance. A protocol's did before 3.12.
PASSIVE_CHECKS: list[Any] = [abc.ABCMeta.__instancecheck__]
if sys.version_info >= (3, 12):
    PASSIVE_CHECKS.append(type(Protocol).__instancecheck__)


def module_name(cls: type) -> str:
    """Return a class's module. That of Cython 3.0's functions has a descriptor in its place."""
    name: object = cls.__module__
    return name if isinstance(name, str) else ""


def read_global(namespace: dict[str, Any], name: str) -> Any:
    """Return a module's variable as its code sees it, which carries out a `lazy import`."""
    if type(namespace[name]) is LazyImport:
        namespace[name] = namespace[name].resolve()
    return namespace[name]


def already_imported(lazy: Any) -> list[Any]:
    """Return what a `lazy import` stands for, in a list; nothing if its package has never run."""
    package = repr(lazy).split("'")[1].partition(".")[0]
    try:
        return [lazy.resolve()] if package in sys.modules else []
    except ImportError:
        return []


def partial_arguments(
    bound: Sequence[T], given: Sequence[T], is_placeholder: Callable[[T], bool]
) -> list[T] | None:
    """Return the positional arguments that a `functools.partial` passes on; None if too few."""
    rest = list(given)
    if len(rest) < sum(map(is_placeholder, bound)):
        return None
    return [rest.pop(0) if is_placeholder(arg) else arg for arg in bound] + rest
