"""The methods that select, join, reshape and assign."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterator, KeysView, Mapping, ValuesView
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from s2sad.interpreter.pandas import cells, labels
from s2sad.interpreter.pandas.arithmetic import replaced, with_room_for_floats
from s2sad.interpreter.pandas.cells import HOLDERS, LAZY, TABLES, Mismatch
from s2sad.interpreter.pandas.invocation import TableCall, methods
from s2sad.interpreter.pandas.positions import Positions
from s2sad.rules.directives import stop_gradient
from s2sad.runtime.labelled import storage
from s2sad.runtime.memory import allocation_of
from s2sad.runtime.structure import is_leaf
from s2sad.support.background import ignoring_warnings

_WRITING = "__init__ __setitem__ __delitem__ insert isetitem pop update"
_MOVING = """
    __array__ __copy__ __getattr__ __getitem__ __new__ __pos__ _gotitem _nth _pad_or_backfill
    add_prefix add_suffix align append array asfreq asof astype at_time between_time bfill
    combine_first convert_dtypes copy delete drop droplevel dropna ewm expanding explode ffill
    fillna filter first from_dict from_records get get_group groupby head infer_objects item
    join last mask melt merge nearest pivot ravel reindex reindex_like rename rename_axis
    reorder_levels repeat resample reset_index rolling select_dtypes set_axis set_flags
    set_index shift sort_index squeeze stack swaplevel T tail take to_dict to_frame to_numpy
    to_period to_records to_series to_timestamp transpose truncate tz_convert tz_localize
    unstack values where xs
