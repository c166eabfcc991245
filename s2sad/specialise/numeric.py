"""Tracing calls of functions that have rules, arithmetic among them."""

from __future__ import annotations

import operator
from types import FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sad.analysis.aliases import writes_outside
from s2sad.analysis.effects import COMPARISONS, has_users_rule, is_observable
from s2sad.ir.nodes import (
    Const,
    Pack,
    Region,
    Value,
    is_const,
    variables,
    walk,
)
from s2sad.ir.printer import describe as name_of
from s2sad.ir.types import (
    BOOL,
    PYTHON_NUMBERS,
    TEXT,
    Array,
    Object,
    Scalar,
    Shape,
    Type,
    is_complex,
    is_inexact,
    python_class,
    scalar,
)
from s2sad.rules.common import stand_ins
from s2sad.rules.out import is_widened, with_out_named
from s2sad.rules.registry import (
    Composite,
    Elementwise,
    General,
    Rule,
    find_rule,
    forward_arguments,
    signature_of,
)
from s2sad.runtime import real_power
from s2sad.specialise import precision, series
from s2sad.specialise.inference import Result, infer
from s2sad.specialise.merging import note_precisions
from s2sad.specialise.records import (
    VARIES,
    constant_of,
    is_series,
    new_list,
    require_constant,
    sequence_items,
)
from s2sad.specialise.values import (
    NONE,
    Abstract,
    Closure,
    Items,
    Record,
    Source,
    Tuple,
    describe,
    is_array,
    lift,
)
from s2sad.support.errors import CannotCompile

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Keywords, Tracer

# Arguments of these names decide the rank of a result, or which code a rule runs.
_STRUCTURAL = frozenset(
    {"axis", "axes", "axis1", "axis2", "source", "destination", "keepdims", "ndmin"}
    | {"ord", "upper", "full_matrices"}
)
WHOLE = Const(...)


def operand(t: Tracer, value: Abstract) -> Value:
    """Return the IR operand for an abstract value."""
    if isinstance(value, Value):
        return value
    if isinstance(value, Tuple) and value.cls is slice:
        return Pack(slice, (operand(t, item) for item in value.items))
    if isinstance(value, Tuple) and value.cls is range and constant_of(t, value) is not VARIES:
        return Const(constant_of(t, value))
    if (items := sequence_items(t, value)) is not None:
        return Pack(tuple if isinstance(value, Tuple) else list, (operand(t, v) for v in items))
    t.give_up(f"{describe(value)} is handed to a library")


def abstract(t: Tracer, value: Value) -> Abstract:
    """Undo `operand`."""
    if isinstance(value, Pack):
        items = [abstract(t, item) for item in value.items]
        return new_list(t, items) if value.kind is list else Tuple(tuple(items), value.kind)
    return lift(value.value) if isinstance(value, Const) else value


def as_number(t: Tracer, value: Abstract) -> Value:
    """Convert as a ufunc converts its inputs."""
    if isinstance(value, Value) and isinstance(value.type, Scalar | Array):
        return value
    if isinstance(value, Value | Items) and not isinstance(getattr(value, "type", None), Shape):
        t.give_up(f"arithmetic meets {describe(value)}")
    return t.compute(np.array, value)


def infer_type(t: Tracer, function: Any, args: list[Value], keywords: dict[str, Value]) -> Result:
    try:
        return infer(function, args, keywords, lenient=t.in_adjoint)
    except CannotCompile as error:
        kinds = (value.type for value in variables([*args, *keywords.values()]))
        note_precisions(t, (k for k in kinds if isinstance(k, Scalar) and len(k.classes) > 1))
        t.give_up(error.reason)


def emit_typed(
    t: Tracer, function: Any, result: Result, args: list[Value], keywords: dict[str, Value]
) -> Abstract:
    if result is None:
        t.emit_call(function, [], args, keywords)
        return NONE
    if not isinstance(result, tuple):
        return t.emit_call(function, [result], args, keywords)[0]
    kinds = [kind for kind in result[1] if not isinstance(kind, tuple | None)]
    if len(kinds) < len(result[1]):
        t.give_up(f"{name_of(function)} returns nested sequences")
    parts = t.emit_call(function, kinds, args, keywords, unpacks=True)
    return new_list(t, parts) if result[0] is list else Tuple(tuple(parts), result[0])


