"""A perfect nest of maps, as one iteration space with a body that handles single elements."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from s2sad.ir.nodes import Call, Map, Value
from s2sad.support.errors import CannotCompile


class ElementAccess(NamedTuple):
    """An element of an array, with the iterator along each axis, or None to stay at index 0."""

    array: Value
    iterators: tuple[int | None, ...]


class NestResult(NamedTuple):
    """A new array or number, made of what the body yields, with the iterator along each axis."""

    value: Value
    element: Value
    iterators: tuple[int | None, ...]
    reduction: Any


@dataclass(eq=False)
class PerfectNest:
    """One iteration space, and a body that handles single elements.

    Iterators are numbered from the outermost. Every reduction runs along those in `reduced`.
    """

    lengths: list[Value] = field(default_factory=list)
    accesses: dict[Value, ElementAccess] = field(default_factory=dict)  # by their names in the body
    indices: list[Value] = field(default_factory=list)  # the iterators' names in the body
    body: list[Call] = field(default_factory=list)
    results: list[NestResult] = field(default_factory=list)
    reduced: list[int] = field(default_factory=list)

    @property
    def kept(self) -> list[int]:
        return [k for k in range(len(self.lengths)) if k not in self.reduced]

    @property
    def reductions(self) -> list[NestResult]:
        return [result for result in self.results if result.reduction]


def flattened(op: Map) -> PerfectNest:
    """Return the nest that begins at a map, or raise `CannotCompile` if it is not perfect."""
    levels = [op]
    while len(inner := levels[-1].body.operations) == 1 and isinstance(inner[0], Map):
        levels.append(inner[0])
    body = [each for each in inner if isinstance(each, Call)]
    results = [_result(levels, value) for value in op.results]
    reduced = {
        tuple(k for k in range(len(levels)) if k not in result.iterators)
        for result in results
        if result.reduction
    }
    if len(body) < len(inner) or len(reduced) > 1:
        raise CannotCompile("its maps are not one iteration space", op.position)
    lengths = [level.length for level in levels]
    indices = [level.body.params[0] for level in levels]
    return PerfectNest(
        lengths, _accesses(levels), indices, body, results, [*min(reduced, default=())]
    )


def _accesses(levels: list[Map]) -> dict[Value, ElementAccess]:
    found: dict[Value, ElementAccess] = {}
    left: dict[Value, list[int]] = {}  # the axes of its array that a slice still has
    for depth, level in enumerate(levels):
        for read, part in zip(level.reads, level.slices):
            axes = left.get(read.array, range(getattr(read.array.type, "ndim", 0)))
            array, given = found.get(read.array, ElementAccess(read.array, (None,) * len(axes)))
            iterators = list(given)
            if read.axis is not None:
                iterators[axes[read.axis]] = depth
            found[part] = ElementAccess(array, tuple(iterators))
            left[part] = [axis for k, axis in enumerate(axes) if k not in (read.axis, *read.units)]
    return {part: access for part, access in found.items() if not left[part]}


def _result(levels: list[Map], value: Value) -> NestResult:
    """Follow a result inward, to the number that the innermost body yields for it."""
    element, kept, reduction = value, [], None
    for depth, level in enumerate(levels):
        k = level.results.index(element)
        element, reduction = level.body.results[k], level.outputs[k].reduction or reduction
        if level.outputs[k].reduction is None:
            kept.append(depth)
    lengths = levels[0].outputs[levels[0].results.index(value)].lengths
    iterators = tuple(kept.pop(0) if length else None for length in lengths)
    return NestResult(value, element, iterators, reduction)
