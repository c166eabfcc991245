"""`scipy.special`: error functions, logistic functions, entropies and transforms."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from s2sad.rules.common import Array, Axes, Pair, as_array, axis_indices, inexact, real_part
from s2sad.rules.numpy import elementary
from s2sad.rules.numpy.constants import members
from s2sad.rules.numpy.elementary import ROOT_PI
from s2sad.rules.numpy.reductions import exponent_shift, log_sum_exp, over_axes, reduce
from s2sad.rules.registry import composite, constant, elementwise, example, special_function
from s2sad.rules.samples import fraction, positive, real, signed
from s2sad.rules.scipy import incomplete  # noqa: F401 - its rules load with these
from s2sad.rules.scipy.gammas import TWO
from s2sad.runtime import chain

ANY, POSITIVE, FRACTION = [(signed(4),)], [(positive(4),)], [(fraction(4),)]
ROOT_2_PI = math.sqrt(2 * math.pi)

constant(special.round)

for name in ["erf", "erfc", "expm1", "exp2", "cbrt", "log1p"]:
    elementwise(getattr(special, name), examples=POSITIVE)(getattr(elementary, name))


def odd_factorial_series(t: Array) -> Pair:
    """Return `1 + 3 * t + 3 * 5 * t**2 + ...` and its slope, for `abs(t)` up to 0.01.

    Far out, the error function's relatives have slopes that cancel, and this series takes over.
    """
    total, slope, k = 1 + 0 * t, 0 * t, 49
    while k > 1:
        total, slope, k = 1 + k * t * total, k * (total + t * slope), k - 2
    return total, slope


def _erfcx_slope(x: Array, result: Array) -> Array:
    slope, is_far = 2 * x * result - 2 / ROOT_PI, np.abs(x) > 7.1
    if np.any(is_far):
        t = 0.5 / x / x
        series = -2 / ROOT_PI * t * odd_factorial_series(-t)[0]
        series = series + np.where(np.real(x) < 0, 4 * x * np.exp(x * x), 0)
        slope = np.where(is_far, series, slope)[()]
    return slope


@special_function(special.erfcx, examples=[*ANY, (9.0,)])
def erfcx(x: Array, *, result: Array) -> Array:
    return _erfcx_slope(x, result)


@elementwise(special.erfi, examples=ANY)
def erfi(x: Array, *, result: Array) -> Array:
    return 2 / ROOT_PI * np.exp(x * x)


@special_function(special.erfinv, examples=FRACTION)
def erfinv(x: Array, *, result: Array) -> Array:
    return ROOT_PI / 2 * np.exp(result * result)


@special_function(special.erfcinv, examples=FRACTION)
def erfcinv(x: Array, *, result: Array) -> Array:
    return -ROOT_PI / 2 * np.exp(result * result)


@special_function(special.dawsn, examples=[*ANY, (9.0,)])
def dawsn(x: Array, *, result: Array) -> Array:
    slope, is_far = 1 - 2 * x * result, np.abs(x) > 7.1
    if np.any(is_far):
        t = 0.5 / x / x
        series = -t * odd_factorial_series(t)[0]
        if np.iscomplexobj(x):
            series = series - chain(np.sign(np.imag(x)), 1j * ROOT_PI * x * np.exp(-x * x))
        slope = np.where(is_far, series, slope)[()]
    return slope


@special_function(special.wofz, examples=ANY)
def wofz(z: Array, *, result: Array) -> Array:
    return -1j * _erfcx_slope(-1j * z, result)


@elementwise(special.ndtr, examples=ANY)
def ndtr(x: Array, *, result: Array) -> Array:
    return np.exp(-0.5 * x * x) / ROOT_2_PI


@special_function(special.ndtri, examples=FRACTION)
def ndtri(p: Array, *, result: Array) -> Array:
    return ROOT_2_PI * np.exp(0.5 * result * result)


@special_function(special.ndtri_exp, examples=[(-0.3,), (-40.0,)])
def ndtri_exp(y: Array, *, result: Array) -> Array:
    return ROOT_2_PI / 2 * special.erfcx(-result / math.sqrt(2))


@special_function(special.owens_t, examples=[(signed(2, 1), signed(3))])
def owens_t(h: Array, a: Array, *, result: Array) -> Pair:
    by_h = -0.5 * np.exp(-0.5 * h * h) / ROOT_2_PI * special.erf(a * h / math.sqrt(2))
    return by_h, np.exp(-0.5 * h * h * (1 + a * a)) / (2 * np.pi * (1 + a * a))


@special_function(special.log_ndtr, examples=[*ANY, (-45.0,)])
def log_ndtr(x: Array, *, result: Array) -> Array:
    return 2 / ROOT_2_PI / special.erfcx(-x / math.sqrt(2))


@elementwise(special.expit, examples=[*ANY, (800.0,)])
def expit(x: Array, *, result: Array) -> Array:
    return result * special.expit(-x)  # `1 - result` would lose the upper tail


@elementwise(special.log_expit, examples=ANY)
def log_expit(x: Array, *, result: Array) -> Array:
    return special.expit(-x)


@composite(*members(special, "softplus"), examples=[(real(signed(4)),)])
def softplus(x: Array) -> Array:
    return np.logaddexp(0, x)


@elementwise(special.logit, examples=FRACTION)
def logit(p: Array, *, result: Array) -> Array:
    return np.divide(1, p * (1 - p))


@special_function(special.exprel, examples=[*ANY, (0.0,), (0.009,)])
def exprel(x: Array, *, result: Array) -> Array:
    return np.where(np.abs(x) < 0.01, _exprel_slope_near_zero(x), (np.exp(x) - result) / x)


def _exprel_slope_near_zero(x: Array) -> Array:
    return 1 / 2 + x * (1 / 3 + x * (1 / 8 + x * (1 / 30 + x * (1 / 144 + x / 840))))


@elementwise(special.xlogy, examples=[*TWO, (0, 0.0)])
def xlogy(x: Array, y: Array, *, result: Array) -> Pair:
    return np.log(inexact(y)), chain(x, np.divide(1, y))


@elementwise(special.xlog1py, examples=TWO)
def xlog1py(x: Array, y: Array, *, result: Array) -> Pair:
    return np.log1p(inexact(y)), chain(x, np.divide(1, 1 + y))


@elementwise(special.entr, examples=POSITIVE)
def entr(x: Array, *, result: Array) -> Array:
    return -np.log(x) - 1


def _log_of_ratio(x: Array, y: Array) -> Array:
    apart = np.log(inexact(x)) - np.log(inexact(y))
    return np.where(np.abs(apart) < 1, np.log1p((x - y) / y), apart)


@elementwise(special.rel_entr, examples=TWO)
def rel_entr(x: Array, y: Array, *, result: Array) -> Pair:
    return _log_of_ratio(x, y) + 1, -chain(x, np.divide(1, y))


@elementwise(special.kl_div, examples=TWO)
def kl_div(x: Array, y: Array, *, result: Array) -> Pair:
    return _log_of_ratio(x, y), np.where(y == 0, 1 - chain(x, np.inf), (y - x) / y)


@elementwise(special.huber, examples=[(positive(), signed(6))])
def huber(delta: Array, r: Array, *, result: Array) -> Pair:
    return np.maximum(np.abs(r) - delta, 0), np.where(np.abs(r) < delta, r, delta * np.sign(r))


@special_function(special.pseudo_huber, examples=[(positive(), signed(6))])
def pseudo_huber(delta: Array, r: Array, *, result: Array) -> Pair:
    length = np.hypot(delta, r)  # the result is delta * (length - delta)
    length = length + (length == 0)
    excess = r * (r / (length + delta))
    return excess * (excess / length), np.where(
        delta < np.abs(r), delta * (r / length), r * (delta / length)
    )


def _boxcox_by_power(log: Array, power: Array, result: Array) -> Array:
    """Return the slope of `expm1(power * log) / power`, which is the result."""
    t = power * log
    far = (chain(np.exp(t), log) - result) / power
    return np.where(np.abs(t) < 0.01, log * log * _exprel_slope_near_zero(t), far)


@special_function(special.boxcox, examples=[*TWO, (1.5, 0.0)])
def boxcox(x: Array, power: Array, *, result: Array) -> Pair:
    return np.power(x, power - 1.0), _boxcox_by_power(np.log(x), power, result)


@special_function(special.boxcox1p, examples=TWO)
def boxcox1p(x: Array, power: Array, *, result: Array) -> Pair:
    return np.power(1 + x, power - 1.0), _boxcox_by_power(np.log1p(x), power, result)


def log1p_over(c: Array, x: Array) -> Array:
    """Return `log1p(c * x) / c`, which is smooth where `c` is zero and the result is `x`."""
    u = np.where(c == 0, np.where(np.isinf(x), 0, x), x) * c
    is_small = np.abs(u) < 0.02
    small = np.where(is_small, u, 0)
    series: Array = 0.0
    for k in (12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1):
        series = 1 / k - small * series
    return np.where(is_small, x * series, np.log1p(u) / np.where(is_small, 1, c))


def _inverse_boxcox_slopes(y: Array, power: Array) -> Pair:
    log = log1p_over(power, y)
    by_y = np.exp(chain(1 - power, log))
    return by_y, -chain(by_y, _boxcox_by_power(log, power, y))


@special_function(special.inv_boxcox, examples=[*TWO, (1.5, 0.0)])
def inv_boxcox(y: Array, power: Array, *, result: Array) -> Pair:
    return _inverse_boxcox_slopes(y, power)


@special_function(special.inv_boxcox1p, examples=TWO)
def inv_boxcox1p(y: Array, power: Array, *, result: Array) -> Pair:
    return _inverse_boxcox_slopes(y, power)


def _weighted_exp(b: Array, x: Array) -> Array:
    """Return `b * exp(x)`, which is zero where `b` is, and keeps its slope by `b` there."""
    limit = 1.9 * math.log(np.finfo(np.result_type(x)).max)
    root = np.exp(0.5 * np.where((b == 0) & np.logical_not(real_part(x) < limit), limit, x))
    return b * root * root


@composite(
    special.logsumexp,
    examples=[
        *over_axes(real(signed(2, 3))),
        (signed(2, 3), 1, signed(3), False, True),
        (real(signed(3)), None, real(positive(3))),
    ],
)
def logsumexp(
    a: Array, axis: Axes = None, b: Array = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    a = as_array(inexact(as_array(a)))
    if b is None and not return_sign and not np.iscomplexobj(a):
        return log_sum_exp(a, axis, keepdims)
    b = as_array(1 if b is None else b)
    top = reduce(np.max, np.where(b == 0, -np.inf, real_part(a)), axis, True)
    shift = exponent_shift(top)
    total = reduce(np.sum, _weighted_exp(b, a - shift), axis, keepdims)
    shift = shift if keepdims else np.squeeze(shift, axis_indices(axis, shift.ndim))
    return (np.log(np.abs(total)) + shift, np.sign(total)) if return_sign else np.log(total) + shift


def _shifted(x: Array, axis: Axes) -> Array:
    """Subtract the largest entry. Its slope is then minus the others', where `1 - p` cancels."""
    top = reduce(np.max, real_part(x), axis, True)
    return x - np.where(np.isfinite(top), top, 0)


@composite(special.softmax, examples=[(real(signed(2, 3)),), example(real(signed(2, 3)), axis=0)])
def softmax(x: Array, axis: Axes = None) -> Array:
    weights = np.exp(_shifted(as_array(x), axis))
    return weights / reduce(np.sum, weights, axis, True)


@composite(special.log_softmax, examples=[(real(signed(2, 3)),), (real(signed(2, 3)), -1)])
def log_softmax(x: Array, axis: Axes = None) -> Array:
    shifted = _shifted(as_array(x), axis)
    return shifted - np.log(reduce(np.sum, np.exp(shifted), axis, True))
