"""`scipy.special`. Slopes by the order of a function, which have no closed form, are refused."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from s2sad.rules import elementary
from s2sad.rules.common import (
    Array,
    Axes,
    Pair,
    as_array,
    axis_indices,
    inexact,
    real_part,
    refuse,
)
from s2sad.rules.constants import members
from s2sad.rules.reductions import over_axes, reduce
from s2sad.rules.registry import composite, constant, elementwise, example
from s2sad.rules.samples import fraction, positive, real, signed
from s2sad.rules.scipy.kernels import trigamma
from s2sad.rules.ufunc_methods import log_sum_exp
from s2sad.runtime import chain

ANY, POSITIVE, FRACTION = [(signed(4),)], [(positive(4),)], [(fraction(4),)]
TWO = [(positive(2, 1), positive(3))]
ORDERED = [(2, positive(3))]
ROOT_PI, ROOT_2_PI = math.sqrt(math.pi), math.sqrt(2 * math.pi)


def unknown_slope() -> None:
    """A partial that is refused, which it is only if its argument varies."""
    refuse(
        "cannot differentiate this special function by its order or shape",
        "SciPy has no function for that derivative.",
        "Hold the argument constant with s2sad.stop_gradient, or give a rule with s2sad.rrule.",
    )


constant(special.gammasgn, special.round)
constant(*members(special, "factorial factorial2 comb perm"), fixed=True)

for name in ["erf", "erfc", "expm1", "exp2", "cbrt"]:
    elementwise(getattr(special, name), examples=POSITIVE)(getattr(elementary, name))
elementwise(special.log1p, examples=POSITIVE)(elementary.log1p)


@elementwise(special.gamma, examples=ANY)
def gamma(x: Array, *, result: Array) -> Array:
    return result * special.digamma(x)


@elementwise(special.gammaln, special.loggamma, examples=[(real(positive(4)),)])
def gammaln(x: Array, *, result: Array) -> Array:
    return special.digamma(x)


@elementwise(special.rgamma, examples=[(real(signed(4)),), (0.0,), (-3.0,)])
def rgamma(x: Array, *, result: Array) -> Array:
    pole = (x <= 0) & (x == np.floor(np.real(x)))
    at_pole = np.cos(np.pi * x) * special.gamma(np.where(pole, 1 - x, 1))
    return np.where(pole, at_pole, -result * special.digamma(x))


@elementwise(special.digamma, examples=[(real(signed(4)),)])
def digamma(x: Array, *, result: Array) -> Array:
    return trigamma(x)


@elementwise(trigamma, examples=[(real(signed(4)),)])
def trigamma_slope(x: Array, *, result: Array) -> Array:
    return special.polygamma(2, x)


@elementwise(special.polygamma, examples=[(np.arange(3), real(positive(3)))])
def polygamma(n: Array, x: Array, *, result: Array) -> Pair:
    return None, special.polygamma(n + 1, x)


@elementwise(special.zeta, examples=[(3, real(positive(3)))])
def zeta(s: Array, *offsets: Array, result: Array) -> Any:
    return (unknown_slope, -s * special.zeta(s + 1, *offsets)) if offsets else unknown_slope


@elementwise(special.betaln, examples=TWO)
def betaln(a: Array, b: Array, *, result: Array) -> Pair:
    both = special.digamma(a + b)
    return special.digamma(a) - both, special.digamma(b) - both


@elementwise(special.beta, examples=TWO)
def beta(a: Array, b: Array, *, result: Array) -> Pair:
    by_a, by_b = betaln(a, b, result=result)
    return result * by_a, result * by_b


@elementwise(special.binom, examples=[(4.5, real(positive(3)))])
def binom(n: Array, k: Array, *, result: Array) -> Pair:
    rest = special.digamma(n - k + 1)
    return result * (special.digamma(n + 1) - rest), result * (rest - special.digamma(k + 1))


@elementwise(special.poch, examples=TWO)
def poch(z: Array, m: Array, *, result: Array) -> Pair:
    top = special.digamma(z + m)
    return result * (top - special.digamma(z)), result * top


@composite(special.multigammaln, examples=[(real(positive(3)), 2)])
def multigammaln(a: Array, d: int) -> Array:
    if np.any(a <= 0.5 * (d - 1)):
        raise ValueError("condition a > 0.5 * (d-1) not met")
    terms = special.gammaln(as_array(a)[..., None] - 0.5 * np.arange(d))
    return d * (d - 1) / 4 * math.log(math.pi) + np.sum(terms, axis=-1)


def _gamma_density(a: Array, x: Array) -> Array:
    return np.exp(special.xlogy(a - 1, x) - x - special.gammaln(a))


def _gammainc_by_shape(a: Array, x: Array) -> Array:
    """Differentiate the series below the mean, and Legendre's continued fraction above it."""
    below = x < a + 1
    low, high = np.where(below, x, a), np.where(below | np.isinf(x), a + 1, x)
    term = np.exp(special.xlogy(a, low) - low - special.gammaln(a + 1))
    slope = np.log(low) - special.digamma(a + 1)
    series, fraction, d_fraction = chain(term, slope), np.ones_like(term), np.zeros_like(term)
    depth = 100 + int(10 * math.sqrt(np.max(np.where(np.isfinite(a), np.abs(a), 0), initial=0)))
    for n in range(1, depth):
        term, slope = term * low / (a + n), slope - 1 / (a + n)
        series = series + chain(term, slope)
        k = depth - n
        ratio = k * (a - k) / fraction
        d_fraction = (k - ratio * d_fraction) / fraction - 1
        fraction = high + 2 * k - 1 - a + ratio
    by_log = np.log(high) - special.digamma(a) - d_fraction / fraction
    return np.where(below, series, -special.gammaincc(a, x) * by_log)


