"""An ONNX graph under construction, and tensors in it that take Python's operators."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from s2sad.support.frozen import frozen

DType = np.dtype[Any]
BOOL, INT, SINGLE = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float32)
Kind = tuple[DType, int]  # a dtype and a rank


class Inexpressible(Exception):
    """The error for what ONNX cannot express. Its message completes "... because"."""


def element_type(dtype: DType) -> int:
    if dtype.kind == "c":
        raise Inexpressible("ONNX has no arithmetic on complex numbers")
    return helper.np_dtype_to_tensor_dtype(dtype)


def widened(dtype: DType) -> DType:
    """Return the dtype to compute in. Runtimes have few, so bools and short integers take int64."""
    return dtype if dtype.kind in "fc" else INT


@frozen(eq=False)
class Tensor:
    graph: Graph
    name: str
    dtype: DType
    ndim: int
    is_sequence: bool = False

    def op(self, op_type: str, *others: Any, ndim: int | None = None, **attributes: Any) -> Tensor:
        """Apply an operator whose result has this dtype and, unless told, this rank."""
        kind = self.dtype, self.ndim if ndim is None else ndim
        return self.graph.node(op_type, [self, *others], [kind], **attributes)[0]

    def astype(self, dtype: DType) -> Tensor:
        if dtype == self.dtype:
            return self
        return self.graph.node("Cast", [self], [(dtype, self.ndim)], to=element_type(dtype))[0]

    @property
    def shape(self) -> Dims:
        return Dims.of(self.graph.node("Shape", [self], [(INT, 1)])[0], self.ndim)

    @property
    def size(self) -> Tensor:
        return self.graph.node("Size", [self], [(INT, 0)])[0]

    def take(self, index: Any, axis: int = 0) -> Tensor:
        index = self.graph.tensor(index).astype(INT)
        return self.op("Gather", index, ndim=self.ndim - 1 + index.ndim, axis=axis)

    def reshape(self, shape: Sequence[Any]) -> Tensor:
        is_inferred = any(type(length) is int and length < 0 for length in shape)
        vector = self.graph.vector(shape)
        return self.op("Reshape", vector, ndim=len(shape), allowzero=int(not is_inferred))

    def ravel(self) -> Tensor:
        return self if self.ndim == 1 else self.reshape([self.size])

    def expand(self, shape: Sequence[Any]) -> Tensor:
        return self.op("Expand", self.graph.vector(shape), ndim=max(len(shape), self.ndim))

    def unsqueeze(self, *axes: int) -> Tensor:
        if not axes:
            return self
        return self.op("Unsqueeze", self.graph.vector(axes), ndim=self.ndim + len(axes))

    def transpose(self, order: Iterable[int]) -> Tensor:
        order = [axis % self.ndim for axis in order]
        return self if order == sorted(order) else self.op("Transpose", perm=order)

    def declared(self, shape: Sequence[int | str | None] | None = None) -> onnx.ValueInfoProto:
        declare = (
            helper.make_tensor_sequence_value_info
            if self.is_sequence
            else helper.make_tensor_value_info
        )
        return declare(self.name, element_type(self.dtype), shape or [None] * self.ndim)

    def _combine(self, op_type: str, a: Any, b: Any, result: DType | None = None) -> Tensor:
        a, b = self.graph.common(a, b)
        kind = result or a.dtype, max(a.ndim, b.ndim)
        return self.graph.node(op_type, [a, b], [kind])[0]

    def __add__(self, other: Any) -> Tensor:
        return self._combine("Add", self, other)

    def __sub__(self, other: Any) -> Tensor:
        return self._combine("Sub", self, other)

    def __rsub__(self, other: Any) -> Tensor:
        return self._combine("Sub", other, self)

    def __mul__(self, other: Any) -> Tensor:
        return self._combine("Mul", self, other)

    def __truediv__(self, other: Any) -> Tensor:
        """Of integers, ONNX's quotient is rounded towards zero."""
        return self._combine("Div", self, other)

    def __rtruediv__(self, other: Any) -> Tensor:
        return self._combine("Div", other, self)

    def __pow__(self, other: Any) -> Tensor:
        return self._combine("Pow", self, other)

    def __lt__(self, other: Any) -> Tensor:
        return self._combine("Less", self, other, BOOL)

    def __le__(self, other: Any) -> Tensor:
        return self._combine("LessOrEqual", self, other, BOOL)

    def __gt__(self, other: Any) -> Tensor:
        return self._combine("Greater", self, other, BOOL)

    def __ge__(self, other: Any) -> Tensor:
        return self._combine("GreaterOrEqual", self, other, BOOL)

    def equals(self, other: Any) -> Tensor:
        return self._combine("Equal", self, other, BOOL)

    def at_least(self, other: Any) -> Tensor:
        return self._combine("Max", self, other)

    def at_most(self, other: Any) -> Tensor:
        return self._combine("Min", self, other)

    def __and__(self, other: Tensor) -> Tensor:
        return self.astype(BOOL).op("And", other.astype(BOOL), ndim=max(self.ndim, other.ndim))

    def __or__(self, other: Tensor) -> Tensor:
        return self.astype(BOOL).op("Or", other.astype(BOOL), ndim=max(self.ndim, other.ndim))

    def __invert__(self) -> Tensor:
        return self.astype(BOOL).op("Not")

    def __neg__(self) -> Tensor:
        return self.op("Neg")

    def __abs__(self) -> Tensor:
        return self.op("Abs")

    def choose(self, yes: Any, no: Any) -> Tensor:
        yes, no = self.graph.common(yes, no)
        kind = yes.dtype, max(self.ndim, yes.ndim, no.ndim)
        return self.graph.node("Where", [self.astype(BOOL), yes, no], [kind])[0]

    __radd__, __rmul__ = __add__, __mul__


