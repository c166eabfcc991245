"""Rewrites a surveyed function so that it runs its pieces, and records the rest on a `Tape`."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import replace
from types import CodeType, FunctionType
from typing import Any

from s2sad.backends.python.constants import identifier
from s2sad.compile.compiler import Compiler
from s2sad.inspect.taped.activity import MayVary
from s2sad.inspect.taped.moves import holds_references, is_among
from s2sad.inspect.taped.pieces import DumpCutter, ShownPiece
from s2sad.inspect.taped.survey import Survey, SurveyPlan
from s2sad.interpreter.profile import Role
from s2sad.interpreter.reads import is_direct
from s2sad.interpreter.runs import Run
from s2sad.interpreter.tape import Tape
from s2sad.ir import language
from s2sad.ir.cloning import clone_function, clone_operation, fresh_values, with_regions
from s2sad.ir.nodes import (
    Call,
    Const,
    Loop,
    Operation,
    Outlined,
    Region,
    Try,
    Value,
    free_variables,
    replaced,
    variables,
    walk,
)
from s2sad.ir.types import Object
from s2sad.specialise.values import Global, Source

_DISPLAYS = language.build_dict, language.build_set
_LOOKUPS = language.load_global, language.closure_cell
Copies = dict[Value, Value]


def read_variable(variable: Global) -> Any:
    """Stand for reading a global of another function, which a piece has inlined."""


class Glue:
    """A function of a dump that is not a piece. Its IR takes the live function, and then a tape."""

    def __init__(
        self, code: CodeType, plan: SurveyPlan, activity: MayVary, cut: DumpCutter
    ) -> None:
        self.code, self.plan, self._activity, self._cutter = code, plan, activity, cut
        self.pieces: dict[Outlined, ShownPiece] = {}
        self.nested: list[CodeType] = []  # that it defines
        self.reached: set[CodeType] = set()  # that may run beneath a call on the tape
        self.helpers: dict[Call, FunctionType] = {}  # for calls on the tape, their only callee
        self._tape, self._makers = Value(Object(Tape), "tape"), dict[Value, Operation]()
        body = self._region(plan.function.body, {}, may_write=True)
        body.params.insert(1, self._tape)
        self.function = replace(plan.function, body=body)

    @property
    def records(self) -> bool:
        """Tell whether it does anything on the tape, and so differs from the user's function."""
        return bool(self.nested) or any(
            self._tape in op.operands for op in walk(self.function.body)
        )

    def _region(self, region: Region, copies: Copies, may_write: bool) -> Region:
        params = fresh_values(region.params, copies)
        self._makers.update((value, op) for op in region.operations for value in op.results)
        starts = {each.run.operations[0]: each for each in self._cutter.pieces(region, may_write)}
        constant = {loop.run.operations[0]: loop.run for loop in self._activity.loops.values()}
        operations, k = list[Operation](), 0
        while k < len(region.operations):
            if shown := starts.get(op := region.operations[k]):
                operations += self._piece(shown, copies)
                k += len(shown.run.operations)
            elif op in constant:
                operations += [clone_operation(each, copies) for each in constant[op].operations]
                k += len(constant[op].operations)
            else:
                operations += self._operation(op, copies, may_write)
                k += 1
        return Region(params, operations, [replaced(value, copies) for value in region.results])

    def _operation(self, op: Operation, copies: Copies, may_write: bool) -> list[Operation]:
        inside = may_write and not isinstance(op, Try)
        copy = with_regions(op, [self._region(region, copies, inside) for region in op.regions])
        copy.rewrite_operands(lambda value: replaced(value, copies))
        copy.results = fresh_values(op.results, copies)
        if isinstance(op, Loop) and isinstance(copy, Loop) and op.iterable and copy.iterable:
            if not self._iterates_plainly(op.iterable):
                start = self._on_tape(Tape.iterate, op, [copy.iterable], [Value()])
                copy.iterable = start.results[0]
                self.reached |= self.plan.findings.callees[op]
                return [start, copy]
        if not (isinstance(op, Call) and isinstance(copy, Call)):
            return [copy]
        if op.function is language.make_function:
            self.nested += self._activity.examples(op.args[1])
        if op.function in (language.yield_from, language.unpack):
            if self._iterates_plainly(op.args[0]):
                return [copy]
            self.reached |= self.plan.findings.callees[op]
            start = self._on_tape(Tape.iterate, op, copy.args[:1], [Value()])
            return [start, replace(copy, args=[*start.results, *copy.args[1:]])]
        if self._is_as_written(op):
            return [copy]
        self.reached |= self.plan.findings.callees[op]
        copy.callee, copy.args = Const(Tape.call), [self._tape, copy.callee, *copy.args]
        callees = self._activity.examples(op.callee)
        if len(callees) == 1 and type(callees[0]) is FunctionType and self._is_lookup(op.callee):
            self.helpers[copy] = callees[0]
        return [copy]

    def _is_lookup(self, callee: Value) -> bool:
        """Tell whether a callee is a global, or a variable of an enclosing function."""
        made = self._makers.get(callee)
        if isinstance(made, Call) and made.function is language.load_cell:
            made = self._makers.get(made.args[0])
        return isinstance(made, Call) and made.function in _LOOKUPS

    def _on_tape(self, method: Any, op: Operation, args: list[Value], results: list[Value]) -> Call:
        return Call(Const(method), [self._tape, *args], results=results, position=op.position)

    def _iterates_plainly(self, iterable: Value) -> bool:
        """Tell whether iterating needs no record. That of an array of several axes gives views."""

        def is_plain(example: Any) -> bool:
            is_iterator = type(example).__module__ == "builtins" and hasattr(example, "__next__")
            is_table = type(example).__name__ == "ndarray" and example.ndim > 1
            return holds_references(example) or is_table or is_iterator

        examples = self._activity.examples(iterable)
        return iterable not in self._activity.varied or (
            bool(examples) and all(map(is_plain, examples))
        )

    def _is_as_written(self, op: Call) -> bool:
        """Tell whether a call needs no record, whatever the values that it meets."""
        activity, findings = self._activity, self.plan.findings
        maker, role = self._makers.get(op.callee), findings.sites[op].role
        if is_direct(op) or is_among(op.function, _DISPLAYS) or activity.has_no_slope(op):
            return True
        if activity.computes_a_constant(op):
            return True
        if isinstance(maker, Call) and maker.function is language.make_function:
            return True
        if activity.varied.isdisjoint([*variables(op.operands), *op.results]):
            return True
        if role is not None and op not in findings.not_moves:
            return True
        is_pure = role in (Role.NUMERIC, Role.INDEX) and not activity.targets(op)
        return is_pure and activity.useful.isdisjoint(op.results)

    def _piece(self, shown: ShownPiece, copies: Copies) -> list[Operation]:
        """Return the call of a piece. Reads are written in it, unless named or wanted later."""
        run, operations = shown.run, list[Operation]()
        inline = {value: op for op in run.ahead for value in op.results}

        def fetch(value: Value) -> Value:
            if value not in inline:
                return replaced(value, copies)
            given = {operand: fetch(operand) for operand in variables(inline[value].operands)}
            operations.append(clone_operation(inline[value], given))
            return given[value]

        def keep(reads: Iterable[Operation]) -> None:
            for value in (value for op in reads for value in op.results if value in inline):
                if value.name or value in run.fetched:
                    copies[value] = fetch(value)
                    del inline[value]

        first = run.operations.index(run.body[0])
        named = (op for op in run.ahead if any(value.name for value in op.results))
        keep([*run.operations[:first], *named])
        args = []
        for k in leaf_order(shown):
            source = shown.piece.sources[k]
            start = fetch(run.inputs[source.argument]) if isinstance(source.argument, int) else None
            args.append(self._follow(source, start, shown.leaves[k], run, operations))

        adjoint = clone_function(shown.adjoint.function)
        assert (position := run.body[0].position) is not None
        adjoint.name = f"{identifier(self.code.co_name)}_line{position.line}_vjp"
        self.pieces[callee := Outlined(adjoint)] = shown
        results = [Value(name=value.name) for value in shown.results]
        copies.update((old, new) for old, new in zip(shown.results, results) if old in run.outputs)
        call = self._on_tape(Tape.run, run.body[-1], [Const(callee), *args], results)
        call.unpacks = len(results) > 1
        call.keywords = {"constants": Const(shown.constants)} if shown.constants else {}
        operations.append(call)
        keep(run.ahead)
        return operations

    def _follow(
        self, source: Source, start: Value | None, leaf: Any, run: Run, operations: list[Operation]
    ) -> Value:
        """Emit the reads that lead to a leaf. A default, or a class's attribute, is a constant."""

        def read(function: Any, *args: Value) -> Value:
            position = run.body[0].position
            operations.append(
                Call(Const(function), list(args), results=[Value()], position=position)
            )
            return operations[-1].results[0]

        if start is None and not isinstance(source.start, Global):
            return Const(leaf)
        value = start or read(read_variable, Const(source.start))
        for how, key in source.path:
            if key == "cell_contents":
                value = read(language.load_cell, value, Const(source.text))
            else:
                value = read(getattr if how == "attr" else operator.getitem, value, Const(key))
        return value


