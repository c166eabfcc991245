"""A derivative taken inside a call that is itself being differentiated.

The inner function runs under the outer recording, on new copies of its differentiated arguments, so
the levels cannot be confused. Its steps go on an inner tape, which is one step of the outer. A
sweep over it gives the inner derivative, and a second-order sweep the outer one of that.
"""

from __future__ import annotations

import operator
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any, NoReturn

import numpy as np

from s2sad.interpreter.entry import Recorded
from s2sad.interpreter.handlers import Args, Keywords
from s2sad.interpreter.linearised import Wrt
from s2sad.interpreter.operands import operand
from s2sad.interpreter.operations import (
    TAPE_ORDERS,
    LinearOperation,
    Parts,
    RecordedOperation,
    copied,
    is_zero,
    through,
)
from s2sad.interpreter.recording import Recording
from s2sad.interpreter.shadow import AdjointSlot, AdjointTable, ArrayRegion
from s2sad.interpreter.steps import Step
from s2sad.interpreter.sweeps import (
    ReplayableTape,
    Saved,
    overwritten_by,
    sweep_backward,
    sweep_forward,
    sweep_forward_twice,
)
from s2sad.runtime.memory import MEMORY, overlap, owner, same_bits
from s2sad.runtime.reach import reachable
from s2sad.runtime.structure import (
    blank,
    children,
    is_container,
    is_frozen_dataclass,
    is_inside_instance,
    is_leaf,
    leaves,
    like,
    rebuild,
    same_children,
    store,
)
from s2sad.runtime.trees import gradient_of, seeded_leaves, skeleton


class _Identity(LinearOperation):
    """The copying of a variable."""

    def jvp(self, tangents: Parts) -> Parts:
        return tangents

    def vjp(self, seeds: Parts) -> Parts:
        return seeds


