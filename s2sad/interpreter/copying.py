"""Notices a piece that spends its time on copies of large arrays of which it uses little.

A piece may copy an array so as to undo its writes, or because its pullback reads it. Called once
for each row of that array, it takes quadratic time. The fast paths take constant time for each
element, so they do such work in its place.
"""

from __future__ import annotations

from collections.abc import Sequence
from time import perf_counter
from typing import Any

import numpy as np

from s2sad.support.errors import CannotCompile

LARGE = 1 << 17  # bytes, from which a copy costs more than the call of a piece
_FIRST_PROBE = 4  # calls. Further probes come at doubling intervals.
_FEW = 1 / 64  # of the elements
_MOST_COPIES = 4  # that a piece makes of one array
WASTEFUL = CannotCompile("it would copy a large array each time, to use a small part of it")


class CopyWatch:
    """Now and then times a call of one piece, against the copying of its large arrays."""

    def __init__(self, written: Sequence[int]) -> None:
        self._written, self._calls, self._next_probe = written, 0, _FIRST_PROBE
        self._findings = 0  # in a row
        self._copies: list[tuple[Any, Any]] = []
        self._start = self._ready = self._copying = 0.0

    @property
    def is_wasteful(self) -> bool:
        return self._findings >= 2

    def begins_probe(self, leaves: Sequence[Any]) -> bool:
        """Count a call. If it is to be timed, `ready` and `end_probe` must follow."""
        self._calls += 1
        if self._calls < self._next_probe:
            return False
        self._next_probe *= 2
        large = [leaves[k] for k in self._written if leaves[k].nbytes >= LARGE]
        start = perf_counter()
        self._copies = [(array, array.copy()) for array in large]
        self._start = perf_counter()
        self._copying = self._start - start
        return True

    def ready(self) -> None:
        """Note that the interpreter has made its own copies."""
        self._ready = perf_counter()

    def end_probe(self, snapshots: Sequence[Any]) -> None:
        end, copies, self._copies = perf_counter(), self._copies, []
        is_found = any(array.nbytes >= LARGE for array in snapshots) and (
            self._ready - self._start > _MOST_COPIES * (end - self._ready)
        )
        if copies and _is_copying_time(end - self._start, self._copying):
            changed = sum(np.count_nonzero(now != then) for now, then in copies)
            is_found |= int(changed) < _FEW * int(sum(array.size for array, _ in copies))
        self._findings = self._findings + 1 if is_found else 0


def _is_copying_time(seconds: float, copying: float) -> bool:
    """Tell whether a call took about as long as a few copies do."""
    return copying / 3 < seconds < _MOST_COPIES * copying
