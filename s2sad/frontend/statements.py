"""Lowers statements, and whole functions."""

from __future__ import annotations

import builtins
import inspect
import operator
from bisect import bisect_left
from collections.abc import Callable
from functools import partial
from itertools import groupby

import gast

from s2sad.frontend.expressions import BINARY
from s2sad.frontend.paths import (
    FALSE,
    FLAGS,
    GOING,
    LONGEST_CHAIN,
    LOOPING,
    RESULT,
    SHORT_CHAIN,
    TRUE,
)
from s2sad.frontend.patterns import Patterns
from s2sad.frontend.pruning import prune
from s2sad.frontend.source import Definition, Node, NoSource
from s2sad.ir import language
from s2sad.ir.nodes import Call, Const, Function, Region, Value, walk
from s2sad.support.errors import DifferentiationError, Position

_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_ITERABLE_COROUTINE


def lower_definition(definition: Definition) -> Function:
    code, node = definition.code, definition.node
    position = definition.position(node.lineno, _header(definition, node))
    if code.co_flags & _ASYNC:
        raise NoSource(f"{code.co_name} is async", position)
    if isinstance(node, gast.FunctionDef):
        lowering = Statements(definition, node.body, position)
        end = gast.Return(None)
        end.lineno, end.end_lineno = node.end_lineno, None
        lowering.block([*node.body, end])
    elif isinstance(node, gast.Lambda):
        lowering = Statements(definition, [node.body], position)
        lowering.path.variables[RESULT] = lowering.value(node.body)
    elif isinstance(node, gast.GeneratorExp):
        lowering = Statements(definition, [], position)
        lowering.generate(node)
    else:
        raise NoSource(f"{code.co_name} is not a function", position)

    result = lowering.path.offer(RESULT) or Const(None)
    body = Region([lowering.function, *lowering.parameters], lowering.path.operations, [result])
    prune(body, lowering.negations)
    if code.co_flags & inspect.CO_GENERATOR and not language.yields(walk(body)):
        nothing = Call(Const(language.yield_from), [Const(())], position=position)
        body.operations.insert(0, nothing)  # still a generator, though no yield can be reached
    return Function(code.co_name, body, position=position)


def _text(definition: Definition, node: Node) -> str:
    if node.lineno != node.end_lineno:
        return " ".join(gast.unparse(node).splitlines())
    line: bytes = definition.lines[node.lineno - 1].encode()  # columns count bytes
    return line[node.col_offset : node.end_col_offset].decode()


def _header(definition: Definition, node: Node) -> str:
    """Return a statement on one line: of a compound one, the part before its body."""
    text = partial(_text, definition)
    match node:
        case gast.If() | gast.While():
            is_elif = definition.lines[node.lineno - 1].startswith("elif", node.col_offset)
            keyword = "elif" if is_elif else type(node).__name__.lower()
            return f"{keyword} {text(node.test)}:"
        case gast.For():
            return f"for {text(node.target)} in {text(node.iter)}:"
        case gast.With():
            return f"with {', '.join(text(item.context_expr) for item in node.items)}:"
    if isinstance(getattr(node, "body", None), list) or isinstance(node, gast.Match):
        return str(definition.lines[node.lineno - 1]).strip()
    return text(node)


def _ladder(node: Node) -> list[Node]:
    """Return an `if` and each `elif` that follows it."""
    rungs = [node]
    while len(rest := rungs[-1].orelse) == 1 and isinstance(rest[0], gast.If):
        rungs += rest
    return rungs


