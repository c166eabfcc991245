"""Arrays that are made from sequences in which single and double precision are mixed.

NumPy makes such an array in single precision only if every number is a `float32`. One of Python's
floats among them makes it double. So the run decides the dtype, and the result is a `Choice`.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sad.ir.types import INT
from s2sad.specialise import series
from s2sad.specialise.merging import keeps_precisions_apart
from s2sad.specialise.records import is_series, sequence_items
from s2sad.specialise.values import Abstract, Choice, Record, dtype_of

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer

_SINGLE = np.dtype(np.float32)
_PROMOTABLE = {_SINGLE, np.dtype(float), np.dtype(int)}


def is_mixed(t: Tracer, value: Abstract) -> bool:
    """Tell whether this is a sequence of numbers whose precisions only the run knows."""
    if not keeps_precisions_apart(t):
        return False
    restore = t.checkpoint()
    parts = list(_parts(t, value))
    restore()
    dtypes = {dtype_of(part) for part in parts if not isinstance(part, Choice)}
    return Choice in map(type, parts) and _SINGLE in dtypes and dtypes <= _PROMOTABLE


def as_array(t: Tracer, sequence: Abstract) -> Abstract:
    return t.apply(_promoted, sequence)


def _parts(t: Tracer, value: Abstract) -> Iterator[Abstract]:
    """Yield the choices and the leaves in nested sequences. One item stands for a whole series."""
    items: list[Abstract] | None
    if isinstance(value, Choice):
        yield value
        items = [value.yes, value.no]
    elif isinstance(value, Record) and value.cls is not dict and is_series(t, value):
        items = [series.value_at(t, value, t.new_value(INT))] if series.has_items(t, value) else []
    elif (items := sequence_items(t, value)) is None:
        yield value
    for item in items or ():
        yield from _parts(t, item)


# What follows is traced, not run.


def _promoted(sequence: Any) -> Any:
    array, is_single = _in_double(sequence)
    return np.astype(array, np.float32) if is_single else array


def _in_double(value: Any) -> tuple[Any, bool]:
    """Return a value in double precision, and whether all its numbers were single."""
    if np.isscalar(value):
        return np.float64(value), isinstance(value, np.float32)  # type: ignore[arg-type]
    if isinstance(value, np.ndarray):
        return np.astype(value, float), value.dtype == np.float32
    parts, is_single = [], len(value) > 0
    for item in value:
        part, is_item_single = _in_double(item)
        parts.append(part)
        is_single &= is_item_single
    return np.array(parts), is_single
