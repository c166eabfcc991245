"""The loops whose iterations may run side by side.

Such a loop carries only sums. Each array that it writes is its own, or is indexed by its counter
in every use, or is only added to. A loop that saves goes with the loop that reads what it saved.
"""

from __future__ import annotations

import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from s2sad.analysis.effects import MEASURES, index_parts, is_basic, is_view
from s2sad.analysis.flows import Family, Flows
from s2sad.ir.nodes import (
    Call,
    Loop,
    Operation,
    Pack,
    Region,
    Value,
    calls_in,
    walk,
)
from s2sad.ir.primitives import WRITES, add_item, new_tape, pop, push, rewind, subtract_item
from s2sad.ir.types import Array
from s2sad.loops.nests import calls_python, loops_in
from s2sad.loops.sums import carries_only_sums
from s2sad.loops.views import is_integer, slice_ends
from s2sad.loops.work import array_work, work_of


@dataclass(eq=False)
class Independent:
    """What a loop shares among its iterations.

    It adds to the arrays in `totals`. Its own `tape` is one that it fills, or a cursor that it
    reads; `tapes` are all that outlast it.
    """

    loop: Loop
    totals: list[Value]
    tape: Value | None = None
    tapes: list[Value] = field(default_factory=list)
    pops: bool = False
    sizes: dict[Call, int] = field(default_factory=dict)  # the elements that calls work on
    is_serial: bool = False  # one thread has to read the parts of its tapes
    steps: int = 1  # in each iteration, once distribution has made blocks of them

    def work(self, count: Any, known: Callable[[Value], Any], guess: int) -> Any:
        return work_of(self.loop, count * self.steps, self.sizes, known, guess)


def _counter_axis(loop: Loop, op: Call) -> int | None:
    """Return the axis that a read or a write indexes by the counter."""
    if op.function not in (operator.getitem, *WRITES) or not is_basic(op.args[1]):
        return None
    for axis, part in enumerate(index_parts(op.args[1])):
        if part is loop.item:
            return axis
        if not is_integer(part) and slice_ends(part) is None:
            return None
    return None


def _arrays(operands: Iterable[Value]) -> Iterator[Value]:
    """Yield the arrays among some operands, those that are constants too."""
    for value in operands:
        if isinstance(value, Pack):
            yield from _arrays(value.items)
        elif isinstance(value.type, Array):
            yield value


class _LoopUses:
    """How one loop uses memory."""

    def __init__(self, loop: Loop, flows: Flows) -> None:
        self._loop, self._flows = loop, flows
        self.operations = list(walk(loop.body))
        regions = [loop.body, *(region for op in self.operations for region in op.regions)]
        self._inner = {value for op in self.operations for value in op.results}
        self._inner.update(value for region in regions for value in region.params)
        self._users: dict[Value, list[Operation | None]] = defaultdict(list)
        for op in self.operations:
            for value in () if getattr(op, "function", None) in MEASURES else _arrays(op.operands):
                self._users[value].append(op)
        for value in _arrays(result for region in regions for result in region.results):
            self._users[value].append(None)

    def calls_of(self, *functions: Any) -> list[Call]:
        return [op for op in self.operations if isinstance(op, Call) and op.function in functions]

    def totals(self) -> list[Value] | None:
        """Return the shared arrays that are only added to, or None if iterations may conflict."""
        totals: list[Value] = []
        for family in dict.fromkeys(self._flows[op.args[0]] for op in self.calls_of(*WRITES)):
            shared = [v for v in self._users if v not in self._inner and self._flows[v] is family]
            if len(shared) > 1 or self._is_popped(family):
                return None
            if shared and not self._is_divided(shared[0]):
                if shared[0].type.dtype.kind not in "fc" or not self._is_only_added_to(shared[0]):  # type: ignore[union-attr]
                    return None
                totals.append(shared[0])
        return totals

    def _is_popped(self, family: Family) -> bool:
        """What comes from a tape may be the same memory in every iteration."""
        return any(self._flows[v] is family for op in self.calls_of(pop) for v in op.results)

    def _is_divided(self, array: Value) -> bool:
        axes = {
            _counter_axis(self._loop, op)
            if isinstance(op, Call) and op.args[0] is array and op.args.count(array) == 1
            else None
            for op in self._users[array]
        }
        return len(axes) == 1 and None not in axes

    def _is_only_added_to(self, array: Value) -> bool:
        def adds(op: Operation | None) -> bool:
            if not isinstance(op, Call) or op.args[0] is not array or op.args.count(array) > 1:
                return False
            if op.function is operator.getitem and is_view(op):
                return self._is_only_added_to(op.results[0])
            return op.function in (add_item, subtract_item, np.add.at)

        return all(map(adds, self._users[array]))


