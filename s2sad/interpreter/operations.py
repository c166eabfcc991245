"""Steps that can be run in either direction, and differentiated once more. None stands for zero."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from s2sad.interpreter.operands import accumulate, base_view, holds_complex
from s2sad.interpreter.recording import Recording
from s2sad.interpreter.shadow import AdjointSlot, AdjointTable, ArrayRegion
from s2sad.interpreter.steps import forward_form_of
from s2sad.runtime.memory import MEMORY
from s2sad.runtime.structure import rebuild

Parts = Sequence[Any]
TAPE_ORDERS = 2  # of the derivatives that the steps of a tape provide; see `higher_order` for more


def copied(table: AdjointTable, slots: Sequence[AdjointSlot | None]) -> list[Any]:
    found = (slot and table.peek(slot) for slot in slots)
    return [part.copy() if isinstance(part, np.ndarray) else part for part in found]


def is_zero(parts: Parts) -> bool:
    return all(part is None for part in parts)


class RecordedOperation:
    """A function from some numbers and arrays to others, at the point where it was called.

    An output is new unless its region is in `overwritten`.
    """

    overwritten: Sequence[ArrayRegion] = ()
    has_jvp = has_vjp = True

    def __init__(self, run: Recording, inputs: Parts) -> None:
        self.inputs = [run.slot_of(value) for value in inputs]
        self.outputs: list[AdjointSlot | None] = []
        self._are_complex = [holds_complex(value) for value in inputs]

    def jvp(self, tangents: Parts) -> Parts:
        """Return the tangents of the outputs."""
        raise NotImplementedError

    def vjp(self, seeds: Parts) -> Parts:
        """Return the gradients by the inputs."""
        raise NotImplementedError

    def jvp_of_vjp(self, tangents: Parts, seeds: Parts) -> Parts:
        """Return the derivative of `vjp(seeds)` as the inputs move along `tangents`."""
        raise NotImplementedError

    def jvp_of_jvp(self, tangents: Parts, others: Parts) -> Parts:
        """Return the derivative of `jvp(others)` as the inputs move along `tangents`."""
        raise NotImplementedError

    def activate(self, run: Recording, value: Any) -> Any:
        """Return a value whose leaves are active, and are this operation's outputs."""

        def output(_: Any, leaf: Any) -> Any:
            leaf, slot = run.track(leaf)
            self.outputs.append(slot)
            return leaf

        return rebuild(value, output)

    def forward(self, table: AdjointTable) -> Parts:
        """Carry tangents across, and return those of the inputs."""
        tangents = copied(table, self.inputs)
        self.deliver(table, () if is_zero(tangents) else self.jvp(tangents))
        return tangents

    def backward(self, table: AdjointTable) -> None:
        if not is_zero(seeds := self.take(table)):
            self.spread(table, self.vjp(seeds))

    def deliver(self, table: AdjointTable, tangents: Parts) -> None:
        for slot, tangent in zip(self.outputs, tangents or [None] * len(self.outputs)):
            if slot is not None:
                table.assign(slot, tangent)

    def take(self, table: AdjointTable) -> list[Any]:
        """Remove the adjoints of the outputs. Where two share memory, the first gets it all."""
        seeds = [
            table.take(slot) if isinstance(slot, ArrayRegion) else slot and table.release(slot)
            for slot in self.outputs
        ]
        for slot in self.outputs:
            if isinstance(slot, ArrayRegion) and slot not in self.overwritten:
                table.free(slot.allocation)
        return seeds

    def spread(self, table: AdjointTable, gradients: Parts) -> None:
        for slot, gradient, is_complex in zip(self.inputs, gradients, self._are_complex):
            if slot is not None and gradient is not None:
                accumulate(table, slot, gradient, is_complex)


class LinearOperation(RecordedOperation):
    """An operation that is linear in its inputs, and so has no second derivative."""

    def jvp_of_vjp(self, tangents: Parts, seeds: Parts) -> Parts:
        return [None] * len(self.inputs)

    def jvp_of_jvp(self, tangents: Parts, others: Parts) -> Parts:
        return [None] * len(self.outputs)


def through(adjoints: AdjointTable, operation: RecordedOperation) -> None:
    """The step on the tape for an operation."""
    operation.backward(adjoints)


@forward_form_of(through)
def _across(table: AdjointTable, operation: RecordedOperation) -> Parts:
    return operation.forward(table)


def snapshot(run: Recording, value: Any) -> Any:
    """Return a value as it is now, for a step that may run later."""
    return base_view(value) if run.tangents is not None else run.snapshots.of(base_view(value))


def active_copy(run: Recording, value: Any) -> Any:
    """Return a value as it is now, and still active, for a step that may itself be interpreted."""
    return run.call(np.copy, base_view(value)) if isinstance(value, MEMORY) else value


def total(parts: Iterable[Any]) -> Any:
    terms = [part for part in parts if part is not None]
    return sum(terms[1:], terms[0]) if terms else None