"""
_FUNCTIONS = (
    "array concat get_dummies melt merge merge_asof merge_ordered pivot to_numeric wide_to_long"
)
_WITHOUT_FLOATS = np.bool_, np.integer, np.dtype, pd.api.extensions.ExtensionDtype, type, frozenset
_FAILURES = ArithmeticError, LookupError, TypeError, ValueError


@methods((*HOLDERS, *LAZY, type), f"{_MOVING} {_WRITING}")
@methods(None, _FUNCTIONS)
def rearranged(call: TableCall, on_positions: Callable[[TableCall], Any] = TableCall.make) -> Any:
    """Make a call, and then again on positions; or there, what `on_positions` does instead."""
    call = labels.with_constant_labels(_resolved(with_room_for_floats(call)))
    labels.check_conversion(call)
    keys = labels.key_columns(call)
    if call.name in _WRITING.split() or call.is_in_place:
        return _written(call, keys, on_positions)
    real = call.make()
    if only_views(call, real, is_strict=True):
        return real
    positions = Positions(call.run, keys)
    return positions.linked(real, _attempt(on_positions, _encoded(call, positions)))


def _written(call: TableCall, keys: Collection[Any], on_positions: Callable[..., Any]) -> Any:
    run, subject = call.run, call.subject
    if call.name == "__init__":
        real = call.make()
        if only_views(call._replace(args=call.args[1:]), subject):
            return real
        positions = Positions(run)
        coded = _encoded(call.on(None), positions).on(subject.__new__(type(subject)))
    else:
        positions = Positions(run, keys, is_written=True)
        coded = _encoded(call, positions)
        real = call.make()
        run.check_write(call.table)
    result = _attempt(on_positions, coded)
    if on_positions is not TableCall.make:
        positions.linked(subject, result)
        return real
    return positions.linked((subject, real), (coded.subject, result))[1]


def _encoded(call: TableCall, positions: Positions) -> TableCall:
    if call.name == "ewm":  # its decay is no data
        return call.on(positions.encoded(call.subject))
    call = call._replace(
        args=positions.encoded(call.args), keywords=positions.encoded(call.keywords)
    )
    dtype = call.given("dtype")
    return call if dtype is None else call.replacing("dtype", _widened(dtype))


def _widened(dtype: Any) -> Any:
    """Return a dtype in double precision, which codes need."""
    if isinstance(dtype, Mapping | pd.Series):
        return {label: _widened(each) for label, each in dtype.items()}
    return {"f": np.float64, "c": np.complex128}.get(pd.api.types.pandas_dtype(dtype).kind, dtype)


def _attempt(on_positions: Callable[[TableCall], Any], coded: TableCall) -> Any:
    try:
        with ignoring_warnings(), np.errstate(all="ignore"):  # the real call has given them
            return on_positions(coded)
    except _FAILURES as error:  # which the real call did not raise, so it looks at the values
        raise Mismatch from error


def only_views(call: TableCall, result: Any, is_strict: bool = False) -> bool:
    """Tell whether each float of a result lies in the memory of an argument.

    If it `is_strict`, so must each integer, since pandas puts whole floats into columns of those.
    """
    given, result = None, result.obj if isinstance(result, LAZY) else result
    for part in cells.parts(result):
        if isinstance(part, _WITHOUT_FLOATS):
            continue
        if type(part) is not np.ndarray or cells.may_hold_floats(call.run, part):
            return False
        if part.size and (is_leaf(part) or (is_strict and part.dtype.kind in "iu")):
            arrays = cells.parts((call.args, call.keywords))
            given = given or {allocation_of(each) for each in arrays if type(each) is np.ndarray}
            if allocation_of(part) not in given:
                return False
    return not any(map(_hides_floats, result if type(result) is tuple else [result]))


def _hides_floats(value: Any) -> bool:
    """Tell whether floats may lie where `parts` does not look: among categories, for instance."""
    for array in cells.arrays(value):
        if isinstance(array, ExtensionArray) and storage(array) is None:
            if getattr(array, "categories", array).dtype.kind in "fc":
                return True
    return False


def _resolved(call: TableCall) -> TableCall:
    """Run in sight what pandas would run unseen: iterators, and functions that give an argument."""
    run = call.run

    def listed(value: Any) -> Any:
        is_lazy = isinstance(value, Iterator | ValuesView | KeysView)
        return run.call(list, value) if is_lazy else value

    call = call._replace(
        args=tuple(map(listed, call.args)),
        keywords={name: listed(value) for name, value in call.keywords.items()},
    )
    if call.name in ("__getitem__", "__setitem__", "where", "mask"):
        table = call.table
        for name in "key", "cond", "other":
            if callable(value := call.given(name)):
                call = call.replacing(name, run.call(value, table))
            elif type(value) is tuple and any(map(callable, value)):
                parts = (run.call(part, table) if callable(part) else part for part in value)
                call = call.replacing(name, tuple(parts))
    return call


@methods(HOLDERS, "value_counts factorize")
def _counted(call: TableCall) -> Any:
    if cells.varies(call.run, call.subject):
        labels.flag_labels(call)
    return call.on(stop_gradient(call.subject)).make()


@methods(None, "cut qcut")
def _binned(call: TableCall) -> Any:
    """Call `cut` or `qcut` as a constant, and flag edges that are found from active values."""
    edges = call.given("bins" if call.name == "cut" else "q")
    are_found = call.name == "qcut" or np.ndim(edges) == 0 or cells.varies(call.run, edges)
    given = call.given("labels")
    are_shown = call.given("retbins") or given is None
    if (are_found and are_shown) or cells.varies(call.run, given):
        labels.flag_labels(call)
    return call.function(*stop_gradient(call.args), **stop_gradient(call.keywords))


@methods(TABLES, "__setattr__")
def _set_attribute(call: TableCall) -> Any:
    table, name, value = call.args
    if name in ("index", "columns"):
        return call.replacing("value", labels.as_labels(call, value)).make()
    is_own = hasattr(type(table), name) or name in (*vars(table), *table._internal_names_set)
    if is_own or name in table._metadata or name not in table._info_axis:
        return call.make()
    return call.run.call(operator.setitem, table, name, value)


@methods(TABLES, "replace")
def _replace(call: TableCall) -> Any:
    return replaced(call) if cells.varies(call.run, call.subject) else rearranged(call)


@methods(HOLDERS, "__deepcopy__")
def _deep_copy(call: TableCall) -> Any:
    return call.method(call.subject, "copy")


# Calls that choose rows by their values


@methods(HOLDERS, "sort_values nlargest nsmallest drop_duplicates")
def _rows_by_value(call: TableCall) -> Any:
    """Choose rows by their real values. Their numbers go along as the last level of the index."""
    table = call.subject if isinstance(call.subject, TABLES) else pd.Series(call.subject)
    axis = call.axis() or 0
    own = table.axes[axis]
    levels = [*(own.get_level_values(k) for k in range(own.nlevels)), np.arange(len(own))]
    numbered = table.set_axis(pd.MultiIndex.from_arrays(levels), axis=axis)
    options = {k: v for k, v in call.keywords.items() if k not in ("inplace", "ignore_index")}
    with ignoring_warnings():
        chosen = getattr(numbered, call.name)(*call.args[1:], **options)
    rows = np.asarray(chosen.axes[axis].get_level_values(-1), np.intp)
    return rearranged(call, lambda coded: coded.subject.take(rows, axis=axis))


@methods(TABLES, "query")
def _query(call: TableCall) -> Any:
    options = {name: value for name, value in call.keywords.items() if name != "inplace"}
    rows = np.flatnonzero(call.subject.eval(*call.args[1:], **options))
    return rearranged(call, lambda coded: coded.subject.take(rows))


@methods(HOLDERS, "unique")
def _unique(call: TableCall) -> Any:
    rows = np.flatnonzero(~np.asarray(pd.Series(call.subject).duplicated()))
    return rearranged(call, lambda coded: np.asarray(coded.subject)[rows])
