"""Turns flags back into `break`, `continue` and `return`, in the syntax tree of a dump.

The IR has no jumps: a branch sets a flag, and a later one tests it. Where the flags that are
known at the end of a branch decide the way to a jump, that way is copied into the branch. This is
jump threading. The later tests then have only one outcome, and go.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice

from s2sad.backends.python.program import Comment, negated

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
class _Sequel:
    """What runs next: a block from `start` on, and then `outer`."""

    block: Block
    start: int = 0
    outer: _Sequel | None = None

    def __iter__(self) -> Iterator[ast.stmt]:
        sequel: _Sequel | None = self
        while sequel is not None:
            yield from map(sequel.block.__getitem__, range(sequel.start, len(sequel.block)))
            sequel = sequel.outer


@dataclass(frozen=True)
class _Place:
    sequel: _Sequel
    after_loop: _Sequel
    exits: _Exits
    is_protected: bool = False  # by a `try`, into which nothing that may raise can be copied


def _common(paths: Iterable[Facts | None]) -> Facts | None:
    """Return what holds on all paths. None stands for a path that is never taken."""
    taken = [facts.items() for facts in paths if facts is not None]
    return dict(set(taken[0]).intersection(*taken[1:])) if taken else None


def _names(node: ast.AST, context: type[ast.expr_context]) -> set[str]:
    return {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, context)}


def _without(facts: Facts, node: ast.AST) -> Facts:
    """Forget what the assignments in a node may change."""
    changed = _names(node, ast.Store) if facts else set()
    return {
        key: outcome
        for key, outcome in facts.items()
        if changed.isdisjoint([key] if isinstance(key, str) else _names(key, ast.Load))
    }


def _simplified(test: ast.expr, facts: Facts) -> ast.expr:
    """Return a test with the same truth, which is a constant if that is known."""
    match test:
        case ast.Name() if test.id in facts:
            return ast.Constant(facts[test.id])
        case ast.Compare() if test in facts:
            return ast.Constant(facts[test])
        case ast.UnaryOp(ast.Not()) if (
            inner := _simplified(test.operand, facts)
        ) is not test.operand:
            return (
                ast.Constant(not inner.value) if isinstance(inner, ast.Constant) else negated(inner)
            )
        case ast.BoolOp() if (first := _outcome(test.values[0], facts)) is not None:
            if first is isinstance(test.op, ast.Or):
                return ast.Constant(first)
            rest = test.values[1:]
            return _simplified(ast.BoolOp(test.op, rest) if rest[1:] else rest[0], facts)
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
    """`flags` are the variables that only ever hold a bool, and that only this function assigns."""

    def __init__(self, flags: set[str]) -> None:
        self._flags = flags

    def run(self, body: Block) -> Block:
        nothing = _Sequel([])
        return self._block(body, {}, _Place(nothing, nothing, _Exits()))[0]

    def _block(self, block: Block, known: Facts, place: _Place) -> tuple[Block, Facts | None]:
        """Return new statements, and what is known after them unless they end in a jump."""
        made: Block = []
        facts: Facts | None = known
        index = 0
        while facts is not None and index < len(block):
            statement, index = block[index], index + 1
            here = replace(place, sequel=_Sequel(block, index, place.sequel))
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
        if isinstance(next(iter(place.sequel), None), ast.If):
            return None
        for outcome in False, True:
            after = _without(facts, statement) | dict.fromkeys(names, outcome)
            way = self._way(place.sequel, after, place.is_protected)
            if way and _names(ast.Module(way, []), ast.Load).isdisjoint(names):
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
            if end is not None and (way := self._way(place.sequel, end, place.is_protected)):
                more, ends[k] = self._block(way, end, place)
                arms[k] = arms[k] + more
        return [ast.If(test, *arms)], _common(ends)

    def _way(self, sequel: Iterable[ast.stmt], facts: Facts, is_protected: bool) -> Block | None:
        """Return the statements up to a jump, if the facts decide them and it pays to copy."""
        way: Block = []
        pending, room, has_skipped = iter(sequel), 0 if is_protected else _MOST_COPIED, False
        while statement := next(pending, None):
            if isinstance(statement, ast.If):
                if (outcome := _outcome(statement.test, facts)) is None:
                    return None
                taken, other = (statement.body, statement.orelse)[:: 1 if outcome else -1]
                has_skipped |= not all(map(is_trivial, other))
                has_skipped |= any(isinstance(each, ast.Break) for each in taken)
                pending = chain(taken, pending)
            elif isinstance(statement, (ast.Assign, ast.AugAssign, ast.Expr, *JUMPS)):
                statement, facts = self._step(statement, facts)
                way.append(statement)
                room -= 0 if is_trivial(statement) else len(ast.dump(statement)) // 6
                if room < 0 or len(way) > 12:
                    return None
                if isinstance(statement, JUMPS):
                    return way if has_skipped or _returns_result(way) else None
            elif not isinstance(statement, Comment):
                return None
        return None

    def _jump(self, node: ast.stmt, facts: Facts, place: _Place) -> Block:
        if isinstance(node, ast.Break):
            way = self._way(place.after_loop, facts, is_protected=True)
            if way and isinstance(way[-1], ast.Return):
                return way
            place.exits.breaks.append(facts)
        elif isinstance(node, ast.Continue):
            place.exits.continues.append(facts)
        return [node]

    def _loop(
        self, node: ast.For | ast.While, facts: Facts, place: _Place
    ) -> tuple[ast.stmt, Facts | None, bool]:
        """Also tell whether the branch that follows the loop has become its `else`."""
        header = node.target if isinstance(node, ast.For) else node.test
        head: Facts | None = _without(facts, header)
        while head is not None:  # facts are only ever dropped, so this ends
            inside = _Place(_Sequel([ast.Continue()]), place.sequel, _Exits(), place.is_protected)
            body, end = self._block(node.body, facts := head, inside)
            head = _common([facts, end, *inside.exits.continues])
            head = None if head == facts else head
        breaks, orelse = inside.exits.breaks, node.orelse
        following = next(islice(place.sequel.block, place.sequel.start, None), None)
        is_endless = isinstance(node, ast.While) and _outcome(node.test, {}) is True
        has_absorbed = False
        if breaks and not (orelse or is_endless) and isinstance(following, ast.If):
            outcomes = [_outcome(following.test, each) for each in (facts, *breaks)]
            if outcomes[0] and set(outcomes[1:]) == {False} and not following.orelse:
                orelse, has_absorbed = following.body, True
        nothing = replace(place, sequel=_Sequel([]))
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


def _returns_result(way: Block) -> bool:
    """Tell whether all that is left is to return what the user's `return` statements have given."""
    match way:
        case [*before, ast.Return(ast.Name("result"))]:
            return all(is_trivial(s) and "result" not in _names(s, ast.Store) for s in before)
    return False
