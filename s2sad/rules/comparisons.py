"""When a comparison ties, and when that makes a gradient doubtful.

These functions take numbers or arrays. The compiler inlines them, and the interpreter calls them.
A *suspect* is a comparison that ties or nearly does, which is cheap to notice and mostly harmless.
It is a *cause* if its two sides part when the differentiated arguments are nudged.
"""

from __future__ import annotations

import cmath
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from s2sad.rules.common import Array
from s2sad.rules.registry import constant
from s2sad.support.frozen import frozen

MARGIN = 1e-3  # the widest tolerance that still counts as a test for one special point
LARGER_NUDGE = 32  # times the smaller one
FAST_MEMORY, SLOW_MEMORY = 0.5, 0.9  # what the two running sums of a trend keep at each step
_HUGE = 1e30  # what infinity counts as, since subtracting two of them would warn


def special_point(threshold: Array) -> Array:
    """Return the nearest of -1, 0 and 1, for which tests such as `cosine > 1 - 1e-9` look."""
    return 1.0 * (threshold.real > 0.5) - 1.0 * (threshold.real < -0.5)


def is_special(threshold: float) -> bool:
    return bool(abs(threshold - special_point(threshold)) <= MARGIN)


def has_margin(threshold: float) -> bool:
    return is_special(threshold) and threshold != special_point(threshold)


def is_near(result: Array, a: Array, b: Array) -> Array:
    """Tell where `a` equals `b`, or lies in the margin that `b` leaves round a special point."""
    point = special_point(b)
    margin = abs(b - point)
    return ((a == b) & (margin < np.inf)) | ((abs(a - point) <= margin) & (margin <= MARGIN))


def nearness(a: float, b: float) -> float:
    """Do what `is_near` does for two real numbers, as one operation with a native form."""
    if a == b:
        return float(abs(b) < math.inf)
    point = 1.0 if b > 0.5 else -1.0 if b < -0.5 else 0.0
    return float(abs(a - point) <= abs(b - point) <= MARGIN)


def special_nearness(a: float, b: float) -> float:
    """Return `nearness` at a special point, and else 0: other ties give a one-sided slope."""
    return nearness(a, b) if is_special(b) else 0.0


constant(nearness, special_nearness)


def is_equal(result: Array, a: Array, b: Array) -> Array:
    return a == b


def _is_true(result: Array, a: Array, b: Array) -> Array:
    return result


def _is_false(result: Array, a: Array, b: Array) -> Array:
    return np.logical_not(result)


@frozen()
class Test:
    """How a function compares. `ties(result, a, b)` marks the suspects; with one side, `b` is 0.

    `leaning` is the sign of `a - b` that has the same outcome as a tie, if there is one.
    """

    ties: Callable[[Array, Array, Array], Array]
    sides: int
    leaning: int = 0

    @property
    def is_operator(self) -> bool:
        return self.ties is is_near


_TOLERANT = np.isclose, np.allclose, np.array_equal, np.array_equiv, math.isclose, cmath.isclose
_SEEK_ZEROS = (
    *(bool, operator.truth, operator.not_, np.logical_not, np.where, np.all, np.ndarray.all),
    *(np.nonzero, np.ndarray.nonzero, np.flatnonzero, np.argwhere, np.count_nonzero),
)
TESTS: dict[Any, Test] = {
    **dict.fromkeys((operator.eq, operator.ne, np.equal, np.not_equal), Test(is_near, 2)),
    **dict.fromkeys((operator.lt, operator.ge, np.less, np.greater_equal), Test(is_near, 2, 1)),
    **dict.fromkeys((operator.gt, operator.le, np.greater, np.less_equal), Test(is_near, 2, -1)),
    **dict.fromkeys(_TOLERANT, Test(_is_true, 2)),
    **dict.fromkeys(_SEEK_ZEROS, Test(is_equal, 1)),
    **dict.fromkeys((np.any, np.ndarray.any), Test(_is_false, 1)),
}


def how_many(marks: Array) -> float:
    return float(np.sum(marks)) if np.ndim(marks) else float(marks)


def trend(fast: float, slow: float, a: Array, b: Array) -> tuple[float, float]:
    """Add the gap between two sides to a running sum that forgets fast, and one that is slow."""
    if np.ndim(a) or np.ndim(b):
        gap = float(np.sum(abs(_bounded(a) - _bounded(b))))
    else:
        gap = abs(float(a) - float(b))
    gap += 1e-300  # keeps the sums from decaying into subnormal numbers, which are slow
    return gap + FAST_MEMORY * fast, gap + SLOW_MEMORY * slow


def _bounded(x: Array) -> Array:
    return np.minimum(np.maximum(x, -_HUGE), _HUGE)


def is_closing_in(fast: float, slow: float) -> bool:
    """Tell whether the gap has shrunk geometrically for a dozen steps, as in a bisection.

    A signal that crosses its threshold, however finely it is sampled, stays above 0.02.
    """
    return fast < 0.005 * slow


def causes(ties: Array, sides: Any, leaning: int, step: float, fast: float, slow: float) -> float:
    """Count the suspects whose sides part.

    `sides` are `a` and `b` as they were, and after nudges of `step` and of `LARGER_NUDGE` steps.
    """
    a, b, a_1, b_1, a_2, b_2 = sides
    gap = a - b
    small, large = abs(a_1 - b_1 - gap), abs(a_2 - b_2 - gap)
    # The last correction of an iteration that has converged moves far less than earlier ones were.
    matters = (small > 1e-5 * step * slow) | (large > 10 * LARGER_NUDGE * small)
    offset = np.minimum(abs(gap), abs(a - special_point(b)))
    parts = _is_motion(small, large, step) & matters & (small > 1e3 * offset)
    if leaning and np.ndim(gap):  # a mask that holds on this side is a kink, as in `maximum`
        parts = parts & np.logical_not((gap == 0) & (leaning * np.real(a_1 - b_1) > 0))
    is_lost = np.isnan(small) & np.isfinite(gap)  # the nudge has left the domain
    if np.ndim(ties) == np.ndim(gap):
        count = how_many(ties & (parts | is_lost))
    else:  # the test sums up whole arrays, or their rows
        count = how_many(np.any(ties) & np.any(parts | is_lost))
    if is_closing_in(fast, slow):
        moved, further = float(np.sum(small)), float(np.sum(large))
        count += how_many(_is_motion(moved, further, step) & (fast < 1e-3 * moved / step))
    return count


def _is_motion(small: Array, large: Array, step: float) -> Array:
    """Tell a real change from rounding errors, which are tiny and do not grow with the nudge."""
    return (small > step) | (large > 0.5 * LARGER_NUDGE * small)
