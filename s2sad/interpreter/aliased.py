"""Differentiated data that a call can also reach by a second route, and so must not write."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sad.runtime.memory import MEMORY, overlap


class AliasedData:
    """A set of such `arrays`, and of containers and instances, whose identities are in `nodes`."""

    def __init__(self) -> None:
        self.arrays: list[Any] = []
        self.nodes: set[int] = set()

    def __contains__(self, target: Any) -> bool:
        if id(target) in self.nodes:
            return True
        if not (self.arrays and isinstance(target, MEMORY)):
            return False
        return any(overlap(np.asarray(target), array) for array in self.arrays)
