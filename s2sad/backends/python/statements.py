"""Turns operations into statements, and nests temporaries into the expressions that use them.

Every call starts as an assignment. If its result has no name and one use, the assignment is
*pending*: that use may take its expression, as long as nothing that it must precede came between.
"""

from __future__ import annotations

import ast
import operator
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from s2sad.analysis import effects
from s2sad.analysis.aliases import Aliases
from s2sad.backends.python.constants import LocalNames
from s2sad.backends.python.order import delay_updates
from s2sad.backends.python.program import (
    LOAD,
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
from s2sad.backends.python.repetition import NEVER, cost_of_repeating, is_worth_repeating
from s2sad.backends.python.syntax import BINARY, IN_PLACE, WRITES, Syntax, evaluation_order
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
    Value,
    is_const,
    variables,
)
from s2sad.ir.subroutines import Summarised
from s2sad.ir.types import ANY, Array, Object, Scalar
from s2sad.passes.overwrites import is_same_operand
from s2sad.runtime import chain
from s2sad.support.properties import cached_property

# The most that one expression may take, in columns. In a dump that is two lines or so. Elsewhere
# it only bounds the depth of the syntax tree.
_WIDEST_SHOWN, _WIDEST = 150, 300
_NAME_WIDTH = 8  # of a temporary
_TYPE = operator.attrgetter("type")


def _is_ordered(op: Call, operands: list[Value], is_plain: effects.PlainCalls) -> bool:
    """Tell whether a call must keep its place among others that must. Untyped calls all do."""
    for value in *op.results, *operands:
        if type(value.type) is Object and value.type == ANY:
            return True
    return not op.results or (not is_plain[op.function] and effects.has_effects(op))


class Writer:
    """What all the blocks of one function share."""

    def __init__(self, function: Function, syntax: Syntax, local: LocalNames) -> None:
        self.syntax, self.usage, self.local = syntax, Usage(function), local
        self.file = function.position.file if function.position else None
        self.function, self.is_dump = function, syntax.is_dump
        self.is_plain = effects.PlainCalls()
        self.mentions: list[tuple[ast.Name, Value]] = []  # to be filled in with the names
        self.aliases: dict[Value, Value] = {}  # a loop's result is the variable of its state
        self.repeated: dict[Value, Expression] = {}  # written out at each use

    def variable(self, value: Value) -> Value:
        return self.aliases.get(value, value)

    @cached_property
    def memory(self) -> Aliases:
        return Aliases(self.function)

    def is_spared(self, value: Expression, written: Value) -> bool:
        """Tell whether a write to an array leaves alone all that an expression reads."""
        if any(isinstance(read.type, Object) for read in value.reads):
            return False
        arrays = {read for read in value.reads if isinstance(read.type, Array)}
        arrays |= {result for result, state in self.aliases.items() if state in arrays}
        return not any(self.memory.may_alias(written, array) for array in arrays)

    def scope(self, region: Region, depth: int) -> Scope:
        block = BlockWriter(self, depth).write(region)
        taken = block.take(list(variables(region.results)), 8)
        results = [block.operand(value, taken) for value in region.results]
        return Scope(region.params, block.finish(), results)


