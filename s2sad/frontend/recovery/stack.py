"""Runs straight-line bytecode on a stack of syntax, which gives expressions and statements."""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable
from functools import partial
from itertools import count
from types import CodeType
from typing import Any

from s2sad.frontend.recovery import syntax
from s2sad.frontend.recovery.comparing import stands_alone
from s2sad.frontend.recovery.flow import FlowStep, Unrecoverable, onward
from s2sad.frontend.recovery.syntax import LOAD, Element, Node, items_of, name
from s2sad.ir import operators

_BINARY = {each.symbol: each.syntax for each in operators.BINARY.values()}
_COMPARISONS = {
    **{each.symbol: each.syntax for each in operators.COMPARISONS.values()},
    **{"IS_OP": ast.Is, "CONTAINS_OP": ast.In},
}
_UNARY = {
    **{"UNARY_NEGATIVE": ast.USub, "UNARY_INVERT": ast.Invert},
    **{"UNARY_POSITIVE": ast.UAdd, "INTRINSIC_UNARY_POSITIVE": ast.UAdd},
}
_DEFINITIONS = ast.FunctionDef, ast.ClassDef
_VARIABLES = "FAST", "DEREF", "GLOBAL"
_CONVERSIONS = -1, ord("s"), ord("r"), ord("a")
_DEFAULTS, _KEYWORD_DEFAULTS, _ANNOTATIONS, _CLOSURE, _ANNOTATE = 1, 2, 4, 8, 16
_MOST_ON_THE_STACK = 30  # a call with more arguments is compiled as if it had a `*`
_NULL = ast.Constant("null")
_ages = count()


class Hole:
    """A value that the source does not name, such as the item of a loop. Its target fills it."""

    def __init__(self, fill: Callable[[Node], object] = lambda target: None) -> None:
        self.fill = fill


class _Chain(ast.Compare):
    """The comparisons so far of a chain."""


