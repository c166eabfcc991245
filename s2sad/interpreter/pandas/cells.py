"""The numbers in pandas' objects: which of them vary, and how those of a result get derivatives.

A table keeps its floats in NumPy's arrays, so the shadow table finds them, and a view of a column
needs nothing more. Any other result is made by pandas, and then *linked* to a *twin*: the same
numbers, computed in sight of the interpreter.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, timedelta
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray
from pandas.core.groupby.groupby import BaseGroupBy
from pandas.core.indexing import NDFrameIndexerBase
from pandas.core.window.rolling import BaseWindow

from s2sad.interpreter.arrays import write_back
from s2sad.interpreter.operands import accumulate, holds_complex, operand, same_number
from s2sad.interpreter.recording import Recording
from s2sad.interpreter.shadow import AdjointSlot, AdjointTable, ArrayRegion
from s2sad.interpreter.steps import forward_form_of
from s2sad.runtime.labelled import blocks, is_table, storage
from s2sad.runtime.memory import overlap, owner, same_bits
from s2sad.runtime.structure import is_leaf

# Each of these only refers to a table, its `obj`, until one of its methods is called.
Indexer: Any = NDFrameIndexerBase
LAZY: Any = BaseGroupBy, BaseWindow, Indexer
TABLES: Any = pd.Series, pd.DataFrame
HOLDERS: Any = *TABLES, pd.Index, ExtensionArray
FLOATS = float, complex, np.inexact
_NUMBERS = int, np.integer, np.bool_, *FLOATS
_NO_NUMBERS = str, date, timedelta, pd.Period, type(None), type(pd.NA), type(pd.NaT)
DECAYS = "com", "span", "halflife", "alpha"
_INERT = frozenset({type(None), bool, int, str, slice, type, type(...), np.ufunc, np.int64})
_LONG = 256  # items of an object array, from which it is searched only once in a call


class Mismatch(BaseException):
    """A twin is not what pandas computed, so it cannot stand for it. pandas must not catch this."""


class _Knowledge:
    """What one differentiated call has learnt about the arrays of its tables."""

    def __init__(self) -> None:
        # For an active array, its elements that are constants all the same; NaN for the others.
        self.fixed = AdjointTable(weakref.WeakKeyDictionary())
        self.lent = weakref.WeakValueDictionary[int, Any]()  # the arrays that the user may write
        self.watched: list[Any] = []  # the arrays that must not be written now
        self.grouped = weakref.WeakKeyDictionary[Any, dict[Any, Any]]()  # their columns, as cached


_known = weakref.WeakKeyDictionary[Recording, _Knowledge]()


def _knowledge(run: Recording) -> _Knowledge:
    return _known.get(run) or _known.setdefault(run, _Knowledge())


# Finding


def parts(value: Any) -> Iterator[Any]:
    """Yield the arrays that a value holds, outside its labels, and whatever else is in it."""
    cls = type(value)
    if cls in (tuple, list, dict):
        for item in value.values() if cls is dict else value:
            if type(item) not in _INERT:
                yield from parts(item)
    elif isinstance(value, pd.Series | pd.DataFrame):
        for block in blocks(value) if is_table(value) else ():
            yield from parts(block.values)
        if attrs := vars(value).get("_attrs"):
            yield from parts(attrs)
    elif isinstance(value, LAZY):
        yield from parts(value.obj if isinstance(value, Indexer) else vars(value).get("obj"))
        if isinstance(value, BaseWindow):
            yield from parts([vars(value).get(name) for name in DECAYS])
    elif isinstance(value, ExtensionArray):
        if (array := storage(value)) is not None:
            yield array
    elif isinstance(value, pd.Index):
        if value.dtype.kind in "fc":
            yield from parts(value._values)
    elif cls not in _INERT:
        yield value


def is_active(run: Recording, value: Any) -> bool:
    """Tell whether a value holds an active one, without searching labels and pandas' records."""
    for part in parts(value):
        if type(part) is not np.ndarray:
            if run.reaches_active(part):
                return True
        elif run.slot_of(part) or (may_hold_floats(run, part) and run.reaches_active(part)):
            return True
    return False


def may_hold_floats(run: Recording, array: Any) -> bool:
    """Tell whether an array holds objects or records, unless it is known to be a column of text."""
    if not array.dtype.hasobject:
        return False
    if array.size < _LONG:
        return array.dtype != object or not _is_text(array)
    text, whole = run.arrays_of_text, owner(array)
    if id(whole) in text:
        return False
    is_text = whole.dtype == object and _is_text(whole)
    if is_text:
        text[id(whole)] = whole
    return not is_text


def _is_text(array: Any) -> bool:
    return bool(pd.api.types.infer_dtype(array.ravel("K"), skipna=True) == "string")


def forget_text(run: Recording, array: Any) -> None:
    run.arrays_of_text.pop(id(owner(array)), None)


