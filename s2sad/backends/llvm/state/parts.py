"""The state of code that runs on any thread. It cannot bail out, but has the kernel do so."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from s2sad.backends.llvm import pool, threads
from s2sad.backends.llvm.assembly.code import call, label, load, offset, stack, store, when
from s2sad.backends.llvm.assembly.module import CodeScope, inside, write
from s2sad.backends.llvm.assembly.registers import NULL, ZERO, Int, Reg, integer
from s2sad.backends.llvm.state import assumptions, checks, made_current, open_loops, references
from s2sad.backends.llvm.state.polling import Poller
from s2sad.backends.llvm.values import ReferenceSlot
from s2sad.backends.llvm.variants import FAILED, assumption

LARGEST_BLOCK = 1 << 21  # bytes; threads had better share the work on one larger array

_TOO_DEEP_FOR_THREADS = 100  # loops


class _PartReferences(references.References):
    """The references of code that runs on any thread. It can hold blocks, and no other object."""

    def __init__(self, kernel: references.References) -> None:
        self._pool = pool.PrivatePool()
        super().__init__(kernel.table)
        self.top = kernel.top

    def hold(self, item: Reg, failure: int = FAILED) -> ReferenceSlot:
        raise assumptions.Disproved(assumption("parts", assumptions.assumptions().line))

    def new_block(self, size: Int) -> Reg:
        assumptions.assumptions().speculate("parts", size <= LARGEST_BLOCK)
        self.require_memory((block := self._pool.allocate(size)).ne(NULL))
        return block

    def require_memory(self, has_memory: Reg) -> None:
        assumptions.assumptions().speculate("parts", has_memory)

    def incref(self, item: Reg) -> None:
        self._pool.incref(item)

    def replace(self, slot: ReferenceSlot, item: Reg) -> None:
        self._pool.replace(slot.address, item)

    def keep(self, owners: Reg, item: Reg) -> None:
        self.require_memory(self._pool.add_to(owners, item))

    def drop_kept(self, owners: Reg) -> None:
        with when((block := load("ptr", owners)).ne(NULL)):
            pool.drop_held(block, self.release)

    def release(self, slots: Reg, count: Int) -> None:
        self._pool.release(slots, count)

    def close(self) -> None:
        self.declare_slots()
        self.release_all()
        self._pool.close()


def is_in_part() -> bool:
    return isinstance(references.references(), _PartReferences)


class RunningParts:
    """The parts of one loop. `stop` says whether it was interrupted, and why a part gave up."""

    def __init__(self) -> None:
        self.stop = stack(24)
        for at, value in enumerate([ZERO, ZERO, call("i64", "PyThread_get_thread_ident")]):
            store(value, self.stop, 8 * at)
        self._reason = offset(self.stop, 8)
        self._checks: checks.Checks | None = None

    @contextmanager
    def inside(self) -> Iterator[Poller]:
        """Enclose the body of the procedure that threads run."""
        self._checks = own = checks.Checks(checks.checks().covers_arithmetic)
        held = _PartReferences(references.references())
        loops = open_loops.OpenLoops(own)
        loops.depth = _TOO_DEEP_FOR_THREADS
        parts: dict[ContextVar[Any], object] = {
            checks.current: own,
            assumptions.current: assumptions.assumptions().checked_by(own),
            open_loops.current: loops,
            references.current: held,
        }
        with made_current(parts):
            yield Poller(own, self._may_go_on)
            own.settle()
        end = label()
        with inside(CodeScope(None)) as exits:  # nothing that the body defines dominates them
            exits.allocas = held.prologue.allocas
            for code, name in own.exits.items():
                write(f"br label %{end}", f"{name}:")
                if code != FAILED:
                    threads.publish(integer(code), self._reason)
            write(f"br label %{end}", f"{end}:")
            held.close()
        write(exits)

    def _may_go_on(self) -> Reg:
        result: Reg = threads.may_go_on(self.stop)
        return result

    def bail_out_likewise(self) -> None:
        """Have the kernel bail out if a part did."""
        assert self._checks is not None
        outer = checks.checks()
        outer.has_written |= self._checks.has_written
        outer.require(threads.fetch(self.stop).eq(0), FAILED)
        for code in sorted(self._checks.exits.keys() - {FAILED}):
            outer.require(threads.fetch(self._reason).ne(code), code)
