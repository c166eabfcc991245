"""The functions of `scipy.special`, on real registers.

The commonest are written out, so that they vectorise. The rest call SciPy's own C functions.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from s2sad.backends.llvm.assembly import exported
from s2sad.backends.llvm.assembly.code import call
from s2sad.backends.llvm.assembly.registers import Reg, select
from s2sad.backends.llvm.elementary import elementary
from s2sad.rules.numpy.elementary import digamma
from s2sad.rules.scipy.kernels import BERNOULLI, trigamma

Real = Any
_SHIFT = 10  # from here on the asymptotic series of digamma is exact to double precision


def _of(name: str, x: Real) -> Real:
    return elementary(name, x)


def _expit(x: Real) -> Real:
    """Return the logistic function.

    The slope needs it at `-x` too, and both have the same exponential and quotient.
    """
    decay = _of("exp", -_of("fabs", x))
    larger = x.lift(1) / (decay + 1)
    return select(x < 0, decay * larger, larger)


def _log_expit(x: Real) -> Real:
    return select(x < 0, x, 0) - _of("log1p", _of("exp", -_of("fabs", x)))


def _logit(x: Real) -> Real:
    near_half = _of("atanh", (x - 0.5) * 2) * 2
    return select(x < 0.3, _of("log", x / (-x + 1)), near_half)


def _times(logarithm: str, x: Real, y: Real) -> Real:
    return select(x.eq(0) & y.eq(y), 0, x * _of(logarithm, y))


def _gammaln(x: Real) -> Real:
    return select(x.eq(-math.inf), x, _of("lgamma", x))


def _digamma(x: Real) -> Real:
    """Return the digamma function.

    Reflect to the right half-line, step up by the recurrence, and sum the series.
    """
    one, z = x.lift(1), select(x < 0, -x + 1, x)
    steps = sum((one / (z + k) for k in range(1, _SHIFT)), one / z)
    inverse, series = one / (z + _SHIFT), x.lift(0)
    for k in reversed(range(len(BERNOULLI))):
        series = (series + BERNOULLI[k] / (2 * k + 2)) * inverse * inverse
    right = _of("log", z + _SHIFT) - inverse * 0.5 - series - steps
    fraction = x - _of("rint", x)
    left = select(
        fraction.eq(0), math.nan, right - x.lift(math.pi) / _of("tan", fraction * math.pi)
    )
    return select(x < 0, left, right)


def _trigamma(x: Real) -> Real:
    """Return the trigamma function, as the slope of each part of `_digamma`."""
    one, z = x.lift(1), select(x < 0, -x + 1, x)
    steps = sum((one / ((z + k) * (z + k)) for k in range(1, _SHIFT)), one / (z * z))
    inverse, series = one / (z + _SHIFT), x.lift(0)
    for number in reversed(BERNOULLI):
        series = (series + number) * inverse * inverse
    right = inverse * (inverse * 0.5 + series + 1) + steps
    mirror = x.lift(math.pi) / _of("sin", (x - _of("rint", x)) * math.pi)
    return select(x < 0, mirror * mirror - right, right)


# By the name of the ufunc, with the number of its arguments.
_WRITTEN_OUT: dict[str, tuple[int, Callable[..., Real]]] = {
    "erf": (1, partial(_of, "erf")),
    "erfc": (1, partial(_of, "erfc")),
    "ndtr": (1, lambda x: _of("erfc", x * -math.sqrt(0.5)) * 0.5),
    "expm1": (1, partial(_of, "expm1")),
    "log1p": (1, partial(_of, "log1p")),
    "expit": (1, _expit),
    "log_expit": (1, _log_expit),
    "logit": (1, _logit),
    "gamma": (1, partial(_of, "tgamma")),
    "gammaln": (1, _gammaln),
    "psi": (1, _digamma),
    "xlogy": (2, partial(_times, "log")),
    "xlog1py": (2, partial(_times, "log1p")),
}

# Their loops for integers, where they have any, compute something else.
_BY_DEGREE = ("eval_", "bdtr", "nbdtr", "expn", "kn", "yn", "pdtri", "smirnov")


def _compiled(symbol: str, *operands: Real) -> Real:
    doubles = (x.cast("fpext", "double") for x in operands)
    return call("double", symbol, *doubles, Reg("i32", "0")).cast("fptrunc", operands[0].type)


def find(function: Any) -> tuple[int, Callable[..., Real]] | None:
    """Return the number of a function's arguments and its native form, if it has one."""
    if function is digamma or function is trigamma:
        return 1, _digamma if function is digamma else _trigamma
    name, library = getattr(function, "__name__", ""), sys.modules.get("scipy.special")
    if not isinstance(function, np.ufunc) or function != getattr(library, name, None):
        return None
    if name in _WRITTEN_OUT:
        return _WRITTEN_OUT[name]
    if name.startswith(_BY_DEGREE) or not exported.address_of(exported.PREFIX + name):
        return None
    return function.nin, partial(_compiled, exported.PREFIX + name)
