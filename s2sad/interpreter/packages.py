"""The module that a callee or an object comes from, compiled ones included."""

from __future__ import annotations

from types import BuiltinFunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any

_BOUND = BuiltinFunctionType, MethodWrapperType, MethodType


def defining_module(value: Any) -> str:
    """Return the name of the module that defines a function, a method's class or an object's."""
    cls = type(value)
    if issubclass(cls, _BOUND):
        owner = value.__self__
        if cls is BuiltinFunctionType and value.__module__:
            return str(value.__module__)
        return owner.__name__ if isinstance(owner, ModuleType) else defining_module(owner)
    if "__objclass__" in vars(cls):
        return defining_module(value.__objclass__)
    if "__globals__" in vars(cls):  # a function of Python's or of Cython's
        return str(value.__globals__.get("__name__"))
    return str((value if issubclass(cls, type) else cls).__module__)


def package_of(value: Any) -> str:
    return defining_module(value).partition(".")[0]
