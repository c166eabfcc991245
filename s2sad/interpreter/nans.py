"""Finds the line whose adjoint first became inf or NaN, and spoiled a gradient.

Not every such adjoint spoils it, since zero times anything is zero. The same rule tells which do:
stop the backward pass, set the finite adjoints to zero, and see whether anything arrives at the
arguments. Bisection then finds the first step after which something does.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

import numpy as np

from s2sad.interpreter.entry import Recorded, record
from s2sad.interpreter.handlers import Args, Keywords
from s2sad.interpreter.recording import Recording
from s2sad.interpreter.shadow import ListingTable
from s2sad.interpreter.steps import Step
from s2sad.interpreter.sweeps import sweep_backward
from s2sad.runtime.structure import float_fields, leaves
from s2sad.support.errors import Position


def record_checked(
    function: Any, args: Args, keywords: Keywords, wrt: tuple[int | str, ...]
) -> tuple[Any, _CheckedPullback]:
    """Make a call, and return its value and a pullback that raises if a gradient is not finite.

    Nothing is compiled, so that each step of the tape belongs to one line.
    """
    tape = _PlacedTape()
    value, recorded = record(None, function, args, keywords, wrt, begin=tape.take_over)
    return value, _CheckedPullback(recorded, tape.positions, _is_finite(value))


class _PlacedTape(list[Step]):
    """A tape that keeps `positions`: that of the function, and then that of each step."""

    def take_over(self, run: Recording, *_: object) -> None:
        self._run, self._known = run, dict[Position | None, Position | None]()
        self.positions, run.tape = [run.refusals.position], self

    def append(self, step: Step) -> None:
        position = self._run.refusals.present_position()
        self.positions.append(self._known.setdefault(position, position))
        super().append(step)


def _drop_finite(table: ListingTable) -> None:
    table.numbers = {slot: d for slot, d in table.numbers.items() if not np.isfinite(d)}
    for view in map(table.peek, list(table.regions)):
        for field in () if view is None else float_fields(view):
            field[np.isfinite(field)] = 0


class _CheckedPullback:
    """A pullback that raises at a gradient which is not finite, and names the line at fault."""

    def __init__(
        self, recorded: Recorded, positions: Sequence[Position | None], has_finite_value: bool
    ) -> None:
        self._recorded, self._positions = recorded, positions
        self._has_finite_value = has_finite_value

    def __call__(self, seed: Any) -> tuple[Any, ...]:
        gradients = self._recorded(seed)
        if _is_finite(gradients):
            return gradients
        cuts = range(len(self._recorded.tape), -1, -1)
        count = bisect_left(cuts, True, key=lambda cut: self._is_spoiled(seed, cut))
        if count == 0:
            raise FloatingPointError("the gradient is not finite, because the seed is not")
        raise FloatingPointError(self._message(max(len(cuts) - count, 0)))

    def _is_spoiled(self, seed: Any, cut: int) -> bool:
        """Tell whether the steps from `cut` on leave an inf or a NaN that reaches the gradient."""
        recorded, table = self._recorded, ListingTable()
        recorded.seeded(seed, table)
        with np.errstate(all="ignore"):
            sweep_backward(recorded.tape[cut:], table)
            _drop_finite(table)
            sweep_backward(recorded.tape[:cut], table)
            return not _is_finite(recorded.gradients(table))

    def _message(self, step: int) -> str:
        """Return the error for a step, which counts from 1. 0 stands for the whole function."""
        position = self._positions[step]
        lines = ["the gradient is not finite; this line first made an adjoint inf or NaN"]
        lines += [f"  {region}" for region in position.stack()] if position else []
        lines.append(
            "Its slope is infinite or undefined at these values, or the adjoint overflows there."
            if self._has_finite_value
            else "The value is not finite either, so the cause may lie earlier. To find it, call "
            'the plain function under np.errstate(all="raise").'
        )
        return "\n".join(lines)


def _is_finite(tree: Any) -> bool:
    fields = (field for _, leaf in leaves(tree) for field in float_fields(np.asarray(leaf)))
    return all(np.isfinite(field).all() for field in fields)
