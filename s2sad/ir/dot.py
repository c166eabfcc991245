"""The IR as a picture, in Graphviz's DOT language, and as HTML for notebooks."""

from __future__ import annotations

import html
import operator
import re
import textwrap
from collections.abc import Iterator, Sequence
from itertools import count

from s2sad.ir import primitives
from s2sad.ir.nodes import (
    Call,
    Function,
    If,
    Loop,
    Map,
    Operation,
    Region,
    Value,
    free_variables,
    variables,
    walk,
)
from s2sad.ir.printer import Printer
from s2sad.ir.types import ANY

_SAVED = 'fillcolor="#ffd98a", color="#b36b00"'
_KEPT = 'color="#d08a1e", constraint=false'
_EDGE_OF_REGION = 'style="filled", fillcolor="#e4e4e4"'
_FILLS = {"forward": "#f3f8ff", "pullback": "#fff5f3", "loop": "#00000009", "branch": "#00000000"}
_WIDTH = 48  # of a label, in characters


def _quoted(*lines: str) -> str:
    """Return lines of text as a label.

    Graphviz reads backslashes and entities in a label, and a user's text must stay text.
    """
    pieces = (piece for line in lines for piece in textwrap.wrap(line, _WIDTH))
    printable = ("".join(c if c.isprintable() else "?" for c in piece) for piece in pieces)
    escaped = (re.sub(r'(["\\])', r"\\\1", piece).replace("&", "&amp;") for piece in printable)
    return '"' + "\\n".join(escaped) + '"'


def to_dot(function: Function) -> str:
    """Return a drawing: loops and branches are boxes, and what the pullback keeps is orange."""
    return "\n".join(_Drawing(function).lines()) + "\n"


