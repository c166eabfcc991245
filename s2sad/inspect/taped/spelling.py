"""Writes the glue and the pieces as a module, with Python's own syntax for closures."""

from __future__ import annotations

import ast
import inspect
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from s2sad.backends.python import Module, Signature
from s2sad.backends.python.constants import Constants, identifier
from s2sad.backends.python.program import Form, Spelt, load
from s2sad.inspect.names import unused_name
from s2sad.inspect.taped.glue import Glue, Glues, leaf_order, read_variable
from s2sad.inspect.taped.pieces import ShownPiece
from s2sad.interpreter.python.binding import parameter_names
from s2sad.interpreter.tape import Tape, key_of
from s2sad.ir import language
from s2sad.ir.cloning import with_regions
from s2sad.ir.nodes import (
    Call,
    Const,
    Function,
    Operation,
    Outlined,
    Region,
    Value,
    free_variables,
    is_const,
    reads,
    replaced,
    walk,
)
from s2sad.runtime.reach import library_of_module
from s2sad.support.errors import CannotCompile

Nodes = list[ast.expr]


def _named(name: str) -> Const:
    return Const(Spelt(lambda: load(name)))


def _expression(write: Callable[[Nodes], ast.expr]) -> Const:
    return Const(Form(write))


def _statement(write: Callable[[Nodes], ast.stmt]) -> Const:
    return Const(Form(write, is_statement=True))


def names_of(code: CodeType) -> list[str]:
    """Return the parameters of code, with a name for the one of a generator expression."""
    return ["items" if name == ".0" else name for name in parameter_names(code)]


def parameter_list(
    code: CodeType, function: FunctionType | None
) -> tuple[list[str], dict[str, Any]]:
    """Return a function's parameters as text, and the defaults for which that has placeholders."""
    names, count = names_of(code), code.co_argcount
    defaults = dict(zip(names[:count][::-1], (function and function.__defaults__ or ())[::-1]))
    defaults |= function and function.__kwdefaults__ or {}
    texts = [f"{name}=None" if name in defaults else name for name in names]
    end = count + code.co_kwonlyargcount
    extras = iter(names[end:])
    if code.co_flags & inspect.CO_VARARGS:
        star = [f"*{next(extras)}"]
    else:
        star = ["*"] if code.co_kwonlyargcount else []
    return [*texts[:count], *star, *texts[count:end], *(f"**{name}" for name in extras)], defaults


class Unspellable(Exception):
    """A function does what a dump cannot, such as `locals()`. The user's own must run instead."""

    def __init__(self, glue: Glue) -> None:
        self.glue = glue


