"""Finds the values that are live, and removes operations and results in place."""

from __future__ import annotations

from collections.abc import Callable
from itertools import compress

from s2sad.ir.nodes import Loop, Map, Operation, Region, Value, variables, walk
from s2sad.support.graphs import closure


def live_values(body: Region, is_optional: Callable[[Operation], bool]) -> set[Value]:
    """Return what the results and the calls need. An optional call counts only if it is needed."""
    roots, sources = list(body.results), dict[Value, list[Value]]()
    for op in walk(body):
        if isinstance(op, Loop):
            roots += [op.iterable or op.condition, op.condition, op.body.results[0]]
            for result, state, *given in zip(op.results, op.state, op.initial, op.next_state):
                sources[result], sources[state] = [state], given
        elif is_optional(op):
            sources.update(dict.fromkeys(op.results, list(variables(op.operands))))
        else:
            roots += variables(op.operands)
            for result, *given in zip(op.results, *(region.results for region in op.regions)):
                sources[result] = given
    return closure(roots, sources.get)


def remove_operations(region: Region, is_removed: Callable[[Operation], bool]) -> None:
    """Remove operations from a region, and from all the regions inside it."""
    region.operations = [op for op in region.operations if not is_removed(op)]
    for op in region.operations:
        for inner in op.regions:
            remove_operations(inner, is_removed)


def keep_results(op: Operation, is_kept: Callable[[Value], bool]) -> None:
    """Drop the other results of an operation, with what yields them. A loop's go by its state."""
    kept = list(map(is_kept, op.state if isinstance(op, Loop) else op.results))
    op.results = list(compress(op.results, kept))
    if isinstance(op, Map):
        op.outputs = list(compress(op.outputs, kept))
    if isinstance(op, Loop):
        op.initial, kept = list(compress(op.initial, kept)), [True, *kept]
        op.body.params = list(compress(op.body.params, kept))
    for region in op.regions:
        region.results = list(compress(region.results, kept))
