"""Random draws. Each happens once; its location and scale are differentiated along the path.

Any other parameter of a distribution has no such path, so a differentiated one is refused.
"""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from numpy.random import Generator, RandomState, mtrand  # its names stay if np.random is patched

from s2sad.rules.common import (
    Array,
    Option,
    as_array,
    as_operand,
    as_tuple,
    cast,
    returning,
    tiny,
    unsupported,
)
from s2sad.rules.numpy.joining import numbered
from s2sad.rules.registry import Example, Function, composite, constant, example
from s2sad.rules.samples import positive, positive_definite, real, signed

GENERATOR, STATE = np.random.default_rng(0), RandomState(0)  # for probes and examples only
LOCATION, SCALE = real(signed(3)), real(positive())


def _trial(rng: Any, name: str, *args: Any, **keywords: Any) -> Any:
    """Draw from a private generator, with bounds and a population that are sure to be valid."""
    if name in ("integers", "randint"):
        limits = [*args[:2], keywords.pop("low", None), keywords.pop("high", None)]
        shapes = [np.shape(tiny(limit)) for limit in limits if limit is not None]
        args = (0, np.ones(np.broadcast_shapes(*shapes), int)[()], *args[2:])
    if name in ("ranf", "sample"):
        name = "random"
    if name == "choice":
        size = keywords.get("size")
        return rng.choice(1, None if size is None else (1,) * len(as_tuple(size)))
    return getattr(rng, name)(*args, **keywords)


def _private(rng: Any) -> Any:
    return GENERATOR if rng is Generator or isinstance(rng, Generator) else STATE


def draw(rng: Any, name: str, /, *args: Any, **keywords: Any) -> Any:
    """Call a method as a constant, whatever its rule. None stands for NumPy's global generator."""
    return getattr(rng or mtrand, name)(*args, **keywords)


constant(
    draw,
    effect=True,
    fixed=True,
    probe=lambda rng, name, *args, **keywords: _trial(_private(rng), name, *args, **keywords),
)


def _register_constant(name: str) -> None:
    def probe_for(owner: Any, skipped: int) -> Function:
        return lambda *args, **keywords: _trial(_private(owner), name, *args[skipped:], **keywords)

    for owner, skipped in (Generator, 1), (RandomState, 1), (mtrand, 0):
        if hasattr(owner, name):
            constant(getattr(owner, name), effect=True, fixed=True, probe=probe_for(owner, skipped))


WITHOUT_PATH = """random random_sample ranf sample rand randn integers randint standard_normal
    standard_cauchy standard_exponential standard_gamma standard_t beta binomial chisquare dirichlet
    f geometric hypergeometric logseries multinomial multivariate_hypergeometric negative_binomial
    noncentral_chisquare noncentral_f pareto poisson power triangular vonmises wald weibull zipf"""
for method in WITHOUT_PATH.split():
    _register_constant(method)
constant(mtrand.seed, RandomState.seed, effect=True, fixed=True, probe=returning(None))
constant(np.random.default_rng, effect=True, fixed=True, probe=returning(GENERATOR))
constant(RandomState, effect=True, fixed=True, probe=returning(STATE))


def distribution(*examples: Example) -> Function:
    """Register a definition, which takes the generator first, for each owner of its name."""

    def decorate(definition: Function) -> Function:
        def of_global_generator(*args: Any, **keywords: Any) -> Any:
            return definition(None, *args, **keywords)

        name = definition.__name__
        for rng in GENERATOR, STATE:
            if hasattr(rng, name):
                bound = [example(rng, *each.args, **each.keywords) for each in examples]
                composite(getattr(type(rng), name), examples=bound)(definition)
        if hasattr(mtrand, name):
            composite(getattr(mtrand, name), examples=examples)(of_global_generator)
        return definition

    return decorate


def _scaled(rng: Any, name: str, loc: Array, scale: Array, size: Option, *shapes: Array) -> Any:
    loc, scale = cast(as_operand(loc), float), cast(as_operand(scale), float)
    if np.any(scale < 0) if np.ndim(scale) else scale < 0:
        raise ValueError("scale < 0")
    has_arrays = max([np.ndim(p) for p in (loc, scale, *shapes)]) > 0
    is_checked = has_arrays and size is not None
    if has_arrays and size is None:
        size = np.broadcast_shapes(*[np.shape(p) for p in (loc, scale, *shapes)])
    noise = draw(rng, name, *shapes, size=size)
    value = loc + scale * noise
    if is_checked and np.shape(value) != np.shape(noise):
        raise ValueError("Output size is not compatible with broadcast dimensions of inputs.")
    return float(value) if size is None else value


LOCATED = example(LOCATION, SCALE), example(0.5, SCALE), example(LOCATION, SCALE, (2, 3))


@distribution(*LOCATED)
def normal(rng: Any, /, loc: Array = 0.0, scale: Array = 1.0, size: Option = None) -> Any:
    return _scaled(rng, "standard_normal", loc, scale, size)


