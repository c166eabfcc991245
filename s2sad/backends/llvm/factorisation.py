"""The LU factors that several solves share. Whichever of them runs first computes those."""

from __future__ import annotations

from s2sad.backends.llvm import library
from s2sad.backends.llvm.arithmetic import convert
from s2sad.backends.llvm.assembly.code import LIMIT, Variable, load, loop, offset, when
from s2sad.backends.llvm.assembly.registers import (
    FALSE,
    TRUE,
    ZERO,
    Int,
    Reg,
    constant,
    select,
)
from s2sad.backends.llvm.linalg import factors
from s2sad.backends.llvm.linalg.routines import array_at, part, transposed
from s2sad.backends.llvm.linalg.triangular import substitute
from s2sad.backends.llvm.loops import each_index
from s2sad.backends.llvm.state.allocation import allocator, bytes_of
from s2sad.backends.llvm.state.checks import checks
from s2sad.backends.llvm.state.references import references
from s2sad.backends.llvm.values import Memory, Number, element_type, whole
from s2sad.ir.nodes import Value
from s2sad.loops.factors import SharedSolve


class Factorisation:
    """The factors of a matrix or of its conjugate, and after them the order of its rows."""

    def __init__(self) -> None:
        self._slot = references().new_slot(lasting=True)
        self._is_ready, self._is_conjugate = Variable(FALSE), Variable(FALSE)

    def _parts(self, a: Memory) -> tuple[Memory, Memory]:
        data, order = offset(load("ptr", self._slot.address), library.HEADER), a.dims[0]
        both = array_at(data, a.dtype, (order + 1, order))
        return part(both, (ZERO, order), None), array_at(
            part(both, order, None).address, a.dtype, (order, 1)
        )

    def _factorise(self, a: Memory, form: SharedSolve) -> None:
        size = bytes_of((a.dims[0] + 1, a.dims[0]), a.dtype.itemsize)
        references().replace(self._slot, references().new_block(size))
        lu, rows = self._parts(a)
        for i in loop(a.dims[0]):
            rows[i, ZERO] = convert(whole(i), element_type(a.dtype))
        checks().require(factors.lu(transposed(a) if form.is_transposed else a, lu, rows).ne(0))
        self._is_conjugate.set(constant("i1", form.is_conjugate))
        self._is_ready.set(TRUE)

    def solve(self, a: Memory, x: Memory, form: SharedSolve) -> None:
        """Solve in place of `x`. With `P m = L U`, the transpose of `m` is `U.T L.T P`."""
        with when(~self._is_ready.get()):
            self._factorise(a, form)
        (lu, rows), work = self._parts(a), allocator().allocate(x.dtype, x.dims, Value())
        is_opposite = self._is_conjugate.get() ^ constant("i1", form.is_conjugate)

        def row(i: Int, is_permuted: bool) -> Int:
            return rows[i, ZERO].real.cast("fptosi", "i64").narrowed(0, LIMIT) if is_permuted else i

        for i, j in each_index(x.dims, unroll=False):
            work[i, j] = _conjugate_if(is_opposite, x[row(i, not form.is_transposed), j])
        triangles = transposed(lu) if form.is_transposed else lu
        substitute(triangles, work, TRUE, constant("i1", not form.is_transposed))
        substitute(triangles, work, FALSE, constant("i1", form.is_transposed))
        for i, j in each_index(x.dims, unroll=False):
            x[row(i, form.is_transposed), j] = _conjugate_if(is_opposite, work[i, j])


def _conjugate_if(condition: Reg, x: Number) -> Number:
    return x if x.imag is None else x.like(x.real, select(condition, -x.imag, x.imag))
