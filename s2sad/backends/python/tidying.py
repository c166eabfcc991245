"""Rewrites the syntax tree of a dump as a person would have written it."""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace

from s2sad.backends.python.dataflow import DataFlow
from s2sad.backends.python.jumps import JUMPS, Block, JumpThreading
from s2sad.backends.python.program import Comment, is_negation, load, names_in, negated, store
from s2sad.ir.nodes import Value
from s2sad.ir.types import TapeType

_ROUNDS = 3  # each lets a jump out of one more loop
_SCOPES = ast.FunctionDef, ast.Lambda, ast.GeneratorExp


def tidied(body: Block, names: dict[Value, str], flow: DataFlow) -> Block:
    """Return the body of a function, given the names of the values that it assigns."""
    variables = set(names.values())
    flags = variables - {name for value, name in names.items() if not flow.is_flag(value)}
    nodes = list(ast.walk(ast.Module(body, [])))
    shared = {name for node in nodes if isinstance(node, ast.Nonlocal) for name in node.names}
    captured = {name for node in nodes if isinstance(node, _SCOPES) for name in _free(node)}
    tapes = {name for value, name in names.items() if isinstance(value.type, TapeType)}
    for loop in (node for node in nodes if isinstance(node, ast.For | ast.While)):
        _save_early(loop.body, tapes, flags)
    unnamed = variables - tapes - {name for value, name in names.items() if value.name}
    for _ in range(_ROUNDS):
        body = JumpThreading(flags - shared).run(body)
        body = _flattened(
            _Pruning(variables - shared - captured, flags, unnamed).block(body, set())[0]
        )
    return _finished(body)


def _save_early(body: Block, tapes: set[str], flags: set[str]) -> None:
    """Move a loop's `saved.append` above its branches, so that no `break` needs a copy of it."""
    match body[-1]:
        case ast.If(body=[ast.Break()]):
            pushes = [k for k, statement in enumerate(body) if _list_of(statement) in tapes]
        case _:
            return
    for index in pushes:
        place, saved = index, _reads(body[index])
        for k in reversed(range(index)):
            if saved & _writes(body[k]) or _list_of(body[index]) in _reads(body[k]):
                break
            place = k if isinstance(body[k], ast.If) or flags & _writes(body[k]) else place
        body.insert(place, body.pop(index))


def _list_of(statement: ast.stmt) -> str:
    """Return the name of the list that a statement appends to, if it does."""
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "append"))):
            return name
    return ""


def _reads(*nodes: ast.AST | None) -> set[str]:
    found = [each for node in nodes if node for each in ast.walk(node)]
    updated = [each.target for each in found if isinstance(each, ast.AugAssign)]
    names = [each for each in found if isinstance(each, ast.Name)]
    return {name.id for name in names if isinstance(name.ctx, ast.Load) or name in updated}


def _writes(target: ast.AST) -> set[str]:
    return names_in(target, ast.Store)


def _free(scope: ast.AST) -> set[str]:
    """Return the variables that a nested function may read from outside."""
    parts = list(ast.walk(scope))
    is_innermost = not any(isinstance(node, (*_SCOPES, ast.Nonlocal)) for node in parts[1:])
    is_def = isinstance(scope, ast.FunctionDef)
    return _reads(scope) - _writes(scope) if is_def and is_innermost else _reads(scope)


@dataclass
class _Targets:
    """What is live where each kind of jump leads."""

    on_break: frozenset[str] = frozenset()
    on_continue: frozenset[str] = frozenset()
    on_error: frozenset[str] = frozenset()


