"""Products, inverses, determinants and solves: as loops when small, and otherwise by NumPy."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from s2sad.backends.native import arithmetic
from s2sad.backends.native.arithmetic import choose, convert, truth
from s2sad.backends.native.elementary import elementary
from s2sad.backends.native.frame import bytes_of, frame
from s2sad.backends.native.llvm.code import (
    Variable,
    branches,
    call,
    leave,
    loop,
    procedure,
    when,
)
from s2sad.backends.native.llvm.module import inside
from s2sad.backends.native.llvm.registers import FALSE, ONE, TRUE, ZERO, Int, Reg, integer
from s2sad.backends.native.lowering.reductions import reduced, summing
from s2sad.backends.native.lowering.site import Site, Tensor, lowers, tensor
from s2sad.backends.native.nests import Accumulator, each_index, is_unrolled
from s2sad.backends.native.transport import merge
from s2sad.backends.native.values import (
    Dims,
    Memory,
    Number,
    Unsupported,
    element_type,
    literal,
    size_of,
)
from s2sad.ir.nodes import Value
from s2sad.ir.types import BOOL
from s2sad.options import enabled
from s2sad.runtime import chain_matmul

_MOST_PRODUCTS = 4096  # beyond which BLAS makes up for the cost of calling it
_MOST_UNROLLED_PRODUCTS = 216
_LARGEST_ORDER = 12  # of a matrix that is factorised here
Term = Callable[[Number, Number], Number]


def _by_size(
    site: Site,
    is_small: Reg,
    dims: Dims,
    by_loops: Callable[[], Any],
    otherwise: Callable[[], Any] | None = None,
) -> Any:
    """Choose between loops and NumPy as the kernel runs. Both give a result of this shape."""

    def by_numpy() -> Any:
        result = site.call_back()
        for length, wanted in zip(result.dims, dims):
            frame().require_equal(length, wanted)
        return result

    if is_small.value is not None:
        return by_loops() if is_small.value else (otherwise or by_numpy)()
    arms = []
    for scope, compute in zip(branches(is_small), (by_loops, otherwise or by_numpy)):
        with inside(scope):
            arms.append((scope, [compute()]))
    return merge([site.result], arms)[0]


def _call_routine(
    name: str, body: Callable[..., Reg | None], result: str, *matrices: Memory
) -> Any:
    """Run loops on matrices. Unless they unroll, one copy of the loops serves the whole kernel."""
    name = f"{name}_{''.join(str(matrix.dtype) for matrix in matrices)}"

    def rebuilt(*params: Any) -> Reg | None:
        groups = zip(matrices, (params[k : k + 5] for k in range(0, len(params), 5)))
        return body(
            *(
                Memory(m.dtype, (rows, columns), (down, across), data, m.origin, f"matrix {k}")
                for k, (m, (data, rows, columns, down, across)) in enumerate(groups)
            )
        )

    types = ["ptr", "i64", "i64", "i64", "i64"] * len(matrices)
    procedure(name, result, types, rebuilt, "noinline")
    return call(result, name, *(x for m in matrices for x in (m.address, *m.dims, *m.strides)))


def _as_matrix(array: Memory, *, column: bool) -> Memory:
    if len(array.dims) == 2:
        return array
    (length,), (stride,) = array.dims, array.strides
    return (
        array.view((length, ONE), (stride, ZERO))
        if column
        else array.view((ONE, length), (ZERO, stride))
    )


@lowers(operator.matmul, chain_matmul)
def matmul(site: Site, a: Any, b: Any, /) -> Any:
    if not {len(tensor(a).dims), len(tensor(b).dims)} <= {1, 2}:
        raise Unsupported
    is_chain = site.op.function is chain_matmul and frame().guards_chains
    type = site.element

    def term(x: Number, y: Number) -> Number:
        return (arithmetic.chain if is_chain else arithmetic.term)(
            convert(x, type), convert(y, type)
        )

    frame().require_equal(a.dims[-1], b.dims[0])
    if len(a.dims) == len(b.dims) == 1:
        terms = site.fuser.map(term, [a, b], a.dims, site.dtype)
        return reduced(site, summing(site.dtype), terms, (ONE,), ())
    left = _as_matrix(site.fuser.readable(a), column=False)
    right = _as_matrix(site.fuser.readable(b), column=True)
    dims, extents = (*a.dims[:-1], *b.dims[1:]), (*left.dims, right.dims[1])
    unroll = is_unrolled(extents, _MOST_UNROLLED_PRODUCTS)

    def multiply(left: Memory, right: Memory, out: Memory) -> None:
        for i, j in each_index(out.dims, unroll):
            total = Accumulator(literal(-0.0 if unroll and extents[1].value else 0, type))
            for k in loop(left.dims[1], unroll=unroll):
                total.set(arithmetic.add(total.get(), term(left[i, k], right[k, j])))
            out[i, j] = total.get()

    def by_loops() -> Memory:
        made = frame().allocate(site.dtype, dims, site.result)
        out = _as_matrix(made, column=len(b.dims) == 1)
        if unroll:
            multiply(left, right, out)
        else:
            _call_routine(
                "chain_product" if is_chain else "product", multiply, "void", left, right, out
            )
        return made

    frame().spend(size_of(extents))
    return _by_size(site, bytes_of(extents, 1) <= _MOST_PRODUCTS, dims, by_loops)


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
    matrices = a, _as_matrix(b, column=True), _as_matrix(made, column=True)
    is_solved = Variable(_call_routine("substitute", _substitute, "i1", *matrices))
    with when(~is_solved.get()):
        is_solved.set(_call_routine("substitute", _substitute, "i1", *map(_flipped, matrices)))
    return _by_size(site, is_solved.get(), b.dims, lambda: made)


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
        out = copied(right and _as_matrix(right, column=True), _as_matrix(made, column=True))
        determinant = frame().on_stack(site.dtype, (1, 1), Value())
        if is_unrolled((order, order)) and is_unrolled((order, columns)):
            is_regular = _eliminate(work, out, determinant, unroll=True)
        else:
            is_regular = _call_routine("eliminate", _eliminate, "i1", work, out, determinant)
        if not dims:
            return determinant[ZERO, ZERO]
        frame().require(is_regular)
        return made

    is_small = (order <= _LARGEST_ORDER) & (columns <= _LARGEST_ORDER)
    if right is not None and len(dims) == 1 and enabled("triangular"):
        return _by_size(site, is_small, dims, by_loops, lambda: _solve_large(site, matrix, right))
    return _by_size(site, is_small, dims, by_loops)


@lowers(np.linalg.solve)
def solve(site: Site, a: Any, b: Any) -> Any:
    return _solved(site, a, tensor(b))


@lowers(np.linalg.inv)
def inverse(site: Site, a: Any) -> Any:
    return _solved(site, a, None, inverts=True)


@lowers(np.linalg.det)
def determinant(site: Site, a: Any) -> Any:
    return _solved(site, a, None)
