"""Finds the branches, loops and `try` statements of a flow graph."""

from __future__ import annotations

import ast
import math
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from types import CodeType
from typing import Any, NamedTuple

from s2sad.frontend.recovery import syntax
from s2sad.frontend.recovery.flow import FlowStep, Unrecoverable, flow_graph, onward, reachable
from s2sad.frontend.recovery.idioms import Regions, is_within, simplify
from s2sad.frontend.recovery.stack import Hole, Machine
from s2sad.frontend.recovery.syntax import Node, joined, negated

_SLOTS_OF_AN_ITERATOR = 2 if sys.version_info >= (3, 15) else 1
_COMPREHENSIONS = {ast.List: ast.ListComp, ast.Set: ast.SetComp, ast.Dict: ast.DictComp}
_NOT_IN_EXPRESSIONS = {"TRY", "FINALLY", "WITH", "KEEP", "RETURN_CONST", "RERAISE"}
_VISITS_PER_STEP = 100  # more mean that the graph has no structure, and is being unrolled


@dataclass
class _Loop:
    """A loop that is being read."""

    header: FlowStep
    follow: FlowStep | None = None  # where `break` leads


@dataclass(frozen=True)
class _Enclosure:
    """What encloses a block."""

    regions: Regions = ()
    loop: _Loop | None = None
    floor: int = 0  # a step with a shallower stack lies outside the innermost `for`
    exits: list[FlowStep] = field(default_factory=list)  # where the innermost region ends

    def holds(self, step: FlowStep) -> bool:
        if self.loop and step in (self.loop.header, self.loop.follow):
            return False
        return step.depth >= self.floor and is_within(step, self.regions)

    def within(self, handler: FlowStep) -> _Enclosure:
        return replace(self, regions=(*self.regions, handler), exits=[])


class _Test(NamedTuple):
    """A condition, and the two steps to which it leads."""

    condition: Node
    yes: FlowStep
    no: FlowStep
    ways: Counter[FlowStep]  # how many of its edges lead to each

    def reversed(self) -> _Test:
        return _Test(negated(self.condition), self.no, self.yes, self.ways)


def statements_of(code: CodeType, merging: bool) -> list[Node]:
    """Return the body of a function. `merging` says whether to trust the places of instructions."""
    simplify(entry := flow_graph(code), merging=merging)
    reader = _Reader(entry, partial(statements_of, merging=merging))
    return reader.block(entry.next, None, _Enclosure()).statements


def _returns_at_once(step: FlowStep) -> FlowStep | None:
    """Return the `return` that follows, if only iterators are dropped on the way."""
    last = next(each for each in onward(step) if each.op not in ("POP_TOP", "SWAP"))
    return last if last.op in ("RETURN_CONST", "RETURN_VALUE") else None


def _topological_order(entry: FlowStep) -> dict[FlowStep, int]:
    """Number the steps in reverse postorder, which is as near to that of the source as may be."""

    def later_first(step: FlowStep) -> Iterator[FlowStep]:
        return iter(sorted(step.successors, key=lambda each: -each.offset))

    finished, seen, path = [], {entry}, [(entry, later_first(entry))]
    while path:
        if (step := next((x for x in path[-1][1] if x not in seen), None)) is None:
            finished.append(path.pop()[0])
        else:
            seen.add(step)
            path.append((step, later_first(step)))
    return {step: index for index, step in enumerate(reversed(finished))}


