"""A hanging cloth of particles and springs, with a small vector class."""

import math
from typing import NamedTuple

import numpy as np

GROUP = "loops"
WRT = (0, 1)


class Vec(NamedTuple):
    x: float
    y: float

    def __add__(self, other):
        return Vec(self.x + other.x, self.y + other.y)

    def __sub__(self, other):
        return Vec(self.x - other.x, self.y - other.y)

    def __mul__(self, k):
        return Vec(k * self.x, k * self.y)

    def __abs__(self):
        return math.hypot(self.x, self.y)


class Particle:
    def __init__(self, position, pinned):
        self.position, self.pinned = position, pinned
        self.velocity = self.force = Vec(0.0, 0.0)


class Spring:
    def __init__(self, a, b, stiffness):
        self.a, self.b, self.stiffness = a, b, stiffness
        self.rest = abs(b.position - a.position)

    def apply(self):
        span = self.b.position - self.a.position
        pull = span * (self.stiffness * (1 - self.rest / abs(span)))
        self.a.force += pull
        self.b.force -= pull


def objective(stiffness, damping, side, steps):
    grid = {(i, j): Particle(Vec(i, -j), j == 0) for i in range(side) for j in range(side)}
    springs = [
        Spring(particle, grid[i + di, j + dj], stiffness)
        for (i, j), particle in grid.items()
        for di, dj in [(1, 0), (0, 1), (1, 1)]
        if (i + di, j + dj) in grid
    ]
    for _ in range(steps):
        for particle in grid.values():
            particle.force = Vec(0.5, -9.8) - particle.velocity * damping
        for spring in springs:
            spring.apply()
        for particle in grid.values():
            if not particle.pinned:
                particle.velocity += particle.force * 0.01
                particle.position += particle.velocity * 0.01
    return sum(particle.position.y for particle in grid.values()) / len(grid)


def make_args(scale=1):
    return np.float64(300.0), np.float64(0.8), 8, int(40 * scale)
