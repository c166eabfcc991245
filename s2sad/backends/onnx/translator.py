"""Translates typed IR to ONNX, which has no memory: a write gives its array a new tensor.

An array that a loop or a branch writes is passed through it as one more result, and a view of such
an array is taken afresh at each use. Where two arrays only may share memory, a write to one makes
the other stale, and to read that is refused.
"""

from __future__ import annotations

import inspect
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from s2sad.analysis.aliases import Aliases
from s2sad.analysis.effects import MEASURES, written_by
from s2sad.backends.onnx import indexing
from s2sad.backends.onnx.elementwise import ELEMENTWISE
from s2sad.backends.onnx.graph import (
    BOOL,
    INT,
    DType,
    Graph,
    Inexpressible,
    Steps,
    Tensor,
    length_of_range,
    widened,
)
from s2sad.backends.onnx.library import LIBRARY, transpose
from s2sad.backends.onnx.tapes import TapeFiller, assembled, flattened, kinds_of, record
from s2sad.ir import language, primitives, types
from s2sad.ir.nodes import (
    Call,
    Const,
    Function,
    If,
    Loop,
    Operation,
    Pack,
    Region,
    Undefined,
    Value,
    walk,
)
from s2sad.ir.printer import describe
from s2sad.ir.types import Array, Scalar, TapeType
from s2sad.rules.common import refuse
from s2sad.specialise.values import assemble
from s2sad.support.errors import Position


def _raises(op: Operation) -> bool:
    return isinstance(op, Call) and op.function in (language.throw, language.unbound, refuse)


def _may_overflow(op: Call) -> bool:
    """Tell whether integer arithmetic needs a check of its range.

    Python's integers grow where ONNX's wrap round. Counting by a constant never gets so far.
    """
    kind = op.results[0].type if op.results else None
    if op.derived or not (isinstance(kind, Scalar) and int in kind.classes and kind.dtype == INT):
        return False
    if op.function in (operator.add, operator.sub):
        return not any(isinstance(arg, Const) and abs(arg.value) < 2**31 for arg in op.args)
    return op.function in (operator.mul, operator.pow, pow)