def note_lent(run: Recording, array: Any) -> None:
    """Forget which elements of a table's array are constants, since the user may now write it."""
    known, region = _knowledge(run), run.shadow.region_of(array)
    known.lent[id(owner(array))] = owner(array)
    if region is not None:
        known.fixed.free(region.allocation)


def column(table: Any, position: int) -> Any:
    """Return the array of a column, which is a view. A Series has one column."""
    return table._values if table.ndim == 1 else table._get_column_array(position)


def columns(table: Any) -> list[Any]:
    return [column(table, k) for k in range(1 if table.ndim == 1 else table.shape[1])]


def arrays(value: Any) -> list[Any]:
    """Return the arrays, NumPy's or pandas', in which a table or an index keeps its values."""
    if is_table(value):
        return [block.values for block in blocks(value)]
    return [getattr(value, "_values", value)] if isinstance(value, (*HOLDERS, np.ndarray)) else []


def varies(run: Recording, value: Any) -> bool:
    """Tell whether a value is active, other than by a constant column's sharing a block."""
    for part in parts(value):
        if type(part) is not np.ndarray or not run.slot_of(part):
            if is_active(run, part):
                return True
        elif (fixed := fixed_in(run, part)) is False or not fixed.all():
            return True
    return False


def fixed_in(run: Recording, array: Any) -> Any:
    """Return a mask of the elements of an active array that are known to be constant, or False."""
    region = run.shadow.region_of(array)
    known = region and _knowledge(run).fixed.peek(region)
    return False if known is None else (known == array) | np.isnan(array)


@contextmanager
def left_unwritten(run: Recording, value: Any) -> Iterator[None]:
    """Enclose code that works on a copy of a value, and so must not write to that."""
    watched, own = _knowledge(run).watched, [x for x in parts(value) if type(x) is np.ndarray]
    own = [array for array in own if is_leaf(array)]
    contents = [array.copy() for array in own]
    watched += own
    try:
        yield
    finally:
        del watched[len(watched) - len(own) :]
    if not all(map(same_bits, own, contents)):
        raise Mismatch


def check_cache(run: Recording, grouped: Any) -> None:
    """Raise `Mismatch` if the copy of the table that groups keep from first use is out of date."""
    table, used = grouped.obj, _knowledge(run).grouped
    if table.ndim == 2 and "_obj_with_exclusions" not in vars(grouped).get("_cache", ()):
        used[grouped] = dict(zip(table.columns, columns(table)))
    elif table.ndim == 2 and grouped in used:
        for label, now in zip(table.columns, columns(table)):
            if is_leaf(now) and not np.may_share_memory(now, used[grouped].get(label, now)):
                raise Mismatch


# Reading


def numbers(run: Recording, value: Any) -> Any:
    """Return a value as a number or an array of them. What is missing, or no number, is NaN."""
    if isinstance(value, pd.DataFrame):
        found = blocks(value)
        if len(found) == 1 and isinstance(found[0].values, np.ndarray):
            if np.array_equal(found[0].mgr_locs.as_array, np.arange(value.shape[1])):
                return numbers(run, found[0].values).T
        return stacked(run, columns(value), len(value))
    if isinstance(value, pd.Series | pd.Index):
        value = value._values
    if value is pd.NA or value is None:
        return np.nan
    if isinstance(value, ExtensionArray):
        if hasattr(value, "_mask"):
            return run.call(np.where, value._mask, np.nan, storage(value))
        is_numeric = value.dtype.kind in "biuf" or storage(value) is not None
        value = np.asarray(value) if is_numeric else np.full(value.shape, np.nan)
    value = operand(run, value)
    if not isinstance(value, np.ndarray) or value.dtype.kind in "biufc":
        return value
    if value.dtype != object or not may_hold_floats(run, value):
        return np.full(value.shape, np.nan)
    if not all(isinstance(x, _NUMBERS + _NO_NUMBERS) for x in value.flat):
        raise Mismatch  # pandas would compute with arrays or other objects in the cells
    items = [x if isinstance(x, _NUMBERS) else np.nan for x in value.flat]
    return run.call(np.array, items).reshape(value.shape)


def stacked(run: Recording, arrays: list[Any], length: int) -> Any:
    """Return the numbers of some columns as a matrix."""
    rows = [numbers(run, array) for array in arrays]
    if len(rows) < 2:
        return rows[0][:, None] if rows else np.empty((length, 0))
    return run.call(np.stack, rows).T


# Linking


def link(run: Recording, target: Any, index: Any, twin: Any) -> None:
    """Record `target[index] = twin`, which holds already. The index names no element twice."""
    source, region, known = run.slot_of(twin), run.shadow.region_of(target), _knowledge(run)
    if not (target.size and (source or region)):
        return
    if any(overlap(target, array) for array in known.watched):
        raise Mismatch
    whole = owner(target)
    if region is None and index is ... and whole.size == target.size:
        run.tape.append((_through_copy, run.shadow.add_array(target), source, holds_complex(twin)))
        run.trace.add(np.asarray, [twin], [target])
        return
    is_partly_constant = region is None and np.size(twin) < whole.size and is_leaf(whole)
    region = run.about_to_write(target)
    run.tape.append((write_back, region, index, source, holds_complex(twin), False))
    kept = twin if source else run.snapshots.of(twin)
    run.trace.add(operator.setitem, (target, index, kept), (), written=(0,))
    if is_partly_constant and id(whole) not in known.lent:
        known.fixed.view(run.about_to_write(whole))[...] = whole
    if (fixed := known.fixed.peek(region)) is not None:
        fixed[index] = np.nan if source else twin


