"""Calls that only rearrange numbers. They need no rule: they are made again on positions.

Each active float in the arguments is replaced by its *code*, a float whose bits say where it came
from. The codes in the second result then tell the source of each number in the real one. Every
number is compared with its source, so a call that does more than rearrange is found out.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from s2sad.interpreter.operands import same_number
from s2sad.interpreter.pandas import cells
from s2sad.interpreter.pandas.cells import FLOATS, LAZY, Indexer, Mismatch
from s2sad.interpreter.recording import Recording
from s2sad.interpreter.shadow import Allocation
from s2sad.runtime.labelled import blocks, is_table, storage, with_blocks, with_storage
from s2sad.runtime.memory import addresses
from s2sad.runtime.structure import float_fields, is_leaf, rebuild

# Codes lie above 2**700, where data does not, and no integer type can hold them.
_FIRST_CODE = int(np.float64(2.0**700).view(np.int64))
_OFFSET_BITS = 32  # the bits above these number the source
_REFERENCES = "obj", "_groupby"  # the attributes by which a lazy object refers to its table
Index = tuple[Any, ...]


class _Source(NamedTuple):
    """An active value that has been given codes."""

    value: Any  # an active number or array
    before: Any  # what it held when it was encoded


class _Share(NamedTuple):
    """Some elements of a result, which come from one array or from single numbers."""

    places: Any  # flat, in the result
    source: Any
    subscript: Index
    values: Any


class Positions:
    """The codes of one call."""

    def __init__(self, run: Recording, keys: Collection[Any] = (), is_written: bool = False):
        """Columns that are named in `keys` keep their values, since the call compares them."""
        self.run, self._keys, self._is_written = run, keys, is_written
        self._sources: list[_Source] = []
        self._allocations: set[Allocation] = set()  # of the sources
        self._writes: list[Callable[[], None]] = []

    # Encoding

    def encoded(self, value: Any) -> Any:
        """Return a copy of a value, with codes in place of its active floats."""
        if isinstance(value, FLOATS):
            return self._code(value) if self.run.slot_of(value) and np.isfinite(value) else value
        if type(value) in (tuple, list):
            return type(value)(map(self.encoded, value))
        if type(value) is dict:
            return {key: self.encoded(item) for key, item in value.items()}
        if is_table(value):
            return self._table(value)
        if type(value) is np.ndarray or isinstance(value, ExtensionArray):
            return self._array(value)
        if isinstance(value, LAZY):
            return over(value, self.encoded)
        if isinstance(value, pd.Index) and cells.is_active(self.run, value):
            return pd.Index(self._array(value._values), name=value.name)
        if not cells.is_active(self.run, value):
            return value
        made = rebuild(value, lambda _, leaf: self._leaf(leaf))
        if self.run.reaches_active(made) and not callable(value):
            raise Mismatch
        return made

    def _leaf(self, leaf: Any) -> Any:
        if not isinstance(leaf, np.ndarray) or type(leaf) is np.ndarray:
            return self.encoded(leaf)
        made = self._array(np.asarray(leaf)).view(type(leaf))
        made.__array_finalize__(leaf)
        return made

    def _code(self, value: Any) -> Any:
        """Return the codes of a number or of an array."""
        first = _FIRST_CODE + (len(self._sources) << _OFFSET_BITS)
        is_array = isinstance(value, np.ndarray)
        self._sources.append(
            _Source(value, value.copy() if is_array and self._is_written else value)
        )
        if is_array:
            if region := self.run.shadow.region_of(value):
                self._allocations.add(region.allocation)
            return np.arange(first, first + value.size).view(np.float64).reshape(value.shape)
        code = np.int64(first).view(np.float64)
        return code if isinstance(value, np.generic) else float(code)

    def _array(self, values: Any) -> Any:
        array = storage(values)
        if array is None or array.dtype.kind not in "fcOV":
            return values.copy() if self._is_written else values
        if array.dtype.names:
            fields = {name: self._array(array[name]) for name in array.dtype.names}
            made = np.empty(array.shape, [(name, field.dtype) for name, field in fields.items()])
            for name, field in fields.items():
                made[name] = field
        elif array.dtype == object:
            is_active = cells.is_active(self.run, array)
            made = mapped(self._cell, array) if is_active else array.copy()
        elif self.run.slot_of(array):  # NaN and inf stay, since pandas looks for them
            is_coded = np.isfinite(array) & np.logical_not(cells.fixed_in(self.run, array))
            made = np.where(is_coded, self._code(array), array)
        else:  # in double precision, so that it can take a code
            made = array.astype(np.result_type(array, np.float64), copy=self._is_written)
        return with_storage(values, made)

    def _cell(self, item: Any) -> Any:
        return self.encoded(item)

    def _table(self, table: Any) -> Any:
        made = with_blocks(table, self._array)
        if self._keys:
            for k, label in enumerate(table.columns if table.ndim == 2 else [table.name]):
                if label in self._keys and is_leaf(kept := storage(cells.column(table, k))):
                    storage(cells.column(made, k))[...] = kept
        return made

    # Finding sources

    def _decode(self, coded: Any) -> tuple[Any, Any, Any]:
        """Return the flat places of the codes in an array, their sources, and their offsets."""
        bits = np.ascontiguousarray(np.real(coded), np.float64).reshape(-1).view(np.uint64)
        bits = bits - np.uint64(_FIRST_CODE)
        places = np.flatnonzero(bits < len(self._sources) << _OFFSET_BITS)
        bits = (bits if len(places) == len(bits) else bits[places]).view(np.int64)
        return places, bits >> _OFFSET_BITS, bits & ((1 << _OFFSET_BITS) - 1)

    def _parts(self, coded: Any) -> Iterator[_Share]:
        places, numbers, offsets = self._decode(coded)
        if not len(places):
            return
        cuts = []
        if numbers.min() != numbers.max():
            order = np.argsort(numbers, kind="stable")
            places, numbers, offsets = places[order], numbers[order], offsets[order]
            cuts = (np.flatnonzero(np.diff(numbers)) + 1).tolist()
        singles: list[int] = []
        items: list[Any] = []
        for start, end in zip([0, *cuts], [*cuts, len(places)]):
            value, before = self._sources[numbers[start]]
            if isinstance(value, np.ndarray):
                if value.flags.c_contiguous:  # as a vector, whose elements are quicker to gather
                    value, before = value.reshape(-1), before.reshape(-1)
                index = unravelled(offsets[start:end], value.shape)
                yield _Share(places[start:end], value, index, before[index])
            else:
                singles += range(start, end)
                items += [value] * (end - start)
        if items:
            array = self.run.call(np.array, items)
            yield _Share(places[singles], array, (slice(None),), array)

    def _read(self, part: _Share) -> Any:
        return self.run.call(operator.getitem, part.source, part.subscript)

    def _number(self, code: Any) -> Any:
        """Return the number for which a float stands."""
        bits = int(np.float64(code.real).view(np.int64)) - _FIRST_CODE
        number, offset = divmod(bits, 1 << _OFFSET_BITS)
        if not 0 <= number < len(self._sources):
            return code
        value, before = self._sources[number]
        if not isinstance(value, np.ndarray):
            return value
        index = tuple(map(int, unravelled(offset, value.shape)))
        return same_number(self.run, before[index], self.run.call(operator.getitem, value, index))

    def holds_codes(self, values: Any) -> bool:
        return any(len(self._decode(part)[0]) for part in float_fields(_as_floats(values)))

    # Linking a real result

    def linked(self, real: Any, coded: Any) -> Any:
        """Return a real result, with the derivatives of the sources that the coded one names."""
        result = self._linked(real, coded)
        while self._writes:  # after all the reads, since a source may be what is written
            self._writes.pop()()
        return result

    def _linked(self, real: Any, coded: Any) -> Any:
        if isinstance(real, FLOATS):
            source = self._number(coded) if isinstance(coded, FLOATS) else coded
            if real == real and real != source and real != type(real)(source):
                raise Mismatch
            return same_number(self.run, real, source)
        if isinstance(real, LAZY):
            self._linked(real.obj, coded.obj)
        elif isinstance(real, tuple | list | dict):
            return self._linked_items(real, coded)
        elif is_table(real):
            self._link_table(real, coded)
        elif isinstance(real, pd.Index):
            if real.dtype.kind in "fc":
                self._link_array(real._values, np.asarray(coded))
        elif isinstance(real, np.ndarray | np.void | ExtensionArray):
            self._link_array(np.asarray(real) if isinstance(real, np.void) else real, coded)
        elif isinstance(coded, FLOATS) and self.holds_codes(coded):
            raise Mismatch  # it has become an integer, say
        return real

    def _linked_items(self, real: Any, coded: Any) -> Any:
        if not isinstance(coded, type(real)) or len(real) != len(coded):
            raise Mismatch
        if isinstance(real, tuple):
            items = list(map(self._linked, real, coded))
            return real if all(map(operator.is_, items, real)) else tuple.__new__(type(real), items)
        keys = list(real) if isinstance(real, dict) else range(len(real))
        for key, item in zip(keys, coded.values() if isinstance(real, dict) else coded):
            real[key] = self._linked(real[key], item)
        return real

    def _link_table(self, real: Any, coded: Any) -> None:
        if not is_table(coded) or real.shape != coded.shape or self._in_labels(coded):
            raise Mismatch
        twins = {block.mgr_locs.as_array.tobytes(): block.values for block in blocks(coded)}
        for block in blocks(real):
            positions = block.mgr_locs.as_array
            twin = twins.get(positions.tobytes())
            if twin is not None and twin.shape == block.values.shape:
                self._link_array(block.values, twin)
            else:
                for k in positions:
                    self._link_array(cells.column(real, k), cells.column(coded, k))

    def _in_labels(self, table: Any) -> bool:
        levels = (level for axis in table.axes for level in getattr(axis, "levels", [axis]))
        return any(level.dtype.kind == "f" and self.holds_codes(level) for level in levels)

    def _link_array(self, values: Any, coded: Any) -> None:
        array = storage(values)
        if np.shape(coded) != values.shape:
            raise Mismatch
        if array is not None and array.dtype.names:
            for name in array.dtype.names:
                self._link_array(np.asarray(array)[name], np.asarray(coded)[name])
        elif array is not None and array.dtype.kind in "fc":
            twin = _as_floats(coded)
            if array is not values and hasattr(values, "_mask"):
                twin = np.where(values._mask, array, twin)
            self._link_floats(np.atleast_1d(np.asarray(array)), twin)
        elif array is not None and array.dtype == object:
            if self._is_written:
                cells.forget_text(self.run, array)
            if cells.may_hold_floats(self.run, array):
                self._link_objects(array, np.asarray(coded, object))
        elif self.holds_codes(coded):
            raise Mismatch

    def _link_floats(self, array: Any, coded: Any) -> None:
        run, flat = self.run, array.reshape(-1)
        region = run.shadow.region_of(array)
        is_view = region is not None and region.allocation in self._allocations
        if is_view and not self._is_written:
            return
        if is_view:
            run.check_write(array)
        is_constant = np.ones(array.size, bool)
        for part in self._parts(coded):
            is_constant[part.places] = False
            if np.any(flat[part.places] != part.values.astype(array.dtype)):
                raise Mismatch
            if is_view:
                part = _moved(part, array)
            self._write(array, part.places, self._read(part))
        places = np.flatnonzero(is_constant)
        values = flat[places]
        if np.any(
            (values != np.reshape(coded, -1)[places].astype(array.dtype)) & (values == values)
        ):
            raise Mismatch
        if region is not None:
            self._write(array, places, values)

    def _write(self, array: Any, places: Any, twin: Any) -> None:
        if len(places):
            array = array.reshape(-1) if array.flags.c_contiguous else array
            index = unravelled(places, array.shape)
            self._writes.append(lambda: cells.link(self.run, array, index, twin))

    def _link_objects(self, array: Any, coded: Any) -> None:
        for index, item in np.ndenumerate(array):
            if type(item) is not str and not self.run.reaches_active(item):
                if (active := self._linked(item, coded[index])) is not item:
                    cells.store(array, index, active)


def over(lazy: Any, image: Callable[[Any], Any]) -> Any:
    """Return a copy of a lazy object, with the same groups or windows, over another table."""
    if isinstance(lazy, Indexer):
        return type(lazy)(lazy.name, image(lazy.obj))
    made = object.__new__(type(lazy))
    for name, item in vars(lazy).items():
        if name in _REFERENCES:
            vars(made)[name] = over(item, image) if isinstance(item, LAZY) else image(item)
        elif name != "_cache":
            vars(made)[name] = item
    return made


def mapped(image: Callable[[Any], Any], array: Any) -> Any:
    return np.fromiter(map(image, array.flat), object, array.size).reshape(array.shape)


def unravelled(offsets: Any, shape: tuple[int, ...]) -> Index:
    if len(shape) == 1:
        return (offsets,)
    return divmod(offsets, shape[1]) if len(shape) == 2 else np.unravel_index(offsets, shape)


def _as_floats(values: Any) -> Any:
    """Return an array of floats, in which any other item is NaN, or of integers."""
    if isinstance(values, pd.Categorical):
        values = values.categories
    if isinstance(values, ExtensionArray | pd.Index) and values.dtype.kind == "f":
        return values.to_numpy(float, na_value=np.nan)
    if isinstance(values, ExtensionArray) and storage(values) is None:
        return np.full(values.shape, np.nan)
    if (values := np.asarray(values)).dtype != object:
        return values
    items = [x if isinstance(x, FLOATS) else np.nan for x in np.ravel(values)]
    return np.array(items).reshape(values.shape)


def _moved(part: _Share, array: Any) -> _Share:
    """Leave out the elements of an array that was written in place which are their own source."""
    own = addresses(array)[unravelled(part.places, array.shape)]
    keep = own != addresses(part.source)[part.subscript]
    if keep.all():
        return part
    index = tuple(
        np.arange(len(keep))[keep] if type(k) is slice else k[keep] for k in part.subscript
    )
    return _Share(part.places[keep], part.source, index, part.values[keep])
