"""What the compiler hands to the dispatcher: calls that are typed throughout, ready to run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from s2sad.ir.nodes import Function
from s2sad.support.errors import CannotCompile
from s2sad.support.versions import module_name

Flat = Callable[..., Sequence[Any]]
FirstRun = Callable[..., tuple[Any, Any]]  # what the call gives, and the ties that it suspects


def underlying(callee: Any) -> Any:
    """Return the function of which this is a derivative, or else the callee itself."""
    while module_name(type(callee)).startswith("s2sad.api.") and hasattr(callee, "_function"):
        callee = callee._function
    return callee


@dataclass(frozen=True, eq=False)
class Outlined:
    """Untyped IR cut out of a function. As a callee it takes the body's parameters by position
    and returns the tuple of its results.
    """

    function: Function


@dataclass(frozen=True)
class Adjoint:
    """A call's forward and backward pass, for one choice of active leaves.

    `forward(*leaves)` gives `(results, pullback)`. The pullback is called as
    `pullback(*seeds, *buffers)`, and returns a tuple: the gradients of the leaves in `scalars`.
    It does not write a seed, and does not depend on later writes to a leaf or a result.
    """

    forward: FirstRun
    seeds: tuple[int, ...]  # the active results, but for plain views of leaves; dtypes as theirs
    buffers: tuple[int, ...]  # array leaves, whose adjoints are updated in place; no two overlap
    scalars: tuple[int, ...]  # active scalar leaves


class Tangents(Protocol):
    """A call in forward mode, for one choice of active leaves. Its functions take the leaves first.

    The last four write nothing. They treat the call as a function from the leaves in `inputs`
    to the results in `given`, followed by the final contents of the leaves in `changed`.
    """

    inputs: tuple[int, ...]
    taken: tuple[int, ...]  # the leaves that need tangents; a written one's is updated in place
    given: tuple[int, ...]
    changed: tuple[int, ...]

    @property
    def run(self) -> FirstRun:
        """Make the call, and return its results."""

    @property
    def advance(self) -> FirstRun:
        """From the tangents of `taken`, make the call; return its results and those of `given`."""

    @property
    def push(self) -> Flat:
        """From tangents to tangents."""

    @property
    def pull(self) -> Flat:
        """From seeds to gradients."""

    @property
    def curve(self) -> Flat:
        """From seeds and then tangents, to the tangents of what `pull` gives."""

    @property
    def bend(self) -> Flat:
        """From two sets of tangents, to the tangents along the second of what `push` gives."""


class Specialised(Protocol):
    """A call as a flat function, from the numbers and arrays it reads to those it returns."""

    written: tuple[int, ...]  # the leaves that it may write; each must overlap no other leaf
    makes_text: bool  # whether it may turn a number into a string
    texts: list[str]  # the strings that it is given, from which it may have read numbers
    has_loop: bool
    stores: bool  # whether it assigns to an object outside it
    has_effects: bool  # whether it prints or draws, and so cannot be run a second time

    def adjoint(
        self, active: tuple[bool, ...], short: tuple[int, ...] = ()
    ) -> Adjoint | CannotCompile:
        """Differentiate it by the leaves that are marked, or say why that cannot be done.

        `short` are the positions of short arrays in single precision.
        """

    def tangents(self, active: tuple[bool, ...], sweeps: int) -> Tangents | CannotCompile:
        """Likewise in forward mode. `sweeps` is the order of those over it that must be possible
        afterwards: 0, 1 or 2.
        """

    def examiner(self, active: tuple[bool, ...]) -> Any:
        """Return what runs it again on nudged leaves, to judge its ties."""

    def finish(self, leaves: Sequence[Any], results: Sequence[Any]) -> Any:
        """Build what the call returns, and store what it assigned to objects outside it."""


class Compiler(Protocol):
    backend: str

    def specialise(
        self, callee: Any, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[Specialised, Sequence[Any]] | CannotCompile:
        """Return the call's flat function and its leaves, or why it has none. Both are cached."""
