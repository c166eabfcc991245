"""What the specialiser does at compile time must come out as Python does it at run time."""

import re
import runpy
from collections import namedtuple
from dataclasses import KW_ONLY, InitVar, dataclass
from typing import Protocol, runtime_checkable

import numpy as np
import pytest
from numpy.testing import assert_allclose

import s2sad


def enumerated_generator(x):
    for i, doubled in enumerate(x[k] * 2 for k in (0, 1)):
        x[i + 1] += doubled
    return x[2]


def any_stops_before_an_error(x):
    return 2 * x[0] if any(x[k] > 0 for k in (0, 7)) else x[1]


def double_first(x):
    x[0] *= 2
    return True


def any_stops_before_a_write(x):
    any(double_first(x) for _ in (0, 1, 2))
    return x[0]


def all_stops_before_an_assignment(x):
    all((last := k) > 5 for k in (3, 4))
    return last * x[0]


def list_extended_from_itself(x):
    products = [x[0]]
    products.extend(products[-1] * v for v in x[1:])
    return products[-1]


def python_float_among_float32(x):
    numbers = [0.1]
    for v in x:
        numbers.append(np.float32(v))
    return np.array(numbers)[0] * x[0]


def range_from_unsigned(x):
    return sum(x[k] * (i - 3) for k, i in enumerate(range(np.uint8(1), 3)))


class Base:
    def __init__(self, v):
        self.v = v

    def __add__(self, other):
        return self.v + other.v

    def __lt__(self, other):
        return True


class Heir(Base):
    def __radd__(self, other):
        return self.v * other.v

    def __gt__(self, other):
        return False


def subclass_adds_first(x):
    return Base(x[1]) + Heir(x[2])


def subclass_compares_first(x):
    return x[0] if Base(x[0]) < Heir(x[1]) else x[1]


class Backwards(namedtuple("Backwards", "a b")):
    def __iter__(self):
        return iter((self.b, self.a))


def namedtuple_with_its_own_order(x):
    first, _ = Backwards(x[0], x[1])
    return first


def return_not_taken_in_a_dispatched_loop(x):
    try:
        level = 100.0
    except KeyError:
        level = 0.0
    for v in x:
        if v > level:
            return v * v
    return x[1]


@dataclass
class Spring:
    k: float


class Doubled(Spring):
    def __post_init__(self):
        self.k *= 2


def post_init_that_python_never_calls(x):
    return Doubled(x[0]).k


@dataclass
class Scaled:
    a: float
    _: KW_ONLY
    scale: InitVar[float]


@dataclass
class Shifted(Scaled):
    shift: InitVar[float]

    def __post_init__(self, scale, shift):
        self.a = self.a * scale + shift


def init_variables_in_the_order_of_their_fields(x):
    return Shifted(x[0], x[1], scale=x[2]).a


class Twice(namedtuple("Twice", "a b")):
    @property
    def a(self):
        return 2 * self[0]


class Swapping(namedtuple("Swapping", "a b")):
    def _replace(self, a):
        return Swapping(self.b, a)


def property_over_a_field(x):
    return Twice(x[0], x[1]).a


def replace_of_its_own(x):
    return Swapping(x[0], x[1])._replace(a=x[2]).a


class Declining(Base):
    def __iadd__(self, other):
        return NotImplemented


def in_place_operator_that_declines(x):
    total = Declining(x[0])
    total += Declining(x[1])
    return x[2] if total is NotImplemented else total


class ByValue(type):
    def __instancecheck__(cls, value):
        return value > 1


class Large(metaclass=ByValue):
    pass


@runtime_checkable
class HasK(Protocol):
    k: float


def isinstance_that_looks_at_the_value(x):
    return x[1] if isinstance(x[1], Large) else x[0]


def isinstance_of_a_protocol(x):
    return x[1] if isinstance(Spring(x[0]), HasK) else x[0]


def dtype_after_a_loop_that_never_ran(x):
    product = np.float32(1)
    for v in x[:0]:
        product = product * v
    return x[0] if product.dtype == np.float32 else x[1]


@pytest.mark.parametrize(
    ("function", "gradient"),
    [
        (enumerated_generator, [4, 2, 1]),
        (any_stops_before_an_error, [2, 0, 0]),
        (any_stops_before_a_write, [2, 0, 0]),
        (all_stops_before_an_assignment, [3, 0, 0]),
        (list_extended_from_itself, [6, 3, 2]),
        (python_float_among_float32, [0.1, 0, 0]),
        (range_from_unsigned, [-2, -1, 0]),
        (subclass_adds_first, [0, 3, 2]),
        (subclass_compares_first, [0, 1, 0]),
        (namedtuple_with_its_own_order, [0, 1, 0]),
        (return_not_taken_in_a_dispatched_loop, [0, 1, 0]),
        (post_init_that_python_never_calls, [1, 0, 0]),
        (init_variables_in_the_order_of_their_fields, [3, 1, 1]),
        (property_over_a_field, [2, 0, 0]),
        (replace_of_its_own, [0, 1, 0]),
        (in_place_operator_that_declines, [1, 1, 0]),
        (isinstance_that_looks_at_the_value, [0, 1, 0]),
        (isinstance_of_a_protocol, [0, 1, 0]),
        (dtype_after_a_loop_that_never_ran, [1, 0, 0]),
    ],
)
def test_value_gradient_and_writes_are_those_of_python(function, gradient):
    x, plain = np.array([1.0, 2.0, 3.0]), np.array([1.0, 2.0, 3.0])
    value, found = s2sad.value_and_grad(function, backend="numpy")(x)
    assert value == function(plain)
    assert_allclose(found, gradient, rtol=1e-14)
    assert_allclose(x, plain)


def test_a_rebound_attribute_of_a_namedtuples_class_is_noticed():
    class Law(namedtuple("Law", "a")):
        exponent = 2

    gradient = s2sad.grad(lambda x: x**Law.exponent, backend="numpy")
    assert gradient(2.0) == 4
    Law.exponent = 3
    assert gradient(2.0) == 12


@pytest.mark.parametrize("wrap", [enumerate, iter, zip])
def test_a_checkpoint_survives_what_wraps_it(wrap):
    def relax(u):
        for _ in wrap(s2sad.checkpoint(range(400))):
            u = np.sin(u)
        return u.sum()

    gradient = s2sad.grad(relax, backend="numpy")
    saved = re.search(r"saves ([\d,]+) bytes", gradient.explain(np.ones(100)))[1]
    assert int(saved.replace(",", "")) < 400 * 800 / 5
    s2sad.check_grad(relax, np.ones(2), backend="numpy")


def test_a_long_ladder_needs_no_higher_recursion_limit(tmp_path):
    steps = "".join(f"    elif x < {k}:\n        y = {k} * x\n" for k in range(1, 250))
    path = tmp_path / "ladder.py"
    path.write_text(f"def f(x):\n    y = x\n    if x < 0:\n        pass\n{steps}    return y\n")
    assert s2sad.grad(runpy.run_path(str(path))["f"], backend="numpy")(99.5) == 100
