"""Elementwise functions, as formulas in the few operators that runtimes have for doubles."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from s2sad.backends.onnx.graph import BOOL, SINGLE, Inexpressible, Tensor
from s2sad.rules.common import UFUNCS_OF_MATH
from s2sad.runtime import chain, real_power, rounding_error


def _operator(name: str) -> Callable[[Tensor], Tensor]:
    """Return one of ONNX's unary operators. It leaves integers, which are only ever rounded."""
    return lambda x: x.op(name) if x.dtype.kind == "f" else x


exp, log, sqrt, sin, tanh = map(_operator, ("Exp", "Log", "Sqrt", "Sin", "Tanh"))
floor, ceil, rint = map(_operator, ("Floor", "Ceil", "Round"))


def cos(x: Tensor) -> Tensor:
    """Return the cosine, of doubles through the sine.

    Older releases of onnxruntime have only a sine for doubles. No digits cancel in this form.
    """
    if x.dtype == SINGLE:
        return x.op("Cos")
    return x.equals(0).choose(1, sin(2 * x) / (2 * sin(x)))


def is_nan(x: Tensor) -> Tensor:
    return ~x.equals(x)


def is_finite(x: Tensor) -> Tensor:
    return (x * 0).equals(0)


def guarded_product(a: Tensor, b: Tensor) -> Tensor:
    return (a.equals(0) | b.equals(0)).choose(0, a * b)


def _log1p(x: Tensor) -> Tensor:
    u = 1 + x  # x / (u - 1) undoes the rounding of this sum
    return (u.equals(1) | ~is_finite(u) & (x > 0)).choose(x, log(u) * (x / (u - 1)))


def _expm1(x: Tensor) -> Tensor:
    u = exp(x)
    return u.equals(1).choose(x, (abs(x) < 1).choose((u - 1) * x / log(u), u - 1))


def _logaddexp(a: Tensor, b: Tensor) -> Tensor:
    return a.equals(b).choose(a + math.log(2), a.at_least(b) + _log1p(exp(-abs(a - b))))


def _arctan(x: Tensor) -> Tensor:
    """Take it in single precision, and then one step of a method that triples the digits."""
    rough = x.astype(SINGLE).op("Atan").astype(x.dtype)
    s, c = sin(rough), cos(rough)
    return rough + (abs(x) > 1).choose((c - s / x) / (c / x + s), (x * c - s) / (c + x * s))


def _arctan2(y: Tensor, x: Tensor) -> Tensor:
    angle = y.equals(0).choose(y, _arctan(y / x))
    return (x < 0).choose((y < 0).choose(angle - math.pi, angle + math.pi), angle)


def _hypot(a: Tensor, b: Tensor) -> Tensor:
    large, small = abs(a).at_least(abs(b)), abs(a).at_most(abs(b))
    return large.equals(small).choose(large * math.sqrt(2), large * sqrt(1 + (small / large) ** 2))


def _arcsinh(x: Tensor) -> Tensor:
    length = _hypot(x, x.graph.tensor(1, x.dtype))
    return is_finite(x).choose(x.op("Sign") * _log1p(abs(x) + x * (x / (1 + length))), x)


def _remainder(a: Tensor, b: Tensor) -> Tensor:
    """Return Python's remainder. ONNX's has the sign of the divisor only for integers."""
    rest = a.op("Mod", b, ndim=max(a.ndim, b.ndim), fmod=int(a.dtype.kind == "f"))
    return (rest * b.op("Sign") < 0).choose(rest + b, rest) if a.dtype.kind == "f" else rest


def _logical(op_type: str, a: Tensor, b: Tensor) -> Tensor:
    return a.astype(BOOL).op(op_type, b.astype(BOOL), ndim=max(a.ndim, b.ndim))


def _bitwise(op_type: str, a: Tensor, b: Tensor) -> Tensor:
    return a.op(f"Bitwise{op_type}", b, ndim=max(a.ndim, b.ndim))


def _round(x: Tensor, digits: Tensor | None = None) -> Tensor:
    if digits is not None:
        raise Inexpressible("ONNX rounds only to whole numbers")
    return rint(x)