class _Pruning:
    """Drops copies and constants that nothing reads, and variables that only pass a value on."""

    def __init__(self, variables: set[str], flags: set[str], unnamed: set[str]) -> None:
        self._variables, self._flags, self._unnamed = variables, flags, unnamed
        # What each loop may read before it assigns it, and what may reach a `break` unassigned.
        self._exposed: dict[ast.stmt, tuple[set[str], set[str]]] = {}
        self._all = frozenset(variables)
        self._targets = _Targets()

    def block(self, block: Block, live: set[str]) -> tuple[Block, set[str]]:
        """Return new statements, and what is live before them."""
        made: list[tuple[ast.stmt, set[str]]] = []  # each with what it leaves for others to read
        for statement in reversed(block):
            new, live, passed = self._statement(statement, live | self._targets.on_error)
            while new and made and (merged := self._merged(new, *made[-1])):
                new, passed = merged, made.pop()[1]
            if new is not None:
                made.append((new, passed))
        return [statement for statement, _ in reversed(made)], live

    def _statement(
        self, node: ast.stmt, live: set[str]
    ) -> tuple[ast.stmt | None, set[str], set[str]]:
        """Return what a statement becomes, and what is live before it and after its first part."""
        targets = self._targets
        match node:
            case ast.If():
                body, one = self.block(node.body, live)
                orelse, other = self.block(node.orelse, live)
                is_needed = body or orelse or not _is_inert(node.test)
                new = ast.If(node.test, body, orelse) if is_needed else None
                return new, one | other | _reads(node.test), one | other
            case ast.For() | ast.While():
                return self._loop(node, live)
            case ast.Try(handlers=[clause]):
                handler, handled = self.block(clause.body, live)
                self._targets = replace(targets, on_error=targets.on_error | handled)
                body, live = self.block(node.body, live)
                self._targets = targets
                clause = ast.ExceptHandler(clause.type, clause.name, handler)
                return ast.Try(body, [clause], [], []), live | handled, live | handled
            case ast.Break() | ast.Continue():
                live = set(targets.on_break if isinstance(node, ast.Break) else targets.on_continue)
            case ast.Return() | ast.Raise():
                live = set(targets.on_error)
            case ast.Assign() if _is_inert(node.value):
                kept = [each for each in node.targets if not self._is_dead(each, live)]
                kept = [
                    each
                    for each in kept
                    if _writes(each) != _reads(node.value) or not _is_inert(each)
                ]
                if not kept:
                    return None, live, live
                node = ast.Assign(kept, node.value)
        assigned = (
            set().union(*map(_writes, node.targets)) if isinstance(node, ast.Assign) else set()
        )
        read = _free(node) if isinstance(node, ast.FunctionDef) else _reads(node)
        return node, live - assigned | read, live - assigned

    def _is_dead(self, target: ast.expr, live: set[str]) -> bool:
        return (
            isinstance(target, ast.Name) and target.id in self._variables and target.id not in live
        )

    def _loop(
        self, node: ast.For | ast.While, live: set[str]
    ) -> tuple[ast.stmt, set[str], set[str]]:
        outer, header = self._targets, node.iter if isinstance(node, ast.For) else node.test
        bound = _writes(node.target) if isinstance(node, ast.For) else set()
        if node not in self._exposed:
            self._targets = _Targets()
            exposed = self._upward(node.body)
            self._targets = _Targets(on_break=self._all)
            self._exposed[node] = exposed, self._upward(node.body)
        self._targets, (exposed, surviving) = outer, self._exposed[node]
        orelse, head = self.block(node.orelse, live)
        if isinstance(header, ast.Constant):  # `while True`
            head = set()
        head = head | (exposed | surviving & live) - bound | _reads(header) | outer.on_error
        self._targets = _Targets(frozenset(live), frozenset(head), outer.on_error)
        body, _ = self.block(node.body, head)
        if isinstance(node, ast.While):
            self._targets = outer
            return ast.While(node.test, body, orelse), head, head
        target = node.target
        match body:
            case [ast.Assign([ast.Tuple() as parts], ast.Name(name)), *rest] if bound == {name}:
                if self._is_dead(target, self._upward(rest) | head) and _is_pattern(parts):
                    target, body = parts, rest
        self._targets = outer
        return ast.For(target, node.iter, body, orelse), head, head

    def _upward(self, block: Block) -> set[str]:
        """Return what a block may read before it assigns it, with nothing dropped."""
        variables, self._variables = self._variables, set()
        live = self.block(block, set())[1]
        self._variables = variables
        return live

    def _merged(self, first: ast.stmt, second: ast.stmt, live: set[str]) -> ast.stmt | None:
        """Make one statement of two, if the second is all that reads a variable of the first."""
        live = live | self._targets.on_error
        match first, second:
            case ast.Assign([ast.Name(name) as target]), ast.Assign([ast.Name()], ast.Name(read)):
                if read == name and self._is_dead(target, live):
                    return ast.Assign(second.targets, first.value)
            case ast.Assign([ast.Tuple() as row]), ast.Assign([ast.Name() as new], ast.Name(read)):
                old = [part for part in row.elts if isinstance(part, ast.Name) and part.id == read]
                is_free = _is_pattern(row) and new.id not in _writes(row) and _writes(new)
                if len(old) == 1 and is_free and self._is_dead(old[0], live):
                    parts = [new if part is old[0] else part for part in row.elts]
                    return ast.Assign([ast.Tuple(parts, ast.Store())], first.value)
            case ast.Assign([ast.Name(name) as target]), ast.Expr(
                ast.Call(args=[ast.Name(read)]) as append
            ):
                if read == name and len(self._unnamed & {name, _list_of(second)}) == 2:
                    if self._is_dead(target, live):
                        return ast.Expr(ast.Call(append.func, [first.value], []))
            case ast.Assign([ast.Name(name)], ast.List([])), ast.For(orelse=[]):
                if name in self._unnamed and all(
                    self._is_dead(load(n), live) for n in _writes(second.target)
                ):
                    return _comprehension(name, second)
            case ast.Assign([ast.Name("result") as target]), ast.Return(ast.Name("result")):
                return ast.Return(first.value) if self._is_dead(target, live) else None
            case ast.Assign([ast.Name(name) as target]), ast.If() if name in self._flags:
                is_negated = is_negation(second.test)
                test = negated(second.test) if is_negated else second.test
                if isinstance(test, ast.Name) and test.id == name and self._is_dead(target, live):
                    test = negated(first.value) if is_negated else first.value
                    return ast.If(test, second.body, second.orelse)
            case ast.Assign([ast.Tuple([*others, last])]), ast.Assign(
                [ast.Tuple() as parts], ast.Name(name)
            ):
                if self._is_dead(last, live) and _writes(last) == {name} and _is_pattern(parts):
                    return ast.Assign([ast.Tuple([*others, parts], ast.Store())], first.value)
        return None


