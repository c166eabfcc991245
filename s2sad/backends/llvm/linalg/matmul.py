"""The product of two matrices, a tile of the result at a time, in vector registers.

A block of the right factor is packed into panels as wide as a tile, and stays in the second-level
cache. A band of the left factor, as high as a tile, stays in the first while it meets each panel.
A complex product is a real one of twice the depth: after each row of a panel comes `1j` times it.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from s2sad.backends.llvm import arithmetic, threads
from s2sad.backends.llvm.assembly import vectors
from s2sad.backends.llvm.assembly.code import (
    Variable,
    branches,
    call,
    closure,
    leave,
    load,
    loop,
    offset,
    prefetch,
    stack,
    store,
    when,
)
from s2sad.backends.llvm.assembly.module import inside
from s2sad.backends.llvm.assembly.registers import (
    NULL,
    ONE,
    ZERO,
    Int,
    Reg,
    integer,
    larger,
    select,
    smaller,
)
from s2sad.backends.llvm.linalg.lanes import ADD, SET, VectorLanes, vector_bytes
from s2sad.backends.llvm.linalg.routines import (
    MATRIX,
    array_at,
    blocks,
    divided_up,
    part,
    quotient,
    routine,
    with_rows,
)
from s2sad.backends.llvm.loops import Accumulator
from s2sad.backends.llvm.values import Memory, element_type, literal, size_of

_DEPTH = 168  # real terms of each sum that are taken at a time
_SHALLOW = 16  # so many fit on the stack
_BLOCK_BYTES = 1152  # of a row of the packed block
_NEAR = 1 << 14  # bytes over which a band may be spread and still be read where it is
_LAYERS, _FEW = 8, 1 << 12  # a long sum with so few results is cut into layers, for threads


def height() -> int:
    """Return the number of a tile's rows, such that its totals take three registers in four."""
    return 8 if vector_bytes() == 64 else 6


def widest() -> int:
    """Return the number of vectors in a tile's row. With one more, totals would be spilled."""
    return 3 if vector_bytes() == 64 else 2


def _rounded_up(start: Reg) -> Reg:
    return offset(start, -start.cast("ptrtoint", "i64") & 63)


def _aligned(size: int) -> Reg:
    return _rounded_up(stack(size + 64))


def _as_real(matrix: Memory) -> Memory:
    """View a matrix, whose rows are contiguous if it is complex, as one of real numbers."""
    if matrix.dtype.kind != "c":
        return matrix
    dtype, (rows, columns) = np.finfo(matrix.dtype).dtype, matrix.dims
    return array_at(matrix.address, dtype, (rows, columns * 2), (matrix.strides[0], dtype.itemsize))


def _pack_panels(b: Memory, packed: Reg) -> None:
    """Lay out a block, panel by panel. The last column stands in for those beyond it."""
    lanes, (depth, columns) = VectorLanes(b.dtype), b.dims
    row_bytes = widest() * lanes.bytes

    def put(vector: Reg, start: Reg, k: Int) -> None:
        store(vector, start, k * lanes.parts * row_bytes)
        if lanes.parts == 2:
            store(lanes.times_i(vector), start, (k * 2 + 1) * row_bytes)

    def panel(number: Int) -> Reg:
        return offset(packed, number * depth * lanes.parts * row_bytes)

    is_contiguous = b.strides[1].eq(b.dtype.itemsize)
    whole = select(is_contiguous, quotient(columns, widest() * lanes.count), 0)
    for k in loop(select(whole > 0, depth, 0)):
        for number in loop(whole):
            for place in range(widest()):
                source = part(with_rows(b), k, (number * widest() + place) * lanes.count)
                put(lanes.load(source.address), offset(panel(number), place * lanes.bytes), k)
    for j in loop(divided_up(columns, lanes.count) - whole * widest()):
        first, number = (whole * widest() + j) * lanes.count, quotient(j, widest())
        start = offset(panel(whole + number), (j - number * widest()) * lanes.bytes)
        adjacent, scattered = branches(is_contiguous)
        with inside(adjacent):
            for k in loop(depth):
                put(lanes.load(part(b, k, first).address, columns - first), start, k)
        with inside(scattered):
            picks = [smaller(first + lane, columns - 1) for lane in range(lanes.count)]
            for k in loop(depth):
                put(vectors.pack([x for pick in picks for x in b[k, pick].parts]), start, k)


