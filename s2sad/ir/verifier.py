"""Checks that IR is well formed."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sad.ir.nodes import Call, Function, If, Loop, Map, Operation, Region, Value, variables, walk
from s2sad.ir.primitives import WRITES
from s2sad.ir.printer import describe
from s2sad.ir.types import ANY, Array

_REDUCTIONS = (np.add, np.multiply, np.maximum, np.minimum, np.logical_and, np.logical_or)


class InvalidIR(Exception):
    """The IR breaks one of its own rules."""


def verify(function: Function) -> None:
    """Raise `InvalidIR` unless each value is defined once, before its uses, and regions fit."""
    defined: set[Value] = set()
    visible: set[Value] = set()
    for region in function.regions:
        _verify_region(region, visible, defined)


def place_of(op: Operation) -> str:
    """Return the name and the position of an operation, for a message."""
    name = describe(op.function) if isinstance(op, Call) else type(op).__name__.lower()
    return f"`{name}` at {op.position}" if op.position else f"`{name}`"


def _verify_region(region: Region, visible: set[Value], defined: set[Value]) -> None:
    """Leave in `visible` what the region defines."""

    def define(values: list[Value]) -> None:
        for value in values:
            if type(value) is not Value or value in defined:
                raise InvalidIR(f"{value!r} is defined twice, or is not a variable")
            defined.add(value)
            visible.add(value)

    def use(values: list[Value], user: Operation | None) -> None:
        for value in variables(values):
            if value not in visible:
                who = place_of(user) if user else "the end of a region"
                raise InvalidIR(f"{who} reads {value!r}, which is not defined there")

    define(region.params)
    for op in region.operations:
        use(op.operands, op)
        for inner in op.regions:
            _verify_region(inner, visible, defined)
            visible.difference_update(inner.params, *(each.results for each in inner.operations))
        _verify_flows(op)
        define(op.results)
    use(region.results, None)


def _verify_flows(op: Operation) -> None:
    """Check what flows into the results of an operation, in number and in kind."""
    if isinstance(op, Call):
        if len(op.results) > 1 and not op.unpacks:
            raise InvalidIR(f"{place_of(op)} has several results but does not unpack")
        return
    if isinstance(op, Map):
        return _verify_map(op)
    if isinstance(op, Loop):
        if not op.body.params or not op.body.results:
            raise InvalidIR(f"{place_of(op)} lacks its item or its condition")
        flows = [op.initial, op.state, op.next_state]
    else:
        flows = [region.results for region in op.regions]
    if isinstance(op, If) and (op.then.params or op.otherwise.params):
        raise InvalidIR(f"a branch of {place_of(op)} has parameters")
    for flow in flows:
        if len(flow) != len(op.results):
            raise InvalidIR(f"{place_of(op)} has {len(op.results)} results but passes {len(flow)}")
        for source, result in zip(flow, op.results):
            if not _fits(source, result):
                raise InvalidIR(f"{place_of(op)} passes {source!r} for {result!r}")


def _verify_map(op: Map) -> None:
    """Check the ranks of a map's slices and results, and that it writes only its own slices."""
    if len(op.body.params) != 1 + len(op.reads):
        raise InvalidIR(
            f"{place_of(op)} needs an index, and a parameter for each array that it reads"
        )
    for read, part in zip(op.reads, op.slices):
        dropped = [*read.units, *([] if read.axis is None else [read.axis])]
        left = set(range(_rank(read.array))).difference(dropped)
        if len(left) != _rank(part) or len(left) + len(dropped) != _rank(read.array):
            raise InvalidIR(f"{place_of(op)} takes {part!r} for a slice of {read.array!r}")
    if not len(op.outputs) == len(op.results) == len(op.body.results):
        raise InvalidIR(f"{place_of(op)} needs an output and a yielded value for each result")
    for output, source, result in zip(op.outputs, op.body.results, op.results):
        rank = _rank(source) + (output.reduction is None) + output.lengths.count(None)
        if not rank == len(output.lengths) == _rank(result) or _dtype(source) != _dtype(result):
            raise InvalidIR(f"{place_of(op)} passes {source!r} for {result!r}")
        if output.reduction is not None and not _reduces(output.reduction, _dtype(result)):
            raise InvalidIR(
                f"{place_of(op)} cannot reduce {source!r} by {describe(output.reduction)}"
            )
    own = {part for read, part in zip(op.reads, op.slices) if read.axis is not None}
    for inner in walk(op.body):
        own.update(inner.results)
        if isinstance(inner, Map):
            own.update(part for read, part in zip(inner.reads, inner.slices) if read.array in own)
        elif isinstance(inner, Call) and inner.function in WRITES and inner.args[0] not in own:
            raise InvalidIR(f"the iterations of {place_of(op)} all write {inner.args[0]!r}")


def _reduces(function: Any, dtype: Any) -> bool:
    """Tell whether a function may combine numbers of a dtype in any order, and keeps to it."""
    return function in _REDUCTIONS and function.resolve_dtypes((dtype, dtype, None))[2] == dtype


def _dtype(value: Value) -> Any:
    return getattr(value.type, "dtype", None)


def _rank(value: Value) -> int:
    return getattr(value.type, "ndim", None) or 0


def _fits(source: Value, result: Value) -> bool:
    kinds = source.type, result.type
    if ANY in kinds or any(isinstance(kind, Array) and kind.ndim is None for kind in kinds):
        return True
    if isinstance(result.type, Array):
        return source.type == result.type
    return type(source.type) is type(result.type)
