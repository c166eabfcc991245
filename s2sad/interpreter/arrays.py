"""Reading and writing the elements of arrays, and what else depends on their memory."""

from __future__ import annotations

import enum
import operator
from contextlib import suppress
from typing import Any

import numpy as np

from s2sad.interpreter.frames import followed_frames
from s2sad.interpreter.handlers import Args, Keywords, handles
from s2sad.interpreter.linear import part_of_complex
from s2sad.interpreter.object_arrays import call_on_objects
from s2sad.interpreter.operands import (
    accumulate,
    as_element,
    base_view,
    holds_complex,
    operand,
    refuse_dtype,
    spread,
)
from s2sad.interpreter.primitives import call_rule
from s2sad.interpreter.python.overrides import overridden
from s2sad.interpreter.python.proxies import shielded
from s2sad.interpreter.python.subclasses import has_hooks, is_subclassed, viewed_as
from s2sad.interpreter.recording import Recording
from s2sad.interpreter.refusals import HOLD_CONSTANT
from s2sad.interpreter.shadow import AdjointSlot, AdjointTable, ArrayRegion
from s2sad.interpreter.steps import forward_form_of
from s2sad.interpreter.taint import holds_numerals
from s2sad.rules.common import OVERRUN
from s2sad.rules.registry import find_rule
from s2sad.runtime.arithmetic import last_writes
from s2sad.runtime.memory import MEMORY, overlaps_itself, overruns, owner
from s2sad.runtime.structure import float_fields, has_floats, is_leaf

_RAW_MEMORY = {"data", "ctypes", "__array_interface__", "__array_struct__"}


def read(run: Recording, array: Any, index: Any) -> Any:
    """Return `array[index]`. A view needs no step: its adjoint is the same view of the array's."""
    if type(array) is not np.ndarray and has_hooks(type(array)) and run.reaches_active(array):
        result = read(run, np.asarray(array), index)
        is_element = _is_one_element(array, index) if array.dtype == object else np.isscalar(result)
        return result if is_element else viewed_as(run, result, type(array), array)
    index = index if type(index) is int else shielded(run, index)
    result = np.ndarray.__getitem__(array, index)
    region = run.shadow.region_of(array)
    if region is None or not is_leaf(result):
        return result
    result, slot = run.track(result)
    if slot is not None:
        saved = index if type(index) is int else _saved_index(run, index)
        run.tape.append((_read_back, slot, region, saved))
        run.trace.add_flat(operator.getitem, (array, saved), (region, None), (result,))
    return result


def _saved_index(run: Recording, index: Any) -> Any:
    if isinstance(index, tuple):
        return tuple([_saved_index(run, part) for part in index])
    if isinstance(index, int | slice | np.integer) or index is None or index is Ellipsis:
        return index
    if hasattr(index, "__index__") and not isinstance(index, np.ndarray | np.bool_):
        return operator.index(index)
    array = run.snapshots.of(np.asarray(index))
    return array if array.size or array.dtype == bool else array.astype(np.intp)


def _read_back(adjoints: AdjointTable, slot: AdjointSlot, region: ArrayRegion, index: Any) -> None:
    d = adjoints.release(slot)
    if d is None:
        return
    if type(slot) is int:
        adjoints.view(region)[index] += d
    else:
        adjoints.add_at(region, index, d)


@forward_form_of(_read_back)
def _read_forward(table: AdjointTable, slot: AdjointSlot, region: ArrayRegion, index: Any) -> None:
    if (view := table.peek(region)) is not None:
        table.assign(slot, view[index])


def read_field(run: Recording, record: np.void, key: Any) -> Any:
    if not isinstance(key, str | list) and record.dtype.names:
        key = record.dtype.names[key]
    field = np.asarray(record)[key]
    return field if field.ndim else read(run, field, ())


def write(run: Recording, array: Any, index: Any, value: Any) -> None:
    """Do `array[index] = value`."""
    target, index = np.asarray(array), index if type(index) is int else shielded(run, index)
    region = run.shadow.region_of(target)
    if not has_floats(target.dtype):
        return _write_without_floats(run, target, index, value)
    run.check_write(target)
    if run.text_taint.is_set and target.dtype.names is None and holds_numerals([value]):
        run.text_taint.refuse_parsing(operator.setitem)
    if region is None and not run.reaches_active(value):
        target[index] = value
        return None
    if target.dtype.names is not None:
        return _write_records(run, target, index, value)
    if is_subclassed(value) and _is_one_element(target, index):
        value = as_element(run, value)
    value = base_view(operand(run, value))
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = run.call(np.asarray, value, target.dtype)
    source = run.slot_of(value)
    if source is None and run.reaches_active(value):
        value = run.call(float, value)
        source = run.slot_of(value)
    if overlaps_itself(target) and target.flags.writeable:
        run.refusals.refuse(
            "a write to an array whose elements share memory",
            "Which of the values survives is up to NumPy.",
            "Write to a copy.",
        )
    if type(value) is np.ndarray and np.may_share_memory(target, value):
        if overruns(target[index], value):
            run.refusals.refuse("this assignment", *OVERRUN)
    if region is None and type(iterator := getattr(owner(target), "base", None)) is np.nditer:
        run.about_to_write(_operand_behind(run, iterator, target))
    saved = _saved_index(run, index)
    target[index] = value
    if target.size:
        region = region or run.about_to_write(target)
        run.tape.append((write_back, region, saved, source, holds_complex(value)))
        kept = value if source else run.snapshots.of(value)
        run.trace.add(operator.setitem, (target, saved, kept), (), written=(0,))


