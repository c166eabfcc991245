"""Gives the result of a solver the first derivatives that a compiled algorithm finds for it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from s2sad.compile.compiler import Compiler
from s2sad.compile.embedding import Embedded, Embeddings
from s2sad.interpreter.handlers import Args, Keywords, handles
from s2sad.interpreter.operations import Parts, RecordedOperation, copied, through
from s2sad.interpreter.recording import Recording
from s2sad.interpreter.taint import holds_numerals
from s2sad.interpreter.trace import Joint, Lanes
from s2sad.rules import sensitivity
from s2sad.runtime.memory import overlap
from s2sad.support.errors import CannotCompile
from s2sad.support.failures import pass_on_interruption
from s2sad.support.switches import enabled

MOST_DIRECTIONS = 1000


@lru_cache(maxsize=16)
def _embeddings(compiler: Compiler) -> Embeddings:
    """There is a compiler for each state of the rules and the switches."""
    return Embeddings()


def _flat(parts: Sequence[Any]) -> Any:
    return np.concatenate([np.ravel(part) for part in parts])


class _Linearisation(RecordedOperation):
    """A linear map. `slopes` has the tangent of the result for each number in the inputs."""

    def __init__(self, run: Recording, inputs: Parts) -> None:
        super().__init__(run, inputs)
        self.shapes = [np.shape(value) for value in inputs]
        self.slopes = np.zeros(0)

    def joined(self, tangents: Parts) -> Any:
        return _flat([np.zeros(s) if d is None else d for d, s in zip(tangents, self.shapes)])

    def split(self, flat: Any) -> list[Any]:
        """Cut the last axis of an array into a part for each input."""
        parts, start = [], 0
        for shape in self.shapes:
            size = int(np.prod(shape)) if shape else 1
            parts.append(flat[..., start : start + size].reshape(flat.shape[:-1] + shape)[()])
            start += size
        return parts

    def jvp(self, tangents: Parts) -> Parts:
        return [np.tensordot(self.joined(tangents), self.slopes, 1)]

    def vjp(self, seeds: Parts) -> Parts:
        return self.split(self.slopes.reshape(len(self.slopes), -1) @ np.ravel(seeds[0]))


class _Directional(_Linearisation):
    """In forward mode, `slopes` has only the tangent for the direction that is being followed."""

    length = 1.0

    def jvp(self, tangents: Parts) -> Parts:
        return [self.length * self.slopes[0]]


class _Nudged(Joint):
    """For the search for ties: the result moves by its slopes, as far as they are known."""

    def __init__(self, slopes: Any, directions: Any) -> None:
        self._slopes, self._directions = slopes, directions

    def run(self, lanes: Lanes, nudge: Any, causes: Any) -> Lanes:
        moves = (self._directions @ (_flat(lane) - _flat(lanes[0])) for lane in lanes)
        return [[np.tensordot(move, self._slopes, 1)] for move in moves]


class _Model(sensitivity.Model):
    def __init__(self, function: Embedded, leaves: Parts, tangents: dict[int, Any]) -> None:
        self._function, self._leaves, self._tangents = function, leaves, tangents

    def run(self, algorithm: Callable[..., Any], *args: Any) -> Sequence[Any]:
        try:
            with np.errstate(all="ignore"):
                return self._function.run(algorithm, self._leaves, self._tangents, args)
        except (ArithmeticError, LookupError, RuntimeError, ValueError, AssertionError) as error:
            pass_on_interruption(error)  # the algorithm tries points that the solver did not
            raise CannotCompile(f"it raises {type(error).__name__}") from None


@handles(sensitivity.compiled_variation)
def _compiled_variation(run: Recording, _: Any, args: Args, keywords: Keywords) -> Any:
    try:
        return _variation(run, *args)
    except CannotCompile as why:
        if run.observer and (position := run.refusals.present_position()):
            run.observer(position, why)
        return None


def _variation(run: Recording, derive: Any, function: Any, point: Args, start: Any) -> Any:
    compiler = run.compiler
    if not (compiler and enabled("solvers")) or compiler.settings.backend == "numpy":
        return None
    if run.order > 1 or run.has_passes:
        return None
    embedded, leaves = _embeddings(compiler).find(function, point)
    if any(overlap(leaves[k], x) for k in embedded.written for x in _other_arrays(leaves, k)):
        raise CannotCompile("an array that it writes shares memory with another that it uses")
    if run.text_taint.is_set and holds_numerals(embedded.texts):
        raise CannotCompile("it may parse text that was made from a differentiated value")
    active = [k for k in embedded.read if run.slot_of(leaves[k]) is not None]
    inputs = [leaves[k] for k in active] + ([start] if run.slot_of(start) else [])
    if not inputs:
        raise CannotCompile("its result does not depend on what is differentiated")
    if any(np.result_type(value) != np.float64 for value in inputs):
        raise CannotCompile("it varies with what is not a real number in double precision")
    operation: _Linearisation
    if run.tangents is None:
        operation, sizes = _Linearisation(run, inputs), np.abs(_flat(inputs))
        if len(sizes) > MOST_DIRECTIONS:
            raise CannotCompile(f"it varies with more than {MOST_DIRECTIONS} numbers")
        directions = np.eye(len(sizes) + 1, len(sizes))
    else:
        operation, sizes = _Directional(run, inputs), np.ones(1)
        direction = operation.joined(copied(run.tangents, operation.inputs))
        operation.length = float(np.max(np.abs(direction))) or 1.0
        directions = np.array([direction / operation.length, np.zeros(len(direction))])
    tangents = list(map(np.ascontiguousarray, operation.split(directions)))
    model = _Model(embedded, leaves, dict(zip(active, tangents)))
    model.sizes, model.memory = np.where(sizes > 0, sizes, 1.0), compiler.settings.memory
    model.starts = tangents[-1][:-1] if run.slot_of(start) else np.zeros((len(sizes), len(start)))
    operation.slopes = derive(model)
    zeros = operation.activate(run, np.zeros(operation.slopes.shape[1:]))
    run.tape.append((through, operation))
    run.trace.add(_Nudged(operation.slopes, directions[:-1]), inputs, [zeros])
    return zeros


def _other_arrays(leaves: Parts, place: int) -> list[Any]:
    return [x for k, x in enumerate(leaves) if k != place and isinstance(x, np.ndarray)]
