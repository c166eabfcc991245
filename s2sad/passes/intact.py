"""Drops an adjoint's copies of the parameters that its caller promises to leave intact.

A piece copies each parameter that its pullback reads, since the caller may write it meanwhile. For
a large array in a loop that is one copy for each step, where the caller could keep one snapshot.
"""

from __future__ import annotations

from collections.abc import Container, Iterator

import numpy as np

from s2sad.analysis.aliases import Aliases
from s2sad.ir.cloning import clone_function
from s2sad.ir.nodes import Call, Function, Region, Value, substitute, walk


def copied_parameters(adjoint: Function) -> tuple[int, ...]:
    """Return the places of the parameters that are copied, and for which a copy would serve too."""
    return tuple(sorted({k for k, _ in _copies(adjoint)}))


def without_copies_of(adjoint: Function, intact: Container[int]) -> Function:
    adjoint = clone_function(adjoint)
    dropped = {op for k, op in _copies(adjoint) if k in intact}
    sources: dict[Value, Value] = {}
    for op in walk(adjoint.body):
        if op in dropped and isinstance(op, Call):
            sources[op.results[0]] = sources.get(op.args[0], op.args[0])
    for region in adjoint.regions:
        substitute(region, sources)
    _remove(adjoint.body, dropped)
    return adjoint


def _copies(adjoint: Function) -> Iterator[tuple[int, Call]]:
    """Yield each copy that is only read, of a parameter that is only read or of a view of one."""
    aliases, places = Aliases(adjoint), {param: k for k, param in enumerate(adjoint.body.params)}
    for op in walk(adjoint.body):
        if isinstance(op, Call) and op.function is np.ndarray.copy and op.derived and op.results:
            source = aliases.root(op.args[0])
            if source in places and all(map(aliases.is_only_read, (source, op.results[0]))):
                yield places[source], op


def _remove(region: Region, dropped: Container[object]) -> None:
    region.operations = [op for op in region.operations if op not in dropped]
    for op in region.operations:
        for inner in op.regions:
            _remove(inner, dropped)
