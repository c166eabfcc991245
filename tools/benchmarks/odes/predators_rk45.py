"""Lotka and Volterra's two equations, by the default method of `solve_ivp`."""

import numpy as np
from scipy.integrate import solve_ivp

GROUP = "small"
WRT = 0


def rates(t, y, a, b, c, d):
    prey, predators = y
    return [a * prey - b * prey * predators, c * prey * predators - d * predators]


def objective(k, times):
    options = {"t_eval": times, "args": tuple(k), "rtol": 1e-8, "atol": 1e-10}
    run = solve_ivp(rates, times[[0, -1]], [10.0, 5.0], **options)
    return np.sum((run.y - 4) ** 2)


def make_args(scale=1):
    return np.array([1.1, 0.4, 0.1, 0.4]), np.linspace(0, 15 * scale, 30)
