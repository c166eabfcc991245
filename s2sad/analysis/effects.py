"""What an operation of typed IR does besides computing its results."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from s2sad.ir import language, operators, primitives
from s2sad.ir.nodes import (
    Call,
    Const,
    Function,
    Loop,
    Operation,
    Pack,
    Value,
    is_const,
    variables,
    walk,
)
from s2sad.ir.subroutines import Summarised
from s2sad.ir.types import Array, Scalar, Shape
from s2sad.rules.registry import Composite, General, find_rule, is_foreign

BINARY: tuple[Any, ...] = tuple(operators.BINARY)
COMPARISONS: tuple[Any, ...] = tuple(operators.COMPARISONS)
# On a numeric value of unknown rank these stay as they are: they write only if it is an array.
IN_PLACE = operators.IN_PLACE
MEASURES = (np.shape, np.size, len)  # these read no element of their array
_ORDERED = (
    *(primitives.push, primitives.pop, primitives.turn, primitives.exceed),
    *(language.throw, language.unbound),
)
_TOTAL = {
    *(operator.add, operator.sub, operator.mul, operator.neg, operator.not_, operator.truth),
    *(np.zeros, np.empty, np.transpose, np.ndarray.copy, abs, min, max, *COMPARISONS, *MEASURES),
    *(np.ravel, np.real, np.imag),
}
_CONVERSIONS = (np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray)
_WRITERS = frozenset((*primitives.WRITES, *IN_PLACE))
_NOT_PLAIN = {*MEASURES, operator.getitem, np.reshape, np.transpose}
_EFFECTFUL = _WRITERS.union(_ORDERED)


def written_by(op: Operation) -> list[Value]:
    """Return the arrays that an operation, or one inside it, may write."""
    if isinstance(op, Call):
        if isinstance(op.function, Summarised):
            return [op.args[k] for k in op.function.written]
        return [op.args[0]] if op.function in _WRITERS else []
    return [
        array for region in op.regions for each in region.operations for array in written_by(each)
    ]


def has_effects(op: Operation) -> bool:
    """Tell whether an operation, or one inside it, writes, prints, draws, throws or uses a tape."""
    if not isinstance(op, Call):
        return any(has_effects(inner) for region in op.regions for inner in region.operations)
    if isinstance(op.function, Summarised):
        return op.function.has_effects
    return op.function in _EFFECTFUL or is_observable(op)


def is_observable(op: Operation) -> bool:
    """Tell whether a call must happen exactly once, as a print or a draw must."""
    if isinstance(op, Call) and isinstance(op.function, Summarised):
        return op.function.is_observable
    rule = find_rule(op.function) if isinstance(op, Call) else None
    return rule is not None and rule.effect


class PlainCalls(dict[object, bool]):
    """Tells, by function, whether a call only reads its operands and returns new values.

    Most calls do, so a walk that asks this first can spare them its other questions.
    """

    def __missing__(self, function: object) -> bool:
        rule, is_special = find_rule(function), function in _EFFECTFUL or function in _NOT_PLAIN
        self[function] = rule is not None and not (is_special or rule.view or rule.effect)
        return self[function]


def may_fail(op: Operation) -> bool:
    """Tell whether the user's program could raise here, or never end. Regions do not count."""
    if op.derived:
        return False
    if not isinstance(op, Call):
        return isinstance(op, Loop) and op.iterable is None
    if op.function is range:
        return len(op.args) == 3 and not (isinstance(op.args[2], Const) and op.args[2].value)
    if op.function is operator.getitem:
        return not isinstance(op.args[0].type, Shape)
    if op.function is np.reshape:
        return not is_const(op.args[1], -1)
    if op.function is np.array and isinstance(op.args[0], Pack) and len(op.operands) == 2:
        return not all(isinstance(item.type, Scalar) for item in op.args[0].items)
    if op.function in _CONVERSIONS:
        return not isinstance(op.args[0].type, Array)
    may_mismatch = len(set(arrays_read(op))) > 1
    return may_mismatch or not (op.function in _TOTAL or isinstance(op.function, np.ufunc))


def arrays_read(op: Operation) -> list[Value]:
    """Return the operands whose elements an operation may read. Regions do not count."""
    arrays = []
    for value in op.operands:
        if type(value) is Pack:
            arrays += [item for item in variables(value.items) if type(item.type) is Array]
        elif type(value.type) is Array and type(value) is Value:
            arrays.append(value)
    return [] if arrays and isinstance(op, Call) and op.function in MEASURES else arrays


def index_parts(index: Value) -> tuple[Value, ...]:
    return index.items if isinstance(index, Pack) and index.kind is tuple else (index,)


def is_basic(index: Value) -> bool:
    """Tell whether an index has only integers, slices, None and `...`."""
    return not any(isinstance(part.type, Array) for part in index_parts(index))


def is_view(op: Operation) -> bool:
    """Tell whether the result is a view of the first argument, whatever that one's layout."""
    if not isinstance(op, Call) or not op.results or type(op.results[0].type) is Scalar:
        return False
    if op.function is operator.getitem:
        return isinstance(op.args[0].type, Array) and is_basic(op.args[1])
    if op.function is np.reshape:  # any shape fits evenly spaced elements
        is_vector = isinstance(op.args[0].type, Array) and op.args[0].type.ndim == 1
        return is_vector and len(arrays_read(op)) == 1
    return op.function is np.transpose and isinstance(op.args[0].type, Array)


def may_return_a_view(op: Call) -> bool:
    """Tell whether a call's result may share memory with an operand. An unknown callee's may."""
    function = op.function
    if function is operator.getitem:
        return is_view(op)
    if function in (primitives.pop, np.copy) or isinstance(function, primitives.Deferred):
        return False
    rule = find_rule(function)
    if function in IN_PLACE or rule is None or rule.view or isinstance(rule, Composite):
        return True
    # A user's rule for one of NumPy's functions takes the place of the rule that would tell.
    return is_foreign(function) and getattr(function, "__module__", None) == "numpy"


def has_loop(function: Function) -> bool:
    return any(isinstance(op, Loop) for op in walk(function.body))


def is_derived_copy(op: Operation) -> bool:
    """Tell whether this is a copy of an array that the compiler has added."""
    return isinstance(op, Call) and op.function is np.ndarray.copy and op.derived


def has_users_rule(function: object) -> bool:
    """Tell whether a function has a rule of the user's, which may read any input of its piece."""
    return isinstance(rule := find_rule(function), General) and rule.is_users
