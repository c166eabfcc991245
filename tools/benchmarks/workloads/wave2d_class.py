"""`wave2d` as a solver class, which updates and rotates its own buffers."""

import numpy as np
import wave2d as original

GROUP = "structured"
WRT = original.WRT
make_args, jax_objective = original.make_args, original.jax_objective


class Solver:
    def __init__(self, speed, dt):
        self.coef = (speed[1:-1, 1:-1] * dt) ** 2
        self.old, self.u, self.new = (np.zeros(speed.shape) for _ in range(3))

    @property
    def laplacian(self):
        u = self.u
        return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4.0 * u[1:-1, 1:-1]

    def step(self, pulse):
        n, m = self.u.shape
        inertia = 2.0 * self.u[1:-1, 1:-1] - self.old[1:-1, 1:-1]
        self.new[1:-1, 1:-1] = inertia + self.coef * self.laplacian
        self.new[n // 2, m // 2] += pulse
        self.old, self.u, self.new = self.u, self.new, self.old


def objective(speed, wavelet, observed, dt):
    solver, misfit = Solver(speed, dt), 0.0
    for t in range(len(wavelet)):
        solver.step(wavelet[t])
        misfit += np.sum((solver.u[4, 1:-1] - observed[t]) ** 2)
    return 0.5 * misfit
