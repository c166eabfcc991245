"""Steps that can be run in either direction, and differentiated once more.

The steps of `derivatives` keep only what one backward pass needs. These keep their arguments.
In all of them None stands for zero.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from s2sad.compile.compiler import Compiler
from s2sad.interpreter import derivatives
from s2sad.interpreter.derivatives import for_partials
from s2sad.interpreter.operands import accumulate, base_view, holds_complex
from s2sad.interpreter.recording import HOLD_CONSTANT, Args, Keywords, Recording, name_of
from s2sad.interpreter.shadow import Adjoints, Home, Place
from s2sad.rules.partials import conjugate, times, wanted_slopes
from s2sad.rules.registry import Elementwise, General, forward_arguments
from s2sad.runtime.lines import on_behalf_of
from s2sad.runtime.memory import same_bits
from s2sad.runtime.structure import leaf_values, leaves, rebuild
from s2sad.runtime.trees import gradient_of, seeded_leaves
from s2sad.support.errors import DifferentiationError, Position
from s2sad.support.identity import is_own

Parts = Sequence[Any]


def assign(table: Adjoints, home: Home, tangent: Any) -> None:
    if isinstance(home, int):
        if tangent is not None:
            table.numbers[home] = tangent[()] if isinstance(tangent, np.ndarray) else tangent
    elif tangent is not None:
        table.view(home)[...] = np.real(tangent) if home.dtype.kind == "f" else tangent
    elif (view := table.peek(home)) is not None:
        view[...] = 0


def copied(table: Adjoints, homes: Sequence[Home | None]) -> list[Any]:
    found = (home and table.peek(home) for home in homes)
    return [part.copy() if isinstance(part, np.ndarray) else part for part in found]


def is_zero(parts: Parts) -> bool:
    return all(part is None for part in parts)


class Operation:
    """A function from some numbers and arrays to others, at the point where it was called.

    An output is new unless its place is in `overwritten`.
    """

    overwritten: Sequence[Place] = ()
    has_jvp = has_vjp = True

    def __init__(self, run: Recording, inputs: Parts) -> None:
        self.inputs = [run.home(value) for value in inputs]
        self.outputs: list[Home | None] = []
        self._are_complex = [holds_complex(value) for value in inputs]

    def jvp(self, tangents: Parts) -> Parts:
        """Return the tangents of the outputs."""
        raise NotImplementedError

    def vjp(self, seeds: Parts) -> Parts:
        """Return the gradients by the inputs."""
        raise NotImplementedError

    def jvp_of_vjp(self, tangents: Parts, seeds: Parts) -> Parts:
        """Return the derivative of `vjp(seeds)` as the inputs move along `tangents`."""
        raise NotImplementedError

    def jvp_of_jvp(self, tangents: Parts, others: Parts) -> Parts:
        """Return the derivative of `jvp(others)` as the inputs move along `tangents`."""
        raise NotImplementedError

    def activate(self, run: Recording, value: Any) -> Any:
        """Return a value whose leaves are active, and are this operation's outputs."""

        def output(_: Any, leaf: Any) -> Any:
            leaf, home = run.born(leaf)
            self.outputs.append(home)
            return leaf

        return rebuild(value, output)

    def forward(self, table: Adjoints) -> Parts:
        """Carry tangents across, and return those of the inputs."""
        tangents = copied(table, self.inputs)
        self.deliver(table, () if is_zero(tangents) else self.jvp(tangents))
        return tangents

    def backward(self, table: Adjoints) -> None:
        if not is_zero(seeds := self.take(table)):
            self.spread(table, self.vjp(seeds))

    def deliver(self, table: Adjoints, tangents: Parts) -> None:
        for home, tangent in zip(self.outputs, tangents or [None] * len(self.outputs)):
            if home is not None:
                assign(table, home, tangent)

    def take(self, table: Adjoints) -> list[Any]:
        """Remove the adjoints of the outputs. Where two share memory, the first gets it all."""
        seeds = [
            table.take(home) if isinstance(home, Place) else home and table.release(home)
            for home in self.outputs
        ]
        for home in self.outputs:
            if isinstance(home, Place) and home not in self.overwritten:
                table.free(home.allocation)
        return seeds

    def spread(self, table: Adjoints, gradients: Parts) -> None:
        for home, gradient, is_complex in zip(self.inputs, gradients, self._are_complex):
            if home is not None and gradient is not None:
                accumulate(table, home, gradient, is_complex)


def through(adjoints: Adjoints, operation: Operation) -> None:
    """The step on the tape for an operation."""
    operation.backward(adjoints)


def snapshot(run: Recording, value: Any) -> Any:
    """Return a value as it is now, for a step that may run later."""
    return base_view(value) if run.tangents is not None else run.snapshots.of(base_view(value))


