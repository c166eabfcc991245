"""Estimates of the time that a loop takes, in additions."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from s2sad.analysis.effects import MEASURES, is_view
from s2sad.ir.nodes import Call, Const, Loop, Region, Value, variables, walk
from s2sad.ir.primitives import WRITES, pop, push
from s2sad.ir.types import INT, Array, TapeType
from s2sad.loops.strategy import cost_of_call

_FACTORISATIONS = np.linalg.solve, np.linalg.inv, np.linalg.cholesky, np.linalg.slogdet


def array_work(loop: Loop, size: Callable[[Value], int]) -> dict[Call, int]:
    """Return the calls of a loop that work on whole arrays, with the size of the largest."""
    found = {}
    for op in walk(loop.body):
        if not isinstance(op, Call) or is_view(op) or op.function in (*MEASURES, push, pop):
            continue
        is_subscript = op.function in (operator.getitem, *WRITES)
        values = variables([*op.results, *op.args[is_subscript:]])
        if arrays := [value for value in values if isinstance(value.type, Array)]:
            found[op] = max(map(size, arrays))
    return found


def work_of(
    loop: Loop, count: Any, sizes: Mapping[Call, int], known: Callable[[Value], Any], guess: int
) -> Any:
    """Return the work of so many steps. `known` gives an integer's value, or None.

    An inner loop of unknown length is taken to have `guess` steps.
    """
    makers = {value: op for op in walk(loop.body) for value in op.results}

    def number(value: Value) -> Any:
        op = makers.get(value)
        if value is loop.item:
            return count >> 1
        if isinstance(value, Const) or op is None:
            return value.value if isinstance(value, Const) else known(value)
        if isinstance(op, Call) and op.function in (operator.add, operator.sub):
            a, b = map(number, op.args)
            return None if a is None or b is None else op.function(a, b)
        return known(op.args[0]) if isinstance(op, Call) and op.function is len else None

    def steps(inner: Loop) -> Any:
        maker = makers.get(inner.iterable) if inner.iterable else None
        if not isinstance(maker, Call) or maker.function is not range:
            return guess
        ends: list[Any] = [number(end) if end.type == INT else None for end in maker.args[:2]]
        if any(end is None for end in ends):
            return guess
        return ends[0] if len(ends) == 1 else ends[1] - ends[0]

    def cost(region: Region) -> Any:
        total: Any = 0
        for op in region.operations:
            if isinstance(op, Call):
                total = total + _cost_of(op, sizes.get(op))
            else:
                inner = sum(map(cost, op.regions))
                total = total + (inner * steps(op) if isinstance(op, Loop) else inner)
        return total

    return count * cost(loop.body)


def _cost_of(op: Call, size: int | None) -> int:
    if size is not None:
        return size * math.isqrt(size) if op.function in _FACTORISATIONS else size
    is_arithmetic = all(not isinstance(v.type, Array | TapeType) for v in op.args)
    return cost_of_call(op.function, op.args) if is_arithmetic and op.args else 1