class CallOnCopies:
    """The inner call, made on copies of its variables. What it does to them is handed back."""

    def __init__(self, run: Recording, function: Any, args: Args, keywords: Keywords, wrt: Wrt):
        self.run = run
        self.slots: dict[int, AdjointSlot | None] = {}
        self._arrays: list[tuple[Any, Any, bool]] = []  # with whether it lies in an instance
        self._nodes: list[tuple[Any, Any]] = []
        self._contents: list[Any] = []
        self._aliased: dict[int, Any] = {}  # what a second route reaches, as it was
        given: dict[int | str, Any] = dict([*enumerate(args), *keywords.items()])
        for key in dict.fromkeys(wrt):
            given[key] = rebuild(given[key], self._leaf, shell=self._shell)
        self._watch([function, given])
        self._function, self._inputs = function, [skeleton(given[key]) for key in wrt]
        self._args = [given[k] for k in range(len(args))]
        self._keywords = {name: given[name] for name in keywords}

    def record(self) -> tuple[Any, Recorded]:
        """Make the call, whose steps go on the present tape and are of the next order."""
        run = self.run
        run.order += 1
        try:
            value = run.call(self._function, *self._args, **self._keywords)
        finally:
            run.order -= 1
        output = skeleton(value)
        slots = self.slots | {id(leaf): run.slot_of(leaf) for _, leaf in leaves(output)}
        return value, Recorded(run.tape, self._inputs, output, slots)

    def _leaf(self, path: Any, leaf: Any) -> Any:
        link = _Identity(self.run, [leaf])
        copy, slot = self.run.track(leaf.copy() if isinstance(leaf, MEMORY) else leaf)
        self.slots[id(copy)], link.outputs = slot, [slot]
        self.run.tape.append((through, link))
        if self.run.slot_of(leaf):
            self.run.trace.add(np.copy, [leaf], [copy])
        else:
            self.run.trace.add_given((), [copy])
        if isinstance(leaf, MEMORY):
            self._arrays.append((leaf, copy, is_inside_instance(path)))
        return copy

    def _shell(self, node: Any) -> Any:
        self._nodes.append((node, blank(node)))
        return self._nodes[-1][1]

    def _watch(self, call: Any) -> None:
        """Note which of the originals the call can still reach."""
        self._contents = [children(copy) for _, copy in self._nodes]
        reached = {id(value): value for value in reachable([call])}
        uses = Counter(id(node) for node, _ in self._nodes)
        for node, _ in self._nodes:
            if id(node) in reached or uses[id(node)] > 1:
                can_copy = is_container(node) or is_frozen_dataclass(node)
                if not can_copy and any(True for _ in leaves(node)):
                    self._refuse(f"by a {type(node).__name__} that it reaches in two ways")
                self._aliased[id(node)] = children(node)
        memory: dict[int, list[tuple[Any, bool]]] = {}
        others = [(value, False) for value in reached.values() if isinstance(value, MEMORY)]
        for array, is_inside in [*others, *((a, inside) for a, _, inside in self._arrays)]:
            memory.setdefault(id(owner(np.asarray(array))), []).append((array, is_inside))
        originals = {id(array) for array, _, _ in self._arrays}
        for group in memory.values():
            if any(id(array) in originals for array, _ in group):
                self._note_overlaps(group)

    def _note_overlaps(self, group: list[tuple[Any, bool]]) -> None:
        for (a, a_is_inside), (b, b_is_inside) in combinations(group, 2):
            if overlap(np.asarray(a), np.asarray(b)):
                if a_is_inside and b_is_inside:
                    self._refuse("by an instance whose arrays share memory")
                self._aliased.update((id(array), np.array(array)) for array in (a, b))

    def hand_back(self, steps: Sequence[Step]) -> None:
        written = {region.allocation for step in steps for region in overwritten_by(step)}
        for original, copy, _ in self._arrays:
            slot, before = self.slots[id(copy)], self._aliased.get(id(original))
            is_written = isinstance(slot, ArrayRegion) and slot.allocation in written
            if before is not None and (is_written or not same_bits(np.asarray(original), before)):
                self._refuse("that writes an array which it reaches in two ways")
            if is_written:
                self.run.call(operator.setitem, np.asarray(original), ..., np.asarray(copy))
        originals = {id(copy): original for original, copy, *_ in (*self._nodes, *self._arrays)}
        for (node, copy), before in zip(self._nodes, self._contents):
            now, is_changed = children(copy), not same_children(children(copy), before)
            if id(node) in self._aliased and (
                is_changed or not same_children(children(node), self._aliased[id(node)])
            ):
                self._refuse(f"that changes a {type(node).__name__} which it reaches in two ways")
            if is_changed:
                self._update(node, dict(before), [(s, originals.get(id(v), v)) for s, v in now])

    def _update(self, node: Any, before: dict[Any, Any], now: list[tuple[Any, Any]]) -> None:
        self.run.check_write(node)
        if type(node) is list:
            node[:] = [item for _, item in now]
        elif before.keys() <= dict(now).keys() and (
            isinstance(node, dict) or not is_container(node)
        ):
            for step, item in now:
                store(node, step, item)
        else:
            self._refuse(f"that rearranges a {type(node).__name__} in its argument")

    def _refuse(self, what: str) -> NoReturn:
        self.run.refusals.refuse(
            f"an inner derivative {what}",
            "The inner derivative works on a copy of its argument, which would show here.",
            "Pass it a copy of its own, and use only that.",
        )


