"""Compiled pieces in a call that carries tangents, or whose tape is to be run forward too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from s2sad.compile.piece import Piece, Pushforward
from s2sad.compile.replay import Replay
from s2sad.interpreter.operands import outline
from s2sad.interpreter.operations import Parts, RecordedOperation, snapshot, through
from s2sad.interpreter.packing import ActiveUnpacker
from s2sad.interpreter.recording import Recording
from s2sad.interpreter.resuming import resume
from s2sad.interpreter.shadow import AdjointSlot, ArrayRegion
from s2sad.runtime.structure import is_leaf, like
from s2sad.support.errors import CannotCompile, Trap
from s2sad.support.failures import is_interruption


def _filled(parts: Parts, models: Parts) -> list[Any]:
    """Return derivatives in the types that compiled code takes, given the outlines of values."""
    return [
        like(model, part)
        if isinstance(model, np.ndarray)
        else like(0j if np.iscomplexobj(model) else 0.0, part)
        for part, model in zip(parts, models)
    ]


class _Replayed(RecordedOperation):
    """A compiled call. Each derivative runs it again, on what its leaves held."""

    def __init__(self, run: Recording, replay: Replay, given: Parts) -> None:
        super().__init__(run, [given[k] for k in replay.inputs])
        self._replay, self._leaves = replay, [snapshot(run, leaf) for leaf in given]
        self._results: Parts = ()

    def finish(
        self, results: Parts, slots: list[AdjointSlot | None], written: list[ArrayRegion]
    ) -> None:
        self._results, self.outputs, self.overwritten = list(map(outline, results)), slots, written

    def _moves(self, tangents: Parts) -> list[Any]:
        return _filled(tangents, [self._leaves[k] for k in self._replay.inputs])

    def jvp(self, tangents: Parts) -> Parts:
        return self._replay.jvp(*self._leaves, *self._moves(tangents))

    def vjp(self, seeds: Parts) -> Parts:
        return self._replay.vjp(*self._leaves, *_filled(seeds, self._results))

    def jvp_of_vjp(self, tangents: Parts, seeds: Parts) -> Parts:
        given = *_filled(seeds, self._results), *self._moves(tangents)
        return self._replay.jvp_of_vjp(*self._leaves, *given)

    def jvp_of_jvp(self, tangents: Parts, others: Parts) -> Parts:
        given = *self._moves(others), *self._moves(tangents)
        return self._replay.jvp_of_jvp(*self._leaves, *given)


def run_piece(run: Recording, piece: Piece, leaves: Sequence[Any]) -> Any:
    """Run a piece and return its value, or return why it has to be interpreted after all."""
    active = tuple([k for k, leaf in enumerate(leaves) if run.slot_of(leaf) is not None])
    is_pure = not (piece.written or piece.has_effects)
    if run.catching and not is_pure:
        return CannotCompile("an exception could be caught, and leave it half done")
    if run.tangents is None and (
        piece.is_observable if piece.attempts else piece.has_effects and active
    ):
        return CannotCompile("this derivative runs it again, and it prints or draws")
    try:
        forward = piece.jvp(active, piece.float_results)
        replay = piece.replay(active, run.order) if run.tangents is None else None
    except CannotCompile as why:
        return why
    changed = [leaves[k] for k in piece.written if k in forward.taken]
    regions = [run.about_to_write(array) if array.size else None for array in changed]
    slots = list(map(run.slot_of, leaves))
    try:
        if replay is not None:
            results, suspects = _record(run, piece, replay, leaves, changed, regions)
        else:
            results, suspects = _advance(run, forward, leaves)
    except Trap as trap:
        return resume(run, trap)
    except Exception as error:
        if is_pure and (run.catching or not piece.has_loop) and not is_interruption(error):
            return CannotCompile(f"it raises {type(error).__name__}")
        run.refusals.lose_derivative(error)
        raise
    run.text_taint.is_set |= piece.makes_text and bool(active)
    run.ties.ran_piece(piece, active, leaves, slots, results, suspects)
    return piece.finish(leaves, results, ActiveUnpacker(run))


def _advance(run: Recording, forward: Pushforward, leaves: Parts) -> tuple[list[Any], Any]:
    table = run.tangents
    assert table is not None
    slots = [run.slot_of(leaves[k]) for k in forward.taken]
    given = [table.view(h) if isinstance(h, ArrayRegion) else h and table.peek(h) for h in slots]
    flat, suspects = forward.runner.call(
        *leaves, *_filled(given, [leaves[k] for k in forward.taken])
    )
    count = len(flat) - len(forward.given)
    results = list(flat[:count])
    for slot, tangent in zip(_activate(run, forward.given, results), flat[count:]):
        if slot is not None:
            table.assign(slot, tangent)
    return results, suspects


def _record(
    run: Recording,
    piece: Piece,
    replay: Replay,
    leaves: Parts,
    changed: Parts,
    regions: list[ArrayRegion | None],
) -> tuple[list[Any], Any]:
    operation = _Replayed(run, replay, leaves) if replay.given or changed else None
    if piece.attempts:
        flat, suspects = piece.attempts.run(replay.run, leaves, piece.written)
    else:
        flat, suspects = replay.run(*leaves)
    slots = _activate(run, replay.given, results := list(flat))
    if operation is not None:
        outputs = [*(results[k] for k in replay.given), *changed]
        operation.finish(outputs, [*slots, *regions], list(filter(None, regions)))
        run.tape.append((through, operation))
    return results, suspects


def _activate(run: Recording, given: Sequence[int], results: list[Any]) -> list[AdjointSlot | None]:
    """Return the new slots of the results that vary. A view of an active leaf has none."""
    for k, result in enumerate(results):
        if k not in given:
            results[k] = run.held_constant(result)
    is_old = [isinstance(run.slot_of(results[k]), ArrayRegion) for k in given]
    slots: list[AdjointSlot | None] = []
    for k, was_active in zip(given, is_old):
        slot = None
        if is_leaf(results[k]) and not was_active:
            results[k], slot = run.track(results[k])
            slot = slot or run.slot_of(results[k])  # it shares new memory with an earlier result
        slots.append(slot)
    return slots
