"""Notices the comparisons that tie in an interpreted call, and at its end flags what matters."""

from __future__ import annotations

import os
import sys
import weakref
from collections import defaultdict
from collections.abc import Hashable, Sequence
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sad.compile.leaving import Log
from s2sad.compile.piece import Piece
from s2sad.compile.ties.counting import Site
from s2sad.compile.ties.watching import History, Nudge, Suspects, warn, warn_of_ties
from s2sad.interpreter.trace import Joint, Lanes, Trace
from s2sad.ir.types import NUMBERS
from s2sad.rules import comparisons
from s2sad.rules.comparisons import Test
from s2sad.support.errors import Position
from s2sad.support.identity import is_own_file

if TYPE_CHECKING:
    from s2sad.interpreter.recording import Recording

Trend = tuple[float, float]
_NO_TREND = 0.0, 0.0
_RULES = os.path.dirname(comparisons.__file__) + os.sep
_histories: weakref.WeakKeyDictionary[CodeType, dict[Hashable, History]] = (
    weakref.WeakKeyDictionary()
)


def unwatched(callee: Any, /, *args: Any, **keywords: Any) -> Any:
    """Stand for a call whose ties do not matter. Only its handler runs, which is the next."""


def call_unwatched(run: Recording, _: Any, args: Sequence[Any], keywords: Any) -> Any:
    """Make a call whose ties do not matter. Its frame on the stack says so."""
    return run.relay(args[0], tuple(args[1:]), keywords)


def _watched_frame() -> FrameType | None:
    """Return the frame whose code makes the present comparison, unless that is none to watch."""
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and is_own_file(file := frame.f_code.co_filename):
        if file.startswith(_RULES) or frame.f_code is call_unwatched.__code__:
            return None
        frame = frame.f_back
    return frame


class _Comparison(Joint):
    """A step of the trace that tells whether the tie in a comparison matters."""

    def __init__(self, site: Site, ties: Any, leaning: int, trend: Trend) -> None:
        self.sites, self._ties, self._trend = [site], np.array(ties)[()], trend
        self._leaning = leaning

    def run(self, lanes: Lanes, nudge: Nudge, causes: set[Site]) -> Lanes:
        sides = [np.asarray(side)[()] for lane in lanes for side in lane]
        if comparisons.causes(self._ties, sides, self._leaning, nudge.step, *self._trend):
            causes.update(self.sites)
        return ()


class _PieceStep(Joint):
    """A step of the trace that runs a piece again, and examines the ties in it."""

    def __init__(
        self, piece: Piece, active: tuple[int, ...], sites: dict[Site, Site], log: Log | None
    ) -> None:
        """Take the `sites` of the call, each with its place as the piece knows it."""
        self._piece, self._active, self._inside, self._log = piece, active, sites, log
        self.sites = [*sites] if sites else ()

    def run(self, lanes: Lanes, nudge: Nudge, causes: set[Site]) -> Lanes:
        examiner = self._piece.examiner(self._active)
        constant = [k for k in examiner.written if lanes[0][k] is lanes[1][k]]
        lanes = [[x.copy() if k in constant else x for k, x in enumerate(lane)] for lane in lanes]
        results, found = examiner.run(lanes, nudge.step, self._inside.values(), self._log)
        causes.update(site for site, inside in self._inside.items() if inside in found)
        return results


class Unseen(Joint):
    """Values that the user's code stored while it ran outside the interpreter, at `position`."""

    def __init__(self, position: Position | None, value: Any) -> None:
        self.position, self._value = position, value

    def run(self, lanes: Lanes, nudge: Nudge, causes: set[Site]) -> Lanes:
        return [[self._value]] * len(lanes)


