"""The state of one dispatched call: its tape, its shadow table, and the way to dispatch."""

from __future__ import annotations

import io
import numbers
import os
import re
import sys
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from traceback import walk_tb
from types import CodeType, FrameType, FunctionType
from typing import Any, NoReturn, TypeVar

import numpy as np

from s2sad.compile.compiler import Compiler
from s2sad.compile.piece import Piece
from s2sad.interpreter.allowance import Allowance
from s2sad.interpreter.depth import Depth
from s2sad.interpreter.reach import library_of, reachable
from s2sad.interpreter.rule_views import RuleViews
from s2sad.interpreter.shadow import Adjoints, Home, Place, Shadow, boxed
from s2sad.interpreter.ties import Ties
from s2sad.rules.registry import missing_rules
from s2sad.runtime.memory import MEMORY, Snapshots, overlap
from s2sad.runtime.structure import is_leaf
from s2sad.support.errors import CannotCompile, DifferentiationError, Position, refusal
from s2sad.support.identity import is_own_file
from s2sad.support.recursion import limit
from s2sad.support.switches import enabled

Args = tuple[Any, ...]
Keywords = dict[str, Any]
Handler = Callable[["Recording", Any, Args, Keywords], Any]
Observer = Callable[[Position, CannotCompile | None], object]
Versions = Callable[["Recording", FunctionType], Callable[..., Any] | None]
H = TypeVar("H", bound=Handler)

HOLD_CONSTANT = "hold the argument constant with s2sad.stop_gradient"
# By identity, the code whose operations all go through the interpreter.
INSTRUMENTED: weakref.WeakValueDictionary[int, CodeType] = weakref.WeakValueDictionary()
_by_identity: dict[int, Handler] = {}
_by_class: dict[type, Handler] = {}
_registered: list[Any] = []  # keeps the identities valid
_shown: dict[Any, Any] = {}  # for the filters of `warnings`
_CALLS_SHOWN = 12
_DEEP = 100  # calls, below which a `RecursionError` is none of the dispatcher's doing
_NUMERAL = re.compile(r"(?<![\w.])\.?\d")


def handles(*callees: Any) -> Callable[[H], H]:
    """Register what happens when one of these very objects is called."""

    def decorate(handler: H) -> H:
        _registered.extend(callees)
        _by_identity.update((id(callee), handler) for callee in callees)
        return handler

    return decorate


def handles_instances(*classes: type) -> Callable[[H], H]:
    """Register what happens when an object of exactly this class is called, or of any: `object`."""

    def decorate(handler: H) -> H:
        _by_class.update((cls, handler) for cls in classes)
        return handler

    return decorate


def handler_of(callee: Any) -> Handler:
    return _by_identity.get(id(callee)) or _by_class.get(type(callee)) or _by_class[object]


def name_of(callee: Any) -> str:
    """Return the name by which a user would know a function."""
    name = getattr(callee, "__qualname__", None) or getattr(callee, "__name__", None)
    if not isinstance(name, str):
        return f"a {type(callee).__name__} object"
    if isinstance(getattr(callee, "__self__", None), np.ufunc):
        return f"{name_of(callee.__self__)}.{callee.__name__}"
    path = str(getattr(callee, "__module__", None) or "builtins").split(".")
    packages = [".".join(path[: k + 1]) for k in range(len(path))]
    top = name.partition(".")[0]
    module = next((p for p in packages if top in vars(sys.modules.get(p, sys))), packages[-1])
    return name if module in ("builtins", "__main__") else f"{module.lstrip('_')}.{name}"


