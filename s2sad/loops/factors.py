"""The solves that can share one factorisation: those of a loop, and a solve with its adjoint."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from s2sad.analysis.effects import written_by
from s2sad.analysis.flows import Flows
from s2sad.ir.nodes import Call, Loop, Operation, Region, Value, walk
from s2sad.ir.types import Array


class SharedSolve(NamedTuple):
    """A solve with some form of `matrix`, which stays the same for one step of the `home` loop.

    That loop is given by its counter, and is None for the whole function.
    """

    matrix: Value
    home: Value | None
    is_transposed: bool
    is_conjugate: bool


def shared_solves(region: Region, flows: Flows) -> dict[Operation, SharedSolve]:
    places = dict(_with_loops(region, ()))
    makers = {value: op for op in places for value in op.results}
    homes = {value: loops for op, loops in places.items() for value in op.results}
    homes |= {
        v: (*loops, op) for op, loops in places.items() if isinstance(op, Loop) for v in op.state
    }
    groups: dict[Value, dict[Operation, SharedSolve]] = defaultdict(dict)
    for op in places:
        if isinstance(op, Call) and _is_plain_solve(op):
            matrix, *form = _origin(op.args[0], makers, flows)
            home = homes.get(matrix, ())
            groups[matrix][op] = SharedSolve(matrix, home[-1].item if home else None, *form)
    found: dict[Operation, SharedSolve] = {}
    order = list(places)
    for matrix, solves in groups.items():
        depth = len(homes.get(matrix, ()))
        spans = [(*places[op], op)[depth] for op in solves]  # a solve, or the loop around it
        between = order[order.index(spans[0]) : order.index(spans[-1]) + 1]
        writes = (array for op in between for array in written_by(op))
        is_repeated = len(spans) > 1 or isinstance(spans[0], Loop)
        if is_repeated and not any(flows[array] is flows[matrix] for array in writes):
            found |= solves
    return found


def reuses_factors(loop: Loop, solves: Mapping[Operation, SharedSolve]) -> bool:
    """Tell whether the steps of a loop share a factorisation."""
    inside = list(walk(loop.body))
    counters = {op.item for op in (loop, *inside) if isinstance(op, Loop)}
    return any(solves[op].home not in counters for op in inside if op in solves)


def _with_loops(
    region: Region, loops: tuple[Loop, ...]
) -> Iterator[tuple[Operation, tuple[Loop, ...]]]:
    for op in region.operations:
        yield op, loops
        for inner in op.regions:
            yield from _with_loops(inner, (*loops, op) if isinstance(op, Loop) else loops)


def _is_plain_solve(op: Call) -> bool:
    if op.function is not np.linalg.solve or len(op.args) != 2 or not op.results:
        return False
    a, x = op.args[0].type, op.results[0].type
    if not (isinstance(a, Array) and isinstance(x, Array)):
        return False
    return a.ndim == 2 and x.ndim in (1, 2) and a.dtype == x.dtype


def _origin(
    matrix: Value, makers: Mapping[Value, Operation], flows: Flows
) -> tuple[Value, bool, bool]:
    """Follow a matrix back through transposes and conjugates, and say which are left over."""
    op = makers.get(matrix)
    if isinstance(op, Call) and len(op.args) == 1 and not op.keywords:
        is_lasting_copy = not (flows[matrix].written or flows[op.args[0]].written)
        if op.function is np.transpose or (op.function is np.conjugate and is_lasting_copy):
            origin, is_transposed, is_conjugate = _origin(op.args[0], makers, flows)
            if op.function is np.transpose:
                return origin, not is_transposed, is_conjugate
            return origin, is_transposed, not is_conjugate
    return matrix, False, False