def _comprehension(name: str, loop: ast.For) -> ast.stmt | None:
    """Write a loop that only appends to a new list as a comprehension."""
    body, tests = loop.body, []
    if len(body) == 1 and isinstance(branch := body[0], ast.If) and not branch.orelse:
        body, tests = branch.body, [branch.test]
    match body:
        case [ast.Expr(ast.Call(args=[item])) as only] if _list_of(only) == name:
            inside = (node for part in (item, loop.iter, *tests) for node in ast.walk(part))
            if not any(
                isinstance(node, ast.Yield | ast.YieldFrom | ast.NamedExpr) for node in inside
            ):
                clause = ast.comprehension(loop.target, loop.iter, tests, 0)
                return ast.Assign([store(name)], ast.ListComp(item, [clause]))
    return None


def _is_pattern(target: ast.expr) -> bool:
    return not _reads(target)


def _is_inert(node: ast.expr) -> bool:
    return isinstance(node, ast.Name | ast.Constant)


def _ends_in_jump(block: Block) -> bool:
    last = block[-1] if block else None
    if isinstance(last, ast.If):
        return _ends_in_jump(last.body) and _ends_in_jump(last.orelse)
    return isinstance(last, JUMPS)


def _flattened(block: Block) -> Block:
    """Take out of its `if` the branch that goes on, where the other one jumps."""
    made: Block = []
    for node in block:
        for owner in node, *getattr(node, "handlers", ()):
            if isinstance(owner, ast.If | ast.For | ast.While | ast.Try | ast.ExceptHandler):
                owner.body = _flattened(owner.body)
        if isinstance(node, ast.If | ast.For | ast.While):
            node.orelse = _flattened(node.orelse)
        if isinstance(node, ast.If) and node.orelse:
            jumps = _ends_in_jump(node.body), _ends_in_jump(node.orelse)
            if not node.body or jumps == (False, True):
                node = ast.If(negated(node.test), node.orelse, node.body)
            if _ends_in_jump(node.body):
                made += [ast.If(node.test, node.body, []), *node.orelse]
                continue
        made.append(node)
    return made


