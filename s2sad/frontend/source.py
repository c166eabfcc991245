"""Finds the syntax of a live code object.

A file may have changed since it was imported, and one line may hold several lambdas. So a piece
of source counts only if it compiles to the code that is running. Where there is none, source is
recovered from the bytecode.
"""

from __future__ import annotations
import __future__

import ast
import dis
import hashlib
import linecache
import os
import re
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import CodeType
from typing import Any

from s2sad.frontend.bytecode import INLINED, nested_code, same_code
from s2sad.frontend.conversion import to_gast
from s2sad.frontend.grammar import children, is_known, unknown_syntax
from s2sad.frontend.recovery import Recovered, Unrecoverable, recover
from s2sad.support.background import ignoring_warnings
from s2sad.support.errors import CannotCompile, Position
from s2sad.support.frozen import frozen
from s2sad.support.recursion import deep_stack

Node = Any  # a gast node; gast has no type annotations
Place = tuple[int, int, int | None, int | None]
Origin = tuple[str, int]

_ANONYMOUS: dict[type, str] = {
    ast.Lambda: "<lambda>",
    ast.GeneratorExp: "<genexpr>",
    ast.ListComp: "<listcomp>",
    ast.SetComp: "<setcomp>",
    ast.DictComp: "<dictcomp>",
}
_NAMED = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef
_STARTS_STATEMENT = re.compile(r"[\w@]").match
_IS_IMPORT = re.compile(r"(from (?!__future__)[\w.]+ )?import [\w., ]+\n").fullmatch
_FRAMES_PER_LEVEL = 8  # of syntax, as in a long sum, that converting or lowering it may take
_STARTED = time.time() - 1  # when s2sad was imported, by the coarser clock of a file system
_received: dict[Origin, list[list[str]]] = {}


class NoSource(CannotCompile):
    """A code object has no source that can be lowered."""


@frozen()
class Definition:
    """The syntax of one code object, with its source."""

    code: CodeType
    node: Node
    lines: list[str]
    owner: str  # the innermost enclosing class, whose name is part of each private name
    nested: dict[Place, CodeType]  # the live code of the functions and classes that it creates
    file: str
    numbers: list[int] | None = None  # of the lines, if those are recovered and so laid out anew

    def position(self, line: int, statement: str = "") -> Position:
        """Return the position of one of `lines`."""
        number = self.numbers[line - 1] if self.numbers else line
        return Position(self.file, number, self.code.co_name, statement)


def place_of(node: Node) -> Place:
    return node.lineno, node.col_offset, node.end_lineno, node.end_col_offset


def find_definition(code: CodeType) -> Definition:
    file = _file_of(code)
    found = next(filter(None, (_search(code, lines) for lines in sources_of(code))), None)
    if found is None:
        linecache.checkcache(file)  # a module that was reloaded is newer than the cached lines
        found = _search(code, linecache.getlines(file))
    if found is not None:
        return found
    if _was_edited(file, code):
        raise NoSource(
            f"{os.path.basename(file)} has been edited since {code.co_name} was imported",
            Position(file, code.co_firstlineno, code.co_name),
        )
    try:
        return _recovered(code, recover(code))
    except Unrecoverable as error:
        origin = f"{file} does not hold it" if os.path.isfile(file) else f"it came from {file}"
        raise NoSource(
            f"the source of {code.co_name} is not available ({origin}), "
            f"and cannot be recovered from its bytecode ({error})"
        ) from None


def _was_edited(file: str, code: CodeType) -> bool:
    """Tell an edited function from a generated one that only bears the name of a file."""
    if not os.path.isfile(file) or os.path.getmtime(file) < _STARTED:
        return False
    header = {"<lambda>": "lambda", "<genexpr>": "for"}.get(code.co_name)
    pattern = rf"\b{header}\b" if header else rf"\bdef\s+{re.escape(code.co_name)}\b"
    return re.search(pattern, "".join(linecache.getlines(file))) is not None


