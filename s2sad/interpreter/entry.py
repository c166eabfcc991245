"""One call on the interpreted route: its value, and a pullback over its tape."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from traceback import walk_tb
from types import CodeType
from typing import Any

import numpy as np

from s2sad.compile.compiler import Compiler
from s2sad.interpreter.arguments import Arguments
from s2sad.interpreter.depth import room
from s2sad.interpreter.fast.paths import fast_paths
from s2sad.interpreter.handlers import Args, Keywords
from s2sad.interpreter.heat import CORE_LIBRARIES, goes_by_heat
from s2sad.interpreter.operands import base_view
from s2sad.interpreter.recording import Observer, Recording
from s2sad.interpreter.resuming import lost_track
from s2sad.interpreter.shadow import AdjointSlot, AdjointTable, ArrayRegion
from s2sad.runtime.reach import library_of
from s2sad.runtime.structure import leaf_values, leaves
from s2sad.runtime.trees import gradient_of, seeded_leaves, skeleton
from s2sad.runtime.undefined import refusing_marks
from s2sad.support import switches
from s2sad.support.errors import Position, Trap, refusal
from s2sad.support.failures import is_raised_as_it_is
from s2sad.support.identity import underlying

_FAULTS = AssertionError, AttributeError, LookupError, NameError, TypeError, ValueError
_called = weakref.WeakSet[CodeType]()


def record(
    compiler: Compiler | None,
    function: Any,
    args: Args,
    keywords: Keywords,
    wrt: tuple[int | str, ...],
    observer: Observer | None = None,
    begin: Callable[[Recording, list[Any], dict[int, AdjointSlot | None]], object] | None = None,
    trap: Trap | None = None,
) -> tuple[Any, Recorded]:
    """Make a call, and return its value and the pullback to the arguments that `wrt` selects.

    `observer` is told the position of each loop that is met, and why it was not compiled.
    `begin` is given the recording, the inputs and their slots, just before the call.
    `trap` is where a piece has left this call, if one has.
    """
    given: dict[int | str, Any] = dict([*enumerate(args), *keywords.items()])
    varied = list(dict.fromkeys(wrt))
    promoting = compiler if switches.enabled("promote") else None
    names = [_parameter_name(function, key) for key in varied]
    run = Recording(promoting, names, _position_of(function), observer, fast_paths(promoting))
    if (code := _code_of(function) or _code_of(type(function).__call__)) is not None:
        run.allowance.is_first_call = code not in _called
        _called.add(code)
    others = [function, *(value for key, value in given.items() if key not in varied)]
    arguments = Arguments(run, others, [given[key] for key in varied])
    try:
        try:
            given |= {key: arguments.enter(k, given[key]) for k, key in enumerate(varied)}
            inputs = [skeleton(given[key]) for key in wrt]
            if begin is not None:
                begin(run, inputs, arguments.slots)
            run.trace.add_given((), leaf_values(inputs))
            run.review()
            named = {name: given[name] for name in keywords}
            value = _run(run, function, [given[k] for k in range(len(args))], named, trap)
            output = skeleton(value)
            run.rule_views.check_unchanged(given)
            run.ties.returned(leaf_values(output))
        finally:
            arguments.leave()
        slots = arguments.slots | {id(leaf): run.slot_of(leaf) for _, leaf in leaves(output)}
        pullback = Recorded(run.tape, inputs, output, slots)
        pullback.position = run.refusals.position
    except Exception as error:
        if isinstance(error, RecursionError):
            run.refusals.note_overflow(error)
        if run.refusals.first is None or run.refusals.first is error:
            raise
        raise run.refusals.first from None
    else:
        if failure := run.refusals.first or run.refusals.must_not_return:
            raise failure
        run.ties.report(_code_of(function), wrt)
    finally:
        run.close()
    return arguments.original(value), pullback


def evaluate(
    compiler: Compiler,
    function: Any,
    args: Args,
    keywords: Keywords,
    position: Position | None,
    trap: Trap | None = None,
) -> tuple[Any, bool]:
    """Make a call in which nothing varies. Return its value, and whether a loop ran as a piece."""
    run = Recording(compiler, (), position, None, fast_paths(compiler))
    try:
        value = _run(run, function, args, keywords, trap)
        return value, any(piece.has_loop for piece in run.linkages)
    finally:
        run.close()


def _run(
    run: Recording, function: Any, args: Sequence[Any], keywords: Keywords, trap: Trap | None
) -> Any:
    """Interpret the outermost call, and replay in it the effects that came before a trap."""
    run.resumed = trap if trap and trap.log else None
    if run.fast and goes_by_heat(run):
        run.fast.follow(*CORE_LIBRARIES)
    with room:
        value = run.call(function, *args, **keywords)
    if run.resumed:
        raise lost_track(run.resumed)
    return value


class Recorded:
    """The tape of a call. Calling it pulls a seed back."""

    position: Position | None = None  # of the function

    def __init__(
        self, tape: list[Any], inputs: list[Any], output: Any, slots: dict[int, AdjointSlot | None]
    ) -> None:
        """Take the `slots` by the identities of the leaves, which `inputs` and `output` keep."""
        self.tape, self.inputs, self.output, self.slots = tape, inputs, output, slots

    def __call__(self, seed: Any) -> tuple[Any, ...]:
        return refusing_marks(lambda: (None, self.pull_back(seed)))[1]  # of inner derivatives

    def pull_back(self, seed: Any) -> tuple[Any, ...]:
        adjoints = self.seeded(seed)
        with np.errstate(all="ignore"):
            try:
                for step, *saved in reversed(self.tape):
                    step(adjoints, *saved)
            except _FAULTS as error:
                if _is_users(error) or is_raised_as_it_is(error):
                    raise
                raise refusal(
                    "cannot differentiate this function",
                    self.position,
                    f"A step of its backward pass fails ({type(error).__name__}: {error}).",
                    'That is a fault in s2sad. Try s2sad.jacobian with mode="forward".',
                ) from error
            return self.gradients(adjoints)

    def seeded(self, seed: Any, adjoints: AdjointTable | None = None) -> AdjointTable:
        adjoints = AdjointTable() if adjoints is None else adjoints
        with np.errstate(all="ignore"):
            for _, leaf, part in seeded_leaves(self.output, seed):
                if slot := self.slots.get(id(leaf)):
                    adjoints.add(slot, base_view(part))
        return adjoints

    def gradients(self, adjoints: AdjointTable) -> tuple[Any, ...]:
        handed_out: set[int] = set()
        return tuple(self._gradient(adjoints, value, handed_out) for value in self.inputs)

    def _gradient(self, adjoints: AdjointTable, value: Any, handed_out: set[int]) -> Any:
        """Return one input's gradient. Arrays that share a block get views of one block."""
        slots = [self.slots.get(id(leaf)) for _, leaf in leaves(value)]
        sharers = Counter(slot.allocation for slot in slots if isinstance(slot, ArrayRegion))
        is_repeat = not handed_out.isdisjoint(map(id, sharers))
        handed_out.update(map(id, sharers))

        def at(_: Any, leaf: Any) -> Any:
            slot = self.slots.get(id(leaf))
            if not isinstance(slot, ArrayRegion):
                return slot and adjoints.peek(slot)
            view = adjoints.view(slot)
            is_shared = sharers[slot.allocation] > 1
            return view if (slot.is_whole or is_shared) and not is_repeat else view.copy()

        return gradient_of(value, at)


def _is_users(error: Exception) -> bool:
    """Tell whether an exception came through the user's code, such as the pullback of a rule."""
    files = (frame.f_code.co_filename for frame, _ in walk_tb(error.__traceback__))
    return any(library_of(file) is None and not file.startswith("<s2sad") for file in files)


def _code_of(function: Any) -> Any:
    return getattr(underlying(function), "__code__", None)


def _parameter_name(function: Any, key: int | str) -> str:
    code = _code_of(function)
    if isinstance(key, str):
        return key
    index = key + 1 if hasattr(function, "__self__") else key
    return str(code.co_varnames[index]) if code and index < code.co_argcount else f"argument {key}"


def _position_of(function: Any) -> Position | None:
    code = _code_of(function) or _code_of(type(function).__call__)
    return Position(code.co_filename, code.co_firstlineno, code.co_name) if code else None
