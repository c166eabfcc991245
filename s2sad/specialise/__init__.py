"""Turns a call, with the arguments that it is given, into one flat and typed function."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from types import CodeType, FunctionType, MethodType
from typing import Any

from s2sad.ir.nodes import Function, Outlined, Region, Undefined, Value, free_variables
from s2sad.ir.types import Type
from s2sad.runtime.reach import library_of
from s2sad.runtime.structure import attributes
from s2sad.specialise import (
    copying,
    exceptions,
    hashing,
    intrinsics,
    lengths,
    lookups,
    mappings,
    operators,
    pulling,
    sums,
)
from s2sad.specialise.buffers import work_on_copies
from s2sad.specialise.builder import Environment, Unreachable
from s2sad.specialise.call_sites import CallSites
from s2sad.specialise.effort import (
    DEAR_GUARDS,
    NEAREST_GUARDS,
    TOO_LONG,
    Effort,
    Exhausted,
    any_call,
    has_dear_guards,
)
from s2sad.specialise.exclusion import check_gathered
from s2sad.specialise.gathering import read_list
from s2sad.specialise.handover import Unpacker
from s2sad.specialise.inputs import Inputs, Loader, Unknown
from s2sad.specialise.numeric import operand
from s2sad.specialise.opaque import checks
from s2sad.specialise.opaque.state import Escapes, Escaping, LeftToPython
from s2sad.specialise.outputs import Outputs
from s2sad.specialise.records import field_of, fields_of, sequence_items
from s2sad.specialise.reserving import place_reservations
from s2sad.specialise.sharing import check_sharing
from s2sad.specialise.tracer import Tracer
from s2sad.specialise.traps import MOST_RETRACES, Exits
from s2sad.specialise.unrolling import LoopPolicy, Merit, Unroll, best_trace
from s2sad.specialise.values import ITEMS, NONE, Abstract, Record, Source, Tuple
from s2sad.support.errors import CannotCompile, Position
from s2sad.support.failures import declining_on_failure
from s2sad.support.frozen import frozen
from s2sad.support.identity import underlying
from s2sad.support.switches import enabled

__all__ = [
    "NOTHING",
    "CallSites",
    "Environment",
    "Loader",
    "Specialisation",
    "Tracer",
    "Unknown",
    "Unpacker",
    "Unroll",
    "argument_names",
    "inline_typed",
    "specialise",
]
_REGISTER_HANDLERS = (
    copying,
    hashing,
    lengths,
    lookups,
    mappings,
    pulling,
    intrinsics,
    operators,
    sums,
)
MOST_RECORDS = 200
NOTHING = ("",)  # the `wrt` of a whole call that is compiled for its value alone


@frozen()
class Specialisation:
    """A call as typed IR, with the sources of its parameters and the form of its results."""

    function: Function
    sources: list[Source]  # where each parameter comes from
    outputs: Outputs
    environment: Environment
    exits: Exits

    @property
    def packed(self) -> list[tuple[int, int]]:
        """The place of each gathered column among the leaves, and of the list of what it holds."""
        packed, params = self.outputs.packed, self.function.body.params
        first = len(params) - len(self.outputs.objects)
        return [(k, first + packed[leaf]) for k, leaf in enumerate(params) if leaf in packed]


def _code_of(callee: Any) -> CodeType | None:
    callee = underlying(callee)
    plain = callee.__func__ if isinstance(callee, MethodType) else callee
    return plain.__code__ if isinstance(plain, FunctionType) else None


def argument_names(callee: Any, count: int) -> list[str]:
    """Name the positional arguments of a call."""
    known: Sequence[str] = ()
    if isinstance(callee, Outlined):
        known = [param.name for param in callee.function.body.params]
    elif code := _code_of(callee):
        first = 1 if isinstance(underlying(callee), MethodType) else 0
        known = code.co_varnames[first : code.co_argcount]
    return [*known, *(f"arg{k}" for k in range(len(known), count))][:count]


def _origin(callee: Any) -> tuple[str, Position | None]:
    if isinstance(callee, Outlined):
        return callee.function.name, callee.function.position
    if code := _code_of(callee):
        return code.co_name, Position.of(code)
    return getattr(callee, "__name__", "call"), None


def specialise(
    callee: Any,
    args: Sequence[Any],
    keywords: dict[str, Any],
    wrt: Sequence[int | str] = (),
    is_piece: bool = False,
    unroll: Unroll = Unroll.IF_NEEDED,
    sites: CallSites | None = None,
    may_leave: bool = False,
    is_eager: bool = False,
) -> tuple[Specialisation | CannotCompile, Loader]:
    """Return the flat function or why there is none, and a loader for calls of which that holds.

    With `sites`, the function is not valid until `outline` has made calls of its helpers. With
    `may_leave` it may have exits, at which the interpreter has to take over.
    """
    known, escapes, wanted = Exits(may_leave), Escapes(), dict[CannotCompile, Escapes]()
    effort = Effort() if unroll is Unroll.IF_SMALL and enabled("patience") else None
    tracers: list[Tracer] = []  # the latest

    def attempt(loops: LoopPolicy) -> tuple[Merit, tuple[Specialisation | CannotCompile, Loader]]:
        tracers[:] = [t := Tracer(Inputs(wrt, loops.data, escapes.objects), loops, sites)]
        t.exits = Exits(may_leave, known.cold, known.avoidable, is_eager=is_eager)
        t.python = LeftToPython(enabled("call_backs"), escapes, _libraries_of(callee))
        t.inputs.read_list = partial(read_list, t)
        t.effort = effort
        found, load = _specialise(t, callee, args, keywords, wrt, is_piece)
        if effort and has_dear_guards(t.inputs, getattr(found, "function", None)):
            found, load = found if isinstance(found, CannotCompile) else DEAR_GUARDS, any_call
        if isinstance(found, CannotCompile):
            wanted[found] = t.python.wanted
            loops.looped_over.update(t.inputs.long_lists() if loops.makes_arrays else ())
            return Merit.FAILED, (found, load)
        dislikes_arrays = found.outputs.has_series or t.inputs.on_device
        is_doubtful = dislikes_arrays and (loops.has_speculated or loops.data)
        return Merit.DOUBTFUL if is_doubtful else Merit.TYPED, (found, load)

    for _ in range(MOST_RETRACES):
        try:
            found, load = best_trace(attempt, unroll)
        except Exhausted:
            why = CannotCompile(TOO_LONG, _origin(callee)[1])
            return why, tracers[0].inputs.loader([], NEAREST_GUARDS)
        if not isinstance(found, CannotCompile):
            break
        cold, more = known.colder(found), escapes | wanted[found]
        if more != escapes and not (is_eager and cold != known.cold):
            escapes = more
        elif cold != known.cold:
            known.cold = cold
        elif (more := reduce(operator.or_, wanted.values(), escapes)) != escapes:
            escapes = more  # what the traces with fewer tables have asked for
        else:
            break
    return found, load


def _libraries_of(callee: Any) -> set[str | None]:
    """Return whose code counts as the user's. None stands for all that is not installed."""
    position = _origin(callee)[1]
    library = library_of(position.file) if position else None
    return {None} if library in ("s2sad", "python") else {None, library}


