"""All that a value gives access to, and whose code a function is."""

from __future__ import annotations

import dis
import enum
import gc
import logging
import operator
import os
import sys
import sysconfig
import weakref
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache, lru_cache
from types import CellType, CodeType, FrameType, FunctionType, MethodType, ModuleType, TracebackType
from typing import Any

import numpy as np

from s2sad.runtime.jitted import python_twin, vectorised_twin
from s2sad.runtime.structure import attributes
from s2sad.support.identity import Transform, is_own, is_own_file
from s2sad.support.versions import LazyImport, already_imported, module_name

_STANDARD = sysconfig.get_path("stdlib") + os.sep
INERT = frozenset(
    {type(None), bool, int, str, bytes, range, np.bool_, np.int64, np.ufunc, type(...)}
    | {CodeType, FrameType, TracebackType}
)
# Of their objects, only the user's function matters, and not the compiler's own state.
_STATEFUL = frozenset({"Recording", "Compiler", "Factors", "Slopes", "Gauge", "_Integration"})
_NAME = operator.attrgetter("__name__")
_ORDINARY = frozenset({dict, set, frozenset, deque, CellType, MethodType, property, slice})
_MANY = 32
_IMPORT = dis.opmap["IMPORT_NAME"]
_NAME_SHIFTS = {dis.opmap["LOAD_GLOBAL"]: 1, dis.opmap["LOAD_NAME"]: 0}  # past a flag's bit
_FINDING_MODULES = frozenset({"modules", "import_module", "__import__"})
CLOSED = np.generic, np.dtype, enum.Enum, logging.Filterer  # their insides are not searched
_UNUSUAL: tuple[Any, ...] = (
    *(np.ndarray, np.flatiter, type, FunctionType, ModuleType, LazyImport),
    *(weakref.ref, *weakref.ProxyTypes, *CLOSED, Transform),
)
_ENDS = frozenset({float, complex, np.float64})


@cache
def library_of(file: str) -> str | None:
    """Return the installed package that a source file belongs to, or None if it is the user's."""
    if is_own_file(file):
        return "s2sad"
    parts = file.split(os.sep)
    for folder in "site-packages", "dist-packages":
        if folder in parts[:-1]:
            return parts[parts.index(folder) + 1].removesuffix(".py")
    return "python" if file.startswith((_STANDARD, "<frozen ")) else None


def library_of_module(module: ModuleType | None) -> str | None:
    if module is None or module.__name__ == "__main__":
        return None
    file = vars(module).get("__file__")
    return library_of(file) if file else "python" if module.__spec__ else None


def module_of(function: FunctionType) -> str:
    """Return the name of the module that holds a function's code, whatever it claims to wrap."""
    return str(function.__globals__.get("__name__"))


def library_of_class(cls: type) -> str | None:
    return library_of_module(sys.modules.get(cls.__module__))


