"""An inner derivative past the second order, found by interpreting the sweep that computes it.

The steps of a tape provide two orders, and a `TapedInnerCall` takes up one. An
`InterpretedInnerCall` takes none. Its steps keep active copies of their operands, and its sweep is
recorded like any other Python. So such calls nest to any depth, and are slow: nothing in one is
compiled.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from s2sad.interpreter.handlers import Args, Keywords, call_as_is, handles
from s2sad.interpreter.linearised import Wrt, pushed_along
from s2sad.interpreter.nested import CallOnCopies
from s2sad.interpreter.recording import Recording
from s2sad.interpreter.shadow import AdjointTable
from s2sad.interpreter.ties import unwatched
from s2sad.runtime.memory import same_bits

handles(AdjointTable.view, same_bits)(call_as_is)  # the sweeps use these on raw memory


@contextmanager
def _uncompiled(run: Recording) -> Iterator[None]:
    before = run.compiler, run.fast
    run.compiler = run.fast = None
    try:
        yield
    finally:
        run.compiler, run.fast = before


class InterpretedInnerCall:
    """An inner call whose sweeps are interpreted, so that their results are active outside."""

    def __init__(self, run: Recording, function: Any, args: Args, keywords: Keywords, wrt: Wrt):
        self.run = run
        call = CallOnCopies(run, function, args, keywords, wrt)
        start = len(run.tape)
        try:
            with _uncompiled(run):
                self.value, self.recorded = call.record()
        finally:
            steps = run.tape[start:]
            call.hand_back(steps)
        self.recorded.tape = steps

    def pull_back(self, seed: Any) -> tuple[Any, ...]:
        return self._interpreted(self.recorded.pull_back, seed)  # type: ignore[no-any-return]

    def push_forward(self, tangents: Args) -> Any:
        return self._interpreted(pushed_along, self.recorded, tangents)

    def _interpreted(self, sweep: Callable[..., Any], *args: Any) -> Any:
        with _uncompiled(self.run), np.errstate(all="ignore"):
            return self.run.call(unwatched, sweep, *args)