class Recording:
    """Runs a call, and leaves on `tape` the steps of its backward pass.

    A step is a function and its arguments after the first, which is the `Adjoints`.
    """

    def __init__(
        self,
        compiler: Compiler | None,
        variables: Sequence[str],
        position: Position | None,
        observer: Observer | None,
    ) -> None:
        self.compiler, self.observer = compiler, observer
        self.has_passes = compiler is not None and bool(compiler.settings.passes.all)
        self.versions: Versions | None = None  # gives what runs in place of a function, if any
        self.cuts_runs = compiler is not None and enabled("runs")
        self.allowance = Allowance(is_limited=enabled("patience") and not self.has_passes)
        self.last_piece: tuple[Any, Piece | None] = None, None  # with the callee that it stood for
        self.position = position  # of the function, for refusals that belong to no line of it
        self.variables = " or ".join(variables)  # the differentiated parameters, for messages
        self.tape: list[tuple[Any, ...]] = []
        self.is_replayable = False  # whether the steps must also be able to run forward
        self.tangents: Adjoints | None = None  # if they do so at once, and are not kept
        self.order = 1  # of the derivatives that will be taken of what runs now
        self.shadow, self.snapshots = Shadow(), Snapshots()
        self.home = self.shadow.home
        self.followed: set[str | None] = {None}  # whose code always runs transformed
        self.refused: DifferentiationError | None = None
        self.must_not_return: DifferentiationError | None = None
        self.catching = 0  # how many `try` blocks could catch an exception raised now
        self.depth = Depth()
        self._warned: set[tuple[str, Position]] = set()
        self.made_text = False
        self.contested_arrays: list[Any] = []  # differentiated, and reached by a second route
        self.contested_nodes: set[int] = set()
        self.rule_views = RuleViews(self)
        self.ties = Ties(self)
        self.trace = self.ties.trace
        self.notes: dict[int, Any] = {}  # what handlers know about an object beyond its fields

    def call(self, callee: Any, /, *args: Any, **keywords: Any) -> Any:
        return handler_of(callee)(self, callee, args, keywords)

    def relay(self, callee: Any, args: Args, keywords: Keywords) -> Any:
        """As `call`, for a handler that only passes a call on. This way takes no C stack."""
        self.depth.relays += 1
        try:
            return handler_of(callee)(self, callee, args, keywords)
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

    def close(self) -> None:
        """From now on, a generator or a callback that outlives the call runs as plain code."""
        self.shadow.clear()
        self.notes.clear()
        self.trace.steps, self.trace.inputs = None, []
        self.compiler = self.observer = None
        self.last_piece, self.has_passes = (None, None), False
        self.tape, self.made_text = [], False
        self.contested_arrays, self.contested_nodes = [], set()

    # What is active

    def reaches_active(self, *roots: Any) -> bool:
        home = self.home
        return any(
            home(value) is not None or id(value) in self.notes
            for value in reachable(roots, self.followed)
        )

    def note_text(self, *shown: Any) -> None:
        """Note that these values become text, after which no number may be parsed if any varies."""
        self.made_text = self.made_text or self.reaches_active(*shown)

    def born(self, value: Any) -> tuple[Any, Home | None]:
        """Make a result active. It has no home of its own if it is empty, or a view."""
        if not isinstance(value, MEMORY):
            return self.shadow.add_number(value)
        if not np.size(value) or self.shadow.place(value) is not None:
            return value, None
        return value, self.shadow.add_array(value)

    def held_constant(self, result: Any) -> Any:
        """Box anew a constant result that is the very object of an active number."""
        return boxed(result) if isinstance(self.home(result), int) else result

    def about_to_write(self, array: Any) -> Place:
        """Return the place of a non-empty array that is to be written, and so becomes active."""
        place = self.shadow.place(array)
        if place is None:
            place = self.shadow.add_array(array)
            self.tape.append((Adjoints.free, place.allocation))
            self.trace.add_contents(array)
        return place

    def is_contested(self, target: Any) -> bool:
        return id(target) in self.contested_nodes or (
            bool(self.contested_arrays)
            and isinstance(target, MEMORY)
            and any(overlap(np.asarray(target), array) for array in self.contested_arrays)
        )

    def check_write(self, target: Any) -> None:
        if self.is_contested(target):
            raise self.ambiguous_write()
        self.rule_views.note_write(target)

    # Calls that leave the dispatcher

    def plain(self, callee: Any, args: Args, keywords: Keywords) -> Any:
        """Make a call that can reach nothing active."""
        result = callee(*args, **keywords)
        if self.made_text:
            self.check_parsing(callee, args, keywords, result)
        return result

    def check_parsing(self, callee: Any, args: Args, keywords: Keywords, result: Any) -> None:
        if self.made_text and holds_numerals([*args, *keywords.values()]) and _has_reals(result):
            self.refuse_parsing(callee)

    def opaque(self, callee: Any, args: Args, keywords: Keywords, lack: str = "") -> Any:
        """Make a call into which the dispatcher cannot see, if that is harmless."""
        if not self.reaches_active(callee, args, keywords):
            return self.plain(callee, args, keywords)
        lack = lack or missing_rules(str(getattr(callee, "__module__", None))) or ""
        self.refuse(
            name_of(callee),
            f"{self.dependence(args, keywords)}, and "
            f"{lack or 'it has neither Python source nor a rule'}.",
            f"Give it a rule with s2sad.rrule, or {HOLD_CONSTANT}.",
        )

    # Refusals

    def dependence(self, args: Args, keywords: Keywords) -> str:
        ordinals = [f"{word} argument" for word in ("first", "second", "third", "fourth")]
        labels = [*ordinals, *(f"argument {n + 1}" for n in range(4, len(args)))]
        labelled = [*zip(labels, args), *((f"argument {k}", v) for k, v in keywords.items())]
        for label, value in labelled:
            if self.reaches_active(value):
                return f"Its {label} depends on {self.variables}"
        return f"It can read a value that depends on {self.variables}"

    def refuse(self, what: str, cause: str, way_out: str) -> NoReturn:
        """Refuse to go through `what`."""
        frames = _transformed_frames(sys._getframe())
        inside = list(takewhile(lambda f: library_of(f.f_code.co_filename), reversed(frames)))
        if inside:  # users know the library's function that they called, and not its insides
            entered = inside[-1].f_locals[inside[-1].f_code.co_varnames[1]]
            what, cause = (
                name_of(entered),
                f"It has no rule, and its source leads to {what}. {cause}",
            )
        raise self.remember(self.explain(f"cannot differentiate through {what}", cause, way_out))

    def remember(self, error: DifferentiationError) -> DifferentiationError:
        """Keep the first refusal, which the call raises even if the user's code catches it."""
        self.refused = self.refused or error
        return error

    def warn_once(self, summary: str, why: CannotCompile, advice: str = "") -> None:
        """Say that an option cannot be honoured at the present line."""
        position = self.present_line()
        if position is not None and (summary, position) not in self._warned:
            self._warned.add((summary, position))
            text = f"{summary}, because {why.reason}\n  {position}\n{advice}".rstrip()
            warnings.warn_explicit(text, UserWarning, position.file, position.line, registry=_shown)

    def lose_derivative(self, error: Exception) -> None:
        """Note that a compiled piece raised, so the call is refused if it goes on to return."""
        if self.must_not_return is not None:
            return
        if isinstance(error, DifferentiationError):
            self.must_not_return = error
            return
        self.must_not_return = self.explain(
            f"cannot differentiate past a {type(error).__name__} that was caught",
            "It came out of compiled code that cannot be run a second time to record how far it "
            "got.",
            "Move the prints and random draws out of the `try`, or set S2SAD_DISABLE=promote.",
        )

    def refuse_parsing(self, callee: Any) -> NoReturn:
        self.refuse(
            f"text, which {name_of(callee)} parses",
            f"A value that depends on {self.variables} became text earlier in this call, and a "
            "number read from text has no derivative.",
            "Parse the text before the call, or format s2sad.stop_gradient(value) instead.",
        )

    def too_deep(self, position: Position | None) -> DifferentiationError:
        error = refusal(
            "cannot differentiate recursion that is this deep",
            position,
            "It passes through special methods, generators or call-backs, and each such call "
            "takes more of the stack than in plain code.",
            "Recurse by calling a function or a method directly, or write a loop.",
        )
        return self.remember(error)

    def note_overflow(self, error: RecursionError) -> None:
        """Refuse if it was Python's guard of the C stack, from 3.12, that ended a recursion."""
        steps = [step for step in walk_tb(error.__traceback__) if _is_followed(step[0])]
        if _DEEP < len(steps) < limit.users() and "maximum recursion depth" in str(error):
            self.too_deep(_chain(steps))

    def ambiguous_write(self) -> DifferentiationError:
        error = self.explain(
            "cannot differentiate a write to data that is reached in two ways",
            f"Data in {self.variables} can also be reached through another argument, a global "
            "or a closure. The gradient holds that other route fixed, but a write changes both.",
            "Pass a copy, or use only one of the routes.",
        )
        return self.remember(error)

    def explain(self, summary: str, *advice: str) -> DifferentiationError:
        """Build a refusal at the present line, with the calls that led there."""
        return refusal(summary, self.present_position(), *advice)

    def present_line(self) -> Position | None:
        """Return the innermost line of the user's own code, without the calls that led there."""
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            code = frame.f_code
            if library_of(code.co_filename) is None and id(code) in INSTRUMENTED:
                return Position(code.co_filename, frame.f_lineno, code.co_name)
            frame = frame.f_back
        return self.position

    def present_position(self) -> Position | None:
        frames = _transformed_frames(sys._getframe())
        return _chain([(frame, frame.f_lineno) for frame in frames]) or self.position


