"""A call as a `torch.autograd.Function`, in both modes and under the transforms of `torch.func`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from s2sad.bridges.bridged import Bridged
from s2sad.bridges.calls import (
    Active,
    AdjointCall,
    DerivedCall,
    FlatCall,
    FlatPullback,
    TangentCall,
    split_arguments,
)
from s2sad.bridges.results import ArrayType

_NUMPY_DTYPES = {
    getattr(torch, name): np.dtype(name)
    for name in ("float16", "float32", "float64", "complex64", "complex128")
}


class TorchFunction(Bridged):
    """What `to_torch` returns."""

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        if torch.compiler.is_compiling():
            return torch.compiler.disable(self._call)(args, keywords)
        return self._call(args, keywords)

    def _call(self, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        arguments, tensors = split_arguments(args, keywords, torch.is_tensor)
        call = FlatCall(self._model, arguments)
        outputs = _apply(call, [_for_numpy(tensor) for tensor in tensors])
        if elsewhere := [tensor.device for tensor in tensors if not tensor.is_cpu]:
            outputs = [output.to(elsewhere[0]) for output in outputs]
        return call.known_form.template.fill(outputs)


def _for_numpy(tensor: Any) -> Any:
    """Move a tensor to the CPU and give it a dtype that NumPy has, where autograd sees that."""
    tensor = tensor if tensor.is_cpu else tensor.cpu()
    is_unknown = tensor.is_floating_point() and tensor.dtype not in _NUMPY_DTYPES
    return tensor.float() if is_unknown else tensor


def _apply(call: FlatCall, tensors: Sequence[Any]) -> Sequence[Any]:
    # The derivatives of a derivative are seldom wanted, even when autograd prepares for them.
    records = torch.is_grad_enabled() and not isinstance(call, DerivedCall)
    active = tuple([k for k, x in enumerate(tensors) if records and x.requires_grad])
    operation = _Operation if torch._C._are_functorch_transforms_active() else _EagerOperation
    outputs: Sequence[Any] = operation.apply(_Application(call, active), *tensors)
    return outputs


def _is_unobserved(tensors: Sequence[Any]) -> bool:
    """Tell whether no derivative is being taken of what is now done with these tensors."""
    if torch.is_grad_enabled() or torch._C._are_functorch_transforms_active():
        return False
    is_plain = not any(map(torch._C._functorch.is_functorch_wrapped_tensor, tensors))
    return is_plain and forward_ad._current_level < 0


class _Application:
    """One use of a call. If any inputs are `active`, its forward pass leaves a `pullback` here."""

    def __init__(self, call: FlatCall, active: Active) -> None:
        self.call, self.active = call, active
        self.pullback: FlatPullback | None = None


class _Operation(torch.autograd.Function):  # type: ignore[misc]
    """A call as autograd sees it, with rules for both modes and for `vmap`."""

    @staticmethod
    def forward(use: _Application, *tensors: Any) -> tuple[Any, ...]:
        inputs = [tensor.numpy(force=True) for tensor in tensors]
        if use.active:
            outputs, use.pullback = use.call.record(inputs, use.active)
        else:
            outputs = use.call.run(inputs)
        return tuple(map(torch.from_numpy, outputs))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], outputs: tuple[Any, ...]) -> None:
        ctx.use, *tensors = inputs
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *seeds: Any) -> tuple[Any, ...]:
        use, tensors, form = ctx.use, ctx.saved_tensors, ctx.use.call.known_form
        active = tuple([k for k, is_needed in enumerate(ctx.needs_input_grad[1:]) if is_needed])
        pullback = use.pullback if active == use.active else None
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            use.pullback = None  # free the tape along with the saved tensors
        given = [_zeros(form.types[k]) if seeds[k] is None else seeds[k] for k in form.inexact]
        if pullback and _is_unobserved(given):
            gradients: Any = map(torch.from_numpy, pullback([x.numpy(force=True) for x in given]))
        else:
            types = {k: _type_of(tensors[k]) for k in active}
            gradients = _apply(AdjointCall(use.call, active, types, pullback), [*tensors, *given])
        return None, *map(dict(zip(active, gradients)).get, range(len(tensors)))

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
        call, form = ctx.use.call, ctx.use.call.known_form
        active = tuple(k for k, tangent in enumerate(tangents) if tangent is not None)
        inputs = [*ctx.saved_tensors, *(tangents[k] for k in active)]
        derivatives = _apply(TangentCall(call, active), inputs)
        return tuple(map(dict(zip(form.inexact, derivatives)).get, range(len(form.types))))

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], use: _Application, *tensors: Any) -> Any:
        """Apply the call to each row. Autograd then has a pullback for each."""
        if not info.batch_size:
            raise ValueError("a function from s2sad.to_torch cannot be mapped over no rows")
        rows = []
        for k in range(info.batch_size):
            row = [x if axis is None else x.select(axis, k) for x, axis in zip(tensors, axes[1:])]
            rows.append(_apply(use.call, row))
        outputs = tuple(map(torch.stack, zip(*rows)))
        return outputs, (0,) * len(outputs)


class _EagerOperation(_Operation):
    """The same without `setup_context`, which is slow, and which only `torch.func` needs."""

    setup_context = staticmethod(torch.autograd.Function.setup_context)

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple[Any, ...]:
        outputs = _Operation.forward(*inputs)
        _Operation.setup_context(ctx, inputs, outputs)
        return outputs


def _type_of(tensor: Any) -> ArrayType:
    return ArrayType(tensor.shape, _NUMPY_DTYPES[tensor.dtype])


def _zeros(kind: ArrayType) -> Any:
    return torch.from_numpy(np.zeros(*kind))
