"""Room for stages that recurse as deeply as the user's code nests, as in a long `elif` ladder."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

_EXTRA_FRAMES = 8000  # few enough for the C stack


class _Room:
    """All threads have one recursion limit, so the first to come raises it for them all."""

    def __init__(self) -> None:
        self._lock, self._occupants, self._limit = threading.Lock(), 0, 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._occupants:
                self._limit = sys.getrecursionlimit()
                sys.setrecursionlimit(self._limit + _EXTRA_FRAMES)
            self._occupants += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._occupants -= 1
            if not self._occupants:
                sys.setrecursionlimit(self._limit)


deep_stack = _Room()


def with_deep_stack(stage: Callable[P, R]) -> Callable[P, R]:
    """Make a stage run under a higher recursion limit."""

    @functools.wraps(stage)
    def run(*args: P.args, **keywords: P.kwargs) -> R:
        with deep_stack:
            return stage(*args, **keywords)

    return run