def _recovered(code: CodeType, found: Recovered) -> Definition:
    """Return the definition in recovered text. Its positions have the lines of the lost source."""
    lines, numbers, quotes = found.text.splitlines(True), [], defaultdict[int, list[str]](list)
    number = code.co_firstlineno
    for index, line in enumerate(lines, 1):
        numbers.append(number := found.origins.get(index, number))
        if index in found.origins:
            quotes[number].append(line.strip())
    shown = ["  ".join(quotes[number]) + "\n" for number in range(1, max(numbers) + 1)]
    file = _stand_in_for(code.co_filename, shown)
    return _Unit(found.tree, found.module).definition(
        found.code, found.twins, code, lines, file, numbers
    )


def _stand_in_for(file: str, lines: list[str]) -> str:
    """Return a name under which `linecache` has these lines, for messages and tracebacks.

    Many functions share a name such as "<string>", so a folder that no message shows tells them
    apart. The path stays inside the package that the file is part of.
    """
    digest = hashlib.sha256("".join(lines).encode(errors="replace")).hexdigest()[:8]
    shown = "<recovered>" if os.path.isfile(file) else os.path.basename(file)
    name = os.path.join("" if file.startswith("<") else file, f"<recovered {digest}>", shown)
    linecache.cache[name] = 0, None, lines, name
    return name


def sources_of(code: CodeType) -> list[list[str]]:
    """Return the lines of each file or cell that a code object may have come from."""
    typed: Any = getattr(linecache, "_getlines_from_code", lambda _: [])  # the prompt's, from 3.13
    own = linecache.getlines(_file_of(code)) or typed(code)
    return [lines for lines in (own, *_received.get(origin_of(code), ())) if lines]


def origin_of(code: CodeType) -> Origin:
    """Return what is left of a place after cloudpickle, which drops the name of the file."""
    return code.co_name, code.co_firstlineno


def receive(origin: Origin, lines: list[str]) -> None:
    """Take note of source that has come from another process."""
    if lines not in (known := _received.setdefault(origin, [])):
        known.insert(0, lines)


def _file_of(code: CodeType) -> str:
    """Return the name under which `linecache` has the source."""
    file = code.co_filename
    if frozen := re.fullmatch("<frozen (.+)>", file):
        return getattr(sys.modules.get(frozen[1]), "__file__", None) or file
    if file not in linecache.cache and not file.startswith("<") and not os.path.exists(file):
        for module in list(sys.modules.values()):  # one in an archive gets it from its loader
            if isinstance(module, type(sys)) and vars(module).get("__file__") == file:
                linecache.lazycache(file, vars(module))
    return file


def _search(code: CodeType, lines: list[str]) -> Definition | None:
    future = code.co_flags & __future__.annotations.compiler_flag
    for text in _texts(lines, code.co_firstlineno):
        try:
            unit = _compile(text, future)
        except RecursionError:  # Python builds a syntax tree less deeply than it compiles one
            where = Position.of(code)
            raise NoSource(f"{code.co_name} has too long an expression to parse", where) from None
        if unit is not None and (fresh := unit.find(code)) is not None:
            return unit.definition(fresh, _twins(fresh, code), code, lines, code.co_filename)
    return None


def _twins(fresh: CodeType, live: CodeType) -> Iterator[tuple[CodeType, CodeType]]:
    for twin, code in zip(nested_code(fresh), nested_code(live)):
        yield from _twins(twin, code) if code.co_name in INLINED else [(twin, code)]


def _texts(lines: list[str], line: int) -> Iterator[str]:
    """Yield the top-level statement that seems to hold a line, which is quick; then everything."""
    if 0 < line <= len(lines):
        start = end = line - 1
        while start > 0 and not _STARTS_STATEMENT(lines[start]):
            start -= 1
        decorating = lines[start].startswith("@")
        for end in range(line, len(lines) + 1):
            if end < len(lines) and _STARTS_STATEMENT(lines[end]):
                if not decorating:
                    break
                decorating = lines[end].startswith("@")
        imports = filter(_IS_IMPORT, lines[:start])  # with them, calls compile as they did before
        yield "\n" * start + "".join([*lines[start:end], "\n", *imports])
    yield "".join(lines)


