"""The native functions of one recording, and the calls that they make with no offer."""

from __future__ import annotations

import struct
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from types import CodeType
from typing import Any

import numpy as np

from s2sad.compile.compiler import Compiler
from s2sad.interpreter.fast import recipes
from s2sad.interpreter.fast.doubles import record_doubles
from s2sad.interpreter.fast.flat_tape import FlatTape, through_segment
from s2sad.interpreter.fast.layout import (
    SMALLEST_TABLE,
    InShortcut,
    InState,
    Permit,
    Register,
    table_bytes,
)
from s2sad.interpreter.fast.products import RECORDERS
from s2sad.interpreter.fast.searches import Searches
from s2sad.interpreter.frames import INSTRUMENTED
from s2sad.interpreter.handlers import Args
from s2sad.interpreter.python.lookup import reject_result
from s2sad.interpreter.recording import Recording, dispatch
from s2sad.interpreter.shadow import Shadow
from s2sad.rules import registry
from s2sad.rules.comparisons import TESTS
from s2sad.support.errors import CannotCompile
from s2sad.support.failures import declining_on_failure
from s2sad.support.switches import enabled

LONGEST_PAUSE = 128  # uses of a shortcut, after which the call is offered to the compiler again
_FIRST_LASTING_PAUSE = 8
_OFFERING_PER_USE, _DEAREST_OFFER = 5e-7, 5e-3  # seconds
_SHALLOW = 400  # frames. Deeper calls take no shortcut, so that `Depth` counts them.
_NO_SEGMENT = -1
_USES, _TARGET = int(InShortcut.USES), int(InShortcut.TARGET)
_PAUSE = len(InShortcut)  # a shortcut goes on with the length of its pause, and its key
_CHUNK, _TAPE, _TRACE = int(InState.CHUNK), int(InState.TAPE), int(InState.TRACE)
_TAPE_LENGTH, _TRACE_LENGTH = int(Register.TAPE_LENGTH), int(Register.TRACE_LENGTH)


def fast_paths(compiler: Compiler | None) -> FastPaths | None:
    """Return new fast paths, unless an option or a rule of the user's asks to see every step."""
    if compiler is None or not enabled("fast"):
        return None
    settings = compiler.settings
    if settings.backend != "auto" or settings.memory is not None or settings.passes.all:
        return None
    if any(map(registry.is_foreign, recipes.OPERATORS)):
        return None
    try:
        with declining_on_failure(None):
            from s2sad.interpreter.fast import native

            return FastPaths(native.load())
    except CannotCompile:  # native code cannot run here
        return None


class NativeShadow(Shadow):
    """A shadow table that keeps its numbers where native code finds them."""

    def __init__(self, state: list[Any], functions: dict[str, Any]) -> None:
        super().__init__()
        self._state = state
        header = struct.pack("qq", 0, SMALLEST_TABLE - 1)
        state[InState.NUMBERS] = header.ljust(table_bytes(SMALLEST_TABLE), b"\0")
        state[InState.STARTS], state[InState.ALLOCATIONS] = self._starts, self._allocations
        state[InState.FREED], state[InState.FORGET_FREED] = self._freed, self._forget_freed
        state[InState.REGION_OF] = self.region_of
        self.slot_of = functions["slot_of"](state)  # type: ignore[method-assign]
        self.region_of = self.slot_of  # type: ignore[method-assign]
        self._address = functions["address"](None)
        self._enter_number = functions["add_number"](state)  # type: ignore[method-assign]
        self._forget_numbers = functions["forget_numbers"](state)

    def slots(self) -> set[int]:
        words = np.frombuffer(self._state[InState.NUMBERS], np.int64)
        return set(words[3 : 2 * (words[1] + 2) : 2].tolist())

    def clear(self) -> None:
        super().clear()
        self._forget_numbers()


