"""Exports a derivative as an ONNX model, with the user's names on its inputs and outputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sad.api.transformed import Transformed, ValueAndGrad, Vjp
from s2sad.api.transforms import Differentiable
from s2sad.compile.direct import Direct, find_direct
from s2sad.compile.invocation import Invocation, Key, name_of, parameters_of, position_of
from s2sad.compile.pipeline import compiler_for
from s2sad.ir.types import Array, Scalar
from s2sad.passes.closures import fuse, joined
from s2sad.runtime.structure import leaves
from s2sad.support.errors import CannotCompile, refusal

if TYPE_CHECKING:
    import onnx


def to_onnx(transformed: Any, /, *args: Any, **keywords: Any) -> onnx.ModelProto:
    """Return a model of the value and the gradient, for arguments of these dtypes and ranks.

    `transformed` comes from `grad`, `value_and_grad`, `vjp` or `differentiate`. The inputs are
    named after the parameters, and the outputs are `value` and then `d_x` for each `x` in `wrt`.
    The model of a `vjp` also takes `seed`. Nothing is run.
    """
    try:
        from s2sad.backends.onnx import to_model
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError("to_onnx needs ONNX: pip install 's2sad[onnx]'") from error
    if isinstance(transformed, Differentiable):
        transformed = transformed.value_and_grad
    if not isinstance(transformed, ValueAndGrad | Vjp):
        raise TypeError(
            f"to_onnx takes what grad, value_and_grad or vjp gives, not {transformed!r}"
        )
    call = transformed._invoke(args, keywords)
    try:
        direct, flat = _adjoint(transformed, call)
        function = fuse(direct.function) if direct.is_fused else joined(direct.function)
        return to_model(function, *_interface(direct, call, flat))
    except CannotCompile as why:
        raise refusal(
            f"cannot export {name_of(transformed._function)} to ONNX",
            why.position or position_of(transformed._function),
            f"That is because {why.reason}.",
            "Write that with other operations, or export Python with `s2sad dump --standalone`.",
        ) from None


def _adjoint(transformed: Transformed, call: Invocation) -> tuple[Direct, Sequence[Any]]:
    has_aux, scalar = transformed._options.has_aux, transformed.scalar
    found = find_direct(compiler_for("numpy"), call, has_aux, scalar, Direct)
    if isinstance(found, CannotCompile):
        raise found
    outputs = found[0].program.outputs
    if outputs.stores:
        raise CannotCompile("it assigns to an object, and a model keeps no state")
    if outputs.growing or any(flags for _, _, flags in outputs.paths):
        raise CannotCompile("the structure of its result depends on the data")
    if len({k for _, k, _ in found[0].paths}) < len(found[0].paths):
        raise CannotCompile("it returns one value in two places")
    if scalar and not found[0].is_fused:
        raise CannotCompile("it does not return one real number; export its s2sad.vjp instead")
    return found


def _parameter_names(call: Invocation) -> dict[Key, str]:
    """Look through decorators, partials and the wrapper for `outputs=`, as a caller does."""
    callee = call.callee.function if call.outputs else call.callee
    parameters = parameters_of(callee) or []
    known = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    names: dict[Key, str] = {k: f"arg{k}" for k in range(len(call.args))}
    return names | dict(enumerate(known)) | {name: name for name in call.keywords}


def _dotted(name: str, path: Sequence[tuple[str, Any]]) -> str:
    return ".".join([name, *(str(key) for _, key in path)])


def _interface(
    direct: Direct, call: Invocation, flat: Sequence[Any]
) -> tuple[dict[int, str], dict[int, Any], dict[str, Any]]:
    """Globals, defaults and what the code was specialised on are constants of the model."""
    names = _parameter_names(call)
    program, taken = direct.program, set[str]()
    params, results = program.function.body.params, program.function.body.results

    def unique(name: str) -> str:
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    inputs, constants = {}, {}
    for k, (param, source) in enumerate(zip(params, program.specialisation.sources)):
        if not isinstance(param.type, Scalar | Array):
            continue
        if source.argument is None or param in program.specialisation.tracer.inputs.pinned:
            constants[k] = flat[k]
        else:
            suffix = ".length" * source.conversion.startswith("len")
            inputs[k] = unique(_dotted(names[source.argument], source.path) + suffix)
    for key in direct.wrt:
        if unread := [path for path, _ in leaves(call[key]) if (key, path) not in direct.places]:
            raise CannotCompile(f"it never reads {_dotted(names[key], unread[0])}, which is in wrt")

    skipped = int(direct.has_aux)  # the first step of a path then chooses the value or the rest
    paths = {k: path[skipped:] for path, k, _ in reversed(direct.paths)}
    for number, k in enumerate(() if direct.is_fused else direct.adjoint.seeds):
        inputs[len(params) + number] = unique(_dotted("seed", paths[k]))
    values, aux = dict[str, Any](), dict[str, Any]()
    for path, k, _ in program.outputs.paths:
        is_aux = direct.has_aux and path[0] == ("item", 1)
        if isinstance(kind := results[k].type, Scalar | Array):
            name = unique(_dotted("aux" if is_aux else "value", path[skipped:]))
            (aux if is_aux else values)[name] = k, kind.dtype
    gradients = {
        unique(_dotted(f"d_{names[key]}", path)): (len(results) + k, np.result_type(flat[leaf]))
        for key in direct.wrt
        for k, (leaf, (owner, path)) in enumerate(zip(direct.inputs, direct.places))
        if owner == key
    }
    return inputs, constants, values | gradients | aux
