"""The route of a differentiated call, in every mode.

1. A call like an earlier one runs its *shortcut*: one generated function that checks the
   guards and calls the compiled code (`compile/shortcuts.py`).
2. Otherwise the whole call is offered to the compiler. If every value in it has a type, it
   becomes one *piece* (`compile/piece.py`).
3. Otherwise the interpreter runs it, and records a tape (`interpreter/`). It offers each
   function, loop and run of statements to the same compiler, and applies a rule itself only to
   what is declined. With `debug_nans` or `S2SAD_DISABLE=promote` it offers nothing.
4. A piece that comes to a *trap* is undone, and step 3 makes its call (`compile/leaving.py`).

Each piece then runs as Python or as native code, which `compile/tiering.py` decides.
"""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from s2sad.api import results
from s2sad.api.products import CompiledProducts, InterpretedProducts
from s2sad.compile.compiler import Compiler, compiler_for
from s2sad.compile.invocation import Invocation, position_of
from s2sad.compile.leaving import Backoff, retrying
from s2sad.compile.whole import Gradients, Leaves, Mode, Pullback, WholeCall, compile_whole
from s2sad.interpreter import record
from s2sad.interpreter.entry import evaluate
from s2sad.interpreter.linearised import Linearised, push_forward
from s2sad.interpreter.nans import record_checked
from s2sad.rules.call_backs import Surprise
from s2sad.runtime.devices import cupy, is_on_device
from s2sad.runtime.structure import leaves
from s2sad.support.errors import CannotCompile, Position, Trap, refusal
from s2sad.support.switches import enabled

T = TypeVar("T")
_patience: dict[Position | None, Backoff] = {}  # with the interpreter, of each jitted function


def route(call: Invocation, mode: Mode, trap: Trap | None = None) -> Compiled | Interpreted:
    """Choose the tier that takes a call, which a shortcut may have left at a `trap`."""
    if trap or call.options.debug_nans:
        return Interpreted(call, trap)
    found = compile_whole(call, mode)
    if not isinstance(found, CannotCompile):
        attempts = found[0].piece.attempts
        return Interpreted(call) if attempts and attempts.skips() else Compiled(call, *found)
    if mode in (Mode.JVP, Mode.HVP):
        _require_no_adjoint_passes(call)
    if cupy() and any(is_on_device(leaf) for key in call.wrt for _, leaf in leaves(call[key])):
        raise refusal(  # the interpreter keeps adjoints of host memory only
            "cannot differentiate this function with respect to CuPy arrays",
            found.position or position_of(call.callee),
            f"That is because {found.reason}.",
            "Change that, or bring the arrays to the host with cupy.asnumpy.",
        )
    return Interpreted(call)


def products(call: Invocation, modes: Sequence[Mode]) -> CompiledProducts | InterpretedProducts:
    """Choose the tier for a Jacobian or a Hessian. The first of `modes` that serves makes the call.

    Forward mode runs a piece again for each sweep, so it cannot take one that prints or draws.
    """
    for mode in modes:
        way = route(call, mode)
        if isinstance(way, Compiled) and (mode is Mode.VJP or not way.whole.piece.has_effects):
            other = next((each for each in modes if each is not mode), None)
            return CompiledProducts(call, way.leaves, way.whole, other)
    return interpreted_products(call, modes)


def interpreted_products(
    call: Invocation, modes: Sequence[Mode], trap: Trap | None = None
) -> InterpretedProducts:
    _require_no_adjoint_passes(call)
    order = 2 if Mode.HVP in modes else 1
    return InterpretedProducts(call, Interpreted(call, trap).linearised(order), order)


def take(call: Invocation, way: Compiled | Interpreted, derive: Callable[[Any], T]) -> T:
    """Return `derive(way)`, or what the interpreter gives if that comes to a trap."""
    try:
        return derive(way)
    except Trap as fired:
        trap = fired  # the user's exceptions should not be chained to it
    while type(trap) is Surprise and isinstance(way, Compiled):  # it has taught the compiler a type
        way = route(call, way.whole.mode)
        if not isinstance(way, Compiled) or not way.whole.piece.attempts:
            break
        try:
            with retrying(trap):
                return derive(way)
        except Trap as fired:
            trap = fired
    return derive(Interpreted(call, trap))


def _require_no_adjoint_passes(call: Invocation) -> None:
    if call.options.passes and call.options.passes.on_adjoint:
        raise refusal(
            "cannot run passes on this function",
            position_of(call.callee),
            "They work on an adjoint, and this derivative of it makes none.",
            "Wrap them in s2sad.ir.before_differentiation, or use grad, value_and_grad or vjp.",
        )


