"""Hands a function or a loop to the compiler, and ties the piece that it gives to the tape."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from s2sad.compile.leaving import retrying
from s2sad.compile.piece import Adjoint, Piece
from s2sad.interpreter.call_backs import may_be_compiled
from s2sad.interpreter.handlers import Args, Keywords, handles, handles_instances
from s2sad.interpreter.instrumenting import enter_try, leave_try, ran_interpreted
from s2sad.interpreter.packing import ActiveUnpacker, pack
from s2sad.interpreter.recording import Recording
from s2sad.interpreter.replayed import run_piece
from s2sad.interpreter.resuming import resume
from s2sad.interpreter.shadow import AdjointSlot, AdjointTable, ArrayRegion
from s2sad.interpreter.taint import holds_numerals
from s2sad.interpreter.ties import call_unwatched, unwatched
from s2sad.ir.nodes import Outlined
from s2sad.rules.call_backs import Surprise
from s2sad.runtime.arithmetic import SINGLE
from s2sad.runtime.memory import Backup, overlap, overlaps_itself
from s2sad.runtime.reach import library_of, reachable
from s2sad.support.errors import CannotCompile, Trap
from s2sad.support.failures import is_interruption

_SHORT = 2**14  # elements, over which a pass costs about as much as calling a piece
_STEP_BYTES = 500
_CHEAP_TO_COPY = 1 << 18  # bytes
_NOT_PROMOTED = CannotCompile("S2SAD_DISABLE names promote")


def offer(
    run: Recording, callee: Any, args: Args, keywords: Keywords, may_store: bool = True
) -> Any:
    """Run a call as one compiled piece and return its value, or return why it cannot be one."""
    outcome = _try_piece(run, callee, args, keywords, may_store)
    while type(outcome) is Surprise:  # it has taught the compiler a type
        trap, outcome = outcome, _try_piece(run, callee, args, keywords, may_store, outcome)
        if outcome is trap or (
            isinstance(outcome, CannotCompile) and not isinstance(outcome, Trap)
        ):
            return resume(run, trap)
    return resume(run, outcome) if isinstance(outcome, Trap) else outcome


def _try_piece(
    run: Recording,
    callee: Any,
    args: Args,
    keywords: Keywords,
    may_store: bool,
    earlier: Trap | None = None,
) -> Any:
    """Make one attempt, which takes up where an `earlier` one has left off."""
    if run.compiler is None:
        return _NOT_PROMOTED
    found = run.compiler.piece_for(callee, args, keywords, may_leave=not run.versions)
    if isinstance(found, CannotCompile):
        return found
    piece, leaves = found
    piece = piece.catching() if run.catching else piece
    if piece.attempts and (why := piece.attempts.skips()):
        return why
    if run.resumed and (piece.is_observable or may_be_compiled(run.resumed.log[0])):
        return CannotCompile("its effects have been had already")
    if piece.outputs.stores and not may_store:
        return CannotCompile("it assigns to an object")
    if run.notes and any(id(leaf) in run.notes for leaf in leaves):
        return CannotCompile("it reads a sparse matrix or its factors, which hide a derivative")
    run.last_piece = callee, piece
    written = [leaves[index] for index in piece.written]
    if piece.is_aliased(leaves) or run.rule_views.connect(written, leaves):
        return CannotCompile("an array that it writes shares memory with another that it uses")
    if any(array in run.aliased for array in written) or (
        run.aliased.nodes and piece.outputs.stores
    ):
        return CannotCompile("it may write data that the call reaches in two ways")
    if run.text_taint.is_set and holds_numerals(piece.inputs.texts):
        return CannotCompile("it may parse text that was made from a differentiated value")
    if piece.python and (why := _reach_of_python(run, piece, leaves)):
        return why
    if run.catching and (written or piece.has_effects) and not piece.has_loop:
        return CannotCompile(
            "undoing it after an exception would cost more than compiling it saves"
        )
    for array in written:
        run.rule_views.note_write(array)
    if earlier is not None and not piece.attempts:
        return earlier
    if piece.packed:
        pack(run, piece, leaves)
    if run.is_replayable:
        return run_piece(run, piece, leaves)
    slots = [run.slot_of(leaf) for leaf in leaves]
    short = tuple(k for k, h in enumerate(slots) if _is_short_single(h)) if piece.has_loop else ()
    active = tuple([k for k, slot in enumerate(slots) if slot is not None])
    try:
        adjoint = piece.vjp(active, piece.float_results, short=short)
        if intact := run.snapshots.recurring(leaves, adjoint.copied):
            adjoint = piece.vjp(active, piece.float_results, short=short, intact=intact)
    except CannotCompile as why:
        return why

    # After an exception, stores are lost and so is the pullback. The interpreter loses neither.
    is_cheap = piece.has_loop or sum(array.nbytes for array in written) < _CHEAP_TO_COPY
    is_needed = piece.outputs.stores or not (written or piece.has_loop)
    can_undo = not piece.is_observable and (run.catching or (is_needed and is_cheap))
    before = Backup(written if can_undo and not piece.attempts else ())
    for index in adjoint.buffers:
        if index in piece.written and leaves[index].size:
            slots[index] = run.about_to_write(leaves[index])
    given = leaves
    if intact:
        given = [run.snapshots.of(leaf) if k in intact else leaf for k, leaf in enumerate(leaves)]
    try:
        if earlier is None:
            (results, pullback), suspects = adjoint.runner.call(*given)
        else:
            with retrying(earlier):
                (results, pullback), suspects = adjoint.runner.call(*given)
    except Trap as trap:
        return trap
    except Exception as error:
        if can_undo and not piece.attempts and not is_interruption(error):
            before.restore()
            return CannotCompile(f"it raises {type(error).__name__}")
        run.refusals.lose_derivative(error)
        raise
    run.text_taint.is_set |= piece.makes_text and bool(active)
    _record(run, piece, adjoint, leaves, slots, results := list(results), pullback)
    run.ties.ran_piece(piece, active, leaves, slots, results, suspects)
    return piece.finish(leaves, results, ActiveUnpacker(run))


def _reach_of_python(run: Recording, piece: Piece, leaves: Sequence[Any]) -> CannotCompile | None:
    """Return why a piece's call-backs might lose a derivative, if they might."""
    if run.reaches_active(*(handed := piece.python.handed(leaves))):
        return CannotCompile("code that stays Python can reach a differentiated value")
    if run.text_taint.is_set and piece.python.gives_reals:
        if holds_numerals([*handed, *_contents(reachable(handed))]):
            return CannotCompile("it may parse text that was made from a differentiated value")
    return None


