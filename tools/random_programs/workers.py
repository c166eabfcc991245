"""Tries seeds in other processes, so that a crash or a hang costs one program and is reported."""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import multiprocessing
import os
import tempfile
import warnings
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from pathlib import Path

from random_programs.author import write_function
from random_programs.calls import Call, draw_calls
from random_programs.compare import Failure, find_failure, routes_for
from random_programs.shrink import shrink, shrink_calls

BATCH = 500  # programs for one process, whose caches only grow
PATIENCE = 300  # seconds for one try of a program, after which it counts as hung


@dataclass(frozen=True)
class Plan:
    """How each program is tried. The fields are the command's options."""

    native: int
    routes: int
    only: str
    shrink: int


@dataclass
class Outcome:
    seed: int
    tally: Counter[str] = field(default_factory=Counter)
    kind: str = ""  # of the failure, if there was one
    report: str = ""


def _smallest(text: str, failure: Failure, folder: Path) -> str:
    def fails(text: str, calls: list[Call]) -> bool:
        faulthandler.dump_traceback_later(PATIENCE, exit=True)
        try:
            found = find_failure(text, calls, [failure.route], folder)
        except TypeError:  # the smaller program leaves what is no number in an argument
            return False
        return found is not None and found.kind == failure.kind

    calls = shrink_calls(failure.calls, lambda calls: fails(text, calls))
    text = shrink(text, lambda text: fails(text, calls))
    calls = shrink_calls(calls, lambda calls: fails(text, calls))
    return "\n".join([failure.detail, text, *map(str, calls), ""])


def _work(seeds: range, plan: Plan, seen: Counter[str], folder: Path, pipe: Connection) -> None:
    faulthandler.enable()
    warnings.simplefilter("ignore", SyntaxWarning)  # shrinking tries nonsense such as `2[i]`
    os.environ["S2SAD_CACHE_DIR"] = str(folder / "cache")
    gc.disable()  # the compiler's caches make collections slow, and the process ends soon
    for seed in seeds:
        faulthandler.dump_traceback_later(PATIENCE, exit=True)
        text, outcome = write_function(seed), Outcome(seed)
        routes = routes_for(seed, plan.native > 0 and seed % plan.native == 0, plan.routes)
        routes = [route for route in routes if plan.only in str(route)]
        if failure := find_failure(text, draw_calls(seed), routes, folder, outcome.tally):
            outcome.kind, outcome.report = failure.kind, f"{failure.route}: {failure.kind}"
            seen[failure.kind] += 1
            if seen[failure.kind] <= plan.shrink:
                outcome.report += "\n" + _smallest(text, failure, folder)
        pipe.send(outcome)
        gc.collect(0)


def try_seeds(seeds: range, plan: Plan, jobs: int) -> Iterator[Outcome]:
    """Yield the outcome of each seed as it comes. Closing this ends the processes."""
    size = max(1, min(BATCH, -(-len(seeds) // jobs)))
    batches = deque(seeds[k : k + size] for k in range(0, len(seeds), size))
    context, seen = multiprocessing.get_context("spawn"), Counter[str]()
    running, remaining = {}, {}  # by pipe: its process, and the seeds that it has yet to report
    with tempfile.TemporaryDirectory() as root, contextlib.ExitStack() as cleanup:
        while batches or running:
            while batches and len(running) < jobs:
                pipe, far_end = context.Pipe(duplex=False)
                remaining[pipe], folder = batches.popleft(), Path(tempfile.mkdtemp(dir=root))
                arguments = remaining[pipe], plan, seen, folder, far_end
                running[pipe] = process = context.Process(target=_work, args=arguments)
                process.start()
                cleanup.callback(process.join)
                cleanup.callback(process.kill)
                far_end.close()
            for pipe in wait(list(running)):
                rest = remaining[pipe][1:]
                try:
                    outcome = pipe.recv()
                except EOFError:
                    (process := running.pop(pipe)).join()
                    kind = f"the process ended with status {process.exitcode}"
                    outcome = Outcome(remaining[pipe][0], kind=kind, report=kind)
                    batches.extendleft([rest] if rest else [])
                else:
                    if not rest:
                        running.pop(pipe).kill()  # freeing its caches would take seconds
                remaining[pipe] = rest
                seen[outcome.kind] += 1
                yield outcome
