"""The ways in which a kernel can be compiled, and the codes with which it asks for another."""

from __future__ import annotations

import json

from s2sad.support.frozen import frozen
from s2sad.support.switches import enabled

DENSE, ROWS, STRIDED = range(3)  # contiguous in C order; contiguous along its last axis; any

# Why a kernel hands a call to Python. Speculations take the codes from `SPECULATION` on.
RAISED, FAILED, WARMING, ANOMALY, ERRSTATE, LAYOUT, SPECULATION = -2, -1, 0, 1, 2, 3, 4

# What a kernel may assume. An assumption is one of these at one line; line 0 stands for all.
KINDS = (
    "broadcast",  # a length is 1 only if it is known to be
    "slices",  # a slice lies within its array
    "indices",  # a loop's indices are in range, and none counts from the end
    "shapes",  # an array that a loop carries keeps its shape
    "strides",  # an array that was contiguous stays so
    "order",  # arrays are in C order, where that matters
    "integers",  # an integer argument fits 32 bits
    "finite",  # no adjoint is NaN, so the chain rule needs no guards
    "angles",  # no angle is so large that it needs more than three terms of pi
    "thresholds",  # no threshold in a nest of loops is near -1, 0 or 1, so its ties are kinks
    "batches",  # the steps of a distributed loop read within bounds, and would not have raised
    "parts",  # the body of an independent loop needs no Python object, so threads can run it
)


def assumption(kind: str, line: int) -> int:
    return SPECULATION + KINDS.index(kind) + len(KINDS) * line


def is_assumed(kind: str, line: int, withdrawn: frozenset[int]) -> bool:
    codes = assumption(kind, 0), assumption(kind, line)
    return withdrawn.isdisjoint(codes) and enabled(f"assume_{kind}")


def kind_of(code: int) -> str:
    return KINDS[(code - SPECULATION) % len(KINDS)]


@frozen()
class Expected:
    """What a variant of a kernel takes for granted about an argument."""

    layout: int = DENSE
    sizes: tuple[int | None, ...] = ()  # the lengths of an array, or the value of an int


@frozen()
class Variant:
    """One way to compile a kernel. For a pullback, `saved` describes the forward kernel's tapes."""

    arguments: tuple[Expected, ...]
    withdrawn: frozenset[int] = frozenset()
    saved: str | None = None

    @property
    def split_tapes(self) -> set[str]:
        """Name those of the tapes that threads have filled, in parts."""
        return {name for name, (is_split, _) in json.loads(self.saved or "{}").items() if is_split}

    def assumes(self, kind: str, line: int = 0) -> bool:
        return is_assumed(kind, line, self.withdrawn)
