"""A record of how each active value was computed, from which ties are examined after the call.

The user's code cannot be run a second time, but this can: in three lanes, of which two start from
nudged arguments. It holds the slots of active values, and constants by reference.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import compress
from operator import not_
from typing import Any, NamedTuple

import numpy as np

from s2sad.compile.ties.counting import Site
from s2sad.compile.ties.watching import Nudge
from s2sad.interpreter.shadow import AdjointSlot, AdjointTable, ArrayRegion, Shadow
from s2sad.runtime.memory import owner
from s2sad.runtime.structure import leaf_values

Lanes = Sequence[Sequence[Any]]  # the operands, or the results, of a step in each lane
_STEP_BYTES = 300


class _Slot(int):
    """The slot of a number, told apart from a constant integer."""


class Joint(ABC):
    """A step that sees all lanes at once. Any other is a function, and is called in each."""

    sites: Sequence[Site] = ()  # whose suspects it examines

    @abstractmethod
    def run(self, lanes: Lanes, nudge: Nudge, causes: set[Site]) -> Lanes:
        """Return the results, and add to `causes`."""


class _Given(Joint):
    """Values that cannot be computed again. They move if any operand does, or if there is none."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.values = [x.copy() if isinstance(x, np.ndarray | np.void) else x for x in values]

    def run(self, lanes: Lanes, nudge: Nudge, causes: set[Site]) -> Lanes:
        first, second = (leaf_values(list(lane)) for lane in lanes[:2])
        if first and all(map(np.array_equal, first, second)):
            return [self.values] * len(lanes)
        return list(zip(*map(nudge, self.values)))


class Step(NamedTuple):
    """One call in the trace. Its active operands are given by their slots."""

    function: Any
    operands: Sequence[Any]
    results: Sequence[Any]  # the slot of each, or None
    written: Sequence[int] = ()  # the places of operands


class DeferredSteps(ABC):
    """Many steps that are kept in a form of their own, until some are needed."""

    __slots__ = ()

    @abstractmethod
    def steps_backward(self, needed: set[Any]) -> Iterator[Step]:
        """Yield, last first, the steps that change something in `needed`, which grows meanwhile."""


class DeferredStep(DeferredSteps):
    """One step, whose operands and results have these slots. It keeps only constant operands."""

    __slots__ = ("_constants", "_function", "_made", "_slots", "_written")

    def __init__(
        self,
        function: Any,
        operands: Sequence[Any],
        slots: Sequence[AdjointSlot | None],
        made: Sequence[AdjointSlot | None],
        written: Sequence[int] = (),
    ) -> None:
        self._function, self._slots, self._made, self._written = function, slots, made, written
        self._constants = [*compress(operands, map(not_, slots))]

    def steps_backward(self, needed: set[Any]) -> Iterator[Step]:
        constants = iter(self._constants)
        operands = [_encoded(slot) if slot else next(constants) for slot in self._slots]
        yield Step(self._function, operands, [*map(_encoded, self._made)], self._written)


def _encoded(slot: AdjointSlot | None) -> Any:
    return _Slot(slot) if isinstance(slot, int) else slot


def encoded_number(slot: int) -> int:
    return _Slot(slot)


