"""Exports a derivative as an ONNX model, with the user's names on its inputs and outputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sad.compile.invocation import Invocation, Key, name_of, parameters_of, position_of
from s2sad.compile.whole import Mode, WholeCall, compile_whole
from s2sad.ir.types import Array, Scalar
from s2sad.passes.closures import fuse, joined
from s2sad.runtime.structure import leaves
from s2sad.specialise import Unroll
from s2sad.support.errors import CannotCompile, refusal

if TYPE_CHECKING:
    import onnx


def onnx_model(call: Invocation, mode: Mode) -> onnx.ModelProto:
    try:
        from s2sad.backends.onnx import to_model
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError("to_onnx needs ONNX: pip install 's2sad[onnx]'") from error
    try:
        whole, flat = _adjoint(call, mode)
        adjoint = whole.adjoint.function
        function = fuse(adjoint) if whole.is_fused else joined(adjoint)
        return to_model(function, *_interface(whole, call, flat))
    except CannotCompile as why:
        raise refusal(
            f"cannot export {name_of(call.function)} to ONNX",
            why.position or position_of(call.function),
            f"That is because {why.reason}.",
            "Write that with other operations, or export Python with `s2sad dump --standalone`.",
        ) from None


def _adjoint(call: Invocation, mode: Mode) -> tuple[WholeCall, Sequence[Any]]:
    found = compile_whole(call, mode, "numpy", Unroll.FIXED_SEQUENCES)
    if isinstance(found, CannotCompile):
        raise found
    outputs = found[0].piece.outputs
    if outputs.stores:
        raise CannotCompile("it assigns to an object, and a model keeps no state")
    if outputs.growing or any(flags for _, _, flags in outputs.paths):
        raise CannotCompile("the structure of its result depends on the data")
    if len({k for _, k, _ in found[0].paths}) < len(found[0].paths):
        raise CannotCompile("it returns one value in two places")
    if mode is Mode.GRAD and not found[0].is_fused:
        raise CannotCompile("it does not return one real number; export its s2sad.vjp instead")
    return found[0].for_any_sizes(), found[1]


def _parameter_names(call: Invocation) -> dict[Key, str]:
    """Return each argument's name, through decorators, partials and the wrapper for `outputs=`."""
    callee = call.callee.function if call.outputs else call.callee
    parameters = parameters_of(callee) or []
    known = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    names: dict[Key, str] = {k: f"arg{k}" for k in range(len(call.args))}
    return names | dict(enumerate(known)) | {name: name for name in call.keywords}


def _dotted(name: str, path: Sequence[tuple[str, Any]]) -> str:
    return ".".join([name, *(str(key) for _, key in path)])


def _interface(
    whole: WholeCall, call: Invocation, flat: Sequence[Any]
) -> tuple[dict[int, str], dict[int, Any], dict[str, Any]]:
    """Return the inputs, the constants and the outputs of a model.

    Globals, defaults and what the code was specialised on are constants.
    """
    names = _parameter_names(call)
    piece, taken = whole.piece, set[str]()
    params, results = piece.function.body.params, piece.function.body.results

    def unique(name: str) -> str:
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    inputs, constants = {}, {}
    for k, (param, source) in enumerate(zip(params, piece.sources)):
        if not isinstance(param.type, Scalar | Array):
            continue
        if source.argument is None or param in piece.inputs.pinned:
            constants[k] = flat[k]
        else:
            suffix = ".length" if source.conversion.startswith("len") else ""
            inputs[k] = unique(_dotted(names[source.argument], source.path) + suffix)
    for key in whole.wrt:
        if unread := [path for path, _ in leaves(call[key]) if (key, path) not in whole.places]:
            raise CannotCompile(f"it never reads {_dotted(names[key], unread[0])}, which is in wrt")

    skipped = int(whole.has_aux)  # the first step of a path then chooses the value or the rest
    paths = {k: path[skipped:] for path, k, _ in reversed(whole.paths)}
    for number, k in enumerate(() if whole.is_fused else whole.adjoint.seeds):
        inputs[len(params) + number] = unique(_dotted("seed", paths[k]))
    values, aux = dict[str, Any](), dict[str, Any]()
    for path, k, _ in piece.outputs.paths:
        is_aux = whole.has_aux and path[0] == ("item", 1)
        if isinstance(kind := results[k].type, Scalar | Array):
            name = unique(_dotted("aux" if is_aux else "value", path[skipped:]))
            (aux if is_aux else values)[name] = k, kind.dtype
    gradients = {
        unique(_dotted(f"d_{names[key]}", path)): (len(results) + k, np.result_type(flat[leaf]))
        for key in whole.wrt
        for k, (leaf, (owner, path)) in enumerate(zip(whole.inputs, whole.places))
        if owner == key
    }
    return inputs, constants, values | gradients | aux
