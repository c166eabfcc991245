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
from s2sad.support.errors import CannotCompile, Position
from s2sad.support.frozen import frozen


@frozen()
class Cause:
    """The failure, at the call `site`, for which something was left to Python.

    It `is_conditional` if it lies under a branch, where a trap could serve instead.
    """

    site: Operation
    reason: str
    position: Position | None
    is_conditional: bool

    def failure(self) -> CannotCompile:
        return CannotCompile(self.reason, self.position)


@frozen()
class Escapes:
    """What is `left` to Python: calls that are not to be traced, and ids of objects not to be read.

    Calls that are `denied` have proved to need more than Python may have, and leave it nothing.
    """

    left: frozenset[tuple[Operation | int, Cause]] = frozenset()
    denied: frozenset[Operation] = frozenset()

    def __or__(self, other: Escapes) -> Escapes:
        return Escapes(self.left | other.left, self.denied | other.denied)

    @property
    def causes(self) -> dict[Operation | int, Cause]:
        return {key: cause for key, cause in self.left if cause.site not in self.denied}

    @property
    def objects(self) -> frozenset[int]:
        return frozenset(key for key in self.causes if isinstance(key, int))


class Escaping(CannotCompile):
    """A failure that another trace may avoid, if more is left to Python."""

    def __init__(self, why: CannotCompile, wanted: Escapes) -> None:
        super().__init__(why.reason, why.position)
        self.wanted = wanted

    @staticmethod
    def of(thing: Operation | int, cause: Cause) -> Escaping:
        why = cause.failure()
        return Escaping(why, Escapes(left=frozenset([(thing, cause)])))


@dataclass
class LeftToPython:
    """The call-backs of one trace."""

    is_enabled: bool = False
    escapes: Escapes = field(default_factory=Escapes)
    followed: set[str | None] = field(default_factory=lambda: {None})  # the user's libraries
    wanted: Escapes = field(default_factory=Escapes)  # for the next trace, if this one has failed
    makers: dict[Abstract, Operation] = field(default_factory=dict)  # of mutable things
    set_up: set[Value] = field(default_factory=set)  # read from what was made before the loops
    counting: set[Value] = field(default_factory=set)  # iterables that were made from a range
    modules: dict[int, Record] = field(default_factory=dict)  # whose globals are assigned

    classes: dict[type, Record] = field(default_factory=dict)  # likewise, their members
    causes: dict[Value, Cause] = field(default_factory=dict)  # of the results of call-backs

    def __post_init__(self) -> None:
        self.left = self.escapes.causes
        self.has_opaque = bool(self.left)


def is_opaque(value: Abstract) -> bool:
    return type(value) is Value and value.type == OPAQUE


def holds_opaque(value: Abstract) -> bool:
    if type(value) is Tuple:
        return any(map(holds_opaque, value.items))
    if type(value) is Choice:
        return holds_opaque(value.yes) or holds_opaque(value.no)
    return is_opaque(value)