def _derivative(
    compiler: Compiler | None,
    body: Callable[..., Any],
    point: Args,
    tangents: Parts,
    line: Position | None = None,
) -> tuple[Any, Any]:
    """Return `body(run, *point)` and its derivative, given a tangent for each leaf."""
    from s2sad.interpreter.sweeps import EagerTape

    run, remaining = Recording(compiler, ["its argument"], line, None), iter(tangents)
    table = EagerTape(run).table

    def varied(_: Any, leaf: Any) -> Any:
        if (tangent := next(remaining)) is None or not np.size(leaf):
            return leaf
        leaf, home = run.born(leaf.copy("K") if isinstance(leaf, np.ndarray) else leaf)
        assign(table, home or 0, tangent)
        return leaf

    try:
        value = body(run, *rebuild(point, varied))
        if run.refused is not None:
            raise run.refused
        found = rebuild(value, lambda _, leaf: copied(table, [run.home(leaf)])[0], lambda _: None)
        return value, found
    finally:
        run.close()


def total(parts: Iterable[Any]) -> Any:
    terms = [part for part in parts if part is not None]
    return sum(terms[1:], terms[0]) if terms else None


def _times(slope: Any, part: Any) -> Any:
    return None if slope is None or part is None else times(slope, part)


def _whole_slopes(partials: Any, varied: Sequence[bool], *point: Any) -> Parts:
    """Return the slopes at some arguments and their result, with any factors multiplied out."""
    slopes = wanted_slopes(partials(*point[:-1], result=point[-1]), varied)
    return [times(*slope) if type(slope) is list else slope for slope in slopes]


class _Elementwise(Operation):
    def __init__(self, run: Recording, rule: Elementwise, args: Args, result: Any) -> None:
        super().__init__(run, args)
        self._partials = rule.slopes
        self._line = run.present_line() if rule.is_special else None
        self._point = tuple([for_partials(snapshot(run, value)) for value in (*args, result)])

    def _slopes(self) -> Parts:
        partials = self._partials(*self._point[:-1], result=self._point[-1])
        return on_behalf_of(self._line, wanted_slopes, partials, self.inputs)

    def _slope_changes(self, tangents: Parts) -> Parts:
        if all(slope is None or type(slope) is int for slope in self._slopes()):
            return ()

        def slopes(run: Recording, *point: Any) -> Any:
            return run.call(_whole_slopes, self._partials, list(map(bool, self.inputs)), *point)

        (change,) = self.jvp(tangents)
        moves = [*tangents, change]
        floats = [moves[path[0][1]] for path, _ in leaves(self._point)]
        changes: Parts = _derivative(None, slopes, self._point, floats, self._line)[1]
        return changes

    def _along(self, slopes: Parts, tangents: Parts) -> Parts:
        return [total(map(_times, slopes, tangents))]

    def _back(self, slopes: Parts, seed: Any) -> Parts:
        return [_times(conjugate(slope), seed) for slope in slopes]

    def jvp(self, tangents: Parts) -> Parts:
        return self._along(self._slopes(), tangents)

    def vjp(self, seeds: Parts) -> Parts:
        return self._back(self._slopes(), *seeds)

    def jvp_of_vjp(self, tangents: Parts, seeds: Parts) -> Parts:
        return self._back(self._slope_changes(tangents), *seeds)

    def jvp_of_jvp(self, tangents: Parts, others: Parts) -> Parts:
        return self._along(self._slope_changes(tangents), others)


def elementwise(run: Recording, rule: Elementwise, args: Args, result: Any) -> Any:
    operation = _Elementwise(run, rule, args, result)
    result, home = run.born(result)
    if home is not None:
        operation.outputs = [home]
        run.tape.append((through, operation))
    return result


