"""Built-in code never runs a method of the user's where the dispatcher cannot see it."""

import bisect
import dataclasses
import functools
import heapq
import math
import operator
import typing

import numpy as np
import pytest


class Lazy:
    """Every method is the first to read a cached property."""

    def __init__(self, x):
        self.x = x

    @functools.cached_property
    def wave(self):
        return np.sin(self.x)

    def __array__(self, dtype=None, copy=None):
        return self.wave

    def __float__(self):
        return float(self.wave[0])

    def __index__(self):
        return int(self.wave[0] > 0)

    def __lt__(self, other):
        return float(self) < float(other)

    def __gt__(self, other):
        return float(self) > float(other)

    def __eq__(self, other):
        return float(self) == float(other)

    def __repr__(self):
        return f"Lazy({self.wave[0] > 0})"


class Shaped:
    def __init__(self, x):
        self.x = x

    wave = functools.cached_property(lambda self: np.sin(self.x))
    shape = property(lambda self: self.wave.shape)


@typing.runtime_checkable
class HasShape(typing.Protocol):
    shape: tuple


class Row(typing.NamedTuple):
    item: Lazy


@dataclasses.dataclass(order=True)
class Entry:
    item: Lazy


class Sorted:
    def __init__(self, lazy):
        self.lazy = lazy

    def __len__(self):
        return 2

    def __getitem__(self, k):
        return self.lazy.wave[0] + k


LOOKS = {
    "shape": np.shape,
    "ndim of a list": lambda a: np.ndim([a, a]),
    "isfinite": np.isfinite,
    "zeros_like": np.zeros_like,
    "argsort": np.argsort,
    "allclose": lambda a: np.allclose(5.0, a),
    "math": math.isfinite,
    "array on the left": lambda a: np.full(6, 5.0) < a,
    "bisect in a list": lambda a: bisect.bisect([a], 5.0),
    "bisect in a sequence": lambda a: bisect.bisect(Sorted(a), 5.0),
    "in": lambda a: 5.0 in [a],
    "index": lambda a: [a, 5.0].index(5.0),
    "count": lambda a: (a,).count(5.0),
    "tuples": lambda a: (1, a) < (1, 5.0),
    "dicts": lambda a: {"k": a} == {"k": 5.0},
    "not equal": lambda a: a != 5.0,
    "namedtuples": lambda a: sorted([Row(a), Row(5.0)]),
    "dataclasses": lambda a: max(Entry(a), Entry(5.0)),
    "heap": lambda a: heapq.heapify([5.0, a]),
    "range": range,
    "list index": lambda a: [1, 2][a],
    "array index": lambda a: np.ones(2)[a],
    "repetition": lambda a: [1] * a,
    "text": lambda a: f"{[a]}",
    "integer array": lambda a: np.zeros(6, int).__setitem__(..., a),
}


@pytest.mark.parametrize("look", LOOKS.values(), ids=LOOKS)
def test_cache_is_filled_while_built_in_code_looks(matches_differences, look):
    def f(x):
        lazy = Lazy(x)
        look(lazy)
        return lazy.wave

    matches_differences(f)


@pytest.mark.parametrize("look", [np.shape, lambda a: isinstance(a, (int, HasShape))])
def test_cache_is_filled_through_a_property(matches_differences, look):
    def f(x):
        shaped = Shaped(x)
        assert look(shaped)
        return shaped.wave

    matches_differences(f)


class Vector(tuple):
    def __mul__(self, factor):
        return Vector([part * factor for part in self])

    __rmul__ = __mul__

    def __add__(self, other):
        return Vector(map(operator.add, self, other))


class Logarithm(float):
    def __rmul__(self, factor):
        return Logarithm(float(self) + math.log(factor))


class Doubling(list):
    def __iter__(self):
        return (2 * item for item in list.__iter__(self))


class Harmonics:
    def __init__(self, x):
        self.x = x

    def __len__(self):
        return 2

    def __getitem__(self, k):
        return np.sin([1, 2][k] * self.x)


class Normalised(np.ndarray):
    def __array_wrap__(self, array, context=None, return_scalar=False):
        plain = np.asarray(array)
        return (plain / np.max(np.abs(plain))).view(Normalised) if plain.ndim else 2 * plain[()]


class Measured(np.ndarray):
    def __array_finalize__(self, source):
        self.spacing = 2 * getattr(source, "spacing", 0.5)

    def scaled(self):
        return np.asarray(self) * self.spacing


class Summed(np.ndarray):
    def __array_finalize__(self, source):
        self.total = np.sum(np.asarray(self) ** 2)


def spaced(x):
    array = x.view(Measured)
    array.spacing = x[0] ** 2
    return array


COMPUTES = {
    "tuple times NumPy integer": lambda x: np.array(Vector(x) * np.int64(3)),
    "integer times tuple": lambda x: np.array(3 * Vector(x)),
    "concat": lambda x: np.array(operator.concat(Vector(x), Vector(x**2))),
    "integer times float": lambda x: float(3 * Logarithm(x[0])),
    "list that iterates": lambda x: np.array(Doubling(x)),
    "stack": lambda x: np.stack(Harmonics(x)),
    "concatenate": lambda x: np.concatenate(Harmonics(x)),
    "wrapped ufunc": lambda x: np.asarray(np.sin(x.view(Normalised))),
    "wrapped operator": lambda x: np.asarray(x.view(Normalised) + 1.0),
    "wrapped sum": lambda x: np.sum(x.view(Normalised)),
    "finalised view": lambda x: x.view(Summed).total,
    "finalised slice": lambda x: x.view(Summed)[1:].total,
    "finalised transpose": lambda x: spaced(x).T.scaled(),
    "finalised copy": lambda x: spaced(x).copy().scaled(),
    "finalised reshape": lambda x: spaced(x).reshape(2, 3).scaled(),
    "finalised ones": lambda x: np.ones_like(spaced(x)).scaled(),
}


@pytest.mark.parametrize("function", COMPUTES.values(), ids=COMPUTES)
def test_subclass_computes_in_a_method(matches_differences, function):
    matches_differences(function)
