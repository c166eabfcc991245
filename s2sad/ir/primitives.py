"""Callees that only typed IR has. The Python back end writes each as the syntax in its body."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from s2sad.errors import OverBudget

Record = tuple[Any, ...]


def add_item(array: Any, index: Any, value: Any) -> None:
    """Add in place at a basic index: integers, slices, None and `...` only."""
    array[index] += value


def subtract_item(array: Any, index: Any, value: Any) -> None:
    array[index] -= value


def new_tape() -> list[Record]:
    return []


def push(tape: list[Record], *values: Any) -> None:
    """Save one iteration's values, by reference. A tape has one push, at the end of its loop."""
    tape.append(values)


def rewind(tape: list[Record]) -> Iterator[Record]:
    """Return a cursor at the end of a tape. The tape is unchanged, and can be read again."""
    return reversed(tape)


def pop(cursor: Iterator[Record]) -> Record:
    return next(cursor)


def turn() -> None:
    """Mark where the backward sweep of a fused function starts. No arithmetic raises after it."""


def exceed(place: str, is_one_iteration: bool) -> None:
    """Stop a forward pass whose checkpoints do not fit their budget."""
    raise OverBudget(place, is_one_iteration)


# The only callees that write an array. Each takes (array, index, value), and acts as if the
# value were copied first.
WRITES = (operator.setitem, add_item, subtract_item, np.add.at)
