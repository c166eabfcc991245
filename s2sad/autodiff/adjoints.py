"""The adjoint of each forward value, at the point that the backward sweep has reached.

Contributions wait as symbolic terms until their source line ends. That lets signs cancel and
like terms collect, so a line's adjoint reads as a person would write it.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from s2sad.analysis.aliases import Aliases
from s2sad.analysis.shapes import Shapes
from s2sad.autodiff.broadcasting import summed_to
from s2sad.autodiff.kinds import apply_with_options, rule_of, zero_like
from s2sad.autodiff.origins import Products, note_adjoint
from s2sad.autodiff.slopes import fitted
from s2sad.ir.nodes import Const, Value
from s2sad.ir.primitives import add_item, subtract_item
from s2sad.ir.types import INT, Array, Scalar, Type, is_complex, is_inexact, scalar
from s2sad.rules.registry import Linear
from s2sad.runtime import chain, unbroadcast
from s2sad.specialise import Tracer
from s2sad.specialise.numeric import WHOLE, operand
from s2sad.support.frozen import frozen

_REAL = scalar(float, np.float64)
_COMPLEX = scalar(complex, np.complex128)


@frozen()
class Term:
    """The chain-rule product `coefficient * factors... * seed`."""

    seed: Value
    coefficient: float = 1
    factors: tuple[Value, ...] = ()

    def with_coefficient(self, coefficient: float) -> Term:
        return Term(self.seed, coefficient, self.factors)


@frozen()
class Sum:
    """An adjoint so far, which is `base` plus `terms`.

    A buffer belongs to this adjoint alone, and is updated in place.
    """

    base: Value | None = None
    terms: tuple[Term, ...] = ()
    is_buffer: bool = False


_NOTHING = Sum()


def adjoint_type(primal: Value) -> Type:
    if isinstance(primal.type, Array):
        return primal.type
    return _COMPLEX if is_complex(primal.type) else _REAL


def adjoint_name(primal: Value) -> str:
    return f"d_{primal.name}" if primal.name else ""


def _collected(terms: tuple[Term, ...]) -> list[Term]:
    """Merge like terms, and put those that are added before those that are subtracted."""
    if len(terms) == 1:
        return list(terms)
    merged: dict[Any, Term] = {}
    for term in terms:
        key = term.seed, *sorted(map(id, term.factors))
        total = term.coefficient + (merged[key].coefficient if key in merged else 0)
        merged[key] = merged.get(key, term).with_coefficient(total)
    return sorted(merged.values(), key=lambda term: term.coefficient < 0)


class Adjoints:
    """The adjoints that a backward sweep has built so far.

    Only roots have one. That of a view is the same view of its root's.
    """

    def __init__(self, t: Tracer, aliases: Aliases, shapes: Shapes) -> None:
        self.t, self.aliases, self.shapes = t, aliases, shapes
        self.sums: dict[Value, Sum] = {}
        self._waiting: dict[Value, None] = {}
        self._products = Products()

    def add(self, primal: Value, term: Term) -> None:
        """Add a contribution that has the shape of `primal`."""
        if _has_complex(term) and not is_complex(primal.type):
            term = Term(self.t.compute(np.real, self.value_of(term, primal)))
        view = self.aliases.views.get(primal)
        if view is None:
            old, self._waiting[primal] = self.sums.get(primal, _NOTHING), None
            self.sums[primal] = Sum(old.base, (*old.terms, term), old.is_buffer)
        elif view.function is operator.getitem:
            self.add_at(view.args[0], view.args[1], term, primal)
        else:
            seed = self.value_of(term.with_coefficient(1), primal)
            transpose = rule_of(view, Linear).transpose
            seed = operand(self.t, apply_with_options(self.t, transpose, view, seed, view.args[0]))
            self.add(view.args[0], Term(seed, term.coefficient))

    def add_at(self, array: Value, index: Value, term: Term, selected: Value) -> None:
        """Add to the adjoint of `selected`, which is `array[index]` for a basic index."""
        self._update(self.buffer(array), index, term, selected)

    def add_broadcast(self, primal: Value, term: Term, result: Value) -> None:
        """Add a contribution in the shape of `result`, to which `primal` was broadcast."""
        if not self.shapes.same(primal, result):
            value = self.value_of(term.with_coefficient(1), result)
            if isinstance(primal.type, Scalar):
                value = value if isinstance(value.type, Scalar) else self.t.compute(np.sum, value)
            elif (summed := summed_to(self.t, self.shapes, value, primal, result)) is not None:
                value = summed
            else:
                value = self.t.compute(unbroadcast, value, self.t.apply(np.shape, primal))
            term = Term(value, term.coefficient)
        self.add(primal, term)

    def give(self, primal: Value, adjoint: Sum) -> None:
        """Hand over a finished adjoint. A buffer moves, if that is all that `primal` has."""
        if adjoint.base is not None:
            is_first = primal not in self.sums and primal not in self.aliases.views
            if is_first and adjoint.base.type == adjoint_type(primal):
                self.sums[primal] = adjoint
            else:
                self.add(primal, Term(adjoint.base))

    def has_any(self, primal: Value) -> bool:
        return self.aliases.root(primal) in self.sums

    def take(self, root: Value) -> Sum:
        """Remove a root's adjoint, now that the sweep has come to where it was made."""
        self._settle(root)
        return self.sums.pop(root, _NOTHING)

    def drop(self, root: Value) -> None:
        self._waiting.pop(root, None)
        self.sums.pop(root, None)

    def take_term(self, root: Value, most_factors: int) -> Term | None:
        """Remove a root's adjoint, but leave a lone term of a nameless value symbolic."""
        total = self.sums.get(root, _NOTHING)
        if total.base is None and len(total.terms) == 1 and not root.name:
            if len(total.terms[0].factors) <= most_factors:
                self._waiting.pop(root, None)
                (term,) = self.sums.pop(root).terms
                self._products.belongs((term.seed, *term.factors), term.coefficient, root)
                return term
        base = self.take(root).base
        return None if base is None else Term(base)

    def settle(self) -> None:
        """Write out all waiting terms: last those of an adjoint that others are made from."""
        seeds = {term.seed for root in self._waiting for term in self.sums[root].terms}
        for root in sorted(self._waiting, key=lambda root: _is_source(self.sums[root], seeds)):
            self._settle(root)

    def _settle(self, root: Value) -> None:
        if root not in self._waiting:
            return
        del self._waiting[root]
        total, t = self.sums[root], self.t
        base = total.base
        for term in _collected(total.terms):
            if base is None:
                base = self.value_of(term, root)
            elif total.is_buffer:
                self._update(base, WHOLE, term, root)
            else:
                combine = operator.sub if term.coefficient < 0 else operator.add
                size = term.with_coefficient(abs(term.coefficient))
                base = t.compute(combine, base, self.value_of(size, root))
        assert base is not None
        if not (total.is_buffer and base is total.base):
            base = fitted(t, base, root)
        self.sums[root] = Sum(self._named(base, root), (), total.is_buffer)

    def _update(self, buffer: Value, index: Value, term: Term, like: Value) -> None:
        value = self.value_of(term.with_coefficient(abs(term.coefficient)), like)
        value = self._compact(value) or value
        self.t.emit_effect(
            subtract_item if term.coefficient < 0 else add_item, buffer, index, value
        )

    def value_of(self, term: Term, like: Value) -> Value:
        """Write out a term that has the shape of `like`."""
        t, seed, coefficient = self.t, term.seed, term.coefficient
        if (compact := self._compact(seed)) and any(
            self.shapes.same(f, like) for f in term.factors
        ):
            seed = compact
        parts = sorted(term.factors, key=lambda factor: isinstance(factor.type, Array))
        is_scalar_seed = isinstance(seed.type, Scalar) and isinstance(like.type, Array)
        # A mask cannot be negated, and NumPy's integers would wrap, unless they meet a float first.
        is_exact = bool(parts) and not is_inexact(parts[0].type) and parts[0].type != INT
        parts.insert(0 if is_scalar_seed or is_exact else len(parts), seed)
        if coefficient == -1:
            parts[0] = t.compute(operator.neg, parts[0])
        elif coefficient != 1:
            parts[0] = t.compute(
                operator.mul if coefficient else chain, Const(coefficient), parts[0]
            )
        product = t.reduce(chain, parts[1:], parts[0])
        return self._products.written((term.seed, *term.factors), coefficient, product)

    def _compact(self, value: Value) -> Value | None:
        """Return what a value was broadcast from."""
        op = self.t.definitions.get(value)
        return op.args[0] if op and op.derived and op.function is np.broadcast_to else None

    def _named(self, value: Value, root: Value) -> Value:
        op = self.t.definitions.get(value)
        if op is not None and op.derived and not value.name:
            value.name = adjoint_name(root)
            note_adjoint(value, root)
        return value

    def zero(self, primal: Value) -> Value:
        return self._named(zero_like(self.t, primal), primal)

    def owned(self, adjoint: Sum, primal: Value) -> Value:
        """Return a settled adjoint as a value that nothing else refers to."""
        if adjoint.base is None:
            return self.zero(primal)
        if adjoint.is_buffer or not isinstance(primal.type, Array):
            return adjoint.base
        return self._named(copy_of(self.t, adjoint.base), primal)

    def buffer(self, array: Value) -> Value:
        """Return an array's adjoint as memory that may be updated in place."""
        if view := self.aliases.views.get(array):
            whole = self.buffer(view.args[0])
            assert isinstance(whole.type, Array) and isinstance(array.type, Array)
            kind = Array(whole.type.dtype, array.type.ndim)
            return self.t.emit(view.function, kind, whole, *view.args[1:], **view.keywords)
        memory = self.owned(self.take(array), array)
        self.sums[array] = Sum(memory, (), True)
        return memory

    @contextmanager
    def in_double(self, root: Value) -> Iterator[None]:
        """Collect what an array gets meanwhile in double precision, and then add it all at once."""
        assert isinstance(root.type, Array)
        t, before, dtype = self.t, self.take(root), np.result_type(root.type.dtype, np.float64)
        total = t.compute(np.zeros, t.apply(np.shape, root), dtype=Const(dtype))
        self.sums[root] = Sum(self._named(total, root), (), True)
        yield
        self.take(root)
        self.sums[root] = before
        self.add(root, Term(total))


def _has_complex(term: Term) -> bool:
    for value in term.factors:
        if is_complex(value.type):
            return True
    return is_complex(term.seed.type)


def _is_source(total: Sum, seeds: set[Value]) -> bool:
    return (
        any(term.seed in seeds and not term.factors for term in total.terms) or total.base in seeds
    )


def copy_of(t: Tracer, array: Value) -> Value:
    is_ranked = isinstance(array.type, Array) and array.type.ndim is not None
    kind = array.type if isinstance(array.type, Array) else Array(np.dtype(float), None)
    return t.emit(np.ndarray.copy if is_ranked else np.copy, kind, array)
