"""The shadow table in native code: the slots of numbers, and the allocations of arrays.

Numbers lie in a hash table with linear probing, which holds a reference to each so that its
address is not reused. When that fills up, those that nothing else refers to are dropped.
"""

from __future__ import annotations

from s2sad.backends.llvm import library
from s2sad.backends.llvm.assembly.code import (
    Variable,
    call,
    leave,
    load,
    loop,
    offset,
    repeat,
    store,
    when,
)
from s2sad.backends.llvm.assembly.registers import (
    FALSE,
    NULL,
    TRUE,
    ZERO,
    Int,
    Reg,
    integer,
    select,
)
from s2sad.interpreter.fast.layout import SMALLEST_TABLE, InState, table_bytes
from s2sad.interpreter.fast.native import objects
from s2sad.interpreter.fast.native.objects import at, helper, in_list

_ROW, _SLOT, _COUNT, _MASK = 16, 8, 0, 8
_SPARSITY = 4  # rows for each number, at least, so that a search seldom takes a second step
_SCRAMBLER = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio


def _table(state: Reg) -> Reg:
    return offset(in_list(state, InState.NUMBERS), objects.BYTES_DATA)


def _row(table: Reg, index: Int) -> Reg:
    return offset(table, (index + 1) * _ROW)


def scrambled(item: Reg) -> Int:
    """Return the hash of an object's address."""
    number: Int = (item.cast("ptrtoint", "i64") * _SCRAMBLER) >> 32
    return number


@helper("ptr", "ptr", "ptr", traits="alwaysinline")
def _row_for(table: Reg, item: Reg) -> Reg:
    """Return the row that holds an object, or else the empty one where it belongs."""
    index = Variable(scrambled(item))
    with repeat(lambda: TRUE):
        row = _row(table, index.get() & load("i64", table, _MASK))
        held = load("ptr", row)
        with when(held.eq(item) | held.eq(NULL)):
            leave(row)
        index.set(index.get() + 1)
    return NULL


def slot_of_number(state: Reg, item: Reg) -> Int:
    """Return the slot of an object, which is 0 unless it is an active number."""
    slot: Int = load("i64", _row_for(_table(state), item), _SLOT)
    return slot


def _listed(table: Reg) -> Reg:
    """Return the list of a table's numbers, which follows its rows."""
    return _row(table, load("i64", table, _MASK) + 1)


def _insert(table: Reg, item: Reg, slot: Int) -> None:
    row, count = _row_for(table, item), load("i64", table, _COUNT)
    store(item, row)
    store(slot, row, _SLOT)
    store(item, _listed(table), 8 * count)
    store(count + 1, table, _COUNT)


@helper("i1", "ptr", "i1", traits="noinline")
def _rebuild(state: Reg, keeps: Reg) -> Reg:
    """Move to a new table the numbers that are still in use; or none, unless it `keeps` them."""
    old = _table(state)
    count, listed = load("i64", old, _COUNT), _listed(old)

    def is_kept(item: Reg) -> Reg:
        result: Reg = keeps & ~objects.is_unshared(item)
        return result

    live, size = Variable(ZERO), Variable(integer(SMALLEST_TABLE // 2))
    for k in loop(count):
        live.set(live.get() + is_kept(at(listed, k)).cast("zext", "i64"))
    with repeat(lambda: size.get() < 2 * _SPARSITY * live.get()):
        size.set(2 * size.get())
    made = call("ptr", "PyBytes_FromStringAndSize", NULL, table_bytes(size.get()))
    with when(made.eq(NULL), likely=False):
        leave(FALSE)
    new = offset(made, objects.BYTES_DATA)
    call("ptr", "memset", new, library.c_int(0), (size.get() + 1) * _ROW)
    store(size.get() - 1, new, _MASK)
    for k in loop(count):
        with when(is_kept(item := at(listed, k))):
            _insert(new, item, load("i64", _row_for(old, item), _SLOT))
            store(NULL, listed, 8 * k)
    # Dropping a number may run a finaliser, so the new table has to be in place first.
    before = in_list(state, InState.NUMBERS)
    store(made, objects.list_items(state), 8 * InState.NUMBERS)
    for k in loop(count):
        library.decref(at(listed, k))
    library.decref(before)
    return TRUE


@helper("i1", "ptr", "ptr", "i64")
def activate(state: Reg, item: Reg, slot: Int) -> Reg:
    """Give a slot to a number that has none. Return false after an exception."""
    table = _table(state)
    is_full = _SPARSITY * load("i64", table, _COUNT) > load("i64", table, _MASK)
    with when(is_full, likely=False), when(~_rebuild(state, TRUE)):
        leave(FALSE)
    _insert(_table(state), objects.new_reference(item), slot)
    return TRUE


def forget_freed(state: Reg) -> None:
    """Have the shadow table drop the allocations that have died. An exception is passed on."""
    with when(objects.length(in_list(state, InState.FREED)).ne(0)):
        library.decref(objects.checked(objects.invoke(in_list(state, InState.FORGET_FREED))))


@helper("ptr", "ptr", "ptr")
def allocation_of(state: Reg, array: Reg) -> Reg:
    """Return the shadow table's record of the allocation in which an array begins, or None.

    That is a tuple of the allocation, its start and its end. Null stands for an exception.
    """
    forget_freed(state)
    starts, first = in_list(state, InState.STARTS), objects.data(array).cast("ptrtoint", "i64")
    low, high = Variable(ZERO), Variable(objects.length(starts))
    with when(high.get() > 0), repeat(lambda: low.get() < high.get()):
        middle = (low.get() + high.get()) >> 1
        is_beyond = objects.to_int(in_list(starts, middle)) > first
        low.set(select(is_beyond, low.get(), middle + 1))
        high.set(select(is_beyond, middle, high.get()))
    with when(low.get() > 0):
        start = in_list(starts, low.get() - 1)
        record = call("ptr", "PyDict_GetItem", in_list(state, InState.ALLOCATIONS), start)
        with (
            when(record.ne(NULL)),
            when(first < objects.to_int(at(objects.tuple_items(record), 2))),
        ):
            leave(record)
    return objects.known("None")


def _add_number(state: Reg, args: Reg, count: Int) -> Reg:
    """`add_number(number, slot)`, for a number that is a new object."""
    with when(~activate(state, at(args, 0), objects.to_int(at(args, 1)))):
        leave(NULL)
    return objects.none()


def _forget_numbers(state: Reg, args: Reg, count: Int) -> Reg:
    with when(~_rebuild(state, FALSE)):
        leave(NULL)
    return objects.none()


FUNCTIONS = {"add_number": _add_number, "forget_numbers": _forget_numbers}
