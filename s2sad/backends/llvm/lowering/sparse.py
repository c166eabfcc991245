"""The product of a sparse matrix and a dense vector or matrix. Every index is checked."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from s2sad.backends.llvm import arithmetic
from s2sad.backends.llvm.arithmetic import convert
from s2sad.backends.llvm.assembly.code import loop
from s2sad.backends.llvm.assembly.registers import Int
from s2sad.backends.llvm.loops import Accumulator, each_index, fill
from s2sad.backends.llvm.lowering.site import CallSite, as_int, known, lowers, tensor
from s2sad.backends.llvm.state.allocation import allocator
from s2sad.backends.llvm.state.checks import checks
from s2sad.backends.llvm.values import Memory, Number, Unsupported, literal, size_of
from s2sad.runtime.sparse import sparse_product


def _index(indices: Memory, k: Int, length: Int) -> Int:
    index = as_int(indices[k,])
    checks().require(index.is_below(length))
    return index


def _stretch(indptr: Memory, line: Int, count: Int) -> Iterator[Int]:
    """Loop over the entries of one row or column, of `count` in all."""
    stop = _index(indptr, line + 1, count + 1)
    start = _index(indptr, line, stop + 1)
    for k in loop(stop - start):
        yield start + k


@lowers(sparse_product)
def product(
    site: CallSite, values: Any, first: Any, second: Any, x: Any, rows: Any, form: Any, guarded: Any
) -> Memory:
    form, type = known(form), site.element
    multiply = arithmetic.chain if known(guarded) else arithmetic.multiply
    if type.dtype.kind not in "fc":
        raise Unsupported
    values, first, second, x = (tensor(a) for a in (values, first, second, x))
    (count,), height, (width, *others) = values.dims, checks().bounded(as_int(rows), 0), x.dims
    checks().require_equal(first.dims[0], count)
    checks().require_equal(
        second.dims[0], {"coo": count, "csr": height + 1, "csc": width + 1}[form]
    )
    made = allocator().allocate(site.dtype, (height, *others), site.result)

    def term(k: Int, *place: Int) -> Number:
        return multiply(convert(values[k,], type), convert(x[place], type))

    def add(k: Int, i: Int, j: Int) -> None:
        for rest in each_index(others, unroll=False):
            made[i, *rest] = arithmetic.add(made[i, *rest], term(k, j, *rest))

    if form == "csr" and not others:
        for i in loop(height):
            total = Accumulator(literal(0, type))
            for k in _stretch(second, i, count):
                total.set(arithmetic.add(total.get(), term(k, _index(first, k, width))))
            made[i,] = total.get()
    else:
        fill(made, literal(0, type))
        if form == "coo":
            for k in loop(count):
                add(k, _index(first, k, height), _index(second, k, width))
        else:
            for line in loop(height if form == "csr" else width):
                for k in _stretch(second, line, count):
                    other = _index(first, k, width if form == "csr" else height)
                    add(k, *((line, other) if form == "csr" else (other, line)))
    site.poller.spend(size_of((count, *others)))
    return made