def _contents(values: Iterable[Any]) -> list[Any]:
    """Return the values, and the items of the dicts among them. A tuple may be code's own."""
    return [
        x for v in values if type(v) is not tuple for x in (v.values() if type(v) is dict else [v])
    ]


def _is_short_single(slot: Any) -> bool:
    return (
        isinstance(slot, ArrayRegion)
        and slot.dtype.type in SINGLE
        and math.prod(slot.shape) <= _SHORT
    )


def _record(
    run: Recording,
    piece: Piece,
    adjoint: Adjoint,
    leaves: Sequence[Any],
    slots: list[AdjointSlot | None],
    results: list[Any],
    pullback: Callable[..., Sequence[Any]],
) -> None:
    """Make the results active, in place, and put the pullback on the tape."""
    buffers: list[
        tuple[ArrayRegion | None, Any]
    ] = []  # with a shape and dtype if it needs a temporary
    for count, index in enumerate(adjoint.buffers):
        leaf, slot = leaves[index], slots[index]
        assert not isinstance(slot, int)
        if index in piece.written and leaf.size:
            buffers.append((slot, None))
            continue
        sharers = [
            leaves[other]
            for other, (region, _) in zip(adjoint.buffers[:count], buffers)
            if slot and region and region.allocation is slot.allocation
        ]
        is_alone = slot and not overlaps_itself(leaf) and not any(overlap(leaf, a) for a in sharers)
        buffers.append((slot, None if is_alone else (leaf.shape, leaf.dtype)))

    for index, result in enumerate(results):
        if index not in adjoint.seeds:
            results[index] = run.held_constant(result)
    seeds: list[tuple[AdjointSlot | None, Any]] = []  # with what stands for zero
    fresh = []
    for index in adjoint.seeds:
        result = results[index]
        if result is None:  # it belongs to a path that was not taken
            seeds.append((None, float))
            continue
        if not isinstance(result, np.ndarray):
            slot = None
            if not isinstance(result, int | np.integer | np.bool_):
                results[index], slot = run.shadow.add_number(result)
            seeds.append((slot, complex if np.iscomplexobj(result) else float))
            continue
        region = run.shadow.region_of(result)
        if region is None and result.size:
            fresh.append((region := run.shadow.add_array(result)).allocation)
        is_fresh = region is not None and region.allocation in fresh
        seeds.append((region if is_fresh else None, (result.shape, result.dtype)))

    if buffers or adjoint.returned or seeds:
        scalars = [slots[index] for index in adjoint.returned]
        writes = bool(piece.written)
        run.tape.append((_pull_back, pullback, seeds, fresh, buffers, scalars, writes))


