"""The shape of `array[index]`."""

from __future__ import annotations

from s2sad.analysis.effects import index_parts
from s2sad.analysis.shapes.lengths import ONE, ZERO, Dimensions, Length, LengthOperator
from s2sad.analysis.shapes.table import Indeterminate, LengthTable, rank
from s2sad.ir.nodes import Pack, Value, is_const
from s2sad.ir.types import Array, Scalar


def selected(table: LengthTable, array: Value, index: Value) -> Dimensions:
    if not isinstance(array.type, Array):
        raise Indeterminate
    return indexed(table, table.shape(array), index)


def indexed(table: LengthTable, shape: Dimensions, index: Value) -> Dimensions:
    """Return the shape of what an index selects from an array of some shape.

    Index arrays broadcast together. Their axes stay in place if they are adjacent, and else come
    first. Beside an index array, an integer counts as one too.
    """
    parts, remaining = index_parts(index), list(shape)
    widths = [_width(part) for part in parts]
    if sum(widths) > len(shape):
        raise Indeterminate
    kept: list[Length] = []
    gathers: dict[int, Dimensions] = {}
    start = 0
    for k, (part, width) in enumerate(zip(parts, widths)):
        width = len(shape) - sum(widths) if is_const(part, ...) else width
        taken, remaining = remaining[:width], remaining[width:]
        if isinstance(part, Pack):
            kept.append(_sliced(table, taken[0], *part.items))
        elif isinstance(part.type, Array | Scalar):
            start = start if gathers else len(kept)
            gathers[k] = (table.count(part),) if is_mask(part) else table.shape(part)
        else:
            kept += taken if is_const(part, ...) else [ONE]
    if gathers and max(gathers) - min(gathers) >= len(gathers):
        start = 0
    return (*kept[:start], *table.broadcast(gathers.values()), *kept[start:], *remaining)


def is_mask(part: Value) -> bool:
    return isinstance(part.type, Array | Scalar) and part.type.dtype.kind == "b"


def _width(part: Value) -> int:
    """Return how many axes a part of an index takes."""
    if is_const(part, None) or is_const(part, ...):
        return 0
    is_slice = isinstance(part, Pack) and part.kind is slice
    if (ndim := rank(part)) is None or not (is_slice or isinstance(part.type, Array | Scalar)):
        raise Indeterminate
    return ndim if is_mask(part) else 1


def _sliced(table: LengthTable, length: Length, *bounds: Value) -> Length:
    start, stop, step = (None if is_const(b, None) else table.integer(b) for b in bounds)
    stride = 1 if step is None else step.value
    if start is None and stop is None and stride:
        span = length
    elif stride is None or stride <= 0:
        given = Length.of(sum(2**k for k, bound in enumerate((start, stop)) if bound is not None))
        return table.facts.apply(
            LengthOperator.OPAQUE, given, length, *filter(None, (start, stop, step))
        )
    elif (lost := _lost_at_the_ends(start or ZERO, stop)) is not None:
        span = _shortened(table, length, lost)
    elif stop is None:  # so the two parts of an axis that is cut anywhere add up
        span = length - table.facts.apply(LengthOperator.SLICE, length, ZERO, start or ZERO)
    else:
        span = table.facts.apply(LengthOperator.SLICE, length, start or ZERO, stop)
    return span if abs(stride) == 1 else table.quotient(span + (abs(stride) - 1), abs(stride))


def _lost_at_the_ends(start: Length, stop: Length | None) -> int | None:
    """Return how many elements a slice such as `1:-1` leaves out of a long axis."""
    if start.value is None or start.value < 0:
        return None
    if stop is None:
        return start.value
    return start.value - stop.value if stop.value is not None and stop.value < 0 else None


def _shortened(table: LengthTable, length: Length, lost: int) -> Length:
    x = length.symbol
    if x and x.operator is LengthOperator.MAXIMUM and x.args[1] == ZERO:
        length = x.args[0]
    return table.maximum(length - lost, ZERO)
