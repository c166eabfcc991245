"""Each function that has an elementwise rule, as mpmath computes it, and where to test it.

A point is a tuple of arguments. Those that are ints are not differentiated.
"""

import builtins
import cmath
import math
import operator
from itertools import product
from typing import NamedTuple

import mpmath as mp
import numpy as np
from scipy import special

from s2sad import runtime
from s2sad.rules.numpy import elementary


class Reference(NamedTuple):
    """With `normwise`, a slope times its argument may be lost in the rounding of the others."""

    function: object
    points: list
    normwise: bool = False


REFERENCES = {}


def define(names, function, points, normwise=False):
    """Give a reference to all the functions of these names. A later one replaces an earlier."""
    for name, module in product(names.split(), (builtins, operator, math, cmath, np, special)):
        if callable(found := getattr(module, name, None)):
            REFERENCES[found] = Reference(function, points, normwise)


def grid(*axes):
    return list(product(*axes))


def signed(*sizes):
    return [sign * size for size in sizes for sign in (1, -1)]


def on_both_sides(*sizes):
    """Return points on the real and the imaginary axis, with either sign of the zero."""
    pairs = list(product(signed(*sizes), (0.0, -0.0)))
    return [complex(x, zero) for x, zero in pairs] + [complex(zero, y) for y, zero in pairs]


TINY, HUGE = [1e-9, 1e-25, 1e-100, 1e-200], [1e9, 1e25, 1e100, 1e200, math.inf]
NEAR_ONE = [1 - 2**-20, 1 + 2**-20, 1 - 2**-30]
REALS = [0.0, *signed(0.02, 0.5, 1.0, 2.0, 9.0, 20.0, 40.0, 200.0, 700.0, *TINY, *HUGE, *NEAR_ONE)]
PLANE = [
    *on_both_sides(0.5, 2.0),
    *[0j, 1 + 1j, -0.3 + 0.2j, -2 - 3j, 20 + 1j, -1 - 20j, 1e-9 + 1e-9j, 1e-9 + 1j, 1 + 1e-9j],
]
FAR_PLANE = [*on_both_sides(1e25), 800 + 1j, 1 - 800j, -1e200 + 1e200j, 1e-200 - 1e-200j]
NUMBERS = grid([*REALS, *PLANE, *FAR_PLANE])
FEW = [0.0, 1.0, -1.0, 2.0, -0.5, 40.0, 1e-25, -1e-200, -1e25, 1e200]
PAIRS = grid(FEW, FEW)
COMPLEX_PAIRS = grid([0.5 + 1j, -2 + 0j, complex(-2, -0.0), -2.0], [2 - 1j, 0.5 + 0j])
LINEAR = grid([0.0, 1.0, -1e25, 1e-200], [0.0, 1.0, 1e200])


def _logaddexp(x, y, base=mp.e):
    gap = abs(x - y)
    return max(x, y) + (mp.log1p(mp.power(base, -gap)) / mp.log(base) if gap < 1e4 else 0)


def _truncated_remainder(x, y):
    return x - y * int(x / y)


SAME_NAMES = "sin cos tan sinh cosh tanh exp expm1 log log1p log10 sqrt"
for name in f"{SAME_NAMES} asin acos atan asinh acosh atanh".split():
    define(name, getattr(mp, name), NUMBERS)
