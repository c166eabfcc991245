"""`scipy.stats`: statistics of samples. With rarer options they follow SciPy's source."""

from __future__ import annotations

import math

import numpy as np
from scipy import special, stats

from s2sad.rules.common import (
    Array,
    Axes,
    Option,
    as_array,
    inexact,
    source_of,
)
from s2sad.rules.registry import composite, example
from s2sad.rules.samples import positive, real
from s2sad.rules.scipy import short_cuts  # noqa: F401 - its rules load with these

DATA = real(positive(2, 6))


@composite(
    stats.entropy, otherwise=source_of(stats.entropy), examples=[(DATA,), (DATA, DATA, 2, 1)]
)
def entropy(pk: Array, qk: Array = None, base: Option = None, axis: Axes = 0) -> Array:
    def shares(x: Array) -> Array:
        return x / np.sum(x, axis=axis, keepdims=True)

    if qk is None:
        terms = special.entr(shares(as_array(pk)))
    else:
        terms = special.rel_entr(*[shares(x) for x in np.broadcast_arrays(pk, qk)])
    return np.sum(terms, axis=axis) / (1 if base is None else math.log(base))


def _centred(a: Array, axis: Axes) -> Array:
    return as_array(a) - np.mean(a, axis, keepdims=True)


def _count(a: Array, axis: Axes) -> int:
    return np.size(a) if axis is None else np.shape(a)[axis]


@composite(stats.zscore, otherwise=source_of(stats.zscore), examples=[(DATA, 1, 1), (DATA, None)])
def zscore(a: Array, axis: Axes = 0, ddof: int = 0) -> Array:
    return _centred(a, axis) / np.std(a, axis, ddof=ddof, keepdims=True)


@composite(stats.sem, otherwise=source_of(stats.sem), examples=[(DATA, 1)])
def sem(a: Array, axis: Axes = 0, ddof: int = 1) -> Array:
    return np.std(a, axis, ddof=ddof) / math.sqrt(_count(a, axis))


@composite(stats.skew, otherwise=source_of(stats.skew), examples=[(DATA, 1), (DATA, None, False)])
def skew(a: Array, axis: Axes = 0, bias: bool = True) -> Array:
    d, n = _centred(a, axis), _count(a, axis)
    g = np.mean(d**3, axis) / np.mean(d**2, axis) ** 1.5
    return g if bias or n <= 2 else g * math.sqrt(n * (n - 1)) / (n - 2)


@composite(
    stats.kurtosis,
    otherwise=source_of(stats.kurtosis),
    examples=[(DATA, 1), (DATA, None, False, False)],
)
def kurtosis(a: Array, axis: Axes = 0, fisher: bool = True, bias: bool = True) -> Array:
    d, n = _centred(a, axis), _count(a, axis)
    g = np.mean(d**4, axis) / np.mean(d**2, axis) ** 2 - 3
    if not bias and n > 3:
        g = ((n + 1) * g + 6) * (n - 1) / ((n - 2) * (n - 3))
    return g if fisher else g + 3


_WIDENS_INTEGERS = bool(stats.gmean(np.ones(1, np.uint8)).dtype == float)  # from SciPy 1.18


@composite(
    stats.gmean,
    otherwise=source_of(stats.gmean),
    examples=[(DATA,), example(DATA, 1, weights=DATA)],
)
def gmean(a: Array, axis: Axes = 0, *, weights: Array = None) -> Array:
    values = inexact(as_array(a)) if _WIDENS_INTEGERS else as_array(a)
    return np.exp(np.average(np.log(values), axis, weights))
