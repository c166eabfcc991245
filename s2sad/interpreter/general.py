"""Applies a rule that is a pullback or a pushforward to one call, and leaves a step on the tape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from s2sad.interpreter.handlers import Args, Keywords
from s2sad.interpreter.operands import base_view, outline
from s2sad.interpreter.operations import (
    TAPE_ORDERS,
    Parts,
    RecordedOperation,
    active_copy,
    copied,
    through,
)
from s2sad.interpreter.python.binding import bind
from s2sad.interpreter.recording import Recording
from s2sad.interpreter.refusals import HOLD_CONSTANT, name_of
from s2sad.interpreter.shadow import AdjointTable
from s2sad.interpreter.sweeps import derivative_along
from s2sad.rules.registry import General, forward_arguments
from s2sad.runtime.lines import on_behalf_of
from s2sad.runtime.memory import same_bits
from s2sad.runtime.structure import Path, leaf_values, leaves, rebuild
from s2sad.runtime.trees import gradient_of, seeded_leaves
from s2sad.support.errors import DifferentiationError, refusal
from s2sad.support.identity import is_own

Copies = list[tuple[Any, Any]]  # arrays of the program, each with what stood for it in the rule


def call_general_rule(
    run: Recording, rule: General, callee: Any, args: Args, keywords: Keywords
) -> Any:
    """Return the call's value, made active."""
    is_replayable = run.is_replayable or rule.reverse is None
    if is_replayable:
        given, named = forward_arguments(rule, args, keywords)
    else:
        given, named = args, keywords
    positional = given if is_replayable else _positional(rule.reverse, args, keywords)
    _require_visible(run, callee, list(positional), named)
    operation = (_ReplayableCall if is_replayable else _RuleCall)(run, rule, callee, positional)
    try:
        computed, copies, tangents = operation.evaluate(run, given, named)
    except DifferentiationError as error:
        run.refusals.remember(error)
        raise

    value = operation.activate(run, _private(computed))
    if rule.is_users:
        run.rule_views.note_call(callee, copies, zip(leaf_values(value), leaf_values(computed)))
    if run.tangents is None:
        run.tape.append((through, operation))
    else:
        operation.deliver(run.tangents, tangents)
    if run.order > TAPE_ORDERS and isinstance(operation, _ReplayableCall):
        operation.keep_active(run, given)
    return value


class _RuleCall(RecordedOperation):
    """A call for one backward pass. Of its arguments and its value, only the shapes are kept.

    The rule works on copies, so later writes cannot reach its pullback.
    """

    def __init__(self, run: Recording, rule: General, callee: Any, args: Sequence[Any]) -> None:
        active = tuple(arg if run.reaches_active(arg) else None for arg in args)
        found = list(leaves(active))
        super().__init__(run, [leaf for _, leaf in found])
        self._rule, self._callee, self._paths = rule, callee, [path for path, _ in found]
        self._line = run.refusals.present_line()
        self._position = run.refusals.present_position() if rule.is_users else self._line
        self._active, self._value = _outlined(active), None
        self._pullback: Any = None

    def evaluate(
        self, run: Recording, args: Sequence[Any], keywords: Keywords
    ) -> tuple[Any, Copies, Parts]:
        """Run the rule. Return the value, the arrays with their copies, and any tangents."""
        copies: Copies = []

        def copy(value: Any) -> Any:
            if not isinstance(value, np.ndarray):
                return value
            is_users = self._rule.is_users
            copies.append((value, value.copy("K") if is_users else run.snapshots.of(value)))
            return copies[-1][1]

        def private(arg: Any) -> Any:
            if isinstance(arg, np.ndarray | list | tuple | dict) or run.reaches_active(arg):
                return rebuild(arg, lambda _, leaf: copy(leaf), copy)
            return arg

        reverse: Any = self._rule.reverse
        outcome = reverse(*map(private, args), **{k: private(v) for k, v in keywords.items()})
        if not (isinstance(outcome, tuple) and len(outcome) == 2 and callable(outcome[1])):
            raise TypeError(f"the rule for {name_of(self._callee)} must return (value, pullback)")
        self._require_unwritten(copies)
        self._value, self._pullback = _outlined(outcome[0]), outcome[1]
        return outcome[0], copies, ()

    def take(self, table: AdjointTable) -> list[Any]:
        """Remove the adjoints of the outputs. Each has memory of its own, so none is copied."""
        return [slot and table.release(slot) for slot in self.outputs]

    def vjp(self, seeds: Parts) -> Parts:
        return self._gradients(on_behalf_of(self._line, self._pullback, self._seed(seeds)))

    def _refusal(self, *advice: str) -> DifferentiationError:
        summary = f"cannot differentiate through {name_of(self._callee)}"
        return refusal(summary, self._position, *advice)

    def _fault(self, cause: str) -> DifferentiationError:
        return refusal(
            f"the rule for {name_of(self._callee)} is faulty",
            self._position,
            cause,
            "It must return a tuple: for each positional parameter, a gradient like it or None.",
        )

    def _require_unwritten(self, copies: Copies) -> None:
        if self._rule.is_users and not all(same_bits(*map(np.asarray, pair)) for pair in copies):
            raise self._refusal(
                "Its rule writes an argument, and has no way to describe that.",
                "Give the rule to a function that returns a new array, and assign the result.",
            )

    def _seed(self, seeds: Parts) -> Any:
        found = {path: seed for (path, _), seed in zip(leaves(self._value), seeds)}
        return gradient_of(self._value, lambda path, _: found[path])

    def _gradients(self, returned: Any) -> Parts:
        """Return the gradient by each input, from what the pullback has returned."""
        found: dict[Path, Any] = {}
        for k, (arg, gradient) in enumerate(zip(self._active, self._counted(returned))):
            try:
                parts = seeded_leaves(arg, gradient, f"gradient {k + 1}")
            except ValueError as mismatch:
                raise self._fault(f"Its pullback's {mismatch}.") from None
            found |= {(("item", k), *path): base_view(part) for path, _, part in parts}
        return [found.get(path) for path in self._paths]

    def _counted(self, gradients: Any) -> Sequence[Any]:
        count = len(self._active)
        if count == 1 and not isinstance(gradients, tuple):
            return (gradients,)
        if not isinstance(gradients, tuple | list):
            raise self._fault(f"Its pullback returned one {type(gradients).__name__}, not {count}.")
        if len(gradients) != count and self._rule.is_users:
            raise self._fault(f"Its pullback returned {len(gradients)} gradients, not {count}.")
        return gradients