@distribution(*LOCATED)
def laplace(rng: Any, /, loc: Array = 0.0, scale: Array = 1.0, size: Option = None) -> Any:
    return _scaled(rng, "laplace", loc, scale, size)


@distribution(*LOCATED)
def logistic(rng: Any, /, loc: Array = 0.0, scale: Array = 1.0, size: Option = None) -> Any:
    return _scaled(rng, "logistic", loc, scale, size)


@distribution(*LOCATED)
def gumbel(rng: Any, /, loc: Array = 0.0, scale: Array = 1.0, size: Option = None) -> Any:
    return _scaled(rng, "gumbel", loc, scale, size)


@distribution(*LOCATED)
def lognormal(rng: Any, /, mean: Array = 0.0, sigma: Array = 1.0, size: Option = None) -> Any:
    value = np.exp(normal(rng, mean, sigma, size))
    return value if np.ndim(value) else float(value)


@distribution(example(LOCATION, 3.0), example(-1, SCALE, 2))
def uniform(rng: Any, /, low: Array = 0.0, high: Array = 1.0, size: Option = None) -> Any:
    low = cast(as_operand(low), float)
    width = cast(as_operand(high), float) - low
    if isinstance(rng, Generator):
        return _scaled(rng, "random", low, width, size)
    value = low + np.sign(width) * _scaled(rng, "random", 0.0, abs(width), size)  # either order
    return value if np.ndim(value) else float(value)


@distribution(example(SCALE), example(SCALE, 3))
def exponential(rng: Any, /, scale: Array = 1.0, size: Option = None) -> Any:
    return _scaled(rng, "standard_exponential", 0.0, scale, size)


@distribution(example(SCALE, 3))
def rayleigh(rng: Any, /, scale: Array = 1.0, size: Option = None) -> Any:
    return _scaled(rng, "rayleigh", 0.0, scale, size)


@distribution(example([2, 3], SCALE))
def gamma(rng: Any, /, shape: Array, scale: Array = 1.0, size: Option = None) -> Any:
    return _scaled(rng, "standard_gamma", 0.0, scale, size, shape)


@distribution(example(LOCATION, real(positive_definite(3, 3)), 2, "ignore"))
def multivariate_normal(
    rng: Any,
    /,
    mean: Array,
    cov: Array,
    size: Option = None,
    check_valid: str = "warn",
    tol: float = 1e-8,
    *,
    method: str = "svd",
) -> Array:
    mean, cov = as_array(mean), cast(as_array(cov), float)
    noise = draw(
        rng, "standard_normal", size=(*(() if size is None else as_tuple(size)), len(mean))
    )
    if method == "cholesky":
        return mean + noise @ np.transpose(np.linalg.cholesky(cov))
    if method == "eigh":
        s, u = np.linalg.eigh(cov)
        valid = not np.any(s < -tol)
    else:
        u, s, vh = np.linalg.svd(cov)
        valid = np.allclose(np.transpose(vh) * s @ vh, cov, rtol=tol, atol=tol)
        u = u if isinstance(rng, Generator) else np.transpose(vh)
    if check_valid != "ignore" and not valid:
        if check_valid == "raise":
            raise ValueError("covariance is not symmetric positive-semidefinite.")
        warnings.warn("covariance is not symmetric positive-semidefinite.", RuntimeWarning, 2)
    return mean + noise @ np.transpose(u * np.sqrt(np.abs(s)))


@distribution(example(LOCATION, 5), example(LOCATION), example(4, 2, False, [0.1, 0.2, 0.3, 0.4]))
def choice(
    rng: Any, /, a: Any, size: Option = None, replace: bool = True, p: Array = None, **options: Any
) -> Any:
    axis = options.pop("axis", 0)
    count = a if np.ndim(a) == 0 else np.shape(a)[axis]
    chosen = draw(rng, "choice", count, size=size, replace=replace, p=p, **options)
    return chosen if np.ndim(a) == 0 else np.take(a, chosen, axis)


@distribution(example(signed(4, 2)), example(5))
def permutation(rng: Any, /, x: Any, axis: int = 0) -> Array:
    if np.ndim(x) == 0:
        return draw(rng, "permutation", x)
    return np.take(x, draw(rng, "permutation", np.shape(x)[axis]), axis)


@distribution(example(signed(4, 2)), example([0.5, 1.5, 2.5]))
def shuffle(rng: Any, /, x: Any, axis: int = 0) -> None:
    if isinstance(x, np.ndarray):
        x[...] = permutation(rng, x, axis)
    elif isinstance(x, list):
        x[:] = [x[k] for k in draw(rng, "permutation", len(x))]
    else:
        unsupported("a shuffle of something that is neither an array nor a list")


@distribution(example(signed(4, 3), axis=1))
def permuted(rng: Any, /, x: Array, *, axis: Option = None) -> Array:
    return np.take(x, draw(rng, "permuted", numbered(x), axis=axis))
