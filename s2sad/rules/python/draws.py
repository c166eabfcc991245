"""Draws from Python's `random`. Those that pick or reorder items are followed through source."""

from __future__ import annotations

import random
from typing import Any

from s2sad.rules.common import returning
from s2sad.rules.numpy.constants import members
from s2sad.rules.registry import composite, constant

for owner in random, random.Random:
    constant(*members(owner, "random"), effect=True, probe=returning(0.5))
    constant(*members(owner, "randint randrange getrandbits"), effect=True, probe=returning(1))
    constant(*members(owner, "seed"), effect=True, fixed=True, probe=returning(None))


def standard_normal(rng: Any, name: str) -> float:
    """Draw a standard normal number. None stands for the module's own generator."""
    return float(getattr(rng or random, name)(0.0, 1.0))


constant(standard_normal, effect=True, probe=returning(0.5))


def _register_normal(name: str) -> None:
    @composite(getattr(random.Random, name), examples=[(random.Random(0), 0.5, 2.0)])
    def of_generator(rng: Any, mu: float = 0.0, sigma: float = 1.0) -> float:
        return mu + standard_normal(rng, name) * sigma

    @composite(getattr(random, name), examples=[(0.5, 2.0)])
    def of_module(mu: float = 0.0, sigma: float = 1.0) -> float:
        return of_generator(None, mu, sigma)


_register_normal("gauss")
_register_normal("normalvariate")


@composite(random.uniform, examples=[(0.5, 2.0)])
def uniform(a: float, b: float) -> float:
    return a + (b - a) * random.random()
