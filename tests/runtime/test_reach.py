"""The search through what an object holds."""

import itertools

import numpy as np

from s2sad.runtime.reach import reachable


def test_the_items_of_a_tuple_come_in_order():
    assert list(reachable([(1.5, 2.5, 3.5)]))[1:] == [1.5, 2.5, 3.5]


def test_an_iterator_that_has_let_go_of_one_of_its_sources_is_searched():
    """`zip_longest` empties a slot of its own tuple, and a loop over that tuple would crash."""
    last = np.ones(2)
    pairs = itertools.zip_longest([], [np.zeros(2), last])
    next(pairs)
    assert any(value is last for value in reachable([pairs]))