class FastPaths:
    """The fast paths of one recording.

    `perform` and `begin` are what instrumented code calls. `tools` are all that it is given.
    """

    def __init__(self, functions: dict[str, Any]) -> None:
        state: list[Any] = [None] * len(InState)
        self._state, self.shadow = state, NativeShadow(state, functions)
        state[InState.REGISTERS] = registers = np.zeros(len(Register), np.int64)
        self._registers = registers.data
        self.perform, self.begin = functions["perform"](state), functions["begin"](state)
        self.flat = FlatTape(registers, functions["sweep"](None))
        self._search = functions["search"](state)
        self._add_product = functions["add_product"](None)
        self._shortcuts: dict[int, list[Any]] = {}
        self._learnt: list[Any] = []  # keeps recipes alive, and the identities of callees valid
        self._is_stopped = False
        state[InState.IDENTITY], state[InState.DISPATCH] = functions["identity"](None), dispatch
        state[InState.RULES], state[InState.KNOWN_RULES] = registry.version, registry.version[0]
        state[InState.SHORTCUTS], state[InState.TRENDS] = self._shortcuts, {}
        self._lasting_recipes, self._lasting_callees = _lasting_recipes(registry.version[0])
        state[InState.RECIPES], state[InState.LEARN] = self._lasting_recipes.copy(), self._learn
        state[InState.GO_ON], state[InState.REJECT_RESULT] = self._go_on, reject_result
        state[InState.CHUNK], state[InState.TOUCHED] = self.flat.chunk, self.flat.touched
        state[InState.RECORDERS] = RECORDERS
        state[InState.INSTRUMENTED] = vars(INSTRUMENTED)["data"]
        state[InState.OPEN_SEGMENT], state[InState.SUSPECT] = self._open_segment, self._suspect

    def attach(self, run: Recording) -> None:
        self._run = self._state[InState.RUN] = run
        self._state[InState.RECORD_ARRAYS] = partial(record_doubles, run, self._add_product)
        self._state[InState.TEXT_TAINT] = run.text_taint
        self.tools = self._state[InState.TOOLS] = self.perform, self.begin, run.call
        self.searches = Searches(self._search, run)
        run.search = self.searches.finds_active  # type: ignore[method-assign]
        self.review()

    def review(self) -> None:
        """Allow what the present state of the recording allows, and end the open segment."""
        run, permits = self._run, Permit(0)
        if not (self._is_stopped or run.resumed):
            permits = Permit.RUN
            if type(run.tape) is list and run.trace.steps is not None:
                permits |= Permit.RECORD
            if not (run.aliased.nodes or run.aliased.arrays):
                permits |= Permit.WRITE
        self._registers[Register.PERMITS] = permits
        self._state[_TAPE], self._state[_TRACE] = run.tape, run.trace.steps
        self._registers[_TAPE_LENGTH] = _NO_SEGMENT

    def stop(self) -> None:
        """Leave every operation to the handlers from now on."""
        self._is_stopped = True
        self._shortcuts.clear()
        self.review()

    def close(self) -> None:
        self.stop()
        self.flat.close()
        self._state[InState.RECIPES].clear()

    def _open_segment(self) -> None:
        state, segment = self._state, self.flat.open_segment()
        state[_CHUNK] = segment.chunk
        (tape := state[_TAPE]).append((through_segment, segment))
        (trace := state[_TRACE]).append(segment)
        self._registers[_TAPE_LENGTH], self._registers[_TRACE_LENGTH] = len(tape), len(trace)

    def _suspect(self, op: Any, a: Any, b: Any, result: Any, trend: bytes) -> None:
        self._run.ties.compared(TESTS[op], (a, b), result, struct.unpack("dd", trend))

    def _go_on(self, method: Any, callee: Any, args: Args) -> Any:
        """Leave an operation to the handlers, which take their first call of `method` as made."""
        self._run.declining = method
        try:
            return self._run.call(callee, *args)
        finally:
            self._run.declining = None

    def forget_classes(self) -> None:
        """Note that the attribute of a class has been set."""
        self._state[InState.RECIPES].clear()

    def _learn(self, key: int, callee: Any) -> bytes:
        made = self._state[InState.RECIPES][key] = recipes.of_callee(callee)
        self._learnt.append((made, callee if key == id(callee) else None))
        if key not in self._lasting_recipes and recipes.is_lasting(callee):
            self._lasting_recipes[key] = made
            self._lasting_callees.append(self._learnt[-1])
        return made

    def operation(self, function: Any) -> Callable[..., Any]:
        """Return what does one of Python's operators as instrumented code does it."""
        return partial(self.perform, recipes.site(function, recipes.of_syntax(function)), function)

    # Shortcuts

    def take_shortcut(self, key: object) -> Any:
        """Return the target of the shortcut for some code or a loop, if it has a use left."""
        shortcut = self._shortcuts.get(id(key))
        if shortcut is None or not shortcut[_USES] or not self._has_known_rules():
            return None
        shortcut[_USES] -= 1
        return shortcut[_TARGET]

    def pause_of(self, key: object) -> int:
        """Return how many uses the last shortcut for some code had."""
        shortcut = self._shortcuts.get(id(key))
        return 0 if shortcut is None else int(shortcut[_PAUSE] + 0.5)

    def add_shortcut(self, key: object, target: Any, seconds: float = 0.0) -> None:
        """Note that an offer was not worth making. Each time, the next is put off for longer.

        One that keeps being declined rests in proportion to the `seconds` that this takes.
        """
        if self._is_stopped or _is_deep() or (type(key) is CodeType and _has_a_rule(key)):
            return
        pause = min(2 * self.pause_of(key) or 1, LONGEST_PAUSE)
        if pause > 2:
            pause = max(pause, int(min(seconds, _DEAREST_OFFER) / _OFFERING_PER_USE))
        self._shortcuts[id(key)] = [pause - 1, target, *_parameters(key), pause, key]

    def add_lasting_shortcut(self, library: str | None, key: object, target: Any) -> None:
        """Add a shortcut that later recordings take up once they `follow` its library."""
        if self._is_stopped or _is_deep() or not self._has_known_rules():
            return
        table = _lasting(registry.version[0], library)
        if (shortcut := table.get(id(key))) is None:
            if type(key) is CodeType and _has_a_rule(key):
                return
            shortcut = table[id(key)] = [0, None, *_parameters(key), 1, key]
        shortcut[_PAUSE] = min(max(2 * shortcut[_PAUSE], _FIRST_LASTING_PAUSE), LONGEST_PAUSE)
        shortcut[_USES], shortcut[_TARGET] = shortcut[_PAUSE] - 1, target
        self._shortcuts[id(key)] = shortcut

    def lasting_uses(self, library: str | None, key: object) -> int:
        """Return how often a lasting shortcut has been taken since it was added."""
        shortcut = _lasting(registry.version[0], library).get(id(key))
        return 0 if shortcut is None else max(int(shortcut[_PAUSE] - 1 - shortcut[_USES]), 0)

    def drop_lasting_shortcut(self, library: str | None, key: object) -> None:
        if _lasting(registry.version[0], library).pop(id(key), None):
            self._shortcuts.pop(id(key), None)

    def follow(self, *libraries: str | None) -> None:
        """Take up the lasting shortcuts into some libraries."""
        for library in () if self._is_stopped else libraries:
            self._shortcuts |= _lasting(registry.version[0], library)

    def note_offer_taken(self, key: object) -> None:
        """Shorten the next pause a little. What is declined half the time still comes to rest."""
        if (shortcut := self._shortcuts.get(id(key))) is not None:
            shortcut[_PAUSE] *= 0.9
            if shortcut[_PAUSE] < 0.5:
                del self._shortcuts[id(key)]

    def _has_known_rules(self) -> bool:
        return registry.version[0] is self._state[InState.KNOWN_RULES]


