"""Rewrites untyped IR so that its calls go through the interpreter, and its parts are offered.

Each loop, and each run of statements, is first offered to the compiler as a whole. Only if that
declines does it run one operation at a time.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from s2sad.interpreter.fast import recipes
from s2sad.interpreter.handlers import handles
from s2sad.interpreter.profile import Site
from s2sad.interpreter.reads import INDEX_ARITHMETIC, READS, is_direct, is_plain_call
from s2sad.interpreter.runs import LastUses, Run
from s2sad.interpreter.ties import unwatched
from s2sad.ir import language
from s2sad.ir.cloning import fresh_values, with_regions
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
    Value,
    replaced,
    walk,
)
from s2sad.support.errors import CannotCompile, Position
from s2sad.support.recursion import with_deep_stack

Copies = dict[Value, Value]


def iterator_of(iterable: Any, reason: CannotCompile | None = None) -> Any:
    """Stand for the iterator that a loop takes. Like the next three, only its handler runs."""


def enter_try() -> None:
    """Mark the start of code whose exceptions may be caught."""


def leave_try() -> None:
    """Mark the end of such code."""


def ran_interpreted(loop: Outlined, reason: CannotCompile) -> None:
    """Report that a loop, which the compiler declined, has ended."""


def _directly(callee: Any, *args: Any) -> Any:
    """Stand for a call that only moves references, and that no fast path has taken."""


handles(_directly)(lambda run, _, args, keywords: args[0](*args[1:]))


class Plan:
    """Which parts of a function are offered, and which of its operations report their visits.

    This one offers the loops alone. It keeps what it has outlined, so that the pieces last when
    the function is instrumented again.
    """

    def __init__(self, function: Function, is_fast: bool = False) -> None:
        self.function, self.is_fast = function, is_fast
        self._loops: dict[Operation, Outlined] = {}

    def loop(self, run: Run) -> Any:
        """Return the callee that offers a loop with its header."""
        if run.body[-1] not in self._loops:
            self._loops[run.body[-1]] = run.outlined(self.function.name)
        return self._loops[run.body[-1]]

    def runs(self, region: Region, taken: set[Operation]) -> list[tuple[Run, Any]]:
        """Return the runs of a region, each with the callee that offers it. Loops have `taken`."""
        return []

    def is_out_of_date(self, run: Any, calls: int) -> bool:
        """Count calls of the function, and tell whether to instrument it anew for that."""
        return False

    def observer(self, op: Operation) -> Site | None:
        """Return the site that is told of each visit to an operation."""
        return None


@with_deep_stack
def instrument(plan: Plan) -> Function:
    """Return IR that takes the interpreter, the live function, and a tuple of the arguments.

    The arguments come as a tuple because `f(*args)` would take C stack. Code with fast paths takes
    one tuple of all these, which begins with the tools of its `FastPaths`.
    """
    function, rewriter = plan.function, (_FastRewriter if plan.is_fast else _Rewriter)(plan)
    body = rewriter.region(function.body, {})
    live, *params = body.params
    if isinstance(rewriter, _FastRewriter):
        parts = [rewriter.perform, rewriter.begin, rewriter.dispatcher, Value(), live, *params]
        body.params = [packet := Value(name="tools_and_arguments")]
        body.operations.insert(0, _unpacking(packet, parts, function.position))
        return replace(function, body=body)
    body.params = [rewriter.dispatcher, live, arguments := Value(name="arguments")]
    if params:
        body.operations.insert(0, _unpacking(arguments, params, function.position))
    return replace(function, body=body)


def _unpacking(source: Value, parts: list[Value], position: Position | None) -> Call:
    return Call(Const(tuple), [source], {}, True, results=parts, position=position)


class _Rewriter:
    """Builds a rewritten copy. `copies` says what each of the original's values has become."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.dispatcher = plan, Value(name="call")

    def dispatch(self, position: Position | None, callee: Any, *args: Value, to: Any = ()) -> Call:
        return Call(self.dispatcher, [Const(callee), *args], results=list(to), position=position)

    def region(self, region: Region, copies: Copies) -> Region:
        params = fresh_values(region.params, copies)
        loops = [(run, self.plan.loop(run)) for run in _loops(region)]
        runs = self.plan.runs(region, {op for run, _ in loops for op in run.operations})
        offers = {run.operations[0]: (run, callee) for run, callee in (*loops, *runs)}
        operations, k = [], 0
        while k < len(region.operations):
            if offer := offers.get(op := region.operations[k]):
                operations += self.offer(*offer, copies)
                k += len(offer[0].operations)
            else:
                operations += self.operation(op, copies)
                k += 1
        return Region(params, operations, [replaced(value, copies) for value in region.results])

    def offer(self, run: Run, callee: Any, copies: Copies) -> list[Operation]:
        """Return the offer of a run, and its steps in case that is declined.

        The callee takes the inputs, and then all that was read ahead.
        """
        last, outcome, declined = run.body[-1], Value(name="outcome"), Value()
        is_loop = isinstance(last, Loop)
        position, passed_on = (last if is_loop else run.body[0]).position, run.outputs + run.fetched

        steps = [new for op in run.operations for new in self.operation(op, copies, outcome)]
        if is_loop:
            steps.append(self.dispatch(position, ran_interpreted, Const(callee), outcome))
        stepwise = Region([], steps, [copies[value] for value in passed_on])

        ahead = [self.read_ahead(op, copies) for op in run.ahead]
        given = [copies[value] for value in run.inputs] + [op.results[0] for op in ahead]
        parts = fresh_values(run.outputs, copies)
        taken = Region([], [], [copies[value] for value in passed_on])
        if parts:
            taken.operations.append(_unpacking(outcome, parts, position))
        test = Call(Const(isinstance), [outcome, Const(CannotCompile)], results=[declined])
        return [
            *ahead,
            self.dispatch(position, callee, *given, to=[outcome]),
            replace(test, position=position),
            If(
                declined,
                stepwise,
                taken,
                results=fresh_values(passed_on, copies),
                position=position,
            ),
        ]

    def read_ahead(self, op: Operation, copies: Copies) -> Call:
        assert isinstance(op, Call)
        read: Callable[..., Any] = READS.get(op.function) or INDEX_ARITHMETIC[op.function]
        args = [replaced(arg, copies) for arg in op.args]
        return Call(
            Const(read),
            args,
            results=fresh_values(op.results, copies) or [Value()],
            position=op.position,
        )

    def operation(self, op: Operation, copies: Copies, *outcome: Value) -> list[Operation]:
        """Rewrite one operation. A loop is given the `outcome` of its offer."""
        copy = with_regions(op, [self.region(region, copies) for region in op.regions])
        copy.rewrite_operands(lambda value: replaced(value, copies))
        copy.results = fresh_values(op.results, copies)
        site = self.plan.observer(op)
        if is_plain_call(copy):
            return self.call(copy, op, site)
        rewritten = self.dispatched(copy, outcome)
        if site:
            values = [replaced(value, copies) for value in (*site.operands, *op.results)]
            rewritten.append(self.dispatch(op.position, site, *values))
        return rewritten

    def dispatched(self, op: Operation, outcome: Sequence[Value]) -> list[Operation]:
        position, iterator = op.position, Value()
        if isinstance(op, Loop) and op.iterable is not None:
            source, op.iterable = op.iterable, iterator
            return [self.dispatch(position, iterator_of, source, *outcome, to=[iterator]), op]
        if isinstance(op, Try):
            op.body.operations.append(self.dispatch(position, leave_try))
            op.handler.operations.insert(0, self.dispatch(position, leave_try))
            return [self.dispatch(position, enter_try), op]
        if isinstance(op, Call) and op.function is language.yield_from:
            source, op.args = op.args[0], [iterator]
            return [self.dispatch(position, iterator_of, source, to=[iterator]), op]
        return [op]

    def call(self, op: Call, original: Operation, site: Site | None) -> list[Operation]:
        if site or not is_direct(op):
            mark = site or (None if op.is_watched else unwatched)
            marks = [Const(mark)] if mark else []
            op.callee, op.args = self.dispatcher, [*marks, op.callee, *op.args]
        return [op]


