"""Turns operations into statements, and nests temporaries into the expressions that use them.

Every call starts as an assignment. If its result has no name and one use, the assignment is
*pending*: that use may take its expression, as long as nothing that it must precede came between.
"""

from __future__ import annotations

import ast
import operator
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from s2sad.analysis import effects
from s2sad.backends.python.constants import LocalNames
from s2sad.backends.python.order import delay_updates
from s2sad.backends.python.program import (
    Assign,
    Attempt,
    Block,
    Branch,
    Do,
    Expression,
    Move,
    Repeat,
    Scope,
    Statement,
    Turn,
    Update,
    call,
    locate,
    negated,
)
from s2sad.backends.python.syntax import BINARY, IN_PLACE, Syntax, evaluation_order
from s2sad.backends.python.usage import Usage, first_pop
from s2sad.ir import language, primitives
from s2sad.ir.nodes import (
    Call,
    Const,
    Function,
    If,
    Loop,
    Operation,
    Pack,
    Region,
    Try,
    Undefined,
    Value,
    is_const,
    variables,
)
from s2sad.ir.types import ANY, Array, Object, Scalar

_COLUMNS = 84  # what a line leaves for an expression, less its indentation
_NAME_WIDTH = 3  # of a temporary


def _is_ordered(op: Call) -> bool:
    """Tell whether a call must keep its place among others that must. Untyped calls all do."""
    for value in *op.results, *variables(op.operands):
        if type(value.type) is Object and value.type == ANY:
            return True
    return not op.results or effects.has_effects(op)


def _same(a: Value, b: Value) -> bool:
    if isinstance(a, Pack) and isinstance(b, Pack):
        alike = a.kind is b.kind and len(a.items) == len(b.items)
        return alike and all(map(_same, a.items, b.items))
    if isinstance(a, Const) and isinstance(b, Const):
        return a.value is b.value or (type(a.value) in (int, slice, tuple) and repr(a) == repr(b))
    return a is b


class Writer:
    """What all the blocks of one function share."""

    def __init__(self, function: Function, syntax: Syntax, local: LocalNames) -> None:
        self.syntax, self.usage, self.local = syntax, Usage(function), local
        self.file = function.position.file if function.position else None
        self.parameters = set(function.body.params)
        self.mentions: list[tuple[ast.Name, Value]] = []  # to be filled in with the names
        self.aliases: dict[Value, Value] = {}  # a loop's result is the variable of its state
        self.repeated: dict[Value, Expression] = {}  # written out at each use

    def variable(self, value: Value) -> Value:
        return self.aliases.get(value, value)

    def mention(self, value: Value, context: ast.expr_context) -> ast.Name:
        self.mentions.append((node := ast.Name("", context), value))
        return node

    def scope(self, region: Region, depth: int) -> Scope:
        block = BlockWriter(self, depth).write(region)
        taken = block.take(region.results, 8)
        results = [block.operand(value, taken) for value in region.results]
        return Scope(region.params, block.finish(), results)


