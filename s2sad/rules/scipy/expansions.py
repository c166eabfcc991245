"""Series and continued fractions that carry a derivative, for slopes that have no closed form.

They are plain loops, so they compile to native code and can be differentiated again.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from s2sad.rules.common import Array, is_integral, refuse

NEGLIGIBLE = 1e-18
MOST_TERMS = 200_000
# A factor that vanishes ends an expansion, but not its derivatives. So none counts for less.
_LEAST_FACTOR = 0.01


class Dual:
    """A number or an array, and its derivative. It must stand to the left of one of NumPy's."""

    def __init__(self, value: Array, slope: Array) -> None:
        self.value, self.slope = value, slope

    def __add__(self, other: Any) -> Dual:
        if isinstance(other, Dual):
            return Dual(self.value + other.value, self.slope + other.slope)
        return Dual(self.value + other, self.slope)

    def __neg__(self) -> Dual:
        return Dual(-self.value, -self.slope)

    def __sub__(self, other: Any) -> Dual:
        return self.__add__(-other)

    def __mul__(self, other: Any) -> Dual:
        if isinstance(other, Dual):
            slope = self.slope * other.value + self.value * other.slope
            return Dual(self.value * other.value, slope)
        return Dual(self.value * other, self.slope * other)

    def __truediv__(self, other: Dual) -> Dual:
        quotient = self.value / other.value
        return Dual(quotient, (self.slope - quotient * other.slope) / other.value)

    def inverse(self) -> Dual:
        inverse = 1 / self.value
        return Dual(inverse, -inverse * self.slope * inverse)


def floating(x: Array) -> Array:
    """Return integers as NumPy's floats, which neither wrap round nor raise at a zero."""
    return np.float64(1) * x if is_integral(x) else x


def unknown_slope() -> None:
    """Refuse a slope. Given as a partial, this is called only if its argument varies."""
    refuse(
        "cannot differentiate this special function by its order or shape",
        "s2sad has no formula for that derivative that is accurate at these arguments.",
        "Hold the argument constant with s2sad.stop_gradient, or give a rule with s2sad.rrule.",
    )


def power_series(ratio: Callable[[int], Dual], least: Array = 0) -> tuple[Dual, Array]:
    """Sum `1 + ratio(0) + ratio(0) * ratio(1) + ...`, to the term numbered `least` or further.

    Also return the size of what was summed, which tells how much of it has cancelled.
    """
    term = ratio(0)
    total, bulk = term + 1, np.abs(term.value) + np.abs(term.slope) + 1
    size, n = np.maximum(np.abs(term.value), _LEAST_FACTOR), 1
    while np.any((size > NEGLIGIBLE * bulk) | (n < least)):
        if n == MOST_TERMS:
            unknown_slope()
        factor = ratio(n)
        term = term * factor
        total, bulk = total + term, bulk + np.abs(term.value) + np.abs(term.slope)
        size, n = size * np.maximum(np.abs(factor.value), _LEAST_FACTOR), n + 1
    return total, bulk


def continued_fraction(first: Dual, terms: Callable[[int], tuple[Dual, Dual]]) -> Dual:
    """Return `1 / (first + a1 / (b1 + a2 / (b2 + ...)))`, where `terms(n)` gives `an` and `bn`.

    Steed's method sums the steps between convergents, so no depth has to be known beforehand.
    """
    ratio = step = total = first.inverse()
    size, n = np.abs(np.sign(total.value)), 1
    while np.any(size > NEGLIGIBLE):
        if n == MOST_TERMS:
            unknown_slope()
        numerator, denominator = terms(n)
        tail = numerator * ratio
        ratio = (denominator + tail).inverse()
        factor = -tail * ratio
        step = step * factor
        total = total + step
        size, n = size * np.maximum(np.abs(factor.value), _LEAST_FACTOR), n + 1
    return total
