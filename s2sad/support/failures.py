"""Tells apart the exceptions that s2sad may recover from and those that it must pass on."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import walk_tb
from types import FrameType

from s2sad.support.errors import CannotCompile, DifferentiationError, Position, refusal


def is_interruption(error: BaseException) -> bool:
    """Tell whether an exception came from a signal handler, such as that of a time limit.

    It says nothing about the code that it interrupted, and would not recur in a second attempt.
    """
    frames = (frame for frame, _ in walk_tb(error.__traceback__))
    return not isinstance(error, Exception) or any(map(_handles_a_signal, frames))


def _handles_a_signal(frame: FrameType) -> bool:
    """Tell whether a frame is that of a signal handler.

    A handler is given the number of its signal, and then the frame that it interrupts.
    """
    given = [x for v in frame.f_locals.values() for x in (v if type(v) is tuple else [v])]
    return frame.f_back is not None and any(
        type(number) is int and other is frame.f_back for number, other in zip(given, given[1:])
    )


def pass_on_interruption(error: BaseException) -> None:
    """Call this first in a handler that recovers from an exception."""
    if is_interruption(error):
        raise error


def is_raised_as_it_is(error: Exception) -> bool:
    """Tell this of an exception from s2sad's own code."""
    return is_interruption(error) or bool(os.environ.get("S2SAD_RAISE_INTERNAL"))


@contextmanager
def declining_on_failure(position: Position | None) -> Iterator[None]:
    """Enclose a stage of the compiler, so that a fault in it leads to a more general route.

    A stage runs none of the user's program, so nothing is half done. `.explain` gives the
    exception as the reason, and `S2SAD_RAISE_INTERNAL=1` lets it through.
    """
    try:
        yield
    except (CannotCompile, DifferentiationError):
        raise
    except Exception as error:
        if is_raised_as_it_is(error):
            raise
        reason = f"s2sad's compiler fails on it ({type(error).__name__}: {error})"
        raise CannotCompile(reason, position) from error


@contextmanager
def refusing_on_failure(position: Position | None) -> Iterator[None]:
    """Enclose a stage after which no other route is open, so that a fault is a refusal."""
    try:
        with declining_on_failure(position):
            yield
    except CannotCompile as why:
        raise refusal(
            "cannot differentiate this function",
            why.position or position,
            f"That is because {why.reason}.",
            "Split it into smaller functions, or set S2SAD_DISABLE=promote to compile nothing.",
        ) from why.__cause__
