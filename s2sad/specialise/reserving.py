"""The making of room for a list's items before a loop starts, if their size is known by then."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sad.analysis.shapes import Shapes
from s2sad.ir.nodes import (
    Call,
    Const,
    Function,
    Loop,
    Region,
    Value,
    free_variables,
    is_const,
    substitute,
)
from s2sad.ir.types import INT, Array
from s2sad.specialise.columns import reserve
from s2sad.specialise.storage import rewrite_calls, settle

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer


def with_room(array: Any, used: int, more: int) -> Any:
    """Return the array, or a longer one that starts like it. Growing at least doubles it."""
    if used + more > len(array):
        extra = np.empty((used + more, *array.shape[1:]), array.dtype)
        array = np.concatenate((array, extra))
    return array


def _first_room(array: Any, length: int) -> Any:
    return np.empty(length if array.ndim == 1 else (length, *array.shape[1:]), array.dtype)


def place_reservations(t: Tracer, function: Function) -> None:
    """Turn the placeholders for the growing lists of a traced function into real operations."""

    def expand(op: Call) -> list[Value] | None:
        if op.function is not reserve:
            return None
        array, used, more = op.args
        if is_const(used, 0):
            roomy = t.compute(_first_room, array, more)
        else:
            roomy = t.compute(with_room, array, used, more)
        roomy.name = op.results[0].name or array.name
        return [roomy]

    if t.reserves:
        settle(t, function.body)
        _hoist(t, function.body, Shapes(function))
        rewrite_calls(t, function.body, expand)


def _is_reservation(op: object) -> bool:
    return isinstance(op, Call) and op.function is reserve


def _hoist(t: Tracer, region: Region, shapes: Shapes) -> None:
    operations, region.operations = region.operations, []
    for op in operations:
        for inner in op.regions:
            _hoist(t, inner, shapes)
        if isinstance(op, Loop) and op.is_counted:
            with t.inside(region):
                for reservation in list(filter(_is_reservation, op.body.operations)):
                    assert isinstance(reservation, Call)
                    _reserve_before(t, op, reservation, shapes)
        region.operations.append(op)


def _reserve_before(t: Tracer, loop: Loop, op: Call, shapes: Shapes) -> None:
    """Move a reservation in front of its loop, if the list gets one item in each iteration."""
    array, used, more = op.args
    if array not in loop.state or used not in loop.state or loop.iterable is None:
        return
    k, t.position = loop.state.index(array), op.position
    if loop.next_state[k] is op.results[0] and (size := _before(t, loop, more, shapes)):
        total = t.emit(len, INT, loop.iterable)
        if not is_const(size, 1):
            total = t.compute(operator.mul, total, size)
        start = loop.initial[loop.state.index(used)]
        loop.initial[k] = t.compute(reserve, loop.initial[k], start, total)
        loop.initial[k].name = array.name
        loop.body.operations.remove(op)
        substitute(loop.body, {op.results[0]: array, more: size})


def _before(t: Tracer, loop: Loop, size: Value, shapes: Shapes) -> Value | None:
    """Return a size as it can be computed before the loop."""
    outer = [*loop.initial, *free_variables(loop.body)]
    if isinstance(size, Const) or size in outer[len(loop.initial) :]:
        return size
    op = t.definitions.get(size)
    if op is None or op.function is not np.size:
        return None
    if (count := shapes.constant_size(op.args[0])) is not None:
        return Const(count)
    models = (v for v in outer if isinstance(v.type, Array) and shapes.same(v, op.args[0]))
    return (model := next(models, None)) and t.compute(np.size, model)