def _normalise(
    t: Tracer, rule: Rule, args: list[Abstract], keywords: Keywords
) -> tuple[list[Abstract], Keywords]:
    """Pass required arguments by position and the others by name, with axes made constant."""
    if (signature := signature_of(rule)) is not None:
        try:
            given = signature.bind(*args, **keywords).arguments
        except TypeError as error:
            t.give_up(f"the rule of {name_of(rule.function)} does not fit its arguments ({error})")
        parameters = signature.parameters
        if not any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters.values()):
            by_position = [
                name
                for name, p in parameters.items()
                if name in given
                and p.kind != p.KEYWORD_ONLY
                and (p.default is p.empty or p.kind == p.POSITIONAL_ONLY)
            ]
            pinned = {name: _pinned(t, rule, name, value) for name, value in given.items()}
            return [pinned.pop(name) for name in by_position], pinned
    return args, {name: _pinned(t, rule, name, value) for name, value in keywords.items()}


def _pinned(t: Tracer, rule: Rule, name: str, value: Abstract) -> Abstract:
    is_flag = isinstance(value, Value) and value.type == BOOL
    if name in _STRUCTURAL or (is_flag and not isinstance(rule, Elementwise | Composite)):
        known = require_constant(t, value, f"the argument {name}")
        return lift(tuple(known) if isinstance(known, list) else known)
    return value


def call_by_rule(t: Tracer, function: Any, args: list[Abstract], keywords: Keywords) -> Abstract:
    """Trace a call of a library's function, or of one to which the user has given a rule."""
    if (rule := find_rule(function)) is None:
        t.give_up(f"{name_of(function)} has no rule")
    if isinstance(function, np.ufunc) and len(args) == function.nin + 1 == function.nargs:
        args, keywords = args[:-1], {**keywords, "out": args[-1]}
    elif function is rule.function and not isinstance(function, np.ufunc):
        args, keywords = with_out_named(function, args, keywords)
    signature = signature_of(rule)
    if "out" in keywords and not (signature and "out" in signature.parameters):
        return _call_with_out(t, function, args, dict(keywords))
    rule = rule.for_call(len(args), keywords)
    if isinstance(function, np.ufunc) and function.signature is None and keywords:
        if keywords.keys() != {"dtype"}:
            t.give_up(f"{name_of(function)} is given {', '.join(keywords)}")
        args, keywords = [t.apply(np.asarray, arg, keywords["dtype"]) for arg in args], {}
    if not (isinstance(rule, Composite) or function is np.concatenate or has_users_rule(function)):
        for k, arg in enumerate(args):
            if precision.is_mixed(t, arg):
                given = *args[:k], precision.as_array(t, arg), *args[k + 1 :]
                return t.apply(function, *given, **keywords)
    if function in series.JOINS and args and is_series(t, args[0]):
        if (joined := series.join(t, function, args, keywords)) is not None:
            return joined
    if isinstance(rule, Composite):
        args, keywords = _normalise(t, rule, args, keywords)
        return t.apply(rule.definition, *args, **keywords)
    return _call_on_sequences(t, rule, function, args, keywords)


def _call_on_sequences(
    t: Tracer, rule: Rule, function: Any, args: list[Abstract], keywords: Keywords
) -> Abstract:
    """Trace a call, with arrays in the place of the sequences whose length only the run knows."""
    first = args[0] if args else None
    if isinstance(first, Record) and first.cls is np.matrix and function in (np.array, np.asarray):
        args = [t.apply(getattr, first, Const("A")), *args[1:]]  # one that a definition has made
    if isinstance(first, Record) and is_series(t, first):
        is_alone = len(args) == 1 and not keywords
        if is_alone and function in (np.array, np.asarray, np.stack, np.concatenate):
            return series.as_array(t, first, joined=function is np.concatenate)
        if function not in (np.stack, np.concatenate):
            args = [series.as_array(t, first), *args[1:]]
    args = [*args[:1], *(series.as_data(t, arg) for arg in args[1:])]
    return _emit_ruled(t, rule, function, *_normalise(t, rule, args, keywords))


