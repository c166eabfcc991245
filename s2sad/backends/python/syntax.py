"""The syntax for each call: an operator, a subscript, a method, or just a call."""

from __future__ import annotations

import ast
import inspect
import keyword
import operator
from typing import Any, cast

import numpy as np

from s2sad.backends.python.constants import BoundConstants, Constants, WrittenConstants
from s2sad.backends.python.numbers import as_formula
from s2sad.backends.python.program import LOAD, Form, Spelt, call, is_negation, method, negated
from s2sad.ir import language, operators, primitives
from s2sad.ir.nodes import Call, Const, Value
from s2sad.ir.subroutines import ApplyPullback
from s2sad.ir.types import Array, Object, Scalar, is_inexact, is_single
from s2sad.rules.call_backs import CallBack
from s2sad.rules.common import UFUNCS_OF_MATH
from s2sad.rules.registry import find_rule
from s2sad.runtime import chain, chain_matmul, real_power
from s2sad.runtime.lines import on_behalf_of
from s2sad.support.errors import Position

_SIGNS: dict[str, type[ast.unaryop]] = {"neg": ast.USub, "pos": ast.UAdd, "invert": ast.Invert}

# Callees are looked up by identity, since a user's callable may be unhashable or define `==`.
BINARY = {id(function): each.syntax for function, each in operators.BINARY.items()}
IN_PLACE = {id(update): BINARY[id(function)] for update, function in operators.IN_PLACE.items()}
_COMPARE = {id(function): each.syntax for function, each in operators.COMPARISONS.items()}
_COMPARE |= {id(operator.is_): ast.Is, id(operator.is_not): ast.IsNot}
_UNARY = {id(getattr(operator, name)): node for name, node in _SIGNS.items()}
_BUILT_INS = {
    **{id(operator.truth): bool, id(operator.abs): abs},
    **{id(primitives.rewind): reversed, id(primitives.pop): next},
}
WRITES = set(map(id, primitives.WRITES))
_ATTRIBUTES = {id(np.transpose): "T", id(np.shape): "shape", id(np.size): "size"}
_METHODS = {id(np.reshape): "reshape", id(np.astype): "astype", id(np.ravel): "ravel"}
# These read well as functions, but as methods they skip microseconds of dispatch.
_FASTER = {id(f): f.__name__ for f in (np.sum, np.max, np.min, np.prod, np.cumsum)}
_NEVER_RAISING = {
    id(operator.truediv): np.divide,
    id(operator.floordiv): np.floor_divide,
    id(operator.mod): np.mod,
    id(operator.pow): np.power,
    id(real_power): np.power,
    **{id(function): ufunc for function, ufunc in UFUNCS_OF_MATH.items()},
}
_PRODUCTS = {ast.Mult, ast.Div, ast.MatMult}


def _is_name(value: Value) -> bool:
    name = value.value if isinstance(value, Const) else None
    return (
        type(name) is str and name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
    )


def _is_literal(node: ast.expr) -> bool:
    if isinstance(node, ast.Constant):
        return node.value is not None and type(node.value) is not bool
    return isinstance(node, ast.Tuple)


def _joined_text(parts: list[ast.expr]) -> ast.expr:
    """Return an f-string, unless it would hold a string, which Python 3.11 may not parse there."""
    values: list[ast.expr] = []
    for part in parts:
        match part:
            case ast.Constant(value=str()):
                values.append(part)
            case ast.Call(ast.Name("format"), [ast.Constant(str() as text), ast.Constant("")]):
                values.append(ast.Constant(text))
            case ast.Call(ast.Name("format"), [shown, ast.Constant(str() as spec)]):
                layout = ast.JoinedStr([ast.Constant(spec)]) if spec else None
                values.append(ast.FormattedValue(shown, -1, layout))
            case _:
                values.append(ast.FormattedValue(part, -1, None))
    shown_parts = [each.value for each in values if isinstance(each, ast.FormattedValue)]
    if not shown_parts:
        return ast.Constant("".join(str(getattr(each, "value", "")) for each in values))
    inner = (node for each in shown_parts for node in ast.walk(each))
    if any(isinstance(getattr(node, "value", 0), str | bytes) for node in inner):
        return method(ast.Constant(""), "join", ast.List(parts, LOAD))
    return ast.JoinedStr(values)


