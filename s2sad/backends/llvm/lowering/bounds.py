"""Checks of indices and slices, and the moving of checks out of loops."""

from __future__ import annotations

from s2sad.backends.llvm.assembly.code import LIMIT
from s2sad.backends.llvm.assembly.registers import ONE, ZERO, Int, larger, select, smaller
from s2sad.backends.llvm.lowering.shapes import trip_count
from s2sad.backends.llvm.state.assumptions import assumptions
from s2sad.backends.llvm.state.checks import checks
from s2sad.backends.llvm.state.open_loops import open_loops
from s2sad.backends.llvm.values import Range


def wrapped(index: Int, length: Int) -> Int:
    """Count an index from the front, and bail out if it is out of range."""
    position: Int = select(index < 0, index + length, index)
    checks().require(position.is_below(length))
    return position


def checked(index: Int, length: Int) -> Int:
    """Do as `wrapped` does, but in a loop check only the first and last index, before it starts."""
    position = (index + length if (index < 0).value else index).simplified()
    loops = open_loops().stack
    if loops and loops[-1] is not None and loops[-1].counter in position.atoms:
        loops[-1].indexes_an_array = True
    if position.is_below(length).value:
        return position
    first = position.substitute({loop.counter: ZERO for loop in loops if loop is not None})
    may_hoist = assumptions().assumes("indices") and (first.value or 0) >= 0
    if may_hoist and _hoist(position, length.simplified(), len(loops) - 1):
        return position
    return wrapped(index, length)


def _hoist(index: Int, length: Int, depth: int) -> bool:
    """Move the check of an index in front of a loop, and tell whether that could be done.

    An index that is linear in the counter lies between its two ends, if it does not wrap.
    """
    loop = open_loops().stack[depth] if depth >= 0 else None
    if loop is None or not index.fits or not index.is_linear_in(loop.counter):
        return False
    ends = [index.substitute({loop.counter: end}) for end in (ZERO, loop.count - 1)]
    if not all(value.is_visible_in(loop.before) for value in (*ends, length)):
        return False
    with open_loops().before(loop):
        for end in ends:
            if loop.count.value is None or not _hoist(end, length, depth - 1):
                assumptions().speculate("indices", end.is_below(length))
    return True


def sliced(start: Int | None, stop: Int | None, step: Int | None, length: Int) -> Range:
    """Return the positions that a slice takes, with their count in place of the stop."""
    step = ONE if step is None else checks().bounded(step)
    if step.value == 1 and assumptions().assumes("slices"):
        begin = ZERO if start is None else _assumed_within(start, length)
        end = length if stop is None else _assumed_within(stop, length)
        first, last = _narrowed(begin), _narrowed(end)
        assumptions().speculate("slices", first <= last)
        count = end - begin  # narrowing would hide that `a[k : k + 3]` has a fixed length
        return Range(first, last - first if count.value is None else count, step)
    checks().require(step.ne(0))
    lowest = select(step < 0, -ONE, ZERO)
    highest = length + lowest

    def clamped(end: Int | None, default: Int) -> Int:
        if end is None:
            return default
        inside_it: Int = select(end < 0, larger(end + length, lowest), smaller(end, highest))
        return inside_it.narrowed(-1, LIMIT)

    first = clamped(start, select(step < 0, highest, lowest))
    last = clamped(stop, select(step < 0, lowest, highest))
    return Range(first, larger(trip_count(Range(first, last, step)), 0), step)


def _assumed_within(end: Int, length: Int) -> Int:
    """Guess from its form whether the end of a slice counts from the back, and make sure."""
    if end.terms and all(factor < 0 for factor in end.terms.values()):
        assumptions().speculate("slices", end < 0)
        end += length
    assumptions().speculate("slices", end.is_below(length + 1))
    return end


def _narrowed(end: Int) -> Int:
    return end if end.is_between(-16 * LIMIT, 16 * LIMIT) else end.narrowed(0, LIMIT)
