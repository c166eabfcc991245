"""A program between IR and syntax: Python's statements, over variables that have no names yet."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeVar

from s2sad.ir.nodes import Value
from s2sad.support.errors import Position

Node = TypeVar("Node", bound=ast.AST)
LOAD = ast.Load()
_LINELESS = {int, str, type(None), ast.Load, ast.Store}


class Comment(ast.stmt):
    """A line of a dump that is not code. With no text it is blank."""

    def __init__(self, text: str = "") -> None:
        super().__init__()
        self.text = text


@dataclass(eq=False)
class Spelt:
    """A constant that says itself how it is written, as a variable of an enclosing scope does."""

    write: Callable[[], ast.expr]


@dataclass(eq=False)
class Form:
    """A callee that says itself how a call of it is written, given the arguments."""

    write: Callable[[list[ast.expr]], ast.expr | ast.stmt]
    is_statement: bool = False


def load(name: str) -> ast.Name:
    return ast.Name(name, LOAD)


def store(name: str) -> ast.Name:
    return ast.Name(name, ast.Store())


def call(callee: ast.expr, *args: ast.expr) -> ast.expr:
    return ast.Call(callee, list(args), [])


def method(owner: ast.expr, name: str, *args: ast.expr) -> ast.expr:
    return call(ast.Attribute(owner, name, ast.Load()), *args)


def joined(kind: ast.boolop, parts: list[ast.expr]) -> ast.expr:
    """Join tests with `and` or `or`. A single one stays as it is."""
    return ast.BoolOp(kind, parts) if len(parts) > 1 else parts[0]


def is_negation(test: ast.expr) -> bool:
    return isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not)


def names_in(node: ast.AST, context: type[ast.expr_context]) -> set[str]:
    """Return the variables that some syntax loads, or those that it stores."""
    return {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, context)}


def negated(test: ast.expr) -> ast.expr:
    """Return a test with the opposite truth. `not a < b` stays, since either may be NaN."""
    match test:
        case ast.UnaryOp(op=ast.Not()):
            return test.operand
        case ast.Compare(ops=[ast.In()]):
            return ast.Compare(test.left, [ast.NotIn()], test.comparators)
    return ast.UnaryOp(ast.Not(), test)


def locate(node: Node, position: Position | None, file: str | None) -> Node:
    """Give a node the innermost line that is in `file`, and no columns."""
    while position is not None and position.file != file:
        position = position.caller
    if position is not None:
        node.__dict__.update(_at_line(position.line))
    return node


@lru_cache(maxsize=64)
def _at_line(line: int) -> dict[str, int]:
    return {"lineno": line, "end_lineno": line, "col_offset": -1, "end_col_offset": -1}


def located_throughout(tree: Node) -> Node:
    """Give each node that has no line that of the node around it, and no columns."""
    pending: list[tuple[Iterable[Any], dict[str, int]]] = [([tree], _at_line(1))]
    while pending:
        parts, outer = pending.pop()
        for part in parts:
            if (kind := type(part)) is ast.Name or kind is ast.Constant:
                if "lineno" not in (fields := part.__dict__):
                    fields |= outer
            elif kind is list:
                pending.append((part, outer))
            elif kind not in _LINELESS and isinstance(part, ast.AST):
                fields = part.__dict__
                inner = (part.left, part.right) if type(part) is ast.BinOp else [*fields.values()]
                pending.append((inner, _at_line(fields["lineno"]) if "lineno" in fields else outer))
                if "lineno" not in fields:
                    fields |= outer
    return tree


@dataclass(slots=True)
class Expression:
    node: ast.expr
    reads: tuple[Value, ...] = ()
    width: int = 0  # roughly, in columns
    ordered: bool = False  # it may have an effect, or depend on one
    volatile: bool = False  # it reads the elements of an array
    cost: int = 0  # of writing it out once more; see `repetition`
    shorter: ast.expr | None = None  # has the same truth, where only that matters

    @property
    def test(self) -> ast.expr:
        return self.shorter or self.node


@dataclass(eq=False, slots=True, kw_only=True)
class Statement:
    position: Position | None = None


Block = list[Statement]


@dataclass(eq=False, slots=True)
class Assign(Statement):
    targets: list[Value]
    value: Expression
    unpacks: bool = False
    star: int | None = None  # the place of the target that takes the rest
    can_wait: bool = False  # till after an effect, since it neither raises nor reads an array


@dataclass(eq=False, slots=True)
class Update(Statement):
    """An augmented assignment: it reads its target, and may rebind it."""

    target: Value
    operator: ast.operator
    value: Expression


@dataclass(eq=False, slots=True)
class Do(Statement):
    """A statement that is complete, and binds no variable."""

    node: ast.stmt
    reads: tuple[Value, ...] = ()
    has_effect: bool = True  # a push has none that other statements could notice


@dataclass(eq=False, slots=True)
class Move(Statement):
    """Assignments that happen at once. Most vanish, when both sides get the same name."""

    sources: dict[Value, Value]


@dataclass(eq=False, slots=True)
class Branch(Statement):
    condition: Expression
    then: Block
    otherwise: Block


@dataclass(eq=False, slots=True)
class Repeat(Statement):
    """A loop. `first` is tested after `enter`, and `again` after the body and `advance`."""

    enter: Move
    first: Expression | None
    iterable: Expression | None
    targets: list[list[Value]]  # one group for each iterable that is zipped
    body: Block
    advance: Move
    again: Expression | None


@dataclass(eq=False, slots=True)
class Attempt(Statement):
    body: Block
    catches: Expression
    error: Value
    handler: Block


@dataclass(eq=False, slots=True)
class Turn(Statement):
    """The start of the backward sweep."""


@dataclass(eq=False)
class Scope:
    """The statements of one `def`."""

    params: list[Value]
    block: Block
    results: list[Expression]
    pinned: dict[Value, str] = field(default_factory=dict)  # parameters whose names are given
    also_reads: list[Value] = field(default_factory=list)  # at its end, as a pullback does


def statements(block: Block) -> Iterator[Statement]:
    """Yield every statement, each before those that it encloses."""
    pending = block[::-1]
    while pending:
        yield (statement := pending.pop())
        match statement:
            case Branch():
                pending += [*statement.then, *statement.otherwise][::-1]
            case Repeat():
                pending += [statement.enter, *statement.body, statement.advance][::-1]
            case Attempt():
                pending += [*statement.body, *statement.handler][::-1]
