"""Single elements, rows and new columns, at a cost that does not grow with the rest of a table."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import pandas as pd

from s2sad.interpreter.operands import same_number
from s2sad.interpreter.pandas import cells
from s2sad.interpreter.pandas.cells import FLOATS, Indexer, Mismatch
from s2sad.interpreter.pandas.invocation import TableCall, methods
from s2sad.interpreter.pandas.rearranging import rearranged
from s2sad.interpreter.recording import Recording
from s2sad.runtime.labelled import storage
from s2sad.runtime.memory import address


def _place(call: TableCall) -> tuple[Any, int, int] | None:
    """Return the table, the row and the column, if a subscript names one element that exists."""
    (subject, key), table = call.args[:2], call.table
    keys = key if type(key) is tuple and table.ndim == 2 else (key,)
    if len(keys) != table.ndim or not all(map(pd.api.types.is_scalar, keys)):
        return None
    if cells.is_active(call.run, keys):
        return None
    places = []
    for each, axis in zip(keys, table.axes):
        if isinstance(subject, Indexer) and subject.name.startswith("i"):
            place = each if pd.api.types.is_integer(each) and abs(each + 0.5) < len(axis) else None
        else:
            place = axis.get_loc(each) if each in axis else None
        if not pd.api.types.is_integer(place):
            return None
        places.append(int(place) % len(axis))  # type: ignore[arg-type]
    return table, places[0], places[1] if table.ndim == 2 else 0


def _element(run: Recording, real: Any, array: Any, row: int) -> Any:
    """Give a number that pandas has read from an array the derivative of its element."""
    if array is None or not (isinstance(real, FLOATS) and run.slot_of(array)):
        return real
    if real != array[row] and real == real:
        raise Mismatch
    if np.any(cells.fixed_in(run, array[row : row + 1])):
        return real
    return same_number(run, real, run.call(operator.getitem, array, row))


@methods((pd.Series, Indexer), "__getitem__")
def _get(call: TableCall) -> Any:
    if (place := _place(call)) is None:
        return rearranged(call)
    table, row, k = place
    return _element(call.run, call.make(), storage(cells.column(table, k)), row)


@methods((pd.Series, Indexer), "__setitem__")
def _set(call: TableCall) -> Any:
    value = call.args[2]
    if not isinstance(value, int | float) or (place := _place(call)) is None:
        return rearranged(call)
    table, row, k = place
    array = cells.column(table, k)
    is_shared = _copies_on_write() and not table._mgr._has_no_reference(k)
    if type(array) is not np.ndarray or array.dtype != float or is_shared:
        return rearranged(call)
    call.run.check_write(array)
    call.make()
    if address(cells.column(table, k)) != address(array):
        raise Mismatch
    return cells.link(call.run, array, row, value)


def _copies_on_write() -> bool:
    return pd.__version__ >= "3" or bool(pd.get_option("mode.copy_on_write"))


@methods(pd.DataFrame, "__setitem__")
def _set_column(call: TableCall) -> Any:
    """Assign one column, and leave the others where they are."""
    run, (table, key, value) = call.run, call.args
    is_aligned = isinstance(value, pd.Series) and value.index.equals(table.index) and len(table)
    is_vector = (is_aligned or type(value) is np.ndarray) and value.shape == (len(table),)
    is_plain = is_vector and isinstance(value.dtype, np.dtype) and value.dtype.kind in "biufc"
    has_plain_labels = table.columns.nlevels == 1 and table.columns.is_unique
    if not (is_plain and type(key) in (str, int) and has_plain_labels):
        return rearranged(call)
    run.check_write(table)
    source = cells.numbers(run, value)
    call.make()
    array = cells.column(table, table.columns.get_loc(key))
    if address(array) != address(source) and cells.varies(run, source):
        cells.link(run, array, ..., source)
    return None


@methods((pd.Series, pd.Index), "tolist")
def _as_list(call: TableCall) -> Any:
    array = call.subject._values
    return call.run.call(array.tolist) if type(array) is np.ndarray else rearranged(call)


# pandas' iterators read a column as they go, and the loop may write to it meanwhile. So these
# serve even for a table that is constant so far.


def items(call: TableCall) -> Iterator[Any]:
    """Iterate over a Series or an Index."""
    array = storage(call.subject._values)
    return map(partial(_next_element, call, array), count(), call.make())


def _next_element(call: TableCall, array: Any, row: int, real: Any) -> Any:
    with call.refusing():
        return _element(call.run, real, array, row)


def rows(call: TableCall) -> Iterator[Any]:
    """Do what `itertuples` does."""
    run, arrays = call.run, list(map(storage, cells.columns(call.subject)))
    if call.given("index", True):
        arrays.insert(0, None)
    of_floats = [array for array in arrays if array is not None and array.dtype.kind in "fc"]

    def linked(row: int, real: Any) -> Any:
        if not any(map(run.slot_of, of_floats)):
            return real
        return tuple.__new__(
            type(real), [_next_element(call, array, row, item) for item, array in zip(real, arrays)]
        )

    return map(linked, range(len(call.subject)), call.make())