def _through_copy(
    table: AdjointTable, made: ArrayRegion, twin: AdjointSlot, is_complex: bool
) -> None:
    if (adjoint := table.release(made)) is not None:
        accumulate(table, twin, adjoint, is_complex)


@forward_form_of(_through_copy)
def _copy_forward(table: AdjointTable, made: ArrayRegion, twin: AdjointSlot, _: bool) -> None:
    table.assign(made, table.peek(twin))


def store(array: Any, index: Any, number: Any) -> None:
    """Put into an array of objects, read-only or not, an active number for the equal one there."""
    flags = array.flags
    is_writable, flags.writeable = flags.writeable, True
    array[index] = number
    flags.writeable = is_writable


def linked(run: Recording, real: Any, twin: Any, scale: Any = 0.0) -> Any:
    """Return pandas' result with the derivatives of a twin, which has its shape.

    The two must agree, up to rounding in numbers as large as those of `scale`, or of what
    that returns.
    """
    if isinstance(real, tuple):
        return tuple(linked(run, *pair, scale) for pair in zip(real, twin, strict=True))
    if not run.slot_of(twin) and not is_active(run, real):
        return real
    if np.shape(real) != np.shape(twin):
        if np.ndim(twin) > np.ndim(real) or np.size(twin) > np.size(real):
            raise Mismatch
        twin = run.call(np.broadcast_to, twin, np.shape(real))
    if isinstance(real, pd.DataFrame):
        link_columns(run, real, np.arange(real.shape[1]), twin, scale)
    elif isinstance(real, pd.Series | pd.Index | np.ndarray | ExtensionArray):
        _link_values(run, getattr(real, "_values", real), twin, scale)
    elif isinstance(real, FLOATS):
        _check(real, twin, scale)
        twin = run.call(operator.getitem, twin, ()) if isinstance(twin, np.ndarray) else twin
        return same_number(run, real, twin)
    elif real is not pd.NA:
        raise Mismatch
    return real


def link_columns(run: Recording, real: Any, positions: Any, twin: Any, scale: Any = 0.0) -> None:
    """Link some columns of a table to those of a matrix."""
    if len(real) != len(twin):
        raise Mismatch
    if real.ndim == 1:
        return _link_values(run, real._values, twin[:, 0], scale)
    places = np.full(real.shape[1], -1)
    places[positions] = np.arange(len(positions))
    for block in blocks(real):
        own = places[block.mgr_locs.as_array]
        if block.values.ndim == 2 and np.array_equal(own, np.arange(twin.shape[1])):
            _link_values(run, block.values, twin.T, scale)
        elif block.values.ndim == 2 and np.all(own >= 0):
            _link_values(run, block.values, run.call(operator.getitem, twin.T, own), scale)
        else:
            for position, k in zip(block.mgr_locs.as_array[own >= 0], own[own >= 0]):
                _link_values(run, column(real, position), twin[:, k], scale)
    return None


def _link_values(run: Recording, values: Any, twin: Any, scale: Any) -> None:
    array = storage(values)
    if array is not None and array.dtype.kind in "fc":
        is_masked = hasattr(values, "_mask")
        _check(np.where(values._mask, np.nan, array) if is_masked else array, twin, scale)
        link(run, array, ..., twin)
    elif array is not None and array.dtype == object:
        is_float = np.reshape([isinstance(x, FLOATS) for x in array.flat], array.shape)
        index = np.nonzero(is_float)
        _check(np.array(array[index].tolist()), twin[index], scale)
        for place, number in zip(
            zip(*index), run.call(list, run.call(operator.getitem, twin, index))
        ):
            store(array, place, same_number(run, array[place], number))
    elif values.dtype.kind not in "biu" and not np.all(np.isnan(twin)):
        raise Mismatch  # times, for instance


def _check(real: Any, twin: Any, scale: Any) -> None:
    """Raise `Mismatch` unless a twin agrees with pandas' result, where that is not missing."""
    if not np.any(differs := real != twin) or not np.any(differs := differs & (real == real)):
        return
    scale = scale() if callable(scale) else scale
    largest = max(np.max(np.abs(x), where=np.isfinite(x), initial=0) for x in (real, scale))
    precision = max(np.finfo(np.result_type(x, np.float16)).eps for x in (real, twin))
    with np.errstate(all="ignore"):
        if np.any(differs & ~(np.abs(real - twin) <= 10 * np.sqrt(precision) * largest)):
            raise Mismatch
