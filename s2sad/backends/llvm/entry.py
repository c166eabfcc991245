"""A kernel from end to end: reading its arguments, its body, and returning its results."""

from __future__ import annotations

import hashlib
import json
from dataclasses import replace
from typing import Any

import numpy as np

from s2sad.analysis.shapes.rules import MATRIX_PRODUCTS
from s2sad.backends.llvm import library
from s2sad.backends.llvm.arithmetic import is_nan
from s2sad.backends.llvm.assembly.code import call, load, procedure
from s2sad.backends.llvm.assembly.jit import Notes
from s2sad.backends.llvm.assembly.module import (
    CodeScope,
    LlvmModule,
    building,
    inside,
    module,
    write,
)
from s2sad.backends.llvm.assembly.registers import NULL, ONE, ZERO, Int, Reg, integer, select
from s2sad.backends.llvm.boxing import box, box_tuple, unbox
from s2sad.backends.llvm.emitter import KernelEmitter
from s2sad.backends.llvm.guards import nan_would_show
from s2sad.backends.llvm.lowering.reductions import reduction_by
from s2sad.backends.llvm.nests import ArrayLoops
from s2sad.backends.llvm.program import NONE, QUIET_ERRSTATE, Program, has_journal
from s2sad.backends.llvm.state import new_kernel
from s2sad.backends.llvm.state.assumptions import Disproved, assumptions
from s2sad.backends.llvm.state.checks import checks
from s2sad.backends.llvm.state.epilogue import Epilogue
from s2sad.backends.llvm.state.polling import Poller
from s2sad.backends.llvm.state.references import references
from s2sad.backends.llvm.strategy import with_loops_arranged, with_maps
from s2sad.backends.llvm.tapes import SplitTape, TapeStore
from s2sad.backends.llvm.values import Boxed, Memory, element_type, whole
from s2sad.backends.llvm.variants import (
    ERRSTATE,
    LAYOUT,
    Expected,
    Variant,
)
from s2sad.ir.nodes import Call, Loop, Value, calls_in, walk
from s2sad.ir.types import INT, Array, is_inexact
from s2sad.loops.nests import has_inner_loop
from s2sad.loops.strategy import is_elementary
from s2sad.support.switches import enabled

MOST_OPTIMISED = 5000  # operations; LLVM's optimisers take more than linear time
_CAPTURED = "captured"


def write_kernel(program: Program, variant: Variant, name: str) -> tuple[LlvmModule, Notes]:
    """Write a variant's module. Each round that fails withdraws an assumption, so this ends."""
    while True:
        with building() as made:
            kernel = _KernelWriter(program, variant)
            try:
                procedure(name, "ptr", ("ptr", "ptr", "i64"), kernel.write, exported=True)
            except Disproved as disproved:
                variant = replace(variant, withdrawn=variant.withdrawn | set(disproved.args))
            else:
                return made, kernel.notes


def write_kernels(program: Program) -> list[tuple[LlvmModule, Notes]]:
    """Write the first variant of a function, and of its pullback."""
    kernels: list[tuple[LlvmModule, Notes]] = []
    for region, name in zip(program.function.regions, ("forward", "pullback")):
        saved = kernels[0][1]["saved"][1] if kernels else None
        variant = Variant((Expected(),) * len(region.params), saved=saved)
        kernels.append(write_kernel(program, variant, name))
    return kernels


def _gains_from_vectors(op: Call) -> bool:
    is_of_array = is_elementary(op) and isinstance(op.results[0].type, Array)
    return is_of_array or op.function in (*MATRIX_PRODUCTS, np.add.at)


