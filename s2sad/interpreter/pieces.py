"""Hands a function or a loop to the compiler, and ties the piece that it gives to the tape."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from time import perf_counter
from typing import Any

from s2sad.compile.compiler import NOT_YET
from s2sad.compile.leaving import retrying
from s2sad.compile.piece import Piece, Places
from s2sad.interpreter.call_backs import may_be_compiled
from s2sad.interpreter.copying import WASTEFUL
from s2sad.interpreter.handlers import Args, Keywords, handles, handles_instances
from s2sad.interpreter.heat import (
    CALL_BACKS,
    NEAR,
    Heat,
    goes_by_heat,
    has_a_long_input,
    heat_of,
    looks_heavy,
    work_so_far,
)
from s2sad.interpreter.instrumenting import enter_try, leave_try, ran_interpreted
from s2sad.interpreter.linking import Linkage, link
from s2sad.interpreter.packing import pack
from s2sad.interpreter.recording import Recording
from s2sad.interpreter.replayed import run_piece
from s2sad.interpreter.resuming import resume
from s2sad.interpreter.taint import MAY_PARSE, holds_numerals
from s2sad.interpreter.ties import call_unwatched, unwatched
from s2sad.ir.nodes import Outlined
from s2sad.rules.call_backs import Surprise
from s2sad.runtime.memory import Backup
from s2sad.runtime.reach import library_of, reachable
from s2sad.runtime.sparse import entries_behind
from s2sad.support.errors import CannotCompile, Trap
from s2sad.support.failures import is_interruption

_STEP_BYTES = 500
_CHEAP_TO_COPY = 1 << 18  # bytes
_REACHED_TWICE = CannotCompile("it may write data that the call reaches in two ways")
_COMPILING = 1e-3  # seconds, from which an offer is taken to have compiled something
COLD = CannotCompile("it is part of a library, and has caused little work so far")
_IN_A_LIBRARY = CannotCompile("it is part of a library")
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


def offer_within_allowance(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    """Offer a library's function, which the interpreter can do without compiling."""
    if not run.allowance.is_left():
        return NOT_YET
    start = perf_counter()
    outcome = offer(run, callee, args, keywords)
    if (seconds := perf_counter() - start) > _COMPILING:
        run.allowance.spend(seconds)
    return outcome


def offer_if_worth_it(
    run: Recording, heat: Heat, callee: Any, args: Args, keywords: Keywords, is_eager: bool = False
) -> Any:
    """Offer a library's function or loop, if it has caused enough work or `is_eager`."""
    allowance = run.allowance
    is_due = allowance.may_compile and (is_eager or (heat.is_due(run) and allowance.is_left(True)))
    if not (is_due or heat.is_offered):
        return COLD
    start, before, allowance.may_compile = perf_counter(), allowance.may_compile, is_due
    try:
        is_costly = not heat.is_offered and _has_costly_guards(run, heat, callee, args, keywords)
        outcome = COLD if is_costly else _offer_whole_or_in_stretches(run, callee, args, keywords)
    finally:
        allowance.may_compile = before
    if is_due and (seconds := perf_counter() - start) > _COMPILING:
        allowance.spend(seconds)
    if not isinstance(outcome, CannotCompile):
        heat.note_accepted(is_due)
    elif outcome.reason is not NOT_YET.reason:
        heat.note_declined()
    return outcome


def _has_costly_guards(
    run: Recording, heat: Heat, callee: Any, args: Args, keywords: Keywords
) -> bool:
    """Tell whether each call of a piece would search further than its work is worth."""
    if run.compiler is None or heat.per_visit >= CALL_BACKS:
        return False
    found = run.compiler.piece_for(callee, args, keywords, may_leave=True)
    if isinstance(found, CannotCompile) or not found[0].python:
        return False
    return run.search(found[0].python.handed(found[1]), run.followed, NEAR) is None


