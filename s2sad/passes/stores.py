"""Removes writes to an adjoint that nothing reads afterwards."""

from __future__ import annotations

import numpy as np

from s2sad.analysis.aliases import Aliases
from s2sad.analysis.effects import arrays_read, is_view
from s2sad.ir.nodes import (
    Call,
    Function,
    Operation,
    Region,
    Value,
    calls_in,
    reads,
    variables,
    walk,
)
from s2sad.ir.primitives import WRITES
from s2sad.ir.pruning import remove_operations


def remove_dead_stores(function: Function) -> bool:
    pullback = function.pullback
    if pullback is None or not any(map(_is_write, walk(pullback))):
        return False
    return _prune(pullback, Aliases(function))


def _is_write(op: Operation) -> bool:
    return isinstance(op, Call) and op.function in WRITES


def remove_unread_buffers(function: Function) -> None:
    """Drop every write to an array that the compiler made, and whose contents nothing reads.

    That is the fate of a gradient of which only the tangent is wanted.
    """
    aliases, body = Aliases(function), function.body
    calls = list(calls_in(body))
    unread = {op.results[0] for op in calls if op.function is np.zeros and op.derived}
    unread -= set(map(aliases.root, variables(body.results)))
    for op in walk(body):
        passed = variables(value for region in op.regions for value in region.results)
        read = arrays_read(op)[1:] if _is_write(op) else arrays_read(op)
        unread -= set(map(aliases.root, [*passed, *([] if is_view(op) else read)]))
    dead = {op for op in calls if op.function in WRITES and aliases.root(op.args[0]) in unread}
    remove_operations(body, dead.__contains__)


def _prune(region: Region, aliases: Aliases) -> bool:
    """Remove the dead writes to buffers that a region makes, and tell whether there were any."""
    made = {
        op.results[0]
        for op in region.operations
        if isinstance(op, Call) and op.function in (np.zeros, np.ndarray.copy) and op.results
    }
    read: set[Value] = set(map(aliases.root, variables(region.results)))
    kept, has_pruned = [], False
    for op in reversed(region.operations):
        if isinstance(op, Call) and op.function in WRITES:
            holders = aliases.sharing(op.args[0])
            if aliases.root(op.args[0]) in made and read.isdisjoint(holders):
                has_pruned = True
                continue
        if not is_view(op):
            read.update(map(aliases.root, reads(op) if op.regions else arrays_read(op)))
        for inner in op.regions:
            has_pruned |= _prune(inner, aliases)
        kept.append(op)
    region.operations = kept[::-1]
    return has_pruned
