"""Runs a program, and finds from plain calls what its derivatives must be."""

from __future__ import annotations

import contextlib
import io
import itertools
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np

from random_programs.calls import Call
from random_programs.features import HEADER

STEP = 1e-6
LARGEST = 1e3  # beyond this, rounding swamps the differences
MOST_LINES, MOST_WORK = 1200, 5_000_000  # that a call may run; lines times elements
_file_numbers = itertools.count()


def flat(tree: Any) -> np.ndarray:
    if hasattr(tree, "k"):
        tree = tree.k, tree.v
    if isinstance(tree, tuple):
        return np.concatenate([flat(part) for part in tree])
    return np.array(0 if tree is None else tree, float).ravel()


def in_order_of_numbers(arguments: tuple[Any, ...]) -> np.ndarray:
    """Undo `Call.arguments`, for the arguments or their gradients."""
    x, m, w, a, p = arguments
    return flat((a, p.k, x, m, w, p.v))


def _is_numbers(result: Any) -> bool:
    if isinstance(result, tuple):
        return all(map(_is_numbers, result))
    return isinstance(result, int | float | np.number | np.ndarray)


@dataclass
class Run:
    """What one call gave or raised, and what it left behind."""

    result: Any
    inputs: tuple[Any, ...]  # the arguments and the global arrays
    memory: np.ndarray
    printed: str
    warned: set[str]


class Program:
    def __init__(self, text: str, folder: Path) -> None:
        path = folder / f"program_{next(_file_numbers)}.py"
        path.write_text(HEADER + text)
        self.text, self.names = text, {"__name__": path.stem, "__file__": str(path)}
        exec(compile(HEADER + text, str(path), "exec", dont_inherit=True), self.names)
        self.function = self.names["f"]

    def tolerance(self, call: Call) -> float:
        return 2e-3 if "LOW" in self.text or call.dtype == "float32" else 2e-5

    def run(
        self,
        function: Callable[..., Any],
        call: Call,
        point: np.ndarray,
        is_precise: bool = False,
        **keywords: Any,
    ) -> Run:
        """A precise run has `float64` throughout, which differences need."""
        call = replace(call, dtype="float64") if is_precise else call
        (arguments, memories), rng = call.arguments(point), np.random.default_rng(0)
        call.set_globals(self.names)
        self.names["LOW"] = np.float64 if is_precise else np.float32
        with (
            contextlib.redirect_stdout(io.StringIO()) as printed,
            warnings.catch_warnings(record=True) as warned,
            np.errstate(all="ignore"),
        ):
            warnings.simplefilter("always")
            try:
                result = function(*arguments, call.n, rng, **keywords)
            except Exception as error:
                result = error
        scratch, table = self.names["SCRATCH"], self.names["TABLE"]
        memory = flat((*memories, arguments[-1], scratch, rng.uniform()))
        categories = {warning.category.__name__ for warning in warned}
        return Run(result, (*arguments, scratch, table), memory, printed.getvalue(), categories)


@dataclass
class Truth:
    """The plain call at a point, and its derivative along a direction by central differences."""

    call: Call
    point: np.ndarray
    direction: np.ndarray
    value: Any
    plain: Run
    slope: np.ndarray


class _TooLong(BaseException):
    """A call has run its share of lines. No `except` of a program catches this."""


@contextlib.contextmanager
def _limited_to(lines: int, file: str) -> Iterator[None]:
    """Count lines rather than seconds, so that a seed has one outcome on every machine."""
    count, before = itertools.count(), sys.gettrace()

    def trace(frame: FrameType, event: str, argument: Any) -> Any:
        if next(count) > lines:
            raise _TooLong
        return trace

    sys.settrace(lambda frame, *_: trace if frame.f_code.co_filename == file else None)
    try:
        yield
    finally:
        sys.settrace(before)
    if next(count) > lines:  # a jump out of a `finally` has dropped the exception
        raise _TooLong


def _truth_of(program: Program, call: Call) -> Truth | None:
    """Return None where the program raises, runs long, grows large, or is not smooth."""
    point, direction = call.draw_numbers()
    try:
        with _limited_to(min(MOST_LINES, MOST_WORK // len(point) + 20), program.names["__file__"]):
            plain = program.run(program.function, call, point)
    except _TooLong:
        return None
    if not _is_numbers(plain.result):
        return None
    value = plain.result
    value = tuple(map(_copied, value)) if isinstance(value, tuple) else _copied(value)
    near, results = [], []
    for h in -STEP, 0, STEP, -STEP / 4, STEP / 4:
        near.append(run := program.run(program.function, call, point + h * direction, True))
        if not _is_numbers(run.result) or run.memory.shape != plain.memory.shape:
            return None
        results.append(flat(run.result))
    left, middle, right, near_left, near_right = results
    slope = (right - left) / (2 * STEP)
    drift = (near[2].memory - near[0].memory) / (2 * STEP)  # chaos would amplify rounding
    is_tame = np.abs(np.concatenate((middle, slope, plain.memory, drift))).max() < LARGEST
    is_straight = np.abs(right - 2 * middle + left).max() / STEP < 1e-3
    is_settled = _is_close(slope, (near_right - near_left) / (STEP / 2), 5e-6)
    is_same = _is_close(flat((value, plain.memory)), flat((middle, near[1].memory)), 1e-5)
    if not (is_tame and is_straight and is_settled and is_same):
        return None
    return Truth(call, point, direction, value, plain, slope)


def _copied(value: Any) -> Any:
    """A result may be a view of a global, which the next run resets."""
    return value.copy() if isinstance(value, np.ndarray) else value


def _is_close(a: np.ndarray, b: np.ndarray, tolerance: float) -> bool:
    return a.shape == b.shape and bool((np.abs(a - b) <= tolerance * (1 + np.abs(b))).all())


def find_truths(program: Program, calls: list[Call]) -> list[Truth]:
    """A call that has no truth is tried again with shorter arrays, and otherwise left out."""
    truths = []
    for call in calls:
        for length in sorted({call.length, min(call.length, 10), 4}, reverse=True):
            with np.errstate(all="ignore"):
                truth = _truth_of(program, replace(call, length=length))
            if truth:
                truths.append(truth)
                break
    return truths
