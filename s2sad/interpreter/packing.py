"""Carries derivatives into the columns that a piece gathers, and out of those that it hands on."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np

from s2sad.interpreter.operations import LinearOperation, Parts, through
from s2sad.interpreter.recording import Recording
from s2sad.specialise import Unpacker


class _Packed(LinearOperation):
    """The laying of numbers, or of arrays, end to end in a column."""

    def __init__(self, run: Recording, parts: Parts, places: list[Any], column: Any) -> None:
        super().__init__(run, parts)
        self._places, self._shapes = places, [getattr(part, "shape", ()) for part in parts]
        self._size, self._dtype = column.size, column.dtype
        self.activate(run, column)
        run.trace.add(partial(_laid_out, places, column.copy()), parts, [column])

    def jvp(self, tangents: Parts) -> Parts:
        parts = (0 if tangent is None else tangent for tangent in tangents)
        return [_laid_out(self._places, np.zeros(self._size, self._dtype), *parts)]

    def vjp(self, seeds: Parts) -> Parts:
        parts = (seeds[0][place] for place in self._places)
        return [part.reshape(shape) if shape else part for part, shape in zip(parts, self._shapes)]


def _laid_out(places: list[Any], model: Any, *parts: Any) -> Any:
    """Return a column that is like another, but for these parts."""
    column = np.array(model)
    for place, part in zip(places, parts):
        column[place] = np.ravel(part) if type(place) is slice else part
    return column


def _picked(positions: Any, column: Any) -> list[Any]:
    return list(column[positions])


class _Unpacked(LinearOperation):
    """The taking of some numbers from a column."""

    def __init__(self, run: Recording, column: Any, positions: Any, numbers: list[Any]) -> None:
        super().__init__(run, [column])
        self._positions, self._size, self._dtype = positions, column.size, column.dtype
        self.numbers, self.outputs = map(list, zip(*map(run.track, numbers)))
        run.trace.add(partial(_picked, positions), [column], self.numbers)

    def jvp(self, tangents: Parts) -> Parts:
        return list(tangents[0][self._positions])

    def vjp(self, seeds: Parts) -> Parts:
        column = np.zeros(self._size, self._dtype)
        column[self._positions] = [0 if seed is None else seed for seed in seeds]
        return [column]


class Gathers(Protocol):
    """Compiled code. Each pair has the places, among its leaves, of a column and of its parts."""

    packed: list[tuple[int, int]]


def pack(run: Recording, piece: Gathers, leaves: Sequence[Any]) -> None:
    """Make each gathered column active, if any of the numbers or arrays in it is."""
    for k, j in piece.packed:
        column, parts = leaves[k], leaves[j]
        active = [n for n, slot in enumerate(map(run.slot_of, parts)) if slot is not None]
        if active and column.size:
            places: list[Any] = active
            if isinstance(parts[0], np.ndarray):
                ends = np.cumsum([0, *(part.size for part in parts)]).tolist()
                places = [slice(ends[n], ends[n + 1]) for n in active]
            run.tape.append((through, _Packed(run, [parts[n] for n in active], places, column)))


class ActiveUnpacker(Unpacker):
    """Gives each number that leaves an active column a slot. An array is a view of its column."""

    def __init__(self, run: Recording) -> None:
        self._run = run

    def numbers(self, values: Any, positions: Any, as_python: bool) -> list[Any]:
        numbers = super().numbers(values, positions, as_python)
        if not numbers or self._run.slot_of(values) is None:
            return numbers
        operation = _Unpacked(self._run, values, positions, numbers)
        self._run.tape.append((through, operation))
        return operation.numbers

    def array(self, view: Any) -> Any:
        return view

    def write(self, target: Any, view: Any) -> None:
        self._run.call(operator.setitem, target, ..., view)
