"""Operators, conversions, the parts of a complex number, and choices between numbers."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from s2sad import runtime
from s2sad.rules.common import (
    Array,
    Option,
    Pair,
    as_array,
    as_operand,
    inexact,
    is_integral,
    tiny,
    unit_shape,
)
from s2sad.rules.numpy.constants import members
from s2sad.rules.partials import in_turn
from s2sad.rules.registry import composite, elementwise, example, linear
from s2sad.rules.samples import MASK, masked, positive, real, signed
from s2sad.runtime import chain

ONE = [(signed(),), (signed(2, 3),)]
TWO = [(signed(), positive()), (signed(2, 1), positive(3))]
REAL_ONE = [(real(signed()),), (real(signed(2, 3)),)]
REAL_TWO = [(real(signed()), real(positive())), (real(signed(2, 1)), real(signed(3)))]


@elementwise(operator.add, np.add, examples=TWO)
def add(x: Array, y: Array, *, result: Array) -> Pair:
    return 1, 1


@elementwise(operator.sub, np.subtract, examples=TWO)
def subtract(x: Array, y: Array, *, result: Array) -> Pair:
    return 1, -1


@elementwise(operator.mul, np.multiply, chain, examples=TWO)
def multiply(x: Array, y: Array, *, result: Array) -> Pair:
    return y, x


@elementwise(operator.truediv, np.divide, examples=TWO)
def divide(x: Array, y: Array, *, result: Array) -> Pair:
    inverse = 1 / y
    return inverse, in_turn(inverse, -result)


@elementwise(operator.neg, np.negative, examples=ONE)
def negative(x: Array, *, result: Array) -> Array:
    return -1


@elementwise(operator.pos, np.positive, examples=ONE)
@elementwise(float, examples=[(real(signed()),)])
def same_number(x: Array, *, result: Array) -> Array:
    return 1


@linear(*{np.dtype(code).type for code in np.typecodes["AllFloat"]}, view=True, examples=REAL_ONE)
def same_numbers(d: Array, x: Array, /) -> Array:
    return d


@elementwise(complex, examples=[(signed(),), (real(signed()), real(signed()))])
def complex_number(*parts: Array, result: Array) -> Any:
    return 1 if len(parts) == 1 else (1, 1j)


@elementwise(math.pow, runtime.real_power, examples=[(1.5, 0.7), (0.0, 2), (-1.5, 3)])
@elementwise(
    operator.pow,
    pow,
    np.power,
    np.float_power,
    examples=[(positive(), signed()), (positive(2, 1), signed(3)), (0.0, 0), (-1.5, 0.5 + 1j)],
)
def power(x: Array, y: Array, *, result: Array) -> Pair:
    base = x + 0j if np.iscomplexobj(result) and not np.iscomplexobj(x) else inexact(x)
    # They are 0 for x**0 and 0**y.
    return lambda: chain(y, np.power(base, y - 1.0)), lambda: chain(result, np.log(base))


@elementwise(math.fmod, math.remainder, examples=[(5.3, -1.7), (-5.3, 2.1)])
@elementwise(operator.mod, np.remainder, np.fmod, examples=[(5.3, -1.7), *REAL_TWO])
def remainder(x: Array, y: Array, *, result: Array) -> Pair:
    return 1, np.rint((result - x) / y)  # the result is x - n * y for a whole number n


@composite(divmod, examples=REAL_TWO)
def quotient_and_remainder(x: Array, y: Array, /) -> Pair:
    return x // y, x % y


@composite(np.divmod, examples=REAL_TWO)
def array_quotient_and_remainder(x: Array, y: Array, /) -> Pair:
    return np.floor_divide(x, y), np.remainder(x, y)


@linear(np.conjugate, examples=ONE)
def conjugate(d: Array, x: Array, /) -> Array:
    return np.conj(d)


@linear(np.real, view=True, examples=ONE)
def real_part(d: Array, val: Array) -> Array:
    return d + 0j if np.iscomplexobj(val) else d


@linear(np.imag, view=True, examples=ONE)
def imaginary_part(d: Array, val: Array) -> Array:
    return 1j * d if np.iscomplexobj(val) else np.zeros_like(d)


def _array_modulus(z: Array) -> Array:
    return np.hypot(np.real(z), np.imag(z))


def _modulus(z: Array) -> Array:
    if isinstance(z, (np.ndarray, np.generic)):
        return _array_modulus(z)
    return math.hypot(z.real, z.imag)


@elementwise(math.fabs, examples=[(-1.5,), (0.0,)])
@elementwise(np.fabs, examples=REAL_ONE)
@elementwise(np.absolute, complex_definition=_array_modulus, examples=ONE)
@elementwise(abs, operator.abs, complex_definition=_modulus, examples=ONE)
def absolute(x: Array, *, result: Array) -> Array:
    return np.sign(inexact(x))


def _direction(z: Array) -> Array:
    return z / np.where(z == 0, np.inf, np.abs(z))


@elementwise(np.sign, complex_definition=_direction, examples=ONE)
def sign(x: Array, *, result: Array) -> None:
    return None


@composite(np.angle, examples=[*ONE, example(signed(3), deg=True)])
def angle(z: Array, deg: bool = False) -> Array:
    radians = np.arctan2(np.imag(z), np.real(z))
    return radians * (180 / np.pi) if deg else radians


@elementwise(math.copysign, examples=[(1.5, -2.0), (-1.5, -2.0)])
@elementwise(np.copysign, examples=REAL_TWO)
def copysign(x: Array, y: Array, *, result: Array) -> Pair:
    return np.sign(inexact(x)) * np.sign(result), None


@elementwise(math.nextafter, np.nextafter, examples=[(1.5, -2.0)])
def nextafter(x: Array, y: Array, *, result: Array) -> Pair:
    return 1, None


@elementwise(np.heaviside, examples=[*REAL_TWO, ([-1, 0, 2], 0.3)])
def heaviside(x: Array, at_zero: Array, *, result: Array) -> Pair:
    return None, x == 0


@elementwise(np.maximum, examples=[*REAL_TWO, (1.0, 1.0)])
def maximum(x: Array, y: Array, *, result: Array) -> Pair:
    tie = 0.5 * (x == y)
    return (x > y) + tie, (x < y) + tie


@elementwise(np.minimum, examples=[*REAL_TWO, (1.0, 1.0)])
def minimum(x: Array, y: Array, *, result: Array) -> Pair:
    tie = 0.5 * (x == y)
    return (x < y) + tie, (x > y) + tie


@elementwise(np.fmax, np.fmin, examples=[*REAL_TWO, (real(masked(MASK, np.nan)), 0.3)])
def extreme_of_numbers(x: Array, y: Array, *, result: Array) -> Pair:
    tie = 0.5 * (x == y)
    return (x == result) - tie, (y == result) - tie


elementwise(*members(math, "fmax fmin"), examples=[(0.3, 0.7), (0.3, -0.7)])(extreme_of_numbers)


def _where_true(condition: Array, /) -> Any:
    return np.nonzero(condition)


@elementwise(np.where, otherwise=_where_true, examples=[(MASK, signed(4), signed()), (MASK,)])
def where(condition: Array, x: Array, y: Array, *, result: Array) -> tuple[None, Array, Array]:
    chosen = condition if np.result_type(condition).kind == "b" else condition != 0
    return None, chosen, np.logical_not(condition)


@composite(
    np.clip,
    examples=[
        (real(signed(2, 3)), real(signed(3)), 0.7),
        (real(signed(5)), None, 0.2),
        example(real(signed(5)), min=0.1),
    ],
)
def clip(
    a: Array, a_min: Array = None, a_max: Array = None, *, min: Array = None, max: Array = None
) -> Array:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if low is None:
        return np.positive(a) if high is None else np.minimum(a, high)
    return np.maximum(a, low) if high is None else np.minimum(np.maximum(a, low), high)


@composite(np.nan_to_num, examples=[example(real(masked(MASK, np.nan)), nan=0.5), (signed(2),)])
def nan_to_num(
    x: Array, copy: Option = True, nan: Array = 0.0, posinf: Array = None, neginf: Array = None
) -> Array:
    x = as_operand(x)
    if is_integral(x):
        return np.array(x, copy=copy or None)[()]
    if np.iscomplexobj(x):
        parts = [np.nan_to_num(part, True, nan, posinf, neginf) for part in (x.real, x.imag)]
        cleaned = parts[0] + 1j * parts[1]
    else:
        largest = float(np.finfo(np.result_type(x)).max)
        cleaned = np.where(np.isnan(x), nan, x)
        cleaned = np.where(x == np.inf, largest if posinf is None else posinf, cleaned)
        cleaned = np.where(x == -np.inf, -largest if neginf is None else neginf, cleaned)
        cleaned = np.asarray(cleaned, np.result_type(x))
    if not copy and np.ndim(x) > 0:
        x[...] = cleaned
        return x
    return cleaned[()] if np.ndim(x) == 0 else cleaned


@composite(np.real_if_close, examples=ONE)
def real_if_close(a: Array, tol: float = 100) -> Array:
    a = as_array(a)
    if not np.iscomplexobj(a):
        return a
    limit = np.finfo(a.dtype).eps * tol if tol > 1 else tol
    return np.real(a) if np.all(np.abs(np.imag(a)) < limit) else a


def _unbroadcast_probe(adjoint: Array, shape: Option) -> Array:
    return runtime.unbroadcast(tiny(adjoint), unit_shape(shape))


@linear(
    runtime.unbroadcast,
    view=True,
    probe=_unbroadcast_probe,
    examples=[(signed(2, 3, 4), (3, 1)), (signed(3), (3,))],
)
def unbroadcast(d: Array, adjoint: Array, shape: Option) -> Array:
    return np.broadcast_to(d, np.shape(adjoint))
