"""Gives the result of a solver the first derivatives that a compiled algorithm finds for it."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from s2sad.compile.compiler import Compiler
from s2sad.compile.embedding import CompiledModel, Embedded, as_vector, parts_of
from s2sad.compile.purified import Purified, PurifiedFunctions
from s2sad.compile.ties.watching import warn
from s2sad.interpreter.handlers import Args, Keywords, handles
from s2sad.interpreter.operands import outline
from s2sad.interpreter.operations import Parts, RecordedOperation, copied, through
from s2sad.interpreter.packing import pack
from s2sad.interpreter.recording import Recording
from s2sad.interpreter.taint import MAY_PARSE, holds_numerals
from s2sad.interpreter.trace import Joint, Lanes
from s2sad.rules import embedded
from s2sad.support.errors import CannotCompile
from s2sad.support.switches import enabled

_MOVING_JUMP = (
    "the function of this solver jumps at a place that moves",
    "The gradient holds that place still, as it does the outcome of any comparison.",
    "Integrate in parts, up to that time or to an event of solve_ivp, or smooth the jump.",
)


@lru_cache(maxsize=16)
def _functions(compiler: Compiler) -> PurifiedFunctions:
    """Return the functions kept for a compiler, and so for one state of the rules and switches."""
    return PurifiedFunctions()


class _Linearisation(RecordedOperation):
    """A linear map. `slopes` has the tangent of the result for each number in the inputs."""

    def __init__(self, run: Recording, inputs: Parts) -> None:
        super().__init__(run, inputs)
        self._likes = list(map(outline, inputs))
        self.slopes = np.zeros(0)

    def joined(self, tangents: Parts) -> Any:
        pairs = zip(tangents, self._likes)
        return as_vector([np.zeros_like(like) + (0 if d is None else d) for d, like in pairs])

    def jvp(self, tangents: Parts) -> Parts:
        return [np.tensordot(self.joined(tangents), self.slopes, 1)]

    def vjp(self, seeds: Parts) -> Parts:
        rows = self.slopes.reshape(len(self.slopes), -1)
        return parts_of(rows @ np.ravel(seeds[0]), self._likes)


class _Directional(_Linearisation):
    """A linearisation in forward mode, with only the tangent for the direction being followed."""

    length = 1.0

    def jvp(self, tangents: Parts) -> Parts:
        return [self.length * self.slopes[0]]


class _Nudged(Joint):
    """A step of the trace in which a solver's result moves by its slopes, as far as known."""

    def __init__(self, slopes: Any, direction: Any) -> None:
        self._slopes, self._direction = slopes, direction

    def run(self, lanes: Lanes, nudge: Any, causes: Any) -> Lanes:
        moves = [as_vector(lane) - as_vector(lanes[0]) for lane in lanes]
        moves = moves if self._direction is None else [[self._direction @ move] for move in moves]
        return [[np.tensordot(move, self._slopes, 1)] for move in moves]


def _found(run: Recording, function: Any, point: Args) -> tuple[Purified, Parts] | None:
    """Return a function and all its leaves, or None if this call is to compile no solver."""
    compiler = run.compiler
    if not (compiler and enabled("solvers")) or compiler.settings.backend == "numpy":
        return None
    if run.order > 1 or run.has_passes:
        return None
    return _functions(compiler).find(function, point)


@handles(embedded.compiled_variation, embedded.compiled_constant)
def _compiled(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    (use, function, *rest), is_constant = args, callee is embedded.compiled_constant
    try:
        if not (found := _found(run, function, tuple(rest) if is_constant else rest[0])):
            return None
        purified, loaded = found
        if run.text_taint.is_set and holds_numerals(purified.texts):
            raise CannotCompile(MAY_PARSE)
        if not run.notes.keys().isdisjoint(map(id, loaded)):
            raise CannotCompile("it reads a sparse matrix that varies")
        leaves = purified.leaves(loaded)
        if is_constant:
            return use(CompiledModel(purified.embedded, leaves, (), (), ()))
        pack(run, purified, loaded)
        return _variation(run, use, purified.embedded, leaves, rest[1:])
    except CannotCompile as why:
        if run.causes is not None:
            run.causes.add(why, run.refusals.present_position())
        return None


@handles(embedded.with_stand_in)
def _with_stand_in(run: Recording, _: Any, args: Args, keywords: Keywords) -> Any:
    solve, function, *point = args
    try:
        found = _found(run, function, tuple(point))
    except CannotCompile:  # which is reported when the derivatives are taken
        return None
    if not found or (stand_in := found[0].stand_in) is None or run.resumed:
        return None
    with stand_in.for_function(function, found[1]) as compiled:
        return solve(compiled)


def _variation(
    run: Recording, derive: Any, function: Embedded, leaves: Parts, starts: Parts
) -> Any:
    active = [tuple(k for k, x in enumerate(xs) if run.slot_of(x)) for xs in (leaves, starts)]
    if not (inputs := [leaves[k] for k in active[0]] + [starts[k] for k in active[1]]):
        raise CannotCompile("its result does not depend on what is differentiated")
    if any(np.result_type(value).char not in "dD" for value in inputs):
        raise CannotCompile("it varies with what is not in double precision")
    operation: _Linearisation
    if run.tangents is None:
        operation, direction = _Linearisation(run, inputs), None
    else:
        operation = _Directional(run, inputs)
        direction = operation.joined(copied(run.tangents, operation.inputs))
        operation.length = float(np.max(np.abs(direction))) or 1.0
        direction = direction / operation.length
    model = CompiledModel(function, leaves, starts, active[0], active[1], direction)
    model.memory = run.compiler.settings.memory if run.compiler else None
    operation.slopes = derive(model)
    if model.has_moving_jump:
        warn(run.refusals.present_position(), *_MOVING_JUMP)
    zeros = operation.activate(run, np.zeros(operation.slopes.shape[1:]))
    run.tape.append((through, operation))
    run.trace.add(_Nudged(operation.slopes, direction), inputs, [zeros])
    return zeros
