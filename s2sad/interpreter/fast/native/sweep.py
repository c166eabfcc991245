"""The backward pass over a segment of the flat tape."""

from __future__ import annotations

from s2sad.backends.llvm import library
from s2sad.backends.llvm.assembly.code import Variable, call, load, loop, offset, store, when
from s2sad.backends.llvm.assembly.registers import NULL, Int, Reg, constant, select
from s2sad.interpreter.fast.layout import ENTRY, FACTORS, FIRST_FUNCTION, READ, WRITE
from s2sad.interpreter.fast.native import objects
from s2sad.interpreter.fast.native.arithmetic import field
from s2sad.interpreter.fast.native.arrays import chain
from s2sad.interpreter.fast.native.objects import at, checked, helper


@helper("ptr", "ptr", "i64", "double", traits="noinline")
def _add_in_dict(numbers: Reg, slot: Int, term: Reg) -> Reg:
    """Add to the adjoint of a number that no entry made. Return null after an exception."""
    key, total = objects.from_int(slot), Variable(term)
    with when((before := call("ptr", "PyDict_GetItem", numbers, key)).ne(NULL)):
        total.set(term + call("double", "PyFloat_AsDouble", before))
    made = Variable(NULL)
    with when(call("ptr", "PyErr_Occurred").eq(NULL)):
        made.set(call("ptr", "PyFloat_FromDouble", total.get()))
    with when(made.get().ne(NULL)):
        call("i32", "PyDict_SetItem", numbers, key, made.get())
    library.decref(made.get())
    library.decref(key)
    result: Reg = select(call("ptr", "PyErr_Occurred").eq(NULL), numbers, NULL)
    return result


def _sweep(state: Reg, args: Reg, count: Int) -> Reg:
    """`sweep(chunk, slopes, start, end, base, adjoints, numbers, blocks, touched, block_for)`.

    `adjoints` has one for each entry of the tape, `numbers` those of the other numbers, and
    `blocks` those of allocations. `block_for(allocation, offset)` makes one that is missing.
    """
    chunk, slopes, adjoints = (objects.data(at(args, k)) for k in (0, 1, 5))
    start, end, base = (objects.to_int(at(args, k)) for k in (2, 3, 4))
    numbers, blocks, touched, block_for = (at(args, k) for k in range(6, 10))

    def add(slot: Int, term: Reg) -> None:
        with when(slot < 0):
            place = offset(adjoints, 8 * (-1 - slot))
            store(load("double", place) + term, place)
        with when((slot > 0) & term.ne(0.0)):
            checked(_add_in_dict(numbers, slot, term))

    for step in loop(end - start):
        k = end - 1 - step
        entry, own = offset(chunk, k * ENTRY.itemsize), offset(adjoints, 8 * (base + k))
        code, adjoint = load("i32", entry, field("code")), load("double", own)
        first, second = (load("i64", entry, field(name)) for name in ("first", "second"))
        store(constant("double", 0.0), own)
        with when((code >= FIRST_FUNCTION) & adjoint.ne(0.0)):
            for side, slot in enumerate((first, second)):
                term = adjoint
                for factor in range(FACTORS):
                    place = 8 * (FACTORS * (2 * k + side) + factor)
                    term = chain(load("double", slopes, place), term)
                add(slot, term)
        with when(code.eq(WRITE) | (code.eq(READ) & adjoint.ne(0.0))):
            allocation, place = objects.in_list(touched, first), load("i64", entry, field("offset"))
            block = Variable(call("ptr", "PyDict_GetItem", blocks, allocation))
            is_missing = Variable(code.eq(READ))
            with when(block.get().ne(NULL)):
                is_missing.set(objects.bytes_in(block.get()) < place + 8)
            with when(is_missing.get(), likely=False):
                number = objects.from_int(place)
                block.set(objects.invoke(block_for, allocation, number))
                library.decref(number)
                library.decref(checked(block.get()))  # `blocks` keeps it
            with when(block.get().ne(NULL)):
                element = offset(objects.data(block.get()), place)
                held = load("double", element)
                store(select(code.eq(READ), held + adjoint, 0.0), element)
                with when(code.eq(WRITE)):
                    add(second, held)
    return objects.none()


FUNCTIONS = {"sweep": _sweep}
