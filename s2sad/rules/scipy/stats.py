"""`scipy.stats`: densities, distribution functions, and statistics of samples."""

from __future__ import annotations

import math
import re
from typing import Any, NoReturn

import numpy as np
from scipy import special, stats

from s2sad.rules.common import (
    Array,
    Axes,
    Option,
    as_array,
    as_operand,
    cast,
    held,
    unsupported,
)
from s2sad.rules.registry import Example, composite, example
from s2sad.rules.samples import Sample, fraction, positive, positive_definite, real, signed
from s2sad.rules.scipy.distributions import BY_NAME, LOG_ROOT_2_PI, Positive

SHAPE = real(positive())
SHAPES: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("gamma", "chi2", "weibull_min", "lognorm", "poisson"), (SHAPE,)),
    "t": (4,),
    "beta": (2, 3),
    "binom": (3, real(fraction())),
    "nbinom": (3, real(fraction())),
    "bernoulli": (real(fraction()),),
}


_FORMS = {
    type(getattr(stats, name)): (form, tuple(re.findall(r"\w+", getattr(stats, name).shapes or "")))
    for name, form in BY_NAME.items()
}


def _examples(kind: Any, at: Any, **keywords: Any) -> list[Example]:
    each = [getattr(stats, name) for name in BY_NAME]
    return [
        example(d, at, *SHAPES.get(d.name, ()), **keywords) for d in each if isinstance(d, kind)
    ]


def _parameters(self: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...]:
    """Return the standard form, the shapes, the location, the scale, and where all are valid."""
    if type(self) not in _FORMS:
        unsupported("this distribution of scipy.stats")
    form, shapes = _FORMS[type(self)]
    names = [*shapes, "loc", "scale"]
    if len(args) > len(names) or any(name not in names[len(args) :] for name in keywords):
        raise TypeError("unexpected or repeated parameters of a distribution")
    given = {"loc": 0, "scale": 1, **dict(zip(names, args)), **keywords}
    *values, loc, scale = [as_operand(given[name]) for name in names]
    return form, values, loc, scale, (scale > 0) & form.allows(*values)


def _checked(value: Array, valid: Array) -> Array:
    result = np.where(valid, value, np.nan)
    return result if result.ndim else result[()]


