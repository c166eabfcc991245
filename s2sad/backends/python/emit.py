"""Writes statements as Python's syntax tree, once their variables have names."""

from __future__ import annotations

import ast
import copy
import textwrap
from collections.abc import Mapping

from s2sad.backends.python.program import (
    Assign,
    Attempt,
    Block,
    Branch,
    Comment,
    Do,
    Move,
    Repeat,
    Scope,
    Statement,
    Turn,
    Update,
    joined,
    load,
    locate,
    negated,
    statements,
    store,
)
from s2sad.backends.python.statements import Writer
from s2sad.ir.nodes import Const, Undefined, Value, variables
from s2sad.ir.types import ANY, Scalar
from s2sad.support.errors import Position
from s2sad.support.identity import is_own_file

_CHAINED = 64  # columns for the targets in `a = b = 0.0`
_ARITHMETIC = ast.Compare, ast.BoolOp, ast.UnaryOp, ast.Constant, ast.cmpop, ast.boolop, ast.unaryop


def _users_statement(position: Position | None) -> Position | None:
    while position is not None and is_own_file(position.file):
        position = position.caller
    return position


def substituted(node: ast.expr, replacements: Mapping[str, ast.expr]) -> ast.expr:
    class Substitute(ast.NodeTransformer):
        def visit_Name(self, name: ast.Name) -> ast.expr:
            return replacements.get(name.id, name)

    result: ast.expr = Substitute().visit(copy.deepcopy(node))
    return result


def _as_elif(block: list[ast.stmt]) -> list[ast.stmt]:
    """Fold what precedes a lone `if` into it, so that a ladder of branches stays flat."""
    match block:
        case [Comment() as comment, ast.If() as branch]:
            branch.body.insert(0, comment)
            return [branch]
        case [ast.Assign([ast.Name() as target], value), ast.If(ast.Name(name)) as branch]:
            if name == target.id:
                branch.test = ast.NamedExpr(target, value)
                return [branch]
    return block


def _is_plainly_true(test: ast.expr) -> bool:
    """Tell whether a comparison of literals, such as `0 < 10`, holds."""
    if not all(isinstance(node, _ARITHMETIC) for node in ast.walk(test)):
        return False
    if any(getattr(node, "value", 0).__class__ not in (int, float) for node in ast.walk(test)):
        return False
    tree = ast.fix_missing_locations(ast.Expression(copy.deepcopy(test)))
    return bool(eval(compile(tree, "", "eval")))


def passed_on(writer: Writer, names: dict[Value, str], scopes: list[Scope]) -> set[str]:
    """Return the variables that are copied blindly, and so need a value even on a dead path."""
    values = [value for scope in scopes for result in scope.results for value in result.reads]
    for push in writer.usage.pushes.values():
        values += map(writer.variable, variables(push.args))
    for statement in statements([each for scope in scopes for each in scope.block]):
        for target, source in statement.sources.items() if isinstance(statement, Move) else ():
            if type(source) is Value and names[source] != names[target]:
                values.append(source)
    return {names[value] for value in values}


