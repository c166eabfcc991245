"""The general route: a function runs as Python, and each call in it is interpreted as it comes.

`instrumenting` rewrites the function, and `Recording.call` finds a handler for each callee. What
the compiler can type throughout runs as one piece; a function with a rule leaves a step on the
tape; and the rest of Python only moves references, whose adjoints the shadow table finds.
"""

from s2sad.interpreter import gauges  # noqa: F401  (registers every handler)
from s2sad.interpreter.entry import record
from s2sad.interpreter.python import calls  # noqa: F401  (registers every handler)

__all__ = ["record"]
