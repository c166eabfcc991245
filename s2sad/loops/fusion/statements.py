"""Array operations in index notation, such as `r[i] = sum over j of a[i, j] * b[j]`.

Iterators are numbered from the outermost. An axis of length 1 has none, which is written None.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from s2sad.ir.nodes import Value
from s2sad.ir.types import Array, Scalar
from s2sad.loops.strategy import cost_of_call
from s2sad.loops.views import Lengths
from s2sad.support.errors import Position
from s2sad.support.frozen import frozen

Iterators = tuple[int | None, ...]


@dataclass(eq=False)
class Buffer:
    """An array that statements read or write, or the number that a reduction gives."""

    value: Value
    lengths: Lengths
    origin: Value  # stands for it in questions about aliases
    guards: tuple[Value, ...] = ()  # the checks that its unit axes are such
    producer: Assignment | None = None
    is_pinned: bool = False  # something else than a statement reads it, so it has to be stored


@frozen()
class Load:
    """An element of a buffer, with the iterator that runs along each axis."""

    buffer: Buffer
    iterators: Iterators


@frozen()
class Apply:
    """A function of numbers, or `getitem` of a whole array and an index for each of its axes."""

    function: Any
    args: tuple[Expression, ...]
    type: Scalar


@frozen()
class IteratorIndex:
    """The value of an iterator."""

    iterator: int | None


Expression: TypeAlias = Load | Apply | IteratorIndex | Value


@dataclass(eq=False)
class Assignment:
    """A statement: an expression, computed for each value of some iterators, and where it goes.

    A reduction combines it along the iterators that the target lacks.
    """

    lengths: tuple[Value, ...]  # of the iterators
    expression: Expression
    target: Load
    position: Position | None
    reduction: Any = None

    @property
    def is_store(self) -> bool:
        """Tell whether it writes an array that existed before."""
        return self.target.buffer.producer is not self

    @property
    def loads(self) -> list[Load]:
        return [leaf for leaf in leaves(self.expression) if isinstance(leaf, Load)]

    @property
    def tables(self) -> list[Value]:
        """Return the arrays that it gathers from."""
        values = (leaf for leaf in leaves(self.expression) if isinstance(leaf, Value))
        return [value for value in values if isinstance(value.type, Array)]


def leaves(expression: Expression) -> Iterator[Load | Value]:
    if isinstance(expression, Apply):
        for arg in expression.args:
            yield from leaves(arg)
    elif not isinstance(expression, IteratorIndex):
        yield expression


def cost(expression: Expression) -> int:
    if not isinstance(expression, Apply):
        return 0
    return cost_of_call(expression.function, expression.args) + sum(map(cost, expression.args))


def dtype_of(item: Expression) -> np.dtype[Any]:
    dtype: np.dtype[Any] = (item.buffer.value if isinstance(item, Load) else item).type.dtype  # type: ignore[union-attr]
    return dtype


def renumbered(expression: Expression, iterators: dict[int | None, int | None]) -> Expression:
    """Return an expression with other iterators in place of its own."""
    if isinstance(expression, Apply):
        args = tuple(renumbered(arg, iterators) for arg in expression.args)
        return Apply(expression.function, args, expression.type)
    if isinstance(expression, Load):
        return Load(expression.buffer, tuple(map(iterators.get, expression.iterators)))
    return expression


def shared_depth(a: Load, b: Load) -> int:
    """Count the outer iterators that two uses of one buffer both run along the same axes.

    Within so many loops, different iterations of the two touch different elements.
    """
    depth = 0
    while depth in a.iterators and b.iterators[a.iterators.index(depth)] == depth:
        depth += 1
    return depth
