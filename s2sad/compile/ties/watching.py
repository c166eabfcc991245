"""Runs a derivative that counts its suspects, examines them when there are any, and warns."""

from __future__ import annotations

import copy
import random
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import lru_cache, partial
from typing import Any

import numpy as np

from s2sad.compile.leaving import Leaving, Log, recalling, with_recall
from s2sad.compile.storing import stored
from s2sad.compile.tiering import Runnable, Runner
from s2sad.compile.ties.counting import Counting, Examining, Site, counting, examining, has_tests
from s2sad.ir.nodes import Function
from s2sad.rules.comparisons import LARGER_NUDGE
from s2sad.runtime.structure import float_fields
from s2sad.specialise.opaque.checks import unrepeatable
from s2sad.support.errors import CannotCompile, DifferentiationError, GradientWarning, located
from s2sad.support.failures import declining_on_failure, pass_on_interruption, refusing_on_failure
from s2sad.support.properties import cached_property
from s2sad.support.switches import enabled


class Suspects(dict[Site, float]):
    """How many there were at each site that had any, and the `log` of the run, if it has one."""

    log: Log | None = None


# What a nudged run may raise: it can leave a domain, or give an array another length.
NUDGE_ERRORS = (ArithmeticError, LookupError, ValueError, DifferentiationError, CannotCompile)
_ALWAYS_EXAMINED = 4  # calls
_HABITUAL = 4  # different counts, all harmless, after which a site is taken to tie by habit
_SMALL_POINT = 1000  # numbers
_GENERATORS = np.random.Generator, np.random.RandomState, random.Random
_shown: dict[str, dict[Any, Any]] = defaultdict(dict)  # by file, for the filters of `warnings`


def warn(site: Site, summary: str, *advice: str) -> None:
    file, line = (site.file, site.line) if site else ("<unknown>", 0)
    text = _message(site, summary, advice)
    warnings.warn_explicit(text, GradientWarning, file, line, registry=_shown[file])


@lru_cache(maxsize=64)
def _message(site: Site, summary: str, advice: tuple[str, ...]) -> str:
    return located(f"the gradient may be wrong, because {summary}", site, *advice)


def warn_of_ties(sites: Collection[Site]) -> None:
    for site in sites:
        warn(
            site,
            "a comparison ties",
            "The least change to the arguments could turn its outcome. The gradient is that of the "
            "branch that ran, which need not be the slope of the function.",
            "Start away from this point, clear a remembered result, or find a root with "
            "scipy.optimize.brentq. If the branch is right, wrap the test in s2sad.stop_gradient.",
        )


class Nudge:
    """Moves arguments a little, and then further, in one fixed and arbitrary direction.

    Numbers move towards zero, and zeros upwards, so as to stay within the usual domains. With a
    negative `sign` they go the other way.
    """

    def __init__(self, values: Sequence[Any], sign: int) -> None:
        fields = (field for value in values for field in float_fields(np.asarray(value)))
        precision = max((np.finfo(field.dtype).eps for field in fields), default=0.0)
        self.step = float(precision) ** 0.375  # its square still stands well clear of rounding
        self._sign, self._rng = sign, np.random.default_rng(0)

    def __call__(self, value: Any) -> list[Any]:
        """Return a number or an array in each of the three lanes."""
        lanes = [np.array(value) for _ in range(3)]
        for start, *others in zip(*map(float_fields, lanes)):
            sizes = np.abs(start[np.isfinite(start) & (start != 0)])
            way = np.where(start == 0, sizes.mean() if sizes.size else 1.0, -start)
            way = np.where(np.isfinite(way), way, 0) * self._rng.uniform(0.5, 1, start.shape)
            phase = 1 + 0.5j if start.dtype.kind == "c" else 1
            for other, steps in zip(others, (1, LARGER_NUDGE)):
                other += self._sign * steps * self.step * way * phase
        if isinstance(value, np.ndarray | np.generic):
            return lanes if isinstance(value, np.ndarray) else [lane[()] for lane in lanes]
        return [lane.item() for lane in lanes]


class History:
    """The suspects that earlier calls of a function have shown to be harmless.

    Code such as a sum over pairs has some in every call, and must not be run again each time.
    """

    def __init__(self) -> None:
        self._examined = 0
        self._harmless: dict[Hashable, set[float]] = defaultdict(set)
        self._flagged: tuple[Any, Collection[Site]] = None, ()  # the latest point, and its causes

    def causes(
        self,
        suspects: Mapping[Site, float],
        inputs: Sequence[Any],
        examine: Callable[[int], Collection[Site]],
    ) -> Collection[Site]:
        """Return the sites whose suspects prove to be causes.

        Zero is the commonest special point, so what is known holds for so many zeros only.
        """
        point = dict(suspects), _bits(inputs)
        if point[1] is not None and point == self._flagged[0]:
            return self._flagged[1]
        zeros = tuple(int(np.size(x) - np.count_nonzero(x)).bit_length() for x in inputs)
        known = {site: self._harmless[site, zeros] for site in suspects}
        if self._examined >= _ALWAYS_EXAMINED and all(
            count in known[site]
            or (len(known[site]) >= _HABITUAL and count <= 2 * max(known[site]))
            for site, count in suspects.items()
        ):
            return ()
        self._examined += 1
        found: Collection[Site] = suspects  # until something clears them
        try:
            with np.errstate(all="ignore"):
                found = examine(1)
                if found and not examine(-1):  # what ran is the function on that side
                    found = ()
        except NUDGE_ERRORS as error:
            pass_on_interruption(error)
        for site, count in suspects.items():
            if site in found:
                known[site].clear()
            else:
                known[site].add(count)
        self._flagged = (point, found) if found else (None, ())
        return found


