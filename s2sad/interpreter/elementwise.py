"""Applies an elementwise rule to one call, and leaves a step on the tape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from s2sad.interpreter.handlers import Args
from s2sad.interpreter.operands import accumulate, base_view, holds_complex, same_number
from s2sad.interpreter.operations import (
    TAPE_ORDERS,
    Parts,
    RecordedOperation,
    active_copy,
    snapshot,
    through,
    total,
)
from s2sad.interpreter.recording import Recording
from s2sad.interpreter.shadow import AdjointSlot, AdjointTable
from s2sad.interpreter.sweeps import derivative_along
from s2sad.rules.partials import conjugate, times, wanted_slopes
from s2sad.rules.registry import Elementwise
from s2sad.runtime.lines import on_behalf_of
from s2sad.runtime.structure import leaves

_REAL = frozenset({float, np.float64})


def record_elementwise(
    run: Recording, rule: Elementwise, args: Args, slots: list[AdjointSlot | None], result: Any
) -> Any:
    """Return the result of an elementwise call, made active. `slots` are those of its arguments.

    For one backward pass, which is the usual case, only the slopes are kept; or for numbers, what
    gives them later. Any other sweep needs the arguments.
    """
    if not (run.is_replayable or isinstance(result, np.ndarray) or np.ndarray in map(type, args)):
        result, own = run.shadow.add_number(result)
        step = run.at_present_line(_through_numbers) if rule.is_special else _through_numbers
        run.tape.append((step, own, rule.slopes, result, args, slots))
        return result
    result, slot = run.track(result)
    if slot is None:
        return result
    if run.is_replayable:
        operation = _ElementwiseCall(run, rule, args, result)
        operation.outputs = [slot]
        run.tape.append((through, operation))
        if run.order > TAPE_ORDERS:
            operation.keep_active(run, (*args, result))
        return result
    seen = [
        value if type(value) is np.ndarray else for_partials(value) for value in (*args, result)
    ]
    with np.errstate(all="ignore"):
        slopes = wanted_slopes(rule.slopes(*seen[:-1], result=seen[-1]), slots)
    terms = [
        (source, _kept(run, slope, seen), holds_complex(arg))
        for source, arg, slope in zip(slots, args, slopes)
        if source and slope is not None
    ]
    run.tape.append((_through_kept, slot, terms))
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
    adjoints: AdjointTable,
    own: int,
    partials: Callable[..., Any],
    result: Any,
    args: Args,
    slots: Any,
) -> None:
    d = adjoints.numbers.pop(own, None)
    if d is None:
        return
    slopes = partials(*map(for_partials, args), result=for_partials(result))
    for slot, arg, slope in zip(slots, args, slopes if type(slopes) is tuple else (slopes,)):
        if slot and type(slope) is FunctionType:
            slope = slope()
        if slot and slope is not None:
            term = times(slope, d) if type(slope) is list else slope * d
            if type(term) in _REAL and term == term and type(slot) is int:
                adjoints.add(slot, term)
            else:
                accumulate(adjoints, slot, times(conjugate(slope), d), holds_complex(arg))


def _through_kept(
    adjoints: AdjointTable, slot: AdjointSlot, terms: list[tuple[AdjointSlot, Any, bool]]
) -> None:
    if (d := adjoints.release(slot)) is not None:
        spread_by_slopes(adjoints, d, terms)


def spread_by_slopes(
    adjoints: AdjointTable, d: Any, terms: list[tuple[AdjointSlot, Any, bool]]
) -> None:
    for source, slope, is_complex in terms:
        accumulate(adjoints, source, times(conjugate(slope), d), is_complex)


def _times(slope: Any, part: Any) -> Any:
    return None if slope is None or part is None else times(slope, part)


def _whole_slopes(partials: Any, varied: Sequence[bool], *point: Any) -> Parts:
    """Return the slopes at some arguments and their result, with any factors multiplied out."""
    slopes = wanted_slopes(partials(*point[:-1], result=point[-1]), varied)
    return [times(*slope) if type(slope) is list else slope for slope in slopes]


class _ElementwiseCall(RecordedOperation):
    """An elementwise call that keeps its arguments, for any sweep."""

    def __init__(self, run: Recording, rule: Elementwise, args: Args, result: Any) -> None:
        super().__init__(run, args)
        self._partials = rule.slopes
        self._line = run.refusals.present_line() if rule.is_special else None
        self._point = tuple([for_partials(snapshot(run, value)) for value in (*args, result)])

    def keep_active(self, run: Recording, point: Args) -> None:
        """Keep the arguments and the result active, so that a sweep can be differentiated."""
        copies = [active_copy(run, value) for value in point]
        self._point = tuple([same_number(run, for_partials(value), value) for value in copies])

    def _slopes(self) -> Parts:
        partials = self._partials(*self._point[:-1], result=self._point[-1])
        return on_behalf_of(self._line, wanted_slopes, partials, self.inputs)

    def _slope_changes(self, tangents: Parts) -> Parts:
        if all(slope is None or type(slope) is int for slope in self._slopes()):
            return ()

        def slopes(run: Recording, *point: Any) -> Any:
            return run.call(_whole_slopes, self._partials, list(map(bool, self.inputs)), *point)

        (change,) = self.jvp(tangents)
        moves = [*tangents, change]
        floats = [moves[path[0][1]] for path, _ in leaves(self._point)]
        changes: Parts = derivative_along(None, slopes, self._point, floats, self._line)[1]
        return changes

    def _along(self, slopes: Parts, tangents: Parts) -> Parts:
        return [total(map(_times, slopes, tangents))]

    def _back(self, slopes: Parts, seed: Any) -> Parts:
        return [_times(conjugate(slope), seed) for slope in slopes]

    def jvp(self, tangents: Parts) -> Parts:
        return self._along(self._slopes(), tangents)

    def vjp(self, seeds: Parts) -> Parts:
        return self._back(self._slopes(), *seeds)

    def jvp_of_vjp(self, tangents: Parts, seeds: Parts) -> Parts:
        return self._back(self._slope_changes(tangents), *seeds)

    def jvp_of_jvp(self, tangents: Parts, others: Parts) -> Parts:
        return self._along(self._slope_changes(tangents), others)
