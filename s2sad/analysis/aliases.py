"""Which arrays may share memory, and when that memory is written and read.

A *root* is an array that is not a plain view of another: a parameter, a new array, the state of
a loop, or the result of a call such as `reshape` that only may return a view. Roots are related
in pairs, as they are at one moment, so two buffers that a loop swaps are known to be distinct.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from s2sad.analysis.effects import IN_PLACE, arrays_read, is_view, written_by
from s2sad.ir.nodes import Call, Function, Loop, Operation, Region, Value, variables
from s2sad.ir.primitives import Deferred, pop
from s2sad.ir.types import Array
from s2sad.rules.registry import find_rule


@dataclass(frozen=True, slots=True)
class Moment:
    """A point in the program text, with the loops and the arms of branches around it.

    Those are known by the times at which they begin.
    """

    time: int
    loops: tuple[int, ...] = ()
    arms: tuple[tuple[int, int], ...] = ()

    def excludes(self, other: Moment) -> bool:
        return any(a[0] == b[0] and a != b for a, b in zip(self.arms, other.arms))


def _may_return_a_view(op: Call) -> bool:
    if op.function in (operator.getitem, pop) or isinstance(op.function, Deferred):
        return False
    rule = find_rule(op.function)
    return op.function in IN_PLACE or rule is None or rule.view


def _is_array(value: Value) -> bool:
    return type(value) is Value and isinstance(value.type, Array)


class Aliases:
    def __init__(self, function: Function) -> None:
        self.views: dict[Value, Call] = {}
        self.writes: dict[Value, list[Operation]] = defaultdict(list)  # by root
        self.moments: dict[Operation, Moment] = {}
        self._roots: dict[Value, Value] = {}
        self._born: dict[Value, int] = {}
        self._reads: dict[Value, list[Moment]] = defaultdict(list)
        self._carried_as: dict[Value, list[Value]] = defaultdict(list)
        self._others: dict[Value, set[Value]] = defaultdict(set)
        self._merges: list[tuple[Sequence[Value], list[Sequence[Value]]]] = []
        self._clock = 0
        for region in function.regions:
            self._scan(region, Moment(0))
        self._returned = {self.root(v) for r in function.regions for v in variables(r.results)}
        while sum([self._relate(*merge) for merge in self._merges]):
            pass  # pairs are only ever added, so this ends

    def root(self, array: Value) -> Value:
        return self._roots.get(array, array)

    def born(self, array: Value) -> int:
        return self._born[array]

    def last_read(self, array: Value) -> int:
        return max((read.time for read in self._reads.get(self.root(array), ())), default=-1)

    def sharing(self, array: Value) -> set[Value]:
        """Return the roots that may share memory with an array, its own among them."""
        root = self.root(array)
        return {root, *self._others.get(root, ())}

    def may_alias(self, a: Value, b: Value) -> bool:
        a, b = self.root(a), self.root(b)
        return a is b or b in self._others.get(a, ())

    def is_written(self, array: Value) -> bool:
        return any(root in self.writes for root in self.sharing(array))

    def is_written_after(self, array: Value, op: Operation) -> bool:
        """Tell whether the elements that an array holds just after `op` may change later."""
        start = self._earliest_later(self.moments[op], self.root(array))
        writes = (write for root in self.sharing(array) for write in self.writes.get(root, ()))
        return any(self.moments[write].time > start for write in writes) or self.is_recycled(array)

    def is_read_after(self, array: Value, op: Operation) -> bool:
        """Tell whether an array that exists before `op` may be used, through its root, later."""
        root, moment = self.root(array), self.moments[op]
        if self._born[root] >= moment.time:
            return False
        start = self._earliest_later(moment, root)
        later = (read for read in reversed(self._reads.get(root, ())) if read.time > start)
        return any(start < moment.time or not moment.excludes(read) for read in later)

    def _earliest_later(self, moment: Moment, root: Value) -> int:
        """A loop that goes round while the root lives brings back all of its body."""
        return next((t for t in moment.loops if t > self._born[root]), moment.time)

    def is_recycled(self, array: Value) -> bool:
        """Tell whether the memory may pass to a later iteration that writes it."""
        return any(root in self.writes for root in self._heirs(array))

    def is_returned(self, array: Value) -> bool:
        """Tell whether the caller may get the memory, and so write it or compare it."""
        return not self._returned.isdisjoint(chain(self.sharing(array), self._heirs(array)))

    def _heirs(self, array: Value) -> Iterator[Value]:
        """Yield the roots to which loops may hand the memory on."""
        seen: set[Value] = set()
        pending = list(self._carriers(self.sharing(array)))
        while pending:
            if (state := pending.pop()) not in seen:
                seen.add(state)
                later = {r for r in self.sharing(state) if self._born[r] >= self._born[state]}
                yield from later
                pending += self._carriers(later)

    def _carriers(self, roots: Iterable[Value]) -> Iterator[Value]:
        for root in roots:
            yield from self._carried_as.get(root, ())

    def _scan(self, region: Region, around: Moment) -> None:
        self._define(region.params)
        for op in region.operations:
            self._clock += 1
            now = self.moments[op] = Moment(self._clock, around.loops, around.arms)
            self._read(arrays_read(op), now)
            if isinstance(op, Loop):
                self._merges.append((op.state, [op.initial, op.next_state]))
                self._scan(op.body, replace(now, loops=(*now.loops, now.time)))
                self._merges.append((op.results, [op.initial, op.next_state]))
                for value, state, result in zip(op.next_state, op.state, op.results):
                    if _is_array(value):
                        self._carried_as[self.root(value)] += [state, result]
            elif isinstance(op, Call):
                self._scan_call(op)
            else:
                for k, inner in enumerate(op.regions):
                    self._scan(inner, replace(now, arms=(*now.arms, (now.time, k))))
                self._merges.append((op.results, [inner.results for inner in op.regions]))
            self._define(op.results)
        self._clock += 1
        self._read(filter(_is_array, variables(region.results)), replace(around, time=self._clock))

    def _scan_call(self, op: Call) -> None:
        for target in written_by(op):
            self.writes[self.root(target)].append(op)
        if is_view(op):
            self.views[op.results[0]] = op
            self._roots[op.results[0]] = self.root(op.args[0])
        elif any(map(_is_array, op.results)) and _may_return_a_view(op):
            sources = list(arrays_read(op))[: 1 if op.function in IN_PLACE else None]
            self._merges.append((op.results, [[source] * len(op.results) for source in sources]))

    def _define(self, values: Iterable[Value]) -> None:
        self._clock += 1
        self._born.update((value, self._clock) for value in values if _is_array(value))

    def _read(self, arrays: Iterable[Value], moment: Moment) -> None:
        for array in arrays:
            self._reads[self.root(array)].append(moment)

    def _relate(self, results: Sequence[Value], paths: list[Sequence[Value]]) -> int:
        """Give each result the aliases of what flows into it. Return how many pairs are new."""
        pairs: set[tuple[Value, Value]] = set()
        for path in paths:
            flows = [(s, r) for s, r in zip(path, results) if _is_array(s) and _is_array(r)]
            for source, result in flows:
                older = (r for r in self.sharing(source) if self._born[r] < self._born[result])
                pairs.update((result, root) for root in older)
                pairs.update((result, r) for s, r in flows if self.may_alias(s, source))
        new = [(a, b) for a, b in pairs if not self.may_alias(a, b)]
        for a, b in new:
            self._others[a].add(b)
            self._others[b].add(a)
        return len(new)
