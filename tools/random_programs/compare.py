"""Differentiates a program by each route, and reports the first difference from plain Python."""

from __future__ import annotations

import inspect
import os
import random
import re
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from logging import Logger
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import s2sad
from random_programs.calls import Call
from random_programs.truth import STEP, Program, Run, Truth, find_truths, flat, in_order_of_numbers

PASSES = ("fold", "cse", "copies", "stores", "dce", "sink", "recompute", "hoist", "undo")
NATIVE_PASSES = (
    "maps",
    "masks",
    "distribute",
    "wavefronts",
    "gather",
    "factors",
    "parallel",
    "tiles",
)
BUDGETS = (1500, 4000, 20_000, 40_000_000)
LONGEST_FOR_A_MATRIX = 7
WRT = ("x", "m", "w", "a", "p")
# The documented limits that a program can meet: a pattern of the message, and a name for it.
LIMITS = {
    r"checkpoint|memory=": "to checkpoint, or to keep within a budget",
    r"already overwritten": "of an assignment that NumPy gets wrong",
}


@dataclass(frozen=True)
class Route:
    transform: str
    backend: str = "numpy"
    disabled: str = ""
    memory: int | None = None
    matrix: str = ""  # the mode of a dense matrix, whose product stands for jvp or hvp

    def __str__(self) -> str:
        switch = f" without {self.disabled}" if self.disabled else ""
        budget = f" within {self.memory} bytes" if self.memory else ""
        matrix = f" by a matrix in {self.matrix} mode" if self.matrix else ""
        return f"{self.transform} on {self.backend}{switch}{budget}{matrix}"

    def of(self, function: Callable[..., Any]) -> Any:
        if self.transform == "dump":
            return partial(_run_dump, function)
        if self.transform == "jit":
            return s2sad.jit(function, backend=self.backend)
        if self.matrix:
            return _by_matrix(self, function)
        budget = {"memory": self.memory} if self.memory else {}
        return getattr(s2sad, self.transform)(function, WRT, backend=self.backend, **budget)


def _by_matrix(route: Route, function: Any) -> Any:
    """Return `jvp` or `hvp` as a product with the dense matrix, where that is small."""
    directed, options = replace(route, matrix="").of(function), {"backend": route.backend}
    jacobian = s2sad.value_and_jacobian(function, WRT, mode=route.matrix, **options)
    hessian = s2sad.hessian(function, WRT, **options)

    def times(band: Any, tangent: Any) -> Any:
        if band is None:  # that of integers
            return None
        pairs = zip((*band[:4], band[4].k, band[4].v), (*tangent[:4], tangent[4].k, tangent[4].v))
        return sum(np.tensordot(block, part, np.ndim(part)) for block, part in pairs)

    def product(*args: Any, tangent: Any) -> Any:
        if len(args[0]) > LONGEST_FOR_A_MATRIX:
            return directed(*args, tangent=tangent)
        if route.transform == "hvp":
            *bands, box = hessian(*args)
            return tuple(times(band, tangent) for band in (*bands, box.k, box.v))
        value, bands = jacobian(*args)
        if isinstance(value, tuple):
            return value, tuple(times(band, tangent) for band in bands)
        return value, times(bands, tangent)

    return product


def _run_dump(function: Any, *args: Any) -> Any:
    """Write the adjoint out, and run that text. It is handed the global arrays that it reads."""
    scratch = function.__globals__["SCRATCH"]
    before = scratch.copy()
    exec(s2sad.vjp(function, WRT).source(*args), module := {})
    scratch[:] = before  # the dump of an interpreted function is made by running it
    if "Tape" in module:  # it would import the program's globals, and a program is not importable
        return s2sad.vjp(function, WRT, backend="numpy")(*args)
    parameters, names = inspect.signature(module["f_vjp"]).parameters, function.__globals__
    needed = (k for k, p in parameters.items() if p.kind is p.KEYWORD_ONLY and p.default is p.empty)
    arrays = (k for k in parameters if isinstance(names.get(k), np.ndarray | Logger))
    value, pullback = module["f_vjp"](*args, **{k: names[k] for k in (*needed, *arrays)})
    return value, lambda seed: pullback(_in_types_of(value, seed))


def _in_types_of(value: Any, seed: Any) -> Any:
    """A dump converts no seed."""
    if isinstance(value, tuple):
        return tuple(map(_in_types_of, value, seed))
    is_single = isinstance(value, np.ndarray) and value.dtype == np.float32
    return seed.astype(np.float32) if is_single else seed


