"""The choice, once a function is traced, of the growing lists and dicts that have to be stored.

While tracing, placeholders stand for their appends and reads. A read that provably finds the last
item takes it from a variable instead. If all reads do, as in `hs.append(step(hs[-1]))`, nothing
is stored, and the list has become a variable that its loop carries.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sad.ir.nodes import (
    Call,
    Const,
    If,
    Loop,
    Operation,
    Region,
    Value,
    substitute,
    substitute_operands,
    variables,
    walk,
)
from s2sad.specialise import columns, series, shelves
from s2sad.specialise.counters import Counters
from s2sad.support.errors import CannotCompile

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer

_STORES = columns.store, columns.overwrite
_READS: tuple[Any, ...] = columns.read, operator.getitem, np.ndarray.copy, bool, int, float, complex
_READS += shelves.shelve, shelves.fetch


def settle(t: Tracer, body: Region) -> None:
    """Replace every placeholder of `series` in the body of a function."""
    counters = Counters(t.definitions, t.naturals)
    counters.find_inductions(body)

    def resolve(op: Call) -> list[Value] | None:
        if op.function is series.follows:
            if counters.difference(*op.args[:2]) != 0:
                t.loops.wanted.add((series.INDEX, getattr(op.args[2], "value", None)))
                raise CannotCompile("a dict changes its keys as it runs", op.position)
            return []
        if op.function is columns.read:
            index, first, last, _, count, _ = op.args
            is_list = isinstance(first, Const) and first.value is None
            offset = 0 if is_list else getattr(first, "value", 0)
            from_end = is_list and counters.difference(index, Const(0)) == -1
            is_last = from_end or counters.difference(index, count) == offset - 1
            if is_last and not isinstance(last, Const):
                return [last]
            return columns.expand_read(t, op)
        return None

    def expand(op: Call) -> list[Value] | None:
        return columns.expand_store(t, op) if op.function in _STORES else None

    _drop_unread(body)
    rewrite_calls(t, body, resolve)
    _drop_unread(body)
    rewrite_calls(t, body, expand)


def rewrite_calls(t: Tracer, body: Region, rewrite: Callable[[Call], list[Value] | None]) -> None:
    """Replace each call for which `rewrite` gives new results by whatever that has traced."""
    replacements: dict[Value, Value] = {}

    def visit(region: Region) -> None:
        operations, region.operations = region.operations, []
        for op in operations:
            for inner in op.regions:
                visit(inner)
            results = None
            if isinstance(op, Call):
                substitute_operands(op, replacements)
                with t.inside(region):
                    t.position = op.position
                    results = rewrite(op)
            if results is None:
                region.operations.append(op)
            else:
                for old, new in zip(op.results, results, strict=True):
                    replacements[old], new.name = new, new.name or old.name

    visit(body)
    substitute(body, replacements)


def _is_optional(op: Operation) -> bool:
    """Tell whether this is a store, or a read that cannot fail."""
    if not isinstance(op, Call):
        return False
    return op.function in _STORES or (op.derived and op.function in _READS)


def _needed_values(body: Region) -> set[Value]:
    """Return what some call reads, other than an optional one whose own results are not needed."""
    sources: dict[Value, list[Value]] = defaultdict(list)
    pending = list(body.results)
    for op in walk(body):
        if isinstance(op, Loop):
            pending += [op.condition, op.body.results[0], *filter(None, [op.iterable])]
            for last, state, *given in zip(op.results, op.state, op.initial, op.next_state):
                sources[last], sources[state] = [state], given
        elif isinstance(op, If):
            pending.append(op.condition)
            for result, *given in zip(op.results, op.then.results, op.otherwise.results):
                sources[result] = given
        elif _is_optional(op):
            sources.update((result, [*variables(op.operands)]) for result in op.results)
        else:
            pending += variables(op.operands)
    needed: set[Value] = set()
    while pending:
        if (value := pending.pop()) not in needed:
            needed.add(value)
            pending += sources[value]
    return needed


def _drop_unread(body: Region) -> None:
    """Drop the stores that nothing needs, and likewise what loops and branches only hand on."""
    needed = _needed_values(body)

    def kept(values: list[Any], judges: list[Value]) -> list[Any]:
        return [value for value, judge in zip(values, judges) if judge in needed]

    for region in [body, *(inner for op in walk(body) for inner in op.regions)]:
        region.operations = [
            op
            for op in region.operations
            if not (_is_optional(op) and needed.isdisjoint(op.results))
        ]
    for op in walk(body):
        if isinstance(op, Loop):
            state = op.state
            op.initial, op.results = kept(op.initial, state), kept(op.results, state)
            op.body.results[1:] = kept(op.next_state, state)
            op.body.params[1:] = kept(state, state)
        elif isinstance(op, If):
            for region in op.regions:
                region.results = kept(region.results, op.results)
            op.results = kept(op.results, op.results)