def _without_defaults(function: Any, keywords: list[ast.keyword]) -> list[ast.keyword]:
    """Leave out the `n=None` that a rule passes on to NumPy, where that is the default."""
    is_numpys = str(getattr(function, "__module__", "")).startswith("numpy")
    plain = inspect.unwrap(function) if keywords and is_numpys else None
    if not inspect.isfunction(plain):
        return keywords
    unset = [p.name for p in inspect.signature(plain).parameters.values() if p.default is None]
    return [k for k in keywords if not (k.arg in unset and getattr(k.value, "value", 0) is None)]


def _sets_attribute(op: Call) -> bool:
    return op.function is setattr and len(op.args) == 3 and _is_name(op.args[1])


def evaluation_order(op: Call) -> list[Value]:
    """Return the operands in the order in which the syntax for the call evaluates them."""
    if (op.function is operator.setitem and len(op.args) == 3) or _sets_attribute(op):
        return [op.args[2], *op.args[:2]]
    if op.function is operator.contains and len(op.args) == 2:
        return op.args[::-1]
    return op.operands


def never_raising(op: Call) -> Any:
    """Return the ufunc that gives inf or NaN where Python's arithmetic would raise, if any."""
    ufunc = _NEVER_RAISING.get(id(op.function))
    if not (ufunc and ufunc.nin == len(op.args) and op.results):
        return None
    if not is_inexact(op.results[0].type):
        return None
    of_integers = not any(is_inexact(arg.type) for arg in op.args)
    return np.float_power if ufunc is np.power and of_integers else ufunc


