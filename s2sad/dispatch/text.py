"""Sinks: calls that turn values into text. They are allowed, but parsing a number later is not."""

from __future__ import annotations

import json
import logging
import operator
import sys
import warnings
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

import numpy as np

from s2sad.dispatch.lookup import call_method, is_inherited, written_method
from s2sad.dispatch.reach import is_own, module_of
from s2sad.dispatch.recording import Args, Keywords, Recording, handles
from s2sad.runtime.structure import is_instance

_REPORTING_MODULES = ("pprint", "reprlib", "traceback", "numpy.testing", "logging")
_DEEPEST = 4  # containers within containers; also what ends the search in a cyclic one
_LOGGING = "debug", "info", "warning", "error", "exception", "critical", "log"


def is_reporting(function: Any) -> bool:
    return f"{module_of(function)}.".startswith(tuple(f"{name}." for name in _REPORTING_MODULES))


@handles(str.format_map, json.dumps, json.dump, np.savetxt)
@handles(np.array2string, np.array_str, np.array_repr)
@handles(np.format_float_positional, np.format_float_scientific)
def sink(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    run.note_text(args, keywords)
    return callee(*args, **keywords)


@handles(ascii, str.format, str.__mod__)
def formatting(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    """A sink that calls the methods of what it shows. Those may keep what they compute."""
    run.note_text(args, keywords)
    return callee(*_shown(run, args), **_shown(run, keywords))


def _shown(run: Recording, value: Any, depth: int = 0) -> Any:
    """Replace the objects in containers by stand-ins, if their classes format them in Python."""
    if type(value) in (tuple, list, dict) and depth < _DEEPEST:
        parts = list(value.values() if type(value) is dict else value)
        images = [_shown(run, part, depth + 1) for part in parts]
        if all(map(operator.is_, images, parts)):
            return value
        return dict(zip(value, images)) if type(value) is dict else type(value)(images)
    is_written = any(written_method(value, name) for name in ("__repr__", "__str__", "__format__"))
    is_record = is_written and is_instance(value) and not isinstance(value, Mapping)
    return _StandIn(run, value) if is_record and run.reaches_active(value) else value


class _StandIn:
    """Takes an object's place in formatting, and dispatches what is asked of it."""

    def __init__(self, run: Recording, value: Any) -> None:
        self._ask: Callable[..., Any] = lambda function, *args: run.call(function, value, *args)

    def __repr__(self) -> Any:
        return self._ask(repr)

    def __str__(self) -> Any:
        return self._ask(str)

    def __format__(self, specification: str) -> Any:
        return self._ask(format, specification)

    def __float__(self) -> Any:
        return self._ask(float)

    def __getattr__(self, name: str) -> Any:
        return self._ask(getattr, name)

    def __getitem__(self, key: Any) -> Any:
        return self._ask(operator.getitem, key)


@handles(str, repr, format)
def _to_text(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    """A user's method is dispatched, since it may keep what it computes."""
    if args and not keywords:
        if method := written_method(args[0], f"__{callee.__name__}__"):
            spec = (args[1:] or ("",)) if callee is format else ()
            return call_method(run, method, args[0], *spec)
        if callee is str and is_inherited(args[0], "__str__"):
            return run.call(repr, *args)
        if callee is format and is_inherited(args[0], "__format__") and not any(args[1:]):
            return run.call(str, args[0])
    return formatting(run, callee, args, keywords)


@handles(print)
def _print(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    return print(*[run.call(str, arg) for arg in args], **keywords)


@handles(warnings.warn)
@handles(*(getattr(owner, name) for owner in (logging, logging.Logger) for name in _LOGGING))
def _report(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    """Attribute a warning or a log record to the user's line, past the dispatcher's frames."""
    wanted = keywords.get("stacklevel", 1)
    if callee is warnings.warn and len(args) == 3:
        wanted, args = args[2], args[:2]
    run.note_text(args)
    level = 0
    frame: FrameType | None = sys._getframe()
    while frame is not None and wanted > 0:
        wanted -= not is_own(frame.f_code.co_filename)
        frame, level = frame.f_back, level + 1
    return callee(*args[:1], *_shown(run, args[1:]), **keywords | {"stacklevel": level})
