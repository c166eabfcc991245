"""Every type of the IR as a list of plain tensors, which branches and loops can pass on.

A tape is one column for each tensor that is saved. Numbers are a loop's scan outputs. Arrays may
differ in shape from step to step, and ONNX's sequences do not nest, so a column of arrays is
three tensors: all their elements, where each one ends, and their shapes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from s2sad.backends.onnx.graph import INT, Graph, Inexpressible, Kind, Steps, Tensor
from s2sad.backends.onnx.indexing import sliced
from s2sad.ir.types import RANGE, Array, Scalar, Shape, TapeType, Type


def kinds_of(kind: Type) -> list[Kind]:
    match kind:
        case Scalar() | Array() if kind.ndim is not None:
            return [(kind.dtype, kind.ndim)]
        case Shape(ndim=int(ndim)):
            return [(INT, 0)] * ndim
        case TapeType():  # the first column numbers the steps
            saved = [(INT, 0), *(each for field in kind.fields for each in kinds_of(field))]
            return [column for each in saved for column in _columns(each)]
    if kind == RANGE:
        return [(INT, 0)] * 3
    raise Inexpressible(f"ONNX has no values of type {kind}")


def _columns(kind: Kind) -> list[Kind]:
    dtype, ndim = kind
    return [(dtype, 1), (INT, 1), (INT, 2)] if ndim else [(dtype, 1)]


def flattened(g: Graph, value: Any, kind: Type) -> list[Tensor]:
    """Return the tensors of a value. None stands for one that is never read."""
    kinds = kinds_of(kind)
    if value is None:
        return [g.tensor(np.zeros((0,) * ndim, dtype)) for dtype, ndim in kinds]
    parts = [value] if isinstance(kind, Scalar | Array) else value
    return [g.tensor(part, dtype) for part, (dtype, _) in zip(parts, kinds, strict=True)]


def assembled(tensors: Iterator[Tensor], kind: Type) -> Any:
    parts = tuple(next(tensors) for _ in kinds_of(kind))
    if kind == RANGE:
        return Steps(*parts)
    return parts[0] if isinstance(kind, Scalar | Array) else parts


@dataclass
class TapeFiller:
    """What a loop adds to its state and its scan outputs in order to fill a tape."""

    g: Graph
    saved: Sequence[Tensor]

    def __post_init__(self) -> None:
        """This runs inside the loop's body."""
        g, arrays = self.g, [each for each in self.saved if each.ndim]
        self.state = [g.fresh(each.dtype, 1, is_sequence=True) for each in arrays]
        self.next_state = [g.fresh(each.dtype, 1, is_sequence=True) for each in arrays]
        for array, old, new in zip(arrays, self.state, self.next_state):
            g.emit("SequenceInsert", [old, array.ravel()], [new])
        self.scanned = [
            part
            for each in self.saved
            for part in ([each.size, each.shape.vector] if each.ndim else [each])
        ]

    def initial(self) -> list[Tensor]:
        """Return the first sequences. Each holds an empty tensor, as none could not be joined."""
        sequences = [self.g.fresh(each.dtype, 1, is_sequence=True) for each in self.state]
        for each in sequences:
            self.g.emit("SequenceConstruct", [np.zeros(0, each.dtype)], [each])
        return sequences

    def tape(self, sequences: Iterator[Tensor], scans: Iterator[Tensor]) -> tuple[Tensor, ...]:
        columns: list[Tensor] = []
        for each in self.saved:
            if each.ndim:
                elements = next(sequences).op("ConcatFromSequence", axis=0)
                columns += [elements, next(scans).op("CumSum", 0)]
            columns.append(next(scans))
        return tuple(columns)


def record(tape: Sequence[Tensor], kind: TapeType, steps_back: Tensor) -> list[Any]:
    """Return what was saved that many steps before the end."""
    columns, step = iter(tape[1:]), -1 - steps_back

    def entry(ndim: int) -> Tensor:
        if not ndim:
            return next(columns).take(step)
        elements, end, shape = next(columns), next(columns).take(step), next(columns).take(step)
        start = end - shape.op("ReduceProd", ndim=0, keepdims=0)
        return sliced(elements, slice(start, end), 0).op("Reshape", shape, ndim=ndim, allowzero=1)

    tensors = (entry(ndim) for field in kind.fields for _, ndim in kinds_of(field))
    return [assembled(tensors, field) for field in kind.fields]