def _band(a: Memory, buffer: Reg, panels: Int) -> Memory:
    """Return some rows of the left factor as real numbers, copied if they are far apart."""
    real, (rows, depth) = _as_real(a), a.dims
    size, parts = real.dtype.itemsize, VectorLanes(a.dtype).parts
    copy = array_at(buffer, real.dtype, real.dims, (size, height() * size))
    must_copy = a.strides[1].ne(a.dtype.itemsize)
    if parts == 1:
        must_copy &= (panels > 2) & ~(a.strides[1] * depth).is_below(_NEAR)
    with when(must_copy):
        picks = [smaller(rows - 1, r) for r in range(height())]
        for k in loop(depth):
            for j, column in enumerate(zip(*(a[pick, k].parts for pick in picks))):
                store(vectors.pack(column), part(copy, ZERO, k * parts + j).address)
    strides = [select(must_copy, x, y) for x, y in zip(copy.strides, real.strides)]
    return array_at(select(must_copy, buffer, real.address), real.dtype, real.dims, strides)


def _tile(a: Memory, b: Memory, rows: list[Int], width: int) -> list[list[Reg]]:
    """Multiply rows of a real matrix by the first `width` vectors of each row of another."""
    lanes = VectorLanes(a.dtype)
    totals = [[Variable(lanes.zero) for _ in range(width)] for _ in rows]
    for k in loop(a.dims[1], ['!"llvm.loop.isvectorized", i32 1', '!"llvm.loop.unroll.disable"']):
        places = (offset(part(b, k, ZERO).address, j * lanes.bytes) for j in range(width))
        given = [*map(lanes.load, places)]
        for row, line in zip(rows, totals):
            factor = lanes.splat(a[row, k].real)
            for total, vector in zip(line, given):
                total.set(vectors.multiply_add(factor, vector, total.get()))
    return [[total.get() for total in line] for line in totals]


def _meet_panels(a: Memory, packed: Reg, out: Memory, mode: Int, spare: Reg) -> None:
    """Multiply a band by each panel. A tile that crosses an edge goes by way of `spare`."""
    lanes, (count, depth) = VectorLanes(a.dtype), a.dims
    rows, span = [smaller(count - 1, r) for r in range(height())], widest() * lanes.count
    for first, columns in blocks(out.dims[1], span):
        panel = array_at(offset(packed, first * depth * a.dtype.itemsize), a.dtype, (depth, span))
        target, width = part(out, None, (first, columns)), divided_up(columns, lanes.count)
        is_whole = count.eq(height()) & columns.eq(width * lanes.count)
        start = select(is_whole, target.address, spare)
        step = select(is_whole, out.strides[0], widest() * lanes.bytes)
        for row in range(height()):  # the tile's place arrives while its sums are computed
            for at in 0, widest() * lanes.bytes - 1:
                prefetch(offset(start, step * row + at))
        for choice in range(1, widest() + 1):
            with when(width.eq(choice)):
                for row, totals in enumerate(_tile(a, panel, rows, choice)):
                    lanes.deposit(totals, offset(start, step * row), select(is_whole, mode, SET))
        for r in loop(select(is_whole, 0, count)):
            for j, length in blocks(columns, lanes.count):
                total = load(lanes.type, spare, (r * span + j) * a.dtype.itemsize)
                place = part(target, r, j).address
                for scope, limit in zip(branches(length.eq(lanes.count)), (None, length)):
                    with inside(scope):
                        lanes.deposit([total], place, mode, limit)


