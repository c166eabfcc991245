"""What the features on traps, generators and missing attributes call."""

import contextlib
import functools
from itertools import count, islice  # noqa: F401

import numpy as np


def untyped(value):
    """Return a value by a way that no piece can take."""
    holder = type("Holder", (), {})()
    holder.value = value
    return holder.value


def evolving(v, h):
    while True:
        v = np.sin(v) * h + 0.1
        yield v
        print("resumed")


def tidy(v):
    try:
        yield from evolving(v, 0.5)
    finally:
        print("closed")
        v[0] *= 0.5


def decaying(v, steps):
    for k in range(steps):
        if v[k % 4] > 0.7137:
            return
        v[k % 4] *= 0.5
        yield v[k % 4] * v[0]


class Memory:
    def __init__(self, k):
        self.k = k

    def mean(self, v):
        if not hasattr(self, "total"):
            self.total = np.zeros_like(v)
        self.total += 0.5 * (v - self.total)
        return self.total * 1

    def change(self, s):
        try:
            return s - self.last
        except AttributeError:
            return s
        finally:
            self.last = s

    @functools.cached_property
    def first(self):
        return np.sin(self.k)

    @contextlib.contextmanager
    def shifted(self, s):
        before = self.k
        self.k = np.sin(before + s)
        try:
            yield before
        finally:
            print("left")
            self.k = 0.5 * (self.k + before)


class Named(dict):
    def __getattr__(self, name):
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None