def _emit_ruled(
    t: Tracer, rule: Rule, function: Any, args: list[Abstract], keywords: Keywords
) -> Abstract:
    """Append the call of a function that has a rule, once the type of its result is found."""
    if isinstance(rule, Elementwise) or function in COMPARISONS:
        args = [as_number(t, arg) for arg in args]
    if isinstance(rule, Elementwise) and rule.complex_definition:
        if any(isinstance(arg, Value) and is_complex(arg.type) for arg in args):
            return t.apply(rule.complex_definition, *args, **keywords)
    if isinstance(rule, General):
        args = [as_number(t, a) if _is_data(t, rule, a) else a for a in args]
    operands = [operand(t, arg) for arg in args]
    named = {name: operand(t, arg) for name, arg in keywords.items()}
    if any(value.type == TEXT for value in variables([*operands, *named.values()])):
        t.give_up(f"{name_of(function)} is given text that was made from numbers")
    if isinstance(rule, General) and rule.is_users:
        result = _type_by_rule(t, rule, args, keywords)
    else:
        result = infer_type(t, rule.probe or function, operands, named)
    if function in (np.asarray, np.asanyarray) and named.keys() <= {"dtype"}:
        if isinstance(result, Array) and result.ndim is not None and result == operands[0].type:
            return operands[0]  # the very array
    is_power = function in (operator.pow, pow) and not any(map(is_array, args))
    if is_power and isinstance(result, Scalar):
        function, result = _python_power(t, operands, result)
    return emit_typed(t, function, result, operands, named)


def _is_data(t: Tracer, rule: General, value: Abstract) -> bool:
    """Tell whether a library would turn this list or tuple into an array."""
    is_sequence = sequence_items(t, value) is not None
    has_variables = is_sequence and any(variables([operand(t, value)]))
    return (
        rule.function is operator.matmul
        and is_sequence
        or (has_variables and rule.function.__module__.startswith("numpy.linalg"))
    )


def _type_by_rule(t: Tracer, rule: General, args: list[Abstract], keywords: Keywords) -> Result:
    """Return the type of the result of a function that has a user's rule.

    A user's function may not be run on samples, so its rule is traced and then taken back. This
    also finds what the rule reads from outside, which must be known before it is needed.
    """
    restore, start = t.checkpoint(), len(t.region.operations)
    if rule in t.rules_in_use:  # the rule calls its own function, whose source has to tell
        value = t.call(_unruled(t, rule.function), args, keywords)
    else:
        t.rules_in_use.append(rule)
        try:
            value = _value_by_rule(t, rule, args, keywords)
        finally:
            t.rules_in_use.pop()
    t.needed_by_rules = True
    parts = sequence_items(t, value)
    kinds = [operand(t, part).type for part in ([value] if parts is None else parts)]
    if any(isinstance(kind, Object) for kind in kinds):
        t.give_up(f"{name_of(rule.function)} returns more than numbers and arrays")
    traced = Region([], t.region.operations[start:])
    if writes_outside(traced):
        t.give_up(f"{name_of(rule.function)} has a rule, and writes an array that it did not make")
    if any(map(is_observable, walk(traced))):  # two like calls of it would be made only once
        t.give_up(f"{name_of(rule.function)} has a rule, and prints or draws")
    restore()
    return kinds[0] if parts is None else (getattr(value, "cls", tuple), tuple(kinds))


def _unruled(t: Tracer, function: Any) -> Closure:
    if not isinstance(function, FunctionType):
        t.give_up(f"the rule of {name_of(function)} calls it, and its type is not known")
    source = Source(function, t.inputs.name(function), function.__name__)
    return Closure(function.__code__, function.__globals__, source)


def _value_by_rule(t: Tracer, rule: General, args: list[Abstract], keywords: Keywords) -> Abstract:
    """Trace all of a rule, in the modes that it has."""
    if rule.forward is not None:
        given, named = forward_arguments(rule, args, keywords)
        given = [a if isinstance(a, Abstract) else t.inputs.fixed(a) for a in given]
        named = {k: a if isinstance(a, Abstract) else t.inputs.fixed(a) for k, a in named.items()}
        tangents = [a if is_inexact(operand(t, a).type) else NONE for a in given]
        outcome = t.apply(rule.forward, *given, *tangents, **named)
    if rule.reverse is not None:
        outcome = t.apply(rule.reverse, *args, **keywords)
    if len(returned := sequence_items(t, outcome) or []) != 2:
        t.give_up(f"the rule of {name_of(rule.function)} does not return a pair")
    if rule.reverse is not None:
        t.call(returned[1], returned[:1], {})
    return returned[0]


