"""How the printed form of a function uses each of its values."""

from __future__ import annotations

import operator
from collections import Counter
from itertools import chain

from s2sad.backends.python.syntax import IN_PLACE
from s2sad.ir import primitives
from s2sad.ir.nodes import Call, Function, If, Loop, Operation, Region, Value, variables, walk


class Usage:
    def __init__(self, function: Function) -> None:
        self.counts = Counter[Value]()
        self.tests = Counter[Value]()  # uses that need only its truth
        self.held: set[Value] = set()  # values that some use needs in a variable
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
            for result in op.results:
                self.producers[result] = op
            if isinstance(op, Call):
                self._note_call(op)
            else:
                self._note_control(op)
        for op in (op for op in operations if op.regions):
            if isinstance(op, Loop):
                self._find_replay(op)
                self.items.add(op.item)
            for index, result in enumerate(op.results if isinstance(op, If) else ()):
                if self.counts[result] == self.tests[result]:
                    self.tests.update(region.results[index] for region in op.regions)

    def _note_control(self, op: Operation) -> None:
        yielded = list(variables(value for region in op.regions for value in region.results))
        self.counts.update(yielded)
        self.held.update(yielded)
        if isinstance(op, If):
            self.tests[op.condition] += 1
        elif isinstance(op, Loop):
            self.tests.update([op.condition, op.body.results[0]])
            self.held.update(op.initial)

    def _note_call(self, op: Call) -> None:
        function = op.function
        if function is operator.not_:
            self.tests.update(op.args)
        elif function is primitives.push:
            self.tests.update(op.args)
            self.held.update(op.args)
            self.pushes[op.args[0]] = op
        elif function is primitives.pop and (rewind := self._rewind_of(op)):
            push = self.pushes.get(self._origin(rewind.args[0]))
            self.saved.update(zip(op.results, push.args[1:] if push else ()))
        elif id(function) in IN_PLACE:
            self.held.update(op.args[:1])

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