@dataclass(frozen=True)
class Failure:
    route: Route
    kind: str  # which stays the same while the program shrinks
    detail: str
    calls: list[Call]  # up to the one that failed


class Differs(Exception):
    """A route disagrees with the plain function. The arguments are a kind and a detail."""


def routes_for(seed: int, native: bool, count: int = 5) -> list[Route]:
    """Draw `count` of five routes: three of reverse mode, forward mode, and a rarer one.

    With `native`, a route that compiles takes the place of one.
    """
    draws = random.Random(seed)
    choose, reverse = draws.choice, ["vjp", "value_and_grad"]
    one_pass_off = Route(choose(reverse), disabled=choose(PASSES))
    fast_paths = Route(choose(["jvp", "hvp"]), "auto", "pieces")
    routes = [
        Route(choose(reverse), disabled=choose(["", "patience"])),  # which compiles every run
        Route(choose(reverse), memory=choose(BUDGETS)),
        choose([Route("vjp", disabled="promote"), Route(choose(reverse), "auto", "pieces")]),
        Route("jvp", disabled=choose(["", "", "patience", "promote"])),
        choose([one_pass_off, one_pass_off, Route("hvp"), Route("dump"), fast_paths]),
    ]
    budget = choose([None, None, None, choose(BUDGETS)])
    compiled = choose(
        [*(Route(name, "auto", "", budget) for name in reverse), Route("jvp", "auto")]
    )
    drawn = draws.sample(routes, count)
    if draws.random() < 0.2:
        drawn[-1] = replace(drawn[-1], disabled=f"{drawn[-1].disabled},shortcuts".lstrip(","))
    elif draws.random() < 0.15:
        drawn[-1] = Route("jit", "auto" if native else "numpy")
    eager = choose(["cost_model", "cost_model,parallel"])  # these programs are small
    compiled = replace(compiled, disabled=choose(["", eager, eager, choose(NATIVE_PASSES)]))
    mode = choose(["", "", "", "", "", "auto", "forward", "reverse"])
    return [
        replace(route, matrix=mode) if route.transform in ("jvp", "hvp") else route
        for route in ([*drawn[1:], compiled] if native else drawn)
    ]


def _arrays(tree: Any) -> Iterator[np.ndarray]:
    if isinstance(tree, np.ndarray):
        yield tree
    for part in tree if isinstance(tree, tuple) else [tree.v] if hasattr(tree, "v") else ():
        yield from _arrays(part)


def _like(value: Any, numbers: np.ndarray) -> Any:
    """Return a seed for a value. Its first vector runs backward through memory."""
    if isinstance(value, tuple):
        first, second = np.split(numbers[1:], [len(value[1])])
        return float(numbers[0]), first[::-1].copy()[::-1], second.copy()
    return float(numbers[0])


def _require_close(kind: str, found: Any, expected: Any, tolerance: float) -> None:
    found, expected = flat(found), flat(expected)
    limit = tolerance * (1 + np.abs(expected).max())
    if found.shape != expected.shape or not np.abs(found - expected).max() <= limit:
        raise Differs(kind, f"{found} instead of {expected}")


def _spoil(tree: Any) -> None:
    for array in _arrays(tree):
        array[...] = np.nan if array.dtype.kind == "f" else -99


