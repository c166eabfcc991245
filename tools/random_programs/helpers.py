"""What random programs call."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Box:
    k: float
    v: np.ndarray

    def step(self, h):
        self.v[1:] += h * np.sin(self.v[:-1])
        self.k = 0.5 * self.k + self.v[2]
        return self.k


def scaled(v, h=0.75):
    v *= h
    return v


def relax(source, target):
    for k in range(1, 4):
        target[k] = np.sin(source[k - 1]) * target[k]


def first_above(v, level):
    for item in v:
        if item > level:
            return item * level
    return level


def pairs(v):
    for k in (0, 1, 2):
        yield v[k] * v[k + 1]


def checked(value):
    if value > 0.3137:
        raise ValueError("too large")
    return value * value
