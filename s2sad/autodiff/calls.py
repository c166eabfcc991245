"""The backward step of a call of a subroutine: a call of the pullback that its adjoint returned.

    y = helper(x)     becomes     y, pullback = helper_vjp(x)    ...    d_x += pullback(d_y)

An adjoint keeps its arguments and results by reference. So the caller hands in a copy of an
argument that may change before the backward pass, and goes on with a copy of such a result.
A write to a copy would be lost, so an adjoint that needs an argument which it writes makes all
its own copies instead.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from types import FunctionType

from s2sad.analysis.effects import index_parts
from s2sad.analysis.summaries import retained
from s2sad.autodiff.adjoints import Sum, adjoint_name, adjoint_type, copy_of
from s2sad.autodiff.origins import note_adjoint
from s2sad.autodiff.pullbacks import Pullbacks
from s2sad.autodiff.request import Request, Reversed
from s2sad.ir.nodes import Call, Function, If, Region, Value
from s2sad.ir.subroutines import ApplyPullback, Subroutine, subroutine_calls
from s2sad.ir.types import Array, Object, Scalar
from s2sad.ir.verifier import verify
from s2sad.passes import optimise
from s2sad.support.frozen import frozen

PULLBACK = Object(FunctionType)
Reverse = Callable[[Function, Request], Reversed]


@frozen(eq=False)
class SubroutineAdjoint:
    """The adjoint of a subroutine for one request, as two callees."""

    request: Request
    made: Reversed
    forward: Subroutine
    backward: ApplyPullback
    retained_results: Sequence[int]


class SubroutineReverser:
    """Reverses the calls of subroutines in one function."""

    def __init__(self, function: Function, pullbacks: Pullbacks, reverse: Reverse) -> None:
        self._pullbacks, self._reverse = pullbacks, reverse
        self._t, self._adjoints, self._active = pullbacks.t, pullbacks.adjoints, pullbacks.active
        self._sites: dict[Subroutine, list[Call]] = {}
        for op in subroutine_calls(function):
            self._sites.setdefault(op.function, []).append(op)

    def step(self, op: Call) -> None:
        changed = [*op.results, *(op.args[k] for k in op.function.written)]
        if not any(value in self._active and self._adjoints.has_any(value) for value in changed):
            return
        adjoint = self._adjoint(op.function)
        self._backward(op, adjoint, self._forward(op, adjoint))

    def _adjoint(self, callee: Subroutine) -> SubroutineAdjoint:
        """Return the adjoint of a subroutine.

        One adjoint serves all the calls, so it takes every derivative that any of them needs.
        """
        sites, active = self._sites[callee], self._active
        inputs = {k for op in sites for k, arg in enumerate(op.args) if arg in active}
        outputs = {k for op in sites for k, result in enumerate(op.results) if result in active}
        for known in callee.derivatives:
            assert isinstance(known, SubroutineAdjoint)
            if inputs.issubset(known.request.inputs) and outputs.issubset(known.request.outputs):
                return known
        in_place = bool(callee.written) or (not callee.viewed and _picks(callee.function, inputs))
        request = Request(sorted(inputs), sorted(outputs), exposed=False, in_place=in_place)
        adjoint = _make(callee, request, self._reverse)
        if not set(callee.written).isdisjoint(adjoint.forward.retained):  # no copy would do
            adjoint = _make(callee, replace(request, exposed=True), self._reverse)
        callee.derivatives.append(adjoint)
        return adjoint

    def _forward(self, op: Call, adjoint: SubroutineAdjoint) -> Value:
        """Put the call of the adjoint in the place of `op`, and return the pullback."""
        t, snapshots, callee = self._t, self._pullbacks.snapshots, adjoint.forward
        args = [
            snapshots.kept(arg, op) if k in callee.retained else arg
            for k, arg in enumerate(op.args)
        ]
        with t.inside(snapshots.after[op]):
            with t.as_primal():
                kinds = [*(result.type for result in op.results), PULLBACK]
                *results, pullback = t.emit_call(callee, kinds, args, {}, unpacks=True)
            for k, (old, new) in enumerate(zip(op.results, results)):
                new.name = old.name or _result_name(op.function.function, k)
                if k in adjoint.retained_results and snapshots.exposure.may_change(old, op):
                    new = copy_of(t, new)
                self._pullbacks.expanded[old] = new
        self._pullbacks.removed.add(op)
        pullback.name = f"{self._label(op)}_pullback"
        return pullback

    def _label(self, op: Call) -> str:
        """Name a call after its helper, or after its result if that tells several calls apart."""
        sites = self._sites[op.function]
        names = {each.results[0].name for each in sites if each.results} - {""}
        return op.results[0].name if 1 < len(sites) == len(names) else op.function.function.name

    def _backward(self, op: Call, adjoint: SubroutineAdjoint, pullback: Value) -> None:
        adjoints, made = self._adjoints, adjoint.made
        seeds = {result: adjoints.take(result).base for result in op.results}
        given = [seeds[op.results[k]] or adjoints.zero(op.results[k]) for k in made.seeds]
        adjoints.settle()
        for arg in (op.args[k] for k in made.buffers):
            given.append(adjoints.buffer(arg) if arg in self._active else adjoints.zero(arg))
        receivers = [op.args[k] for k in made.returned]
        kinds = list(map(adjoint_type, receivers))
        gradients = self._t.emit_call(
            adjoint.backward, kinds, [pullback, *given], {}, len(kinds) > 1
        )
        for k, arg, gradient in zip(made.returned, receivers, gradients):
            if arg in self._active:
                if not adjoints.has_any(arg):
                    gradient.name = adjoint_name(arg)
                    note_adjoint(gradient, arg)
                elif len(gradients) > 1:
                    gradient.name = f"d_{arg.name or made.function.body.params[k].name}_part"
                adjoints.give(arg, Sum(gradient, is_buffer=isinstance(arg.type, Array)))


def _make(callee: Subroutine, request: Request, reverse: Reverse) -> SubroutineAdjoint:
    made = reverse(callee.function, request)
    function = optimise(made.function)
    verify(function)
    function.name = f"{function.name}_vjp"
    assert function.pullback is not None
    count, body = len(made.seeds), function.body
    remarks = list(callee.remarks)
    if buffers := [buffer.name for buffer in function.pullback.params[count:]]:
        remarks.append(f"The pullback updates {', '.join(buffers)} in place.")
    # If `exposed`, the pullback has its own copies, and at most measures the caller's arrays.
    retained_args = [] if request.exposed else retained(function, body.params)
    retained_results = [] if request.exposed else retained(function, body.results)
    forward = Subroutine(
        function,
        remarks=remarks,
        written=callee.written,
        viewed=callee.viewed,
        retained=retained_args,
        has_effects=callee.has_effects,
        is_observable=callee.is_observable,
    )
    written = range(1 + count, 1 + count + len(made.buffers))
    backward = ApplyPullback(written=written, has_effects=bool(written))
    return SubroutineAdjoint(request, made, forward, backward, retained_results)


def _picks(function: Function, inputs: set[int]) -> bool:
    """Tell whether a function reads `x[i]` outside any loop, for an argument `x` that varies.

    A whole gradient for each such call would cost a caller's loop time in proportion to `x`.
    """
    varied = {function.body.params[k] for k in inputs}
    return any(
        op.function is operator.getitem
        and op.args[0] in varied
        and any(_is_counter(part) for part in index_parts(op.args[1]))
        for op in _calls_outside_loops(function.body)
    )


def _is_counter(part: Value) -> bool:
    return type(part) is Value and isinstance(part.type, Scalar)


def _calls_outside_loops(region: Region) -> Iterator[Call]:
    for op in region.operations:
        if isinstance(op, Call):
            yield op
        elif isinstance(op, If):
            for inner in op.regions:
                yield from _calls_outside_loops(inner)


def _result_name(function: Function, k: int) -> str:
    name = function.body.results[k].name
    vague = "", "result", *(param.name for param in function.body.params)
    return name if name not in vague else f"{function.name}_value"
