"""The place where typed operations are appended, and the state of records at that place."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any, NoReturn

from s2sad.ir.nodes import Call, Const, Function, Operation, Region, Value, walk
from s2sad.ir.primitives import WRITES
from s2sad.ir.types import Type
from s2sad.specialise.inputs import Inputs
from s2sad.specialise.values import Fields, Heap, Record
from s2sad.support.errors import CannotCompile, Position


class Unreachable(Exception):
    """The code that is being traced has just raised, so the rest of its region never runs."""


class Builder:
    def __init__(self, wrt: Sequence[int | str] = ()) -> None:
        self.inputs = Inputs(wrt)
        self.region = Region()
        self.heap: Heap = {}
        self.position: Position | None = None
        self.in_rule = False  # the code being traced is s2sad's own
        self.in_adjoint = False  # it computes adjoints, which may be dropped or widened
        self.loop_depth = 0
        self.last_write = 0
        self.definitions: dict[Value, Call] = {}
        self.adopted: dict[Value, Value] = {}  # the parameter that stands for each leaf
        self.facts: dict[Value, bool] = {}  # the conditions of the branches that lead here
        self.consumed: tuple[object, ...] = ()  # iterators that have been started
        self.naturals: set[Value] = set()  # integers that are known not to be negative
        self._clock = count(1)
        self._born: dict[Value | Record, int] = {}

    def now(self) -> int:
        return next(self._clock)

    def born(self, thing: Value | Record) -> int:
        """Return when something was made; what comes from outside was always there."""
        return self._born.get(thing, 0)

    def new_value(self, kind: Type, name: str = "") -> Value:
        value = Value(kind, name)
        self._born[value] = self.now()
        return value

    def new_record(self, cls: type, fields: Fields) -> Record:
        record = Record(cls)
        self._born[record] = self.now()
        self.heap[record] = fields
        return record

    def append(self, op: Operation) -> None:
        op.position, op.derived = self.position, self.in_adjoint
        self.region.operations.append(op)

    def emit(self, function: Any, kind: Type, *args: Value, **keywords: Value) -> Value:
        return self.emit_call(function, [kind], args, keywords)[0]

    def emit_effect(self, function: Any, *args: Value) -> None:
        self.emit_call(function, [], args, {})

    def emit_call(
        self,
        function: Any,
        kinds: Sequence[Type],
        args: Sequence[Value],
        keywords: dict[str, Value],
        unpacks: bool = False,
    ) -> list[Value]:
        results = [self.new_value(kind) for kind in kinds]
        op = Call(Const(function), list(args), keywords, unpacks, results=results)
        self.append(op)
        self.definitions.update((result, op) for result in results)
        if function in WRITES:
            self.last_write = self.now()
        return results

    @contextmanager
    def inside(self, region: Region) -> Iterator[Region]:
        outer, self.region = self.region, region
        try:
            yield region
        finally:
            self.region = outer

    @contextmanager
    def adopting(self, function: Function, copies: dict[Value, Value]) -> Iterator[None]:
        """Trace the adjoint of a copy of the function that was traced here."""
        calls = (op for op in walk(function.body) if isinstance(op, Call))
        self.definitions = {result: op for op in calls for result in op.results}
        self.adopted = {leaf: copies[leaf] for leaf in self.inputs.leaves if leaf in copies}
        heap, self.heap, self.position = self.heap, dict(self.heap), function.position
        self.in_adjoint = self.inputs.is_closed = True
        self.loop_depth, self.facts = 0, {}
        try:
            yield
        finally:
            self.heap = heap

    @contextmanager
    def as_primal(self) -> Iterator[None]:
        """Trace forward code in the midst of an adjoint."""
        self.in_adjoint = False
        try:
            yield
        finally:
            self.in_adjoint = True

    @contextmanager
    def assuming(self, condition: Value, outcome: bool) -> Iterator[None]:
        before, self.facts = self.facts, self.facts | {condition: outcome}
        while (op := self.definitions.get(condition)) and op.function is operator.not_:
            condition, outcome = op.args[0], not outcome
            self.facts[condition] = outcome
        try:
            yield
        finally:
            self.facts = before

    def checkpoint(self) -> Callable[[], None]:
        """Return a function that takes back all that is traced from now on."""
        region, length, heap = self.region, len(self.region.operations), dict(self.heap)
        state = self.position, self.in_rule, self.loop_depth, self.consumed

        def restore() -> None:
            del region.operations[length:]
            self.heap = heap
            self.position, self.in_rule, self.loop_depth, self.consumed = state

        return restore

    def give_up(self, reason: str) -> NoReturn:
        raise CannotCompile(reason, self.position)