class Statements(Patterns):
    """The lowering of one function's statements."""

    def __init__(self, definition: Definition, body: list[Node], position: Position) -> None:
        super().__init__(definition, body, position)
        self.handled: list[Value] = []  # the exceptions of the enclosing `except` clauses

    def generate(self, node: Node) -> None:
        """Lower the body of a generator expression, whose one parameter is its first iterator."""
        element = partial(self.for_each_of, node.elt, partial(self.call, language.yield_value))
        self.comprehend(node, self.parameters[0], element)

    def block(self, nodes: list[Node]) -> None:
        """Lower statements. If many of them may jump, do so in runs that follow one another."""

        def jumps_before(node: Node) -> int:
            return bisect_left(self.jump_lines, node.lineno)

        if nodes and jumps_before(nodes[-1]) - jumps_before(nodes[0]) > LONGEST_CHAIN:
            for _, run in groupby(nodes, lambda node: jumps_before(node) // SHORT_CHAIN):
                self._run(list(run))
        else:
            self._run(nodes)

    def _run(self, nodes: list[Node]) -> None:
        """Lower statements. Those after a possible jump go inside a branch that has none."""
        for index, node in enumerate(nodes):
            if self.path.raised or self.path.jumped:
                return
            if (going := self.path.variables[GOING]) is not TRUE:
                self.choose(going, partial(self._resume_with, nodes[index:]))
                return
            self._move_to(node)
            if not isinstance(node, gast.If):
                self._statement(node)
            elif len(rungs := _ladder(node)) > LONGEST_CHAIN:
                tests = [partial(self._test_rung, rung) for rung in rungs]
                bodies = [*(rung.body for rung in rungs), rungs[-1].orelse]
                self.first_of(tests, [partial(self.block, body) for body in bodies])
            elif self._if(node, nodes[index + 1 :]):
                return

    def _move_to(self, node: Node) -> None:
        self.position = self.definition.position(node.lineno, _header(self.definition, node))

    def _test_rung(self, node: Node) -> Value:
        self._move_to(node)
        return self.condition(node.test)

    def _resume_with(self, nodes: list[Node]) -> None:
        self.resume()
        self.block(nodes)

    def _if(self, node: Node, rest: list[Node]) -> bool:
        """Lower an `if`. Where one branch jumps, give `rest` to the other, and return true."""
        condition = self.condition(node.test)
        if isinstance(condition, Const):
            self.block(node.body if condition.value else node.orelse)
            return False
        then, otherwise = self.fork(condition)
        with self.on(then):
            self.block(node.body)
        with self.on(otherwise):
            self.block(node.orelse + rest if then.jumped else node.orelse)
        jumps = then.jumped or otherwise.jumped
        if jumps:
            with self.on(then):
                self.block(rest)
        self.join(condition, then, otherwise)
        return jumps

    def _statement(self, node: Node) -> None:
        match node:
            case gast.Assign():
                self._assign(node.targets, node.value)
            case gast.AugAssign():
                self._update(node)
            case gast.AnnAssign():
                if node.value:
                    self._assign([node.target], node.value)
            case gast.Expr():
                self.value(node.value)
            case gast.Return():
                result = self.value(node.value) if node.value else Const(None)
                self.path.variables[RESULT] = result
                self.jump(*FLAGS)
            case gast.Break():
                self.jump(GOING, LOOPING)
            case gast.Continue():
                self.jump(GOING)
            case gast.For() | gast.While():
                self._loop(node)
            case gast.Raise():
                parts = [self.value(part) for part in (node.exc, node.cause) if part]
                self._throw(*parts or self.handled[-1:] or [self.call(language.active_exception)])
            case gast.Assert():
                if __debug__:
                    self.choose(self.condition(node.test), lambda: None, partial(self._fail, node))
            case gast.Try():
                self._try(node)
            case gast.With():
                self._with(node.items, node.body)
            case gast.Match():
                self._match(self.value(node.subject), node.cases)
            case gast.FunctionDef() | gast.AsyncFunctionDef() | gast.ClassDef():
                self._define(node)
            case gast.Delete():
                self._delete(node.targets)
            case gast.Import() | gast.ImportFrom():
                self._import(node)
            case gast.Pass() | gast.Global() | gast.Nonlocal():
                pass
            case _:
                raise self.unsupported(f"syntax that is not supported ({type(node).__name__})")

    def _assign(self, targets: list[Node], source: Node) -> None:
        sides = [*targets, source]
        parts = [part for side in sides for part in getattr(side, "elts", ())]
        if (
            all(isinstance(side, gast.Tuple) for side in sides)
            and len({len(side.elts) for side in sides}) == 1
            and not any(isinstance(part, gast.Starred) for part in parts)
        ):
            values = [self.value(part) for part in source.elts]  # no tuple is ever seen
            pairs = [pair for target in targets for pair in zip(target.elts, values)]
        else:
            value = self.value(source)
            pairs = [(target, value) for target in targets]
        for target, value in pairs:
            self.assign(target, value)

    def _update(self, node: Node) -> None:
        update, target = getattr(operator, f"i{BINARY[type(node.op)]}"), node.target
        if isinstance(target, gast.Name):
            self.store(target.id, self.call(update, self.load(target.id), self.value(node.value)))
            return
        is_attribute = isinstance(target, gast.Attribute)
        place = self.locate(target)
        old = self.call(getattr if is_attribute else operator.getitem, *place)
        new = self.call(update, old, self.value(node.value))
        self.call(setattr if is_attribute else operator.setitem, *place, new)

    def _delete(self, targets: list[Node]) -> None:
        for target in targets:
            match target:
                case gast.Name():
                    self.load(target.id)  # raises if there is nothing to delete
                    self.delete(target.id)
                case gast.Attribute():
                    self.call(delattr, *self.locate(target))
                case gast.Subscript():
                    self.call(operator.delitem, *self.locate(target))
                case _:
                    self._delete(target.elts)

    def _loop(self, node: Node) -> None:
        header, is_for = self.position, isinstance(node, gast.For)

        def body(item: Value) -> Value:
            if is_for:
                self.assign(node.target, item)
            self.block(node.body)
            self.position = header
            if self.path.raised:
                return TRUE
            looping = self.path.variables[LOOPING]
            if is_for:
                return looping
            return self.choose(looping, partial(self.condition, node.test), lambda: FALSE)

        iterable = self.value(node.iter) if is_for else None
        condition = TRUE if is_for else self.condition(node.test)
        carried = self.carried([node.target if is_for else node.test, *node.body])
        finished = self.loop(iterable, condition, carried, body)
        if node.orelse and not self.path.raised:
            self.choose(finished, partial(self._resume_with, node.orelse))

    def _throw(self, *exception_and_cause: Value) -> None:
        self.call(language.throw, *exception_and_cause)
        self.path.raised = True

    def _fail(self, node: Node) -> None:
        self._throw(self.call(AssertionError, *([self.value(node.msg)] if node.msg else [])))

    def _pass_on_refusal(self, error: Value) -> None:
        """Raise a `DifferentiationError` again. Clean-up code sees it, but nothing swallows it."""
        if not self.path.raised:
            refused = self.call(isinstance, error, DifferentiationError)
            self.choose(refused, partial(self._throw, error))

    def _try(self, node: Node) -> None:
        def catch(error: Value) -> None:
            self._pass_on_refusal(error)
            self._handle(error, node.handlers)

        def protected() -> None:
            if not node.handlers:
                self.block(node.body)
                return
            completed = self.attempt(partial(self.block, node.body), catch)
            if node.orelse:
                self.choose(completed, partial(self.block, node.orelse))

        def unwind(error: Value) -> None:
            self.block(node.finalbody)
            if not self.path.raised:
                self.choose(self.path.variables[GOING], partial(self._throw, error))
                self._pass_on_refusal(error)

        if node.finalbody:
            self._protect(protected, unwind, partial(self.block, node.finalbody))
        else:
            protected()

    def _handle(self, error: Value, clauses: list[Node]) -> None:
        if not clauses:
            self._throw(error)
            return
        clause = clauses[0]

        def run() -> None:
            if clause.name:
                self.store(clause.name.id, error)
            self.handled.append(error)
            self.block(clause.body)
            self.handled.pop()
            if clause.name and not self.path.raised:
                self.delete(clause.name.id)

        caught = self.call(isinstance, error, self.value(clause.type)) if clause.type else TRUE
        self.choose(caught, run, partial(self._handle, error, clauses[1:]))

    def _protect(
        self,
        body: Callable[[], None],
        unwind: Callable[[Value], None],
        clean_up: Callable[[], object],
    ) -> None:
        """Follow `body` by `unwind` if it raises, and otherwise by `clean_up`."""

        def leave() -> None:
            variables = self.path.variables
            pending = {key: variables[key] for key in (*FLAGS, RESULT) if key in variables}
            self.resume()
            clean_up()
            if not self.path.raised:  # a jump out of the body goes on, unless another replaced it
                self.choose(variables[GOING], lambda: self.path.variables.update(pending))

        self.choose(self.attempt(body, unwind), leave)

    def _with(self, items: list[Node], body: list[Node]) -> None:
        if not items:
            self.block(body)
            return
        manager = self.value(items[0].context_expr)
        enter, leave = (self.call(getattr, manager, name) for name in ("__enter__", "__exit__"))
        entered = self.call(enter)

        def inside() -> None:
            if items[0].optional_vars:
                self.assign(items[0].optional_vars, entered)
            self._with(items[1:], body)

        def unwind(error: Value) -> None:
            details = self.call(type, error), error, self.call(getattr, error, "__traceback__")
            suppressed = self.truth(self.call(leave, *details))
            self.choose(suppressed, lambda: None, partial(self._throw, error))
            self._pass_on_refusal(error)

        self._protect(inside, unwind, partial(self.call, leave, None, None, None))

    def _match(self, subject: Value, cases: list[Node]) -> None:
        def run(case: Node) -> None:
            self.assume_bound(case)
            self.block(case.body)

        tests = [partial(self.matches, case, subject) for case in cases]
        self.first_of(tests, [*(partial(run, case) for case in cases), lambda: None])

    def _define(self, node: Node) -> None:
        if getattr(node, "type_params", None):
            raise self.unsupported("a nested definition with type parameters")
        decorators = [self.value(decorator) for decorator in node.decorator_list]
        made = self.make_function(node)
        if isinstance(node, gast.ClassDef):
            build = Const(builtins.__build_class__)
            made = self.invoke(build, node.bases, node.keywords, made, Const(node.name))
        for decorator in reversed(decorators):
            made = self.call(decorator, made)
        self.store(node.name, made)

    def _import(self, node: Node) -> None:
        load = partial(self.call, language.import_module, self.function)
        if isinstance(node, gast.ImportFrom):
            module = load(node.module or "", tuple(alias.name for alias in node.names), node.level)
            for alias in node.names:
                self.store(alias.asname or alias.name, self.call(getattr, module, alias.name))
            return
        for alias in node.names:
            package, *path = alias.name.split(".")
            module = load(alias.name, (), 0)
            for name in path if alias.asname else ():
                module = self.call(getattr, module, name)
            self.store(alias.asname or package, module)
