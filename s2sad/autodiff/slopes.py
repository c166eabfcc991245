"""What both modes take from an elementwise rule, and the types that they give a derivative."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from s2sad.ir.nodes import Const, Value
from s2sad.ir.types import Array, Scalar, is_complex
from s2sad.rules.registry import Elementwise, find_rule
from s2sad.runtime import real_power
from s2sad.specialise import Tracer
from s2sad.specialise.numeric import abstract, operand
from s2sad.specialise.records import sequence_items
from s2sad.specialise.values import NONE, Abstract, is_same

_POWERS = (operator.pow, pow, np.power, real_power)


def has_slopes(function: Any) -> bool:
    return function in (min, max) or isinstance(find_rule(function), Elementwise)


def slopes_of(t: Tracer, function: Any, args: Sequence[Value], result: Value) -> list[Value | None]:
    """Trace the derivative of a result by each argument. None stands for zero."""
    if function in _POWERS and isinstance(args[1], Const):
        slopes = [_power_slope(t, args[0], args[1].value), NONE]
    else:
        if function in (min, max):
            found = t.apply(_pick_partials, *args, Const(function))
        else:
            rule = find_rule(function)
            assert isinstance(rule, Elementwise)
            found = t.apply(rule.partials, *args, result=result)
        slopes = sequence_items(t, found) or [found]
    return [None if is_same(slope, NONE) else operand(t, slope) for slope in slopes]


def _power_slope(t: Tracer, base: Value, exponent: Any) -> Abstract:
    if exponent in (0, 1):
        return Const(1) if exponent else NONE
    lower = base if exponent == 2 else t.compute(operator.pow, base, Const(exponent - 1))
    return t.compute(operator.mul, Const(exponent), lower)


def _pick_partials(a: Any, b: Any, pick: Any) -> tuple[Any, Any]:
    """Python's min and max keep the first argument unless the second is strictly better."""
    second = b < a if pick is min else b > a
    return not second, second


def fitted(t: Tracer, derivative: Value, primal: Value) -> Value:
    """Give an adjoint or a tangent the kind and dtype of its value."""
    have, want = derivative.type, primal.type
    assert isinstance(have, Scalar | Array) and isinstance(want, Scalar | Array)
    if isinstance(want, Scalar):
        if have.ndim == 0 and isinstance(have, Array):
            derivative = t.compute(operator.getitem, derivative, abstract(t, Const(())))
        lacks_phase = is_complex(want) and not is_complex(have)
        return t.compute(operator.add, derivative, Const(0j)) if lacks_phase else derivative
    if have == want or None in (have.ndim, want.ndim):
        return derivative
    convert = np.astype if isinstance(have, Array) else np.asarray
    return t.compute(convert, derivative, Const(want.dtype))
