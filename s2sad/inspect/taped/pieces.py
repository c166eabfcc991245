"""Cuts a surveyed function into the longest pieces that a dump can show, and compiles them."""

from __future__ import annotations

import operator
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import numpy as np

from s2sad.autodiff import Request
from s2sad.backends.python.constants import identifier
from s2sad.compile.compiler import Compiler
from s2sad.compile.piece import Adjoint, Piece
from s2sad.inspect.calls import Example, with_calls
from s2sad.inspect.taped.activity import MayVary
from s2sad.inspect.taped.moves import is_among
from s2sad.inspect.taped.printable import is_printable
from s2sad.inspect.taped.sizes import steady_examples
from s2sad.inspect.taped.survey import SurveyPlan, signature
from s2sad.interpreter.profile import Role, is_data
from s2sad.interpreter.reads import READS
from s2sad.interpreter.runs import Cutter, LastUses, Run
from s2sad.ir import language
from s2sad.ir.nodes import (
    Call,
    Const,
    If,
    Operation,
    Outlined,
    Region,
    Value,
    free_variables,
    variables,
    walk,
)
from s2sad.ir.types import Array, Scalar, is_inexact, type_of
from s2sad.specialise import Unknown
from s2sad.support.errors import CannotCompile
from s2sad.support.frozen import frozen

_LOOKUPS = language.load_global, language.load_cell, getattr
_FUNCTIONS = FunctionType, MethodType, BuiltinFunctionType, np.ufunc, partial
_TYPE_TESTS = operator.is_, operator.is_not, isinstance, hasattr, type, callable


@frozen(eq=False)
class ShownPiece:
    """A run as a dump has it. Its `results` are first those that vary, and then the constants."""

    run: Run
    piece: Piece
    leaves: Sequence[Any]
    varied: tuple[int, ...]  # among the leaves
    adjoint: Adjoint
    results: list[Value]  # the run's outputs, and the inputs that it writes
    constants: int


def widest(examples: Sequence[Any]) -> Any:
    """Return the one example whose typed code, printed as Python, also serves all the others."""
    if len(examples) == 1:
        return examples[0]
    if examples and all(type(x) is tuple and len(x) == len(examples[0]) for x in examples):
        return tuple(widest(list({signature(x): x for x in xs}.values())) for xs in zip(*examples))
    kinds = [kind for x in examples if isinstance(kind := type_of(x), Scalar | Array)]
    if not examples or len(kinds) < len(examples):
        raise CannotCompile("a variable changes its type")
    if len({(type(kind), kind.ndim) for kind in kinds}) > 1:
        if any(kind.dtype.kind == "c" for kind in kinds):
            raise CannotCompile("a complex variable changes its rank")
        return Unknown
    if isinstance(kinds[0], Array) and len({kind.dtype.kind == "b" for kind in kinds}) > 1:
        raise CannotCompile("an array is a mask only at times")
    return max(examples, key=lambda x: ("buifc".index(np.result_type(x).kind), type(x) is float))


