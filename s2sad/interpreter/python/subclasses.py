"""Calls on subclasses of ndarray, whose methods and hooks NumPy calls from inside its functions.

An operation runs on plain arrays, and once more on probes, to learn whether NumPy calls
`__array_finalize__` or `__array_wrap__`, and on which result. That hook is then interpreted.

That will not do for a function that computes with the subclass itself, as `np.diff` does with a
masked array. Spies find that out, and the function's source is followed.
"""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from s2sad.interpreter.handlers import Args, Keywords
from s2sad.interpreter.operands import operand, redefinitions
from s2sad.interpreter.python.lookup import call_method, lookup, written_method
from s2sad.interpreter.python.numpy_source import source_behind
from s2sad.interpreter.python.overrides import outs_of, parts_of, replaced, ufunc_of
from s2sad.interpreter.recording import Recording
from s2sad.runtime.reach import library_of, library_of_class
from s2sad.runtime.structure import attributes, per_class


class _Probe(np.ndarray[Any, Any]):
    """Stands for `source`. `wrapping` is what `__array_wrap__` was given besides the array."""

    source: Any = None
    wrapping: tuple[Any, bool] | None = None
    __array_priority__ = 0.0  # so that each probe can have its own

    def __array_finalize__(self, other: Any) -> None:
        self.source = other.source if type(other) is _Probe else None

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        wrapped = np.asarray(array).view(_Probe)
        wrapped.source, wrapped.wrapping = self.source, (context, return_scalar)
        return wrapped


class _ArrayLike:
    """The probe for an object that is no array, but has `__array__` and `__array_wrap__`."""

    def __init__(self, source: Any, array: Any) -> None:
        self.source, self._array = source, array
        self.__array_priority__ = getattr(source, "__array_priority__", 0.0)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self._array, dtype, copy=copy)

    __array_wrap__ = _Probe.__array_wrap__


class _Used(BaseException):
    """A function has done more with a spy than to convert it."""


def _used(*args: Any, **keywords: Any) -> Any:
    raise _Used


_DRAWS = "rvs", "resample", "sample"
_DESCRIPTIVE = frozenset(
    """shape ndim size dtype flags strides itemsize source __dict__ __array_wrap__ __array__
    __array_priority__ __array_namespace__""".split()  # noqa: SIM905
)


class _Spy(np.ndarray[Any, Any]):
    """Stands for `source`, and raises as soon as its class could affect a number."""

    source: Any = None
    __array_priority__ = 0.0
    __array_ufunc__ = __getitem__ = __setitem__ = __float__ = _used

    def __array_finalize__(self, other: Any) -> None:
        if type(other) is _Spy:
            raise _Used

    def __array_wrap__(self, array: Any, *options: Any) -> Any:
        return _standing_for(self.source, _Spy, array)

    def __array_function__(self, *call: Any) -> Any:
        if written_method(self.source, "__array_function__"):
            raise _Used
        return np.ndarray.__array_function__(self, *call)

    def __getattribute__(self, name: str) -> Any:
        source = np.ndarray.__getattribute__(self, "source")
        if name == "__class__":
            return type(source)
        if name not in _DESCRIPTIVE and hasattr(type(source), name):
            raise _Used
        return np.ndarray.__getattribute__(self, name)


class _Number(np.ndarray[Any, Any]):
    """Stands for `source`, and notes whether it is asked for its `__float__`."""

    source: Any = None
    is_used = False

    def __float__(self) -> float:
        self.is_used = True
        return float(np.asarray(self))


def is_subclassed(value: Any) -> bool:
    return type(value) is not np.ndarray and isinstance(value, np.ndarray)


def wraps_results(value: Any) -> bool:
    """Tell whether a value is no array, but NumPy would convert it and let it wrap a result."""
    is_written = written_method(value, "__array_wrap__") and written_method(value, "__array__")
    return bool(is_written) and not isinstance(value, np.ndarray | np.generic)


def _is_written_outside_numpy(hook: Any) -> bool:
    return hasattr(hook, "__code__") and library_of(hook.__code__.co_filename) != "numpy"