@lru_cache(maxsize=32)
def _compile(text: str, future: int) -> _Unit | None:
    flags = future | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT  # as in a notebook
    with ignoring_warnings():  # the import has already given them
        try:
            return _Unit(ast.parse(text), compile(text, "", "exec", flags, dont_inherit=True))
        except (SyntaxError, ValueError):
            return None


class _Unit:
    """Compiled text, with the syntax of each of its code objects."""

    def __init__(self, tree: ast.Module, module: CodeType) -> None:
        self.assert_lines: set[int] = set()
        self.scopes = defaultdict[tuple[str, int], list[tuple[Any, str]]](list)
        self.codes: list[CodeType] = []
        self.syntax: dict[int, tuple[Any, str]] = {}  # the node and its class, by id of the code
        self.kinds: set[type[ast.AST]] = set()
        self.depth = 0
        self._index_syntax(tree)
        self._index_code(module)

    def _index_syntax(self, tree: ast.Module) -> None:
        pending: list[tuple[Any, str, int]] = [(tree, "", 0)]
        while pending:
            node, owner, depth = pending.pop()
            self.kinds.add(kind := type(node))
            if kind is ast.Name or kind is ast.Constant or not node._fields:
                self.depth = depth if depth > self.depth else self.depth
                continue
            if isinstance(node, _NAMED):
                line = min([node.lineno, *(each.lineno for each in node.decorator_list)])
                self.scopes[node.name, line].append((node, owner))
            elif type(node) in _ANONYMOUS:
                self.scopes[_ANONYMOUS[type(node)], node.lineno].append((node, owner))
            elif isinstance(node, ast.Assert):
                self.assert_lines.update(range(node.lineno, (node.end_lineno or 0) + 1))
            inner = node.name if isinstance(node, ast.ClassDef) else owner
            for child in children(node):
                pending.append((child, inner, depth + 1))

    def _index_code(self, parent: CodeType) -> None:
        for code in nested_code(parent):
            candidates = self.scopes[code.co_name, code.co_firstlineno]
            if len(candidates) > 1:
                places = _places_that_load(parent, code)
                candidates = [entry for entry in candidates if place_of(entry[0]) in places]
            if candidates:
                self.codes.append(code)
                self.syntax[id(code)] = candidates[0]
            self._index_code(code)

    def find(self, live: CodeType) -> CodeType | None:
        """Return the nearest twin of live code. An edit elsewhere in the file may have moved it."""
        namesakes = [code for code in self.codes if code.co_name == live.co_name]
        namesakes.sort(key=lambda c: (c != live, abs(c.co_firstlineno - live.co_firstlineno)))
        return next((c for c in namesakes if same_code(c, live, self.assert_lines)), None)

    def definition(
        self,
        fresh: CodeType,
        twins: Iterable[tuple[CodeType, CodeType]],
        live: CodeType,
        lines: list[str],
        file: str,
        numbers: list[int] | None = None,
    ) -> Definition:
        """Return the definition of live code.

        `twins` pairs the code that `fresh` creates with the code that `live` does.
        """
        node, owner = self.syntax[id(fresh)]
        if unknown := not all(map(is_known, self.kinds)) and unknown_syntax(node):
            reason = f"{live.co_name} uses syntax that is not supported ({unknown[0]})"
            raise NoSource(reason, Position(file, unknown[1], live.co_name))
        known = ((self.syntax.get(id(twin)), code) for twin, code in twins)
        nested = {place_of(entry[0]): code for entry, code in known if entry}
        deep_stack.widen(_FRAMES_PER_LEVEL * self.depth)
        return Definition(live, to_gast(node), lines, owner, nested, file, numbers)


def _places_that_load(parent: CodeType, code: CodeType) -> list[tuple[int | None, ...]]:
    return [
        (where.lineno, where.col_offset, where.end_lineno, where.end_col_offset)
        for step in dis.get_instructions(parent)
        if step.argval is code and (where := step.positions)
    ]