class _Drawing:
    """The DOT text of one function."""

    def __init__(self, function: Function) -> None:
        self.function, self.printer, self.numbers = function, Printer(), count()
        list(self.printer.function(function))  # so that values are numbered as in the text
        self.sources: dict[Value, str] = {}
        self.forward: set[Value] = set()  # what the pullback can read, once that is being drawn
        self.edges: dict[str, None] = {}
        self.saved = set(free_variables(function.pullback) if function.pullback else ())
        for op in walk(function.body):
            if primitives.is_push(op):
                self.saved.update(variables(op.args))

    def lines(self) -> Iterator[str]:
        function = self.function
        key = ["orange: saved for the pullback"] if self.saved else []
        yield "digraph {"
        yield f'  graph [label={_quoted(function.name, *key)}, labelloc="t", fontname="Helvetica",'
        yield "    newrank=true, ranksep=0.3, nodesep=0.25];"
        yield '  node [shape="box", style="filled,rounded", fillcolor="white",'
        yield '    fontname="Helvetica", fontsize=11, height=0.3];'
        yield '  edge [color="#555555", arrowsize=0.7];'
        for title, region in zip(("forward", "pullback"), function.regions):
            yield from self._box(title, [title], self._region(region, "return"))
            self.forward = set(self.sources)
        yield from self.edges
        yield "}"

    def _box(self, kind: str, title: list[str], contents: Iterator[str]) -> Iterator[str]:
        style = {"loop": "filled,bold", "branch": "dashed"}.get(kind, "filled,rounded")
        yield f"  subgraph cluster_{next(self.numbers)} {{"
        yield f'    label={_quoted(*title)}; labeljust="l"; fontsize=12;'
        yield f'    style="{style}"; fillcolor="{_FILLS[kind]}";'
        yield from (f"  {line}" for line in contents)
        yield "  }"

    def _node(
        self, label: list[str], reads: Sequence[Value], defines: Sequence[Value], style: str = ""
    ) -> tuple[str, str]:
        """Return the name of a new node, and its line."""
        name = f"n{next(self.numbers)}"
        self._link(reads, name)
        self.sources.update(dict.fromkeys(defines, name))
        styles = [f"label={_quoted(*label)}", style]
        if not self.saved.isdisjoint(defines):
            styles.append(_SAVED)
        return name, f"  {name} [{', '.join(filter(None, styles))}];"

    def _link(self, reads: Sequence[Value], name: str, style: str = "") -> None:
        for value in variables(reads):
            if value in self.sources:
                look = _KEPT if value in self.forward else style
                self.edges[f"  {self.sources[value]} -> {name} [{look}];"] = None

    def _typed(self, value: Value) -> str:
        kind = str(value.type).partition("(")[0]
        name = self.printer.operand(value)
        return name if value.type == ANY else f"{name}: {kind}"

    def _region(self, region: Region, end: str, loop: Loop | None = None) -> Iterator[str]:
        """Yield the lines that draw a region.

        Each parameter and each result is a node, and a dashed edge takes state round a loop.
        """
        starts = [loop.iterable, *loop.initial] if loop else [None] * len(region.params)
        names = []
        for param, start in zip(region.params, starts):
            if start or not loop:
                name, line = self._node(
                    [self._typed(param)], [start] if start else [], [param], _EDGE_OF_REGION
                )
                names.append(name)
                yield line
        for op in region.operations:
            yield from self._operation(op)
        if loop:
            for state, result, value in zip(loop.state, loop.results, loop.next_state):
                self._link([value], self.sources[state], 'style="dashed", constraint=false')
                self.sources[result] = self.sources.get(value, self.sources[state])
        results = region.results
        if loop:
            results = [] if loop.is_counted else results[:1]
        if end and results:
            label = [f"{end} {self.printer.operands(results)}"]
            reads = [loop.condition, *results] if loop else results
            yield self._node(label, reads, [], _EDGE_OF_REGION)[1]

    def _operation(self, op: Operation) -> Iterator[str]:
        printer, place = self.printer, op.position
        written = [f"line {place.line}: {place.statement}"] if place and place.statement else []
        results = ", ".join(map(self._typed, op.results))
        if isinstance(op, Call):
            is_tape = op.function is primitives.push or op.function is primitives.pop
            is_write = any(op.function is write for write in primitives.WRITES)
            text = printer.call(op).replace(f"{operator.__name__}.", "", 1)
            style = f'shape="cylinder", {_SAVED}' if is_tape else "penwidth=2" if is_write else ""
            name, line = self._node([text, results], op.operands, op.results, style)
            if is_write or op.function is primitives.push:
                self.sources[op.args[0]] = name  # what reads it later depends on this
            yield line
        elif isinstance(op, Loop):
            heading = ["loop, backwards" if op.reverse else "loop", *written]
            yield from self._box("loop", heading, self._region(op.body, "again if", op))
        elif isinstance(op, Map):
            yield from self._box("loop", ["map", *written], self._region(op.body, ""))
            for read, part in zip(op.reads, op.slices):
                self._link([read.array], self.sources[part])
            label, flows = [printer.heading(op), results], [op.length, *op.body.results]
            yield self._node(label, flows, op.results, 'shape="hexagon", style="filled"')[1]
        else:
            titles = "try", "except"
            if isinstance(op, If):
                titles = f"if {printer.operand(op.condition)}", "else"
            for title, region in zip(titles, op.regions):
                if region.operations or region.params:
                    yield from self._box("branch", [title], self._region(region, ""))
            flows = [*op.operands, *(value for region in op.regions for value in region.results)]
            label = [titles[0], results]
            yield self._node(label, flows, op.results, 'shape="hexagon", style="filled"')[1]


def to_html(function: Function) -> str:
    """Return the text of the IR, with its keywords in bold and its types faint."""

    def mark(match: re.Match[str]) -> str:
        text = html.escape(match[0])
        if match["keyword"]:
            return f"<b>{text}</b>"
        return f'<span style="opacity:0.55">{text}</span>' if match["type"] else text

    pattern = (
        r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|%[\w.]+|(?P<type>: [\w.|]+(?:\[[:,.]*\])?)"""
        r"|(?P<keyword>\b(?:function|pullback|loop|map|reads|by|back|over|while|from|if|else|yield|return)\b)"
        r"|[\w.]+|."
    )
    return f'<pre style="line-height:1.3">{re.sub(pattern, mark, str(function))}</pre>'