class Emitter:
    """Emits one scope."""

    def __init__(
        self, writer: Writer, names: dict[Value, str], own: set[Value], needed: set[str], dump: bool
    ) -> None:
        self.writer, self.names, self.passed_on, self.comments = writer, names, needed, dump
        self.locals = {names[value] for value in own}
        self.backward = False
        self.commented: str | None = None

    def block(self, block: Block) -> list[ast.stmt]:
        nodes: list[ast.stmt] = []
        for statement in block:
            if isinstance(statement, Turn):
                self.backward = True
                if self.comments:
                    nodes.append(Comment())
                continue
            comment = self._comment(statement) if self.comments and self.backward else []
            made = [locate(n, statement.position, self.writer.file) for n in self._emit(statement)]
            nodes += [*comment, *made] if made else []
        return nodes

    def _comment(self, statement: Statement) -> list[Comment]:
        """Quote the user's statement, unless the last comment has."""
        position = _users_statement(statement.position)
        if position is None or isinstance(statement, Move | Repeat):
            return []
        text = position.statement
        # What a header contributes is mostly book-keeping, such as an index computed again.
        is_header = text.startswith(("def ", "for ", "while "))
        if not text or text == self.commented or (is_header and not isinstance(statement, Do)):
            return []
        self.commented = text
        return [Comment(text)]

    def _emit(self, statement: Statement) -> list[ast.stmt]:
        match statement:
            case Assign():
                return [self._assign(statement)]
            case Update():
                target = store(self.names[statement.target])
                return [ast.AugAssign(target, statement.operator, statement.value.node)]
            case Do(node=ast.AugAssign(target=ast.Subscript() as place) as node):
                whole = isinstance(place.slice, ast.Constant) and place.slice.value is ...
                if whole and isinstance(place.value, ast.Name) and place.value.id in self.locals:
                    return [ast.AugAssign(store(place.value.id), node.op, node.value)]
                return [node]
            case Do():
                return [statement.node]
            case Move():
                return self._move(statement)
            case Branch():
                then = self.block(statement.then)
                test, otherwise = statement.condition.test, self.block(statement.otherwise)
                if otherwise and not then:
                    return [ast.If(negated(test), otherwise, [])]
                if then or statement.condition.ordered:
                    return [ast.If(test, then or [ast.Pass()], _as_elif(otherwise))]
                return []
            case Repeat():
                return [*self._move(statement.enter), self._loop(statement)]
        assert isinstance(statement, Attempt)
        body, handler = self.block(statement.body), self.block(statement.handler)
        # Python unbinds the name in an `except` clause, which a later statement may still read.
        caught = self.writer.local.claim("caught")
        handler.insert(0, ast.Assign([store(self.names[statement.error])], load(caught)))
        clause = ast.ExceptHandler(statement.catches.node, caught, handler)
        return [ast.Try(body or [ast.Pass()], [clause], [], [])]

    def _target(self, values: list[Value], unpacks: bool) -> ast.expr:
        names: list[ast.expr] = [store(self.names[value]) for value in values]
        return ast.Tuple(names, ast.Store()) if unpacks else names[0]

    def _assign(self, statement: Assign) -> ast.stmt:
        target, node = self._target(statement.targets, statement.unpacks), statement.value.node
        if statement.star is not None and isinstance(target, ast.Tuple):
            target.elts[statement.star] = ast.Starred(target.elts[statement.star], ast.Store())
        if isinstance(node, ast.BinOp) and not statement.unpacks:
            name = self.names[statement.targets[0]]
            sides = [(node.left, node.right)]
            if self.backward and isinstance(node.op, ast.Mult | ast.Add):
                sides.append((node.right, node.left))
            for old, change in sides:
                if isinstance(old, ast.Name) and old.id == name:
                    values = (*statement.targets, *statement.value.reads)
                    # On an array, `+=` would write the old value, which others may still hold.
                    if all(isinstance(v.type, Scalar) for v in values if self.names[v] == name):
                        return ast.AugAssign(store(name), node.op, change)
        return ast.Assign([target], node)

    def _source(self, value: Value) -> ast.expr:
        if isinstance(value, Undefined):
            return ast.Constant(None)
        if isinstance(value, Const):
            return self.writer.syntax.constant(value.value)
        return load(self.names[value])

    def _move(self, move: Move) -> list[ast.stmt]:
        copies: dict[str, str] = {}
        fills: dict[object, tuple[list[str], Value]] = {}
        for target, source in move.sources.items():
            name = self.names[target]
            if type(source) is Value:
                copies[name] = self.names[source]
            elif isinstance(source, Const):
                kind = repr(source) if isinstance(source.type, Scalar) else source
                fills.setdefault(kind, ([], source))[0].append(name)
            elif name in self.passed_on or target.type == ANY:
                fills.setdefault(None, ([], source))[0].append(name)
        copies = {target: source for target, source in copies.items() if target != source}
        nodes: list[ast.stmt] = [ast.Assign([store(t)], load(s)) for t, s in copies.items()]
        if not copies.keys().isdisjoint(copies.values()):
            targets = ast.Tuple([store(name) for name in copies], ast.Store())
            nodes = [
                ast.Assign([targets], ast.Tuple([load(s) for s in copies.values()], ast.Load()))
            ]
        for names, value in fills.values():
            for row in textwrap.wrap("   ".join(names), _CHAINED, break_long_words=False):
                nodes.append(ast.Assign([*map(store, row.split())], self._source(value)))
        return nodes

    def _loop(self, loop: Repeat) -> ast.stmt:
        body = self.block([*loop.body, loop.advance])
        if loop.iterable is None and loop.again is not None:
            if test := self._common_test(loop, again := loop.again.test):
                return ast.While(test, body or [ast.Pass()], [])
            if isinstance(again, ast.BoolOp) and isinstance(again.op, ast.And):
                flag, *rest = again.values  # as after a `break`
                if test := self._common_test(loop, joined(ast.And(), rest)):
                    return ast.While(test, [*body, ast.If(negated(flag), [ast.Break()], [])], [])
        if loop.again is not None:
            test = loop.again.test
            never = isinstance(test, ast.Constant) and not test.value
            body.append(ast.Break() if never else ast.If(negated(test), [ast.Break()], []))
        node: ast.stmt = ast.While(ast.Constant(True), body or [ast.Pass()], [])
        if loop.iterable is not None:
            groups = [self._target(group, len(group) != 1) for group in loop.targets]
            target = groups[0] if len(groups) == 1 else ast.Tuple(groups, ast.Store())
            node = ast.For(target, loop.iterable.node, body or [ast.Pass()], [])
        return ast.If(loop.first.test, [node], []) if loop.first else node

    def _common_test(self, loop: Repeat, again: ast.expr) -> ast.expr | None:
        """Return a test that can stand both for the first and for the later ones, if any can."""
        state = {self.names[value] for value in loop.advance.sources}
        advanced = {
            self.names[source]: load(self.names[target])
            for target, source in loop.advance.sources.items()
            if type(source) is Value and self.names[source] not in state
        }
        test = substituted(again, advanced)
        entered = {self.names[t]: self._source(source) for t, source in loop.enter.sources.items()}
        at_first = substituted(test, entered)
        if loop.first is None:
            return test if _is_plainly_true(at_first) else None
        if isinstance(at_first, ast.BoolOp) and isinstance(at_first.op, ast.And):
            flag, *rest = at_first.values  # `looping and ...`, which starts as `True and ...`
            if isinstance(flag, ast.Constant) and flag.value is True:
                at_first = joined(ast.And(), rest)
        first = substituted(loop.first.test, entered)
        return test if ast.dump(first) == ast.dump(at_first) else None