class Machine:
    """A stack of syntax, and the statements that it has given so far."""

    def __init__(self, read: Callable[[CodeType], list[Node]], stack: list[Node]) -> None:
        self.read = read  # gives the statements of a nested function
        self.stack = stack
        self.statements: list[Node] = []
        self.line = 0  # the first of the statement under way
        self._assigned: list[tuple[Node, Node]] = []  # the pairs so far of `a, b = x, y`

    @property
    def has_values(self) -> bool:
        return not all(isinstance(item, Hole) for item in self.stack)

    def push(self, node: Node) -> None:
        node.age = next(_ages)
        self.stack.append(node)

    def pop(self) -> Node:
        return self.take(1)[0]

    def take(self, count: int) -> list[Node]:
        if count > len(self.stack):
            raise Unrecoverable("an expression in it has an unknown form")
        return [self.stack.pop() for _ in range(count)][::-1]

    def note_line(self, step: FlowStep) -> None:
        if line := step.place.lineno:
            self.line = min(line, self.line) if self.has_values and self.line else line

    def emit(self, statement: Node) -> Node:
        statement.lineno = self.line
        self.statements.append(statement)
        return statement

    def run(self, step: FlowStep) -> None:
        self.note_line(step)
        if (node := self._expression(step.op, step.arg)) is not None:
            self.push(node)
        elif not (self._move(step) or self._extend(step.op) or self._statement(step.op, step.arg)):
            used = "`match`" if step.op.startswith("MATCH_") else f"the instruction {step.op}"
            raise Unrecoverable(f"it uses {used}")

    def _expression(self, op: str, arg: Any) -> Node | None:
        """Pop the operands of an operation that gives a value, and return that value."""
        match arg if op == "CALL_INTRINSIC_1" else op:
            case "LOAD_CONST":
                return ast.Constant(arg)
            case "LOAD_FAST" | "LOAD_DEREF" | "LOAD_GLOBAL":
                return name(arg)
            case "LOAD_BUILD_CLASS":
                return name("__build_class__")
            case "LOAD_BUILTIN":
                return ast.Assert(ast.Constant(False)) if arg is AssertionError else name("builtin")
            case "LOAD_ATTR":
                return ast.Attribute(self.pop(), arg, LOAD)
            case "LOAD_SUPER_ATTR":
                callee, *args = self.take(3)
                return ast.Attribute(ast.Call(callee, args if arg[1] else [], []), arg[0], LOAD)
            case "BINARY_OP" if arg == "[]":
                return self._target("SUBSCR", None)
            case "BINARY_SLICE":
                return self._target("SLICE", None)
            case "BINARY_OP":
                left, right = self.take(2)
                kind: Any = ast.AugAssign if arg.endswith("=") else ast.BinOp
                return kind(left, _BINARY[arg.removesuffix("=")](), right)
            case "UNARY_NOT":
                return syntax.inverted(self.pop())
            case unary if unary in _UNARY:
                return ast.UnaryOp(_UNARY[unary](), self.pop())
            case "COMPARE_OP" | "IS_OP" | "CONTAINS_OP":
                return self._compare(ast.Compare, op, arg, False)
            case "CHAIN":
                return self._compare(_Chain, *arg)
            case "BUILD_TUPLE":
                return ast.Tuple(self.take(arg), LOAD)
            case "LIST_TO_TUPLE" | "INTRINSIC_LIST_TO_TUPLE":
                return ast.Tuple(self.pop().elts, LOAD)
            case "BUILD_LIST":
                return ast.List(self.take(arg), LOAD)
            case "BUILD_SET":
                return ast.Set(self.take(arg))
            case "BUILD_MAP":
                parts = self.take(2 * arg)
                return ast.Dict(parts[::2], parts[1::2])
            case "BUILD_CONST_KEY_MAP":
                return ast.Dict(items_of(self.pop()), self.take(arg))
            case "BUILD_SLICE":
                return self._slice(arg)
            case "BUILD_STRING":
                return ast.JoinedStr([x for part in self.take(arg) for x in _text_parts(part)])
            case "CONVERT_VALUE":
                return ast.FormattedValue(self.pop(), _CONVERSIONS[arg])
            case "FORMAT_VALUE":
                return self._format(_CONVERSIONS[arg & 3], bool(arg & 4))
            case "FORMAT_SIMPLE" | "FORMAT_WITH_SPEC":
                return self._format(-1, op == "FORMAT_WITH_SPEC")
            case "CALL":
                return self._call(self.take(arg), [])
            case "CALL_KW":
                names = self.pop().value
                keywords = list(map(ast.keyword, names, self.take(len(names))))
                return self._call(self.take(arg - len(names)), keywords)
            case "CALL_FUNCTION_EX":
                return self._call(*_unpacked(*self.take(2)))
            case "MAKE_FUNCTION":
                code = self.pop().value
                is_statement = stands_alone(code)
                made = (
                    syntax.heading(code) if is_statement else syntax.function(code, self.read(code))
                )
                for flag in _CLOSURE, _ANNOTATIONS, _KEYWORD_DEFAULTS, _DEFAULTS:
                    if flag & (arg or 0):
                        _complete(made, flag, self.pop())
                return made
            case "SET_FUNCTION_ATTRIBUTE":
                _complete(made := self.pop(), arg, self.pop())
                return made
            case "YIELD_VALUE":
                return ast.Yield(self.pop())
            case "YIELD_FROM":
                return ast.YieldFrom(self.pop())
        return None

    def _compare(self, kind: type[ast.Compare], op: str, arg: str, is_negated: bool) -> Node:
        left, right = self.take(2)
        link = ast.Compare(left, [_COMPARISONS[arg or op]()], [right])
        link = syntax.inverted(link) if is_negated else link
        if isinstance(left, _Chain):
            return kind(left.left, left.ops + link.ops, [*left.comparators, right])
        return kind(left, link.ops, [right])

    def _slice(self, count: int) -> ast.Slice:
        bounds = self.take(count)
        for index in 0, 1:  # an explicit step of None is compiled differently from none
            if isinstance(bounds[index], ast.Constant) and bounds[index].value is None:
                bounds[index] = None
        return ast.Slice(*bounds)

    def _format(self, conversion: int, has_spec: bool) -> ast.JoinedStr:
        spec = ast.JoinedStr(_text_parts(self.pop())) if has_spec else None
        if isinstance(value := self.pop(), ast.FormattedValue):
            conversion, value = value.conversion, value.value
        return ast.JoinedStr([ast.FormattedValue(value, conversion, spec)])

    def _call(self, args: list[Node], keywords: list[ast.keyword]) -> Node:
        callee, other = self.take(2)
        if args and isinstance(args[0], ast.ClassDef):  # its body, its name and its bases
            args[0].bases, args[0].keywords = args[2:], keywords
            return args[0]
        if _NULL in (callee, other):
            return ast.Call(other if callee is _NULL else callee, args, keywords)
        if isinstance(other, _DEFINITIONS):  # only the compiler's own calls have no null
            other.decorator_list.insert(0, callee)
            return other
        if isinstance(callee, ast.Assert):
            callee.msg = other
        else:
            callee.generators[0].iter = other
        return callee

    def _move(self, step: FlowStep) -> bool:
        """Run an operation that makes no syntax of its own."""
        match step.op:
            case "PUSH_NULL":
                self.stack.append(_NULL)
            case "RETURN_GENERATOR" | "LOAD_FAST_AND_CLEAR":
                self.push(Hole())
            case "COPY":
                if len(self.stack) < step.arg:  # only a subject outlasts a statement
                    raise Unrecoverable("it uses `match`")
                self.stack.append(self.stack[-step.arg])
            case "SWAP":  # below a value that is returned lie the iterators of loops
                self.stack[:0] = [Hole() for _ in range(step.arg - len(self.stack))]
                self.stack[-1], self.stack[-step.arg] = self.stack[-step.arg], self.stack[-1]
            case "POP_TOP":
                if not isinstance(value := self.pop(), Hole):
                    self.emit(ast.Expr(value))
                elif isinstance(value, _UnpackedItem):  # of `_, _ = pair`, only the last is stored
                    value.fill(name(next(x.arg for x in onward(step) if x.op == "STORE_FAST")))
            case _:
                return False
        return True

    def _extend(self, op: str) -> bool:
        """Run an operation that adds to a display, or to the result of a comprehension."""
        if op in ("LIST_APPEND", "SET_ADD", "MAP_ADD"):
            parts = self.take(2 if op == "MAP_ADD" else 1)
            if not self.stack:
                self.emit(Element(parts))
            elif op == "MAP_ADD":
                self.stack[-1].keys.append(parts[0])
                self.stack[-1].values.append(parts[1])
            else:
                self.stack[-1].elts += parts
        elif op in ("LIST_EXTEND", "SET_UPDATE"):
            value, items = self.pop(), self.stack[-1].elts
            is_folded = type(getattr(value, "value", None)) in (tuple, frozenset)
            items += items_of(value) if is_folded and not items else [ast.Starred(value, LOAD)]
        elif op in ("DICT_UPDATE", "DICT_MERGE"):
            value = self.pop()
            self.stack[-1].keys.append(None)
            self.stack[-1].values.append(value)
        else:
            return False
        return True

    def _statement(self, op: str, arg: Any) -> bool:
        verb, _, kind = op.partition("_")
        if verb == "STORE" and kind in (*_VARIABLES, "ATTR", "SUBSCR", "SLICE"):
            self._store(self._target(kind, arg))
        elif verb == "DELETE" and kind in (*_VARIABLES, "ATTR", "SUBSCR"):
            self.emit(ast.Delete([self._target(kind, arg)]))
        elif op == "UNPACK_SEQUENCE":
            self._unpack(arg, None)
        elif op == "UNPACK_EX":
            after, before = divmod(arg, 256)
            self._unpack(before + 1 + after, before)
        elif op == "RETURN_VALUE":
            self.emit(ast.Return(self.pop()))
        elif op == "RAISE_VARARGS":
            parts = self.take(arg)
            self.emit(parts[0] if parts and type(parts[0]) is ast.Assert else ast.Raise(*parts))
        elif op == "IMPORT_NAME":
            self._import(arg, *(part.value for part in self.take(2)))
        elif op == "IMPORT_FROM":
            self.push(Hole(self.stack[-1].fill))
        else:
            return op == "RERAISE"  # the end of a `finally` clause
        return True

    def _target(self, kind: str, arg: Any) -> Node:
        if kind in _VARIABLES:
            return name(arg)
        if kind == "ATTR":
            return ast.Attribute(self.pop(), arg, LOAD)
        index = self._slice(2) if kind == "SLICE" else self.pop()
        return ast.Subscript(self.pop(), index, LOAD)

    def _store(self, target: Node) -> None:
        value = self.pop()
        if isinstance(value, Hole):
            value.fill(target)
        elif isinstance(value, _DEFINITIONS):
            self.emit(value).name = target.id  # a private name is mangled only here
        elif isinstance(value, ast.AugAssign):
            self.emit(value)
        elif self.stack and self.stack[-1] is value:
            self.stack[-1] = ast.NamedExpr(target, value)
            self.stack[-1].age = value.age
        elif self.has_values:
            self._assigned.append((target, value))
        elif self._assigned:
            pairs = sorted([*self._assigned, (target, value)], key=lambda pair: pair[1].age)
            targets, values = (ast.Tuple(list(side), LOAD) for side in zip(*pairs))
            self.emit(ast.Assign([targets], values))
            self._assigned = []
        else:
            targets_in_turn = [target]
            while isinstance(value, ast.NamedExpr):  # a = b = value
                targets_in_turn.insert(0, value.target)
                value = value.value
            self.emit(ast.Assign(targets_in_turn, value))

    def _unpack(self, count: int, star: int | None) -> None:
        parts: list[Node] = [None] * count

        def fill(index: int, target: Node) -> None:
            parts[index] = ast.Starred(target, LOAD) if index == star else target

        self._store(ast.Tuple(parts, LOAD))
        self.stack += [_UnpackedItem(partial(fill, index)) for index in reversed(range(count))]

    def _import(self, module: str, level: int, names: tuple[str, ...] | None) -> None:
        aliases = [ast.alias(each) for each in names or [module]]
        unnamed = iter(aliases)

        def fill(target: ast.Name) -> None:
            if (alias := next(unnamed)).name.partition(".")[0] != target.id:
                alias.asname = target.id

        self.emit(ast.ImportFrom(module or None, aliases, level) if names else ast.Import(aliases))
        self.push(Hole(fill))