@per_class
def has_hooks(cls: Any) -> bool:
    """Tell whether this is a subclass of ndarray with a hook that may compute.

    Those of NumPy's own classes only move labels when an array is viewed or indexed.
    """
    return issubclass(cls, np.ndarray) and any(
        _is_written_outside_numpy(lookup(cls, name))
        for name in ("__array_finalize__", "__array_wrap__")
    )


def is_numpys_own(value: Any) -> bool:
    return library_of_class(type(value)) == "numpy"


def changes_numbers(value: Any) -> bool:
    """Tell whether a value is an array whose class may give NumPy's functions other results."""
    return is_subclassed(value) and bool(
        redefinitions(type(value)) or written_method(value, "__array_wrap__")
    )


def _standing_for(source: Any, cls: type, array: Any) -> Any:
    made: Any = np.asarray(array).view(cls)
    vars(made).update(source=source, __array_priority__=source.__array_priority__)
    return made


def _probe(value: Any) -> Any:
    return _standing_for(value, _Probe, value) if is_subclassed(value) else value


def _plain(value: Any) -> Any:
    return np.asarray(value) if is_subclassed(value) else value


def _stripped(values: Any) -> Any:
    """Return plain views. In a list, one without axes stays, as NumPy takes its `__float__`."""

    def image(part: Any) -> Any:
        return part if is_subclassed(part) and not np.asarray(part).ndim else _plain(part)

    stripped = replaced(values, image)
    if type(values) is dict:
        return {name: _plain(value) for name, value in stripped.items()}
    return tuple(map(_plain, stripped))