class Trace:
    """The steps by which the active values of one call were computed."""

    def __init__(self, shadow: Shadow) -> None:
        self._slot_of = shadow.slot_of
        self.steps: list[Step | DeferredSteps] | None = []  # None once it has outgrown its room
        self.room = math.inf  # in bytes
        self.inputs: list[Any] = []

    def add(
        self,
        function: Any,
        operands: Sequence[Any],
        results: Sequence[Any],
        written: Sequence[int] = (),
    ) -> None:
        slots = [self._located(self._slot_of(result)) for result in results]
        self._append(Step(function, self._encoded(operands), slots, written))

    def add_flat(
        self,
        function: Any,
        operands: Sequence[Any],
        slots: Sequence[AdjointSlot | None],
        results: Sequence[Any],
        written: Sequence[int] = (),
    ) -> None:
        """Add a step whose operands are numbers and arrays that had these slots before the call."""
        if self.room == math.inf:
            return self.defer(
                DeferredStep(function, operands, [*slots], [*map(self._slot_of, results)], written)
            )
        encoded = [self._located(h) if h else self._kept(x) for x, h in zip(operands, slots)]
        made = [self._located(self._slot_of(result)) for result in results]
        self._append(Step(function, encoded, made, written))

    def defer(self, step: DeferredSteps) -> None:
        """Add steps of a call whose trace has no bound."""
        if self.steps is not None:
            self.steps.append(step)

    def add_given(self, operands: Sequence[Any], results: Sequence[Any]) -> None:
        """Add results that only the real call can compute or, with no operands, the inputs."""
        self.add(given := _Given(results), operands, results)
        self.room -= sum(getattr(value, "nbytes", 0) for value in given.values)
        if not operands:
            self.inputs += given.values

    def add_contents(self, array: Any) -> None:
        """Add what the allocation of an array holds as it turns active."""
        whole = owner(np.asarray(array))
        whole = whole if self._slot_of(whole) else array
        is_blank = whole.dtype.names is None and not whole.any()
        self.add(np.asarray, [0 if is_blank else whole.copy()], [whole])

    def _append(self, step: Step) -> None:
        self.room -= _STEP_BYTES
        if self.room < 0:
            self.steps = None
        elif self.steps is not None:
            self.steps.append(step)

    def _located(self, slot: AdjointSlot | None) -> Any:
        if isinstance(slot, ArrayRegion):  # forward mode frees a tangent along with its allocation
            return slot if self.room == math.inf else ArrayRegion(slot.allocation.twin(), *slot[1:])
        return slot and _Slot(slot)

    def _encoded(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)([self._encoded(item) for item in value])
        slot = self._slot_of(value)
        return self._located(slot) if slot else self._kept(value)

    def _kept(self, constant: Any) -> Any:
        if type(constant) is np.ndarray:
            self.room -= constant.nbytes
        return constant

    def leading_to(self, values: Sequence[Any]) -> list[Any]:
        """Return the functions of the steps on which some values depend."""
        needed = set(_keys(self._encoded(list(values))))
        return [step.function for step, _ in self._slice(needed, lambda step: False)]

    def _slice(
        self, needed: set[Hashable], is_wanted: Callable[[Step], bool]
    ) -> list[tuple[Step, set[Hashable]]]:
        """Return the steps that are wanted or needed, each with what it is the last to read."""
        found = []
        for step in self._steps_backward(needed):
            changed = _keys([*step.results, *(step.operands[k] for k in step.written)])
            if is_wanted(step) or not needed.isdisjoint(changed):
                found.append((step, last := set(_keys(step.operands)) - needed))
                needed |= last
        return found[::-1]

    def _steps_backward(self, needed: set[Hashable]) -> Iterator[Step]:
        for step in reversed(self.steps or ()):
            if isinstance(step, DeferredSteps):
                yield from step.steps_backward(needed)
            else:
                yield step

    def causes(self, sign: int) -> set[Site]:
        """Run again what the suspects depend on. Raises `LookupError` if a part is missing."""
        if self.steps is None:
            raise LookupError("the trace is too long")
        nudge, causes = Nudge(self.inputs, sign), set[Site]()
        tables = [AdjointTable() for _ in range(3)]
        for step, last in self._slice(
            set(), lambda step: bool(getattr(step.function, "sites", ()))
        ):
            lanes = [_decoded(table, step.operands) for table in tables]
            if isinstance(step.function, Joint):
                outcomes = step.function.run(lanes, nudge, causes)
            else:
                made = [step.function(*lane) for lane in lanes]
                outcomes = [leaf_values(x) if isinstance(x, tuple | list) else [x] for x in made]
            for table, results in zip(tables, outcomes):
                for slot, result in zip(step.results, results):
                    _store(table, slot, result)
                for key in last:
                    _forget(table, key)
        return causes


def _keys(encoded: Any) -> Iterator[Any]:
    if type(encoded) in (list, tuple):
        for item in encoded:
            yield from _keys(item)
    elif type(encoded) in (_Slot, ArrayRegion):
        yield encoded if type(encoded) is _Slot else encoded.allocation


def _decoded(table: AdjointTable, encoded: Any) -> Any:
    if type(encoded) in (list, tuple):
        return type(encoded)([_decoded(table, item) for item in encoded])
    if type(encoded) not in (_Slot, ArrayRegion):
        return encoded
    if (value := table.peek(encoded)) is None:
        raise LookupError("a value is missing from the trace")
    return value


def _forget(table: AdjointTable, key: Any) -> None:
    if type(key) is _Slot:
        table.numbers.pop(key, None)
    else:
        table.free(key)


def _store(table: AdjointTable, slot: Any, value: Any) -> None:
    if type(slot) is _Slot:
        table.numbers[slot] = value
    elif slot is not None:
        table.view(slot)[...] = value