class _ReplayableCall(_RuleCall):
    """A call that keeps its arguments, for any sweep.

    For a second derivative the rule is run again, itself differentiated in forward mode.
    """

    def evaluate(
        self, run: Recording, args: Sequence[Any], keywords: Keywords
    ) -> tuple[Any, Copies, Parts]:
        self.has_jvp, self.has_vjp = bool(self._rule.forward), bool(self._rule.reverse)
        self._position = run.refusals.present_position()
        self._variables, self._compiler = run.variables, run.compiler
        self._args, self._keywords = _private((tuple(args), keywords), np.array)
        given, tangents = _private(self._args), list[Any]()
        if run.tangents is None and self._rule.reverse is not None:
            self._value, self._pullback = self._apply(self._rule.reverse, "pullback", given)
        else:
            moves = copied(run.tangents or AdjointTable(), self.inputs)
            self._value, tangent = self._pushed(given, moves)
            tangents += self._tangents(tangent)
        return self._value, _paired(tuple(args), given), tangents

    def keep_active(self, run: Recording, args: Sequence[Any]) -> None:
        """Keep the arguments active, so that a sweep can be differentiated."""
        found = dict(leaves(tuple(args)))
        self._args = rebuild(self._args, lambda path, _: active_copy(run, found[path]))
        if self._pullback is not None:
            self._pullback = self._pulled_anew

    def _pulled_anew(self, seed: Any) -> Any:
        _, pullback = self._apply(self._rule.reverse, "pullback", _private(self._args))
        return pullback(seed)

    def _require(self, rule: Any) -> None:
        if rule is None:
            has, needs = ("rrule", "frule") if self._rule.reverse else ("frule", "rrule")
            raise self._refusal(
                f"It depends on {self._variables}, and has an {has} but no {needs}.",
                f"Give it one with s2sad.{needs}, or {HOLD_CONSTANT}.",
            )

    def _apply(self, rule: Any, second: str, args: Args, *more: Any) -> tuple[Any, Any]:
        """Call a rule on `args`, which are a copy of the call's."""
        outcome = on_behalf_of(self._line, rule, *args, *more, **_private(self._keywords))
        if not (isinstance(outcome, tuple) and len(outcome) == 2):
            raise self._refusal(f"Its rule must return (value, {second}).")
        self._require_unwritten(_paired(self._args, args))
        return outcome

    def _pushed(self, args: Args, tangents: Parts) -> tuple[Any, Any]:
        self._require(self._rule.forward)
        return self._apply(self._rule.forward, "tangent", args, *self._trees(tangents))

    def _trees(self, tangents: Parts) -> Any:
        """Return a tangent for each argument, given one for each input."""
        found = dict(zip(self._paths, tangents))
        trees = gradient_of(self._args, lambda path, _: found.get(path))
        if not is_own(self._rule.forward):
            return trees
        return [  # a built-in rule computes with the tangent of an array of integers too
            np.zeros(arg.shape) if tree is None and isinstance(arg, np.ndarray) else tree
            for arg, tree in zip(self._args, trees)
        ]

    def _tangents(self, tree: Any) -> Parts:
        """Return the tangent of each output, given one like the value."""
        try:
            parts = seeded_leaves(self._value, tree, "tangent")
        except ValueError as mismatch:
            raise self._refusal(f"Its rule is faulty: the {mismatch}.") from None
        found = {path: base_view(part) for path, _, part in parts}
        return [found.get(path) for path, _ in leaves(self._value)]

    def _require_same(self, value: Any) -> None:
        for new, old in zip(leaf_values(value), leaf_values(self._value)):
            size = np.max(np.abs(old), initial=0, where=np.isfinite(old))
            if not np.allclose(new, old, 1e-4, 1e-4 * size, equal_nan=True):
                raise self._refusal(
                    "This derivative runs its rule a second time, and that gave another value.",
                    "Make the rule depend on its arguments alone.",
                )

    def _second(self, body: Callable[..., Any], tangents: Parts) -> Any:
        """Return the derivative of the second thing that `body` returns; the first is the value."""
        given = dict(zip(self._paths, tangents))
        moves = [given.get(path) for path, _ in leaves(self._args)]
        try:
            (value, _), (_, found) = derivative_along(
                self._compiler, body, self._args, moves, self._line
            )
        except DifferentiationError as error:
            cause = "A second derivative takes its rule through forward mode, and that fails:"
            raise self._refusal(cause, str(error)) from None
        self._require_same(value)
        return found

    def jvp(self, tangents: Parts) -> Parts:
        value, tangent = self._pushed(_private(self._args), tangents)
        self._require_same(value)
        return self._tangents(tangent)

    def vjp(self, seeds: Parts) -> Parts:
        self._require(self._pullback)
        return super().vjp(seeds)

    def jvp_of_vjp(self, tangents: Parts, seeds: Parts) -> Parts:
        def pulled(run: Recording, *args: Any) -> Any:
            value, pullback = run.call(self._rule.reverse, *args, **self._keywords)
            return value, run.call(pullback, self._seed(seeds))

        self._require(self._rule.reverse)
        return self._gradients(self._second(pulled, tangents))

    def jvp_of_jvp(self, tangents: Parts, others: Parts) -> Parts:
        def pushed(run: Recording, *args: Any) -> Any:
            return run.call(self._rule.forward, *args, *self._trees(others), **self._keywords)

        return self._tangents(self._second(pushed, tangents))


