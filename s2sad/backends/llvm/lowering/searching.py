"""Finding where values belong in a sorted vector."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from s2sad.backends.llvm import threads
from s2sad.backends.llvm.arithmetic import convert, is_nan, less
from s2sad.backends.llvm.assembly.code import LIMIT, Variable, loop, repeat, when
from s2sad.backends.llvm.assembly.registers import FALSE, ZERO, Int, Reg, larger, select
from s2sad.backends.llvm.lowering.masks import flat_view
from s2sad.backends.llvm.lowering.site import CallSite, Numeric, known, lowers, tensor
from s2sad.backends.llvm.state.allocation import allocator
from s2sad.backends.llvm.state.checks import checks
from s2sad.backends.llvm.values import Memory, Number, Unsupported, element_type, whole
from s2sad.ir.types import FLOAT

_COST = 60  # of one search, in instructions


def _precedes(a: Number, b: Number) -> Any:
    """Test whether `a` sorts before `b`. NaN sorts last."""
    return less(a, b) | (is_nan(b) & ~is_nan(a))


class _SortedSearch:
    """The search of one table for the number of its entries that go before a value.

    Most tables are evenly spaced, so it tries the place that interpolation gives, and then bisects.
    """

    def __init__(self, table: Memory, dtype: np.dtype[Any], is_right: bool) -> None:
        self._table, self._is_right = table, is_right
        self._type = element_type(np.result_type(table.dtype, dtype))
        (length,) = table.dims
        self._last = larger(length - 1, 0).cast("sitofp", "double")
        origin, scale = Variable(self._last.lift(0)), Variable(self._last.lift(-0.0))
        with when(length > 1):
            first, last = (convert(table[k,], FLOAT).real for k in (ZERO, length - 1))
            origin.set(first)
            scale.set(self._last / (last - first))
        self._origin, self._scale = origin.get(), scale.get()

    def _goes_before(self, place: Int, key: Number) -> Reg:
        entry = convert(self._table[place,], self._type)
        result: Reg = ~_precedes(key, entry) if self._is_right else _precedes(entry, key)
        return result

    def __call__(self, value: Number) -> Int:
        key, place, is_found = convert(value, self._type), Variable(ZERO), Variable(FALSE)
        guess = (convert(key, FLOAT).real - self._origin) * self._scale
        with when((guess >= 0) & (guess < self._last), likely=True):
            cell = guess.cast("fptosi", "i64").narrowed(0, LIMIT)
            place.set(cell + 1)
            is_found.set(self._goes_before(cell, key) & ~self._goes_before(cell + 1, key))
        with when(~is_found.get() & (self._table.dims[0] > 0)):
            place.set(self._bisect(key))
        found: Int = place.get(0, LIMIT)
        return found

    def _bisect(self, key: Number) -> Int:
        """The number of steps depends on the length alone, so no branch is mispredicted."""
        base, size = Variable(ZERO), Variable(self._table.dims[0])
        with repeat(lambda: size.get() > 1):
            half = size.get() >> 1
            base.set(base.get() + select(self._goes_before(base.get() + half, key), half, 0))
            size.set(size.get() - half)
        place: Int = base.get() + self._goes_before(base.get(), key).cast("zext", "i64")
        return place


def _operands(site: CallSite, table: Any, values: Any) -> tuple[Memory, Numeric]:
    values = site.operand(values)
    if len(tensor(table).dims) != 1 or "c" in (table.dtype.kind, values.dtype.kind):
        raise Unsupported
    return table, values


def _places(site: CallSite, values: Numeric, find: Callable[[Number], Int]) -> Numeric:
    if isinstance(values, Number):
        return convert(whole(find(values)), site.element)
    rank = len(values.dims)
    keys = flat_view(values, 0, rank) or flat_view(site.loops.copy(values), 0, rank)
    made = allocator().allocate(site.dtype, values.dims, site.result)
    places = flat_view(made, 0, rank)
    assert keys is not None and places is not None

    def search(k: Int) -> None:
        places[k,] = convert(whole(find(keys[k,])), site.element)

    site.poller.spend(keys.dims[0])
    threads.for_each(keys.dims[0], _COST, search)
    return made


@lowers(np.searchsorted)
def searchsorted(site: CallSite, a: Any, v: Any, side: Any = "left") -> Numeric:
    if known(side) not in ("left", "right"):
        raise Unsupported
    table, values = _operands(site, a, v)
    return _places(site, values, _SortedSearch(table, values.dtype, side == "right"))


@lowers(np.digitize)
def digitize(site: CallSite, x: Any, bins: Any, right: Any = None) -> Numeric:
    """Bins that decrease are searched from their end."""
    is_right = not known(right)
    edges, values = _operands(site, bins, x)
    (length,), (stride,) = edges.dims, edges.strides
    rises, falls = Variable(FALSE), Variable(FALSE)
    for k in loop(larger(length - 1, 0)):
        a, b = (convert(edges[place,], FLOAT).real for place in (k, k + 1))
        rises.set(rises.get() | ~(a >= b))
        falls.set(falls.get() | ~(a <= b))
    backward = falls.get()
    checks().require(~(rises.get() & backward))
    start = select(backward, (length - 1) * stride, 0)
    table = edges.view([length], [select(backward, -stride, stride)], start)
    search = _SortedSearch(table, values.dtype, is_right)

    def find(value: Number) -> Int:
        place: Int = select(backward, length - (found := search(value)), found)
        return place

    return _places(site, values, find)
