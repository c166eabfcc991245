"""Applies a rule as plain Python: the value now, and a step on the tape for its derivative."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from s2sad.interpreter.operands import accumulate, base_view, holds_complex, refuse_dtype
from s2sad.interpreter.python.binding import bind
from s2sad.interpreter.recording import HOLD_CONSTANT, Args, Keywords, Recording, name_of
from s2sad.interpreter.shadow import Adjoints, Home
from s2sad.rules.partials import conjugate, times, wanted_slopes
from s2sad.rules.registry import Elementwise, General, Linear
from s2sad.runtime.lines import on_behalf_of
from s2sad.runtime.memory import MEMORY, same_bits
from s2sad.runtime.structure import Path, is_leaf, leaf_values, leaves, like, rebuild
from s2sad.runtime.trees import gradient_of, seeded_leaves
from s2sad.support.errors import DifferentiationError
from s2sad.support.identity import is_own

_REAL = frozenset({float, np.float64})


def has_derivative(run: Recording, callee: Any, result: Any) -> bool:
    if type(result) in _REAL or is_leaf(result):
        return True
    if np.asarray(result).dtype.kind not in "biu":
        refuse_dtype(run, name_of(callee), np.asarray(result))
    return False


def elementwise(
    run: Recording, rule: Elementwise, args: Args, homes: list[Home | None], result: Any
) -> Any:
    """Make active the result of an elementwise call. `homes` are those of its arguments."""
    if not isinstance(result, np.ndarray) and np.ndarray not in map(type, args):
        result, slot = run.shadow.add_number(result)
        step = _at_present_line(run, _through_numbers) if rule.is_special else _through_numbers
        run.tape.append((step, slot, rule.slopes, result, args, homes))
        return result

    result, home = run.born(result)
    if home is None:
        return result
    seen = [
        value if type(value) is np.ndarray else for_partials(value) for value in (*args, result)
    ]
    with np.errstate(all="ignore"):
        slopes = wanted_slopes(rule.slopes(*seen[:-1], result=seen[-1]), homes)
    terms = [
        (source, _kept(run, slope, seen), holds_complex(arg))
        for source, arg, slope in zip(homes, args, slopes)
        if source and slope is not None
    ]
    run.tape.append((_through_slopes, home, terms))
    return result


def _kept(run: Recording, slope: Any, seen: list[Any]) -> Any:
    """Return a slope that no write to the user's memory can change."""
    if type(slope) is list:
        return [_kept(run, factor, seen) for factor in slope]
    is_users = isinstance(slope, np.ndarray) and (
        slope.base is not None or id(slope) in map(id, seen)
    )
    return run.snapshots.of(slope) if is_users else slope


def for_partials(number: Any) -> Any:
    """Return a value in a plain NumPy class, which gives inf or NaN where Python would raise."""
    cls = type(number)
    if cls is float or (cls is int and number.bit_length() > 62):
        return np.float64(number)
    if cls is np.float64:
        return number
    return np.complex128(number) if cls is complex else base_view(number)


def _through_numbers(
    adjoints: Adjoints, slot: int, partials: Callable[..., Any], result: Any, args: Args, homes: Any
) -> None:
    numbers = adjoints.numbers
    d = numbers.pop(slot, None)
    if d is None:
        return
    slopes = partials(*map(for_partials, args), result=for_partials(result))
    for home, arg, slope in zip(homes, args, slopes if type(slopes) is tuple else (slopes,)):
        if home and type(slope) is FunctionType:
            slope = slope()
        if home and slope is not None:
            term = times(slope, d) if type(slope) is list else slope * d
            if type(term) in _REAL and term == term and type(home) is int:
                numbers[home] = numbers[home] + term if home in numbers else term
            else:
                accumulate(adjoints, home, times(conjugate(slope), d), holds_complex(arg))


def _through_slopes(adjoints: Adjoints, home: Home, terms: list[tuple[Home, Any, bool]]) -> None:
    d = adjoints.release(home)
    if d is None:
        return
    for source, slope, is_complex in terms:
        accumulate(adjoints, source, times(conjugate(slope), d), is_complex)


