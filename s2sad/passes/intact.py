"""Drops an adjoint's copies of the parameters that its caller promises to leave intact.

A piece copies each parameter that its pullback reads, since the caller may write it meanwhile. For
a large array in a loop that is one copy for each step, where the caller could keep one snapshot.
"""

from __future__ import annotations

from collections.abc import Container, Iterator

from s2sad.analysis.aliases import Aliases
from s2sad.analysis.effects import is_derived_copy
from s2sad.ir.cloning import clone_function
from s2sad.ir.nodes import Call, Function, Value, calls_in, substitute
from s2sad.ir.pruning import remove_operations


def copied_parameters(adjoint: Function) -> tuple[int, ...]:
    """Return the places of the parameters that are copied, and for which a copy would serve too."""
    return tuple(sorted({k for k, _ in _copies(adjoint)}))


def without_copies_of(adjoint: Function, intact: Container[int]) -> Function:
    adjoint = clone_function(adjoint)
    dropped = {op for k, op in _copies(adjoint) if k in intact}
    sources: dict[Value, Value] = {}
    for op in calls_in(adjoint.body):
        if op in dropped:
            sources[op.results[0]] = sources.get(op.args[0], op.args[0])
    for region in adjoint.regions:
        substitute(region, sources)
    remove_operations(adjoint.body, dropped.__contains__)
    return adjoint


def _copies(adjoint: Function) -> Iterator[tuple[int, Call]]:
    """Yield each copy that is only read, of a parameter that is only read or of a view of one."""
    aliases, places = Aliases(adjoint), {param: k for k, param in enumerate(adjoint.body.params)}
    for op in calls_in(adjoint.body):
        if is_derived_copy(op) and op.results:
            source = aliases.root(op.args[0])
            if source in places and all(map(aliases.is_only_read, (source, op.results[0]))):
                yield places[source], op