def _chain(steps: list[tuple[FrameType, int]]) -> Position | None:
    """Link frames and their lines, outermost first. Of very many, keep only the two ends."""
    position = None
    del steps[_CALLS_SHOWN:-_CALLS_SHOWN]
    for frame, line in steps:
        position = Position(frame.f_code.co_filename, line, frame.f_code.co_name, caller=position)
    return position


def _is_followed(frame: FrameType) -> bool:
    return id(frame.f_code) in INSTRUMENTED and not is_own_file(frame.f_code.co_filename)


def _transformed_frames(frame: FrameType | None) -> list[FrameType]:
    """Return the frames that run others' code in transformed form, outermost first."""
    found = []
    while frame is not None:
        if _is_followed(frame):
            found.append(frame)
        frame = frame.f_back
    return found[::-1]


def holds_numerals(values: Any) -> bool:
    """Tell whether arguments include text from which a finite number could be read."""
    for value in values:
        if isinstance(value, bytes):
            value = value.decode("latin-1")
        if isinstance(value, str):
            if _NUMERAL.search(value) and not os.path.exists(value):
                return True
        elif isinstance(value, list | tuple):
            if holds_numerals(value):
                return True
        elif isinstance(value, io.StringIO) or (
            isinstance(value, np.ndarray) and value.dtype.kind in "SUT"
        ):
            return True
    return False


def _has_reals(result: Any) -> bool:
    return any(
        is_leaf(value)
        or (isinstance(value, numbers.Number) and not isinstance(value, numbers.Integral))
        for value in reachable([result], followed=())
    )
