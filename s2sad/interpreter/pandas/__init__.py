"""pandas, whose work is done by compiled code that the interpreter cannot follow.

So the line is drawn at its methods. pandas makes each call itself, which gives the value and the
labels, and the floats of the result then get their derivatives in one of three ways:

- A call that only moves numbers is made again on their positions (`rearranging`).
- One that computes is held against a twin on plain arrays (`arithmetic`, `reductions`).
- Any other is accepted if it gives no new float. If it does, its source is followed to the above.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray
from pandas.core.groupby.generic import DataFrameGroupBy

from s2sad.interpreter.handlers import Args, Keywords
from s2sad.interpreter.pandas import arithmetic, call_backs, cells, elements, reductions  # noqa: F401
from s2sad.interpreter.pandas.cells import HOLDERS, LAZY, Mismatch
from s2sad.interpreter.pandas.invocation import FOLLOW, TableCall, handler_for, methods
from s2sad.interpreter.pandas.labels import check_parsing, flag_labels, keys_vary
from s2sad.interpreter.pandas.rearranging import only_views
from s2sad.interpreter.python.text import sink
from s2sad.interpreter.recording import Recording
from s2sad.runtime.labelled import is_table, storage
from s2sad.runtime.memory import same_bits
from s2sad.runtime.reach import module_of
from s2sad.runtime.structure import is_leaf

__all__ = ["FOLLOW", "call_pandas"]

_SUBJECTS = (*HOLDERS, *LAZY)
# These do not read the numbers at all.
_QUIET_NAMES = """
    __len__ __contains__ __finalize__ _constructor _get_axis _get_axis_number _info_axis _values
    _constructor_from_mgr _constructor_sliced_from_mgr _from_mgr
    at attrs axes dtype dtypes empty flags iat iloc keys loc name ndim plot shape size
"""
_QUIET = frozenset(_QUIET_NAMES.split())
_LENDING = "__array__", "array", "ravel", "to_numpy", "values"
_SHOWING = "pandas.io.", "pandas.plotting."


def call_pandas(run: Recording, function: Any, args: Args, keywords: Keywords) -> Any:
    """Make a call of one of pandas' functions or methods, or return `FOLLOW`."""
    result = _call(TableCall(run, function, args, keywords))
    array = storage(result) if isinstance(result, np.ndarray | ExtensionArray) else None
    if array is not None and array.flags.writeable and function.__name__ in _LENDING:
        cells.note_lent(run, array)
    return result


def _call(call: TableCall) -> Any:
    (run, function, args, keywords), name = call, call.name
    subject = _subject_of(function, args)
    if subject is not None and name in _QUIET:
        return call.make()
    if name == "itertuples":
        return elements.rows(call)
    if name == "__iter__" and isinstance(subject, pd.Series | pd.Index):
        if subject.dtype.kind in "fc":
            return elements.items(call)
    if subject is None and getattr(pd, name, None) is not function:
        is_shown = module_of(function).startswith(_SHOWING)
        return sink(run, function, args, keywords) if is_shown else FOLLOW
    if run.text_taint.is_set:
        check_parsing(call)
    if keys_vary(call):
        flag_labels(call)
    if not cells.varies(run, (args, keywords)):
        return run.plain(function, args, keywords)
    attrs = vars(subject).get("_attrs") if is_table(subject) else None
    with call.refusing():
        if attrs and any(map(np.ndim, filter(run.slot_of, cells.parts(attrs)))):
            raise Mismatch  # pandas copies these as it goes
        if isinstance(subject, DataFrameGroupBy) and name not in ("__init__", "__getitem__"):
            cells.check_cache(run, subject)
        if handler := handler_for(name, subject):
            return handler(call)
        return FOLLOW if subject is None else _unknown(call)


def _subject_of(function: Any, args: Args) -> Any:
    """Return the object of a method, if it is one whose methods have handlers."""
    if not args or "." not in function.__qualname__ or "<locals>" in function.__qualname__:
        return None
    is_maker = isinstance(args[0], type) and issubclass(args[0], _SUBJECTS)
    return args[0] if is_maker or isinstance(args[0], _SUBJECTS) else None


def _unknown(call: TableCall) -> Any:
    """Accept a call that changes nothing and gives no new float, or else follow its source."""
    if call.is_in_place or any(map(callable, (*call.args[1:], *call.keywords.values()))):
        return FOLLOW
    before = _arrays(call)
    contents = [array.copy() for array in before]
    result = call.make()
    after = _arrays(call)
    if list(map(id, after)) != list(map(id, before)) or not all(map(same_bits, after, contents)):
        raise Mismatch
    return result if only_views(call, result) and _is_bare(call, result) else FOLLOW


def _is_bare(call: TableCall, result: Any) -> bool:
    """Tell whether a result has no text, times or new labels, into which floats could have gone."""
    if type(result) in (tuple, list):
        return all(_is_bare(call, item) for item in result)
    known = [axis for arg in call.args if is_table(arg) for axis in arg.axes]
    labels = result.axes if is_table(result) else [result] if isinstance(result, pd.Index) else []
    if any(axis.dtype.kind != "i" and not any(map(axis.is_, known)) for axis in labels):
        return False
    given = [id(array) for arg in call.args for array in cells.arrays(arg)]
    made = [] if isinstance(result, pd.Index) else cells.arrays(result)
    return not isinstance(result, str) and all(
        x.dtype.kind in "biufc" or id(x) in given for x in made
    )


def _arrays(call: TableCall) -> list[Any]:
    found = cells.parts((call.args, call.keywords))
    return [part for part in found if isinstance(part, np.ndarray) and is_leaf(part)]


@methods(
    _SUBJECTS,
    """assign autocorr between case_when combine corrwith describe items iterrows pct_change pipe
    pivot_table sample""",
)
@methods(HOLDERS, "aggregate transform")
def _followed(call: TableCall) -> Any:
    """These are written in terms of other methods, and not worth trying first."""
    return FOLLOW


@methods(
    _SUBJECTS,
    """__round__ all any argmax argmin argsort count duplicated first_valid_index idxmax idxmin isin
    isna isnull last_valid_index ngroup notna notnull nunique rank round searchsorted""",
    is_fallback=True,
)
@methods(None, "isna notna")
def _constant(call: TableCall) -> Any:
    return call.make()


@methods(
    _SUBJECTS,
    """__repr__ boxplot hist hist_frame hist_series info to_clipboard to_csv to_excel to_feather
    to_hdf to_html to_json to_latex to_markdown to_orc to_parquet to_pickle to_sql to_stata
    to_string""",
)
def _shown(call: TableCall) -> Any:
    return sink(*call)


@methods(None, "interval_range to_datetime to_timedelta")
def _as_times(call: TableCall) -> Any:
    raise Mismatch