def _operand_behind(run: Recording, iterator: Any, view: Any) -> Any:
    """Return the array of which an `np.nditer` has handed out a view, which does not name it."""
    with suppress(ValueError):  # it is closed
        for array in iterator.operands:
            if np.may_share_memory(array, view) and not array.flags.writebackifcopy:
                return array
    run.refusals.refuse(
        "a write through this numpy.nditer",
        f"The value depends on {run.variables}, and the iterator writes to a buffer of its own.",
        "Make it without buffering or casting, or loop over np.ndindex.",
    )


def write_back(
    adjoints: AdjointTable,
    region: ArrayRegion,
    index: Any,
    source: AdjointSlot | None,
    is_complex: bool,
    may_repeat: bool = True,
) -> None:
    """Reverse an assignment. Where its index `may_repeat` an element, the last value counts."""
    view = adjoints.peek(region)
    if view is None:
        return
    d = view[index].copy()
    view[index] = 0
    if source is not None:
        parts = index if isinstance(index, tuple) else (index,)
        if may_repeat and any(isinstance(k, np.ndarray) and k.dtype != bool for k in parts):
            d = np.where(last_writes(region.shape, index), d, 0)
        accumulate(adjoints, source, d, is_complex)


@forward_form_of(write_back, overwrites=True)
def _write_forward(
    table: AdjointTable, region: ArrayRegion, index: Any, source: AdjointSlot | None, *_: bool
) -> None:
    if (tangent := source and table.peek(source)) is not None:
        table.view(region)[index] = np.real(tangent) if region.dtype.kind == "f" else tangent
    elif (view := table.peek(region)) is not None:
        view[index] = 0


def _is_one_element(array: Any, index: Any) -> bool:
    return not isinstance(np.broadcast_to(0, array.shape)[index], np.ndarray)


def _write_without_floats(run: Recording, target: Any, index: Any, value: Any) -> None:
    """Integers truncate and strings format. An object array holds references."""
    if target.dtype.hasobject:
        run.arrays_of_text.pop(id(owner(target)), None)
        if not _is_one_element(target, index) and run.reaches_active(value):
            if target.dtype.names:
                refuse_dtype(run, "this assignment", target)
            value = spread(run, value, np.broadcast_to(0, target.shape)[index].ndim)
    elif target.dtype.kind in "SUT":
        run.note_text(value)
    target[index] = value if target.dtype.hasobject else shielded(run, value)


def _write_records(run: Recording, target: Any, index: Any, value: Any) -> None:
    if isinstance(index, str) or (isinstance(index, list) and index and isinstance(index[0], str)):
        return write(run, target[index], ..., value)
    names = target.dtype.names
    if isinstance(value, list):
        value = records(run, value, target.dtype)
    if isinstance(value, MEMORY) and value.dtype.names:
        copy = run.call(np.array, value)  # it may overlap the target
        value = tuple(copy[name] for name in copy.dtype.names)
    parts = value if isinstance(value, tuple) else (value,) * len(names)
    if len(parts) != len(names):
        raise ValueError(f"could not assign {len(parts)} values to {len(names)} fields")
    for name, part in zip(names, parts):
        write(run, target[name], index, part)


def records(run: Recording, rows: Any, dtype: Any) -> Any:
    """Build a structured array from a tuple, or from nested lists of them."""
    made = np.array(rows, dtype)
    for index in np.ndindex(made.shape):
        row = rows
        for k in index:
            row = row[k]
        write(run, made, index, row)
    return made


