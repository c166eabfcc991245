"""Gives each subroutine that a dump calls a definition of its own."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace

from s2sad.backends.python.constants import WrittenConstants, identifier
from s2sad.backends.python.program import Comment, store
from s2sad.ir.nodes import Const, Function
from s2sad.ir.subroutines import Subroutine, subroutine_calls


class SubroutineDefinitions:
    """The subroutines of one module. Those that come out as the same text are written once."""

    def __init__(
        self, constants: WrittenConstants, define: Callable[[Function], ast.FunctionDef]
    ) -> None:
        self._constants, self._define = constants, define
        self._names: dict[tuple[str, ...], str] = {}  # by the text
        self._adjoints: set[str] = set()
        self._trees: dict[Subroutine, ast.FunctionDef | None] = {}

    @property
    def definitions(self) -> list[ast.stmt]:
        """Return them in the order of their first calls, so that a caller comes first."""
        return [tree for tree in self._trees.values() if tree]

    def add_callees(self, function: Function) -> None:
        for op in subroutine_calls(function):
            if op.function not in self._trees:
                self._add(op.function)

    def _add(self, callee: Subroutine) -> None:
        function, self._trees[callee] = callee.function, None
        if not function.body.results:
            function = replace(function, body=replace(function.body, results=[Const(None)]))
        tree = self._define(function)
        text = *callee.remarks, ast.dump(tree)
        if text not in self._names:
            tree.name = self._names[text] = self._constants.claim(identifier(function.name))
            tree.body[:0] = map(Comment, callee.remarks)
            self._trees[callee] = tree
            if function.pullback:
                self._adjoints.add(tree.name)
        self._constants.defined[id(callee)] = self._names[text], callee

    def pair_up(self, tree: ast.FunctionDef) -> None:
        """Write `(a, b), pullback = ...` where the IR has the results of an adjoint in a row."""
        for node in ast.walk(tree):
            match node:
                case ast.Assign([ast.Tuple([*results, pullback]) as row], ast.Call(ast.Name(name))):
                    if name in self._adjoints and len(results) != 1:
                        first = ast.Tuple(results, ast.Store()) if results else store("_")
                        row.elts = [first, pullback]
