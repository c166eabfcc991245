"""A call as a primitive of JAX, with rules for `jvp`, transposition, `vmap` and compilation.

Its parameter `step` is a call, or one of the sweeps of a call that `sweeps.py` defines.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray, Tracer
from jax.extend.core import Primitive, primal_dtype_to_tangent_dtype
from jax.interpreters import ad, batching, mlir

from s2sad.bridges.bridged import Bridged
from s2sad.bridges.calls import Active, AdjointCall, Arrays, FlatCall, TangentCall, split_arguments
from s2sad.bridges.results import stand_in, type_of
from s2sad.bridges.sweeps import TICKET, BackwardSweep, BothSweeps, ForwardSweep


class JaxFunction(Bridged):
    """What `to_jax` returns."""

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        arguments, arrays = split_arguments(args, keywords, _is_array)
        arrays = [x.astype(np.float32) if x.dtype == jnp.bfloat16 else x for x in arrays]
        call = FlatCall(self._model, arguments, jax.dtypes.canonicalize_dtype)
        if self._like is not None:
            call.assume_form(self._like, arrays)
        outputs = _bind(call, arrays) if _is_traced(arrays) else _evaluate(*arrays, step=call)
        return call.known_form.template.fill(outputs)


class _TicketedTangent:
    """A tangent call that also takes a ticket, so that its transpose can be a backward sweep."""

    def __init__(self, call: TangentCall, forward: ForwardSweep) -> None:
        self.call, self.forward = call, forward

    def run(self, inputs: Arrays) -> list[Any]:
        return self.call.run(inputs[:-1])


Step = FlatCall | BothSweeps | ForwardSweep | BackwardSweep | _TicketedTangent

_primitive = Primitive("s2sad")
_primitive.multiple_results = True
_to_device = jax.jit(lambda arrays: [*map(jnp.asarray, arrays)])  # far quicker than `device_put`


def _is_array(value: Any) -> bool:
    return isinstance(value, jax.Array)


def _is_traced(arrays: Arrays) -> bool:
    return any(isinstance(x, Tracer) for x in arrays)


def _call_of(step: Step) -> FlatCall:
    return step if isinstance(step, FlatCall) else step.call


def _bind(step: Step, inputs: Arrays) -> list[Any]:
    return list(_primitive.bind(*inputs, step=step))


def _require_form(call: FlatCall, inputs: Arrays) -> None:
    if call.form is None:
        types = [type_of(x) for x in inputs]
        call.find_form([[stand_in(kind, integer) for kind in types] for integer in (1, 0)])


def _evaluate(*inputs: Any, step: Step) -> list[Any]:
    return list(_to_device(step.run([np.asarray(x) for x in inputs])))


def _result_types(*inputs: Any, step: Step) -> list[Any]:
    _require_form(call := _call_of(step), inputs)
    types = list(call.known_form.types)
    if isinstance(step, ForwardSweep):
        types.append(TICKET)
    elif isinstance(step, BothSweeps):
        types += [type_of(inputs[k]) for k in step.active]
    return [ShapedArray(*kind) for kind in types]


def _lower(ctx: Any, *operands: Any, step: Step) -> Any:
    """Lower a step as `jax.pure_callback` does, less its detour through JAX's own arrays."""
    results, _, _ = mlir.emit_python_callback(
        *(ctx, lambda *inputs: step.run(inputs), None, operands, ctx.avals_in, ctx.avals_out),
        has_side_effect=False,
        returns_token=False,
    )
    return results


def _batch(inputs: Arrays, axes: Sequence[int | None], *, step: Step) -> Any:
    """Apply the step to each row."""
    mapped = {
        k: jnp.moveaxis(inputs[k], axis, 0) for k, axis in enumerate(axes) if axis is not None
    }

    def apply(row: dict[int, Any]) -> list[Any]:
        return _bind(step, [row.get(k, x) for k, x in enumerate(inputs)])

    count = len(next(iter(mapped.values())))
    if _is_traced(inputs) or not count:
        outputs = jax.lax.map(apply, mapped)
    else:  # nothing has to be compiled
        arrays = {k: np.asarray(x) for k, x in mapped.items()}
        rows = [apply({k: x[row] for k, x in arrays.items()}) for row in range(count)]
        outputs = [jnp.asarray(np.stack(column)) for column in zip(*rows)]
    return outputs, [0] * len(outputs)