def _specialise(
    t: Tracer,
    callee: Any,
    args: Sequence[Any],
    keywords: dict[str, Any],
    wrt: Sequence[int | str],
    is_piece: bool,
) -> tuple[Specialisation | CannotCompile, Loader]:
    name, position = _origin(callee)
    try:
        with declining_on_failure(None):
            outputs = Outputs(t, _trace_call(t, callee, args, keywords, wrt), is_piece)
            if outputs.stores and t.needed_by_rules:  # those come last, and the rule may read them
                raise CannotCompile(
                    "it assigns attributes, and calls a function with a rule", position
                )
            body = Region(list(t.inputs.leaves), list(t.region.operations), list(outputs.results))
            place_reservations(t, Function(name, body))
            check_sharing(t, Function(name, body), is_piece or outputs.stores)
            check_gathered(t, Function(name, body))
            checks.settle(t, Function(name, body), outputs.stores)
            if is_piece and not wrt:
                work_on_copies(t, Function(name, body))
        exceptions.require_steady_filters(t)
        if t.exits.unrestored:
            raise CannotCompile("it leaves the modes of np.seterr changed", position)
        if t.inputs.on_device and t.exits:  # the interpreter takes host memory only
            raise t.exits.catches or t.exits.traps[0]
        if t.inputs.on_device and (stray := t.inputs.host_array):
            raise CannotCompile(f"it uses CuPy, while {stray} is on the host", position)
    except CannotCompile as reason:
        if isinstance(reason, Escaping):
            t.python.wanted = reason.wanted
        return CannotCompile(reason.reason, reason.position or t.position), t.inputs.loader([])
    body.params = []
    needed = set(t.inputs.leaves if t.needed_by_rules else free_variables(body))
    body.params = [
        leaf
        for leaf, source in t.inputs.leaves.items()
        if (leaf in needed or (wrt and source.argument is not None)) and leaf not in outputs.objects
    ] + outputs.objects
    sources = [t.inputs.leaves[leaf] for leaf in body.params]
    if not t.needed_by_rules:
        t.inputs.forget_examples()
    flat = Function(name if name.isidentifier() else "function", body, position=position)
    typed = Specialisation(flat, sources, outputs, t.environment(), t.exits)
    return typed, t.inputs.loader(body.params)


