"""Finds, in a tree of values, floating-point numbers that are not among its leaves.

The array of another library is such a case. It would get the gradient None, as a function does,
unless it can be *imported* as a NumPy array by DLPack.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from types import MappingProxyType
from typing import Any

import numpy as np

from s2sad.runtime.devices import is_on_device
from s2sad.runtime.labelled import hides_numbers, is_labelled
from s2sad.runtime.structure import (
    Path,
    Step,
    children,
    is_container,
    is_instance,
    is_leaf,
    leaves,
    per_class,
    rebuild,
)
from s2sad.support.versions import FrozenDict, module_name

Trail = tuple["Trail", Step] | None  # a path, which shares its beginning with others
_PROTOCOLS = (
    *("__array__", "__array_interface__", "__array_namespace__"),
    *("__dlpack__", "__cuda_array_interface__"),
)
_EXACT_DTYPE = re.compile("int|bool|str|key").search  # in the name that any library gives it
_PLAIN_MODULES = frozenset({"builtins", "numpy", "collections", "enum", "functools", "types"})


@per_class
def _has_protocol(cls: type) -> bool:
    return any(name in vars(base) for base in cls.__mro__ for name in _PROTOCOLS)


def _buffer_format(value: Any) -> str | None:
    try:
        with memoryview(value) as view:
            return view.format
    except (TypeError, ValueError, BufferError):
        return None


def _walk(tree: Any) -> Iterator[tuple[Any, Trail]]:
    """Yield each value in a tree once, other than its leaves."""
    pending: list[tuple[Any, Trail]] = [(tree, None)]
    seen = set()
    while pending:
        value, trail = pending.pop()
        if not is_leaf(value) and id(value) not in seen:
            seen.add(id(value))
            yield value, trail
            if is_container(value) or is_instance(value):
                pending += ((child, (trail, step)) for step, child in children(value))


def _is_opaque(value: Any) -> bool:
    """Tell whether a value keeps its state in another library's compiled code."""
    packages = (module_name(base).partition(".")[0] for base in type(value).__mro__[:-1])
    is_plain = not _PLAIN_MODULES.isdisjoint(packages)
    return not (is_plain or is_container(value) or is_instance(value))


def is_foreign(value: Any) -> bool:
    """Tell whether a value is an array or a mapping whose contents are not branches of it."""
    if isinstance(value, np.ndarray | np.generic | bytes | bytearray):
        return False
    if isinstance(value, MappingProxyType | FrozenDict):
        return True
    if is_labelled(value):
        return hides_numbers(value)
    if not _has_protocol(type(value)):
        return _buffer_format(value) is not None
    return next(leaves(value), None) is None and any(_is_opaque(v) for v, _ in _walk(value))


def hides_floats(foreign: Any) -> bool:
    """Tell whether a foreign array or mapping holds floats. One that does not say counts."""
    if isinstance(foreign, MappingProxyType | FrozenDict):
        return next(leaves(plain := dict(foreign)), None) is not None or bool(find_hidden(plain))
    if not _has_protocol(type(foreign)):
        return not set("efdg").isdisjoint(_buffer_format(foreign) or "")
    return not _EXACT_DTYPE(str(getattr(foreign, "dtype", "")).lower())


def find_hidden(tree: Any) -> tuple[Path, Any] | None:
    """Return the path to a value in a tree that hides floating-point numbers, and that value."""
    for value, trail in _walk(tree):
        if is_foreign(value) and hides_floats(value):
            steps = []
            while trail:
                trail, step = trail
                steps.append(step)
            return tuple(steps[::-1]), value
    return None


def exports_dlpack(value: Any) -> bool:
    """Tell whether a value is another library's array that NumPy may be able to read."""
    return hasattr(type(value), "__dlpack__") and not is_on_device(value) and is_foreign(value)


def imported_array(array: Any) -> Any:
    """Return a copy for NumPy. An array with no numbers to give, such as a tracer, stays."""
    plain = array.detach() if getattr(array, "requires_grad", False) else array
    try:
        return np.array(np.from_dlpack(plain, device="cpu"))[()]
    except (BufferError, RuntimeError, TypeError):
        return array


def import_arrays(tree: Any, known: dict[int, Any]) -> Any:
    """Return a tree with NumPy's arrays for other libraries'. `known` has earlier ones by id."""
    if not any(exports_dlpack(value) for value, _ in _walk(tree)):
        return tree

    def image(_: Path, array: Any) -> Any:
        if id(array) not in known:
            known[id(array)] = imported_array(array)
        return known[id(array)]

    return rebuild(tree, image, is_leaf=exports_dlpack)
