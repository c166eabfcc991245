"""Callees of untyped IR, for the parts of Python that have no function of their own.

Each does what the syntax does, so untyped IR can run as it stands. `function` is always the
live function whose body holds the operation: it gives the globals and the closure.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import islice
from types import CellType, CodeType, FunctionType
from typing import Any, NoReturn

from s2sad.ir.nodes import Call, Operation
from s2sad.support.versions import read_global

# In a class pattern, the one positional pattern of these stands for the whole subject.
_MATCH_THEMSELVES = bytearray, bytes, dict, float, frozenset, int, list, set, str, tuple


def build_tuple(*items: Any) -> tuple[Any, ...]:
    return items


def build_list(*items: Any) -> list[Any]:
    return list(items)


def build_set(*items: Any) -> set[Any]:
    return set(items)


def build_dict(*keys_and_values: Any) -> dict[Any, Any]:
    return dict(zip(keys_and_values[::2], keys_and_values[1::2]))


def build_string(*parts: str) -> str:
    return "".join(parts)


def unpack(iterable: Iterable[Any], count: int, star: int | None = None) -> tuple[Any, ...]:
    """Split an iterable among `count` targets, of which number `star` takes the rest as a list."""
    if type(iterable) is tuple and len(iterable) == count and star is None:
        return iterable
    items = list(iterable if star is not None else islice(iterable, count + 1))
    if star is None and len(items) > count:
        raise ValueError(f"too many values to unpack (expected {count})")
    needed = count if star is None else count - 1
    if len(items) < needed:
        expected = needed if star is None else f"at least {needed}"
        raise ValueError(f"not enough values to unpack (expected {expected}, got {len(items)})")
    if star is None:
        return tuple(items)
    end = len(items) - (needed - star)
    return (*items[:star], items[star:end], *items[end:])


def apply(callee: Callable[..., Any], args: Iterable[Any], keywords: Mapping[str, Any]) -> Any:
    """Make a call that has `*` or `**` arguments."""
    return callee(*args, **keywords)


def with_variables(
    method: Any, names: tuple[str, ...], outer: dict[str, Any], variables: dict[str, Any]
) -> Any:
    """Hand pandas' `query` or `eval` the variables that it would look for in its caller's frame."""
    if not str(getattr(method, "__module__", None)).startswith("pandas."):
        return method
    known = outer | variables
    return partial(method, local_dict={name: known[name] for name in names if name in known})


def merge_keywords(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    for name in second:
        if name in first:
            raise TypeError(f"got multiple values for keyword argument {name!r}")
    return first | second


def import_module(function: FunctionType, name: str, names: tuple[str, ...], level: int) -> Any:
    return __import__(name, function.__globals__, None, names, level)


def matched_attribute(cls: type, index: int) -> str | None:
    """Return the attribute that a class pattern's positional pattern tests; None for the whole."""
    default = (None,) if issubclass(cls, _MATCH_THEMSELVES) else ()
    names: tuple[str | None, ...] = getattr(cls, "__match_args__", default)
    if index >= len(names):
        raise TypeError(f"{cls.__name__}() accepts {len(names)} positional sub-patterns")
    return names[index]


def load_global(function: FunctionType, name: str) -> Any:
    for namespace in function.__globals__, function.__builtins__:  # type: ignore[attr-defined,unused-ignore]
        if name in namespace:
            return read_global(namespace, name)
    raise NameError(f"name {name!r} is not defined", name=name)


def store_global(function: FunctionType, name: str, value: Any) -> None:
    function.__globals__[name] = value


def closure_cell(function: FunctionType, name: str) -> CellType:
    assert function.__closure__ is not None
    return function.__closure__[function.__code__.co_freevars.index(name)]


def new_cell(*contents: Any) -> CellType:
    return CellType(*contents)


def load_cell(cell: CellType, name: str) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        unbound(name)


def store_cell(cell: CellType, value: Any) -> None:
    cell.cell_contents = value


def unbound(name: str) -> NoReturn:
    message = f"cannot access local variable {name!r} where it is not associated with a value"
    raise UnboundLocalError(message) from None


def make_function(
    function: FunctionType,
    code: CodeType,
    cells: tuple[CellType, ...],
    defaults: tuple[Any, ...],
    keyword_defaults: dict[str, Any],
) -> FunctionType:
    """Create a nested function, a lambda or the body of a generator expression."""
    made = FunctionType(code, function.__globals__, None, defaults or None, cells or None)
    made.__kwdefaults__ = keyword_defaults or None
    return made


def throw(exception: Any, *cause: Any) -> NoReturn:
    if cause:
        raise exception from cause[0]
    raise exception


def active_exception() -> BaseException:
    """Return what a bare `raise` raises."""
    return sys.exception() or RuntimeError("No active exception to reraise")


def yield_value(value: Any) -> Any:
    """Stand for `(yield value)`. The Python back end writes the syntax, so this never runs."""
    raise RuntimeError("a yield outside generated code")


def yield_from(iterable: Any) -> Any:
    """Stand for `(yield from iterable)`, as `yield_value` does for a yield."""
    raise RuntimeError("a yield outside generated code")


def yields(operations: Iterable[Operation]) -> bool:
    return any(
        isinstance(op, Call) and (op.function is yield_value or op.function is yield_from)
        for op in operations
    )