def _offer_whole_or_in_stretches(
    run: Recording, callee: Any, args: Args, keywords: Keywords
) -> Any:
    from s2sad.interpreter.stretches import run_loop

    position = callee.function.position if type(callee) is Outlined else None
    if position and library_of(position.file) != "s2sad":
        return run_loop(run, callee, args)
    return offer(run, callee, args, keywords)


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
    may_leave, may_compile = not run.versions, run.allowance.may_compile
    found = run.compiler.piece_for(callee, args, keywords, (), may_leave, may_compile)
    if isinstance(found, CannotCompile):
        return found
    piece, leaves = found
    piece = piece.catching() if run.catching else piece
    if piece.attempts and (why := piece.attempts.skips()):
        return why
    if run.resumed and (piece.is_observable or may_be_compiled(run.resumed.log[0])):
        return CannotCompile("its effects have been had already")
    if not may_store and piece.outputs.stores:
        return CannotCompile("it assigns to an object")
    if run.notes and any(id(leaf) in run.notes and _hides(leaf, leaves) for leaf in leaves):
        return CannotCompile("it reads a sparse matrix or its factors, which hide a derivative")
    run.last_piece = callee, piece
    written = [*map(leaves.__getitem__, piece.written)]
    if written and (why := _harm_of_writes(run, piece, leaves, written)):
        return why
    if run.aliased.nodes and piece.outputs.stores:
        return _REACHED_TWICE
    if run.text_taint.is_set and piece.inputs.texts and holds_numerals(piece.inputs.texts):
        return CannotCompile(MAY_PARSE)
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
    return run_adjoint(run, piece, leaves, written, earlier)


def _hides(noted: Any, leaves: Sequence[Any]) -> bool:
    """Tell whether a noted leaf hides a derivative. Factors given with their entries do not."""
    entries = entries_behind(noted)
    return entries is None or not any(leaf is entries[0] for leaf in leaves)


def _harm_of_writes(
    run: Recording, piece: Piece, leaves: Sequence[Any], written: list[Any]
) -> CannotCompile | None:
    if piece.is_aliased(leaves) or run.rule_views.connect(written, leaves):
        return CannotCompile("an array that it writes shares memory with another that it uses")
    return _REACHED_TWICE if any(map(run.aliased.__contains__, written)) else None


def run_adjoint(
    run: Recording, piece: Piece, leaves: Sequence[Any], written: list[Any], earlier: Trap | None
) -> Any:
    """Run a piece's forward pass, and put its pullback on the tape."""
    if (linkage := run.linkages.get(piece)) is None:
        linkage = run.linkages[piece] = Linkage(run, piece)
    slots, given, watch = [*map(run.slot_of, leaves)], leaves, linkage.copies
    intact: Places = ()
    try:
        adjoint, active = linkage.adjoint(slots)
        if adjoint.copied and (intact := run.snapshots.recurring(leaves, adjoint.copied)):
            adjoint, _ = linkage.adjoint(slots, intact)
    except CannotCompile as why:
        return why.with_traceback(None)  # which would keep the frames, and their arrays
    is_probed = False
    if (written or intact) and run.fast and earlier is None:
        if watch.is_wasteful:
            return WASTEFUL
        is_probed = watch.begins_probe(leaves)

    before = Backup(written) if written and _can_undo(run, piece, written) else None
    for index in piece.written:
        if index in adjoint.buffers and leaves[index].size:
            slots[index] = slots[index] or run.about_to_write(leaves[index])
    if intact:
        given = [run.snapshots.of(leaf) if k in intact else leaf for k, leaf in enumerate(leaves)]
    if is_probed:
        watch.ready()
    try:
        if earlier is None:
            (results, pullback), suspects = adjoint.runner.call(*given)
        else:
            with retrying(earlier):
                (results, pullback), suspects = adjoint.runner.call(*given)
    except Trap as trap:
        return trap
    except Exception as error:
        if _can_undo(run, piece, written) and not is_interruption(error):
            if before:
                before.restore()
            return CannotCompile(f"it raises {type(error).__name__}")
        run.refusals.lose_derivative(error)
        raise
    if is_probed:
        watch.end_probe([leaves[k] for k in intact])
    if piece.makes_text and active:
        run.text_taint.is_set = True
    link(run, piece, adjoint, leaves, slots, results := [*results], pullback)
    run.ties.ran_piece(piece, active, leaves, slots, results, suspects)
    return piece.finish(leaves, results, linkage.unpacker)


def _can_undo(run: Recording, piece: Piece, written: list[Any]) -> bool:
    """Tell whether to interpret a call that raises, and so loses its stores and its pullback."""
    if piece.is_observable or piece.attempts:
        return False
    if run.catching or not (written or piece.has_loop):
        return True
    is_cheap = piece.has_loop or sum([array.nbytes for array in written]) < _CHEAP_TO_COPY
    return piece.outputs.stores and is_cheap


