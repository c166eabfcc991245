"""Rewrites a forward pass to count the bytes that it would save, and save nothing."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

import numpy as np

from s2sad.analysis.aliases import Aliases
from s2sad.ir import primitives
from s2sad.ir.cloning import clone_function
from s2sad.ir.nodes import (
    Call,
    Const,
    Function,
    If,
    Loop,
    Operation,
    Region,
    Value,
    free_variables,
    regions_within,
    variables,
    walk,
)
from s2sad.ir.primitives import is_push
from s2sad.ir.pruning import remove_operations
from s2sad.ir.types import Array, Scalar, Shape
from s2sad.passes import optimise
from s2sad.specialise import Tracer
from s2sad.support.errors import Position

Account = Callable[[Value, Operation], int]  # which counter pays for a value that a push saves


def new_counters(t: Tracer, count: int) -> Value:
    return t.compute(np.zeros, Const(count), dtype=Const(np.int64))


def size_in_bytes(t: Tracer, values: Sequence[Value]) -> Value:
    fixed, sizes = 0, []
    for value in values:
        kind = value.type
        if isinstance(kind, Array):
            count = t.compute(np.size, value)
            sizes.append(t.compute(operator.mul, Const(kind.dtype.itemsize), count))
        else:
            words = (kind.ndim or 1) if isinstance(kind, Shape) else 2
            fixed += kind.dtype.itemsize if isinstance(kind, Scalar) else 8 * words
    return t.reduce(operator.add, sizes, Const(fixed))


def saving_loops(region: Region) -> list[Loop]:
    """Return the loops that save values for the backward pass, outer ones first."""
    return [op for op in walk(region) if isinstance(op, Loop) and any(map(is_push, walk(op.body)))]


def meter(t: Tracer, region: Region, counters: Value, account: Account) -> None:
    makers = {result: op for op in walk(region) for result in op.results}

    def charge(place: Region, values: Sequence[Value], payers: Sequence[int]) -> None:
        """Add the sizes of values to their counters.

        An array from a branch is counted in that branch, as it is undefined on the others.
        """
        due: dict[int, list[Value]] = {}
        for value, payer in zip(values, payers):
            maker = makers.get(value)
            if isinstance(maker, If) and isinstance(value.type, Array):
                for arm in maker.regions:
                    source = arm.results[maker.results.index(value)]
                    charge(arm, list(variables([source])), [payer])
            else:
                is_copy = isinstance(maker, Call) and maker.function is np.ndarray.copy
                due.setdefault(payer, []).append(maker.operands[1] if maker and is_copy else value)
        for payer, group in due.items():
            with t.inside(place):
                t.emit_effect(primitives.add_item, counters, Const(payer), size_in_bytes(t, group))

    for place in regions_within(region):
        for op in list(place.operations):
            if is_push(op):
                charge(place, op.args[1:], [account(value, op) for value in op.args[1:]])
    remove_operations(region, is_push)


def saved_by_line(adjoint: Function) -> tuple[Function, list[Position | None]]:
    """Return a function of the adjoint's parameters that gives the bytes saved at each position.

    A loop's state counts at the loop. Arguments that are kept by reference count nothing.
    """
    function = clone_function(adjoint)
    body, t = function.body, Tracer()
    positions = {value: op.position for op in walk(body) for value in op.results}
    captured = free_variables(function.pullback) if function.pullback else []
    arrays = [v for v in captured if isinstance(v.type, Array) and v in positions]
    views = Aliases(function).views
    kept = Call(Const(primitives.push), [Const(None), *(v for v in arrays if v not in views)])
    body.operations.append(kept)
    pushes = [op for op in walk(body) if is_push(op)]
    payers = {v: positions.get(v, op.position) for op in pushes for v in variables(op.operands[2:])}
    places = list(dict.fromkeys(payers.values()))
    with t.inside(Region(body.params)) as counting:
        counting.results = [counters := new_counters(t, len(places))]
    meter(t, body, counters, lambda value, _: places.index(payers[value]) if value in payers else 0)
    counting.operations += body.operations
    return optimise(Function(function.name, counting, position=function.position)), places
