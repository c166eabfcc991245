"""Makes the adjoint of a piece again for a dump, with a `_vjp` for each helper.

The code that runs has its helpers inlined, which is faster on every back end.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from s2sad.autodiff import Request, Reversed
from s2sad.compile.piece import Adjoint, Piece
from s2sad.compile.pipeline import Pipeline
from s2sad.ir.cloning import clone_operation
from s2sad.ir.nodes import Function, walk
from s2sad.ir.verifier import verify
from s2sad.passes.outline import outline
from s2sad.specialise import CallSites, Specialisation, specialise
from s2sad.support.errors import CannotCompile
from s2sad.support.failures import declining_on_failure
from s2sad.support.recursion import with_deep_stack
from s2sad.support.switches import enabled

Example = tuple[Any, Sequence[Any], dict[str, Any], Sequence[int | str]]  # callee, ..., wrt


@with_deep_stack
def with_calls(piece: Piece, adjoint: Adjoint, request: Request, example: Example) -> Adjoint:
    """Return an adjoint that takes and gives what `adjoint` does, and calls the helpers.

    It is `adjoint` itself if no helper can be a call, or if the user's passes have worked on it.
    """
    passes = piece.settings.passes
    has_helpers = any(op.position and op.position.caller for op in walk(piece.function.body))
    if has_helpers and enabled("calls") and not (passes.on_primal or passes.on_adjoint):
        for varies_constants in True, False:
            sites = CallSites(varies_constants)
            typed = specialise(*example, unroll=piece.settings.unroll, sites=sites)[0]
            if isinstance(typed, Specialisation) and _is_alike(typed, piece):
                with suppress(CannotCompile):
                    made = _reverse(typed, sites, piece, request)
                    if made.seeds == adjoint.seeds:
                        return Adjoint(made, lambda: adjoint.runner)
    return adjoint


def _reverse(typed: Specialisation, sites: CallSites, piece: Piece, request: Request) -> Reversed:
    """Return the adjoint with its helpers outlined. It begins with the piece's own `assume`."""
    body, model = typed.function.body, piece.function.body
    stated = piece.assumptions.stated_in(piece.function).body.operations
    params = dict(zip(model.params, body.params))
    checks = stated[: len(stated) - len(model.operations)]
    body.operations[:0] = [clone_operation(op, params) for op in checks]
    with declining_on_failure(typed.function.position):
        outline(typed.function, sites.found, request.inputs)
        verify(typed.function)
    pipeline = Pipeline(typed, piece.settings.passes)
    return pipeline.reverse(pipeline.primal, request)


def _is_alike(typed: Specialisation, piece: Piece) -> bool:
    """Tell whether a second specialisation reads and returns the same things as the first."""
    return _interface(typed.function, typed) == _interface(piece.function, piece)


def _interface(function: Function, owner: Specialisation | Piece) -> object:
    places = [(s.argument, s.path, s.text, s.conversion) for s in owner.sources]
    kinds = [value.type for value in function.body.params]
    names = [f"r{k}" for k in range(len(function.body.results))]
    return places, kinds, names, owner.outputs.paths, owner.outputs.plain_stores
