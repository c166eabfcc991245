"""Two other forms of an adjoint whose pullback closes over its forward pass."""

from __future__ import annotations

from s2sad.ir import primitives
from s2sad.ir.cloning import clone_function
from s2sad.ir.nodes import Call, Const, Function, Region, free_variables, substitute
from s2sad.passes import optimise
from s2sad.passes.interleave import interleave
from s2sad.support.switches import enabled


def joined(adjoint: Function) -> Function:
    """Return one function, from the parameters and the seeds to the results and the gradients."""
    function = clone_function(adjoint)
    body, pullback = function.body, function.pullback
    assert pullback is not None
    turn = Call(Const(primitives.turn), [], position=function.position, derived=True)
    operations = [*body.operations, turn, *pullback.operations]
    whole = Region(body.params + pullback.params, operations, body.results + pullback.results)
    return Function(function.name, whole, None, function.position)


def fuse(adjoint: Function) -> Function:
    """Return one function of the results and then the gradients, for a seed of one."""
    function, count = joined(adjoint), len(adjoint.body.params)
    substitute(function.body, {seed: Const(1.0) for seed in function.body.params[count:]})
    del function.body.params[count:]
    if enabled("interleave"):
        interleave(optimise(function))
    return optimise(function)


def separate(adjoint: Function) -> tuple[Function, Function]:
    """Return a forward pass that also returns what the pullback reads, and a function that
    makes the pullback from that. Several forms of the pullback can then share one forward pass.
    """
    body, pullback = adjoint.body, adjoint.pullback
    assert pullback is not None
    captured = free_variables(pullback)
    forward = Region(body.params, body.operations, [*body.results, *captured])
    return (
        Function(adjoint.name, forward, None, adjoint.position),
        Function(adjoint.name, Region(captured), pullback, adjoint.position),
    )