def _finished(block: Block, ends_iteration: bool = False) -> Block:
    """Put in the last touches, and a `pass` where a block has been left empty."""
    made: Block = []
    for node in block:
        is_last = ends_iteration and node is block[-1]
        if isinstance(node, ast.If):
            node.test = _bare_test(node.test)
            if is_last and _is_guard(node):
                made += [
                    ast.If(negated(node.test), [ast.Continue()], []),
                    *_finished(node.body, True),
                ]
                continue
            node.body, node.orelse = _finished(node.body), node.orelse and _finished(node.orelse)
        elif isinstance(node, ast.For | ast.While):
            node.body = _finished(node.body, True)
            node.orelse = node.orelse and _finished(node.orelse)
        elif isinstance(node, ast.Try):
            node.body, node.handlers = _finished(node.body), _clauses(node.handlers[0])
        if isinstance(node, ast.FunctionDef) and not (made and isinstance(made[-1], Comment)):
            made += [Comment(), node, Comment()] if made else [node]
        elif not (is_last and isinstance(node, ast.Continue)):
            made.append(node)
    return made if not all(isinstance(node, Comment) for node in made) else [*made, ast.Pass()]


def _is_guard(node: ast.If) -> bool:
    """Tell whether `if not test:` holds all the rest of an iteration, as after a `continue`."""
    is_long = len(node.body) > 3 or any(isinstance(each, ast.If | ast.For) for each in node.body)
    return is_negation(node.test) and is_long and not node.orelse and not _ends_in_jump(node.body)


def _bare_test(test: ast.expr) -> ast.expr:
    match test:
        case ast.UnaryOp(
            ast.Not(), ast.Compare(left, [ast.Eq()], [ast.Constant(int() | str())] as right)
        ):
            return ast.Compare(left, [ast.NotEq()], right)
        case ast.UnaryOp(ast.Not(), ast.Compare(left, [ast.Is()], right)):
            return ast.Compare(left, [ast.IsNot()], right)
        case ast.UnaryOp(ast.Not()):
            return negated(_bare_test(test.operand))
        case ast.Call(ast.Name("bool"), [operand], []):
            return operand
    return test


def _clauses(handler: ast.ExceptHandler) -> list[ast.ExceptHandler]:
    """Write the tests of a handler that catches everything as `except` clauses, if that is all."""
    match handler.body:
        case [ast.Assign([ast.Name(error)], ast.Name(handler.name)) as binding, *rest]:
            pass
        case _:
            return [ast.ExceptHandler(handler.type, handler.name, _finished(handler.body))]
    cases: list[tuple[ast.expr | None, Block]] = []
    while rest and isinstance(branch := rest[0], ast.If):
        is_negated = isinstance(branch.test, ast.UnaryOp)
        arms = [
            arm if _ends_in_jump(arm) else arm + rest[1:] for arm in (branch.body, branch.orelse)
        ]
        is_shared = rest[1:] and not (_ends_in_jump(branch.body) or _ends_in_jump(branch.orelse))
        match negated(branch.test) if is_negated else branch.test:
            case ast.Call(ast.Name("isinstance"), [ast.Name(name), kind]) if name == error:
                if is_shared or error in _reads(kind):
                    break
                body, rest = arms[::-1] if is_negated else arms
                cases.append((kind, body))
            case _:
                break
    reraise = ast.dump(ast.Raise(load(error), None))
    if not cases or list(map(ast.dump, rest)) != [reraise]:
        cases.append((handler.type, rest))
    clauses = []
    for caught, body in cases:
        body = [ast.Raise(None, None) if ast.dump(each) == reraise else each for each in body]
        if error in _reads(*body):
            clauses.append(ast.ExceptHandler(caught, handler.name, _finished([binding, *body])))
        else:
            clauses.append(ast.ExceptHandler(caught, None, _finished(body)))
    return clauses
