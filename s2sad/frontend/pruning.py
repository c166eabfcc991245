"""Removes the results of branches and loops that nothing reads."""

from __future__ import annotations

from collections.abc import Container
from itertools import compress

from s2sad.ir.nodes import Call, If, Loop, Operation, Region, Value, walk


def prune(body: Region, optional: Container[Operation]) -> None:
    """Work in place. Of the calls, only those that are `optional` may go."""
    _sweep(body, _find_live(body, optional), optional)


def _find_live(body: Region, optional: Container[Operation]) -> set[Value]:
    pending = list(body.results)
    sources: dict[Value, list[Value]] = {}
    for op in walk(body):
        if op in optional:
            sources[op.results[0]] = op.operands
        elif isinstance(op, Loop):
            pending += [op.iterable or op.condition, op.condition, op.body.results[0]]
            for result, state, first, last in zip(op.results, op.state, op.initial, op.next_state):
                sources[result], sources[state] = [state], [first, last]
        else:
            pending += op.operands
            for index, result in enumerate(op.results):
                sources[result] = [region.results[index] for region in op.regions]
    live: set[Value] = set()
    while pending:
        if (value := pending.pop()) not in live:
            live.add(value)
            pending += sources.get(value, ())
    return live


def _sweep(region: Region, live: set[Value], optional: Container[Operation]) -> None:
    kept = []
    for op in region.operations:
        wanted = [value in live for value in (op.state if isinstance(op, Loop) else op.results)]
        if isinstance(op, Loop):
            op.initial = list(compress(op.initial, wanted))
            op.body.params = list(compress(op.body.params, [True, *wanted]))
            op.body.results = list(compress(op.body.results, [True, *wanted]))
        else:
            for inner in op.regions:
                inner.results = list(compress(inner.results, wanted))
        if not (isinstance(op, Call) and op.unpacks):
            op.results = list(compress(op.results, wanted))
        for inner in op.regions:
            _sweep(inner, live, optional)
        idle = isinstance(op, If) and not any(inner.operations for inner in op.regions)
        if op.results or not (idle or op in optional):
            kept.append(op)
    region.operations = kept