class _KernelWriter:
    """The writer of one variant of a kernel, from its arguments to its results.

    Its arguments are the region's, then a pullback's state, and then perhaps a journal.
    """

    def __init__(self, program: Program, variant: Variant) -> None:
        loops = (op for op in program.operations if isinstance(op, Loop))
        self._has_nest = any(has_inner_loop(loop) for loop in loops)
        program, self._schedule = with_loops_arranged(program, variant)
        self.program, self.variant, self.flows = program, variant, program.flows
        self.is_pullback = variant.saved is not None
        self.region = program.function.regions[1 if self.is_pullback else 0]
        self.saves = program.function.pullback is not None and not self.is_pullback
        self.notes: Notes = {
            "straight_vectors": any(e.sizes for e in variant.arguments) and not self._is_chain(),
            "optimises": len(program.operations) <= MOST_OPTIMISED and enabled("llvm"),
        }

    def _is_chain(self) -> bool:
        """Tell whether its time goes to steps that wait for each other, and not to matrices.

        Packing their numbers into vectors would only make that wait longer.
        """
        loops = [op for op in self.region.operations if isinstance(op, Loop)]
        calls = (op for loop in loops for op in calls_in(loop.body))
        has_rows = any(map(_gains_from_vectors, calls))
        return bool(loops) and not (self._schedule.on_threads or has_rows)

    def write(self, table: Reg, args: Reg, count: Int) -> Reg:
        is_forward = not self.is_pullback
        with new_kernel(self.flows, self.variant.withdrawn, table, is_forward) as (poller, end):
            return end.finish(self._write(args, count, poller, end), args, count)

    def _write(self, args: Reg, count: Int, poller: Poller, end: Epilogue) -> Reg:
        region, journalled = self.region, has_journal(self.region, not self.is_pullback)
        wanted = len(region.params) + (1 if self.is_pullback else 0) + (1 if journalled else 0)
        checks().require(count.eq(wanted))
        objects = [load("ptr", args, 8 * k) for k in range(wanted)]
        if not self.is_pullback:
            checks().require(
                library.current_errstate().eq(references().entry(QUIET_ERRSTATE)), ERRSTATE
            )
        params = [*map(self._argument, objects, region.params, self.variant.arguments)]
        written = {value: x for value, x in zip(region.params, objects) if self._is_written(value)}
        for array in written.values():
            checks().require(library.has_flag(array, library.WRITEABLE))
        write(snapshots := CodeScope(module().scope))

        assumptions().guards_chains = not self._can_skip_guards(bool(written), journalled)
        journal, schedule = objects[-1] if journalled else None, self._schedule
        emitter = KernelEmitter(self.program, journal, poller, not self.is_pullback, schedule)
        if self.is_pullback:
            self._restore(emitter, objects[len(region.params)])
        emitter.start_factors(None)
        captured = self.flows.captured if self.saves else []
        emitter.write_operations(
            with_maps(self.program, region, self.variant), params, [*captured, *written]
        )
        if not assumptions().guards_chains:
            self._check_for_nan(emitter, [*region.results, *written])
        results = [emitter.carried(value, value) for value in region.results]
        results += self._save(emitter) if self.saves else []
        checks().settle()
        for store in emitter.stores.values():
            if not self.is_pullback:
                store.finish()
        if checks().may_bail_after_write:
            with inside(snapshots):
                for value, array in written.items():
                    end.protect(region.params.index(value), array)
        self.notes["call_backs"] = [
            (self.program.places[op], counts, any(self.flows[v].written for v in op.results))
            for op, counts in emitter.call_backs.items()
        ]
        results = [Boxed(references().entry(NONE)) if item is None else item for item in results]
        return box(box_tuple(results, detach=True))

    def _is_written(self, param: Value) -> bool:
        if not isinstance(param.type, Array):
            return False
        writes = {
            op
            for root in self.flows.aliases.sharing(param)
            for op in self.flows.aliases.writes.get(root, ())
        }
        return not writes.isdisjoint(walk(self.region))

    def _argument(self, item: Reg, value: Value, expected: Expected) -> Any:
        argument = unbox(item, value, expected)
        if value.type != INT:
            return argument
        if expected.sizes and expected.sizes[0] is not None:
            checks().require(argument.real.eq(expected.sizes[0]), LAYOUT)
            return whole(integer(expected.sizes[0]))
        if not assumptions().assumes("integers"):
            return argument
        assumptions().speculate("integers", (argument.real + (1 << 31)).is_below(1 << 32))
        return whole(argument.real.narrowed(-(1 << 31), 1 << 31))

    def _can_skip_guards(self, writes_arguments: bool, journalled: bool) -> bool:
        """Tell whether the chain rule's products can go unguarded.

        A NaN shows in the results. Looking for it must cost less than the guards would, which is
        unlikely where one loop fills a result row by row.
        """
        operations = list(walk(self.region))
        blanks = (op for op in self.region.operations if getattr(op, "function", None) is np.empty)
        is_stacked = any(op.results[0] in self.region.results for op in blanks)
        is_cheap = self._has_nest or not (writes_arguments or is_stacked)
        is_allowed = not (self.saves or journalled) and assumptions().assumes("finite")
        return is_cheap and is_allowed and nan_would_show(operations, self.flows)

    def _check_for_nan(self, emitter: KernelEmitter, values: list[Value]) -> None:
        """A sum shows a NaN as well, and is quicker than a test of each element."""
        for value in (v for v in values if is_inexact(v.type) and type(v) is Value):
            item = emitter.evaluate(value)
            if isinstance(item, Memory):
                total, kept = Value(element_type(item.dtype)), (ONE,) * len(item.dims)
                adding = reduction_by(np.add, item.dtype)
                item = ArrayLoops(emitter.poller).reduce(adding, [item], kept, (), total).load()
            assumptions().speculate("finite", ~is_nan(item), everywhere=True)

    def _save(self, emitter: KernelEmitter) -> list[Any]:
        """Return the state of the pullback, and the number of the description of its tapes."""
        captured, values = TapeStore(_CAPTURED, outlives=True), self.flows.captured
        captured.push(values, [emitter.carried(value, value) for value in values])
        stores = [s for s in (captured, *emitter.stores.values()) if s.outlives and s.record]
        saved = json.dumps(
            {x.name: [isinstance(x, SplitTape), x.record.describe()] for x in stores if x.record}
        )
        number = int(hashlib.sha256(saved.encode()).hexdigest()[:15], 16)
        self.notes["saved"] = number, saved
        none = references().entry(NONE)
        held = [[Boxed(select(x.eq(NULL), none, x)) for x in store.held()] for store in stores]
        return [box_tuple([*map(box_tuple, held)]), whole(integer(number))]

    def _restore(self, emitter: KernelEmitter, state: Reg) -> None:
        assert self.variant.saved is not None
        stores = {_CAPTURED: TapeStore(_CAPTURED, outlives=True)}
        stores |= {
            f.name: emitter.store_of(ops[0].args[0])
            for f, ops in self.flows.pushes.items()
            if f.outlives
        }
        for k, (name, (is_split, record)) in enumerate(json.loads(self.variant.saved).items()):
            assert is_split == isinstance(stores[name], SplitTape)
            stores[name].adopt(record, call("ptr", "PyTuple_GetItem", state, k))
        emitter.bind(self.flows.captured, stores[_CAPTURED].read(ZERO, self.flows.captured))
