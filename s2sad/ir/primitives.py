"""Callees that only typed IR has. The Python back end writes each as the syntax in its body."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, TypeGuard

import numpy as np

from s2sad.ir.nodes import Call, Function, Operation
from s2sad.support.errors import OverBudget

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


def is_push(op: Operation) -> TypeGuard[Call]:
    return isinstance(op, Call) and op.function is push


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


class Deferred(ABC):
    """A callee that stands for a whole function until differentiation is over.

    It has no effects, and returns new numbers and arrays. `varied` are positions of arguments.
    """

    expansion: Function

    @abstractmethod
    def pushed(self, varied: Sequence[int]) -> Deferred:
        """Return what takes the arguments and their tangents, and gives those of the results."""

    @abstractmethod
    def pulled(self, varied: Sequence[int]) -> Deferred:
        """Return what takes the arguments and the seeds, and gives a number and the gradients."""


# The only callees that write an array. Each takes (array, index, value), and acts as if the
# value were copied first.
WRITES = (operator.setitem, add_item, subtract_item, np.add.at)
