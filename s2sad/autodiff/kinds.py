"""The kinds of call that both modes tell apart, and the steps that they share in applying a rule.

Each mode has a table from a kind to its step. `slopes` has what they share of elementwise rules.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Any, NoReturn, TypeVar

import numpy as np

from s2sad.analysis.effects import IN_PLACE, is_view
from s2sad.autodiff.slopes import has_slopes
from s2sad.ir.nodes import Call, Const, Value
from s2sad.ir.primitives import WRITES, Deferred
from s2sad.ir.printer import describe
from s2sad.ir.types import Array, is_complex
from s2sad.rules.registry import Constant, General, Linear, Rule, find_rule
from s2sad.specialise import Tracer
from s2sad.specialise.numeric import abstract
from s2sad.specialise.records import sequence_items
from s2sad.specialise.values import Abstract, dtype_option

R = TypeVar("R", bound=Rule)


class CallKind(Enum):
    """How the derivative of a call is found."""

    WRITE = auto()
    VIEW = auto()  # whatever the layout of its argument
    READ = auto()  # of one element, or through index arrays
    COPY = auto()
    DEFERRED = auto()
    ELEMENTWISE = auto()
    LINEAR = auto()
    GENERAL = auto()
    CONSTANT = auto()
    UNKNOWN = auto()


_BY_FUNCTION: dict[Any, CallKind] = {
    **dict.fromkeys(WRITES, CallKind.WRITE),
    operator.getitem: CallKind.READ,
    np.ndarray.copy: CallKind.COPY,
}
_BY_RULE: dict[type, CallKind] = {
    Linear: CallKind.LINEAR,
    General: CallKind.GENERAL,
    Constant: CallKind.CONSTANT,
}


def function_of(op: Call) -> Any:
    """Return the function whose rule applies. That of `x += y` is the sum."""
    return IN_PLACE.get(op.function, op.function)


def kind_of(op: Call) -> CallKind:
    function = function_of(op)
    if is_view(op):
        return CallKind.VIEW
    if isinstance(function, Deferred):
        return CallKind.DEFERRED
    if has_slopes(function):
        return CallKind.ELEMENTWISE
    return _BY_FUNCTION.get(function) or _BY_RULE.get(type(find_rule(function)), CallKind.UNKNOWN)


def rule_of(op: Call, cls: type[R]) -> R:
    rule = find_rule(function_of(op))
    assert isinstance(rule, cls)
    return rule


def no_rule(t: Tracer, op: Call, mode: str) -> NoReturn:
    t.give_up(f"{describe(function_of(op))} has no rule for {mode} mode")


def apply_with_options(
    t: Tracer,
    function: Any,
    op: Call,
    *first: Abstract,
    kept: Callable[[Value], Value] = lambda value: value,
) -> Abstract:
    """Trace a function of `first`, and of all that a linear call takes besides its array."""
    rest = [abstract(t, kept(arg)) for arg in op.args[1:]]
    named = {name: abstract(t, kept(arg)) for name, arg in op.keywords.items()}
    return t.apply(function, *first, *rest, **named)


def for_each_result(t: Tracer, op: Call, found: Abstract) -> Sequence[Abstract]:
    """Split a value or a tangent that a rule gives, as the results of its call are split."""
    return (sequence_items(t, found) or []) if op.unpacks else [found]


def call_deferred(t: Tracer, function: Deferred, args: Sequence[Value]) -> list[Value]:
    kinds = [result.type for result in function.expansion.body.results]
    return t.emit_call(function, kinds, args, {}, unpacks=True)


def ranks_differ(derivative: Value, primal: Value) -> bool:
    return len({getattr(value.type, "ndim", -1) for value in (derivative, primal)} - {None}) > 1


def zero_like(t: Tracer, primal: Value) -> Value:
    """Return a derivative of zero, in memory of its own."""
    kind = primal.type
    if not isinstance(kind, Array):
        return Const(0j if is_complex(kind) else 0.0)
    return t.compute(np.zeros, t.apply(np.shape, primal), **dtype_option(kind.dtype))
