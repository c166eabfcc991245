"""Robertson's stiff reactions, by `odeint`."""

import numpy as np
from scipy.integrate import odeint

GROUP = "small"
WRT = 0


def rates(t, y, k1, k2, k3):
    first, second, third = k1 * y[0], k2 * y[1] ** 2, k3 * y[1] * y[2]
    return [third - first, first - second - third, second]


def objective(k, times):
    y = odeint(rates, [1.0, 0.0, 0.0], times, tuple(np.exp(k)), rtol=1e-10, atol=1e-13, tfirst=True)
    return np.sum(y[:, 2] ** 2)


def make_args(scale=1):
    return np.log([0.04, 3e7, 1e4]), np.linspace(0, 40 * scale, 30)
