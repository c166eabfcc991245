"""One call on the interpreted route, in forward mode or with a tape for any sweep."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from s2sad.compile.compiler import Compiler
from s2sad.interpreter.entry import Recorded, record
from s2sad.interpreter.handlers import Args, Keywords
from s2sad.interpreter.operations import copied, through
from s2sad.interpreter.recording import Recording
from s2sad.interpreter.shadow import AdjointSlot, AdjointTable, ArrayRegion
from s2sad.interpreter.sweeps import EagerTape, ReplayableTape, sweep_backward, sweep_forward
from s2sad.runtime.trees import gradient_of, seeded_leaves
from s2sad.support.errors import Trap

Wrt = tuple[int | str, ...]


def _with_tangents(
    table: AdjointTable,
    inputs: Sequence[Any],
    slots: dict[int, AdjointSlot | None],
    tangents: Sequence[Any],
) -> AdjointTable:
    """Give the inputs their tangents. Shared memory is one variable, so they do not add up."""
    for value, tangent in zip(inputs, tangents, strict=True):
        for _, leaf, part in seeded_leaves(value, tangent, "tangent"):
            slot = slots.get(id(leaf))
            if isinstance(slot, ArrayRegion) and slot.dtype.names is None:
                np.copyto(table.view(slot), np.asarray(part), where=np.asarray(part) != 0)
            elif slot is not None:
                table.assign(slot, np.asarray(part))
    return table


def _output_tangent(recorded: Recorded, table: AdjointTable) -> Any:
    slots = recorded.slots
    return gradient_of(recorded.output, lambda _, leaf: copied(table, [slots.get(id(leaf))])[0])


def pushed_along(recorded: Recorded, tangents: Args) -> Any:
    """Return the tangent of a call's result, by a forward sweep over its tape."""
    table = _with_tangents(AdjointTable(), recorded.inputs, recorded.slots, tangents)
    sweep_forward(recorded.tape, table)
    return _output_tangent(recorded, table)


def push_forward(
    compiler: Compiler,
    function: Any,
    args: Args,
    keywords: Keywords,
    wrt: Wrt,
    tangents: Args,
    trap: Trap | None = None,
) -> tuple[Any, Any]:
    """Make a call, and return its value and its derivative along the tangents of `wrt`."""

    def begin(run: Recording, inputs: list[Any], slots: dict[int, AdjointSlot | None]) -> None:
        _with_tangents(EagerTape(run).table, inputs, slots, tangents)

    value, recorded = record(compiler, function, args, keywords, wrt, begin=begin, trap=trap)
    assert isinstance(recorded.tape, EagerTape)
    return value, _output_tangent(recorded, recorded.tape.table)


class Linearised:
    """A call that has been made once. With `order` 2, it can give products with its Hessian."""

    def __init__(
        self,
        compiler: Compiler,
        function: Any,
        args: Args,
        keywords: Keywords,
        wrt: Wrt,
        order: int,
        trap: Trap | None = None,
    ) -> None:
        def begin(run: Recording, inputs: list[Any], slots: dict[int, AdjointSlot | None]) -> None:
            ReplayableTape(run)
            run.order = order

        self.value, self.vjp = record(
            compiler, function, args, keywords, wrt, begin=begin, trap=trap
        )
        self.inputs = self.vjp.inputs
        operations = [step[1] for step in self.vjp.tape if step[0] is through]
        self.has_jvp = all(operation.has_jvp for operation in operations)
        self.has_vjp = all(operation.has_vjp for operation in operations)

    def jvp(self, tangents: Args) -> Any:
        with np.errstate(all="ignore"):
            return pushed_along(self.vjp, tangents)

    def jvp_of_vjp(self, seed: Any, tangents: Args) -> tuple[Any, ...]:
        """Return the derivative of `vjp(seed)` along the tangents."""
        recorded, change = self.vjp, AdjointTable()
        table = _with_tangents(AdjointTable(), self.inputs, recorded.slots, tangents)
        with np.errstate(all="ignore"):
            saved = sweep_forward(recorded.tape, table)
            sweep_backward(recorded.tape, change, [(recorded.seeded(seed), saved)])
        return recorded.gradients(change)
