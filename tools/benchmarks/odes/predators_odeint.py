"""Lotka and Volterra's two equations, by `odeint` with its default tolerances."""

import numpy as np
from scipy.integrate import odeint

GROUP = "small"
WRT = 0


def rates(t, y, a, b, c, d):
    prey, predators = y
    return [a * prey - b * prey * predators, c * prey * predators - d * predators]


def objective(k, times):
    y = odeint(rates, [10.0, 5.0], times, tuple(k), tfirst=True)
    return np.sum((y - 4) ** 2)


def make_args(scale=1):
    return np.array([1.1, 0.4, 0.1, 0.4]), np.linspace(0, 15 * scale, 30)