@routine("void", MATRIX, MATRIX, MATRIX, "i64")
def _multiply_block(a: Memory, b: Memory, out: Memory, mode: Int) -> None:
    """Multiply by as many columns as one block holds. The sums must have terms."""
    lanes, out = VectorLanes(a.dtype), with_rows(out)
    buffer, spare = _aligned(_DEPTH * height() * 8), _aligned(height() * widest() * lanes.bytes)
    panels = divided_up(b.dims[1], widest() * lanes.count)
    size = smaller(a.dims[1] * lanes.parts, _DEPTH) * panels * widest() * lanes.bytes
    heap, is_large = Variable(NULL), size > _SHALLOW * _BLOCK_BYTES
    with when(is_large):  # a thread's stack may be small
        heap.set(call("ptr", "PyMem_RawMalloc", size + 64))
    is_on_stack = heap.get().eq(NULL)
    packed = select(is_on_stack, _aligned(_SHALLOW * _BLOCK_BYTES), _rounded_up(heap.get()))
    depth = select(is_large & is_on_stack, ONE * (_SHALLOW // lanes.parts), _DEPTH // lanes.parts)
    for terms in blocks(a.dims[1], depth):
        _pack_panels(part(b, terms, None), packed)
        later = select(mode.eq(SET) & (terms[0] > 0), ADD, mode)
        for rows in blocks(a.dims[0], height()):
            band = _band(part(a, rows, terms), buffer, panels)
            _meet_panels(band, packed, _as_real(part(out, rows, None)), later, spare)
    with when(~is_on_stack):
        call("void", "PyMem_RawFree", heap.get())


def _add_layers(out: Memory, layers: Memory, mode: Int) -> None:
    for i in loop(out.dims[0]):
        for j in loop(out.dims[1]):
            total = layers[ZERO, i, j]
            for k in range(1, _LAYERS - 1):
                total = arithmetic.add(total, layers[integer(k), i, j])
            change = arithmetic.choose(mode < 0, arithmetic.negative(total), total)
            out[i, j] = arithmetic.add(out[i, j], change)


@routine("void", MATRIX, MATRIX, MATRIX, "i64", "i1")
def multiply(a: Memory, b: Memory, out: Memory, mode: Int, may_share: Reg) -> None:
    """Set `out`, whose rows are contiguous, to `a @ b`, or add or subtract that.

    A task is one band of one block of one layer. Only the layers change the order of a sum.
    """
    (rows, inner), columns, out = a.dims, b.dims[1], with_rows(out)
    lanes, size = VectorLanes(a.dtype), a.dtype.itemsize
    with when(inner.eq(0) | size_of(out.dims).eq(0), likely=False):
        for i in loop(select(mode.eq(SET), rows, 0)):
            for j in loop(columns):
                out[i, j] = literal(0, element_type(a.dtype))
        leave()
    work = rows * inner * columns * (size * lanes.parts)
    with when((work < 8 * threads.GRAIN) & (columns * size <= _BLOCK_BYTES)):
        _multiply_block(a, b, out, mode)
        leave()
    scratch = Variable(NULL)
    with when((size_of(out.dims) <= _FEW) & (inner >= _LAYERS * 64)):
        scratch.set(call("ptr", "PyMem_RawMalloc", size_of(out.dims) * size * (_LAYERS - 1)))
    spares = array_at(scratch.get(), a.dtype, (_LAYERS - 1, *out.dims))
    layers = select(spares.data.eq(NULL), ONE, _LAYERS)
    count, span = divided_up(columns * size, _BLOCK_BYTES), widest() * lanes.count
    panels, bands = divided_up(columns, span), divided_up(rows, height())

    def share_of(total: Int, k: Int, parts: Int, unit: int, limit: Int) -> tuple[Int, Int]:
        first, end = (quotient(total * (k + side), parts) * unit for side in (0, 1))
        return first, smaller(end, limit) - first

    def write_part(_: Int, first: Int, last: Int) -> None:
        start = quotient(first, bands)
        for k in loop(divided_up(last, bands) - start):
            block = start + k
            top = larger(first - block * bands, 0) * height()
            some = top, smaller((last - block * bands) * height(), rows) - top
            layer = quotient(block, count)
            terms = share_of(inner, layer, layers, 1, inner)
            across = share_of(panels, block - layer * count, count, span, columns)
            spare, is_spare = part(spares, layer - 1, None, None), layer > 0
            target = replace(
                out,
                data=select(is_spare, spare.address, out.address),
                strides=(select(is_spare, spare.strides[0], out.strides[0]), out.strides[1]),
            )
            factors = part(a, some, terms), part(b, terms, across)
            _multiply_block(*factors, part(target, some, across), select(is_spare, SET, mode))

    body, context, _ = closure(["i64"] * 3, write_part)
    cost = smaller(quotient(work, 4), threads.wanted() * 2 * threads.GRAIN)
    threads.share(body, context, layers * count * bands, select(may_share, cost, 0))
    with when(layers > 1):
        _add_layers(out, spares, mode)
        call("void", "PyMem_RawFree", spares.data)


@routine("void", MATRIX, MATRIX, MATRIX)
def guard(a: Memory, b: Memory, out: Memory) -> None:
    """Compute again each NaN of a contiguous product, taking zero times anything as zero."""
    flat, found = array_at(out.address, out.dtype, [size_of(out.dims)]), Variable(ZERO)
    for k in loop(flat.dims[0], ['!"llvm.loop.unroll.disable"']):
        found.set(found.get() | select(arithmetic.is_nan(flat[k,]), ONE, 0))
    zero = literal(0, element_type(out.dtype))
    for i in loop(select(found.get().eq(0), 0, out.dims[0])):
        for j in loop(out.dims[1]):
            with when(arithmetic.is_nan(out[i, j])):
                total = Accumulator(zero)
                for k in loop(a.dims[1]):
                    counts = arithmetic.truth(a[i, k]) & arithmetic.truth(b[k, j])
                    term = arithmetic.choose(counts, arithmetic.multiply(a[i, k], b[k, j]), zero)
                    total.set(arithmetic.add(total.get(), term))
                out[i, j] = total.get()
