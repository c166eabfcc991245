"""What to change so that code compiles, by the words of the reason why it does not."""

from __future__ import annotations

# The first that fits is given. `tests/inspect/test_explanation.py` follows each, and checks that.
ADVICE = {
    "Write through one name only, or use a copy.": ("may share", "shares memory", "share memory"),
    "Give it a rule with s2sad.rrule, or write it with NumPy's functions and loops.": (
        *("has no rule", "stays Python"),
    ),
    "Keep each variable's type and number of axes fixed; collect results in a list or an array.": (
        *("changes its type", "changes its class", "too many different", "do not settle"),
        *("grows without bound", "keep taking new forms", "an int or a float"),
    ),
    "Use an array of floats, or a list.": ("a library returns a ndarray", "dtype object"),
    "If this line runs in a hot loop, move it out. The loop can then be compiled by itself.": ("",),
}


def advice_for(reason: str) -> str:
    return next(text for text, words in ADVICE.items() if any(word in reason for word in words))
