"""Source-to-source differentiation of unchanged Python and NumPy code."""

from s2sad.api.checking import check_grad
from s2sad.api.custom import non_differentiable, rrule
from s2sad.api.transforms import differentiate, grad, value_and_grad, vjp
from s2sad.api.views import to_ir
from s2sad.dispatch.dense import natural
from s2sad.errors import DifferentiationError
from s2sad.rules.directives import stop_gradient
from s2sad.runtime.tangent import Tangent, flatten

__all__ = [
    "DifferentiationError",
    "Tangent",
    "check_grad",
    "differentiate",
    "flatten",
    "grad",
    "natural",
    "non_differentiable",
    "rrule",
    "stop_gradient",
    "to_ir",
    "value_and_grad",
    "vjp",
]