class _General(Operation):
    """A rule works on copies of its arguments. For a second derivative it is run again, itself
    differentiated in forward mode.
    """

    def __init__(
        self, run: Recording, rule: General, callee: Any, args: Args, keywords: Keywords
    ) -> None:
        super().__init__(run, [leaf for _, leaf in leaves(args)])
        self._rule, self._compiler = rule, run.compiler
        self.has_jvp, self.has_vjp = bool(rule.forward), bool(rule.reverse)
        self._args, self._keywords = _private((args, keywords))
        self._paths = [path for path, _ in leaves(args)]
        self._heading = str(run.explain(f"cannot differentiate through {name_of(callee)}"))
        self._variables, self._line = run.variables, run.present_line()
        self._pullback: Any = None
        self.given: Any = None  # the copies on which the rule last ran
        self.value: Any = None

    def evaluate(self, table: Adjoints | None) -> Parts:
        """Compute the value by the rule, and with a table of tangents those of the outputs."""
        if table is None and self._rule.reverse is not None:
            self.value, self._pullback = self._pair(self._rule.reverse, "pullback")
            return ()
        self.value, tangent = self._pushed(copied(table or Adjoints(), self.inputs))
        return self._parts(self.value, tangent, "tangent")

    def _refusal(self, *advice: str) -> DifferentiationError:
        return DifferentiationError("\n".join([self._heading, *advice]))

    def _require(self, rule: Any) -> None:
        if rule is None:
            has, needs = ("rrule", "frule") if self._rule.reverse else ("frule", "rrule")
            raise self._refusal(
                f"It depends on {self._variables}, and has an {has} but no {needs}.",
                f"Give it one with s2sad.{needs}, or {HOLD_CONSTANT}.",
            )

    def _pair(self, rule: Any, second: str, *more: Any) -> tuple[Any, Any]:
        args = self.given = _private(self._args)
        outcome = on_behalf_of(self._line, rule, *args, *more, **_private(self._keywords))
        if not (isinstance(outcome, tuple) and len(outcome) == 2):
            raise self._refusal(f"Its rule must return (value, {second}).")
        pairs = zip(leaves(args), leaves(self._args))
        if not all(same_bits(np.asarray(new), np.asarray(old)) for (_, new), (_, old) in pairs):
            raise self._refusal(
                "Its rule writes an argument, and has no way to describe that.",
                "Give the rule to a function that returns a new array, and assign the result.",
            )
        return outcome

    def _trees(self, tangents: Parts) -> Any:
        found = dict(zip(self._paths, tangents))
        trees = gradient_of(self._args, lambda path, _: found[path])
        if not is_own(self._rule.forward):
            return trees
        return [  # a built-in rule computes with the tangent of an array of integers too
            np.zeros(arg.shape) if tree is None and isinstance(arg, np.ndarray) else tree
            for arg, tree in zip(self._args, trees)
        ]

    def _seed(self, seeds: Parts) -> Any:
        found = {path: seed for (path, _), seed in zip(leaves(self.value), seeds)}
        return gradient_of(self.value, lambda path, _: found[path])

    def _parts(self, value: Any, mirror: Any, name: str) -> Parts:
        try:
            found = {path: base_view(part) for path, _, part in seeded_leaves(value, mirror, name)}
        except ValueError as mismatch:
            raise self._refusal(f"Its rule is faulty: the {mismatch}.") from None
        return [found.get(path) for path, _ in leaves(value)]

    def _gradients(self, found: Any) -> Parts:
        is_bare = len(self._args) == 1 and not isinstance(found, tuple)
        return self._parts(self._args, (found,) if is_bare else found, "gradient")

    def _pushed(self, tangents: Parts) -> tuple[Any, Any]:
        self._require(self._rule.forward)
        return self._pair(self._rule.forward, "tangent", *self._trees(tangents))

    def _repeated(self, value: Any) -> None:
        for (_, new), (_, old) in zip(leaves(value), leaves(self.value)):
            size = np.max(np.abs(old), initial=0, where=np.isfinite(old))
            if not np.allclose(new, old, 1e-4, 1e-4 * size, equal_nan=True):
                raise self._refusal(
                    "This derivative runs its rule a second time, and that gave another value.",
                    "Make the rule depend on its arguments alone.",
                )

    def _second(self, body: Callable[..., Any], tangents: Parts) -> Any:
        try:
            (value, _), (_, found) = _derivative(
                self._compiler, body, self._args, tangents, self._line
            )
        except DifferentiationError as error:
            cause = "A second derivative takes its rule through forward mode, and that fails:"
            raise self._refusal(cause, str(error)) from None
        self._repeated(value)
        return found

    def jvp(self, tangents: Parts) -> Parts:
        value, tangent = self._pushed(tangents)
        self._repeated(value)
        return self._parts(self.value, tangent, "tangent")

    def vjp(self, seeds: Parts) -> Parts:
        self._require(self._pullback)
        return self._gradients(on_behalf_of(self._line, self._pullback, self._seed(seeds)))

    def jvp_of_vjp(self, tangents: Parts, seeds: Parts) -> Parts:
        def pulled(run: Recording, *args: Any) -> Any:
            value, pullback = run.call(self._rule.reverse, *args, **self._keywords)
            return value, run.call(pullback, self._seed(seeds))

        self._require(self._rule.reverse)
        return self._gradients(self._second(pulled, tangents))

    def jvp_of_jvp(self, tangents: Parts, others: Parts) -> Parts:
        def pushed(run: Recording, *args: Any) -> Any:
            return run.call(self._rule.forward, *args, *self._trees(others), **self._keywords)

        return self._parts(self.value, self._second(pushed, tangents), "tangent")


def _private(tree: Any) -> Any:
    def copy(value: Any) -> Any:
        return np.array(value, order="K") if isinstance(value, np.ndarray) else value

    return rebuild(tree, lambda _, leaf: copy(leaf), copy)


def general(run: Recording, rule: General, callee: Any, args: Args, keywords: Keywords) -> Any:
    positional, named = forward_arguments(rule, args, keywords)
    derivatives.require_visible(run, callee, list(positional), named)
    operation = _General(run, rule, callee, tuple(positional), named)
    try:
        tangents = operation.evaluate(run.tangents)
    except DifferentiationError as error:
        run.remember(error)
        raise

    value = operation.activate(run, _private(operation.value))
    if rule.is_users:
        run.rule_views.note_call(
            callee,
            zip(leaf_values(tuple(positional)), leaf_values(operation.given)),
            zip(leaf_values(value), leaf_values(operation.value)),
        )
    if run.tangents is None:
        run.tape.append((through, operation))
    else:
        operation.deliver(run.tangents, tangents)
    labels = (type(arg) for arg in args if isinstance(arg, np.ndarray))
    if rule.is_users or all(cls is np.ndarray for cls in labels):
        return value
    return derivatives.relabelled(run, value, callee, args, keywords)
