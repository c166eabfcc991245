"""Removes the results of branches and loops that nothing reads."""

from __future__ import annotations

from collections.abc import Container

from s2sad.ir.nodes import Call, If, Operation, Region, Value
from s2sad.ir.pruning import keep_results, live_values


def prune(body: Region, optional: Container[Operation]) -> None:
    """Work in place. Of the calls, only those that are `optional` may go."""
    _sweep(body, live_values(body, optional.__contains__), optional)


def _sweep(region: Region, live: set[Value], optional: Container[Operation]) -> None:
    kept = []
    for op in region.operations:
        if not (isinstance(op, Call) and op.unpacks):
            keep_results(op, live.__contains__)
        for inner in op.regions:
            _sweep(inner, live, optional)
        idle = isinstance(op, If) and not any(inner.operations for inner in op.regions)
        if op.results or not (idle or op in optional):
            kept.append(op)
    region.operations = kept
