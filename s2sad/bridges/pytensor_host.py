"""A call as an `Op` of PyTensor, and the rewrite that joins a value to its gradient."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply, Constant, Op, Variable
from pytensor.graph.rewriting.basic import GraphRewriter
from pytensor.graph.rewriting.utils import rewrite_graph

from s2sad.bridges.bridged import Bridged
from s2sad.bridges.calls import Active, AdjointCall, Arrays, FlatCall, TangentCall, split_arguments
from s2sad.bridges.results import ArrayType, stand_in
from s2sad.bridges.sweeps import TICKET, BackwardSweep, BothSweeps, ForwardSweep
from s2sad.compile.invocation import name_of

_LENGTHS = (*range(2, 17), 1)  # tried in turn for the axes whose length the graph does not tell


class PyTensorFunction(Bridged):
    """What `to_pytensor` returns."""

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        arguments, variables = split_arguments(args, keywords, lambda x: isinstance(x, Variable))
        inputs = [pt.as_tensor_variable(x) for x in variables]
        call, shapes = FlatCall(self._model, arguments), _static_shapes(inputs)
        call.has_fixed_shapes = False
        is_known = all(None not in shape for shape in shapes)
        if self._like is not None:
            call.assume_form(self._like, [_type_of(x) for x in inputs])
        else:
            tried = [
                (n, integer) for n in _LENGTHS[: 1 if is_known else None] for integer in (1, 0)
            ]
            call.find_form(
                [_example(*pair, *each) for pair in zip(inputs, shapes)] for each in tried
            )
        # A length may depend on the numbers. Only that of one matters, since it broadcasts.
        keeps_ones = is_known or self._like is not None
        types = [
            pt.TensorType(dtype.name, [1 if n == 1 and keeps_ones else None for n in shape])
            for shape, dtype in call.known_form.types
        ]
        return call.known_form.template.fill(_apply(call, inputs, types))


def _static_shapes(inputs: Arrays) -> list[tuple[int | None, ...]]:
    """Return the lengths that follow from the graph, or from the data that it holds now."""

    def length(x: Any, axis: int) -> int | None:
        if hasattr(x, "get_value"):
            return int(x.get_value(borrow=True).shape[axis])
        found = rewrite_graph(x.shape[axis], include=("ShapeOpt", "canonicalize"), clone=True)
        return int(found.data) if isinstance(found, Constant) else None

    return [
        tuple(length(x, axis) if n is None else n for axis, n in enumerate(x.type.shape))
        for x in inputs
    ]


def _type_of(variable: Any) -> ArrayType:
    return ArrayType(variable.type.shape, np.dtype(variable.dtype))


def _example(variable: Any, shape: Sequence[int | None], length: int, integer: int) -> Any:
    if isinstance(variable, Constant):
        return np.asarray(variable.data)
    if hasattr(variable, "get_value"):
        return np.asarray(variable.get_value(borrow=True))
    lengths = tuple(length if n is None else n for n in shape)
    return stand_in(ArrayType(lengths, np.dtype(variable.dtype)), integer)


def _apply(step: Any, inputs: Arrays, types: Sequence[Any]) -> list[Any]:
    kind = _CallOp if isinstance(step, FlatCall) else _StepOp
    outputs: list[Any] = kind(step, types)(*inputs, return_list=True)
    return outputs


def _adjoint(call: FlatCall, active: Active, inputs: Arrays, seeds: Arrays) -> list[Any]:
    adjoint = AdjointCall(call, active, [_type_of(x) for x in inputs])
    return _apply(adjoint, [*inputs, *seeds], [inputs[k].type for k in active])


class _StepOp(Op):  # type: ignore[misc]
    """Runs a call, or a sweep of one."""

    def __init__(self, step: Any, types: Sequence[Any]) -> None:
        self.step, self.types = step, list(types)

    def __str__(self) -> str:
        call = self.step if isinstance(self.step, FlatCall) else self.step.call
        while hasattr(call, "base"):
            call = call.base
        return f"{type(self.step).__name__}{{{name_of(call.model.function)}}}"

    def make_node(self, *inputs: Any) -> Any:
        return Apply(self, list(map(pt.as_tensor_variable, inputs)), [t() for t in self.types])

    def perform(self, node: Any, inputs: Arrays, storage: list[list[Any]]) -> None:
        outputs = self.step.run([np.asarray(x) for x in inputs])
        for cell, kind, output in zip(storage, self.types, outputs):
            cell[0] = kind.filter(output, allow_downcast=True)


class _CallOp(_StepOp):
    """Runs a call, and has its derivatives in both modes."""

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[_varies(x)] * len(node.outputs) for x in node.inputs]

    def L_op(self, inputs: Arrays, outputs: Arrays, gradients: Arrays) -> list[Any]:
        active = tuple(k for k, x in enumerate(inputs) if _varies(x))
        seeds = [
            pt.zeros_like(outputs[k]) if _is_disconnected(gradients[k]) else gradients[k]
            for k in self.step.known_form.inexact
        ]
        found = dict(zip(active, _adjoint(self.step, active, inputs, seeds)))
        return [found[k] if k in found else DisconnectedType()() for k in range(len(inputs))]

    def R_op(self, inputs: Arrays, tangents: Arrays) -> list[Any]:
        active = tuple(k for k, x in enumerate(inputs) if _varies(x) and tangents[k] is not None)
        inexact = self.step.known_form.inexact
        given, types = [tangents[k] for k in active], [self.types[k] for k in inexact]
        found = _apply(TangentCall(self.step, active), [*inputs, *given], types) if active else []
        return list(map(dict(zip(inexact, found)).get, range(len(self.types))))

    pullback = L_op  # their names from PyTensor 3 on


def _varies(variable: Any) -> bool:
    return np.dtype(variable.dtype).kind in "fc"


def _is_disconnected(gradient: Any) -> bool:
    return isinstance(gradient.type, DisconnectedType)


class _JoinSweeps(GraphRewriter):  # type: ignore[misc]
    """Drops the gradients that nothing reads, and makes one forward pass serve value and gradient.

    `L_op` is not told which gradients are wanted, so it asks for all, even those by the data.
    """

    def apply(self, graph: Any) -> None:
        for node in reversed(graph.toposort()):
            is_adjoint = isinstance(node.op, _CallOp) and isinstance(node.op.step, AdjointCall)
            if is_adjoint and node in graph.apply_nodes:
                graph.replace_all(_joined(graph, node), reason="s2sad", import_missing=False)


def _joined(graph: Any, node: Any) -> list[tuple[Any, Any]]:
    """Return each output of an adjoint and of its base that is to be replaced, and by what."""
    call = node.op.step.base
    inputs, seeds = node.inputs[: call.count], node.inputs[call.count :]
    read = [(k, y) for k, y in zip(node.op.step.active, node.outputs) if graph.clients[y]]
    active, old = tuple(k for k, _ in read), [y for _, y in read]
    types = [y.type for y in old]
    value = _node_of(graph, call, inputs)
    if call.known_form.is_one_float:
        number = pt.TensorType(call.known_form.types[0].dtype.name, ())
        total, *gradients = _apply(BothSweeps(call, active), inputs, [number, *types])
        scaled = [(seeds[0] * gradient).astype(gradient.dtype) for gradient in gradients]
        return [*zip(old, scaled), *zip(value.outputs if value else (), [total])]
    if value is None:
        return list(zip(old, _adjoint(call, active, inputs, seeds)))
    forward = ForwardSweep(call, active, is_awaited=True)
    *outputs, ticket = _apply(
        forward, inputs, [*value.op.types, pt.scalar(dtype=TICKET.dtype).type]
    )
    backward = BackwardSweep(AdjointCall(call, active, [_type_of(x) for x in inputs]), forward)
    gradients = _apply(backward, [*inputs, *seeds, ticket], types)
    return [*zip(old, gradients), *zip(value.outputs, outputs)]


def _node_of(graph: Any, call: FlatCall, inputs: Arrays) -> Any:
    """Return the node that applies a call to these inputs, or None."""
    nodes = (node for node, _ in graph.clients[inputs[0]] if isinstance(node.op, _CallOp))
    return next((n for n in nodes if n.op.step is call and n.inputs == list(inputs)), None)


# It runs once equal nodes have been merged, and before the elementwise ones are fused.
optdb.register("s2sad_join_sweeps", _JoinSweeps(), "fast_run", "fast_compile", position=1.9)
