"""Products of narrow matrices, a tile of the result at a time, in vector registers.

BLAS copies both factors into a packed form first, which does not pay when two of the three
lengths are short. A tile that would cross the edge of the result is moved back inside it, so some
entries are computed twice, within one tile, and there is no separate code for the edges.
"""

from __future__ import annotations

from dataclasses import replace

from s2sad.backends.llvm import library, threads
from s2sad.backends.llvm.assembly import vectors
from s2sad.backends.llvm.assembly.code import (
    NO_UNROLLING,
    PLAIN,
    Variable,
    branches,
    closure,
    leave,
    load,
    loop,
    offset,
    repeat,
    store,
    when,
)
from s2sad.backends.llvm.assembly.module import inside
from s2sad.backends.llvm.assembly.registers import (
    FALSE,
    NULL,
    ONE,
    TRUE,
    ZERO,
    Int,
    Reg,
    select,
    smaller,
)
from s2sad.backends.llvm.loops import each_index
from s2sad.backends.llvm.values import Memory, dense_strides, llvm_type, size_of
from s2sad.support.switches import enabled

_VECTOR_BYTES = 32
_HEIGHT = 4  # of a tile, which is two or three vectors wide
_SHORT = 64
_DEPTH = 64  # terms of each sum that are taken at a time, so that both factors stay in the cache
_LAYERS = 8  # a long sum is cut into this many, which threads can share


def _lanes(matrix: Memory) -> int:
    return _VECTOR_BYTES // matrix.dtype.itemsize


def suits(a: Memory, b: Memory) -> Reg:
    (rows, inner), columns = a.dims, b.dims[1]
    is_narrow = (columns >= _lanes(b)) & (columns <= _SHORT) & (smaller(rows, inner) <= _SHORT)
    result: Reg = is_narrow & (rows > 1) & (inner > 0)
    return result


def _divided_up(count: Int, size: int) -> Int:
    return (count + (size - 1)).binary("udiv", size)


def _tile(a: Memory, b: Memory, out: Memory, row: Int, column: Int, width: int, adds: Reg) -> None:
    lanes, size = _lanes(b), b.dtype.itemsize
    type = vectors.vector_type(llvm_type(b.dtype), lanes)
    rows = [smaller(row + k, out.dims[0] - 1) for k in range(_HEIGHT)]
    columns = [smaller(column + k * lanes, out.dims[1] - lanes) * size for k in range(width)]
    places = [out.start + i * out.strides[0] + j for i in rows for j in columns]
    totals = [Variable(vectors.zeros(type)) for _ in places]
    with when(adds):
        for total, place in zip(totals, places):
            total.set(load(type, out.data, place))
    for k in loop(a.dims[1]):
        given = [load(type, b.data, b.start + k * b.strides[0] + j) for j in columns]
        for r, i in enumerate(rows):
            factor = vectors.splat(a[i, k].real, lanes)
            for total, vector in zip(totals[r * width :], given):
                total.set(vectors.multiply_add(factor, vector, total.get()))
    for total, place in zip(totals, places):
        store(total.get(), out.data, place)


def _band(a: Memory, b: Memory, out: Memory, row: Int, adds: Reg) -> None:
    """Cover some rows with tiles. The last two vectors, which may overlap, share a tile."""
    done, count = Variable(ZERO), _divided_up(out.dims[1], _lanes(b))
    with repeat(lambda: done.get() < count, PLAIN):
        first = done.get()
        is_wide = (count - first >= 3) & (count - first).ne(4)
        for scope, width in zip(branches(is_wide), (3, 2)):
            with inside(scope):
                _tile(a, b, out, row, first * _lanes(b), width, adds)
                done.set(first + width)


def multiply(a: Memory, b: Memory, out: Memory) -> Reg:
    """Write the product into a contiguous matrix. Return false if there is no memory."""
    (rows, inner), columns, size = a.dims, b.dims[1], b.dtype.itemsize
    layers: Int = select((rows <= _SHORT) & (inner >= _LAYERS * _DEPTH), ONE * _LAYERS, 1)
    must_copy = b.strides[1].ne(size)
    copy_bytes = select(must_copy, size_of(b.dims) * size, 0)
    layer_bytes = size_of(out.dims) * size
    block = library.allocate(copy_bytes + (layers - 1) * layer_bytes)
    with when(block.eq(NULL), likely=False):
        leave(FALSE)
    scratch = offset(block, library.HEADER)
    copy = replace(b, data=scratch, strides=dense_strides(b.dims, b.dtype))
    with when(must_copy):
        for index in each_index(b.dims):
            copy[index] = b[index]
    steps = select(must_copy, copy.strides[0], b.strides[0]), ONE * size
    b = replace(b, data=select(must_copy, scratch, b.data), strides=steps)
    is_layered = layers > 1

    def layer_of(k: Int) -> Memory:
        spare = offset(scratch, copy_bytes + (k - 1) * layer_bytes)
        return replace(out, data=select(k.eq(0), out.data, spare))

    def write_part(_: Int, first: Int, last: Int) -> None:
        """Write a range of the tasks.

        A task is a layer if there are several, and otherwise a band of rows.
        """
        top = select(is_layered, ZERO, first)
        bands = select(is_layered, _divided_up(rows, _HEIGHT), last - first)
        for k in loop(select(is_layered, last - first, 1)):
            layer = select(is_layered, first + k, 0)
            begin, end = ((inner * (layer + side)).binary("udiv", layers) for side in (0, 1))
            for step in loop(_divided_up(end - begin, _DEPTH)):
                start = begin + step * _DEPTH
                depth = smaller(end - start, _DEPTH)
                left = a.view((rows, depth), a.strides, start * a.strides[1])
                right = b.view((depth, columns), b.strides, start * b.strides[0])
                for band in loop(bands):
                    _band(left, right, layer_of(layer), (top + band) * _HEIGHT, step > 0)

    body, context, _ = closure(["i64"] * 3, write_part)
    work = rows * inner * columns * (2 * enabled("threads"))
    threads.share(body, context, select(is_layered, layers, _divided_up(rows, _HEIGHT)), work)
    for k in loop(layers - 1):
        extra = layer_of(k + 1)
        for j in loop(size_of(out.dims), (NO_UNROLLING,)):
            total = out.load(j * size)
            out.store(total.like(total.real + extra.load(j * size).real), j * size)
    library.decref(block)
    return TRUE
