"""Keeps on disk what a stage made of some IR, so that a later process need not make it again.

The key is the IR itself. It has every helper inlined and no value of a global in it, so an edit
cannot find a stale entry. IR that refers to an object of the user's is not stored, since a name
would not tell what that object does in another process.
"""

from __future__ import annotations

import hashlib
import importlib
import io
import os
import pickle
import sys
from collections.abc import Callable
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

from s2sad.autodiff import Request, Reversed
from s2sad.autodiff.segments import Budget
from s2sad.ir.nodes import Const, Function, Operation, Region, Value
from s2sad.ir.types import Array, Object, Scalar, Shape, TapeType, type_of
from s2sad.rules import registry
from s2sad.support import cache
from s2sad.support.errors import Position

T = TypeVar("T")
WORTH_STORING = 0.005  # seconds that a stage has taken
_LIBRARIES = {"s2sad", "numpy", "scipy", "builtins", "copyreg", "math", "cmath", "_operator"}
_DATA: list[type] = [
    *(Function, Region, Operation, Value, Scalar, Array, Object, Shape, TapeType, Position),
    *(Request, Reversed, Budget),
    *(np.dtype, np.number, np.bool_, np.ndarray, complex, slice, range, type(...)),
]


def storable(cls: type[T]) -> type[T]:
    """Declare that the instances of a class are only data, so that a stage may return them."""
    _DATA.append(cls)
    return cls


class _Pickler(pickle.Pickler):
    """Takes data, and the functions of libraries by name. Anything else may have a state."""

    def reducer_override(self, item: Any) -> Any:
        if type(item) is Const and item.type == type_of(item.value):  # not every class has a name
            return Const, (item.value,)
        if isinstance(item, np.ufunc):  # `pickle` would search every module for it
            name = item.__name__
            for home in "numpy", "scipy.special":
                if getattr(sys.modules.get(home), name, None) is item:
                    return _exported, (home, name)
        elif isinstance(item, tuple(_DATA)) or _is_of_a_library(item):
            return NotImplemented
        raise pickle.PicklingError(f"a {type(item).__name__} cannot be stored")


def _is_of_a_library(item: Any) -> bool:
    module = getattr(item, "__module__", None) or type(item).__module__
    return "<" not in getattr(item, "__qualname__", "<") and module.split(".")[0] in _LIBRARIES


def _exported(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def _pickled(item: Any) -> bytes | None:
    try:
        _Pickler(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(item)
    except (pickle.PicklingError, TypeError, RecursionError):
        return None
    return file.getvalue()


def stored(stage: Callable[..., T], *inputs: Any) -> T:
    """Return `stage(*inputs)`, which may depend on nothing else but the built-in rules."""
    described = None if registry.extensions() else _pickled(inputs)
    if described is None:
        return stage(*inputs)
    scipy, switches = sys.modules.get("scipy"), os.environ.get("S2SAD_DISABLE", "")
    context = stage.__qualname__, switches, getattr(scipy, "__version__", "")
    key = cache.make_key(*context, hashlib.sha256(described).hexdigest())
    if (payload := cache.read(key)) is None:
        start = perf_counter()
        result = stage(*inputs)
        if perf_counter() - start < WORTH_STORING or (payload := _pickled(result)) is None:
            return result
        cache.write(key, payload)
    # The first process reads it back too, so that the next stage has the same key in every one.
    loaded: T = pickle.loads(payload)
    return loaded