class BlockWriter:
    def __init__(self, writer: Writer, depth: int) -> None:
        self.writer, self.depth = writer, depth
        self.syntax, self.usage = writer.syntax, writer.usage
        self.block: Block = []
        self.pending: dict[Value, Assign] = {}
        self.hurried: list[Value] = []  # of those, the ones that cannot wait past an effect
        self.readers: dict[str, list[Value]] = defaultdict(list)  # and those that read each name
        self.stack: list[Value] = []  # the pending values that are ordered
        self.absorbed: set[Statement] = set()

    def write(self, region: Region) -> BlockWriter:
        for op in region.operations:
            if op in self.usage.implied:
                continue
            match op:
                case Call():
                    self._call(op)
                case If():
                    self._if(op)
                case Loop():
                    self._loop(op)
                case Try():
                    self._try(op)
        return self

    def finish(self) -> Block:
        return delay_updates(self._remaining(), same_line=self.syntax.backward)

    def _remaining(self) -> Block:
        return [statement for statement in self.block if statement not in self.absorbed]

    def inner(self, region: Region) -> BlockWriter:
        return BlockWriter(self.writer, self.depth + 1).write(region)

    def take(self, operands: Iterable[Value], width: int = 0) -> dict[Value, Expression]:
        """Claim the expressions of pending operands, which are in order of evaluation."""
        values, wanted = list(variables(operands)), {}
        excess = width - max(_COLUMNS - 4 * self.depth, 40)
        for value in values:
            if value in self.pending:
                wanted[value] = self.pending[value].value.width
            else:
                excess += len(value.name) or _NAME_WIDTH
        if not wanted:
            return {}
        excess += sum(wanted.values())
        for value in sorted(wanted, key=wanted.__getitem__, reverse=True) if excess > 0 else ():
            if excess > 0:
                excess -= wanted.pop(value)
        taken = {}
        for value in reversed(values):
            statement = self.pending.pop(value, None)
            if statement is None or value not in wanted:
                continue
            if statement.value.ordered:
                if self.stack[-1] is not value:
                    continue
                self.stack.pop()
            self.absorbed.add(statement)
            taken[value] = statement.value
        return taken

    def operand(self, value: Value, taken: dict[Value, Expression]) -> Expression:
        if value in taken:
            return taken[value]
        if isinstance(value, Const):
            width = len(repr(value.value)) if isinstance(value.type, Scalar) else 0
            if type(value.value) is str:
                width = len(value.value) + 2
            return Expression(self.syntax.constant(value.value), width=width)
        if isinstance(value, Undefined):
            return Expression(ast.Constant(None), width=4)
        if isinstance(value, Pack):
            items = [self.operand(item, taken) for item in value.items]
            nodes = [item.node for item in items]
            if value.kind is slice:
                return _combine(self.syntax.slice(*nodes), items, 1)
            display = ast.Tuple if value.kind is tuple else ast.List
            return _combine(display(nodes, ast.Load()), items, 2 * len(items))
        if value in self.writer.repeated:
            return self.writer.repeated[value]
        value = self.writer.variable(value)
        node = self.writer.mention(value, ast.Load())
        return Expression(node, (value,), len(value.name) or _NAME_WIDTH)

    def single(self, value: Value) -> Expression:
        return self.operand(value, self.take([value]))

    def _add(self, statement: Statement, op: Operation, *, effect: bool) -> None:
        statement.position = op.position
        self.block.append(statement)
        if effect:
            self.stack.clear()
            self._give_up(self.hurried)

    def _give_up(self, values: list[Value]) -> None:
        """Leave these as assignments, if they are still pending."""
        while values:
            self.pending.pop(values.pop(), None)

    def _assign(self, op: Operation, value: Expression) -> None:
        result = op.results[0]
        uses = self.usage.counts[result]
        if uses == self.usage.tests.get(result, 0) and result.type != ANY:
            value = replace(value, node=value.test)
        statement = Assign([result], value, can_wait=op.derived and not value.volatile)
        if uses == 1 and not result.name:
            self._add(statement, op, effect=False)
            self.pending[result] = statement
            if not statement.can_wait:
                self.hurried.append(result)
            for read in value.reads:
                if read.name:
                    self.readers[read.name].append(result)
            if value.ordered:
                self.stack.append(result)
            return
        self._add(statement, op, effect=value.ordered)
        if result.name:  # to wait past this would keep the old value of that name alive
            self._give_up(self.readers[result.name])

    def _call(self, op: Call) -> None:
        if op.function is primitives.turn:
            self.syntax.backward = True
            self._add(Turn(), op, effect=True)
            return
        if id(op.function) in IN_PLACE and len(op.args) == 2 and not op.keywords:
            self._update(op)
            return
        width = self._own_width(op)
        operands = evaluation_order(op)
        if op.function is primitives.push:  # the backward loop reads them under these names
            operands = []
        taken = self.take(operands, width)
        parts = [
            self.operand(value, taken) for value in op.operands[isinstance(op.callee, Const) :]
        ]
        nodes = [part.test if op.function is operator.not_ else part.node for part in parts]
        callee = None if isinstance(op.callee, Const) else nodes.pop(0)
        args, named = nodes[: len(op.args)], nodes[len(op.args) :]
        used = op.unpacks or any(map(self.usage.counts.get, op.results))

        statement = None if used else self._augmented(op, args) or self.syntax.statement(op, args)
        if statement is not None:
            reads = tuple(value for part in parts for value in part.reads)
            effect = op.function is not primitives.push
            self._add(Do(statement, reads, effect), op, effect=effect)
            return
        keywords = list(map(ast.keyword, op.keywords, named))
        node = self.syntax.expression(op, callee, args, keywords)
        value = _combine(locate(node, op.position, self.writer.file), parts, width)
        value.ordered |= _is_ordered(op)
        value.volatile |= value.ordered or any(effects.arrays_read(op))
        if op.function is operator.truth and not isinstance(op.args[0].type, Array):
            value.shorter = locate(parts[0].test, op.position, self.writer.file)

        if not used:
            self._add(Do(ast.Expr(node), value.reads), op, effect=True)
        elif op.unpacks:
            is_record = op.function is primitives.pop and len(op.results) == 1
            self._add(Assign(op.results, value, not is_record), op, effect=True)
        elif (op.function is range or op.function is np.shape) and self._can_repeat(
            op.results[0], value
        ):
            self.writer.repeated[op.results[0]] = value
        else:
            self._assign(op, value)

    def _own_width(self, op: Call) -> int:
        name = getattr(op.function, "__name__", "")
        if getattr(op.function, "__module__", "") == "_operator" or name == "chain":
            return 3
        return len(str(name)) + 3 + 2 * len(op.args) + sum(len(key) + 3 for key in op.keywords)

    def _can_repeat(self, result: Value, value: Expression) -> bool:
        """Tell whether a range or a shape may be written out at each use, whenever that runs."""
        uses = self.usage.counts[result]
        if result.name or value.volatile or not 1 < uses == self.usage.light[result]:
            return False
        return all(isinstance(v.type, Scalar) or v in self.writer.parameters for v in value.reads)

    def _update(self, op: Call) -> None:
        result = op.results[0] if op.results else Value()
        value = self.single(op.args[1])
        self._add(self._move([result], op.args[:1]), op, effect=False)
        self._add(Update(result, IN_PLACE[id(op.function)](), value), op, effect=True)

    def _augmented(self, op: Call, args: list[ast.expr]) -> ast.stmt | None:
        """Write `a[i] = a[i] + v` as `a[i] += v`, where NumPy does the same for both."""
        if op.function is not operator.setitem or not isinstance(args[-1], ast.BinOp):
            return None
        array, index, value = op.args
        combine, old = self.usage.call_of(value), args[-1].left
        if not (combine and id(combine.function) in BINARY and isinstance(array.type, Array)):
            return None
        kind, read = value.type, self.usage.call_of(combine.args[0])
        if not isinstance(kind, Array | Scalar) or kind.dtype != array.type.dtype:
            return None
        if kind != combine.args[0].type or combine.function is operator.matmul:
            return None
        whole = combine.args[0] is array and is_const(index, ...)
        fresh = read and read.function is operator.getitem and isinstance(old, ast.Subscript)
        if not (whole or (read and fresh and all(map(_same, read.args, (array, index))))):
            return None
        target = self.syntax.subscript(args[0], args[1], ast.Store())
        return ast.AugAssign(target, args[-1].op, args[-1].right)

    def _move(self, targets: Sequence[Value], sources: Sequence[Value]) -> Move:
        return Move(dict(zip(targets, map(self.writer.variable, sources))))

    def _leave(self, op: Operation, region: Region) -> Block:
        """Finish the block of a region whose results become those of `op`."""
        last = region.operations[-1] if region.operations else None
        if not (isinstance(last, Call) and last.function is language.throw):
            self.block.append(self._move(op.results, region.results))
        return self.finish()

    def _if(self, op: If) -> None:
        condition = self.single(op.condition)
        branches = [self.inner(region) for region in op.regions]
        sources = [source for region in op.regions for source in region.results]
        if len(op.results) == 1 and all(map(BlockWriter._is_expression, branches, sources)):
            kept = op.results[0].name and any(s.name == op.results[0].name for s in sources)
            width = sum(b.pending[s].value.width for b, s in zip(branches, sources) if b.pending)
            if not kept and condition.width + width < _COLUMNS - 4 * self.depth - 16:
                values = [b.operand(s, b._take_all()) for b, s in zip(branches, sources)]
                self._assign(op, _conditional(op, condition, *values))
                return
        then, otherwise = (b._leave(op, region) for b, region in zip(branches, op.regions))
        self._add(Branch(condition, then, otherwise), op, effect=True)

    def _is_expression(self, result: Value) -> bool:
        return self._remaining() == ([self.pending[result]] if result in self.pending else [])

    def _take_all(self) -> dict[Value, Expression]:
        return {value: statement.value for value, statement in self.pending.items()}

    def _loop(self, op: Loop) -> None:
        first = None if is_const(op.condition, True) else self.single(op.condition)
        if first:
            self.stack.clear()  # the iterable is evaluated even if the loop does not start
        iterable, targets = self._iteration(op)
        enter = self._move(op.state, op.initial)
        body = self.inner(op.body)
        advance, again = self._move(op.state, op.next_state), None
        condition = op.body.results[0]
        if not is_const(condition, True):
            waiting = body.pending.get(condition)
            if waiting and not set(waiting.value.reads).isdisjoint(op.state):
                del body.pending[condition]  # it reads the state from before it advances
            elif condition in op.state:
                advance.sources[copy := Value(condition.type)] = condition
                condition = copy
            again = body.single(condition)
        self.writer.aliases.update(zip(op.results, op.state))
        loop = Repeat(enter, first, iterable, targets, body.finish(), advance, again)
        self._add(loop, op, effect=True)

    def _iteration(self, op: Loop) -> tuple[Expression | None, list[list[Value]]]:
        def backwards(value: Expression) -> Expression:
            return _combine(call(self.syntax.constant(reversed), value.node), [value], 10)

        sources, targets = [], []
        tape, pop = self.usage.replayed.get(op), first_pop(op.body)
        if op.iterable and (tape is None or self.usage.counts[op.item]):
            items = self.single(op.iterable)
            sources.append(backwards(items) if op.reverse else items)
            targets.append([op.item])
        if tape and pop:
            sources.append(backwards(self.operand(tape, {})))
            targets.append(pop.results or [Value()])
        if len(sources) < 2:
            return next(iter(sources), None), targets
        zipped = call(self.syntax.constant(zip), *(source.node for source in sources))
        return _combine(zipped, sources, 7), targets

    def _try(self, op: Try) -> None:
        body, handler = (self.inner(region)._leave(op, region) for region in op.regions)
        self._add(
            Attempt(body, self.single(Const(BaseException)), op.handler.params[0], handler),
            op,
            effect=True,
        )


