"""`rk4_food_chain` with the trajectory collected in a list, and compared at the end."""

import numpy as np
import rk4_food_chain as original
from rk4_food_chain import rhs

GROUP = "structured"
WRT = original.WRT
make_args, jax_objective = original.make_args, original.jax_objective


def objective(p, u0, observed, dt):
    u = u0.copy()
    k1, k2, k3, k4 = np.empty(3), np.empty(3), np.empty(3), np.empty(3)
    trajectory = []
    for _ in range(len(observed)):
        rhs(k1, u, p)
        rhs(k2, u + 0.5 * dt * k1, p)
        rhs(k3, u + 0.5 * dt * k2, p)
        rhs(k4, u + dt * k3, p)
        u += dt / 6.0 * (k1 + 2.0 * k2 + 2.0 * k3 + k4)
        trajectory.append(u.copy())
    return np.sum((np.array(trajectory) - observed) ** 2) / len(observed)