GAMMAS = [(real(positive(2, 1)), real(positive(3))), (1.5, 9.0), (40.0, 38.0), (0.3, 1.31)]


@elementwise(special.gammainc, examples=GAMMAS)
def gammainc(a: Array, x: Array, *, result: Array) -> Pair:
    return _gammainc_by_shape(a, x), _gamma_density(a, x)


@elementwise(special.gammaincc, examples=GAMMAS)
def gammaincc(a: Array, x: Array, *, result: Array) -> Pair:
    return -_gammainc_by_shape(a, x), -_gamma_density(a, x)


@elementwise(special.gammaincinv, examples=[(positive(3), fraction(3))])
def gammaincinv(a: Array, p: Array, *, result: Array) -> Pair:
    slope = 1 / _gamma_density(a, result)
    return -_gammainc_by_shape(a, result) * slope, slope


@elementwise(special.gammainccinv, examples=[(positive(3), fraction(3))])
def gammainccinv(a: Array, p: Array, *, result: Array) -> Pair:
    by_a, by_p = gammaincinv(a, p, result=result)
    return by_a, -by_p


def _beta_density(a: Array, b: Array, x: Array) -> Array:
    return np.exp(special.xlogy(a - 1, x) + special.xlog1py(b - 1, -x) - special.betaln(a, b))


@elementwise(special.betainc, examples=[(2, 3, fraction(3))])
def betainc(a: Array, b: Array, x: Array, *, result: Array) -> tuple[Array, ...]:
    return unknown_slope, unknown_slope, _beta_density(a, b, x)


@elementwise(special.betaincc, examples=[(2, 3, fraction(3))])
def betaincc(a: Array, b: Array, x: Array, *, result: Array) -> tuple[Array, ...]:
    return unknown_slope, unknown_slope, -_beta_density(a, b, x)


@elementwise(special.betaincinv, examples=[(2, 3, fraction(3))])
def betaincinv(a: Array, b: Array, p: Array, *, result: Array) -> tuple[Array, ...]:
    return unknown_slope, unknown_slope, 1 / _beta_density(a, b, result)


def student_log_density(df: Array, t: Array) -> Array:
    scale = np.log(special.poch(0.5 * df, 0.5)) - 0.5 * np.log(np.pi * df)
    return scale - (df + 1) / 2 * np.log1p(t * t / df)


