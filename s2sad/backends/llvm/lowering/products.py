"""Products of vectors, matrices and stacks of them."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from s2sad.backends.llvm import arithmetic, threads
from s2sad.backends.llvm.arithmetic import convert
from s2sad.backends.llvm.assembly import vectors
from s2sad.backends.llvm.assembly.code import Variable, closure, loop
from s2sad.backends.llvm.assembly.registers import ONE, TRUE, ZERO, Int, Reg, constant, select
from s2sad.backends.llvm.linalg import matmul as tiles
from s2sad.backends.llvm.linalg import matvec
from s2sad.backends.llvm.linalg.lanes import SET
from s2sad.backends.llvm.linalg.routines import part, transposed
from s2sad.backends.llvm.loops import Accumulator, is_unrolled
from s2sad.backends.llvm.lowering.matrices import (
    by_size,
    each_matrix,
    in_dtype,
    stack_shape,
    with_axis,
)
from s2sad.backends.llvm.lowering.reductions import reduced, summing
from s2sad.backends.llvm.lowering.site import CallSite, lowers, tensor
from s2sad.backends.llvm.state.allocation import allocator, bytes_of
from s2sad.backends.llvm.state.assumptions import assumptions
from s2sad.backends.llvm.state.checks import checks
from s2sad.backends.llvm.values import (
    Dims,
    Memory,
    Number,
    Unsupported,
    element_type,
    literal,
    llvm_type,
    size_of,
)
from s2sad.runtime import chain_matmul
from s2sad.support.switches import enabled

_MOST_UNROLLED = 216  # multiplications
_MOST_IN_PLAIN_LOOPS = 2048
_MOST_IN_TILES = 1 << 29  # beyond that, BLAS makes up for having threads of its own
_LONGEST_SINGLE_SUM = 1 << 14  # of an adjoint; `chain_matmul` adds longer ones in double precision
_SHORT_ROW = 4
_NARROW = 6  # rows and columns of a matrix that fits in the vector registers
_MOST_TERMS = 1024  # of a sum that is too short for threads
Term = Callable[[Number, Number], Number]


def _by_elements(term: Term, a: Memory, b: Memory, out: Memory) -> None:
    start = literal(-0.0 if a.dims[1].value else 0, element_type(out.dtype))  # adding -0.0 is free
    for i in loop(a.dims[0], unroll=is_unrolled((*a.dims, b.dims[1]), _MOST_UNROLLED)):
        for j in loop(b.dims[1], unroll=(unroll := is_unrolled(b.dims, _MOST_UNROLLED))):
            total = Accumulator(start)
            for k in loop(a.dims[1], unroll=unroll):
                total.set(arithmetic.add(total.get(), term(a[i, k], b[k, j])))
            out[i, j] = total.get()


def _by_rows(a: Memory, b: Memory, out: Memory) -> None:
    """Multiply by a tiny real matrix, with each row of the result as one vector."""
    inner, columns = ([*loop(n, unroll=True)] for n in b.dims)
    given = [vectors.pack([b[k, j].real for j in columns]) for k in inner]
    for i in loop(a.dims[0], unroll=is_unrolled((*a.dims, b.dims[1]), _MOST_UNROLLED)):
        total = None
        for k, row in zip(inner, given):
            total = vectors.multiply_add(vectors.splat(a[i, k].real, len(columns)), row, total)
        assert total is not None
        for j, number in zip(columns, vectors.unpack(total)):
            out[i, j] = Number(element_type(out.dtype), number)


def _by_terms(a: Memory, b: Memory, out: Memory) -> None:
    """Find a tiny real product of longer sums, with each of its rows in a vector all along."""
    rows, columns = ([*loop(n, unroll=True)] for n in out.dims)
    zeros = vectors.zeros(vectors.vector_type(llvm_type(out.dtype), len(columns)))
    totals = [Variable(zeros) for _ in rows]
    for k in loop(a.dims[1]):
        row = vectors.pack([b[k, j].real for j in columns])
        for i, total in zip(rows, totals):
            factor = vectors.splat(a[i, k].real, len(columns))
            total.set(vectors.multiply_add(factor, row, total.get()))
    for i, total in zip(rows, totals):
        for j, number in zip(columns, vectors.unpack(total.get())):
            out[i, j] = Number(element_type(out.dtype), number)


def _is_narrow(dims: Dims) -> bool:
    return all(1 < (length.value or 0) <= _NARROW for length in dims) and enabled("tiny")


def _has_tiny_result(a: Memory, out: Memory) -> bool:
    return _is_narrow(out.dims) and out.dtype.kind == "f" and is_unrolled(a.dims[1:], _MOST_TERMS)


def _by_routines(a: Memory, b: Memory, out: Memory, may_share: Reg) -> None:
    if b.dims[1].value == 1:
        matvec.write(a, part(b, None, ZERO), part(out, None, ZERO), may_share)
    elif a.dims[0].value == 1:
        matvec.write(transposed(b), part(a, ZERO, None), part(out, ZERO, None), may_share)
    else:
        tiles.multiply(a, b, out, SET, may_share)


def _is_tiny(rows: Int, inner: Int, columns: Int) -> bool:
    """Tell whether the code for a row of the result is best written out."""
    is_narrow = _is_narrow((inner, columns))
    is_small = is_unrolled((rows, inner, columns), _MOST_UNROLLED)
    return is_small or is_narrow or is_unrolled((inner, columns))


def _has_routines(site: CallSite) -> bool:
    return site.dtype.kind in "fc" and enabled("tiles")


def _is_guarded(site: CallSite) -> bool:
    return site.op.function is chain_matmul and assumptions().guards_chains


def _term(site: CallSite) -> Term:
    multiply, type = arithmetic.chain if _is_guarded(site) else arithmetic.term, site.element
    return lambda x, y: multiply(convert(x, type), convert(y, type))


def _multiply(site: CallSite, a: Memory, b: Memory, out: Memory, may_share: Reg) -> None:
    inner, columns = b.dims
    is_tiny = _is_tiny(a.dims[0], inner, columns)
    if _has_routines(site) and not (is_tiny or _is_guarded(site)) and _has_tiny_result(a, out):
        _by_terms(a, b, out)
    elif _has_routines(site) and not is_tiny:
        _by_routines(a, b, out, may_share)
        if _is_guarded(site):
            tiles.guard(a, b, out)
    elif (
        is_tiny
        and a.dtype.kind == "f"
        and _has_routines(site)
        and not _is_guarded(site)
        and inner.value
        and columns.value not in (0, 1)
    ):
        _by_rows(a, b, out)
    else:
        _by_elements(_term(site), a, b, out)


def _multiply_stacks(site: CallSite, shape: Dims, a: Memory, b: Memory, out: Memory) -> None:
    """Multiply each pair. Threads share the stack, unless it is short and its matrices large."""
    work = bytes_of((*a.dims[-2:], b.dims[-1]), 1)
    is_alone = (work > threads.GRAIN) & (size_of(shape) < threads.MOST_PARTS)
    may_share = constant("i1", enabled("threads"))

    def write_part(_: Int, first: Int, last: Int) -> None:
        for left, right, made in each_matrix(shape, a, b, out, run=(first, last - first)):
            _multiply(site, left, right, made, is_alone & may_share)

    if is_unrolled([*shape, work], threads.GRAIN):
        return write_part(ZERO, ZERO, size_of(shape))
    body, context, _ = closure(["i64"] * 3, write_part)
    cost = select(may_share & ~is_alone, bytes_of([*shape, work], 1), 0)
    threads.share(body, context, size_of(shape), cost)


def _as_one_matrix(stack: Memory) -> Memory | None:
    """View a stack as the matrix of all its rows, if those are evenly spaced."""
    axes = [axis for axis in zip(stack.dims[:-1], stack.strides) if axis[0].value != 1]
    if not axes or not all(s.is_same(n * t) for (_, s), (n, t) in zip(axes, axes[1:])):
        return None
    return stack.view((size_of(stack.dims[:-1]), stack.dims[-1]), (axes[-1][1], stack.strides[-1]))


def _multiply_all(site: CallSite, shape: Dims, a: Memory, b: Memory, out: Memory) -> None:
    may_share = constant("i1", enabled("threads"))
    if not shape:
        return _multiply(site, a, b, out, may_share)
    if len(a.dims) == 2 and b.dims[-1].value == 1:  # `a @ x` for each x is `xs @ a.T`
        a, b, out = _swapped(b), transposed(a), _swapped(out)
    rows, results = _as_one_matrix(a), _as_one_matrix(out)
    if len(b.dims) == 2 and rows and results:
        return _multiply(site, rows, b, results, may_share)
    _multiply_stacks(site, shape, a, b, out)


def _swapped(stack: Memory) -> Memory:
    """Turn a stack of columns into one of rows."""
    return with_axis(stack.view(stack.dims[:-1], stack.strides[:-1]), -2)


def _as_sum(site: CallSite, a: Memory, b: Memory) -> Memory | None:
    """Write a matrix times a vector as a sum, if no routine is likely to do better."""
    matrix, vector, summed = (a, b, 1) if len(a.dims) == 2 else (b, a, 0)
    if is_unrolled(matrix.dims, _MOST_UNROLLED):
        return None
    if matrix.strides[1].value != matrix.dtype.itemsize:
        if matrix.strides[0].value != matrix.dtype.itemsize:
            return None
        matrix, summed = transposed(matrix), 1 - summed
    if (
        matrix.dtype == site.dtype
        and _has_routines(site)
        and not is_unrolled(matrix.dims[1:], _SHORT_ROW)
    ):
        return None
    if summed == 0:
        vector = with_axis(vector, -1)
    length = matrix.dims[1 - summed]
    kept = (length, ONE) if summed else (ONE, length)
    return reduced(site, summing(site.dtype), [matrix, vector], kept, (length,), _term(site))


def _is_native(site: CallSite, shape: Dims, rows: Int, inner: Int, columns: Int) -> Reg:
    """Test that a product is not better left to NumPy."""
    work = bytes_of((rows, inner, columns), 1)
    if _is_tiny(rows, inner, columns):
        return TRUE
    if not _has_routines(site):
        return work <= _MOST_IN_PLAIN_LOOPS
    is_thin = TRUE if not shape and 1 in (rows.value, columns.value) else work <= _MOST_IN_TILES
    if site.op.function is chain_matmul and np.finfo(site.dtype).bits < 64:
        is_thin &= inner <= _LONGEST_SINGLE_SUM
    return is_thin


@lowers(operator.matmul, chain_matmul)
def matmul(site: CallSite, a: Any, b: Any, /) -> Any:
    ranks = len(tensor(a).dims), len(tensor(b).dims)
    if 0 in ranks:
        raise Unsupported
    shape = stack_shape(site, a, b)
    checks().require_equal(a.dims[-1], b.dims[-min(ranks[1], 2)])
    if ranks == (1, 1):
        return reduced(site, summing(site.dtype), [a, b], (ONE,), (), _term(site))
    if sum(ranks) == 3 and (total := _as_sum(site, a, b)):
        return total
    dims = (*shape, *a.dims[-2:-1], *(b.dims[-1:] if ranks[1] > 1 else ()))
    left, right = in_dtype(site, a, site.dtype), in_dtype(site, b, site.dtype)
    left = with_axis(left, -2) if ranks[0] == 1 else left
    right = with_axis(right, -1) if ranks[1] == 1 else right
    extents = (*left.dims[-2:], right.dims[-1])

    def natively() -> Memory:
        made = allocator().allocate(site.dtype, dims, site.result)
        out = with_axis(made, -1) if ranks[1] == 1 else made
        _multiply_all(site, shape, left, right, with_axis(out, -2) if ranks[0] == 1 else out)
        return made

    site.poller.spend(size_of((*shape, *extents)))
    if site.call_back is None:
        return natively()
    return by_size(site, _is_native(site, shape, *extents), dims, natively)