def _combine(node: ast.expr, parts: Sequence[Expression], width: int) -> Expression:
    whole = Expression(node, (), width)
    for part in parts:
        whole.reads += part.reads
        whole.width += part.width
        whole.ordered |= part.ordered
        whole.volatile |= part.volatile
    return whole


def _joined(kind: ast.boolop, left: ast.expr, right: ast.expr) -> ast.expr:
    parts: list[ast.expr] = []
    for side in left, right:
        is_alike = isinstance(side, ast.BoolOp) and type(side.op) is type(kind)
        parts += side.values if is_alike and isinstance(side, ast.BoolOp) else [side]
    return ast.BoolOp(kind, parts)


def _conditional(op: If, condition: Expression, then: Expression, other: Expression) -> Expression:
    """Write a branch as `a if c else b`, or with `and` or `or` if one side is a truth value."""
    value = _combine(ast.IfExp(condition.test, then.node, other.node), [condition, then, other], 10)
    for region, rest, taken_if in (op.otherwise, then, False), (op.then, other, True):
        for fixed, kind in (False, ast.And()), (True, ast.Or()):
            if is_const(region.results[0], fixed):
                first = condition if fixed is taken_if else Expression(negated(condition.test))
                value.shorter = _joined(kind, first.test, rest.test)
                return value
    return value