class BlockWriter:
    def __init__(self, writer: Writer, depth: int) -> None:
        self.writer, self.depth = writer, depth
        self.syntax, self.usage = writer.syntax, writer.usage
        self.room = max(_WIDEST_SHOWN - 4 * depth, 60) if writer.is_dump else _WIDEST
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
            self.syntax.position = op.position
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

    def take(self, values: list[Value], width: int = 0) -> dict[Value, Expression]:
        """Claim the expressions of pending variables, which are in order of evaluation."""
        wanted, excess = {}, width - self.room
        for value in values:
            if value in self.pending:
                wanted[value] = self.pending[value].value.width
            excess += wanted.get(value) or len(value.name) or _NAME_WIDTH
        if not wanted:
            return {}
        for value in sorted(wanted, key=wanted.__getitem__, reverse=True) if excess > 0 else ():
            if excess > 0 and wanted[value] > self.room // 4:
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
        writer = self.writer
        if type(value) is Value:
            if known := taken.get(value) or writer.repeated.get(value):
                return known
            value = writer.aliases.get(value, value)
            writer.mentions.append((node := ast.Name("", LOAD), value))
            return Expression(node, (value,), len(value.name) or _NAME_WIDTH)
        if isinstance(value, Const):
            is_literal = writer.is_dump and type(value.value) in (float, complex, str)
            width = len(repr(value.value)) if is_literal else 2
            return Expression(self.syntax.constant(value.value), (), width)
        if not isinstance(value, Pack):
            return Expression(ast.Constant(None), width=4)
        items = [self.operand(item, taken) for item in value.items]
        nodes = [item.node for item in items]
        if value.kind is slice:
            return _combine(self.syntax.slice(*nodes), items, -2)
        display = ast.Tuple if value.kind is tuple else ast.List
        return _combine(display(nodes, LOAD), items, 2 * len(items))

    def single(self, value: Value) -> Expression:
        return self.operand(value, self.take(list(variables([value]))))

    def _add(self, statement: Statement, op: Operation, *, effect: bool) -> None:
        statement.position = op.position
        self.block.append(statement)
        if effect:
            self.stack.clear()
            spared = self._spared_by(op) if self.writer.is_dump and self.hurried else []
            self._give_up([value for value in self.hurried if value not in spared])
            self.hurried = spared

    def _spared_by(self, op: Operation) -> list[Value]:
        """Return the pending parts of an adjoint that can wait until after a write to another."""
        if not (isinstance(op, Call) and op.derived and id(op.function) in WRITES):
            return []
        return [
            value
            for value in self.hurried
            if value in self.pending
            and self.usage.producers[value].derived
            and not self.pending[value].value.ordered
            and self.writer.is_spared(self.pending[value].value, op.args[0])
        ]

    def _give_up(self, values: list[Value]) -> None:
        """Leave these as assignments, if they are still pending."""
        while values:
            self.pending.pop(values.pop(), None)

    def _assign(self, op: Operation, value: Expression) -> None:
        result = op.results[0]
        uses = self.usage.counts[result]
        if value.shorter and uses == self.usage.tests[result] and result.type != ANY:
            value = replace(value, node=value.shorter)
        if self.writer.is_dump and not result.name and result not in self.usage.held:
            if is_worth_repeating(value):
                self.writer.repeated[result] = replace(value, volatile=False)
                return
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
        function, writer = op.function, self.writer
        if function is primitives.turn:
            self.syntax.backward = True
            self._add(Turn(), op, effect=True)
            return
        if id(function) in IN_PLACE and len(op.args) == 2 and not op.keywords:
            self._update(op)
            return
        width = _own_width(op) if writer.is_dump else 4
        read = [*variables(evaluation_order(op))]
        # The backward loop reads what is pushed under the same names.
        taken = {} if function is primitives.push else self.take(read, width)
        operands, parts, args = op.operands, [], []
        is_known = isinstance(operands[0], Const)
        for operand in operands[1:] if is_known else operands:
            parts.append(part := self.operand(operand, taken))
            args.append(part.test if function is operator.not_ else part.node)
        callee = None if is_known else args.pop(0)
        keywords = []
        if op.keywords:
            args, named = args[: len(op.args)], args[len(op.args) :]
            keywords = list(map(ast.keyword, op.keywords, named))
        used = op.unpacks or (op.results and self.usage.counts[op.results[0]])

        if not used and (statement := self._statement(op, args)):
            reads = tuple(value for part in parts for value in part.reads)
            effect = function is not primitives.push
            self._add(Do(statement, reads, effect), op, effect=effect)
            return
        node = self.syntax.expression(op, callee, args, keywords)
        value = _combine(locate(node, op.position, writer.file), parts, width)
        value.ordered = value.ordered or _is_ordered(op, read, writer.is_plain)
        if not value.volatile:
            has_array = Array in map(type, map(_TYPE, read))
            value.volatile = value.ordered or (has_array and function not in effects.MEASURES)
        if function is operator.truth and not isinstance(op.args[0].type, Array):
            value.shorter = locate(parts[0].test, op.position, writer.file)
        if writer.is_dump:
            value.cost += NEVER if value.ordered else cost_of_repeating(op)

        if not used:
            self._add(Do(ast.Expr(node), value.reads), op, effect=True)
        elif isinstance(op.function, Summarised) and op.function.written:
            self._add(Assign(op.results, value, op.unpacks), op, effect=True)
        elif op.unpacks:
            is_record = function is primitives.pop and len(op.results) == 1
            assignment = Assign(op.results, value, not is_record)
            if function is language.unpack and writer.is_dump and len(op.args) == 3:
                assignment.star = getattr(op.args[2], "value", None)
            self._add(assignment, op, effect=True)
        else:
            self._assign(op, value)

    def _statement(self, op: Call, args: list[ast.expr]) -> ast.stmt | None:
        """Return the statement for a call that gives nothing. `a[1:][...] = v` is `a[1:] = v`."""
        statement = self._augmented(op, args) or self.syntax.statement(op, args)
        match statement:
            case ast.AugAssign(ast.Subscript(ast.Subscript() as view)) if self._fills_view(op):
                statement.target = ast.Subscript(view.value, view.slice, ast.Store())
            case ast.Assign([ast.Subscript(ast.Subscript() as view)]) if self._fills_view(op):
                statement.targets = [ast.Subscript(view.value, view.slice, ast.Store())]
        return statement

    def _fills_view(self, op: Call) -> bool:
        maker = self.usage.call_of(op.args[0])
        return maker is not None and effects.is_view(maker) and is_const(op.args[1], ...)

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
        combine, new = self.usage.call_of(value), args[-1]
        if not (combine and isinstance(array.type, Array)):
            return None
        operand, old, change = combine.args[0], new.left, new.right
        if combine.function is chain:  # whose last factor is the seed
            operand = combine.args[1]
            old, change = (old, change) if isinstance(new.op, ast.Div) else (change, old)
        elif id(combine.function) not in BINARY or combine.function is operator.matmul:
            return None
        kind, read = value.type, self.usage.call_of(operand)
        if not isinstance(kind, Array | Scalar) or kind.dtype != array.type.dtype:
            return None
        if kind != operand.type:
            return None
        whole = operand is array and is_const(index, ...)
        fresh = read and read.function is operator.getitem and isinstance(old, ast.Subscript)
        if not (whole or (read and fresh and all(map(is_same_operand, read.args, (array, index))))):
            return None
        target = self.syntax.subscript(args[0], args[1], ast.Store())
        return ast.AugAssign(target, new.op, change)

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
            is_logical = any(isinstance(s, Const) and type(s.value) is bool for s in sources)
            if not kept and condition.width + width < (self.room if is_logical else self.room // 2):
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


def _own_width(op: Call) -> int:
    name = getattr(op.function, "__name__", "")
    if getattr(op.function, "__module__", "") == "_operator" or name == "chain":
        return 3
    return len(str(name)) + 3 + 2 * len(op.args) + sum(len(key) + 3 for key in op.keywords)


def _combine(node: ast.expr, parts: Sequence[Expression], width: int) -> Expression:
    whole = Expression(node, (), width)
    for part in parts:
        whole.reads += part.reads
        whole.width += part.width
        whole.cost += part.cost
        whole.ordered |= part.ordered
        whole.volatile |= part.volatile
    return whole


def _merged_tests(kind: ast.boolop, left: ast.expr, right: ast.expr) -> ast.expr:
    parts: list[ast.expr] = []
    for side in left, right:
        is_alike = isinstance(side, ast.BoolOp) and type(side.op) is type(kind)
        parts += side.values if is_alike and isinstance(side, ast.BoolOp) else [side]
    return ast.BoolOp(kind, parts)


def _conditional(op: If, condition: Expression, then: Expression, other: Expression) -> Expression:
    """Write a branch as `a if c else b`, or with `and` or `or` if one side is a truth value."""
    value = _combine(ast.IfExp(condition.test, then.node, other.node), [condition, then, other], 10)
    value.cost = NEVER
    for region, rest, taken_if in (op.otherwise, then, False), (op.then, other, True):
        for fixed, kind in (False, ast.And()), (True, ast.Or()):
            if is_const(region.results[0], fixed):
                first = condition if fixed is taken_if else Expression(negated(condition.test))
                value.shorter = _merged_tests(kind, first.test, rest.test)
                return value
    return value
