"""A syntax tree as text. No other module knows of astor."""

from __future__ import annotations

import ast
import warnings

from s2sad.backends.python.program import Comment
from s2sad.backends.python.wrapping import wrapped

with warnings.catch_warnings():
    warnings.simplefilter("ignore", DeprecationWarning)  # it names nodes that Python has retired
    import astor


class _Generator(astor.SourceGenerator):  # type: ignore[misc]
    """astor lays out the statements. It predates today's subscripts, so expressions go to `ast`."""

    def visit(self, node: ast.AST) -> None:
        if isinstance(node, ast.Tuple) and node.elts:
            self.write(ast.unparse(node)[1:-1])  # a whole target or value needs no brackets
        elif isinstance(node, ast.NamedExpr):
            self.write(ast.unparse(node)[1:-1])
        elif isinstance(node, ast.expr | ast.arguments):
            self.write(ast.unparse(node))
        elif isinstance(node, Comment):
            self.statement(node, node.text and f"# {' '.join(node.text.split())}")
        else:
            super().visit(node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> None:
        for decorator in node.decorator_list:
            self.statement(node, "@", decorator)
        self.statement(node, f"def {node.name}(", node.args, "):")
        self.body(node.body)


def to_text(body: list[ast.stmt]) -> str:
    generator = _Generator("    ")
    generator.visit(ast.Module(body, []))
    lines = "".join(generator.result).strip("\n").split("\n")
    neighbours = zip(["", *lines], lines, [*lines[1:], ""])
    lines = [line for before, line, after in neighbours if not _echoes(line, before, after)]
    return fitted("\n".join(lines))


def helper_text(definition: ast.stmt) -> str:
    return fitted(ast.unparse(definition))


def fitted(text: str) -> str:
    return "\n".join(piece for line in text.split("\n") for piece in wrapped(line.rstrip()))


def _echoes(line: str, *neighbours: str) -> bool:
    """Tell whether a line is a comment that only repeats the header of a branch."""
    text = line.strip()
    return text.endswith(":") and any(text == f"# {other.strip()}" for other in neighbours)
