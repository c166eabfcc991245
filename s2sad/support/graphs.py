"""Searches of directed graphs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


def closure(starts: Iterable[T], successors: Callable[[T], Iterable[T] | None]) -> set[T]:
    """Return some nodes, and all those to which they lead."""
    found, pending = set[T](), list(starts)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += successors(node) or ()
    return found
