"""Symbolic lengths: which axes of which arrays are equal, though no size is known.

lengths      a length is a polynomial in symbols
facts        what is known of the symbols at one point of a program, and what follows from it
table        the lengths of a function's values
rules        the shape of a call's result, for each function
indexing     that of an element or a slice
inference    the walk through a function, and the questions that other stages ask
betting      what to assume of the arguments, to spare the adjoint an `unbroadcast`
assumptions  those bets as a guard, and as `assume` operations
binding      a callee's lengths in terms of its caller's
callees      what a helper may assume, because each of its calls proves it
annotation   lengths written into types, for people to read
"""

from s2sad.analysis.shapes.inference import Shapes
from s2sad.analysis.shapes.rules import is_elementwise

__all__ = ["Shapes", "is_elementwise"]
