"""A view of a dict shows what has been assigned since it was made."""

from collections import OrderedDict

import numpy as np
import pytest
from numpy.testing import assert_allclose
from tiers import X, assert_compiled

import s2sad


class Pair:
    def __init__(self, first, second):
        self.first, self.second = first, second


def values_assigned_in_the_loop(x):
    parts, total = {"first": x[0], "second": x[1]}, 0.0
    for value in parts.values():
        parts["second"] = 2 * value
        total += value
    return total


def items_assigned_in_the_loop(x):
    parts, total = OrderedDict(first=x[0], second=x[1]), 0.0
    for _, value in parts.items():
        parts["second"] = 2 * value
        total += value
    return total


def assigned_after_the_view_is_made(x):
    parts = {"first": x[0], "second": x[1]}
    view = parts.values()
    parts["second"] = 2 * x[0]
    return sum(view)


def attributes_assigned_in_the_loop(x):
    pair, total = Pair(x[0], x[1]), 0.0
    for value in vars(pair).values():
        pair.second = 2 * value
        total += value
    return total


def attribute_assigned_after_the_view_is_made(x):
    pair = Pair(x[0], x[1])
    view = pair.__dict__.items()
    pair.second = 2 * x[0]
    return sum(value for _, value in view)


def one_of_many_dicts(x):
    rows = [{"first": v, "second": x[1]} for v in x]
    total = 0.0
    for value in rows[0].values():
        rows[0]["second"] = 2 * value
        total += value
    return total


@pytest.mark.parametrize(
    "f",
    [
        values_assigned_in_the_loop,
        items_assigned_in_the_loop,
        assigned_after_the_view_is_made,
        attributes_assigned_in_the_loop,
        attribute_assigned_after_the_view_is_made,
        one_of_many_dicts,
    ],
)
def test_a_view_gives_the_latest_value(f):
    assert_allclose(s2sad.grad(f, backend="numpy")(X), [3, 0, 0])
    assert_compiled(f)


def test_a_view_shows_a_new_key():
    def f(x):
        parts, pair = {"first": x[0]}, Pair(x[0], x[0])
        values, attributes = parts.values(), vars(pair).values()
        parts["second"], pair.third = x[1], x[2]
        return sum(values) + sum(attributes)

    assert_allclose(s2sad.grad(f, backend="numpy")(X), [3, 1, 1])


def test_a_view_of_an_argument_gives_the_latest_value():
    def f(x, parts):
        view = parts.values()
        parts["second"] = x[1]
        return np.sum(x) * sum(view)

    gradient = s2sad.grad(f, backend="numpy")(np.ones(2), {"first": 2.0, "second": 5.0})
    assert_allclose(gradient, [3, 5])
