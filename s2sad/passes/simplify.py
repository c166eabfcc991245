"""Folds constants, and drops branches, state and arithmetic that change nothing."""

from __future__ import annotations

import operator

import numpy as np

from s2sad.ir.nodes import (
    Call,
    Const,
    Function,
    If,
    Loop,
    Operation,
    Region,
    Undefined,
    Value,
    is_const,
    replaced,
    substitute,
    substitute_operands,
)
from s2sad.ir.pruning import keep_results
from s2sad.ir.types import BOOL, INT, Scalar, is_inexact
from s2sad.runtime import chain
from s2sad.specialise.values import is_same

Replacements = dict[Value, Value]
_UNITS: dict[object, int] = {chain: 1, operator.mul: 1, operator.add: 0, operator.sub: 0}
_INVOLUTIONS = {operator.neg, np.transpose}
_TRIED = {*_UNITS, *_INVOLUTIONS, operator.and_, operator.getitem, range, len}


def simplify(function: Function) -> bool:
    replacements: Replacements = {}
    makers: dict[Value, Call] = {}
    for region in function.regions:
        _simplify(region, replacements, makers)
    return True


def _simplify(region: Region, replacements: Replacements, makers: dict[Value, Call]) -> None:
    kept: list[Operation] = []
    for op in region.operations:
        substitute_operands(op, replacements)
        for inner in op.regions:
            _simplify(inner, replacements, makers)
        if isinstance(op, Call):
            if op.function in _TRIED and op.results and (same := _identity(op, makers)):
                replacements[op.results[0]] = same
                continue
        elif isinstance(op, If) and isinstance(op.condition, Const):
            taken = op.then if op.condition.value else op.otherwise
            kept += taken.operations
            replacements.update(zip(op.results, taken.results))
            continue
        elif isinstance(op, If):
            kept += _simplify_branch(op, replacements)
            continue
        elif isinstance(op, Loop):
            _simplify_loop(op, replacements)
        kept.append(op)
    region.operations = kept
    region.results = [replaced(value, replacements) for value in region.results]


def _identity(op: Call, makers: dict[Value, Call]) -> Value | None:
    """Return a value that a call merely gives again. `makers` gains what a later call may undo."""
    function, (result,), first = op.function, op.results, op.args[0]
    if function in _UNITS or (function is operator.and_ and result.type is BOOL):
        return _without_unit(op)
    if function is operator.getitem:
        is_whole = is_const(op.args[1], ()) or getattr(op.args[1], "items", None) == ()
        return first if is_whole and getattr(first.type, "ndim", 0) else None
    makers[result], maker = op, makers.get(first)
    if maker is None or op.keywords or maker.keywords or len(op.args) + len(maker.args) > 2:
        return None
    inner = maker.args[0]
    if function is len:  # of `range(len(x))`
        is_length = inner in makers and makers[inner].function is len
        return inner if maker.function is range and is_length else None
    is_shareable = function is np.transpose or isinstance(result.type, Scalar)
    undoes = function in _INVOLUTIONS and maker.function is function and inner.type == result.type
    return inner if undoes and is_shareable and op.derived else None


def _without_unit(op: Call) -> Value | None:
    """Return the operand of a product with one, or a sum with zero, of adjoints or of integers."""
    kind = op.results[0].type
    if not isinstance(kind, Scalar) or not (op.derived or kind is INT or kind is BOOL):
        return None
    unit = _UNITS.get(op.function, True)
    orders = [op.args[::-1]] if op.function is operator.sub else [op.args, op.args[::-1]]
    for constant, other in orders:
        if is_const(constant, unit) and isinstance(other.type, Scalar):
            is_exact = op.derived and is_inexact(kind) and kind.dtype == other.type.dtype
            return other if is_exact or other.type is kind else None
    return None


def _simplify_branch(op: If, replacements: Replacements) -> list[Operation]:
    inside = {v for region in op.regions for each in region.operations for v in each.results}
    later: list[Operation] = []
    first: dict[tuple[Value, Value], Value] = {}
    for result, yes, no in zip(op.results, op.then.results, op.otherwise.results):
        is_scalar = isinstance(result.type, Scalar)
        only = no if isinstance(yes, Undefined) and is_scalar else yes
        has_one_source = is_same(yes, no) or (is_scalar and Undefined in (type(yes), type(no)))
        if has_one_source and only not in inside and not isinstance(only, Undefined):
            replacements[result] = only
        elif is_const(yes, True) and is_const(no, False) and result.type == BOOL:
            replacements[result] = op.condition
        elif is_const(yes, False) and is_const(no, True) and result.type == BOOL:
            opposite = replacements[result] = Value(BOOL, result.name)
            negation = Call(Const(operator.not_), [op.condition], results=[opposite])
            negation.position, negation.derived = op.position, op.derived
            later.append(negation)
        elif (
            first.setdefault((yes, no), result) is not result and first[yes, no].type == result.type
        ):
            replacements[result] = first[yes, no]
    keep_results(op, lambda result: result not in replacements)
    return [op, *later]


def _simplify_loop(op: Loop, replacements: Replacements) -> None:
    steady = {}
    for result, state, initial, following in zip(op.results, op.state, op.initial, op.next_state):
        is_unchanged = following is state or is_same(following, initial)
        if is_unchanged and not isinstance(initial, Undefined):
            steady[state] = replacements[result] = initial
    if steady:
        keep_results(op, lambda state: state not in steady)
        substitute(op.body, steady)
