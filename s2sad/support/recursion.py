"""Lends frames beyond the user's recursion limit, to the compiler and to interpreted calls."""

from __future__ import annotations

import functools
import gc
import os
import sys
import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

SPARE_FRAMES = 8000  # few enough for the C stack, even if each is entered from C
_HIGHEST_LIMIT = 2**31 - 1


class _Limit:
    """All threads have one recursion limit, and the user's code may set it at any time."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._users = self._raised = self._lent = 0

    def users(self) -> int:
        with self.lock:
            present = sys.getrecursionlimit()
            return self._users if present == self._raised else present

    def lend(self, frames: int) -> None:
        """Raise the limit, or with a negative number take a loan back."""
        self._users = self.users()
        self._lent += frames
        self._raised = min(self._users + self._lent, _HIGHEST_LIMIT)
        sys.setrecursionlimit(self._raised)


limit = _Limit()


class Room:
    """A loan of spare frames that lasts while any thread is inside."""

    def __init__(self) -> None:
        self._occupants = self._frames = 0

    def __enter__(self) -> None:
        with limit.lock:
            if not self._occupants:
                limit.lend(SPARE_FRAMES)
                self._frames = SPARE_FRAMES
            self._occupants += 1

    def __exit__(self, *error: object) -> None:
        with limit.lock:
            self._occupants -= 1
            if not self._occupants:
                limit.lend(-self._frames)

    def widen(self, frames: int) -> None:
        """Make room, besides, for calls from Python to Python. Those take no C stack."""
        with limit.lock:
            if self._occupants and (more := SPARE_FRAMES + frames - self._frames) > 0:
                limit.lend(more)
                self._frames += more


deep_stack = Room()

# One thread at a time runs a stage of the compiler, and one is inside LLVM, which may take seconds.
# They are taken in that order. A fork waits for both, or the child would inherit half-made state.
compiling, in_llvm = threading.RLock(), threading.RLock()
if hasattr(os, "register_at_fork"):
    for lock in limit.lock, in_llvm, compiling:
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )


class _ThisThread(threading.local):
    """What each thread knows of itself."""

    is_background = False  # the user's program runs meanwhile, so its settings must stay


this_thread = _ThisThread()


def with_deep_stack(stage: Callable[P, R]) -> Callable[P, R]:
    """Make a stage of the compiler run alone, with spare frames and no cycle collector.

    The collector would search the growing IR over and over. No Python function is called on the
    way to restarting it, since Ctrl-C may strike as one begins. In Python 3.14 it may also strike
    between the two halves of entering a `with`, so one built-in call takes the lock and notes it.
    """

    @functools.wraps(stage)
    def run(*args: P.args, **keywords: P.kwargs) -> R:
        held: list[bool] = []
        try:
            held.extend(map(compiling.acquire, [True]))
            if this_thread.is_background:
                return stage(*args, **keywords)
            with deep_stack:
                collects = gc.isenabled()
                try:
                    gc.disable()
                    return stage(*args, **keywords)
                finally:
                    if collects:
                        gc.enable()
        finally:
            if held:
                compiling.release()

    return run
