"""The flat tape: operations on real numbers and single elements, as entries in arrays.

An entry holds the values of its operands, and no derivative. The backward pass applies each
function's rule to all its entries in a chunk at once, and native code then sweeps over them.
Entries with no other step between them make a *segment*, which is one step of the recording's tape.
"""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from s2sad.interpreter.fast.layout import (
    CLASSES,
    DOUBLE,
    ENTRY,
    FACTORS,
    FIRST_FUNCTION,
    READ,
    Register,
)
from s2sad.interpreter.shadow import AdjointTable, Allocation, ArrayRegion
from s2sad.interpreter.trace import DeferredSteps, Step, encoded_number
from s2sad.rules.partials import wanted_slopes
from s2sad.rules.registry import Elementwise

_SMALLEST_CHUNK, _LARGEST_CHUNK = 1024, 16384  # entries
_rules: list[Elementwise] = []  # by their codes, from `FIRST_FUNCTION` on


def operands_of(rule: Elementwise) -> int | None:
    """Return how many operands a rule takes, if entries can stand for its function."""
    code = rule.partials.__code__
    count = 2 if code.co_flags & inspect.CO_VARARGS else code.co_argcount  # as `hypot` mostly has
    takes_arrays = rule.partials.__annotations__.get("result") != "float"  # as `slopes_of` needs
    is_plain = takes_arrays and not (rule.is_special or rule.refuses)
    return count if count in (1, 2) and is_plain else None


def code_of(rule: Elementwise) -> int:
    if not any(rule is known for known in _rules):
        _rules.append(rule)
    return FIRST_FUNCTION + next(k for k, known in enumerate(_rules) if known is rule)


def rule_of(code: int) -> Elementwise:
    return _rules[code - FIRST_FUNCTION]


def slopes_of(entries: Any) -> Any:
    """Return the factors of the partial derivative by each of the two operands of each entry."""
    slopes, codes = np.ones((len(entries), 2, FACTORS)), np.ascontiguousarray(entries["code"])
    for code in np.flatnonzero(np.bincount(codes)[FIRST_FUNCTION:]):
        rule, places = _rules[code], np.flatnonzero(codes == code + FIRST_FUNCTION)
        operands = [entries[name][places] for name in "ab"[: operands_of(rule)]]
        partials = rule.slopes(*operands, result=entries["result"][places])
        varied = [entries[name][places].any() for name in ("first", "second")]
        for side, slope in enumerate(wanted_slopes(partials, varied)):
            for k, factor in enumerate(slope if type(slope) is list else [slope]):
                if not (type(factor) is int and factor == 1):
                    slopes[:, side, k][places] = 0 if factor is None else factor
    return slopes


def _element(allocation: Allocation, offset: int) -> ArrayRegion:
    return ArrayRegion(allocation, offset, (), (), DOUBLE, False)


def _block_for(table: AdjointTable, allocation: Allocation, offset: int) -> Any:
    table.view(_element(allocation, offset))
    return table.blocks[allocation]


class FlatTape:
    """The entries of one recording. Native code fills `chunk`, and counts in `registers`."""

    def __init__(self, registers: Any, sweep: Callable[..., None]) -> None:
        self._registers, self._sweep = registers.data, sweep
        self.chunk = np.empty(0, ENTRY)
        self.touched: list[Allocation] = []
        self._last: FlatSegment | None = None
        self._slopes: tuple[Any, Any] = None, None  # the chunk that was swept last, and its slopes

    def __len__(self) -> int:
        return int(self._registers[_BASE] + self._registers[_USED])

    def open_segment(self) -> FlatSegment:
        registers, used = self._registers, self._registers[_USED]
        if self._last is not None:
            self._last.end = used
        if used == len(self.chunk):
            size = min(max(4 * used, _SMALLEST_CHUNK), _LARGEST_CHUNK)
            self.chunk, registers[_BASE] = np.empty(size, ENTRY), registers[_BASE] + used
            registers[_USED] = used = 0
        self._last = segment = FlatSegment(self, self.chunk, registers[_BASE], used)
        return segment

    def close(self) -> None:
        """Let go of the last segment, so that dropping a pullback frees its entries at once."""
        self._last = None

    def filled(self, chunk: Any) -> int:
        return int(self._registers[_USED]) if chunk is self.chunk else len(chunk)

    def pull_back(self, table: AdjointTable, segment: FlatSegment) -> None:
        chunk, (known, slopes) = segment.chunk, self._slopes
        end = self.filled(chunk) if segment.end is None else segment.end
        if known is not chunk or len(slopes) < end:
            self._slopes = chunk, (slopes := slopes_of(chunk[: self.filled(chunk)]))
        if table.flat is None:
            table.add_flat(len(self))
        assert table.flat is not None and segment.base + end <= len(table.flat)
        self._sweep(
            *(chunk, slopes, segment.start, end, segment.base, table.flat.obj),
            *(table.numbers, table.blocks, self.touched, partial(_block_for, table)),
        )


_USED, _BASE = int(Register.USED), int(Register.BASE)


class FlatSegment(DeferredSteps):
    """The entries of a chunk from `start` to `end`, which is None while more may follow."""

    __slots__ = ("base", "chunk", "end", "start", "tape")

    def __init__(self, tape: FlatTape, chunk: Any, base: int, start: int) -> None:
        self.tape, self.chunk, self.base, self.start = tape, chunk, base, start
        self.end: int | None = None

    def steps_backward(self, needed: set[Any]) -> Iterator[Step]:
        end = self.tape.filled(self.chunk) if self.end is None else self.end
        entries, touched = self.chunk[self.start : end][::-1].tolist(), self.tape.touched
        for slot, entry in enumerate(entries, -self.base - end):
            code, classes, first, second, a, offset, b, _ = entry
            if code >= FIRST_FUNCTION and slot in needed:
                rule = rule_of(code)
                operands = [
                    encoded_number(first) if first else CLASSES[classes % 4](a),
                    encoded_number(second) if second else CLASSES[classes // 4](b),
                ]
                count = operands_of(rule)
                yield Step(rule.function, operands[:count], [encoded_number(slot)])
            elif code == READ and slot in needed:
                element = _element(touched[first], offset)
                yield Step(operator.getitem, [element, ()], [encoded_number(slot)])
            elif READ < code < FIRST_FUNCTION and touched[first] in needed:
                value = encoded_number(second) if second else b
                yield Step(operator.setitem, [_element(touched[first], offset), (), value], (), [0])


def through_segment(table: AdjointTable, segment: FlatSegment) -> None:
    """The step on the tape for a segment."""
    segment.tape.pull_back(table, segment)
