"""The shadow table, which finds where a value's adjoint lives from the value's identity.

The forward pass turns identities into slots: a slot number for a scalar, and for an array its
place in an allocation. The tape holds only slots, and each run of a pullback has its own
`AdjointTable` to fill them.
"""

from __future__ import annotations

import sys
import weakref
from bisect import bisect_right, insort
from collections.abc import Callable, MutableMapping
from typing import Any, NamedTuple

import numpy as np

from s2sad.runtime.arithmetic import SINGLE, scatter_add, unbroadcast
from s2sad.runtime.memory import MEMORY, address, addresses, bounds, overlaps_itself, owner
from s2sad.runtime.structure import attributes, float_fields, has_floats, store


class Allocation:
    """A block of memory whose floats have adjoints. These lie in a block of the same layout."""

    __slots__ = ("__weakref__", "_twin", "on_use", "size", "start")

    def __init__(self, start: int, end: int) -> None:
        self.start, self.size = start, end - start
        self.on_use: Callable[[], object] | None = None  # refuses, if the contents are out of date
        self._twin: Allocation | None = None

    def twin(self) -> Allocation:
        """Return what can stand for this one in a lasting record, without keeping it alive."""
        self._twin = self._twin or Allocation(self.start, self.start + self.size)
        return self._twin


class ArrayRegion(NamedTuple):
    """The slot of an array: where its elements lie in an allocation."""

    allocation: Allocation
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    is_whole: bool  # it is all of the allocation, in C order


AdjointSlot = int | ArrayRegion


def boxed(number: Any) -> Any:
    """Return an equal number that is a new object."""
    if type(number) in (float, complex) or isinstance(number, np.generic):
        negated = -number
        return -negated
    base: Any = float if isinstance(number, float) else complex
    box = base.__new__(type(number), number)
    for name, item in attributes(number).items():
        store(box, ("attr", name), item)
    return box


class Shadow:
    """The active values of one call. It keeps no temporary alive for long."""

    def __init__(self) -> None:
        self._numbers: dict[int, tuple[int, Any]] = {}  # id -> slot, and the number, to pin its id
        self._slots = 0
        self.bytes_tracked = 0  # of all the arrays that have been active
        self._sweep_at = 4096
        self._starts: list[int] = []
        # Each with its start, its end, and what watches its owner.
        self._allocations: dict[int, tuple[Allocation, int, int, Any]] = {}
        self._owners: dict[int, ArrayRegion] = {}  # by id, the arrays that are not views
        self._watched: dict[int, tuple[int, int]] = {}  # by each weak reference: start and owner
        self._freed: list[Any] = []  # the weak references of the owners that have died
        self._address: Callable[[Any], int] = address

    def slot_of(self, value: Any) -> AdjointSlot | None:
        """Return the slot of an active number or array, and None for anything else."""
        entry = self._numbers.get(id(value))
        if entry is not None:
            return entry[0]
        return self.region_of(value) if isinstance(value, MEMORY) else None

    def _forget_freed(self) -> None:
        while self._freed:
            start, key = self._watched.pop(id(self._freed.pop()))
            self._owners.pop(key, None)
            del self._allocations[start], self._starts[bisect_right(self._starts, start) - 1]

    def region_of(self, array: Any) -> ArrayRegion | None:
        if self._freed:
            self._forget_freed()
        region = self._owners.get(id(array))
        if region is not None and region.shape == array.shape and not region.allocation.on_use:
            return region
        if type(array) is not np.ndarray:
            array = np.asarray(array)
        dtype = array.dtype
        if not (self._starts and array.size and (dtype.kind == "f" or has_floats(dtype))):
            return None
        first = address(array)
        if index := bisect_right(self._starts, first):
            allocation = self._allocations[self._starts[index - 1]][0]
            if first < allocation.start + allocation.size:
                if allocation.on_use:
                    allocation.on_use()
                return _region_in(allocation, first, array)
        return None

    def add_number(self, number: Any, slot: int | None = None) -> tuple[Any, int]:
        """Box a number anew, and return the box and its slot: a new one, unless one is given."""
        if slot is None:
            slot = self._slots = self._slots + 1
        self._enter_number(number := boxed(number), slot)
        return number, slot

    def _enter_number(self, number: Any, slot: int) -> None:
        if len(self._numbers) >= self._sweep_at:
            self._forget_unreachable_numbers()
        self._numbers[id(number)] = slot, number

    def _forget_unreachable_numbers(self) -> None:
        entries = self._numbers.items()
        self._numbers = {key: entry for key, entry in entries if sys.getrefcount(entry[1]) > 2}
        self._sweep_at = max(4096, 2 * len(self._numbers))

    def slots(self) -> set[int]:
        """Return the slots of the numbers that may still be in use."""
        return {slot for slot, _ in self._numbers.values()}

    def add_array(self, array: Any) -> ArrayRegion:
        """Make active the whole allocation of a non-empty array for which `region_of` gave None."""
        if self._freed:
            self._forget_freed()
        if type(array) is np.ndarray and array.base is None and array.flags.c_contiguous:
            root, start = array, self._address(array)
            end = start + array.nbytes
            allocation = Allocation(start, end)
            parts = allocation, 0, array.shape, array.strides, array.dtype, True
            region = tuple.__new__(ArrayRegion, parts)
        else:
            root = owner(array := np.asarray(array))
            start, end = bounds(root)
            region = _region_in(allocation := Allocation(start, end), address(array), array)
        # Memory that another object lends can outlive the array, so that array is kept.
        watch: Any = root
        if root.base is None or type(root.base).__name__ == "PyCapsule":
            watch = weakref.ref(root, self._freed.append)
            self._watched[id(watch)] = start, id(root)
        self.bytes_tracked += end - start
        self._allocations[start] = allocation, start, end, watch
        insort(self._starts, start)
        if root is array:
            self._owners[id(array)] = region
        return region

    def clear(self) -> None:
        tables = self._numbers, self._starts, self._allocations, self._owners, self._watched
        for table in *tables, self._freed:
            table.clear()


