"""Constant folding: the evaluation, while compiling, of a pure call on known arguments."""

from __future__ import annotations

import math
import operator
from enum import Enum
from types import FunctionType
from typing import Any

import numpy as np

from s2sad.ir.nodes import Const, Value
from s2sad.ir.types import NUMBERS
from s2sad.rules.registry import Constant, Elementwise, find_rule
from s2sad.specialise.builder import Builder
from s2sad.specialise.records import VARIES, constant_of, is_list, new_list
from s2sad.specialise.values import SYSTEM_FACTS, Abstract, lift
from s2sad.support.failures import pass_on_interruption

_PURE = {
    *(abs, all, any, bool, complex, divmod, float, int, len, max, min, round, sorted, str, sum),
    *(chr, ord),
    *(np.dtype, np.finfo, np.iinfo, np.issubdtype, np.result_type, np.promote_types, issubclass),
    *(getattr(operator, name) for name in operator.__all__ if not name.startswith(("i", "set"))),
    *(operator.index, operator.invert, operator.is_, operator.is_not),
} - {operator.delitem, operator.call, operator.attrgetter, operator.methodcaller}
_MEASURES = (len, bool, operator.getitem, operator.eq, operator.ne, operator.is_, operator.is_not)
_COUNTING = (math.factorial, math.comb, math.perm, round)
_MOST_WORK = 10_000
_PLAIN = (str, np.dtype, np.finfo, np.iinfo, type(None), type(...), slice, range, frozenset)


def _is_immutable(thing: Any) -> bool:
    if type(thing) in (tuple, list):  # a list is copied on its way in and out
        return all(map(_is_immutable, thing))
    if isinstance(thing, Enum | type):  # the user may have given these operators of their own
        return not _has_operators(type(thing))
    return type(thing) in NUMBERS or isinstance(thing, (*_PLAIN, *SYSTEM_FACTS))


def _has_operators(cls: type) -> bool:
    own = (base for base in cls.__mro__ if base.__module__ not in ("enum", "abc"))
    members = [item for base in own for item in vars(base).items()]
    return any(
        name.endswith("__") and name not in ("__init__", "__new__") and member.__module__ != "enum"
        for name, member in members
        if isinstance(member, FunctionType)
    )


def _is_quick(function: Any, operands: list[Any]) -> bool:
    """Tell whether a call is sure to end soon. It may lie in a branch that never runs."""
    is_arithmetic = all(type(x) in NUMBERS for x in operands) and function not in _COUNTING
    if function in (operator.pow, operator.lshift):
        operands = operands[1:]
    elif is_arithmetic or function in _MEASURES:
        return True
    integers = (x for x in operands if isinstance(x, int | np.integer))
    has_long_range = any(type(x) is range and x[_MOST_WORK:] for x in operands)
    return not has_long_range and all(x <= _MOST_WORK for x in integers)


def is_pure(b: Builder, function: Any) -> bool:
    rule = find_rule(function)
    if (
        function in _PURE
        or getattr(function, "__objclass__", None) in (str, tuple)
        or function in (list.index, list.count)
    ):
        return True
    if rule is None:
        module = getattr(function, "__module__", None) or ""
        return b.in_rule and module.startswith(("numpy", "math")) and not isinstance(function, type)
    is_scalar_function = isinstance(rule, Elementwise) or isinstance(function, np.ufunc)
    return not rule.effect and (
        is_scalar_function or (isinstance(rule, Constant) and _of_math(rule))
    )


def _of_math(rule: Constant) -> bool:
    return getattr(rule.function, "__module__", None) == "math"


def fold(
    b: Builder, function: Any, args: list[Abstract], keywords: dict[str, Abstract]
) -> Abstract | None:
    """Return the abstract result, or None if the call has to be traced."""
    if Value in map(type, args) or not is_pure(b, function):
        return None
    if function in (operator.getitem, operator.is_, operator.is_not, operator.add, operator.mul):
        operands = args if function is not operator.getitem else args[:1]
        if not all(isinstance(arg, Const) for arg in operands):
            return None  # these keep the identity of lists
    known = [constant_of(b, arg) for arg in (*args, *keywords.values())]
    if not all(thing is not VARIES and _is_immutable(thing) for thing in known):
        return None
    if not _is_quick(function, known):
        return None
    try:
        with np.errstate(all="raise"):
            result = function(*known[: len(args)], **dict(zip(keywords, known[len(args) :])))
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        pass_on_interruption(error)
        return None  # so it raises when it runs, if it does run
    if not _is_immutable(result) or (
        type(result) is list and any(map(is_list, args)) and (function is not sorted)
    ):
        return None
    return new_list(b, map(lift, result)) if type(result) is list else lift(result)
