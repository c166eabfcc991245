"""Runs an independent iteration's adjoint right after that iteration, so that it needs no tape.

That is so for a loop that sums terms, when the weight of the sum is known before it starts. The
backward loop then only adds to its results, and the order of its iterations does not matter.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from s2sad.analysis.aliases import Aliases
from s2sad.analysis.effects import arrays_read, has_effects, is_view, written_by
from s2sad.ir import primitives
from s2sad.ir.nodes import (
    Call,
    Const,
    Function,
    If,
    Loop,
    Operation,
    Region,
    Value,
    reads,
    substitute,
    variables,
    walk,
)
from s2sad.ir.types import Scalar, is_inexact, scalar

Users = Callable[[Region], dict[Value, list[Operation]]]
_MOST_LOOPS = 64  # in one region, since each takes a pass over all that follows it
_ADDITIVE = (primitives.add_item, primitives.subtract_item, np.add.at)
# What moves before the turn has to keep its way of not raising.
_NEVER_RAISING = {operator.truediv: np.divide, operator.pow: np.power, operator.mod: np.remainder}


def interleave(function: Function) -> None:
    """Merge backward loops into their forward ones, in a fused adjoint."""
    _interleave(function.body, Aliases(function))


def _calls(operations: Sequence[Operation], function: object) -> list[Call]:
    return [op for op in operations if isinstance(op, Call) and op.function is function]


def _interleave(region: Region, aliases: Aliases) -> None:
    loops = [op for op in region.operations if isinstance(op, Loop)]
    fillers = {
        push.args[0]: op for op in loops for push in _calls(op.body.operations, primitives.push)
    }
    cursors = {op.results[0]: op.args[0] for op in _calls(region.operations, primitives.rewind)}
    for mirror in loops[-_MOST_LOOPS:]:
        for pop in _calls(mirror.body.operations[:1], primitives.pop):
            loop = fillers.get(cursors.get(pop.args[0], pop.args[0]))
            if loop and loop.is_counted and _commutes(mirror, aliases):
                start, end = region.operations.index(loop), region.operations.index(mirror)
                between = region.operations[start + 1 : end]
                mirror.body.operations.remove(pop)
                if (moved := _prerequisites(loop, between, mirror, aliases)) is None:
                    mirror.body.operations.insert(0, pop)
                    continue
                _merge(loop, mirror, pop, moved)
                staying = [op for op in between if op not in moved]
                region.operations[start : end + 1] = [*moved, loop, *staying]
                _interleave(loop.body, aliases)


def _commutes(mirror: Loop, aliases: Aliases) -> bool:
    local = {value for op in walk(mirror.body) for value in op.results}
    targets: set[Value] = set()
    read: set[Value] = set()
    for op in walk(mirror.body):
        is_additive = isinstance(op, Call) and op.function in _ADDITIVE
        if isinstance(op, Call):
            outer = {root for a in written_by(op) for root in aliases.sharing(a)} - local
            if outer and not is_additive:
                return False
            targets |= outer
        if not is_view(op):
            read.update(map(aliases.root, arrays_read(op)[1 if is_additive else 0 :]))
        read.update(aliases.root(v) for inner in op.regions for v in variables(inner.results))
    users = cache(_users)
    return targets.isdisjoint(read) and all(
        _accumulates(mirror.body, state, k + 1, users) for k, state in enumerate(mirror.state)
    )


def _users(region: Region) -> dict[Value, list[Operation]]:
    """Return the operations of a region that read each value, once for each use."""
    users = defaultdict(list)
    for op in region.operations:
        for value in reads(op):
            users[value].append(op)
    return users


def _accumulates(region: Region, total: Value, place: int, users: Users) -> bool:
    """Tell whether a region does nothing with `total` but add to it, and yield it at `place`."""
    while readers := users(region).get(total):
        op, uses = readers[0], len(readers)
        if isinstance(op, Call):
            is_sum = op.function is operator.add or (
                op.function is operator.sub and op.args[0] is total
            )
            places = [0] if is_sum and uses == 1 else []
        elif isinstance(op, Loop):
            places = [k for k, value in enumerate(op.initial) if value is total and uses == 1]
            places = [k for k in places if _accumulates(op.body, op.state[k], k + 1, users)]
        else:
            assert isinstance(op, If)
            places = [
                k
                for k in range(len(op.results))
                if all(_accumulates(r, total, k, users) for r in op.regions)
            ]
        if not places or total in region.results or readers[-1] is not op:
            return False
        total = op.results[places[0]]
    return [k for k, value in enumerate(region.results) if value is total] == [place]


def _prerequisites(
    loop: Loop, between: list[Operation], mirror: Loop, aliases: Aliases
) -> list[Operation] | None:
    """Return the operations after the loop that its mirror needs, if they can go before it."""
    needed, moved = {*variables(mirror.initial), *variables(mirror.body.results)}, []
    needed.update(value for op in mirror.body.operations for value in reads(op))
    for op in reversed(between):
        if not needed.isdisjoint(op.results):
            if has_effects(op) or not op.derived and getattr(op, "function", None) is not len:
                return None
            needed.update(reads(op))
            moved.append(op)
    changed = {
        root for op in (loop, *between) for a in written_by(op) for root in aliases.sharing(a)
    }
    staying = (op for op in between if op not in moved and not is_view(op))
    seen = {aliases.root(value) for op in staying for value in reads(op)}
    if not needed.isdisjoint(loop.results) or changed & set(map(aliases.root, needed)):
        return None
    is_seen_early = any(not seen.isdisjoint(aliases.sharing(a)) for a in written_by(mirror))
    return None if is_seen_early else moved[::-1]


def _merge(loop: Loop, mirror: Loop, pop: Call, moved: list[Operation]) -> None:
    (push,) = _calls(loop.body.operations, primitives.push)
    loop.body.operations.remove(push)
    substitute(mirror.body, dict(zip([mirror.item, *pop.results], [loop.item, *push.args[1:]])))
    for op in walk(Region([], [*moved, *mirror.body.operations])):
        if isinstance(op, Call) and op.function in _NEVER_RAISING:
            (result,) = op.results
            if isinstance(result.type, Scalar) and is_inexact(result.type):
                op.callee = Const(_NEVER_RAISING[op.function])
                result.type = scalar(result.type.dtype.type)
    loop.body.operations += mirror.body.operations
    loop.body.params += mirror.state
    loop.body.results += mirror.next_state
    loop.initial += mirror.initial
    loop.results += mirror.results