def linear(run: Recording, rule: Linear, callee: Any, args: Args, keywords: Keywords) -> Any:
    """Apply a linear rule, whose first argument is an array or a list of them."""
    first, *options = args
    result = callee(*args, **keywords)
    if not has_derivative(run, callee, result) or result is first:
        return result
    is_list = isinstance(first, list)
    parts = first if is_list else [first]
    sources = [(run.home(part), holds_complex(part)) for part in parts]
    result, home = run.born(result)
    if home is not None:
        dtype = np.result_type(base_view(result))
        if any(np.asarray(part).dtype != dtype for part in parts if _is_record(part, result)):
            refuse_dtype(run, name_of(callee), np.asarray(result))
        outlines = [outline(base_view(part)) for part in parts]
        saved = [outlines if is_list else outlines[0], *map(run.snapshots.of, options)]
        named = {name: run.snapshots.of(option) for name, option in keywords.items()}
        if is_own(callee):  # a solve may refuse
            rule = replace(rule, transpose=_at_present_line(run, rule.transpose))
        step = through_transpose, home, dtype, rule, saved, named, sources
        run.tape.append(step)
    return result


def _at_present_line(run: Recording, step: Callable[..., Any]) -> Callable[..., Any]:
    return partial(on_behalf_of, run.present_line(), step)


def _is_record(*values: Any) -> bool:
    return any(isinstance(value, MEMORY) and value.dtype.names for value in values)


def outline(value: Any) -> Any:
    """Return what has a value's shape and dtype, but does not keep a large temporary alive."""
    if not isinstance(value, np.ndarray):
        return value
    if value.nbytes > 1024 and value.flags.c_contiguous:
        return np.ndarray(value.shape, value.dtype, bytes(value.itemsize), 0, (0,) * value.ndim)
    return value.view()


def through_transpose(
    adjoints: Adjoints,
    home: Home,
    dtype: np.dtype[Any],
    rule: Linear,
    args: list[Any],
    keywords: Keywords,
    sources: list[tuple[Home | None, bool]],
) -> None:
    d = adjoints.release(home)
    if d is None:
        return
    gradient = rule.transpose(dtype.type(d) if isinstance(home, int) else d, *args, **keywords)
    parts = gradient if isinstance(args[0], list) else [gradient]
    for (source, is_complex), part in zip(sources, parts):
        if source:
            accumulate(adjoints, source, part, is_complex)


