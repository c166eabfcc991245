"""Where each value of a function comes from and goes, as far as that bears on its name."""

from __future__ import annotations

import operator
from collections import defaultdict

import numpy as np

from s2sad.analysis.effects import MEASURES
from s2sad.backends.python.syntax import WRITES
from s2sad.backends.python.usage import Usage
from s2sad.backends.python.vocabulary import ADJOINTS, is_telling
from s2sad.ir import primitives
from s2sad.ir.nodes import Call, Const, Function, If, Loop, Operation, Value, variables, walk
from s2sad.ir.types import BOOL

FARTHEST = 16  # operations between a value and another that its name mentions
_MEASURES = set(map(id, MEASURES))
_ASIDES = {*_MEASURES, id(np.ndarray.copy), id(np.copy)}  # these do not tell what a value is for
_TESTS = {id(operator.truth), id(operator.not_)}


class DataFlow:
    def __init__(self, function: Function, usage: Usage) -> None:
        self.function, self.usage = function, usage
        self._results = set(function.body.results)
        self.readers: dict[Value, list[Call]] = defaultdict(list)
        self.becomes: dict[Value, Value] = {}  # the result of a branch, or the state of a loop
        self.sources: dict[Value, list[Value]] = defaultdict(list)  # and the other way round
        self.advancing: set[Value] = set()  # the next states of loops
        self.passed_to: dict[Value, str] = {}  # the library function that the user gave it to
        self.adjoints = set(function.pullback.params if function.pullback else ())
        for region in function.regions:
            for op in walk(region):
                self._link(op)

    def _link(self, op: Operation) -> None:
        pairs: list[tuple[Value, Value]] = []
        if isinstance(op, Loop):
            pairs = [*zip(op.next_state, op.state), *zip(op.initial, op.state)]
            pairs += zip(op.state, op.results)
            self.advancing.update(set(op.next_state) - set(op.state))
        elif not isinstance(op, Call):
            pairs = [pair for region in op.regions for pair in zip(region.results, op.results)]
        elif op.function is not primitives.push:
            for value in variables(op.operands):
                self.readers[value].append(op)
                if value in self.adjoints and id(op.function) not in _MEASURES:
                    self.adjoints.update(op.results)
        for source, target in pairs:
            if type(source) is Value:
                self.becomes.setdefault(source, target)
            if type(source) in (Value, Const):
                self.sources[target].append(source)
        for value in *op.results, *(param for region in op.regions for param in region.params):
            word, subject = value.origin or ("", None)
            if word in ADJOINTS:
                self.adjoints.add(value)
            elif subject and is_telling(word):
                self.passed_to[subject] = word

    def original(self, value: Value) -> Value:
        """Follow a value back from a tape or a recomputation, and into the branch that gives it."""
        while not value.name:
            word, subject = value.origin or ("", None)
            if value in self.usage.saved:
                value = self.usage.saved[value]
            elif word == "again" and subject and subject in self.usage.producers:
                value = subject
            elif isinstance(self.usage.producers.get(value), If) and len(self.sources[value]) == 1:
                value = self.sources[value][0]
            else:
                break
        return value

    def is_flag(self, value: Value) -> bool:
        """Tell whether a value is one of Python's bools, which in untyped IR takes a search."""
        pending, seen = [value], {value}
        while pending:
            if (each := pending.pop()).type == BOOL:
                continue
            if (op := self.usage.call_of(each)) and id(op.function) in _TESTS:
                continue
            if not self.sources[each]:
                return False
            pending += set(self.sources[each]) - seen
            seen.update(self.sources[each])
        return True

    def uses(self, value: Value) -> list[Call]:
        """Return the calls that read a value for its own sake."""
        return [op for op in self.readers[value] if id(op.function) not in _ASIDES]

    def fed(self, value: Value) -> Value | None:
        """Return the variable or the result that a value goes into, within its own statement."""
        statement = _statement(self.usage.producers.get(value))
        for _ in range(FARTHEST):
            uses = [op for op in self.uses(value) if _statement(op) == statement]
            if value in self._results:
                return value
            if uses and id(uses[0].function) in WRITES and uses[0].args[0] is not value:
                return self._whole(uses[0].args[0])
            following = next((op.results[0] for op in uses if op.results), self.becomes.get(value))
            if following is None or following.name:
                return following
            value = following
        return None

    def _whole(self, array: Value) -> Value:
        while not array.name and (op := self.usage.call_of(array)):
            if op.function is not operator.getitem:
                break
            array = op.args[0]
        return array


def _statement(op: Operation | None) -> str | None:
    return op.position.statement if op and op.position else None
