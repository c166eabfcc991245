"""The calls that find the lengths of maps, and check what fusion took for granted about them.

A map does not broadcast: which axes have length 1 is settled when it is written.
"""

from __future__ import annotations

from typing import Any

import numpy as np


class ShapeMismatch(ValueError):
    """The arrays are not such as the maps were written for."""


def same_length(a: int, b: int) -> int:
    if a != b:
        raise ShapeMismatch(f"these maps were written for equal lengths, not for {a} and {b}")
    return b


def at_least(length: int, least: int) -> int:
    if length < least:
        raise ShapeMismatch(f"a length of at least {least} is needed here, not {length}")
    return length


def in_c_order(array: Any) -> None:
    """Check that NumPy would lay out a result of this array in C order, as a map does."""
    steps = [abs(stride) for stride in array.strides if stride]
    if steps != sorted(steps, reverse=True):
        raise ShapeMismatch("these maps were written for arrays in C order")


def checked_places(indices: Any, length: int) -> Any:
    """Return a copy of an index array, counted from the front. A map may follow it unchecked."""
    outside = indices[(indices < -length) | (indices >= length)]
    if outside.size:
        raise IndexError(f"index {outside[0]} is out of bounds for an axis with size {length}")
    return indices.astype(np.int64) % max(length, 1)


def placeholder(*lengths: int) -> Any:
    """Return a stand-in for an array that is never stored, and of which only the shape is read."""
    return np.broadcast_to(0.0, lengths)
