"""Which arrays may share memory, and when that memory is written and read.

A *root* is an array that is not a plain view of another: a parameter, a new array, the state of
a loop, or the result of a call such as `reshape` that only may return a view. Roots are related
in pairs, as they are at one moment, so two buffers that a loop swaps are known to be distinct.
Pairs grow as the square, so all the roots of a *family* that is very large count as aliases.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import NamedTuple

from s2sad.analysis.effects import (
    IN_PLACE,
    PlainCalls,
    arrays_read,
    is_view,
    may_return_a_view,
    written_by,
)
from s2sad.ir.nodes import (
    Call,
    Function,
    Loop,
    Operation,
    Pack,
    Region,
    Value,
    free_variables,
    is_array_variable,
    variables,
)
from s2sad.ir.primitives import is_push
from s2sad.ir.subroutines import Summarised, retained_by
from s2sad.ir.types import Array

MOST_RELATED = 200  # roots in a family that is still tracked in pairs
Roots = frozenset[Value]
Flows = list[tuple[Value, Value]]  # each source, and the result that it becomes


class Moment(NamedTuple):
    """A point in the program text, with the loops and the arms of branches around it.

    Those are known by the times at which they begin.
    """

    time: int
    loops: tuple[int, ...] = ()
    arms: tuple[tuple[int, int], ...] = ()

    def excludes(self, other: Moment) -> bool:
        return any(a[0] == b[0] and a != b for a, b in zip(self.arms, other.arms))


def _families(pairs: Iterable[tuple[Value, Value]]) -> list[set[Value]]:
    """Return the sets of values that the pairs connect."""
    families: dict[Value, set[Value]] = {}
    for pair in pairs:
        small, large = sorted((families.setdefault(value, {value}) for value in pair), key=len)
        if small is not large:
            large |= small
            families.update(dict.fromkeys(small, large))
    return list({id(family): family for family in families.values()}.values())


class Aliases:
    """The roots of a function's arrays, which of them may overlap, and when each is used."""

    def __init__(self, function: Function) -> None:
        self.views: dict[Value, Call] = {}
        self.writes: dict[Value, list[Operation]] = defaultdict(list)  # by root
        self.moments: dict[Operation, Moment] = {}
        self._roots: dict[Value, Value] = {}
        self._born: dict[Value, int] = {}
        self._reads: dict[Value, list[Moment]] = defaultdict(list)
        self._carried: dict[Value, Value] = {}  # the root that a loop's state or result comes from
        self._merges: list[tuple[Sequence[Value], list[Sequence[Value]]]] = []
        self._ends: dict[int, int] = {}  # of loops, by their beginnings
        self._entering: dict[int, set[Value]] = defaultdict(set)  # each iteration of a loop
        self._survivors: dict[int, set[Value]] = {}
        self._pushed: list[Value] = []
        self._clock, self._is_plain = 0, PlainCalls()
        for region in function.regions:
            self._scan(region, Moment(0))
        self._sharing = self._find_sharing()
        self._write_times: dict[Roots, list[int]] = {}
        returned = [
            self.root(v) for r in function.regions for v in r.results if is_array_variable(v)
        ]
        self._written = self.sharing_any(self.writes)
        self._recycled = self.sharing_any(self._handed_to(self.writes))
        self._taped = self.sharing_any(self._pushed)
        self._returned = self.sharing_any([*returned, *self._handed_to(returned)])

    def root(self, array: Value) -> Value:
        return self._roots.get(array, array)

    def born(self, array: Value) -> int:
        return self._born[array]

    def last_read(self, array: Value) -> Moment | None:
        reads = self._reads.get(self.root(array))
        return reads[-1] if reads else None

    def sharing(self, array: Value) -> Roots:
        """Return the roots that may share memory with an array, its own among them."""
        root = self._roots.get(array, array)
        return self._sharing.get(root) or frozenset([root])

    def sharing_any(self, arrays: Iterable[Value]) -> set[Value]:
        return set().union(*set(map(self.sharing, arrays)))

    def may_alias(self, a: Value, b: Value) -> bool:
        return self.root(b) in self.sharing(a)

    def is_written(self, array: Value) -> bool:
        return self.root(array) in self._written

    def next_write(self, array: Value, time: int) -> int | None:
        """Return the first time after the given one, in the text, at which an array may change."""
        roots = self.sharing(array)
        if (times := self._write_times.get(roots)) is None:
            writes = (write for root in roots for write in self.writes.get(root, ()))
            times = self._write_times[roots] = sorted(self.moments[op].time for op in writes)
        return times[bisect_right(times, time)] if times and times[-1] > time else None

    def is_written_in(self, array: Value, loop: int) -> bool:
        """Tell whether an array may change in the loop that begins at the given time."""
        time = self.next_write(array, loop)
        return time is not None and time < self._ends[loop]

    def is_written_after(self, array: Value, op: Operation) -> bool:
        """Tell whether the elements that an array holds just after `op` may change later.

        A loop that goes round while the memory lives brings back all of its writes. The memory
        may be older than the root, which `ravel` or a branch makes anew in each iteration.
        """
        root, moment = self.root(array), self.moments[op]
        if self.next_write(array, moment.time) is not None or self.is_recycled(array):
            return True
        return any(
            self.is_written_in(array, loop)
            and (self._born[root] < loop or not self.sharing(root).isdisjoint(self._lasting(loop)))
            for loop in moment.loops
        )

    def _lasting(self, loop: int) -> set[Value]:
        """Return the roots from before a loop that iterations after the first can still reach."""
        if loop not in self._survivors:
            roots = self.sharing_any(self._entering[loop])
            self._survivors[loop] = {root for root in roots if self._born.get(root, 0) < loop}
        return self._survivors[loop]

    def is_read_after(self, array: Value, op: Operation) -> bool:
        """Tell whether an array that exists before `op` may be used, through its root, later."""
        root, moment = self.root(array), self.moments[op]
        if self._born[root] >= moment.time:
            return False
        start = next((loop for loop in moment.loops if loop > self._born[root]), moment.time)
        later = takewhile(lambda read: read.time > start, reversed(self._reads.get(root, ())))
        steady = moment._replace(arms=tuple(arm for arm in moment.arms if arm[0] < start))
        return any(not steady.excludes(read) for read in later)

    def is_taped(self, array: Value) -> bool:
        """Tell whether a tape may hold the memory, and so read it after the array's last use."""
        return self.root(array) in self._taped

    def is_recycled(self, array: Value) -> bool:
        """Tell whether the memory may pass to a later iteration that writes it."""
        return self.root(array) in self._recycled

    def is_returned(self, array: Value) -> bool:
        """Tell whether the caller may get the memory, and so write it or compare it."""
        return self.root(array) in self._returned

    def is_only_read(self, array: Value) -> bool:
        """Tell whether any other array with the same elements would serve as well."""
        root = self.root(array)
        return not (root in self._written or root in self._recycled or root in self._returned)

    def _handed_to(self, targets: Iterable[Value]) -> set[Value]:
        """Return the roots whose memory loops may hand on to one of `targets`."""
        found: set[Value] = set()
        seen: set[Roots] = set()
        pending = list(targets) if self._carried else []
        while pending:
            roots = self.sharing(target := pending.pop())
            if is_large := len(roots) > MOST_RELATED:
                if roots in seen:
                    continue
                seen.add(roots)
            for state in filter(self._carried.__contains__, roots):
                source = self._carried[state]
                if source not in found and (is_large or self._born[state] <= self._born[target]):
                    found.add(source)
                    pending.append(source)
        return found

    def _scan(self, region: Region, around: Moment) -> None:
        self._define(region.params)
        _, loops, arms = around
        for op in region.operations:
            self._clock += 1
            now = self.moments[op] = tuple.__new__(Moment, (self._clock, loops, arms))
            if not loops and type(op) is Call and self._is_plain[op.function] and not op.keywords:
                self._scan_plain(op, now)
                continue
            if arrays := arrays_read(op):
                self._read(arrays, now)
            if isinstance(op, Call):
                self._scan_call(op, arrays)
            elif isinstance(op, Loop):
                self._merges.append((op.state, [op.initial, op.next_state]))
                self._scan(op.body, now._replace(loops=(*now.loops, now.time)))
                self._ends[now.time] = self._clock
                self._entering[now.time].update(
                    map(self.root, filter(is_array_variable, op.next_state))
                )
                self._merges.append((op.results, [op.initial, op.next_state]))
                for value, state, result in zip(op.next_state, op.state, op.results):
                    if is_array_variable(value):
                        self._carried[state] = self._carried[result] = self.root(value)
            else:
                for k, inner in enumerate(op.regions):
                    self._scan(inner, now._replace(arms=(*now.arms, (now.time, k))))
                self._merges.append((op.results, [inner.results for inner in op.regions]))
            self._define(op.results)
        self._clock += 1
        self._read(
            filter(is_array_variable, variables(region.results)), around._replace(time=self._clock)
        )

    def _scan_plain(self, op: Call, now: Moment) -> None:
        """Take note of a plain call outside loops, as most calls of a long function are."""
        for arg in op.args:
            if type(arg.type) is Array and type(arg) is Value:
                self._reads[self._roots.get(arg, arg)].append(now)
            elif type(arg) is Pack:
                self._read(filter(is_array_variable, variables(arg.items)), now)
        self._clock += 1
        for result in op.results:
            if type(result.type) is Array:
                self._born[result] = self._clock

    def _scan_call(self, op: Call, arrays: list[Value]) -> None:
        """Take note of a call, which reads these arrays."""
        for target in written_by(op):
            self.writes[self.root(target)].append(op)
        if not op.results:
            self._pushed += arrays if is_push(op) else ()
        elif is_view(op):
            self.views[op.results[0]] = op
            self._roots[op.results[0]] = self.root(op.args[0])
        elif isinstance(op.function, Summarised):
            self._pushed += retained_by(op)
            sources = [op.args[k] for k in op.function.viewed]
            self._merges.append((op.results, [[source] * len(op.results) for source in sources]))
        elif arrays and may_return_a_view(op) and any(map(is_array_variable, op.results)):
            sources = arrays[: 1 if op.function in IN_PLACE else None]
            self._merges.append((op.results, [[source] * len(op.results) for source in sources]))

    def _define(self, values: Iterable[Value]) -> None:
        self._clock += 1
        for value in values:
            if type(value.type) is Array:
                self._born[value] = self._clock

    def _read(self, arrays: Iterable[Value], moment: Moment) -> None:
        for array in arrays:
            self._reads[root := self._roots.get(array, array)].append(moment)
            for loop in moment.loops:
                if self._born.get(root, 0) < loop:
                    self._entering[loop].add(root)

    def _find_sharing(self) -> dict[Value, Roots]:
        paths = [
            [
                (self.root(s), r)
                for s, r in zip(path, results)
                if is_array_variable(s) and is_array_variable(r)
            ]
            for results, paths in self._merges
            for path in paths
        ]
        sharing: dict[Value, Roots] = {}
        for family in _families(flow for flows in paths for flow in flows):
            if len(family) > MOST_RELATED:
                sharing.update(dict.fromkeys(family, frozenset(family)))
        paths = [[flow for flow in flows if flow[1] not in sharing] for flows in paths]
        related = {root: {root} for flows in paths for flow in flows for root in flow}
        while sum(self._relate(flows, related) for flows in paths if flows):
            pass  # pairs are only ever added, so this ends
        return sharing | {root: frozenset(roots) for root, roots in related.items()}

    def _relate(self, flows: Flows, related: dict[Value, set[Value]]) -> int:
        """Give each result the aliases of what flows into it. Return how many pairs are new."""
        became = defaultdict(list)
        for source, result in flows:
            became[source].append(result)
        count, born = 0, self._born
        for source, result in flows:
            known = related[result]
            new = {root for root in related[source] - known if born[root] < born[result]}
            new.update(other for root in related[source] & became.keys() for other in became[root])
            for root in new - known:
                known.add(root)
                related[root].add(result)
                count += 1
        return count


def written_parameters(function: Function, aliases: Aliases | None = None) -> tuple[int, ...]:
    """Return the places of the parameters that a function may write."""
    aliases = aliases or Aliases(function)
    return tuple(k for k, param in enumerate(function.body.params) if aliases.is_written(param))


def writes_outside(region: Region) -> bool:
    """Tell whether a region may write an array that it did not make."""
    closed = Region([*region.params, *free_variables(region)], region.operations, region.results)
    return bool(written_parameters(Function("region", closed)))
