"""Which expressions a dump writes out at each use, since `t - 1` is clearer than any name for it.

They neither raise nor read the elements of an array, so they give the same wherever they stand.
"""

from __future__ import annotations

import operator

import numpy as np

from s2sad.analysis.effects import COMPARISONS, MEASURES, index_parts, is_view
from s2sad.backends.python.program import Expression
from s2sad.ir.nodes import Call, Const, Pack, Value
from s2sad.ir.types import Array, Scalar, Shape, is_inexact

NEVER = 100
_DEAREST, _WIDEST = 4, 40
_UNARY = operator.neg, operator.not_, operator.truth
_BINARY = operator.add, operator.sub, operator.mul, min, max, *COMPARISONS


def is_worth_repeating(value: Expression) -> bool:
    return value.cost <= _DEAREST and value.width <= _WIDEST


def cost_of_repeating(op: Call) -> int:
    """Weigh one typed call. One operation on floats may be repeated, or two on integers."""
    function, kinds = op.function, [arg.type for arg in op.args]
    if op.keywords or not kinds:
        return NEVER
    if function in MEASURES:
        return 0 if getattr(kinds[0], "ndim", None) else NEVER
    if function is operator.getitem and isinstance(kinds[0], Shape):
        return 0 if isinstance(op.args[1], Const) and kinds[0].ndim else NEVER
    if isinstance(kinds[0], Array):
        is_plain = function is np.transpose and len(kinds) == 1
        is_slicing = function is operator.getitem and all(map(_fits, index_parts(op.args[1])))
        return 2 if is_view(op) and (is_plain or is_slicing) else NEVER
    if not all(isinstance(kind, Scalar) for kind in kinds):
        return NEVER
    if function is range:
        return 0 if len(kinds) < 3 or _fits(Pack(slice, op.args)) else NEVER
    if function in _UNARY or function in COMPARISONS:
        return 1
    if function in _BINARY:
        return 3 if any(map(is_inexact, kinds)) else 2
    return NEVER


def _fits(part: Value) -> bool:
    """Tell whether part of an index suits an axis of any length."""
    if isinstance(part, Pack):
        return isinstance(step := part.items[2], Const) and step.value != 0
    return isinstance(part, Const) and part.value in (None, ...)
