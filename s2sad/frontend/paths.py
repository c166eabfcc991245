"""Builds structured SSA from assignments and jumps.

Jumps become three flags, which are variables like any other: `continue` clears GOING, `break`
also LOOPING, and `return` also RUNNING. On most paths they are constants, and cost nothing.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from s2sad.frontend.source import NoSource
from s2sad.ir.nodes import Call, Const, If, Loop, Operation, Region, Try, Undefined, Value
from s2sad.support.errors import Position

TRUE, FALSE = Const(True), Const(False)
FLAGS = GOING, LOOPING, RUNNING = "<going>", "<looping>", "<running>"
RESULT = "<result>"
_VALUE = "<>"  # what a branch gives to the expression around it

# What is saved in a branch passes out through each branch around it, so depth costs as its square.
LONGEST_CHAIN = 24  # of tests, or of jumps, that nest as they are written
SHORT_CHAIN = 8  # the pieces into which a longer one is cut
MOST_NESTING = 200  # of branches and loops, after that

Action = Callable[[], Value | None]
Test = Callable[[], Value]


def constant(value: Any) -> Const:
    return TRUE if value is True else FALSE if value is False else Const(value)


def bound(key: str) -> str:
    """Return the key of the flag that tells whether a variable has a value."""
    return f"{key}?"


def _name(key: str) -> str:
    name = key.removesuffix("?").partition("#")[0].strip("<>")
    return f"{name}_bound" if key.endswith("?") else name


def _split(tests: Sequence[Test]) -> tuple[Sequence[Test], Sequence[Test]]:
    count = len(tests) // 2 if len(tests) > LONGEST_CHAIN else 1
    return tests[:count], tests[count:]


@dataclass
class Path:
    """A region under construction, and what each variable holds at its end."""

    variables: dict[str, Value]
    operations: list[Operation] = field(default_factory=list)
    raised: bool = False
    depth: int = 0

    @property
    def jumped(self) -> bool:
        return not self.raised and self.variables[GOING] is FALSE

    def offer(self, key: str) -> Value | None:
        """Return what later code finds under a key, or None if it cannot look."""
        returned = self.variables[RUNNING] is FALSE
        if self.raised or (returned and not key.startswith("<")):
            return None
        return self.variables.get(key, FALSE if key.endswith("?") else None)


class PathBuilder:
    """The builder of a function's untyped IR, which appends to one path at a time."""

    def __init__(self, position: Position) -> None:
        self.position = position
        self.path = Path(dict.fromkeys(FLAGS, TRUE))
        self.negations: set[Operation] = set()  # of flags; dropped if nothing reads them

    def call(self, callee: Any, /, *args: Any) -> Value:
        """Emit a call. A callee or argument that is not a `Value` is a constant."""
        first, *rest = [x if isinstance(x, Value) else constant(x) for x in (callee, *args)]
        return self.emit(Call(first, rest, results=[Value()]))[0]

    def emit(self, op: Operation) -> list[Value]:
        op.position = self.position
        self.path.operations.append(op)
        return op.results

    def negate(self, condition: Value) -> Value:
        if isinstance(condition, Const):
            return constant(not condition.value)
        opposite = self.call(operator.not_, condition)
        self.negations.add(self.path.operations[-1])
        return opposite

    def resume(self) -> None:
        """Note that no jump is under way on this path."""
        self.path.variables.update(dict.fromkeys(FLAGS, TRUE))
        self.path.variables.pop(RESULT, None)

    def jump(self, *flags: str) -> None:
        self.path.variables.update(dict.fromkeys(flags, FALSE))

    def branch(self) -> Path:
        if self.path.depth == MOST_NESTING:
            line, name = self.position.line, self.position.function
            reason = f"{name} nests branches more than {MOST_NESTING} deep at line {line}"
            raise NoSource(reason, self.position)
        return Path(dict(self.path.variables), depth=self.path.depth + 1)

    @contextmanager
    def on(self, path: Path) -> Iterator[None]:
        outer = self.path, self.position
        self.path = path
        yield
        self.path, self.position = outer

    def fork(self, condition: Value) -> tuple[Path, Path]:
        then, otherwise = self.branch(), self.branch()
        for flag in FLAGS:
            if self.path.variables[flag] is condition:
                then.variables[flag], otherwise.variables[flag] = TRUE, FALSE
        return then, otherwise

    def join(self, condition: Value, then: Path, otherwise: Path) -> None:
        op = If(condition, Region([], then.operations), Region([], otherwise.operations))
        self.emit(op)
        self._merge(op, [then, otherwise])

    def choose(self, condition: Value, then: Action, otherwise: Action = lambda: None) -> Value:
        """Emit an `if` on a bool, and return what the branch that is taken gives."""
        if isinstance(condition, Const):
            return (then if condition.value else otherwise)() or Undefined()
        paths = self.fork(condition)
        for path, action in zip(paths, (then, otherwise)):
            with self.on(path):
                if value := action():
                    path.variables[_VALUE] = value
        self.join(condition, *paths)
        return self.path.variables.pop(_VALUE, None) or Undefined()

    def first_of(self, tests: Sequence[Test], arms: Sequence[Action]) -> Value:
        """Run the arm of the first test that holds, or else the last arm, which has no test.

        A long ladder first finds the number of that arm, and then gets to it by bisection.
        """
        if len(tests) > LONGEST_CHAIN:
            position, number = self.position, self._find_arm(tests, 0, len(tests))
            self.position, number.name = position, "arm"
            return self._run_arm(number, arms, 0, len(arms)) or Undefined()
        if not tests:
            return arms[0]() or Undefined()
        return self.choose(tests[0](), arms[0], partial(self.first_of, tests[1:], arms[1:]))

    def _find_arm(self, tests: Sequence[Test], start: int, end: int) -> Value:
        """Return the number of the first test in a range that holds, or else `end`."""
        if start == end:
            return Const(end)
        if end - start <= SHORT_CHAIN:
            rest = partial(self._find_arm, tests, start + 1, end)
            return self.choose(tests[start](), lambda: Const(start), rest)
        found = self._find_arm(tests, start, middle := (start + end) // 2)
        rest = partial(self._find_arm, tests, middle, end)
        return self.choose(self._is_below(found, middle), lambda: found, rest)

    def _run_arm(self, number: Value, arms: Sequence[Action], start: int, end: int) -> Value | None:
        if end - start == 1:
            return arms[start]()
        middle, run = (start + end) // 2, partial(self._run_arm, number, arms)
        halves = partial(run, start, middle), partial(run, middle, end)
        return self.choose(self._is_below(number, middle), *halves)

    def _is_below(self, number: Value, bound: int) -> Value:
        if isinstance(number, Const):
            return constant(number.value < bound)
        return self.call(operator.lt, number, bound)

    def all_of(self, *tests: Test) -> Value:
        """Test conditions until one is false."""
        first, rest = _split(tests)
        if not rest:
            return first[0]() if first else TRUE
        return self.choose(self.all_of(*first), lambda: self.all_of(*rest), lambda: FALSE)

    def any_of(self, *tests: Test) -> Value:
        """Test conditions until one is true."""
        first, rest = _split(tests)
        if not rest:
            return first[0]()
        return self.choose(self.any_of(*first), lambda: TRUE, lambda: self.any_of(*rest))

    def attempt(self, body: Callable[[], None], handler: Callable[[Value], None]) -> Value:
        """Emit a `try`, and return whether the body got through without an exception."""
        error = Value(name="error")
        tried, handled = self.branch(), self.branch()
        with self.on(tried):
            body()
        with self.on(handled):
            handler(error)
        tried.variables[_VALUE], handled.variables[_VALUE] = TRUE, FALSE
        op = Try(Region([], tried.operations), Region([error], handled.operations))
        self.emit(op)
        self._merge(op, [tried, handled])
        return self.path.variables.pop(_VALUE, FALSE)

    def _merge(self, op: If | Try, paths: list[Path]) -> None:
        """Give an operation a result for each variable on which its two paths differ."""
        variables = self.path.variables
        self.path.raised = all(path.raised for path in paths)
        merged: dict[tuple[Value | None, ...], Value] = {}
        changed = {key for path in paths for key, _ in path.variables.items() ^ variables.items()}
        for key in filter(changed.__contains__, paths[0].variables | paths[1].variables):
            sources = tuple(path.offer(key) for path in paths)
            value, other = sources if sources[0] else sources[::-1]
            if value is None:
                continue
            outside = isinstance(value, Const) or value is variables.get(key)
            if value is other or (other is None and outside):
                variables[key] = value
            elif key in FLAGS and sources in merged:
                variables[key] = merged[sources]
            else:
                variables[key] = merged[sources] = self._result(op, sources, _name(key))

    def _result(self, op: If | Try, sources: tuple[Value | None, ...], name: str) -> Value:
        if isinstance(op, If) and set(sources) == {TRUE, FALSE}:
            return op.condition if sources[0] is TRUE else self.negate(op.condition)
        for region, source in zip(op.regions, sources):
            region.results.append(source or Undefined())
        op.results.append(Value(name=name))
        return op.results[-1]

    def loop(
        self,
        iterable: Value | None,
        condition: Value,
        carried: Iterable[str],
        body: Callable[[Value], Value],
    ) -> Value:
        """Emit a loop, and return whether it ended without a `break` or a `return`.

        `carried` lists the variables that may change. `body` maps the item to the next condition.
        """
        item, inner = Value(), self.branch()
        state = {key: Value(name=_name(key)) for key in carried}
        inner.variables.update(state)
        with self.on(inner):
            again = body(item)
        looping, running = (inner.offer(flag) or TRUE for flag in (LOOPING, RUNNING))
        # These leave the loop but never enter an iteration, which starts with no jump under way.
        state.update((key, Value(name=_name(key))) for key in (LOOPING, RUNNING, RESULT))
        initial = [self.path.offer(key) or Undefined() for key in state]
        final = [inner.offer(key) or Undefined() for key in state]
        final[-3:-1] = looping, running
        region = Region([item, *state.values()], inner.operations, [again, *final])
        op = Loop(iterable, condition, initial, region)
        op.results = [Value(name=value.name) for value in state.values()]
        self.emit(op)

        runs_once = iterable is None and condition is TRUE
        after = {
            key: last if isinstance(last, Const) and (runs_once or last is first) else result
            for key, first, last, result in zip(state, initial, final, op.results)
        }
        if looping is running:
            after[LOOPING] = after[RUNNING]
        if runs_once and again is looping:  # `while True`, which only a jump can end
            after[LOOPING] = FALSE
            self.path.raised = looping is TRUE
            if looping is running:
                after[RUNNING] = FALSE
        if running is TRUE:
            del after[RESULT]
        self.path.variables.update(after, **dict.fromkeys(FLAGS, after[RUNNING]))
        return after[LOOPING]
