"""The check with which a dump begins, if it was written for arguments whose lengths agree."""

from __future__ import annotations

import sys

from s2sad.support.errors import Position, refusal


def assume(condition: bool) -> None:
    """Raise unless the arguments of the calling function meet a condition on their lengths."""
    if not condition:
        frame = sys._getframe(1)
        raise refusal(
            "this derivative was written for arguments of other shapes",
            Position(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name),
            "That condition does not hold, so an array would broadcast in another way.",
            "Make the dump again with these arguments, or with S2SAD_DISABLE=assume for any sizes.",
        )