def _jvp(inputs: Arrays, tangents: Arrays, *, step: Step) -> tuple[list[Any], list[Any]]:
    active = tuple(k for k, tangent in enumerate(tangents) if not _is_zero(tangent))
    given = [tangents[k] for k in active]
    if not active:
        outputs, derivatives = _bind(step, inputs), list[Any]()
    elif type(step) is FlatCall:
        outputs, derivatives = _first_derivatives(step, inputs, active, given)
    else:
        outputs, derivatives = _bind(step, inputs), _higher_derivatives(step, inputs, active, given)
    rest = iter(derivatives)
    return outputs, [next(rest) if active and _is_inexact(y) else _zero(y) for y in outputs]


def _first_derivatives(
    call: FlatCall, inputs: Arrays, active: Active, tangents: Arrays
) -> tuple[list[Any], list[Any]]:
    """Return the outputs and the tangents of the inexact ones, so that `grad` needs one pass."""
    if is_traced := _is_traced(inputs):
        _require_form(call, inputs)
    if call.form is not None and call.form.is_one_float:
        value, *gradients = _bind(BothSweeps(call, active), inputs)
        terms = (jnp.sum(jnp.real(jnp.conj(g) * t)) for g, t in zip(gradients, tangents))
        return [value], [jnp.asarray(sum(terms), value.dtype)]
    # Outside `jit`, this runs before JAX has told whether it will transpose.
    forward = ForwardSweep(call, active, is_awaited=_is_traced(tangents) and not is_traced)
    *outputs, ticket = _bind(forward, inputs)
    linear = _TicketedTangent(TangentCall(call, active), forward)
    return outputs, _bind(linear, [*inputs, *tangents, ticket])


def _higher_derivatives(step: Step, inputs: Arrays, active: Active, tangents: Arrays) -> list[Any]:
    call = _call_of(step)
    inputs = inputs[: call.count]  # less any ticket
    derivatives = _bind(TangentCall(call, active), [*inputs, *tangents])
    if isinstance(step, BothSweeps):
        gradient, one = AdjointCall(call, step.active, inputs), jnp.ones(*call.known_form.types[0])
        derivatives += _bind(TangentCall(gradient, active), [*inputs, one, *tangents])
    return derivatives


def _transpose(cotangents: Arrays, *inputs: Any, step: Step) -> list[Any]:
    """Transpose a step, which is linear in its undefined inputs, by its adjoint at zero."""
    call = _call_of(step)
    linear = tuple(k for k, x in enumerate(inputs) if ad.is_undefined_primal(x))
    seeds = [_conjugate(ad.instantiate_zeros(cotangents[k])) for k in call.known_form.inexact]

    def point(count: int) -> list[Any]:
        types = {k: type_of(inputs[k].aval) for k in linear}
        return [jnp.zeros(*types[k]) if k in types else inputs[k] for k in range(count)]

    if isinstance(call, TangentCall) and min(linear) >= call.base.count:
        primals, places = point(call.base.count), range(call.base.count, call.count)
        adjoint = AdjointCall(call.base, call.active, primals)
        if isinstance(step, _TicketedTangent):
            step.forward.is_awaited = True
            gradients = _bind(BackwardSweep(adjoint, step.forward), [*primals, *seeds, inputs[-1]])
        else:
            gradients = _bind(adjoint, [*primals, *seeds])
        found = dict(zip(places, gradients))
    else:
        primals = point(call.count)
        found = dict(zip(linear, _bind(AdjointCall(call, linear, primals), [*primals, *seeds])))
    return [_conjugate(found[k]) if k in linear else None for k in range(len(inputs))]


def _conjugate(array: Any) -> Any:
    """Convert between our gradient and JAX's cotangent, which is its conjugate."""
    return jnp.conj(array) if array.dtype.kind == "c" else array


def _is_inexact(array: Any) -> bool:
    return bool(array.dtype.kind in "fc")


def _is_zero(tangent: Any) -> bool:
    return type(tangent) is ad.Zero or not _is_inexact(tangent)


def _zero(array: Any) -> Any:
    return ad.Zero(ShapedArray(array.shape, primal_dtype_to_tangent_dtype(array.dtype)))


_primitive.def_impl(_evaluate)
_primitive.def_abstract_eval(_result_types)
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch
mlir.register_lowering(_primitive, _lower, cacheable=False)
