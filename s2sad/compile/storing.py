"""Keeps on disk what a stage made of some IR, so that a later process need not make it again.

The key is the IR itself, which has every helper in it and no value of a global, and a description
of the rules that users have given. So an edit cannot find a stale entry. IR that refers to any
other object of the user's is not stored, since a name would not tell what that object does in
another process.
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
from s2sad.compile.encoding import decode, encode
from s2sad.compile.user_rules import registrations
from s2sad.ir.nodes import Function
from s2sad.ir.types import Array, Object, Scalar, Shape, TapeType
from s2sad.rules import registry
from s2sad.support import cache
from s2sad.support.errors import Position
from s2sad.support.failures import pass_on_interruption
from s2sad.support.identity import is_own_module, top_package

T = TypeVar("T")
WORTH_STORING = 0.005  # seconds that a stage has taken
_LIBRARIES = {"numpy", "scipy", "builtins", "copyreg", "math", "cmath", "_operator"}
_DATA: list[type] = [
    *(Scalar, Array, Object, Shape, TapeType, Position),
    *(Request, Reversed, Budget),
    *(np.dtype, np.number, np.bool_, np.ndarray, complex, slice, range, type(...)),
]


def storable(cls: type[T]) -> type[T]:
    """Declare that the instances of a class are only data, so that a stage may return them."""
    _DATA.append(cls)
    return cls


class _Pickler(pickle.Pickler):
    """Takes data, the functions of libraries by name, and those with users' rules by number.

    Anything else may have a state.
    """

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._claimed = {id(function): k for k, (function, _) in enumerate(registry.claims())}

    def persistent_id(self, item: Any) -> int | None:
        return self._claimed.get(id(item))

    def reducer_override(self, item: Any) -> Any:
        if type(item) is Function:
            return decode, encode(item)
        if isinstance(item, np.ufunc):  # `pickle` would search every module for it
            name = item.__name__
            for home in "numpy", "scipy.special":
                if getattr(sys.modules.get(home), name, None) is item:
                    return _exported, (home, name)
        elif isinstance(item, tuple(_DATA)) or _is_of_a_library(item):
            return NotImplemented
        raise pickle.PicklingError(f"a {type(item).__name__} cannot be stored")


class _Unpickler(pickle.Unpickler):
    """The reader of what `_Pickler` writes."""

    def persistent_load(self, number: int) -> Any:
        return registry.claims()[number][0]


def _is_of_a_library(item: Any) -> bool:
    module = getattr(item, "__module__", None) or type(item).__module__
    is_shipped = is_own_module(module) or top_package(module) in _LIBRARIES
    return is_shipped and "<" not in getattr(item, "__qualname__", "<")


def _exported(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def pickled(item: Any) -> bytes | None:
    """Return an object as another process can read it, if it may be stored."""
    try:
        _Pickler(file := io.BytesIO()).dump(item)
    except (pickle.PicklingError, TypeError, ValueError, RecursionError) as error:
        pass_on_interruption(error)
        return None
    return file.getvalue()


def stored(stage: Callable[..., T], *inputs: Any, context: object = ()) -> T:
    """Return `stage(*inputs)`, from the disk if it is there.

    The result may depend on nothing else but the built-in rules, which functions have users' rules,
    and what the `repr` of `context` tells. With None for that, nothing is stored.
    """
    if context is None or (described := pickled(inputs)) is None:
        return stage(*inputs)
    scipy, switches = sys.modules.get("scipy"), os.environ.get("S2SAD_DISABLE", "")
    setting = stage.__qualname__, switches, getattr(scipy, "__version__", "")
    rules = registrations()
    key = cache.make_key(*setting, repr((rules, context)), hashlib.sha256(described).hexdigest())
    if (payload := cache.read(key)) is not None:
        loaded: T = _Unpickler(io.BytesIO(payload)).load()
        return loaded
    start = perf_counter()
    result = stage(*inputs)
    is_worth_it = perf_counter() - start >= WORTH_STORING
    # A plugin may have loaded meanwhile, and then the numbers of functions are not the key's.
    if is_worth_it and rules == registrations() and (payload := pickled(result)) is not None:
        cache.write(key, payload)
    return result
