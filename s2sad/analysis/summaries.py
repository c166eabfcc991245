"""Works out what a call of a typed function does, as its caller sees it."""

from __future__ import annotations

from collections.abc import Sequence

from s2sad.analysis.activity import dependencies
from s2sad.analysis.aliases import Aliases, written_parameters
from s2sad.analysis.effects import arrays_read, has_effects, is_observable
from s2sad.ir import language
from s2sad.ir.nodes import Call, Function, Value, calls_in, is_array_variable, walk
from s2sad.ir.primitives import is_push
from s2sad.ir.subroutines import Subroutine, retained_by, summary_of


def summarise(function: Function, remarks: Sequence[str] = ()) -> Subroutine:
    """Return a function with no pullback as a callee."""
    aliases, body = Aliases(function), function.body
    written = written_parameters(function, aliases)
    returned = aliases.sharing_any(filter(is_array_variable, body.results))
    calls = list(calls_in(body))
    return Subroutine(
        function,
        dependencies(function, aliases, [*body.results, *body.params]),
        remarks,
        written=written,
        viewed=[k for k, param in enumerate(body.params) if param in returned],
        has_effects=bool(written) or any(map(_is_noticed, calls)),
        is_observable=any(map(is_observable, calls)),
    )


def retained(adjoint: Function, arrays: Sequence[Value]) -> list[int]:
    """Return the places of those arrays of a forward pass whose elements its pullback may read."""
    assert adjoint.pullback is not None
    aliases = Aliases(adjoint)
    kept = [value for op in walk(adjoint.pullback) for value in arrays_read(op)]
    for op in walk(adjoint.body):
        kept += arrays_read(op) if is_push(op) else retained_by(op)
    held = aliases.sharing_any(kept)
    return [
        k
        for k, array in enumerate(arrays)
        if is_array_variable(array) and aliases.root(array) in held
    ]


def _is_noticed(op: Call) -> bool:
    """Tell whether a call has an effect besides writing an array."""
    if op.function in (language.throw, language.unbound):
        return True
    return is_observable(op) or (summary_of(op) is not None and has_effects(op))