class Compiled:
    """A call that is one piece. Only the methods for the mode that was asked for may be used."""

    def __init__(self, call: Invocation, whole: WholeCall, leaves: Leaves) -> None:
        self.call, self.whole, self.leaves = call, whole, leaves

    def value(self) -> Any:
        whole, leaves = self.whole, self.leaves
        return whole.piece.finish(leaves, whole.run(whole.derivative, leaves, self.call))

    def grad(self) -> tuple[Any, Gradients]:
        if self.whole.is_fused:
            return self.whole.value_and_gradients(self.call, self.leaves)
        value, pullback = self.vjp()
        return value, pullback(results.unit_seed(self.call, value))

    def vjp(self) -> tuple[Any, Pullback]:
        return self.whole.value_and_pullback(self.call, self.leaves)

    def jvp(self, tangents: tuple[Any, ...]) -> tuple[Any, Any]:
        call, whole = self.call, self.whole
        trees = whole.trees(call, whole.piece.outputs.stores)
        flat_value, (flat,) = whole.sweep(trees, self.leaves, [tangents], call)
        value = whole.piece.finish(self.leaves, flat_value)
        return value, whole.structured(trees, results.main(call, value), flat_value, flat)

    hvp = jvp  # of the gradient, which is what the piece then computes


class Interpreted:
    """A call that the interpreter makes, perhaps after a piece has left it at a `trap`."""

    def __init__(self, call: Invocation, trap: Trap | None = None) -> None:
        self._trap = trap
        self.call, self._parts = call, (call.callee, call.args, call.keywords, call.wrt)

    @property
    def _compiler(self) -> Compiler:
        options = self.call.options
        return compiler_for(options.backend, options.memory, options.passes)

    def value(self) -> Any:
        """Return the value, from plain Python unless the interpreter finds a loop to compile."""
        call, trap = self.call, self._trap
        patience = _patience.setdefault(position_of(call.callee), Backoff())
        is_wanted = call.options.backend != "numpy" and enabled("promote")
        if not (trap and trap.log) and (not is_wanted or patience.skips()):
            return call.callee(*call.args, **call.keywords)
        parts = call.callee, call.args, call.keywords, position_of(call.callee)
        value, has_compiled_a_loop = evaluate(self._compiler, *parts, trap)
        patience.note(has_compiled_a_loop)
        return value

    def grad(self) -> tuple[Any, Gradients]:
        value, pullback = self.vjp()
        return value, pullback(results.unit_seed(self.call, value))

    def vjp(self) -> tuple[Any, Pullback]:
        with self._explaining_int_errors():
            if self.call.options.debug_nans:
                return record_checked(*self._parts)
            return record(self._compiler, *self._parts, trap=self._trap)

    def jvp(self, tangents: tuple[Any, ...]) -> tuple[Any, Any]:
        with self._explaining_int_errors():
            value, derivative = push_forward(self._compiler, *self._parts, tangents, self._trap)
        results.main(self.call, value)
        return value, derivative[0] if self.call.options.has_aux else derivative

    def hvp(self, tangents: tuple[Any, ...]) -> tuple[Any, Any]:
        made = self.linearised(order=2)
        return made.value, made.jvp_of_vjp(results.unit_seed(self.call, made.value), tangents)

    def linearised(self, order: int) -> Linearised:
        with self._explaining_int_errors():
            return Linearised(self._compiler, *self._parts, order, self._trap)

    @contextmanager
    def _explaining_int_errors(self) -> Iterator[None]:
        """Explain the error of a program that needs, as an int, an argument that became a float."""
        try:
            yield
        except (TypeError, IndexError) as error:
            # Python and NumPy tell such errors from others by their words alone.
            wants_an_int = any(word in str(error) for word in ("integer", "int ", "ind"))
            if not (self.call.converted and wants_an_int):
                raise
            raise refusal(
                f"cannot differentiate with respect to {' or '.join(self.call.converted)}",
                _innermost_line(error, position_of(self.call.function)),
                "An int in wrt counts as a float, but here it serves as a count or an index.",
                "Leave it out of wrt.",
            ) from error


def _innermost_line(error: Exception, function: Position | None) -> Position | None:
    """Return the last line that an error passed through in the file of a function."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if function and frame.filename == function.file and frame.lineno:
            return Position(frame.filename, frame.lineno, frame.name)
    return function