def _trace_call(
    t: Tracer, callee: Any, args: Sequence[Any], keywords: dict[str, Any], wrt: Sequence[int | str]
) -> Abstract:
    names = argument_names(callee, len(args))
    function = t.inputs.read(callee, "callee", _origin(callee)[0])
    given = [t.inputs.read(arg, f"args[{k}]", names[k], k) for k, arg in enumerate(args)]
    named = {k: t.inputs.read(arg, f"keywords[{k!r}]", k, k) for k, arg in keywords.items()}
    t.is_differentiated = wrt != NOTHING
    for key in wrt if t.is_differentiated else ():
        _read_instances(t, given[key] if isinstance(key, int) else named[key], set())
    try:
        returned = t.call(function, given, named)
    except Unreachable:
        if t.exits.traps:
            raise t.exits.traps[-1] from None
        returned = NONE
    for record in t.heap:
        t.inputs.require_own_attributes(record)
    return NONE if isinstance(returned, Undefined) else returned


def _read_instances(t: Tracer, value: Abstract, seen: set[Record]) -> None:
    """Meet every instance in a differentiated argument, to notice if a second route reaches it."""
    parts: Iterable[Abstract] = value.items if isinstance(value, Tuple) else ()
    if isinstance(value, Record) and value.source is not None and value not in seen:
        seen.add(value)
        if len(seen) > MOST_RECORDS:
            t.give_up("an argument is made of too many parts")
        if value.cls in (list, dict):
            parts = fields_of(t, value).values()
        else:
            example, variable = value.source.example, value.source.variable
            if hasattr(example, "__dict__"):
                t.inputs.require(f"len({variable}.__dict__) == {len(vars(example))}")
            parts = [field_of(t, value, name) for name in attributes(example)]
            parts += [value.loaded[ITEMS]] if ITEMS in value.loaded else []
    for part in parts:
        _read_instances(t, part, seen)


def inline_typed(function: Callable[..., Any], types: Sequence[Type]) -> Function:
    """Return one of s2sad's own functions as typed IR, for parameters of the given types."""
    t = Tracer()
    params: list[Value] = [t.new_value(kind) for kind in types]
    returned: Abstract = t.apply(function, *params)
    items = [] if returned is NONE or getattr(returned, "value", 0) is None else [returned]
    results = [operand(t, item) for item in sequence_items(t, returned) or items]
    typed = Function(function.__name__, Region(params, t.region.operations, results))
    place_reservations(t, typed)
    return typed
