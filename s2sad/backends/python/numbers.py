"""Writes a float of sixteen digits as the short formula that gives exactly that float.

The compiler folds `1 - 0.8` to 0.19999999999999996, and the factors of a slope likewise.
"""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np

from s2sad.backends.python.constants import Constants
from s2sad.backends.python.program import LOAD, call

_MOST_DIGITS = 9  # of a number that is left as it is
_NUMBER = re.compile(r"(?<![\w.])(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?", re.ASCII)
_NAMES = "pi", "e", "sqrt", "log"


def as_formula(number: Any, statement: str, constants: Constants) -> ast.expr | None:
    """Return a formula with the value and the type of a number. `statement` is the user's."""

    def part(size: float) -> ast.expr:
        return as_formula(size, statement, constants) or constants.node(size)

    kind = type(number)
    if kind is np.complex128 and repr(float(number.real)) == "0.0" and -math.inf < number.imag < 0:
        conjugate = complex(0, -number.imag)
        imaginary = as_formula(conjugate, statement, constants) or constants.node(conjugate)
        return call(constants.node(np.conjugate), imaginary)
    if kind is complex and repr(number.real) == "0.0" and _is_long(number.imag) and number.imag > 0:
        return ast.BinOp(part(number.imag), ast.Mult(), ast.Constant(1j))
    if kind not in (float, np.float64) or not _is_long(float(number)):
        return None
    if number < 0:
        size = as_formula(-number, statement, constants)
        return size and _negative(size)
    if text := _formula(float(number), statement, kind is float):
        return _parsed(text, math if kind is float else np, constants)
    return None if kind is float else call(constants.node(kind), part(float(number)))


def _is_long(number: float) -> bool:
    return len(repr(abs(number)).partition("e")[0].replace(".", "").strip("0")) > _MOST_DIGITS


def _negative(node: ast.expr) -> ast.expr:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.Div):
        return ast.BinOp(_negative(node.left), node.op, node.right)
    return ast.UnaryOp(ast.USub(), node)


def _parsed(text: str, library: Any, constants: Constants) -> ast.expr:
    class Qualify(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            module = np if node.id in ("pi", "e") else library
            return ast.Attribute(constants.node(module), node.id, LOAD)

    tree: ast.expr = Qualify().visit(ast.parse(text, mode="eval").body)
    return tree


@lru_cache(maxsize=1024)
def _formula(number: float, statement: str, is_python: bool) -> str:
    written = dict.fromkeys(map(float, _NUMBER.findall(statement)))
    if number in written:
        return ""
    library, kind = (math, float) if is_python else (np, np.float64)
    names = {name: getattr(library, name) for name in _NAMES}
    for text in _candidates(number, [_short(x) for x in written if 1e-30 < x < 1e30][:8]):
        try:
            with np.errstate(all="ignore"):
                value = eval(text, names)
        except (ArithmeticError, ValueError):
            continue
        if type(value) is kind and value == number:
            return text
    return ""


def _short(number: float) -> str:
    """Round a number to one that a person might have written."""
    rounded = float(f"{number:.6g}")
    return repr(int(rounded) if rounded.is_integer() and abs(rounded) < 1e6 else rounded)


def _candidates(x: float, written: list[str]) -> Iterator[str]:
    """Yield formulas that may give `x`. Those made of the user's own numbers come first."""
    yield f"2.0 ** {math.frexp(x)[1] - 1}"
    if not 1e-30 < x < 1e30:
        return
    yield from ("pi", "e", f"1 / {round(1 / x) or 1}")
    yield from (f"{a} * pi" for a in written)
    for a in written:
        for b in written:
            yield from (f"{a} {sign} {b}" for sign in "-+*/")
            yield f"{a} * (1 / {b})"
    yield from (f"{_short(x / math.pi)} * pi", f"pi / {_short(math.pi / x)}")
    yield from (f"{_short(x * math.pi)} / pi", f"{_short(x / math.pi**2)} * pi ** 2")
    yield from (f"1 / {a}" for a in written)
    fraction = Fraction(x).limit_denominator(1000)
    yield f"{fraction.numerator} / {fraction.denominator}"
    yield f"1 / {_short(1 / x)}"
    yield from (f"1 - {_short(1 - x)}", f"1 + {_short(x - 1)}", f"{_short(x + 1)} - 1")
    for a in written:
        yield from (f"{_short(x / float(a))} * {a}", f"{_short(x * float(a))} / {a}")
        yield from (f"{a} / {_short(float(a) / x)}", f"{_short(x / math.pi * float(a))} * pi / {a}")
    for function, inner in ("sqrt", x * x), ("log", math.exp(min(x, 50))):
        multiple, part = _short(inner / math.pi), _short(inner * math.pi)
        yield from (f"{function}({text})" for text in (_short(inner), "pi", f"{multiple} * pi"))
        yield f"{function}({part} / pi)"
    yield from (f"1 / sqrt({_short(x**-2)})", f"1 / sqrt({_short(x**-2 / math.pi)} * pi)")
    yield from (f"{_short(x * math.sqrt(math.pi))} / sqrt(pi)", "0.5 * log(2 * pi)")
    yield from (f"1 / log({base})" for base in (2, 10))
    for k in range(2, 13):
        yield from (f"{k} * {_short(x / k)}", f"{_short(x * k)} / {k}")
