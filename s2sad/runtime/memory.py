"""Where arrays lie in memory, whether they overlap, and copies of what they hold."""

from __future__ import annotations

import ctypes
import mmap
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

MEMORY = (np.ndarray, np.void)  # a record is a view of the array that it came from
_read_pointer = ctypes.c_size_t.from_address
_FIRST_FIELD = object.__basicsize__


def address(array: Any) -> int:
    """Return `array.ctypes.data`, which NumPy's ABI keeps first in the object, ten times faster."""
    return _read_pointer(id(array) + _FIRST_FIELD).value


def owner(array: Any) -> Any:
    """Return an array that spans all the memory from which this one was cut."""
    root = holder = array
    while holder is not None:
        if isinstance(holder, np.ndarray):
            root = holder
        elif isinstance(holder, bytearray | ctypes.Array | mmap.mmap):
            return np.frombuffer(memoryview(holder), np.uint8)
        lender = holder.obj if isinstance(holder, memoryview) else getattr(holder, "base", None)
        holder = None if lender is holder else lender  # an array of Cython's is its own base
    return root


def bounds(array: Any) -> tuple[int, int]:
    if array.flags.forc:
        return (start := address(array)), start + array.nbytes
    return np.lib.array_utils.byte_bounds(array)


def overlaps_itself(array: Any) -> bool:
    """Tell whether two elements may be the same memory, as in the result of `broadcast_to`."""
    if array.flags.forc:
        return False
    covered = array.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape)):
        if length > 1 and stride < covered:
            return True
        covered += stride * (length - 1)
    return False


def overlap(a: Any, b: Any) -> bool:
    if not np.may_share_memory(a, b):
        return False
    if not isinstance(a, np.ndarray | np.void):
        return True  # CuPy cannot limit the work of the exact test
    try:
        return bool(np.shares_memory(a, b, max_work=10_000))  # type: ignore[arg-type,unused-ignore]
    except np.exceptions.TooHardError:
        return True


def allocation_of(array: Any) -> int:
    """Return a number that is the same for arrays that were cut from the same memory."""
    return bounds(owner(np.asarray(array)))[0]


def addresses(array: Any) -> Any:
    """Return the address of each element."""
    axes = zip(np.indices(array.shape, sparse=True), array.strides)
    return np.broadcast_to(address(array) + sum(k * stride for k, stride in axes), array.shape)


def copied_together(arrays: list[Any]) -> list[Any]:
    """Copy arrays, keeping their strides and what they share."""
    starts, ends = zip(*map(bounds, arrays))
    block = np.zeros(max(ends) - min(starts), np.uint8)
    copies = []
    for array in arrays:
        offset = address(array) - min(starts)
        copies.append(np.ndarray(array.shape, array.dtype, block, offset, array.strides))
        copies[-1][...] = array
    return copies


class Backup:
    """What some arrays hold now, to be put back if a call has to be undone."""

    def __init__(self, arrays: Iterable[Any]) -> None:
        self._contents = [(array, array.copy()) for array in arrays]

    def restore(self) -> None:
        for array, contents in self._contents:
            if getattr(array.flags, "writeable", True):  # CuPy's arrays have no such flag
                array[...] = contents


class SnapshotCache:
    """Copies of arrays that may be overwritten. The last copy serves again while it is equal."""

    _WORTH_COMPARING, _WORTH_SHARING = 2048, 16384  # bytes

    def __init__(self) -> None:
        self._latest: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()
        self._seen: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def recurring(self, values: Sequence[Any], places: Iterable[int]) -> tuple[int, ...]:
        """Return those of the places that hold large arrays whose memory was asked about before."""
        found = []
        for k in places:
            if type(values[k]) is np.ndarray and values[k].nbytes >= self._WORTH_SHARING:
                if id(root := owner(values[k])) in self._seen:
                    found.append(k)
                self._seen[id(root)] = root
        return tuple(found)

    def of(self, value: Any) -> Any:
        if isinstance(value, list | tuple) and type(value) in (list, tuple):
            return type(value)(map(self.of, value))
        if not isinstance(value, np.ndarray):
            return value
        if value.nbytes < self._WORTH_COMPARING or value.dtype.hasobject:
            return np.array(value, order="K")
        key = address(value), value.shape, value.strides, value.dtype
        copy = self._latest.get(key)
        if copy is None or not same_bits(np.asarray(value), copy):
            copy = self._latest[key] = np.array(value, order="K")
        return copy


def same_bits(a: Any, b: Any) -> bool:
    if a.dtype.names is not None:
        return all(same_bits(a[name], b[name]) for name in a.dtype.names)
    if a.dtype.kind == "c":
        return same_bits(a.real, b.real) and same_bits(a.imag, b.imag)
    if a.itemsize not in (1, 2, 4, 8):
        return bool(a.tobytes() == b.tobytes())
    bits = f"u{a.itemsize}"
    return np.array_equal(a.view(bits), b.view(bits))


def overruns(target: Any, source: Any) -> bool:
    """Tell whether `target[...] = source` would read an element that it has already written.

    NumPy copies a source that overlaps its target, except between vectors that run the same way.
    There it only picks the end to start from, which is not enough if their strides differ.
    """
    if np.ndim(target) != 1 or np.shape(source)[-1:] != target.shape or source.size != target.size:
        return False
    step, pace = target.strides[0], source.strides[-1]
    if step == pace or step * pace <= 0 or not np.may_share_memory(target, source):
        return False
    if step < 0:
        return overruns(target[::-1], source[..., ::-1])
    gap, k = address(source) - address(target), np.arange(len(target))
    hit, rest = np.divmod(gap + k * pace, step)  # the element of the target that each one is
    is_earlier = hit > k if 0 < -gap < len(target) * pace else hit < k
    return bool(np.any(is_earlier & (rest == 0) & (hit >= 0) & (hit < len(target))))
