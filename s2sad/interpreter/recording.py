"""The state of one interpreted call: its tape and its shadow table."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from operator import attrgetter
from types import CodeType, FunctionType, GeneratorType
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from s2sad.compile.compiler import Compiler
from s2sad.compile.piece import Piece
from s2sad.interpreter.aliased import AliasedData
from s2sad.interpreter.allowance import Allowance
from s2sad.interpreter.depth import Depth
from s2sad.interpreter.fingerprints import HASHING, Fingerprints
from s2sad.interpreter.frames import INSTRUMENTED
from s2sad.interpreter.handlers import Args, Keywords, handler_of
from s2sad.interpreter.packages import package_of
from s2sad.interpreter.refusals import WRITE_A_RULE, Refusal, Refusals, name_of
from s2sad.interpreter.resuming import replaying
from s2sad.interpreter.rule_views import RuleViews
from s2sad.interpreter.shadow import AdjointSlot, AdjointTable, ArrayRegion, Shadow, boxed
from s2sad.interpreter.taint import TextTaint
from s2sad.interpreter.ties import Ties
from s2sad.ir.types import NUMBERS
from s2sad.rules.registry import missing_rules
from s2sad.runtime.lines import on_behalf_of
from s2sad.runtime.memory import MEMORY, SnapshotCache
from s2sad.runtime.reach import reachable
from s2sad.support.errors import CannotCompile, Position, Trap
from s2sad.support.switches import enabled

if TYPE_CHECKING:
    from s2sad.interpreter.fast.paths import FastPaths

Observer = Callable[[Position, CannotCompile | None], object]
Versions = Callable[["Recording", FunctionType], Callable[..., Any] | None]
_FLAT = tuple, list
_ATOMS = NUMBERS | {type(None), str, bytes, range, np.ufunc}


def _holds_nothing(value: Any) -> bool:
    return (
        not value.dtype.hasobject
        if type(value) is np.ndarray
        else type(value) is dict and not value
    )


def without_rule() -> None:
    """Stand for a call of compiled code that can reach an active value. Only its handler runs."""


class Recording:
    """Runs a call, and leaves on `tape` the steps of its backward pass."""

    def __init__(
        self,
        compiler: Compiler | None,
        variables: Sequence[str],
        position: Position | None,
        observer: Observer | None,
        fast: FastPaths | None = None,
    ) -> None:
        self.compiler, self.observer = compiler, observer
        self.has_passes = compiler is not None and bool(compiler.settings.passes.all)
        self.versions: Versions | None = None  # gives what runs in place of a function, if any
        self.plan_class: Any = None  # for every function that is followed, if not the usual one
        self.causes: Any = None  # is told why a function is not compiled, for `.explain`
        self.cuts_runs = compiler is not None and enabled("runs")
        self.allowance = Allowance(is_limited=enabled("patience") and not self.has_passes)
        self.last_piece: tuple[Any, Piece | None] = None, None  # with the callee that it stood for
        self.linkages: dict[Piece, Any] = {}
        self.refusals = Refusals(variables, position)
        self.text_taint, self.aliased = TextTaint(self.refusals), AliasedData()
        self.fast = fast
        self._tape: list[tuple[Any, ...]] = []
        self.is_replayable = False  # whether the steps must also be able to run forward
        self.tangents: AdjointTable | None = None  # if they do so at once, and are not kept
        self.order = 1  # of the derivatives that will be taken of what runs now
        self.shadow, self.snapshots = fast.shadow if fast else Shadow(), SnapshotCache()
        self.slot_of = self.shadow.slot_of
        self.followed: set[str | None] = {None}  # whose code always runs transformed
        self.catching = 0  # how many `try` blocks could catch an exception raised now
        self._resumed: Trap | None = None
        self.declining: Any = None  # a special method that a fast path has tried in vain
        self.depth = Depth()
        self.rule_views = RuleViews(self)
        self.ties = Ties(self)
        self.trace = self.ties.trace
        self.arrays_of_text: dict[int, Any] = {}  # of objects, by identity; no use searching them
        self.notes: dict[int, Any] = {}  # what handlers know about an object beyond its fields
        self.exposed: set[str] = set()  # the packages that may keep active values in globals
        self.fingerprints, self.has_varying_keys = Fingerprints(self), False
        self.renewed: dict[tuple[int, int], Any] = {}  # old entries of dicts, with their new keys
        self._active_generators: set[CodeType] = set()
        self.memos: dict[int, Any] = {}  # what stands in for each `lru_cache`
        if fast:
            fast.attach(self)

    def review(self) -> None:
        """Tell the fast paths that something has changed on which they depend."""
        if self.fast:
            self.fast.review()

    def _set_tape(self, tape: list[tuple[Any, ...]]) -> None:
        self._tape = tape
        self.review()

    def _set_resumed(self, trap: Trap | None) -> None:
        if trap is not self._resumed:
            self._resumed = trap
            self.review()

    # These are read all the time, so their getters are built in.
    tape: Any = property(attrgetter("_tape"), _set_tape)
    resumed: Any = property(attrgetter("_resumed"), _set_resumed, doc="The trap being replayed.")

    def mark(self) -> int:
        """Return the place on the tape at which all later steps will lie."""
        self.review()
        return len(self._tape)

    @property
    def variables(self) -> str:
        """The names of the differentiated parameters, for messages."""
        return self.refusals.variables

    def call(self, callee: Any, /, *args: Any, **keywords: Any) -> Any:
        """Make a call by the handler of its callee, or replay it from the log of a trap."""
        return (replaying if self._resumed else handler_of(callee))(self, callee, args, keywords)

    def operation(self, function: Any) -> Callable[..., Any]:
        """Return what does one of Python's operators, by a fast path if there is one."""
        return self.fast.operation(function) if self.fast else partial(self.call, function)

    def relay(self, callee: Any, args: Args, keywords: Keywords) -> Any:
        """Make a call for a handler that only passes it on. Unlike `call`, it takes no C stack."""
        self.depth.relays += 1
        try:
            return (replaying if self._resumed else handler_of(callee))(
                self, callee, args, keywords
            )
        finally:
            self.depth.relays -= 1

    @contextmanager
    def may_catch(self) -> Iterator[None]:
        """Enclose a call whose exception is part of a protocol, as `StopIteration` is."""
        self.catching += 1
        try:
            yield
        finally:
            self.catching -= 1

    def at_present_line(self, step: Callable[..., Any]) -> Callable[..., Any]:
        """Return a step whose refusals name the line that is running now."""
        return partial(on_behalf_of, self.refusals.present_line(), step)

    def close(self) -> None:
        """Drop all state. A generator or a callback that outlives the call runs as plain code."""
        if self.fast:
            self.fast.close()
        self.shadow.clear()
        self.notes.clear()
        self.arrays_of_text.clear()
        self.exposed.clear()
        self._active_generators.clear()
        self.fingerprints.close()
        self.renewed, self.memos, self.has_varying_keys = {}, {}, False
        self.linkages.clear()
        self.trace.steps, self.trace.inputs = None, []
        self.compiler = self.observer = self.resumed = None
        self.last_piece, self.has_passes = (None, None), False
        self.tape, self.aliased = [], AliasedData()
        self.text_taint.clear()

    # What is active

    def reaches_active(self, *roots: Any) -> bool:
        """Tell whether code that is given these values could read an active one.

        Most calls are decided by their operands themselves, so those are looked at first.
        """
        slot_of, notes, holders = self.slot_of, self.notes, []
        for root in roots:
            for value in root if type(root) in _FLAT else (root,):
                if slot_of(value) is not None or (notes and notes.get(id(value))):
                    return True
                if type(value) not in _ATOMS and not _holds_nothing(value):
                    holders.append(value)
        if holders and type(holders[0]) is GeneratorType:
            if self._generator_reaches_active(holders.pop(0)):
                return True
        return bool(holders) and bool(self.search(holders, self.followed))

    def _generator_reaches_active(self, generator: Any) -> bool:
        """Search a generator. That goes far, so one success stands for all of the same code."""
        if generator.gi_code not in self._active_generators:
            if not self.search([generator], self.followed):
                return False
            if id(generator.gi_code) in INSTRUMENTED:  # which it is always right to follow
                self._active_generators.add(generator.gi_code)
        return True

    def search(
        self, roots: Iterable[Any], followed: Collection[str | None], most: int | None = None
    ) -> bool | None:
        """Tell whether values reach an active one; or None if the `most` nearest do not tell."""
        roots = [*roots]
        slot_of, notes, reached = self.slot_of, self.notes, reachable(roots, followed)
        # A generator that is under way, as that of a `with` block, must be able to finish.
        exposed = self.exposed and all(type(root) is not GeneratorType for root in roots)
        for value in islice(reached, most):
            if slot_of(value) is not None or notes.get(id(value)):
                return True
            if exposed and package_of(value) in self.exposed:
                return True
        return None if most and any(True for _ in reached) else False

    def note_text(self, *shown: Any) -> None:
        """Note that these values become text, after which no number may be parsed if any varies."""
        if not self.text_taint.has_unknown_text and self.reaches_active(*shown):
            self.text_taint.is_set = True

    def track(self, value: Any) -> tuple[Any, AdjointSlot | None]:
        """Make a result active. It has no slot of its own if it is empty, or a view."""
        if not isinstance(value, MEMORY):
            return self.shadow.add_number(value)
        if not np.size(value) or self.shadow.region_of(value) is not None:
            return value, None
        return value, self.shadow.add_array(value)

    def held_constant(self, result: Any) -> Any:
        """Box anew a constant result that is the very object of an active number."""
        return boxed(result) if isinstance(self.slot_of(result), int) else result

    def about_to_write(self, array: Any) -> ArrayRegion:
        """Return the region of a non-empty array that is to be written, and so becomes active."""
        region = self.shadow.region_of(array)
        if region is None:
            region = self.shadow.add_array(array)
            self.tape.append((AdjointTable.free, region.allocation))
            self.trace.add_contents(array)
            self.text_taint.add_memory(array)
        return region

    def check_write(self, target: Any) -> None:
        """Refuse a write to data that is reached in two ways, and note one to a rule's view."""
        if target in self.aliased:
            raise self.refusals.aliased_write()
        self.rule_views.note_write(target)

    # Calls that leave the interpreter

    def plain(self, callee: Any, args: Args, keywords: Keywords) -> Any:
        """Make a call that can reach nothing active."""
        result = callee(*args, **keywords)
        if self.text_taint.is_set:
            self.text_taint.check_call(callee, args, keywords, result)
        if self.fingerprints.taken or (self.text_taint.is_set and package_of(callee) in HASHING):
            return self.fingerprints.after_call(callee, args, keywords, result)
        return result

    def opaque(self, callee: Any, args: Args, keywords: Keywords, lack: str = "") -> Any:
        """Make a call into which the interpreter cannot see, if that is harmless."""
        if not self.reaches_active(callee, args, keywords):
            return self.plain(callee, args, keywords)
        if lack := lack or missing_rules(str(getattr(callee, "__module__", None))) or "":
            self.refuse_call(callee, args, keywords, lack)
        return handler_of(without_rule)(self, callee, args, keywords)

    def expose(self, package: str) -> None:
        """Note that a package may keep an active value in a global, so all of it reaches one."""
        self.exposed.add(package)

    def refuse_call(self, callee: Any, args: Args, keywords: Keywords, lack: str = "") -> NoReturn:
        refusal = self.lack_of_rule(name_of(callee), args, keywords, lack)
        raise self.refusals.remember(refusal.error())

    def lack_of_rule(self, name: str, args: Args, keywords: Keywords, lack: str = "") -> Refusal:
        lack = lack or "it has neither Python source nor a rule"
        cause = f"{self.dependence(args, keywords)}, and {lack}."
        return self.refusals.prepare(name, cause, WRITE_A_RULE)

    def dependence(self, args: Args, keywords: Keywords) -> str:
        """Say, for a refusal, which argument of a call is active."""
        ordinals = [f"{word} argument" for word in ("first", "second", "third", "fourth")]
        labels = [*ordinals, *(f"argument {n + 1}" for n in range(4, len(args)))]
        labelled = [*zip(labels, args), *((f"argument {k}", v) for k, v in keywords.items())]
        for label, value in labelled:
            if self.reaches_active(value):
                return f"Its {label} depends on {self.variables}"
        return f"It can read a value that depends on {self.variables}"


def dispatch(packet: tuple[Recording, Any, Args, tuple[str, ...] | None]) -> Any:
    """Make a call for which the fast paths have no case. The last arguments may have names."""
    run, callee, args, names = packet
    keywords = {}
    if names:
        args, keywords = args[: -len(names)], dict(zip(names, args[-len(names) :]))
    return (replaying if run._resumed else handler_of(callee))(run, callee, args, keywords)
