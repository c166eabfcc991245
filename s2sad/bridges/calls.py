"""A call as a function of a flat list of arrays, and its derivatives, which are such calls too.

A host needs only two rules, then: the adjoint of a call is `AdjointCall`, and its derivative along
a tangent is `TangentCall`. Those have the same rules, which gives every order and mix of modes.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from s2sad.api import transforms
from s2sad.bridges import results
from s2sad.bridges.model import HostedModel, Keys, Places, only_reads
from s2sad.bridges.results import ArrayType, ResultForm
from s2sad.bridges.templates import ArrayHole, Template, row_of_holes, take_apart, with_holes
from s2sad.compile.invocation import name_of, position_of
from s2sad.compile.whole import Leaves
from s2sad.runtime.structure import Path, part_at, show
from s2sad.support.errors import DifferentiationError, refusal
from s2sad.support.properties import cached_property

Arrays = Sequence[Any]
Active = tuple[int, ...]  # the inputs that vary
FlatPullback = Callable[[Arrays], list[Any]]

_WORTH_SHARING = 1 << 16  # bytes; less is copied sooner than the compiler can say who writes it


def split_arguments(
    args: Sequence[Any], keywords: dict[str, Any], is_array: Callable[[Any], bool]
) -> tuple[Template, list[Any]]:
    """Return the template of a dict of the arguments by position or name, and their arrays."""
    if not keywords and all(map(is_array, args)):
        return row_of_holes(len(args), dict), list(args)
    return take_apart({**dict(enumerate(args)), **keywords}, is_array)


def _as_arguments(by_key: dict[Any, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    args = tuple([value for key, value in by_key.items() if type(key) is int])
    if len(args) == len(by_key):
        return args, {}
    return args, {key: value for key, value in by_key.items() if type(key) is str}


@functools.lru_cache(maxsize=256)
def _selection(*paths: Path) -> tuple[Keys, Places]:
    wrt = tuple(dict.fromkeys([path[0][1] for path in paths]))
    return wrt, tuple([(wrt.index(path[0][1]), path[1:]) for path in paths])


def _at_places(gradients: Any, places: Places) -> list[Any]:
    return [np.asarray(part_at(gradients[k], path)) for k, path in places]


def _unchanged(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype


class FlatCall:
    """A model, with all its arguments but the host's arrays, which are its *inputs*.

    It never writes its inputs, and its outputs are new arrays. Its `form` is None until it has
    been run or told. From then on its results must keep to that form.
    """

    has_fixed_shapes = True
    form: ResultForm | None = None

    def __init__(
        self, model: HostedModel, arguments: Template, narrowed: Callable[[Any], Any] = _unchanged
    ) -> None:
        """`narrowed` gives the dtype that the host has in place of another."""
        self.model, self.arguments, self._narrowed = model, arguments, narrowed

    @property
    def count(self) -> int:
        """The number of its inputs."""
        return len(self.arguments.paths)

    @property
    def known_form(self) -> ResultForm:
        assert self.form is not None
        return self.form

    def run(self, inputs: Arrays) -> list[Any]:
        (value,), read = self._apply(self.model.value, inputs)
        return self._outputs(value, inputs, read)

    def record(self, inputs: Arrays, active: Active) -> tuple[list[Any], FlatPullback]:
        """Return the outputs, and a function from seeds of the inexact ones to gradients."""
        wrt, places = self.selection(active)
        (value, pullback), read = self._apply(self.model.derivative(transforms.vjp, wrt), inputs)
        outputs, form = self._outputs(value, inputs, read), self.known_form

        def pull_back(seeds: Arrays) -> list[Any]:
            return _at_places(pullback(form.seed(seeds)), places)

        return outputs, pull_back

    def value_and_gradients(self, inputs: Arrays, active: Active) -> list[Any]:
        """Return the one float of the result, and then its gradients, from a single pass."""
        wrt, places = self.selection(active)
        both = self.model.derivative(transforms.value_and_grad, wrt)
        (value, gradients), read = self._apply(both, inputs)
        return [*self._outputs(value, inputs, read), *_at_places(gradients, places)]

    def push_forward(self, inputs: Arrays, active: Active, tangents: Arrays) -> list[Any]:
        """Return the derivative of each inexact output along the tangents of the active inputs."""
        jvp = self.model.derivative(transforms.jvp, self.selection(active)[0])
        (value, derivative), read = self._apply(jvp, inputs, tangent=self.tangent(active, tangents))
        self._outputs(value, inputs, read)
        form = self.known_form
        parts = zip(form.inexact, form.inexact_paths)
        return [np.array(part_at(derivative, path), form.types[k].dtype) for k, path in parts]

    def selection(self, active: Active) -> tuple[Keys, Places]:
        """Return the arguments that hold the active inputs, and where each input is in those."""
        return _selection(*[self.arguments.paths[k] for k in active])

    def tangent(self, active: Active, tangents: Arrays) -> tuple[Any, ...]:
        """Return what `jvp` takes for these tangents of the active inputs."""
        given = dict(zip(active, tangents))
        by_key = self.arguments.mirror(map(given.get, range(self.count)))
        return tuple(by_key[key] for key in self.selection(active)[0])

    def _apply(self, transform: Any, inputs: Arrays, **more: Any) -> tuple[Any, Leaves | None]:
        """Return what a transform gives and, if it ran on the host's own memory, all it read."""
        if sum([x.nbytes for x in inputs]) + self.arguments.constant_bytes > _WORTH_SHARING:
            args, keywords = _as_arguments(self.arguments.fill(x[()] for x in inputs))
            if (read := only_reads(transform, args, keywords)) is not None:
                return transform(*args, **keywords, **more), read
        args, keywords = self._copied_arguments(inputs)
        return transform(*args, **keywords, **more), None

    def _copied_arguments(self, inputs: Arrays) -> tuple[tuple[Any, ...], dict[str, Any]]:
        copies = [x.copy("K") if x.ndim else x[()] for x in inputs]
        return _as_arguments(self.arguments.fill(copies, copies_constants=True))

    def _outputs(self, value: Any, inputs: Arrays, read: Leaves | None) -> list[Any]:
        """Return the arrays of a result, copying any that something else might hold."""
        form, arrays = results.form_of(value, self._precision(inputs))
        if self.form is None:
            self.form = form
        else:
            self._require_form(form)
        outputs: list[Any] = []
        for array, (_, dtype) in zip(arrays, self.form.types):
            is_new = read is not None and _is_apart(array, [*read, *outputs])
            outputs.append(np.array(array, dtype, order="C", copy=None if is_new else True))
        return outputs

    def _precision(self, inputs: Arrays) -> Callable[[Any], Any]:
        if results.is_single_precision(inputs):
            return lambda dtype: self._narrowed(results.in_single_precision(dtype))
        return self._narrowed

    def _require_form(self, found: ResultForm) -> None:
        form = self.known_form
        if found.template.paths == form.template.paths:
            if found.types == form.types or all(map(self._fits, found.types, form.types)):
                return
        raise self._refusal(
            "the result of {} does not have the form that was expected",
            f"It has {_described(found)}, in place of {_described(form)}.",
            "The form must not depend on the numbers in the arguments. If it depends on a count, "
            "pass that as a Python int, or give an example of the result as like=.",
        )

    def _fits(self, found: ArrayType, expected: ArrayType) -> bool:
        if not np.can_cast(found.dtype, expected.dtype, "same_kind"):
            return False
        if self.has_fixed_shapes:
            return found.shape == expected.shape
        return len(found.shape) == len(expected.shape)

    def _refusal(self, summary: str, *advice: str) -> DifferentiationError:
        function = self.model.function
        return refusal(summary.format(name_of(function)), position_of(function), *advice)

    # What a host that traces needs

    def assume_form(self, example: Any, inputs: Arrays) -> None:
        """Take the form from an example of the result. Only the dtypes of the inputs count."""
        self.form, _ = results.form_of(example, self._precision(inputs), results.is_described)

    def find_form(self, candidates: Iterable[Arrays]) -> None:
        """Learn the form by a run on the first of these made-up inputs that the model accepts."""
        failures = []
        for inputs in candidates:
            try:
                with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                    FlatCall.run(self, inputs)
                return
            except Exception as error:  # the model may reject them in any way
                failures.append(error)
        raise self._refusal(
            "cannot find the shapes of the result of {}",
            f"It was run on made-up numbers, and raised {failures[0]!r}.",
            "Give an example of its result as like=, such as like=np.zeros(3).",
        ) from failures[0]

    def require_repeatable(self, inputs: Arrays) -> None:
        """Refuse a model that would not give the same result if a derivative ran it again."""
        if self.model.is_repeatable:
            return
        # Compiled code may take over between two runs and round otherwise, so Python decides.
        if not (
            _agree(self.run(inputs), self.run(inputs))
            or _agree(self._run_plainly(inputs), self._run_plainly(inputs))
        ):
            raise self._refusal(
                "cannot differentiate {} here",
                "This derivative runs it again, and it gives two results for the same arguments.",
                "Pass it its random numbers, or any other state, as an argument.",
            )
        self.model.is_repeatable = True

    def _run_plainly(self, inputs: Arrays) -> list[Any]:
        args, keywords = self._copied_arguments(inputs)
        return self._outputs(self.model.function(*args, **keywords), inputs, None)


