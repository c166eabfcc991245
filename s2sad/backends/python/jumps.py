"""Turns flags back into `break`, `continue` and `return`, in the syntax tree of a dump.

The IR has no jumps: a branch sets a flag, and a later one tests it. Where the flags that are
known at the end of a branch decide the path to a jump, that path is copied into the branch. This is
jump threading. The later tests then have only one outcome, and go.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice

from s2sad.backends.python.program import Comment, joined, names_in, negated

Block = list[ast.stmt]
# The outcomes of flags, by name, and of comparisons that are written more than once, by node.
Facts = dict[str | ast.expr, bool]
JUMPS = ast.Break, ast.Continue, ast.Return, ast.Raise
_MOST_COPIED = 100  # characters, not counting what only sets a flag or copies a variable


@dataclass
class _Exits:
    """What is known at the jumps of one loop."""

    breaks: list[Facts] = field(default_factory=list)
    continues: list[Facts] = field(default_factory=list)


@dataclass(frozen=True)
class _Continuation:
    """What runs next: a block from `start` on, and then `outer`."""

    block: Block
    start: int = 0
    outer: _Continuation | None = None

    def __iter__(self) -> Iterator[ast.stmt]:
        continuation: _Continuation | None = self
        while continuation is not None:
            yield from map(
                continuation.block.__getitem__, range(continuation.start, len(continuation.block))
            )
            continuation = continuation.outer


@dataclass(frozen=True)
class _Place:
    continuation: _Continuation
    after_loop: _Continuation
    exits: _Exits
    is_protected: bool = False  # by a `try`, into which nothing that may raise can be copied


def _common(paths: Iterable[Facts | None]) -> Facts | None:
    """Return what holds on all paths. None stands for a path that is never taken."""
    taken = [facts.items() for facts in paths if facts is not None]
    return dict(set(taken[0]).intersection(*taken[1:])) if taken else None


def _without(facts: Facts, node: ast.AST) -> Facts:
    """Forget what the assignments in a node may change."""
    changed = names_in(node, ast.Store) if facts else set()
    return {
        key: outcome
        for key, outcome in facts.items()
        if changed.isdisjoint([key] if isinstance(key, str) else names_in(key, ast.Load))
    }


def _simplified(test: ast.expr, facts: Facts) -> ast.expr:
    """Return a test with the same truth, which is a constant if that is known."""
    match test:
        case ast.Name() if test.id in facts:
            return ast.Constant(facts[test.id])
        case ast.Compare() if test in facts:
            return ast.Constant(facts[test])
        case ast.UnaryOp(ast.Not()):
            inner = _simplified(test.operand, facts)
            if inner is test.operand:
                return test
            return ast.Constant(not inner.value) if type(inner) is ast.Constant else negated(inner)
        case ast.BoolOp() if (first := _outcome(test.values[0], facts)) is not None:
            if first is isinstance(test.op, ast.Or):
                return ast.Constant(first)
            return _simplified(joined(test.op, test.values[1:]), facts)
    return test


def _outcome(test: ast.expr, facts: Facts) -> bool | None:
    known = _simplified(test, facts)
    return bool(known.value) if isinstance(known, ast.Constant) else None


def is_trivial(statement: ast.stmt) -> bool:
    """Tell whether a statement only sets or returns a variable, so that it cannot raise."""
    if isinstance(statement, ast.Assign):
        if not all(isinstance(target, ast.Name) for target in statement.targets):
            return False
    elif not isinstance(statement, ast.Return):
        return isinstance(statement, ast.Break | ast.Continue)
    return isinstance(statement.value, ast.Name | ast.Constant)


class JumpThreading:
    """The pass that copies the path to a jump into each branch that decides it.

    `flags` are the variables that only ever hold a bool, and that only this function assigns.
    """

    def __init__(self, flags: set[str]) -> None:
        self._flags = flags

    def run(self, body: Block) -> Block:
        nothing = _Continuation([])
        return self._block(body, {}, _Place(nothing, nothing, _Exits()))[0]

    def _block(self, block: Block, known: Facts, place: _Place) -> tuple[Block, Facts | None]:
        """Return new statements, and what is known after them unless they end in a jump."""
        made: Block = []
        facts: Facts | None = known
        index = 0
        while facts is not None and index < len(block):
            statement, index = block[index], index + 1
            here = replace(place, continuation=_Continuation(block, index, place.continuation))
            match statement:
                case ast.If():
                    new, facts = self._branch(statement, facts, here)
                case ast.For() | ast.While():
                    loop, facts, has_absorbed = self._loop(statement, facts, here)
                    new, index = [loop], index + 1 if has_absorbed else index
                case ast.Try():
                    new, facts = self._try(statement, facts, here)
                case ast.Break() | ast.Continue() | ast.Return() | ast.Raise():
                    new, facts = self._jump(statement, facts, here), None
                case _ if split := self._split(statement, facts, here):
                    new, facts = self._branch(split, facts, here)
                case _:
                    statement, after = self._step(statement, facts)
                    new, facts = [] if self._is_repeated(statement, facts) else [statement], after
            made += new
        return made, facts

    def _assuming(self, test: ast.expr, outcome: bool, facts: Facts) -> Facts:
        match test:
            case ast.Name() if test.id in self._flags:
                return facts | {test.id: outcome}
            case ast.Compare():
                return facts | {test: outcome}
            case ast.UnaryOp(ast.Not()):
                return self._assuming(test.operand, not outcome, facts)
        return facts

    def _flags_set_by(self, statement: ast.stmt) -> list[str]:
        targets = statement.targets if isinstance(statement, ast.Assign) else []
        names = [target.id for target in targets if isinstance(target, ast.Name)]
        return names if len(names) == len(targets) and self._flags.issuperset(names) else []

    def _step(self, statement: ast.stmt, facts: Facts) -> tuple[ast.stmt, Facts]:
        """Pass a simple statement."""
        after = _without(facts, statement)
        if (names := self._flags_set_by(statement)) and isinstance(statement, ast.Assign):
            if isinstance(value := _simplified(statement.value, facts), ast.Constant):
                after |= dict.fromkeys(names, bool(value.value))
                statement = ast.Assign(statement.targets, value)
        return statement, after

    def _is_repeated(self, statement: ast.stmt, facts: Facts) -> bool:
        """Tell whether a statement sets flags that are set already."""
        match statement, self._flags_set_by(statement):
            case ast.Assign(value=ast.Constant(True)), [*names] if names:
                return all(map(facts.get, names))
        return False

    def _split(self, statement: ast.stmt, facts: Facts, place: _Place) -> ast.If | None:
        """Write `flag = test` as a branch, if one of its outcomes leads to a jump."""
        if not (names := self._flags_set_by(statement)) or not isinstance(statement, ast.Assign):
            return None
        if _outcome(statement.value, facts) is not None or isinstance(statement.value, ast.Name):
            return None
        if isinstance(next(iter(place.continuation), None), ast.If):
            return None
        for outcome in False, True:
            after = _without(facts, statement) | dict.fromkeys(names, outcome)
            path = self._path_to_jump(place.continuation, after, place.is_protected)
            if path and names_in(ast.Module(path, []), ast.Load).isdisjoint(names):
                yes, no = (ast.Assign(statement.targets, ast.Constant(c)) for c in (True, False))
                return ast.If(statement.value, [yes], [no])
        return None

    def _branch(self, node: ast.If, facts: Facts, place: _Place) -> tuple[Block, Facts | None]:
        test, facts = _simplified(node.test, facts), _without(facts, node.test)
        if isinstance(test, ast.Constant):
            return self._block(node.body if test.value else node.orelse, facts, place)
        arms, ends = [], []
        for block, outcome in (node.body, True), (node.orelse, False):
            arm, end = self._block(block, self._assuming(test, outcome, facts), place)
            arms.append(arm)
            ends.append(end)
        for k, end in enumerate(ends):
            if end is not None and (
                path := self._path_to_jump(place.continuation, end, place.is_protected)
            ):
                more, ends[k] = self._block(path, end, place)
                arms[k] = arms[k] + more
        return [ast.If(test, *arms)], _common(ends)

    def _path_to_jump(
        self, continuation: Iterable[ast.stmt], facts: Facts, is_protected: bool
    ) -> Block | None:
        """Return the statements up to a jump, if the facts decide them and it pays to copy."""
        path: Block = []
        pending, room, has_skipped = iter(continuation), 0 if is_protected else _MOST_COPIED, False
        while statement := next(pending, None):
            if isinstance(statement, ast.If):
                if (outcome := _outcome(statement.test, facts)) is None:
                    return None
                taken = statement.body if outcome else statement.orelse
                other = statement.orelse if outcome else statement.body
                has_skipped |= not all(map(is_trivial, other))
                has_skipped |= any(isinstance(each, ast.Break) for each in taken)
                pending = chain(taken, pending)
            elif isinstance(statement, (ast.Assign, ast.AugAssign, ast.Expr, *JUMPS)):
                statement, facts = self._step(statement, facts)
                path.append(statement)
                room -= 0 if is_trivial(statement) else len(ast.dump(statement)) // 6
                if room < 0 or len(path) > 12:
                    return None
                if isinstance(statement, JUMPS):
                    return path if has_skipped or _returns_result(path) else None
            elif not isinstance(statement, Comment):
                return None
        return None

    def _jump(self, node: ast.stmt, facts: Facts, place: _Place) -> Block:
        if isinstance(node, ast.Break):
            path = self._path_to_jump(place.after_loop, facts, is_protected=True)
            if path and isinstance(path[-1], ast.Return):
                return path
            place.exits.breaks.append(facts)
        elif isinstance(node, ast.Continue):
            place.exits.continues.append(facts)
        return [node]

    def _loop(
        self, node: ast.For | ast.While, facts: Facts, place: _Place
    ) -> tuple[ast.stmt, Facts | None, bool]:
        """Thread a loop's jumps. Also tell whether the branch after it has become its `else`."""
        header = node.target if isinstance(node, ast.For) else node.test
        head: Facts | None = _without(facts, header)
        while head is not None:  # facts are only ever dropped, so this ends
            inside = _Place(
                _Continuation([ast.Continue()]), place.continuation, _Exits(), place.is_protected
            )
            body, end = self._block(node.body, facts := head, inside)
            head = _common([facts, end, *inside.exits.continues])
            head = None if head == facts else head
        breaks, orelse = inside.exits.breaks, node.orelse
        following = next(islice(place.continuation.block, place.continuation.start, None), None)
        is_endless = isinstance(node, ast.While) and _outcome(node.test, {}) is True
        has_absorbed = False
        if breaks and not (orelse or is_endless) and isinstance(following, ast.If):
            outcomes = [_outcome(following.test, each) for each in (facts, *breaks)]
            if outcomes[0] and set(outcomes[1:]) == {False} and not following.orelse:
                orelse, has_absorbed = following.body, True
        nothing = replace(place, continuation=_Continuation([]))
        orelse, end = ([], None) if is_endless else self._block(orelse, facts, nothing)
        if isinstance(node, ast.While):
            return ast.While(node.test, body, orelse), _common([end, *breaks]), has_absorbed
        return ast.For(node.target, node.iter, body, orelse), _common([end, *breaks]), has_absorbed

    def _try(self, node: ast.Try, facts: Facts, place: _Place) -> tuple[Block, Facts | None]:
        (clause,), inside = node.handlers, replace(place, is_protected=True)
        caught = _without(facts, ast.Module(node.body, []))
        body, end = self._block(node.body, facts, inside)
        handler, handled = self._block(clause.body, caught, inside)
        clause = ast.ExceptHandler(clause.type, clause.name, handler)
        return [ast.Try(body, [clause], [], [])], _common([end, handled])


def _returns_result(path: Block) -> bool:
    """Tell whether all that is left is to return what the user's `return` statements have given."""
    match path:
        case [*before, ast.Return(ast.Name("result"))]:
            return all(is_trivial(s) and "result" not in names_in(s, ast.Store) for s in before)
    return False
