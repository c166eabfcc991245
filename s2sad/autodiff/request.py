"""What is asked of a transform, and what reverse mode answers."""

from __future__ import annotations

from collections.abc import Sequence

from s2sad.autodiff.segments import Budget
from s2sad.ir.nodes import Function
from s2sad.support.frozen import frozen


@frozen()
class Request:
    """Which derivative is wanted, by the positions of parameters and results.

    If `exposed`, the caller may write parameters and results before it calls the pullback.
    If `in_place`, the pullback takes the adjoints of array parameters, and updates them. Those
    that are `short` have so few elements that a pass over them costs nothing.
    """

    inputs: Sequence[int]
    outputs: Sequence[int]
    exposed: bool = True
    in_place: bool = False
    budget: Budget | None = None
    short: Sequence[int] = ()


@frozen()
class Reversed:
    """The pullback takes the adjoints of `seeds` and `buffers`, and returns those of `returned`."""

    function: Function
    seeds: tuple[int, ...]
    buffers: tuple[int, ...]
    returned: tuple[int, ...]
