"""Runs the steps of a tape forward on tangents, and both ways at once for second derivatives.

Tangents live where adjoints would: in a table of the same kind, under the same homes.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from s2sad.interpreter import arrays, derivatives, operands
from s2sad.interpreter.operations import Operation, assign, copied, is_zero, through, total
from s2sad.interpreter.recording import Keywords, Recording
from s2sad.interpreter.shadow import Adjoints, Home, Place
from s2sad.rules.registry import Linear
from s2sad.runtime.undefined import with_seeds_held
from s2sad.support.errors import DifferentiationError

Step = tuple[Any, ...]
Saved = list[Any]  # for each step that is an operation, the tangents of its inputs

_TRACE_BYTES = 1 << 26  # forward mode keeps no tape, so the record for ties is bounded too


def _read(table: Adjoints, home: Home, place: Place, index: Any) -> None:
    if (view := table.peek(place)) is not None:
        assign(table, home, view[index])


def _write(table: Adjoints, place: Place, index: Any, source: Home | None, _: bool) -> None:
    if (tangent := source and table.peek(source)) is not None:
        table.view(place)[index] = np.real(tangent) if place.dtype.kind == "f" else tangent
    elif (view := table.peek(place)) is not None:
        view[index] = 0


def _add_at(table: Adjoints, place: Place, index: Any, source: Home, _: bool) -> None:
    if (tangent := table.peek(source)) is not None:
        np.add.at(table.view(place), index, tangent)


def _assemble(table: Adjoints, place: Place, parts: list[tuple[int, Home, bool]]) -> None:
    for k, home, _ in parts:
        if (tangent := table.peek(home)) is not None:
            table.view(place)[k] = tangent


def _linear(
    table: Adjoints,
    home: Home,
    _: np.dtype[Any],
    rule: Linear,
    args: list[Any],
    keywords: Keywords,
    sources: list[tuple[Home | None, bool]],
) -> None:
    found = [source and table.peek(source) for source, _ in sources]
    if not is_zero(found):
        is_list = isinstance(args[0], list)
        parts = [
            np.zeros_like(model) if tangent is None else tangent
            for tangent, model in zip(found, args[0] if is_list else args[:1])
        ]
        assign(table, home, rule.function(parts if is_list else parts[0], *args[1:], **keywords))


_FORWARD: dict[Any, Callable[..., Any]] = {
    through: lambda table, operation: operation.forward(table),
    Adjoints.free: lambda table, allocation: None,
    Adjoints.take: lambda table, place: assign(table, place, None),
    arrays.read_back: _read,
    arrays.write_back: _write,
    arrays.gather: _add_at,
    operands.scatter_to_items: _assemble,
    derivatives.through_transpose: _linear,
}


def _forward_form(run: Recording, step: Step) -> Callable[..., Any]:
    if step[0] not in _FORWARD:
        run.refuse(
            "this line in forward mode",
            "What it calls is built for one pass of reverse mode only.",
            "Use s2sad.grad or s2sad.vjp, and no derivative of them.",
        )
    return _FORWARD[step[0]]


def overwritten_by(step: Step) -> Sequence[Place]:
    if step[0] is through:
        return step[1].overwritten  # type: ignore[no-any-return]
    return step[1:2] if step[0] in (Adjoints.take, arrays.write_back, arrays.gather) else ()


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
        self.table = Adjoints(weakref.WeakKeyDictionary())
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
            run.remember(error)
            raise
        if len(table.numbers) > self._prune_at:
            live = run.shadow.slots()
            table.numbers = {slot: d for slot, d in table.numbers.items() if slot in live}
            self._prune_at = max(self._prune_at, 2 * len(table.numbers))


def sweep_forward(steps: Sequence[Step], table: Adjoints) -> Saved:
    return [_FORWARD[step](table, *saved) for step, *saved in steps]


def sweep_backward(
    steps: Sequence[Step], table: Adjoints, moving: Sequence[tuple[Adjoints, Saved]] = ()
) -> None:
    """Pull `table` back. Each of `moving` is another table and a direction: that table is pulled
    back as well, and its derivative in that direction is added to the first.
    """
    for k in reversed(range(len(steps))):
        step, *saved = steps[k]
        step(table, *saved)
        for other, tangents in moving:
            if step is not through:
                step(other, *saved)
            elif not is_zero(seeds := saved[0].take(other)):
                operation: Operation = saved[0]
                operation.spread(other, operation.vjp(seeds))
                if not is_zero(tangents[k]):
                    operation.spread(
                        table, with_seeds_held(operation.jvp_of_vjp, tangents[k], seeds)
                    )


def sweep_forward_twice(
    steps: Sequence[Step], table: Adjoints, other: Adjoints, tangents: Saved
) -> None:
    """Push both tables forward. The derivative of `other` along `tangents` is added to `table`."""
    for (step, *saved), direction in zip(steps, tangents):
        _FORWARD[step](table, *saved)
        moved = _FORWARD[step](other, *saved)
        if step is through and not (is_zero(direction) or is_zero(moved)):
            operation: Operation = saved[0]
            pairs = zip(copied(table, operation.outputs), operation.jvp_of_jvp(direction, moved))
            operation.deliver(table, list(map(total, pairs)))
