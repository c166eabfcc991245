"""When a loop is unrolled, and the order in which a call is traced with and without that.

A loop over a fixed sequence stays a loop if its items fit in an array, and a list or dict that a
loop fills is held in one. That is a bet: later code may need the items one by one, as
`a, b = rows` does. If the call then has no type, it is traced again without the bet.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, IntEnum
from operator import itemgetter
from typing import Any, TypeVar

from s2sad.ir.nodes import Value
from s2sad.support.switches import enabled

FEW_STEPS = 8  # so many are never left to the interpreter
MOST_INNER_STEPS = 16
SMALL = 64  # operations, up to which unrolled code is as easy to read as a loop, and faster
LARGE = 300  # operations, past which the interpreter takes a loop that has no type as a loop
MOST_RETRACES = 8
T = TypeVar("T")


class Unroll(Enum):
    """What a caller of the specialiser can use, if a loop has no type as a loop."""

    IF_SMALL = "the interpreter can take over"
    IF_NEEDED = "it needs one typed function"
    FIXED_SEQUENCES = "it needs one typed function, with a parameter for each item of a short list"


@dataclass
class LoopPolicy:
    """The choices of one trace about loops, and what it learns for the next one."""

    makes_arrays: bool = False  # of fixed sequences, and of lists and dicts that could be unrolled
    has_interpreter: bool = False
    data: frozenset[int] = frozenset()  # the ids of lists and strings to be read as arrays
    tabled: frozenset[Hashable] = frozenset()  # the kinds of records that are kept in tables
    has_speculated: bool = False  # it has made such an array
    wanted: set[Hashable] = field(default_factory=set)  # candidates for `tabled`
    last_resorts: set[Hashable] = field(default_factory=set)  # likewise, if the trace fails
    with_arrays: set[Hashable] = field(default_factory=set)  # likewise, if those are written
    tables: dict[Hashable, Any] = field(default_factory=dict)  # those that it has made, by kind
    stores_positions: bool = False  # the integers that go into columns now are known to be small
    populations: list[Any] = field(default_factory=list)  # of objects from outside
    packed: dict[Value, Any] = field(default_factory=dict)  # gathered leaves, and from what
    models: dict[Value, Value] = field(default_factory=dict)  # what a merged value may well be
    positions: dict[Any, object] = field(default_factory=dict)  # in lists, and how each was found
    looped_over: set[int] = field(default_factory=set)  # candidates for `data`
    starts: dict[Value, Value] = field(default_factory=dict)  # of the counters that step by one

    @property
    def has_learned(self) -> bool:
        """Tell whether another trace would go differently."""
        wants_tables = enabled("tables") and not self.wanted <= self.tabled
        return wants_tables or not self.looped_over <= self.data

    def may_roll(self, steps: int, loop_depth: int) -> bool:
        """Tell whether to try a loop. A short one inside another runs much faster unrolled."""
        return self.makes_arrays and steps > (MOST_INNER_STEPS if loop_depth else 1)

    def few_operations(self, steps: int, loop_depth: int) -> int:
        """Return the size up to which unrolled code is better than a loop that needs an array."""
        if loop_depth:
            return LARGE
        return SMALL if steps <= FEW_STEPS else SMALL // 4

    def most_operations(self, steps: int, loop_depth: int) -> int | None:
        """Return the limit on unrolled code. A loop around it would be interpreted too."""
        return LARGE if self.has_interpreter and steps > FEW_STEPS and not loop_depth else None

    @contextmanager
    def unrolling_freely(self) -> Iterator[None]:
        """Trace code that is of no use unless it is typed, and is differentiated as it stands."""
        before = self.makes_arrays, self.has_interpreter
        self.makes_arrays = self.has_interpreter = False
        try:
            yield
        finally:
            self.makes_arrays, self.has_interpreter = before


class Merit(IntEnum):
    """How well a trace has turned out."""

    FAILED = 0
    DOUBTFUL = 1  # it is typed, but a later stage may decline it for the arrays that it has made
    TYPED = 2


def best_trace(trace: Callable[[LoopPolicy], tuple[Merit, T]], unroll: Unroll) -> T:
    """Trace a call in as few ways as are needed, and return the best outcome."""
    if unroll is Unroll.FIXED_SEQUENCES:
        return trace(LoopPolicy())[1]
    has_interpreter = unroll is Unroll.IF_SMALL

    def learning(policy: LoopPolicy) -> tuple[Merit, T]:
        merit, outcome = trace(policy)
        policy.wanted |= policy.last_resorts if merit is Merit.FAILED else set()
        return merit, outcome

    policy = first = LoopPolicy(True, has_interpreter)
    plain, with_data = learning(first), list[tuple[Merit, T]]()
    while policy.has_learned and len(with_data) < MOST_RETRACES:
        data, tabled = policy.data | policy.looped_over, policy.tabled | policy.wanted
        policy = LoopPolicy(True, has_interpreter, data, tabled)
        with_data.insert(0, learning(policy))
    for merit, outcome in (*with_data, plain):
        if merit is Merit.TYPED:
            return outcome
    unrolled = [trace(LoopPolicy(False, has_interpreter))] if first.has_speculated else []
    if max(merit for merit, _ in (*unrolled, plain, *with_data)) is Merit.FAILED:
        return (*with_data, plain)[0][1]  # it has got furthest
    return max((*unrolled, plain, *with_data), key=itemgetter(0))[1]