class Speller:
    """Adds functions to a module. `tape` is a name that none of the user's code has."""

    def __init__(self, glues: Glues, root: Glue | None, reserved: Sequence[Signature]) -> None:
        self._glues, self._root = glues, root
        self._codes = [glue.code for glue in glues.made.values()]
        taken = {name for code in self._codes for name in (*names_of(code), *code.co_cellvars)}
        self._pieces = {
            callee: _signature_of(shown, callee.function)
            for glue in glues.made.values()
            for callee, shown in glue.pieces.items()
        }
        self.module = Module([*reserved, *self._pieces.values(), Signature("", [], taken)])
        self.tape = next(name for k in range(99) if (name := "tape" + "_" * k) not in taken)
        self.module.constants.locals.add(self.tape)
        self._assigned = {
            op.args[1].value  # type: ignore[attr-defined]
            for glue in glues.made.values()
            for op in walk(glue.function.body)
            if isinstance(op, Call) and op.function is language.store_global
        }
        self.names: dict[int, str] = {}  # of the functions at the top level, by their code
        self._written: list[Outlined] = []  # pieces that the function being written runs

    def is_at_top(self, glue: Glue) -> bool:
        """Tell whether a function goes at the top level. A closure must be the only one."""
        is_nested = any(
            glue.code is code for each in self._glues.made.values() for code in each.nested
        )
        count = len(glue.plan.instances)
        return glue.records and not is_nested and count > 0 and (count == 1 or not _has_state(glue))

    def name(self, glue: Glue) -> str:
        if id(glue.code) not in self.names:
            parts = [identifier(part.strip("_")) for part in glue.code.co_qualname.split(".")]
            is_method = len(parts) > 1 and parts[-2] != "locals"
            stem = "_".join(parts[-2:] if is_method else parts[-1:])
            self.names[id(glue.code)] = self.module.constants.claim(f"{stem}_on_tape")
        return self.names[id(glue.code)]

    def add_all(self) -> ast.Dict:
        """Write the root and every other function at the top level. Return the table for `Tape`.

        A function whose name there would also fit another gets a key that nothing matches.
        """
        others = [g for g in self._glues.made.values() if g is not self._root and self.is_at_top(g)]
        for glue in ([self._root] if self._root else []) + others:
            try:
                self._add(glue)
            except CannotCompile:
                raise Unspellable(glue) from None
        counts = Counter(key_of(code) for code in self._codes)
        table = ast.Dict([], [])
        for k, glue in enumerate(others):
            is_ambiguous = counts[key := key_of(glue.code)] > 1 or _has_state(glue)
            table.keys.append(ast.Constant(f"{key}#{k}" if is_ambiguous else key))
            table.values.append(load(self.name(glue)))
        return table

    def _add(self, glue: Glue) -> None:
        """Write a function, and after it its pieces."""
        function = glue.plan.instances[0]
        parameters, defaults = parameter_list(glue.code, function)
        self._written = []
        node = self._define(glue, function, {}, [self.tape, *parameters], defaults, self.name(glue))
        self.module.definitions.append(node)
        for callee in self._written:
            name = self.module.constants.defined[id(callee)][0]
            self.module.definitions.append(
                self.module.define(callee.function, self._pieces[callee], name)
            )

    def _define(
        self,
        glue: Glue,
        top: FunctionType,
        outer: dict[str, Value],
        parameters: list[str],
        defaults: dict[str, Any],
        name: str,
    ) -> ast.FunctionDef:
        """Write a function. `top` is the live one at the top level; `outer` has enclosing cells."""
        scope = _Scope(self, glue, top, outer)
        inputs = ["None", "None", *names_of(glue.code)]
        reserved = {*scope.variables, *glue.code.co_freevars, self.tape}
        signature = Signature(", ".join(parameters), inputs, reserved, defaults=defaults)
        node = self.module.define(scope.function, signature, name)
        if scope.assigned_outside:
            node.body.insert(0, ast.Nonlocal(sorted(scope.assigned_outside)))
        return node

    def nested(self, code: CodeType, top: FunctionType, cells: Sequence[Value]) -> ast.FunctionDef:
        outer = dict(zip(code.co_freevars, cells))
        parameters, _ = parameter_list(code, None)
        return self._define(self._glues.made[id(code)], top, outer, parameters, {}, "")

    def piece(self, callee: Outlined) -> Const:
        constants = self.module.constants
        constants.defined[id(callee)] = constants.claim(callee.function.name), callee
        self._written.append(callee)
        return Const(callee)

    def variable(self, namespace: dict[str, Any], name: str) -> ast.expr:
        return self.module.constants.global_variable(namespace, name, name in self._assigned)

    def is_assigned(self, name: str) -> bool:
        return name in self._assigned

    def version_of(self, function: FunctionType) -> str | None:
        glue = self._glues.made.get(id(function.__code__))
        return self.name(glue) if glue and self.is_at_top(glue) else None


def _has_state(glue: Glue) -> bool:
    return bool(set(glue.code.co_freevars) - {"__class__"})


class _Cell(Const):
    """What a cell has become: a variable of this name, or for a closure from outside a constant."""

    __slots__ = ("variable",)

    def __init__(self, variable: str | None, contents: Any = None) -> None:
        super().__init__(contents)
        self.variable = variable