def _bits(inputs: Sequence[Any]) -> list[Any] | None:
    """Return what tells a small point from any other."""
    arrays = [*map(np.asarray, inputs)]
    if sum([array.size for array in arrays]) > _SMALL_POINT:
        return None
    return [(array.shape, array.tobytes()) for array in arrays]


class Examiner:
    """Runs a typed function in three lanes. It is compiled when it is first needed."""

    def __init__(
        self,
        primal: Function,
        inputs: Sequence[int],
        written: Sequence[int],
        backend: str,
        keeps_results: bool,
    ) -> None:
        self._primal, self.inputs, self.written = primal, inputs, written
        self._backend = "numpy" if backend == "numpy" else "auto"
        self._keeps_results = keeps_results

    @cached_property
    def _compiled(self) -> tuple[Examining, Runner]:
        with declining_on_failure(self._primal.position):
            made = stored(examining, with_recall(self._primal), self.inputs, self._keeps_results)
        return made, Runner(made.function, self._backend, guarded=True)

    def run(
        self,
        lanes: Sequence[Sequence[Any]],
        step: float,
        suspects: Collection[Site],
        log: Log | None,
    ) -> tuple[list[list[Any]], list[Site]]:
        """Take the leaves of each lane, and return the results of each and the sites of causes.

        A site counts as one too if its suspects do not recur, since nothing has then cleared it.
        """
        made, runner = self._compiled
        first = [copy.deepcopy(x) if isinstance(x, _GENERATORS) else x for x in lanes[0]]
        twins = [lane[k] for lane in lanes[1:] for k in made.taken]
        with sparing_global_generators() if made.draws else nullcontext(), recalling(log or ()):
            flat = list(runner.call(*first, *twins, step))
        count, width = len(flat) - 2 * len(made.sites), len(made.given)
        results = [flat[: count - 2 * width] for _ in lanes]
        for lane, start in zip(results[1:], (count - 2 * width, count - width)):
            for k, result in zip(made.given, flat[start:]):
                lane[k] = result
        counts = zip(made.sites, flat[count:], flat[count + len(made.sites) :])
        cleared = {site for site, again, causes in counts if again and not causes}
        return results, [site for site in suspects if site not in cleared]


@contextmanager
def sparing_global_generators() -> Iterator[None]:
    states = np.random.get_state(legacy=False), random.getstate()
    try:
        yield
    finally:
        np.random.set_state(states[0])
        random.setstate(states[1])


class Counted:
    """A runner whose calls return their suspects too.

    `make` gives the runner of a function, which returns a pullback unless it is `flat`.
    """

    def __init__(
        self,
        function: Function,
        inputs: Sequence[int],
        make: Callable[[Function], Runnable],
        flat: bool,
    ) -> None:
        made = Counting(function, ())
        if has_tests(function) and enabled("ties"):
            with refusing_on_failure(function.position):
                made = stored(counting, function, inputs)
        self.sites, self.runner, self._flat = made.sites, make(made.function), flat
        self.needs_log = any(unrepeatable(function.body))  # to be examined
        self._start, self._end = len(function.body.results), len(made.function.body.results)

    def call(self, *args: Any) -> tuple[Any, Suspects]:
        suspects = Suspects()
        if self.needs_log and isinstance(self.runner, Leaving):
            suspects.log = Log()
            outcome = self.runner.call(*args, log=suspects.log)
        else:
            outcome = self.runner.call(*args)
        if not self.sites:
            return outcome, suspects
        results = outcome if self._flat else outcome[0]
        suspects.update(self.suspects(results[self._start : self._end]))
        rest = results[: self._start] + results[self._end :]
        return rest if self._flat else (rest, outcome[1]), suspects

    def suspects(self, counts: Sequence[float]) -> Suspects:
        return Suspects({site: count for site, count in zip(self.sites, counts) if count})


class Watched:
    """The runner of a whole call, which warns of the ties that make its result doubtful."""

    def __init__(self, counted: Counted, examiner: Examiner, history: History, count: int) -> None:
        """The first `count` arguments of a call are the leaves."""
        self.counted, self._examiner, self._history = counted, examiner, history
        self._count = count

    def call(self, *args: Any) -> Any:
        leaves: Sequence[Any] = args
        if written := self._examiner.written:
            leaves = [x.copy("K") if k in written else x for k, x in enumerate(args)]
        outcome, suspects = self.counted.call(*args)
        if suspects:
            self.report(leaves[: self._count], suspects)
        return outcome

    def report(self, leaves: Sequence[Any], suspects: Suspects) -> None:
        """Examine the suspects, and warn of causes. `leaves` are as they were before the call."""
        inputs = [leaves[k] for k in self._examiner.inputs]
        examine = partial(self._examine, leaves, inputs, suspects)
        warn_of_ties(self._history.causes(suspects, inputs, examine))

    def _examine(
        self, leaves: Sequence[Any], inputs: list[Any], suspects: Suspects, sign: int
    ) -> list[Site]:
        examiner, nudge = self._examiner, Nudge(inputs, sign)
        columns = [
            nudge(leaf)
            if k in examiner.inputs
            else [leaf.copy("K") if k in examiner.written else leaf for _ in range(3)]
            for k, leaf in enumerate(leaves)
        ]
        return examiner.run(list(zip(*columns)), nudge.step, suspects, suspects.log)[1]
