"""Writes out the operations that were kept whole for differentiation."""

from __future__ import annotations

from s2sad.ir.cloning import clone_function, clone_region
from s2sad.ir.nodes import Call, Function, Operation, Region, Value, substitute, walk_all
from s2sad.ir.primitives import Deferred, turn


def expand(function: Function) -> Function:
    """Return a function with no `Deferred` operation: itself, or else a copy."""
    if not any(_is_deferred(op) for op in walk_all(function)):
        return function
    function, replacements = clone_function(function), dict[Value, Value]()
    for region in function.regions:
        _expand(region, replacements)
    for region in function.regions:
        substitute(region, replacements)
    return function


def pasted(function: Function, args: list[Value]) -> Region:
    """Return a copy of a function's operations and results, for these arguments."""
    operations = [op for op in function.body.operations if getattr(op, "function", 0) is not turn]
    body = Region([], operations, function.body.results)
    return clone_region(body, dict(zip(function.body.params, args, strict=True)))


def _is_deferred(op: Operation) -> bool:
    return isinstance(op, Call) and isinstance(op.function, Deferred)


def _expand(region: Region, replacements: dict[Value, Value]) -> None:
    operations, region.operations = region.operations, []
    for op in operations:
        for inner in op.regions:
            _expand(inner, replacements)
        if isinstance(op, Call) and _is_deferred(op):
            body = pasted(op.function.expansion, [replacements.get(arg, arg) for arg in op.args])
            replacements.update(zip(op.results, body.results))
            region.operations += body.operations
        else:
            region.operations.append(op)
