"""Explains an interpreted call: where its time goes, and every cause of that."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter
from typing import Any

from s2sad.compile.compiler import compiler_for
from s2sad.compile.invocation import Invocation
from s2sad.inspect.advice import advice_for
from s2sad.inspect.rehearsal import copied, silenced
from s2sad.inspect.timing import LineTimer
from s2sad.interpreter import record
from s2sad.interpreter.handlers import Args, Keywords, handles_instances
from s2sad.interpreter.pieces import offer
from s2sad.interpreter.plans import StatementPlan
from s2sad.interpreter.recording import Recording
from s2sad.interpreter.runs import Run
from s2sad.ir.nodes import Operation, Region
from s2sad.runtime.reach import library_of
from s2sad.support.errors import CannotCompile, Position

_WARM_UPS, _PATIENCE = 2, 1.0  # calls that let the interpreter settle, and the seconds for them
_MOST_LINES, _LEAST_SHARE = 12, 0.01
# Words of the reasons for which a statement may fail when it is alone, though not in its function.
_OF_THE_CONTEXT = (
    "outside",
    "hands on",
    "outlives",
    "leaves a",
    " long",
    "undoing it",
    "had already",
    "keeps changing",
)
_IS_PROBED = CannotCompile("it has been examined already")


def because(why: CannotCompile) -> list[str]:
    return textwrap.wrap(
        f"because {why.reason}", 96, initial_indent="    ", subsequent_indent="    "
    )


def _users_line(position: Position | None) -> Position | None:
    places = position.stack() if position else []
    return next((each for each in reversed(places) if library_of(each.file) is None), position)


class Causes:
    """Why the parts of a call were not compiled: each line, with its first reason."""

    def __init__(self) -> None:
        self.found: dict[str, CannotCompile] = {}
        self.loops: dict[str, CannotCompile | None] = {}
        self.probed: set[_StatementProbe] = set()

    def add(self, why: CannotCompile, where: Position | None) -> None:
        self.found.setdefault(str(_users_line(why.position) or where), why)

    def add_loop(self, position: Position, why: CannotCompile | None) -> None:
        self.loops[str(position)] = self.loops.get(str(position)) or why
        if why is not None:
            self.add(why, position)


class _StatementProbe:
    """The callee that offers one statement to the compiler, once, to hear what it says."""

    def __init__(self, run: Run, name: str) -> None:
        self.outlined = run.outlined(name)


@handles_instances(_StatementProbe)
def _probe(run: Recording, probe: _StatementProbe, args: Args, keywords: Keywords) -> Any:
    if run.compiler is None or probe in run.causes.probed:
        return _IS_PROBED
    run.causes.probed.add(probe)
    why = offer(run, probe.outlined, args, {})
    if isinstance(why, CannotCompile) and not any(word in why.reason for word in _OF_THE_CONTEXT):
        run.causes.add(why, probe.outlined.function.position)
    return why


class _ProbingPlan(StatementPlan):
    """Offers each of the user's statements, since the compiler stops at its first obstacle."""

    new_offer = _StatementProbe

    def runs(self, region: Region, taken: set[Operation]) -> list[tuple[Run, Any]]:
        position = self.function.position
        if position is None or library_of(position.file) is not None:
            return []
        return super().runs(region, taken)


def interpreted(call: Invocation, why: CannotCompile) -> Iterator[str]:
    """Yield the lines of the explanation, of which the first follows the function's name."""
    causes, timer = Causes(), LineTimer()
    causes.add(why, None)
    yield "is interpreted, and compiled only in pieces."
    try:
        copied((call.callee, call.args, call.keywords))
    except TypeError as error:
        yield from _listed(causes)
        yield f"It was not run to examine it further, since an argument has no copy: {error}"
        return
    _rehearse(call, causes, timer)
    yield from _listed(causes)
    if causes.loops:
        yield "Its loops:"
    for place, declined in causes.loops.items():
        yield from (f"  {place}", "    runs as " + ("Python" if declined else "native code"))
    yield from _timed(timer)


def _rehearse(call: Invocation, causes: Causes, timer: LineTimer) -> None:
    """Make the call on copies: once to find the causes, and last under the timer."""
    compiler = compiler_for("numpy" if call.options.backend == "numpy" else "auto")

    def probing(run: Recording, *_: object) -> None:
        run.causes, run.plan_class = causes, _ProbingPlan

    def prepared() -> Callable[..., Any]:
        callee, args, keywords = copied((call.callee, call.args, call.keywords))
        return partial(record, compiler, callee, args, keywords, call.wrt)

    with silenced():
        start = perf_counter()
        prepared()(causes.add_loop, probing)
        for _ in range(_WARM_UPS if perf_counter() - start < _PATIENCE else 0):
            prepared()()
        timed = prepared()
        with timer:
            timed()


def _listed(causes: Causes) -> Iterator[str]:
    yield "These lines are not compiled:" if len(causes.found) > 1 else "This line is not compiled:"
    for place, why in causes.found.items():
        if place != "None":
            yield f"  {place}"
        yield from because(why)
        yield f"    {advice_for(why.reason)}"


def _timed(timer: LineTimer) -> Iterator[str]:
    lines, in_pieces = timer.shares()
    yield f"Compiled pieces take {in_pieces:.0%} of the forward pass, and these interpreted lines:"
    shown = [(line, share) for line, share in lines[:_MOST_LINES] if share >= _LEAST_SHARE]
    yield from (f"  {share:>4.0%}  {line}" for line, share in shown)
    if rest := lines[len(shown) :]:
        count = "1 other line" if len(rest) == 1 else f"{len(rest)} other lines"
        yield f"  {sum(share for _, share in rest):>4.0%}  {count}"
