"""Drops the copies that the backward sweep makes to be safe, where they are not needed."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from s2sad.analysis.aliases import Aliases
from s2sad.ir.nodes import Call, Function, Region, Value, replaced, substitute, variables
from s2sad.rules.registry import find_rule
from s2sad.runtime import unbroadcast

Test = Callable[[Aliases, Call, Region], bool]


def elide_copies(function: Function) -> None:
    if function.pullback is not None:
        for is_needless in (_source_can_move, _source_stays_intact):
            _elide(function.pullback, Aliases(function), is_needless)


def _copies(region: Region) -> Iterator[tuple[Call, Region]]:
    for op in region.operations:
        if isinstance(op, Call) and op.function is np.ndarray.copy and op.derived:
            yield op, region
        for inner in op.regions:
            yield from _copies(inner)


def _elide(pullback: Region, aliases: Aliases, is_needless: Test) -> None:
    replacements: dict[Value, Value] = {}
    for op, region in _copies(pullback):
        was_elided = not replacements.keys().isdisjoint(aliases.sharing(op.args[0]))
        if (is_needless is _source_can_move or not was_elided) and is_needless(aliases, op, region):
            replacements[op.results[0]] = replaced(op.args[0], replacements)
    substitute(pullback, replacements)


def _source_can_move(aliases: Aliases, op: Call, region: Region) -> bool:
    """The source is new memory, made beside the copy and never used again."""
    source = op.args[0]
    view = aliases.views.get(source)
    if view is not None and view.function is not np.transpose:
        return False
    makers = {v: each for each in region.operations if isinstance(each, Call) for v in each.results}
    return all(
        root in makers and _owns_its_result(makers[root]) and not aliases.is_read_after(root, op)
        for root in aliases.sharing(source)
    )


def _owns_its_result(op: Call) -> bool:
    rule = find_rule(op.function)
    is_whole = op.function in (unbroadcast, np.reshape, np.astype)
    return op.derived and rule is not None and (is_whole or not rule.view)


def _source_stays_intact(aliases: Aliases, op: Call, region: Region) -> bool:
    """The copy is only read, and only until the source next changes."""
    (source,), (copy,) = op.args, op.results
    holders = aliases.sharing(copy)
    makers = {
        value for each in region.operations if isinstance(each, Call) for value in each.results
    }
    leaving = {aliases.root(value) for value in variables(region.results)}
    if aliases.is_written(copy) or not holders <= makers - leaving:
        return False
    start, end = aliases.moments[op], max(map(aliases.last_read, holders))
    writes = [w for root in aliases.sharing(source) for w in aliases.writes.get(root, ())]
    readers = (m for m in aliases.moments.values() if m.time == end)
    if any(moment.loops != start.loops for moment in readers):
        return not any(aliases.moments[write].time > start.time for write in writes)
    return not any(start.time < aliases.moments[write].time < end for write in writes)