def _with_spies(values: Any, spy: type, is_watched: Callable[[Any], bool]) -> Any:
    """Return arguments with copies of the arrays, which may be written, and spies for some."""

    def image(value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        return _standing_for(value, spy, np.array(value)) if is_watched(value) else np.array(value)

    return replaced(values, image)


def _rehearse(function: Any, args: Args, keywords: Keywords) -> None:
    with np.errstate(all="ignore"), suppress(Exception):  # the real call raises it again
        function(*args, **keywords)


def _only_converts(function: Any, args: Args, keywords: Keywords) -> bool:
    """Tell whether a function makes plain arrays of its arguments before it computes."""
    try:
        _rehearse(function, *(_with_spies(x, _Spy, changes_numbers) for x in (args, keywords)))
    except _Used:
        return False
    return True


def _has_own_float(value: Any) -> bool:
    return is_subclassed(value) and bool(written_method(value, "__float__")) and not value.ndim


def _taken_as_number(function: Any, args: Args, keywords: Keywords) -> Any:
    """Return an argument whose own `__float__` a function calls, as for `initial`; or None."""
    if ufunc_of(function) is function or not any(map(_has_own_float, (*args, *keywords.values()))):
        return None
    given, named = (_with_spies(x, _Number, _has_own_float) for x in (args, keywords))
    _rehearse(function, given, named)
    spies = (x for x in (*given, *named.values()) if type(x) is _Number)
    return next((spy.source for spy in spies if spy.is_used), None)


def can_repeat(callee: Any, parts: list[Any]) -> bool:
    """Tell whether a call can be made again unnoticed, since it neither calls back nor draws."""
    return getattr(callee, "__name__", "") not in _DRAWS and not any(map(_has_effects, parts))


def _has_effects(argument: Any) -> bool:
    if callable(argument) and not isinstance(argument, type):
        return library_of_class(type(argument)) != "scipy"  # as a spline or a distribution is
    return type(argument).__module__.startswith("numpy.random")


def call_on_subclasses(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    """Call a function that has a rule, and that no argument overrides."""
    parts = parts_of((*args, *keywords.values()))
    if any(map(changes_numbers, parts)) and (source := source_behind(callee)):
        if not (can_repeat(callee, parts) and _only_converts(source, args, keywords)):
            return run.call(source, *args, **keywords)
    if (number := _taken_as_number(callee, args, keywords)) is not None:

        def image(value: Any) -> Any:
            return run.call(float, value) if value is number else value

        return run.call(callee, *replaced(args, image), **replaced(keywords, image))
    outs = outs_of(keywords)
    if all(target is None for target in outs):
        return call_with_hooks(run, callee, args, keywords)
    results = run.call(callee, *_stripped(args), **replaced(keywords, _plain))
    delivered = []
    for k, (result, target) in enumerate(zip(results if len(outs) > 1 else [results], outs)):
        if callee is ufunc_of(callee) and written_method(target, "__array_wrap__"):
            target = _wrapped(run, target, target, (callee, (*args, *outs), k), False)
        delivered.append(result if target is None else target)
    return tuple(delivered) if len(outs) > 1 else delivered[0]


def call_with_hooks(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    """Call a function on plain arrays, and then the hooks of its arguments."""
    arrays = [operand(run, arg) if wraps_results(arg) else arg for arg in args]
    outcome = run.call(callee, *_stripped(tuple(arrays)), **_stripped(keywords))
    if not isinstance(outcome, np.ndarray | np.generic | tuple | list):
        return outcome  # so a function that writes an array is not called again
    given = [replaced(x, _probe) if x is y else _ArrayLike(x, y) for x, y in zip(args, arrays)]
    named = replaced(keywords, _probe)
    probes = [part for part in parts_of((*given, *named.values())) if type(part) is _Probe]
    with np.errstate(all="ignore"):
        model = callee(*given, **named)

    def finished(result: Any, model: Any) -> Any:
        if isinstance(model, tuple | list) and isinstance(result, tuple | list):
            parts = list(map(finished, result, model))
            return parts if isinstance(result, list) else tuple.__new__(type(result), parts)
        if type(model) is not _Probe:
            return result
        if any(model is probe for probe in probes):
            return model.source
        source = model.source
        array = result if type(result) is np.ndarray else run.call(np.asarray, result)
        if source is None:  # it is new, as from `np.concatenate`
            first = max(probes, key=operator.attrgetter("__array_priority__"))
            return viewed_as(run, array, type(first.source), None)
        if model.wrapping is None:
            return viewed_as(run, array, type(source), source)
        context, return_scalar = model.wrapping
        return _wrapped(
            run, source, array, context and (context[0], args, context[2]), return_scalar
        )

    return finished(outcome, model)


def _wrapped(run: Recording, source: Any, array: Any, context: Any, return_scalar: bool) -> Any:
    if not (wrap := written_method(source, "__array_wrap__")):
        return wrap_array(run, source, array, context, return_scalar)
    count = wrap.__code__.co_argcount - 1 if _has_few_parameters(wrap) else None
    return call_method(run, wrap, source, *(array, context, return_scalar)[:count])


def _has_few_parameters(hook: Any) -> bool:
    """Tell whether a hook takes a fixed number of arguments, as one from before NumPy 2 may."""
    return hasattr(hook, "__code__") and not hook.__code__.co_flags & inspect.CO_VARARGS


def viewed_as(run: Recording, array: Any, cls: Any, source: Any) -> Any:
    """Do `array.view(cls)`, with `source` as what `__array_finalize__` is given."""
    view = np.asarray(array).view(_Probe)
    vars(view).clear()
    try:
        view.__class__ = cls
    except TypeError:  # it has slots. There is no other way to make one; the hook then runs twice.
        view = np.asarray(array).view(cls)
    if finalize := written_method(view, "__array_finalize__"):
        if _is_written_outside_numpy(finalize) or _casts_active_labels(run, source, view):
            call_method(run, finalize, view, source)
        else:
            finalize(view, source)
    return view


def _casts_active_labels(run: Recording, source: Any, view: Any) -> bool:
    """Tell whether a view converts an active attribute, as a masked array does its fill value."""
    is_cast = isinstance(source, np.ndarray) and source.dtype != view.dtype
    return is_cast and run.reaches_active(attributes(source))


def wrap_array(
    run: Recording, source: Any, array: Any, context: Any = None, return_scalar: Any = None
) -> Any:
    """Do what `ndarray.__array_wrap__` does."""
    if type(source) is np.ndarray:
        is_scalar = return_scalar and not np.ndim(array)
        return run.call(operator.getitem, np.asarray(array), ()) if is_scalar else _plain(array)
    return array if type(array) is type(source) else viewed_as(run, array, type(source), source)
