"""Linear systems, inverses and determinants."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sad.backends.native import arithmetic
from s2sad.backends.native.arithmetic import choose, convert, truth
from s2sad.backends.native.elementary import elementary
from s2sad.backends.native.frame import frame
from s2sad.backends.native.llvm.code import (
    Variable,
    leave,
    loop,
    when,
)
from s2sad.backends.native.llvm.registers import FALSE, TRUE, ZERO, Int, Reg, integer
from s2sad.backends.native.loops import Accumulator, each_index, is_unrolled
from s2sad.backends.native.lowering.matrices import as_matrix, by_size, call_routine
from s2sad.backends.native.lowering.site import Site, Tensor, lowers, tensor
from s2sad.backends.native.values import (
    Memory,
    Number,
    Unsupported,
    element_type,
    literal,
)
from s2sad.ir.nodes import Value
from s2sad.ir.types import BOOL
from s2sad.options import enabled

_LARGEST_ORDER = 12  # of a matrix that is factorised here


def _size(x: Number) -> Reg:
    size = elementary("fabs", x.real)
    return size if x.imag is None else size + elementary("fabs", x.imag)


def _eliminate(a: Memory, b: Memory, determinant: Memory, unroll: bool = False) -> Reg:
    """Overwrite `b` with the solution of `a x = b`, by Gaussian elimination with row pivoting.

    Return whether every pivot is nonzero. Each larger candidate is swapped up as it is met, so
    that in unrolled code every index is a constant.
    """
    order, type = a.dims[0], element_type(a.dtype)
    product, is_regular = Accumulator(literal(1, type)), Variable(TRUE)

    def after(k: Int) -> Any:
        return (k + 1 + step for step in loop(order - k - 1, unroll=unroll))

    def subtract_row(matrix: Memory, i: Int, k: Int, factor: Number, columns: Any) -> None:
        for j in columns:
            matrix[i, j] = arithmetic.subtract(
                matrix[i, j], arithmetic.multiply(factor, matrix[k, j])
            )

    for k in loop(order, unroll=unroll):
        for i in after(k):
            swaps = _size(a[i, k]) > _size(a[k, k])
            product.set(choose(swaps, arithmetic.negative(product.get()), product.get()))
            for matrix in a, b:
                for j in loop(matrix.dims[1], unroll=unroll):
                    upper, lower = matrix[k, j], matrix[i, j]
                    matrix[k, j], matrix[i, j] = (
                        choose(swaps, lower, upper),
                        choose(swaps, upper, lower),
                    )
        pivot = a[k, k]
        is_regular.set(is_regular.get() & truth(pivot))
        product.set(arithmetic.multiply(product.get(), pivot))
        for i in after(k):
            factor = arithmetic.divide(a[i, k], pivot)
            subtract_row(a, i, k, factor, after(k))
            subtract_row(b, i, k, factor, loop(b.dims[1], unroll=unroll))
    for step in loop(order, unroll=unroll):
        k = order - 1 - step
        for j in loop(b.dims[1], unroll=unroll):
            b[k, j] = arithmetic.divide(b[k, j], a[k, k])
        for i in loop(k, unroll=unroll):
            subtract_row(b, i, k, a[i, k], loop(b.dims[1], unroll=unroll))
    regular: Reg = is_regular.get()
    determinant[ZERO, ZERO] = choose(regular, product.get(), literal(0, type))
    return regular


def _substitute(a: Memory, b: Memory, x: Memory) -> Reg:
    """Solve `a x = b` for one column, if `a` is lower triangular and regular. Return whether so."""
    order, type = a.dims[0], element_type(x.dtype)
    for i in loop(order):
        is_clear = Variable(truth(a[i, i]))
        for j in loop(order - i - 1):
            is_clear.set(is_clear.get() & ~truth(a[i, i + j + 1]))
        with when(~is_clear.get()):
            leave(FALSE)
    for i in loop(order):
        known = Accumulator(literal(0, type))
        for j in loop(i, ()):
            term = arithmetic.term(convert(a[i, j], type), x[j, ZERO])
            known.set(arithmetic.add_in_any_order(known.get(), term))
        rest = arithmetic.subtract(convert(b[i, ZERO], type), known.get())
        x[i, ZERO] = arithmetic.divide(rest, convert(a[i, i], type))
    return TRUE


def _flipped(matrix: Memory) -> Memory:
    corner = matrix.place([length - 1 for length in matrix.dims])
    return matrix.view(matrix.dims, [-stride for stride in matrix.strides], corner)


def _solve_large(site: Site, a: Memory, b: Memory) -> Any:
    """NumPy has no triangular solve, so programs pass it factors. It would factorise them again."""
    made = frame().allocate(site.dtype, b.dims, site.result)
    matrices = a, as_matrix(b, column=True), as_matrix(made, column=True)
    is_solved = Variable(call_routine("substitute", _substitute, "i1", *matrices))
    with when(~is_solved.get()):
        is_solved.set(call_routine("substitute", _substitute, "i1", *map(_flipped, matrices)))
    return by_size(site, is_solved.get(), b.dims, lambda: made)


def _solved(site: Site, a: Any, b: Tensor | None, *, inverts: bool = False) -> Any:
    """Return the solution for `b`, or the inverse, or else the determinant."""
    if len(tensor(a).dims) != 2 or (b is not None and len(b.dims) not in (1, 2)):
        raise Unsupported
    matrix, type = site.fuser.readable(a), site.element
    right = None if b is None else site.fuser.readable(b)
    order = matrix.dims[0]
    for length in matrix.dims[1], *(right.dims[:1] if right else ()):
        frame().require_equal(length, order)
    dims = right.dims if right else (order, order) if inverts else ()
    columns = dims[1] if len(dims) == 2 else integer(len(dims))

    def copied(source: Memory | None, target: Memory) -> Memory:
        for i, j in each_index(target.dims):
            diagonal = Number(BOOL, i.eq(j))
            target[i, j] = convert(source[i, j] if source else diagonal, type)
        return target

    def by_loops() -> Any:
        work = copied(matrix, frame().allocate(site.dtype, (order, order), Value()))
        made = frame().allocate(site.dtype, dims or (order, ZERO), site.result if dims else Value())
        out = copied(right and as_matrix(right, column=True), as_matrix(made, column=True))
        determinant = frame().on_stack(site.dtype, (1, 1), Value())
        if is_unrolled((order, order)) and is_unrolled((order, columns)):
            is_regular = _eliminate(work, out, determinant, unroll=True)
        else:
            is_regular = call_routine("eliminate", _eliminate, "i1", work, out, determinant)
        if not dims:
            return determinant[ZERO, ZERO]
        frame().require(is_regular)
        return made

    is_small = (order <= _LARGEST_ORDER) & (columns <= _LARGEST_ORDER)
    if right is not None and len(dims) == 1 and enabled("triangular"):
        return by_size(site, is_small, dims, by_loops, lambda: _solve_large(site, matrix, right))
    return by_size(site, is_small, dims, by_loops)


@lowers(np.linalg.solve)
def solve(site: Site, a: Any, b: Any) -> Any:
    return _solved(site, a, tensor(b))


@lowers(np.linalg.inv)
def inverse(site: Site, a: Any) -> Any:
    return _solved(site, a, None, inverts=True)


@lowers(np.linalg.det)
def determinant(site: Site, a: Any) -> Any:
    return _solved(site, a, None)
