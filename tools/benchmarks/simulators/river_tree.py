"""A pollutant that decays on its way down a branching river, routed by recursion."""

import math

import numpy as np

GROUP = "loops"
WRT = 0


class Reach:
    def __init__(self, length, inflow, tributaries=()):
        self.length, self.inflow, self.tributaries = length, inflow, list(tributaries)

    def route(self, decay, load, rain):
        water, mass = self.inflow * rain, load * self.length
        for upstream in self.tributaries:
            more_water, more_mass = upstream.route(decay, load, rain)
            water += more_water
            mass += more_mass
        speed = 0.3 * water**0.4
        return water, mass * math.exp(-decay * self.length / speed)


def grow(rng, depth):
    branches = [grow(rng, depth - 1) for _ in range(rng.integers(1, 4))] if depth else []
    return Reach(rng.uniform(0.5, 2.0), rng.uniform(0.1, 1.0), branches)


OUTLET = grow(np.random.default_rng(12), 7)


def objective(parameters, rains, measured):
    decay, load = parameters
    errors = []
    for rain, concentration in zip(rains.tolist(), measured):
        water, mass = OUTLET.route(decay, load, rain)
        errors.append(math.log(mass / water / concentration) ** 2)
    return sum(errors) / len(errors)


def make_args(scale=1):
    rng = np.random.default_rng(13)
    n = int(30 * scale)
    return np.array([0.1, 0.4]), rng.uniform(0.5, 2.0, n), rng.uniform(0.2, 0.6, n)
