"""Matches arguments to parameters as Python does, with Python's own errors."""

from __future__ import annotations

import inspect
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

_VARIADIC = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


def parameter_names(code: CodeType) -> tuple[str, ...]:
    count = code.co_argcount + code.co_kwonlyargcount + (code.co_flags & _VARIADIC).bit_count()
    return code.co_varnames[:count]


@lru_cache(maxsize=4096)
def _returns_its_parameters(code: CodeType) -> CodeType:
    """Return code with the same signature, which returns the tuple of its parameters."""
    names = parameter_names(code)
    placeholders = "".join(f"p{index}," for index in range(len(names)))
    module = compile(f"lambda {placeholders}: ({placeholders})", "<arguments>", "eval")
    template: CodeType = next(c for c in module.co_consts if isinstance(c, CodeType))
    return template.replace(
        co_varnames=names,
        co_argcount=code.co_argcount,
        co_posonlyargcount=code.co_posonlyargcount,
        co_kwonlyargcount=code.co_kwonlyargcount,
        co_flags=template.co_flags | (code.co_flags & _VARIADIC),
    )


def bind(function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...]:
    """Return the value of each parameter, in the order of `co_varnames`."""
    code = function.__code__
    is_simple = not (keywords or code.co_kwonlyargcount or code.co_flags & _VARIADIC)
    if is_simple and len(args) == code.co_argcount:
        return args
    binder = FunctionType(_returns_its_parameters(code), {}, None, function.__defaults__)
    binder.__kwdefaults__, binder.__qualname__ = function.__kwdefaults__, function.__qualname__
    bound: tuple[Any, ...] = binder(*args, **keywords)
    return bound
