"""Solves with a triangular matrix, by substitution in blocks."""

from __future__ import annotations

from collections.abc import Iterator

from s2sad.backends.llvm import arithmetic
from s2sad.backends.llvm.assembly.code import Variable, branches, leave, loop, when
from s2sad.backends.llvm.assembly.module import inside
from s2sad.backends.llvm.assembly.registers import FALSE, ONE, TRUE, ZERO, Int, Reg, select
from s2sad.backends.llvm.linalg import matmul, matvec, rows
from s2sad.backends.llvm.linalg.lanes import SUBTRACT
from s2sad.backends.llvm.linalg.routines import MATRIX, blocks, has_rows, part, routine
from s2sad.backends.llvm.values import Memory

_BLOCK = 8  # rows that are solved for by row operations; earlier ones come in by one product


def _in_turn(count: Int, is_lower: Reg) -> Iterator[tuple[Int, Iterator[Int]]]:
    """Loop over unknowns in the order in which they are found, each with those that follow."""
    for step in loop(count):
        k = select(is_lower, step, count - 1 - step)
        first = select(is_lower, k + 1, 0)
        yield k, (first + i for i in _lazily(count - 1 - step))


def _lazily(count: Int) -> Iterator[Int]:
    yield from loop(count)


def _solve_column(t: Memory, x: Memory, is_lower: Reg, is_unit: Reg) -> None:
    for k, later in _in_turn(x.dims[0], is_lower):
        with when(~is_unit):
            x[k,] = arithmetic.divide(x[k,], t[k, k])
        found = x[k,]
        for i in later:
            x[i,] = arithmetic.subtract(x[i,], arithmetic.term(t[i, k], found))


def _solve_rows(t: Memory, x: Memory, is_lower: Reg, is_unit: Reg) -> None:
    for k, later in _in_turn(x.dims[0], is_lower):
        with when(~is_unit):
            rows.divide(part(x, k, None), t[k, k])
        for i in later:
            rows.subtract_multiple(part(x, i, None), t[i, k], part(x, k, None))


@routine("i1", MATRIX, MATRIX, "i1", "i1")
def substitute(t: Memory, x: Memory, is_lower: Reg, is_unit: Reg) -> Reg:
    """Overwrite `x`, whose rows are contiguous, with the solution for one triangle of `t`.

    Return whether that triangle is regular.
    """
    order, is_regular = t.dims[0], Variable(TRUE)
    for k in loop(select(is_unit, 0, order)):
        is_regular.set(is_regular.get() & arithmetic.truth(t[k, k]))
    is_vector = x.dims[1].eq(1) & x.strides[0].eq(x.dtype.itemsize)
    for done, count in blocks(order, _BLOCK):
        block = select(is_lower, done, order - done - count), count
        known = select(is_lower, 0, order - done), done
        beside, corner = part(t, block, known), part(t, block, block)
        vector, matrix = branches(is_vector)
        with inside(vector):
            with when(done > 0):
                matvec.multiply(beside, part(x, known, ZERO), part(x, block, ZERO), SUBTRACT)
            _solve_column(corner, part(x, block, ZERO), is_lower, is_unit)
        with inside(matrix):
            with when(done > 0):
                matmul.multiply(beside, part(x, known, None), part(x, block, None), SUBTRACT, TRUE)
            _solve_rows(corner, part(x, block, None), is_lower, is_unit)
    result: Reg = is_regular.get()
    return result


@routine("i1", MATRIX, "i1")
def _is_triangular(a: Memory, is_lower: Reg) -> Reg:
    """Test for zeros on the other side of the diagonal, if either axis is contiguous."""
    order, is_turned = a.dims[0], ~has_rows(a)
    a = a.view(a.dims, [select(is_turned, x, y) for x, y in zip(a.strides[::-1], a.strides)])
    with when(~has_rows(a)):
        leave(FALSE)
    ends_in_zeros = is_lower ^ is_turned
    for k in loop(order):
        zeros = select(ends_in_zeros, k + ONE, 0), select(ends_in_zeros, order - k - 1, k)
        with when(rows.has_nonzero(part(a, k, zeros))):
            leave(FALSE)
    return TRUE


def is_triangular(a: Memory) -> Reg:
    result: Reg = _is_triangular(a, TRUE) | _is_triangular(a, FALSE)
    return result


@routine("i1", MATRIX, MATRIX)
def solve_if_triangular(a: Memory, x: Memory) -> Reg:
    """Solve in place of `x` if the matrix proves triangular and regular. Return whether so.

    NumPy has no triangular solve, so programs pass it factors. It would factorise them again.
    """
    for k in loop(a.dims[0]):
        with when(~arithmetic.truth(a[k, k])):
            leave(FALSE)
    for is_lower in TRUE, FALSE:
        with when(_is_triangular(a, is_lower)):
            leave(substitute(a, x, is_lower, FALSE))
    return FALSE
