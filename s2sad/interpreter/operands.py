"""Turns lists and array-like objects into arrays as NumPy would, keeping their derivatives."""

from __future__ import annotations

import operator
from collections import deque
from itertools import count, repeat
from typing import Any

import numpy as np

from s2sad.interpreter.python.lookup import NUMERIC, PLAIN, call_method, written_method
from s2sad.interpreter.recording import Recording
from s2sad.interpreter.refusals import name_of
from s2sad.interpreter.shadow import AdjointSlot, AdjointTable, ArrayRegion
from s2sad.interpreter.steps import forward_form_of
from s2sad.runtime.arithmetic import unbroadcast
from s2sad.runtime.structure import is_leaf, per_class

_REAL = frozenset({float, np.float64, int})
# What a subclass of ndarray may define without changing the meaning of NumPy's functions.
_LABELLING = frozenset(
    f"__{name}__"
    for name in """new init doc module array_finalize array_priority array_wrap repr str format hash
    getitem setitem getattribute setattr reduce reduce_ex setstate class_getitem dir dict name
    qualname annotations""".split()  # noqa: SIM905
)


def operand(run: Recording, value: Any) -> Any:
    """Return the number or array that NumPy sees in a value, or the value if there is none."""
    if type(value) in PLAIN or isinstance(value, np.ndarray | np.generic):
        return value
    if isinstance(value, float | complex):
        base: Any = float if isinstance(value, float) else complex
        return same_number(run, base.conjugate(base.conjugate(value)), value)
    if isinstance(value, np.flatiter):
        return run.call(np.ndarray.flatten, value.base)
    if method := written_method(value, "__array__"):
        return base_view(call_method(run, method, value))
    if isinstance(value, range):
        return np.asarray(value)
    if isinstance(value, list | tuple | deque):
        return _assembled(run, value if type(value) in (list, tuple) else run.call(list, value))
    if (
        written_method(value, "__len__")
        and written_method(value, "__getitem__")
        and not hasattr(value, "keys")
    ):
        return _assembled(run, run.call(list, value))
    return value


def is_array_like(value: Any) -> bool:
    cls = type(value)
    is_sequence = hasattr(cls, "__len__") and hasattr(cls, "__getitem__")
    return isinstance(value, NUMERIC) or hasattr(cls, "__array__") or is_sequence


def same_number(run: Recording, number: Any, source: Any) -> Any:
    """Return `number`, which is `source` in another class, with the adjoint of `source`."""
    slot = run.slot_of(source)
    return run.shadow.add_number(number, slot)[0] if isinstance(slot, int) else number


def as_element(run: Recording, value: Any) -> Any:
    """Return what NumPy stores as one element: the `__float__` of a subclass that has its own."""
    if isinstance(value, np.ndarray) and written_method(value, "__float__"):
        if not np.asarray(value).ndim and value.dtype.kind == "f":
            return run.call(float, value)
    return value


def as_objects(run: Recording, array: Any) -> Any:
    """Do `array.astype(object)`, for an array of numbers."""
    array = np.asarray(array)
    if not run.slot_of(array):
        return array.astype(object)
    if array.dtype.names:
        refuse_dtype(run, "records that become objects", array)
    items = run.call(np.ndarray.tolist, run.call(np.ravel, array))
    objects = np.empty_like(array, object)
    objects[...] = np.fromiter(items, object, len(items)).reshape(array.shape)
    return objects


def spread(run: Recording, value: Any, ndim: int) -> Any:
    """Prepare a value to fill so many axes of an object array, which would box its numbers anew."""
    if isinstance(value, np.ndarray):
        return as_objects(run, value) if run.slot_of(value) else value
    if isinstance(value, list | tuple | deque):
        return (
            [spread(run, x, ndim - 1) if _has_axes(x) else x for x in value] if ndim > 1 else value
        )
    if is_array_like(value) and not isinstance(value, NUMERIC) and run.reaches_active(value):
        if (array := operand(run, value)) is not value:
            return spread(run, array, ndim)
    return value


def _has_axes(value: Any) -> bool:
    return not isinstance(value, np.ndarray) or bool(value.ndim)


