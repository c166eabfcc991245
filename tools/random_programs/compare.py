"""Runs a program plainly and by each route, and reports the first difference."""

from __future__ import annotations

import contextlib
import io
import itertools
import os
import random
import runpy
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import s2sad
from random_programs.author import HEADER
from random_programs.helpers import Box

PASSES = ("fold", "cse", "copies", "stores", "dce", "sink", "recompute", "hoist", "undo")
WRT = ("x", "m", "a", "p")
SIZE = 26  # of the four arguments together
STEP = 1e-6
LARGEST = 1e3  # beyond this, rounding swamps the differences
_file_numbers = itertools.count()


@dataclass(frozen=True)
class Route:
    transform: str
    backend: str = "numpy"
    disabled: str = ""
    memory: int | None = None

    def __str__(self) -> str:
        switch = f" without {self.disabled}" if self.disabled else ""
        budget = f" within {self.memory} bytes" if self.memory else ""
        return f"{self.transform} on {self.backend}{switch}{budget}"

    def of(self, function: Callable[..., Any]) -> Any:
        budget = {"memory": self.memory} if self.memory else {}
        return getattr(s2sad, self.transform)(function, WRT, backend=self.backend, **budget)


@dataclass(frozen=True)
class Failure:
    route: Route
    kind: str  # which stays the same while the program shrinks
    detail: str = ""


class Differs(Exception):
    """A route disagrees with the plain function. The arguments are a kind and a detail."""


