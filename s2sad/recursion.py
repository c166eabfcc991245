"""Room for stages that recurse as deeply as the user's code nests, as in a long `elif` ladder."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

_EXTRA_FRAMES = 8000  # few enough for the C stack


def with_deep_stack(stage: Callable[P, R]) -> Callable[P, R]:
    """Run a stage again under a higher recursion limit if it needs one. It must have no effects."""

    @functools.wraps(stage)
    def run(*args: P.args, **keywords: P.kwargs) -> R:
        try:
            return stage(*args, **keywords)
        except RecursionError:
            limit = sys.getrecursionlimit()
        sys.setrecursionlimit(limit + _EXTRA_FRAMES)
        try:
            return stage(*args, **keywords)
        finally:
            sys.setrecursionlimit(limit)

    return run
