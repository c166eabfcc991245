"""Runs untyped IR on abstract values, inlining every call, and so writes typed IR."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from types import CellType
from typing import Any

from s2sad import frontend
from s2sad.ir import language
from s2sad.ir.nodes import (
    Call,
    Const,
    Function,
    If,
    Loop,
    Operation,
    Outlined,
    Region,
    Try,
    Undefined,
    Value,
    calls_in,
)
from s2sad.rules.comparisons import TESTS
from s2sad.rules.definitions import definition_of
from s2sad.rules.registry import Rule, missing_rules
from s2sad.specialise import (
    characters,
    control,
    definitions,
    exceptions,
    generators,
    growth,
    iteration,
    jumps,
    numeric,
    objects,
    rows,
    traced,
)
from s2sad.specialise.binding import bind
from s2sad.specialise.builder import Builder, Environment
from s2sad.specialise.call_sites import CallSites, is_helper
from s2sad.specialise.effort import Effort
from s2sad.specialise.folding import fold
from s2sad.specialise.handlers import HANDLERS, takes_choices
from s2sad.specialise.inputs import Inputs
from s2sad.specialise.library_facts import is_type_test
from s2sad.specialise.merging import Layout
from s2sad.specialise.opaque import calls as opaque
from s2sad.specialise.opaque.state import LeftToPython
from s2sad.specialise.origins import note_call, note_locals
from s2sad.specialise.records import field_of, fields_of, sequence_items
from s2sad.specialise.recursion import Recursions
from s2sad.specialise.templates import present_templates
from s2sad.specialise.traps import Exits
from s2sad.specialise.unrolling import LoopPolicy
from s2sad.specialise.values import (
    NONE,
    PAUSE,
    Abstract,
    Character,
    Choice,
    Closure,
    Generator,
    Partial,
    Record,
    Text,
    Tuple,
    describe,
    lift,
)
from s2sad.support.errors import CannotCompile, Position
from s2sad.support.identity import top_package
from s2sad.support.switches import enabled
from s2sad.support.versions import partial_arguments

MOST_CALL_DEPTH = 40
MOST_NESTING = 200  # of branches and loops, through all calls; Python 3.12 has little C stack
MOST_STEPS = 400_000
Keywords = dict[str, Abstract]
_UNSETTLED = {Undefined, Choice, Text, Character}


def _may_be_primitive(callee: object) -> bool:
    return type(callee) is not Outlined and type(callee).__hash__ is not None


@dataclass
class Frame:
    """One inlined call: what its untyped values stand for."""

    function: Function
    caller: Position | None
    is_rule: bool
    on_yield: Callable[[Abstract], None] | None = None
    target: jumps.Target | None = None  # of the jumps that skip the rest of this call
    values: dict[Value, Abstract] = field(default_factory=dict)

    def get(self, value: Value) -> Abstract:
        if type(value) is Const:
            return lift(value.value) if isinstance(value.value, (tuple, slice)) else value
        return value if type(value) is Undefined else self.values[value]

    def bind(self, targets: Sequence[Value], values: Sequence[Abstract]) -> None:
        assert len(targets) == len(values)
        for target, value in zip(targets, values):
            self.values[target] = value
            if not self.is_rule and (type(value) is Value or type(value) is Record):
                value.name = value.name or target.name


class Tracer(Builder):
    """An interpreter of untyped IR on abstract values. Each one writes a single function."""

    def __init__(
        self,
        inputs: Inputs | None = None,
        loops: LoopPolicy | None = None,
        call_sites: CallSites | None = None,
    ) -> None:
        super().__init__(inputs)
        self.loops = loops or LoopPolicy()
        self.call_sites = call_sites  # where the calls of helpers are noted, if anywhere
        self.adopted: dict[Value, Value] = {}  # in a derivative, the parameter for each leaf
        self.loop_hints: dict[Hashable, list[Layout]] = {}
        self.needed_by_rules = False  # leaves that no operation reads may be read by a user's rule
        self.array_copies: list[tuple[Value, Operation]] = []  # into columns and out of them
        self.reserves = False  # some list grows
        self.rules_in_use: list[Rule] = []  # those of users that are being traced for a type
        self.watches = False  # the user's call that is being traced is one whose ties matter
        self.is_differentiated = True  # a derivative may be taken of what is being traced
        self.exits, self.python = Exits(), LeftToPython()
        self.target: jumps.Target | None = None  # the innermost one
        self.direct: tuple[Abstract, jumps.Target] | None = None  # a callee, and its target
        self._frames: list[Frame] = []
        self.recursions = Recursions()
        self.templates = present_templates()
        self.steps = self._nesting = 0
        self.effort: Effort | None = None  # if the interpreter can take over

    @classmethod
    def for_derivative(
        cls, function: Function, copies: dict[Value, Value], environment: Environment
    ) -> Tracer:
        """Return a tracer that adds derivatives to `function`, a copy of one that was traced."""
        t = cls(environment.inputs.closed())
        t.heap, t.position, t.in_adjoint = dict(environment.heap), function.position, True
        calls = calls_in(function.body)
        t.definitions = {result: op for op in calls for result in op.results}
        t.adopted = {leaf: copies[leaf] for leaf in t.inputs.leaves if leaf in copies}
        return t

    @contextmanager
    def inlining(self) -> Iterator[None]:
        """Note no calls, since what is traced meanwhile is only the model for other code."""
        sites, self.call_sites = self.call_sites, None
        try:
            yield
        finally:
            self.call_sites = sites

    def apply(self, function: Any, *args: Abstract, **keywords: Abstract) -> Abstract:
        """Trace a call of a real function."""
        return self.call(self.inputs.fixed(function), list(args), keywords)

    def compute(self, function: Any, *args: Abstract, **keywords: Abstract) -> Value:
        """Trace a call that gives a number, an array or a shape."""
        result = self.apply(function, *args, **keywords)
        if not isinstance(result, Value):
            self.give_up(f"{describe(result)} stands where a number or an array is needed")
        return result

    def reduce(self, function: Any, operands: Sequence[Abstract], first: Value) -> Value:
        for operand in operands:
            first = self.compute(function, first, operand)
        return first

    def call(self, callee: Abstract, args: list[Abstract], keywords: Keywords) -> Abstract:
        """Trace a call of anything that Python could call."""
        if type(callee) is Const and _may_be_primitive(function := callee.value):
            return self.templates.call(self, Tracer._call_primitive, function, args, keywords)
        match callee:
            case Closure():
                return self.templates.call(self, Tracer._call_closure, callee, args, keywords)
            case Partial():
                if (filled := partial_arguments(callee.args, args, objects.is_placeholder)) is None:
                    self.give_up("a partial is given too few arguments")
                return self.call(callee.function, filled, callee.keywords | keywords)
            case Choice():
                return control.split(self, callee, lambda each: self.call(each, args, keywords))
            case Record(cls) if cls is partial:
                return self.call(self._open_partial(callee), args, keywords)
            case Record() | Tuple():
                return self.call(objects.special_method(self, callee, "__call__"), args, keywords)
            case Const(value=Outlined(function)):
                return Tuple(tuple(self.inline(function, args)))
        self.give_up(f"it calls {describe(callee)}")

    def _open_partial(self, record: Record) -> Partial:
        function, args, keywords = (field_of(self, record, k) for k in ("func", "args", "keywords"))
        assert isinstance(args, Tuple) and isinstance(keywords, Record)
        return Partial(function, args.items, fields_of(self, keywords))

    def _call_primitive(self, function: Any, args: list[Abstract], keywords: Keywords) -> Abstract:
        if function not in takes_choices and not _UNSETTLED.isdisjoint(map(type, args)):
            for k, arg in enumerate(args):
                if isinstance(arg, Undefined):
                    return arg  # this path is never taken
                if type(arg) in (Text, Character) and not any(type(a) is Choice for a in args):
                    if (answer := characters.call(self, function, args)) is not None:
                        return answer
                if isinstance(arg, Choice) and function in (iter, enumerate, zip):
                    items = self.apply(traced.each_item, arg)  # an iterator cannot leave a branch
                    return self.apply(function, *args[:k], items, *args[k + 1 :], **keywords)
                if isinstance(arg, Choice) and not rows.is_instance_class(function):
                    return control.split(
                        self,
                        arg,
                        lambda each, k=k: self._call_primitive(  # type: ignore[misc]
                            function, [*args[:k], each, *args[k + 1 :]], keywords
                        ),
                    )
        if self.python.has_opaque:
            opaque.deny_opaque(self, function, args, keywords)
        if (folded := fold(self, function, args, keywords)) is not None:
            return folded
        if function not in TESTS or self.in_rule or not self.watches:
            return self._trace_primitive(function, args, keywords)
        start = len(self.region.operations)
        result = self._trace_primitive(function, args, keywords)
        for op in self.region.operations[start:]:
            if isinstance(op, Call) and op.function in TESTS and op.position is self.position:
                op.is_watched = True
        return result

    def _trace_primitive(self, function: Any, args: list[Abstract], keywords: Keywords) -> Abstract:
        if function in HANDLERS:
            return HANDLERS[function](self, args, keywords)
        if definition := definition_of(function):
            return definitions.call(self, function, definition, args, keywords)
        if is_type_test(function):
            return definitions.call(self, function, function, args, keywords)
        if objects.is_constructible(function):
            return objects.construct(self, function, args, keywords)
        return note_call(self, function, args, numeric.call_by_rule(self, function, args, keywords))

    def _call_closure(self, closure: Closure, args: list[Abstract], keywords: Keywords) -> Abstract:
        module = str(closure.globals.get("__name__"))
        if objects.is_unread(module) or missing_rules(module):
            if closure.code is exceptions.UNDER_ERRSTATE:
                return exceptions.call_under_errstate(self, closure, args, keywords)
            self.give_up(f"{closure.code.co_qualname} of {top_package(module)} has no rule")
        try:
            function = frontend.lower(closure.code)
        except CannotCompile as error:
            raise CannotCompile(error.reason, self.position) from None
        bound = [closure, *bind(self, closure, args, keywords)]
        if closure.code.co_flags & inspect.CO_GENERATOR:
            state = self.new_record(CellType, {PAUSE: NONE})
            return Generator(
                function, bound, closure.is_ours, state, self.loop_depth, self.position
            )
        if self.call_sites and self._frames and is_helper(closure):
            return self.call_sites.trace(self, Frame(function, self.position, False), bound)
        target = self.direct[1] if self.direct and self.direct[0] is closure else None
        if self.exits.is_allowed and not closure.is_ours and enabled("recursion"):
            return self.recursions.call(self, function, bound, target)
        return self.inline(function, bound, closure.is_ours, None, target)[0]

    def inline(
        self,
        function: Function,
        args: list[Abstract],
        is_rule: bool = False,
        on_yield: Callable[[Abstract], None] | None = None,
        target: jumps.Target | None = None,
    ) -> list[Abstract]:
        return self.enter(Frame(function, self.position, is_rule, on_yield, target), args)

    def enter(self, frame: Frame, args: list[Abstract]) -> list[Abstract]:
        """Trace the body of a call, in the place of that call."""
        function, is_rule = frame.function, frame.is_rule
        is_recursive = not is_rule and sum(f.function is function for f in self._frames) > 3
        if is_recursive or len(self._frames) > MOST_CALL_DEPTH:
            self.give_up(f"{function.name} is recursive")
        was_in_rule, self.in_rule = self.in_rule, is_rule
        self._frames.append(frame)
        try:
            return self.run(frame, function.body, args)
        finally:
            self._frames.pop()
            self.position, self.in_rule = frame.caller, was_in_rule

    def run(self, frame: Frame, region: Region, args: Sequence[Abstract]) -> list[Abstract]:
        frame.bind(region.params, args)
        return self.run_from(frame, region, 0)

    def run_from(self, frame: Frame, region: Region, start: int) -> list[Abstract]:
        if frame.target is not None:
            return jumps.run(self, frame, region, start)
        for op in region.operations[start:]:
            self.trace_operation(frame, op)
        return [frame.get(value) for value in region.results]

    def trace_operation(self, frame: Frame, op: Operation) -> None:
        self.steps += 1
        if self.steps > MOST_STEPS:
            self.give_up("it is too large to compile in one piece")
        self.in_rule = frame.is_rule
        if op.position is not None and not frame.is_rule:
            self.position = op.position.called_from(frame.caller)
            if self.effort:
                self.effort.count(op.position.file)
        results = (self._control if op.regions else self._step)(frame, op)
        frame.bind(op.results, results)
        if frame.is_rule:
            note_locals(op.results, results)

    def _control(self, frame: Frame, op: Operation) -> list[Abstract]:
        """Trace a branch or a loop, and again whenever a list proves to grow in it."""
        if self._nesting == MOST_NESTING:
            self.give_up("its branches are nested too deeply to compile in one piece")
        self._nesting += 1
        try:
            return growth.while_growing(self, partial(self._step, frame, op))
        finally:
            self._nesting -= 1

    def _step(self, frame: Frame, op: Operation) -> list[Abstract]:
        if isinstance(op, If):
            condition = frame.get(op.condition)
            then, otherwise = (partial(self.run, frame, region, ()) for region in op.regions)
            return control.branch(self, iteration.as_condition(self, condition), then, otherwise)
        if isinstance(op, Loop):
            return iteration.trace_loop(self, frame, op)
        if isinstance(op, Try):
            return exceptions.trace_try(self, frame, op)
        assert isinstance(op, Call)
        args = list(map(frame.get, op.args))
        if op.function is language.yield_value and frame.on_yield:
            frame.on_yield(args[0])
            return [NONE] * len(op.results)
        if op.function is language.yield_from and frame.on_yield and not op.results:
            generators.delegate(self, frame, args[0])
            return []
        keywords = (
            dict(zip(op.keywords, map(frame.get, op.keywords.values()))) if op.keywords else {}
        )
        if not frame.is_rule:
            self.watches = op.is_watched and self.is_differentiated
        callee = frame.get(op.callee)
        if frame.target is not None:
            self.direct = jumps.direct_callee(callee, args), frame.target
        else:
            self.direct = None
        if frame.is_rule or not self.python.is_enabled:
            result = self.call(callee, args, keywords)
        else:
            result = opaque.trace(self, op, callee, args, keywords)
        self.direct = None
        if type(result) is Record and result.source is None and not frame.is_rule:
            rows.note_result(self, op, result)
        if not op.unpacks or isinstance(result, Undefined):
            return [result] * len(op.results)
        items = sequence_items(self, result)
        assert items is not None
        return items
