"""Cuts the operations of an interpreted function into runs that the compiler can take.

A *run* is a span of one region in which all work is numerical. The reads in it that only fetch
references, such as `self.rates[k - 1]`, are done first, so its piece takes only their results and
is not specialised on the containers.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from s2sad.interpreter.profile import Profile, Role
from s2sad.interpreter.reads import is_plain_call
from s2sad.ir.cloning import clone_region, fresh_values
from s2sad.ir.nodes import (
    Call,
    Const,
    Function,
    If,
    Operation,
    Outlined,
    Region,
    Value,
    free_variables,
    reads,
    variables,
    walk,
)


class Run:
    """Adjacent `operations`, made up of the reads that go `ahead` and the `body` of a piece.

    `outputs` are the results of the body that are used afterwards, and `fetched` those of the
    reads.
    """

    def __init__(
        self, operations: Sequence[Operation], ahead: set[Operation], live: set[Value]
    ) -> None:
        self.operations = list(operations)
        self.ahead = [op for op in operations if op in ahead]
        self.body = [op for op in operations if op not in ahead]
        self.outputs = [value for op in self.body for value in op.results if value in live]
        self.fetched = [value for op in self.ahead for value in op.results if value in live]
        self._twins = _repeated_reads(self.ahead)
        read = free_variables(Region([], self.body, self.outputs))
        self.inputs = list(dict.fromkeys(self._twins.get(value, value) for value in read))

    def outlined(self, name: str, results: list[Value] | None = None) -> Outlined:
        params = fresh_values(self.inputs, copies := dict[Value, Value]())
        copies.update(
            (twin, copies[first]) for twin, first in self._twins.items() if first in copies
        )
        body = Region([], self.body, self.outputs if results is None else results)
        cloned = replace(clone_region(body, copies), params=params)
        return Outlined(Function(name, cloned, position=self.body[0].position))


def _repeated_reads(reads: Sequence[Operation]) -> dict[Value, Value]:
    """Map the result of each read that repeats an earlier one to the result of that."""
    twins: dict[Value, Value] = {}
    first: dict[object, Value] = {}
    for op in reads:
        key = tuple(
            (type(v.value), v.value) if isinstance(v, Const) else twins.get(v, v)
            for v in op.operands
        )
        for result in op.results:
            if first.setdefault(key, result) is not result:
                twins[result] = first[key]
    return twins


class LastUses:
    """Which values of a region are still used after each of its operations."""

    def __init__(self, region: Region) -> None:
        self._places = {op: k for k, op in enumerate(region.operations)}
        self._last_use = {value: k for op, k in self._places.items() for value in reads(op)}
        self._last_use.update(dict.fromkeys(variables(region.results), len(self._places)))

    def after(self, operations: Sequence[Operation]) -> set[Value]:
        """Return the results of adjacent operations that are used after the last of them."""
        end = self._places[operations[-1]]
        return {v for op in operations for v in op.results if self._last_use.get(v, 0) > end}


def statements(region: Region) -> Iterator[Run]:
    """Cut with no profile: yield the calls of each statement, which may or may not compile."""
    last_uses = LastUses(region)
    for position, group in groupby(region.operations, lambda op: is_plain_call(op) and op.position):
        if position and len(operations := list(group)) > 1:
            yield Run(operations, set(), last_uses.after(operations))


class Cutter:
    """Finds the longest runs that a profile allows. No run has an `excluded` operation."""

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.excluded: set[Operation] = set()
        self.starts: set[Operation] = set()  # that must be the first of their run

    def runs(self, region: Region) -> list[Run]:
        last_uses = LastUses(region)
        while True:
            spans = self._spans(region.operations)
            runs = [Run(span, ahead, last_uses.after(span)) for span, ahead in spans]
            if not (misfits := {op for run in runs for op in self.misfits(run)}):
                return [run for run in runs if run.body]
            self.excluded |= misfits

    def _spans(
        self, operations: Sequence[Operation]
    ) -> Iterator[tuple[list[Operation], set[Operation]]]:
        """Yield each span between barriers, with the operations in it that can go ahead."""
        span: list[Operation] = []
        ahead: set[Operation] = set()
        makers: dict[Value, Operation] = {}
        for op in operations:
            role = self.role(op)
            needed = self._needed_ahead(op, makers) if role is Role.READ else set()
            if role is Role.OTHER or needed is None or op in self.starts:
                if span:
                    yield span, ahead
                span, ahead, makers = [], set(), {}
                needed = {op} if role is Role.READ else set()
            if role is not Role.OTHER:
                span.append(op)
                ahead |= needed
                makers.update(dict.fromkeys(op.results, op))
        if span:
            yield span, ahead

    def _needed_ahead(
        self, read: Operation, makers: dict[Value, Operation]
    ) -> set[Operation] | None:
        """Return a read and what it depends on in its span; None if some of that cannot move."""
        needed, pending = set(), [read]
        while pending:
            if (op := pending.pop()) not in needed:
                if self.role(op) not in (Role.READ, Role.INDEX):
                    return None
                needed.add(op)
                pending += [makers[value] for value in variables(op.operands) if value in makers]
        return needed

    def role(self, op: Operation) -> Role:
        site = self.profile.sites[op]
        if op in self.excluded or site.role is None:
            return Role.OTHER
        if op.regions and not self.takes_compound(op):
            return Role.OTHER
        return site.role

    def takes_compound(self, op: Operation) -> bool:
        """Tell whether a branch may join a run. A loop is a piece of its own."""
        inner = list(walk(Region([], [op])))
        if not all(isinstance(each, If) or is_plain_call(each) for each in inner):
            return False
        return self.is_numerical([each for each in inner if isinstance(each, Call)])

    def is_numerical(self, calls: Sequence[Call]) -> bool:
        """Tell whether calls can stay in a piece, whose guards then do their reads."""
        for call in calls:
            role = self.profile.sites[call].role
            if role is Role.OTHER or (role is Role.READ and not isinstance(call.args[1], Const)):
                return False
        return not self._taking_structures(calls)

    def misfits(self, run: Run) -> set[Operation]:
        """Return the operations through which more than data would enter or leave a piece."""
        leaving = self.profile.objects.intersection(run.outputs)
        giving = {op for op in run.body if not leaving.isdisjoint(op.results)}
        return giving | self._taking_structures(run.body)

    def _taking_structures(self, operations: Sequence[Operation]) -> set[Operation]:
        sites, structures = self.profile.sites, self.profile.structures
        numeric = [op for op in operations if sites[op].role is Role.NUMERIC and not op.regions]
        made = {value for op in numeric for value in op.results}
        return {
            op
            for op in numeric
            if any(value in structures and value not in made for value in variables(op.operands))
        }
