"""What a trace leaves to Python.

Each mutable object belongs either to the compiler, which keeps its contents in variables, or to
Python. When one of the first kind proves to be needed by a call-back, it *escapes*, and the call
is traced again with that object opaque from the start.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from s2sad.ir.nodes import Operation, Value
from s2sad.rules.call_backs import OPAQUE
from s2sad.specialise.values import Abstract, Choice, Record, Tuple
from s2sad.support.errors import CannotCompile
from s2sad.support.frozen import frozen


@frozen()
class Escapes:
    """The `calls` that are not to be traced, and the ids of `objects` that are not to be read.

    Calls that are `denied` have proved to take differentiated values.
    """

    calls: frozenset[Operation] = frozenset()
    objects: frozenset[int] = frozenset()
    denied: frozenset[Operation] = frozenset()

    def __or__(self, other: Escapes) -> Escapes:
        return Escapes(
            self.calls | other.calls, self.objects | other.objects, self.denied | other.denied
        )


class Escaping(CannotCompile):
    """A failure that another trace may avoid, if more is left to Python."""

    def __init__(self, why: CannotCompile, wanted: Escapes) -> None:
        super().__init__(why.reason, why.position)
        self.wanted = wanted


@dataclass
class LeftToPython:
    """The call-backs of one trace."""

    is_enabled: bool = False
    escapes: Escapes = field(default_factory=Escapes)
    followed: set[str | None] = field(default_factory=lambda: {None})  # the user's libraries
    wanted: Escapes = field(default_factory=Escapes)  # for the next trace, if this one has failed
    has_call_backs: bool = False
    makers: dict[Abstract, Operation] = field(default_factory=dict)  # of mutable things
    set_up: set[Value] = field(default_factory=set)  # read from what was made before the loops
    counting: set[Value] = field(default_factory=set)  # iterables that were made from a range
    modules: dict[int, Record] = field(default_factory=dict)  # whose globals are assigned

    @property
    def has_opaque(self) -> bool:
        return self.has_call_backs or bool(self.escapes.objects)


def is_opaque(value: Abstract) -> bool:
    return type(value) is Value and value.type == OPAQUE


def holds_opaque(value: Abstract) -> bool:
    if type(value) is Tuple:
        return any(map(holds_opaque, value.items))
    if type(value) is Choice:
        return holds_opaque(value.yes) or holds_opaque(value.no)
    return is_opaque(value)
