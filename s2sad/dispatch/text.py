"""Sinks: calls that turn values into text. They are allowed, but parsing a number later is not."""

from __future__ import annotations

import json
import logging
import sys
import warnings
from types import FrameType
from typing import Any

import numpy as np

from s2sad.dispatch.lookup import call_method, written_method
from s2sad.dispatch.reach import is_own
from s2sad.dispatch.recording import Args, Keywords, Recording, handles

_REPORTING_MODULES = ("pprint", "reprlib", "traceback", "numpy.testing", "logging")
_LOGGING = "debug", "info", "warning", "error", "exception", "critical", "log"


def is_reporting(function: Any) -> bool:
    return f"{function.__module__}.".startswith(tuple(f"{name}." for name in _REPORTING_MODULES))


@handles(ascii, str.format, str.format_map, str.__mod__, json.dumps, json.dump, np.savetxt)
@handles(np.array2string, np.array_str, np.array_repr)
@handles(np.format_float_positional, np.format_float_scientific)
def sink(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    run.made_text = run.made_text or run.reaches_active(args, keywords)
    return callee(*args, **keywords)


@handles(str, repr, format)
def _to_text(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    """A user's method is dispatched, since it may keep what it computes."""
    if args and not keywords:
        if method := written_method(args[0], f"__{callee.__name__}__"):
            spec = (args[1:] or ("",)) if callee is format else ()
            return call_method(run, method, args[0], *spec)
        if callee is str and type(args[0]).__str__ is object.__str__:
            return run.call(repr, *args)
        if callee is format and type(args[0]).__format__ is object.__format__ and not any(args[1:]):
            return run.call(str, args[0])
    return sink(run, callee, args, keywords)


@handles(print)
def _print(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    return print(*[run.call(str, arg) for arg in args], **keywords)


@handles(warnings.warn)
@handles(*(getattr(owner, name) for owner in (logging, logging.Logger) for name in _LOGGING))
def _report(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    """Attribute a warning or a log record to the user's line, past the dispatcher's frames."""
    wanted = keywords.get("stacklevel", 1)
    if callee is warnings.warn and len(args) == 3:
        args, wanted = args[:2], args[2]
    run.made_text = run.made_text or run.reaches_active(args)
    level = 0
    frame: FrameType | None = sys._getframe()
    while frame is not None and wanted > 0:
        wanted -= not is_own(frame.f_code.co_filename)
        frame, level = frame.f_back, level + 1
    return callee(*args, **keywords | {"stacklevel": level})