@handles(np.array, np.asarray, np.asanyarray)
def _convert(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    """Lists become arrays of numbers, which the rule covers, or of records."""
    if args and isinstance(args[0], list | tuple) and len(args) + len(keywords) == 2:
        dtype = args[1] if len(args) > 1 else keywords.get("dtype")
        if dtype is not None and np.dtype(dtype).names and run.reaches_active(args[0]):
            return records(run, args[0], dtype)
    if isinstance(mode := keywords.get("copy"), enum.Enum):  # as SciPy passes it
        keywords = keywords | {"copy": {"ALWAYS": True, "NEVER": False}.get(mode.name)}
    rule = find_rule(callee)
    assert rule is not None
    return call_rule(run, rule, callee, args, keywords)


def add_at(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    if (outcome := overridden(run, callee, args, keywords)) is not NotImplemented:
        return outcome
    array, index, value = base_view(args[0]), args[1], base_view(args[2])
    if array.dtype == object and run.reaches_active(array, value):
        return call_on_objects(run, callee, args, keywords)
    if not (is_leaf(array) and run.reaches_active(value)):
        run.check_write(array)
        if run.slot_of(array):
            run.trace.add(np.add.at, (array, *run.snapshots.of((index, value))), (), written=(0,))
        if array.dtype.hasobject and run.reaches_active(array, value):
            refuse_dtype(run, "numpy.add.at", array)
        return np.add.at(array, index, value)
    run.check_write(array)
    value, saved = operand(run, value), _saved_index(run, index)
    source = run.slot_of(value)
    region = run.about_to_write(array) if array.size and source is not None else None
    np.add.at(array, index, value)
    if region is not None:
        run.tape.append((_add_at_back, region, saved, source, holds_complex(value)))
        run.trace.add(np.add.at, (array, saved, value), (), written=(0,))
    return None


def _add_at_back(
    adjoints: AdjointTable, region: ArrayRegion, index: Any, source: AdjointSlot, is_complex: bool
) -> None:
    if (view := adjoints.peek(region)) is not None:
        accumulate(adjoints, source, view[index].copy(), is_complex)


@forward_form_of(_add_at_back, overwrites=True)
def _add_at_forward(
    table: AdjointTable, region: ArrayRegion, index: Any, source: AdjointSlot, _: bool
) -> None:
    if (tangent := table.peek(source)) is not None:
        np.add.at(table.view(region), index, tangent)


@handles(np.ndarray.view)
def _view(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    array, options = args[0], [*args[1:], *keywords.values()]
    cls = next(
        (c for c in options if isinstance(c, type) and issubclass(c, np.ndarray)), type(array)
    )
    if has_hooks(cls) and run.reaches_active(array):
        rest = [option for option in options if option is not cls]
        return viewed_as(run, _view(run, callee, (np.asarray(array), *rest), {}), cls, array)
    run.text_taint.check_view(array, view := callee(*args, **keywords))
    old, new = np.asarray(array).dtype, np.asarray(view).dtype
    if old != new and run.slot_of(args[0]) and not _hold_same_floats(old, new):
        run.refusals.refuse(
            f"a view of {old} as {new}",
            f"The array depends on {run.variables}, and its bytes have no derivative.",
            f"Convert it with astype, or {HOLD_CONSTANT}.",
        )
    return view


@handles(np.ndarray.getfield, np.ndarray.setfield)
def _by_offset(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    """This is how a record array reaches its fields."""
    array, *value = args[:-2] or (None,)
    fields = getattr(array, "dtype", np.dtype(float)).fields or {}
    for name, field in fields.items():
        if field[:2] == args[-2:] and not keywords:
            return write(run, array, name, *value) if value else callee(*args)
    return run.opaque(callee, args, keywords)


def _hold_same_floats(a: np.dtype[Any], b: np.dtype[Any]) -> bool:
    """Tell whether a view only regroups floats, as one of complex128 as float64 does."""
    real = _real_dtype(a)
    return real is not None and real is _real_dtype(b)


def _real_dtype(dtype: np.dtype[Any]) -> type | None:
    """Return the class of real float of which a dtype wholly consists, if there is one."""
    fields = list(float_fields(np.empty(1, dtype)))
    classes = {field.real.dtype.type if field.dtype.isnative else None for field in fields}
    is_packed = sum(field.nbytes for field in fields) == dtype.itemsize
    return classes.pop() if is_packed and len(classes) == 1 else None


def _is_read_by_numpy_ma() -> bool:
    """A masked array compares addresses, to learn whether it is a view and so shares a mask."""
    frames = followed_frames()
    return (
        bool(frames)
        and frames[-1].f_globals.get("__name__") == "numpy.ma.core"
        and (frames[-1].f_code.co_name == "__array_finalize__")
    )


def attribute(run: Recording, value: Any, name: str, found: Any) -> Any:
    """Return a built-in attribute of a number or an array, given what Python found."""
    if name in _RAW_MEMORY and run.slot_of(value) and not _is_read_by_numpy_ma():
        run.refusals.refuse(
            f"the attribute {name}",
            f"The array depends on {run.variables}, and its bytes have no derivative.",
            "Take it from s2sad.stop_gradient(array) if a constant is what you mean.",
        )
    if name in ("real", "imag", "T", "flat") and isinstance(run.slot_of(value), int):
        if name == "flat":
            return run.call(np.asarray, value).flat
        if name == "T" or type(value) is float:
            return found if name == "imag" else value
        if type(value) is complex and not run.is_replayable and not run.has_passes:
            return part_of_complex(run, value, name)
        return run.call(getattr(np, name), value)
    return found
