"""The analysis of where each array's memory may go, which decides how it is allocated."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields

import numpy as np

from s2sad.analysis.aliases import Aliases
from s2sad.analysis.effects import arrays_read, is_view, may_return_a_view
from s2sad.analysis.settling import late_writes
from s2sad.ir.nodes import (
    Call,
    Function,
    If,
    Loop,
    Operation,
    Region,
    Undefined,
    Value,
    free_variables,
    variables,
    walk_all,
)
from s2sad.ir.primitives import WRITES, is_push, new_tape, pop, rewind
from s2sad.ir.types import Array, TapeType
from s2sad.support.properties import cached_property

# Whether these return a view or a copy depends on the layout of their argument.
RESHAPES = (np.reshape, np.ravel, np.ascontiguousarray, np.asfortranarray)


@dataclass(eq=False)
class Family:
    """Arrays that may be views of the same memory, or tapes that may flow into each other.

    Arrays of different families never overlap, unless neither is written.
    """

    name: str
    given: int = 0  # how many are parameters or constants
    returned: int = 0
    written: bool = False
    travels: bool = False  # through a branch's result, a loop's state or a tape
    outlives: bool = False  # the forward kernel, for the sake of the pullback
    reshaped: bool = False
    resized: bool = False  # a branch may replace one of its arrays by a longer or a shorter one
    shows_layout: bool = False  # the order of its axes in memory may decide what a write hits
    members: list[Value] = field(default_factory=list)

    @property
    def is_shared(self) -> bool:
        """Tell whether the caller could see that two arrays have the same memory."""
        return self.returned > 0 and self.returned + self.given > 1

    @property
    def is_value(self) -> bool:
        """Tell whether a copy of an array is as good as the array."""
        return not self.written and not self.is_shared


def _is_resized(region: Region, made: Value, kept: Value) -> bool:
    """Tell whether a region makes an array by extending another, or by cutting that short."""
    makers = {v: op for op in region.operations if isinstance(op, Call) for v in op.results}
    if (op := makers.get(made)) and op.function is np.ndarray.copy:
        op = makers.get(op.args[0])
    if op is None or op.function not in (np.concatenate, operator.getitem):
        return False
    return next(variables(op.args), None) is kept


class Flows:
    """The families of a function's arrays and tapes, with what may happen to each."""

    def __init__(self, function: Function, shown: int = 0, captured: Sequence[Value] = ()) -> None:
        self._function, self.aliases = function, Aliases(function)
        self.captured = list(
            captured or (function.pullback and free_variables(function.pullback)) or ()
        )
        self.pushes: dict[Family, list[Call]] = {}
        self._families: dict[Value, Family] = {}
        operations = list(walk_all(function))
        pushes = list(filter(is_push, operations))
        pops = [op for op in operations if isinstance(op, Call) and op.function is pop]
        self._popped = {value for op in pops for value in op.results}
        for op in operations:
            self._scan(op)
        for op in pops:  # an outer tape is read first, and tells which tapes the inner ones are
            for source in pushes:
                if self[source.args[0]] is self[op.args[0]]:
                    self._carry(op.results, [source.args[1:]])
        for number, op in enumerate(pushes):
            self[op.args[0]].name = f"tape {number}"  # the same, however its loop is rewritten
            self.pushes.setdefault(self[op.args[0]], []).append(op)
            for family in self._of(op.args[1:]):
                family.travels = True
        for region in function.regions:
            for family in self._of(region.params):
                family.given += 1
            for family in self._of(region.results):
                family.returned += 1
        self._outlive(self.captured)
        self._find_shown_layouts(function, operations, shown)
        states = (v for op in operations if isinstance(op, Loop) for v in op.state)
        self._holders = Counter(self._of([*(v for op in pushes for v in op.args[1:]), *states]))
        self._started = {
            self[op.results[0]]: time
            for time, op in enumerate(operations)
            if isinstance(op, Call) and op.function is new_tape
        }

    def __getitem__(self, value: Value) -> Family:
        if value not in self._families:
            name = f"family {len(self._families)}"
            self._families[value] = Family(name, int(type(value) is not Value), members=[value])
        return self._families[value]

    @cached_property
    def _written_late(self) -> set[Family]:
        return {self[array] for array in late_writes(self._function, self.captured)}

    def travels_by_copy(self, array: Value) -> bool:
        """Tell whether a copy of an array may pass through a branch, a loop or a tape instead."""
        family = self[array]
        if family.written and family.travels and not (family.is_shared or family.reshaped):
            return family not in self._written_late
        return family.is_value

    def is_written_through(self, array: Value) -> bool:
        """Tell whether an array may be written through this value, or one made from it.

        A read-only view of written memory is in a written family, but is not written itself.
        """
        aliases, born = self.aliases, self.aliases.born(self.aliases.root(array))
        later = (root for root in aliases.sharing(array) if aliases.born(root) >= born)
        return any(root in aliases.writes for root in later) or aliases.is_recycled(array)

    def may_overlap(self, a: Value, b: Value) -> bool:
        if self[a] is not self[b]:
            return False
        roots = self.aliases.sharing(a) | self.aliases.sharing(b)
        return self.aliases.may_alias(a, b) or not self._popped.isdisjoint(roots)

    def ended_by(self, op: Call) -> list[Value]:
        """Return the tapes whose records nothing can read any more when this new tape starts.

        Those are its own, unless an earlier one may be held, and the tapes that only these hold.
        """
        tape = op.results[0]
        return [] if self._holders[self[tape]] or self[tape].outlives else self._with_inner(tape)

    def _with_inner(self, tape: Value) -> list[Value]:
        saved = (value for op in self.pushes.get(self[tape], ()) for value in op.args[1:])
        inner = [v for v in saved if isinstance(v.type, TapeType) and self._holders[self[v]] == 1]
        later = (v for v in inner if self._started.get(self[v], -1) > self._started[self[tape]])
        return [
            tape,
            *(v for value in later if not self[value].outlives for v in self._with_inner(value)),
        ]

    def _of(self, values: Iterable[Value]) -> list[Family]:
        return [self[value] for value in values if isinstance(value.type, Array | TapeType)]

    def _scan(self, op: Operation) -> None:
        if isinstance(op, If):
            self._carry(op.results, [region.results for region in op.regions])
            for result, made, kept in zip(op.results, op.then.results, op.otherwise.results):
                if isinstance(result.type, Array) and _is_resized(op.then, made, kept):
                    self[result].resized = True
        elif isinstance(op, Loop):
            self._carry(op.results, [op.initial, op.state, op.next_state])
        elif isinstance(op, Call) and op.function in WRITES:
            self[op.args[0]].written = True
        elif isinstance(op, Call) and op.function is rewind:
            self._join(op.results[0], op.args[0])
        elif isinstance(op, Call) and op.function is not pop:
            arrays = [value for value in op.results if isinstance(value.type, Array)]
            if arrays and may_return_a_view(op):
                sources = op.args[:1] if is_view(op) else list(arrays_read(op))
                for source in sources:
                    for array in arrays:
                        self._join(array, source)
                self[arrays[0]].reshaped |= op.function in RESHAPES

    def _carry(self, results: Sequence[Value], paths: list[Sequence[Value]]) -> None:
        for result, *sources in zip(results, *paths):
            if isinstance(result.type, Array | TapeType):
                self[result].travels = True
                for source in sources:
                    if not isinstance(source, Undefined):
                        self._join(result, source)

    def _join(self, a: Value, b: Value) -> None:
        kept, lost = sorted((self[a], self[b]), key=lambda family: -len(family.members))
        if kept is not lost:
            for trait in fields(Family)[1:]:
                setattr(kept, trait.name, getattr(kept, trait.name) + getattr(lost, trait.name))
            self._families.update(dict.fromkeys(lost.members, kept))

    def _find_shown_layouts(
        self, function: Function, operations: list[Operation], shown: int
    ) -> None:
        """Mark the families whose layout in memory the user's program could see.

        A new array follows the layout of its operands, and code that runs later sees results.
        """
        pending = self._of(function.body.results[: None if function.pullback else shown])
        pending += [f for f in self._families.values() if f.reshaped and f.written]
        makers = {value: op for op in operations if isinstance(op, Call) for value in op.results}
        while pending:
            if not (family := pending.pop()).shows_layout:
                family.shows_layout = True
                calls = (makers[value] for value in family.members if value in makers)
                operands = (v for op in calls for v in variables(op.operands))
                pending += [
                    self[v] for v in operands if isinstance(v.type, Array) and v.type.ndim != 1
                ]

    def _outlive(self, values: Iterable[Value]) -> None:
        for family in self._of(values):
            if not family.outlives:
                family.outlives = family.travels = True
                for op in self.pushes.get(family, ()):
                    self._outlive(op.args[1:])
