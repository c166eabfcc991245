"""Calls to functions that have a rule: their operands, their `out`, and which rule serves."""

from __future__ import annotations

from collections import Counter
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType
from typing import Any

import numpy as np

from s2sad.interpreter.constant_calls import call_constant, call_constant_with_traits, only_looks
from s2sad.interpreter.elementwise import record_elementwise
from s2sad.interpreter.general import call_general_rule
from s2sad.interpreter.handlers import Args, Keywords, handles, handles_instances
from s2sad.interpreter.linear import call_linear
from s2sad.interpreter.object_arrays import (
    acts_on_objects,
    call_on_objects,
    involves_objects,
    python_function_of,
)
from s2sad.interpreter.operands import has_derivative, holds_complex, operand, refuse_dtype
from s2sad.interpreter.pieces import offer, offer_within_allowance
from s2sad.interpreter.python.binding import bind, parameter_names
from s2sad.interpreter.python.lookup import NUMERIC, PLAIN, call_method, written_method
from s2sad.interpreter.python.numpy_source import source_behind
from s2sad.interpreter.python.overrides import DISPATCHER, overridden, ufunc_of
from s2sad.interpreter.python.proxies import is_inert
from s2sad.interpreter.recording import Recording
from s2sad.interpreter.refusals import name_of
from s2sad.interpreter.ufunc_options import (
    deliver,
    ufunc_with_options,
    widened,
    with_options_named,
    without_defaults,
)
from s2sad.interpreter.wrapped_calls import call_on_wrappers
from s2sad.ir.types import NUMBERS
from s2sad.rules import common
from s2sad.rules.comparisons import TESTS
from s2sad.rules.definitions import definition_of
from s2sad.rules.numpy.masked import is_folded, reduce_where
from s2sad.rules.registry import (
    Composite,
    Constant,
    Elementwise,
    General,
    Linear,
    Rule,
    find_rule,
    receiver_of,
)
from s2sad.runtime.structure import leaf_values
from s2sad.support.errors import CannotCompile, DifferentiationError

LARGE = 50_000  # elements, from which it pays to compile away the gradients that nobody needs
_HOT = 32  # calls of a library's function, after which it is worth compiling
_SHORT = 16  # items of a list, for each length of which there would be a piece
_LIBRARY_FUNCTIONS = DISPATCHER, np.ufunc, BuiltinFunctionType, MethodDescriptorType
_NOT_HOT = CannotCompile("it is not called often")
_calls = Counter[tuple[Any, ...]]()
_chosen: dict[tuple[Any, ...], tuple[Rule, Rule | None]] = {}


