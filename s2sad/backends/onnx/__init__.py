"""Typed IR as an ONNX model.

translator.py    control flow, and writes as new tensors
tapes.py         values of every type, tapes among them, as plain tensors
elementwise.py, library.py, indexing.py    the functions that can be exported
graph.py         nodes, constants and subgraphs
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import onnx

from s2sad.backends.onnx.graph import DType, Graph, Inexpressible, Tensor
from s2sad.backends.onnx.tapes import kinds_of
from s2sad.backends.onnx.translator import Translator
from s2sad.ir.nodes import Function
from s2sad.support.errors import CannotCompile
from s2sad.support.recursion import with_deep_stack

__all__ = ["to_model"]
OPSET, IR_VERSION = 18, 8


@with_deep_stack
def to_model(
    function: Function,
    inputs: Mapping[int, str],
    constants: Mapping[int, Any],
    outputs: Mapping[str, tuple[int, DType]],
) -> onnx.ModelProto:
    """Export a function that has no pullback, or raise `CannotCompile` at what ONNX cannot express.

    By position, `inputs` names some parameters, `constants` fixes the others, and `outputs`
    names results and gives their dtypes. The length of every axis is left open.
    """
    names = list(outputs)
    g = Graph([*inputs.values(), *names])
    params, translator = function.body.params, None
    try:
        given = {k: Tensor(g, name, *kinds_of(params[k].type)[0]) for k, name in inputs.items()}
        declared = [
            x.declared([f"{x.name}.shape[{k}]" for k in range(x.ndim)]) for x in given.values()
        ]
        known = {k: g.tensor(value) for k, value in constants.items()}
        translator = Translator(g, function, [(given | known).get(k) for k in range(len(params))])
        graph = g.finish(function.name, declared, translator.results(outputs.values()), names)
    except Inexpressible as why:
        raise CannotCompile(str(why), translator.position if translator else None) from None
    opsets = [onnx.helper.make_opsetid("", OPSET)]
    return onnx.helper.make_model(
        graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="s2sad"
    )