def leaf_order(shown: ShownPiece) -> list[int]:
    """Return the leaves that a piece takes: those that vary, and then the others that it reads."""
    function = shown.adjoint.function
    used = set(free_variables(Region([], function.body.operations, function.body.results)))
    used.update(free_variables(function.pullback or Region()))
    read = [k for k, param in enumerate(function.body.params) if param in used]
    return [*shown.varied, *(k for k in read if k not in shown.varied)]


class Glues:
    """The functions that a dump shows: the root, and all that runs beneath it on the tape."""

    def __init__(self, survey: Survey, compiler: Compiler, shows_calls: bool) -> None:
        self._survey, self._compiler, self._shows_calls = survey, compiler, shows_calls
        self.made: dict[int, Glue] = {}  # by the identity of their code
        self.failed_loops: set[Operation] = set()

    def add(self, code: CodeType, constant: Iterable[int] = ()) -> Glue:
        """Return the glue of some code. The parameters at the `constant` places are so on entry."""
        if id(code) not in self.made:
            plan = self._survey.plan_of(code)
            activity = MayVary(plan, [plan.function.body.params[k + 1] for k in constant])
            cutter = DumpCutter(plan, activity, self._compiler, self._shows_calls)
            glue = self.made[id(code)] = Glue(code, plan, activity, cutter)
            self.failed_loops |= cutter.failed_loops
            for other in (*glue.nested, *sorted(glue.reached, key=lambda c: c.co_firstlineno)):
                self.add(other)
        return self.made[id(code)]

    def remove(self, glue: Glue) -> None:
        del self.made[id(glue.code)]
        for code in glue.nested:
            if id(code) in self.made:
                self.remove(self.made[id(code)])