def _python_power(t: Tracer, operands: list[Value], result: Scalar) -> tuple[Any, Scalar]:
    """Return the function and the type for a power of two numbers.

    Between Python's numbers, the type of a power depends on their signs.
    """
    base, exponent = operands[:2]
    if not (isinstance(base.type, Scalar) and isinstance(exponent.type, Scalar)):
        return operator.pow, result
    if not all(v.type.classes & set(PYTHON_NUMBERS) for v in (base, exponent)):  # type: ignore[union-attr]
        return operator.pow, result
    if int in result.classes and not (isinstance(exponent, Const) or _is_natural(t, exponent)):
        result = scalar(float, *result.classes)
    is_whole = exponent.type.dtype.kind in "biu" or (
        isinstance(exponent, Const) and exponent.value.imag == 0 and exponent.value.real % 1 == 0
    )
    is_positive = isinstance(base, Const) and base.value.real >= 0 or base in t.naturals
    is_safe = is_whole or is_positive or result.dtype.kind == "c" or t.in_adjoint
    return (operator.pow if is_safe else real_power), result


def _is_natural(t: Tracer, exponent: Value) -> bool:
    """Bet that an exponent is not negative, if it is not now and no loop changes it."""
    from s2sad.specialise import lengths, traps

    if exponent in t.naturals:
        return True
    if not (t.exits.is_allowed and lengths.is_steadily_natural(t, exponent)) or t.in_rule:
        return False
    traps.require(t, t.compute(operator.ge, exponent, Const(0)), "a whole exponent is negative")
    return True


def _call_with_out(t: Tracer, function: Any, args: list[Abstract], keywords: Keywords) -> Abstract:
    out = keywords.pop("out")
    if isinstance(out, Tuple) and len(out.items) == 1:
        out = out.items[0]
    if isinstance(out, Value) and is_const(out, None):
        return t.apply(function, *args, **keywords)
    if not (isinstance(out, Value) and is_array(out)):
        t.give_up("out is not an array")
    if (rule := find_rule(function)) is not None and rule.effect:
        return _draw_into(t, function, args, keywords, out)
    kind, given = out.type, getattr(args[0], "type", None) if args else None
    assert isinstance(kind, Array)
    if isinstance(given, Array) and is_widened(function, given.dtype, kind.dtype):
        args = [t.apply(np.astype, args[0], Const(kind.dtype)), *args[1:]]
    mask = keywords.pop("where", None) if isinstance(function, np.ufunc) else None
    if mask is not None:
        args = _spared(t, function, args, mask)
    value = t.compute(function, *args, **keywords)
    require_cast(t, value, out)
    if mask is not None:
        value = t.compute(np.where, mask, value, out)
    t.apply(operator.setitem, out, WHOLE, value)
    return out


def _draw_into(
    t: Tracer, function: Any, args: list[Abstract], keywords: Keywords, out: Value
) -> Abstract:
    """Trace a draw into an array.

    A generator takes its size from `out`, and fills that in the order of its memory.
    """
    if len(args) == 1 and "size" not in keywords and getattr(out.type, "ndim", None) == 1:
        value = t.compute(function, *args, **keywords, size=t.apply(np.shape, out))
        if value.type == out.type:
            t.apply(operator.setitem, out, WHOLE, value)
            return out
    t.give_up(f"{name_of(function)} is given out")


def _spared(t: Tracer, ufunc: np.ufunc, args: list[Abstract], mask: Abstract) -> list[Abstract]:
    """Replace the elements that a mask leaves out, so that they can neither warn nor raise."""
    numbers = [as_number(t, arg) for arg in args]
    others = map(Const, stand_ins(ufunc, [_kind_for_numpy(number.type) for number in numbers]))
    return [t.compute(np.where, mask, *pair) for pair in zip(numbers, others)] or args


def _kind_for_numpy(kind: Type) -> Any:
    """Return a dtype or, for a weakly typed number, its class."""
    assert isinstance(kind, Scalar | Array)
    is_weak = isinstance(kind, Scalar) and kind.classes.issubset(PYTHON_NUMBERS)
    return python_class(kind.dtype) if is_weak else kind.dtype


def require_cast(t: Tracer, value: Value, target: Value) -> None:
    """Leave it to NumPy to complain about a result that does not fit the array that it goes to."""
    source, kind = value.type, target.type
    assert isinstance(source, Scalar | Array) and isinstance(kind, Array)
    is_larger = kind.ndim is not None and (source.ndim or 0) > kind.ndim
    if is_larger or not np.can_cast(source.dtype, kind.dtype, "same_kind"):
        t.give_up(f"a result of type {source} does not fit an array of type {kind}")
