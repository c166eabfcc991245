"""What the rule of a solver may ask of the user's function, once that is compiled.

SciPy's solver finds the value. An algorithm of the rule's own finds its first derivatives, and is
compiled into one kernel with the function (`compile/embedding.py`). The specialiser and the
interpreter give the functions here their meaning.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from s2sad.rules.common import Array, not_static
from s2sad.rules.registry import Function, constant
from s2sad.support.errors import Trap


class Calls(NamedTuple):
    """How a compiled algorithm calls the user's function. A *point* is a tuple of its arguments.

    The *variables* are the differentiated numbers that the function reads, and then those in the
    solver's *starts*, such as an initial state or the limits of an integral. A `vector` or a `move`
    has a number for each. A move is added to them first, unless it is None.
    """

    value: Function  # (point, move)
    for_pushing: Function  # (point) -> what every push from there shares
    push: Function  # (that, tangent of the last part, vector) -> the value, and its tangent
    for_pulling: Function  # (point) -> what every pull shares
    pull: Function  # (that, seed) -> the value; gradients by the last part and by what it reads
    ties: Function  # (point, move) -> the number of comparisons that tie
    may_jump: Function  # (point) -> False if it is continuous in the variables and in a state


class Model(ABC):
    """A user's function, compiled along with its derivatives in some *directions*.

    Those are the axes of the variables or, in the interpreter's forward mode, the one direction
    that it follows.
    """

    has_axes: bool
    starts: Array  # the tangents of all the numbers in the starts, with a row for each direction
    sizes: Array  # of the variable that each direction moves, or 1
    mixture: Array  # an arbitrary weight for each direction, about as large as its size
    move: Array  # the vector to which that adds up
    memory: int | None = None  # the budget in bytes
    has_moving_jump = False  # set by whoever finds that the derivative lacks the term of one

    @property
    @abstractmethod
    def vectors(self) -> Array:
        """The directions, and then zero."""

    @abstractmethod
    def run(self, algorithm: Function, *args: Any) -> Sequence[Any]:
        """Call `algorithm(calls, *args)` as one kernel. It returns numbers and arrays."""


def compiled_variation(
    derive: Callable[[Model], Array], function: Function, point: tuple[Any, ...], *starts: Array
) -> Array:
    """In the interpreter, return zeros with the first derivatives of a solver's result, or None.

    `derive` returns the result's tangent in each direction, or raises `CannotCompile`. `function`
    gives real numbers at points like `point`. It is not called, so it has no effects.
    """
    return None


def compiled_constant(compute: Callable[[Model], Array], function: Function, *point: Any) -> Array:
    """Return what `compute` does, with no variables, as a constant; or None.

    It is None wherever second derivatives may be taken, since a constant would spoil them.
    """
    return None


def with_stand_in(solve: Function, function: Function, *point: Any) -> Any:
    """In the interpreter, return `solve(compiled function)` as a constant; or None.

    It is None unless compiled code can have all the effects of the function.
    """
    return None


constant(
    compiled_variation,
    compiled_constant,
    with_stand_in,
    probe=not_static("a rule measures its own derivatives"),
)


# The rest is for definitions (`rules/definitions.py`), which only the specialiser reads.


class Method(NamedTuple):
    """A way to solve a problem, in plain Python that a piece calls back.

    `solve(function, *starts, *constants, **options)` returns a tuple of results, of the types of
    those in `like`, and notes. `derive(notes, model)` returns the tangent of the first result in
    each direction; if it is None, all the results are constants. Either may raise, and the
    interpreter then makes the call.
    """

    solve: Function
    derive: Function | None
    like: tuple[Any, ...]
    is_sensitive: Function | None = None  # tells from the notes if rounding has had a large effect


def solved_by(
    method: Callable[[], Method],
    function: Function,
    point: tuple[Any, ...],
    starts: tuple[Any, ...],
    /,
    *constants: Any,
    **options: Any,
) -> Any:
    """Return the results of a method, which is given `function` as compiled code.

    So is any option that is a function. They take points like `point`, and must have no effects.
    """
    raise NotImplementedError


def require_pure(function: Function, *point: Any) -> None:
    """Decline to compile unless a function has no effects, so that it may be called at will."""


def leave(reason: str) -> NoReturn:
    """Have the interpreter make the call, from the start of the piece."""
    raise Trap(reason)
