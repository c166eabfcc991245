"""Linear systems, inverses, determinants and Cholesky factors."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from s2sad.backends.llvm import arithmetic
from s2sad.backends.llvm.arithmetic import choose, convert, truth
from s2sad.backends.llvm.assembly.code import (
    Variable,
    leave,
    loop,
    when,
)
from s2sad.backends.llvm.assembly.registers import FALSE, TRUE, ZERO, Int, Reg, all_of
from s2sad.backends.llvm.elementary import elementary
from s2sad.backends.llvm.loops import Accumulator, each_index, is_unrolled
from s2sad.backends.llvm.lowering.matrices import as_matrix, by_size, call_routine
from s2sad.backends.llvm.lowering.site import CallSite, known, lowers, tensor
from s2sad.backends.llvm.state.allocation import allocator
from s2sad.backends.llvm.state.checks import checks
from s2sad.backends.llvm.values import (
    Memory,
    Number,
    Unsupported,
    element_type,
    literal,
)
from s2sad.ir.nodes import Value
from s2sad.ir.types import BOOL
from s2sad.rules.scipy.kernels import substitute
from s2sad.support.switches import enabled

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
    order = a.dims[0]
    for i in loop(order):
        is_clear = Variable(truth(a[i, i]))
        for j in loop(order - i - 1):
            is_clear.set(is_clear.get() & ~truth(a[i, i + j + 1]))
        with when(~is_clear.get()):
            leave(FALSE)
    return _sweep_down(a, b, x)


def _sweep_down(a: Memory, b: Memory, x: Memory, unit: bool = False, unroll: bool = False) -> Reg:
    """Solve with the lower triangle of `a`. Return whether that is regular."""
    type, is_regular = element_type(x.dtype), Variable(TRUE)
    for i in loop(a.dims[0], unroll=unroll):
        for k in loop(b.dims[1], unroll=unroll):
            found = Accumulator(literal(0, type))
            for j in loop(i, (), unroll=unroll):
                term = arithmetic.term(convert(a[i, j], type), x[j, k])
                found.set(arithmetic.add_in_any_order(found.get(), term))
            rest = arithmetic.subtract(convert(b[i, k], type), found.get())
            x[i, k] = rest if unit else arithmetic.divide(rest, convert(a[i, i], type))
        if not unit:
            is_regular.set(is_regular.get() & truth(a[i, i]))
    result: Reg = is_regular.get()
    return result


def _flipped(matrix: Memory) -> Memory:
    corner = matrix.place([length - 1 for length in matrix.dims])
    return matrix.view(matrix.dims, [-stride for stride in matrix.strides], corner)


def _transposed(matrix: Memory) -> Memory:
    return matrix.view(matrix.dims[::-1], matrix.strides[::-1])


def _solve_large(site: CallSite, a: Memory, b: Memory) -> Any:
    """Solve by substitution if the matrix proves triangular, and otherwise call NumPy.

    NumPy has no triangular solve, so programs pass it factors. It would factorise them again.
    """
    made = allocator().allocate(site.dtype, b.dims, site.result)
    matrices = a, as_matrix(b, column=True), as_matrix(made, column=True)
    is_solved = Variable(call_routine("substitute", _substitute, "i1", *matrices))
    with when(~is_solved.get()):
        is_solved.set(call_routine("substitute", _substitute, "i1", *map(_flipped, matrices)))
    return by_size(site, is_solved.get(), b.dims, lambda: made)


def _square(site: CallSite, a: Any) -> Memory:
    if len(tensor(a).dims) != 2:
        raise Unsupported
    checks().require_equal(*a.dims)
    return site.fuser.readable(a)


def _copy(source: Memory | None, target: Memory) -> Memory:
    """Fill a matrix from another or, if there is none, with the identity."""
    for i, j in each_index(target.dims):
        number = source[i, j] if source else Number(BOOL, i.eq(j))
        target[i, j] = convert(number, element_type(target.dtype))
    return target


def _eliminated(site: CallSite, a: Memory, b: Memory) -> tuple[Reg, Number]:
    """Solve in place of `b`. Return whether `a` is regular, and its determinant."""
    work = _copy(a, allocator().allocate(site.dtype, a.dims, Value()))
    determinant = allocator().on_stack(site.dtype, (1, 1), Value())
    if is_unrolled(a.dims) and is_unrolled(b.dims):
        is_regular = _eliminate(work, b, determinant, unroll=True)
    else:
        is_regular = call_routine("eliminate", _eliminate, "i1", work, b, determinant)
    return is_regular, determinant[ZERO, ZERO]


def _solution(site: CallSite, a: Memory, b: Memory | None) -> Memory:
    made = allocator().allocate(site.dtype, (b or a).dims, site.result)
    out = _copy(b and as_matrix(b, column=True), as_matrix(made, column=True))
    checks().require(_eliminated(site, a, out)[0])
    return made


def _determinant(site: CallSite, a: Memory) -> Number:
    nothing = allocator().on_stack(site.dtype, (0, 0), Value())
    return _eliminated(site, a, nothing.view((a.dims[0], ZERO), (ZERO, ZERO)))[1]


@lowers(np.linalg.solve)
def solve(site: CallSite, a: Any, b: Any) -> Any:
    if len(tensor(b).dims) not in (1, 2):
        raise Unsupported
    a, b = _square(site, a), site.fuser.readable(b)
    checks().require_equal(b.dims[0], a.dims[0])
    is_small = all_of([length <= _LARGEST_ORDER for length in b.dims])
    large = (
        partial(_solve_large, site, a, b) if len(b.dims) == 1 and enabled("triangular") else None
    )
    return by_size(site, is_small, b.dims, partial(_solution, site, a, b), large)


@lowers(substitute)
def solve_triangular(site: CallSite, a: Any, b: Any, lower: Any, unit: Any) -> Any:
    is_lower, is_unit = known(lower), known(unit)
    if len(tensor(b).dims) not in (1, 2):
        raise Unsupported
    a, b = _square(site, a), site.fuser.readable(b)
    checks().require_equal(b.dims[0], a.dims[0])

    def by_loops() -> Memory:
        made = allocator().allocate(site.dtype, b.dims, site.result)
        matrices = a, as_matrix(b, column=True), as_matrix(made, column=True)
        left, right, out = matrices if is_lower else map(_flipped, matrices)
        if is_unrolled(a.dims) and is_unrolled(b.dims):
            checks().require(_sweep_down(left, right, out, is_unit, unroll=True))
        else:
            name, body = "sweep_unit" if is_unit else "sweep", partial(_sweep_down, unit=is_unit)
            checks().require(call_routine(name, body, "i1", left, right, out))
        return made

    is_small = all_of([length <= _LARGEST_ORDER for length in b.dims])
    return by_size(site, is_small, b.dims, by_loops)


@lowers(np.linalg.inv)
def inverse(site: CallSite, a: Any) -> Any:
    a = _square(site, a)
    return by_size(site, a.dims[0] <= _LARGEST_ORDER, a.dims, partial(_solution, site, a, None))


@lowers(np.linalg.det)
def determinant(site: CallSite, a: Any) -> Any:
    a = _square(site, a)
    return by_size(site, a.dims[0] <= _LARGEST_ORDER, (), partial(_determinant, site, a))


@lowers(np.linalg.slogdet)
def sign_and_log_determinant(site: CallSite, a: Any) -> Any:
    """Go through the determinant, unless that is near the end of the range of numbers."""
    if site.dtype.kind != "f":
        raise Unsupported
    a, limits = _square(site, a), np.finfo(site.dtype)

    def from_determinant() -> Any:
        value = _determinant(site, a)
        size, sign = _size(value), elementary("copysign", value.real.lift(1), value.real)
        is_moderate = (size > float(limits.tiny) ** 0.5) & (size < float(limits.max))
        return by_size(
            site, is_moderate, (), lambda: [*map(value.like, (sign, elementary("log", size)))]
        )

    return by_size(site, a.dims[0] <= _LARGEST_ORDER, (), from_determinant)


def _factorise(a: Memory, low: Memory, unroll: bool = False) -> Reg:
    """Write the Cholesky factor of a real matrix. Return whether that is positive definite."""
    order, type, is_definite = a.dims[0], element_type(low.dtype), Variable(TRUE)

    def rest(i: Int, j: Int) -> Any:
        total = Variable(convert(a[i, j], type).real)
        for k in loop(j, unroll=unroll):
            total.set(total.get() - low[i, k].real * low[j, k].real)
        return total.get()

    for i in loop(order, unroll=unroll):
        for j in loop(i, unroll=unroll):
            low[i, j], low[j, i] = Number(type, rest(i, j) / low[j, j].real), literal(0, type)
        square = rest(i, i)
        is_definite.set(is_definite.get() & (square > 0))
        low[i, i] = Number(type, elementary("sqrt", square))
    result: Reg = is_definite.get()
    return result


@lowers(np.linalg.cholesky)
def cholesky(site: CallSite, a: Any, /, *, upper: Any = None) -> Any:
    if site.dtype.kind != "f":
        raise Unsupported
    is_upper = known(upper)
    a = _square(site, a)

    def by_loops() -> Memory:
        made = allocator().allocate(site.dtype, a.dims, site.result)
        matrices = [_transposed(m) if is_upper else m for m in (a, made)]
        if is_unrolled(a.dims):
            checks().require(_factorise(matrices[0], matrices[1], unroll=True))
        else:
            checks().require(call_routine("factorise", _factorise, "i1", *matrices))
        return made

    return by_size(site, a.dims[0] <= _LARGEST_ORDER, a.dims, by_loops)