@lru_cache(maxsize=4096)
def names_in(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """Return the globals that code and its nested functions read, and every name that they use."""
    read, used, extension = set[str](), set(code.co_names), 0
    for opcode, argument in zip(code.co_code[::2], code.co_code[1::2]):  # `dis` takes far longer
        if opcode in _NAME_SHIFTS:
            read.add(code.co_names[(extension | argument) >> _NAME_SHIFTS[opcode]])
        extension = (extension | argument) << 8 if opcode == dis.EXTENDED_ARG else 0
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            read |= names_in(inner)[0]
            used |= names_in(inner)[1]
    return frozenset(read), frozenset(used)


@lru_cache(maxsize=4096)
def may_import(code: CodeType) -> bool:
    """Tell whether code, or a function in it, may come by a module that no global names."""
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return (
        _IMPORT in code.co_code[::2]
        or not _FINDING_MODULES.isdisjoint(code.co_names)
        or any(map(may_import, inner))
    )


def globals_read(function: FunctionType, followed: Collection[str | None]) -> list[Any]:
    read, used = names_in(function.__code__)
    namespace = function.__globals__
    found = [namespace[name] for name in read if name in namespace]
    if may_import(function.__code__):
        found += filter(None, map(sys.modules.get, used - read))
    modules = set()
    for value in found:  # grows as it goes, to take in `package.module.name`
        if type(value) is LazyImport:
            found += already_imported(value)
        elif isinstance(value, ModuleType) and value not in modules:
            modules.add(value)
            if library_of_module(value) in followed:
                found += (vars(value)[name] for name in used if name in vars(value))
    return [value for value in found if not isinstance(value, ModuleType | LazyImport)]


def reachable(
    roots: Iterable[Any],
    followed: Collection[str | None] = (None,),
    on_globals: Callable[[list[Any]], object] | None = None,
    wants_numbers: bool = True,
) -> Iterator[Any]:
    """Yield the roots, what they hold, and the globals that their functions and methods name.

    The nearest come first, since a search for something that is there mostly ends among them.
    Globals and classes count only in the `followed` libraries, where None is the user's code.
    With `on_globals`, globals are handed to it and not visited. Unless it `wants_numbers`, some
    numbers may be left out.
    """
    dull = INERT if wants_numbers else INERT | _ENDS
    pending = deque(roots)
    seen: dict[int, Any] = {}
    while pending:
        value = pending.popleft()
        cls = type(value)
        if cls in _ENDS:
            yield value
        elif cls not in INERT and id(value) not in seen:
            if cls in weakref.ProxyTypes and is_dead(value):
                continue
            seen[id(value)] = value
            yield value
            if cls is FunctionType and library_of(value.__code__.co_filename) in followed:
                (on_globals or pending.extend)(globals_read(value, followed))
            held = [*held_by(value, followed)]
            if len(held) < _MANY or not dull.issuperset(map(type, held)):  # as a column of text is
                pending += held


def is_dead(value: Any) -> bool:
    """Tell whether a proxy's object is gone. It then raises at every question."""
    try:
        return not value.__class__
    except ReferenceError:
        return True


def is_ordinary(cls: type) -> bool:
    """Tell whether the instances of a class hold just what the garbage collector finds in them."""
    is_numbas = module_name(cls).startswith("numba.")
    return not (issubclass(cls, _UNUSUAL) or is_numbas or _is_stateful(cls))


def _is_stateful(cls: type) -> bool:
    return not _STATEFUL.isdisjoint(map(_NAME, cls.__mro__)) and any(
        base.__name__ in _STATEFUL and is_own(base) for base in cls.__mro__
    )


def held_by(value: Any, followed: Collection[str | None]) -> Iterable[Any]:
    """Return what a value holds. A class with a case of its own here is not `is_ordinary`."""
    cls = type(value)
    if cls is list:
        return value  # type: ignore[no-any-return]
    if cls is tuple:  # An iterator's own may have empty slots, which only the collector skips.
        return gc.get_referents(value)[::-1]
    if cls in _ORDINARY:
        return gc.get_referents(value)
    if issubclass(cls, np.ndarray):
        elements = np.asarray(value).ravel().tolist() if value.dtype.hasobject else []
        return elements if cls is np.ndarray else [*elements, *attributes(value).values()]
    if cls is FunctionType:
        return [value.__closure__, value.__defaults__, value.__kwdefaults__, *vars(value).values()]
    if issubclass(cls, type):
        is_followed = library_of_class(value) in followed
        return [*vars(value).values(), *value.__bases__] if is_followed else ()
    if issubclass(cls, ModuleType):
        return vars(value).values() if library_of_module(value) in followed else ()
    if cls is LazyImport:
        return already_imported(value)
    if cls is np.flatiter:
        return [value.base]
    if cls is weakref.ref:
        return [value()]
    if issubclass(cls, CLOSED):
        return ()
    if issubclass(cls, Transform):
        return [value._function]
    if _is_stateful(cls):
        return [vars(value).get("_function")]
    if (twin := python_twin(value) or vectorised_twin(value)) is not None:
        return [twin]
    return gc.get_referents(value)
