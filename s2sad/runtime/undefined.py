"""Tangents that do not exist, and are refused only if the derivative depends on them.

A rule in forward mode cannot know whether the function goes on to use a result. So it marks the
tangent with NaN and leaves a refusal, which is raised if a NaN reaches the derivative.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from s2sad.runtime.lines import users_line
from s2sad.runtime.structure import leaves
from s2sad.support.errors import DifferentiationError, refusal

T = TypeVar("T")
_pending: ContextVar[list[DifferentiationError] | None] = ContextVar("pending", default=None)
_seeds_are_held = ContextVar("seeds_are_held", default=False)


def nan_marks(mask: Any, summary: str, *advice: str) -> Any:
    """Return factors for a tangent: NaN where the mask is true, and 1 elsewhere."""
    pending = _pending.get()
    if pending is not None and not pending and np.any(mask):
        pending.append(refusal(summary, users_line(), *advice))
    return np.where(mask, np.float32(np.nan), np.float32(1))


def refusing_marks(compute: Callable[[], tuple[Any, T]]) -> tuple[Any, T]:
    """Return the value and the derivative that `compute` gives, unless a mark has reached that."""
    pending: list[DifferentiationError] = []
    token = _pending.set(pending)
    try:
        value, derivative = compute()
    finally:
        _pending.reset(token)
    if pending and any(np.isnan(np.asarray(leaf)).any() for _, leaf in leaves(derivative)):
        raise pending[0]
    return value, derivative


def with_seeds_held(function: Callable[..., T], *args: Any) -> T:
    """Make a call that differentiates one step's pullback, and leaves out how its seeds vary."""
    token = _seeds_are_held.set(True)
    try:
        return function(*args)
    finally:
        _seeds_are_held.reset(token)


def seeds_are_held() -> bool:
    return _seeds_are_held.get()
