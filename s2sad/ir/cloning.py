"""Deep copies of IR, with new values for all that the copy defines."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any, TypeVar, cast

import numpy as np

from s2sad.ir.nodes import Call, Const, Function, Operation, Region, Value, replaced
from s2sad.support.recursion import with_deep_stack

Op = TypeVar("Op", bound=Operation)


def fresh_values(values: Sequence[Value], copies: dict[Value, Value]) -> list[Value]:
    """Return new values like these, and note in `copies` which stands for which."""
    made = [Value(value.type, value.name) for value in values]
    for value, copy in zip(values, made):
        copies[value] = copy
        if origin := value.origin:
            copy.origin = origin[0], origin[1] and copies.get(origin[1], origin[1])
    return made


def clone_operation(op: Op, copies: dict[Value, Value]) -> Op:
    """Copy an operation. `copies` says what its operands become, and gains what it defines."""
    copy: Operation
    if isinstance(op, Call):
        copy = Call(op.callee, op.args, op.keywords, op.unpacks, op.is_watched)
        copy.position, copy.derived = op.position, op.derived
    else:
        parts = {field.name: getattr(op, field.name) for field in fields(op)}
        regions: dict[str, Any] = {
            name: clone_region(part, copies)
            for name, part in parts.items()
            if isinstance(part, Region)
        }
        copy = replace(op, **regions)
    copy.rewrite_operands(lambda value: replaced(value, copies))
    copy.results = fresh_values(op.results, copies)
    return cast(Op, copy)


def with_regions(op: Op, regions: Sequence[Region]) -> Op:
    """Return a shallow copy of an operation, with other regions."""
    names = [field.name for field in fields(op) if isinstance(getattr(op, field.name), Region)]
    parts: dict[str, Any] = dict(zip(names, regions))
    return replace(op, **parts)


def clone_region(region: Region, copies: dict[Value, Value]) -> Region:
    params = fresh_values(region.params, copies)
    operations = [clone_operation(op, copies) for op in region.operations]
    return Region(params, operations, [replaced(value, copies) for value in region.results])


def sharing_params(function: Function, model: Function) -> Function:
    """Copy a derived function, so that its first parameters are the very ones of its source."""
    shared = dict(zip(function.body.params, model.body.params))
    body = Region([], function.body.operations, function.body.results)
    params = [shared.get(param, param) for param in function.body.params]
    return replace(function, body=replace(clone_region(body, shared), params=params))


def writing_copies(function: Function, places: Sequence[int]) -> tuple[Region, dict[int, Value]]:
    """Return a body that works on copies of the arrays in some places, and those copies."""
    body, copies = function.body, dict[Value, Value]()
    arrays = [body.params[k] for k in places]
    made, copy = fresh_values(arrays, copies), Const(np.ndarray.copy)
    entry = [
        Call(copy, [array], results=[result], position=function.position, derived=True)
        for array, result in zip(arrays, made)
    ]
    rest = clone_region(Region([], body.operations, body.results), copies)
    return Region(body.params, [*entry, *rest.operations], rest.results), dict(zip(places, made))


@with_deep_stack
def clone_function(function: Function) -> Function:
    copies: dict[Value, Value] = {}
    body = clone_region(function.body, copies)
    pullback = function.pullback and clone_region(function.pullback, copies)
    return replace(function, body=body, pullback=pullback)
