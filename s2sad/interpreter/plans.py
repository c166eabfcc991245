"""Decides which runs of a function are offered to the compiler, and keeps its instrumented code.

A function first runs with only its loops offered, and gathers a profile. If it is called again,
it is cut into runs. Compiling those is spread over calls, so that no call waits long.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from time import perf_counter
from types import CodeType
from typing import Any

from s2sad.backends.python import load
from s2sad.compile.compiler import NOT_YET
from s2sad.compile.piece import Piece
from s2sad.frontend import NoSource, lower
from s2sad.interpreter.frames import INSTRUMENTED
from s2sad.interpreter.handlers import Args, Keywords, handles_instances
from s2sad.interpreter.instrumenting import Plan, instrument
from s2sad.interpreter.pieces import offer
from s2sad.interpreter.profile import Profile, Role, Site
from s2sad.interpreter.reads import MISSING
from s2sad.interpreter.recording import Recording
from s2sad.interpreter.runs import Cutter, Run, statements
from s2sad.ir.nodes import Function, If, Operation, Region, walk
from s2sad.ir.types import Array, Scalar
from s2sad.support.errors import CannotCompile
from s2sad.support.failures import declining_on_failure
from s2sad.support.switches import enabled

HOT = 64  # calls of a function within one differentiated call, after which it is cut
WORTH_A_PIECE = 12  # what a piece costs, where a constant operation under the interpreter costs 1
_ACTIVE_NUMBER, _ACTIVE_ARRAY = 4, 8
_BY_A_FAST_PATH, _ELEMENTWISE = 0.05, 3.5  # what an operation on numbers costs there, and on arrays
_NOT_READ = CannotCompile("a read in it is not a plain one")


class RunOffer:
    """The callee that offers a run. It is given the run's inputs, and then what was read ahead."""

    def __init__(self, run: Run, name: str) -> None:
        self.outlined, self.count = run.outlined(name), len(run.inputs)
        self.may_store = not run.ahead  # or what was read ahead could be out of date
        self.is_compiled = False
        self.balance = 0  # how many more times it was accepted than declined
        self.reason: CannotCompile | None = None


@handles_instances(RunOffer)
def _offer_run(run: Recording, offered: RunOffer, args: Args, keywords: Keywords) -> Any:
    for value in args[offered.count :]:
        if value is MISSING:
            offered.balance, offered.reason = offered.balance - 1, _NOT_READ
            return _NOT_READ
    if run.compiler is None or not (offered.is_compiled or run.allowance.is_left()):
        return NOT_YET
    start = 0.0 if offered.is_compiled else perf_counter()
    outcome = offer(run, offered.outlined, args[: offered.count], {}, offered.may_store)
    if start:
        run.allowance.spend(perf_counter() - start)
        offered.is_compiled = True
    if isinstance(outcome, CannotCompile):
        offered.balance, offered.reason = offered.balance - 1, outcome
    else:
        offered.balance += 1
    return outcome


def is_slight(piece: Piece) -> bool:
    """Tell whether a piece is so little work on real numbers that calling it costs more."""

    def judge() -> bool:
        operations = list(walk(piece.function.body))
        kinds = [value.type for op in operations for value in op.results]
        return (
            enabled("patience")
            and not (piece.has_loop or any(isinstance(kind, Array) for kind in kinds))
            and all(kind.dtype.char not in "efFD" for kind in kinds if isinstance(kind, Scalar))
            and len(operations) * _BY_A_FAST_PATH < WORTH_A_PIECE
        )

    return piece.remembered("is slight", judge)


class StatementPlan(Plan):
    """Offers each statement from the first call on, so that users' passes always see the same."""

    new_offer: Callable[[Run, str], Any] = RunOffer

    def runs(self, region: Region, taken: set[Operation]) -> list[tuple[Run, Any]]:
        runs = [run for run in statements(region) if taken.isdisjoint(run.operations)]
        return [(run, self.new_offer(run, self.function.name)) for run in runs]


