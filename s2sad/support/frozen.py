"""Immutable dataclasses that are quick to define.

`dataclass(frozen=True)` compiles six methods for each class, which would be half of the time that
importing s2sad takes. This compiles only `__init__`, and leaves it to mypy to forbid assignment.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(*, eq: bool = True, kw_only: bool = False) -> Callable[[type[T]], type[T]]:
    """Return the decorator of an immutable dataclass.

    With `eq`, instances compare and hash by their fields, and otherwise by identity.
    """

    def decorate(cls: Any) -> Any:
        cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` would work out a signature
        cls = dataclass(cls, eq=False, repr=False, kw_only=kw_only)
        if "__repr__" not in vars(cls):
            cls.__repr__ = _described
        if eq:
            values = attrgetter("__class__", *(f.name for f in fields(cls) if f.compare))
            cls.__eq__ = lambda a, b: values(a) == values(b) if type(b) is type(a) else False
            cls.__hash__ = lambda a: hash(values(a))
        return cls

    return decorate


def _described(item: Any) -> str:
    parts = (f"{f.name}={getattr(item, f.name)!r}" for f in fields(item) if f.repr)
    return f"{type(item).__qualname__}({', '.join(parts)})"
