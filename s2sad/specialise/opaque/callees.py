"""What is known of a callee that stays Python, without seeing into it."""

from __future__ import annotations

import logging
import operator
import warnings
from typing import Any

import numpy as np

from s2sad.ir import language
from s2sad.ir.types import BOOL, FLOAT, INT, TEXT, Type
from s2sad.rules.call_backs import (
    LEVELS,
    home_of,
)
from s2sad.rules.registry import Constant, find_rule, is_foreign, missing_rules
from s2sad.specialise.opaque.operands import is_a_call
from s2sad.support.identity import is_own_module

# Python itself vouches for the types of these results.
RESULTS: dict[Any, Type] = {
    **dict.fromkeys((operator.truth, operator.not_, operator.contains, bool, any, all), BOOL),
    **dict.fromkeys((isinstance, issubclass, hasattr, callable), BOOL),
    **dict.fromkeys((len, int, ord), INT),
    **dict.fromkeys((str, repr, ascii, format), TEXT),
    float: FLOAT,
}
ACCESSES = getattr, setattr, operator.getitem, operator.setitem, operator.contains
_METHODS = *LEVELS, "log"
_OWNERS = logging, logging.Logger, logging.LoggerAdapter
_LOCATING = {id(warnings.warn), *(id(getattr(x, name)) for x in _OWNERS for name in _METHODS)}
# These look at the stack, or change how the code around them runs.
_INTROSPECTIVE = eval, exec, globals, locals, vars, dir, super, breakpoint, __import__
_MODAL = np.seterr, np.errstate
_HOLDING = np.nditer, np.broadcast  # these keep their operands where no search finds them
_SYSTEM = "sys", "inspect", "gc", "traceback", "importlib", "contextvars", "_contextvars"
_BY_IDENTITY = getattr, setattr, delattr, next, id  # of the built-in functions
_READING = operator.contains, operator.getitem, operator.eq, operator.ne, operator.mod


def names_its_line(function: Any) -> bool:
    """Tell whether a report gives its caller's line, which a call-back has and a kernel has not."""
    return id(function) in _LOCATING


def is_marked(function: Any) -> bool:
    """Tell whether the user has declared a function `non_differentiable`."""
    return isinstance(find_rule(function), Constant) and is_foreign(function)


def copies_its_arguments(function: Any) -> bool:
    """Tell whether a function changes no list or dict that it gets, as most built-in ones do."""
    owner = getattr(function, "__objclass__", None)
    is_built_in = owner is None and getattr(function, "__module__", None) == "builtins"
    is_built_in = (is_built_in and function not in _BY_IDENTITY) or function in _READING
    return is_built_in or owner in (str, set, frozenset)


def is_allowed(function: Any) -> bool:
    """Tell whether a call does the same from compiled code as from the user's own frame."""
    if (module := home_of(function)) == language.__name__:
        return is_a_call(function)
    is_ours = is_own_module(module) or missing_rules(module) is not None
    is_special = module in _SYSTEM or function in (*_INTROSPECTIVE, *_MODAL, *_HOLDING, slice)
    return callable(function) and not (is_ours or is_special)
