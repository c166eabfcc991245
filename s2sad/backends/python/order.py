"""Delays assignments, so that a variable's new value need not exist beside its old one.

y_1 = np.sin(y)                saved.append(y)
saved.append(y)    becomes     y = np.sin(y)
y = y_1
"""

from __future__ import annotations

from s2sad.backends.python.program import Assign, Block, Do, Statement
from s2sad.ir.nodes import Value

_REACH = 16  # in statements


def delay_updates(block: Block, same_line: bool) -> Block:
    """Move each assignment past the last use of its variable's old value.

    With `same_line`, the work of each source statement stays together under its comment.
    """
    block = list(block)
    for index in reversed(range(len(block))):
        statement = block[index]
        if isinstance(statement, Assign) and not (statement.value.ordered or statement.unpacks):
            if steps := _delay(statement, block[index + 1 : index + 1 + _REACH], same_line):
                block[index : index + steps + 1] = [
                    *block[index + 1 : index + steps + 1],
                    statement,
                ]
    return block


def _delay(assign: Assign, later: Block, same_line: bool) -> int:
    """Count the statements that come before the last use of the old value, if all can be passed."""
    target, steps = assign.targets[0], 0
    for count, other in enumerate(later if target.name else (), 1):
        reads = _reads_if_passable(assign, other)
        if reads is None or target in reads or (same_line and not _on_one_line(other, assign)):
            break
        if any(value.name == target.name for value in reads):
            steps = count
    return steps


def _reads_if_passable(assign: Assign, other: Statement) -> tuple[Value, ...] | None:
    if isinstance(other, Assign) and not other.value.ordered:
        return other.value.reads
    if isinstance(other, Do) and (assign.can_wait or not other.has_effect):
        return other.reads
    return None


def _on_one_line(a: Statement, b: Statement) -> bool:
    return a.position is b.position or _line(a) == _line(b)


def _line(statement: Statement) -> object:
    position = statement.position
    return position and [(place.file, place.statement) for place in position.stack()[:1]]
