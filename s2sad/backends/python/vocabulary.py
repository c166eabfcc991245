"""The words of which a dump's names are made. Each function gives "" if it lacks a word."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from s2sad.ir import language, primitives
from s2sad.runtime import chain, chain_matmul, real_power, unbroadcast

ADJOINTS = "d", "minus_d", "scaled_d"
FLAGS = "going", "looping", "running"  # which stand for jumps
_PRODUCTS = operator.mul, np.multiply, chain
_QUOTIENTS = operator.truediv, np.divide
_POWERS = operator.pow, np.power, real_power, pow
_SUMS = operator.add, np.add
_DIFFERENCES = operator.sub, np.subtract
_MATRIX_PRODUCTS = operator.matmul, np.matmul, chain_matmul

INFIXES: dict[Any, str] = {
    **dict.fromkeys(_SUMS, "plus"),
    **dict.fromkeys(_DIFFERENCES, "minus"),
    **dict.fromkeys(_PRODUCTS, "times"),
    **dict.fromkeys(_QUOTIENTS, "over"),
    **dict.fromkeys(_POWERS, "pow"),
    **dict.fromkeys(_MATRIX_PRODUCTS, "dot"),
    **{operator.floordiv: "div", operator.mod: "mod", operator.and_: "and", operator.or_: "or"},
    **{operator.lt: "below", operator.gt: "above", operator.le: "at_most", operator.ge: "at_least"},
    **{operator.eq: "is", operator.ne: "is_not", operator.is_: "is", operator.is_not: "is_not"},
}
COPIES = np.ndarray.copy, np.copy
# The result of one of these is its argument, as far as a reader cares.
TRANSPARENT = {*COPIES, float, int, operator.index, np.asarray, np.astype, np.float64, unbroadcast}
PREFIXES: dict[Any, str] = {
    **dict.fromkeys((operator.neg, np.negative), "minus"),
    **dict.fromkeys((operator.not_, operator.invert, np.logical_not), "not"),
    **{operator.truth: "has", np.conjugate: "conj"},
}
SUFFIXES: dict[Any, str] = {
    **{np.shape: "shape", np.size: "size", np.real: "real", np.imag: "imag", np.ravel: "flat"},
    **{np.transpose: "T", np.reshape: "reshaped", np.broadcast_to: "broadcast", format: "text"},
    **{np.expand_dims: "expanded", np.square: "squared", np.ndarray.tolist: "list"},
}
# What a call gives, where that says more than the name of the function.
NOUNS = {
    **dict.fromkeys(("zeros", "empty", "zeros_like", "empty_like"), "buffer"),
    **dict.fromkeys(("concatenate", "stack"), "joined"),
    **dict.fromkeys(("arange", "ix_", "unravel_index", "tril_indices", "triu_indices"), "indices"),
    **dict.fromkeys(("array", "build_list", "build_tuple"), "items"),
    **{"mask": "mask", "test": "test", "ones": "ones"},
    **{"eye": "identity", "where": "selected", "solve": "solution"},
    **{"range": "steps", "build_string": "message", "new_cell": "cell", "closure_cell": "cell"},
}
# What each operand of a call is to its result. The last word serves for all later operands.
ROLES: dict[Any, tuple[str, ...]] = {
    **dict.fromkeys((*_SUMS, *_DIFFERENCES), ("term",)),
    **dict.fromkeys((*_PRODUCTS, *_MATRIX_PRODUCTS), ("factor",)),
    **dict.fromkeys(_QUOTIENTS, ("numerator", "denominator")),
    **dict.fromkeys(_POWERS, ("base", "exponent")),
    **dict.fromkeys((primitives.add_item, primitives.subtract_item, np.add.at), ("term",)),
    **{np.where: ("mask", "choice"), np.sum: ("terms",), np.exp: ("exponent",)},
    **{np.reshape: ("unshaped", "shape"), language.throw: ("error",)},
}
VAGUE_ROLES = "term", "factor", "choice", "unshaped"  # unless it is known of what
INDEXERS = {operator.getitem, *primitives.WRITES}
# Calls whose own names tell a reader nothing.
SILENT = {
    *(*INFIXES, *TRANSPARENT, *PREFIXES, *SUFFIXES, *INDEXERS),
    *(getattr, primitives.pop, language.unpack),
}
_UNTELLING = {
    *("result", "value", "values", "out", "array", "item", "items", "other", "arg", "args"),
    *("first", "second", "left", "right", "part", "parts", "seed", "asarray", "asanyarray", "dot"),
    *("copy", "take", "astype", "reshape", "ravel", "flatten", "squeeze", "swapaxes", "transpose"),
    *("real", "imag", "flat", "chosen", "moved", "run", "again", *operator.__all__),
} - {"abs"}
_SHORTER = {"conjugate": "conj", "absolute": "abs", "maximum": "max", "minimum": "min"}
_NUMBERS = {0: "zero", 1: "one"}
_MULTIPLES = {2: "twice", 0.5: "half", -1: "minus"}
_SLICES = [
    *((slice(1, None), "tail"), (slice(None, -1), "head"), (slice(1, -1), "inner")),
    *((slice(None, None, -1), "reversed"), (slice(None), ":")),
]
_PAIRED = {min, max, np.minimum, np.maximum, np.hypot, np.arctan2, complex}


def is_telling(word: str) -> bool:
    """Tell whether a word from the source of a rule would help the reader of a dump."""
    return len(word) > 2 and word not in _UNTELLING and word not in ADJOINTS and word[0] != "_"


def is_compound(phrase: str) -> bool:
    return any(f"_{word}_" in phrase for word in INFIXES.values())


def operands_named(function: Any) -> int:
    return 2 if function in _PAIRED else 1


def for_function(name: str) -> str:
    return _SHORTER.get(name, name if name.isidentifier() else "").lstrip("_").removesuffix("_vjp")


def for_constant(value: Any) -> str:
    if type(value) is str:
        return value if value.isidentifier() else ""
    is_whole = isinstance(value, int | float) and 0 <= value < 100 and value == int(value)
    return _NUMBERS.get(value, str(int(value))) if is_whole else ""


def applied(function: str, operand: str) -> str:
    return function and operand and f"{for_function(function)}_{operand}"


def modified(function: Any, operand: str) -> str:
    if function in PREFIXES:
        return operand and f"{PREFIXES[function]}_{operand}"
    return operand and f"{operand}_{SUFFIXES[function]}"


def combined(function: Any, left: str, right: str, first: Any = None, second: Any = None) -> str:
    """Describe an operator's result. `first` and `second` are its operands, if constant."""
    word = INFIXES[function]
    first, second = (x if isinstance(x, int | float) else None for x in (first, second))
    if word == "times" and (first, second) != (None, None):
        number, other = (second, left) if first is None else (first, right)
        return other and f"{_MULTIPLES.get(number or 0, 'scaled')}_{other}"
    if word == "over" and first == 1:
        return right and f"inv_{right}"
    if word == "over" and second is not None:
        return left and f"{'half' if second == 2 else 'scaled'}_{left}"
    if word == "pow" and second in (2, 3, 0.5):
        return left and {2: f"{left}_squared", 3: f"{left}_cubed"}.get(second, f"sqrt_{left}")
    if word == "plus" and first is not None:
        left, right, second = right, left, first
    if word in ("plus", "minus") and second is not None and not right:
        return left and f"shifted_{left}"
    if word in ("plus", "minus") and right == "one":
        right = "1"
    if word == "minus" and (subject := f"_{left}") and right.endswith(subject):
        right = right.removesuffix(subject)  # `x_minus_mean`
    return f"{left}_{word}_{right}" if left and right and not left[0].isdigit() else ""


