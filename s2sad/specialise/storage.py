"""The choice, once a function is traced, of the growing lists and dicts that have to be stored.

While tracing, placeholders stand for their appends and reads. A read that provably finds the last
item takes it from a variable instead. If all reads do, as in `hs.append(step(hs[-1]))`, nothing
is stored, and the list has become a variable that its loop carries.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sad.ir.nodes import (
    Call,
    Const,
    Operation,
    Region,
    Value,
    substitute,
    substitute_operands,
    walk,
)
from s2sad.ir.pruning import keep_results, live_values, remove_operations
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


def _drop_unread(body: Region) -> None:
    """Drop the stores that nothing needs, and likewise what loops and branches only hand on."""
    live = live_values(body, _is_optional)
    remove_operations(body, lambda op: _is_optional(op) and live.isdisjoint(op.results))
    for op in walk(body):
        if op.regions:
            keep_results(op, live.__contains__)
