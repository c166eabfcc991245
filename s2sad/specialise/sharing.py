"""The check that copying arrays into columns and out of them changes nothing.

Python would share an array where a column copies it. That is the same while nothing is written.
If an array that was read from a column is written, as by `p.velocity += change`, the column hands
out views instead. It must then be the only owner of each array that it was given.
"""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, NoReturn

from s2sad.analysis.aliases import Aliases
from s2sad.ir.nodes import Call, Function, Operation, Value, substitute
from s2sad.ir.pruning import remove_operations
from s2sad.ir.types import Array
from s2sad.specialise.gathering import POOLED, Pool
from s2sad.support.errors import CannotCompile
from s2sad.support.graphs import closure

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer


def check_sharing(t: Tracer, function: Function, is_strict: bool) -> None:
    """Make views of the copies that are written, or raise `CannotCompile` if that is not enough.

    If it `is_strict`, what the function hands on may be written afterwards.
    """
    if not t.array_copies:
        return
    aliases = Aliases(function)
    copies = [op for _, op in t.array_copies if isinstance(op, Call) and op in aliases.moments]
    loads, stores = [op for op in copies if op.results], [op for op in copies if not op.results]
    _check_handed_on(aliases, function, loads, stores, is_strict)
    written = [op for op in loads if aliases.is_written_after(op.results[0], op)]
    viewed = _versions(aliases, [op.args[0] for op in written])
    if viewed:
        _note_written_pools(t, viewed.intersection(function.body.params), written[0])
        moves = [op for op in stores if aliases.root(op.args[0]) in viewed]
        if (op := _first_unmoved(aliases, function, moves, loads, stores)) is not None:
            t.loops.wanted |= t.loops.with_arrays  # in a table, they would not be copied again
            _decline(op)
        views = {op for op in loads if aliases.root(op.args[0]) in viewed}
        _leave_out(function, views)
        aliases = Aliases(function)
        _require_current(aliases, viewed)
        for op in loads:
            if op not in views and aliases.is_written_after(op.results[0], op):
                _decline(op)
    for op in stores:
        if aliases.is_written_after(op.args[2], op):
            _decline(op)


def _check_handed_on(
    aliases: Aliases, function: Function, loads: list[Call], stores: list[Call], is_strict: bool
) -> None:
    """Check that no array leaves both as itself and as a copy, or as two copies."""
    params = set(function.body.params)
    results = [value for value in function.body.results if isinstance(value.type, Array)]
    handed = _versions(aliases, results)
    kept = [op for op in stores if aliases.root(op.args[0]) in handed]
    stored = aliases.sharing_any(op.args[2] for op in kept)
    leaving = [op for op in loads if aliases.is_returned(op.results[0]) or op.results[0] in stored]
    sources = set[Value]()  # the columns from which an array leaves
    for op in leaving:
        root = aliases.root(op.args[0])
        is_repeated = sum(aliases.may_alias(op.results[0], result) for result in results) > 1
        if root in params or (is_strict and (root in handed | sources or is_repeated)):
            _decline_to_hand_on(op)
        sources |= _versions(aliases, [root])
    if not is_strict:
        return
    visible = [op for op in stores if aliases.root(op.args[0]) in handed | sources]
    holders = Counter(root for op in visible for root in aliases.sharing(op.args[2]))
    shared = params | {op.results[0] for op in loads}
    for op in visible:
        item, loops = op.args[2], aliases.moments[op].loops
        is_fresh = aliases.born(aliases.root(item)) > max(loops, default=0) or op not in kept
        is_alone = all(root not in shared and holders[root] == 1 for root in aliases.sharing(item))
        if not (is_fresh and is_alone) or aliases.is_returned(item):
            _decline_to_hand_on(op)


def _decline_to_hand_on(op: Operation) -> NoReturn:
    raise CannotCompile("it hands on an array that a long list holds too", op.position)


def _note_written_pools(t: Tracer, leaves: set[Value], op: Call) -> None:
    """Note that the pools of some leaves are written.

    Arrays from outside can be written only if they are in a pool, which is written back.
    """
    pools = {pool.leaves[0]: pool for pool in t.loops.tables.values() if isinstance(pool, Pool)}
    for leaf in leaves:
        if leaf not in pools:
            t.loops.wanted.add(POOLED)
            _decline(op)
        pools[leaf].is_written = True


def _decline(op: Operation) -> NoReturn:
    reason = "an array is written while a list that changes its length holds it"
    raise CannotCompile(reason, op.position)


def _versions(aliases: Aliases, arrays: list[Value]) -> set[Value]:
    """Return all the roots that stand for the same columns, at one time or another."""
    return closure(map(aliases.root, arrays), aliases.sharing)


def _first_unmoved(
    aliases: Aliases, function: Function, moves: list[Call], loads: list[Call], stores: list[Call]
) -> Call | None:
    """Return the first store of an array that was not made for its column, or has a later use."""
    owned = {*function.body.params, *(op.results[0] for op in loads)}
    holders = Counter(root for op in stores for root in aliases.sharing(op.args[2]))
    for op in moves:
        for root in aliases.sharing(op.args[2]):
            if root in owned or holders[root] > 1 or aliases.is_read_after(root, op):
                return op
    return None


def _leave_out(function: Function, copies: set[Call]) -> None:
    remove_operations(function.body, copies.__contains__)
    substitute(function.body, {op.results[0]: op.args[0] for op in copies})


def _require_current(aliases: Aliases, columns: set[Value]) -> None:
    """Check that no view of a column outlasts a change through a later version.

    A column moves when it grows.
    """
    for root in columns:
        for op in aliases.writes.get(root, ()):
            if any(aliases.is_read_after(other, op) for other in aliases.sharing(root) - {root}):
                _decline(op)