define("exp2", lambda x: 2**x, NUMBERS)
define("log2", lambda x: mp.log(x, 2), NUMBERS)
define("cbrt", lambda x: mp.sign(x) * mp.cbrt(abs(x)), grid(REALS))
define("square", lambda x: x * x, NUMBERS)
define("reciprocal", lambda x: 1 / x, NUMBERS)
define("sinc", mp.sincpi, grid([*REALS, 0.06, 0.3, *PLANE]))
define("erf", mp.erf, grid([*REALS, *PLANE]))
define("erfc", lambda x: mp.erfc(x) if abs(x) < 1e20 else 1 - mp.sign(x), grid([*REALS, *PLANE]))
define("radians deg2rad", mp.radians, grid(FEW))
define("degrees rad2deg", mp.degrees, grid(FEW))
define("neg negative", operator.neg, grid([*FEW, 1j]))
define("pos positive float", operator.pos, grid(FEW))
define("abs absolute fabs", abs, grid(FEW))
define("sign", mp.sign, grid(FEW))
define("complex", lambda x, y: x + 1j * y, LINEAR)
define("add", operator.add, LINEAR)
define("sub subtract", operator.sub, LINEAR)
define("mul multiply", operator.mul, [*PAIRS, *COMPLEX_PAIRS])
define("truediv divide", operator.truediv, [*PAIRS, *COMPLEX_PAIRS])
define("fma", lambda x, y, z: x * y + z, grid(FEW[:4], FEW[:4], [0.0, 1e25]))
POWERS = grid([*FEW, 1 + 2**-30], [0.0, 1.0, -1.0, 2.0, 0.5, 1.5, 3.0, 40.0, 1e-25])
define("pow power float_power", mp.power, [*POWERS, *COMPLEX_PAIRS])
REMAINDERS = grid([0.0, 1.0, -5.5, 2.0, 1e-25, 1e9], [1.0, -2.0, 0.3, 1e25])
define("mod", lambda x, y: x - y * mp.floor(x / y), REMAINDERS)
define("fmod", _truncated_remainder, REMAINDERS)
define("copysign", lambda x, y: abs(x) * (1 if y >= 0 else -1), PAIRS)
define("nextafter", lambda x, y: x, grid([1.0, -1e25], [1.0, 0.0]))
define("heaviside", lambda x, y: y if x == 0 else int(x > 0), LINEAR)
define("maximum fmax", max, PAIRS)
define("minimum fmin", min, PAIRS)
define("where", lambda c, x, y: x if c else y, [(c, *xy) for c in (0, 1) for xy in LINEAR])
define("hypot", mp.hypot, PAIRS)
define("atan2", mp.atan2, [*PAIRS[1:], (1.0, math.inf), (-math.inf, 1.0)])
LOGS = [*grid(FEW[:6], [*FEW[:6], -700.0, -math.inf]), (-1e30, -1e30), (1e9, 1e9 + 1), (1e200, 1.0)]
define("logaddexp", _logaddexp, LOGS)
define("logaddexp2", lambda x, y: _logaddexp(x, y, 2), LOGS)
define("ldexp", mp.ldexp, grid(FEW, [0, -200, 200]))
define("i0", lambda x: mp.besseli(0, x), grid([0.0, *signed(1e-200, 1e-9, 1.0, 40.0, 700.0)]))
NEAR_POLES = [-1e-9, -1 + 2**-16, -3 - 2**-20, -0.5, -40.5, -1e9 - 0.25]
GAMMAS = [1e-100, 1e-25, 1e-9, 0.5, 1.0, 2.0, 30.0, 170.0, 1e9, 1e25, *NEAR_POLES]
define("lgamma gammaln", lambda x: mp.re(mp.loggamma(x)), grid(GAMMAS))
REFERENCES[elementary.digamma] = Reference(mp.digamma, grid(GAMMAS[1:]))
define("gamma", mp.gamma, grid([*GAMMAS, 1 + 1j, -2.5 + 0.5j, 0.5 - 30j]))
BASES = grid([0.5, 1.0, 1e-200, 1e200, -2 + 0j], [0.5, 2.0, 1 + 2**-20, 1e200, 1j])
REFERENCES[math.log] = REFERENCES[cmath.log] = Reference(mp.log, [*NUMBERS, *BASES])
REFERENCES[math.remainder] = Reference(lambda x, y: x - y * mp.nint(x / y), REMAINDERS)
REFERENCES[runtime.chain] = REFERENCES[operator.mul]
REFERENCES[runtime.real_power] = Reference(mp.power, [(x, y) for x, y in POWERS if x >= 0])
REFERENCES[elementary._exponent] = Reference(lambda x: mp.frexp(x)[1], grid(FEW))
