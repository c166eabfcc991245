"""Where floats would stop being numbers: as labels, keys, text, times or categories.

Labels and keys are compared and hashed, so they count as constants, with a warning.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from s2sad.compile.ties.watching import warn
from s2sad.interpreter.pandas import cells
from s2sad.interpreter.pandas.cells import TABLES, Mismatch
from s2sad.interpreter.pandas.invocation import TableCall
from s2sad.rules.directives import stop_gradient
from s2sad.runtime.reach import reachable

_LABELS = frozenset(
    {"index", "columns", "labels", "keys", "by", "key", "where", "on", "name", "mapper"}
)
_NAMING_KEYS = {
    **dict.fromkeys(("merge", "merge_asof", "merge_ordered"), ("on", "left_on", "right_on", "by")),
    **dict.fromkeys(("join", "rolling"), ("on",)),
    "groupby": ("by",),
    "set_index": ("keys",),
    "pivot": ("index", "columns"),
}
_OF_FLOATS = pd.Index, pd.arrays.FloatingArray, pd.arrays.NumpyExtensionArray


def as_labels(call: TableCall, value: Any) -> Any:
    if not cells.is_active(call.run, value):
        return value
    if cells.varies(call.run, value):
        flag_labels(call)
    return value if callable(value) else stop_gradient(value)


def flag_labels(call: TableCall) -> None:
    warn(
        call.run.refusals.present_line(),
        f"numbers that depend on {call.run.variables} become labels or keys",
        "pandas compares those, so they count as constants from here on.",
        "Keep them in a column, and match rows by something else. If constants are what you "
        "mean, wrap them in s2sad.stop_gradient.",
    )


def keys_vary(call: TableCall) -> bool:
    """Tell whether a dict among the arguments has an active key, which would become a label."""
    if not call.run.has_varying_keys:
        return False
    reached = reachable([x for x in (*call.args, call.keywords) if type(x) in (dict, list)], ())
    return any(call.run.reaches_active(*each) for each in reached if type(each) is dict)


def check_parsing(call: TableCall) -> None:
    """Refuse to make numbers of text that may have been made from an active value."""
    dtype = float if call.name == "to_numeric" else call.given("dtype")
    for label, each in dtype.items() if isinstance(dtype, Mapping) else [(None, dtype)]:
        if each is not None and pd.api.types.pandas_dtype(each).kind in "fc":
            given = call.args if label is None or call.subject.ndim == 1 else [call.subject[label]]
            found = (array for value in given for array in cells.arrays(value))
            texts = [np.asarray(array, object) for array in found if array.dtype.kind in "OU"]
            if call.run.text_taint.is_suspect(texts):
                call.run.text_taint.refuse_parsing(call.function)


def with_constant_labels(call: TableCall) -> TableCall:
    for name in _LABELS:
        value = call.given(name)
        if name == "key" and callable(value):  # that of a sort, which only orders
            continue
        if value is not None and (labels := as_labels(call, value)) is not value:
            call = call.replacing(name, labels)
    return call


def key_columns(call: TableCall) -> Collection[Any]:
    """Return the names of the columns by which a call matches rows."""
    if call.name not in _NAMING_KEYS:
        return ()
    given = [call.given(name) for name in _NAMING_KEYS[call.name]]
    named = (key for each in given for key in (each if type(each) is list else [each]))
    named = (key.key if isinstance(key, pd.Grouper) else key for key in named)
    keys = {key for key in named if key is not None and pd.api.types.is_hashable(key)}
    tables = [each for each in (*call.args, *call.keywords.values()) if isinstance(each, TABLES)]
    labels = [list(each.columns) if each.ndim == 2 else [each.name] for each in tables]
    by_index = call.given("left_index") or call.given("right_index") or call.given("how") == "cross"
    if call.name.startswith("merge") and not (keys or by_index):
        keys = set(labels[0]).intersection(*labels)
    for table, own in zip(tables, labels):
        found = [cells.column(table, k) for k, label in enumerate(own) if label in keys]
        if cells.varies(call.run, found):
            flag_labels(call)
    return keys


def check_conversion(call: TableCall) -> None:
    """Refuse or note a call that turns floats into text, times, categories or intervals."""
    dtype = call.given("dtype")
    table: Any = call.subject if call.args else None
    made = table if call.name == "__new__" else type(table) if call.name == "__init__" else None
    if made and issubclass(made, pd.Index | ExtensionArray) and made not in _OF_FLOATS:
        dtype, call = "category", call.on(None)  # or whatever else this class holds
    for label, each in dtype.items() if isinstance(dtype, Mapping | pd.Series) else [(None, dtype)]:
        wanted = pd.api.types.pandas_dtype(float if each is None else each)
        given = (call.args, call.keywords) if label is None or table.ndim == 1 else table[label]
        if isinstance(wanted, pd.StringDtype) or wanted.kind in "SUT":
            call.run.note_text(given)
        elif wanted.kind not in "biufc" and wanted != np.dtype(object):
            if cells.varies(call.run, given):
                raise Mismatch