class _Reader:
    """The reading of one flow graph as statements."""

    def __init__(self, entry: FlowStep, read: Any) -> None:
        self.read = read
        self.sources: dict[FlowStep, list[FlowStep]] = {step: [] for step in reachable(entry)}
        for step in self.sources:
            for target in step.successors:
                self.sources[target].append(step)
        self.order = _topological_order(entry)
        self.visits_left = _VISITS_PER_STEP * len(self.order)
        self.tests: dict[FlowStep, list[_Test]] = {}

    def latches(self, step: FlowStep) -> list[FlowStep]:
        """Return the steps that jump back to this one."""
        return [each for each in self.sources[step] if self.order[each] >= self.order[step]]

    def block(
        self,
        step: FlowStep | None,
        stop: FlowStep | None,
        scope: _Enclosure,
        *stack: Node,
        is_loop_body: bool = False,
    ) -> Machine:
        """Read from one step until `stop`, a jump, or the end of the enclosing region."""
        machine = Machine(self.read, list(stack))
        while step and step is not stop:
            self.visits_left -= 1
            if self.visits_left < 0:
                raise Unrecoverable("its control flow has an unknown form")
            if stop and stop.op == "RETURN_VALUE" and step.op.startswith("RETURN_"):
                if step.op == "RETURN_CONST":  # a copy of `stop`, at the end of an expression
                    machine.push(ast.Constant(step.arg))
                break
            if not is_loop_body and not machine.stack and self._leave(machine, step, scope):
                break
            if not is_loop_body and step.op != "FOR_ITER" and self.latches(step):
                step = self._while(machine, step, stop, scope)
            else:
                step = self._advance(machine, step, stop, scope)
            is_loop_body = False
        return machine

    def _advance(
        self, machine: Machine, step: FlowStep, stop: FlowStep | None, scope: _Enclosure
    ) -> Any:
        """Read one step, or the whole statement that it begins, and return what follows."""
        match step.op:
            case "BRANCH":
                test = self._widened(machine.pop(), step, scope)
                if end := self._end_of_value(test, stop, scope):
                    machine.push(self._value(test, end, scope))
                    return end
                return self._if(machine, test, stop, scope)
            case "FOR_ITER":
                return self._for(machine, step, scope)
            case "TRY":
                return self._try(machine, step, stop, scope)
            case "FINALLY":
                machine.note_line(step)
                body = self.block(step.next, None, inner := scope.within(step.arg)).statements
                final = self.block(step.jump, None, scope.within(step.arg.handler)).statements
                machine.emit(ast.Try(body, [], [], final))
                return next(iter(inner.exits), None)
            case "WITH":
                item = ast.withitem(machine.pop())
                entered = Hole(partial(setattr, item, "optional_vars"))
                body = self.block(step.next, step.jump, scope.within(step.arg), entered).statements
                machine.emit(ast.With([item], body))
                return step.jump
        machine.run(step)
        return step.next

    def _leave(self, machine: Machine, step: FlowStep, scope: _Enclosure) -> bool:
        """Between statements, read a jump or the end of a region, if that is what comes."""
        loop, last = scope.loop, _returns_at_once(step)
        if last and last.op == "RETURN_CONST" and not (loop and step is loop.follow):
            machine.statements.append(ast.Return(ast.Constant(last.arg)))
        elif loop and step is loop.header:
            machine.statements.append(ast.Continue())
        elif loop and loop.header.op == "FOR_ITER" and step.op == "POP_TOP":
            loop.follow = step.run(_SLOTS_OF_AN_ITERATOR)[-1].next
            machine.statements.append(ast.Break())
        elif loop and step is loop.follow:
            machine.statements.append(ast.Break())
        elif not is_within(step, scope.regions):
            scope.exits.append(step)
        else:
            return False
        return True

    def _widened(self, condition: Node, branch: FlowStep, scope: _Enclosure) -> _Test:
        """Return the test of a branch, with those that `and`, `or` and `if` join to it."""
        test = _Test(condition, branch.next, branch.jump, Counter(branch.successors))
        while wider := next(self._widenings(test, scope), None):
            test = wider
        return test

    def _widenings(self, test: _Test, scope: _Enclosure) -> Iterator[_Test]:
        def tests_at(step: FlowStep) -> list[_Test]:
            if len(self.sources[step]) > test.ways[step]:
                return []
            if step not in self.tests:
                self.tests[step] = list(self._tests_from(step, scope))
            return [form for each in self.tests[step] for form in (each, each.reversed())]

        for then in tests_at(test.yes):
            if then.no is test.no:
                condition = joined(ast.And, test.condition, then.condition)
                yield _Test(condition, then.yes, then.no, test.ways + then.ways)
        for other in tests_at(test.no):
            if other.yes is test.yes:
                condition = joined(ast.Or, test.condition, other.condition)
                yield _Test(condition, other.yes, other.no, test.ways + other.ways)
            for then in tests_at(test.yes):
                if (then.yes, then.no) == (other.yes, other.no):
                    choice = ast.IfExp(test.condition, then.condition, other.condition)
                    yield _Test(choice, then.yes, then.no, then.ways + other.ways)

    def _tests_from(self, step: FlowStep, scope: _Enclosure) -> Iterator[_Test]:
        """Yield the tests that start at a step. All but the last are part of a later one."""
        machine, may_be_a_join = Machine(self.read, []), True
        while not machine.statements and step.op not in _NOT_IN_EXPRESSIONS:
            if step.op == "FOR_ITER":
                if not _is_collecting(machine):
                    return
            elif not (may_be_a_join or len(self.sources[step]) == 1):
                return
            if not is_within(step, scope.regions):
                return
            try:
                if may_be_a_join := step.op == "BRANCH":
                    test = self._widened(machine.pop(), step, scope)
                    if not machine.stack:
                        yield test
                    if (end := self._end_of_value(test, None, scope)) is None:
                        return
                    machine.push(self._value(test, end, scope))
                    step = end
                else:
                    step = self._advance(machine, step, None, scope)
            except Unrecoverable:  # no expression starts here, since it needs earlier values
                return

    def _join(self, test: _Test, stop: FlowStep | None, scope: _Enclosure) -> FlowStep | None:
        """Return the first step to which both arms of a test lead."""
        sides = {test.yes: {True}, test.no: {False}}
        if test.yes is test.no:
            return test.yes
        while len(set().union(*sides.values())) == 2:
            step = min(sides, key=self.order.__getitem__)
            reached = sides.pop(step)
            if step is stop or (scope.holds(step) and step.op != "RETURN_CONST"):
                if len(reached) == 2:
                    return step
                for target in [] if step is stop else self._forward(step):
                    sides.setdefault(target, set()).update(reached)
        return None

    def _forward(self, step: FlowStep) -> list[FlowStep]:
        return [each for each in step.successors if self.order[each] > self.order[step]]

    def _end_of_value(
        self, test: _Test, stop: FlowStep | None, scope: _Enclosure
    ) -> FlowStep | None:
        """Return the step that takes the value of an `and`, an `or` or a conditional expression."""
        if kept := [arm.next for arm in (test.yes, test.no) if arm.op == "KEEP"]:
            return kept[0]  # type: ignore[no-any-return]
        join = self._join(test, stop, scope)
        if stop and stop.op == "RETURN_VALUE" and join in (None, stop):
            return stop
        return join if join and join.depth > min(test.yes.depth, test.no.depth) else None

    def _value(self, test: _Test, end: FlowStep, scope: _Enclosure) -> Node:
        def arm(step: FlowStep) -> Node:
            machine = self.block(step, end, replace(scope, loop=None), Hole())
            if machine.statements or len(machine.stack) != 2:
                raise Unrecoverable("an expression in it has an unknown form")
            return machine.pop()

        if test.no.op == "KEEP":
            return joined(ast.And, test.condition, arm(test.yes))
        if test.yes.op == "KEEP":
            return joined(ast.Or, test.condition, arm(test.no))
        test = test.reversed() if test.no.offset < test.yes.offset else test
        return ast.IfExp(test.condition, arm(test.yes), arm(test.no))

    def _if(
        self, machine: Machine, test: _Test, stop: FlowStep | None, scope: _Enclosure
    ) -> FlowStep | None:
        def rank(step: FlowStep) -> float:
            is_header = scope.loop and step is scope.loop.header
            is_implied = is_header or (step.op, step.arg) == ("RETURN_CONST", None)
            return math.inf if is_implied or step is join else step.offset

        join = self._join(test, stop, scope)
        test = test.reversed() if rank(test.no) < rank(test.yes) else test
        arms = [self.block(x, join or stop, scope, *machine.stack) for x in (test.yes, test.no)]
        machine.stack.clear()  # if it had values, each arm has ended the statement
        machine.emit(ast.If(test.condition, *(arm.statements for arm in arms)))
        return join

    def _for(self, machine: Machine, header: FlowStep, scope: _Enclosure) -> FlowStep:
        is_comprehension = _is_collecting(machine)
        loop, node = _Loop(header), ast.For(syntax.name("_"), machine.pop(), [], [])
        item = Hole(partial(setattr, node, "target"))
        inner = replace(scope, loop=loop, floor=header.depth)
        node.body = self.block(header.next, None, inner, item).statements
        if is_comprehension:
            machine.push(syntax.comprehension(_COMPREHENSIONS[type(machine.pop())], node))
            return header.jump  # type: ignore[no-any-return]
        machine.emit(node)
        if loop.follow:
            node.orelse = self.block(header.jump, loop.follow, scope).statements
        return loop.follow or header.jump

    def _while(
        self, machine: Machine, header: FlowStep, stop: FlowStep | None, scope: _Enclosure
    ) -> Any:
        members, pending = {header}, self.latches(header)
        while pending:
            if (step := pending.pop()) not in members:
                members.add(step)
                pending += self.sources[step]
        exits = [x for step in self.order if step in members for x in step.successors]
        follow = self._follow(header, [x for x in exits if x not in members], stop, scope)
        inner = replace(scope, loop=_Loop(header, follow))
        machine.note_line(header)
        node = machine.emit(ast.While(ast.Constant(True), [], []))
        for test in self._tests_from(header, inner):
            test = test.reversed() if test.no in members else test
            if test.no not in members and test.no.op != "KEEP" and test.yes.op != "KEEP":
                node.test, node.body = test.condition, self.block(test.yes, None, inner).statements
                if follow is None:
                    return test.no
                node.orelse = self.block(test.no, follow, scope).statements
                return follow
        node.body = self.block(header, None, inner, is_loop_body=True).statements
        return follow

    def _follow(
        self, header: FlowStep, exits: Iterable[FlowStep], stop: FlowStep | None, scope: _Enclosure
    ) -> FlowStep | None:
        """Return where the ways out of a `while` meet, leaving aside those that return or raise."""

        def is_inside(step: FlowStep) -> bool:
            return len(step.regions) > len(scope.regions) or step.depth > header.depth

        def is_open(step: FlowStep) -> bool:
            return step is not stop and scope.holds(step)

        frontier = [step for step in dict.fromkeys(exits) if not _returns_at_once(step)]
        while (pending := list(filter(is_open, frontier))) and (
            len(frontier) > 1 or is_inside(frontier[0])
        ):
            step = min(pending, key=lambda each: (not is_inside(each), self.order[each]))
            frontier.remove(step)
            for target in step.successors:
                is_new = target not in frontier and not _returns_at_once(target)
                if is_new and (self.order[target] > self.order[step] or not is_open(target)):
                    frontier.append(target)
        return stop if stop in frontier else next(iter(frontier), None)

    def _try(
        self, machine: Machine, entrance: FlowStep, stop: FlowStep | None, scope: _Enclosure
    ) -> Any:
        machine.note_line(entrance)
        guarded, catching = scope.within(entrance.arg), scope.within(entrance.arg.handler)
        node = machine.emit(
            ast.Try(self.block(entrance.next, None, guarded).statements, [], [], [])
        )
        step = entrance.jump
        while step and step.op != "RERAISE":
            clause = ast.ExceptHandler(None, None, [], lineno=step.place.lineno)
            first, following = step, None
            if step.op != "POP_TOP":
                check = next(each for each in onward(step) if each.op == "CHECK_EXC_MATCH")
                clause.type = self.block(step, check, catching).pop()
                first, following = check.next.successors
            clause.name = first.arg
            clause.body = self.block(first.next, None, catching).statements
            node.handlers.append(clause)
            step = following
        completed, follow = (next(iter(each.exits), None) for each in (guarded, catching))
        if follow is None:
            return completed
        node.orelse = self.block(completed, follow, scope).statements
        return follow


def _is_collecting(machine: Machine) -> bool:
    """Tell whether an empty display lies below the iterable, as it does in a comprehension."""
    return len(machine.stack) > 1 and type(machine.stack[-2]) in _COMPREHENSIONS
