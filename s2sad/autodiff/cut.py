"""Chooses what to save and what to compute again, at the least total cost.

This is a minimum cut. Each value is two nodes, "made" and "available", joined by the cost of
saving it. The source pays for making a value again, which needs its operands to be available.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence

from s2sad.ir.nodes import Value
from s2sad.support.frozen import frozen

NEVER = 1 << 60
Node = tuple[Value, bool]  # True for "available"


@frozen()
class Costs:
    """What it costs to save a value, and to compute it again from its operands."""

    save: int
    recompute: int = NEVER
    operands: Sequence[Value] = ()


def cheapest_to_save(needed: Iterable[Value], costs_of: Callable[[Value], Costs]) -> set[Value]:
    needed = list(needed)
    supply: dict[Node, int] = {}
    into: dict[Node, dict[Node, int]] = defaultdict(dict)  # capacity left, by head and then tail
    pending = list(needed)
    while pending:
        if ((value := pending.pop()), False) not in supply:
            costs = costs_of(value)
            supply[value, False], into[value, True][value, False] = costs.recompute, costs.save
            into[value, False].update(((operand, True), NEVER) for operand in costs.operands)
            pending += costs.operands
    behind: set[Node] = set()  # nodes to which no more can flow
    for value in needed:
        while _augment((value, True), supply, into, behind):
            pass
    return {
        value for value, is_available in behind if is_available and (value, False) not in behind
    }


def _augment(
    end: Node, supply: dict[Node, int], into: dict[Node, dict[Node, int]], behind: set[Node]
) -> bool:
    """Push flow to `end` along a shortest path, or else note all that lies behind it."""
    toward: dict[Node, Node] = {end: end}
    queue = deque([end])
    while queue:
        if supply.get(node := queue.popleft(), 0) > 0:
            path = [node]
            while path[-1] != end:
                path.append(toward[path[-1]])
            steps = list(zip(path, path[1:]))
            amount = min([supply[node], *(into[head][tail] for tail, head in steps)])
            supply[node] -= amount
            for tail, head in steps:
                into[head][tail] -= amount
                into[tail][head] = into[tail].get(head, 0) + amount
            return True
        for tail, capacity in into[node].items():
            if capacity > 0 and tail not in toward and tail not in behind:
                toward[tail] = node
                queue.append(tail)
    behind.update(toward)
    return False
