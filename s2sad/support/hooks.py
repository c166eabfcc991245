"""The functions that early packages need from later ones, which they may not import.

Importing `s2sad` fills these in.
"""

from collections.abc import Callable
from typing import Any

# The rule of a solver differentiates the function that the user gave it.
grad: Callable[..., Any]
vjp: Callable[..., Any]
jvp: Callable[..., Any]
jacobian: Callable[..., Any]

# A seed that is given as a dense matrix is pulled back through its wrapper's `__array__`.
by_field: Callable[[Any, Any], Any]
