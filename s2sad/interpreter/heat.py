"""Decides when a library's function or loop is worth compiling, from the work that it has caused.

Most of a library's code checks arguments and moves references. The fast paths do that for less
than a piece costs to call, so such code is interpreted until it has put enough on the tape.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from s2sad.interpreter.recording import Recording
from s2sad.ir.nodes import Loop, Outlined, Region, Value, free_variables

# Work is counted in steps of the tape, each of which takes some ten microseconds.
ENTRIES_PER_STEP = 50  # of the flat tape
PIECE = 5  # what it costs to call a piece
CALL_BACKS = 500  # and one with call-backs, whose guards search all that those reach
WARM = 64  # within a function's first call, which has to compile anyway
HOT = 20_000  # in all calls: about what compiling costs
LONG = 16  # iterations
CORE_LIBRARIES = "python", "numpy", "scipy", "s2sad"  # each call takes up the shortcuts into these
NEAR = 64  # objects, among which an active value is looked for before an offer


class Heat:
    """The work that one function or loop has caused while it was interpreted."""

    def __init__(self) -> None:
        self.is_offered = self.was_declined = False
        self.work = self.per_visit = 0.0
        self._hot = HOT
        self._run: weakref.ref[Recording] | None = None  # the latest to come to it
        self._earlier_work = 0.0  # of those before

    @property
    def is_hot(self) -> bool:
        return self.work >= HOT

    def is_new(self, run: Recording) -> bool:
        """Tell whether this is a function's first call, and no offer has been declined."""
        return run.allowance.is_first_call and not self.was_declined

    def is_due(self, run: Recording) -> bool:
        """Tell whether it is worth compiling now, or compiling for one more kind of call."""
        if self.is_new(run) and (self.is_offered or self.work - self._earlier_work >= WARM):
            return self.is_offered or self.per_visit >= PIECE
        return self.work >= self._hot and self.per_visit >= PIECE

    def catch_up(self, run: Recording, unseen: int) -> None:
        """Count the visits by way of a shortcut, as if each were like the last that was seen."""
        self.work += unseen * self.per_visit
        if self._run is None or self._run() is not run:
            self._run, self._earlier_work = weakref.ref(run), self.work

    def note_visit(self, work: float) -> None:
        self.per_visit = work
        self.work += work

    def note_accepted(self, was_due: bool) -> None:
        self.is_offered = True
        if was_due:
            self._hot = max(self._hot, 2 * int(self.work))

    def note_declined(self) -> None:
        self.is_offered, self.was_declined = False, True
        self._hot = max(self._hot, 4 * int(self.work))


_heats: dict[int, Heat] = {}


def heat_of(run: Recording, library: str, subject: Any) -> Heat:
    """Return the heat of a loop or of a function's code, at a visit that takes no shortcut."""
    assert run.fast is not None
    if (heat := _heats.get(key := id(subject))) is None:
        heat = _heats[key] = Heat()
        weakref.finalize(subject, _heats.pop, key, None)
    heat.catch_up(run, run.fast.lasting_uses(library, subject))
    return heat


def goes_by_heat(run: Recording) -> bool:
    """Tell whether arithmetic has its fast paths, and nothing asks to see every offer."""
    is_watched = run.versions or run.plan_class or run.observer
    return bool(run.fast and run.allowance.is_limited and not (run.is_replayable or is_watched))


def work_so_far(run: Recording) -> float:
    assert run.fast is not None
    return len(run.tape) + len(run.fast.flat) / ENTRIES_PER_STEP


def has_a_long_input(inputs: Sequence[Any]) -> bool:
    sizes = (
        value if type(value) is int else len(value)
        for value in inputs
        if type(value) in (int, list, tuple, range) or (type(value) is np.ndarray and value.ndim)
    )
    return max(sizes, default=0) >= LONG


def looks_heavy(run: Recording, loop: Outlined, inputs: tuple[Any, ...]) -> bool:
    """Guess whether a loop is long and works on arrays, so should not wait to be hot."""
    if np.ndarray not in map(type, inputs):
        return False
    counting = _counting(loop)
    params = loop.function.body.params
    sized = [x for x, param in zip(inputs, params) if type(x) is not int or param in counting]
    return has_a_long_input(sized) and bool(run.search(inputs, (), NEAR))


def _counting(loop: Outlined) -> set[Value]:
    """Return the values on which the number of iterations may depend."""
    *header, last = loop.function.body.operations
    if not isinstance(last, Loop) or last.iterable is None:
        return set(loop.function.body.params)
    return set(free_variables(Region([], header, [last.iterable])))
