"""Makes a dump fit to be shipped, as a module that needs no s2sad."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from s2sad.backends.python import Signature
from s2sad.backends.python.constants import identifier
from s2sad.compile.invocation import Invocation, Key
from s2sad.compile.whole import WholeCall
from s2sad.inspect.presentation import literal
from s2sad.ir.types import Array, Scalar
from s2sad.runtime.structure import show
from s2sad.specialise import argument_names
from s2sad.support.errors import CannotCompile

_IMPORTS = {"from s2sad import Tangent": "from types import SimpleNamespace as Tangent"}


def shipped(
    signature: Signature, whole: WholeCall, call: Invocation, leaves: Sequence[Any]
) -> Signature:
    """Spell out every global array, and check the options that the code was specialised on."""
    piece = whole.piece
    if piece.outputs.stores and not piece.outputs.plain_stores:
        raise CannotCompile("it stores more than numbers and arrays in an object")
    if any(flags for _, _, flags in whole.paths):
        raise CannotCompile("the structure of its result depends on the data")
    inputs = zip(signature.inputs, piece.sources, leaves)
    return replace(
        signature,
        imports=[_IMPORTS.get(line, line) for line in signature.imports],
        seed_parts=None if signature.seed else partial(_seed_parts, whole),
        defaults={
            name: leaf
            for name, source, leaf in inputs
            if source.argument is None and isinstance(leaf, np.ndarray) and not literal(leaf)
        },
        checks=[
            f"if {text} {'is not' if value is None else '!='} {value!r}:\n"
            f"    raise ValueError({f'this code was made for {text} = {value!r}'!r})"
            for text, value in _options(signature, whole, call)
        ],
    )


def _seed_parts(whole: WholeCall, seed: str) -> list[str]:
    """The seed has the form of the value, in which an object is written as a dict."""
    places = [
        (k, seed + "".join(f"[{key!r}]" for _, key in path[whole.has_aux :]))
        for path, k, _ in whole.paths
    ]
    return [" + ".join(text for k, text in places if k == each) for each in whole.adjoint.seeds]


def _options(signature: Signature, whole: WholeCall, call: Invocation) -> Iterator[tuple[str, Any]]:
    """Yield the expressions whose values were compiled in, with those values."""
    names: dict[Key, str] = dict(enumerate(argument_names(call.callee, len(call.args))))
    names |= {name: identifier(name) for name in call.keywords}
    given = {name: call[key] for key, name in names.items()}
    arguments = signature.arguments
    for parameter, default in zip(arguments.args[::-1], arguments.defaults[::-1]):
        if parameter.arg not in signature.inputs:
            given.setdefault(parameter.arg, getattr(default, "value", ...))
    yield from ((name, x) for name, x in given.items() if x is None or type(x) is str)
    for leaf, value in whole.piece.inputs.pinned.items():
        source = whole.piece.inputs.leaves[leaf]
        text = source.text
        if source.argument is not None:
            text = names[source.argument] + show(source.path)
        if source.argument is not None or text in signature.parameter_names:
            yield text, np.asarray(value).item()


def heading(whole: WholeCall) -> str:
    params = whole.piece.function.body.params
    kinds = [f"{p.name}: {p.type}" for p in params if p.name and isinstance(p.type, Scalar | Array)]
    return (
        f"The derivative of {whole.piece.function.name}, written by s2sad for these types and for "
        f"any sizes: {', '.join(kinds)}. An array that it writes must overlap no other argument."
    )
