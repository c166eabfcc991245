"""Tells s2sad's own code and objects from the user's."""

from __future__ import annotations

import os
from functools import cache
from types import ModuleType
from typing import Any

FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep


@cache
def is_own_file(file: str) -> bool:
    return file.startswith(FOLDER)


def top_package(module: object) -> str:
    """Return the first part of a module's name."""
    return str(module).partition(".")[0]


def is_own_module(name: object) -> bool:
    return top_package(name) == "s2sad"


def is_own(value: Any) -> bool:
    """Tell whether a module, a class or a function is part of s2sad."""
    is_module = isinstance(value, ModuleType)
    return is_own_module(value.__name__ if is_module else getattr(value, "__module__", None))


class Transform:
    """The base class of what a transform such as `grad` returns: a derivative of `_function`."""

    _function: Any


def underlying(callee: Any) -> Any:
    """Return the function of which this is a derivative, or else the callee itself."""
    while issubclass(type(callee), Transform):
        callee = callee._function
    return callee
