"""Tapes as arrays of records. Every tape of one loop, however often it runs, shares one store.

A tiny array is a *row* of its record, and the backward sweep reads it there. Any other array is
saved by reference, as a block from the pool: copying it costs more than that.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from s2sad.backends.llvm import library, pool
from s2sad.backends.llvm.assembly.code import (
    BYTES,
    LIMIT,
    Variable,
    call,
    global_bytes,
    load,
    loop,
    offset,
    stack,
    store,
    when,
)
from s2sad.backends.llvm.assembly.module import inside
from s2sad.backends.llvm.assembly.registers import (
    HIGHEST,
    NULL,
    ONE,
    ZERO,
    Int,
    Reg,
    atom,
    integer,
    larger,
    select,
    smaller,
)
from s2sad.backends.llvm.loops import each_index
from s2sad.backends.llvm.program import NONE
from s2sad.backends.llvm.state.allocation import allocator
from s2sad.backends.llvm.state.open_loops import open_loops
from s2sad.backends.llvm.state.references import references
from s2sad.backends.llvm.transport import TransportForm, crossing_shape, referable, simplified
from s2sad.backends.llvm.values import Memory, size_of
from s2sad.ir.nodes import Value
from s2sad.ir.types import Array
from s2sad.support.frozen import frozen

MOST_PARTS = 16  # of a loop of the user's
_DIRECTORY_RECORD = 8 * (1 + MOST_PARTS)
_LARGE_BLOCK = 1 << 21  # bytes


@frozen()
class RecordLayout:
    """The layout of one record: each part of a saved value is at an offset, or in its register."""

    forms: list[tuple[tuple[int, ...] | None, bool]]
    sources: list[list[int | Reg]]
    size: int

    def describe(self) -> Any:
        """Return it as plain data, for the kernel of a pullback. Its registers are constants."""
        sources = [[[s.value] if isinstance(s, Reg) else s for s in row] for row in self.sources]
        return [self.forms, sources, self.size]

    @staticmethod
    def described(description: Any) -> RecordLayout:
        forms, sources, size = description
        return RecordLayout(
            [(None if shape is None else tuple(shape), is_dense) for shape, is_dense in forms],
            [[integer(*s) if isinstance(s, list) else s for s in row] for row in sources],
            size,
        )


class _RecordWriter:
    """The fields of a record, by offset. What is saved twice has one."""

    def __init__(self) -> None:
        self._parts: dict[int, Reg] = {}
        self._rows: dict[int, Memory] = {}
        self.size = 0

    def add(self, part: Reg) -> int:
        for place, other in self._parts.items():
            if part.type == other.type and part.is_same(other):
                return place
        self._parts[place := self.size] = part
        self.size += BYTES[part.type]
        return place

    def add_row(self, array: Memory) -> int:
        for place, other in self._rows.items():
            if array.is_same(other) and array.tag == other.tag:
                return place
        self._rows[place := self.size + -self.size % array.dtype.alignment] = array
        self.size = place + (size_of(array.dims).value or 1) * array.dtype.itemsize
        return place

    def write(self, record: Reg, tag: str) -> None:
        for place, part in self._parts.items():
            store(part, record, place, tag)
        for place, array in self._rows.items():
            row = allocator().memory(array.dtype, array.dims, offset(record, place), array.origin)
            for index in each_index(array.dims, unroll=True):
                row[index] = array[index]


class _Storage:
    """Where records go: the slots of their block and of their owners, and how full the block is."""

    def __init__(self, block: Reg, owners: Reg, last_size: Reg) -> None:
        self.block, self.owners, self.last_size = block, owners, last_size
        self.data, self.used, self.capacity = Variable(NULL), Variable(ZERO), Variable(ZERO)

    def move_to(self, block: Reg) -> None:
        self.data.set(offset(block, library.HEADER))
        self.capacity.set(load("i64", block, pool.CAPACITY))


class TapeStore:
    """The growing array of records that holds the tapes of one loop."""

    def __init__(self, name: str, *, outlives: bool) -> None:
        self.name, self.outlives = name, outlives
        self.record: RecordLayout | None = None
        block, owners = (references().new_slot(lasting=True).address for _ in range(2))
        last_size = global_bytes(name.replace(" ", "_"), 8)
        with inside(references().prologue):
            self._storage = _Storage(block, owners, last_size)

    @property
    def used(self) -> Int:
        count: Int = self._storage.used.get(0, LIMIT)
        return count

    def reset(self) -> None:
        self._storage.used.set(ZERO)
        references().drop_kept(self._storage.owners)

    def held(self) -> list[Reg]:
        """Return the objects that a pullback has to hold, blocks first. Some may be null."""
        return [load("ptr", slot) for slot in (self._storage.block, self._storage.owners)]

    def adopt(self, description: Any, held: Reg) -> None:
        """Read what the forward kernel saved, given the tuple of what it `held`."""
        self.record = RecordLayout.described(description)
        self._storage.data.set(offset(call("ptr", "PyTuple_GetItem", held, 0), library.HEADER))

    def push(self, values: Sequence[Value], items: Sequence[Any]) -> None:
        record = _RecordWriter()
        forms: list[tuple[tuple[int, ...] | None, bool]] = []
        sources: list[list[int | Reg]] = []
        for value, item in zip(values, items):
            if (shape := crossing_shape(item)) is not None:
                forms.append((shape, True))
                sources.append([record.add_row(item)])
                continue
            item = referable(item)
            form = TransportForm(value, None, isinstance(item, Memory) and item.is_dense)
            row = [
                simplified(part) if self._is_at_hand(part) else record.add(part)
                for part in form.parts(item)
            ]
            if form.has_owner and item is not None:
                if isinstance(row[0], int):
                    self.keep_alive(item.owner)
                elif item.slot is not None:
                    item.slot.until = math.inf
            forms.append((None, form.is_dense))
            sources.append(row)
        self.record = RecordLayout(forms, sources, record.size)
        self._make_room(record.size)
        used = self.used
        record.write(
            offset(self._storage.data.get(), used * record.size, in_bounds=True), self.name
        )
        self._storage.used.set(used + 1)

    def _is_at_hand(self, part: Reg) -> bool:
        if self.outlives:
            return isinstance(part, Int) and part.value is not None
        return part.is_visible_in(references().top)

    def keep_alive(self, owner: Reg) -> None:
        with when(owner.ne(NULL)):
            references().keep(self._storage.owners, owner)

    def _make_room(self, size: int) -> None:
        """Make sure that there is room for one more record.

        A loop that knows its count makes room before it starts. Growth is by doubling.
        """
        loop = open_loops().innermost
        if size and loop is None:
            self._reserve(ONE, size)
        elif size and loop is not None:
            with inside(loop.before):
                self._reserve(loop.count, size)

    def _reserve(self, count: Int, size: int) -> None:
        used = self.used
        needed = smaller(used + count, HIGHEST // 4 // size) * size
        with when(needed > self._storage.capacity.get(), likely=False):
            wanted = larger(needed, load("i64", self._storage.last_size))
            block = pool.grow(self._storage.block, used * size, wanted)
            references().require_memory(block.ne(NULL))
            self._storage.move_to(block)

    def finish(self) -> None:
        """Note the size, so that the next call need not grow its store step by step."""
        if self.record is not None:
            store(self.used * self.record.size, self._storage.last_size)

    def read(self, position: Int, values: Sequence[Value]) -> list[Any]:
        if self.record is None:  # the loop that would have saved is never reached
            blanks = [TransportForm(value, None, True) for value in values]
            return [form.assemble(form.parts(None)) for form in blanks]
        record = offset(self._storage.data.get(), position * self.record.size, in_bounds=True)
        loaded: dict[int, Reg] = {}
        items = []
        for value, (shape, is_dense), row in zip(values, self.record.forms, self.record.sources):
            if shape is not None:
                assert isinstance(value.type, Array) and isinstance(row[0], int)
                dims, data = tuple(map(integer, shape)), offset(record, row[0], in_bounds=True)
                items.append(allocator().memory(value.type.dtype, dims, data, value))
                continue
            form = TransportForm(value, None, is_dense)
            for source, (type, bounds) in zip(row, form.layout()):
                if isinstance(source, int) and source not in loaded:
                    part = load(type, record, source, self.name)
                    loaded[source] = atom(part.text, *bounds) if bounds else part
            items.append(form.assemble([loaded[s] if isinstance(s, int) else s for s in row]))
        return items


class SplitTape(TapeStore):
    """The tapes of a loop that runs on threads, with an array of records for each of its parts.

    Outside the parts it is a *directory*, with a record for each run of the loop: the number of
    parts, and where each has left off.
    """

    def __init__(self, name: str, *, outlives: bool) -> None:
        super().__init__(name, outlives=outlives)
        self._blocks, self._holders = _slots_of_parts(), _slots_of_parts()
        self._last_sizes = global_bytes(name.replace(" ", "_") + "_parts", 8 * MOST_PARTS)
        with inside(references().prologue):
            self._ends = stack(8 * MOST_PARTS)
            self._clear_ends()
        self._directory = self._storage

    def held(self) -> list[Reg]:
        directory, owners = super().held()
        parts = (
            load("ptr", x, 8 * k) for x in (self._blocks, self._holders) for k in range(MOST_PARTS)
        )
        return [directory, *parts, owners]

    def adopt(self, description: Any, held: Reg) -> None:
        super().adopt(description, held)
        self._blocks = stack(8 * MOST_PARTS)  # borrowed, and so not in slots
        for part in loop(integer(MOST_PARTS)):
            block = call("ptr", "PyTuple_GetItem", held, part + 1)
            store(select(block.eq(references().entry(NONE)), NULL, block), self._blocks, 8 * part)

    def _clear_ends(self) -> None:
        for k in range(MOST_PARTS):
            store(ZERO, self._ends, 8 * k)

    def reset(self) -> None:
        super().reset()
        if self._storage is self._directory:
            self._clear_ends()
            for part in loop(integer(MOST_PARTS)):
                references().drop_kept(offset(self._holders, 8 * part))

    @contextmanager
    def in_part(self, part: Int, *, is_read_there: bool) -> Iterator[None]:
        """Switch to a part's own records.

        A large block that nothing will read later is freed, so that there is one for each thread.
        """
        places = (offset(x, 8 * part) for x in (self._blocks, self._holders, self._last_sizes))
        self._storage = own = _Storage(*places)
        own.used.set(load("i64", self._ends, 8 * part))
        with when((block := load("ptr", own.block)).ne(NULL)):
            own.move_to(block)
        yield
        if is_read_there:
            self.reset()
            with when(own.capacity.get() > _LARGE_BLOCK, likely=False):
                pool.discard(own.block)
                own.capacity.set(ZERO)
        store(self.used, self._ends, 8 * part)
        store(own.capacity.get(), own.last_size)
        self._storage = self._directory

    def add_to_directory(self, parts: Int) -> None:
        self._reserve(ONE, _DIRECTORY_RECORD)
        record = self.directory(used := self.used)
        store(parts, record)
        for k in range(MOST_PARTS):
            store(load("i64", self._ends, 8 * k), record, 8 * k + 8)
        self._storage.used.set(used + 1)

    def directory(self, position: Int) -> Reg:
        return offset(self._storage.data.get(), position * _DIRECTORY_RECORD)

    def finish(self) -> None:
        """The parts have noted their sizes."""


def _slots_of_parts() -> Reg:
    """Return the address of adjacent slots, one for each part."""
    return [references().new_slot(lasting=True) for _ in range(MOST_PARTS)][0].address
