"""Applies a linear rule to one call, and leaves a step on the tape."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from s2sad.interpreter.handlers import Args, Keywords
from s2sad.interpreter.operands import (
    accumulate,
    base_view,
    has_derivative,
    holds_complex,
    outline,
    refuse_dtype,
)
from s2sad.interpreter.operations import is_zero
from s2sad.interpreter.recording import Recording
from s2sad.interpreter.refusals import name_of
from s2sad.interpreter.shadow import AdjointSlot, AdjointTable
from s2sad.interpreter.steps import forward_form_of
from s2sad.rules.registry import Linear
from s2sad.runtime.memory import MEMORY
from s2sad.support.identity import is_own


def call_linear(run: Recording, rule: Linear, callee: Any, args: Args, keywords: Keywords) -> Any:
    """Apply a linear rule, whose first argument is an array or a list of them."""
    first, *options = args
    result = callee(*args, **keywords)
    if not has_derivative(run, callee, result) or result is first:
        return result
    is_list = isinstance(first, list)
    parts = first if is_list else [first]
    sources = [(run.slot_of(part), holds_complex(part)) for part in parts]
    result, slot = run.track(result)
    if slot is not None:
        dtype = np.result_type(base_view(result))
        if any(np.asarray(part).dtype != dtype for part in parts if _is_record(part, result)):
            refuse_dtype(run, name_of(callee), np.asarray(result))
        outlines = [outline(base_view(part)) for part in parts]
        saved = [outlines if is_list else outlines[0], *map(run.snapshots.of, options)]
        named = {name: run.snapshots.of(option) for name, option in keywords.items()}
        if is_own(callee):  # a solve may refuse
            rule = replace(rule, transpose=run.at_present_line(rule.transpose))
        step = _through_transpose, slot, dtype, rule, saved, named, sources
        run.tape.append(step)
    return result


def part_of_complex(run: Recording, number: complex, name: str) -> Any:
    """Take `.real` or `.imag` for one backward pass, at a fifth of the cost of the rule."""
    source = run.slot_of(number)
    part, slot = run.shadow.add_number(getattr(number, name))
    run.tape.append((_through_part, slot, source, name))
    run.trace.add_flat(getattr(np, name), (number,), (source,), (part,))
    return part


def _through_part(adjoints: AdjointTable, slot: int, source: int, name: str) -> None:
    if (d := adjoints.release(slot)) is not None:
        adjoints.add(source, np.complex128(d, 0) if name == "real" else np.complex128(0, d))


def _is_record(*values: Any) -> bool:
    return any(isinstance(value, MEMORY) and value.dtype.names for value in values)


def _through_transpose(
    adjoints: AdjointTable,
    slot: AdjointSlot,
    dtype: np.dtype[Any],
    rule: Linear,
    args: list[Any],
    keywords: Keywords,
    sources: list[tuple[AdjointSlot | None, bool]],
) -> None:
    d = adjoints.release(slot)
    if d is None:
        return
    gradient = rule.transpose(dtype.type(d) if isinstance(slot, int) else d, *args, **keywords)
    parts = gradient if isinstance(args[0], list) else [gradient]
    for (source, is_complex), part in zip(sources, parts):
        if source:
            accumulate(adjoints, source, part, is_complex)


@forward_form_of(_through_transpose)
def _through_function(
    table: AdjointTable,
    slot: AdjointSlot,
    _: np.dtype[Any],
    rule: Linear,
    args: list[Any],
    keywords: Keywords,
    sources: list[tuple[AdjointSlot | None, bool]],
) -> None:
    found = [source and table.peek(source) for source, _ in sources]
    if not is_zero(found):
        is_list = isinstance(args[0], list)
        parts = [
            np.zeros_like(model) if tangent is None else tangent
            for tangent, model in zip(found, args[0] if is_list else args[:1])
        ]
        table.assign(slot, rule.function(parts if is_list else parts[0], *args[1:], **keywords))
