"""Moves array arithmetic that is the same in every iteration out of its loop."""

from __future__ import annotations

import operator
from dataclasses import replace
from itertools import chain

import numpy as np

from s2sad.analysis.aliases import Aliases
from s2sad.analysis.effects import (
    arrays_read,
    has_effects,
    index_parts,
    is_view,
    may_fail,
    written_by,
)
from s2sad.ir.nodes import (
    Call,
    Const,
    Function,
    Loop,
    Operation,
    Pack,
    Region,
    Value,
    variables,
    walk_all,
)
from s2sad.ir.types import Array


def hoist(function: Function) -> bool:
    """Move loop invariants in front of their loops.

    Numbers stay where the user wrote them, unless an array needs them; LLVM hoists those.
    """
    if not any(isinstance(op, Loop) for op in walk_all(function)):
        return False
    aliases = Aliases(function)
    return sum(_hoist_within(region, aliases) for region in function.regions) > 0


def _hoist_within(region: Region, aliases: Aliases) -> bool:
    operations: list[Operation] = []
    has_moved = False
    for op in region.operations:
        for inner in op.regions:
            has_moved |= _hoist_within(inner, aliases)
        operations += [*(_take_invariants(op, aliases) if isinstance(op, Loop) else ()), op]
    has_moved |= len(operations) > len(region.operations)
    region.operations = operations
    return has_moved


def _take_invariants(loop: Loop, aliases: Aliases) -> list[Operation]:
    varying = set(loop.body.params)
    changed = aliases.sharing_any(written_by(loop))
    invariant: list[Operation] = []
    steps = (_flattened_first(op, varying, aliases) for op in loop.body.operations)
    operations: list[Operation] = []
    for op in chain.from_iterable(steps):
        operations.append(op)
        is_steady = is_view(op) or changed.isdisjoint(map(aliases.root, arrays_read(op)))
        if is_steady and varying.isdisjoint(variables(op.operands)) and _can_move(op, aliases):
            invariant.append(op)
        else:
            varying.update(op.results)
    wanted: set[Value] = set()
    moved = set()
    for op in reversed(invariant):
        is_costly = isinstance(op.results[0].type, Array) and not is_view(op)
        if is_costly or op.results[0] in wanted:
            wanted.update(variables(op.operands))
            moved.add(op)
    loop.body.operations = [op for op in operations if op not in moved]
    return [op for op in invariant if op in moved]


def _flattened_first(op: Operation, varying: set[Value], aliases: Aliases) -> list[Operation]:
    """Split a reshaping into a flattening, which cannot raise and so may move, and a view."""
    if isinstance(op, Call) and op.function is np.reshape and op.args[0] not in varying:
        kind = op.args[0].type
        is_private = aliases.is_only_read(op.results[0])
        if isinstance(kind, Array) and (kind.ndim or 0) > 1 and is_private and may_fail(op):
            flat = Value(Array(kind.dtype, 1))
            flattening = replace(op, args=[op.args[0], Const(-1)], results=[flat])
            return [flattening, replace(op, args=[flat, *op.args[1:]])]
    return [op]


def _can_move(op: Operation, aliases: Aliases) -> bool:
    """Tell whether an invariant call may leave its loop.

    It must not raise, as the loop may not run at all; and nobody may rely on a new array.
    """
    if not isinstance(op, Call) or len(op.results) != 1 or has_effects(op):
        return False
    if is_view(op) and op.function is operator.getitem:
        return all(map(_always_fits, index_parts(op.args[1])))
    (result,) = op.results
    if isinstance(result.type, Array) and not is_view(op):
        if op.function in (np.zeros, np.empty) or not aliases.is_only_read(result):
            return False
        if op.function in (operator.truediv, operator.pow) and result.type.dtype.kind in "fc":
            return len(set(arrays_read(op))) == 1
    return not may_fail(replace(op, derived=False))


def _always_fits(part: Value) -> bool:
    if isinstance(part, Pack):
        return isinstance(step := part.items[2], Const) and step.value != 0
    return isinstance(part, Const) and part.value in (None, ...)