class _Trial:
    """One transformed function, which is held against the truth at each call in turn."""

    def __init__(self, program: Program, route: Route, tally: Counter[str]) -> None:
        self._program, self._route, self._tally = program, route, tally
        self._derivative = route.of(program.function)
        self._earlier: tuple[Callable[..., Any], Any, np.ndarray] | None = None

    def check(self, truth: Truth) -> None:
        program, call, transform = self._program, truth.call, self._route.transform
        is_directed, tolerance = transform in ("jvp", "hvp"), program.tolerance(call)
        keywords = {"tangent": call.arguments(truth.direction)[0]} if is_directed else {}
        run = program.run(self._derivative, call, truth.point, **keywords)
        if isinstance(run.result, Exception):
            raise run.result
        self._tally.update(f"calls with a {name}" for name in run.warned - truth.plain.warned)
        _require_close("side effects", run.memory, truth.plain.memory, tolerance / 100)
        if run.printed != truth.plain.printed:
            raise Differs("printed text", f"{run.printed!r} instead of {truth.plain.printed!r}")
        if transform == "jit":
            _require_close("value", run.result, truth.value, tolerance / 100)
            return
        if transform == "hvp":
            _require_close("curvature", run.result, self._curvature(truth), tolerance)
            return
        value, answer = run.result
        _require_close("value", value, truth.value, tolerance / 100)
        if transform != "jvp":
            self._check_gradient(run, truth)
            return
        if isinstance(answer, tuple):  # integers have the tangent None
            answer = tuple(0.0 * part if d is None else d for d, part in zip(answer, value))
        _require_close("derivative", answer, truth.slope, tolerance)

    def _check_gradient(self, run: Run, truth: Truth) -> None:
        value, answer = run.result
        weights = np.cos(np.arange(len(truth.slope)))
        seed = _like(value, weights)
        gradient = answer if isinstance(answer, tuple) else self._pull_back(run, seed)
        owned, others = list(_arrays(gradient)), list(_arrays((run.inputs, seed, value)))
        forms = [(array.shape, array.dtype.name) for array in owned]
        if forms != [(shape, truth.call.dtype) for shape in truth.call.shapes]:
            raise Differs("form of the gradient", str(forms))
        found = in_order_of_numbers(gradient) @ truth.direction
        _require_close(
            "gradient", found, weights @ truth.slope, self._program.tolerance(truth.call)
        )
        for k, array in enumerate(owned):
            if any(np.shares_memory(array, other) for other in owned[:k] + others):
                raise Differs("shared memory", "a gradient is not its own")

    def _pull_back(self, run: Run, seed: Any) -> Any:
        """A pullback is a value: no later write, and no other call, may change it."""
        value, pullback = run.result
        _spoil((run.inputs, value))
        if self._earlier:
            earlier, its_seed, expected = self._earlier
            _require_close("pullback of the call before", earlier(its_seed), expected, 1e-6)
        first = pullback(seed)
        self._earlier = pullback, seed, (expected := flat(first))
        _spoil(first)
        second = pullback(seed)
        _require_close("second pullback", second, expected, 1e-12)
        return second

    def _curvature(self, truth: Truth) -> np.ndarray:
        """Take differences of the gradient, which the other routes have checked."""
        gradient, sides = Route("grad").of(self._program.function), []
        for h in -STEP, STEP:
            run = self._program.run(gradient, truth.call, truth.point + h * truth.direction, True)
            if isinstance(run.result, Exception):
                raise run.result
            sides.append(flat(run.result))
        return (sides[1] - sides[0]) / (2 * STEP)


def _limit_met(error: Exception) -> str | None:
    """Name the documented limit that an error reports, if it does so with the user's line."""
    is_refusal = isinstance(error, s2sad.DifferentiationError | MemoryError)
    if is_refusal and re.search(r"(program_\d+|helpers)\.py:\d+", str(error)):
        reasons = "\n".join(line for line in str(error).splitlines() if not line.startswith(" "))
        return next((name for words, name in LIMITS.items() if re.search(words, reasons)), None)
    return None


def _failure_by(
    route: Route, program: Program, truths: list[Truth], tally: Counter[str]
) -> Failure | None:
    trial = _Trial(program, route, tally)
    for k, truth in enumerate(truths):
        calls = [earlier.call for earlier in truths[: k + 1]]
        try:
            trial.check(truth)
        except Differs as difference:
            return Failure(route, *difference.args, calls)
        except Exception as error:
            if limit := _limit_met(error):
                tally[f"refusals {limit}"] += 1
                continue
            kind = f"{type(error).__name__} in {traceback.extract_tb(error.__traceback__)[-1].name}"
            if isinstance(error, s2sad.DifferentiationError):
                kind = f"refusal: {str(error).splitlines()[0]}"
            return Failure(route, kind, "".join(traceback.format_exception(error, limit=-4)), calls)
        tally[f"calls of {route.transform} on {route.backend}"] += 1
        tally["calls on arrays of over 1,000 elements"] += len(truth.point) > 3000
    return None


def find_failure(
    text: str,
    calls: list[Call],
    routes: list[Route],
    folder: Path,
    tally: Counter[str] | None = None,
) -> Failure | None:
    """Make the calls in turn, so that each meets what those before it have compiled."""
    program, tally = Program(text, folder), Counter[str]() if tally is None else tally
    truths = find_truths(program, calls)
    tally["programs compared" if truths else "programs that raise or are not smooth"] += 1
    for route in routes if truths else ():
        if route.transform in ("value_and_grad", "hvp") and isinstance(truths[0].value, tuple):
            route = replace(route, transform="vjp", matrix="")
        with mock.patch.dict(os.environ, S2SAD_DISABLE=route.disabled):
            if failure := _failure_by(route, program, truths, tally):
                return failure
    return None
