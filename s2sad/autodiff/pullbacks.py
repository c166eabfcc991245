"""The backward step of one call, by the kind of its rule."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from s2sad.analysis.activity import Activity
from s2sad.analysis.effects import index_parts, is_basic
from s2sad.autodiff.adjoints import Adjoints, Term, copy_of
from s2sad.autodiff.broadcasting import is_unbroadcast, settle_unbroadcasts
from s2sad.autodiff.kinds import (
    CallKind,
    apply_with_options,
    call_deferred,
    function_of,
    kind_of,
    no_rule,
    ranks_differ,
    rule_of,
)
from s2sad.autodiff.slopes import slopes_of
from s2sad.autodiff.snapshots import Snapshots
from s2sad.ir.nodes import Call, Const, Pack, Region, Value, free_variables, substitute, walk
from s2sad.ir.primitives import WRITES, subtract_item
from s2sad.ir.printer import describe
from s2sad.ir.types import Array, Scalar, is_complex, is_single
from s2sad.rules.common import refuse
from s2sad.rules.registry import General, Linear
from s2sad.runtime import last_writes
from s2sad.runtime.arithmetic import scatter_add
from s2sad.specialise import Tracer
from s2sad.specialise.numeric import abstract, operand
from s2sad.specialise.records import sequence_items
from s2sad.specialise.values import NONE, Abstract, Tuple, is_array, is_same
from s2sad.support.identity import is_own

_PRODUCTS = (operator.mul, np.multiply)
_TAKEN_APART = (operator.neg, *_PRODUCTS)


class Pullbacks:
    """The backward steps of the calls in one function."""

    def __init__(self, adjoints: Adjoints, active: Activity, snapshots: Snapshots) -> None:
        self.t: Tracer = adjoints.t
        self.adjoints, self.active, self.snapshots = adjoints, active, snapshots
        self.expanded: dict[Value, Value] = {}  # results that a general rule now computes
        self.removed: set[Any] = set()

    def step(self, op: Call) -> None:
        """Hand the adjoints of a call's results, or of what it writes, to its operands.

        A view has no adjoint of its own, so it takes no step.
        """
        if op.function in WRITES:
            is_due = op.args[0] in self.active and self.adjoints.has_any(op.args[0])
        else:
            is_due = not self.adjoints.sums.keys().isdisjoint(op.results)
        if is_due:
            _STEPS[kind_of(op)](self, op)

    def _unknown(self, op: Call) -> None:
        no_rule(self.t, op, "reverse")

    def _constant(self, op: Call) -> None:
        for result in op.results:
            self.adjoints.drop(result)

    def _copy(self, op: Call) -> None:
        self.adjoints.give(op.args[0], self.adjoints.take(op.results[0]))

    def _read(self, op: Call) -> None:
        (array, index), (result,) = op.args, op.results
        term = self.adjoints.take_term(result, most_factors=8)
        assert term is not None
        if is_basic(index):
            self.adjoints.add_at(array, index, term, result)
        else:
            seed, index = self.adjoints.value_of(term, result), self.snapshots.kept(index, op)
            buffer = self.adjoints.buffer(array)
            if is_single(buffer.type) and isinstance(seed.type, Array):
                self.t.apply(scatter_add, buffer, abstract(self.t, index), seed)
            else:
                self.t.emit_effect(np.add.at, buffer, index, seed)

    def _write(self, op: Call) -> None:
        t, (array, index, value) = self.t, op.args
        if op.function is not operator.setitem and value not in self.active:
            return
        buffer, index = self.adjoints.buffer(array), self.snapshots.kept(index, op)
        if value in self.active:
            is_whole = isinstance(index, Const) and index.value is ...
            seed = buffer if is_whole else t.compute(operator.getitem, buffer, abstract(t, index))
            if is_basic(index) and isinstance(seed.type, Array):
                seed = copy_of(t, seed)
            elif op.function is operator.setitem and any(map(_may_repeat, index_parts(index))):
                last = t.apply(last_writes, t.apply(np.shape, array), abstract(t, index))
                seed = t.compute(np.where, last, seed, Const(0))
            self.adjoints.shapes.select(seed, op)
        if op.function is operator.setitem:
            t.emit_effect(operator.setitem, buffer, index, Const(0.0))
        if value in self.active:
            term = Term(seed, -1 if op.function is subtract_item else 1)
            self.adjoints.add_broadcast(value, term, seed)

    def _elementwise(self, op: Call) -> None:
        t, function, (result,) = self.t, function_of(op), op.results
        receivers = [arg for arg in op.args if arg in self.active]
        most_factors = 0 if len(receivers) > 1 else 2  # no product of arrays is written out twice
        if isinstance(result.type, Scalar):
            most_factors = 1
        term = self.adjoints.take_term(result, most_factors)
        assert term is not None
        args = [self.snapshots.kept(arg, op) for arg in op.args]
        varied = [kept for kept, arg in zip(args, op.args) if arg in receivers]
        slopes = slopes_of(t, function, args, self.snapshots.kept(result, op), varied)
        # Both slopes of a quotient start with one factor, so that product is written out once.
        started: dict[Value, Term] = {}
        for factors in slopes:
            if len(factors) > 1 and factors[0] not in started:
                started[factors[0]] = self._written(self._times(term, factors[0]), result)
        for arg, factors in zip(op.args, slopes):
            if factors and arg in receivers:
                part = started.get(factors[0]) or self._times(term, factors[0])
                self.adjoints.add_broadcast(arg, reduce(self._times, factors[1:], part), result)

    def _written(self, term: Term, like: Value) -> Term:
        """Return an equal term that has no factors."""
        return Term(self.adjoints.value_of(term.with_coefficient(1), like), term.coefficient)

    def _times(self, term: Term, slope: Value) -> Term:
        """Multiply a term by a partial derivative, taking a short product apart."""
        if is_complex(slope.type):
            slope = self.t.compute(np.conj, slope)
        if isinstance(slope, Const) and not is_complex(slope.type) and abs(slope.value) < np.inf:
            number = slope.value if type(slope.value) is int else float(slope.value)
            return term.with_coefficient(term.coefficient * number)
        op = None if slope.name else self.t.definitions.get(slope)
        if op and op.function in _TAKEN_APART and self._is_steady(op):
            is_real = all(
                getattr(a.type, "dtype", np.dtype(int)).kind == "f" or isinstance(a, Const)
                for a in op.args
            )
            if op.function is operator.neg and is_real:
                return self._times(term.with_coefficient(-term.coefficient), op.args[0])
            if op.function in _PRODUCTS and is_real and len(term.factors) < 2:
                is_simple = not any(self._is_product(arg) for arg in op.args)
                if is_simple:
                    return self._times(self._times(term, op.args[0]), op.args[1])
        return Term(term.seed, term.coefficient, (slope, *term.factors))

    def _is_steady(self, op: Call) -> bool:
        """Tell whether a call's operands still hold what it read.

        The operands of the forward pass may have been overwritten, unless they are numbers.
        """
        is_new = op.derived and op not in self.adjoints.aliases.moments
        return is_new or all(isinstance(arg.type, Scalar) for arg in op.args)

    def _is_product(self, value: Value) -> bool:
        op = self.t.definitions.get(value)
        return op is not None and op.function in _PRODUCTS and not value.name

    def _linear(self, op: Call) -> None:
        t, transpose, seed = self.t, rule_of(op, Linear).transpose, self._seed(op)
        array, kept = abstract(t, op.args[0]), partial(self.snapshots.kept, op=op)
        with t.inside(Region()) as backward:
            gradient = apply_with_options(t, transpose, op, seed, array, kept=kept)
            backward.results = [operand(t, gradient)]
        self._append(op, seed, Region(), backward)
        self._distribute(op.args[0], abstract(t, backward.results[0]))

    def _append(self, op: Call, seed: Abstract, forward: Region, backward: Region) -> None:
        """Add a rule's pullback to the sweep, less each `unbroadcast` that lengths can settle."""
        if any(map(is_unbroadcast, backward.operations)):
            seeds = [operand(self.t, part) for part in sequence_items(self.t, seed) or [seed]]
            alike = dict(zip(seeds, op.results))
            shapes = self.adjoints.shapes.extended(op, alike, [forward, backward])
            settle_unbroadcasts(self.t, shapes, backward)
        self.t.region.operations += backward.operations

    def _deferred(self, op: Call) -> None:
        varied = [k for k, arg in enumerate(op.args) if arg in self.active]
        pulled, seeds = op.function.pulled(varied), operand(self.t, self._seed(op))
        assert isinstance(seeds, Pack)
        args = [*(self.snapshots.kept(arg, op) for arg in op.args), *seeds.items]
        for k, gradient in zip(varied, call_deferred(self.t, pulled, args)[1:]):
            self.adjoints.add(op.args[k], Term(gradient))

    def _seed(self, op: Call) -> Abstract:
        seeds = [
            self.adjoints.take(result).base or self.adjoints.zero(result) for result in op.results
        ]
        return Tuple(tuple(seeds)) if op.unpacks else seeds[0]

    def _copied(self, seed: Abstract) -> Abstract:
        """Copy a seed, since a user's pullback may write it. If it does not, the copy is elided."""
        if isinstance(seed, Tuple):
            return Tuple(tuple(map(self._copied, seed.items)))
        return copy_of(self.t, seed) if isinstance(seed, Value) and is_array(seed) else seed

    def _distribute(self, primal: Value, gradient: Abstract) -> None:
        """Add a gradient to an operand, or its parts to those of a nested list."""
        if isinstance(primal, Pack) and not is_same(gradient, NONE):
            parts = sequence_items(self.t, gradient)
            for k, item in enumerate(primal.items):
                if isinstance(item, Pack) or item in self.active:
                    part = parts[k] if parts else self.t.apply(operator.getitem, gradient, Const(k))
                    self._distribute(item, part)
        elif primal in self.active and not is_same(gradient, NONE):
            value = operand(self.t, gradient)
            if ranks_differ(value, primal):
                self.t.give_up("a rule gives a gradient whose rank is not that of its argument")
            self.adjoints.add(primal, Term(value))

    def _general(self, op: Call) -> None:
        """Let the rule compute the value too, since its pullback may use what that leaves."""
        t, forward, reverse = self.t, Region(), rule_of(op, General).reverse
        if reverse is None:
            no_rule(t, op, "reverse")
        args = [abstract(t, arg) for arg in op.args]
        named = {name: abstract(t, arg) for name, arg in op.keywords.items()}
        with t.inside(forward), t.as_primal():
            value, pullback = sequence_items(t, t.apply(reverse, *args, **named)) or []
        values = [operand(t, part) for part in (sequence_items(t, value) or [value])]
        self.snapshots.after[op].operations += forward.operations
        self.expanded.update(zip(op.results, values, strict=True))
        self.removed.add(op)

        seed, backward = self._seed(op), Region()
        with t.inside(backward):
            is_ours = is_own(reverse)
            found = t.call(pullback, [seed if is_ours else self._copied(seed)], {})
            gradients = sequence_items(t, found) or [found]
            backward.results = [operand(t, gradient) for gradient in gradients]
        names = general_parameters(reverse)
        names += [f"argument {k}" for k in range(len(names), len(op.args))]  # those in *args
        given = dict(zip(names, op.args)) | op.keywords
        by_name = dict(zip(names, range(len(gradients))))
        for region in (forward, backward):
            substitute(region, t.adopted)
        substitute(backward, self._intact(op, forward, values, backward))
        self._append(op, seed, forward, backward)
        if len(gradients) not in (len(names), len(op.args) + len(op.keywords.keys() & names)):
            t.give_up(f"the rule of {describe(op.function)} gives the wrong number of gradients")
        for name, arg in given.items():
            if name in by_name:
                gradient = backward.results[by_name[name]]
                self._distribute(arg, abstract(t, gradient))
                if not is_ours and arg in self.active and is_array(arg) and is_array(gradient):
                    t.apply(_require_shape, gradient, arg, Const(describe(op.function)))
            elif any(value in self.active for value in free_variables(Region(results=[arg]))):
                t.give_up(f"the rule of {describe(op.function)} gives no gradient for {name}")

    def _intact(
        self, op: Call, forward: Region, values: list[Value], backward: Region
    ) -> dict[Value, Value]:
        """Return copies of the arrays that a pullback closes over and that may change."""
        snapshots, copies = self.snapshots, {}
        inner = {result for each in walk(forward) for result in each.results}
        operands = free_variables(forward) + free_variables(Region(results=op.operands))
        changing = {
            array
            for array in (*operands, *op.results)
            if isinstance(array.type, Array) and snapshots.exposure.may_change(array, op)
        }
        for array in free_variables(backward):
            if array in inner and isinstance(array.type, Array):
                if op.results[values.index(array)] in changing if array in values else changing:
                    copies[array] = snapshots.copy(array, snapshots.after[op])
            elif array in operands or array in self.t.adopted.values():
                copies[array] = snapshots.kept(array, op)
        return copies