class _Scope:
    """A copy of a function's glue in which the operations of the language are spelt as syntax."""

    def __init__(
        self, speller: Speller, glue: Glue, top: FunctionType, outer: dict[str, Value]
    ) -> None:
        self._speller, self._glue, self._top, self._outer = speller, glue, top, outer
        self.variables: set[str] = set()  # that are not SSA values: cells, and nested functions
        self.variables.update(c.variable for c in outer.values() if getattr(c, "variable", None))  # type: ignore[attr-defined]
        self.assigned_outside: set[str] = set()
        self._known: dict[Value, Value] = {}
        self._modules: set[Value] = set()  # of libraries, whose members stay the same
        self._tuples: dict[Value, Sequence[Value]] = {}
        body = glue.function.body
        self._cell_names = _cell_names(body)
        self.function = replace(glue.function, body=self._region(body))
        if body.params[0] in free_variables(Region([], self.function.body.operations)):
            raise CannotCompile("it looks at its own frame")

    def _region(self, region: Region) -> Region:
        operations: list[Operation] = []
        for op in region.operations:
            copy = with_regions(op, [self._region(inner) for inner in op.regions])
            copy.rewrite_operands(lambda value: replaced(value, self._known))
            if isinstance(copy, Call):
                assert isinstance(op, Call)
                operations += self._call(copy, self._glue.helpers.get(op))
            else:
                operations.append(copy)
        results = [replaced(value, self._known) for value in region.results]
        used = {value for op in operations for value in reads(op)}.union(results)
        kept = [op for op in operations if not _is_unused_display(op, used)]
        if any(isinstance(value, _Cell) for op in kept for value in op.operands):
            raise CannotCompile("it uses a closure's variable as an object")
        return Region(region.params, kept, results)

    def _becomes(self, op: Call, value: Value) -> list[Operation]:
        self._known.update(dict.fromkeys(op.results, value))
        return []

    def _claim(self, wanted: str) -> str:
        self.variables.add(name := unused_name(wanted, self.variables))
        self._speller.module.constants.locals.add(name)
        return name

    def _call(self, op: Call, helper: FunctionType | None) -> list[Operation]:
        if op.function in (Tape.run, Tape.call, Tape.iterate):
            return [self._on_tape(op, helper)]
        for function, spell in _SPELLINGS.items():
            if op.function is function:
                return spell(self, op, [getattr(arg, "value", None) for arg in op.args])
        return [op]

    def _on_tape(self, op: Call, helper: FunctionType | None) -> Call:
        speller, (_, first, *rest) = self._speller, op.args
        method = ast.Attribute(load(speller.tape), op.function.__name__, ast.Load())
        if helper and (version := speller.version_of(helper)):
            return replace(op, callee=_named(version), args=[_named(speller.tape), *rest])
        if is_const(first, language.apply):
            return replace(op, callee=_expression(lambda a: _starred_call(a, method)), args=rest)
        if is_const(first, operator.getitem) or is_const(first, operator.setitem):
            index = partial(_with_index_spelt, method, speller.module.constants)
            return replace(op, callee=_expression(index), args=[first, *rest])
        if op.function is Tape.run:
            first = speller.piece(first.value)  # type: ignore[attr-defined]
        return replace(op, callee=Const(Spelt(lambda: method)), args=[first, *rest])

    # Each of these spells one operation, given the value of each argument that is `known`.

    def _load_global(self, op: Call, known: list[Any]) -> list[Operation]:
        speller = self._speller
        if op.function is read_variable:
            namespace, name = known[0].namespace, known[0].name
        else:
            namespace, name = self._top.__globals__, known[1]
        if speller.is_assigned(name):
            read = _expression(lambda _: speller.variable(namespace, name))
            return [replace(op, callee=read, args=[])]
        variable = Const(Spelt(lambda: speller.variable(namespace, name)))
        if isinstance(module := namespace.get(name), ModuleType) and library_of_module(module):
            self._modules.add(variable)
        return self._becomes(op, variable)

    def _store_global(self, op: Call, known: list[Any]) -> list[Operation]:
        target = self._speller.variable(self._top.__globals__, known[1])
        store = _statement(lambda args: ast.Assign([target], args[0]))
        return [replace(op, callee=store, args=op.args[2:])]

    def _attribute(self, op: Call, known: list[Any]) -> list[Operation]:
        if not (isinstance(base := known[0], Spelt) and op.args[0] in self._modules):
            return [op]
        member = Spelt(lambda: ast.Attribute(base.write(), known[1], ast.Load()))
        return self._becomes(op, Const(member))

    def _import(self, op: Call, known: list[Any]) -> list[Operation]:
        if known[3] != 0:  # it is relative
            return [op]
        names = {"fromlist": op.args[2]}
        return [replace(op, callee=Const(__import__), args=op.args[1:2], keywords=names)]

    def _apply(self, op: Call, known: list[Any]) -> list[Operation]:
        return [replace(op, callee=_expression(_starred_call))]

    def _unpack(self, op: Call, known: list[Any]) -> list[Operation]:
        return [replace(op, callee=_expression(lambda args: args[0])) if len(known) == 2 else op]

    def _tuple(self, op: Call, known: list[Any]) -> list[Operation]:
        if not (op.args and all(isinstance(arg, _Cell) for arg in op.args)):
            return [op]
        self._tuples[op.results[0]] = op.args
        return []

    def _cell(self, op: Call, known: list[Any]) -> list[Operation]:
        if op.function is language.closure_cell:
            if known[1] in self._outer:
                return self._becomes(op, self._outer[known[1]])
            real = (self._top.__closure__ or ())[self._top.__code__.co_freevars.index(known[1])]
            return self._becomes(op, _Cell(None, language.load_cell(real, known[1])))
        if op.function is language.new_cell:
            wanted = op.args[0].name if op.args else self._cell_names.get(op.results[0], "unused")
            return self._becomes(op, _Cell(self._claim(wanted)))
        cell = op.args[0]
        if not isinstance(cell, _Cell) or (
            cell.variable is None and op.function is language.store_cell
        ):
            raise CannotCompile("it assigns a variable of a closure that was made outside the call")
        if (name := cell.variable) is None:
            return self._becomes(op, Const(cell.value))
        if op.function is language.load_cell:
            return [replace(op, callee=_expression(lambda _: load(name)), args=[])]
        if cell in self._outer.values():
            self.assigned_outside.add(name)
        if op.args[1].name == name:
            op.args[1].name = ""  # so that its expression is written in the assignment
        store = _statement(lambda args: ast.Assign([ast.Name(name, ast.Store())], args[0]))
        return [replace(op, callee=store, args=op.args[1:], results=[])]

    def _make_function(self, op: Call, known: list[Any]) -> list[Operation]:
        code, (_, _, cells, defaults, named) = known[1], op.args
        stem = {"<lambda>": "function", "<genexpr>": "generate"}.get(code.co_name, code.co_name)
        node = self._speller.nested(code, self._top, self._tuples.get(cells, ()))
        has_defaults = code.co_kwonlyargcount or getattr(defaults, "value", None) != ()
        if not has_defaults and (short := _as_expression(code, node)):
            return self._becomes(op, short)
        node.name = name = self._claim(stem)
        made = [Call(_statement(lambda _: node), [], position=op.position)]
        if not (isinstance(defaults, Const) and defaults.value == ()):
            made.append(Call(Const(setattr), [_named(name), Const("__defaults__"), defaults]))
        if code.co_kwonlyargcount:
            made.append(Call(Const(setattr), [_named(name), Const("__kwdefaults__"), named]))
        return [*made, *self._becomes(op, _named(name))]