class Dims(tuple[Tensor, ...]):
    """A shape as a tuple of lengths, which remembers the vector that they came from."""

    vector: Tensor

    @classmethod
    def of(cls, vector: Tensor, ndim: int) -> Dims:
        dims = cls(vector.take(axis) for axis in range(ndim))
        dims.vector = vector
        return dims


class Steps(NamedTuple):
    """A range."""

    start: Any
    stop: Any
    step: Any = 1


class Graph:
    """An ONNX graph under construction.

    Nodes go into the innermost subgraph that is open. Those that nothing reads are dropped.
    """

    def __init__(self, reserved: Iterable[str]) -> None:
        self._reserved, self._numbers = set(reserved), count()
        self._nodes: list[list[onnx.NodeProto]] = [[]]
        self._constants: dict[tuple[DType, tuple[int, ...], bytes], Tensor] = {}
        self.hint = ""  # what the user calls the value that is being computed
        self.place = ""  # and the line that computes it

    def fresh(self, dtype: DType, ndim: int, is_sequence: bool = False) -> Tensor:
        while (name := f"{self.hint or 't'}.{next(self._numbers)}") in self._reserved:
            pass
        return Tensor(self, name, dtype, ndim, is_sequence)

    def emit(
        self, op_type: str, inputs: Sequence[Any], outputs: Sequence[Tensor], **attributes: Any
    ) -> None:
        names = ["" if each is None else self.tensor(each).name for each in inputs]
        results = [output.name for output in outputs]
        node = helper.make_node(op_type, names, results, results[0], self.place, **attributes)
        self._nodes[-1].append(node)

    def node(
        self, op_type: str, inputs: Sequence[Any], kinds: Sequence[Kind], **attributes: Any
    ) -> list[Tensor]:
        self.emit(op_type, inputs, outputs := [self.fresh(*kind) for kind in kinds], **attributes)
        return outputs

    def tensor(self, value: Any, dtype: DType | None = None) -> Tensor:
        """Convert a number, an array or nested sequences, as `np.asarray` does."""
        if isinstance(value, Tensor):
            return value.astype(dtype or value.dtype)
        if isinstance(value, Steps):
            return self.tensor(self.arange(*value), dtype)
        if isinstance(value, Dims):
            return self.tensor(value.vector, dtype)
        if isinstance(value, tuple | list) and not is_known(value):
            items = [self.tensor(item) for item in value]
            dtype = dtype or np.result_type(*(item.dtype for item in items))
            return self.concatenate([item.astype(dtype).unsqueeze(0) for item in items])
        array = np.asarray(value, dtype)
        if array.dtype.kind not in "biufc":
            raise Inexpressible(f"ONNX has no {type(value).__name__}")
        if (key := (array.dtype, array.shape, array.tobytes())) not in self._constants:
            element_type(array.dtype)
            constant = self._constants[key] = self.fresh(array.dtype, array.ndim)
            contents = numpy_helper.from_array(array)
            self._nodes[0].append(helper.make_node("Constant", [], [constant.name], value=contents))
        return self._constants[key]

    def vector(self, integers: Sequence[Any]) -> Tensor:
        return self.tensor(integers, INT)

    def common(self, *values: Any) -> list[Tensor]:
        """Convert operands to the dtype in which NumPy would combine them, or a wider integer."""
        dtype = np.result_type(*(getattr(value, "dtype", value) for value in values))
        return [self.tensor(value, widened(dtype)) for value in values]

    def concatenate(self, parts: Sequence[Tensor], axis: int = 0) -> Tensor:
        return parts[0].op("Concat", *parts[1:], axis=axis) if parts[1:] else parts[0]

    def arange(self, start: Any, stop: Any, step: Any = 1) -> Tensor:
        """Count from zero: onnxruntime takes a gather at any other `Range` for a slice."""
        if type(start) is type(step) is int and (start, step) == (0, 1) and not _is_float(stop):
            return self.tensor(0).op("Range", self.tensor(stop, INT), 1, ndim=1)
        start, stop, step = self.common(start, stop, step)
        return start + step * self.arange(0, length_of_range(start, stop, step)).astype(step.dtype)  # type: ignore[no-any-return]

    @contextmanager
    def subgraph(self) -> Iterator[None]:
        """Open a subgraph for the nodes that follow. `finish` returns it."""
        self._nodes.append([])
        yield
        self._nodes.pop()

    def finish(
        self,
        name: str,
        inputs: Sequence[onnx.ValueInfoProto],
        results: Sequence[Tensor],
        names: Sequence[str] = (),
    ) -> onnx.GraphProto:
        outputs = []
        for k, result in enumerate(results):  # an output must be made in its own graph
            own = names[k] if names else self.fresh(result.dtype, 0).name
            outputs.append(Tensor(self, own, result.dtype, result.ndim, result.is_sequence))
            self.emit("Identity", [result], outputs[-1:])
        needed, kept = {output.name for output in outputs}, []
        for node in reversed(self._nodes[-1]):
            if not needed.isdisjoint(node.output):
                kept.append(node)
                needed.update(_reads(node))
        return helper.make_graph(kept[::-1], name, inputs, [out.declared() for out in outputs])


def _is_float(value: Any) -> bool:
    return np.result_type(getattr(value, "dtype", value)).kind == "f"


def length_of_range(start: Tensor, stop: Tensor, step: Tensor) -> Tensor:
    if _is_float(step):
        return ((stop - start) / step).op("Ceil").astype(INT).at_least(0)
    return ((stop - start + step - step.op("Sign")) / step).at_least(0)


def is_known(value: Any) -> bool:
    if isinstance(value, Steps):
        return False
    if isinstance(value, tuple | list):
        return all(map(is_known, value))
    return not isinstance(value, Tensor)


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _reads(inner)
