"""Says how each loop of a function will run, and what keeps it from running natively."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from s2sad.autodiff.metering import saved_by_line
from s2sad.compile.invocation import Invocation, name_of
from s2sad.compile.leaving import Attempts
from s2sad.compile.tiering import Runner
from s2sad.compile.whole import Mode, WholeCall, compile_whole
from s2sad.inspect.advice import advice_for
from s2sad.inspect.interpreted import because, interpreted
from s2sad.inspect.rehearsal import copied, silenced
from s2sad.ir.nodes import Call, Function, Loop, Operation, Region, walk
from s2sad.ir.printer import describe
from s2sad.rules.call_backs import Surprise
from s2sad.specialise import Unknown
from s2sad.support.errors import CannotCompile, Trap


def explain(call: Invocation, mode: Mode) -> str:
    """Return the text of `.explain`.

    The function is run silently on copies of its arguments: if interpreted, up to four times.
    """
    backend, without_budget = call.options.backend, replace(call.options, memory=None)
    found = compile_whole(replace(call, options=without_budget), mode)
    if isinstance(found, CannotCompile):
        lines = interpreted(call, found)
    else:
        try:
            lines = chain(_whole(found[0], backend), _exits(found[0]), _rehearsed(*found, backend))
        except Surprise:  # it has taught the compiler a type
            return explain(call, mode)
        except Trap as trap:
            lines = interpreted(call, trap)
    return "\n".join([f"{name_of(call.callee)} {next(lines)}", *lines]) + "\n"


def _advised(why: CannotCompile) -> Iterator[str]:
    yield from because(why)
    if why.position:
        yield f"      {why.position}"
    yield f"    {advice_for(why.reason)}"


def _whole(whole: WholeCall, backend: str) -> Iterator[str]:
    function = whole.derivative.function
    loops: dict[str, list[Loop]] = {}  # a loop and its adjoint have one place
    for op in chain(walk(function.body), walk(function.pullback or Region())):
        if isinstance(op, Loop):
            loops.setdefault(str(op.position), []).append(op)
    if backend == "numpy":
        yield 'is typed throughout, and runs as Python because backend="numpy".'
        yield from (f"  {place}\n    runs as Python" for place in loops)
    elif not loops:
        yield "is typed throughout and has no loop. It runs as NumPy until compiling it pays."
    else:
        yield "is typed throughout, and is compiled as one kernel."
        yield from _native_loops(function, loops)


def _exits(whole: WholeCall) -> Iterator[str]:
    traps = whole.piece.attempts.exits.traps if whole.piece.attempts else []
    for place, reason in {str(why.position): why.reason for why in traps}.items():
        yield from (f"  {place}", f"    can exit to the interpreter, because {reason}")


def _rehearsed(whole: WholeCall, leaves: Sequence[Any], backend: str) -> list[str]:
    """Return the lines on what a call saves. Raises the `Trap` that it comes to, if any."""
    lines, attempts = _savings(whole.derivative.function, leaves, backend), whole.piece.attempts
    return list(lines) if attempts is None else Attempts(attempts.exits).run(list, [lines], ())


def _savings(function: Function, leaves: Sequence[Any], backend: str) -> Iterator[str]:
    if function.pullback is None or any(leaf is Unknown for leaf in leaves):
        return
    try:
        leaves = copied(leaves)
    except TypeError as error:
        yield f"It was not run to measure its tapes, since an argument has no copy: {error}"
        return
    counting, positions = saved_by_line(function)
    with silenced():
        (sizes,) = Runner(counting, backend, guarded=True).call(*leaves)
    by_line = Counter[str]()
    for position, size in zip(positions, sizes):
        by_line[str(position)] += int(size)
    yield f"It saves {by_line.total():,} bytes for the backward pass."
    yield from (f"  {size:>15,}  {line}" for line, size in by_line.most_common() if size)


def _native_loops(function: Function, loops: dict[str, list[Loop]]) -> Iterator[str]:
    from s2sad.backends import llvm

    try:
        called_back = set(llvm.call_backs(function))
    except CannotCompile as why:
        for place in loops:
            yield from (f"  {place}", "    runs as Python", *_advised(why))
        return
    for place, sweeps in loops.items():
        yield from (f"  {place}", "    runs as native code")
        slow = (each for loop in sweeps for each in _own_calls(loop) if each[0] in called_back)
        yield from dict.fromkeys(
            f"    and {verb} Python for {describe(op.function)} at {op.position}"
            for op, verb in slow
        )


def _own_calls(op: Operation) -> Iterator[tuple[Call, str]]:
    """Yield the calls in a loop and in its branches. Inner loops are listed on their own."""
    for inner in (each for region in op.regions for each in region.operations):
        if isinstance(inner, Call):
            yield inner, "calls" if isinstance(op, Loop) else "may call"
        elif not isinstance(inner, Loop):
            yield from _own_calls(inner)
