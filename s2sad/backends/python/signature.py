"""How a dump presents a flat function: with the user's parameters and structured results."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


def _bare(texts: list[str]) -> str:
    return texts[0] if len(texts) == 1 else f"({', '.join(texts)})"


@dataclass
class Signature:
    parameters: str  # the text between the parentheses of the `def`
    inputs: list[str]  # an expression for each parameter of the body
    reserved: set[str] = field(default_factory=set)  # the names that those expressions use
    value: Callable[[list[str]], str] = _bare  # from the body's results to what is returned
    gradient: Callable[[list[str]], str] = _bare  # likewise for the pullback
    seed: Callable[[list[str]], str] | None = None  # from its parameters to a target for one seed
    seed_parts: Callable[[str], list[str]] | None = None  # or from one seed to those parameters
    imports: list[str] = field(default_factory=list)
    defaults: dict[str, Any] = field(default_factory=dict)  # that are too long for `parameters`
    checks: list[str] = field(default_factory=list)  # statements that come first

    @property
    def arguments(self) -> ast.arguments:
        definition = ast.parse(f"def f({self.parameters}): pass").body[0]
        assert isinstance(definition, ast.FunctionDef)
        return definition.args

    @property
    def parameter_names(self) -> set[str]:
        return {node.arg for node in ast.walk(self.arguments) if isinstance(node, ast.arg)}

    @property
    def names(self) -> set[str]:
        return self.reserved | self.parameter_names
