"""Lets the rule of an integrator measure derivatives as it runs, to control their error too.

The interpreter gives these functions their meaning. In a plain call nothing varies.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from s2sad.rules.common import Array, not_static
from s2sad.rules.registry import constant

T = TypeVar("T")


class Gauge:
    """Measures derivatives by each *variable*: a differentiated number that a function can read.

    Forward mode has one, its direction. A second derivative, if one is taken, counts as the last.
    """

    def mark(self) -> int:
        """Return the present point of the call."""
        return 0

    def sizes(self, value: Array, weights: Array, mark: int, draw: int = 0) -> Array:
        """Estimate for each variable the norm of `weights` times the derivative of `value`.

        What was computed before the mark is held still. The estimate is a projection on random
        signs, which `draw` selects, so it is sure only for one number.
        """
        return np.zeros(0)

    def upstream(self) -> Gauge:
        """Return a gauge whose variables are those of the whole call, which it sweeps each time."""
        return self

    def followed_size(self, value: Array, weights: Array) -> float:
        """Within `following`, return that norm for the derivative in the direction it follows."""
        return 0.0


def gauge_of(*readers: Any) -> Gauge:
    """Return a gauge whose variables are all that these functions and values can reach."""
    return Gauge()


def following(gauge: Gauge, scales: Array, function: Callable[[], T]) -> T:
    """Make a call, and carry through it a direction that moves each variable by 1 / its scale."""
    return function()


def varies(value: Any) -> bool:
    return False


constant(gauge_of, following, varies, probe=not_static("a rule measures its own derivatives"))
