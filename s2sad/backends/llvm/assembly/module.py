"""The text of an LLVM module while it is written: procedures, made of nested scopes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from typing import Any


class CodeScope:
    """A run of code, and what is known there. All that its parent defined before it dominates it.

    Code can be added to the end of a scope after later code was written. That is how a check
    moves in front of its loop, and how both branches of an `if` pass on their results.
    """

    def __init__(self, parent: CodeScope | None, *, repeats: bool = False) -> None:
        self.parent = parent
        self.lines: list[str | CodeScope] = []
        self.known: dict[str, Any] = {}  # pure instructions by their text, and facts
        self.equalities: dict[Any, Any] = dict(parent.equalities) if parent else {}
        self.allocas: list[str] = parent.allocas if parent else []
        self.in_loop: bool = repeats or (parent is not None and parent.in_loop)

    def recall(self, text: str) -> Any:
        scope: CodeScope | None = self
        while scope is not None:
            if (found := scope.known.get(text)) is not None:
                return found
            scope = scope.parent
        return None

    def is_within(self, other: CodeScope | None) -> bool:
        """Tell whether what `other` defines can be read here. None is the scope of constants."""
        scope: CodeScope | None = self
        while scope is not other and scope is not None:
            scope = scope.parent
        return scope is other

    def flattened(self) -> Iterator[str]:
        for line in self.lines:
            if isinstance(line, CodeScope):
                yield from line.flattened()
            else:
                yield line


class LlvmModule:
    """An LLVM module that is being written: its definitions, and the scope that code goes into."""

    def __init__(self) -> None:
        self.scope = CodeScope(None)
        self.types: dict[str, str] = {}  # of each register, by name
        self.definitions: dict[str, str] = {}  # of procedures and variables, by symbol
        self.declarations: dict[str, str] = {}
        self.is_array_code = False  # whether the code being written acts on an array's elements
        self.is_vector_code = False  # and whether it is in a loop that is meant to be vectorised
        self.wide_angles: list[Any] = []  # conditions under which vector code is not accurate
        self._metadata: dict[str, int] = {}
        self._serials = count()

    def serial(self) -> int:
        return next(self._serials)

    def register(self, type: str) -> str:
        name = f"%v{next(self._serials)}"
        self.types[name] = type
        return name

    def metadata(self, items: str, *, distinct: bool = False) -> str:
        """Name a metadata node. A distinct one with items starts with itself, as a loop's must."""
        number = len(self._metadata)
        items = f"!{number}, {items}" if distinct and items else items
        text = f"distinct !{{{items}}}" if distinct else f"!{{{items}}}"
        return f"!{self._metadata.setdefault(text, number)}"

    def imports(self) -> list[str]:
        """Return the symbols that the process has to provide."""
        names = self.declarations.keys() - self.definitions.keys()
        return sorted(name for name in names if not name.startswith("llvm."))

    def text(self) -> str:
        declared = (text for n, text in self.declarations.items() if n not in self.definitions)
        nodes = (f"!{number} = {text}" for text, number in self._metadata.items())
        return "\n".join([*declared, "", *self.definitions.values(), *nodes, ""])


_current = ContextVar[LlvmModule]("module")
module = _current.get


@contextmanager
def building() -> Iterator[LlvmModule]:
    """Start a module. Every instruction that is made meanwhile goes into it."""
    token = _current.set(LlvmModule())
    try:
        yield module()
    finally:
        _current.reset(token)


@contextmanager
def inside(scope: CodeScope) -> Iterator[CodeScope]:
    current = module()
    outer, current.scope = current.scope, scope
    try:
        yield scope
    finally:
        current.scope = outer


def write(*lines: str | CodeScope) -> None:
    module().scope.lines.extend(lines)


def define(name: str, header: str, scope: CodeScope) -> None:
    lines = [*scope.allocas, *scope.flattened()]
    body = "\n".join(line if line[-1] == ":" else "  " + line for line in lines)
    module().definitions[name] = f"define {header} {{\n{body}\n}}\n"