def _reach_of_python(run: Recording, piece: Piece, leaves: Sequence[Any]) -> CannotCompile | None:
    """Return why a piece's call-backs might lose a derivative, if they might."""
    if run.reaches_active(*(handed := piece.python.handed(leaves))):
        return CannotCompile("code that stays Python can reach a differentiated value")
    if run.text_taint.is_set and piece.python.gives_reals:
        if holds_numerals([*handed, *_contents(reachable(handed))]):
            return CannotCompile(MAY_PARSE)
    return None


def _contents(values: Iterable[Any]) -> list[Any]:
    """Return the values, and the items of the dicts among them. A tuple may be code's own."""
    return [
        x for v in values if type(v) is not tuple for x in (v.values() if type(v) is dict else [v])
    ]


@handles_instances(Outlined)
def _offer_loop(run: Recording, loop: Outlined, args: Args, keywords: Keywords) -> Any:
    position = loop.function.position
    assert position is not None
    library = library_of(position.file)
    start = perf_counter()
    if library not in run.followed and library != "s2sad":
        outcome = _IN_A_LIBRARY
    elif library is not None and goes_by_heat(run):
        return _offer_loop_by_heat(run, library, loop, args)
    else:
        outcome = _offer_whole_or_in_stretches(run, loop, args, {})
    is_declined = isinstance(outcome, CannotCompile)
    if run.observer and library in run.followed:
        run.observer(position, outcome if is_declined else None)
    if not is_declined:
        if run.fast:
            run.fast.note_offer_taken(loop)
        return outcome
    declined = _Declined(outcome, run)
    if run.fast:
        run.fast.add_shortcut(loop, declined, perf_counter() - start)
    return declined


def _offer_loop_by_heat(run: Recording, library: str, loop: Outlined, args: Args) -> Any:
    assert run.fast is not None
    heat = heat_of(run, library, loop)
    if library == "s2sad":  # the loops of rules and solvers are written to be compiled
        is_eager = not heat.was_declined and _may_be_long(loop, args)
        is_eager = is_eager and run.search(args, (), NEAR) is not False
    else:
        is_eager = heat.is_new(run) and run.allowance.is_left(True) and looks_heavy(run, loop, args)
    outcome = offer_if_worth_it(run, heat, loop, args, {}, is_eager)
    if not isinstance(outcome, CannotCompile):
        run.fast.drop_lasting_shortcut(library, loop)
        return outcome
    if not heat.is_offered:
        run.fast.add_lasting_shortcut(library, loop, _Declined(COLD, run))
    sampled = _Declined(outcome, run)
    sampled.sample = heat, work_so_far(run)
    return sampled


def _may_be_long(loop: Outlined, args: Args) -> bool:
    last = loop.function.body.operations[-1]
    return getattr(last, "iterable", None) is None or has_a_long_input(args)


class _Declined(CannotCompile):
    """Why a loop is interpreted, with how far the tape had got when it began."""

    is_numerical = True  # unless it turns out to be a `for` over neither a range nor an array
    sample: tuple[Heat, float] | None = None  # if its work is measured, with the work before it

    def __init__(self, why: CannotCompile, run: Recording) -> None:
        self.reason, self.position = why.reason, why.position
        self.steps, self.size = len(run.tape), _size_of_tape(run)


def _size_of_tape(run: Recording) -> int:
    """Estimate it in bytes. Most steps keep about as much as the array that they make."""
    return run.shadow.bytes_tracked + _STEP_BYTES * len(run.tape)


@handles(ran_interpreted)
def _end_loop(run: Recording, _: Any, args: Args, keywords: Keywords) -> None:
    loop, why = args
    if isinstance(why, _Declined) and why.sample:
        heat, before = why.sample
        heat.note_visit(work_so_far(run) - before)
    else:
        _check_options(run, loop, why)


def _check_options(run: Recording, loop: Outlined, why: CannotCompile) -> None:
    """Say so if a loop that the interpreter has run goes against `memory` or `backend`."""
    position = loop.function.position
    is_users = position is not None and library_of(position.file) is None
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