@lru_cache(maxsize=256)
def _lasting(rules: int, library: str | None) -> dict[int, list[Any]]:
    """Return the shortcuts into a library that hold for one version of the rules."""
    return {}


@lru_cache(maxsize=1)
def _lasting_recipes(rules: int) -> tuple[dict[int, bytes], list[Any]]:
    """Return the recipes that every recording starts with, and what keeps their keys valid."""
    return {}, []


def _parameters(code: object) -> tuple[tuple[str | None, ...], int, int]:
    """Return what native code needs to bind arguments, as `InShortcut` describes it."""
    if not isinstance(code, CodeType):
        return (), 0, 0
    names = code.co_varnames[code.co_posonlyargcount : code.co_argcount + code.co_kwonlyargcount]
    return (None,) * code.co_posonlyargcount + names, code.co_argcount, code.co_flags


def _is_deep() -> bool:
    try:
        sys._getframe(_SHALLOW)
    except ValueError:  # there are not so many frames
        return False
    return True


def _has_a_rule(code: CodeType) -> bool:
    """Tell whether any of the closures that share this code has a rule."""
    return id(code) in _codes_with_rules(registry.version[0], len(registry.claims()))


@lru_cache(maxsize=1)
def _codes_with_rules(version: int, claims: int) -> set[int]:
    functions = (getattr(function, "__func__", function) for function, _ in registry.claims())
    return {id(getattr(function, "__code__", None)) for function in functions}
