"""Source-to-source differentiation of unchanged Python and NumPy code."""

from s2sad.api.transforms import differentiate, grad, value_and_grad, vjp
from s2sad.errors import DifferentiationError
from s2sad.rules.directives import stop_gradient
from s2sad.runtime.tangent import Tangent

__all__ = [
    "DifferentiationError",
    "Tangent",
    "differentiate",
    "grad",
    "stop_gradient",
    "value_and_grad",
    "vjp",
]