def _outlined(tree: Any) -> Any:
    return rebuild(tree, lambda _, leaf: outline(leaf))


def _paired(tree: Any, copy: Any) -> Copies:
    pairs = zip(leaf_values(tree), leaf_values(copy))
    return [pair for pair in pairs if isinstance(pair[0], np.ndarray)]


def _private(tree: Any, copier: Callable[..., Any] = np.ndarray.copy) -> Any:
    """Copy the arrays in a tree. With `np.array` they lose their subclass."""

    def copy(value: Any) -> Any:
        return copier(value, order="K") if isinstance(value, np.ndarray) else value

    return rebuild(tree, lambda _, leaf: copy(leaf), copy)


def _positional(reverse: Any, args: Args, keywords: Keywords) -> list[Any]:
    """Return the value of each positional parameter, for which the pullback gives a gradient."""
    if not hasattr(reverse, "__code__") or hasattr(reverse, "__self__"):
        return list(args)
    count = reverse.__code__.co_argcount
    return [*bind(reverse, args, keywords)[:count], *args[count:]]


def _require_visible(run: Recording, callee: Any, positional: list[Any], named: Keywords) -> None:
    """Refuse a call in which something active lies where a pullback cannot give it a gradient."""
    hidden = [callee, *(v for v in named.values() if not any(v is arg for arg in positional))]
    rebuild(positional, lambda _, leaf: None, hidden.append)
    if run.reaches_active(hidden):
        run.refusals.refuse(
            name_of(callee),
            "Its rule gives gradients only for positional parameters, but it can reach a value "
            f"that depends on {run.variables} through a keyword, a closure or a global.",
            f"Pass that value as a positional parameter, or {HOLD_CONSTANT}.",
        )