class DumpCutter(Cutter):
    """Finds the pieces of one function. Each loop that the survey compiled is one of its own."""

    def __init__(
        self, plan: SurveyPlan, activity: MayVary, compiler: Compiler, shows_calls: bool
    ) -> None:
        super().__init__(plan.findings)
        self._shows_calls = shows_calls
        self._plan, self._activity, self._compiler = plan, activity, compiler
        self._makers = {v: op for op in walk(plan.function.body) for v in op.results}
        self._compiled: dict[tuple[object, ...], ShownPiece | None] = {}
        self.failed_loops: set[Operation] = set()

    def pieces(self, region: Region, may_write: bool) -> list[ShownPiece]:
        """Return the pieces of a region. None `may_write` where an exception can be caught."""
        found = []
        for op in region.operations:
            if (loop := self._activity.loops.get(op)) is not None:
                self.excluded.update(loop.run.operations)
                if self._has_derivative(loop.run):
                    if shown := self._try(loop.run, may_write):
                        found.append(shown)
                    else:
                        self.failed_loops.add(op)
        while True:
            runs = self.runs(region)
            failed = [run for run in runs if self._try(run, may_write) is None]
            if not failed:
                found += [shown for run in runs if (shown := self._try(run, may_write))]
                return list(map(self._with_calls, found)) if self._shows_calls else found
            for run in failed:
                self._avoid(run, LastUses(region), may_write)

    def _with_calls(self, shown: ShownPiece) -> ShownPiece:
        args = tuple(map(self._example, shown.run.inputs))
        example: Example = self._outlined(shown.run, shown.results), args, {}, range(len(args))
        request = Request(shown.varied, shown.adjoint.seeds)
        return replace(shown, adjoint=with_calls(shown.piece, shown.adjoint, request, example))

    def _has_derivative(self, loop: Run) -> bool:
        return not self._activity.varied.isdisjoint(loop.inputs)

    def role(self, op: Operation) -> Role:
        """Return an operation's role. A test of types, or a choice of function, stays outside."""
        if isinstance(op, Call) and (self._tests_types(op) or self._takes_a_chosen_function(op)):
            return Role.OTHER
        return super().role(op)

    def _takes_a_chosen_function(self, op: Call) -> bool:
        return any(
            getattr(self._makers.get(value), "function", None) not in _LOOKUPS
            and any(isinstance(x, _FUNCTIONS) for x in self._activity.examples(value))
            and value is not self._plan.function.body.params[0]
            for value in variables(op.operands)
        )

    def _tests_types(self, op: Call) -> bool:
        return any(is_among(f, _TYPE_TESTS) for f in self._activity.examples(op.callee))

    def is_numerical(self, calls: Sequence[Call]) -> bool:
        """Tell whether a branch can join a piece. Its reads go first, so they must not fail."""
        made = {value for op in calls for value in op.results}
        for op in calls:
            is_deep = op.function is operator.getitem or (
                op.function is getattr and op.args[0] in made
            )
            if (
                self._tests_types(op)
                or self._takes_a_chosen_function(op)
                or (is_deep and op.args[0] in self.profile.structures)
            ):
                return False
            if self.profile.sites[op].role is Role.READ:
                if op.function is operator.getitem or not self._is_steady(op):
                    return False
        return super().is_numerical(calls)

    def _is_steady(self, read: Call) -> bool:
        """Tell whether a read gave one type, and would still give it if it were made now."""
        args, results = ([*map(self._activity.examples, vs)] for vs in (read.args, read.results))
        if any(len(examples) != 1 for examples in args):
            return False
        now = READS[read.function](*(examples[0] for examples in args))
        return all(_rank(example) == _rank(now) for examples in results for example in examples)

    def misfits(self, run: Run) -> set[Operation]:
        """Return what stays as it is written: all before and after the work with a derivative."""
        working = [k for k, op in enumerate(run.body) if self._is_work(op)]
        if not working:
            return set(run.body)
        first, last = run.body[working[0]], working[-1]
        before = {op for op in run.body[: working[0]] if op.position is not first.position}
        return before.union(run.body[last + 1 :]) or super().misfits(run)

    def _is_work(self, op: Operation) -> bool:
        activity = self._activity
        calls = (each for each in walk(Region([], [op])) if isinstance(each, Call))
        written = (target for call in calls for target in activity.targets(call))
        if isinstance(op, If) and not any(region.operations for region in op.regions):
            return False
        if isinstance(op, Call) and op not in self._plan.findings.not_moves:
            return False
        if isinstance(op, Call) and activity.computes_a_constant(op):
            return False
        return not (activity.useful.isdisjoint(op.results) and activity.varied.isdisjoint(written))

    def _avoid(self, run: Run, last_uses: LastUses, may_write: bool) -> None:
        """Find the first operation at which a run fails, and leave it out or start anew there."""

        def fails(operations: Sequence[Operation]) -> bool:
            live = last_uses.after(operations) - self.profile.objects
            return self._try(Run(operations, set(run.ahead), live), may_write) is None

        ends = [run.operations.index(op) + 1 for op in run.body]
        count = bisect_left(ends[:-1], True, key=lambda end: fails(run.operations[:end]))
        culprit = run.body[count]
        statement = [op for op in run.operations[: ends[count]] if op.position is culprit.position]
        for part in statement, [culprit]:
            if part[0] is not run.operations[0] and part[0] not in self.starts and not fails(part):
                self.starts.add(part[0])
                return
        self.excluded.add(culprit)

    def _try(self, run: Run, may_write: bool) -> ShownPiece | None:
        if (key := (*run.operations, *run.outputs, *run.fetched)) not in self._compiled:
            try:
                self._compiled[key] = self._compile(run, may_write)
            except CannotCompile:
                self._compiled[key] = None
        return self._compiled[key]

    def _compile(self, run: Run, may_write: bool) -> ShownPiece:
        activity, varied = self._activity, self._activity.varied
        args = tuple(self._example(value) for value in run.inputs)
        outputs = sorted(run.outputs, key=lambda value: value not in activity.useful)
        constants = [value for value in outputs if value not in activity.useful]
        piece, leaves = self._piece(run, outputs, args)
        written = [piece.sources[k] for k in piece.written]
        if any(source.argument is None or source.path for source in written):
            raise CannotCompile("it writes an array that it is not handed")
        if written and not may_write:
            raise CannotCompile("it writes, and an exception may be caught")
        body = piece.function.body
        unreturned = [piece.sources[k] for k in piece.written if body.params[k] not in body.results]
        targets = [run.inputs[source.argument] for source in unreturned]  # type: ignore[index]
        if targets := [value for value in targets if value in varied]:
            outputs = [*outputs[: len(outputs) - len(constants)], *targets, *constants]
            piece, leaves = self._piece(run, outputs, args)

        params, live = piece.function.body.params, self._plan.function.body.params[0]
        owners = [
            run.inputs[k] if isinstance(k := s.argument, int) else live for s in piece.sources
        ]
        used = set(free_variables(replace(piece.function.body, params=[])))
        is_reached = live in self._plan.findings.active
        inputs = tuple(
            k
            for k, (param, owner) in enumerate(zip(params, owners))
            if is_inexact(param.type)
            and param in used
            and (owner in varied or (is_reached and piece.sources[k].start is not None))
        )
        count = len(outputs) - len(constants)
        seeded = (k for path, k, _ in piece.outputs.paths if path[0][1] < count)
        seeds = tuple(k for k in dict.fromkeys(seeded) if k in piece.float_results)
        if not is_among(Unknown, leaves) and piece.is_aliased(leaves):
            raise CannotCompile("an array that it writes shares memory with another")
        held = len(constants) if any(map(activity.may_hold_floats, constants)) else 0
        seen = [self._plan.findings.sizes[value] for value in run.inputs]
        piece = piece.assuming(inputs, steady_examples(piece.sources, leaves, seen))
        adjoint = piece.vjp(inputs, seeds)
        return ShownPiece(run, piece, leaves, inputs, adjoint, outputs, held)

    def _example(self, value: Value) -> Any:
        example, maker = widest(self._activity.examples(value)), self._makers.get(value)
        if example is None and maker is not None and maker.regions:
            raise CannotCompile("another path may give a variable a value")
        return example

    def _outlined(self, run: Run, results: list[Value]) -> Outlined:
        outlined = run.outlined(self._plan.function.name, results)
        for param, value in zip(outlined.function.body.params, run.inputs):
            param.name = self._name(value)
        return outlined

    def _piece(
        self, run: Run, results: list[Value], args: tuple[Any, ...]
    ) -> tuple[Piece, Sequence[Any]]:
        outlined = self._outlined(run, results)
        found = self._compiler.piece_for(outlined, args, {}, wrt=tuple(range(len(args))))
        if isinstance(found, CannotCompile):
            raise found
        if not is_printable(found[0]):
            raise CannotCompile("it is specialised on more than types")
        return found

    def _name(self, value: Value) -> str:
        """Name an input after the variable, the attribute or the function that it comes from."""
        op = self._makers.get(value)
        if value.name or not isinstance(op, Call):
            return value.name or "item"
        if op.function is None:
            is_method = getattr(self._makers.get(op.callee), "function", None) is getattr
            return self._name(op.callee) + ("" if is_method else "_result")
        key = op.args[1].value if op.args[1:] and isinstance(op.args[1], Const) else None
        if op.function in READS and isinstance(key, str):
            return identifier(key)
        names = [self._name(arg) for arg in variables(op.args[:2])]
        return "_".join(names) if op.function in READS else next(iter(names), "value")


def _rank(example: Any) -> Any:
    return np.ndim(example) if is_data(example) and np.isscalar(example) else signature(example)