def general(run: Recording, rule: General, callee: Any, args: Args, keywords: Keywords) -> Any:
    """Apply a rule with a pullback. It works on copies, so later writes cannot reach it."""
    reverse: Any = rule.reverse
    positional = _positional(reverse, args, keywords)
    inputs = [_located(run, arg) if run.reaches_active(arg) else None for arg in positional]
    require_visible(run, callee, positional, keywords)

    is_users = rule.is_users
    copies: list[tuple[Any, Any]] = []

    def copied(value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        copies.append((value, value.copy("K") if is_users else run.snapshots.of(value)))
        return copies[-1][1]

    def private(arg: Any) -> Any:
        if isinstance(arg, np.ndarray | list | tuple | dict) or run.reaches_active(arg):
            return rebuild(arg, lambda _, leaf: copied(leaf), copied)
        return arg

    outcome = reverse(*map(private, args), **{name: private(v) for name, v in keywords.items()})
    if not (isinstance(outcome, tuple) and len(outcome) == 2 and callable(outcome[1])):
        raise TypeError(f"the rule for {name_of(callee)} must return (value, pullback)")
    if is_users and not all(same_bits(*map(np.asarray, pair)) for pair in copies):
        run.refuse(
            name_of(callee),
            "Its rule writes an argument, and a pullback has no way to describe that.",
            "Give the rule to a function that returns a new array, and assign the result.",
        )

    def own(part: Any) -> Any:
        return part.copy("K") if isinstance(part, np.ndarray) else part

    value = rebuild(outcome[0], lambda _, leaf: run.born(own(leaf))[0], own)
    if is_users:
        run.rule_views.note_call(callee, copies, zip(leaf_values(value), leaf_values(outcome[0])))
    shapes, outputs = _located(run, value)
    fault = _Fault(run, callee) if is_users else None
    pullback = _at_present_line(run, outcome[1])
    run.tape.append((_through_pullback, pullback, shapes, outputs, inputs, fault))
    if is_users or all(type(original) is np.ndarray for original, _ in copies):
        return value
    return relabelled(run, value, callee, args, keywords)


def relabelled(run: Recording, value: Any, callee: Any, args: Args, keywords: Keywords) -> Any:
    """Give a rule's value the subclass of ndarray that only the function itself can tell."""
    labelled = callee(*args, **keywords)
    if not isinstance(labelled, np.ndarray):
        return value
    return like(labelled, run.call(np.asarray, value))


def _located(run: Recording, tree: Any) -> tuple[Any, dict[Path, Home | None]]:
    """Return a tree's outline, and the home of each of its leaves."""
    homes = {path: run.home(leaf) for path, leaf in leaves(tree)}
    return rebuild(tree, lambda _, leaf: outline(leaf)), homes


def _positional(reverse: Any, args: Args, keywords: Keywords) -> list[Any]:
    """Return the value of each positional parameter, for which the pullback gives a gradient."""
    if not hasattr(reverse, "__code__") or hasattr(reverse, "__self__"):
        return list(args)
    count = reverse.__code__.co_argcount
    return [*bind(reverse, args, keywords)[:count], *args[count:]]


def require_visible(run: Recording, callee: Any, positional: list[Any], named: Keywords) -> None:
    """Refuse a call in which something active lies where a pullback cannot give it a gradient."""
    hidden = [callee, *(v for v in named.values() if not any(v is arg for arg in positional))]
    rebuild(positional, lambda _, leaf: None, hidden.append)
    if run.reaches_active(hidden):
        run.refuse(
            name_of(callee),
            "Its rule gives gradients only for positional parameters, but it can reach a value "
            f"that depends on {run.variables} through a keyword, a closure or a global.",
            f"Pass that value as a positional parameter, or {HOLD_CONSTANT}.",
        )


class _Fault:
    """Words the errors of a user's pullback, which runs when the call's frames are gone."""

    def __init__(self, run: Recording, callee: Any) -> None:
        self.heading = str(run.explain(f"the rule for {name_of(callee)} is faulty"))

    def error(self, cause: str) -> DifferentiationError:
        advice = (
            "It must return a tuple: for each positional parameter, a gradient like it or None."
        )
        return DifferentiationError(f"{self.heading}\n{cause}\n{advice}")


def _through_pullback(
    adjoints: Adjoints,
    pullback: Callable[[Any], Any],
    shapes: Any,
    outputs: dict[Any, Home | None],
    inputs: list[Any],
    fault: _Fault | None,
) -> None:
    seeds = {path: home and adjoints.release(home) for path, home in outputs.items()}
    if all(seed is None for seed in seeds.values()):
        return
    gradients = pullback(gradient_of(shapes, lambda path, _: seeds[path]))
    if fault is not None:
        gradients = _counted(gradients, len(inputs), fault)
    for index, (source, gradient) in enumerate(zip(inputs, gradients)):
        if source is None:
            continue
        template, homes = source
        try:
            parts = seeded_leaves(template, gradient, f"gradient {index + 1}")
        except ValueError as mismatch:
            if fault is None:
                raise
            raise fault.error(f"Its pullback's {mismatch}.") from None
        for path, _, part in parts:
            if home := homes.get(path):
                adjoints.add(home, base_view(part))


def _counted(gradients: Any, count: int, fault: _Fault) -> Any:
    if count == 1 and not isinstance(gradients, tuple):
        return (gradients,)
    if not isinstance(gradients, tuple | list):
        raise fault.error(f"Its pullback returned one {type(gradients).__name__}, not {count}.")
    if len(gradients) != count:
        raise fault.error(f"Its pullback returned {len(gradients)} gradients, not {count}.")
    return gradients
