"""The adjoint of broadcasting, where lengths tell along which axes a value was repeated."""

from __future__ import annotations

import operator

import numpy as np

from s2sad.analysis.shapes import Shapes
from s2sad.analysis.shapes.table import rank
from s2sad.ir.nodes import Call, Const, Operation, Region, Value, substitute
from s2sad.ir.types import is_single
from s2sad.runtime import unbroadcast
from s2sad.specialise import Tracer
from s2sad.specialise.values import Abstract, lift


def summed_to(
    t: Tracer, shapes: Shapes, adjoint: Value, small: Value, large: Value
) -> Value | None:
    """Sum an adjoint from the shape of `large` to that of `small`, or leave it to `unbroadcast`.

    That also takes the sums in single precision, since it keeps a long one from drifting.
    """
    axes, ndim, kept = shapes.broadcast_axes(small, large), rank(adjoint), rank(small)
    if axes is None or ndim is None or kept is None or ndim != rank(large):
        return None
    if not axes:
        return adjoint
    if any(is_single(value.type) for value in (adjoint, small, large)):
        return None
    if len(axes) == ndim - kept:
        return t.compute(np.sum, adjoint, **({"axis": _option(axes)} if kept else {}))
    total = t.compute(np.sum, adjoint, axis=_option(axes), keepdims=Const(True))
    return (
        total if ndim == kept else t.compute(operator.getitem, total, _option([0] * (ndim - kept)))
    )


def _option(numbers: list[int]) -> Abstract:
    return lift(numbers[0] if len(numbers) == 1 else tuple(numbers))


def is_unbroadcast(op: Operation) -> bool:
    return isinstance(op, Call) and op.function is unbroadcast


def settle_unbroadcasts(t: Tracer, shapes: Shapes, region: Region) -> None:
    """Replace each `unbroadcast` that a rule has written by its sum, where the axes are known."""
    operations, region.operations = region.operations, []
    replacements: dict[Value, Value] = {}
    with t.inside(region):
        for op in operations:
            if isinstance(op, Call) and is_unbroadcast(op):
                (result,), adjoint = op.results, replacements.get(op.args[0], op.args[0])
                summed = summed_to(t, shapes, adjoint, result, op.args[0])
                if summed is not None and summed.type == result.type:
                    replacements[result] = summed
                    continue
            region.operations.append(op)
    substitute(region, replacements)
