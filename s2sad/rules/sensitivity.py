"""Lets the rule of an integrator measure derivatives as it runs, to control their error too.

The interpreter gives these functions their meaning. In a plain call nothing varies.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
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


class Model(ABC):
    """A user's function of a point, compiled along with its derivatives in some *directions*.

    Reverse mode has a direction for each variable, and forward mode only its own. The variables are
    the differentiated numbers that the function reads, and those in the solver's start.
    """

    starts: Array  # the tangent of the start, in each direction
    sizes: Array  # of the variable that each direction moves, or 1
    memory: int | None  # the budget in bytes

    @abstractmethod
    def run(self, algorithm: Callable[..., Any], *args: Any) -> Sequence[Any]:
        """Call `algorithm(push, ties, *args)` as one kernel. It returns numbers and arrays.

        `push(*point, d_last, k)` gives the function's value and its tangent, as the variables move
        in direction `k` and the point's last part by `d_last`. With `k` one past the last
        direction, the variables stay still. `ties(*point)` counts the comparisons that tie there.
        """


def compiled_variation(
    derive: Callable[[Model], Array], function: Any, point: tuple[Any, ...], start: Array
) -> Array:
    """Return zeros that have the first derivatives of a solver's result; or None, if it cannot.

    `derive` returns the result's tangent in each direction, or raises `CannotCompile`. `function`
    gives a vector at points like `point`. It is not called, so it has no effects.
    """
    return None


_MEASURES = not_static("a rule measures its own derivatives")
constant(gauge_of, following, varies, compiled_variation, probe=_MEASURES)