def _region_in(allocation: Allocation, first: int, array: Any) -> ArrayRegion:
    is_whole = array.nbytes == allocation.size and array.flags.c_contiguous
    offset = first - allocation.start
    return ArrayRegion(allocation, offset, array.shape, array.strides, array.dtype, is_whole)


class AdjointTable:
    """The adjoints of one run of a pullback. One that nothing has added to is None.

    The results of the flat tape have negative slots. Once that is swept, theirs are in `flat`.
    """

    def __init__(self, blocks: MutableMapping[Allocation, Any] | None = None) -> None:
        self.numbers: dict[int, Any] = {}
        self.blocks = {} if blocks is None else blocks
        self.flat: Any = None

    def add_flat(self, length: int) -> None:
        """Make room for the adjoints of the flat tape, and move there those that it has so far."""
        self.flat = np.zeros(length).data
        for slot in [slot for slot in self.numbers if slot < 0]:
            self.flat[~slot] = self.numbers.pop(slot)

    def view(self, region: ArrayRegion) -> Any:
        allocation, offset, shape, strides, dtype, is_whole = region
        block = self.blocks.get(allocation)
        if block is None:
            if is_whole:
                block = self.blocks[allocation] = np.zeros(shape, dtype)
                return block
            # Of floats, not bytes: where a sweep is interpreted, it must be seen to be active.
            length = -(-allocation.size // dtype.itemsize)
            block = self.blocks[allocation] = np.zeros(length, dtype)
        elif is_whole and block.shape == shape and block.dtype is dtype:
            return block
        return np.ndarray(shape, dtype, block, offset, strides)

    def peek(self, slot: AdjointSlot) -> Any:
        if isinstance(slot, int):
            return self.flat[~slot] if slot < 0 and self.flat else self.numbers.get(slot)
        return self.view(slot) if slot.allocation in self.blocks else None

    def add(self, slot: AdjointSlot, adjoint: Any) -> None:
        """Add an adjoint of the value's shape. For a real value, it must be real."""
        if isinstance(slot, int):
            if slot < 0 and self.flat:
                self.flat[~slot] += float(adjoint)
                return
            known: Any = self.numbers.get(slot)
            if type(known) in SINGLE:  # a long sum would drift in single precision
                known = np.float64(1) * known
            self.numbers[slot] = adjoint if known is None else known + adjoint
            return
        if slot.is_whole and slot.allocation not in self.blocks and slot.dtype.names is None:
            self.blocks[slot.allocation] = np.array(adjoint, slot.dtype, order="C")
            return
        view = self.view(slot)
        if 0 in slot.strides and slot.dtype.names is None:  # it is broadcast
            view = view[tuple(slice(None if stride else 1) for stride in slot.strides)]
            adjoint = unbroadcast(np.broadcast_to(adjoint, slot.shape), view.shape)
        if view.dtype.names is not None or overlaps_itself(view):
            for target, part in zip(float_fields(view), float_fields(np.asarray(adjoint))):
                np.add.at(target, ..., part)  # type: ignore[arg-type]
        else:
            view += adjoint

    def assign(self, slot: AdjointSlot, tangent: Any) -> None:
        """Replace what a slot holds. In forward mode, the table holds tangents."""
        if isinstance(slot, int):
            if tangent is not None:
                self.numbers[slot] = tangent[()] if isinstance(tangent, np.ndarray) else tangent
        elif tangent is not None:
            self.view(slot)[...] = np.real(tangent) if slot.dtype.kind == "f" else tangent
        elif (view := self.peek(slot)) is not None:
            view[...] = 0

    def add_at(self, region: ArrayRegion, index: Any, adjoint: Any) -> None:
        fields = zip(float_fields(self.view(region)), float_fields(np.asarray(adjoint)))
        for target, part in fields:
            is_single = target.dtype.type in SINGLE and not overlaps_itself(target)
            (scatter_add if is_single else np.add.at)(target, index, part)

    def take(self, region: ArrayRegion) -> Any:
        """Return an adjoint and leave zero: the elements were written here, so had no past."""
        view = self.peek(region)
        if view is None:
            return None
        taken = view.copy()
        if overlaps_itself(view):
            repeats = np.ones(view.size, bool)
            repeats[np.unique(addresses(view), return_index=True)[1]] = False
            taken[repeats.reshape(view.shape)] = 0
        view[...] = 0
        return taken

    def release(self, slot: AdjointSlot) -> Any:
        """Return the adjoint of the one value made in a slot or an allocation, and free it."""
        if isinstance(slot, int):
            return self.numbers.pop(slot, None)
        adjoint = self.peek(slot)
        if adjoint is not None and not slot.is_whole and overlaps_itself(adjoint):
            adjoint = self.take(slot)
        self.free(slot.allocation)
        return adjoint

    def free(self, allocation: Allocation) -> None:
        self.blocks.pop(allocation, None)


class ListingTable(AdjointTable):
    """A table that lists the `regions` in use, without which a block has no known dtype."""

    def __init__(self) -> None:
        super().__init__()
        self.regions: dict[ArrayRegion, None] = {}

    def view(self, region: ArrayRegion) -> Any:
        self.regions[region] = None
        return super().view(region)

    def add(self, slot: AdjointSlot, adjoint: Any) -> None:
        if isinstance(slot, ArrayRegion):
            self.regions[slot] = None
        super().add(slot, adjoint)