@elementwise(special.stdtr, examples=ORDERED)
def stdtr(df: Array, t: Array, *, result: Array) -> Pair:
    return unknown_slope, np.exp(student_log_density(df, t))


@elementwise(special.stdtrit, examples=[(3, fraction(3))])
def stdtrit(df: Array, p: Array, *, result: Array) -> Pair:
    return unknown_slope, np.exp(-student_log_density(df, result))


@elementwise(special.erfcx, examples=ANY)
def erfcx(x: Array, *, result: Array) -> Array:
    t = 0.5 / (x * x)  # far out the difference cancels, so an asymptotic series takes over
    series = -2 / ROOT_PI * t * (1 - 3 * t * (1 - 5 * t * (1 - 7 * t * (1 - 9 * t))))
    return np.where(np.real(x) > 50, series, 2 * x * result - 2 / ROOT_PI)


@elementwise(special.erfi, examples=ANY)
def erfi(x: Array, *, result: Array) -> Array:
    return 2 / ROOT_PI * np.exp(x * x)


@elementwise(special.erfinv, examples=FRACTION)
def erfinv(x: Array, *, result: Array) -> Array:
    return ROOT_PI / 2 * np.exp(result * result)


@elementwise(special.erfcinv, examples=FRACTION)
def erfcinv(x: Array, *, result: Array) -> Array:
    return -ROOT_PI / 2 * np.exp(result * result)


@elementwise(special.dawsn, examples=ANY)
def dawsn(x: Array, *, result: Array) -> Array:
    return 1 - 2 * x * result


@elementwise(special.wofz, examples=ANY)
def wofz(z: Array, *, result: Array) -> Array:
    return 2j / ROOT_PI - 2 * z * result


@elementwise(special.ndtr, examples=ANY)
def ndtr(x: Array, *, result: Array) -> Array:
    return np.exp(-0.5 * x * x) / ROOT_2_PI


@elementwise(special.ndtri, examples=FRACTION)
def ndtri(p: Array, *, result: Array) -> Array:
    return ROOT_2_PI * np.exp(0.5 * result * result)


@elementwise(special.ndtri_exp, examples=[(-0.3,), (-40.0,)])
def ndtri_exp(y: Array, *, result: Array) -> Array:
    return ROOT_2_PI / 2 * special.erfcx(-result / math.sqrt(2))


@elementwise(special.owens_t, examples=[(signed(2, 1), signed(3))])
def owens_t(h: Array, a: Array, *, result: Array) -> Pair:
    by_h = -0.5 * np.exp(-0.5 * h * h) / ROOT_2_PI * special.erf(a * h / math.sqrt(2))
    return by_h, np.exp(-0.5 * h * h * (1 + a * a)) / (2 * np.pi * (1 + a * a))


@elementwise(special.log_ndtr, examples=[*ANY, (-45.0,)])
def log_ndtr(x: Array, *, result: Array) -> Array:
    return 2 / ROOT_2_PI / special.erfcx(-x / math.sqrt(2))


@elementwise(special.expit, examples=[*ANY, (800.0,)])
def expit(x: Array, *, result: Array) -> Array:
    return result * (1 - result)


@elementwise(special.log_expit, examples=ANY)
def log_expit(x: Array, *, result: Array) -> Array:
    return special.expit(-x)


@composite(*members(special, "softplus"), examples=[(real(signed(4)),)])
def softplus(x: Array) -> Array:
    return np.logaddexp(0, x)


@elementwise(special.logit, examples=FRACTION)
def logit(p: Array, *, result: Array) -> Array:
    return np.divide(1, p * (1 - p))


@elementwise(special.exprel, examples=[*ANY, (0.0,), (0.009,)])
def exprel(x: Array, *, result: Array) -> Array:
    series = 1 / 2 + x * (1 / 3 + x * (1 / 8 + x * (1 / 30 + x * (1 / 144 + x / 840))))
    return np.where(np.abs(x) < 0.01, series, (np.exp(x) - result) / x)


@elementwise(special.xlogy, examples=[*TWO, (0, 0.0)])
def xlogy(x: Array, y: Array, *, result: Array) -> Pair:
    return np.log(inexact(y)), chain(x, np.divide(1, y))


