"""The functions of `statistics` that compute with exact fractions, defined with floats."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable
from typing import Any

from s2sad.rules.registry import composite, example

DATA = [1.5, 0.25, 3.0, 2.0]


def _at_least(count: int, data: Iterable[Any], name: str) -> list[Any]:
    values = list(data)
    if len(values) < count:
        raise statistics.StatisticsError(f"{name} requires at least {count} data points")
    return values


@composite(statistics.mean, examples=[(DATA,)])
def mean(data: Iterable[Any]) -> Any:
    values = _at_least(1, data, "mean")
    return sum(values) / len(values)


def _squared_deviations(values: list[Any], centre: Any) -> Any:
    centre = sum(values) / len(values) if centre is None else centre
    return sum([(x - centre) ** 2 for x in values])


@composite(statistics.variance, examples=[(DATA,), (DATA, 1.25)])
def variance(data: Iterable[Any], xbar: Any = None) -> Any:
    values = _at_least(2, data, "variance")
    return _squared_deviations(values, xbar) / (len(values) - 1)


@composite(statistics.pvariance, examples=[(DATA,), example(DATA, mu=1.25)])
def pvariance(data: Iterable[Any], mu: Any = None) -> Any:
    values = _at_least(1, data, "pvariance")
    return _squared_deviations(values, mu) / len(values)


@composite(statistics.stdev, examples=[(DATA,)])
def stdev(data: Iterable[Any], xbar: Any = None) -> Any:
    return math.sqrt(variance(data, xbar))


@composite(statistics.pstdev, examples=[(DATA,)])
def pstdev(data: Iterable[Any], mu: Any = None) -> Any:
    return math.sqrt(pvariance(data, mu))


@composite(statistics.harmonic_mean, examples=[(DATA,), (DATA, DATA[::-1])])
def harmonic_mean(data: Iterable[Any], weights: Iterable[Any] | None = None) -> Any:
    values = _at_least(1, data, "harmonic_mean")
    factors = [1] * len(values) if weights is None else list(weights)
    if len(factors) != len(values) or min(values + factors) < 0:
        raise statistics.StatisticsError("harmonic mean needs one weight each, and no negatives")
    pairs = [(w, x) for w, x in zip(factors, values) if w or x]
    least = min(range(len(pairs)), key=lambda k: pairs[k][1])
    (weight, x), others = pairs[least], pairs[:least] + pairs[least + 1 :]
    if any(other == 0 for _, other in others):
        return 0
    return sum(factors) * x / (weight + x * sum([w / other for w, other in others]))
