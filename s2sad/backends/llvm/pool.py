"""The pool of blocks, which hold the arrays and tapes of kernels.

A block is a Python object, and goes back to the pool when it is dropped. A lock guards the pool, so
that a thread without the GIL can take blocks too. Such a thread has a `PrivatePool` in front of it.
"""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from s2sad.backends.llvm import library
from s2sad.backends.llvm.assembly import jit
from s2sad.backends.llvm.assembly.code import (
    LIMIT,
    call,
    global_bytes,
    leave,
    load,
    loop,
    offset,
    procedure,
    repeat,
    stack,
    store,
    symbol,
    when,
)
from s2sad.backends.llvm.assembly.module import write
from s2sad.backends.llvm.assembly.registers import (
    FALSE,
    NULL,
    ONE,
    TRUE,
    ZERO,
    Int,
    Reg,
    emit,
    integer,
    larger,
    select,
)
from s2sad.backends.llvm.library import HEADER, TYPE, routine

POOL_LIMIT = 512 << 20  # bytes that the pool may hold between calls
_BINS = 4 * 64
_HUGE_PAGES = 14  # Linux's advice
_SHARERS = "s2sad_pool_sharers"

# Offsets in a block. `_HOME` is the private pool that gave it out, if any. Its data starts with
# `HELD` references, which it drops when it is dropped.
_NEXT, _BIN, _ALLOCATION, CAPACITY, _HOME, HELD = range(16, HEADER, 8)


def _pool() -> tuple[Reg, Reg]:
    """Return the heads of the free lists, and the count of the bytes on them."""
    return global_bytes("bins", 8 * _BINS), global_bytes("pooled", 8)


def _unlock() -> None:
    write(f"store atomic {ZERO}, {global_bytes('lock', 8)} release, align 8")


routine("void")(_unlock)  # for Python to call after a fork


@contextmanager
def _locked() -> Iterator[None]:
    with when(load("i64", symbol(_SHARERS)).ne(0), likely=False), repeat(lambda: was_held.ne(0)):
        was_held = emit("i64", f"atomicrmw xchg {global_bytes('lock', 8)}, {ONE} acquire")
    yield
    _unlock()


@contextmanager
def shared() -> Iterator[None]:
    """Enclose code in which other threads use the pool. At all other times the GIL guards it."""
    count = symbol(_SHARERS)
    store(load("i64", count) + 1, count)
    yield
    store(load("i64", count) - 1, count)


def _bin_of(size: Int) -> tuple[Int, Int]:
    """Return the capacity and the place of a block's bin. Each power of two has four."""
    last = larger(size, 64) - 1
    shift = 61 - call("i64", "llvm.ctlz.i64", last, TRUE, is_pure=True)
    quarters = last >> shift
    return (quarters + 1) << shift, (shift * 4 + quarters) * 8


def _push(block: Reg, bins: Reg) -> None:
    place = load("i64", block, _BIN)
    store(load("ptr", bins, place), block, _NEXT)
    store(block, bins, place)


def _pop(block: Reg, bins: Reg, place: Int) -> None:
    store(load("ptr", block, _NEXT), bins, place)
    store(ONE, block)


def _popped(bins: Reg) -> Iterator[Reg]:
    """Loop over the blocks on some free lists, and take each off."""
    for k in loop(integer(_BINS)):

        def has_block(place: Int = k * 8) -> Any:
            return load("ptr", bins, place).ne(NULL)

        with when(has_block()), repeat(has_block):
            _pop(block := load("ptr", bins, k * 8), bins, k * 8)
            yield block


def _free(block: Reg) -> None:
    call("void", "PyMem_RawFree", load("ptr", block, _ALLOCATION))


@routine("ptr", "i64", is_hot=True)
def take(size: Int) -> Reg:
    """Return a block, or null. Any thread may call this."""
    with when(~size.is_below(LIMIT), likely=False):
        leave(NULL)
    (capacity, place), (bins, pooled) = _bin_of(size), _pool()
    with _locked():
        block = load("ptr", bins, place)
        with when(block.ne(NULL), likely=True):
            _pop(block, bins, place)
            store(load("i64", pooled) - capacity, pooled)
    with when(block.ne(NULL), likely=True):
        store(NULL, block, _HOME)
        leave(block)
    made: Reg = _new_block(capacity, place)
    return made


@routine("ptr", "i64", "i64")
def _new_block(capacity: Int, place: Int) -> Reg:
    # Large blocks start at varied places in a page, or they would compete for the same cache sets.
    turn = emit("i64", f"atomicrmw add {global_bytes('turn', 8)}, i64 {5 * 64} monotonic")
    stagger = select(capacity >= 1 << 15, turn & 4095, 0)
    raw = call("ptr", "PyMem_RawMalloc", capacity + stagger + 2 * HEADER)
    with when(raw.eq(NULL), likely=False):
        leave(NULL)
    start = raw.cast("ptrtoint", "i64")
    if sys.platform == "linux":
        with when(capacity >= 4 << 20):
            pages = offset(raw, -start & 4095), capacity - 4096
            call("i32", "madvise", *pages, library.c_int(_HUGE_PAGES))
    block: Reg = offset(raw, (-start & 63) + stagger)
    fields = {0: ONE, TYPE: symbol("s2sad_block"), _BIN: place, _ALLOCATION: raw}
    for at, value in (fields | {CAPACITY: capacity, _HOME: NULL, HELD: ZERO}).items():
        store(value, block, at)
    return block


@routine("ptr", "i64", is_hot=True)
def allocate(size: Int) -> Reg:
    """Return a block, or null with an exception set."""
    block: Reg = take(size)
    with when(block.eq(NULL), likely=False):
        call("ptr", "PyErr_NoMemory")
    return block


