"""The export of a derivative to ONNX."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from s2sad.api.transformed import ValueAndGrad, Vjp
from s2sad.api.transforms import Differentiable
from s2sad.inspect.export import onnx_model

if TYPE_CHECKING:
    import onnx


def to_onnx(transformed: Any, /, *args: Any, **keywords: Any) -> onnx.ModelProto:
    """Return a model of the value and the gradient, for arguments of these dtypes and ranks.

    `transformed` comes from `grad`, `value_and_grad`, `vjp` or `differentiate`. The inputs are
    named after the parameters, and the outputs are `value` and then `d_x` for each `x` in `wrt`.
    The model of a `vjp` also takes `seed`. Nothing is run.
    """
    if isinstance(transformed, Differentiable):
        transformed = transformed.value_and_grad
    if not isinstance(transformed, ValueAndGrad | Vjp):
        raise TypeError(
            f"to_onnx takes what grad, value_and_grad or vjp gives, not {transformed!r}"
        )
    return onnx_model(transformed._invoke(args, keywords), transformed._mode)