def _is_apart(array: Any, others: Sequence[Any]) -> bool:
    if not (type(array) is np.ndarray and array.flags.writeable):
        return False
    return not any(isinstance(x, np.ndarray) and np.may_share_memory(array, x) for x in others)


def _agree(first: Arrays, second: Arrays) -> bool:
    return all(np.array_equal(a, b, equal_nan=True) for a, b in zip(first, second))


def _described(form: ResultForm) -> str:
    parts = (f"{show(path)} {kind}".strip() for path, kind in zip(form.template.paths, form.types))
    return ", ".join(parts) or "no numbers"


class DerivedCall(FlatCall):
    """A derivative of the `base` call. It takes the inputs of that, and then some of its own.

    It is run by a transform of the base's model. Its own model is for differentiating it again.
    """

    def __init__(self, base: FlatCall, active: Active) -> None:
        self.base, self.active, self._narrowed = base, active, base._narrowed
        self.has_fixed_shapes = base.has_fixed_shapes

    def _with_argument(self, holes: Any) -> Template:
        by_key = self.base.arguments.fill(ArrayHole() for _ in range(self.base.count))
        by_key[len(_as_arguments(by_key)[0])] = holes
        return with_holes(by_key)

    def _take_form(self, types: list[ArrayType]) -> None:
        self.form = ResultForm(row_of_holes(len(types), tuple), types)

    def require_repeatable(self, inputs: Arrays) -> None:
        self.base.require_repeatable(inputs[: self.base.count])