def _pull_back(
    adjoints: AdjointTable,
    pullback: Callable[..., Sequence[Any]],
    seeds: list[tuple[Any, Any]],
    fresh: list[Any],
    buffers: list[tuple[Any, Any]],
    scalars: list[Any],
    writes: bool,
) -> None:
    take = adjoints.release if len(seeds) == 1 else adjoints.take
    found = [
        None if slot is None else adjoints.release(slot) if type(slot) is int else take(slot)
        for slot, _ in seeds
    ]
    for allocation in fresh:
        adjoints.free(allocation)
    if not writes and all(seed is None for seed in found):
        return
    given = [
        kind(0 if seed is None else seed)
        if isinstance(kind, type)
        else (np.zeros(*kind) if seed is None else seed)
        for seed, (_, kind) in zip(found, seeds)
    ]
    views = [np.zeros(*apart) if apart else adjoints.view(region) for region, apart in buffers]
    for slot, gradient in zip(scalars, pullback(*given, *views)):
        adjoints.add(slot, gradient)
    for view, (region, apart) in zip(views, buffers):
        if apart and region:
            adjoints.add(region, view)


@handles_instances(Outlined)
def _offer_loop(run: Recording, loop: Outlined, args: Args, keywords: Keywords) -> Any:
    position = loop.function.position
    assert position is not None
    library = library_of(position.file)
    if library not in run.followed and library != "s2sad":
        return _Declined(CannotCompile("it is part of a library"), run)
    outcome = offer(run, loop, args, keywords)
    is_declined = isinstance(outcome, CannotCompile)
    if run.observer and library != "s2sad":
        run.observer(position, outcome if is_declined else None)
    if not is_declined:
        if run.fast:
            run.fast.drop_shortcut(loop)
        return outcome
    declined = _Declined(outcome, run)
    if run.fast:
        run.fast.add_shortcut(loop, declined)
    return declined


class _Declined(CannotCompile):
    """Goes with a loop while it runs interpreted. It notes how far the tape had got."""

    is_numerical = True  # unless it turns out to be a `for` over neither a range nor an array

    def __init__(self, why: CannotCompile, run: Recording) -> None:
        self.reason, self.position = why.reason, why.position
        self.steps, self.size = len(run.tape), _size_of_tape(run)


def _size_of_tape(run: Recording) -> int:
    """Estimate it in bytes. Most steps keep about as much as the array that they make."""
    return run.shadow.bytes_tracked + _STEP_BYTES * len(run.tape)


@handles(ran_interpreted)
def _mind_options(run: Recording, _: Any, args: Args, keywords: Keywords) -> None:
    """Say so if a loop that the interpreter has run goes against `memory` or `backend`."""
    loop, why = args
    is_users = library_of(loop.function.position.file) is None
    if run.compiler is None or not (is_users and isinstance(why, _Declined)):
        return
    backend, memory = run.compiler.settings.backend, run.compiler.settings.memory
    if memory is not None and _size_of_tape(run) - why.size > memory:
        run.refusals.warn_once(
            f"this loop saves more than memory={memory} bytes: it is not compiled",
            why,
            "Change that, or put the loop's body in a function under s2sad.checkpoint.",
        )
    if backend == "native" and len(run.tape) > why.steps and why.is_numerical:
        where = f" ({why.position})" if why.position else ""
        run.refusals.refuse(
            "this loop as native code",
            f"It cannot be compiled, because {why.reason}{where}.",
            'Change that, or use backend="auto", which runs such a loop as Python.',
        )


handles(unwatched)(call_unwatched)


@handles(enter_try, leave_try)
def _count_try(run: Recording, mark: Any, args: Args, keywords: Keywords) -> None:
    run.catching += 1 if mark is enter_try else -1