class _UnpackedItem(Hole):
    """An item of a sequence that is unpacked."""


def _text_parts(node: Node) -> list[Node]:
    return node.values if isinstance(node, ast.JoinedStr) else [node]


def _unpacked(packed: Node, named: Node) -> tuple[list[Node], list[ast.keyword]]:
    """Return the arguments of a call that takes them from a sequence and a mapping."""
    pairs = [] if named is _NULL else list(zip(named.keys, named.values))
    keywords = [ast.keyword(key and key.value, value) for key, value in pairs]
    if isinstance(packed, ast.Tuple) or type(getattr(packed, "value", None)) is tuple:
        args = items_of(packed)
        has_stars = any(type(x) is ast.Starred for x in args) or any(not k for k, _ in pairs)
        if has_stars or len(args) + 2 * len(pairs) > _MOST_ON_THE_STACK:
            return args, keywords
    return [ast.Starred(packed, LOAD)], keywords


def _complete(function: Node, flag: int, value: Node) -> None:
    """Give a function its defaults or its annotations."""
    if flag == _DEFAULTS:
        function.args.defaults = items_of(value)
    elif flag == _KEYWORD_DEFAULTS:
        given = {key.value: default for key, default in zip(value.keys, value.values)}
        function.args.kw_defaults = [given.get(each.arg) for each in function.args.kwonlyargs]
    elif flag in (_ANNOTATIONS, _ANNOTATE):
        if sys.version_info >= (3, 14):  # a function returns them
            pairs = zip(value.body[-1].value.keys, value.body[-1].value.values)
        else:
            pairs = zip(items_of(value)[::2], items_of(value)[1::2])
        given = {key.value: annotation for key, annotation in pairs}
        function.returns = given.get("return")
        for parameter in [node for node in ast.walk(function.args) if isinstance(node, ast.arg)]:
            parameter.annotation = given.get(parameter.arg)
