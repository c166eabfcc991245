"""Runs the steps of a tape forward on tangents, and both ways at once for second derivatives.

Tangents live where adjoints would: in a table of the same kind, under the same slots.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from s2sad.compile.compiler import Compiler
from s2sad.interpreter.handlers import Args
from s2sad.interpreter.operations import Parts, RecordedOperation, copied, is_zero, through, total
from s2sad.interpreter.recording import Recording
from s2sad.interpreter.shadow import AdjointTable, ArrayRegion
from s2sad.interpreter.steps import FORWARD_FORMS, OVERWRITING, Step, forward_form_of
from s2sad.runtime.structure import rebuild
from s2sad.runtime.undefined import with_seeds_held
from s2sad.support.errors import DifferentiationError, Position

Saved = list[Any]  # for each step that is an operation, the tangents of its inputs

_TRACE_BYTES = 1 << 26  # forward mode keeps no tape, so the record for ties is bounded too


forward_form_of(AdjointTable.free)(lambda table, allocation: None)
forward_form_of(AdjointTable.take, overwrites=True)(
    lambda table, region: table.assign(region, None)
)


def _forward_form(run: Recording, step: Step) -> Callable[..., Any]:
    if step[0] not in FORWARD_FORMS:
        run.refusals.refuse(
            "this line in forward mode",
            "What it calls is built for one pass of reverse mode only.",
            "Use s2sad.grad or s2sad.vjp, and no derivative of them.",
        )
    return FORWARD_FORMS[step[0]]


def overwritten_by(step: Step) -> Sequence[ArrayRegion]:
    if step[0] is through:
        return step[1].overwritten  # type: ignore[no-any-return]
    return step[1:2] if step[0] in OVERWRITING else ()


class ReplayableTape(list[Step]):
    """Takes over a recording, and admits only steps that can run forward."""

    def __init__(self, run: Recording) -> None:
        self._run = run
        run.tape, run.tangents, run.is_replayable = self, None, True

    def append(self, step: Step) -> None:
        _forward_form(self._run, step)
        super().append(step)


class EagerTape(list[Step]):
    """Takes over a recording, and keeps no step: each runs forward as it arrives."""

    def __init__(self, run: Recording) -> None:
        self._run, self._count, self._prune_at = run, 0, 8192
        self.table = AdjointTable(weakref.WeakKeyDictionary())
        run.tape, run.tangents, run.is_replayable = self, self.table, True
        run.trace.room = _TRACE_BYTES

    def __len__(self) -> int:
        return self._count

    def append(self, step: Step) -> None:
        run, table = self._run, self.table
        self._count += 1
        try:
            with np.errstate(all="ignore"):
                _forward_form(run, step)(table, *step[1:])
        except DifferentiationError as error:
            run.refusals.remember(error)
            raise
        if len(table.numbers) > self._prune_at:
            live = run.shadow.slots()
            table.numbers = {slot: d for slot, d in table.numbers.items() if slot in live}
            self._prune_at = max(self._prune_at, 2 * len(table.numbers))


def derivative_along(
    compiler: Compiler | None,
    body: Callable[..., Any],
    point: Args,
    tangents: Parts,
    line: Position | None = None,
) -> tuple[Any, Any]:
    """Return `body(run, *point)` and its derivative, given a tangent for each leaf."""
    run, remaining = Recording(compiler, ["its argument"], line, None), iter(tangents)
    table = EagerTape(run).table

    def varied(_: Any, leaf: Any) -> Any:
        if (tangent := next(remaining)) is None or not np.size(leaf):
            return leaf
        leaf, slot = run.track(leaf.copy("K") if isinstance(leaf, np.ndarray) else leaf)
        table.assign(slot or 0, tangent)
        return leaf

    try:
        value = body(run, *rebuild(point, varied))
        if run.refusals.first is not None:
            raise run.refusals.first
        found = rebuild(
            value, lambda _, leaf: copied(table, [run.slot_of(leaf)])[0], lambda _: None
        )
        return value, found
    finally:
        run.close()


def sweep_forward(steps: Sequence[Step], table: AdjointTable) -> Saved:
    """Push the tangents in a table through some steps, and return those that each step read."""
    return [FORWARD_FORMS[step](table, *saved) for step, *saved in steps]


def sweep_backward(
    steps: Sequence[Step], table: AdjointTable, moving: Sequence[tuple[AdjointTable, Saved]] = ()
) -> None:
    """Pull `table` back through some steps.

    Each of `moving` is another table and a direction. That table is pulled back as well, and its
    derivative in that direction is added to the first.
    """
    for k in reversed(range(len(steps))):
        step, *saved = steps[k]
        step(table, *saved)
        for other, tangents in moving:
            if step is not through:
                step(other, *saved)
            elif not is_zero(seeds := saved[0].take(other)):
                operation: RecordedOperation = saved[0]
                operation.spread(other, operation.vjp(seeds))
                if not is_zero(tangents[k]):
                    operation.spread(
                        table, with_seeds_held(operation.jvp_of_vjp, tangents[k], seeds)
                    )


def sweep_forward_twice(
    steps: Sequence[Step], table: AdjointTable, other: AdjointTable, tangents: Saved
) -> None:
    """Push both tables forward. The derivative of `other` along `tangents` is added to `table`."""
    for (step, *saved), direction in zip(steps, tangents):
        FORWARD_FORMS[step](table, *saved)
        moved = FORWARD_FORMS[step](other, *saved)
        if step is through and not (is_zero(direction) or is_zero(moved)):
            operation: RecordedOperation = saved[0]
            pairs = zip(copied(table, operation.outputs), operation.jvp_of_jvp(direction, moved))
            operation.deliver(table, list(map(total, pairs)))