@routine("void", "ptr", is_hot=True)
def _recycle(block: Reg) -> None:
    """Give a block back. Any thread may do so with one that holds no references."""
    with when(load("i64", block, HELD).ne(0), likely=False):
        drop_held(block, library.release)
    bins, pooled = _pool()
    with _locked():
        total = load("i64", pooled) + load("i64", block, CAPACITY)
        with when(total <= POOL_LIMIT, likely=True):
            _push(block, bins)
            store(total, pooled)
    with when(total > POOL_LIMIT, likely=False):
        _free(block)


def drop_held(block: Reg, release: Callable[[Reg, Int], object]) -> None:
    release(offset(block, HEADER), load("i64", block, HELD))
    store(ZERO, block, HELD)


@routine("i64")
def _empty_pool() -> Reg:
    bins, pooled = _pool()
    with _locked():
        for block in _popped(bins):
            _free(block)
        freed: Reg = load("i64", pooled)
        store(ZERO, pooled)
    return freed


def discard(slot: Reg) -> None:
    """Give the block in a slot back to the system. Any thread may do this."""
    _free(load("ptr", slot))
    store(NULL, slot)


@routine("ptr", "ptr", "i64", "i64")
def grow(slot: Reg, used: Int, needed: Int) -> Reg:
    """Move the used bytes of the block in a slot to a larger one. Return that, or null."""
    old = load("ptr", slot)
    block: Reg = take(larger(needed, used * 2))
    with when(block.ne(NULL)):
        store(block, slot)
        with when(old.ne(NULL)):
            data = offset(block, HEADER), offset(old, HEADER)
            call("void", "llvm.memcpy.p0.p0.i64", *data, used, FALSE)
            _free(old)  # the next call will not need a block that small
    return block


class PrivatePool:
    """The free lists of a thread without the GIL, with its own count of references.

    It counts only those to blocks that it gave out, which no other thread sees meanwhile. The
    kernel keeps all other owners alive. Its procedures are compiled with the kernels that use them.
    """

    def __init__(self) -> None:
        self._bins = stack(8 * _BINS)
        store(Reg(f"[{_BINS} x ptr]", "zeroinitializer"), self._bins)

    def _call(self, result: str, body: Callable[..., Reg | None], *args: Reg) -> Any:
        types = ["ptr", *(arg.type for arg in args)]
        name = procedure(f"private{body.__name__}", result, types, body, "noinline")
        return call(result, name, self._bins, *args)

    def allocate(self, size: Int) -> Reg:
        block: Reg = self._call("ptr", _allocate, size)
        return block

    def incref(self, item: Reg) -> None:
        self._call("void", _incref, item)

    def replace(self, slot: Reg, item: Reg) -> None:
        self._call("void", _replace, slot, item)

    def release(self, slots: Reg, count: Int) -> None:
        for k in loop(count):
            self.replace(offset(slots, k * 8), NULL)

    def add_to(self, slot: Reg, item: Reg) -> Reg:
        """Have the block in a slot hold a reference. Tell whether there was memory for that."""
        has_room: Reg = self._call("i1", _add_to, slot, item)
        return has_room

    def close(self) -> None:
        self._call("void", _give_back)


@contextmanager
def _if_from(bins: Reg, item: Reg) -> Iterator[None]:
    with (
        when(item.ne(NULL)),
        when(load("ptr", item, TYPE).eq(symbol("s2sad_block"))),
        when(load("ptr", item, _HOME).eq(bins)),
    ):
        yield


def _allocate(bins: Reg, size: Int) -> Reg:
    _, place = _bin_of(size)
    with when((block := load("ptr", bins, place)).ne(NULL), likely=True):
        _pop(block, bins, place)
        leave(block)
    taken: Reg = take(size)
    with when(taken.ne(NULL)):
        store(bins, taken, _HOME)
    return taken


def _incref(bins: Reg, item: Reg) -> None:
    with _if_from(bins, item):
        store(load("i64", item) + 1, item)


def _replace(bins: Reg, slot: Reg, item: Reg) -> None:
    old = load("ptr", slot)
    store(item, slot)
    with _if_from(bins, old):
        store(count := load("i64", old) - 1, old)
        with when(count.eq(0)):
            _push(old, bins)


def _add_to(bins: Reg, slot: Reg, item: Reg) -> Reg:
    with _if_from(bins, item):
        with when(load("ptr", slot).eq(NULL)), when(grow(slot, ZERO, integer(1024)).eq(NULL)):
            leave(FALSE)
        count = load("i64", load("ptr", slot), HELD)
        is_full = load("i64", load("ptr", slot), CAPACITY).eq(count * 8)
        with when(is_full), when(grow(slot, count * 8, ZERO).eq(NULL)):
            leave(FALSE)
        store(item, load("ptr", slot), count * 8 + HEADER)
        store(count + 1, load("ptr", slot), HELD)
        store(load("i64", item) + 1, item)
    return TRUE


def _give_back(bins: Reg) -> None:
    for block in _popped(bins):
        _recycle(block)


def _run(name: str, result: Any) -> Any:
    return ctypes.PYFUNCTYPE(result)(jit.address_of(name))()


def release_memory() -> int:
    """Give the memory that kernels keep between calls back to the system. Return its size."""
    return int(_run("s2sad_empty_pool", ctypes.c_int64)) if library.is_installed() else 0


def _unlock_in_child() -> None:
    """A thread that held the lock is not there after a fork."""
    if library.is_installed():
        _run("s2sad_unlock", None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_in_child)
