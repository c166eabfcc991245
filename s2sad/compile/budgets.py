"""Finds, by trying, the cheapest checkpointing that keeps a program within its memory."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from s2sad.autodiff.segments import Budget
from s2sad.compile.tiering import Runnable
from s2sad.runtime.memory import Backup
from s2sad.support.errors import OverBudget

MOST_LEVELS, MOST_DEPTH = 4, 3
_SIZE = re.compile(r"\s*(\d+(?:\.\d*)?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def parse_size(memory: int | str | None) -> int | None:
    """Return the bytes that a number, or text such as "100MB" or "2GiB", stands for."""
    if memory is None:
        return None
    if match := _SIZE.fullmatch(str(memory)):
        number, prefix, is_binary = match.groups()
        power = " kmgt".index((prefix or " ").lower())
        if size := int(float(number) * (1024 if is_binary else 1000) ** power):
            return size
    raise ValueError(f'memory must be a number of bytes, or text such as "100MB", not {memory!r}')


class Budgeted:
    """A runner whose forward pass starts over, with more checkpointing, if it outgrows its budget.

    Each level costs one more run of the loops, and leaves less room for one iteration. So a call
    starts with one level, or with what served the last call if that had the same sizes.
    """

    def __init__(
        self, make: Callable[[Budget], Runnable], size: int, written: Sequence[int], can_retry: bool
    ) -> None:
        self._runner, self._written, self._can_retry = cache(make), written, can_retry
        self._least = Budget(size)
        self._last: tuple[list[Any], Budget] = [], self._least
        self._runner(self._least)

    def call(self, *leaves: Any) -> Any:
        before = Backup(leaves[k] for k in self._written)
        sizes = [leaf if type(leaf) is int else getattr(leaf, "shape", None) for leaf in leaves]
        budget = self._last[1] if self._last[0] == sizes else self._least
        is_guess = budget != self._least
        while True:
            try:
                results = self._runner(budget).call(*leaves)
            except OverBudget as error:
                before.restore()
                budget, is_guess = self._least if is_guess else self._widened(budget, error), False
            else:
                self._last = sizes, budget
                return results

    def _widened(self, old: Budget, error: OverBudget) -> Budget:
        if error.is_one_iteration:
            budget = replace(old, depth=old.depth + 1)
        else:
            budget = replace(old, levels=old.levels + 1)
        if not self._can_retry or budget.levels > MOST_LEVELS or budget.depth > MOST_DEPTH:
            raise MemoryError(
                f"cannot keep what this loop saves within memory={old.size} bytes\n"
                f"  {error.place}\nAllow more memory"
                + ("." if self._can_retry else ", or remove the printing.")
            ) from None
        return budget
