"""Makes a dump fit to be shipped, as a module that needs no s2sad."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from s2sad.backends.python import Signature
from s2sad.compile.whole import WholeCall
from s2sad.inspect.presentation import literal
from s2sad.ir.types import Array, Scalar
from s2sad.support.errors import CannotCompile

_IMPORTS = {"from s2sad import Tangent": "from types import SimpleNamespace as Tangent"}


def shipped(signature: Signature, whole: WholeCall, leaves: Sequence[Any]) -> Signature:
    """Spell out every global array, so that the module needs none of the user's either."""
    piece = whole.piece
    if piece.outputs.stores and not piece.outputs.plain_stores:
        raise CannotCompile("it stores more than numbers and arrays in an object")
    if any(flags for _, _, flags in whole.paths):
        raise CannotCompile("the structure of its result depends on the data")
    inputs = zip(signature.inputs, piece.sources, leaves)
    return replace(
        signature,
        imports=[_IMPORTS.get(line, line) for line in signature.imports if _is_of_a_library(line)],
        defaults={
            name: leaf
            for name, source, leaf in inputs
            if source.argument is None and isinstance(leaf, np.ndarray) and not literal(leaf)
        },
    )


def _is_of_a_library(line: str) -> bool:
    return line in _IMPORTS or line.startswith("import ")


def heading(whole: WholeCall) -> str:
    params = whole.piece.function.body.params
    kinds = [f"{p.name}: {p.type}" for p in params if p.name and isinstance(p.type, Scalar | Array)]
    return (
        f"The derivative of {whole.piece.function.name}, written by s2sad for these types and for "
        f"any sizes: {', '.join(kinds)}. An array that it writes must overlap no other argument."
    )