class ProfiledPlan(Plan):
    """Offers the runs that the profile shows to be numerical, and worth it."""

    def __init__(self, function: Function, is_fast: bool = False) -> None:
        super().__init__(function, is_fast)
        self._profile = Profile(function)
        self._cutter = Cutter(self._profile)
        self._offers: dict[tuple[Operation, ...], RunOffer] = {}
        self._calls, self._next_review = 0, 0
        self._first_run: weakref.ref[Recording] | None = None

    def is_out_of_date(self, run: Recording, calls: int) -> bool:
        """Count calls, and tell whether to cut anew. That is reviewed at doubling intervals."""
        self._calls += calls
        self._first_run = self._first_run or weakref.ref(run)
        is_early = self._first_run() is run and self._calls < HOT
        if is_early or self._calls < self._next_review or not run.allowance.is_left():
            return False
        self._next_review = 2 * self._calls
        declined = [key for key, offered in self._offers.items() if offered.balance < 0]
        for operations in declined:
            self._cutter.excluded.update(self._culprits(operations, self._offers.pop(operations)))
        has_news, self._profile.has_news = self._profile.has_news, False
        return has_news or bool(declined)

    def _culprits(self, operations: tuple[Operation, ...], offered: RunOffer) -> list[Operation]:
        """Guess which operations made the compiler decline a run."""
        sites, position = self._profile.sites, offered.reason and offered.reason.position
        line = position.stack()[0].line if position else None
        on_line = [op for op in operations if line in _lines(op)] or list(operations)
        large = [op for op in on_line if op.regions or sites[op].role is Role.HELPER]
        return large or on_line

    def runs(self, region: Region, taken: set[Operation]) -> list[tuple[Run, Any]]:
        self._cutter.excluded |= taken
        found = []
        for run in self._cutter.runs(region):
            if self._cost(run) >= WORTH_A_PIECE or not enabled("patience"):
                if (key := tuple(run.operations)) not in self._offers:
                    self._offers[key] = RunOffer(run, self.function.name)
                found.append((run, self._offers[key]))
        return found

    def _cost(self, run: Run) -> float:
        """Estimate the cost of a run's operations, if the interpreter takes them one by one."""
        cost = 0.0
        for site in map(self._profile.sites.__getitem__, walk(Region([], run.body))):
            if site.role is Role.HELPER:
                cost += WORTH_A_PIECE - 1
            elif self.is_fast and not (site.is_active and site.makes_arrays):
                cost += _BY_A_FAST_PATH
            elif self.is_fast:
                cost += _ELEMENTWISE if site.is_elementwise else WORTH_A_PIECE
            elif site.is_active:
                cost += _ACTIVE_ARRAY if site.has_arrays else _ACTIVE_NUMBER
            elif site.visits:
                cost += 1
        return cost

    def observer(self, op: Operation) -> Site | None:
        site = self._profile.sites[op]
        may_join_a_run = site.makes_the_call or isinstance(op, If)
        return site if may_join_a_run and site.wants_visits else None


def _lines(op: Operation) -> set[int]:
    return {each.position.line for each in walk(Region([], [op])) if each.position}


class Instrumented:
    """A function's code as the interpreter runs it, under one plan."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self._code = plan, _load(plan)

    def for_call(self, run: Recording, calls: int = 1) -> Callable[..., Any]:
        """Return the code for a call. `calls` have been made since the last, this one included."""
        if self.plan.is_out_of_date(run, calls):
            start = perf_counter()
            self._code = _load(self.plan)
            run.allowance.spend(perf_counter() - start)
        return self._code

    def call(self, run: Recording, function: Any, parameters: Args) -> Any:
        if run.fast:
            return self.for_call(run)((*run.fast.tools, None, function, *parameters))
        return self.for_call(run)(run.call, function, parameters)


def _load(plan: Plan) -> Callable[..., Any]:
    loaded = load(instrument(plan), single=True)
    INSTRUMENTED[id(loaded.__code__)] = loaded.__code__
    return loaded


_known: dict[tuple[int, type[Plan], bool], Instrumented | NoSource] = {}


def instrumented(run: Recording, code: CodeType, is_followed: bool) -> Instrumented | NoSource:
    """Return the form in which a function runs in this call. A library's is never cut."""
    kind = _plan_class(run) if is_followed else Plan
    if (found := _known.get(key := (id(code), kind, is_fast := run.fast is not None))) is None:
        try:
            with declining_on_failure(None):
                found = Instrumented(kind(lower(code), is_fast))
        except CannotCompile as error:
            found = NoSource(error.reason, error.position)
        _known[key] = found
        weakref.finalize(code, _known.pop, key, None)
    return found


def _plan_class(run: Recording) -> type[Plan]:
    if run.plan_class or run.has_passes:
        return run.plan_class or StatementPlan
    return ProfiledPlan if run.cuts_runs else Plan
