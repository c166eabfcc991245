"""What a transformed function does when a function that is being interpreted calls it."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from s2sad.api import results, transforms
from s2sad.api.directional import Hvp, Jvp
from s2sad.api.matrices import Hessian, Jacobian, Layout, ValueAndJacobian
from s2sad.api.transformed import Grad, Transformed, ValueAndGrad, Vjp
from s2sad.compile.invocation import Invocation
from s2sad.interpreter.handlers import Args, Keywords, call_as_is, handles, handles_instances
from s2sad.interpreter.higher_order import InterpretedInnerCall
from s2sad.interpreter.nested import TapedInnerCall
from s2sad.interpreter.operations import TAPE_ORDERS
from s2sad.interpreter.pieces import offer
from s2sad.interpreter.recording import Recording
from s2sad.runtime.structure import leaves
from s2sad.support.errors import CannotCompile

InnerCall = TapedInnerCall | InterpretedInnerCall


handles(*transforms.TRANSFORMS)(call_as_is)


@handles_instances(Grad, ValueAndGrad, Vjp, Jvp, Hvp, Jacobian, ValueAndJacobian, Hessian)
def _call(run: Recording, callee: Transformed, args: Args, keywords: Keywords) -> Any:
    may_get_a_seed = isinstance(callee, Vjp) and run.variables  # which may be active
    if not may_get_a_seed and not run.reaches_active(callee, args, keywords):
        return run.plain(callee, args, keywords)
    if callee._options.passes:
        run.refusals.refuse(
            "a derivative that has passes",
            "Inside another derivative it would be computed without them.",
            "Give the passes to s2sad.hvp or s2sad.hessian, or leave them out.",
        )
    if not isinstance(outcome := offer(run, callee, args, keywords), CannotCompile):
        return outcome
    if isinstance(callee, Hvp | Hessian):
        return _by_first_derivatives(run, callee, args, keywords)
    call = callee._invoke(args, keywords)
    kind = TapedInnerCall if run.order < TAPE_ORDERS else InterpretedInnerCall
    inner = kind(run, call.callee, call.args, call.keywords, call.wrt)
    value, main = inner.value, results.main(call, inner.value)
    if isinstance(callee, ValueAndGrad):
        gradients = inner.pull_back(results.unit_seed(call, value))
        return callee._returned(value, callee._shaped(gradients), callee._options.has_aux)
    results.require_value(call, value)
    aux = (value[1],) if callee._options.has_aux else ()
    if isinstance(callee, Jvp):
        derivative = inner.push_forward(callee._tangents(keywords))
        return main, results.main(call, derivative), *aux
    if isinstance(callee, Jacobian):
        return callee._returned(value, _jacobian(run, callee, call, inner), bool(aux))
    return main, _Pullback(callee, call, inner), *aux


def _by_first_derivatives(
    run: Recording, callee: Transformed, args: Args, keywords: Keywords
) -> Any:
    options = callee._options
    gradient = Grad(callee._function, options, callee._function)
    if isinstance(callee, Hessian):
        return run.call(Jacobian(gradient, options, gradient), *args, **keywords)
    _, product, *aux = run.call(Jvp(gradient, options, gradient), *args, **keywords)
    return (product, *aux) if aux else product


def _jacobian(run: Recording, callee: Jacobian, call: Invocation, inner: InnerCall) -> Any:
    if callee._options.sparse:
        run.refusals.refuse(
            "a sparse Jacobian",
            f"It depends on {run.variables}, and its pattern is that of one point only.",
            "Use sparse=False, or s2sad.jvp.",
        )
    columns = callee._columns(inner.recorded.inputs)
    rows = Layout(callee._rows(call, inner.recorded.output, columns).tree)

    def column(unit: Any) -> Any:
        parts = [np.zeros(0)]
        for _, leaf in leaves(results.main(call, inner.push_forward(columns.of_vector(unit)))):
            flat = run.call(np.ravel, leaf)
            is_complex = np.iscomplexobj(leaf)
            parts += [run.call(np.real, flat), run.call(np.imag, flat)] if is_complex else [flat]
        return run.call(np.concatenate, parts)

    if callee._options.diagonal:
        units = (np.eye(1, columns.size, k)[0] for k in range(columns.size))
        entries = [run.call(operator.getitem, column(unit), k) for k, unit in enumerate(units)]
        return callee._like_gradient(run.call(np.array, entries), columns, run.call)
    matrix = run.call(np.stack, list(map(column, np.eye(columns.size))), 1)
    return callee._blocks(matrix, rows, columns, run.call)


class _Pullback:
    """It serves for as long as the outer call lasts, since its results are active there."""

    def __init__(self, callee: Transformed, call: Invocation, inner: InnerCall) -> None:
        self._callee, self._call, self._segment = callee, call, inner

    def __call__(self, seed: Any, into: Any = None) -> Any:
        callee, run = self._callee, self._segment.run
        gradient = callee._shaped(self._segment.pull_back(results.whole_seed(self._call, seed)))
        buffers = dict(leaves(into))
        for path, part in leaves(gradient):
            if path in buffers:
                run.call(operator.iadd, buffers[path], part)
        return gradient


handles_instances(_Pullback)(call_as_is)