def _independent(loop: Loop, home: Region, flows: Flows) -> Independent | None:
    if not loop.is_counted or loop.checkpointed:
        return None
    if not carries_only_sums(loop):
        return None
    uses = _LoopUses(loop, flows)
    if any(map(calls_python, uses.operations)) or (totals := uses.totals()) is None:
        return None
    pushes, pops = uses.calls_of(push), uses.calls_of(pop)
    local = {flows[op.args[0]] for op in pushes} & {flows[op.args[0]] for op in pops}
    lasting = [op for op in pushes + pops if flows[op.args[0]] not in local]
    if not lasting:
        return Independent(loop, totals, None, [op.args[0] for op in pushes])
    own = [op.args[0] for op in lasting if op in loop.body.operations]
    starts = [op for op in home.operations if getattr(op, "function", None) in (new_tape, rewind)]
    if (pushes and pops) or len(own) != 1 or not any(op.results == own for op in starts):
        return None
    return Independent(loop, totals, own[0], [op.args[0] for op in lasting], bool(pops))


def independent_loops(
    regions: Sequence[Region],
    flows: Flows,
    size: Callable[[Loop, Value], int],
    pays: Callable[[Independent], bool],
    split: Set[Family] = frozenset(),
) -> dict[Loop, Independent]:
    """Return the outermost of such loops, and any that reads tapes which are `split` already."""

    def families(shared: Independent) -> set[Family]:
        return {flows[tape] for tape in shared.tapes}

    def reads_parts(shared: Independent) -> bool:
        return shared.pops and families(shared) <= split

    found: dict[Loop, Independent] = {}
    for loop, home in (pair for region in regions for pair in loops_in(region)):
        if shared := _independent(loop, home, flows):
            shared.sizes = array_work(loop, partial(size, loop))
            if reads_parts(shared) or pays(shared):
                found[loop] = shared
    calls = (op for region in regions for op in calls_in(region))
    pops = Counter(flows[op.args[0]] for op in calls if op.function is pop)

    def partner(loop: Loop) -> Loop | None:
        """Return the other loop of the same tapes, or this one if it needs none."""
        shared = found[loop]
        if shared.tape is None or reads_parts(shared):
            return loop
        if any(pops[family] != 1 for family in families(shared)):
            return None
        others = (x for x in found if x is not loop and families(found[x]) == families(shared))
        return next((x for x in others if found[x].pops != shared.pops and found[x].tape), None)

    chosen: dict[Loop, Independent] = {}
    covered: set[Operation] = set()
    for loop in found:
        other = partner(loop)
        if other is not None and covered.isdisjoint([loop, other]):
            for each in loop, other:
                chosen[each] = found[each]
                covered.update([each, *walk(each.body)])
    return chosen


def after_distribution(
    loops: Mapping[Loop, Independent], blocks: Mapping[Loop, tuple[Loop, int]], flows: Flows
) -> dict[Loop, Independent]:
    """Put the loop over its blocks in the place of each loop that was cut into such.

    Blocks are independent if steps are. But two loops that share a tape may be cut differently.
    """
    lost = {flows[tape] for loop in loops if loop in blocks for tape in loops[loop].tapes}
    kept = {}
    for loop, shared in loops.items():
        if shared.tape is None or lost.isdisjoint(flows[tape] for tape in shared.tapes):
            new, steps = blocks.get(loop, (loop, 1))
            kept[new] = replace(shared, steps=steps)
    return kept
