"""Gradients, seeds and vectors that mirror nested values."""

import collections
import dataclasses
import pickle
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import s2sad
from s2sad import Tangent
from s2sad.runtime.trees import add_into, gradient_of, seeds_of

Point = collections.namedtuple("Point", "x label")


@dataclasses.dataclass(frozen=True, slots=True)
class Checked:
    rate: float
    steps: int

    def __post_init__(self):
        assert self.rate > 0


class Packed:
    def __init__(self, flat):
        self.flat, self.tail, self.name = flat, flat[1:], "packed"


def negated(value):
    return gradient_of(value, lambda path, leaf: -leaf)


def test_gradient_keeps_containers_and_has_none_for_what_is_not_a_float():
    value = {"p": Point(1.5, "a"), "q": collections.deque([2j, 3], 4), "r": [np.sin, None]}
    expected = {"p": Point(-1.5, None), "q": collections.deque([-2j, None]), "r": [None, None]}
    assert negated(value) == expected
    assert type(negated(value)["p"]) is Point


def test_gradient_of_a_dataclass_is_made_without_its_checks():
    gradient = negated(Checked(2.0, 5))
    assert (type(gradient), gradient.rate, gradient.steps) == (Checked, -2.0, None)


def test_gradient_takes_the_class_and_dtype_of_each_leaf():
    value = [np.float32(1), np.ones(2, np.float32), 1.0, np.zeros(1, [("a", float), ("n", int)])]
    gradient = gradient_of(value, lambda path, leaf: None if path[0][1] == 3 else leaf + 0j)
    assert [type(part) for part in gradient] == [type(part) for part in value]
    assert (gradient[1].dtype, gradient[3].dtype) == (np.float32, value[3].dtype)


def test_cyclic_value_has_a_cyclic_gradient():
    node = Packed(np.ones(2))
    node.owner = [node]
    gradient = negated(node)
    assert gradient.owner[0] is gradient
    assert "..." in repr(gradient)


def test_depth_is_not_limited_by_the_stack():
    value = 1.0
    for _ in range(5000):
        value = [value]
    assert_array_equal(s2sad.flatten(negated(value))[0], [-1.0])


def test_tangents_add_subtract_scale_and_pickle():
    a, b = Tangent(x=1.0, y=[np.ones(2), None]), Tangent(x=0.5, y=[np.arange(2.0), None])
    total = pickle.loads(pickle.dumps(np.float64(2) * sum([a, b]) - a / 2 + -b))
    assert repr(total) == "Tangent(x=2.0, y=[array([1.5, 2.5]), None])"


def test_tangents_of_different_shapes_do_not_add():
    with pytest.raises(ValueError, match=r"at \.y\[0\]"):
        Tangent(y=[np.ones(2)]) + Tangent(y=[np.ones(3)])


def test_flatten_and_back():
    value = {"z": 1 + 2j, "c": Checked(3.0, 7), "a": np.array([[4, 5]], np.float32)}
    vector, unflatten = s2sad.flatten(value)
    assert_array_equal(vector, [1, 2, 3, 4, 5])
    doubled = unflatten(2 * vector)
    assert (doubled["z"], doubled["c"]) == (2 + 4j, Checked(6.0, 7))
    assert_array_equal(doubled["a"], np.array([[8, 10]], np.float32), strict=True)
    with pytest.raises(ValueError, match="5 numbers"):
        unflatten(np.ones(4))


def test_memory_shared_inside_an_instance_flattens_once():
    def loss(p):
        return p.flat[0] * p.tail @ p.tail

    vector, unflatten = s2sad.flatten(Packed(np.array([1.0, 2.0, 3.0])))
    assert_array_equal(vector, [1, 2, 3])
    moved = unflatten(vector + 1)
    assert np.shares_memory(moved.flat, moved.tail)
    assert_allclose(s2sad.flatten(2 * s2sad.grad(loss)(moved))[0], [50, 24, 32])


@pytest.mark.parametrize(
    ("seed", "message"),
    [
        ({"a": [1.0, np.ones(3)]}, "seed['a'][1] has shape (3,), but the value has shape (2,)"),
        ({"a": [1.0]}, "seed['a'] has 1 items, but the value has 2"),
        ({"b": None, "a": None}, "seed has ['b'], but the value has not"),
        ({"n": 1}, "seed lacks ['a']"),
        (1.0, "seed is of type float, but the value is of type dict"),
        ({"a": ["one", None]}, "seed['a'][0] is of type str"),
    ],
)
def test_mismatched_seed_is_named_by_its_path(seed, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        seeds_of({"a": [1.0, np.ones(2)], "n": 3}, seed)


def test_seed_may_leave_out_what_is_not_a_float():
    assert seeds_of({"a": (1.0, 2.0), "n": 3}, {"a": (None, 4)}) == {
        (("item", "a"), ("item", 1)): 4.0
    }


def test_nothing_is_added_unless_every_buffer_fits():
    buffers = [np.ones(2), np.ones(2, int)]
    with pytest.raises(ValueError, match=r"into\[1\]"):
        add_into(buffers, [np.ones(2), np.ones(2)])
    add_into([buffers[0], None], [np.ones(2), np.ones(2)])
    assert_array_equal(buffers[0], [2, 2])
