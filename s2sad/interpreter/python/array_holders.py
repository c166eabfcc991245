"""NumPy's compiled helpers that hold arrays out of sight, each with a stand-in in Python.

`np.nditer` hands out views. Those need no rule, unless they are views of a buffer.
"""

from __future__ import annotations

import math
from importlib import import_module
from typing import Any

import numpy as np

from s2sad.interpreter.handlers import Args, Keywords, handles
from s2sad.interpreter.operands import base_view, operand
from s2sad.interpreter.python.lookup import PLAIN
from s2sad.interpreter.recording import Recording
from s2sad.runtime.structure import is_leaf


class Iterator:
    """Takes the place of an `np.nditer`, and keeps its operands in sight."""

    def __init__(self, iterator: Any) -> None:
        vars(self).update(_iterator=iterator, _operands=iterator.operands)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._iterator, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._iterator, name, value)

    def __enter__(self) -> Iterator:
        return self

    def __exit__(self, *exception: object) -> None:
        self._iterator.close()

    def __iter__(self) -> Iterator:
        return self

    def __next__(self) -> Any:
        return next(self._iterator)

    def __len__(self) -> int:
        return len(self._iterator)

    def __getitem__(self, index: Any) -> Any:
        return self._iterator[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        views = self._iterator[index]
        for view, part in zip(views, value) if isinstance(index, slice) else [(views, value)]:
            view[...] = part


@handles(np.nditer)
def _create(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    options = dict(keywords)
    given = args[0] if args else options.pop("op")
    listed = [operand(run, x) for x in (given if type(given) in (list, tuple) else [given])]
    arrays = [x if x is None else run.call(np.asanyarray, x) for x in listed]
    iterator = np.nditer(arrays, *args[1:], **options)
    flags = args[1] if len(args) > 1 else options.get("flags")
    is_copied = any(x is not None and x is not y for x, y in zip(arrays, iterator.operands))
    if is_copied or "buffered" in (flags or ()):
        if run.reaches_active(arrays):
            run.refusals.refuse(
                "numpy.nditer",
                f"An operand depends on {run.variables}, and the iterator copies it to a buffer.",
                'Convert the operands first, and leave out the flags "buffered" and "copy".',
            )
        return iterator
    if iterator.itersize and not iterator.finished:
        for k, array in enumerate(iterator.operands):
            if is_leaf(array) and iterator[k].flags.writeable:  # a view does not name its array
                run.about_to_write(array)
    return Iterator(iterator)


class Broadcast:
    """Takes the place of an `np.broadcast`."""

    _arrays: list[Any]

    def __init__(self, *operands: Any) -> None:
        nested = (x._arrays if isinstance(x, Broadcast) else [np.asarray(x)] for x in operands)
        self._arrays = [array for arrays in nested for array in arrays]
        self.shape = np.broadcast_shapes(*[array.shape for array in self._arrays])
        self.size, self.numiter = math.prod(self.shape), len(self._arrays)
        self.nd = self.ndim = len(self.shape)
        self.index = 0

    @property
    def iters(self) -> tuple[Any, ...]:
        return tuple([np.broadcast_to(array, self.shape).flat for array in self._arrays])

    def reset(self) -> None:
        self.index = 0

    def __iter__(self) -> Broadcast:
        return self

    def __next__(self) -> tuple[Any, ...]:
        if self.index == self.size:
            raise StopIteration
        place = np.unravel_index(self.index, self.shape)
        self.index += 1
        return tuple([np.broadcast_to(array, self.shape)[place] for array in self._arrays])


class Converter:
    """Takes the place of `_array_converter`, by which NumPy's own source converts and wraps."""

    def __init__(self, *operands: Any) -> None:
        self._operands = operands
        self._arrays = [np.asanyarray(x) for x in operands]
        self.scalar_input = tuple(
            [not (isinstance(x, np.ndarray) or a.ndim) for x, a in zip(operands, self._arrays)]
        )

    def __getitem__(self, k: int) -> Any:
        return self._arrays[k]

    def _weak(self) -> list[Any]:
        pairs = zip(self._operands, self._arrays)
        return [x if type(x) in (int, float, complex) else array for x, array in pairs]

    def as_arrays(self, subok: bool = True, pyscalars: str = "convert_if_no_array") -> Any:
        is_kept = pyscalars == "preserve" or (pyscalars != "convert" and not all(self.scalar_input))
        found = self._weak() if is_kept else self._arrays
        return tuple([x if subok else base_view(x) for x in found])

    def result_type(self, extra_dtype: Any = None, ensure_inexact: bool = False) -> Any:
        kinds = [x.dtype if isinstance(x, np.ndarray) else type(x)() for x in self._weak()]
        extras = ([] if extra_dtype is None else [extra_dtype]) + ([0.0] if ensure_inexact else [])
        return np.result_type(*kinds, *extras)

    def wrap(self, array: Any, to_scalar: bool | None = None) -> Any:
        others = [x for x in self._operands if type(x) not in PLAIN and not np.isscalar(x)]
        wrappers = [x for x in others if hasattr(x, "__array_wrap__")]
        array = np.asanyarray(array)
        is_scalar = not array.ndim and (to_scalar is None and all(self.scalar_input) or to_scalar)
        if wrappers:
            first = max(wrappers, key=lambda x: getattr(x, "__array_priority__", 0.0))
            is_wrapped = type(array) is type(first) and not is_scalar
            return array if is_wrapped else first.__array_wrap__(array, None, bool(is_scalar))
        return np.asarray(array)[()] if is_scalar else np.asarray(array)


def _method_of_array(value: Any, name: str, /, *args: Any, **keywords: Any) -> Any:
    """Call a method on the plain array of a value, and let the value wrap the result."""
    converter = Converter(value)
    method = getattr(converter.as_arrays(subok=False)[0], name)
    return converter.wrap(method(*args, **keywords), to_scalar=False)


def _own_method(value: Any, name: str, /, *args: Any, **keywords: Any) -> Any:
    """Call a value's method, or that of its array if it has none that takes the arguments."""
    if (method := getattr(value, name, None)) is None:
        return _method_of_array(value, name, *args, **keywords)
    try:
        return method(*args, **keywords)
    except TypeError:
        return _method_of_array(value, name, *args, **keywords)


_COMPILED = vars(import_module("numpy._core._multiarray_umath"))
_CONVERTER = _COMPILED["_array_converter"]
_FORWARDERS = {"_wrapfunc": _own_method, "_wrapit": _method_of_array}  # once NumPy's own source


@handles(*[_COMPILED[name] for name in _FORWARDERS if name in _COMPILED])
def _forward(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    if not run.reaches_active(args, keywords):
        return run.plain(callee, args, keywords)
    return run.call(_FORWARDERS[callee.__name__], *args, **keywords)


@handles(np.broadcast, _CONVERTER)
def _stand_in(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    may_turn_active = callee is np.broadcast and any(
        isinstance(arg, Broadcast) or (isinstance(arg, np.ndarray) and is_leaf(arg)) for arg in args
    )
    if not (may_turn_active or run.reaches_active(args)):
        return run.plain(callee, args, keywords)
    return run.call(Broadcast if callee is np.broadcast else Converter, *args, **keywords)
