"""Folds constants, and drops branches, state and arithmetic that change nothing."""

from __future__ import annotations

import operator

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
from s2sad.ir.types import BOOL, Scalar
from s2sad.passes.dead import keep_results
from s2sad.runtime import chain
from s2sad.specialise.values import is_same

Replacements = dict[Value, Value]
_UNITS: dict[object, int] = {chain: 1, operator.mul: 1, operator.add: 0}


def simplify(function: Function) -> bool:
    replacements: Replacements = {}
    for region in function.regions:
        _simplify(region, replacements)
    return True


def _simplify(region: Region, replacements: Replacements) -> None:
    kept: list[Operation] = []
    for op in region.operations:
        substitute_operands(op, replacements)
        for inner in op.regions:
            _simplify(inner, replacements)
        if isinstance(op, If) and isinstance(op.condition, Const):
            taken = op.then if op.condition.value else op.otherwise
            kept += taken.operations
            replacements.update(zip(op.results, taken.results))
            continue
        if isinstance(op, If):
            kept += _simplify_branch(op, replacements)
            continue
        if isinstance(op, Loop):
            _simplify_loop(op, replacements)
        elif isinstance(op, Call) and (same := _identity(op)) is not None:
            replacements[op.results[0]] = same
            continue
        kept.append(op)
    region.operations = kept
    region.results = [replaced(value, replacements) for value in region.results]


def _identity(op: Call) -> Value | None:
    """Return the operand of an adjoint's product with one, or of its sum with zero."""
    if op.derived and (unit := _UNITS.get(op.function)) is not None:
        for constant, other in (op.args, op.args[::-1]):
            kind, dtype = op.results[0].type, getattr(other.type, "dtype", None)
            if is_const(constant, unit) and isinstance(kind, Scalar) and kind.dtype == dtype:
                return other if isinstance(other.type, Scalar) else None
    return None


def _simplify_branch(op: If, replacements: Replacements) -> list[Operation]:
    inside = {v for region in op.regions for each in region.operations for v in each.results}
    later: list[Operation] = []
    first: dict[tuple[Value, Value], Value] = {}
    for result, yes, no in zip(op.results, op.then.results, op.otherwise.results):
        is_scalar = isinstance(result.type, Scalar)
        only = no if isinstance(yes, Undefined) and is_scalar else yes
        if (is_same(yes, no) or (is_scalar and Undefined in (type(yes), type(no)))) and (
            only not in inside and not isinstance(only, Undefined)
        ):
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
    keep_results(op, [result not in replacements for result in op.results])
    return [op, *later]


def _simplify_loop(op: Loop, replacements: Replacements) -> None:
    steady = {}
    for result, state, initial, following in zip(op.results, op.state, op.initial, op.next_state):
        if (following is state or is_same(following, initial)) and not isinstance(
            initial, Undefined
        ):
            steady[state] = replacements[result] = initial
    if steady:
        keep_results(op, [state not in steady for state in op.state])
        substitute(op.body, steady)
