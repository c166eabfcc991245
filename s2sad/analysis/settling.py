"""The writes that only finish a new array, before it leaves its place of birth.

    c = c - flux
    c[0] += inflow      # nothing else can see `c` yet

An array *travels* through a branch's result, a loop's state or a tape. If it is never written once
it has travelled, a copy may travel in its place.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

from s2sad.analysis.effects import arrays_read, is_view, may_return_a_view
from s2sad.ir.nodes import Call, Function, Loop, Region, Value
from s2sad.ir.primitives import WRITES, is_push, pop
from s2sad.ir.types import Array

_Times = Mapping[Region, int]  # for each region around a place, the number of its operation there


def late_writes(function: Function, captured: Sequence[Value]) -> Iterator[Value]:
    """Yield the arrays that may be written when they have come from elsewhere, or have left."""
    history = _ArrayHistory()
    for region in function.regions:
        history.visit(region, {})
    history.depart(captured, {function.body: len(function.body.operations)})
    for array, times in history.writes:
        for root in history.roots.get(array, [array]):
            home = history.homes.get(root)
            if not (home and times.get(home, math.inf) < history.departures.get(root, math.inf)):
                yield array


class _ArrayHistory:
    """Where each new array is made, when it first travels, and all writes."""

    def __init__(self) -> None:
        self.homes: dict[Value, Region] = {}
        self.roots: dict[Value, list[Value]] = {}  # what a view may be of
        self.departures: dict[Value, float] = {}  # as a time in the array's home
        self.writes: list[tuple[Value, _Times]] = []

    def visit(self, region: Region, outer: _Times) -> None:
        for now, op in enumerate(region.operations):
            times = {**outer, region: now}
            if isinstance(op, Loop) or is_push(op):
                self.depart(op.operands, times)
            elif isinstance(op, Call):
                self._note(op, region, times)
            for inner in op.regions:
                self.visit(inner, times)
        self.depart(region.results, {**outer, region: len(region.operations)})

    def depart(self, values: Sequence[Value], times: _Times) -> None:
        for root in (root for value in values for root in self.roots.get(value, [value])):
            if (home := self.homes.get(root)) and home in times:
                self.departures[root] = min(times[home], self.departures.get(root, math.inf))

    def _note(self, op: Call, region: Region, times: _Times) -> None:
        arrays = [value for value in op.results if isinstance(value.type, Array)]
        if op.function in WRITES:
            self.writes.append((op.args[0], times))
        elif arrays and may_return_a_view(op):
            sources = op.args[:1] if is_view(op) else arrays_read(op)
            roots = dict.fromkeys(root for x in sources for root in self.roots.get(x, [x]))
            self.roots |= {array: [*roots] or [array] for array in arrays}
        elif op.function is not pop:
            self.homes |= dict.fromkeys(arrays, region)
