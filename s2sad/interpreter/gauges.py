"""Gauges, which sweep part of the tape while it is still being recorded."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from s2sad.interpreter.handlers import Args, Keywords, handles
from s2sad.interpreter.operations import through
from s2sad.interpreter.recording import Recording
from s2sad.interpreter.shadow import AdjointSlot, AdjointTable, ArrayRegion, ListingTable
from s2sad.interpreter.steps import Step
from s2sad.interpreter.sweeps import (
    ReplayableTape,
    sweep_backward,
    sweep_forward,
    sweep_forward_twice,
)
from s2sad.rules import sensitivity
from s2sad.runtime.reach import reachable


def _signs(like: Any, draw: int) -> Any:
    """Return numbers of modulus about one, with no pattern."""
    rng, shape = np.random.default_rng(draw), np.shape(like)
    signs = rng.choice([-1.0, 1.0], shape) * rng.uniform(0.7, 1.3, shape)
    return signs * np.exp(2j * np.pi * rng.uniform(size=shape)) if np.iscomplexobj(like) else signs


def _norm(table: AdjointTable, slot: AdjointSlot | None, weights: Any) -> float:
    found = slot and table.peek(slot)
    return 0.0 if found is None else float(np.hypot.reduce(np.abs(np.ravel(weights * found))))


class _Pushforward:
    """The derivatives along a direction of what a replayable tape holds from its `start` on."""

    def __init__(self, run: Recording, start: int, direction: Callable[[], AdjointTable]) -> None:
        self._run, self.start, self._reached = run, start, start
        self.first, self._twin, self.second = direction(), direction(), AdjointTable()

    def caught_up(self) -> _Pushforward:
        run = self._run
        steps, self._reached = run.tape[self._reached :], len(run.tape)
        saved = sweep_forward(steps, self.first)
        if run.order >= 2:
            sweep_forward_twice(steps, self.second, self._twin, saved)
        return self


def _remaining(table: ListingTable) -> dict[AdjointSlot, Any]:
    """Return the adjoints that no step has taken, with each allocation as one vector."""
    dtypes = {region.allocation: region.dtype for region in table.regions}
    regions = (
        ArrayRegion(block, 0, (block.size // dtype.itemsize,), (dtype.itemsize,), dtype, False)
        for block, dtype in dtypes.items()
    )
    slots: list[AdjointSlot] = [*table.numbers, *regions]
    return {slot: adjoint for slot in slots if (adjoint := table.peek(slot)) is not None}


def _has_vjp(run: Recording, steps: Sequence[Step]) -> bool:
    return not run.is_replayable or all(step[1].has_vjp for step in steps if step[0] is through)


class _Gauge(sensitivity.Gauge):
    """The gauge of a recording, which measures derivatives by sweeping parts of its tape."""

    def __init__(
        self, run: Recording, found: dict[AdjointSlot, Any], is_upstream: bool = False
    ) -> None:
        """Measure by the variables in `found`, which has the slot of each and a value like it."""
        self._run, self._is_upstream = run, is_upstream
        self._variables = {
            slot: np.zeros(np.shape(value), np.result_type(value))
            for slot, value in found.items()
            if np.result_type(value).kind in "fc"
        }
        self._probe: _Pushforward | None = None
        self._followed: _Pushforward
        self._scale = self._length = 1.0
        if run.tangents is not None:  # the direction counts as one of unit length
            self._length = max([0, *(_norm(run.tangents, slot, 1) for slot in found)]) or 1.0

    def mark(self) -> int:
        return 0 if self._is_upstream else self._run.mark()

    @np.errstate(all="ignore")
    def upstream(self) -> sensitivity.Gauge:
        run, table = self._run, ListingTable()
        if run.tangents is not None or not _has_vjp(run, run.tape):
            return self
        for k, (slot, zeros) in enumerate(self._variables.items()):
            table.add(slot, np.asarray(_signs(zeros, k), zeros.dtype)[()])
        sweep_backward(run.tape, table)
        return _Gauge(run, _remaining(table), is_upstream=True)

    def _direction(self, scales: Any = None) -> AdjointTable:
        table, start = AdjointTable(), 0
        for k, (slot, zeros) in enumerate(self._variables.items()):
            own = 1 if scales is None else scales[start : start + zeros.size].reshape(zeros.shape)
            table.assign(slot, _signs(zeros, k) / own)
            start += zeros.size
        return table

    def _entries(self, table: AdjointTable) -> list[Any]:
        parts = ((table.peek(slot), zeros) for slot, zeros in self._variables.items())
        return [np.abs(np.ravel(zeros if part is None else part)) for part, zeros in parts]

    def _pushed(self, mark: int) -> _Pushforward:
        """Return the tangents along one fixed direction, from the mark up to the present."""
        if self._probe is None or self._probe.start != mark:
            self._probe = _Pushforward(self._run, mark, self._direction)
        return self._probe.caught_up()

    @np.errstate(all="ignore")
    def sizes(self, value: Any, weights: Any, mark: int, draw: int = 0) -> Any:
        run, slot = self._run, self._run.slot_of(value)
        if run.tangents is not None:
            return np.array([_norm(run.tangents, slot, weights) / self._length])
        steps, adjoints = run.tape[mark:], AdjointTable()
        if not _has_vjp(run, steps):
            count = sum(zeros.size for zeros in self._variables.values())
            first = [np.full(count, _norm(self._pushed(mark).first, slot, weights))]
        else:
            if slot is not None:
                seed = np.asarray(weights * _signs(value, draw), np.result_type(value))
                adjoints.add(slot, seed[()])
                sweep_backward(steps, adjoints)
            first = self._entries(adjoints)
        second = [_norm(self._pushed(mark).second, slot, weights)] if run.order >= 2 else []
        return np.concatenate([*first, second])

    def follow(self, scales: Any, function: Any) -> Any:
        run = self._run
        if run.tangents is not None:
            self._scale = float(scales[0]) * self._length
            return run.call(function)
        if run.order >= 2:  # then the second derivative is about 1 too
            scales = np.maximum(scales[:-1], np.sqrt(scales[-1]))
        tape, is_replayable = run.tape, run.is_replayable
        steps = ReplayableTape(run)
        self._followed = _Pushforward(run, 0, lambda: self._direction(scales))
        try:
            return run.call(function)
        finally:
            run.tape, run.is_replayable = tape, is_replayable
            tape.extend(steps)

    @np.errstate(all="ignore")
    def followed_size(self, value: Any, weights: Any) -> float:
        run, slot = self._run, self._run.slot_of(value)
        if run.tangents is not None:
            return _norm(run.tangents, slot, weights) / self._scale
        pushed = self._followed.caught_up()
        return max(_norm(pushed.first, slot, weights), _norm(pushed.second, slot, weights))


@handles(sensitivity.gauge_of)
def _gauge_of(run: Recording, _: Any, args: Args, keywords: Keywords) -> Any:
    values = reachable(args, run.followed)
    return _Gauge(
        run, {slot: value for value in values if (slot := run.slot_of(value)) is not None}
    )


@handles(sensitivity.following)
def _following(run: Recording, _: Any, args: Args, keywords: Keywords) -> Any:
    gauge, scales, function = args
    return gauge.follow(scales, function)


@handles(sensitivity.varies)
def _varies(run: Recording, _: Any, args: Args, keywords: Keywords) -> bool:
    return run.reaches_active(args)
