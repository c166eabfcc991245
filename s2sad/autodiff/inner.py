"""The gradient of a loop, taken inside a function that is differentiated in turn.

Reverse mode cannot go through a tape, and need not: every derivative of a gradient is the
gradient of a function in forward mode, which has no tape. So such a gradient stays one operation
until all the derivatives have been taken.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence

from s2sad.autodiff.forward import forward
from s2sad.autodiff.request import Request
from s2sad.autodiff.reverse import reverse
from s2sad.ir.cloning import sharing_params
from s2sad.ir.nodes import Call, Const, Function, Region, Value
from s2sad.ir.primitives import Deferred
from s2sad.passes import optimise
from s2sad.passes.closures import fuse
from s2sad.passes.deferred import expand
from s2sad.runtime import chain
from s2sad.specialise import Environment, Tracer


def gradient(function: Function, inputs: Sequence[int], environment: Environment) -> Function:
    """Return a function of the results, and then of the gradient of the first."""
    request = Request(inputs, [0], exposed=False)
    return fuse(optimise(reverse(function, request, environment).function))


class InnerGradient(Deferred):
    """The value and the gradient of a function that returns one number and has no effects."""

    def __init__(self, function: Function, inputs: Sequence[int], environment: Environment) -> None:
        self._function, self._inputs, self._environment = function, inputs, environment
        self.__name__ = "value_and_grad"
        self.expansion = expand(gradient(function, inputs, environment))

    def as_function(self) -> Function:
        params = self._function.body.params
        results = [Value(value.type) for value in self.expansion.body.results]
        call = Call(Const(self), list(params), {}, True, results=results, derived=True)
        call.position = self._function.position
        return Function(self._function.name, Region(params, [call], results), None, call.position)

    def _slope(self, varied: Sequence[int]) -> Function:
        return forward(self._function, Request(varied, [0]), self._environment).function

    def pushed(self, varied: Sequence[int]) -> Deferred:
        slope = self._slope(varied)
        del slope.body.results[0]
        return self._sibling(slope, self._inputs)

    def pulled(self, varied: Sequence[int]) -> Deferred:
        """Return the pullback, as another inner gradient.

        The seed of the gradient is a direction: it weights the gradient as forward mode does.
        """
        weighted = self._slope(self._inputs)
        body, (value, slope) = weighted.body, weighted.body.results
        body.params.insert(len(self._function.body.params), seed := Value(slope.type, "seed"))
        t = Tracer.for_derivative(weighted, {}, self._environment)
        with t.inside(body):
            body.results = [t.compute(operator.add, t.compute(chain, seed, value), slope)]
        return self._sibling(weighted, varied)

    def _sibling(self, function: Function, inputs: Sequence[int]) -> Deferred:
        function = optimise(sharing_params(function, self._function))
        return InnerGradient(function, inputs, self._environment)