class _FastRewriter(_Rewriter):
    """Hands operations to the fast paths, each with the list that `InSite` describes."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.perform, self.begin = Value(name="perform"), Value(name="begin")
        self._truths: set[Value] = set()  # the values that are certainly a bool

    def dispatch(self, position: Position | None, callee: Any, *args: Value, to: Any = ()) -> Call:
        if isinstance(callee, Site) and args:  # the first value is in the place of a callee
            described = recipes.site(None, recipes.IGNORED, language.build_tuple)  # it does nothing
            operands = [Const(callee.observing(described)), *args]
        elif cases := _RECIPES.get(type(callee)) or _RECIPES.get(callee):
            operands = [Const(recipes.site(None, cases)), Const(callee), *args]
        else:
            return super().dispatch(position, callee, *args, to=to)
        return Call(self.perform, operands, results=list(to), position=position)

    def read_ahead(self, op: Operation, copies: Copies) -> Call:
        assert isinstance(op, Call)
        read = super().read_ahead(op, copies)
        is_variable = op.function in (language.load_global, language.load_cell)
        cases = recipes.of_syntax(op.function) if is_variable else recipes.PEEK
        if is_variable or op.function is getattr:
            described = Const(recipes.site(None, cases, _directly))
            read.callee, read.args = self.perform, [described, read.callee, *read.args]
        return read

    def call(self, op: Call, original: Operation, site: Site | None) -> list[Operation]:
        cases = _recipe_of(op)
        if op.function in (operator.truth, operator.not_) and op.args[0] in self._truths:
            cases = recipes.ALWAYS
        if op.function in _GIVE_A_BOOL:
            self._truths.update(op.results)
        if (op.keywords and cases) or (cases is recipes.ALWAYS and site is None):
            return super().call(op, original, site) if op.keywords else [op]
        mark = _directly if is_direct(op) else None if op.is_watched else unwatched
        described = recipes.site(op.function, cases, mark, original, [*op.keywords])
        args = [Const(site.observing(described) if site else described), op.callee, *op.args]
        if cases:
            op.callee, op.args = self.perform, args
            return [op]
        args += op.keywords.values()
        op.callee, op.args, op.keywords = Value(), [], {}
        return [Call(self.begin, args, results=[op.callee], position=op.position), op]


_GIVE_A_BOOL = operator.is_, operator.is_not, operator.truth, operator.not_, operator.contains
_RECIPES: dict[Any, bytes] = {
    Outlined: recipes.OFFER,
    iterator_of: recipes.ITERATION,
    enter_try: recipes.ENTER_TRY,
    leave_try: recipes.LEAVE_TRY,
    ran_interpreted: recipes.END_OF_LOOP,
}


def _recipe_of(op: Call) -> bytes | None:
    """Return the recipe of a call whose callee is part of the syntax."""
    if (op.function, len(op.args)) in ((getattr, 2), (setattr, 3)):
        if type(name := getattr(op.args[1], "value", None)) is str:
            return recipes.of_attribute(op.function, name)
    if op.function is language.build_dict and all(type(key) is Const for key in op.args[::2]):
        return recipes.ALWAYS
    cases = recipes.of_syntax(op.function) if callable(op.function) else None
    return cases or (recipes.ALWAYS if is_direct(op) else None)


def _loops(region: Region) -> list[Run]:
    """Return each loop that does not yield, with the calls of its header."""
    found, last_uses, operations = [], LastUses(region), region.operations
    for end, loop in enumerate(operations, 1):
        if isinstance(loop, Loop) and not language.yields(walk(loop.body)):
            start = end - 1
            while start and _is_header(operations[start - 1], loop):
                start -= 1
            found.append(Run(operations[start:end], set(), last_uses.after(operations[start:end])))
    return found


def _is_header(op: Operation, loop: Operation) -> bool:
    """Tell whether an operation comes from the loop's own line, as `zip(a, b)` or its test does."""
    return (
        is_plain_call(op)
        and op.position is not None
        and loop.position is not None
        and op.position.statement == loop.position.statement
    )
