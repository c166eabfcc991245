"""Lets interpreted calls go as deep as plain ones, and stops them short of the end of the C stack.

One call of the user's takes several frames. On the way to a function or a method none of those is
entered from C, so the recursion limit can grow with them. Other ways, as to an operator or into a
generator, do pass through C, and have to make do with the spare frames.
"""

from __future__ import annotations

import sys
from traceback import walk_stack

from s2sad.support.recursion import SPARE_FRAMES, Room, limit

FRAMES_PER_CALL = 3  # `Recording.call`, the handler of functions, and the transformed function
FRAMES_PER_RELAY = 2  # another handler, and `Recording.relay`
_CALLS_PER_CHECK = 128
_MARGIN = 32 * _CALLS_PER_CHECK  # frames, so that a check comes before the limit does

room = Room()


class Depth:
    """The count of nested calls in one recording, by which the recursion limit is raised."""

    def __init__(self) -> None:
        self.calls = self.relays = 0  # that are under way
        self._countdown = _CALLS_PER_CHECK
        self._floor = 0  # the frames that lay below the first check

    def is_exhausted(self) -> bool:
        """Count a call that is about to start, and tell whether the spare frames are used up."""
        self._countdown -= 1
        if self._countdown:
            return False
        self._countdown = _CALLS_PER_CHECK
        if self.calls > limit.users():
            raise RecursionError("maximum recursion depth exceeded")
        credit = FRAMES_PER_CALL * self.calls + FRAMES_PER_RELAY * self.relays
        room.widen(credit + _MARGIN)
        self._floor = self._floor or sum(1 for _ in walk_stack(sys._getframe()))
        try:
            sys._getframe(self._floor + credit + SPARE_FRAMES)
        except ValueError:  # there are not so many frames
            return False
        return True
