"""Robertson's stiff reactions, by the BDF method of `solve_ivp`."""

import numpy as np
from scipy.integrate import solve_ivp

GROUP = "small"
WRT = 0


def rates(t, y, k1, k2, k3):
    first, second, third = k1 * y[0], k2 * y[1] ** 2, k3 * y[1] * y[2]
    return [third - first, first - second - third, second]


def objective(k, times):
    options = {"t_eval": times, "args": tuple(np.exp(k)), "rtol": 1e-9, "atol": 1e-12}
    run = solve_ivp(rates, times[[0, -1]], [1.0, 0.0, 0.0], "BDF", **options)
    return np.sum(run.y[2] ** 2)


def make_args(scale=1):
    return np.log([0.04, 3e7, 1e4]), np.linspace(0, 40 * scale, 30)
