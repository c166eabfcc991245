"""Drops the copies that the backward sweep makes to be safe, where they are not needed."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator

import numpy as np

from s2sad.analysis.aliases import Aliases
from s2sad.analysis.effects import is_derived_copy
from s2sad.ir.nodes import (
    Call,
    Function,
    Region,
    Value,
    replaced,
    substitute,
    variables,
    walk,
)
from s2sad.passes.dead import remove_dead
from s2sad.rules.registry import find_rule
from s2sad.runtime import unbroadcast
from s2sad.support.frozen import frozen


@frozen()
class _CopySite:
    """What is known of the region in which a copy is made."""

    makers: dict[Value, Call]
    leaving: set[Value]  # the roots of its results


Test = Callable[[Aliases, Call, _CopySite], bool]


def elide_copies(function: Function) -> bool:
    pullback = function.pullback
    if pullback is None or not any(map(is_derived_copy, walk(pullback))):
        return False
    aliases = Aliases(function)
    if has_moved := _elide(pullback, aliases, _source_can_move)[0]:
        aliases = Aliases(function)
    has_dropped, has_skipped = _elide(pullback, aliases, _source_stays_intact)
    if has_skipped:
        remove_dead(function)
        _elide(pullback, Aliases(function), _source_stays_intact)
    return has_moved or has_dropped


def _copies(region: Region, aliases: Aliases) -> Iterator[tuple[Call, _CopySite]]:
    makers = {value: op for op in region.operations if isinstance(op, Call) for value in op.results}
    site = _CopySite(makers, set(map(aliases.root, variables(region.results))))
    for op in region.operations:
        if isinstance(op, Call) and is_derived_copy(op):
            yield op, site
        for inner in op.regions:
            yield from _copies(inner, aliases)


def _elide(pullback: Region, aliases: Aliases, is_needless: Test) -> tuple[bool, bool]:
    """Tell whether any copy has gone, and whether a copy of one of those has still to be judged."""
    replacements: dict[Value, Value] = {}
    tainted: set[Value] = set()  # what may share memory with a copy that is gone
    has_skipped = False
    for op, site in _copies(pullback, aliases):
        if is_needless is not _source_can_move and aliases.root(op.args[0]) in tainted:
            has_skipped = True
        elif is_needless(aliases, op, site):
            replacements[op.results[0]] = replaced(op.args[0], replacements)
            tainted |= aliases.sharing(op.results[0])
    substitute(pullback, replacements)
    return bool(replacements), has_skipped


def _source_can_move(aliases: Aliases, op: Call, site: _CopySite) -> bool:
    """Tell whether the source is new memory, made beside the copy and never used again."""
    source, makers = op.args[0], site.makers
    view = aliases.views.get(source)
    if aliases.is_taped(source) or (view is not None and view.function is operator.getitem):
        return False
    return all(
        root in makers and _owns_its_result(makers[root]) and not aliases.is_read_after(root, op)
        for root in aliases.sharing(source)
    )


def _owns_its_result(op: Call) -> bool:
    rule = find_rule(op.function)
    is_whole = op.function in (unbroadcast, np.reshape, np.astype)
    return op.derived and rule is not None and (is_whole or not rule.view)


def _source_stays_intact(aliases: Aliases, op: Call, site: _CopySite) -> bool:
    """Tell whether the copy is only read, and only until the source next changes."""
    (source,), (copy,) = op.args, op.results
    holders = aliases.sharing(copy)
    is_local = all(root in site.makers and root not in site.leaving for root in holders)
    if not is_local or aliases.is_written(copy) or aliases.is_taped(copy):
        return False
    start = aliases.moments[op]
    end = max(filter(None, map(aliases.last_read, holders)), default=start)
    write = aliases.next_write(source, start.time)
    return write is None or (end.loops == start.loops and write >= end.time)
