"""Dispatches the `__array_finalize__` and `__array_wrap__` of the user's subclasses of ndarray.

NumPy calls these hooks from inside nearly every operation. So an operation runs on plain arrays,
and once more on probes, to learn which hook NumPy calls on which result. That is then interpreted.
"""

from __future__ import annotations

import inspect
import operator
from typing import Any

import numpy as np

from s2sad.interpreter.handlers import Args, Keywords
from s2sad.interpreter.python.lookup import call_method, lookup
from s2sad.interpreter.recording import Recording
from s2sad.runtime.reach import library_of


class _Probe(np.ndarray[Any, Any]):
    """Stands for `source`. `wrapping` is what `__array_wrap__` was given besides the array."""

    source: Any = None
    wrapping: tuple[Any, bool] | None = None

    def __array_finalize__(self, other: Any) -> None:
        self.source = getattr(other, "source", None) if type(other) is _Probe else None

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        wrapped = np.asarray(array).view(_Probe)
        wrapped.source, wrapped.wrapping = self.source, (context, return_scalar)
        return wrapped


def has_hooks(cls: Any) -> bool:
    """Tell whether this is a subclass of ndarray for which the user has written a hook."""
    if cls is np.ndarray or not (isinstance(cls, type) and issubclass(cls, np.ndarray)):
        return False
    hooks = (lookup(cls, name) for name in ("__array_finalize__", "__array_wrap__"))
    return any(hasattr(h, "__code__") and library_of(h.__code__.co_filename) is None for h in hooks)


def any_has_hooks(values: Args) -> bool:
    return any(map(has_hooks, map(type, values)))


def _probe(value: Any) -> Any:
    if not has_hooks(type(value)):
        return value
    probe = np.asarray(value).view(_Probe)
    probe.source, vars(probe)["__array_priority__"] = value, value.__array_priority__
    return probe


def _plain(value: Any) -> Any:
    return np.asarray(value) if has_hooks(type(value)) else value


def call_with_hooks(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    """Call a function that has no effects, and then the hooks of its arguments."""
    probes = list(map(_probe, args))
    with np.errstate(all="ignore"):
        model = callee(*probes, **keywords)

    def finished(result: Any, model: Any) -> Any:
        if isinstance(model, tuple | list) and isinstance(result, tuple | list):
            parts = list(map(finished, result, model))
            return parts if isinstance(result, list) else tuple.__new__(type(result), parts)
        if type(model) is not _Probe or model.source is None:
            return result
        source, array = model.source, run.call(np.asarray, result)
        if any(model is probe for probe in probes):
            return source
        if model.wrapping is None:
            return viewed_as(run, array, type(source), source)
        context, return_scalar = model.wrapping
        context = context and (context[0], args, context[2])
        wrap = lookup(type(source), "__array_wrap__")
        count = wrap.__code__.co_argcount - 1 if _has_few_parameters(wrap) else None
        return call_method(run, wrap, source, *(array, context, return_scalar)[:count])

    return finished(run.call(callee, *map(_plain, args), **keywords), model)


def _has_few_parameters(hook: Any) -> bool:
    """NumPy leaves out the arguments that a hook from before version 2 does not take."""
    return hasattr(hook, "__code__") and not hook.__code__.co_flags & inspect.CO_VARARGS


def viewed_as(run: Recording, array: Any, cls: Any, source: Any) -> Any:
    """Do `array.view(cls)`, with `source` as what `__array_finalize__` is given."""
    if any("__slots__" in vars(base) for base in cls.__mro__):
        view = np.asarray(array).view(cls)  # no other way to make one; the hook then runs twice
    else:
        view = np.asarray(array).view(_Probe)
        vars(view).clear()
        view.__class__ = cls
    if finalize := lookup(cls, "__array_finalize__"):
        call_method(run, finalize, view, source)
    return view


def wrap_array(run: Recording, source: Any, array: Any, *options: Any, **keywords: Any) -> Any:
    """Do what `ndarray.__array_wrap__` does."""
    stand_in = _probe(source)
    wrapped = np.ndarray.__array_wrap__(stand_in, _plain(array), *options, **keywords)
    if not isinstance(wrapped, np.ndarray):
        return run.call(operator.getitem, np.asarray(array), ())
    if stand_in is source:
        return wrapped
    return array if type(array) is type(source) else viewed_as(run, array, type(source), source)
