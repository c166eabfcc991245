"""Products of vectors and matrices."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from s2sad.backends.llvm import arithmetic
from s2sad.backends.llvm.arithmetic import convert
from s2sad.backends.llvm.assembly import vectors
from s2sad.backends.llvm.assembly.code import (
    leave,
    loop,
    when,
)
from s2sad.backends.llvm.assembly.registers import FALSE, ONE, TRUE, Reg
from s2sad.backends.llvm.loops import Accumulator, each_index, is_unrolled
from s2sad.backends.llvm.lowering import tiles
from s2sad.backends.llvm.lowering.matrices import as_matrix, by_size, call_routine
from s2sad.backends.llvm.lowering.reductions import reduced, summing
from s2sad.backends.llvm.lowering.site import CallSite, Tensor, lowers, tensor
from s2sad.backends.llvm.state.allocation import allocator, bytes_of
from s2sad.backends.llvm.state.assumptions import assumptions
from s2sad.backends.llvm.state.checks import checks
from s2sad.backends.llvm.values import (
    Memory,
    Number,
    Unsupported,
    element_type,
    literal,
    size_of,
)
from s2sad.backends.llvm.variants import (
    FAILED,
)
from s2sad.runtime import chain_matmul
from s2sad.support.switches import enabled

_MOST_PRODUCTS = 2048  # for plain loops: beyond that, BLAS makes up for the cost of calling it
_MOST_UNROLLED_PRODUCTS = 216
Term = Callable[[Number, Number], Number]


def _by_elements(term: Term, a: Memory, b: Memory, out: Memory, unroll: bool = False) -> None:
    start = literal(-0.0 if a.dims[1].value else 0, element_type(out.dtype))  # adding -0.0 is free
    for i, j in each_index(out.dims, unroll):
        total = Accumulator(start)
        for k in loop(a.dims[1], unroll=unroll):
            total.set(arithmetic.add(total.get(), term(a[i, k], b[k, j])))
        out[i, j] = total.get()


def _by_rows(a: Memory, b: Memory, out: Memory) -> None:
    """Unroll a tiny product, with each row of the result as one vector."""
    rows, inner, columns = ([*loop(n, unroll=True)] for n in (*a.dims, b.dims[1]))
    given = [vectors.pack([b[k, j].real for j in columns]) for k in inner]
    for i in rows:
        total = None
        for k, row in zip(inner, given):
            total = vectors.multiply_add(vectors.splat(a[i, k].real, len(columns)), row, total)
        assert total is not None
        for j, part in zip(columns, vectors.unpack(total)):
            out[i, j] = Number(element_type(out.dtype), part)


def _by_tiles_or_elements(term: Term, a: Memory, b: Memory, out: Memory) -> Reg:
    with when(tiles.suits(a, b)):
        leave(tiles.multiply(a, b, out))
    _by_elements(term, a, b, out)
    return TRUE


def _as_sum(site: CallSite, term: Term, a: Tensor, b: Tensor) -> Tensor | None:
    """Write a matrix times a vector as a fused sum, along whichever axis is contiguous."""
    matrix, vector, summed = (a, b, 1) if len(a.dims) == 2 else (b, a, 0)
    if is_unrolled(matrix.dims, _MOST_UNROLLED_PRODUCTS) or not enabled("fuse"):
        return None
    if isinstance(matrix, Memory) and matrix.strides[1].value != matrix.dtype.itemsize:
        if matrix.strides[0].value != matrix.dtype.itemsize:
            return None
        matrix, summed = matrix.view(matrix.dims[::-1], matrix.strides[::-1]), 1 - summed
    if summed == 0:
        vector = as_matrix(site.memory(vector), column=True)
    terms, length = (
        site.fuser.map(term, [matrix, vector], matrix.dims, site.dtype),
        matrix.dims[1 - summed],
    )
    return reduced(
        site, summing(site.dtype), terms, (length, ONE) if summed else (ONE, length), (length,)
    )


@lowers(operator.matmul, chain_matmul)
def matmul(site: CallSite, a: Any, b: Any, /) -> Any:
    if not {len(tensor(a).dims), len(tensor(b).dims)} <= {1, 2}:
        raise Unsupported
    is_chain, type = site.op.function is chain_matmul and assumptions().guards_chains, site.element
    multiply = arithmetic.chain if is_chain else arithmetic.term

    def term(x: Number, y: Number) -> Number:
        return multiply(convert(x, type), convert(y, type))

    checks().require_equal(a.dims[-1], b.dims[0])
    if len(a.dims) == len(b.dims) == 1:
        terms = site.fuser.map(term, [a, b], a.dims, site.dtype)
        return reduced(site, summing(site.dtype), terms, (ONE,), ())
    if len(a.dims) + len(b.dims) == 3 and (total := _as_sum(site, term, a, b)):
        return total
    left = as_matrix(site.fuser.readable(a), column=False)
    right = as_matrix(site.fuser.readable(b), column=True)
    dims, extents = (*a.dims[:-1], *b.dims[1:]), (*left.dims, right.dims[1])
    is_plain = a.dtype == b.dtype and a.dtype.kind == "f" and not is_chain and enabled("tiles")
    has_tiles = tiles.suits(left, right) if is_plain else FALSE

    def by_loops() -> Memory:
        made = allocator().allocate(site.dtype, dims, site.result)
        matrices = left, right, as_matrix(made, column=len(b.dims) == 1)
        if not is_unrolled(extents, _MOST_UNROLLED_PRODUCTS):
            if has_tiles.value is False:
                name = "chain_product" if is_chain else "product"
                call_routine(name, partial(_by_elements, term), "void", *matrices)
            else:
                body = partial(_by_tiles_or_elements, term)
                checks().require(call_routine("tiled_product", body, "i1", *matrices), FAILED)
        elif is_plain and extents[1].value and extents[2].value not in (0, 1):
            _by_rows(*matrices)
        else:
            _by_elements(term, *matrices, unroll=True)
        return made

    site.poller.spend(size_of(extents))
    return by_size(site, (bytes_of(extents, 1) <= _MOST_PRODUCTS) | has_tiles, dims, by_loops)
