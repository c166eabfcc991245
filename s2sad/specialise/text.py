"""Calls that only show their arguments: printing, logging, formatting and making exceptions."""

from __future__ import annotations

import logging
import warnings
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sad.ir import language
from s2sad.ir.nodes import Const, Value, variables
from s2sad.ir.types import TEXT, Object, Type
from s2sad.specialise.builder import Unreachable
from s2sad.specialise.handlers import handles
from s2sad.specialise.numeric import emit_typed, operand
from s2sad.specialise.values import Abstract, Tuple, describe

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Keywords, Tracer

_LEVELS = ("debug", "info", "warning", "error", "critical")
_LOGGING = tuple(getattr(logging.Logger, level) for level in _LEVELS)
_REPORTS = (print, warnings.warn, *_LOGGING)
FORMATTERS = (
    *(format, repr, str, ascii, str.format, language.build_string),
    *(np.array2string, np.array_str, np.array_repr),
    *(np.format_float_positional, np.format_float_scientific),
)


def sink(
    t: Tracer, function: Any, kind: Type | None, args: list[Abstract], keywords: Keywords
) -> Abstract:
    for arg in (*args, *keywords.values()):
        if isinstance(arg, Tuple) and arg.cls is not tuple:
            t.give_up(f"it shows {describe(arg)}")
    operands = [operand(t, arg) for arg in args]
    named = {name: operand(t, arg) for name, arg in keywords.items()}
    shown = operands[1:] if function in _LOGGING else operands  # the first is the logger
    for value in variables([*shown, *named.values()]):
        if isinstance(value.type, Object) and value in t.inputs.leaves:
            t.give_up(f"it shows {describe(value)}")
    return emit_typed(t, function, kind, operands, named)


@handles(*_REPORTS, named=True)
def _report(t: Tracer, function: Any, /, *args: Abstract, **keywords: Abstract) -> Abstract:
    return sink(t, function, None, list(args), keywords)


@handles(*FORMATTERS, named=True)
def _format(t: Tracer, function: Any, /, *args: Abstract, **keywords: Abstract) -> Abstract:
    known = [arg.value for arg in args if isinstance(arg, Const) and type(arg.value) in (str, int)]
    if len(known) == len(args) and not keywords:  # it may be the name of an attribute, or a key
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            return Const(function(*known))
    return sink(t, function, TEXT, list(args), keywords)


def throw_new(t: Tracer, cls: type[Exception], argument: str | Value) -> Any:
    """Trace `raise cls(argument)`."""
    shown = Const(argument) if isinstance(argument, str) else argument
    t.emit_effect(language.throw, t.emit(cls, Object(cls), shown))
    raise Unreachable


@handles(language.unbound, named=True)
def throw(t: Tracer, function: Any, *args: Abstract) -> Abstract:
    t.emit_effect(function, *(operand(t, arg) for arg in args))
    raise Unreachable
