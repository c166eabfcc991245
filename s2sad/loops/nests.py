"""Questions about a nest of loops."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from s2sad.analysis.effects import is_observable
from s2sad.ir.nodes import Call, Const, Loop, Operation, Region, Value, is_const, walk
from s2sad.ir.types import INT
from s2sad.rules.call_backs import CallBack
from s2sad.rules.common import refuse

# Vectorised functions may differ in their last digit, which these could turn into a whole number.
ROUNDINGS = int, math.floor, math.ceil, math.trunc, np.floor, np.ceil, np.trunc


def loops_in(region: Region) -> Iterator[tuple[Loop, Region]]:
    """Yield each loop at any depth, outer ones first, with the region that it is in."""
    for op in region.operations:
        if isinstance(op, Loop):
            yield op, region
        for inner in op.regions:
            yield from loops_in(inner)


def has_inner_loop(loop: Loop) -> bool:
    return any(isinstance(op, Loop) for op in walk(loop.body))


def calls_python(op: Operation) -> bool:
    """Tell whether a call has effects in Python. A refusal only ends the kernel."""
    function = getattr(op, "function", None)
    return isinstance(function, CallBack) or (is_observable(op) and function is not refuse)


class StepRange(NamedTuple):
    """The ends of a range that counts up by one."""

    start: Value
    stop: Value


def steps_of(loop: Loop, makers: Mapping[Value, Operation]) -> StepRange | None:
    """Return the range of a loop that always runs to its end, and calls no Python."""
    maker = makers.get(loop.iterable) if loop.iterable and loop.is_counted else None
    if not isinstance(maker, Call) or maker.function is not range:
        return None
    ends = [Const(0), *maker.args] if len(maker.args) == 1 else maker.args
    if any(end.type != INT for end in ends) or not all(is_const(step, 1) for step in ends[2:]):
        return None
    for op in walk(loop.body):
        if calls_python(op) or getattr(op, "function", None) in ROUNDINGS:
            return None
    return StepRange(*ends[:2])
