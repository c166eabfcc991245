"""Products and copies of small arrays of doubles, for one backward pass, at little cost."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from s2sad.interpreter.fast.layout import DOUBLE
from s2sad.interpreter.recording import Recording
from s2sad.interpreter.shadow import AdjointSlot, AdjointTable
from s2sad.interpreter.trace import DeferredStep
from s2sad.rules.registry import find_rule

_SMALL = 1024  # elements, past which the gradient by a constant is worth leaving out


def _is_small(array: Any) -> bool:
    return array.dtype is DOUBLE and 0 < array.ndim <= 2 and 0 < array.size <= _SMALL


def record_product(run: Recording, callee: Any, a: Any, b: Any) -> Any:
    """Multiply vectors or matrices by the rule of `@`, with none of the handling of trees."""
    if not (_is_small(a) and _is_small(b) and a.shape[-1] == len(b)):
        return run.call(callee, a, b)
    slots = run.slot_of(a), run.slot_of(b)
    rule: Any = find_rule(operator.matmul)
    result, pullback = rule.reverse(*(kept := (a.copy("K"), b.copy("K"))))
    if type(result) is np.ndarray:
        own: AdjointSlot = run.shadow.add_array(result)
    else:
        result, own = run.shadow.add_number(result)
    run.tape.append((_through_product, own, pullback, slots))
    run.trace.defer(DeferredStep(operator.matmul, kept, slots, (own,)))
    return result


def _through_product(
    table: AdjointTable, own: AdjointSlot, pullback: Callable[[Any], Any], slots: Any
) -> None:
    if (d := table.release(own)) is not None:
        for slot, gradient in zip(slots, pullback(np.float64(d) if type(own) is int else d)):
            if slot:
                table.add(slot, gradient)


def record_copy(run: Recording, callee: Any, array: Any) -> Any:
    if not _is_small(array):
        return run.call(callee, array)
    source, own = run.slot_of(array), run.shadow.add_array(result := callee(array))
    run.tape.append((_through_copy, own, source))
    run.trace.defer(DeferredStep(callee, (array,), (source,), (own,)))
    return result


def _through_copy(table: AdjointTable, own: AdjointSlot, source: AdjointSlot) -> None:
    if (d := table.release(own)) is not None:
        table.add(source, d)


RECORDERS = record_product, record_copy  # by the codes of their cases
