"""Tracing a recursive function: its body is typed once, for all of its calls.

As in a loop, the layouts of the arguments, the result and the changed fields widen until they
settle. What is the same in every call stays outside. `stack_machine` then makes a loop of the body.
"""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from s2sad.ir.nodes import Function, Region, Value
from s2sad.specialise.builder import Unreachable
from s2sad.specialise.control import MOST_PASSES, Slot, assign, changed, contents
from s2sad.specialise.growth import while_growing
from s2sad.specialise.jumps import Target
from s2sad.specialise.merging import Layout, Merger, leaf_types
from s2sad.specialise.stack_machine import run_on_stack
from s2sad.specialise.values import Abstract

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer

MOST_INLINED = 4  # calls of one function inside each other


class _Recurs(Exception):
    """The news, for the outermost call of a function, that inlining it does not end."""

    def __init__(self, function: Function) -> None:
        self.function = function


class _Widened(Exception):
    """A call or a return does not fit the layouts with which the body is being traced."""


class Recursions:
    """The user's functions that are being traced, and which of them have proved recursive."""

    def __init__(self) -> None:
        self._depths = Counter[Function]()
        self._open: dict[Function, _Recursion] = {}

    @property
    def is_open(self) -> bool:
        """Tell whether the body of a function that has proved recursive is being traced."""
        return bool(self._open)

    def call(
        self, t: Tracer, function: Function, args: list[Abstract], target: Target | None
    ) -> Abstract:
        """Trace a call. It is inlined, unless that turns out not to end."""
        if function in self._open:
            return self._open[function].call(args)
        if (depth := self._depths[function]) == MOST_INLINED:
            raise _Recurs(function)
        restore = t.checkpoint()
        self._depths[function] += 1
        try:
            return t.inline(function, args, target=target)[0]
        except _Recurs as why:
            if depth or why.function is not function:
                raise
        finally:
            self._depths[function] -= 1
        restore()
        return self._call_recursive(t, function, args)

    def _call_recursive(self, t: Tracer, function: Function, args: list[Abstract]) -> Abstract:
        """Trace the outermost call, and again whenever a list proves to grow in it."""

        def trace() -> Abstract:
            self._open[function] = _Recursion(t, function, args)
            try:
                return self._open[function].trace()
            finally:
                del self._open[function]

        return while_growing(t, trace)


class _Recursion:
    """A recursive function while it is traced. It is the callee of its own inner calls."""

    def __init__(self, t: Tracer, function: Function, args: list[Abstract]) -> None:
        self._t, self._function, self._args = t, function, args
        self.__name__ = function.name
        self._before, self._start = t.heap, t.now()
        self._merger = Merger(t, self._start)
        self._params = self._joined([None] * len(args), args)
        self._result: list[Layout] = [None]
        self._slots: list[Slot] = []
        self._fields: list[Layout] = []

    def trace(self) -> Abstract:
        """Trace the outermost call."""
        t, position, count = self._t, self._t.position, len(self._t.array_copies)
        for _ in range(MOST_PASSES):
            del t.array_copies[count:]
            try:
                region = self._trace_body()
                break
            except _Widened:
                continue
            except Unreachable:
                t.give_up(f"{self.__name__} calls itself and never returns")
            finally:
                t.position, t.heap, t.last_write = position, dict(self._before), t.now()
        else:
            t.give_up(f"the types in the calls of {self.__name__} do not settle")
        t.position = position or self._function.position
        results = run_on_stack(t, self, region, self._packed(self._params, self._args))
        t.position, t.last_write = position, t.now()
        return self._unpacked(self._result, results)[0]

    def call(self, args: list[Abstract]) -> Abstract:
        """Trace an inner call."""
        t = self._t
        self._widen(self._params, args)
        if self._result[0] is None:  # until a path has returned, nothing is known of what follows
            raise Unreachable
        kinds = [kind for each in self._result + self._fields for kind in leaf_types(each)]
        results = t.emit_call(self, kinds, self._packed(self._params, args), {}, unpacks=True)
        t.last_write = t.now()
        return self._unpacked(self._result, results)[0]

    def _trace_body(self) -> Region:
        t = self._t
        t.heap, t.last_write = dict(self._before), t.now()
        names = [param.name for param in self._function.body.params] + [""] * len(self._slots)
        region = Region(self._merger.variables(self._params + self._fields, names))
        with t.inside(region), t.in_loop():
            (result,) = t.inline(self._function, self._unpacked(self._params, region.params))
            self._widen(self._result, [result])
            region.results = self._packed(self._result, [result])
        return region

    def _widen(self, layouts: list[Layout], values: list[Abstract]) -> None:
        """Make the layouts hold these values and the present fields, or find that they do."""
        t, known = self._t, layouts + self._fields
        for slot in changed(t, self._before, t.heap, self._start):
            if slot not in self._slots:
                self._slots.append(slot)
                (first,) = contents(t, [slot], self._before)
                self._fields.append(self._merger.layout(first, self._before))
        layouts[:] = self._joined(layouts, values)
        self._fields = self._joined(self._fields, contents(t, self._slots, t.heap))
        if layouts + self._fields != known:
            raise _Widened

    def _joined(self, layouts: list[Layout], values: list[Abstract]) -> list[Layout]:
        merger, heap = self._merger, self._t.heap
        return [merger.join(old, merger.layout(v, heap)) for old, v in zip(layouts, values)]

    def _packed(self, layouts: list[Layout], values: list[Abstract]) -> list[Value]:
        t = self._t
        fields = contents(t, self._slots, t.heap)
        return self._merger.pack_all(layouts + self._fields, values + fields, t.heap)

    def _unpacked(self, layouts: list[Layout], leaves: list[Value]) -> list[Abstract]:
        values = self._merger.unpack_all(layouts + self._fields, leaves)
        assign(self._t, self._slots, values[len(layouts) :])
        return values[: len(layouts)]
