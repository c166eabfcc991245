"""Conversions between numbers, and the arithmetic that differs from one kind of number to another.

Where Python would raise, these note a suspicion with the kernel's checks, and go on safely.
"""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from s2sad.backends.llvm.assembly.code import Variable, call, loop
from s2sad.backends.llvm.assembly.registers import (
    FALSE,
    HIGHEST,
    LOWEST,
    Int,
    Reg,
    all_of,
    constant,
    pure,
    select,
)
from s2sad.backends.llvm.elementary import elementary
from s2sad.backends.llvm.state.assumptions import assumptions
from s2sad.backends.llvm.state.checks import checks
from s2sad.backends.llvm.values import DType, Number, literal, llvm_type
from s2sad.ir.types import INT, Scalar


def is_checked(type: Scalar) -> bool:
    """Tell whether arithmetic with a result of this type may have to raise."""
    return type.may_be_python and checks().covers_arithmetic


def limits(dtype: DType) -> tuple[int, int]:
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def truth(x: Number) -> Reg:
    return x.real if x.dtype.kind == "b" else ~all_of([part.eq(0) for part in x.parts])


def is_nan(x: Number) -> Reg:
    return ~all_of([part.eq(part) for part in x.parts]) if x.dtype.kind in "fc" else FALSE


def is_infinite(x: Number) -> Reg:
    parts = x.parts if x.dtype.kind in "fc" else []
    return ~all_of([elementary("fabs", part).ne(math.inf) for part in parts])


def is_finite(x: Number) -> Reg:
    parts = x.parts if x.dtype.kind in "fc" else []
    return all_of([elementary("fabs", part) < math.inf for part in parts])


def choose(condition: Reg, a: Number, b: Number) -> Number:
    return a.like(*(select(condition, x, y) for x, y in zip(a.parts, b.parts)))


def less(a: Number, b: Number, test: str = "lt") -> Reg:
    result: Reg = a.real.compare(test, b.real, signed=a.dtype.kind not in "bu")
    return result


def convert(x: Number, type: Scalar, *, checked: bool = False) -> Number:
    """Cast as NumPy does. A Python number, or a `checked` one, has to fit an integer type."""
    source, target = x.dtype, type.dtype
    if source == target:
        return Number(type, x.real, x.imag)
    if target.kind == "b":
        return Number(type, truth(x))
    if target.kind in "fc":
        parts = [_to_float(part, source, llvm_type(target)) for part in x.parts]
        parts.append(parts[0].lift(0))
        return Number(type, *parts[: 1 + (target.kind == "c")])
    if checked or x.type.may_be_python:
        checks().suspect(~_is_within(x, *limits(target)))
    return Number(type, _to_integer(x.real, source, target))


def widen(x: Number, type: Scalar) -> Number:
    """Hold a number as one of several classes. An integer must not lose digits on the way."""
    if x.dtype.kind in "iu" and type.dtype.kind in "fc":
        exact = 1 << (np.finfo(type.dtype).nmant + 1)
        checks().suspect(~_is_within(x, -exact, exact))
    return convert(x, type)


def _is_within(x: Number, low: int, high: int) -> Reg:
    if x.dtype.kind in "fc":
        result: Reg = (x.real > float(low - 1)) & (x.real < float(high + 1))
        return result
    least, most = limits(x.dtype)
    tests = [less(literal(low, x.type), x, "le")] if low > least else []
    return all_of(tests + ([less(x, literal(high, x.type), "le")] if high < most else []))


def _known(x: Reg, dtype: DType) -> Any:
    """Return the value of a constant. Its register does not know whether it has a sign."""
    if x.value is None or dtype.kind not in "iu":
        return x.value
    low, high = limits(dtype)
    return (x.value - low) % (high - low + 1) + low


def _to_float(x: Reg, source: DType, type: str) -> Reg:
    if (value := _known(x, source)) is not None:
        return constant(type, value)
    if source.kind == "b":
        result: Reg = select(x, constant(type, 1), 0)
    elif source.kind in "iu":
        result = x.cast("sitofp" if source.kind == "i" else "uitofp", type)
    else:
        result = x.cast("fpext" if type == "double" else "fptrunc", type)
    return result


