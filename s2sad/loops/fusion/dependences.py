"""Which operations and statements of a block must stay in order, and how far they may be fused."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache

from s2sad.analysis.effects import arrays_read, is_view, written_by
from s2sad.ir.nodes import Call, Value, reads
from s2sad.ir.types import Array, TapeType
from s2sad.loops.fusion.block import Node, StraightBlock
from s2sad.loops.fusion.statements import Assignment, Load, leaves, shared_depth

# For each node, the earlier ones that it depends on, and how many loops it may share with each.
Dependences = dict[Node, dict[Node, int]]
_Use = tuple[Node, Value, bool, Load | None]  # who, which memory, whether it writes, and how


def live(nodes: Sequence[Node]) -> list[Node]:
    """Drop the statements whose results nothing reads."""
    read, kept = set[object](), []
    for node in reversed(nodes):
        if isinstance(node, Assignment):
            buffer = node.target.buffer
            if not (buffer.is_pinned or buffer in read):
                continue
            read.update(load.buffer for load in node.loads)
        kept.append(node)
    return kept[::-1]


def find_dependences(nodes: Sequence[Node], block: StraightBlock) -> Dependences:
    found: Dependences = {node: {} for node in nodes}
    definitions: dict[Value, Node] = {}
    uses: dict[object, list[_Use]] = defaultdict(list)
    may_overlap = cache(block.flows.may_overlap)
    last_with_tape: Node | None = None

    def add(node: Node, earlier: Node | None, depth: int = 0) -> None:
        if earlier is not None and earlier is not node:
            found[node][earlier] = min(depth, found[node].get(earlier, depth))

    for node in nodes:
        if isinstance(node, Assignment):
            for value in _values_read(node):
                add(node, definitions.get(value))
            for load in node.loads:
                if producer := load.buffer.producer:
                    add(node, producer, shared_depth(producer.target, load))
            if not node.is_store:
                definitions[node.target.buffer.value] = node
        else:
            values = list(reads(node))
            for value in values:
                add(node, definitions.get(value))
            definitions.update(dict.fromkeys(node.results, node))
            if any(isinstance(value.type, TapeType) for value in (*values, *node.results)):
                add(node, last_with_tape)
                last_with_tape = node
        for use in _memory_uses(node):
            _, array, writes, access = use
            if block.is_written(array):
                earlier_uses = uses[block.flows[array]]
                for earlier, other, wrote, how in earlier_uses:
                    if (writes or wrote) and may_overlap(array, other):
                        add(node, earlier, _depth_in_common(access, how))
                earlier_uses.append(use)
    return found


def _depth_in_common(a: Load | None, b: Load | None) -> int:
    return shared_depth(a, b) if a and b and a.buffer is b.buffer else 0


def _values_read(statement: Assignment) -> Iterator[Value]:
    """Yield the values that have to be whole before a statement starts."""
    yield from statement.lengths
    for leaf in leaves(statement.expression):
        if not isinstance(leaf, Load):
            yield leaf
        elif leaf.buffer.producer is None:
            yield from (leaf.buffer.value, *leaf.buffer.guards)
    if statement.is_store:
        yield from (statement.target.buffer.value, *statement.target.buffer.guards)


def _memory_uses(node: Node) -> list[_Use]:
    if isinstance(node, Assignment):
        stores = [(node.target, True)] if node.is_store else []
        accesses = [*((load, False) for load in node.loads), *stores]
        return [
            *((node, array, False, None) for array in node.tables),
            *((node, load.buffer.origin, writes, load) for load, writes in accesses),
        ]
    if isinstance(node, Call):
        arrays = [] if is_view(node) else arrays_read(node)
    else:
        arrays = [value for value in reads(node) if isinstance(value.type, Array)]
    return [
        *((node, array, False, None) for array in arrays),
        *((node, array, True, None) for array in written_by(node)),
    ]