@elementwise(special.xlog1py, examples=TWO)
def xlog1py(x: Array, y: Array, *, result: Array) -> Pair:
    return np.log1p(inexact(y)), chain(x, np.divide(1, 1 + y))


@elementwise(special.entr, examples=POSITIVE)
def entr(x: Array, *, result: Array) -> Array:
    return -np.log(x) - 1


@elementwise(special.rel_entr, examples=TWO)
def rel_entr(x: Array, y: Array, *, result: Array) -> Pair:
    ratio = chain(x, np.divide(1, y))
    return np.log(ratio) + 1, -ratio


@elementwise(special.kl_div, examples=TWO)
def kl_div(x: Array, y: Array, *, result: Array) -> Pair:
    ratio = chain(x, np.divide(1, y))
    return np.log(ratio), 1 - ratio


@elementwise(special.huber, examples=[(positive(), signed(6))])
def huber(delta: Array, r: Array, *, result: Array) -> Pair:
    return np.maximum(np.abs(r) - delta, 0), np.clip(r, -delta, delta)


@elementwise(special.pseudo_huber, examples=[(positive(), signed(6))])
def pseudo_huber(delta: Array, r: Array, *, result: Array) -> Pair:
    by_r = delta * r / np.hypot(delta, r)
    return (2 * result - r * by_r) / delta, by_r  # the function is homogeneous of degree 2


@elementwise(special.boxcox, examples=[*TWO, (1.5, 0.0)])
def boxcox(x: Array, power: Array, *, result: Array) -> Pair:
    t = power * np.log(x)
    return np.power(x, power - 1.0), np.log(x) ** 2 * exprel(t, result=special.exprel(t))


@elementwise(special.boxcox1p, examples=TWO)
def boxcox1p(x: Array, power: Array, *, result: Array) -> Pair:
    return boxcox(1 + x, power, result=result)


@elementwise(special.inv_boxcox, examples=[*TWO, (1.5, 0.0)])
def inv_boxcox(y: Array, power: Array, *, result: Array) -> Pair:
    by_x, by_power = boxcox(result, power, result=y)
    return 1 / by_x, -by_power / by_x


@elementwise(special.inv_boxcox1p, examples=TWO)
def inv_boxcox1p(y: Array, power: Array, *, result: Array) -> Pair:
    return inv_boxcox(y, power, result=1 + result)


def _shifted(x: Array, axis: Axes) -> Pair:
    top = reduce(np.max, real_part(x), axis, True)
    shift = np.floor(np.where(np.isfinite(top), top, 0))  # any will do, and this one has no slope
    return x - shift, shift


@composite(
    special.logsumexp,
    examples=[*over_axes(real(signed(2, 3))), (signed(2, 3), 1, signed(3), False, True)],
)
def logsumexp(
    a: Array, axis: Axes = None, b: Array = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    a = as_array(inexact(as_array(a)))
    if b is None and not return_sign and not np.iscomplexobj(a):
        return log_sum_exp(a, axis, keepdims)
    b = as_array(1 if b is None else b)
    shifted, shift = _shifted(np.where(b == 0, -np.inf, a), axis)
    total = reduce(np.sum, b * np.exp(shifted), axis, keepdims)
    shift = shift if keepdims else np.squeeze(shift, axis_indices(axis, shift.ndim))
    return (np.log(np.abs(total)) + shift, np.sign(total)) if return_sign else np.log(total) + shift


@composite(special.softmax, examples=[(real(signed(2, 3)),), example(real(signed(2, 3)), axis=0)])
def softmax(x: Array, axis: Axes = None) -> Array:
    weights = np.exp(_shifted(as_array(x), axis)[0])
    return weights / reduce(np.sum, weights, axis, True)


@composite(special.log_softmax, examples=[(real(signed(2, 3)),), (real(signed(2, 3)), -1)])
def log_softmax(x: Array, axis: Axes = None) -> Array:
    shifted = _shifted(as_array(x), axis)[0]
    return shifted - np.log(reduce(np.sum, np.exp(shifted), axis, True))
