"""What the compiler hands to the dispatcher: calls that are typed throughout, ready to run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from s2sad.errors import NotStatic
from s2sad.ir.nodes import Function


@dataclass(frozen=True, eq=False)
class Outlined:
    """Untyped IR cut out of a function. As a callee it takes the body's parameters by position
    and returns the tuple of its results.
    """

    function: Function


@dataclass(frozen=True)
class Adjoint:
    """A call's forward and backward pass, for one choice of active leaves.

    `forward(*leaves)` returns `(results, pullback)`. The pullback is called as
    `pullback(*seeds, *buffers)`, and returns a tuple: the gradients of the leaves in `scalars`.
    It does not write a seed, and does not depend on later writes to a leaf or a result.
    """

    forward: Callable[..., tuple[Sequence[Any], Callable[..., Sequence[Any]]]]
    seeds: tuple[int, ...]  # the active results, but for plain views of leaves; dtypes as theirs
    buffers: tuple[int, ...]  # array leaves, whose adjoints are updated in place; no two overlap
    scalars: tuple[int, ...]  # active scalar leaves


class Specialised(Protocol):
    """A call as a flat function, from the numbers and arrays it reads to those it returns."""

    written: tuple[int, ...]  # the leaves that it may write; each must overlap no other leaf
    makes_text: bool  # whether it may turn a number into a string
    has_loop: bool
    stores: bool  # whether it assigns to an object outside it
    has_effects: bool  # whether it prints or draws, and so cannot be run a second time

    def adjoint(self, active: tuple[bool, ...]) -> Adjoint | NotStatic:
        """Differentiate it by the leaves that are marked, or say why that cannot be done."""

    def finish(self, leaves: Sequence[Any], results: Sequence[Any]) -> Any:
        """Build what the call returns, and store what it assigned to objects outside it."""


class Compiler(Protocol):
    backend: str

    def specialise(
        self, callee: Any, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[Specialised, Sequence[Any]] | NotStatic:
        """Return the call's flat function and its leaves, or why it has none. Both are cached."""
