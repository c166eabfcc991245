"""Gives values names. Two may share one unless either is assigned while the other is alive.

Sets of values are the bits of an int, which keeps this quick for functions of any size.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count

from s2sad.backends.python.constants import identifier
from s2sad.backends.python.program import (
    Assign,
    Attempt,
    Block,
    Branch,
    Do,
    Expression,
    Move,
    Repeat,
    Scope,
    Update,
    statements,
)
from s2sad.ir.nodes import Value, variables

_SUFFIXES_TRIED = 4  # before a new one is taken; trying them all would take quadratic time


class Liveness:
    """Finds, for each variable that a scope assigns, what is alive where it does so."""

    def __init__(self, scope: Scope) -> None:
        self.bits: dict[Value, int] = defaultdict(lambda: 1 << len(self.bits))
        self.conflicts: dict[Value, int] = {}  # in reverse order of assignment
        self.exposed: dict[Repeat, int] = {}  # what an iteration reads before assigning it
        self.on_error = 0  # what the enclosing handlers read
        self.recording = True
        live = self._block(scope.block, self._reads(*scope.results) | self._mask(scope.also_reads))
        self._define(scope.params, live)

    @property
    def free(self) -> list[Value]:
        return [value for value in self.bits if value not in self.conflicts]

    def _mask(self, values: Iterable[Value]) -> int:
        mask = 0
        for value in values:
            mask |= self.bits[value]
        return mask

    def _reads(self, *expressions: Expression | None) -> int:
        return self._mask(value for each in expressions if each for value in each.reads)

    def _define(self, targets: list[Value], live: int, copies: Move | None = None) -> int:
        together = self._mask(targets)
        for target in reversed(targets) if self.recording else ():
            source = copies.sources[target] if copies else None
            # A copy may share with its source: both hold the same until one is assigned again.
            same = self.bits[source] if type(source) is Value else 0
            others = ((live | self.on_error) & ~same | together) & ~self.bits[target]
            self.conflicts[target] = self.conflicts.pop(target, 0) | others
        return live & ~together

    def _block(self, block: Block, live: int) -> int:
        for statement in reversed(block):
            match statement:
                case Assign():
                    live = self._define(statement.targets, live) | self._mask(statement.value.reads)
                case Do():
                    live = 0 if isinstance(statement.node, ast.Raise) else live
                    live |= self._mask(statement.reads)
                case Update():
                    self._define([statement.target], live)
                    live |= self.bits[statement.target] | self._reads(statement.value)
                case Move():
                    live = self._define(list(statement.sources), live, statement)
                    live |= self._mask(variables(statement.sources.values()))
                case Branch():
                    otherwise = self._block(statement.otherwise, live)
                    live = otherwise | self._block(statement.then, live)
                    live |= self._reads(statement.condition)
                case Repeat():
                    live = self._loop(statement, live)
                case Attempt():
                    handled = self._define([statement.error], self._block(statement.handler, live))
                    outer, self.on_error = self.on_error, self.on_error | handled
                    live = self._block(statement.body, live) | handled
                    self.on_error = outer
        return live

    def _loop(self, loop: Repeat, live: int) -> int:
        def iteration(after: int) -> int:
            before = self._block([*loop.body, loop.advance], after | self._reads(loop.again))
            return self._define([value for group in loop.targets for value in group], before)

        if loop not in self.exposed:
            recording, self.recording = self.recording, False
            self.exposed[loop] = iteration(0)
            self.recording = recording
        live |= self.exposed[loop]
        if self.recording:
            iteration(live)
        return self._block([loop.enter], live | self._reads(loop.first, loop.iterable))


@dataclass(eq=False)
class _Group:
    """Values that share a name."""

    members: list[Value]
    mask: int
    conflicts: int
    name: str = ""
    pinned: bool = False

    def fits(self, other: _Group) -> bool:
        return not (self.conflicts & other.mask or other.conflicts & self.mask)

    def absorb(self, other: _Group) -> None:
        self.members += other.members
        self.mask |= other.mask
        self.conflicts |= other.conflicts
        self.name, self.pinned = self.name or other.name, self.pinned or other.pinned


def _copies(block: Block) -> Iterator[tuple[Value, Value]]:
    """Yield the pairs that had better share a name. Those of inner loops come first."""
    for statement in reversed(list(statements(block))):
        if isinstance(statement, Move):
            yield from statement.sources.items()
        elif isinstance(statement, Repeat) and statement.first and statement.again:
            tests = statement.first, statement.again
            if all(isinstance(test.test, ast.Name) for test in tests):
                yield tests[0].reads[0], tests[1].reads[0]


class Namer:
    """Names the variables of a function, and then those of its pullback."""

    def __init__(
        self, suggest: Callable[[Value], Sequence[str]], saved: dict[Value, Value]
    ) -> None:
        self.suggest, self.saved = suggest, saved
        self.names: dict[Value, str] = {}
        self.temporaries = count(1)

    def name_scope(self, scope: Scope, liveness: Liveness, forbidden: set[str]) -> None:
        groups = self._coalesce(scope, liveness)
        holders = {group.name: group for group in groups if group.pinned}
        wanted = {group.name for group in groups}
        carried = {target for target, _ in _copies(scope.block)}.union(scope.params)
        suffixes = defaultdict[str, Iterator[int]](lambda: count(_SUFFIXES_TRIED))

        def fits(name: str, group: _Group) -> bool:
            return holders[name].fits(group) if name in holders else name not in forbidden

        def candidates(group: _Group) -> Iterator[str]:
            pushed = filter(self.names.__contains__, map(self.saved.get, group.members))
            inherited = next(map(self.names.get, pushed), "")  # type: ignore[arg-type]
            suggested = next(filter(None, map(self.suggest, group.members)), [""])
            base = group.name or suggested[0]
            yield from filter(None, (inherited, group.name))
            if base and not group.name:
                yield from (name for name in suggested if name == "_" or name not in wanted)
            for number in range(1, _SUFFIXES_TRIED) if base else ():
                if (name := f"{base}_{number}") not in wanted:
                    yield name
            while True:
                name = f"{base}_{next(suffixes[base])}" if base else f"t{next(self.temporaries)}"
                if name not in wanted:
                    yield name

        # The state of a loop has the first claim to a name: `y`, and then `y_1`.
        for group in sorted(groups, key=lambda g: not g.name or carried.isdisjoint(g.members)):
            name, members = group.name, group.members
            if not group.pinned:
                if not (name and self.saved.keys().isdisjoint(group.members) and fits(name, group)):
                    name = next(name for name in candidates(group) if fits(name, group))
                if holders.setdefault(name, group) is not group:
                    holders[name].absorb(group)
            for value in members:
                self.names[value] = name

    def _coalesce(self, scope: Scope, liveness: Liveness) -> list[_Group]:
        """Put the two sides of each copy in one group, unless they bear different names."""
        group_of = {}
        for value, conflicts in reversed(liveness.conflicts.items()):
            name = scope.pinned.get(value) or (value.name.strip("_") and identifier(value.name))
            bit = liveness.bits[value]
            group_of[value] = _Group([value], bit, conflicts, name, value in scope.pinned)
        for pair in _copies(scope.block):
            one, other = (group_of.get(value) for value in pair)
            if not one or not other or one is other:
                continue
            if (one.name == other.name or not (one.name and other.name)) and one.fits(other):
                small, large = sorted((one, other), key=lambda group: len(group.members))
                large.absorb(small)
                group_of.update(dict.fromkeys(small.members, large))
        return list(dict.fromkeys(group_of.values()))
