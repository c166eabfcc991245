"""Elementwise functions of whole arrays of doubles, for one backward pass, at little cost."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from s2sad.interpreter.elementwise import spread_by_slopes
from s2sad.interpreter.fast import flat_tape
from s2sad.interpreter.fast.layout import DOUBLE
from s2sad.interpreter.primitives import LARGE
from s2sad.interpreter.recording import Recording
from s2sad.interpreter.shadow import AdjointSlot, AdjointTable, ArrayRegion
from s2sad.interpreter.trace import DeferredStep

_errors: Any = np._core.umath._extobj_contextvar  # type: ignore[attr-defined,unused-ignore]
with np.errstate(all="ignore"):
    _QUIET = _errors.get()  # setting this takes a tenth of the time of `np.errstate`

Term = tuple[AdjointSlot, Any, Any]  # an operand's slot, and the two factors of its slope


def record_doubles(run: Recording, add_product: Any, code: int, callee: Any, *args: Any) -> Any:
    """Call an elementwise function of real numbers and arrays, of which some are active."""
    seen: list[Any] = []
    for arg in args:
        if type(arg) is not np.ndarray:
            seen.append(arg if type(arg) is int and abs(arg) < 1 << 62 else np.float64(arg))
        elif arg.dtype is DOUBLE and arg.ndim and 0 < arg.size <= LARGE:
            seen.append(arg)
        else:
            return run.call(callee, *args)
    result, slots = callee(*args), [*map(run.slot_of, args)]
    own, terms = run.shadow.add_array(result), []
    token = _errors.set(_QUIET)
    try:
        slopes = flat_tape.rule_of(code).slopes(*seen, result=result)
        for slot, slope in zip(slots, slopes if type(slopes) is tuple else (slopes,)):
            if slot and type(slope) is FunctionType:
                slope = slope()
            if slot and slope is not None:
                first, second = slope if type(slope) is list else (slope, 1)
                terms.append(
                    (slot, _kept(run, first, seen, result), _kept(run, second, seen, result))
                )
    finally:
        _errors.reset(token)
    run.tape.append((_through_doubles, add_product, own, terms))
    run.trace.defer(DeferredStep(callee, args, slots, (own,)))
    return result


def _kept(run: Recording, slope: Any, operands: list[Any], result: Any) -> Any:
    """Return a slope that no write to the user's memory can change."""
    if type(slope) is not np.ndarray:
        return slope
    if slope is result or slope is operands[0] or slope is operands[-1] or slope.base is not None:
        return slope.copy() if slope.size < 256 else run.snapshots.of(slope)
    return slope


def _through_doubles(
    table: AdjointTable, add_product: Callable[..., Any], own: ArrayRegion, terms: list[Term]
) -> None:
    blocks = table.blocks
    if own.allocation not in blocks:
        return
    for source, first, second in terms:
        if isinstance(source, int):
            if (total := add_product(blocks, 0.0, own, first, second)) is not None:
                table.add(source, total)
                continue
        else:
            if source.allocation not in blocks:
                table.view(source)
            if add_product(blocks, source, own, first, second):
                continue
        spread_by_slopes(table, table.view(own), [(source, [first, second], False)])
    del blocks[own.allocation]
