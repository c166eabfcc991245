"""How the printed form of a function uses each of its values."""

from __future__ import annotations

import operator
from collections import Counter
from itertools import chain

from s2sad.ir import primitives
from s2sad.ir.nodes import Call, Function, If, Loop, Operation, Region, Value, variables, walk
from s2sad.ir.types import Shape


class Usage:
    def __init__(self, function: Function) -> None:
        self.counts = Counter[Value]()
        self.tests = Counter[Value]()  # uses that need only its truth
        self.light = Counter[Value]()  # uses of a range in a header, or of a shape for an item
        self.items: set[Value] = set()
        self.producers: dict[Value, Operation] = {}
        self.pushes: dict[Value, Call] = {}  # by tape
        self.saved: dict[Value, Value] = {}  # for what is popped, the value that was pushed
        self.replayed: dict[Loop, Value] = {}  # the tape of each loop that runs back over one
        self.implied: set[Operation] = set()  # operations that a loop's header stands for

        operations = [op for region in function.regions for op in walk(region)]
        for region in function.regions:
            self.counts.update(variables(region.results))
        self.counts.update(variables(chain.from_iterable(op.operands for op in operations)))
        for op in operations:
            self._count(op)
        for op in (op for op in operations if op.regions):
            if isinstance(op, Loop):
                self._find_replay(op)
                self.items.add(op.item)
            for index, result in enumerate(op.results if isinstance(op, If) else ()):
                if self.counts[result] == self.tests[result]:
                    self.tests.update(region.results[index] for region in op.regions)

    def _count(self, op: Operation) -> None:
        for result in op.results:
            self.producers[result] = op
        for region in op.regions:
            self.counts.update(variables(region.results))
        if isinstance(op, If):
            self.tests[op.condition] += 1
        elif isinstance(op, Loop):
            self.tests.update([op.condition, op.body.results[0]])
            self.light.update([op.iterable] if op.iterable else [])
        elif isinstance(op, Call):
            if op.function is operator.not_ or op.function is primitives.push:
                self.tests.update(op.args)
            if op.function is operator.getitem and isinstance(op.args[0].type, Shape):
                self.light[op.args[0]] += 1
            elif op.function is primitives.push:
                self.pushes[op.args[0]] = op
            elif op.function is primitives.pop and (rewind := self._rewind_of(op)):
                push = self.pushes.get(self._origin(rewind.args[0]))
                self.saved.update(zip(op.results, push.args[1:] if push else ()))

    def call_of(self, value: Value) -> Call | None:
        producer = self.producers.get(value)
        return producer if isinstance(producer, Call) else None

    def _rewind_of(self, pop: Call) -> Call | None:
        rewind = self.call_of(pop.args[0])
        return rewind if rewind and rewind.function is primitives.rewind else None

    def _origin(self, tape: Value) -> Value:
        """Follow a tape back through branches and outer tapes, to where it was made."""
        if tape in self.saved:
            return self._origin(self.saved[tape])
        if isinstance(op := self.producers.get(tape), If):
            sources = (region.results[op.results.index(tape)] for region in op.regions)
            return self._origin(next(variables(sources), op.condition))
        return tape

    def _find_replay(self, loop: Loop) -> None:
        pop = first_pop(loop.body)
        rewind = pop and self._rewind_of(pop)
        if pop and rewind and loop.is_counted and self.counts[pop.args[0]] == 1:
            self.replayed[loop] = rewind.args[0]
            self.implied.update([pop, rewind])
            if loop.iterable and not self.counts[loop.item]:
                self.light[loop.iterable] -= 1
                self._release(loop.iterable)

    def _release(self, value: Value) -> None:
        self.counts[value] -= 1
        producer = self.call_of(value)
        if producer and not self.counts[value] and producer.function in (range, len):
            self.implied.add(producer)
            for operand in variables(producer.operands):
                self._release(operand)


def first_pop(body: Region) -> Call | None:
    first = body.operations[0] if body.operations else None
    return first if isinstance(first, Call) and first.function is primitives.pop else None
