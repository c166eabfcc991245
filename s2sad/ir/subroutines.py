"""Callees that are typed functions themselves, each with a summary of what a call of it does."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from s2sad.ir.nodes import Call, Function, Operation, Value, all_calls


@dataclass(eq=False, repr=False, kw_only=True)
class Summarised:
    """A callee whose effects are listed, so that an analysis of its caller need not look inside.

    The numbers are positions of arguments. The results share no memory with each other.
    """

    written: Sequence[int] = ()
    viewed: Sequence[int] = ()  # the results may share the memory of these, and of no others
    retained: Sequence[int] = ()  # the pullback that it returns reads the elements of these
    has_effects: bool = False
    is_observable: bool = False


@dataclass(eq=False, repr=False)
class Subroutine(Summarised):
    """One of the user's helpers, typed for one signature; or the adjoint of one.

    An adjoint returns its pullback after its results. `flows` pairs each argument with what may
    vary when it does, numbered through the results and then the arguments.
    """

    function: Function
    flows: Sequence[tuple[int, int]] = ()
    remarks: Sequence[str] = ()  # what a reader cannot tell from the parameters
    derivatives: list[object] = field(default_factory=list)  # those that have been made of it

    def __post_init__(self) -> None:
        self.__name__ = self.function.name


@dataclass(eq=False, repr=False)
class ApplyPullback(Summarised):
    """The callee that runs the pullback in its first argument on the others.

    It returns new numbers and arrays.
    """

    __name__ = "pullback"


def summary_of(op: Operation) -> Summarised | None:
    function = op.function if isinstance(op, Call) else None
    return function if isinstance(function, Summarised) else None


def retained_by(op: Operation) -> list[Value]:
    """Return the arrays that a call hands to a pullback, which reads them in the backward pass."""
    summary = summary_of(op)
    return [op.operands[1 + k] for k in summary.retained] if summary else []


def with_callees(functions: Iterable[Function]) -> list[Function]:
    """Return some functions, and after them each subroutine that they lead to."""
    found = list(functions)
    for function in found:
        callees = dict.fromkeys(op.function.function for op in subroutine_calls(function))
        found += [callee for callee in callees if callee not in found]
    return found


def subroutine_calls(function: Function) -> Iterator[Call]:
    """Yield the calls of subroutines that a function makes itself."""
    return (op for op in all_calls(function) if isinstance(op.function, Subroutine))
