"""Takes the `assume` out of a function that runs behind guards, which have tested the same."""

from __future__ import annotations

from s2sad.ir.cloning import clone_function
from s2sad.ir.nodes import Call, Function, Operation
from s2sad.passes.dead import remove_dead
from s2sad.runtime import assume


def unchecked(function: Function) -> Function:
    """Return a function with no `assume`: itself, or else a copy."""
    if not any(map(_is_assume, function.body.operations)):
        return function
    copy = clone_function(function)
    copy.body.operations = [op for op in copy.body.operations if not _is_assume(op)]
    remove_dead(copy)
    return copy


def _is_assume(op: Operation) -> bool:
    return isinstance(op, Call) and op.function is assume