# The operands have been converted to their common dtype, or to that of a floating-point result.
_FORMULAS: list[tuple[tuple[Any, ...], Callable[..., Tensor]]] = [
    ((operator.add, np.add), operator.add),
    ((operator.sub, np.subtract), operator.sub),
    ((operator.mul, np.multiply), operator.mul),
    ((operator.truediv, np.divide), operator.truediv),
    ((operator.pow, pow, real_power, np.power, np.float_power), operator.pow),
    ((operator.mod, np.mod), _remainder),
    ((operator.floordiv, np.floor_divide), lambda a, b: rint((a - _remainder(a, b)) / b)),
    ((chain,), guarded_product),
    ((rounding_error,), rounding_error),
    ((operator.neg, np.negative), operator.neg),
    ((abs, operator.abs, np.absolute, np.fabs), operator.abs),
    ((operator.pos, np.positive, np.conjugate, np.real, float, int), lambda x: x),
    ((operator.lt, np.less), operator.lt),
    ((operator.le, np.less_equal), operator.le),
    ((operator.gt, np.greater), operator.gt),
    ((operator.ge, np.greater_equal), operator.ge),
    ((operator.eq, np.equal), Tensor.equals),
    ((operator.ne, np.not_equal), lambda a, b: ~a.equals(b)),
    ((operator.not_, np.logical_not), operator.invert),
    ((operator.truth, bool), lambda x: x.astype(BOOL).reshape([]) if x.ndim else x),
    ((np.logical_and,), partial(_logical, "And")),
    ((np.logical_or,), partial(_logical, "Or")),
    ((np.logical_xor,), partial(_logical, "Xor")),
    ((operator.and_, np.bitwise_and), partial(_bitwise, "And")),
    ((operator.or_, np.bitwise_or), partial(_bitwise, "Or")),
    ((operator.xor, np.bitwise_xor), partial(_bitwise, "Xor")),
    ((operator.invert, np.invert), lambda x: -x - 1),
    ((np.maximum,), Tensor.at_least),
    ((np.minimum,), Tensor.at_most),
    ((max,), lambda a, b: (b > a).choose(b, a)),
    ((min,), lambda a, b: (b < a).choose(b, a)),
    ((np.sign,), lambda x: x.op("Sign")),
    ((np.floor,), floor),
    ((np.ceil,), ceil),
    ((np.rint, np.round, round), _round),
    ((np.trunc,), lambda x: (x < 0).choose(ceil(x), floor(x))),
    ((np.isnan,), is_nan),
    ((np.isfinite,), is_finite),
    ((np.isinf,), lambda x: ~(is_finite(x) | is_nan(x))),
    ((np.square,), lambda x: x * x),
    ((np.reciprocal,), lambda x: 1 / x),
    ((np.sqrt,), sqrt),
    ((np.cbrt,), lambda x: x.op("Sign") * abs(x) ** (1 / 3)),
    ((np.hypot,), _hypot),
    ((np.exp,), exp),
    ((np.exp2,), lambda x: x.graph.tensor(2, x.dtype) ** x),
    ((np.expm1,), _expm1),
    ((np.log,), log),
    ((np.log2,), lambda x: log(x) / math.log(2)),
    ((np.log10,), lambda x: log(x) / math.log(10)),
    ((np.log1p,), _log1p),
    ((np.logaddexp,), _logaddexp),
    ((np.sin,), sin),
    ((np.cos,), cos),
    ((np.sinc,), lambda x: x.equals(0).choose(1, sin(math.pi * x) / (math.pi * x))),
    ((np.tan,), lambda x: sin(x) / cos(x)),
    ((np.arctan,), _arctan),
    ((np.arctan2,), _arctan2),
    ((np.arcsin,), lambda x: _arctan2(x, sqrt((1 - x) * (1 + x)))),
    ((np.arccos,), lambda x: _arctan2(sqrt((1 - x) * (1 + x)), x)),
    ((np.radians, np.deg2rad), lambda x: x * (math.pi / 180)),
    ((np.degrees, np.rad2deg), lambda x: x * (180 / math.pi)),
    ((np.sinh,), lambda x: (_expm1(x) - _expm1(-x)) / 2),
    ((np.cosh,), lambda x: (exp(x) + exp(-x)) / 2),
    ((np.tanh,), tanh),
    ((np.arcsinh,), _arcsinh),
    ((np.arccosh,), lambda x: _log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1))),
    ((np.arctanh,), lambda x: (_log1p(x) - _log1p(-x)) / 2),
]
ELEMENTWISE = {function: formula for functions, formula in _FORMULAS for function in functions}
ELEMENTWISE |= {
    f: ELEMENTWISE[ufunc] for f, ufunc in UFUNCS_OF_MATH.items() if ufunc in ELEMENTWISE
}
ELEMENTWISE[math.log] = lambda x, base=None: log(x) if base is None else log(x) / log(base)
