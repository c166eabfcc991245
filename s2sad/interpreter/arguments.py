"""Makes the differentiated arguments active, and only them.

Data that the call can reach in no other way becomes active where it lies, so the function sees
the caller's own objects. Data that it can also reach by a second route is *aliased*: the
gradient holds that route fixed, so the function gets a copy, and neither may be written.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from s2sad.interpreter.recording import Recording
from s2sad.interpreter.shadow import AdjointSlot
from s2sad.runtime.labelled import is_labelled
from s2sad.runtime.memory import (
    MEMORY,
    allocation_of,
    copied_together,
    overlap,
    overlaps_itself,
    same_bits,
)
from s2sad.runtime.reach import reachable
from s2sad.runtime.structure import (
    Step,
    Task,
    blank,
    children,
    complete,
    is_container,
    is_frozen_dataclass,
    is_instance,
    is_leaf,
    is_sparse,
    leaves,
    like,
    same_children,
    store,
    tuple_like,
)


class Arguments:
    """The differentiated arguments of one call: `enter` activates each, and `leave` restores it."""

    def __init__(self, run: Recording, others: Any, varied: Sequence[Any]) -> None:
        self.run = run
        self.slots: dict[int, AdjointSlot | None] = {}  # by the identity of each active leaf
        self._taken: dict[int, Any] = {}  # the objects that a route has reached, by identity
        self._memory: dict[int, list[Any]] = defaultdict(list)  # likewise arrays, by allocation
        self._originals: dict[int, tuple[Any, Any]] = {}  # what each stand-in replaced
        self._edited: list[Any] = []
        self._moved: list[tuple[Any, Any]] = []  # arrays whose copies take their writes
        self._aliased_arrays: list[tuple[Any, Any, Any]] = []
        self._aliased_nodes: list[tuple[Any, list[tuple[Step, Any]]]] = []

        roots = [others]
        self._insides = [
            list(reachable([value], on_globals=roots.extend)) if not is_leaf(value) else [value]
            for value in varied
        ]
        if not all(is_leaf(value) and not isinstance(value, MEMORY) for value in varied):
            self._take_routes(roots, has_nodes=not all(map(is_leaf, varied)))

    def _take_routes(self, roots: list[Any], has_nodes: bool) -> None:
        """Note what the call reaches by other routes than the differentiated arguments."""
        if not self.run.fast:
            return self._take(reachable(roots))
        reached, arrays = self.run.fast.searches.reached(roots)
        self._take(arrays)
        if has_nodes:
            self._taken.update(zip(map(id, reached), reached))

    def _take(self, values: Iterable[Any]) -> None:
        for value in values:
            if isinstance(value, MEMORY) and is_leaf(value):
                self._memory[allocation_of(value)].append(np.asarray(value))
            elif not is_leaf(value):
                self._taken[id(value)] = value

    def enter(self, index: int, argument: Any) -> Any:
        """Return what the function receives for a differentiated argument."""
        shared: dict[int, Any] = {}  # what stands for each node inside an instance
        arrays = self._shared_arrays(argument)

        def visit(node: Any, is_inside: bool) -> Task:
            if id(node) in shared:
                return shared[id(node)]
            if not is_container(node):
                if not is_instance(node):
                    return node
                is_inside = True
            is_aliased = id(node) in self._taken and not isinstance(node, tuple)
            if is_aliased and next(leaves(node), None) is None:
                return node
            self._taken[id(node)] = node
            made = self._copy_of(node) if is_aliased else node
            if not isinstance(node, tuple):
                shared[id(node)] = made
            before, after = children(node), []
            for step, child in before:
                if is_leaf(child):
                    known = arrays.get(id(child)) if is_inside else None
                    after.append((step, self._leaf(child) if known is None else known))
                else:
                    after.append((step, (yield visit(child, is_inside))))
            made = self._fill(node, made, before, after)
            shared[id(node)] = made
            return made if is_inside and not isinstance(node, tuple) else shared.pop(id(node))

        entered = self._leaf(argument) if is_leaf(argument) else complete(visit(argument, False))
        for later in self._insides[index + 1 :]:
            self._refuse_hidden_route(later, argument)
        self._take(v for v in self._insides[index] if not isinstance(v, MEMORY))
        return entered

    def _refuse_hidden_route(self, inside: list[Any], argument: Any) -> None:
        """Another differentiated argument may reach this one's data through a closure."""
        in_tree = {id(leaf) for _, leaf in leaves(inside[0] if inside else None)}
        for value in inside:
            if isinstance(value, MEMORY) and id(value) not in in_tree and self.run.slot_of(value):
                raise self._ambiguous(type(value))

    def _ambiguous(self, cls: type) -> Exception:
        return self.run.refusals.error(
            f"cannot differentiate by a {cls.__name__} that is reached in two ways",
            f"It is part of {self.run.variables}, and the call can also reach it through another "
            "argument, a global or a closure, so it is unclear which uses should count.",
            "Pass everything that refers to it as one argument, or pass a copy.",
        )

    def _copy_of(self, node: Any) -> Any:
        is_array = is_sparse(node) or is_labelled(node)
        if not (is_container(node) or is_array or is_frozen_dataclass(node)):
            raise self._ambiguous(type(node))
        return blank(node)

    def _fill(self, node: Any, made: Any, before: Any, after: list[tuple[Step, Any]]) -> Any:
        changes = [new for new, old in zip(after, before) if new[1] is not old[1]]
        if isinstance(node, tuple):
            return self._stand_in(tuple_like(node, after), node) if changes else node
        for step, child in changes if made is node else after:
            store(made, step, child)
        if made is node:
            if changes:
                self._edited.append(node)
            return node
        self._aliased_nodes += [(node, before), (made, after)]
        self.run.aliased.nodes |= {id(node), id(made)}
        return self._stand_in(made, node)

    def _stand_in(self, made: Any, original: Any) -> Any:
        self._originals[id(made)] = made, original
        return made

    def _leaf(self, leaf: Any) -> Any:
        if isinstance(leaf, MEMORY):
            return self._arrays([leaf])[0]
        box, slot = self.run.shadow.add_number(leaf)
        self.slots[id(box)] = slot
        return self._stand_in(box, leaf)

    def _shared_arrays(self, argument: Any) -> dict[int, Any]:
        """Activate the arrays inside instances, those of one allocation together."""
        groups: dict[int, dict[int, Any]] = defaultdict(dict)
        pending, seen = [(argument, False)], set()
        while pending:
            node, is_inside = pending.pop()
            if is_leaf(node):
                if is_inside and isinstance(node, MEMORY):
                    groups[allocation_of(node)][id(node)] = node
            elif (id(node), is_inside) not in seen and (is_container(node) or is_instance(node)):
                seen.add((id(node), is_inside))
                is_inside = is_inside or not is_container(node)
                pending += ((child, is_inside) for _, child in children(node))
        return {
            key: array
            for group in groups.values()
            for key, array in zip(group, self._arrays(list(group.values())))
        }

    def _arrays(self, group: list[Any]) -> list[Any]:
        """Activate arrays of one allocation as one variable, in a copy if others use it too."""
        views = [np.asarray(array) for array in group]
        sharers = self._memory[allocation_of(views[0])]
        repeats_elements = len(group) == 1 and overlaps_itself(views[0])
        entered = group
        if views[0].size and (sharers or repeats_elements):
            copies = [views[0].copy()] if repeats_elements else copied_together(views)
            entered = []
            for array, view, copy in zip(group, views, copies):
                if any(overlap(view, sharer) for sharer in sharers) or overlaps_itself(view):
                    self._aliased_arrays.append((view, copy, view.copy()))
                    self.run.aliased.arrays += [view, copy]
                else:
                    self._moved.append((view, copy))
                entered.append(self._stand_in(like(array, copy), array))
            for view, copy in zip(views, copies):
                copy.flags.writeable = view.flags.writeable
        sharers += views
        for array in entered:
            if np.size(array):
                shadow = self.run.shadow
                self.slots[id(array)] = shadow.region_of(array) or shadow.add_array(array)
        return entered

    def original(self, value: Any) -> Any:
        return self._originals.get(id(value), (value, value))[1]

    def leave(self) -> None:
        """Give the caller's objects their own parts back, with what was written to copies."""
        is_written = any(
            not (same_bits(original, before) and same_bits(copy, before))
            for original, copy, before in self._aliased_arrays
        ) or not all(same_children(children(node), before) for node, before in self._aliased_nodes)
        for original, copy in self._moved:
            if not same_bits(original, copy):
                original[...] = copy
        for node in self._edited:
            for step, child in children(node):
                if id(child) in self._originals:
                    store(node, step, self.original(child))
        if is_written:
            self.run.refusals.aliased_write()
