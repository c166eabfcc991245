"""Which values need an adjoint: those that depend on an input and on which an output depends."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from s2sad.analysis.aliases import Aliases
from s2sad.analysis.effects import MEASURES, written_by
from s2sad.ir.nodes import Call, Function, Loop, Operation, Value, calls_in, variables, walk
from s2sad.ir.primitives import pop, push
from s2sad.ir.printer import describe
from s2sad.ir.subroutines import Subroutine
from s2sad.ir.types import TapeType, Type, is_inexact
from s2sad.rules.call_backs import CallBack
from s2sad.rules.registry import Constant, Linear, find_rule
from s2sad.support.errors import CannotCompile
from s2sad.support.graphs import closure

Graph = dict[Value, list[Value]]


@cache
def tape_field(kind: Type, k: int) -> Value:
    """Return what stands for one field of every record, in all the tapes of a type."""
    assert isinstance(kind, TapeType)
    return Value(kind.fields[k])


def _flows(op: Operation) -> Iterator[tuple[Value, Value]]:
    """Yield pairs of a value and one whose derivative may depend on it."""
    if isinstance(op, Loop):
        for flow in (op.initial, op.next_state, op.results):
            yield from zip(flow, op.state)
        yield from zip(op.state, op.results)
    elif not isinstance(op, Call):
        for region in op.regions:
            yield from zip(region.results, op.results)
    elif isinstance(op.function, Subroutine):
        targets = [*op.results, *op.args]
        yield from ((op.args[source], targets[target]) for source, target in op.function.flows)
    elif op.function in (push, pop):
        for k, value in enumerate(op.results or op.args[1:]):
            yield value, tape_field(op.args[0].type, k)
            yield tape_field(op.args[0].type, k), value
    elif op.function not in MEASURES and not isinstance(find_rule(op.function), Constant):
        for target in op.results or written_by(op):
            yield from ((source, target) for source in variables(op.operands))


def _graphs(function: Function, aliases: Aliases) -> tuple[Graph, Graph]:
    """Return, between roots, what each one flows into and what flows into it."""
    ahead: Graph = defaultdict(list)
    back: Graph = defaultdict(list)
    for op in walk(function.body):
        for source, target in _flows(op):
            if type(source) is Value and is_inexact(source.type) and is_inexact(target.type):
                ahead[aliases.root(source)].append(aliases.root(target))
                back[aliases.root(target)].append(aliases.root(source))
    return ahead, back


def _varying_roots(ahead: Graph, aliases: Aliases, params: list[Value]) -> set[Value]:
    """Return what some parameters flow into, directly or through memory that is written."""
    roots = closure(params, ahead.get)
    return closure(aliases.sharing_any(filter(aliases.is_written, roots)) | roots, ahead.get)


def varying_values(function: Function, inputs: Iterable[int]) -> set[Value]:
    """Return the values that depend on the parameters in these places, or share such memory."""
    aliases = Aliases(function)
    ahead = _graphs(function, aliases)[0]
    roots = _varying_roots(ahead, aliases, [function.body.params[k] for k in inputs])
    return roots | {view for view in aliases.views if aliases.root(view) in roots}


def dependencies(
    function: Function, aliases: Aliases, targets: Sequence[Value]
) -> list[tuple[int, int]]:
    """Pair the place of each parameter with those of the other targets that may vary with it."""
    ahead, pairs = _graphs(function, aliases)[0], list[tuple[int, int]]()
    for source, param in enumerate(function.body.params):
        roots = _varying_roots(ahead, aliases, [param])
        pairs += [(source, k) for k, target in enumerate(targets) if aliases.root(target) in roots]
    return pairs


class Activity:
    """The set of a function's values that need a derivative.

    An array counts as a whole, by its root, and for all of its life.

    Adjoints in variables treat two roots as separate memory. That is right unless one is written
    and the other used afterwards, which is checked here. With `in_place`, the parameters are used
    afterwards, by whoever made the call.
    """

    def __init__(
        self,
        function: Function,
        aliases: Aliases,
        inputs: Iterable[Value],
        outputs: Iterable[Value],
        in_place: bool,
    ) -> None:
        self._aliases = aliases
        ahead, back = _graphs(function, aliases)
        outliving = {p for p in function.body.params if in_place and aliases.is_written(p)}
        self._varied = closure(inputs, ahead.get)
        self._active = self._varied & closure([*map(aliases.root, outputs), *outliving], back.get)
        self._check_writes(outliving)
        for op in calls_in(function.body):
            self._check_options(op)

    def __contains__(self, value: Value) -> bool:
        return self._aliases.root(value) in self._active and is_inexact(value.type)

    def _check_writes(self, outliving: set[Value]) -> None:
        for root, writes in self._aliases.writes.items():
            for other in self._aliases.sharing(root) - {root}:
                if root in self._varied or other in self._varied:
                    for op in writes:
                        if other in outliving or self._aliases.is_read_after(other, op):
                            name = other.name or "another array"
                            reason = f"it writes memory that {name} may share and use later"
                            raise CannotCompile(reason, op.position)

    def _check_options(self, op: Call) -> None:
        """Check that no value that varies goes where a rule has no derivative for it."""
        rule = find_rule(op.function)
        if rule is not None and (rule.fixed or isinstance(rule, Linear)):
            options = op.operands[1 if rule.fixed else 2 :]
            if any(self._aliases.root(v) in self._varied for v in variables(options)):
                if isinstance(op.function, CallBack):
                    raise CannotCompile(op.function.why.reason, op.position)
                reason = f"{describe(op.function)} has no derivative by one of its arguments"
                raise CannotCompile(reason, op.position)