class AdjointCall(DerivedCall):
    """Takes a seed for each inexact output of the base, and gives the active inputs' gradients.

    With the `pullback` of these very inputs, it need not run the base again.
    """

    def __init__(
        self, base: FlatCall, active: Active, inputs: Any, pullback: FlatPullback | None = None
    ) -> None:
        """`inputs` are those of the base, or stand for them."""
        super().__init__(base, active)
        self._take_form([results.type_of(inputs[k]) for k in active])
        self.pullback = pullback

    @cached_property
    def model(self) -> HostedModel:
        wrt, places = self.base.selection(self.active)
        return self.base.model.adjoint(wrt, places, self.base.known_form.inexact_paths)

    @cached_property
    def arguments(self) -> Template:
        return self._with_argument(tuple(ArrayHole() for _ in self.base.known_form.inexact))

    def run(self, inputs: Arrays) -> list[Any]:
        count = self.base.count
        return (self.pullback or self.record_again(inputs[:count]))(inputs[count:])

    def record_again(self, inputs: Arrays) -> FlatPullback:
        self.base.require_repeatable(inputs)
        return self.base.record(inputs, self.active)[1]


class TangentCall(DerivedCall):
    """Takes a tangent for each active input of the base, and gives those of its inexact outputs."""

    def __init__(self, base: FlatCall, active: Active) -> None:
        super().__init__(base, active)
        self._take_form([base.known_form.types[k] for k in base.known_form.inexact])

    @property
    def count(self) -> int:
        return self.base.count + len(self.active)

    @cached_property
    def model(self) -> HostedModel:
        wrt, _ = self.base.selection(self.active)
        return self.base.model.pushforward(wrt, self.base.known_form.inexact_paths)

    @cached_property
    def arguments(self) -> Template:
        return self._with_argument(
            self.base.tangent(self.active, [ArrayHole() for _ in self.active])
        )

    def run(self, inputs: Arrays) -> list[Any]:
        count = self.base.count
        self.require_repeatable(inputs)
        return self.base.push_forward(inputs[:count], self.active, inputs[count:])