def _to_integer(x: Reg, source: DType, target: DType) -> Reg:
    type = llvm_type(target)
    if source.kind in "fc":
        wide = x.cast("fptosi", "i64")
        if target == np.uint64:
            wide = select(x < 0, wide, x.cast("fptoui", "i64"))
        result: Reg = pure("i64", f"freeze {wide}").cast("trunc", type)  # else NaN gives poison
    elif (value := _known(x, source)) is not None:
        result = constant(type, value)
    elif x.type == type or (source.kind != "b" and source.itemsize > target.itemsize):
        result = x.cast("trunc", type)
    else:
        result = pure(type, f"{'zs'[source.kind == 'i']}ext {x} to {type}", *limits(source))
    return result


def _integer(name: str, a: Number, b: Number) -> Number:
    """Return a sum, difference or product. If it may be a Python int, it must not have wrapped."""
    apply = getattr(operator, name)
    result, is_exact = apply(a.real, b.real), False
    if a.dtype == np.int64 and a.real.fits and b.real.fits:
        ends = [apply(x, y) for x in a.real.interval for y in b.real.interval]
        is_exact = min(ends) >= LOWEST and max(ends) <= HIGHEST
    if is_checked(a.type) and not is_exact:
        callee = f"llvm.{'su'[a.dtype.kind == 'u']}{name}.with.overflow.{result.type}"
        pair = call(f"{{{result.type}, i1}}", callee, a.real, b.real, is_pure=True)
        checks().suspect(pure("i1", f"extractvalue {pair}, 1"))
    return a.like(result)


def add(a: Number, b: Number) -> Number:
    if a.dtype.kind in "iu":
        return _integer("add", a, b)
    if a.dtype.kind == "b":
        return a.like(a.real | b.real)
    return a.like(*(x + y for x, y in zip(a.parts, b.parts)))


def add_in_any_order(a: Number, b: Number) -> Number:
    if a.dtype.kind not in "fc":
        return add(a, b)
    return a.like(*(x.binary("fadd reassoc nsz contract", y) for x, y in zip(a.parts, b.parts)))


def subtract(a: Number, b: Number) -> Number:
    if a.dtype.kind in "iu":
        return _integer("sub", a, b)
    return a.like(*(x - y for x, y in zip(a.parts, b.parts)))


def negative(x: Number) -> Number:
    if x.dtype.kind in "iu":
        return subtract(literal(0, x.type), x)
    return x.like(*(-part for part in x.parts))


def multiply(a: Number, b: Number) -> Number:
    if a.dtype.kind in "iu":
        return _integer("mul", a, b)
    if a.dtype.kind == "c":
        return a.like(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)
    return a.like(a.real & b.real if a.dtype.kind == "b" else a.real * b.real)


def term(a: Number, b: Number) -> Number:
    """Return a product that may be rounded together with the sum that it goes into."""
    return a.like(a.real.fusing_product(b.real)) if a.dtype.kind == "f" else multiply(a, b)


def chain(a: Number, b: Number) -> Number:
    """Return a product in which zero times anything is zero."""
    if a.dtype.kind not in "fc" or not assumptions().guards_chains:
        return term(a, b)
    zero = literal(0, a.type)
    if a.dtype.kind == "f" and any(0 < abs(x.real.value or 0) < math.inf for x in (a, b)):
        return term(a, b)
    return choose(truth(a) & truth(b), multiply(a, b), zero)


def divide(a: Number, b: Number) -> Number:
    if is_checked(a.type):
        checks().suspect(~truth(b))
    if a.dtype.kind != "c":
        return a.like(a.real / b.real)
    # Smith's method: scale by the larger part of the divisor, so that nothing overflows early.
    swap = elementary("fabs", b.real) < elementary("fabs", b.imag)
    large, small = select(swap, b.imag, b.real), select(swap, b.real, b.imag)
    x, y = select(swap, a.imag, a.real), select(swap, a.real, a.imag)
    ratio = select(truth(b), small / large, 0)
    scale = large + small * ratio
    real, imag = (x + y * ratio) / scale, (y - x * ratio) / scale
    by_zero = a.like(*(part / elementary("fabs", scale) for part in a.parts))
    return choose(truth(b), a.like(real, select(swap, -imag, imag)), by_zero)