def routes_for(seed: int, native: bool, count: int = 4) -> list[Route]:
    """Draw `count` of four routes: reverse mode with each home, forward mode, and a rarer one."""
    draws = random.Random(seed)
    choose, reverse = draws.choice, ["vjp", "value_and_grad"]
    one_pass_off = Route(choose(reverse), disabled=PASSES[seed // 10 % len(PASSES)])
    routes = [
        Route(choose(reverse)),
        Route("vjp", disabled="promote"),
        Route("jvp", disabled=choose(["", "", "", "promote"])),
        choose(
            [one_pass_off, one_pass_off, Route("hvp"), Route("vjp", memory=choose([2000, 8000]))]
        ),
    ]
    compiled = [Route(choose([*reverse, "jvp"]), "auto")] * native
    return [routes[k] for k in sorted(draws.sample(range(4), count))] + compiled


def _flat(tree: Any) -> np.ndarray:
    if hasattr(tree, "k"):
        tree = tree.k, tree.v
    if isinstance(tree, tuple):
        return np.concatenate([_flat(part) for part in tree])
    return np.array(0 if tree is None else tree, float).ravel()


def _is_numbers(result: Any) -> bool:
    if isinstance(result, tuple):
        return all(map(_is_numbers, result))
    return isinstance(result, int | float | np.number | np.ndarray)


def _arrays(tree: Any) -> Iterator[np.ndarray]:
    if isinstance(tree, np.ndarray):
        yield tree
    for part in tree if isinstance(tree, tuple) else [tree.v] if hasattr(tree, "v") else ():
        yield from _arrays(part)


def _like(value: Any, numbers: np.ndarray) -> Any:
    if isinstance(value, tuple):
        return float(numbers[0]), numbers[1:5].copy(), numbers[5:9].copy()
    return float(numbers[0])


@dataclass
class Run:
    """What one call gave or raised, and what it left behind."""

    result: Any
    arguments: tuple[Any, ...]
    memory: np.ndarray
    printed: str


class Program:
    def __init__(self, text: str, folder: Path) -> None:
        path = folder / f"program_{next(_file_numbers)}.py"
        path.write_text(HEADER + text)
        self.function = runpy.run_path(str(path))["f"]
        self.names = self.function.__globals__
        self.tolerance = 2e-3 if "LOW" in text else 2e-5

    def arguments(self, point: np.ndarray) -> tuple[Any, ...]:
        x, m, a, k, v = (part.copy() for part in np.split(point, [4, 20, 21, 22]))
        return x, m.reshape(4, 4), a.item(), Box(k.item(), v)

    def run(self, function: Callable[..., Any], point: np.ndarray, n: int, **more: Any) -> Run:
        arguments, rng = self.arguments(point), np.random.default_rng(0)
        scratch = self.names["SCRATCH"] = np.full(4, 0.25)
        with contextlib.redirect_stdout(io.StringIO()) as printed, np.errstate(all="ignore"):
            try:
                result = function(*arguments, n, rng, **more)
            except Exception as error:
                result = error
        memory = _flat((*arguments, scratch, rng.uniform()))
        return Run(result, (*arguments, scratch), memory, printed.getvalue())


@dataclass
class Truth:
    """The plain call at a point, and its derivative along a direction by central differences."""

    point: np.ndarray
    n: int
    plain: Run
    direction: np.ndarray
    slope: np.ndarray


def find_truth(program: Program, seed: int, n: int) -> Truth | None:
    """Return None where the program raises, grows large, or is not smooth."""
    point, direction = np.random.default_rng([seed, n]).uniform(-1, 1, (2, SIZE))
    plain = program.run(program.function, point, n)
    steps = -STEP, 0, STEP, -STEP / 4, STEP / 4
    with mock.patch.dict(program.names, LOW=np.float64):  # differences need the precision
        near = [program.run(program.function, point + h * direction, n) for h in steps]
    if not all(_is_numbers(run.result) for run in (plain, *near)):
        return None
    value, left, middle, right, near_left, near_right = (
        _flat(run.result) for run in (plain, *near)
    )
    slope = (right - left) / (2 * STEP)
    drift = (near[2].memory - near[0].memory) / (2 * STEP)  # chaos would amplify rounding
    is_tame = np.abs(np.concatenate((value, slope, plain.memory, drift))).max() < LARGEST
    bend = np.abs(right - 2 * middle + left).max() / STEP
    is_settled = np.allclose(slope, (near_right - near_left) / (STEP / 2), 5e-6, 5e-6)
    if not (is_tame and is_settled and bend < 1e-3 and np.allclose(value, middle, 1e-5, 1e-5)):
        return None
    return Truth(point, n, plain, direction, slope)


def _require_close(kind: str, found: Any, expected: Any, tolerance: float) -> None:
    found, expected = _flat(found), _flat(expected)
    limit = tolerance * (1 + np.abs(expected).max())
    if found.shape != expected.shape or not np.abs(found - expected).max() <= limit:
        raise Differs(kind, f"{found} instead of {expected}")


def _pull_back(run: Run, pullback: Callable[..., Any], seed: Any) -> Any:
    """A pullback is a value: neither later writes nor an earlier call may change it."""
    for array in _arrays((run.arguments, run.result[0])):
        array[...] = np.nan if array.dtype.kind == "f" else -99
    first = pullback(seed)
    expected = _flat(first)
    for array in _arrays(first):
        array[...] = np.nan
    second = pullback(seed)
    _require_close("second pullback", second, expected, 1e-12)
    return second


def _curvature(program: Program, truth: Truth) -> np.ndarray:
    """Take differences of the gradient, which the other routes have checked."""
    gradient, step = Route("grad").of(program.function), STEP * truth.direction
    with mock.patch.dict(program.names, LOW=np.float64):
        left, right = (program.run(gradient, truth.point + h, truth.n) for h in (-step, step))
    return (_flat(right.result) - _flat(left.result)) / (2 * STEP)


def _check(program: Program, route: Route, derivative: Any, truth: Truth) -> None:
    is_directed = route.transform in ("jvp", "hvp")
    more = {"tangent": program.arguments(truth.direction)} if is_directed else {}
    run, tolerance = program.run(derivative, truth.point, truth.n, **more), program.tolerance
    if isinstance(run.result, Exception):
        raise run.result
    _require_close("side effects", run.memory, truth.plain.memory, tolerance / 100)
    if run.printed != truth.plain.printed:
        raise Differs("printed text", f"{run.printed!r} instead of {truth.plain.printed!r}")
    if route.transform == "hvp":
        _require_close("curvature", run.result, _curvature(program, truth), tolerance)
        return
    value, answer = run.result
    _require_close("value", value, truth.plain.result, tolerance / 100)
    if route.transform == "jvp":
        if isinstance(answer, tuple):  # integers have the tangent None
            answer = tuple(0.0 * part if d is None else d for d, part in zip(answer, value))
        _require_close("derivative", answer, truth.slope, tolerance)
        return
    weights = np.cos(np.arange(len(truth.slope)))
    seed = _like(value, weights)
    gradient = _pull_back(run, answer, seed) if route.transform == "vjp" else answer
    found = _flat(gradient) @ truth.direction
    _require_close("gradient", found, weights @ truth.slope, tolerance)
    owned, others = list(_arrays(gradient)), list(_arrays((run.arguments, seed, value)))
    for k, array in enumerate(owned):
        if any(np.shares_memory(array, other) for other in owned[:k] + others):
            raise Differs("shared memory", "a gradient is not its own")


def find_failure(
    text: str, seed: int, routes: list[Route], folder: Path, tally: Counter[str] | None = None
) -> Failure | None:
    """Try a program at two points, so that the second call meets what the first has compiled."""
    program, tally = Program(text, folder), Counter[str]() if tally is None else tally
    truths = [truth for n in (3, 2) if (truth := find_truth(program, seed, n))]
    tally["programs compared" if truths else "programs that raise or are not smooth"] += 1
    for route in routes if truths else ():
        needs_number = route.transform in ("value_and_grad", "hvp")
        if needs_number and isinstance(truths[0].plain.result, tuple):
            route = replace(route, transform="vjp")
        derivative = route.of(program.function)
        try:
            with mock.patch.dict(os.environ, S2SAD_DISABLE=route.disabled):
                for truth in truths:
                    _check(program, route, derivative, truth)
                    tally[f"calls of {route.transform} on {route.backend}"] += 1
        except Differs as difference:
            return Failure(route, *difference.args)
        except Exception as error:
            is_refusal = isinstance(error, s2sad.DifferentiationError | MemoryError)
            if is_refusal and ("checkpoint" in str(error) or "memory=" in str(error)):
                tally["refusals to checkpoint, or to keep within a budget"] += 1
                continue
            if is_refusal and "already overwritten" in str(error):
                tally["refusals of an assignment that NumPy gets wrong"] += 1
                continue
            place = traceback.extract_tb(error.__traceback__)[-1]
            kind = f"{type(error).__name__} in {place.name}"
            return Failure(route, kind, "".join(traceback.format_exception(error, limit=-4)))
    return None
