"""Runs a function once under the interpreter, to learn the types at each of its operations."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from types import CodeType, FunctionType, MethodType
from typing import Any

from s2sad.compile.compiler import compiler_for
from s2sad.compile.invocation import Invocation
from s2sad.compile.piece import Piece
from s2sad.frontend import NoSource, lower
from s2sad.inspect.rehearsal import copied, silenced
from s2sad.inspect.taped.moves import is_move
from s2sad.inspect.taped.printable import form_of, is_printable
from s2sad.inspect.taped.sizes import SteadySizes
from s2sad.interpreter import record
from s2sad.interpreter.handlers import Args, Keywords, handles_instances
from s2sad.interpreter.instrumenting import Plan
from s2sad.interpreter.pieces import offer
from s2sad.interpreter.plans import Instrumented
from s2sad.interpreter.profile import Profile, Role, Site, is_data, report_visit
from s2sad.interpreter.python.binding import bind
from s2sad.interpreter.recording import Recording
from s2sad.interpreter.runs import Run
from s2sad.ir.nodes import Call, Function, Operation, Outlined, Value
from s2sad.ir.types import type_of
from s2sad.runtime.reach import library_of
from s2sad.support.errors import CannotCompile

MOST_SEARCHES = 16  # of the objects in one variable, for anything active


def signature(value: Any) -> Hashable:
    """Return what two values have in common if the same typed code serves both."""
    if type(value) is tuple and is_data(value):
        return tuple(map(signature, value))
    if type(value) is MethodType:
        return signature(value.__func__), id(type(value.__self__))
    if type(value) is FunctionType:
        return id(value.__code__)
    return type_of(value), getattr(value, "__name__", None) if callable(value) else None


class Findings(Profile):
    """The profile of one function in a survey, with an example of each type that a value had."""

    def __init__(self, function: Function) -> None:
        super().__init__(function, SurveyedSite)
        self.examples: dict[Value, dict[Hashable, Any]] = defaultdict(dict)
        self.sizes: dict[Value, SteadySizes] = defaultdict(SteadySizes)
        self.active: set[Value] = set()  # those that have reached an active value
        self.forms: dict[Operation, set[Hashable]] = defaultdict(set)  # of helpers and loops
        self.callees: dict[Operation, set[CodeType]] = defaultdict(set)  # that ran beneath it
        self.not_moves: set[Operation] = set()
        self._searches: dict[Value, int] = defaultdict(int)

    def note(
        self,
        run: Recording,
        variables: Sequence[Value],
        values: Sequence[Any],
        merged: Sequence[Value] = (),
    ) -> None:
        """Keep examples of some variables. The `merged` ones are results of a branch or a loop."""
        for variable, value in zip(variables, values):
            if value is None and variable in merged:
                continue  # it may be dead on this path; any use of it is noted too
            self.examples[variable].setdefault(signature(value), value)
            self.sizes[variable].note(value)
            if variable in self.active:
                continue
            self._searches[variable] += 1
            count = self._searches[variable]
            is_due = is_data(value) or count <= MOST_SEARCHES or count & (count - 1) == 0
            if is_due and run.reaches_active(value):
                self.active.add(variable)


class SurveyedSite(Site):
    """An operation that reports every visit of a survey, with its values."""

    profile: Findings

    @property
    def wants_visits(self) -> bool:
        return True

    def visit(self, run: Recording, values: Sequence[Any]) -> None:
        survey: Survey = run.versions  # type: ignore[assignment]
        self.profile.callees[self.op] |= survey.take_entered(run)
        super().visit(run, values)
        self.profile.note(
            run,
            [*self.operands, *self.op.results],
            values,
            self.op.results if self.op.regions else (),
        )
        if isinstance(self.op, Call) and not is_move(values[0], values[1 : 1 + len(self.op.args)]):
            self.profile.not_moves.add(self.op)

    def is_watched(self, callee: Any) -> bool:
        return False  # a dump does not look for ties

    def role_of_a_helper(self, run: Recording, operands: Sequence[Any]) -> Role:
        assert isinstance(self.op, Call) and run.compiler is not None
        callee, *rest = operands
        if self.role is Role.OTHER or not isinstance(callee, FunctionType | MethodType):
            return Role.OTHER
        count = len(self.op.args)
        keywords = dict(zip(self.op.keywords, rest[count:]))
        found = run.compiler.piece_for(callee, tuple(rest[:count]), keywords)
        if isinstance(found, CannotCompile) or not is_printable(found[0]):
            return Role.OTHER
        self.profile.forms[self.op].add(form_of(found[0]))
        return Role.HELPER if len(self.profile.forms[self.op]) == 1 else Role.OTHER


handles_instances(SurveyedSite)(report_visit)


class LoopOffer:
    """The callee that offers a loop in a survey, if a dump could show it as a piece."""

    def __init__(self, run: Run, plan: SurveyPlan) -> None:
        self.run, self.plan = run, plan
        self.outlined: Outlined = run.outlined(plan.function.name)
        self.function = self.outlined.function
        self.piece: Piece | None = None
        self.was_declined = False


@handles_instances(LoopOffer)
def _offer_loop(run: Recording, loop: LoopOffer, args: Args, keywords: Keywords) -> Any:
    assert run.compiler is not None
    findings, op = loop.plan.findings, loop.run.body[-1]
    outcome: Any = CannotCompile("a dump shows this loop as it is written")
    if op not in loop.plan.stepped and not loop.was_declined:
        found = run.compiler.piece_for(loop.outlined, args, {})
        if not isinstance(found, CannotCompile) and is_printable(found[0]):
            findings.forms[op].add(form_of(found[0]))
            outcome = (
                offer(run, loop.outlined, args, {}) if len(findings.forms[op]) == 1 else outcome
            )
    if isinstance(outcome, CannotCompile):
        loop.was_declined = True
        return CannotCompile(outcome.reason)  # the loop notes things on it
    loop.piece = run.last_piece[1]
    findings.note(run, [*loop.run.inputs, *loop.run.outputs], [*args, *outcome], loop.run.outputs)
    return outcome


class SurveyPlan(Plan):
    """Has every operation report every visit. The loops in `stepped` are never compiled."""

    def __init__(self, function: Function, stepped: set[Operation]) -> None:
        super().__init__(function)
        self.findings, self.stepped = Findings(function), stepped
        self.loops: dict[Operation, LoopOffer] = {}
        self.instances: list[FunctionType] = []  # the first two that ran with this code

    def loop(self, run: Run) -> LoopOffer:
        return self.loops.setdefault(run.body[-1], LoopOffer(run, self))

    def observer(self, op: Operation) -> Site:
        return self.findings.sites[op]


class Survey:
    """What was seen in each of the user's functions. Helpers are entered, and loops compiled."""

    def __init__(self, stepped: set[Operation]) -> None:
        self._stepped = stepped
        self._plans: dict[int, SurveyPlan] = {}
        self._instrumented: dict[int, Instrumented] = {}
        self._entered: dict[int, set[CodeType]] = defaultdict(set)  # by the depth of the caller

    def plan_of(self, code: CodeType) -> SurveyPlan:
        """Return the plan of some code, which is empty if that never ran. Raises `NoSource`."""
        if id(code) not in self._plans:
            self._plans[id(code)] = SurveyPlan(lower(code), self._stepped)
        return self._plans[id(code)]

    def mixed_loops(self) -> set[Operation]:
        """Return the loops that ran as a piece only at times, and so have been seen in part."""
        loops = (item for plan in self._plans.values() for item in plan.loops.items())
        return {op for op, loop in loops if loop.piece and loop.was_declined}

    def is_called_from_inside(self, code: CodeType) -> bool:
        reached = (
            codes for plan in self._plans.values() for codes in plan.findings.callees.values()
        )
        return any(code in codes for codes in reached)

    def run(self, call: Invocation) -> set[CodeType]:
        """Make the call silently, on copies of its arguments. Return what it entered first."""
        callee, args, keywords = copied((call.callee, call.args, call.keywords))

        def begin(run: Recording, *_: object) -> None:
            run.versions, run.compiler = self, compiler_for("auto")  # whatever the switches say

        with silenced():
            record(None, callee, args, keywords, call.wrt, begin=begin)
        return set().union(*self._entered.values())

    def take_entered(self, run: Recording) -> set[CodeType]:
        return self._entered.pop(run.depth.calls, set())

    def __call__(self, run: Recording, function: FunctionType) -> Callable[..., Any] | None:
        """Return the version of one of the user's functions that reports its visits."""
        code = function.__code__
        if library_of(code.co_filename) is not None:
            return None
        try:
            plan = self.plan_of(code)
        except NoSource:
            return None
        if id(code) not in self._instrumented:
            self._instrumented[id(code)] = Instrumented(plan)
        if len(plan.instances) < 2 and function not in plan.instances:
            plan.instances.append(function)
        instrumented = self._instrumented[id(code)].for_call(run)

        def version(*args: Any, **keywords: Any) -> Any:
            depth = run.depth.calls
            self._entered[depth].add(code)
            run.depth.calls += 1
            try:
                return instrumented(run.call, function, bind(function, args, keywords))
            finally:
                run.depth.calls = depth

        return version