@handles_instances(np.ufunc)
def call_by_rule(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    """Call compiled code, which needs a rule if it can reach anything active."""
    if rule := find_rule(callee):
        return call_rule(run, rule, callee, args, keywords)
    if (ufunc := ufunc_of(callee)) and run.reaches_active(args, keywords):
        args, keywords = with_options_named(callee, args, keywords)
        if keywords.get("out") is ...:
            return _never_scalar(run, callee, args, keywords)
        outcome = overridden(run, callee, args, keywords)
        if outcome is NotImplemented and python_function_of(ufunc):
            outcome = call_on_objects(run, callee, args, keywords)
        if outcome is not NotImplemented:
            return outcome
    public = vars(np).get(getattr(callee, "__name__", ""))
    if getattr(public, "_implementation", None) is callee and find_rule(public):
        return past_overrides(run, public, args, keywords)
    return run.opaque(callee, args, keywords)


def call_rule(run: Recording, rule: Rule, callee: Any, args: Args, keywords: Keywords) -> Any:
    if run.has_passes and not isinstance(rule, Constant) and run.reaches_active(args, keywords):
        if not isinstance(outcome := offer(run, callee, args, keywords), CannotCompile):
            return outcome
        if not isinstance(rule, Composite):
            run.refusals.warn_once(f"the passes do not see this call of {name_of(callee)}", outcome)
    if type(rule) is Elementwise and not keywords and _is_everyday(rule, args):
        return _elementwise(run, rule, callee, args)
    if (test := TESTS.get(rule.function)) is None or keywords.get("out") is not None:
        return _call_rule(run, rule, callee, args, keywords)
    result = _call_rule(run, rule, callee, args, keywords)
    run.ties.compared(test, args, result)
    return result


@handles_instances(DISPATCHER)
def _numpy_function(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    if rule := find_rule(callee):
        return call_rule(run, rule, callee, args, keywords)
    if not run.reaches_active(args, keywords):
        return run.plain(callee, args, keywords)
    outcome = overridden(run, callee, args, keywords)
    return past_overrides(run, callee, args, keywords) if outcome is NotImplemented else outcome


def past_overrides(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    """Call a NumPy function, as `ndarray.__array_function__` does, without asking its arguments."""
    if rule := find_rule(callee):
        return _call_rule(run, rule, callee, args, keywords, asks=False)
    if source := source_behind(callee):
        return run.call(source, *args, **keywords)
    return run.opaque(getattr(callee, "_implementation", callee), args, keywords)


def _call_rule(
    run: Recording, rule: Rule, callee: Any, args: Args, keywords: Keywords, asks: bool = True
) -> Any:
    """Bring a call into the form that its rule takes, and apply that.

    If it `asks`, an argument may first take the call over by one of NumPy's protocols.
    """
    is_users = isinstance(rule, General) and rule.is_users
    if callee is rule.function or ufunc_of(callee):
        args, keywords = with_options_named(callee, args, keywords)
    if keywords and keywords.get("out") is ... and ufunc_of(callee):
        return _never_scalar(run, callee, args, keywords)
    is_plain = not keywords and PLAIN.issuperset(map(type, args))
    if isinstance(rule, Constant) and not (rule.fixed or "out" in keywords):
        if is_plain or not only_looks(rule) or is_inert((args, keywords)):
            return call_constant(run, rule, callee, args, keywords)
    if not (_any_active(run, args) if is_plain else run.reaches_active(args, keywords)):
        bare = callee if asks else getattr(callee, "_implementation", callee)
        if isinstance(rule, Constant) and not rule.fixed:
            return call_constant(run, rule, bare, args, keywords)
        return run.plain(bare, args, keywords)
    if not (is_plain or is_users):
        outcome = overridden(run, callee, args, keywords) if asks else NotImplemented
        if outcome is NotImplemented:
            outcome = call_on_wrappers(run, rule, callee, args, keywords)
        if outcome is not NotImplemented:
            return outcome
    if isinstance(rule, Constant):
        return call_constant_with_traits(run, rule, callee, args, keywords)
    if not is_users and involves_objects(callee, args, keywords):
        if (outcome := call_on_objects(run, callee, args, keywords)) is not NotImplemented:
            return outcome
    if not (is_plain or is_users):
        if isinstance(callee, np.ufunc) and keywords and not callee.signature:
            return ufunc_with_options(run, callee, args, keywords)
        if "out" in keywords:
            options = {name: value for name, value in keywords.items() if name != "out"}
            args = widened(run, callee, args, keywords["out"])
            return deliver(run, call_rule(run, rule, callee, args, options), keywords["out"])
        if "where" in keywords and is_folded(callee):
            return run.call(reduce_where, callee.__self__, *args, **keywords)
    chosen = _choose(rule, args, keywords)
    if chosen is None:
        if len(needed := without_defaults(callee, keywords)) < len(keywords):
            return call_rule(run, rule, callee, args, needed)
        return run.opaque(callee, args, keywords, "its rule does not take these arguments")
    if isinstance(chosen, General) and is_users:
        return _call_general(run, chosen, callee, args, keywords)
    if isinstance(chosen, Linear | Elementwise) and keywords:
        args, keywords = _by_position(chosen, args, keywords)
    if not is_plain:
        given = args
        args, keywords = _coerced(run, chosen, callee, args, keywords)
        if any(map(_became_objects, args, given)):  # as `__array__` or a list may give
            return call_rule(run, rule, callee, args, keywords)
        if isinstance(chosen, Elementwise | Linear):
            if not all(isinstance(arg, NUMERIC) for arg in args) and acts_on_objects(callee, args):
                return call_on_objects(run, callee, args, keywords)
            for arg in args[: 1 if isinstance(chosen, Linear) else None]:
                _require_numbers(run, callee, arg)
    return _apply(run, chosen, callee, args, keywords)


def _never_scalar(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    """Call a ufunc with `out=...`, which asks for an array without axes in place of a scalar."""
    result = run.call(callee, *args, **{k: v for k, v in keywords.items() if k != "out"})
    ufunc = ufunc_of(callee)
    assert ufunc is not None
    is_of_objects = python_function_of(ufunc) or involves_objects(callee, args, keywords)

    def as_array(part: Any) -> Any:
        if is_of_objects and not isinstance(part, np.ndarray):
            return np.fromiter([part], object).reshape(())
        return run.call(np.asarray, part) if np.isscalar(part) else part

    return tuple(map(as_array, result)) if ufunc.nout > 1 else as_array(result)


def _became_objects(converted: Any, given: Any) -> bool:
    if type(converted) is list and type(given) in (list, tuple):
        return any(map(_became_objects, converted, given))
    if converted is given or not isinstance(converted, np.ndarray):
        return False
    return bool(converted.dtype == object)


def _is_everyday(rule: Elementwise, args: Args) -> bool:
    """Tell whether the rule applies as it stands: to just its operands, all plain and small."""
    for arg in args:
        if type(arg) not in NUMBERS and (
            type(arg) is not np.ndarray or arg.size > LARGE or arg.dtype.kind not in "fcbiu"
        ):
            return False
    return len(args) == rule.partials.__code__.co_argcount


def _any_active(run: Recording, args: Args) -> bool:
    return any(map(run.slot_of, args)) or any(
        type(arg) is np.ndarray and arg.dtype.hasobject and run.reaches_active(arg) for arg in args
    )


def _apply(run: Recording, rule: Rule, callee: Any, args: Args, keywords: Keywords) -> Any:
    """Run a call as a piece if that pays, or else record it by the kind of its rule."""
    if isinstance(rule, Composite):
        if rule.view and _can_try(args) and run.slot_of(view := callee(*args, **keywords)):
            return view
        if args and callable(args[0]) and definition_of(callee):  # a solver, and its function
            if not isinstance(outcome := offer(run, callee, args, keywords), CannotCompile):
                return outcome
    if run.fast and not (rule.view or rule.effect or isinstance(rule, Elementwise)):
        if not isinstance(outcome := _offer_if_hot(run, callee, args, keywords), CannotCompile):
            return outcome
    if isinstance(rule, Composite):
        return run.call(rule.definition, *args, **keywords)
    for arg in args:
        if isinstance(arg, np.ndarray) and arg.dtype.hasobject:
            refuse_dtype(run, name_of(callee), arg)
    if isinstance(rule, Linear):
        if len(args) + len(keywords) > 1 and run.reaches_active(args[1:], keywords):
            return run.opaque(callee, args, keywords, "its rule covers only its first argument")
        result = call_linear(run, rule, callee, args, keywords)
        if result is not args[0]:
            run.trace.add(partial(callee, **keywords) if keywords else callee, args, [result])
        return result
    is_large = any(np.size(arg) > LARGE for arg in args if type(arg) is np.ndarray)
    if is_large and not all(map(run.slot_of, args)):
        if not isinstance(outcome := offer(run, callee, args, keywords), CannotCompile):
            return outcome
    if isinstance(rule, Elementwise):
        return _elementwise(run, rule, callee, args)
    assert isinstance(rule, General)
    return _call_general(run, rule, callee, args, keywords)


def _offer_if_hot(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    """Run a call of a library's function as a piece, once it has been made often enough."""
    if type(callee) not in _LIBRARY_FUNCTIONS or not _is_plain((*args, *keywords.values())):
        return _NOT_HOT
    _calls[key := (callee, *map(type, args), *keywords)] += 1
    return offer_within_allowance(run, callee, args, keywords) if _calls[key] >= _HOT else _NOT_HOT


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple):
        return len(value) <= _SHORT and all(map(_is_plain, value))
    return type(value) in PLAIN or value is None or type(value) is str


def _can_try(args: Args) -> bool:
    """Tell whether a library's function can be called as it stands, with none of it unseen."""
    return all(map(is_inert, args))


def _elementwise(run: Recording, rule: Elementwise, callee: Any, args: Args) -> Any:
    slots = list(map(run.slot_of, args))
    if not any(slots):
        return callee(*args)
    if rule.complex_definition and any(map(holds_complex, args)):
        return run.call(rule.complex_definition, *args)
    result = callee(*args)
    if not has_derivative(run, callee, result):
        return result
    result = record_elementwise(run, rule, args, slots, result)
    run.trace.add_flat(callee, args, slots, (result,))
    return result


def _call_general(
    run: Recording, rule: General, callee: Any, args: Args, keywords: Keywords
) -> Any:
    result = call_general_rule(run, rule, callee, args, keywords)
    library = str(getattr(callee, "__module__", None)).partition(".")[0]
    if library in ("numpy", "_operator") and not (rule.is_users or run.reaches_active(keywords)):
        run.trace.add(partial(callee, **keywords), args, leaf_values(result))
    else:  # it is not to be made again, since it may be slow or call the user's code
        run.trace.add_given(leaf_values([args, keywords]), leaf_values(result))
    return result


def _receiver(rule: Rule) -> tuple[Any, int]:
    receiver = receiver_of(rule)
    assert receiver is not None  # a constant, or a rule for forward mode alone, does not get here
    return receiver


def _choose(rule: Rule, args: Args, keywords: Keywords) -> Rule | None:
    """Return the rule that takes these arguments, if there is one."""
    if isinstance(rule, General) and rule.reverse is None:
        return rule
    key = (id(rule), len(args), *keywords)
    if key not in _chosen:
        chosen: Rule | None = rule.for_call(len(args), keywords)
        assert chosen is not None
        function, skipped = _receiver(chosen)
        result = {"result": None} if isinstance(chosen, Elementwise) else {}
        try:
            if isinstance(function, FunctionType):
                bind(function, (None,) * skipped + args, {**keywords, **result})
        except TypeError:
            function = None
        _chosen[key] = rule, chosen if function else None  # `rule` keeps its identity valid
    return _chosen[key][1]


def _by_position(rule: Rule, args: Args, keywords: Keywords) -> tuple[Args, Keywords]:
    """Move to `args` the operands that were given by name."""
    function, skipped = _receiver(rule)
    names = parameter_names(function.__code__)[skipped : function.__code__.co_argcount]
    rest = dict(keywords)
    for name in names[len(args) : 1 if isinstance(rule, Linear) else None]:
        if name not in rest:
            break
        args += (rest.pop(name),)
    return args, rest


def _coerced(
    run: Recording, rule: Rule, callee: Any, args: Args, keywords: Keywords
) -> tuple[Args, Keywords]:
    """Make arrays of the operands. A composite does so itself, but for those of other classes."""
    function, skipped = _receiver(rule)
    names = parameter_names(function.__code__)[skipped:]
    count = function.__code__.co_argcount - skipped
    is_scalar_function = getattr(callee, "__module__", "") in ("math", "cmath", "builtins")
    is_complex = callee is complex or getattr(callee, "__module__", "") == "cmath"

    def coerce(name: str, value: Any, is_first: bool) -> Any:
        kind = function.__annotations__.get(name)
        if is_scalar_function and (method := written_method(value, "__float__")):
            if not (is_complex and isinstance(value, np.ndarray)):  # which has `__complex__`
                return call_method(run, method, value)
        if isinstance(rule, Composite):
            is_foreign = written_method(value, "__array__") or isinstance(value, np.flatiter)
            is_wanted = is_foreign and not is_scalar_function and kind != "Instance"
        elif kind == "Arrays" and not isinstance(value, np.ndarray):
            return [operand(run, item) for item in run.call(list, value)]
        else:
            is_wanted = isinstance(rule, Elementwise) or kind == "Array" or is_first
        return operand(run, value) if is_wanted else value

    variadic = names[count + function.__code__.co_kwonlyargcount :][:1]
    by_position = [*names[:count], *variadic * len(args)]
    is_linear = isinstance(rule, Linear)
    return (
        tuple(coerce(by_position[k], arg, is_linear and k == 0) for k, arg in enumerate(args)),
        {name: coerce(name, value, False) for name, value in keywords.items()},
    )


def _require_numbers(run: Recording, callee: Any, value: Any) -> None:
    for part in value if type(value) is list else [value]:
        if not isinstance(part, NUMERIC) and run.reaches_active(part):
            run.refusals.refuse(
                f"{name_of(callee)} of a {type(part).__name__}",
                f"That object depends on {run.variables}, and is neither a number nor an array.",
                "Convert it to an array first, or give its class an __array__ method.",
            )


@handles(common.refuse, common.unsupported)
def _refusal_of_a_rule(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    """Give the refusal all the calls that led to it, which only the interpreter knows."""
    try:
        callee(*args, **keywords)
    except DifferentiationError as error:
        summary, *lines = (line for line in str(error).splitlines() if not line.startswith(" "))
        raise run.refusals.remember(run.refusals.error(summary, *lines)) from None


@handles(common.derivative_order)
def _order(run: Recording, callee: Any, args: Args, keywords: Keywords) -> int:
    return run.order
