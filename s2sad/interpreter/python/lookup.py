"""Finds special methods as Python does, and tells written ones from built-in ones."""

from __future__ import annotations

from types import (
    BuiltinFunctionType,
    ClassMethodDescriptorType,
    FunctionType,
    MethodDescriptorType,
    WrapperDescriptorType,
)
from typing import Any, NoReturn

import numpy as np

from s2sad.interpreter.recording import Recording
from s2sad.ir.types import NUMBERS
from s2sad.runtime.structure import HEAP_TYPE

BUILT_IN = (
    WrapperDescriptorType,
    MethodDescriptorType,
    ClassMethodDescriptorType,
    BuiltinFunctionType,
)
NUMERIC = (int, float, complex, np.ndarray, np.generic)
PLAIN = NUMBERS | {np.ndarray}  # the exact classes whose operators are those that rules describe


def lookup(cls: type, name: str, default: Any = None) -> Any:
    for base in cls.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return default


def written_method(value: Any, name: str) -> Any:
    """Return a method of a value's class if it is not built in, and so must be interpreted.

    So must a built-in one under another name, as in `__getattr__ = dict.get`.
    """
    cls = type(value)
    if not cls.__flags__ & HEAP_TYPE:
        return None
    method = lookup(cls, name)
    return None if isinstance(method, BUILT_IN) and method.__name__ == name else method


def is_inherited(value: Any, name: str) -> bool:
    """Tell whether a value's special method is the one that every object has."""
    return lookup(type(value), name) is vars(object)[name]


def call_method(run: Recording, method: Any, value: Any, /, *args: Any, **keywords: Any) -> Any:
    """Call what was found on a value's class, as a method of the value."""
    if method is run.declining is not None:
        run.declining = None
        return NotImplemented
    if isinstance(method, FunctionType | WrapperDescriptorType | MethodDescriptorType):
        return run.relay(method, (value, *args), keywords)
    bind = lookup(type(method), "__get__")
    bound = run.call(bind, method, value, type(value)) if bind else method
    return run.call(bound, *args, **keywords)


def reject_result(returned: Any) -> NoReturn:
    raise TypeError(f"__init__() should return None, not {type(returned).__name__!r}")
