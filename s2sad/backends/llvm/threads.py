"""The pool of threads that runs the parts of a long loop.

How a loop is cut into parts depends on its size alone, so results do not depend on the threads.
Whoever is free claims the next part, the caller included: a worker that is asleep, descheduled or
lost in a fork only makes the loop slower. The caller holds the GIL, so there is one job at a time.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from functools import cache
from typing import Any

from s2sad.backends.llvm.assembly import jit
from s2sad.backends.llvm.assembly.code import (
    LIMIT,
    Variable,
    call,
    closure,
    leave,
    load,
    loop,
    offset,
    repeat,
    store,
    symbol,
    when,
)
from s2sad.backends.llvm.assembly.module import write
from s2sad.backends.llvm.assembly.registers import (
    NULL,
    ONE,
    TRUE,
    ZERO,
    Int,
    Reg,
    emit,
    integer,
    smaller,
)
from s2sad.backends.llvm.library import poll, routine
from s2sad.support.switches import enabled

MOST_PARTS = 64
GRAIN = 200_000  # instructions, below which a part is not worth another thread's attention
_SPINS = 1 << 12  # for which an idle worker stays awake: about a tenth of a millisecond

_C_LONG = f"i{8 * ctypes.sizeof(ctypes.c_long)}"

# The shared state. What different threads write lies in different cache lines.
_LINE = 64
_WANTED, _STARTED, _IS_BUSY = 0, 8, 16
_JOB, _BODY, _CONTEXT, _COUNT, _PARTS = range(_LINE, _LINE + 40, 8)
_DONE = 2 * _LINE
_WORKERS = 3 * _LINE  # for each, whether it sleeps and the lock that it sleeps on
_UNCLAIMED = _WORKERS + MOST_PARTS * _LINE
_state = (ctypes.c_int64 * ((_UNCLAIMED + (MOST_PARTS + 1) * _LINE) // 8))()
_ORIGIN = -ctypes.addressof(_state) % _LINE


def _at(place: Int | int) -> Reg:
    return offset(symbol("s2sad_threads"), place)


def fetch(memory: Reg, at: Int | int = 0) -> Any:
    return emit("i64", f"load atomic i64, {offset(memory, at)} acquire, align 8")


def publish(value: Int, memory: Reg, at: Int | int = 0) -> None:
    write(f"store atomic {value}, {offset(memory, at)} release, align 8")


def _read(place: Int | int) -> Any:
    return fetch(_at(place))


def _publish(value: Int, place: Int | int) -> None:
    publish(value, _at(place))


def _update(operation: str, place: Int | int, value: Int) -> Any:
    return emit("i64", f"atomicrmw {operation} {_at(place)}, {value} acq_rel")


def _pause(spins: Int) -> None:
    """Wait a moment, and now and then let another process have the core."""
    if jit.host()[0].startswith("x86"):
        call("void", "llvm.x86.sse2.pause")
    if os.name == "posix":
        with when((spins & 255).eq(255)):
            call("i32", "sched_yield")


def _quotient(a: Int, b: Int) -> Int:
    return a.binary("udiv", b)


@routine("void", "i64")
def _take_parts(thread: Int) -> None:
    """Run parts of the present loop until none is left.

    Each thread starts at its own share, which its cache may still hold from the last loop.
    """
    parts = _read(_PARTS)
    first, done = _quotient(thread * parts, _read(_STARTED) + 1), Variable(ZERO)
    for k in loop(parts):
        part = (first + k) & (parts - 1)
        flag = part * _LINE + _UNCLAIMED
        with when(_read(flag).ne(0)), when(_update("xchg", flag, ZERO).ne(0)):
            # The job cannot end before this part does, so it is now safe to read.
            count, total = load("i64", _at(_COUNT)), _read(_PARTS)
            ends = (_quotient(count * (part + end), total) for end in (0, 1))
            call("void", load("ptr", _at(_BODY)), load("ptr", _at(_CONTEXT)), part, *ends)
            done.set(done.get() + 1)
    with when(done.get() > 0):
        _update("add", _DONE, done.get())


@routine("void", "ptr")
def _work(number: Reg) -> None:
    thread, seen, spins = number.cast("ptrtoint", "i64"), Variable(ZERO), Variable(ZERO)
    own = thread * _LINE + _WORKERS
    with repeat(lambda: TRUE):
        job = _read(_JOB)
        with when(job.ne(seen.get())):
            seen.set(job)
            spins.set(ZERO)
            _take_parts(thread)
        _pause(spins.get())
        spins.set(spins.get() + 1)
        with when(spins.get() > _SPINS):
            _publish(ONE, own)
            call(
                "i32", "PyThread_acquire_lock", load("ptr", _at(own + 8)), ONE.cast("trunc", "i32")
            )
            spins.set(ZERO)


def _start_workers() -> None:
    """Start the threads that are wanted.

    If the system refuses a thread, go on with those that there are.
    """
    for _ in loop(_read(_WANTED) - 1 - _read(_STARTED)):
        thread, lock = _read(_STARTED) + 1, call("ptr", "PyThread_allocate_lock")
        with when(lock.ne(NULL)):
            call("i32", "PyThread_acquire_lock", lock, ONE.cast("trunc", "i32"))
            store(lock, _at(thread * _LINE + _WORKERS + 8))
            _publish(ZERO, thread * _LINE + _WORKERS)
            body = Reg("ptr", "@s2sad_work")
            name = call("i64", "PyThread_start_new_thread", body, thread.cast("inttoptr", "ptr"))
            with when(name.ne(-1)):
                _publish(thread, _STARTED)
    _publish(smaller(_read(_WANTED), _read(_STARTED) + 1), _WANTED)


@routine("i1", "ptr")
def may_go_on(stop: Reg) -> Reg:
    """Tell a part whether to go on. The thread that called the kernel also answers Ctrl-C here.

    `stop` holds whether it was interrupted, whether a part has given up, and that thread's name.
    """
    is_caller = (
        call("i64", "PyThread_get_thread_ident").cast("trunc", _C_LONG).eq(load(_C_LONG, stop, 16))
    )
    with when(is_caller & fetch(stop).eq(0)), when(~poll()):
        publish(ONE, stop)
    result: Reg = (fetch(stop) | fetch(stop, 8)).eq(0)
    return result


def share(body: Reg, context: Reg, count: Int, cost: Int) -> Any:
    """Call `body(context, part, first, last)` over a range, and return the number of parts."""
    return share_and_poll(body, context, count, cost, NULL)


@routine("i64", "ptr", "ptr", "i64", "i64", "ptr")
def share_and_poll(body: Reg, context: Reg, count: Int, cost: Int, stop: Reg) -> Reg:
    """Do the same, and answer Ctrl-C while waiting if there is a `stop`.

    If the workers are busy with another loop, this thread takes all the parts.
    """
    most = smaller(smaller(_quotient(cost, integer(GRAIN)), count), MOST_PARTS)
    with when(most < 2):
        call("void", body, context, 0, 0, count)
        leave(ONE)
    parts: Int = ONE << (63 - call("i64", "llvm.ctlz.i64", most, TRUE, is_pure=True))
    with when(_update("xchg", _IS_BUSY, ONE).ne(0), likely=False):
        for part in loop(parts):
            call(
                "void", body, context, part, *(_quotient(count * (part + k), parts) for k in (0, 1))
            )
        leave(parts)
    with when(_read(_STARTED) + 1 < _read(_WANTED), likely=False):
        _start_workers()
    for place, value in (_BODY, body), (_CONTEXT, context), (_COUNT, count):
        store(value, _at(place))
    _publish(parts, _PARTS)
    _publish(ZERO, _DONE)
    for part in loop(parts):
        _publish(ONE, part * _LINE + _UNCLAIMED)
    _publish(_read(_JOB) + 1, _JOB)
    for k in loop(smaller(_read(_WANTED), parts) - 1):
        own = (k + 1) * _LINE + _WORKERS
        with when(_read(own).ne(0)), when(_update("xchg", own, ZERO).ne(0)):
            call("void", "PyThread_release_lock", load("ptr", _at(own + 8)))
    _take_parts(ZERO)
    spins = Variable(ZERO)
    with when(_read(_DONE) < parts), repeat(lambda: _read(_DONE) < parts):
        _pause(spins.get())
        spins.set(spins.get() + 1)
        with when((spins.get() & 0xFFFF).eq(0), likely=False):
            # While tracemalloc runs, a worker that allocates waits for the GIL.
            call("void", "PyEval_RestoreThread", call("ptr", "PyEval_SaveThread"))
            with when(stop.ne(NULL)):
                may_go_on(stop)
    _publish(ZERO, _IS_BUSY)
    return parts


def for_each(count: Int, cost: int, body: Callable[[Int], None]) -> None:
    """Write a loop whose iterations are independent and cannot bail out. `cost` is that of one."""

    def write_part(part: Int, first: Int, last: Int) -> None:
        start = first.narrowed(0, LIMIT)
        for k in loop((last - first).narrowed(0, LIMIT)):
            body(start + k)

    if enabled("threads"):
        share(*closure(["i64"] * 3, write_part)[:2], count, count * cost)
    else:
        write_part(ZERO, ZERO, count)


def wanted() -> Int:
    """Read the number of threads, for work whose result does not depend on how it is cut."""
    result: Int = _read(_WANTED)
    return result


def thread_count() -> int:
    """Return `S2SAD_NUM_THREADS`, or else the number of cores that this process may use."""
    chosen = os.environ.get("S2SAD_NUM_THREADS", "").strip()
    if chosen and not (chosen.isdecimal() and int(chosen) > 0):
        raise ValueError(f"S2SAD_NUM_THREADS must be a positive integer, not {chosen!r}")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(int(chosen or cores or 1), MOST_PARTS)


def _set(place: int, value: int) -> None:
    _state[(_ORIGIN + place) // 8] = value


def _forget_workers() -> None:
    _set(_STARTED, 0)
    _set(_IS_BUSY, 0)


@cache
def _announce() -> None:
    jit.provide("s2sad_threads", ctypes.addressof(_state) + _ORIGIN)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(_state))  # workers outlive the interpreter
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_forget_workers)


def configure() -> None:
    _announce()
    _set(_WANTED, thread_count())
