"""What a variant of a kernel may take for granted about the arguments of a call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from s2sad.backends.llvm.variants import DENSE, ROWS, STRIDED, Expected
from s2sad.support.switches import enabled

Sizes = tuple[int | None, ...]
SMALL = 8  # the largest length for which a variant may be specialised


def expectations(args: Sequence[Any]) -> tuple[Expected, ...]:
    """Describe the arguments of a call that is known to be worth specialising for."""
    return tuple(Expected(layout_of(x), () if type(x) is int else small_sizes(x)) for x in args)


def layout_of(argument: Any, least: int = DENSE) -> int:
    """Return the first layout, from `least` on, that an argument has.

    A contiguous array need not have contiguous rows: an axis of length 1 may have any stride.
    """
    if type(argument) is not np.ndarray or (least == DENSE and argument.flags.c_contiguous):
        return least
    return max(least, ROWS if argument.strides[-1] == argument.itemsize else STRIDED)


def small_sizes(argument: Any) -> Sizes:
    if type(argument) not in (np.ndarray, int) or not enabled("specialise"):
        return ()
    sizes = [argument] if type(argument) is int else argument.shape
    small = tuple(size if 0 <= size <= SMALL else None for size in sizes)
    return common_sizes(small, small)


def common_sizes(a: Sizes, b: Sizes) -> Sizes:
    """Return the sizes on which two calls agree, or nothing if there is none."""
    sizes = tuple(x if x == y else None for x, y in zip(a, b))
    return () if set(sizes) <= {None} else sizes


def extent(args: Sequence[Any]) -> int:
    """Count the elements of arrays, and the steps that integers may stand for."""
    steps = sum(x for x in args if type(x) is int)
    return steps + sum(x.size for x in args if type(x) is np.ndarray)
