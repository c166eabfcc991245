"""What a transformed function becomes inside a function that is being specialised.

The inner call is traced on new variables and differentiated on its own, so the levels cannot be
confused. Its derivative is then pasted in, as ordinary operations on the outer values.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from s2sad.analysis.activity import varying_values
from s2sad.analysis.aliases import Aliases
from s2sad.analysis.effects import is_observable
from s2sad.api import transforms
from s2sad.api.directional import Hvp, Jvp
from s2sad.api.matrices import Hessian, Jacobian, ValueAndJacobian
from s2sad.api.transformed import Grad, Transformed, ValueAndGrad
from s2sad.autodiff import Request, forward
from s2sad.autodiff.inner import InnerGradient, gradient
from s2sad.autodiff.slopes import fitted
from s2sad.compile.invocation import Options
from s2sad.compile.solver_calls import differentiated
from s2sad.ir.cloning import sharing_params
from s2sad.ir.nodes import (
    Call,
    Const,
    Function,
    If,
    Region,
    Undefined,
    Value,
    free_variables,
    variables,
    walk,
)
from s2sad.ir.primitives import is_push
from s2sad.ir.types import Array, Scalar, is_complex, is_inexact
from s2sad.passes import optimise
from s2sad.passes.deferred import pasted
from s2sad.rules.common import derivative_order
from s2sad.specialise import Tracer
from s2sad.specialise.builder import Unreachable
from s2sad.specialise.handlers import HANDLERS, handles
from s2sad.specialise.records import field_of, fields_of, require_constant, sequence_items
from s2sad.specialise.values import (
    NONE,
    Abstract,
    Closure,
    Partial,
    Record,
    Tuple,
    describe,
    is_same,
)
from s2sad.support.identity import Transform

Keywords = dict[str, Abstract]
_orders: WeakKeyDictionary[Tracer, int] = WeakKeyDictionary()
_CLASSES: dict[Any, type[Transformed]] = {
    transforms.grad: Grad,
    transforms.value_and_grad: ValueAndGrad,
    transforms.jvp: Jvp,
    transforms.hvp: Hvp,
    transforms.jacobian: Jacobian,
    transforms.value_and_jacobian: ValueAndJacobian,
    transforms.hessian: Hessian,
}


@handles(*_CLASSES, named=True)
def _transform(
    t: Tracer, transform: Any, f: Abstract, *rest: Abstract, **named: Abstract
) -> Abstract:
    try:
        options = transform(
            _anything,
            *(require_constant(t, value, "an option of a transform") for value in rest),
            **{name: require_constant(t, value, name) for name, value in named.items()},
        )._options
    except (TypeError, ValueError) as error:
        t.give_up(f"{transform.__name__} is given wrong options ({error})")
    return t.new_record(_CLASSES[transform], {"_function": f, "_options": Const(options)})


@handles(derivative_order)
def _derivative_order(t: Tracer) -> Abstract:
    """Return the order: a piece may be differentiated twice, and each inner derivative adds."""
    return Const(_orders.get(t, 2))


def _anything(*args: Any, **keywords: Any) -> None:
    """Stands for the function when only the options of a transform are to be checked."""


def _options_of(t: Tracer, callee: Record) -> Options:
    if (source := callee.source) is None:
        return t.heap[callee]["_options"].value  # type: ignore[union-attr,no-any-return]
    options: Options = source.example._options
    t.inputs.require(f"{source.variable}._options == {t.inputs.name(options)}")
    return options


def _call(t: Tracer, args: list[Abstract], keywords: Keywords) -> Abstract:
    callee, *args = args
    assert isinstance(callee, Record)
    if callee.cls not in _CLASSES.values():
        t.give_up("it calls s2sad.vjp")
    function, options = field_of(t, callee, "_function"), _options_of(t, callee)
    if options.outputs != () or options.sparse or options.passes:
        t.give_up("it takes a derivative with outputs=, sparse= or passes=")
    keywords = dict(keywords)
    tangent = keywords.pop("tangent", None) if callee.cls in (Jvp, Hvp) else NONE
    if tangent is None:
        t.give_up("a derivative is not given its tangent")
    is_second, outer = callee.cls in (Hvp, Hessian), _orders.get(t, 2)
    _orders[t] = outer + (2 if is_second else 1)
    is_differentiated, t.is_differentiated = t.is_differentiated, True
    try:
        inner = _Inner(t, function, args, keywords, options)
    finally:
        _orders[t], t.is_differentiated = outer, is_differentiated
    if not is_differentiated:
        inner.ignore_steady_tests()
    if issubclass(callee.cls, ValueAndGrad):
        value, aux, slopes = inner.paste(inner.adjoint(), inner.variables)
        if callee.cls is ValueAndGrad:
            return Tuple((Tuple((value, *aux)) if aux else value, slopes))
        return Tuple((slopes, *aux)) if aux else slopes
    pushed = inner.second() if is_second else inner.first()
    model = inner.variables if is_second else inner.main
    if callee.cls in (Jvp, Hvp):
        value, aux, derivative = inner.paste(pushed, model, tangent)
        parts = (derivative, *aux) if is_second else (value, derivative, *aux)
        return Tuple(parts) if len(parts) > 1 else derivative
    matrix = inner.matrix(pushed, model, options.diagonal)
    if callee.cls is ValueAndJacobian:
        return Tuple((inner.paste(pushed, model, NONE)[0], matrix))
    return matrix


HANDLERS[Transformed.__call__] = _call


def _mapped(t: Tracer, tree: Abstract, image: Callable[[Value], Abstract]) -> Abstract:
    """Copy tuples, lists and dicts, with the image of each value in them."""
    if isinstance(tree, Value):
        return image(tree)
    if isinstance(tree, Tuple) and issubclass(tree.cls, tuple):
        return Tuple(tuple([_mapped(t, item, image) for item in tree.items]), tree.cls)
    if isinstance(tree, Record) and tree.cls in (list, dict):
        parts = {key: _mapped(t, item, image) for key, item in fields_of(t, tree).items()}
        return t.new_record(tree.cls, parts)
    t.give_up(f"an inner derivative takes or gives {describe(tree)}")


def _values(t: Tracer, tree: Abstract) -> list[Value]:
    found: list[Value] = []
    _mapped(t, tree, lambda value: found.append(value) or value)  # type: ignore[func-returns-value]
    return found


def _paired(t: Tracer, tree: Abstract, mirror: Abstract) -> Iterator[Abstract]:
    """Yield what another tree holds at the place of each value."""
    if isinstance(tree, Value) or is_same(mirror, NONE):
        yield from [mirror] * len(_values(t, tree))
        return
    ours, theirs = (
        fields_of(t, node)
        if isinstance(node, Record) and node.cls is dict
        else dict(enumerate(sequence_items(t, node) or ()))
        for node in (tree, mirror)
    )
    if ours.keys() != theirs.keys():
        t.give_up("a tangent does not have the form of its value")
    for key, part in ours.items():
        yield from _paired(t, part, theirs[key])


def parameter_names(t: Tracer, function: Abstract) -> Sequence[str]:
    if isinstance(function, Closure):
        return function.code.co_varnames[: function.code.co_argcount]
    if isinstance(function, Partial):
        return parameter_names(t, function.function)[len(function.args) :]
    if isinstance(function, Record) and issubclass(function.cls, Transform):
        return parameter_names(t, field_of(t, function, "_function"))
    return ()


class _Inner:
    """The inner call as a function of its variables, and then of the outer values that it reads."""

    def __init__(
        self,
        t: Tracer,
        function: Abstract,
        args: list[Abstract],
        keywords: Keywords,
        options: Options,
    ) -> None:
        self.t, self._is_bare = t, options.is_bare
        self._outer: dict[Value, Value] = {}
        given: dict[int | str, Abstract] = dict([*enumerate(args), *keywords.items()])
        names = list(parameter_names(t, function))
        wrt: Any = [options.wrt] if self._is_bare else options.wrt
        keys = [names.index(key) if key in names[: len(args)] else key for key in wrt]
        if len(given.keys() & keys) < len(keys):
            t.give_up("an inner derivative is not plainly given the arguments that it varies")
        given |= {key: self._varied(given[key]) for key in keys}
        self.variables = given[keys[0]] if self._is_bare else Tuple(tuple(given[k] for k in keys))

        before, body = dict(t.heap), Region(list(self._outer))
        with t.inside(body), t.loops.unrolling_freely(), t.inlining():
            try:
                self.returned = t.call(
                    function, [given[k] for k in range(len(args))], {k: given[k] for k in keywords}
                )
            except Unreachable:
                t.give_up("the function of an inner derivative always raises")
        if t.has_changed_since(before):
            t.give_up("the function of an inner derivative changes an object")
        self.main, pair = self.returned, sequence_items(t, self.returned)
        if options.has_aux:
            if pair is None or len(pair) != 2:
                t.give_up("a function with has_aux does not return a pair")
            self.main = pair[0]
        self._has_aux, self._count = options.has_aux, len(body.params)
        body.results = _values(t, self.returned)
        read = [*free_variables(body), *(t.inputs.leaves if t.needed_by_rules else ())]
        body.params += dict.fromkeys(read)
        self.function = Function("inner", body, position=t.position)
        self._environment = t.environment()
        self._has_effects = any(map(is_observable, walk(body)))
        aliases = Aliases(self.function)
        if any(isinstance(p.type, Array) and aliases.is_written(p) for p in body.params):
            t.give_up("the function of an inner derivative writes an array that it did not make")

    def _varied(self, argument: Abstract) -> Abstract:
        def variable(value: Value) -> Value:
            if (
                isinstance(value.type, Scalar)
                and value is argument
                and value.type.dtype.kind == "i"
            ):
                value = self.t.compute(float, value)
            if not is_inexact(value.type):
                if not isinstance(value, Const) and not isinstance(value.type, Scalar | Array):
                    self.t.give_up(f"an inner derivative is taken by {describe(value)}")
                return value
            made = self.t.new_value(value.type)
            self._outer[made] = value
            return made

        count, tree = len(self._outer), _mapped(self.t, argument, variable)
        if len(self._outer) == count:
            self.t.give_up("an inner derivative is taken by what holds no float")
        return tree

    def ignore_steady_tests(self) -> None:
        """Stop watching the tests that do not move with these variables, as no outer ones exist."""
        varying = varying_values(self.function, range(self._count))
        for op in walk(self.function.body):
            if isinstance(op, Call) and varying.isdisjoint(variables(op.operands)):
                op.is_watched = False

    def adjoint(self) -> Function:
        """Return a function that gives the results, and then the gradient."""
        kind = self.main.type if isinstance(self.main, Value) else None
        if not (isinstance(kind, Scalar) and kind.dtype.kind == "f"):
            self.t.give_up("an inner gradient is taken of what is not a float")
        plain = gradient(self.function, range(self._count), self._environment)
        has_tape = any(map(is_push, walk(plain.body)))
        if has_tape and not (self._has_aux or self._has_effects):
            return InnerGradient(self.function, range(self._count), self._environment).as_function()
        if self.t.is_differentiated:
            self._define_arrays(plain.body)
        return plain

    def _define_arrays(self, body: Region) -> None:
        """Pass an empty array out of each branch that does not make one which the other saves.

        Reverse mode asks for the shape of such an array on both paths, to start its adjoint.
        """
        sides = [side for op in walk(body) if isinstance(op, If) for side in op.regions]
        for side in sides:
            for k, value in enumerate(side.results):
                if isinstance(value, Undefined) and isinstance(kind := value.type, Array):
                    shape = Const((0,) * (1 if kind.ndim is None else kind.ndim))
                    with self.t.inside(side):
                        side.results[k] = self.t.emit(np.zeros, kind, shape, Const(kind.dtype))

    def first(self) -> Function:
        """Return a function that also takes tangents, and gives the results and the derivative."""
        results = self.function.body.results[: len(_values(self.t, self.main))]
        return self._pushed(self.function, [k for k, v in enumerate(results) if is_inexact(v.type)])

    def second(self) -> Function:
        adjoint, count = self.adjoint(), len(self.function.body.results)
        pushed = self._pushed(adjoint, range(count, count + self._count))
        del pushed.body.results[count : count + self._count]
        return pushed

    def _pushed(self, function: Function, outputs: Sequence[int]) -> Function:
        function, request = (
            sharing_params(function, self.function),
            Request(range(self._count), outputs),
        )
        return optimise(differentiated(forward, function, request, self._environment).function)

    def paste(
        self, derived: Function, model: Abstract, tangent: Abstract | None = None
    ) -> tuple[Abstract, tuple[Abstract, ...], Abstract]:
        """Return the value, the auxiliary value if any, and the derivative, shaped as `model`."""
        t, params = self.t, self.function.body.params
        given = [self._outer.get(param, param) for param in params]
        if tangent is not None:
            pairs = zip(_values(t, self.variables), _paired(t, self.variables, tangent))
            given += [self._tangent(self._outer[v], part) for v, part in pairs if v in self._outer]
        body = pasted(derived, given)
        t.region.operations += body.operations
        t.last_write = t.now()
        results = iter(body.results)
        returned = _mapped(t, self.returned, lambda _: next(results))
        derivative = _mapped(
            t, model, lambda v: self._as_type_of(next(results), v) if is_inexact(v.type) else NONE
        )
        value, *aux = (sequence_items(t, returned) or []) if self._has_aux else [returned]
        return value, tuple(aux), derivative

    def _as_type_of(self, derivative: Value, primal: Value) -> Value:
        """Give a number's derivative its class, as a plain call of the transform would."""
        kind = primal.type
        if isinstance(kind, Scalar) and len(kind.classes) == 1 and derivative.type != kind:
            return self.t.compute(next(iter(kind.classes)), derivative)
        return derivative

    def _tangent(self, primal: Value, given: Abstract) -> Value:
        t = self.t
        if is_same(given, NONE):
            return (
                t.compute(np.zeros_like, primal) if isinstance(primal.type, Array) else Const(0.0)
            )
        kind = given.type if isinstance(given, Value) else None
        if not isinstance(kind, Scalar | Array) or kind.ndim != getattr(primal.type, "ndim", 0):
            t.give_up("a tangent does not have the rank of its value")
        assert isinstance(given, Value)
        if is_complex(kind) and not is_complex(primal.type):
            t.give_up("a real value has a complex tangent")
        if kind.ndim:
            t.apply(_require_shape, given, primal)
        return fitted(
            t, given if is_inexact(kind) else t.compute(np.multiply, given, Const(1.0)), primal
        )

    def matrix(self, pushed: Function, model: Abstract, is_diagonal: bool) -> Abstract:
        """Fill in a Jacobian or its diagonal, with a loop over columns around the derivative."""
        t, (variable, *others) = self.t, self._outer
        is_plain = (
            variable is self.variables and isinstance(model, Value) and is_inexact(model.type)
        )
        if (
            others
            or self._has_effects
            or self._has_aux
            or not is_plain
            or is_complex(variable.type)
        ):
            t.give_up("it takes a Jacobian that is not simply of one array by another")

        def column(_: Tracer, args: list[Abstract], keywords: Keywords) -> Abstract:
            return self.paste(pushed, model, *args)[2]

        x = self._outer[variable]
        if is_diagonal and _rank(model) != _rank(x):
            t.give_up("it takes the diagonal of a Jacobian that is not square")
        if isinstance(x.type, Scalar):
            return column(t, [Const(1.0)], {})
        HANDLERS[column] = column
        try:
            return t.apply(_diagonal if is_diagonal else _by_columns, Const(column), x)
        finally:
            del HANDLERS[column]


def _rank(value: Abstract) -> int:
    return getattr(getattr(value, "type", None), "ndim", 0)


def _require_shape(tangent: Any, value: Any) -> None:
    for axis in range(value.ndim):
        if tangent.shape[axis] != value.shape[axis]:
            raise ValueError("the tangent does not have the shape of its value")


def _diagonal(column: Callable[[Any], Any], x: Any) -> Any:
    found = np.zeros(x.size, x.dtype)
    for k in range(x.size):
        unit = np.zeros(x.size, x.dtype)
        unit[k] = 1
        image = column(unit.reshape(x.shape))
        for axis in range(x.ndim):
            if image.shape[axis] != x.shape[axis]:
                raise ValueError("diagonal=True needs a value with the shape of the argument")
        found[k] = np.ravel(image)[k]
    return found.reshape(x.shape)


def _by_columns(column: Callable[[Any], Any], x: Any) -> Any:
    first = column(np.zeros_like(x))
    matrix = np.zeros((*np.shape(first), x.size), np.result_type(first, x))
    for k in range(x.size):
        unit = np.zeros(x.size, x.dtype)
        unit[k] = 1
        matrix[..., k] = column(unit.reshape(x.shape))
    return matrix.reshape((*np.shape(first), *x.shape))
