"""One run of a kernel: the references that it holds, and the ways in which it gives up.

A kernel never raises an exception of the user's program. It *bails out*: it undoes its writes,
and hands the call to Python with a code that says why. It may also *speculate*, that is, assume
what is nearly always so, and bail out with the name of the assumption if it was wrong.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from s2sad.backends.llvm import library
from s2sad.backends.llvm.assembly.code import (
    LIMIT,
    Variable,
    call,
    jump_unless,
    label,
    load,
    offset,
    spill,
    stack,
    store,
    symbol,
    when,
)
from s2sad.backends.llvm.assembly.module import Scope, inside, module, write
from s2sad.backends.llvm.assembly.registers import (
    FALSE,
    NULL,
    TRUE,
    ZERO,
    Atom,
    Int,
    Reg,
    all_of,
    assume_equal,
    constant,
    integer,
    select,
)
from s2sad.backends.llvm.flows import Flows
from s2sad.backends.llvm.program import LAST_ERROR
from s2sad.backends.llvm.values import (
    TINY,
    Dims,
    DType,
    Memory,
    Slot,
    dense_strides,
    known_shape,
    size_of,
)
from s2sad.backends.llvm.variants import (
    ANOMALY,
    FAILED,
    RAISED,
    assumption,
)
from s2sad.ir.nodes import Operation, Value
from s2sad.support.switches import enabled

_WORK_BETWEEN_POLLS = 1 << 22
_MOST_STACK_BYTES = 1 << 17  # of arrays; a thread may have as little as 512 KiB in all


class Disproved(Exception):
    """An assumption is seen to be false while the code is written, so it must be written again."""


@dataclass(eq=False)
class Cursor:
    """How far the code of a region has been written."""

    now: int = -1
    slots: list[Slot] = field(default_factory=list)  # that it has not let go of


@dataclass
class Counting:
    """A loop whose counter takes each value below `count`, and the scope just before it."""

    counter: Atom
    count: Int
    before: Scope
    follows_write: bool  # of an argument
    indexes_an_array: bool = False  # then it ends soon


class Frame:
    def __init__(
        self, flows: Flows, withdrawn: frozenset[int], table: Reg, is_forward: bool
    ) -> None:
        self.is_forward = is_forward  # a pullback has no Python form to fall back on
        self.flows, self.withdrawn = flows, withdrawn
        self.top = module().scope
        self.cursor = Cursor()
        self.line = 0  # stands for the line of the user's code that is being translated
        self.checks_arithmetic = is_forward
        self.predicate = TRUE  # of code that runs whether or not its branch is taken
        self.guards_chains = True
        self.inlines_math = False  # in scalar code
        self.loops_written = 0
        self.depth = 0  # of the loops around the code that is being written
        self.sums: set[Operation] = set()  # additions that may be done in any order
        self.loops: list[Counting | None] = []  # None marks what a check must not be moved out of
        self.slots: list[Slot] = []
        self.snapshots: list[tuple[int, Slot]] = []
        self.may_bail_after_write = self.has_written = False
        self.prologue = Scope(self.top)
        write(self.prologue)
        self._table = table
        self._slots = Reg("ptr", module().register("ptr"), self.top)
        self._exits: dict[int, str] = {}
        self._suspicious = Variable(FALSE)
        self._has_suspicions = False
        self._stack_bytes = 0
        self._work = Variable(integer(_WORK_BETWEEN_POLLS))

    def entry(self, index: int) -> Reg:
        """Return an object from the kernel's table."""
        item: Reg = load("ptr", load("ptr", self._table, library.LIST_ITEMS), 8 * index)
        return item

    def require(self, condition: Reg, code: int = ANOMALY) -> None:
        scope, fact = module().scope, f"holds {condition.text}"
        if not condition.value and not scope.recall(fact):
            if code not in self._exits:
                self._exits[code] = label()
            jump_unless(condition, self._exits[code])
            scope.known[fact] = True
            self.may_bail_after_write |= code != FAILED and (self.has_written or scope.in_loop)

    def require_equal(self, a: Int, b: Int, code: int = ANOMALY) -> None:
        self.require(a.eq(b), code)
        assume_equal(a, b)

    def suspect(self, condition: Reg) -> None:
        """Bail out later if the condition holds. Until then the code must be safe regardless."""
        if condition.value is not False:
            self._suspicious.set(self._suspicious.get() | (condition & self.predicate))
            self._has_suspicions = True

    def settle(self) -> None:
        """Bail out if there has been a suspicion. A loop may raise one further down."""
        if self._has_suspicions or module().scope.in_loop:
            self.require(~self._suspicious.get())

    def assumes(self, kind: str) -> bool:
        codes = assumption(kind, 0), assumption(kind, self.line)
        return self.withdrawn.isdisjoint(codes) and enabled(f"assume_{kind}")

    def speculate(self, kind: str, condition: Reg, *, everywhere: bool = False) -> None:
        code = assumption(kind, 0 if everywhere else self.line)
        if condition.value is False:
            raise Disproved(code)
        self.require(condition, code)

    def speculate_equal(self, kind: str, a: Int, b: Int) -> None:
        self.speculate(kind, a.eq(b))
        assume_equal(a, b)

    def bounded(self, value: Int, low: int = -LIMIT) -> Int:
        """Bail out unless an integer is small enough to be a length or the end of a range."""
        if not value.is_between(max(low, -16 * LIMIT), 16 * LIMIT):
            self.require((value - low).is_below(LIMIT - low))
        return value if value.is_between(-16 * LIMIT, 16 * LIMIT) else value.narrowed(low, LIMIT)

    def spend(self, work: Int) -> None:
        """Count steps of work towards the next poll."""
        if work.value is None or work.value > TINY:
            self.loops_written += 1
            self._work.set(self._work.get() - work)

    def poll(self, work: int) -> None:
        """Count steps of work, and answer Ctrl-C every few million of them."""
        left = self._work.get() - work
        self._work.set(left)
        with when(left < 0, likely=False):
            self._work.set(integer(_WORK_BETWEEN_POLLS))
            self.settle()
            self.require(library.poll(), FAILED)

    def new_slot(self, *, lasting: bool = False) -> Slot:
        with inside(self.prologue):
            address = offset(self._slots, 8 * len(self.slots))
        slot = Slot(address, None if lasting else self.cursor, self.cursor.now)
        self.slots.append(slot)
        self.cursor.slots += [] if lasting else [slot]
        return slot

    @contextmanager
    def region(self) -> Iterator[Cursor]:
        outer, self.cursor = self.cursor, Cursor()
        yield self.cursor
        self.cursor = outer

    @contextmanager
    def before(self, loop: Counting) -> Iterator[None]:
        """Add code in front of a loop, where the loop's own writes have not happened yet."""
        has_written, self.has_written = self.has_written, loop.follows_write
        with inside(loop.before):
            yield
        self.has_written = has_written

    def let_go(self, cursor: Cursor, but: Container[Slot | None] = ()) -> None:
        """Drop a region's references that it has no more use for, so their memory is used again."""
        for slot in [s for s in cursor.slots if s.until <= cursor.now and s not in but]:
            cursor.slots.remove(slot)
            self.clear(slot)

    def hold(self, item: Reg, failure: int = FAILED) -> Slot:
        """Take charge of a new reference, which is null if an exception has been raised."""
        slot = self.new_slot()
        self.require(item.ne(NULL), failure)
        library.replace(slot.address, item)
        return slot

    def clear(self, slot: Slot) -> None:
        library.replace(slot.address, NULL)

    def memory(self, dtype: DType, dims: Dims, data: Reg, origin: Value, **rest: Any) -> Memory:
        strides = rest.pop("strides", None) or dense_strides(dims, dtype)
        return Memory(dtype, dims, strides, data, origin, self.flows[origin].name, **rest)

    def on_stack(self, dtype: DType, shape: Sequence[int], origin: Value) -> Memory:
        size = max(1, math.prod(shape)) * dtype.itemsize
        self._stack_bytes += size
        return self.memory(dtype, tuple(map(integer, shape)), stack(size), origin)

    def allocate(self, dtype: DType, dims: Dims, origin: Value, *, heap: bool = False) -> Memory:
        """Make an array on the stack, in NumPy or in the pool, as suits where it may go."""
        family, in_loop = self.flows[origin], module().scope.in_loop
        shape = known_shape(dims)
        is_confined = not family.travels or not (in_loop or family.outlives)
        may_use_stack = enabled("tiny") and not heap and self._stack_bytes < _MOST_STACK_BYTES
        if family.is_shared or (family.returned and not in_loop):
            layout = len(dims), spill(dims), NULL, NULL
            owner = library.new_array(library.descriptor(dtype), *layout)
            slot = self.hold(owner, RAISED)
            data = load("ptr", owner, library.DATA)
        elif shape is not None and (family.is_value or is_confined) and may_use_stack:
            return self.on_stack(dtype, shape, origin)
        else:
            owner = library.allocate(bytes_of(dims, dtype.itemsize))
            slot = self.hold(owner)
            data = offset(owner, library.HEADER)
        return self.memory(dtype, dims, data, origin, owner=owner, slot=slot)

    def is_in_c_order(self, arrays: Sequence[Memory]) -> Reg:
        """Test that NumPy would lay out a result of these operands as a kernel does."""
        tests = []
        for array in (array for array in arrays if not array.is_dense):
            steps = [select(s < 0, -s, s) for s in array.strides]
            tests += [a.eq(0) | (a >= b) for k, a in enumerate(steps) for b in steps[k + 1 :]]
        return all_of(tests)

    def protect(self, position: int, array: Reg) -> None:
        """Copy an argument that may be written, so that a bail-out can restore it."""
        copy = call("ptr", "PyArray_NewCopy", array, library.c_int(2))
        self.require(copy.ne(NULL), FAILED)
        self.snapshots.append((position, self.new_slot(lasting=True)))
        store(copy, self.snapshots[-1][1].address)

    def finish(self, result: Reg, args: Reg, count: Int) -> Reg:
        """Write the ends of the kernel, and return the value of the one that was not reached."""
        size = 8 * len(self.slots)
        self.top.allocas.append(f"{self._slots.text} = alloca [{size} x i8], align 8")
        self.prologue.lines.insert(0, f"store [{size} x i8] zeroinitializer, {self._slots}")
        if self.slots:
            library.release(self._slots, len(self.slots))
        write(f"ret {result}")
        with inside(Scope(None)) as scope:
            scope.allocas = self.top.allocas
            reason, end = Variable("i64"), label()
            for code, name in self._exits.items():
                write(f"{name}:")
                reason.set(self._after_exception() if code == RAISED else integer(code))
                write(f"br label %{end}")
            write(f"{end}:")
            outcome = self._bail_out(reason.get(), args, count)
        write(scope)
        return outcome

    def _after_exception(self) -> Int:
        """An ordinary exception is raised again by the Python form, with the user's line."""
        reason = Variable(integer(FAILED))
        if self.is_forward:
            ordinary = load("ptr", symbol("s2sad_PyExc_Exception"))
            with when(call("i32", "PyErr_ExceptionMatches", ordinary).ne(0)):
                library.catch(self._table, LAST_ERROR)
                reason.set(integer(ANOMALY))
        code: Int = reason.get()
        return code

    def _bail_out(self, code: Int, args: Reg, count: Int) -> Reg:
        outcome = Variable(NULL)
        for position, slot in self.snapshots:
            copy = load("ptr", slot.address)
            with when(copy.ne(NULL) & code.ne(FAILED)):
                call("i32", "PyArray_CopyInto", load("ptr", args, 8 * position), copy)
        library.release(self._slots, len(self.slots))
        with when(code.ne(FAILED)):
            outcome.set(library.hand_over(self._table, args, count, code))
        value: Reg = outcome.get()
        return value


def bytes_of(dims: Sequence[Int], item_size: int) -> Int:
    """Multiply lengths. A product that would overflow becomes one that cannot be allocated."""
    size = size_of(dims) * item_size
    if size.fits:
        return size
    estimate = constant("double", item_size)
    for length in dims:
        estimate *= length.cast("sitofp", "double")
    result: Int = select(estimate < LIMIT, size, ZERO + LIMIT)
    return result


current_frame = ContextVar[Frame]("frame")
frame = current_frame.get
