"""Sees through Numba's wrappers to the Python that they compile.

Numba compiles in the values that a function's globals and cells have at that time. So the Python
is a true twin only while they are the same.
"""

from __future__ import annotations

import dis
import sys
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from s2sad.support.versions import module_name, read_global

_STEADY = frozenset({"numpy", "scipy", "numba", *sys.stdlib_module_names})  # nobody rebinds these


def python_twin(callee: Any) -> Any:
    """Return the function behind `@numba.njit`, and `range` for `prange`; for others, None."""
    if module_name(type(callee)).startswith("numba."):
        return getattr(callee, "py_func", None)
    is_numbas = isinstance(callee, type) and module_name(callee).startswith("numba.")
    return range if is_numbas and callee.__name__ == "prange" else None


def vectorised_twin(callee: Any) -> Any:
    """Return the function of numbers behind `@numba.vectorize`; for others, None."""
    cls = type(callee)
    is_numbas = module_name(cls).startswith("numba.") and cls.__name__ == "DUFunc"
    return callee._dispatcher.py_func if is_numbas else None


def stale_global(callee: Any) -> str | None:
    """Name a variable that a wrapper's machine code may hold with another value than it has now."""
    dispatcher = getattr(callee, "_dispatcher", callee)
    if not hasattr(dispatcher, "overloads"):
        return None
    notes = [compiled.type_annotation for compiled in dispatcher.overloads.values()]
    cache = getattr(dispatcher, "_cache", None) or dispatcher.cache
    if not notes and cache.cache_path:  # the next call may load what another process compiled
        notes = [None]
    for recorded in map(_recorded, notes):
        for name, value in _variables(dispatcher.py_func, set()):
            if not all(_is_same(old, value) for old in recorded.get(name, ())):
                return name
            if name not in recorded and not _is_code(value):
                return name
    return None


@lru_cache(maxsize=256)
def _recorded(annotation: Any) -> dict[str, list[Any]]:
    """Return the variables in Numba's IR. It keeps none for code that came from its disk cache."""
    found: dict[str, list[Any]] = {}
    blocks = list(getattr(annotation, "blocks", {}).values())
    for block in blocks:  # grows as it goes
        for statement in block.body:
            if type(statement).__name__ == "Parfor":
                blocks += statement.init_block, *statement.loop_body.values()
            elif type(read := vars(statement).get("value")).__name__ in ("Global", "FreeVar"):
                found.setdefault(vars(read)["name"], []).append(vars(read)["value"])
    return found


@lru_cache(maxsize=256)
def _paths_read(code: CodeType) -> frozenset[tuple[str, ...]]:
    """Return each global that code reads, with the attributes that it reads of it in a row."""
    paths: list[list[str]] = []
    is_open = False
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            paths.append([step.argval])
            is_open = True
        elif is_open and step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            paths[-1].append(step.argval)
        elif step.opname != "EXTENDED_ARG":
            is_open = False
    inner = (_paths_read(nested) for nested in code.co_consts if isinstance(nested, CodeType))
    return frozenset(map(tuple, paths)).union(*inner)


def _variables(function: FunctionType, seen: set[FunctionType]) -> Iterator[tuple[str, Any]]:
    """Yield what a function reads from outside, and likewise the plain functions that it calls."""
    seen.add(function)
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
    for name, *attributes in sorted(_paths_read(function.__code__)):
        if name in cells:
            value = cells[name].cell_contents
        elif name in function.__globals__:
            value = read_global(function.__globals__, name)
        else:
            continue
        yield name, value
        for attribute in attributes:
            if not isinstance(value, ModuleType) or _is_steady(value.__name__):
                break
            name, value = f"{name}.{attribute}", getattr(value, attribute, None)
            yield name, value
        if type(value) is FunctionType and value not in seen and not _is_steady(value.__module__):
            yield from ((f"{x}, in {name},", held) for x, held in _variables(value, seen))


def _is_steady(module: str) -> bool:
    return module.partition(".")[0] in _STEADY


def _is_code(value: Any) -> bool:
    return callable(value) or isinstance(value, ModuleType)


def _is_same(old: Any, new: Any) -> bool:
    """Tell whether Numba's copy of a value is still right. An array has to be read-only."""
    if isinstance(old, np.ndarray):
        return old is new and not old.flags.writeable
    if isinstance(old, tuple):
        return type(old) is type(new) and len(old) == len(new) and all(map(_is_same, old, new))
    return old is new or (type(old) is type(new) and not _is_code(old) and bool(old == new))
