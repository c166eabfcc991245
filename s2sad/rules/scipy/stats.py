"""`scipy.stats`: distributions of one variable. Those without a standard form here follow SciPy's
source.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats

from s2sad.rules.common import (
    Array,
    as_array,
    as_operand,
    cast,
    held,
    source_of,
)
from s2sad.rules.registry import Example, composite, example
from s2sad.rules.samples import fraction, positive, real, signed
from s2sad.rules.scipy.distributions import BY_NAME, Positive

SHAPE = real(positive())
SHAPES: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("gamma", "chi2", "weibull_min", "lognorm", "poisson"), (SHAPE,)),
    "t": (4,),
    "beta": (2, 3),
    "binom": (3, real(fraction())),
    "nbinom": (3, real(fraction())),
    "bernoulli": (real(fraction()),),
}


_DEFAULTS = {"loc": 0, "scale": 1, "size": None, "moments": "mv"}


def shape_names(distribution: Any) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+", distribution.shapes or ""))


def parameter_names(distribution: Any) -> tuple[str, ...]:
    is_scaled = isinstance(distribution, stats.rv_continuous)
    return *shape_names(distribution), *(("loc", "scale") if is_scaled else ("loc",))


_FORMS = {
    type(getattr(stats, name)): (form, shape_names(getattr(stats, name)))
    for name, form in BY_NAME.items()
}


def has_form(distribution: Any) -> bool:
    return type(distribution) in _FORMS


def _examples(kind: Any, at: Any, **keywords: Any) -> list[Example]:
    each = [getattr(stats, name) for name in BY_NAME]
    return [
        example(d, at, *SHAPES.get(d.name, ()), **keywords) for d in each if isinstance(d, kind)
    ]


def parsed(names: Sequence[str], args: Any, keywords: dict[str, Any]) -> list[Any]:
    if len(args) > len(names) or any(name not in names[len(args) :] for name in keywords):
        raise TypeError("unexpected or repeated parameters of a distribution")
    given = {**_DEFAULTS, **dict(zip(names, args)), **keywords}
    if any(name not in given for name in names):
        raise TypeError("a shape parameter of a distribution is missing")
    return [given[name] for name in names]


def _parameters(self: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...]:
    """Return the standard form, the shapes, the location, the scale, and where all are valid."""
    form, shapes = _FORMS[type(self)]
    *values, loc, scale = [as_operand(x) for x in parsed([*shapes, "loc", "scale"], args, keywords)]
    return form, values, loc, scale, (scale > 0) & form.allows(*values)


class FollowedDistribution:
    """A distribution, with source for the methods that SciPy generates to parse its arguments."""

    def __init__(self, distribution: Any) -> None:
        self._distribution = distribution

    def __getattr__(self, name: str) -> Any:
        return getattr(self._distribution, name)

    def _parse(self, args: Any, keywords: dict[str, Any], *last: str) -> tuple[Any, ...]:
        count = len(shape_names(self._distribution))
        given = parsed([*parameter_names(self._distribution), *last], args, keywords)
        if not isinstance(self._distribution, stats.rv_continuous):
            given.insert(count + 1, 1)  # a discrete one has no scale
        return tuple(given[:count]), *given[count:]

    def _parse_args(self, *args: Any, **keywords: Any) -> Any:
        return self._parse(args, keywords)

    def _parse_args_stats(self, *args: Any, **keywords: Any) -> Any:
        return self._parse(args, keywords, "moments")

    def _parse_args_rvs(self, *args: Any, **keywords: Any) -> Any:
        shapes, loc, scale, size = self._parse(args, keywords, "size")
        return self._argcheck_rvs(*shapes, loc, scale, size=size)


def _register_followed(method: Any, *examples: Any) -> None:
    source = source_of(method)

    @composite(method, examples=examples)
    def definition(self: Any, *args: Any, **keywords: Any) -> Any:
        return source(FollowedDistribution(self), *args, **keywords)


_register_followed(stats.rv_continuous.stats, (stats.gamma, SHAPE, 0, SHAPE, "mvs"))
_register_followed(stats.rv_continuous.entropy, (stats.norm, 0, SHAPE))
_register_followed(stats.rv_continuous.support, (stats.uniform, 0, SHAPE))
_register_followed(stats.rv_continuous.moment, (stats.norm, 2, SHAPE, SHAPE))
_register_followed(stats.rv_continuous.rvs, example(stats.norm, SHAPE, SHAPE, 3, random_state=0))


def _checked(value: Array, valid: Array) -> Array:
    result = np.where(valid, value, np.nan)
    return result if result.ndim else result[()]


# What each function gives below the support, and above it.
OUTSIDE = {
    "pdf": (0.0, 0.0),
    "logpdf": (-math.inf, -math.inf),
    "cdf": (0.0, 1.0),
    "sf": (1.0, 0.0),
    "logcdf": (-math.inf, 0.0),
    "logsf": (0.0, -math.inf),
}


def _register_function(name: str, below: float, above: float) -> None:
    def evaluate(form: Any, z: Array, shapes: list[Array]) -> Array:
        if not isinstance(form, Positive):
            return getattr(form, name)(z, *shapes)
        under, over = z < form.low, z > form.high
        value = getattr(form, name)(np.where(under | over, form.within, z), *shapes)
        return np.where(under, below, np.where(over, above, value))

    methods = (
        getattr(stats.rv_continuous, name),
        getattr(stats.rv_discrete, name.replace("pdf", "pmf")),
    )
    sources = [source_of(method) for method in methods]

    @composite(
        methods[0],
        examples=_examples(stats.rv_continuous, real(signed(6)), loc=-0.3, scale=SHAPE),
    )
    def continuous(self: Any, x: Array, *args: Array, **keywords: Array) -> Array:
        if not has_form(self):
            return sources[0](FollowedDistribution(self), x, *args, **keywords)
        form, shapes, loc, scale, valid = _parameters(self, args, keywords)
        value = evaluate(form, cast((as_operand(x) - loc) / scale, float), shapes)
        if name.endswith("pdf"):
            value = value / scale if name == "pdf" else value - np.log(scale)
        return _checked(value, valid)

    @composite(
        methods[1],
        examples=_examples(stats.rv_discrete, np.arange(-1, 5)),
    )
    def discrete(self: Any, k: Array, *args: Array, **keywords: Array) -> Array:
        if not has_form(self):
            return sources[1](FollowedDistribution(self), k, *args, **keywords)
        form, shapes, loc, _, valid = _parameters(self, args, keywords)
        z = cast(as_operand(k) - loc, float)
        value = evaluate(form, np.floor(z), shapes)
        if name.endswith("pdf"):
            value = np.where(np.floor(z) < z, below, value)
        return _checked(value, valid)


def _register_quantile(name: str) -> None:
    source = source_of(getattr(stats.rv_continuous, name))

    @composite(
        getattr(stats.rv_continuous, name),
        examples=_examples(stats.rv_continuous, real(fraction(3)), loc=-0.3, scale=SHAPE),
    )
    def quantile(self: Any, q: Array, *args: Array, **keywords: Array) -> Array:
        if not has_form(self):
            return source(FollowedDistribution(self), q, *args, **keywords)
        form, shapes, loc, scale, valid = _parameters(self, args, keywords)
        q = cast(as_array(q), float)
        end = np.where((q == 0) == (name == "ppf"), form.low, form.high)
        is_finite = ((q > 0) & (q < 1)) | (((q == 0) | (q == 1)) & np.isfinite(end))
        z = np.where(is_finite, getattr(form, name)(np.where(is_finite, q, 0.5), *shapes), end)
        return _checked(loc + scale * z, valid & (q >= 0) & (q <= 1))


for function, limits in OUTSIDE.items():
    _register_function(function, *limits)
_register_quantile("ppf")
_register_quantile("isf")


@composite(stats.rv_continuous.freeze, examples=[(stats.norm, 0.5, SHAPE)])
def freeze(self: Any, *args: Array, **keywords: Array) -> Any:
    frozen = held(self.freeze, *args, **keywords)
    frozen.args, frozen.kwds = args, keywords  # its methods hand these to the functions above
    frozen.a, frozen.b = self._get_support(
        *FollowedDistribution(self)._parse_args(*args, **keywords)[0]
    )
    return frozen