def _assembled(run: Recording, sequence: Any) -> Any:
    if run.fast and not run.is_replayable and _REAL.issuperset(map(type, sequence)):
        return _of_real_numbers(run, sequence)
    items = [operand(run, as_element(run, item)) for item in sequence]
    array = np.array(items)
    if array.dtype == object:
        return np.array(spread(run, items, array.ndim), object)
    slots = list(map(run.slot_of, items))
    parts = [(k, slot, holds_complex(items[k])) for k, slot in enumerate(slots) if slot]
    if not parts:
        return array
    if array.dtype.kind not in "fc":
        refuse_dtype(run, "a list that becomes an array", array)
    run.tape.append((_scatter_to_items, run.track(array)[1], parts))
    run.trace.add(np.array, [items], [array])
    return array


def _of_real_numbers(run: Recording, numbers: Any) -> Any:
    """Make an array, and write each number again, so that the fast paths record it."""
    array = np.array(numbers)
    if any(map(run.slot_of, numbers)):
        if array.dtype != float:  # an integer is too large
            refuse_dtype(run, "a list that becomes an array", array)
        region = run.shadow.add_array(array)
        run.tape.append((AdjointTable.free, region.allocation))
        run.trace.add_flat(np.asarray, [0], [None], [array])
        deque(map(run.operation(operator.setitem), repeat(array), count(), numbers), 0)
    return array


def _scatter_to_items(
    adjoints: AdjointTable, place: AdjointSlot, parts: list[tuple[int, AdjointSlot, bool]]
) -> None:
    d_array = adjoints.release(place)
    if d_array is not None:
        for k, slot, is_complex in parts:
            adjoints.add(slot, d_array[k] if is_complex else d_array[k].real)


@forward_form_of(_scatter_to_items)
def _assemble(
    table: AdjointTable, region: ArrayRegion, parts: list[tuple[int, AdjointSlot, bool]]
) -> None:
    for k, slot, _ in parts:
        if (tangent := table.peek(slot)) is not None:
            table.view(region)[k] = tangent


def refuse_dtype(run: Recording, what: str, array: Any) -> None:
    run.refusals.refuse(
        what,
        f"It involves an array of dtype {array.dtype}, which holds values that depend on "
        f"{run.variables}, and only arrays of numbers have derivatives.",
        "Use an array of floats, or a list.",
    )


def holds_complex(value: Any) -> bool:
    """Do what `np.iscomplexobj` does for a number or an array, several times faster."""
    return value.dtype.kind == "c" if hasattr(value, "dtype") else isinstance(value, complex)


def accumulate(adjoints: AdjointTable, slot: AdjointSlot, adjoint: Any, is_complex: bool) -> None:
    """Add the adjoint of a value that may have been broadcast, or made complex."""
    shape = () if isinstance(slot, int) else slot.shape
    adjoint = np.asarray(adjoint)
    if not is_complex and adjoint.dtype.kind == "c":
        adjoint = adjoint.real
    if adjoint.shape != shape:
        extra = max(len(shape) - adjoint.ndim, 0)  # an assignment drops leading axes of one
        adjoint = unbroadcast(adjoint, shape[extra:]).reshape(shape) if shape else adjoint.sum()
    adjoints.add(slot, adjoint if shape else adjoint[()])


@per_class
def redefinitions(cls: type) -> frozenset[str]:
    """Return the names to which a subclass of ndarray gives a meaning of its own."""
    own = (name for base in cls.__mro__ if base not in (np.ndarray, object) for name in vars(base))
    return frozenset(name for name in own if hasattr(np.ndarray, name)) - _LABELLING


def base_view(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, np.ndarray | np.void) else value


def has_derivative(run: Recording, callee: Any, result: Any) -> bool:
    if type(result) is float or is_leaf(result):
        return True
    if np.asarray(result).dtype.kind not in "biu":
        refuse_dtype(run, name_of(callee), np.asarray(result))
    return False


def outline(value: Any) -> Any:
    """Return what has a value's shape and dtype, but does not keep a large temporary alive."""
    if not isinstance(value, np.ndarray):
        return value
    if value.nbytes > 1024 and value.flags.c_contiguous:
        return np.ndarray(value.shape, value.dtype, bytes(value.itemsize), 0, (0,) * value.ndim)
    return value.view()
