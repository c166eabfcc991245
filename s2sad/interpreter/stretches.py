"""Runs a loop as compiled stretches, between the iterations that only the interpreter can make.

A loop that was declined may still compile if all that stands under a branch and has no type is a
trap. It is then offered over a range of its iterations. A stretch that comes to a trap is undone,
and bisection finds the iteration at fault, which is interpreted.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from s2sad.compile.leaving import Backoff, retrying
from s2sad.compile.piece import Piece
from s2sad.interpreter.frames import followed_frames, function_of
from s2sad.interpreter.handlers import Args
from s2sad.interpreter.loop_parts import LoopParts
from s2sad.interpreter.pieces import offer
from s2sad.interpreter.plans import Instrumented, ProfiledPlan
from s2sad.interpreter.recording import Recording
from s2sad.ir.nodes import Outlined
from s2sad.support.errors import CannotCompile

FEWEST_ITERATIONS = 16
SPARE_OFFERS, ITERATIONS_PER_OFFER = 40, 2  # past which stretches are too short to pay
MOST_PIECES = 3  # for one loop, whose state may keep changing its form
_ENDLESS = 2**60
_UNSUITED = CannotCompile("it is not a long loop over ranges and arrays")


class _History:
    """What is kept of one loop from call to call."""

    def __init__(self, loop: Outlined) -> None:
        self.parts, self.patience = LoopParts(loop.function), Backoff()
        self.iterations: dict[tuple[object, ...], Instrumented] = {}
        self.way: Callable[[Recording, Outlined, _History, Args], Any] | None = None  # that paid

    def note(self, way: Callable[..., Any], has_paid: bool) -> None:
        self.way = way if has_paid else None
        self.patience.note(has_paid)


_histories: weakref.WeakKeyDictionary[Outlined, _History] = weakref.WeakKeyDictionary()


def run_loop(run: Recording, loop: Outlined, args: Args) -> Any:
    """Run a loop, as one piece or in stretches, and return its results; or why it does neither."""
    history = _histories.get(loop)
    eager = run.compiler.eager if run.compiler and not run.versions else None
    if history and history.way and eager and not run.resumed:
        if (outcome := history.way(run, loop, history, args)) is not _UNSUITED:
            return outcome
    outcome = offer(run, loop, args, {})
    if not isinstance(outcome, CannotCompile) or eager is None or run.resumed:
        return outcome
    found = eager.piece_for(loop, args, {}, (), True, run.allowance.may_compile)
    if isinstance(found, CannotCompile) or not (found[0].attempts and found[0].attempts.exits):
        return outcome
    history = history or _histories.setdefault(loop, _History(loop))
    if history.patience.skips():
        return outcome
    if (second := _in_stretches(run, loop, history, args)) is _UNSUITED:
        second = _at_once(run, loop, history, args)
    return outcome if isinstance(second, CannotCompile) else second


def _at_once(run: Recording, loop: Outlined, history: _History, args: Args) -> Any:
    """Run as one piece a loop that cannot be cut into stretches, if none of its traps fires."""
    outcome = _offer_eagerly(run, loop, args)
    history.note(_at_once, not isinstance(outcome, CannotCompile))
    return outcome


def _offer_eagerly(run: Recording, callee: Outlined, args: Args) -> Any:
    """Offer a loop with its untyped branches as traps. It replays the effects of earlier pieces."""
    compiler, earlier = run.compiler, run.resumed
    assert compiler is not None
    run.compiler, run.resumed = compiler.eager, None
    try:
        with retrying(earlier, in_part=True) if earlier else nullcontext():
            return offer(run, callee, args, {})
    finally:
        run.compiler = compiler
        if earlier and earlier.log:
            run.resumed = earlier


def _in_stretches(run: Recording, loop: Outlined, history: _History, args: Args) -> Any:
    """Run a loop in stretches. Its header has no effects, so it can still be declined after it."""
    assert run.compiler is not None
    parts = history.parts
    if any(name in args[k].__globals__ for k, name in parts.names):
        return _UNSUITED
    found = run.compiler.piece_for(parts.header, args, {}, (), True, run.allowance.may_compile)
    if isinstance(found, CannotCompile) or _has_effects(found[0]):
        return _UNSUITED
    if isinstance(given := offer(run, parts.header, args, {}), CannotCompile):
        return _UNSUITED
    count, width = len(parts.sources), len(parts.loop.initial)
    sources, (goes_on, *state) = given[:count], given[count : count + 1 + width]
    if not all(type(x) is range or (type(x) is np.ndarray and x.ndim) for x in sources):
        return _UNSUITED
    length = min((len(x[:_ENDLESS]) for x in sources), default=_ENDLESS)
    if length < FEWEST_ITERATIONS:
        return _UNSUITED
    progress = _Progress(run, history, given[count + 1 + width :], sources, goes_on, state)
    history.note(_in_stretches, progress.advance_to(length))
    return parts.results(progress.reads, progress.state)


def _has_effects(piece: Piece) -> bool:
    return bool(piece.is_observable or piece.written or piece.outputs.stores)


class _Progress:
    """One run of a loop: how many iterations are `done`, and the state after them."""

    def __init__(
        self,
        run: Recording,
        history: _History,
        reads: Sequence[Any],
        sources: Sequence[Any],
        goes_on: Any,
        state: list[Any],
    ) -> None:
        self.run, self.reads, self.goes_on, self.state, self.done = run, reads, goes_on, state, 0
        are_ranges = tuple(type(source) is range for source in sources)
        spread = ((x.start, x.step) if type(x) is range else (x,) for x in sources)
        self._inputs = *reads, *(part for parts in spread for part in parts)
        self._stretch = history.parts.stretch(are_ranges)
        if (key := (are_ranges, run.fast is not None)) not in history.iterations:
            plan = ProfiledPlan(history.parts.iteration(are_ranges), run.fast is not None)
            history.iterations[key] = Instrumented(plan)
        self._iteration = history.iterations[key]
        self._function = function_of(followed_frames()[-1])

    def advance_to(self, length: int) -> bool:
        """Run the whole loop, and tell whether the stretches were long enough to pay."""
        lengths, offers, pieces = _Lengths(), 0, set[object]()
        if self.goes_on:
            self._interpret()  # the first iteration often sets things up, and settles their types
        while self.goes_on and self.done < length:
            is_wasteful = offers > SPARE_OFFERS + self.done // ITERATIONS_PER_OFFER
            if is_wasteful or len(pieces) > MOST_PIECES:
                while self.goes_on and self.done < length:
                    self._interpret()
                return False
            end = lengths.next_end(self.done, length)
            if end == self.done or (self.run.resumed and self.run.resumed.latest):
                self._interpret()
                lengths.interpreted(self.done)
                continue
            offers += 1
            if not self._compile(end):
                lengths.failed(end)
            pieces.add(self.run.last_piece[1])
        return True

    def _interpret(self) -> None:
        given = *self._inputs, self.done, *self.state
        self.goes_on, *self.state = self._iteration.call(self.run, self._function, given)
        self.done += 1

    def _compile(self, end: int) -> bool:
        given = *self._inputs, self.done, end, *self.state
        if isinstance(outcome := _offer_eagerly(self.run, self._stretch, given), CannotCompile):
            return False
        (self.goes_on, *self.state), self.done = outcome, end
        return True


class _Lengths:
    """Chooses where each stretch ends. It expects traps to fire at even intervals."""

    def __init__(self) -> None:
        self._limit: int | None = None  # some iteration before this one has a trap that fires
        self._last, self._interval = 1, _ENDLESS  # the end of the last such, and how far apart

    def next_end(self, done: int, length: int) -> int:
        """Return `done` itself if the next iteration has to be interpreted."""
        if self._limit is not None:
            return min((done + self._limit) // 2, done + 4 * (done - self._last + 16))
        expected = self._last + self._interval - 1
        return min(length, expected if done < expected else done + 1 + 3 * (done - expected))

    def failed(self, end: int) -> None:
        self._limit = end

    def interpreted(self, done: int) -> None:
        self._limit, self._last, self._interval = None, done, done - self._last