def divide_with_remainder(a: Number, b: Number) -> tuple[Number, Number]:
    """Round the quotient down, so that the remainder has the sign of the divisor."""
    if is_checked(a.type):
        checks().suspect(~truth(b))
    if a.dtype.kind == "f":
        quotient, remainder = _divide_floats(a.real, b.real)
    elif a.dtype.kind == "u":
        divisor = select(truth(b), b.real, 1)
        quotient = select(truth(b), a.real.binary("udiv", divisor), 0)
        remainder = a.real.binary("urem", divisor)
    else:
        if is_checked(a.type):
            checks().suspect(a.real.eq(limits(a.dtype)[0]) & b.real.eq(-1))
        quotient, remainder = divide_integers(a.real, b.real)
    return a.like(quotient), a.like(remainder)


def _divide_floats(a: Reg, b: Reg) -> tuple[Reg, Reg]:
    rest = elementary("fmod", a, b)
    is_off = rest.ne(0) & ((b < 0) ^ (rest < 0))
    nearly = (a - rest) / b - select(is_off, a.lift(1), 0)
    quotient = select(
        nearly.eq(0), elementary("copysign", a.lift(0), a / b), elementary("rint", nearly)
    )
    remainder = select(
        rest.eq(0), elementary("copysign", a.lift(0), b), select(is_off, rest + b, rest)
    )
    return select(b.eq(0), a / b, quotient), remainder


def divide_integers(a: Reg, b: Reg) -> tuple[Any, Any]:
    """Return the floored quotient and the remainder.

    As in NumPy, a zero divisor gives zeros. The instruction must see neither 0 nor -1.
    """
    if a.value is not None and b.value and isinstance(a, Int):
        return a.lift(a.value // b.value), a.lift(a.value % b.value)
    is_trivial = b.eq(0) | b.eq(-1)
    divisor = select(is_trivial, 1, b)
    quotient, rest = a.binary("sdiv", divisor), a.binary("srem", divisor)
    is_off = rest.ne(0) & ((rest ^ b) < 0)
    if (a >= 0).value and (b > 0).value:
        is_off = FALSE
    quotient = select(is_trivial, a * b, select(is_off, quotient - 1, quotient))
    remainder = select(is_off, rest + b, rest)
    if isinstance(a, Int) and a.is_between(LOWEST + 1, HIGHEST):
        low, high = a.interval
        reach = max(-low, high)
        quotient = quotient.narrowed(0 if low >= 0 and (b >= 0).value else -reach, reach)
    if isinstance(b, Int) and b.is_between(0, HIGHEST):
        remainder = remainder.narrowed(0, max(b.interval[1] - 1, 0))
    return quotient, remainder


def whole_power(x: Number, exponent: int) -> Number:
    if exponent < 0:
        return divide(literal(1, x.type), whole_power(x, -exponent))
    if exponent <= 1:
        return x if exponent else literal(1, x.type)
    half = whole_power(x, exponent // 2)
    square = multiply(half, half)
    return multiply(square, x) if exponent % 2 else square


def integer_power(base: Number, exponent: Number) -> Number:
    """Return an integer's power.

    Square and multiply, from the highest bit down, so that no needless square overflows.
    """
    bits = convert(exponent, INT, checked=True).real
    checks().require(bits >= 0)
    length = 64 - call("i64", "llvm.ctlz.i64", bits, FALSE, is_pure=True)
    result, one = Variable(base.real.lift(1)), literal(1, base.type)
    for k in loop(length):
        so_far = base.like(result.get())
        factor = choose(((bits >> (length - 1 - k)) & 1).ne(0), base, one)
        result.set(multiply(multiply(so_far, so_far), factor).real)
    return base.like(result.get())


def extreme(a: Number, b: Number, *, largest: bool) -> Number:
    """Return NumPy's maximum or minimum, which is NaN if either number is."""
    return choose((less(b, a) if largest else less(a, b)) | is_nan(a), a, b)
