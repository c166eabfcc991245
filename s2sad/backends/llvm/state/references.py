"""The Python objects that a kernel borrows from its table, or holds and must release."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from s2sad.backends.llvm import library, pool
from s2sad.backends.llvm.assembly.code import call, load, offset, store, when
from s2sad.backends.llvm.assembly.module import CodeScope, inside, module, write
from s2sad.backends.llvm.assembly.registers import NULL, Int, Reg, integer
from s2sad.backends.llvm.state.checks import checks
from s2sad.backends.llvm.values import (
    ReferenceSlot,
)
from s2sad.backends.llvm.variants import (
    FAILED,
)


@dataclass(eq=False)
class Cursor:
    """The point up to which the code of a region has been written."""

    now: int = -1
    slots: list[ReferenceSlot] = field(default_factory=list)  # that it has not let go of


class References:
    """A kernel's slots, each of which holds one reference, and the regions that empty them.

    It also has the `prologue`, which is code that runs once, before all else.
    """

    def __init__(self, table: Reg) -> None:
        self.table, self._scope = table, module().scope
        self.top = self._scope  # the outermost scope of the kernel
        self.prologue = CodeScope(self._scope)
        write(self.prologue)
        self.cursor = Cursor()
        self.count = 0
        self._slots = Reg("ptr", module().register("ptr"), self._scope)

    def entry(self, index: int) -> Reg:
        """Return an object from the kernel's table."""
        item: Reg = load("ptr", load("ptr", self.table, library.LIST_ITEMS), 8 * index)
        return item

    def new_slot(self, *, lasting: bool = False) -> ReferenceSlot:
        with inside(self.prologue):
            address = offset(self._slots, 8 * self.count)
        slot = ReferenceSlot(address, None if lasting else self.cursor, self.cursor.now)
        self.count += 1
        if not lasting:
            self.cursor.slots.append(slot)
        return slot

    @contextmanager
    def region(self) -> Iterator[Cursor]:
        outer, self.cursor = self.cursor, Cursor()
        yield self.cursor
        self.cursor = outer

    def let_go(self, cursor: Cursor) -> None:
        """Drop a region's references that it has no more use for, so their memory is used again."""
        for slot in [s for s in cursor.slots if s.until <= cursor.now]:
            cursor.slots.remove(slot)
            self.clear(slot)

    def hold(self, item: Reg, failure: int = FAILED) -> ReferenceSlot:
        """Take charge of a new reference, which is null if an exception has been raised."""
        slot = self.new_slot()
        checks().require(item.ne(NULL), failure)
        self.replace(slot, item)
        return slot

    def new_block(self, size: Int) -> Reg:
        """Return a new reference to a block from the pool, or bail out."""
        block: Reg = pool.allocate(size)
        checks().require(block.ne(NULL), FAILED)
        return block

    def require_memory(self, has_memory: Reg) -> None:
        with when(~has_memory, likely=False):
            call("ptr", "PyErr_NoMemory")
        checks().require(has_memory, FAILED)

    def incref(self, item: Reg) -> None:
        library.incref(item)

    def replace(self, slot: ReferenceSlot, item: Reg) -> None:
        """Put a new reference in a slot, and drop the one that was there."""
        library.replace(slot.address, item)

    def clear(self, slot: ReferenceSlot) -> None:
        self.replace(slot, NULL)

    def keep(self, owners: Reg, item: Reg) -> None:
        """Add an object to the list in a slot, which is made when it is first needed."""
        with when(load("ptr", owners).eq(NULL), likely=False):
            store(made := call("ptr", "PyList_New", 0), owners)
            checks().require(made.ne(NULL), FAILED)
        checks().require(call("i32", "PyList_Append", load("ptr", owners), item).eq(0), FAILED)

    def drop_kept(self, owners: Reg) -> None:
        with when(load("ptr", owners).ne(NULL)):
            library.replace(owners, NULL)

    def release(self, slots: Reg, count: Int) -> None:
        library.release(slots, count)

    def declare_slots(self) -> None:
        """Make room for the slots, now that their number is known. They start empty."""
        size = 8 * self.count
        self._scope.allocas.append(f"{self._slots.text} = alloca [{size} x i8], align 8")
        self.prologue.lines.insert(0, f"store [{size} x i8] zeroinitializer, {self._slots}")

    def release_all(self) -> None:
        if self.count:
            self.release(self._slots, integer(self.count))


current = ContextVar[References]("references")
references = current.get
