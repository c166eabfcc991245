"""Definitions for distributions of one variable, frozen or not.

Some have no standard form here, a user's own among them. As SciPy does, their definitions call a
private method on the points in the support. That method is compiled from its source.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats
from scipy.stats._distn_infrastructure import xpx  # its own place differs between releases

from s2sad.rules.common import Array, as_array, cast, flattened, unsupported
from s2sad.rules.definitions import defines, follow, is_followed, known, new_partial
from s2sad.rules.registry import Composite, find_rule
from s2sad.rules.scipy.stats import OUTSIDE, has_form, parameter_names, parsed

CONTINUOUS, DISCRETE = stats.rv_continuous, stats.rv_discrete

follow("scipy.stats._continuous_distns", "scipy.stats._discrete_distns")
follow("scipy.stats._distn_infrastructure")  # which has the methods of frozen distributions


@defines(CONTINUOUS._support_mask)
def _is_in_support(self: Any, x: Array, *shapes: Array) -> Array:
    low, high = self._get_support(*shapes)
    return (low <= x) & (x <= high)


@defines(CONTINUOUS._open_support_mask)
def _is_inside_support(self: Any, x: Array, *shapes: Array) -> Array:
    low, high = self._get_support(*shapes)
    return (low < x) & (x < high)


def _chosen(places: Array, shape: Any, arrays: Any) -> list[Array]:
    return [flattened(np.broadcast_to(a, shape))[places] for a in arrays]


@defines(xpx.apply_where)
def apply_where(
    cond: Array, args: Any, f1: Any, f2: Any = None, /, *, fill_value: Any = None, xp: Any = None
) -> Array:
    """Apply `f1` where a condition holds, and `f2` or the fill elsewhere."""
    cond, *arrays = np.broadcast_arrays(cond, *(args if isinstance(args, tuple) else (args,)))
    here = np.flatnonzero(cond)
    first = f1(*_chosen(here, cond.shape, arrays))
    if f2 is None:
        result = np.empty(cond.size, np.result_type(first, fill_value))
        result[:] = flattened(np.broadcast_to(fill_value, cond.shape))
    else:
        there = np.flatnonzero(~cond)
        second = f2(*_chosen(there, cond.shape, arrays))
        result = np.empty(cond.size, np.result_type(first, second))
        result[there] = second
    result[here] = first
    return np.reshape(result, cond.shape)


def _parameters(self: Any, args: Any, keywords: dict[str, Any]) -> tuple[Any, ...]:
    """Return the shapes, the location, the scale, and where all are valid."""
    given = [as_array(x) for x in parsed(known(parameter_names, self), args, keywords)]
    *shapes, loc, scale = given if isinstance(self, CONTINUOUS) else [*given, 1]
    return shapes, loc, scale, np.logical_and(self._argcheck(*shapes), scale > 0)


def _completed(
    outside: Array, counts: Array, function: Callable[..., Array], *args: Array
) -> Array:
    """Return `function(*args)` where that counts, and `outside` elsewhere."""
    shape, places = np.shape(counts), np.flatnonzero(counts)
    result = np.astype(flattened(np.broadcast_to(outside, shape)), float)
    if len(places):
        result[places] = function(*_chosen(places, shape, args))
    return np.reshape(result, shape) if len(shape) else result[0]


def _by_form(method: Any) -> Callable[..., Array]:
    rule = find_rule(method)
    assert isinstance(rule, Composite)
    return rule.definition


def _define_continuous(name: str, below: float, above: float) -> None:
    by_form = _by_form(getattr(CONTINUOUS, name))

    @defines(getattr(CONTINUOUS, name))
    def continuous(self: Any, x: Array, *args: Array, **keywords: Array) -> Array:
        if has_form(self):
            return by_form(self, x, *args, **keywords)
        shapes, loc, scale, valid = _parameters(self, args, keywords)
        z = cast((as_array(x) - loc) / scale, float)

        def inside(z: Array, scale: Array, *shapes: Array) -> Array:
            value = getattr(self, "_" + name)(z, *shapes)
            if name.endswith("pdf"):
                return value / scale if name == "pdf" else value - np.log(scale)
            return value

        is_in = self._support_mask if name.endswith("pdf") else self._open_support_mask
        outside = np.where(z >= self._get_support(*shapes)[1], above, below)
        outside = np.where(valid & ~np.isnan(z), outside, self.badvalue)
        return _completed(outside, valid & is_in(z, *shapes), inside, z, scale, *shapes)


def _define_discrete(name: str, elsewhere: float) -> None:
    by_form = _by_form(getattr(DISCRETE, name))

    @defines(getattr(DISCRETE, name))
    def discrete(self: Any, k: Array, *args: Array, **keywords: Array) -> Array:
        if has_form(self):
            return by_form(self, k, *args, **keywords)
        if type(self).__name__ == "rv_sample":
            unsupported("a distribution that is given as a table")
        shapes, loc, _, valid = _parameters(self, args, keywords)
        k = as_array(k) - loc

        def inside(k: Array, *shapes: Array) -> Array:
            return (
                np.clip(self._pmf(k, *shapes), 0, 1) if name == "pmf" else self._logpmf(k, *shapes)
            )

        counts = valid & _is_in_support(self, k, *shapes) & self._nonzero(k, *shapes)
        outside = np.where(valid & ~np.isnan(k), elsewhere, self.badvalue)
        return _completed(outside, counts, inside, k, *shapes)


for _name, _limits in OUTSIDE.items():
    _define_continuous(_name, *_limits)
_define_discrete("pmf", 0.0)
_define_discrete("logpmf", -math.inf)


def _moment(self: Any, order: int, args: Any, keywords: dict[str, Any]) -> Array:
    """Return the mean or the variance, if the distribution has a formula for it."""
    shapes, loc, scale, valid = _parameters(self, args, keywords)
    if not np.all(valid):
        unsupported("a moment for parameters that are not valid")
    options = {"moments": "mv"[order - 1]} if known(_takes_moments, self) else {}
    standard = self._stats(*shapes, **options)[order - 1]
    if standard is None:
        unsupported("a moment that has to be integrated")
    value = standard * scale + loc if order == 1 else standard * scale * scale
    return (value + np.zeros(np.shape(valid + loc)))[()]


def _takes_moments(distribution: Any) -> bool:
    return bool(distribution._stats_has_moments)


@defines(CONTINUOUS.mean)
def mean(self: Any, *args: Array, **keywords: Array) -> Array:
    return _moment(self, 1, args, keywords)


@defines(CONTINUOUS.var)
def variance(self: Any, *args: Array, **keywords: Array) -> Array:
    return _moment(self, 2, args, keywords)


@defines(CONTINUOUS.std)
def deviation(self: Any, *args: Array, **keywords: Array) -> Array:
    return np.sqrt(_moment(self, 2, args, keywords))


_FROZEN = type(stats.norm()), type(stats.bernoulli(0.5))


def _is_scipys(cls: type) -> bool:
    """Tell whether a class of distributions is SciPy's own.

    SciPy freezes a new instance of the class, which for its own distributions behaves alike.
    """
    return is_followed(cls.__module__)


@defines(CONTINUOUS.freeze)
def freeze(self: Any, *args: Array, **keywords: Array) -> Any:
    if not known(_is_scipys, type(self)):
        unsupported("freezing a distribution that is not SciPy's own")
    parsed(known(parameter_names, self), args, keywords)
    cls = _FROZEN[1] if isinstance(self, DISCRETE) else _FROZEN[0]
    return new_partial(cls, dist=self, args=args, kwds=keywords)
