"""The guards that nothing in a population (see `gathering`) is changed through another route."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sad.analysis.aliases import Aliases
from s2sad.ir.nodes import Function
from s2sad.specialise import collectors, overlays
from s2sad.specialise.gathering import Pool, Population
from s2sad.specialise.long_dicts import LongDict
from s2sad.specialise.values import Source
from s2sad.support.errors import CannotCompile

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer

Group = tuple[str, list[Any]]  # some objects: their code in the guards, and their examples


def check_gathered(t: Tracer, function: Function) -> None:
    """Complete the guards of the populations. Raise `CannotCompile` if this call fails them."""
    if t.loops.populations:
        t.inputs.catch_up()
        _check_instances(t)
        _check_lists(t)
        _check_dicts(t)
        _check_arrays(t, function)


def _group(singles: Sequence[Source], lists: Sequence[Source] = ()) -> Group:
    parts = [*(each.variable for each in singles), *(f"*{each.variable}" for each in lists)]
    examples = [each.example for each in singles] + [x for each in lists for x in each.example]
    return f"[{', '.join(parts)}]", examples


def _require(t: Tracer, what: str, test: Any, *groups: Group) -> None:
    holds = test(*(examples for _, examples in groups))
    arguments = ", ".join(code for code, _ in groups)
    t.inputs.require(f"{t.inputs.name(test)}({arguments}) == {holds}")
    if not holds:
        raise CannotCompile(f"{what} can be reached in two ways, and may be changed")


def _single(t: Tracer, *classes: type) -> list[Source]:
    """Return the user's objects of these classes that have been read one by one."""
    found = (source for source in t.inputs.sources if type(source.example) in classes)
    return [s for s in found if s.conversion == "{}"]


def _check_instances(t: Tracer) -> None:
    """Guard that no instance is changed both by itself and as part of a population.

    An object may also be read by itself, if neither route sees what the other assigns.
    """
    assigned = {id(r.source): set(fields) for r, fields in t.heap.items() if r.source is not None}
    read = {id(record.source): set(record.loaded) for record in t.inputs.instances}
    varied = {id(r.source) for r in t.inputs.instances if r.source and _is_varied(t, r.source)}
    for population in t.loops.populations:
        if type(table := population.table) is not overlays.Gathered:
            continue
        roster = t.loops.tables.get((overlays.Roster, table.cls))
        written = set(roster.present(t)) if roster else set()
        clashing = [
            source
            for source in _single(t, table.cls)
            if id(source) in varied
            or not assigned.get(id(source), set()).isdisjoint(table.asked | written)
            or not written.isdisjoint(read.get(id(source), written))
            or (written and table.cls is dict)
        ]
        code, examples = _group(clashing)
        if table.cls is dict:  # it may be the namespace of an instance
            owners = [r.source for r in t.inputs.instances if r.source and r.cls.__dictoffset__]
            code = f"[*{code}, *map(vars, {_group(owners)[0]})]"
            examples += [vars(source.example) for source in owners]
        if examples:
            members = population.source.variable, population.source.example
            _require(t, population.source.text, collectors.are_disjoint, (code, examples), members)


def _is_varied(t: Tracer, source: Source) -> bool:
    return t.inputs.is_whole and not t.inputs.is_constant(source)


def _check_lists(t: Tracer) -> None:
    populations: list[Population] = t.loops.populations
    nested = [p for p in populations if p.cls is list]
    for population in populations:
        if overlays.is_changed(t, table := population.table):
            own = table.source if isinstance(table, overlays.GatheredList) else None
            others = _group(
                [source for source in _single(t, list, deque) if source is not own],
                [other.source for other in nested if other is not population],
            )
            changed = _group([own]) if own else _group([], [population.source])
            _require(t, population.source.text, collectors.are_apart, changed, others)


def _check_dicts(t: Tracer) -> None:
    """Guard that no item is assigned in a dict that is read whole, or in such a namespace."""
    changed = [record.source for record in t.heap if record.source is not None]
    changed = [each for each in changed if type(each.example) is dict or _has_namespace(each)]
    for found in t.loops.tables.values() if changed else ():
        if isinstance(found, LongDict):
            code, examples = _group(changed)
            others = f"{t.inputs.name(_namespaces)}({code})", _namespaces(examples)
            _require(t, found.source.text, collectors.are_disjoint, _group([found.source]), others)


def _has_namespace(source: Source) -> bool:
    return bool(type(source.example).__dictoffset__)


def _namespaces(objects: list[Any]) -> list[Any]:
    return [each if type(each) is dict else vars(each) for each in objects]


def _check_arrays(t: Tracer, function: Function) -> None:
    gathered = [p.source for p in t.loops.populations if p.cls is np.ndarray]
    if not gathered:
        return
    aliases, singles = Aliases(function), _single(t, np.ndarray)
    for leaf, source in t.inputs.leaves.items():
        if any(source is each for each in singles) and aliases.is_written(leaf):
            arrays = _group([], gathered)
            _require(t, source.text, collectors.is_apart, arrays, (source.variable, source.example))
    pools = [pool for pool in t.loops.tables.values() if isinstance(pool, Pool)]
    for pool in pools:
        pool.arrays.example = list(pool.roster.example.values())
    for pool in pools:
        if pool.is_written:
            others = _group(singles, [other.arrays for other in pools if other is not pool])
            own = _group([], [pool.arrays])
            _require(t, pool.roster.text, collectors.have_own_memory, own, others)
