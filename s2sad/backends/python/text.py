"""A syntax tree as text. No other module knows of astor."""

from __future__ import annotations

import ast
import textwrap
import tokenize
import warnings
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from s2sad.backends.python.program import Comment

with warnings.catch_warnings():
    warnings.simplefilter("ignore", DeprecationWarning)  # it names nodes that Python has retired
    import astor

_COLUMNS = 100


class _Generator(astor.SourceGenerator):  # type: ignore[misc]
    """astor lays out the statements. It predates today's subscripts, so expressions go to `ast`."""

    def visit(self, node: ast.AST) -> None:
        if isinstance(node, ast.Tuple) and node.elts:
            text = ast.unparse(node)  # a whole target or value needs brackets only to be wrapped
            self.write(text if len(text) > _COLUMNS - 24 else text[1:-1])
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
    return "\n".join(piece for line in lines for piece in _wrapped(line.rstrip()))


def _echoes(line: str, *neighbours: str) -> bool:
    """Tell whether a line is a comment that only repeats the header of a branch."""
    text = line.strip()
    return text.endswith(":") and any(text == f"# {other.strip()}" for other in neighbours)


def _wrapped(line: str) -> Iterator[str]:
    """Break a long line after commas that are inside brackets, and a long comment at spaces."""
    text = line.lstrip()
    indent = line.removesuffix(text)
    if len(line) <= _COLUMNS:
        yield line
    elif text.startswith("#"):
        yield from textwrap.wrap(
            text, _COLUMNS, initial_indent=indent, subsequent_indent=f"{indent}#     "
        )
    else:
        current = indent
        for piece in _pieces(text):
            if current.strip() and len(current + piece.rstrip()) > _COLUMNS:
                yield current.rstrip()
                current = indent + " " * (8 if text.endswith(":") else 4)
            current += piece
        yield current


def _pieces(text: str) -> Iterator[str]:
    """Split after the outermost commas that are inside brackets."""
    depth, commas = 0, defaultdict(list)
    for token in tokenize.generate_tokens(iter([text, ""]).__next__):
        if token.type == tokenize.OP:
            depth += (token.string in "([{") - (token.string in ")]}")
            if token.string == "," and depth and text[token.end[1]] == " ":
                commas[depth].append(token.end[1] + 1)
    for start, end in pairwise([0, *commas[min(commas, default=0)], len(text)]):
        yield text[start:end]
