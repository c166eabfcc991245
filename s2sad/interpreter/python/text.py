"""Sinks: calls that turn values into text. They are allowed, but parsing a number later is not."""

from __future__ import annotations

import contextlib
import io
import json
import logging
import sys
import warnings
from collections.abc import Mapping
from types import FrameType, MethodType
from typing import Any

import numpy as np

from s2sad.interpreter.handlers import Args, Keywords, handler_of, handles
from s2sad.interpreter.opaque import saving
from s2sad.interpreter.python.iteration import iterate
from s2sad.interpreter.python.lookup import call_method, is_inherited, written_method
from s2sad.interpreter.python.proxies import is_built_in, shielded
from s2sad.interpreter.python.unseen import call_unseen
from s2sad.interpreter.recording import Recording
from s2sad.ir import language
from s2sad.rules.call_backs import LEVELS
from s2sad.runtime.reach import module_of
from s2sad.support.identity import is_own_file

_REPORTING_MODULES = ("pprint", "reprlib", "traceback", "numpy.testing", "logging")
_LOGGING = "debug", "info", "warning", "error", "exception", "critical", "log"


# The methods of a progress bar that neither give its items nor add up its count.
_OF_A_BAR = "__new__", "__init__", "__str__", "refresh", "display", "close", "set_", "write"


def is_reporting(function: Any) -> bool:
    if module_of(function).startswith("tqdm.") and "." in function.__qualname__:
        return bool(function.__name__.startswith(_OF_A_BAR))
    if saving.is_for_output(function):
        return True
    return f"{module_of(function)}.".startswith(tuple(f"{name}." for name in _REPORTING_MODULES))


def is_sink(callee: Any) -> bool:
    """Tell whether a call only shows its arguments."""
    function = callee.__func__ if type(callee) is MethodType else callee
    if isinstance(getattr(callee, "__self__", None), str):
        return True
    return handler_of(function) in (sink, formatting, _print, _report, saving.save)


@handles(str.format_map, json.dumps, json.dump, np.savetxt)
@handles(np.array2string, np.array_str, np.array_repr)
@handles(np.format_float_positional, np.format_float_scientific)
def sink(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    if saving.is_for_output(callee):
        return saving.output(run, callee, args, keywords)
    if not run.reaches_active(args, keywords):
        return run.fingerprints.in_text(call_unseen(run, callee, args, keywords), args)
    result = call_unseen(run, callee, args, keywords)
    if type(result) is str:
        run.text_taint.add(result)
    else:
        run.text_taint.is_set = True
        run.text_taint.files.add((*args, *keywords.values()))
    return result


@handles(ascii, str.format, str.__mod__)
def formatting(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    """A sink that calls the methods of what it shows. Those may keep what they compute."""
    text = callee(*[_shown(run, arg) for arg in args], **shielded(run, keywords))
    if isinstance(text, str | bytes) and run.reaches_active(args, keywords):
        run.text_taint.add(text if isinstance(text, str) else text.decode("latin-1"))
        run.text_taint.latest = None if keywords else (text, callee, args)
    return run.fingerprints.in_text(text, (*args, *keywords.values()))


@handles(language.build_string)
def _build_string(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    return run.fingerprints.in_text(callee(*args), args)


def join(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    parts = args[0], *[list(iterate(run, arg)) for arg in args[1:]]
    return run.fingerprints.in_text(callee(*parts, **keywords), parts)


def _shown(run: Recording, value: Any) -> Any:
    """Return a value for formatting. `%` and `format` take any tuple or mapping apart."""
    if isinstance(value, tuple) and not written_method(value, "__str__"):
        return tuple.__new__(type(value), shielded(run, tuple(value)))
    return value if isinstance(value, Mapping) and type(value) is not dict else shielded(run, value)


@handles(str, repr, format)
def _to_text(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    """Call `str`, `repr` or `format`. A user's method is interpreted, as it may keep results."""
    if args and not keywords:
        if method := written_method(args[0], f"__{callee.__name__}__"):
            spec = (args[1:] or ("",)) if callee is format else ()
            return call_method(run, method, args[0], *spec)
        if callee is str and is_inherited(args[0], "__str__"):
            return run.call(repr, *args)
        if callee is format and is_inherited(args[0], "__format__") and not any(args[1:]):
            return run.call(str, args[0])
        if not is_built_in(type(args[0])):  # its method is built in, and a proxy would come back
            return sink(run, callee, args, keywords)
    return formatting(run, callee, args, keywords)


@handles(print)
def _print(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    return print(*[run.call(str, arg) for arg in args], **keywords)


@handles(contextlib.redirect_stdout, contextlib.redirect_stderr)
def _redirect(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    if args and type(args[0]) is io.StringIO:
        run.text_taint.add_capture(args[0])
    return callee(*args, **keywords)


def _is_heard(callee: Any, args: Args) -> bool:
    """Tell whether a report may become text, which a logger that drops it spares."""
    if callee is warnings.warn or callee.__name__ not in LEVELS:
        return True
    logger = args[0] if args and isinstance(args[0], logging.Logger) else logging.root
    return logger.isEnabledFor(LEVELS[callee.__name__])


@handles(warnings.warn)
@handles(*(getattr(owner, name) for owner in (logging, logging.Logger) for name in _LOGGING))
def _report(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    """Attribute a warning or a log record to the user's line, past the interpreter's frames."""
    wanted = keywords.get("stacklevel", 1)
    if callee is warnings.warn and len(args) == 3:
        wanted, args = args[2], args[:2]
    if _is_heard(callee, args):
        run.note_text(args)
    level = 0
    frame: FrameType | None = sys._getframe()
    while frame is not None and wanted > 0:
        if not is_own_file(frame.f_code.co_filename):
            wanted -= 1
        frame, level = frame.f_back, level + 1
    return callee(
        *args[:1], *[_shown(run, arg) for arg in args[1:]], **keywords | {"stacklevel": level}
    )