class Ties:
    """The ties and other doubts of one recording, and the trace by which they are examined."""

    def __init__(self, run: Recording) -> None:
        self._run, self.trace = run, Trace(run.shadow)
        self._suspects: dict[Site, float] = defaultdict(float)
        self._trends: dict[Hashable, Trend] = {}
        self._sites: dict[Hashable, Site] = {}  # as first reached
        self._unseen: list[Position | None] | None = None
        self._doubts: dict[Position | None, Sequence[str]] = {}

    def compared(
        self, test: Test, args: Sequence[Any], result: Any, trend: Trend | None = None
    ) -> None:
        """Take note of a comparison that has just been made. A fast path keeps its own trend."""
        a, b = (*args[: test.sides], 0.0)[:2] if len(args) >= test.sides else (0.0, 0.0)
        slot, leaning = self._run.slot_of, test.leaning
        if type(a) in (list, tuple) or type(b) in (list, tuple):
            if not self._run.reaches_active(a, b):
                return
            a, b = (self._run.call(np.asarray, side) for side in (a, b))
        if slot(a) is None:
            if slot(b) is None:
                return
            a, b, leaning = b, a, -leaning
        if a is b or not (_is_numeric(a) and _is_numeric(b)) or not (frame := _watched_frame()):
            return
        x, y = (side if type(side) in NUMBERS else np.asarray(side) for side in (a, b))
        key = id(frame.f_code), frame.f_lasti
        count = comparisons.how_many(ties := test.ties(result, x, y))
        if trend is None and test.is_operator and not (np.iscomplexobj(x) or np.iscomplexobj(y)):
            trend = self._trends[key] = comparisons.trend(*self._trends.get(key, _NO_TREND), x, y)
        count += comparisons.is_closing_in(*(trend := trend or _NO_TREND))
        if count:
            if key not in self._sites:
                self._sites[key] = self._run.refusals.present_position()
            self._suspects[site := self._sites[key]] += count
            b = b if slot(b) else self._run.snapshots.of(b)
            self.trace.add(_Comparison(site, ties, leaning, trend), (a, b), ())

    def doubt(self, *text: str) -> None:
        """Flag the present line with a summary, a cause and a way out, if it is watched."""
        if _watched_frame():
            self._doubts.setdefault(self._run.refusals.present_position(), text)

    def ran_piece(
        self,
        piece: Piece,
        active: tuple[int, ...],
        leaves: Sequence[Any],
        slots: Sequence[Any],
        results: Sequence[Any],
        suspects: Suspects,
    ) -> None:
        sites: dict[Site, Site] = {}
        for inside, count in suspects.items():
            if inside not in self._sites:
                caller = self._run.refusals.present_position()
                is_loop = inside and caller and inside.stack()[0].function == caller.function
                caller = caller.caller if caller and is_loop else caller
                self._sites[inside] = inside and inside.called_from(caller)
            sites[self._sites[inside]] = inside
            self._suspects[self._sites[inside]] += count
        if active:
            self.trace.add_flat(
                _PieceStep(piece, active, sites, suspects.log),
                leaves,
                slots,
                results,
                piece.written,
            )

    def stored_unseen(self, leaf: Any) -> Any:
        """Return an active stand-in for a number or an array that may have lost its derivative."""
        value = leaf.copy() if isinstance(leaf, np.ndarray) else leaf
        active, self._unseen = self._run.track(leaf)[0], []
        self.trace.add(Unseen(self._run.refusals.present_position(), value), (), [active])
        return active

    def returned(self, leaves: Sequence[Any]) -> None:
        if self._unseen is not None:
            steps = self.trace.leading_to(leaves)
            self._unseen = [step.position for step in steps if isinstance(step, Unseen)]

    def report(self, code: CodeType | None, wrt: Hashable) -> None:
        for position, text in self._doubts.items():
            warn(position, *text)
        for position in dict.fromkeys(self._unseen or ()):
            warn(
                position,
                "it rests on a value that was stored out of sight",
                "A library called your code here, which kept a number for later. That counts "
                "as a constant, though it may depend on the arguments.",
                "Compute it before this line. If it is constant, say so with s2sad.stop_gradient.",
            )
        if self._suspects:
            known = _histories.setdefault(code, defaultdict(History)) if code else {wrt: History()}
            warn_of_ties(known[wrt].causes(self._suspects, self.trace.inputs, self.trace.causes))


def _is_numeric(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biufc"
    return isinstance(value, float | complex) or (isinstance(value, int) and abs(value) < 2**63)
