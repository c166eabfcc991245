"""Lists, strings and dicts from outside that are read as arrays, so that no length is compiled in.

The guards of each call make the arrays afresh. A conversion that does not apply gives None, which
fails the guard on its type.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sad.ir.nodes import Const, Value
from s2sad.ir.types import scalar
from s2sad.specialise.values import ELEMENT, Fields, Record, Source, Text

if TYPE_CHECKING:
    from s2sad.specialise.inputs import Inputs

MOST_LISTED = 16  # a longer list of numbers is read as an array even if no loop runs over it
_CODE_POINTS = "np.fromiter(map(ord, {}), int)"


def as_numbers(items: Collection[Any], cls: type, fewest: int = 1) -> Any:
    """Return numbers of one class as an array."""
    if len(items) < fewest or cls not in (int, float, np.float64) or set(map(type, items)) != {cls}:
        return None
    if cls is int and not -(2**63) <= min(items) <= max(items) < 2**63:
        return None
    return np.fromiter(items, cls, len(items))


def as_code_points(characters: Collection[Any]) -> Any:
    """Return the characters of a string, or the keys of a dict, as an array."""
    if type(characters) is not str and not all(type(c) is str and len(c) == 1 for c in characters):
        return None
    return np.fromiter(map(ord, characters), int, len(characters))


def _leaf(
    inputs: Inputs, source: Source, example: Any, code: str, suffix: str, conversion: str
) -> Value:
    """Read what `code` makes of an object. A dump writes that as `conversion`."""
    leaf = inputs.read(example, code, source.text + suffix, source.argument, source.path)
    assert isinstance(leaf, Value)
    inputs.leaves[leaf].conversion = conversion
    return leaf


def numbers(inputs: Inputs, source: Source, is_looped_over: bool) -> Record | None:
    """Read a list of numbers of one class as a series."""
    items, fewest = source.example, 1 if is_looped_over else MOST_LISTED + 1
    if not items or (array := as_numbers(items, cls := type(items[0]), fewest)) is None:
        return None
    code = f"{inputs.name(as_numbers)}({source.variable}, {inputs.name(cls)}, {fewest})"
    fields: Fields = {
        ELEMENT: Const(scalar(cls)),
        "values": _leaf(inputs, source, array, code, "", "np.array({})"),
        "count": _leaf(inputs, source, len(array), f"len({source.variable})", "_length", "len({})"),
        "first": Const(0),
    }
    return Record(list, source, fields)


def identity(inputs: Inputs, source: Source) -> Value:
    return _leaf(inputs, source, id(source.example), f"id({source.variable})", "_id", "id({})")


def text(inputs: Inputs, source: Source) -> Text:
    codes = as_code_points(source.example)
    code = f"{inputs.name(as_code_points)}({source.variable})"
    return Text(_leaf(inputs, source, codes, code, "_codes", _CODE_POINTS))


def table(inputs: Inputs, source: Source, by_character: bool) -> tuple[Value, Value, type] | None:
    """Read a dict from characters or integers to numbers: its keys, its values and their class."""
    mapping, variable = source.example, source.variable
    if not (mapping and inputs.is_constant(source)):
        return None
    cls = type(next(iter(mapping.values())))
    keys = as_code_points(mapping) if by_character else as_numbers(mapping, int)
    if keys is None or (values := as_numbers(mapping.values(), cls)) is None:
        return None
    if by_character:
        code, conversion = f"{inputs.name(as_code_points)}({variable})", _CODE_POINTS
    else:
        code, conversion = f"{inputs.name(as_numbers)}({variable}, int)", "np.array(list({}))"
    values_code = f"{inputs.name(as_numbers)}({variable}.values(), {inputs.name(cls)})"
    return (
        _leaf(inputs, source, keys, code, "_keys", conversion),
        _leaf(inputs, source, values, values_code, "_values", "np.array(list({}.values()))"),
        cls,
    )


def lists_holding(inputs: Inputs, item: Source) -> Iterator[int]:
    """Yield the id of the list from outside that has a number, or its row, if it could be data."""
    for source in inputs.compiled_in:
        has_start = (source.argument, source.start) == (item.argument, item.start)
        if has_start and type(source.example) is list and inputs.is_constant(source):
            is_row = source.path == item.path[:-2] and type(source.example[0]) is tuple
            if is_row or source.path == item.path[:-1]:
                yield id(source.example)