def length(array: str, axis: Any, rank: int | None) -> str:
    if not array or type(axis) is not int:
        return ""
    if rank == 2:
        return f"{array}_{('rows', 'cols')[axis % 2]}"
    return f"len_{array}" if axis == 0 or rank == 1 else f"{array}_dim{axis % (rank or 1)}"


def for_index(part: object) -> str:
    """Return the word for a constant part of an index. Those that select nothing are signs."""
    if type(part) is slice:
        return next((word for known, word in _SLICES if part == known), "slice")
    if type(part) is int:
        return "last" if part == -1 else str(part) if part >= 0 else "?"
    return ":" if part is ... else "+" if part is None else ""


def for_offset(index: str) -> str:
    """Return the word for a part of an index that varies, given its description."""
    if index.endswith(("_minus_1", "_plus_1")):
        return "previous" if index.endswith("_minus_1") else "next"
    return index if index and not is_compound(index) else "?"


def indexed(array: str, parts: Sequence[str]) -> str:
    """Describe `array[parts]`. A part that cannot be described is "?"."""
    said = [part for part in parts if part not in (":", "+")]
    if not array or not parts:
        return array
    if not said:
        return f"{array}_{'column' if parts[-1] == '+' else 'row'}" if "+" in parts else array
    if "slice" in said or "?" in said:
        return f"{array}_{'slice' if 'slice' in said else 'item'}"
    if len(set(said)) == 1 and said[0] in (word for _, word in _SLICES):
        said = said[:1]
    index = ("" if all(len(part) == 1 for part in said) else "_").join(said)
    return f"{array}_at_{index}" if index[0].isdigit() else f"{array}_{index}"
