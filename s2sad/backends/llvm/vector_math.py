"""Elementary functions with no branch and no call, so that a loop around them vectorises.

Each is within 2 ulp over its whole range. The polynomials interpolate at Chebyshev nodes, and
their coefficients start with the constant term. All of this relies on a fused multiply-add.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from s2sad.backends.llvm.assembly.code import intrinsic
from s2sad.backends.llvm.assembly.module import module
from s2sad.backends.llvm.assembly.registers import Operand, Reg, select

Real = Any  # a register of type double
Pair = tuple[Real, Real]  # a sum that holds twice the digits

_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
_LN2 = 0.6931471805599453, 2.3190468138462996e-17
_HALF_PI = 1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33
_TWO_THIRDS = 0.6666666666666666, 3.700743415417188e-17
_WIDEST_ANGLE = 2.0**30
_ROOT_HALF_BITS, _ONE_BITS, _MANTISSA = 0x3FE6A09E667F3BCD, 0x3FF << 52, (1 << 52) - 1

# fmt: off
_EXP = (  # (exp(r) - 1 - r) / r**2, for |r| <= ln(2) / 2
    0.5000000000000001, 0.16666666666666669, 0.04166666666662413, 0.008333333333330062,
    0.0013888888917213717, 0.00019841269863053618, 2.4801521295954376e-05, 2.7557268459997064e-06,
    2.7620088445409746e-07, 2.510038549551032e-08,
)
_LOG = (  # (2 atanh(s) - 2 s) / s**3 in s**2, for |s| <= 3 - sqrt(8)
    0.666666666666667, 0.39999999999899444, 0.2857142862600327, 0.22222211130259878,
    0.18182889455674947, 0.15331710618210773, 0.14616585424888623,
)
_LONG_LOG = (  # (2 atanh(s) - 2 s - 2 s**3 / 3) / s**5, likewise
    0.4, 0.28571428571429364, 0.22222222221655885, 0.18181818335392802, 0.1538459496251843,
    0.13334804693847313, 0.11706236339491159, 0.11723178623876945,
)
_SIN = (  # (sin(r) - r) / r**3 in r**2, for |r| <= pi / 4
    -0.16666666666666666, 0.008333333333330936, -0.00019841269836740532, 2.7557316093198404e-06,
    -2.5051129896450185e-08, 1.5917988979397435e-10,
)
_COS = (  # (cos(r) - 1 + r**2 / 2) / r**4, likewise
    0.041666666666666664, -0.0013888888888887389, 2.48015872987544e-05, -2.755731726587808e-07,
    2.087614504941318e-09, -1.1382544645349249e-11,
)
_TANH = (  # (tanh(x) - x) / x**3 in x**2, for |x| <= 0.7
    -0.3333333333333333, 0.13333333333333183, -0.05396825396808037, 0.0218694885283181,
    -0.00886323534557735, 0.0035921254479696534, -0.0014558109507053411, 0.0005898843923888812,
    -0.0002385260361392742, 9.514406287829865e-05, -3.567392597709144e-05, 1.0938896099319773e-05,
    -1.935265368692235e-06,
)
_ERF = (  # (erf(x) - x) / x in x**2, for |x| <= 1
    0.1283791670955126, -0.3761263890318375, 0.11283791670954879, -0.026866170645076792,
    0.0052239776248180145, -0.000854832698083379, 0.0001205533111164271, -1.4925595266831182e-05,
    1.6461000484121368e-06, -1.6350312701054695e-07, 1.4659775274047436e-08,
    -1.1372848856791674e-09, 5.957176147748911e-11,
)
_ERFC = (  # erfc(x) exp(x**2) in (x - 1) / (x + 3), for 1 <= x <= 6
    0.427583576155807, -1.0928480591355987, 1.3770969228156107, -1.2234841075198046,
    0.723916682370433, -0.22394685320864915, -0.022371233171520413, 0.04263816664666226,
    -0.002156857572677148, -0.008495232618317966, 0.0005799053999969551, 0.0014467467927740348,
    0.0010028834230812699, -0.0013286287508526451, 0.0003649763052001209, 1.4806747579084906e-06,
)
# fmt: on


def _fma(a: Real, b: Operand, c: Operand) -> Real:
    return intrinsic("fma", a, b, c)


def _abs(x: Real) -> Real:
    return intrinsic("fabs", x)


def _bits(x: Real) -> Any:
    return x.cast("bitcast", "i64")


def _from_bits(bits: Reg) -> Real:
    return bits.cast("bitcast", "double")


def _polynomial(x: Real, coefficients: Sequence[Any]) -> Real:
    """Evaluate a polynomial by Estrin's scheme, with far fewer dependent steps than Horner's."""
    if len(coefficients) == 1:
        return coefficients[0]
    pairs = [_fma(x, odd, even) for even, odd in zip(coefficients[::2], coefficients[1::2])]
    return _polynomial(x * x, [*pairs, *coefficients[2 * len(pairs) :]])


def _exact_sum(large: Real, small: Real) -> Pair:
    total = large + small
    return total, (large - total) + small


def _exact_product(a: Real, b: Operand) -> Pair:
    product = a * b
    return product, _fma(a, b, -product)


def exp(x: Real, tail: Real | None = None, halvings: int = 0) -> Real:
    """Return 2**k exp(r). The power is applied in halves, so it may overflow or be subnormal."""
    x = select(x < -746, -746, x)
    x = select(x > 711, 711, x)
    biased = _fma(x, 1 / _LN2[0], _ROUNDER + 2046 - halvings)
    k = biased - (_ROUNDER + 2046 - halvings)
    r = _fma(k, -_LN2[0], x)
    r = _fma(k, -_LN2[1], r) if tail is None else r + _fma(k, -_LN2[1], tail)
    near_one = _fma(r * r, _polynomial(r, _EXP), r) + 1
    half = _bits(biased) >> 1
    return near_one * _from_bits(half << 52) * _from_bits((_bits(biased) - half) << 52)


def _split(x: Real) -> Pair:
    """Return k and f such that a positive x is 2**k (1 + f), with 1 + f within sqrt(2) of 1."""
    is_subnormal = x < 2.0**-1022
    bits = _bits(select(is_subnormal, x * 2.0**54, x)) + (_ONE_BITS - _ROOT_HALF_BITS)
    exponent = _from_bits((bits >> 52) | (0x433 << 52))  # plus 2**52
    k = exponent - select(is_subnormal, x.lift(2.0**52 + 1023 + 54), 2.0**52 + 1023)
    return k, _from_bits((bits & _MANTISSA) + _ROOT_HALF_BITS) - 1


def _log_at_edges(x: Real, usual: Real) -> Real:
    unusual = select(x.eq(0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), usual, unusual)


def log(x: Real) -> Real:
    """Return the natural logarithm.

    With s = f / (2 + f), log(1 + f) = 2 atanh(s), and 2 s = f - s f.
    """
    k, f = _split(x)
    s = f / (f + 2)
    z = s * s
    rest = _fma(s, _fma(z, _polynomial(z, _LOG), -f), k * _LN2[1])
    return _log_at_edges(x, _fma(k, _LN2[0], f + rest))


def _long_log(x: Real) -> Pair:
    """Return the logarithm to about 65 bits, which a power needs."""
    k, f = _split(x)
    below, below_tail = _exact_sum(f.lift(2), f)
    inverse = 1 / below
    s = f * inverse
    s_tail = _fma(-s, below_tail, _fma(-s, below, f)) * inverse
    z, z_tail = _exact_product(s, s)
    cube, cube_tail = _exact_product(z, s)
    cube_tail = _fma(z_tail, s, _fma(z * 3, s_tail, cube_tail))
    series, series_tail = _exact_sum(z.lift(_TWO_THIRDS[0]), z * _polynomial(z, _LONG_LOG))
    series_tail += _fma(s * s_tail, 2 * _LONG_LOG[0], _TWO_THIRDS[1])
    third, third_tail = _exact_product(cube, series)
    third_tail = _fma(cube_tail, series, _fma(cube, series_tail, third_tail))
    whole, whole_tail = _exact_product(k, _LN2[0])
    first, first_tail = _exact_sum(whole, s * 2)
    total, total_tail = _exact_sum(first, third)
    tails = _fma(k, _LN2[1], whole_tail) + _fma(s_tail, 2, third_tail) + first_tail + total_tail
    return _exact_sum(total, tails)


def power(x: Real, y: Real) -> Real:
    size = _abs(x)
    head, tail = _long_log(size)
    exponent, error = _exact_product(_log_at_edges(size, head), y)
    result = exp(exponent, select(_abs(exponent) < 746, _fma(tail, y, error), 0))
    is_whole = intrinsic("trunc", y).eq(y)
    is_odd = is_whole & intrinsic("trunc", y * 0.5).ne(y * 0.5)
    result = select(is_odd, intrinsic("copysign", result, x), result)
    result = select((x < 0) & (size < math.inf) & ~is_whole, math.nan, result)
    return select(y.eq(0) | x.eq(1) | (size.eq(1) & _abs(y).eq(math.inf)), 1, result)


def _sine(x: Real, quarter_turns: int) -> Real:
    """Return sin(x + quarter_turns * pi / 2). The caller has to notice too wide an angle."""
    module().wide_angles.append((_abs(x) > _WIDEST_ANGLE) & (_abs(x) < math.inf))
    biased = _fma(x, 2 / math.pi, _ROUNDER)
    k = biased - _ROUNDER
    first = _fma(k, -_HALF_PI[0], x)
    second, second_tail = _exact_product(k, -_HALF_PI[1])
    r, tail = _exact_sum(first, second)
    tail += _fma(k, -_HALF_PI[2], second_tail)
    z = r * r
    sine = r + _fma(r * z, _polynomial(z, _SIN), tail)
    cosine = _fma(z, _fma(z, _polynomial(z, _COS), -0.5), -(r * tail)) + 1
    turns = _bits(biased) + quarter_turns
    chosen = select((turns & 1).eq(0), sine, cosine)
    result = _from_bits(_bits(chosen) ^ ((turns & 2) << 62))
    return result if quarter_turns else select(x.eq(0), x, result)


def cosh(x: Real) -> Real:
    half = exp(_abs(x), halvings=1)
    return half + 0.25 / half


def tanh(x: Real) -> Real:
    """Return the hyperbolic tangent.

    It shares its exponential with `cosh`, from which its slope comes.
    """
    size, z, half = _abs(x), x * x, exp(_abs(x), halvings=1)
    small = _fma(size * z, _polynomial(z, _TANH), size)
    large = 1 - 0.5 / _fma(half, half, 0.25)
    return intrinsic("copysign", select(size < 0.7, small, large), x)


def hypot(x: Real, y: Real) -> Real:
    """Return the length of the vector (x, y).

    A power of two brings the longer side to where its square is a normal number.
    """
    x, y = _abs(x), _abs(y)
    long, short = select(x < y, y, x), select(x < y, x, y)
    scale, back = (
        select(long > 2.0**500, x.lift(1 / step), select(long < 2.0**-500, x.lift(step), 1))
        for step in (2.0**600, 2.0**-600)
    )
    long, short = long * scale, short * scale
    length = intrinsic("sqrt", _fma(long, long, short * short)) * back
    return select(x.eq(math.inf) | y.eq(math.inf), math.inf, length)


def erf(x: Real) -> Real:
    size = select(_abs(x) > 6, 6, _abs(x))
    z, z_tail = _exact_product(size, size)
    small = _fma(size, _polynomial(z, _ERF), size)
    large = _fma(-exp(-z, -z_tail), _polynomial((size - 1) / (size + 3), _ERFC), 1)
    return intrinsic("copysign", select(size < 1, small, large), x)


def log1p(x: Real) -> Real:
    """Return log(1 + x): that of the rounded sum, corrected for what rounding dropped."""
    total = x + 1
    correction = select((total > 0) & (x < 2.0**52), (x - (total - 1)) / total, 0)
    return select(total.eq(1), x, log(total) + correction)


FUNCTIONS: dict[str, Any] = {
    "exp": exp,
    "log": log,
    "log1p": log1p,
    "pow": power,
    "sin": partial(_sine, quarter_turns=0),
    "cos": partial(_sine, quarter_turns=1),
    "cosh": cosh,
    "tanh": tanh,
    "hypot": hypot,
    "erf": erf,
}
