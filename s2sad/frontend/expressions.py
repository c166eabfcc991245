"""Lowers expressions and assignment targets, in Python's order of evaluation."""

from __future__ import annotations

import builtins
import operator
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from itertools import groupby
from typing import Any

import gast

from s2sad.frontend.names import Names
from s2sad.frontend.paths import FALSE, TRUE, constant
from s2sad.frontend.source import Node, NoSource, place_of
from s2sad.ir import language, operators
from s2sad.ir.nodes import Call, Const, Value

# The names in the `operator` module. With an "i" in front they are the in-place forms.
BINARY = {getattr(gast, each.syntax.__name__): each.name for each in operators.BINARY.values()}
_UNARY: dict[type, Callable[[Any], Any]] = {
    gast.USub: operator.neg,
    gast.UAdd: operator.pos,
    gast.Invert: operator.invert,
}
_COMPARISONS = {
    **{getattr(gast, each.syntax.__name__): f for f, each in operators.COMPARISONS.items()},
    gast.Is: operator.is_,
    gast.IsNot: operator.is_not,
}
_CONVERSIONS = {ord("s"): str, ord("r"): repr, ord("a"): ascii}
# Builtins that look at their caller's frame when they have this many arguments.
_FRAME_READERS = {"globals": 0, "locals": 0, "vars": 0, "eval": 1, "exec": 1}


def _is_starred(node: Node) -> bool:
    return isinstance(node, gast.Starred)


def _constant_set(node: Node) -> Value | None:
    """Return a searched set of literals as a constant, as Python's own compiler does."""
    if isinstance(node, gast.Set) and all(isinstance(item, gast.Constant) for item in node.elts):
        return Const(frozenset(item.value for item in node.elts))
    return None