class Translator:
    def __init__(self, g: Graph, function: Function, inputs: Sequence[Any]) -> None:
        self.g, self.function, self.aliases = g, function, Aliases(function)
        self.position: Position | None = function.position
        self.fault = Value(types.INT, "fault")  # the line that has raised an exception, or 0
        self.values: dict[Value, Any] = {**dict(zip(function.body.params, inputs)), self.fault: 0}
        self.stale: set[Value] = set()
        self.step = g.tensor(0)  # of the innermost loop

    def results(self, wanted: Iterable[tuple[int, DType]]) -> list[Tensor]:
        body, g = self.function.body, self.g
        self._run(body)
        results = [g.tensor(self._read(body.results[k]), dtype) for k, dtype in wanted]
        if not any(map(_raises, walk(body))):
            return results
        # ONNX cannot raise, but a runtime stops at an index that is out of range, and prints it.
        g.hint = "the_function_raises_at_the_line_given_as_index"
        zero = g.vector([0]).take(self.values[self.fault])
        return [each.op("Reshape", each.shape.vector + zero, allowzero=1) for each in results]

    def _read(self, value: Value, *, elements: bool = True) -> Any:
        match value:
            case Const(value=range() as steps):
                return Steps(steps.start, steps.stop, steps.step)
            case Const(value=constant):
                return self.g.tensor(constant) if isinstance(constant, np.ndarray) else constant
            case Undefined():
                return None
            case Pack():
                return assemble(value.kind, [self._read(item) for item in value.items])
        if elements and self.aliases.root(value) in self.stale:
            raise Inexpressible(
                f"{value.name or 'an array'} may share memory with an array that was written"
            )
        if value not in self.values:
            return self._computed(self.aliases.views[value], elements=elements)[0]
        return self.values[value]

    def _flat(self, values: Sequence[Value], models: Sequence[Value] = ()) -> list[Tensor]:
        """Return the tensors of some values, in the types of the values that they flow into."""
        pairs = zip(values, models or values)
        return [t for v, model in pairs for t in flattened(self.g, self._read(v), model.type)]

    def _bind(self, values: Sequence[Value], tensors: Iterable[Tensor]) -> None:
        remaining = iter(tensors)
        self.values.update((value, assembled(remaining, value.type)) for value in values)

    def _fresh(self, values: Sequence[Value]) -> list[Tensor]:
        tensors = []
        for value in values:
            self.g.hint = value.name
            tensors += [self.g.fresh(*kind) for kind in kinds_of(value.type)]
        return tensors

    def _run(self, region: Region) -> None:
        for op in region.operations:
            self._enter(op)
            if isinstance(op, Loop):
                self._loop(op)
            elif isinstance(op, If):
                self._branch(op)
            elif isinstance(op, Call):
                self._call(op)
            self.stale.difference_update(op.results)

    def _enter(self, op: Operation) -> None:
        self.position = op.position or self.position
        self.g.hint, self.g.place = op.results[0].name if op.results else "", str(self.position)

    def _call(self, op: Call) -> None:
        function = op.function
        if _raises(op):
            raise Inexpressible("it always raises an exception")
        if function in primitives.WRITES:
            self._write(op)
        elif function is primitives.rewind:
            self.values[op.results[0]] = self._read(op.args[0])
        elif function is primitives.pop:
            assert isinstance(kind := op.args[0].type, TapeType)
            self.values.update(zip(op.results, record(self._read(op.args[0]), kind, self.step)))
        elif function is len and isinstance(op.args[0].type, TapeType):
            self.values[op.results[0]] = self._read(op.args[0])[0].size
        elif function in (primitives.new_tape, primitives.push, primitives.turn):
            return  # a loop makes its own tape
        elif not any(v in self.aliases.views and self.aliases.is_written(v) for v in op.results):
            self.values.update(zip(op.results, self._computed(op)))

    def _computed(self, op: Call, *, elements: bool = True) -> list[Any]:
        g, function = self.g, op.function
        if function not in ELEMENTWISE and function not in LIBRARY:
            raise Inexpressible(f"ONNX has nothing for {describe(function)}")
        elements &= function not in MEASURES
        args = [self._read(arg, elements=elements) for arg in op.args]
        keywords = {name: self._read(value) for name, value in op.keywords.items()}
        if function in ELEMENTWISE:
            lowering, args = ELEMENTWISE[function], self._promoted(op, args)
            if function in (operator.invert, np.invert) and op.results[0].type.dtype == BOOL:  # type: ignore[union-attr]
                lowering = operator.invert
        else:
            lowering, args = LIBRARY[function], [g, *args]
        try:
            inspect.signature(lowering).bind(*args, **keywords)
        except TypeError:
            raise Inexpressible(
                f"ONNX has nothing for {describe(function)} with these arguments"
            ) from None
        made: Any = lowering(*args, **keywords)
        if _may_overflow(op):
            estimate = lowering(*(arg.astype(np.dtype(float)) for arg in args))
            g.hint = "an_integer_outgrows_64_bits"
            made += g.vector([0]).take(abs(estimate) >= 2.0**63)
        parts = made if op.unpacks else [made]
        return [
            g.tensor(part, value.type.dtype) if isinstance(value.type, Scalar | Array) else part
            for value, part in zip(op.results, parts)
        ]

    def _promoted(self, op: Call, args: list[Any]) -> list[Tensor]:
        """Convert operands as NumPy does, where Python's own numbers yield to the others."""
        kinds = [value.type for value in (*op.args, *op.results)]
        if any(not isinstance(kind, Scalar | Array) for kind in kinds):
            raise Inexpressible(f"{describe(op.function)} is applied to more than numbers")
        samples = [
            kind.dtype.type(0).item()
            if isinstance(kind, Scalar) and kind.classes.issubset(types.PYTHON_NUMBERS)
            else kind.dtype
            for kind in kinds
            if isinstance(kind, Scalar | Array)
        ]
        return [self.g.tensor(arg, widened(np.result_type(*samples))) for arg in args]

    def _write(self, op: Call) -> None:
        target, (array, index, value) = op.args[0], map(self._read, op.args)
        if op.function == np.add.at:
            array = indexing.add_at(array, index, value)
        else:
            if op.function is not operator.setitem:
                old, value = indexing.getitem(array, index), self.g.tensor(value)
                value = old + value if op.function is primitives.add_item else old - value
            array = indexing.setitem(array, index, value)
        while view := self.aliases.views.get(target):
            target = view.args[0]
            if view.function is np.transpose:
                axes = [self._read(axes) for axes in (*view.args[1:], *view.keywords.values())]
                orders = [np.argsort(np.mod(a, array.ndim)).tolist() for a in axes if a is not None]
                array = transpose(self.g, array, *orders)
            elif view.function is np.reshape:
                array = array.ravel()
            else:
                array = indexing.setitem(self._read(target), self._read(view.args[1]), array)
        self.values[target] = array
        self.stale |= self.aliases.sharing(target) - {target}

    def _changed(self, op: Operation) -> list[Value]:
        """Return what exists before an operation and is written in it."""
        roots = dict.fromkeys(map(self.aliases.root, written_by(op)))
        may_raise = any(_raises(inner) for region in op.regions for inner in walk(region))
        changed = [root for root in roots if root in self.values]
        return [*changed, self.fault] if may_raise else changed

    def _branch(self, op: If) -> None:
        g, changed = self.g, self._changed(op)
        results = [*op.results, *changed]
        condition, graphs = g.tensor(self._read(op.condition), BOOL), []
        values, stale, stale_after = self.values, self.stale, set(self.stale)
        for name, region in zip(("then", "else"), op.regions):
            self.values, self.stale = dict(values), set(stale)
            with g.subgraph():
                if raising := next(filter(_raises, region.operations), None):
                    self.values[self.fault] = raising.position.line if raising.position else 1
                    leaving: list[Value] = [Undefined(result.type) for result in op.results]
                else:
                    self._run(region)
                    leaving = region.results
                self._enter(op)
                graphs.append(g.finish(name, [], self._passed(leaving, op.results, changed)))
            stale_after |= self.stale
        self.values, self.stale = values, stale_after
        if outputs := self._fresh(results):
            g.emit("If", [condition], outputs, then_branch=graphs[0], else_branch=graphs[1])
        self._bind(results, outputs)

    def _passed(
        self, sources: Sequence[Value], results: Sequence[Value], changed: Sequence[Value]
    ) -> list[Tensor]:
        """Return the tensors that a region passes on.

        What is merely written may be stale, as long as nobody reads it afterwards.
        """
        kept = [t for root in changed for t in flattened(self.g, self.values[root], root.type)]
        return [*self._flat(sources, results), *kept]

    def _loop(self, op: Loop) -> None:
        g, changed, count = self.g, self._changed(op), None
        condition = self._goes_on(op.condition, changed)
        initial = self._passed(op.initial, op.state, changed)
        if op.iterable is not None:
            start, stop, stride = self._flat([op.iterable])
            count = length_of_range(start, stop, stride)
        for root in map(self.aliases.root, written_by(op)):  # an earlier step may have done so
            self.stale |= self.aliases.sharing(root) - {root}
        self.stale.difference_update(op.state)
        values, outer_step, last = self.values, self.step, op.body.operations[-1:]
        pushes = [each for each in last if primitives.is_push(each)]
        self.values = dict(values)
        with g.subgraph():
            self.step, running = g.fresh(INT, 0), g.fresh(BOOL, 0)
            self._bind([*op.state, *changed], state := self._fresh([*op.state, *changed]))
            if count is not None:
                number = count - 1 - self.step if op.reverse else self.step
                self.values[op.item] = start + number * stride
            self._run(op.body)
            self._enter(op)
            saved = [t for push in pushes for t in (self.step, *self._saved(push))]
            recording = TapeFiller(g, saved)
            inputs = [self.step, running, *state, *recording.state]
            following = self._passed(op.next_state, op.state, changed) + recording.next_state
            results = [self._goes_on(op.body.results[0], changed), *following, *recording.scanned]
            body = g.finish("body", [each.declared() for each in inputs], results)
        self.values, self.step = values, outer_step
        final = self._fresh([*op.results, *changed])
        sequences = [g.fresh(each.dtype, 1, is_sequence=True) for each in recording.state]
        scans = [g.fresh(each.dtype, each.ndim + 1) for each in recording.scanned]
        if outputs := [*final, *sequences, *scans]:
            g.emit("Loop", [count, condition, *initial, *recording.initial()], outputs, body=body)
        self._bind([*op.results, *changed], final)
        for push in pushes:
            self.values[push.args[0]] = recording.tape(iter(sequences), iter(scans))

    def _saved(self, push: Call) -> list[Tensor]:
        assert isinstance(tape := push.args[0].type, TapeType)
        return self._flat(push.args[1:], [Value(field) for field in tape.fields])

    def _goes_on(self, condition: Value, changed: Sequence[Value]) -> Tensor:
        test = self.g.tensor(self._read(condition), BOOL)
        if self.fault not in changed:
            return test
        return test & self.g.tensor(self.values[self.fault]).equals(0)
