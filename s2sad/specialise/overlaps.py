"""Finds the assignments within one array that NumPy may get wrong, so that they are checked."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING

import numpy as np

from s2sad.analysis.effects import index_parts, is_basic, is_view
from s2sad.ir.nodes import Call, Const, Pack, Value, is_const
from s2sad.ir.types import Array
from s2sad.rules.registry import find_rule

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer

Stride = tuple[int, int] | None  # an axis and a step along it, if they are known


def may_overrun(t: Tracer, array: Value, index: Value, source: Value) -> bool:
    """Tell whether the vector `array[index]` and another walk one array at different strides."""
    if not is_basic(index) or getattr(source.type, "ndim", 0) != 1:
        return False
    (root, one), (other_root, other) = (
        _origin(t, array, _through_index(array, index, (0, 1))),
        _origin(t, source, (0, 1)),
    )
    if root is not other_root or not (one and other):
        return root is other_root
    return one != other and (one[0] != other[0] or one[1] * other[1] > 0)


def _origin(t: Tracer, array: Value, stride: Stride) -> tuple[Value, Stride]:
    """Follow a view back to the array that it was cut from, and say how it walks that one."""
    while (op := t.definitions.get(array)) and _may_be_a_view(op):
        array = op.args[0]
        if op.function is operator.getitem:
            stride = _through_index(array, op.args[1], stride)
        elif op.function is np.transpose and len(op.operands) == 2 and stride:
            stride = _rank(array) - 1 - stride[0], stride[1]
        else:
            stride = None
    return array, stride


def _may_be_a_view(op: Call) -> bool:
    rule = None if op.function is operator.getitem else find_rule(op.function)
    return is_view(op) or bool(rule and rule.view and op.args and _rank(op.args[0]))


def _rank(array: Value) -> int:
    return (array.type.ndim or 0) if isinstance(array.type, Array) else 0


def _through_index(array: Value, index: Value, stride: Stride) -> Stride:
    """Turn a stride of `array[index]` into one of `array`."""
    parts = index_parts(index)
    unnamed = _rank(array) - sum(not (is_const(p, None) or is_const(p, ...)) for p in parts)
    axes = iter(range(_rank(array)))
    kept: list[Stride] = []
    for part in (*parts, Const(...)):
        if is_const(part, ...):
            kept += [(axis, 1) for _, axis in zip(range(unnamed), axes)]
        elif is_const(part, None):
            kept.append(None)
        elif isinstance(part, Pack):
            axis, step = next(axes, 0), part.items[2]
            kept.append((axis, step.value or 1) if isinstance(step, Const) else None)
        else:
            next(axes, None)
    found = kept[stride[0]] if stride and stride[0] < len(kept) else None
    return found and stride and (found[0], found[1] * stride[1])
