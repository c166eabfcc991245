"""Questions about a nest of maps."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sad.ir.nodes import Call, Const, Function, Map, Pack, Region, Value, walk
from s2sad.ir.primitives import WRITES


def has_maps(function: Function) -> bool:
    return any(isinstance(op, Map) for region in function.regions for op in walk(region))


def identity(reduction: np.ufunc, dtype: np.dtype[Any]) -> Any:
    """Return the number with which a reduction starts."""
    if reduction not in (np.maximum, np.minimum):
        return dtype.type(reduction.identity)
    ends: tuple[Any, Any] = (False, True) if dtype.kind == "b" else (-np.inf, np.inf)
    if dtype.kind in "iu":
        ends = np.iinfo(dtype).min, np.iinfo(dtype).max
    return dtype.type(ends[reduction is np.minimum])


def outer_values(op: Map) -> list[Value]:
    """Return the numbers and arrays, constants too, that a nest takes from outside."""
    defined: set[Value] = set()
    used: list[Value] = []
    for each in walk(Region([], [op])):
        defined.update(each.results)
        used += each.args if isinstance(each, Call) else each.operands
        for region in each.regions:
            defined.update(region.params)
            used += region.results
    used = [
        item for value in used for item in (value.items if isinstance(value, Pack) else [value])
    ]
    return [
        value
        for value in dict.fromkeys(used)
        if value not in defined and not (isinstance(value, Const) and type(value.value) is tuple)
    ]


def arrays_written(op: Map) -> set[Value]:
    """Return the arrays of which a map writes its slices."""
    written: set[Value] = set()
    for inner in op.body.operations:
        if isinstance(inner, Map):
            written |= arrays_written(inner)
        elif isinstance(inner, Call) and inner.function in WRITES:
            written.add(inner.args[0])
    return {read.array for read, part in zip(op.reads, op.slices) if part in written}
