"""Objects that refer to themselves, where a loop or a branch chooses among them."""

import pytest

import s2sad


class Ring:
    def __init__(self, size):
        self.size, self.next = size, self


def swapped(x, steps):
    first, second = Ring(x), Ring(3 * x)
    for _ in range(steps):
        first, second = second, first
    return first.next.size * x


@pytest.mark.parametrize(("steps", "slope"), [(20, 4.0), (21, 12.0)])
def test_merging_two_cycles_ends(steps, slope, monkeypatch):
    monkeypatch.setenv("S2SAD_RAISE_INTERNAL", "1")
    assert s2sad.grad(swapped)(2.0, steps) == slope
