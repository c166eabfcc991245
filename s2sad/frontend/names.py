"""Where each of a function's names lives: in an SSA variable, in a cell, or in the globals."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial

import gast

from s2sad.frontend import grammar
from s2sad.frontend.bytecode import parameter_names
from s2sad.frontend.paths import FALSE, TRUE, PathBuilder, bound
from s2sad.frontend.source import Definition, Node
from s2sad.ir import language
from s2sad.ir.nodes import Value
from s2sad.support.errors import Position

_DEFINITIONS = gast.FunctionDef, gast.AsyncFunctionDef, gast.ClassDef
_LEAVES = {gast.Name, gast.Constant}
_JUMPS = gast.Return, gast.Break, gast.Continue


def walk_scope(nodes: Iterable[Node]) -> Iterator[Node]:
    """Yield the syntax that belongs to one function, in order."""
    pending = list(nodes)[::-1]
    while pending:
        yield (node := pending.pop())
        if type(node) in _LEAVES or not node._fields:
            continue
        children: list[Node] = grammar.children(node)
        if isinstance(node, _DEFINITIONS):
            children = children[: 0 if isinstance(node, gast.ClassDef) else 1] + node.decorator_list
        elif isinstance(node, gast.Lambda):
            children = [node.args]
        elif isinstance(node, gast.comprehension):
            children.remove(node.target)
        pending += children[::-1]


def assigned_names(nodes: Iterable[Node]) -> list[str]:
    """Return the names that this syntax binds or deletes in its own function."""
    return _bound_by(walk_scope(nodes))


def _bound_by(nodes: Iterable[Node]) -> list[str]:
    names: list[str | None] = []
    for node in nodes:
        if isinstance(node, gast.Name):
            if isinstance(node.ctx, gast.Store | gast.Del):
                names.append(node.id)
        elif isinstance(node, (*_DEFINITIONS, gast.MatchAs, gast.MatchStar)):
            names.append(node.name)
        elif isinstance(node, gast.MatchMapping):
            names.append(node.rest)
        elif isinstance(node, gast.alias):
            names.append(node.asname or node.name.partition(".")[0])
    return [name for name in dict.fromkeys(names) if name]


def _may_bind_or_jump(node: Node) -> bool:
    if type(node) is gast.Name:
        return type(node.ctx) is not gast.Load
    return bool(node._fields) and not isinstance(node, gast.expr) or isinstance(node, _JUMPS)


def _mentions(nodes: Iterable[Node]) -> Counter[str]:
    return Counter(node.id for node in walk_scope(nodes) if isinstance(node, gast.Name))


def _seen_after_errors(body: list[Node], nodes: list[Node]) -> Iterator[str]:
    """Yield the names that may be read after an exception has cut short their assignments."""
    guards = [node for node in nodes if isinstance(node, gast.Try | gast.With)]
    if not guards:
        return
    everywhere = _mentions(body)
    loops = [node for node in nodes if isinstance(node, gast.For | gast.While)]
    repeated = set(walk_scope(loops))
    for guard in guards:
        parts = [[guard]] if isinstance(guard, gast.With) else [guard.body]
        if getattr(guard, "finalbody", None):
            parts.append([*guard.handlers, *guard.orelse])
        for part in parts:
            inside = _mentions(part)
            for name in assigned_names(part):
                if guard in repeated or everywhere[name] > inside[name]:
                    yield name


def _deleted(nodes: list[Node]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, gast.Name) and isinstance(node.ctx, gast.Del):
            yield node.id
        elif isinstance(node, gast.ExceptHandler) and node.name:
            yield node.name.id


class Names(PathBuilder):
    """Loads and stores names. A comprehension's variable has a key of its own, `name#depth`."""

    def __init__(self, definition: Definition, body: list[Node], position: Position) -> None:
        super().__init__(position)
        self.definition, code = definition, definition.code
        self.function = Value(name="function")
        self.parameters = [Value(name=name) for name in parameter_names(code)]
        self.comprehensions: list[dict[str, str]] = []

        nodes = [node for node in walk_scope(body) if _may_bind_or_jump(node)]
        declared = [name for node in nodes if isinstance(node, gast.Global) for name in node.names]
        foreign = {*map(self.mangle, declared), *code.co_freevars}
        names = [*parameter_names(code), *map(self.mangle, _bound_by(nodes))]
        self.locals = dict.fromkeys(name for name in names if name not in foreign)
        self.jump_lines = sorted(node.lineno for node in nodes if isinstance(node, _JUMPS))
        self.deleted = set(map(self.mangle, _deleted(nodes)))
        self.captured = {name for inner in definition.nested.values() for name in inner.co_freevars}

        self.cells = {
            name: self.call(language.closure_cell, self.function, name) for name in code.co_freevars
        }
        in_cells = self.captured.union(map(self.mangle, _seen_after_errors(body, nodes)))
        given = {parameter.name: parameter for parameter in self.parameters}
        for name in self.locals:
            contents = [given[name]] if name in given else []
            if name in in_cells:
                self.cells[name] = self.call(language.new_cell, *contents)
            elif contents:
                self.store(name, *contents)

    def mangle(self, name: str) -> str:
        owner = self.definition.owner.lstrip("_")
        private = name.startswith("__") and not name.endswith("__") and "." not in name
        return f"_{owner}{name}" if owner and private else name

    def key(self, name: str) -> str | None:
        """Return the key of a name's variable or cell, or None for a global."""
        name = self.mangle(name)
        for scope in reversed(self.comprehensions):
            if name in scope:
                return scope[name]
        return name if name in self.cells or name in self.locals else None

    def load(self, name: str) -> Value:
        key, name = self.key(name), self.mangle(name)
        if key is None:
            return self.call(language.load_global, self.function, name)
        if key in self.cells:
            return self.call(language.load_cell, self.cells[key], name)
        is_bound = self.path.variables.get(bound(key), FALSE)
        if is_bound is FALSE or key not in self.path.variables:
            return self.call(language.unbound, name)
        self.choose(is_bound, lambda: None, partial(self._raise_unbound, name))
        self.path.variables[bound(key)] = TRUE
        return self.path.variables[key]

    def _raise_unbound(self, name: str) -> None:
        self.call(language.unbound, name)
        self.path.raised = True

    def store(self, name: str, value: Value) -> None:
        if type(value) is Value and not value.name:
            value.name = name
        key = self.key(name)
        if key is None:
            self.call(language.store_global, self.function, self.mangle(name), value)
        elif key in self.cells:
            self.call(language.store_cell, self.cells[key], value)
        else:
            self.path.variables.update({key: value, bound(key): TRUE})

    def delete(self, name: str) -> None:
        key = self.key(name)
        if key is None:
            self.call(operator.delitem, self.globals(), self.mangle(name))
        elif key in self.cells:
            self.call(delattr, self.cells[key], "cell_contents")
        else:
            self.path.variables[bound(key)] = FALSE

    def carried(self, nodes: Iterable[Node]) -> Iterator[str]:
        """Yield the keys of the variables that a loop over this syntax may change."""
        for key in map(self.key, assigned_names(nodes)):
            if key is not None and key not in self.cells:
                yield key
                if key in self.deleted or self.path.variables.get(bound(key)) is not TRUE:
                    yield bound(key)

    @contextmanager
    def comprehension_scope(self, targets: Iterable[Node]) -> Iterator[None]:
        names = map(self.mangle, assigned_names(targets))
        scope = {name: f"{name}#{len(self.comprehensions)}" for name in names}
        for name, key in scope.items():
            if name in self.captured:
                self.cells[key] = self.call(language.new_cell)
        self.comprehensions.append(scope)
        yield
        self.comprehensions.pop()

    def globals(self) -> Value:
        return self.call(getattr, self.function, "__globals__")

    def snapshot(self) -> Value:
        """Emit what `locals()` gives."""
        snapshot = self.call(language.build_dict)

        def add(name: str) -> None:
            self.call(operator.setitem, snapshot, name, self.load(name))

        inner = [name for scope in self.comprehensions for name in scope]
        for name in dict.fromkeys([*self.locals, *self.definition.code.co_freevars, *inner]):
            key = self.key(name) or name
            is_bound = self.path.variables.get(bound(key), FALSE)
            if key in self.cells:  # cells compare by contents, and empty ones are equal
                empty = self.call(language.new_cell)
                is_bound = self.call(operator.ne, self.cells[key], empty)
            self.choose(is_bound, partial(add, name))
        return snapshot
