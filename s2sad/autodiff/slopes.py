"""What both modes take from an elementwise rule, and the types that they give a derivative."""

from __future__ import annotations

import operator
from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from s2sad.ir.nodes import Const, Value
from s2sad.ir.types import Array, Scalar, is_complex
from s2sad.rules.registry import Elementwise, find_rule
from s2sad.runtime import real_power
from s2sad.specialise import Tracer
from s2sad.specialise.numeric import abstract, operand
from s2sad.specialise.records import sequence_items
from s2sad.specialise.values import NONE, Abstract, Closure, Tuple, is_same

_POWERS = (operator.pow, pow, np.power, real_power)


def has_slopes(function: Any) -> bool:
    return function in (min, max) or isinstance(find_rule(function), Elementwise)


def slopes_of(
    t: Tracer, function: Any, args: Sequence[Value], result: Value, varied: Container[Value]
) -> list[list[Value]]:
    """Trace the derivative of a result by each argument that varies.

    Each is a list of factors, which multiply a seed or a tangent in turn. An empty one is zero.
    """
    if function in _POWERS and isinstance(args[1], Const):
        return [_power_slope(t, args[0], args[1].value, result) if args[0] in varied else [], []]
    if function in (min, max):
        found = t.apply(_pick_partials, *args, Const(function))
    else:
        rule = find_rule(function)
        assert isinstance(rule, Elementwise)
        found = t.apply(rule.slopes, *args, result=result)
    slopes = found.items if isinstance(found, Tuple) else [found]
    return [_factors(t, slope) if arg in varied else [] for arg, slope in zip(args, slopes)]


def _factors(t: Tracer, slope: Abstract) -> list[Value]:
    if type(slope) is Value:
        return [slope]
    if isinstance(slope, Closure):
        slope = t.call(slope, [], {})
    if is_same(slope, NONE):
        return []
    return [operand(t, factor) for factor in sequence_items(t, slope) or [slope]]


def _power_slope(t: Tracer, base: Value, exponent: Any, result: Value) -> list[Value]:
    if exponent in (0, 1):
        return [Const(1)] if exponent else []
    if exponent.real < 0:  # in turn, as for a quotient
        inverse = t.compute(operator.truediv, Const(1), base)
        return [inverse, t.compute(operator.mul, Const(exponent), result)]
    lower = base if exponent == 2 else t.compute(operator.pow, base, Const(exponent - 1))
    return [t.compute(operator.mul, Const(exponent), lower)]


def _pick_partials(a: Any, b: Any, pick: Any) -> tuple[Any, Any]:
    """Return the slopes of `min` or `max`, which keep `a` unless `b` is strictly better."""
    second = b < a if pick is min else b > a
    return not second, second


def fitted(t: Tracer, derivative: Value, primal: Value) -> Value:
    """Give an adjoint or a tangent the kind and dtype of its value."""
    have, want = derivative.type, primal.type
    if have is want:
        return derivative
    assert isinstance(have, (Scalar, Array)) and isinstance(want, (Scalar, Array))
    if isinstance(want, Scalar):
        if have.ndim == 0 and isinstance(have, Array):
            derivative = t.compute(operator.getitem, derivative, abstract(t, Const(())))
        lacks_phase = is_complex(want) and not is_complex(have)
        return t.compute(operator.add, derivative, Const(0j)) if lacks_phase else derivative
    if have == want or None in (have.ndim, want.ndim):
        return derivative
    convert = np.astype if isinstance(have, Array) else np.asarray
    return t.compute(convert, derivative, Const(want.dtype))