_SPELLINGS: dict[Any, Callable[[_Scope, Call, list[Any]], list[Operation]]] = {
    **dict.fromkeys((language.load_global, read_variable), _Scope._load_global),
    language.store_global: _Scope._store_global,
    getattr: _Scope._attribute,
    language.import_module: _Scope._import,
    language.apply: _Scope._apply,
    language.unpack: _Scope._unpack,
    language.build_tuple: _Scope._tuple,
    language.make_function: _Scope._make_function,
    **dict.fromkeys((language.new_cell, language.closure_cell), _Scope._cell),
    **dict.fromkeys((language.load_cell, language.store_cell), _Scope._cell),
}


def _with_index_spelt(method: ast.expr, constants: Constants, args: Nodes) -> ast.expr:
    """Write `tape.call(getitem, array, index, ...)`, with any slices in the index as `np.s_[:]`."""
    callee, array, index, *value = args

    def spelt(part: ast.expr) -> ast.expr:
        match part:
            case ast.Call(ast.Name("slice"), [_, _, _] as bounds):
                lower, upper, step = (None if getattr(x, "value", x) is None else x for x in bounds)
                return ast.Slice(lower, upper, step)
        return part

    parts = [spelt(part) for part in (index.elts if isinstance(index, ast.Tuple) else [index])]
    if any(isinstance(part, ast.Slice) for part in parts):
        inside = ast.Tuple(parts, ast.Load()) if isinstance(index, ast.Tuple) else parts[0]
        index = ast.Subscript(
            ast.Attribute(constants.node(np), "s_", ast.Load()), inside, ast.Load()
        )
    return ast.Call(method, [callee, array, index, *value], [])


