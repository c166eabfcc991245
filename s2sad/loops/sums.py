"""Running sums: states of a loop that are only added to, so that their terms may be reordered."""

from __future__ import annotations

import operator
from collections import Counter, defaultdict

from s2sad.ir.nodes import Call, If, Loop, Operation, Region, Value, reads, variables
from s2sad.ir.types import Scalar


def carries_only_sums(loop: Loop) -> bool:
    """Tell whether each state of a loop is a sum of floats."""
    return all(
        isinstance(state.type, Scalar)
        and state.type.dtype.kind == "f"
        and _only_accumulates(loop.body, state, k + 1)
        for k, state in enumerate(loop.state)
    )


def plain_sums(loop: Loop, body: Region) -> list[Call]:
    """Return each `total += term` that is all that a loop's body does with a state."""
    readers, yields, found = _readers(body), Counter(body.results), []
    for state, final in zip(loop.state, loop.next_state):
        if len(readers[state]) != 1 or readers[final] or (yields[state], yields[final]) != (0, 1):
            continue
        (op,) = readers[state]
        if isinstance(op, Call) and op.function is operator.add and op.results == [final]:
            found.append(op)
    return found


def _readers(region: Region) -> dict[Value, list[Operation]]:
    found: dict[Value, list[Operation]] = defaultdict(list)
    for op in region.operations:
        for value in reads(op):
            found[value].append(op)
    return found


def _only_accumulates(region: Region, total: Value, place: int) -> bool:
    """Tell whether a region adds to a number, yields it at one place, and reads it nowhere else."""
    readers, yields = _readers(region), Counter(variables(region.results))
    while readers[total]:
        if yields[total] or len(set(readers[total])) > 1:
            return False
        if (following := _after(readers[total][0], total)) is None:
            return False
        total = following
    return yields[total] == 1 and region.results[place] is total


def _after(op: Operation, total: Value) -> Value | None:
    """Return what a running sum is called after an operation that only adds to it."""
    if isinstance(op, Call):
        is_added = op.function is operator.add or (
            op.function is operator.sub and op.args[0] is total
        )
        is_sum = is_added and op.args.count(total) == 1 and isinstance(op.results[0].type, Scalar)
        return op.results[0] if is_sum else None
    if isinstance(op, Loop) and op.initial.count(total) == 1:
        k = op.initial.index(total)
        inside = [*(value for x in op.body.operations for value in reads(x)), *op.body.results]
        is_sum = total not in inside and _only_accumulates(op.body, op.state[k], k + 1)
        return op.results[k] if is_sum else None
    if isinstance(op, If) and op.condition is not total:
        for k, result in enumerate(op.results):
            if all(_only_accumulates(arm, total, k) for arm in op.regions):
                return result
    return None
