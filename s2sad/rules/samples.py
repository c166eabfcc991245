"""Descriptions of the random arguments at which rules are tested. The tests draw them.

A rule is also tested with complex numbers in their place, if its function takes those.
"""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

# The objects besides numbers that rules take or give, and how to make one to find a type with.
SCRATCH: dict[type, Callable[[], object]] = {
    np.random.Generator: np.random.default_rng,
    np.random.RandomState: np.random.RandomState,
    random.Random: random.Random,
    str: str,
}


class Sample(NamedTuple):
    """Numbers from an interval, then passed through `finish`. An empty shape gives a float."""

    shape: tuple[int, ...]
    low: float = -2.0
    high: float = 2.0
    finish: Callable[[Any], Any] | None = None
    may_be_complex: bool = True


def signed(*shape: int) -> Sample:
    return Sample(shape)


def positive(*shape: int) -> Sample:
    return Sample(shape, 0.5, 2.0)


def fraction(*shape: int) -> Sample:
    return Sample(shape, 0.1, 0.9)


def real(sample: Sample) -> Sample:
    return sample._replace(may_be_complex=False)


def increasing(length: int) -> Sample:
    return Sample((length,), 0.5, 1.5, np.cumsum, may_be_complex=False)


def masked(mask: Any, fill: float = 0.0) -> Sample:
    """Numbers where the mask is true, and `fill` elsewhere."""
    return Sample(np.shape(mask), finish=lambda a: np.where(mask, a, fill))


def well_conditioned(*shape: int) -> Sample:
    return Sample(shape, -1.0, 1.0, lambda a: a + 4 * np.eye(shape[-2], shape[-1]))


def positive_definite(*shape: int) -> Sample:
    return Sample(shape, -1.0, 1.0, lambda a: a @ a.conj().mT + np.eye(shape[-1]))


MASK = np.array([[True, False, True, True], [True, True, False, True], [False, True, True, True]])