# What each function gives below the support, and above it.
_OUTSIDE = {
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

    @composite(
        getattr(stats.rv_continuous, name),
        examples=_examples(stats.rv_continuous, real(signed(6)), loc=-0.3, scale=SHAPE),
    )
    def continuous(self: Any, x: Array, *args: Array, **keywords: Array) -> Array:
        form, shapes, loc, scale, valid = _parameters(self, args, keywords)
        value = evaluate(form, cast((as_operand(x) - loc) / scale, float), shapes)
        if name.endswith("pdf"):
            value = value / scale if name == "pdf" else value - np.log(scale)
        return _checked(value, valid)

    @composite(
        getattr(stats.rv_discrete, name.replace("pdf", "pmf")),
        examples=_examples(stats.rv_discrete, np.arange(-1, 5)),
    )
    def discrete(self: Any, k: Array, *args: Array, **keywords: Array) -> Array:
        form, shapes, loc, _, valid = _parameters(self, args, keywords)
        z = cast(as_operand(k) - loc, float)
        value = evaluate(form, np.floor(z), shapes)
        if name.endswith("pdf"):
            value = np.where(np.floor(z) < z, below, value)
        return _checked(value, valid)


def _register_quantile(name: str) -> None:
    @composite(
        getattr(stats.rv_continuous, name),
        examples=_examples(stats.rv_continuous, real(fraction(3)), loc=-0.3, scale=SHAPE),
    )
    def quantile(self: Any, q: Array, *args: Array, **keywords: Array) -> Array:
        form, shapes, loc, scale, valid = _parameters(self, args, keywords)
        q = cast(as_array(q), float)
        inner = (q > 0) & (q < 1)
        z = getattr(form, name)(np.where(inner, q, 0.5), *shapes)
        z = np.where(inner, z, np.where((q == 0) == (name == "ppf"), form.low, form.high))
        return _checked(loc + scale * z, valid & (q >= 0) & (q <= 1))


for function, limits in _OUTSIDE.items():
    _register_function(function, *limits)
_register_quantile("ppf")
_register_quantile("isf")


@composite(stats.rv_continuous.freeze, examples=[(stats.norm, 0.5, SHAPE)])
def freeze(self: Any, *args: Array, **keywords: Array) -> Any:
    frozen = held(self.freeze, *args, **keywords)
    frozen.args, frozen.kwds = args, keywords  # its methods hand these to the functions above
    return frozen


class MultivariateNormal:
    """Stands in for SciPy's frozen distribution, whose hidden factors would count as constants."""

    def __init__(self, mean: Array, cov: Array, allow_singular: bool) -> None:
        if allow_singular or isinstance(cov, stats.Covariance):
            unsupported("a multivariate normal with a singular or factored covariance")
        cov = cast(as_array(1 if cov is None else cov), float)
        n = np.size(mean) if mean is not None else len(cov) if cov.ndim == 2 else 1
        self.mean = np.zeros(n) if mean is None else np.atleast_1d(np.asarray(mean, float))
        self.cov, self.dim = cov if cov.ndim == 2 else cov * np.eye(n), n

    def logpdf(self, x: Array) -> Array:
        x, low = as_array(x), np.linalg.cholesky(self.cov)
        x = x[..., None] if x.ndim == 0 or (x.ndim == 1 and self.dim == 1) else x
        centred = x - self.mean
        white = np.linalg.solve(low, np.transpose(np.reshape(centred, (-1, self.dim))))
        scale = np.sum(np.log(np.diagonal(low))) + self.dim * LOG_ROOT_2_PI
        logs = -0.5 * np.sum(white**2, axis=0) - scale
        if x.ndim <= 2:
            return logs[0] if x.ndim == 1 or len(logs) == 1 else logs
        return np.squeeze(np.reshape(logs, centred.shape[:-1]))[()]

    def pdf(self, x: Array) -> Array:
        return np.exp(self.logpdf(x))

    def entropy(self) -> Array:
        return 0.5 * self.dim - self.logpdf(self.mean)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        unsupported(f"{name} of a multivariate normal")


NORMALS = type(stats.multivariate_normal)
MEAN, COVARIANCE = real(signed(3)), real(positive_definite(3, 3))
POINTS = [
    (stats.multivariate_normal, real(signed(4, 3)), MEAN, COVARIANCE),
    (stats.multivariate_normal, MEAN, MEAN, SHAPE),
    (stats.multivariate_normal, MEAN),
]


@composite(NORMALS.__call__, examples=[(stats.multivariate_normal, MEAN, COVARIANCE)])
def frozen_normal(
    self: Any, mean: Array = None, cov: Array = 1, allow_singular: bool = False
) -> Any:
    return MultivariateNormal(mean, cov, allow_singular)


@composite(NORMALS.logpdf, examples=POINTS)
def normal_logpdf(self: Any, x: Array, *args: Any, **keywords: Any) -> Array:
    return frozen_normal(self, *args, **keywords).logpdf(x)


@composite(NORMALS.pdf, examples=POINTS)
def normal_pdf(self: Any, x: Array, *args: Any, **keywords: Any) -> Array:
    return frozen_normal(self, *args, **keywords).pdf(x)


SIMPLEX = [(stats.dirichlet, Sample((2,), 0.1, 0.4, may_be_complex=False), real(positive(3)))]


@composite(type(stats.dirichlet).logpdf, examples=SIMPLEX)
def dirichlet_logpdf(self: Any, x: Array, alpha: Array) -> Array:
    held(self.logpdf, x, alpha)  # raises off the simplex
    x, alpha = as_array(x), as_array(alpha)
    if len(x) < len(alpha):
        x = np.concatenate((x, 1 - np.sum(x, axis=0, keepdims=True)))
    scale = np.sum(special.gammaln(alpha)) - special.gammaln(np.sum(alpha))
    logs = np.sum(special.xlogy(alpha - 1, np.transpose(x)), axis=-1) - scale
    return logs if x.ndim == 1 else np.squeeze(np.transpose(logs))[()]


@composite(type(stats.dirichlet).pdf, examples=SIMPLEX)
def dirichlet_pdf(self: Any, x: Array, alpha: Array) -> Array:
    return np.exp(dirichlet_logpdf(self, x, alpha))


DATA = real(positive(2, 6))


@composite(stats.entropy, examples=[(DATA,), (DATA, DATA, 2, 1)])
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


@composite(stats.zscore, examples=[(DATA, 1, 1), (DATA, None)])
def zscore(a: Array, axis: Axes = 0, ddof: int = 0) -> Array:
    return _centred(a, axis) / np.std(a, axis, ddof=ddof, keepdims=True)


@composite(stats.sem, examples=[(DATA, 1)])
def sem(a: Array, axis: Axes = 0, ddof: int = 1) -> Array:
    return np.std(a, axis, ddof=ddof) / math.sqrt(_count(a, axis))


@composite(stats.skew, examples=[(DATA, 1), (DATA, None, False)])
def skew(a: Array, axis: Axes = 0, bias: bool = True) -> Array:
    d, n = _centred(a, axis), _count(a, axis)
    g = np.mean(d**3, axis) / np.mean(d**2, axis) ** 1.5
    return g if bias or n <= 2 else g * math.sqrt(n * (n - 1)) / (n - 2)


@composite(stats.kurtosis, examples=[(DATA, 1), (DATA, None, False, False)])
def kurtosis(a: Array, axis: Axes = 0, fisher: bool = True, bias: bool = True) -> Array:
    d, n = _centred(a, axis), _count(a, axis)
    g = np.mean(d**4, axis) / np.mean(d**2, axis) ** 2 - 3
    if not bias and n > 3:
        g = ((n + 1) * g + 6) * (n - 1) / ((n - 2) * (n - 3))
    return g if fisher else g + 3


@composite(stats.gmean, examples=[(DATA,), example(DATA, 1, weights=DATA)])
def gmean(a: Array, axis: Axes = 0, *, weights: Array = None) -> Array:
    return np.exp(np.average(np.log(as_array(a)), axis, weights))