class TapedInnerCall(RecordedOperation):
    """An inner call with a tape of its own. The results of its sweeps are active outside."""

    def __init__(self, run: Recording, function: Any, args: Args, keywords: Keywords, wrt: Wrt):
        super().__init__(run, ())
        self.run = run
        # For each outer sweep: going forward, the tangents; going back, what is to be pulled too.
        self.notes: weakref.WeakKeyDictionary[AdjointTable, Any] = weakref.WeakKeyDictionary()
        call = CallOnCopies(run, function, args, keywords, wrt)
        outer = run.tape, run.tangents, run.is_replayable
        self.steps = ReplayableTape(run)
        try:
            self.value, self.recorded = call.record()
        finally:
            run.tape, run.tangents, run.is_replayable = outer
            run.tape.append((through, self))
            call.hand_back(self.steps)
        inputs, output, slots = self.recorded.inputs, self.recorded.output, self.recorded.slots
        self.starts = [slots.get(id(leaf)) for _, leaf in leaves(tuple(inputs))]
        self.ends = [slots.get(id(leaf)) for _, leaf in leaves(output)]

    def forward(self, table: AdjointTable) -> Parts:
        self.notes[table] = sweep_forward(self.steps, table)
        return ()

    def backward(self, table: AdjointTable) -> None:
        sweep_backward(self.steps, table, self.notes.pop(table, ()))

    def pushed(self, tangents: Parts) -> tuple[AdjointTable, Saved]:
        table = self.at_start(tangents)
        return table, sweep_forward(self.steps, table)

    def pulled(self, seeds: Parts) -> AdjointTable:
        sweep_backward(self.steps, table := self.at_end(seeds))
        return table

    def at_start(self, tangents: Parts) -> AdjointTable:
        return _table_of(self.starts, tangents)

    def at_end(self, seeds: Parts) -> AdjointTable:
        return _table_of(self.ends, seeds)

    def pull_back(self, seed: Any) -> tuple[Any, ...]:
        source, target = self.recorded.output, tuple(self.recorded.inputs)
        return self._apply(_InnerVjp, source, seed, "seed", target)  # type: ignore[no-any-return]

    def push_forward(self, tangents: Args) -> Any:
        source, target = tuple(self.recorded.inputs), self.recorded.output
        return self._apply(_InnerJvp, source, tangents, "tangent", target)

    def _apply(
        self, kind: Callable[..., _InnerProduct], source: Any, given: Any, name: str, target: Any
    ) -> Any:
        run = self.run
        if run.order >= TAPE_ORDERS:
            run.refusals.refuse(
                "this pullback inside a further derivative",
                "It was made outside that derivative, for one order fewer.",
                "Call s2sad.vjp inside the function that uses its pullback.",
            )
        given = operand(run, given) if is_leaf(source) else given
        numbers = {path: np.array(part) for path, _, part in seeded_leaves(source, given, name)}
        parts, paths = dict(leaves(given)), [path for path, _ in leaves(source)]
        if any(run.slot_of(part) for path, part in parts.items() if path not in numbers):
            run.refusals.refuse(
                f"the {name} of an inner derivative",
                f"It depends on {run.variables}, and does not have the very form of its value.",
                "Give it an array for each array, and a number for each number.",
            )
        step = kind(run, self, [parts.get(path) for path in paths], list(map(numbers.get, paths)))
        with np.errstate(all="ignore"):
            found = dict(zip((path for path, _ in leaves(target)), step.evaluate()))
        result = step.activate(run, gradient_of(target, lambda path, leaf: like(leaf, found[path])))
        run.tape.append((through, step))
        return result


def _table_of(slots: Sequence[AdjointSlot | None], parts: Parts) -> AdjointTable:
    table = AdjointTable()
    for slot, part in zip(slots, parts):
        if slot is not None and part is not None:
            table.add(slot, np.asarray(part)[()] if isinstance(slot, int) else part)
    return table


class _InnerProduct(RecordedOperation):
    """One product with the Jacobian of an inner call. Its inputs are the other factor."""

    def __init__(self, run: Recording, inner: TapedInnerCall, inputs: Parts, factor: Parts) -> None:
        super().__init__(run, inputs)
        self.inner, self.factor = inner, factor

    def evaluate(self) -> Parts:
        raise NotImplementedError

    def also_pull_back(self, table: AdjointTable, seeds: Parts, saved: Saved) -> None:
        self.inner.notes.setdefault(table, []).append((self.inner.at_end(seeds), saved))


class _InnerVjp(_InnerProduct):
    """The pullback of a seed through an inner call."""

    def evaluate(self) -> Parts:
        return copied(self.inner.pulled(self.factor), self.inner.starts)

    def forward(self, table: AdjointTable) -> Parts:
        inner = self.inner
        change = inner.at_end(copied(table, self.inputs))
        sweep_backward(inner.steps, change, [(inner.at_end(self.factor), inner.notes[table])])
        self.deliver(table, copied(change, inner.starts))
        return ()

    def backward(self, table: AdjointTable) -> None:
        """Second derivatives are symmetric, so the gradient's adjoint serves as a direction."""
        if not is_zero(direction := self.take(table)):
            tangents, saved = self.inner.pushed(direction)
            self.spread(table, copied(tangents, self.inner.ends))
            self.also_pull_back(table, self.factor, saved)


class _InnerJvp(_InnerProduct):
    """The derivative of an inner call along a tangent."""

    def evaluate(self) -> Parts:
        return copied(self.inner.pushed(self.factor)[0], self.inner.ends)

    def forward(self, table: AdjointTable) -> Parts:
        inner = self.inner
        change, direction = inner.at_start(copied(table, self.inputs)), self.factor
        sweep_forward_twice(inner.steps, change, inner.at_start(direction), inner.notes[table])
        self.deliver(table, copied(change, inner.ends))
        return ()

    def backward(self, table: AdjointTable) -> None:
        if not is_zero(seeds := self.take(table)):
            self.spread(table, copied(self.inner.pulled(seeds), self.inner.starts))
            self.also_pull_back(table, seeds, self.inner.pushed(self.factor)[1])
