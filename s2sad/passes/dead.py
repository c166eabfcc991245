"""Removes what nothing reads."""

from __future__ import annotations

from s2sad.analysis.effects import has_effects, may_fail
from s2sad.ir.nodes import Call, Function, Loop, Operation, Pack, Region, Value, variables
from s2sad.ir.pruning import keep_results

Item = Value | Operation


def remove_dead(function: Function) -> None:
    """Keep what a result or an effect needs. The user's code also stays if it may raise."""
    live: set[Item] = set()
    for region in reversed(function.regions):
        live.update(variables(region.results))
        kept = [op for op in reversed(region.operations) if _mark(op, live)]
        region.operations = kept[::-1]


def _mark(op: Operation, live: set[Item]) -> bool:
    """Tell whether an outermost operation stays, and if so add to `live` what it needs.

    Every use of its results has been seen. Only inside a loop may a use come first.
    """
    if not op.regions:
        if is_kept := not live.isdisjoint(op.results) or may_fail(op) or has_effects(op):
            operands = op.operands
            live.update(variables(operands) if Pack in map(type, operands) else operands)
        return is_kept
    needs: dict[Item, list[Item]] = {}
    pending: list[Item] = []
    _link(alone := Region([], [op]), [], needs, pending)
    pending += [need for item in needs if item in live for need in needs[item]]
    while pending:
        if (item := pending.pop()) not in live:
            live.add(item)
            pending += item.items if type(item) is Pack else needs.get(item, ())
    _prune(alone, live)
    return op in live


def _link(
    region: Region, owner: list[Item], needs: dict[Item, list[Item]], roots: list[Item]
) -> None:
    for op in region.operations:
        if may_fail(op) or (isinstance(op, Call) and has_effects(op)):
            roots.append(op)
        if isinstance(op, Loop):
            needs[op] = [*owner, op.iterable or op.condition, op.condition, op.body.results[0]]
            for result, state, *sources in zip(op.results, op.state, op.initial, op.next_state):
                needs[result], needs[state] = [op, state], [*sources]
        else:
            needs[op] = [*owner, *op.operands]
            for result in op.results:
                needs[result] = [op]
        for inner in op.regions:
            _link(inner, [op], needs, roots)
            for result, source in () if isinstance(op, Loop) else zip(op.results, inner.results):
                needs[result].append(source)


def _prune(region: Region, live: set[Item]) -> None:
    region.operations = [op for op in region.operations if op in live]
    for op in region.operations:
        if op.regions:
            keep_results(op, live.__contains__)
        for inner in op.regions:
            _prune(inner, live)
