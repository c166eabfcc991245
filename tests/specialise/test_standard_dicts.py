"""The dicts of `collections` compile as a plain dict does."""

import copy
from collections import Counter, OrderedDict, defaultdict

import numpy as np
import pytest
from numpy.testing import assert_allclose
from tiers import X, assert_compiled, assert_right, interpreted_calls

import s2sad

ORDERS = Counter(first=2, second=1)


def ordered(x):
    parts = OrderedDict(second=x[0], first=x[1] * x[2])
    parts["third"] = parts.pop("second") ** 2
    total = 0.0
    for place, (name, value) in enumerate(parts.items()):
        total += place * value + value ** ORDERS[name]
    return total


def with_defaults(x):
    sums = defaultdict(float, first=1.0)
    for name, order in ORDERS.items():
        sums[name] += x[0] ** order * x[1]
    return sums["first"] * sums["second"] + sums["third"] + len(sums) * x[2]


@pytest.mark.parametrize("f", [ordered, with_defaults])
def test_they_are_typed(f):
    assert_compiled(f)
    assert dict(ORDERS) == {"first": 2, "second": 1}


def test_one_that_is_returned_is_real():
    def f(x):
        return x @ x, (OrderedDict(last=x[0], first=x[1]), defaultdict(list, kept=[x[2]]))

    with interpreted_calls() as counter:
        in_order, by_default = s2sad.grad(f, has_aux=True)(X)[1]
    in_order.move_to_end("last")
    assert list(in_order.items()) == [("first", X[1]), ("last", X[0])]
    assert by_default["new"] == [] and by_default["kept"] == [X[2]] and not counter.called


def test_the_order_of_one_from_outside_is_followed():
    def f(weights):
        return sum(place * value**2 for place, value in enumerate(weights.values()))

    weights, gradient = OrderedDict(one=2.0, two=3.0), s2sad.grad(f)
    assert gradient(weights) == OrderedDict(one=0.0, two=6.0)
    weights.move_to_end("one")
    assert gradient(weights) == OrderedDict(two=0.0, one=4.0)


@pytest.mark.parametrize("start", [{}, {"loss": 0.5}])
@pytest.mark.parametrize("make", [Counter, lambda start: defaultdict(float, start)])
def test_one_from_outside_ends_as_after_a_plain_call(make, start):
    def f(x, budget):
        for _ in range(40):
            budget["loss"] += 0.01 * x[0]
            x = np.sin(x) + budget["loss"] + budget["other"]
        return x @ x

    given = make(start)
    expected = f(X, after := copy.copy(given))
    assert_allclose(s2sad.value_and_grad(f, backend="numpy")(X, given)[0], expected)
    assert given == pytest.approx(after) and not getattr(given, "__dict__", None)
    assert_right(lambda x: f(x, make(start)))


def with_a_budget(x, steps=40):
    budget, kept = {}, defaultdict(list)
    for step in range(1, 2 * steps, 2):
        for k in range(len(x)):
            budget["loss"] = budget.get("loss", 0.0) + 0.01 * x[k] * step / 40
        kept["peak"].append(x.max())
        x = np.sin(x) + budget["loss"]
    return x @ x + sum(kept["peak"]) + len(budget)


def until_it_settles(x):
    counts = Counter()
    while x @ x > 0.3:
        counts["steps"] += 1
        x = 0.9 * np.sin(x)
    return x @ x * counts["steps"]


@pytest.mark.parametrize("f", [with_a_budget, until_it_settles])
def test_a_key_may_be_new_in_the_first_iteration(f):
    assert_compiled(f)


@pytest.mark.parametrize("steps", [0, 1, 2])
def test_that_iteration_need_not_exist(steps):
    assert_right(lambda x: with_a_budget(x, steps))
    assert_right(lambda x: until_it_settles(x * steps / 3))


def test_new_keys_of_a_dict_from_outside_come_in_order():
    def f(x, notes):
        for _ in range(40):
            notes["last"] = x[0]
            notes["first"] = notes.get("first", x[1])
            x = np.sin(x) * len(notes) / 3 + notes["first"]
        return x @ x + sum(notes.values())

    for start in {"other": 1.0}, {"first": 2.0}, {}:
        expected = f(X, after := dict(start))
        with interpreted_calls() as counter:
            assert_allclose(s2sad.value_and_grad(f, backend="numpy")(X, start)[0], expected)
        assert list(start) == list(after) and start == pytest.approx(after) and not counter.called
