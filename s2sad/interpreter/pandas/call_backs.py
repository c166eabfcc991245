"""The methods that call the user's function, or hand out parts of a table one by one.

pandas runs on positions alone, and the user's function on the numbers that they stand for.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray
from pandas.core.groupby.groupby import BaseGroupBy
from pandas.core.window.rolling import BaseWindow

from s2sad.interpreter.operands import same_number
from s2sad.interpreter.pandas import cells
from s2sad.interpreter.pandas.cells import FLOATS, HOLDERS, LAZY, TABLES, Mismatch
from s2sad.interpreter.pandas.invocation import FOLLOW, TableCall, methods
from s2sad.interpreter.pandas.positions import Positions, mapped, unravelled
from s2sad.interpreter.pandas.rearranging import rearranged
from s2sad.interpreter.pandas.reductions import STATISTICS, spread_over_groups
from s2sad.interpreter.recording import Recording
from s2sad.rules.directives import stop_gradient
from s2sad.runtime.labelled import blocks, is_table, storage, with_blocks, with_storage

# pandas 2 replaces some of NumPy's and Python's functions by others, or by its own methods.
_IS_OLD = pd.__version__ < "3"
_METHODS: Any = pd.core.common._cython_table if _IS_OLD else {}
_FUNCTIONS: Any = pd.core.common._builtin_table if _IS_OLD else {}


class Decoder(Positions):
    """Positions that can be turned back into values. Objects in cells go through as they are."""

    def __init__(self, run: Recording) -> None:
        super().__init__(run, is_written=True)
        self._kept: dict[int, Any] = {}

    def _cell(self, item: Any) -> Any:
        return (
            self.encoded(item)
            if isinstance(item, FLOATS)
            else self._kept.setdefault(id(item), item)
        )

    def encoded_result(self, value: Any) -> Any:
        """Encode a copy of what the user's function returns, since it may write to that later."""
        if isinstance(value, np.ndarray) or is_table(value):
            return self.encoded(self.run.call(value.copy))
        if type(value) in (tuple, list):
            return type(value)(map(self.encoded_result, value))
        if type(value) is dict:
            return {key: self.encoded_result(item) for key, item in value.items()}
        return self._cell(value)

    def decoded(self, coded: Any) -> Any:
        """Return a copy of a value, with active floats in place of its codes."""
        if id(coded) in self._kept:
            return coded
        if isinstance(coded, FLOATS):
            number = self._number(coded)
            is_pythons = type(coded) is float and isinstance(number, np.floating)
            return same_number(self.run, float(number), number) if is_pythons else number
        if isinstance(coded, tuple):
            return tuple.__new__(type(coded), map(self.decoded, coded))
        if type(coded) is list:
            return list(map(self.decoded, coded))
        if type(coded) is dict:
            return {key: self.decoded(item) for key, item in coded.items()}
        if is_table(coded):
            if self._in_labels(coded):
                raise Mismatch
            made = with_blocks(coded, self._decoded_array)
            if coded.ndim == 2 and "name" in vars(coded):  # as the frame of a group has
                object.__setattr__(made, "name", coded.name)
            return made
        if isinstance(coded, pd.Index) and coded.dtype.kind in "fcO" and coded.nlevels == 1:
            return pd.Index(self._decoded_array(coded._values), coded.dtype, False, coded.name)
        if isinstance(coded, pd.MultiIndex) and any(map(self.holds_codes, coded.levels)):
            raise Mismatch
        return (
            self._decoded_array(coded) if isinstance(coded, np.ndarray | ExtensionArray) else coded
        )

    def _decoded_array(self, values: Any) -> Any:
        array = storage(values)
        if array is None or array.dtype.kind not in "fcO":
            if self.holds_codes(values):
                raise Mismatch
            return values.copy()
        if array.dtype == object:
            is_text = not cells.may_hold_floats(self.run, array)
            return with_storage(values, array.copy() if is_text else mapped(self.decoded, array))
        parts = list(self._parts(array))
        is_whole = sum(len(part.places) for part in parts) >= np.count_nonzero(np.isfinite(array))
        dtypes = [part.values.dtype for part in parts]
        if not (is_whole and parts):
            dtypes.append(array.dtype)
        with np.errstate(over="ignore"):
            made = np.array(array, np.result_type(*dtypes), order="C", ndmin=1)
        for part in parts:
            made.reshape(-1)[part.places] = part.values
        for part in parts:
            index = unravelled(part.places, made.shape)
            cells.link(self.run, made, index, self._read(part))
        return with_storage(values, made.reshape(array.shape))


@methods(HOLDERS, "map")
def _mapped(call: TableCall) -> Any:
    """Call `map`. Categories must be constants, so a map to active numbers gives plain floats."""
    mapping = [*call.args[1:], *call.keywords.values()][0]
    if isinstance(getattr(call.subject, "dtype", None), pd.CategoricalDtype):
        call = call.on(call.subject.astype(object))
    return _applied(call) if callable(mapping) else rearranged(call.on(stop_gradient(call.subject)))


@methods(TABLES, "apply applymap")
@methods((BaseGroupBy, BaseWindow), "apply aggregate transform filter")
def _applied(call: TableCall) -> Any:
    name = next((each for each in ("func", "arg", "mapper") if call.given(each) is not None), "")
    function = call.given(name)
    if isinstance(call.subject, LAZY) and callable(function) and pd.api.types.is_hashable(function):
        table = _METHODS if call.name in ("aggregate", "transform") else _FUNCTIONS
        call = call.replacing(name, function := table.get(function, function))
    if isinstance(function, str):
        return _by_name(call, function)
    if not callable(function):
        return FOLLOW
    if call.given("engine") not in (None, "python", "cython"):
        raise Mismatch
    run, positions, hands_out_views = call.run, Decoder(call.run), _hands_out_views(call)

    def call_back(*args: Any, **keywords: Any) -> Any:
        args = positions.decoded(args)
        with (
            run.may_catch(),
            cells.left_unwritten(run, args[0]) if hands_out_views else nullcontext(),
        ):
            result = run.call(function, *args, **keywords)
        return positions.encoded_result(result)

    call_back.__name__ = getattr(function, "__name__", "function")
    coded = call.on(positions.encoded(call.subject)).replacing(name, call_back)
    with cells.left_unwritten(run, call.subject):
        result = coded.make()
    return positions.decoded(result)


def _hands_out_views(call: TableCall) -> bool:
    """Tell whether a write to the function's argument would show in the table."""
    is_frame = isinstance(call.subject, pd.DataFrame) and call.name == "apply"
    return _IS_OLD and is_frame and (not call.axis() or len(blocks(call.subject)) == 1)


def _by_name(call: TableCall, name: str) -> Any:
    if call.name == "transform" and name in ("first", "last"):
        return rearranged(call)
    if call.name == "transform" and name in STATISTICS.split():
        return spread_over_groups(call, name)
    if call.name == "aggregate" and not call.keywords:
        return call.method(call.subject, name, *call.args[2:])
    return FOLLOW


@methods((BaseGroupBy, BaseWindow), "__iter__")
def _groups(call: TableCall) -> Iterator[Any]:
    positions = Positions(call.run)

    def linked(real: Any, coded: Any) -> Any:
        with call.refusing():
            return positions.linked(real, coded)

    return map(linked, call.make(), call.on(positions.encoded(call.subject)).make())
