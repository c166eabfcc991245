"""The two ends of a kernel: returning its result, and bailing out."""

from __future__ import annotations

from s2sad.backends.llvm import library
from s2sad.backends.llvm.assembly.code import (
    Variable,
    call,
    label,
    load,
    store,
    symbol,
    when,
)
from s2sad.backends.llvm.assembly.module import CodeScope, inside, write
from s2sad.backends.llvm.assembly.registers import (
    NULL,
    Int,
    Reg,
    integer,
)
from s2sad.backends.llvm.program import LAST_ERROR
from s2sad.backends.llvm.state.checks import Checks
from s2sad.backends.llvm.state.references import References
from s2sad.backends.llvm.values import (
    ReferenceSlot,
)
from s2sad.backends.llvm.variants import (
    ANOMALY,
    FAILED,
    RAISED,
)


class Epilogue:
    """The code after a kernel's body, and the copies of arguments that it may have to restore."""

    def __init__(self, checks: Checks, references: References, is_forward: bool) -> None:
        self._checks, self._references = checks, references
        self._is_forward = is_forward  # a pullback has no Python form to fall back on
        self._snapshots: list[tuple[int, ReferenceSlot]] = []

    def protect(self, position: int, array: Reg) -> None:
        """Copy an argument that may be written, so that a bail-out can restore it."""
        copy = call("ptr", "PyArray_NewCopy", array, library.c_int(2))
        self._checks.require(copy.ne(NULL), FAILED)
        self._snapshots.append((position, self._references.new_slot(lasting=True)))
        store(copy, self._snapshots[-1][1].address)

    def finish(self, result: Reg, args: Reg, count: Int) -> Reg:
        """Write the ends of the kernel, and return the value of the one that was not reached."""
        self._references.declare_slots()
        self._references.release_all()
        write(f"ret {result}")
        with inside(CodeScope(None)) as scope:
            scope.allocas = self._references.top.allocas
            reason, end = Variable("i64"), label()
            for code, name in self._checks.exits.items():
                write(f"{name}:")
                reason.set(self._after_exception() if code == RAISED else integer(code))
                write(f"br label %{end}")
            write(f"{end}:")
            outcome = self._bail_out(reason.get(), args, count)
        write(scope)
        return outcome

    def _after_exception(self) -> Int:
        """Return the code to bail out with. The Python form raises an ordinary exception again."""
        reason = Variable(integer(FAILED))
        if self._is_forward:
            ordinary = load("ptr", symbol("s2sad_PyExc_Exception"))
            with when(call("i32", "PyErr_ExceptionMatches", ordinary).ne(0)):
                library.catch(self._references.table, LAST_ERROR)
                reason.set(integer(ANOMALY))
        code: Int = reason.get()
        return code

    def _bail_out(self, code: Int, args: Reg, count: Int) -> Reg:
        outcome = Variable(NULL)
        for position, slot in self._snapshots:
            copy = load("ptr", slot.address)
            with when(copy.ne(NULL) & code.ne(FAILED)):
                call("i32", "PyArray_CopyInto", load("ptr", args, 8 * position), copy)
        self._references.release_all()
        with when(code.ne(FAILED)):
            outcome.set(library.hand_over(self._references.table, args, count, code))
        value: Reg = outcome.get()
        return value