class Expressions(Names):
    """The lowering of one function's expressions."""

    def unsupported(self, what: str) -> NoSource:
        return NoSource(f"{self.definition.code.co_name} uses {what}", self.position)

    def value(self, node: Node) -> Value:
        outer = self.position
        # In a chain of method calls over several lines, each belongs to the line of its name.
        named = node.func if isinstance(node, gast.Call) else node
        line = named.end_lineno if isinstance(named, gast.Attribute) else node.lineno
        if line != outer.line and not self.definition.numbers:  # recovered statements are one line
            self.position = replace(outer, line=line)
        value = self._value(node)
        self.position = outer
        return value

    def _value(self, node: Node) -> Value:
        match node:
            case gast.Name():
                return self.load(node.id)
            case gast.Constant():
                return constant(node.value)
            case gast.BinOp():
                function = getattr(operator, f"__{BINARY[type(node.op)]}__")
                return self.call(function, self.value(node.left), self.value(node.right))
            case gast.Call():
                return self._call(node)
            case gast.Attribute():
                return self.call(getattr, self.value(node.value), self.mangle(node.attr))
            case gast.Subscript():
                return self.call(operator.getitem, self.value(node.value), self.value(node.slice))
            case gast.Slice():
                parts = node.lower, node.upper, node.step
                return self.call(slice, *(part and self.value(part) for part in parts))
            case gast.UnaryOp(op=gast.Not()):
                return self.condition(node)
            case gast.UnaryOp():
                function, operand = _UNARY[type(node.op)], self.value(node.operand)
                numbers = (int,) if function is operator.invert else (int, float, complex)
                if isinstance(operand, Const) and type(operand.value) in numbers:
                    return Const(function(operand.value))
                return self.call(function, operand)
            case gast.Compare():
                return self._compare(self.value(node.left), node.ops, node.comparators, False)
            case gast.BoolOp():
                return self._short_circuit(isinstance(node.op, gast.And), node.values)
            case gast.IfExp():
                return self._conditional(node)
            case gast.NamedExpr():
                self.store(node.target.id, value := self.value(node.value))
                return value
            case gast.Tuple():
                return self.tuple_of(node.elts)
            case gast.List() | gast.Set():
                is_list = isinstance(node, gast.List)
                if any(map(_is_starred, node.elts)):
                    return self.call(list if is_list else set, self.tuple_of(node.elts))
                build = language.build_list if is_list else language.build_set
                return self.call(build, *map(self.value, node.elts))
            case gast.Dict():
                return self._dictionary(list(zip(node.keys, node.values)), operator.or_)
            case gast.JoinedStr():
                return self.call(language.build_string, *map(self.value, node.values))
            case gast.FormattedValue():
                value = self.value(node.value)
                spec = self._format_spec(node.format_spec)
                if node.conversion in _CONVERSIONS:
                    value = self.call(_CONVERSIONS[node.conversion], value)
                return self.call(format, value, spec)
            case gast.ListComp() | gast.SetComp() | gast.DictComp():
                return self._collect(node)
            case gast.GeneratorExp():
                generator = self.make_function(node)
                return self.call(generator, self.call(iter, self.value(node.generators[0].iter)))
            case gast.Lambda():
                return self.make_function(node)
            case gast.Yield():
                return self.call(language.yield_value, node.value and self.value(node.value))
            case gast.YieldFrom():
                return self.call(language.yield_from, self.value(node.value))
        raise self.unsupported(f"syntax that is not supported ({type(node).__name__})")

    def _conditional(self, node: Node) -> Value:
        tests, arms = [], []
        while isinstance(node, gast.IfExp):
            tests.append(partial(self.condition, node.test))
            arms.append(partial(self.value, node.body))
            node = node.orelse
        return self.first_of(tests, [*arms, partial(self.value, node)])

    def _format_spec(self, node: Node | None) -> Value:
        parts = node.values if node else []
        if all(isinstance(part, gast.Constant) for part in parts):
            return Const("".join(part.value for part in parts))
        return self.value(node)

    def truth(self, value: Value) -> Value:
        if isinstance(value, Const):
            return constant(bool(value.value))
        return self.call(operator.truth, value)

    def condition(self, node: Node) -> Value:
        """Lower an expression of which only the truth matters, testing each operand once."""
        match node:
            case gast.UnaryOp(op=gast.Not()):
                return self.negate(self.condition(node.operand))
            case gast.BoolOp():
                combine = self.all_of if isinstance(node.op, gast.And) else self.any_of
                return combine(*(partial(self.condition, part) for part in node.values))
            case gast.Compare():
                return self._compare(self.value(node.left), node.ops, node.comparators, True)
        return self.truth(self.value(node))

    def _short_circuit(self, is_and: bool, nodes: list[Node]) -> Value:
        first = self.value(nodes[0])
        if len(nodes) == 1:
            return first
        go_on, stop = partial(self._short_circuit, is_and, nodes[1:]), lambda: first
        return self.choose(self.truth(first), *((go_on, stop) if is_and else (stop, go_on)))

    def _compare(self, left: Value, ops: list[Node], nodes: list[Node], as_bool: bool) -> Value:
        is_search = isinstance(ops[0], gast.In | gast.NotIn)
        right = (is_search and _constant_set(nodes[0])) or self.value(nodes[0])
        if is_search:
            outcome = self.call(operator.contains, right, left)
            outcome = outcome if isinstance(ops[0], gast.In) else self.negate(outcome)
        else:
            outcome = self.call(_COMPARISONS[type(ops[0])], left, right)
        if len(ops) == 1:
            return self.truth(outcome) if as_bool else outcome
        rest = partial(self._compare, right, ops[1:], nodes[1:], as_bool)
        return self.choose(self.truth(outcome), rest, lambda: FALSE if as_bool else outcome)

    def tuple_of(self, nodes: list[Node]) -> Value:
        pieces = []
        for starred, run in groupby(nodes, _is_starred):
            if starred:
                pieces += [self.call(tuple, self.value(node.value)) for node in run]
            else:
                pieces.append(self.build_tuple([self.value(node) for node in run]))
        return reduce(partial(self.call, operator.add), pieces or [Const(())])

    def build_tuple(self, items: list[Value]) -> Value:
        known = [item.value for item in items if isinstance(item, Const)]
        if len(known) == len(items):
            return Const(tuple(known))
        return self.call(language.build_tuple, *items)

    def _dictionary(self, entries: list[tuple[Node, Node]], merge: Callable[..., Any]) -> Value:
        """Lower a display, or keyword arguments. A key is a node, a name, or None for `**`."""
        pieces = []
        for starred, run in groupby(entries, lambda entry: entry[0] is None):
            if starred:
                pieces += [self.call(dict, self.value(node)) for _, node in run]
            else:
                parts = [x if isinstance(x, str) else self.value(x) for pair in run for x in pair]
                pieces.append(self.call(language.build_dict, *parts))
        return reduce(partial(self.call, merge), pieces or [self.call(language.build_dict)])

    def _call(self, node: Node) -> Value:
        callee = self.value(node.func)
        is_global = isinstance(node.func, gast.Name) and self.key(node.func.id) is None
        name = node.func.id if is_global and not node.keywords else None
        if name == "super" and not node.args and "__class__" in self.cells and self.parameters:
            return self.call(callee, self.load("__class__"), self.load(self.parameters[0].name))
        if _FRAME_READERS.get(name or "") == len(node.args):
            assert name is not None
            return self.choose(
                self.call(operator.is_, callee, getattr(builtins, name)),
                partial(self._read_frame, name, node.args),
                partial(self.invoke, callee, node.args, []),
            )
        if names := _variables_in_text(node):
            scopes = self.globals(), self.snapshot()
            callee = self.call(language.with_variables, callee, Const(names), *scopes)
        return self.invoke(callee, node.args, node.keywords)

    def _read_frame(self, builtin: str, args: list[Node]) -> Value:
        """Hand over the user's variables explicitly, since the frame that runs is not theirs."""
        if not args:
            return self.globals() if builtin == "globals" else self.snapshot()
        if _is_starred(args[0]):
            raise self.unsupported(f"{builtin} with * arguments")
        text = self.value(args[0])
        return self.call(getattr(builtins, builtin), text, self.globals(), self.snapshot())

    def invoke(self, callee: Value, args: list[Node], keywords: list[Node], *first: Value) -> Value:
        if any(map(_is_starred, args)) or any(keyword.arg is None for keyword in keywords):
            packed = self.tuple_of(args)
            if first:
                packed = self.call(operator.add, self.build_tuple(list(first)), packed)
            entries = [(keyword.arg, keyword.value) for keyword in keywords]
            named = self._dictionary(entries, language.merge_keywords)
            return self.call(language.apply, callee, packed, named)
        positional = [*first, *map(self.value, args)]
        by_name = {keyword.arg: self.value(keyword.value) for keyword in keywords}
        return self.emit(Call(callee, positional, by_name, results=[Value()]))[0]

    def make_function(self, node: Node) -> Value:
        code = self.definition.nested.get(place_of(node))
        if code is None:
            raise self.unsupported("a nested function whose code cannot be identified")
        defaults: Value = Const(())
        keyword_defaults = []
        if arguments := getattr(node, "args", None):
            defaults = self.tuple_of(arguments.defaults)
            for parameter, default in zip(arguments.kwonlyargs, arguments.kw_defaults):
                if default is not None:
                    keyword_defaults += [Const(self.mangle(parameter.id)), self.value(default)]
        by_name = self.call(language.build_dict, *keyword_defaults)
        cells = self.build_tuple([self.cells[self.key(name) or name] for name in code.co_freevars])
        return self.call(language.make_function, self.function, code, cells, defaults, by_name)

    def _collect(self, node: Node) -> Value:
        iterable = self.value(node.generators[0].iter)
        is_list, is_set = isinstance(node, gast.ListComp), isinstance(node, gast.SetComp)
        build = language.build_list if is_list else language.build_set
        result = self.call(build if is_list or is_set else language.build_dict)

        def add_item(item: Value) -> None:
            self.call(self.call(getattr, result, "append" if is_list else "add"), item)

        def add() -> None:
            if is_list or is_set:
                self.for_each_of(node.elt, add_item)
            elif node.value is None:  # {**mapping for ...}
                self.call(self.call(getattr, result, "update"), self.value(node.key))
            else:
                self.call(operator.setitem, result, self.value(node.key), self.value(node.value))

        self.comprehend(node, iterable, add)
        return result

    def for_each_of(self, element: Node, use: Callable[[Value], object]) -> None:
        """Use the element of a comprehension or, if it has a `*`, each of its items."""

        def body(item: Value) -> Value:
            use(item)
            return TRUE

        if _is_starred(element):
            self.loop(self.value(element.value), TRUE, self.carried([]), body)
        else:
            use(self.value(element))

    def comprehend(self, node: Node, iterable: Value, element: Callable[[], None]) -> None:
        """Emit the loops of a comprehension, given its first iterable."""

        def nest(depth: int, iterable: Value) -> None:
            clause = node.generators[depth]
            if clause.is_async:
                raise self.unsupported("async")

            def inside() -> None:
                if depth + 1 == len(node.generators):
                    element()
                else:
                    nest(depth + 1, self.value(node.generators[depth + 1].iter))

            def body(item: Value) -> Value:
                self.assign(clause.target, item)
                tests = (partial(self.condition, test) for test in clause.ifs)
                self.choose(self.all_of(*tests), inside)
                return TRUE

            self.loop(iterable, TRUE, self.carried([node]), body)

        with self.comprehension_scope(clause.target for clause in node.generators):
            nest(0, iterable)

    def assign(self, target: Node, value: Value) -> None:
        match target:
            case gast.Name():
                self.store(target.id, value)
            case gast.Attribute():
                self.call(setattr, *self.locate(target), value)
            case gast.Subscript():
                self.call(operator.setitem, *self.locate(target), value)
            case gast.Starred():
                self.assign(target.value, value)
            case _:
                stars = [index for index, part in enumerate(target.elts) if _is_starred(part)]
                for part, item in zip(target.elts, self.unpack(value, len(target.elts), *stars)):
                    self.assign(part, item)

    def locate(self, target: Node) -> tuple[Value, Value]:
        """Evaluate the object of an attribute or a subscript, and its name or index."""
        if isinstance(target, gast.Attribute):
            return self.value(target.value), Const(self.mangle(target.attr))
        return self.value(target.value), self.value(target.slice)

    def unpack(self, value: Value, count: int, *star: int) -> list[Value]:
        args = [value, Const(count), *map(Const, star)]
        results = [Value() for _ in range(count)]
        return self.emit(Call(Const(language.unpack), args, unpacks=True, results=results))


def _variables_in_text(call: Node) -> tuple[str, ...]:
    """Return the names that a call such as `table.query("mass > @limit")` marks with `@`."""
    if getattr(call.func, "attr", None) not in ("query", "eval") or not call.args:
        return ()
    parts = (getattr(node, "value", None) for node in gast.walk(call.args[0]))
    return tuple(re.findall(r"@(\w+)", " ".join(text for text in parts if type(text) is str)))
