"""A compiled call, and its derivatives in every mode."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import combinations
from typing import Any, TypeVar

from s2sad.analysis.aliases import written_parameters
from s2sad.analysis.effects import has_loop, is_observable
from s2sad.analysis.shapes.assumptions import Example, ShapeAssumptions
from s2sad.autodiff import Pushed, Request, Reversed
from s2sad.autodiff.segments import Budget
from s2sad.backends import cuda
from s2sad.compile.budgets import Budgeted
from s2sad.compile.leaving import Attempts, Leaving, is_logged, with_log
from s2sad.compile.pipeline import Pipeline
from s2sad.compile.replay import Replay
from s2sad.compile.stacking import best_width, stacked_forward, stacked_reverse
from s2sad.compile.tiering import Runnable, Runner
from s2sad.compile.ties.watching import Counted, Examiner, History, Watched
from s2sad.compile.user_passes import Passes
from s2sad.ir import language
from s2sad.ir.nodes import Call, Function, Region, walk
from s2sad.ir.printer import describe
from s2sad.ir.types import TEXT, Array, Scalar, is_inexact
from s2sad.passes import optimise
from s2sad.passes.checks import unchecked
from s2sad.passes.closures import fuse
from s2sad.passes.deferred import expand
from s2sad.passes.intact import copied_parameters, without_copies_of
from s2sad.passes.stores import remove_unread_buffers
from s2sad.runtime.memory import Backup, overlap, overlaps_itself
from s2sad.specialise import Specialisation, Unpacker, Unroll
from s2sad.specialise.opaque.checks import PythonPart, unrepeatable
from s2sad.support.errors import CannotCompile
from s2sad.support.failures import declining_on_failure
from s2sad.support.frozen import frozen
from s2sad.support.properties import cached_property
from s2sad.support.switches import enabled

Places = tuple[int, ...]  # among the leaves of a piece, or among its results
T = TypeVar("T")


@frozen(eq=False)
class Settings:
    """The options of a transform that decide how its pieces are compiled."""

    backend: str
    memory: int | None
    passes: Passes
    unroll: Unroll
    is_eager: bool = False  # as `Exits` has it


class Derivative:
    """The IR of one derivative of a piece, and the runner that is made when it is first needed."""

    def __init__(self, function: Function, load: Callable[[], Runnable]) -> None:
        self.function, self._load = function, load

    @cached_property
    def runner(self) -> Runnable:
        return self._load()


class Adjoint(Derivative):
    """A derivative in reverse mode. See `Reversed` for what its pullback takes and gives."""

    def __init__(self, made: Reversed, load: Callable[[], Runnable]) -> None:
        super().__init__(made.function, load)
        self.seeds, self.buffers, self.returned = made.seeds, made.buffers, made.returned

    @cached_property
    def copied(self) -> Places:
        """The leaves that it copies, in case they are written before its pullback runs."""
        return copied_parameters(self.function)


class Pushforward(Derivative):
    """A derivative in forward mode. See `Pushed` for what it takes and gives."""

    def __init__(self, made: Pushed, load: Callable[[], Runnable]) -> None:
        super().__init__(made.function, load)
        self.taken, self.given = made.taken, made.given


class Stacked(Derivative):
    """A derivative that takes a stack of each tangent or seed, as `stacking` describes."""

    def __init__(self, function: Function, load: Callable[[], Runnable], width: int) -> None:
        super().__init__(function, load)
        self.width = width


class Piece:
    """A call that is typed throughout, as a flat function of the numbers and arrays that it reads.

    Those are its *leaves*. It stands for a function, a loop or a run of statements. If it
    `is_whole`, it is the whole of a differentiated call, and its runners warn of their own ties.
    Otherwise it runs under the interpreter: its runners update the derivatives of arrays in
    place, and return the suspected ties along with their results.

    If it has `attempts`, its runners may raise a `Trap`, having undone their writes.

    A method that makes a derivative remembers it, and raises `CannotCompile` if there is none.
    """

    def __init__(self, typed: Specialisation, settings: Settings, is_whole: bool) -> None:
        self.settings, self.is_whole = settings, is_whole
        self.pipeline = Pipeline(typed, settings.passes)
        self.function = self.pipeline.primal
        self.inputs, self.sources = typed.environment.inputs, typed.sources
        self.outputs, self.packed = typed.outputs, typed.packed

        self.written, params = written_parameters(self.function), self.function.body.params
        arrays = [k for k, param in enumerate(params) if isinstance(param.type, Array)]
        self.array_pairs = list(combinations(arrays, 2))
        self._written_pairs = [pair for pair in self.array_pairs if {*pair} & {*self.written}]
        numbers = {param: k for k, param in enumerate(params) if isinstance(param.type, Scalar)}
        results = enumerate(self.function.body.results)
        self._passed_on = {k: numbers[result] for k, result in results if result in numbers}

        usual = list(_usual_calls(self.function.body))
        self.has_loop = has_loop(expand(self.function))
        self.has_effects = any(map(is_observable, usual))  # so it cannot be run a second time
        self.makes_text = any(value.type == TEXT for op in usual for value in op.results)
        self.is_observable = any(map(is_logged, walk(self.function.body)))  # on any path
        self.python = PythonPart(self.function)
        self.makes_text |= self.python.writes_numbers
        self._exits = typed.exits
        # After an exception its stores are made by running it again, which would repeat a report.
        reports_errors = self.is_observable and not self.has_effects and self.outputs.stores
        can_be_left = (
            typed.exits or settings.is_eager or (typed.exits.is_allowed and reports_errors)
        )
        self.attempts = Attempts(typed.exits) if can_be_left else None
        self.assumptions = ShapeAssumptions(self.function)
        self._made: dict[Hashable, Any] = {}
        self._histories: dict[Places, History] = defaultdict(History)
        self.examiner = cache(self._new_examiner)

    def assuming(self, varied: Sequence[int], examples: Sequence[Example]) -> Piece:
        """Return this piece for leaves that broadcast as the examples do; with none, for any.

        Whoever runs it must test its `assumptions` first, since its runners do not.
        """
        piece = copy.copy(self)
        piece.assumptions, piece._made = ShapeAssumptions(self.function, varied, examples), {}
        return piece if piece.assumptions or self.assumptions else self

    def catching(self) -> Piece:
        """Return this piece for a caller that may go on after an exception from it."""
        if self.attempts or not (self.is_observable and self._exits.is_allowed):
            return self

        def make() -> Piece:
            piece = copy.copy(self)
            piece.attempts, piece._made = Attempts(self._exits), {}
            return piece

        return self.remembered("catching", make)

    def remembered(self, key: Hashable, make: Callable[[], T]) -> T:
        """Call `make` once for each key, and from then on return or raise what it did."""
        if key not in self._made:
            try:
                self._made[key] = make()
            except CannotCompile as why:
                self._made[key] = why.with_traceback(None)
        if isinstance(made := self._made[key], CannotCompile):
            raise CannotCompile(made.reason, made.position)
        return made  # type: ignore[no-any-return]

    # Derivatives

    def vjp(
        self,
        inputs: Places,
        outputs: Places,
        *,
        fused: bool = False,
        short: Places = (),
        intact: Places = (),
    ) -> Adjoint:
        """Return reverse mode. If `fused`, both sweeps run as one, for a seed of one.

        `short` are the leaves that are short arrays in single precision. Those that are `intact`
        will never be written.
        """

        def make() -> Adjoint:
            request = Request(
                inputs, outputs, exposed=not fused, in_place=not self.is_whole, short=short
            )
            made = self._reverse(request)
            if intact:
                made = replace(made, function=without_copies_of(made.function, intact))
            return Adjoint(made, partial(self._load_adjoint, request, made.function, fused))

        return self.remembered(("vjp", inputs, outputs, fused, short, intact), make)

    def value(self) -> Derivative:
        """Return the piece itself, as a derivative of order zero.

        The gradients that it takes are watched for ties, as far as they depend on its leaves.
        """

        def make() -> Derivative:
            if self.inputs.on_device:
                raise CannotCompile("it uses CuPy")
            function, params = expand(self.function), enumerate(self.function.body.params)
            floats = tuple(k for k, param in params if is_inexact(param.type))
            load = partial(self._load, function, floats, is_shown=True, in_place=True)
            return Derivative(function, load)

        return self.remembered("value", make)

    def has_vjp(self, inputs: Places) -> bool:
        """Tell whether reverse mode has been made for these inputs."""
        return any(key[:2] == ("vjp", inputs) for key in self._made if type(key) is tuple)

    def jvp(self, inputs: Places, outputs: Places, directions: int = 1) -> Pushforward:
        def make() -> Pushforward:
            if self.settings.passes.on_adjoint:
                raise CannotCompile("forward mode makes no adjoint for them to run on")
            return self._forward(self.function, inputs, outputs, directions)

        return self.remembered(("jvp", inputs, outputs, directions), make)

    def hvp(self, inputs: Places, output: int, directions: int = 1) -> Pushforward:
        """Return the tangent of the gradient of one result: forward mode over the adjoint."""

        def make() -> Pushforward:
            gradient = fuse(self.vjp(inputs, (output,), fused=True).function)
            gradients = range(len(self.function.body.results), len(gradient.body.results))
            return self._forward(gradient, inputs, tuple(gradients), directions)

        return self.remembered(("hvp", inputs, output, directions), make)

    def stacked_jvp(self, inputs: Places, outputs: Places, is_second: bool) -> Stacked:
        """Return `jvp`, or `hvp` if it `is_second`, for stacks of tangents."""

        def sweep(width: int) -> Function:
            if is_second:
                return self.hvp(inputs, outputs[0], width).function
            return self.jvp(inputs, outputs, width).function

        def make() -> Stacked:
            primal, places = expand(self.function), inputs if is_second else outputs
            with declining_on_failure(primal.position):
                width = best_width(sweep(1), primal)
                made = stacked_forward(sweep(width), primal, width, places, is_second)
            load = partial(self._load, made, inputs, sweep=sweep(width), guarded=True)
            return Stacked(made, load, width)

        return self.remembered(("stacked jvp", inputs, outputs, is_second), make)

    def stacked_vjp(self, inputs: Places, outputs: Places) -> Stacked:
        """Return reverse mode, with a pullback for stacks of seeds."""

        def make() -> Stacked:
            adjoint = self.vjp(inputs, outputs)
            if self.settings.memory is not None or adjoint.seeds != outputs:
                raise CannotCompile("it has a budget, or a result that takes no seed")
            with declining_on_failure(self.function.position):
                made = stacked_reverse(adjoint.function, inputs)
            return Stacked(made, partial(self._load, made, inputs, sweep=adjoint.function), 1)

        return self.remembered(("stacked vjp", inputs, outputs), make)

    def replay(self, inputs: Places, order: int) -> Replay:
        """Return the derivatives, up to this order, that can be taken after the call has ended."""

        def make() -> Replay:
            made = self.jvp(inputs, self.float_results)
            return Replay(self.pipeline, self.settings.backend, inputs, made, self.written, order)

        return self.remembered(("replay", inputs, order), make)

    @cached_property
    def float_results(self) -> Places:
        results = self.function.body.results
        return tuple(k for k, result in enumerate(results) if is_inexact(result.type))

    def _reverse(self, request: Request) -> Reversed:
        self._check(request.inputs)
        if self.settings.memory is not None and self.has_loop:
            for op in unrepeatable(self.function.body):
                reason = f"memory= would repeat its call of {describe(op.function)}"
                raise CannotCompile(reason, op.position)
        made = self.pipeline.reverse(self.assumptions.stated_in(self.function), request)
        if self.inputs.on_device:
            if self.settings.memory is not None or self.settings.backend == "native":
                raise CannotCompile('memory= and backend="native" do not apply to CuPy arrays')
            cuda.check(unchecked(made.function))
        return made

    def _forward(
        self, function: Function, inputs: Places, outputs: Places, directions: int
    ) -> Pushforward:
        """Apply forward mode to a function that was made from the piece.

        Of the results of `function`, only those that the piece itself has are kept.
        """
        self._check(inputs)
        if self.inputs.on_device:
            raise CannotCompile("only grad, value_and_grad and vjp take CuPy arrays")
        request = Request(inputs, outputs, in_place=not self.is_whole)
        made = self.pipeline.forward(function, request, directions)
        count = len(self.function.body.results)
        if unwanted := len(function.body.results) - count:
            del made.function.body.results[count : count + unwanted]
            remove_unread_buffers(optimise(made.function))
            optimise(made.function)
        return Pushforward(made, partial(self._load, made.function, inputs, guarded=True))

    def _check(self, inputs: Sequence[int]) -> None:
        if not all(is_inexact(self.function.body.params[k].type) for k in inputs):
            raise CannotCompile("it handles an array of a special kind")

    # Runners

    def _load_adjoint(self, request: Request, adjoint: Function, fused: bool) -> Runnable:
        """Return the runner for a request. `adjoint` is what that gives with no budget."""
        if self.inputs.on_device:
            unfused = Runner(unchecked(adjoint), "numpy", fused, load=cuda.load)
            if not enabled("gpu_kernels"):
                return unfused
            return cuda.FusedOnDevice(adjoint, fused, lambda *leaves: unfused.call(*leaves))

        def within(budget: Budget | None) -> Runnable:
            made = self._reverse(replace(request, budget=budget)).function if budget else adjoint
            return self._load(made, tuple(request.inputs), fused=fused, in_place=request.in_place)

        memory = self.settings.memory
        if memory is None or not self.has_loop:
            return within(None)
        return Budgeted(within, memory, self.written, can_retry=not self.has_effects)

    def _load(
        self,
        function: Function,
        inputs: Places,
        is_shown: bool = False,
        sweep: Function | None = None,
        **options: bool,
    ) -> Runnable:
        is_seen_later = self.outputs.stores or (not self.is_whole and not function.pullback)
        shown = len(self.function.body.results) if is_shown or is_seen_later else 0

        backend, is_eager = self.settings.backend, self.settings.is_eager

        def load(made: Function) -> Runnable:
            logging = with_log(made) if self.attempts else made
            runner = Runner(logging, backend, shown=shown, gives_up=is_eager, **options)  # type: ignore[arg-type]
            if sweep is not None:
                runner.as_stacked(sweep, len(self.function.body.params))
            if self.attempts is None:
                return runner
            return Leaving(runner, self.attempts, self._written_by(made))

        is_flat = function.pullback is None or options.get("fused", False)
        counted = Counted(unchecked(function), inputs, load, is_flat)
        if not self.is_whole:
            return counted
        if not counted.sites:
            return counted.runner
        count = len(self.function.body.params)
        return Watched(counted, self.examiner(inputs), self._histories[inputs], count)

    def _written_by(self, derivative: Function) -> Places:
        """Return the places of the arguments that a derivative may write.

        Under the interpreter, forward mode also writes the tangents that it is given.
        """
        is_same = self.is_whole or derivative.pullback
        return self.written if is_same else written_parameters(derivative)

    def _new_examiner(self, inputs: Places) -> Examiner:
        backend, keeps_results = self.settings.backend, not self.is_whole
        return Examiner(self.function, inputs, self.written, backend, keeps_results)

    # Around a run

    def is_aliased(self, leaves: Sequence[Any]) -> bool:
        """Tell whether an array that it writes overlaps itself or another of its leaves."""
        return any_overlap(leaves, self._written_pairs) or any(
            overlaps_itself(leaves[k]) for k in self.written
        )

    def backup(self, leaves: Sequence[Any]) -> Backup:
        """Return what can undo its writes to these leaves."""
        return Backup(leaves[k] for k in self.written)

    def finish(
        self, leaves: Sequence[Any], results: Sequence[Any], unpacker: Unpacker | None = None
    ) -> Any:
        """Build what the call returns, and store what it assigned to objects outside it."""
        if self._passed_on:  # native code would give an equal number, and `is` could tell
            results = [
                leaves[self._passed_on[k]] if k in self._passed_on else result
                for k, result in enumerate(results)
            ]
        objects = leaves[len(leaves) - len(self.outputs.objects) :]
        return self.outputs.finish(objects, results, unpacker)


def any_overlap(leaves: Sequence[Any], pairs: Sequence[tuple[int, int]]) -> bool:
    for first, second in pairs:
        a, b = leaves[first], leaves[second]
        if a is b or ((a.base is not None or b.base is not None) and overlap(a, b)):
            return True
    return False


def _usual_calls(region: Region) -> Iterator[Call]:
    """Yield the calls that do not merely prepare an exception."""
    if any(getattr(op, "function", None) is language.throw for op in region.operations):
        return
    for op in region.operations:
        if isinstance(op, Call):
            yield op
        for inner in op.regions:
            yield from _usual_calls(inner)