def _starred_call(parts: Nodes, through: ast.expr | None = None) -> ast.expr:
    """Write `callee(*args, **keywords)`, or `through(callee, *args, **keywords)`."""
    callee, args, keywords = parts

    def spread(node: ast.expr) -> Nodes:
        match node:
            case ast.Tuple():
                return node.elts
            case ast.BinOp(op=ast.Add()):
                return spread(node.left) + spread(node.right)
        return [ast.Starred(node, ast.Load())]

    is_empty = isinstance(keywords, ast.Dict) and not keywords.keys
    named = [] if is_empty else [ast.keyword(None, keywords)]
    if through is None:
        return ast.Call(callee, spread(args), named)
    return ast.Call(through, [callee, *spread(args)], named)


def _as_expression(code: CodeType, node: ast.FunctionDef) -> Const | None:
    """Return a lambda as one again, or a generator expression, if the body is still as short."""
    match node.body:
        case [ast.Return(value=ast.expr() as value)] if code.co_name == "<lambda>":
            return Const(Spelt(lambda: ast.Lambda(node.args, value)))
        case [ast.For(target, ast.Name(), [ast.Expr(ast.Yield(ast.expr() as item))]), ast.Return()]:
            if code.co_name == "<genexpr>":
                return _expression(
                    lambda a: ast.GeneratorExp(
                        item, [ast.comprehension(target, _iterable(a[0]), [], 0)]
                    )
                )
    return None


def _iterable(iterator: ast.expr) -> ast.expr:
    match iterator:
        case ast.Call(ast.Name("iter"), [iterable]):
            return iterable
    return iterator


def _cell_names(body: Region) -> dict[Value, str]:
    """Find what the user calls each cell, from the code that reads it."""
    calls = [op for op in walk(body) if isinstance(op, Call)]
    names = {op.args[0]: op.args[1].value for op in calls if op.function is language.load_cell}  # type: ignore[attr-defined]
    tuples = {
        op.results[0]: op.args for op in calls if op.function is language.build_tuple and op.results
    }
    for op in calls:
        if op.function is language.make_function:
            names.update(zip(tuples.get(op.args[2], ()), op.args[1].value.co_freevars))  # type: ignore[attr-defined]
    return names


def _is_unused_display(op: Operation, used: set[Value]) -> bool:
    is_empty = isinstance(op, Call) and op.function is language.build_dict and not op.args
    return is_empty and used.isdisjoint(op.results)


def _signature_of(shown: ShownPiece, adjoint: Function) -> Signature:
    """Return a piece's signature. It takes its leaves by position, and a lone result is bare."""
    outputs, params, names = shown.piece.outputs, adjoint.body.params, dict[int, str]()
    for k in leaf_order(shown):
        names[k] = unused_name(identifier(params[k].name or "value"), names.values())

    def unwrapped(text: str) -> str:
        items = ast.parse(text, mode="eval").body.elts  # type: ignore[attr-defined]
        return ast.unparse(items[0]) if len(items) == 1 else text

    def seed(parameters: list[str]) -> str:
        given = dict(zip(shown.adjoint.seeds, parameters))
        texts = [given.get(k, "_") for k in range(len(outputs.results))]
        target = ast.parse(outputs.text(texts, constant="_"), mode="eval").body
        names = sorted(
            (node for node in ast.walk(target) if isinstance(node, ast.Name)),
            key=lambda node: node.col_offset,
        )
        for k, node in enumerate(names):  # the first place of a result gets all of its seed
            node.id = "_" if any(node.id == other.id for other in names[:k]) else node.id
        return unwrapped(ast.unparse(target))

    return Signature(
        ", ".join(names.values()),
        [names.get(k, "None") for k in range(len(params))],
        value=lambda texts: unwrapped(outputs.text(texts)),
        seed=seed,
    )
