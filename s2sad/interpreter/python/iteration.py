"""Iteration, such that an array's elements keep their derivatives and written methods are seen."""

from __future__ import annotations

import itertools
import operator
from collections import OrderedDict, deque
from collections.abc import Iterator
from functools import partial
from types import GeneratorType
from typing import Any

import numpy as np

from s2sad.interpreter.arrays import read, read_field
from s2sad.interpreter.frames import INSTRUMENTED
from s2sad.interpreter.handlers import Args, Keywords, handles
from s2sad.interpreter.instrumenting import iterator_of
from s2sad.interpreter.python.lookup import call_method, lookup, written_method
from s2sad.interpreter.python.subclasses import has_hooks
from s2sad.interpreter.recording import Recording
from s2sad.ir import language
from s2sad.runtime.structure import has_floats
from s2sad.support.identity import is_own_file

_HOLD_REFERENCES = frozenset({list, tuple, range, dict, set, frozenset, str, deque, OrderedDict})
_MOVING_MODULES = frozenset({"builtins", "itertools", "collections", "_collections"})


def iterate(run: Recording, iterable: Any) -> Iterator[Any]:
    """Return an iterator that any code may advance."""
    if type(iterable) in _HOLD_REFERENCES:
        return iter(iterable)  # type: ignore[no-any-return]
    iterator = _start(run, iterable)
    if written_method(iterator, "__next__") or isinstance(iterator, np.flatiter):
        return _Stepper(run, iterator)
    check_native_iterator(run, iterator)
    return iterator  # type: ignore[no-any-return]


class _Stepper:
    """An iterator that takes each item of another through the interpreter."""

    def __init__(self, run: Recording, iterator: Any) -> None:
        self.advance = partial(run.call, next, iterator)

    def __iter__(self) -> _Stepper:
        return self

    def __next__(self) -> Any:
        return self.advance()


def _start(run: Recording, iterable: Any) -> Any:
    if isinstance(iterable, _Stepper):
        return iterable
    if method := written_method(iterable, "__iter__"):
        return call_method(run, method, iterable)
    is_array = isinstance(iterable, np.ndarray)
    if written_method(iterable, "__getitem__") and (
        is_array or not lookup(type(iterable), "__iter__")
    ):
        return _by_index(run, iterable)
    if is_array:
        return elements(run, iterable)
    if isinstance(iterable, np.void) and iterable.dtype.names:
        return map(partial(read_field, run, iterable), iterable.dtype.names)
    return iter(iterable)


def elements(run: Recording, array: Any) -> Iterator[Any]:
    """Iterate over an array. Even a constant one may turn active while the loop runs."""
    if array.ndim and (array.ndim == 1 and has_floats(array.dtype) or has_hooks(type(array))):
        is_plain = run.fast and type(array) is np.ndarray
        element = run.operation(operator.getitem) if is_plain else partial(read, run)
        return map(element, itertools.repeat(array), range(len(array)))
    return np.ndarray.__iter__(array)


def _by_index(run: Recording, sequence: Any) -> Iterator[Any]:
    for index in itertools.count():
        try:
            with run.may_catch():
                item = run.call(operator.getitem, sequence, index)
        except (IndexError, StopIteration):
            return
        yield item


def check_native_iterator(run: Recording, iterator: Any) -> None:
    """Refuse an iterator that could compute with active values where the interpreter cannot see."""
    if isinstance(iterator, GeneratorType):
        is_seen = id(iterator.gi_code) in INSTRUMENTED or is_own_file(iterator.gi_code.co_filename)
    else:
        is_seen = type(iterator).__module__ in _MOVING_MODULES
    if not is_seen and run.reaches_active(iterator):
        run.refusals.refuse(
            f"the iterator {getattr(iterator, '__qualname__', type(iterator).__name__)}",
            f"It can read a value that depends on {run.variables}, and it was started by code "
            "that is not being differentiated.",
            "Create it inside the differentiated function, or make a list of it beforehand.",
        )


@handles(iterator_of)
def _for_loop(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    iterable, *declined = args
    if declined:
        declined[0].is_numerical = isinstance(iterable, range | np.ndarray)
    return iterate(run, iterable)


@handles(language.unpack)
def _unpack(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    iterable, count, *star = args
    if type(iterable) is tuple and len(iterable) == count and not star:
        return iterable
    if not (hasattr(type(iterable), "__iter__") or hasattr(type(iterable), "__getitem__")):
        raise TypeError(f"cannot unpack non-iterable {type(iterable).__name__} object")
    return language.unpack(iterate(run, iterable), count, *star)


@handles(iter)
def _iter(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    if len(args) == 2:
        return iter(partial(run.call, args[0]), args[1])
    return _start(run, *args)


@handles(next)
def _next(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    iterator, *default = args
    try:
        if isinstance(iterator, np.flatiter):
            coordinates = iterator.coords
            next(iterator)
            return read(run, iterator.base, coordinates)
        if not isinstance(iterator, _Stepper):
            if method := written_method(iterator, "__next__"):
                with run.may_catch():
                    return call_method(run, method, iterator)
            check_native_iterator(run, iterator)
        return next(iterator)
    except StopIteration:
        if not default:
            raise
        return default[0]


@handles(reversed)
def _reversed(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    (sequence,) = args
    if method := written_method(sequence, "__reversed__"):
        return call_method(run, method, sequence)
    if isinstance(sequence, np.ndarray) or written_method(sequence, "__getitem__"):
        indices = reversed(range(run.call(len, sequence)))
        return map(partial(run.call, operator.getitem, sequence), indices)
    return reversed(sequence)