class Syntax:
    def __init__(self, constants: Constants, guarded: bool) -> None:
        self.constants, self.guarded = constants, guarded
        self.is_dump = isinstance(constants, WrittenConstants)
        self.backward = False
        self.position: Position | None = None  # of what a dump is writing
        self.slices: set[ast.expr] = set()
        self.wrapping: set[ast.expr] = set()  # integer arithmetic, from which no sign may move

    def slice(self, *parts: ast.expr) -> ast.expr:
        self.slices.add(node := call(self.constants.node(slice), *parts))
        return node

    def index(self, node: ast.expr) -> ast.expr:
        """Write an index that is an argument as `np.s_[:, i]`, if it has a slice."""
        if self.slices.isdisjoint(node.elts if isinstance(node, ast.Tuple) else [node]):
            return node
        return self.subscript(ast.Attribute(self.constants.node(np), "s_", LOAD), node, LOAD)

    def constant(self, value: Any) -> ast.expr:
        if isinstance(value, Spelt):
            return value.write()
        if type(value) is tuple:
            return ast.Tuple([self.constant(item) for item in value], ast.Load())
        if type(value) is slice:
            return self.slice(*map(self.constant, (value.start, value.stop, value.step)))
        if self.is_dump and isinstance(value, float | complex):
            statement = self.position.statement if self.position else ""
            return as_formula(value, statement, self.constants) or self.constants.node(value)
        return self.constants.node(value)

    def subscript(
        self, array: ast.expr, index: ast.expr, context: ast.expr_context
    ) -> ast.Subscript:
        def part(node: ast.expr) -> ast.expr:
            if not (isinstance(node, ast.Call) and node in self.slices):
                return node
            lower, upper, step = (
                None if isinstance(arg, ast.Constant) and arg.value is None else arg
                for arg in node.args
            )
            return ast.Slice(lower, upper, step)

        if isinstance(index, ast.Tuple):
            index = ast.Tuple([part(item) for item in index.elts], ast.Load())
        return ast.Subscript(array, part(index), context)

    def statement(self, op: Call, args: list[ast.expr]) -> ast.stmt | None:
        """Return the statement for a call that gives nothing, if it has one."""
        function = op.function
        if op.keywords:
            return None
        if isinstance(function, Form) and function.is_statement:
            return cast(ast.stmt, function.write(args))
        if function is operator.setitem and len(args) == 3:
            return ast.Assign([self.subscript(args[0], args[1], ast.Store())], args[2])
        if _sets_attribute(op) and isinstance(name := args[1], ast.Constant):
            return ast.Assign([ast.Attribute(args[0], str(name.value), ast.Store())], args[2])
        if function is primitives.add_item or function is primitives.subtract_item:
            sign, term = self._signed(function is primitives.add_item, args[2])
            return ast.AugAssign(self.subscript(args[0], args[1], ast.Store()), sign, term)
        if function is primitives.push:
            record = args[1] if len(args) == 2 else ast.Tuple(args[1:], ast.Load())
            return ast.Expr(method(args[0], "append", record))
        if function is language.throw:
            return ast.Raise(args[0], args[1] if len(args) > 1 else None)
        return None

    def _signed(self, adds: bool, term: ast.expr) -> tuple[ast.operator, ast.expr]:
        """In the backward pass, write `+ -a * b` as `- a * b`."""
        positive = self._without_sign(term) if self.backward else None
        return ast.Add() if adds == (positive is None) else ast.Sub(), positive or term

    def _without_sign(self, node: ast.expr) -> ast.expr | None:
        if type(node) is ast.UnaryOp and type(node.op) is ast.USub and node not in self.wrapping:
            return node.operand
        if type(node) is ast.BinOp and type(node.op) in _PRODUCTS and node not in self.wrapping:
            if left := self._without_sign(node.left):
                return ast.copy_location(ast.BinOp(left, node.op, node.right), node)
            if right := self._without_sign(node.right):
                return ast.copy_location(ast.BinOp(node.left, node.op, right), node)
        return None

    def expression(
        self, op: Call, callee: ast.expr | None, args: list[ast.expr], keywords: list[ast.keyword]
    ) -> ast.expr:
        if callee is not None:
            return ast.Call(callee, args, keywords)
        if self.is_dump and isinstance(op.function, CallBack):
            return self._as_written(op, args, keywords)
        if self._needs_its_line(op):
            known = map(self.constants.node, (op.position, op.function))
            return ast.Call(self.constants.node(on_behalf_of), [*known, *args], keywords)
        if isinstance(op.function, ApplyPullback):
            return call(*args)
        if isinstance(op.function, Form):
            return cast(ast.expr, op.function.write(args))
        function = self._never_raising(op) or op.function
        node = None if keywords else self._operator(op, function, args)
        if node and not (op.results and is_inexact(op.results[0].type)):
            self.wrapping.add(node)
        node = node or self._method(op, function, args, keywords)
        if self.is_dump and not node:
            args, keywords = list(map(self.index, args)), _without_defaults(function, keywords)
        return node or ast.Call(self.constant(function), args, keywords)

    def _as_written(self, op: Call, args: list[ast.expr], keywords: list[ast.keyword]) -> ast.expr:
        """Write a call-back as the user wrote it."""
        function, name = op.function.function, op.function.method
        if name or function is operator.call:
            callee = ast.Attribute(args[0], name, LOAD) if name else args[0]
            return ast.Call(callee, args[1:], keywords)
        node = None if keywords else self._operator(op, function, args)
        return node or ast.Call(self.constant(function), args, keywords)

    def _needs_its_line(self, op: Call) -> bool:
        """Tell whether a call may refuse in an inlined function, which has no frame to name."""
        is_inlined = op.position is not None and op.position.caller is not None
        rule = find_rule(op.function) if is_inlined else None
        return rule is not None and rule.refuses and isinstance(self.constants, BoundConstants)

    def _never_raising(self, op: Call) -> Any:
        is_guarded = op.is_guarded or (self.guarded and (self.backward or op.derived))
        return never_raising(op) if is_guarded else None

    def _operator(self, op: Call, function: Any, args: list[ast.expr]) -> ast.expr | None:
        if len(args) == 2 and (function is chain or id(function) in BINARY):
            return self._binary(op, function, args[0], args[1])
        if function is language.build_tuple:
            return ast.Tuple(args, ast.Load())
        if function is language.build_list or function is primitives.new_tape:
            return ast.List(args, ast.Load())
        if function is language.build_set and args:
            return ast.Set(args)
        if function is language.unpack and self.is_dump:
            return args[0]  # its targets do the rest
        if function is language.build_dict:
            return ast.Dict([*args[::2]], args[1::2])
        if function is language.build_string and self.is_dump:
            return _joined_text(args)
        if function is slice and len(args) == 3:
            return self.slice(*args)
        if len(args) == 1:
            return self._unary(function, *args)
        return self._binary(op, function, *args) if len(args) == 2 else None

    def _unary(self, function: Any, operand: ast.expr) -> ast.expr | None:
        if id(function) in _UNARY:
            return ast.UnaryOp(_UNARY[id(function)](), operand)
        if function is operator.not_:
            return ast.UnaryOp(ast.Not(), operand) if is_negation(operand) else negated(operand)
        if function is language.yield_value:
            return ast.Yield(operand)
        if function is language.yield_from:
            return ast.YieldFrom(operand)
        if id(function) in _BUILT_INS:
            return call(self.constants.node(_BUILT_INS[id(function)]), operand)
        return None

    def _binary(self, op: Call, function: Any, left: ast.expr, right: ast.expr) -> ast.expr | None:
        is_plain = not (self.guarded or op.is_guarded)
        if function is chain and is_plain:
            match left:
                case ast.BinOp(ast.Constant(value=1), ast.Div()) if type(op.args[0]) is Value:
                    return ast.BinOp(right, ast.Div(), left.right)
            if is_inexact(op.args[0].type) and (first := self._without_sign(left)):
                if second := self._without_sign(right):
                    return ast.BinOp(first, ast.Mult(), second)
            return ast.BinOp(left, ast.Mult(), right)
        if function is chain_matmul and is_plain and not is_single(op.results[0].type):
            return ast.BinOp(left, ast.MatMult(), right)
        if (function is operator.add or function is operator.sub) and is_inexact(op.args[1].type):
            if isinstance(op.args[1], Const) and isinstance(op.args[0].type, Array | Scalar):
                if function is operator.add and (size := self._without_sign(right)):
                    return ast.BinOp(left, ast.Sub(), size)
            return ast.BinOp(left, *self._signed(function is operator.add, right))
        if id(function) in BINARY:
            return ast.BinOp(left, BINARY[id(function)](), right)
        if id(function) in _COMPARE:
            is_identity = function is operator.is_ or function is operator.is_not
            if is_identity and (_is_literal(left) or _is_literal(right)):
                return None  # Python would warn
            return ast.Compare(left, [_COMPARE[id(function)]()], [right])
        if function is operator.contains:
            return ast.Compare(right, [ast.In()], [left])
        if function is operator.getitem:
            return self.subscript(left, right, ast.Load())
        if function is getattr and isinstance(right, ast.Constant) and _is_name(op.args[1]):
            return ast.Attribute(left, str(right.value), ast.Load())
        return None

    def _method(
        self, op: Call, function: Any, args: list[ast.expr], keywords: list[ast.keyword]
    ) -> ast.expr | None:
        kind = op.args[0].type if op.args else None
        if isinstance(kind, Array) and kind.ndim is not None:
            if id(function) in _ATTRIBUTES and len(args) == 1 and not keywords:
                return ast.Attribute(args[0], _ATTRIBUTES[id(function)], ast.Load())
            name = None if keywords else _METHODS.get(id(function))
            if isinstance(self.constants, BoundConstants):
                name = name or _FASTER.get(id(function))
            if name:
                return ast.Call(ast.Attribute(args[0], name, ast.Load()), args[1:], keywords)
        if function is str.format and args and isinstance(args[0], ast.Constant):
            return ast.Call(ast.Attribute(args[0], "format", LOAD), args[1:], keywords)
        if isinstance(kind, Scalar) or kind is None or isinstance(op.args[0], Const):
            return None
        cls = kind.cls if isinstance(kind, Object) else np.ndarray
        name = getattr(function, "__name__", None)
        if cls is not object and isinstance(name, str) and getattr(cls, name, None) is function:
            return ast.Call(ast.Attribute(args[0], name, ast.Load()), args[1:], keywords)
        return None
