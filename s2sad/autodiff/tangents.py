"""The tangent of each value along one direction, and that of one call by the kind of its rule.

An array's tangent mirrors its memory: a view has the same view of its root's tangent, and a write
is repeated on the tangent. So the tangent of a written array belongs to that array alone.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from s2sad.analysis.activity import Activity
from s2sad.analysis.aliases import Aliases
from s2sad.analysis.effects import IN_PLACE, arrays_read
from s2sad.analysis.shapes import Shapes, is_elementwise
from s2sad.analysis.shapes.rules import MATRIX_PRODUCTS
from s2sad.autodiff.adjoints import adjoint_type, copy_of
from s2sad.autodiff.kinds import (
    CallKind,
    apply_with_options,
    call_deferred,
    for_each_result,
    function_of,
    kind_of,
    no_rule,
    ranks_differ,
    rule_of,
    zero_like,
)
from s2sad.autodiff.slopes import fitted, slopes_of
from s2sad.ir.nodes import Call, Const, Pack, Undefined, Value, is_const, variables
from s2sad.ir.primitives import WRITES
from s2sad.ir.printer import describe
from s2sad.ir.types import Array, Scalar, is_complex, is_inexact
from s2sad.rules.registry import General, Linear, find_rule, forward_arguments
from s2sad.runtime import chain, chain_matmul
from s2sad.specialise import Tracer
from s2sad.specialise.numeric import abstract, operand
from s2sad.specialise.records import sequence_items
from s2sad.specialise.values import NONE, Abstract, is_same
from s2sad.support.identity import is_own

_QUOTIENTS = (operator.truediv, np.divide)


class Tangents:
    """The tangents of a function's values along one direction.

    `suffix` turns the name of a value into that of its tangent.
    """

    def __init__(
        self, t: Tracer, active: Activity, aliases: Aliases, shapes: Shapes, suffix: str
    ) -> None:
        self.t, self.active, self.aliases, self.shapes = t, active, aliases, shapes
        self.known: dict[Value, Value] = {}
        self.fresh: set[Value] = set()  # tangents in memory that was made for them
        self._suffix = suffix

    def variable(self, primal: Value) -> Value:
        """Make the tangent of a parameter, or of what a region or a tape yields."""
        self.known[primal] = self.t.new_value(adjoint_type(primal), self._name(primal))
        return self.known[primal]

    def _name(self, primal: Value) -> str:
        return primal.name and primal.name + self._suffix

    def of(self, primal: Value, like: Value | None = None) -> Value:
        """Return the tangent of an operand, or zero. `like` is the variable that it flows into."""
        if isinstance(primal, Pack):
            return Pack(primal.kind, map(self.of, primal.items))
        if isinstance(primal, Undefined):
            return Undefined(adjoint_type(like or primal))
        if primal in self.known:
            return self.known[primal]
        if not isinstance(primal.type, Array):
            return Const(0j if is_complex((like or primal).type) else 0.0)
        zeros = zero_like(self.t, primal)
        self.fresh.add(zeros)
        return zeros

    def define(self, primal: Value, tangent: Value, is_shared: bool = False) -> None:
        """Record the tangent of a value.

        `is_shared` says that a write to either memory would spoil another array's tangent.
        """
        made = fitted(self.t, tangent, primal)
        if is_shared and made is tangent and isinstance(primal.type, Array):
            made = copy_of(self.t, tangent)
        if made is not tangent:
            self.fresh.add(made)
        op = self.t.definitions.get(made)
        if op is not None and op.derived and not made.name:
            made.name = self._name(primal)
        self.known[primal] = made

    def is_written(self, *values: Value) -> bool:
        arrays = (value for value in variables(values) if isinstance(value.type, Array))
        return any(self.aliases.is_written(a) or self.aliases.is_recycled(a) for a in arrays)

    def needs_rule(self, op: Call) -> bool:
        """Tell whether a general rule gives the tangent, and with it the value."""
        if not isinstance(find_rule(op.function), General):
            return False
        varied = [value for value in variables(op.operands) if value in self.active]
        is_scaling = op.function in MATRIX_PRODUCTS and len(varied) == 1
        return bool(varied) and not is_scaling and any(v in self.active for v in op.results)

    def step(self, op: Call) -> None:
        """Trace what a call does to tangents, unless it needs a general rule."""
        if op.function in WRITES or any(result in self.active for result in op.results):
            is_varied = op.function in WRITES or any(
                v in self.known for v in variables(op.operands)
            )
            _STEPS[kind_of(op) if is_varied else CallKind.CONSTANT](self, op)

    def _unknown(self, op: Call) -> None:
        no_rule(self.t, op, "forward")

    def _constant(self, op: Call) -> None:
        for result in filter(self.active.__contains__, op.results):
            if op.function in (np.zeros, np.empty):  # the tangent then has the same layout
                zeros = self.t.emit(np.zeros, result.type, *op.args, **op.keywords)
                self.fresh.add(zeros)
                self.define(result, zeros)
            else:
                self.define(result, self.of(result))

    def _select(self, op: Call) -> None:
        whole, (result,) = self.of(op.args[0]), op.results
        part = self.t.emit(op.function, result.type, whole, *op.args[1:], **op.keywords)
        self.define(result, part)

    def _scaled(self, op: Call) -> None:
        """Trace the tangent of a product of matrices of which only one varies.

        Other general rules are expanded.
        """
        if function_of(op) not in MATRIX_PRODUCTS:
            no_rule(self.t, op, "forward")
        product = self.t.compute(chain_matmul, *(self.known.get(arg, arg) for arg in op.args))
        self.fresh.add(product)
        self.define(op.results[0], product)

    def _write(self, op: Call) -> None:
        array, index, value = op.args
        if array in self.active and (op.function is operator.setitem or value in self.known):
            source = self.known.get(value, Const(0.0))
            self.t.emit_effect(op.function, self.known[array], index, source)

    def _deferred(self, op: Call) -> None:
        varied = [k for k, arg in enumerate(op.args) if arg in self.known]
        pushed = op.function.pushed(varied)
        args = [*op.args, *(self.of(op.args[k]) for k in varied)]
        for result, tangent in zip(op.results, call_deferred(self.t, pushed, args)):
            if result in self.active:
                self.define(result, tangent)

    def _linear(self, op: Call) -> None:
        t, rule = self.t, rule_of(op, Linear)
        found = apply_with_options(t, op.function, op, abstract(t, self.of(op.args[0])))
        for result, part in zip(op.results, for_each_result(t, op, found), strict=True):
            tangent = operand(t, part)
            is_source = any(tangent is self.known.get(v) for v in variables(op.args[:1]))
            if not (rule.view or is_source):
                self.fresh.add(tangent)
            self.define(result, tangent, is_source and self.is_written(result, op.args[0]))

    def _elementwise(self, op: Call) -> None:
        t, function, (result,) = self.t, function_of(op), op.results
        value = t.compute(function, *op.args) if op.function in IN_PLACE else result
        total: Value | None
        if function in _QUOTIENTS and op.args[1] in self.known:
            total, involved = self._quotient(op.args[0], op.args[1], value), {value}
        else:
            total, involved = self._sum_of_terms(function, op.args, value)
        if total is None:
            return self.define(result, self.of(value))
        is_new = all(total is not self.known.get(arg) for arg in op.args)
        sources = [a for a in op.args if a in self.known and isinstance(a.type, Array)]
        if value not in involved and not all(self._is_spanned(arg, involved) for arg in op.args):
            if is_new := self.is_written(result, *sources):
                total = t.compute(operator.add, total, self.of(value))
            else:
                total = t.compute(np.broadcast_to, total, t.apply(np.shape, value))
        if is_new:
            self.fresh.add(total)
        is_shared = self.is_written(result) or any(
            self.aliases.is_written_after(source, op) for source in sources
        )
        return self.define(result, total, is_shared and not is_new)

    def _sum_of_terms(
        self, function: Any, args: list[Value], result: Value
    ) -> tuple[Value | None, set[Value]]:
        """Return the tangent, and the values to whose shapes it has been broadcast."""
        t, terms, involved = self.t, [], set[Value]()
        for arg, factors in zip(args, slopes_of(t, function, args, result, self.known)):
            if factors:
                is_negative, term = False, self.known[arg]
                for factor in factors:
                    flips, term = self._term(factor, term)
                    is_negative ^= flips
                    involved.update([arg], self._operands_behind(factor, {*args, result}))
                terms.append((is_negative, term))
        total = None
        for is_negative, term in sorted(terms, key=lambda term: term[0]):
            if total is None:
                total = t.compute(operator.neg, term) if is_negative else term
            else:
                total = t.compute(operator.sub if is_negative else operator.add, total, term)
        return total, involved

    def _quotient(self, x: Value, y: Value, result: Value) -> Value:
        """Return the tangent of `x / y`.

        Both slopes have the factor `1 / y`, and divisions are what a loop waits for.
        """
        t = self.t
        lost = t.compute(chain, result, self.known[y])
        if x in self.known:
            change = t.compute(operator.sub, self.known[x], lost)
        else:
            change = t.compute(operator.neg, lost)
        return t.compute(chain, t.compute(operator.truediv, Const(1), y), change)

    def _term(self, slope: Value, tangent: Value) -> tuple[bool, Value]:
        """Return whether the chain-rule product is to be subtracted, and its size."""
        op = self.t.definitions.get(slope)
        is_new = op not in self.aliases.moments  # else its operand may have been overwritten
        if op and op.function is operator.neg and is_new and is_inexact(slope.type):
            is_negative, size = self._term(op.args[0], tangent)
            return not is_negative, size
        if is_const(slope, 1) or is_const(slope, -1):
            return is_const(slope, -1), tangent
        is_plain = isinstance(slope, Const) and slope.value != 0 and abs(slope.value) < np.inf
        return False, self.t.compute(operator.mul if is_plain else chain, slope, tangent)

    def _operands_behind(self, slope: Value, operands: set[Value]) -> Iterator[Value]:
        """Yield the operands to whose shapes a slope is sure to have been broadcast."""
        pending, seen = [slope], {slope}
        while pending:
            op = self.t.definitions.get(value := pending.pop())
            if value in operands:
                yield value
            elif op and is_elementwise(op):
                pending += (earlier := set(arrays_read(op)) - seen)
                seen |= earlier

    def _is_spanned(self, arg: Value, involved: set[Value]) -> bool:
        return isinstance(arg.type, Scalar) or any(self.shapes.same(arg, v) for v in involved)

    def expand(self, op: Call) -> list[Value]:
        """Trace a general rule in place of its call, and return the values that it computes."""
        t, rule = self.t, rule_of(op, General)
        if rule.forward is None:
            no_rule(t, op, "forward")
        args, keywords = forward_arguments(rule, op.args, op.keywords)
        if any(v in self.known for v in variables(keywords.values())):
            t.give_up(f"the rule of {describe(op.function)} takes no tangent for a keyword")
        given = [*map(self._argument, args), *(abstract(t, self._offered(arg)) for arg in args)]
        is_ours = is_own(rule.forward)
        for k, arg in enumerate(args):  # built-in rules compute with the tangents of integers too
            kind = arg.type if isinstance(arg, Value) else None
            if is_ours and isinstance(kind, Array) and not is_inexact(kind):
                given[len(args) + k] = t.compute(np.zeros, t.apply(np.shape, arg))
        named = {name: self._argument(arg) for name, arg in keywords.items()}
        pair = sequence_items(t, t.apply(rule.forward, *given, **named)) or []
        parts = [for_each_result(t, op, part) for part in pair]
        if [len(part) for part in parts] != [len(op.results)] * 2:
            t.give_up(f"the rule of {describe(op.function)} does not give a value and a tangent")
        values = [operand(t, part) for part in parts[0]]
        for k, (result, value, part) in enumerate(zip(op.results, values, parts[1])):
            if result in self.active:
                tangent = self.of(value) if is_same(part, NONE) else operand(t, part)
                if ranks_differ(tangent, result):
                    t.give_up("a rule gives a tangent whose rank is not that of its value")
                self.define(result, tangent, self.is_written(result, *op.operands))
            if any(value is other for other in (*parts[1], *values[:k])):
                is_exposed = isinstance(value.type, Array) and self.is_written(result, *op.operands)
                values[k] = copy_of(t, value) if is_exposed else value
        return values

    def _argument(self, given: Any) -> Abstract:
        return abstract(self.t, given) if isinstance(given, Value) else self.t.inputs.fixed(given)

    def _offered(self, given: Any) -> Value:
        """Return the tangent that a rule gets: zeros for a constant float, None for no float."""
        if isinstance(given, Pack):
            return Pack(given.kind, map(self._offered, given.items))
        value = given if isinstance(given, Value) else Const(given)
        return self.of(value) if is_inexact(value.type) else NONE


_STEPS: dict[CallKind, Callable[[Tangents, Call], None]] = {
    CallKind.WRITE: Tangents._write,
    CallKind.VIEW: Tangents._select,
    CallKind.READ: Tangents._select,
    CallKind.COPY: Tangents._linear,
    CallKind.DEFERRED: Tangents._deferred,
    CallKind.ELEMENTWISE: Tangents._elementwise,
    CallKind.LINEAR: Tangents._linear,
    CallKind.GENERAL: Tangents._scaled,
    CallKind.CONSTANT: Tangents._constant,
    CallKind.UNKNOWN: Tangents._unknown,
}