_STEPS: dict[CallKind, Callable[[Pullbacks, Call], None]] = {
    CallKind.WRITE: Pullbacks._write,
    CallKind.READ: Pullbacks._read,
    CallKind.COPY: Pullbacks._copy,
    CallKind.DEFERRED: Pullbacks._deferred,
    CallKind.ELEMENTWISE: Pullbacks._elementwise,
    CallKind.LINEAR: Pullbacks._linear,
    CallKind.GENERAL: Pullbacks._general,
    CallKind.CONSTANT: Pullbacks._constant,
    CallKind.UNKNOWN: Pullbacks._unknown,
}


def _require_shape(gradient: Any, argument: Any, function: str) -> None:
    """Refuse a gradient of another shape, which might be broadcast in silence.

    This is traced, not run.
    """
    if np.shape(gradient) != np.shape(argument):
        refuse(
            "cannot differentiate through " + function,
            "Its pullback gives a gradient whose shape is not that of the argument.",
            "Correct the rule. s2sad.check_grad tests it against differences.",
        )


def general_parameters(reverse: Any) -> list[str]:
    code = reverse.__code__
    return list(code.co_varnames[: code.co_argcount])


def _may_repeat(part: Value) -> bool:
    return isinstance(part.type, Array) and part.type.dtype.kind != "b"
