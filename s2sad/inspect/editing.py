"""The calls with which users search, change and run IR. `s2sad.ir` exports them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from s2sad.analysis.aliases import Aliases
from s2sad.analysis.effects import arrays_read, has_effects, written_by
from s2sad.compile.tiering import BACKENDS, Runner
from s2sad.compile.user_passes import check, same_kind
from s2sad.ir import nodes, primitives
from s2sad.ir.cloning import clone_function
from s2sad.ir.nodes import (
    Call,
    Const,
    Function,
    Loop,
    Map,
    Operation,
    Pack,
    Region,
    Value,
    variables,
)
from s2sad.ir.printer import describe
from s2sad.ir.types import ANY, NUMERIC, Array, Scalar, Type, type_of
from s2sad.ir.verifier import InvalidIR
from s2sad.loops import fusion
from s2sad.loops.fusion.expansion import expand_maps
from s2sad.loops.maps import arrays_written
from s2sad.loops.strategy import Strategy
from s2sad.passes.dead import remove_dead
from s2sad.runtime import chain, chain_matmul, real_power
from s2sad.runtime.memory import overlap
from s2sad.specialise import Tracer
from s2sad.specialise.numeric import abstract, operand
from s2sad.specialise.records import sequence_items
from s2sad.specialise.values import lift
from s2sad.support.errors import CannotCompile

__all__ = ["compile", "find", "fuse", "insert", "remove", "replace", "walk"]

# To a pattern, each of these functions is the same as its ufunc.
_SYNONYMS: dict[Any, Any] = {
    **{
        getattr(math, name): getattr(np, name)
        for name in set(dir(math)) - {"remainder"}
        if isinstance(getattr(np, name, None), np.ufunc)
    },
    **{operator.add: np.add, operator.sub: np.subtract, operator.neg: np.negative},
    **{operator.mul: np.multiply, chain: np.multiply, operator.truediv: np.divide},
    **{operator.pow: np.power, real_power: np.power, math.pow: np.power, abs: np.absolute},
    **{operator.matmul: np.matmul, chain_matmul: np.matmul},
}
Bindings = dict[Value, Value]


def walk(where: Function | Region) -> list[Operation]:
    """Return the operations in program order, each before those that it encloses.

    It is a list, so the IR may be edited while one goes through it.
    """
    regions = where.regions if isinstance(where, Function) else [where]
    parts = where.parts if isinstance(where, nodes.Bundle) else []
    found = [op for region in regions for op in nodes.walk(region)]
    return found + [op for part in parts for op in walk(part)]


def _regions(function: Function) -> list[Region]:
    return [*function.regions, *(region for op in walk(function) for region in op.regions)]


def _region_of(function: Function, op: Operation) -> Region:
    for region in _regions(function):
        if op in region.operations:
            return region
    raise InvalidIR(f"an operation at {op.position} is not, or no longer, in {function.name}")


def _trace(f: Callable[..., Any], args: Sequence[Any], derived: bool) -> Region:
    """Return the operations that a call makes. What `f` reads from outside is fixed now."""
    t = Tracer()
    t.in_adjoint = derived
    try:
        callee = t.inputs.fixed(f) if isinstance(f, FunctionType) else t.inputs.read(f, "f", "f")
        returned = t.call(callee, [_abstract(t, arg) for arg in args], {})
        items = sequence_items(t, returned)
        t.region.results = [operand(t, item) for item in ([returned] if items is None else items)]
    except CannotCompile as why:
        raise InvalidIR(f"cannot make IR of {describe(f)}, because {why.reason}") from None
    outside = {leaf: Const(source.example) for leaf, source in t.inputs.leaves.items()}
    nodes.substitute(t.region, outside)
    return t.region


def _abstract(t: Tracer, arg: Any) -> Any:
    if isinstance(arg, tuple | list):
        return abstract(t, Pack(type(arg), (operand(t, _abstract(t, item)) for item in arg)))
    return abstract(t, arg) if isinstance(arg, Value) else lift(arg)


def insert(
    function: Function,
    f: Callable[..., Any],
    /,
    *args: Any,
    before: Operation | None = None,
    after: Operation | None = None,
    into: Region | None = None,
) -> Any:
    """Add the operations of `f(*args)` before or after an operation, or at the end of a region.

    `f` is a NumPy function, an operator or Python of your own, and `args` are values of the IR
    or constants. Types are inferred. Return the value that `f` gives, or a tuple of several.
    """
    if sum(place is not None for place in (before, after, into)) != 1:
        raise TypeError("insert takes one of before=, after= and into=")
    anchor = before or after
    region = _region_of(function, anchor) if anchor else into
    assert region is not None
    operations = region.operations
    index = operations.index(anchor) if anchor else len(operations)
    if after and anchor is after:
        index += 1
    callees = [getattr(op, "function", None) for op in operations]
    if callees[:1] == [primitives.pop]:
        index = max(index, 1)
    if callees[-1:] == [primitives.push]:
        index = min(index, len(operations) - 1)
    neighbour = anchor or next(reversed(operations), None)
    derived = neighbour.derived if neighbour else function.pullback is not None

    made = _trace(f, args, derived)
    for op in nodes.walk(made):
        op.position = neighbour.position if neighbour else function.position
        for result in op.results:
            result.name = ""
    operations[index:index] = made.operations
    if len(made.results) == 1:
        return None if nodes.is_const(made.results[0], None) else made.results[0]
    return tuple(made.results)


def replace(function: Function, old: Value | Operation, new: Any) -> None:
    """Use `new` for a value, or for an operation's result, wherever `new` is already defined.

    So `new` may be computed from `old`. What served only to compute `old` is removed.
    """
    if isinstance(old, Operation):
        if len(old.results) != 1:
            raise InvalidIR(
                f"an operation with {len(old.results)} results cannot be replaced by one"
            )
        old = old.results[0]
    makers = {value: op for op in walk(function) for value in op.results}
    new = new if isinstance(new, Value) else Const(new)
    if (fitted := _converted(function, new, old, makers)) is not new:
        makers = {value: op for op in walk(function) for value in op.results}
    if fitted in makers:
        fitted.name = fitted.name or old.name
        region = _region_of(function, makers[fitted])
        start = region.operations.index(makers[fitted]) + 1
    else:
        region = next((r for r in _regions(function) if fitted in r.params), function.body)
        start = 0
    later = Region([], region.operations[start:], region.results)
    nodes.substitute(later, {old: fitted})
    region.results = later.results
    if region is function.body and function.pullback:
        nodes.substitute(function.pullback, {old: fitted})
    _release(function, old, makers)


def _converted(function: Function, new: Value, old: Value, makers: dict[Value, Operation]) -> Value:
    """Return a new value in the type of the old one, for which later operations were typed."""
    have, want = new.type, old.type
    if isinstance(have, Scalar) and isinstance(want, Scalar):
        if have.classes <= want.classes:
            return new
        cls = want.dtype.type if len(want.classes) > 1 else [*want.classes][0]
        args: tuple[Any, ...] = cls, new
    elif same_kind(have, want):
        return new
    elif isinstance(have, Array) and isinstance(want, Array) and have.ndim == want.ndim:
        args = np.astype, new, want.dtype
    else:
        raise InvalidIR(f"{new!r} cannot stand for {old!r}")
    if new in makers:
        return insert(function, *args, after=makers[new])  # type: ignore[no-any-return]
    if isinstance(new, Const):
        return Const(args[0](new.value, *args[2:]))
    region = next(region for region in _regions(function) if new in region.params)
    return insert(function, *args, before=region.operations[0])  # type: ignore[no-any-return]


def _release(function: Function, value: Value, makers: dict[Value, Operation]) -> None:
    """Remove what served only to compute a value, even a call that might raise."""
    pending = [value]
    while pending:
        op = makers.get(pending.pop())
        if isinstance(op, Call) and not has_effects(op) and not _is_read(function, op):
            remove(function, op)
            for result in op.results:
                del makers[result]
            pending += variables(op.operands)


def _is_read(function: Function, op: Operation) -> bool:
    operands = [value for each in walk(function) for value in each.operands]
    results = [value for region in _regions(function) for value in region.results]
    return not set(op.results).isdisjoint(variables([*operands, *results]))


def remove(function: Function, op: Operation) -> None:
    """Take out an operation whose results are not used, such as a write or a print."""
    _region_of(function, op).operations.remove(op)


def find(
    function: Function, pattern: Callable[..., Any]
) -> Iterator[tuple[Call, tuple[Value, ...]]]:
    """Yield each call that computes what `pattern` does, with the values of its parameters.

    `lambda x: np.log(1 + np.exp(x))` also finds `math.log(math.exp(x) + 1)`, and the same over
    several lines, unless an array in it is written on the way. The IR may be edited meanwhile.
    """
    count = pattern.nin if isinstance(pattern, np.ufunc) else pattern.__code__.co_argcount
    holes = [Value(NUMERIC) for _ in range(count)]
    model = _trace(pattern, holes, derived=False)
    parts = {value: op for op in model.operations for value in op.results if isinstance(op, Call)}
    root = parts.get(model.results[0]) if len(model.results) == 1 else None
    if (
        root is None
        or len(parts) < len(model.operations)
        or len(nodes.free_variables(model)) < count
    ):
        raise InvalidIR("a pattern must be one expression that uses each of its parameters")
    for op in walk(function):
        if not (isinstance(op, Call) and len(op.results) == 1 and _same_callee(root, op)):
            continue
        operations = walk(function)
        calls = {v: each for each in operations if isinstance(each, Call) for v in each.results}
        for bound in _matches([(model.results[0], op.results[0])], {}, parts, calls):
            matched = [calls[bound[value]] for value in parts if value in bound]
            if not _is_disturbed(function, operations, matched, op):
                yield op, tuple(bound[hole] for hole in holes)
            break


def _same_callee(a: Call, b: Call) -> bool:
    first, second = (_SYNONYMS.get(op.function, op.function) for op in (a, b))
    return first is second and len(a.args) == len(b.args) and set(a.keywords) == set(b.keywords)


def _matches(
    pairs: list[tuple[Value, Value]],
    bound: Bindings,
    parts: dict[Value, Call],
    calls: dict[Value, Call],
) -> Iterator[Bindings]:
    """Yield each way in which values of the pattern can stand for their partners in the IR."""
    if not pairs:
        yield bound
        return
    (wanted, found), *rest = pairs
    if isinstance(wanted, Pack):
        if isinstance(found, Pack) and len(found.items) == len(wanted.items):
            yield from _matches([*zip(wanted.items, found.items), *rest], bound, parts, calls)
    elif wanted not in parts and (isinstance(wanted, Const) or wanted in bound):
        if _is_equal(bound.get(wanted, wanted), found):
            yield from _matches(rest, bound, parts, calls)
    elif wanted not in parts:
        yield from _matches(rest, bound | {wanted: found}, parts, calls)
    elif found in calls and _same_callee(model := parts[wanted], op := calls[found]):
        named = [(value, op.keywords[name]) for name, value in model.keywords.items()]
        commutes = _SYNONYMS.get(op.function, op.function) in (np.add, np.multiply)
        for args in [op.args, op.args[::-1]] if commutes else [op.args]:
            inner = [*zip(model.args, args), *named, *rest]
            yield from _matches(inner, bound | {wanted: found}, parts, calls)


def _is_equal(a: Value, b: Value) -> bool:
    if isinstance(a, Const) and isinstance(b, Const):
        is_plain = isinstance(a.type, Scalar) or type(a.value) in (tuple, slice, str)
        return a.value is b.value or (is_plain and np.all(a.value == b.value) is np.True_)
    return a is b


def _is_disturbed(
    function: Function, operations: list[Operation], matched: list[Call], last: Call
) -> bool:
    """Tell whether an array of a match may be written between its first operation and its last."""
    start = min(map(operations.index, matched))
    between = operations[start : operations.index(last)]
    writes = [v for op in between if isinstance(op, Call | Loop) for v in written_by(op)]
    writes += [v for op in between if isinstance(op, Map) for v in arrays_written(op)]
    if not writes:
        return False
    aliases, arrays = Aliases(function), [array for op in matched for array in arrays_read(op)]
    return any(aliases.may_alias(array, target) for array in arrays for target in writes)


def _typed_copy(function: Function) -> Function:
    """Return a checked copy of typed IR, with loops in place of its maps."""
    if any(param.type in (ANY, NUMERIC) for param in function.body.params):
        raise InvalidIR(
            f"{function.name} is not typed throughout. Give to_ir or .ir example arguments; if "
            "you did, .explain says what stands in the way."
        )
    return clone_function(expand_maps(check(function)))


def fuse(function: Function) -> Function:
    """Return a copy of typed IR in which nests of maps do the array operations.

    A map does not broadcast, so the copy raises `ValueError` for arrays that stretch along other
    axes than the IR shows to have length 1.
    """
    fused = clone_function(fusion.fuse(_typed_copy(function), Strategy()))
    remove_dead(fused)
    return fused


def compile(function: Function, *, backend: str = "auto") -> Callable[..., Any]:
    """Return typed IR as a function of its parameters. Later edits do not change that function.

    It returns the result, or a tuple of several; for an adjoint, that and the pullback.
    """
    if backend not in BACKENDS:
        raise ValueError(f"backend must be one of {', '.join(BACKENDS)}, not {backend!r}")
    function = _typed_copy(function)
    params, aliases = function.body.params, Aliases(function)
    written = [k for k, param in enumerate(params) if aliases.is_written(param)]
    runner = Runner(function, backend, guarded=True)

    def run(*args: Any) -> Any:
        args = _admitted(function.name, params, args)
        for k in written:
            others = (a for a in (*args[:k], *args[k + 1 :]) if isinstance(a, np.ndarray))
            if any(overlap(args[k], other) for other in others):
                raise ValueError(
                    f"{params[k].name} is written, so it must not overlap another array"
                )
        if function.pullback is None:
            return _bare(runner.call(*args))
        seeds, (results, pull_back) = function.pullback.params, runner.call(*args)

        def pullback(*given: Any) -> Any:
            with np.errstate(all="ignore"):
                return _bare(pull_back(*_admitted("the pullback", seeds, given)))

        return _bare(results), pullback

    return run


def _bare(results: Sequence[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def _admitted(name: str, params: list[Value], args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return arguments in the types of the parameters, which native code trusts, or raise."""
    converted = tuple(_as_type(arg, param.type) for arg, param in zip(args, params))
    kinds = [type_of(arg) for arg in converted]
    if len(args) != len(params) or not all(map(same_kind, kinds, (p.type for p in params))):
        wanted = ", ".join(f"{param.name}: {param.type}" for param in params)
        given = ", ".join(str(type_of(arg)) for arg in args)
        raise TypeError(f"{name} takes ({wanted}), but is given ({given})")
    return converted


def _as_type(arg: Any, kind: Type) -> Any:
    found = type_of(arg)
    if isinstance(kind, Scalar) and isinstance(found, Scalar) and type(arg) not in kind.classes:
        cls = min(kind.classes, key=lambda each: np.dtype(each) != kind.dtype)
        return cls(arg) if np.can_cast(found.dtype, kind.dtype, "same_kind") else arg
    return arg
