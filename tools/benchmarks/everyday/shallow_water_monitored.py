"""A dam break over a rough bed, with named fields, timed stages, a delayed gate and monitors."""

import functools
import time
import warnings
from collections import defaultdict, deque
from contextlib import contextmanager

import numpy as np

GROUP = "stepping"
WRT = (0, 1)

GRAVITY = 9.81


class Timers:
    def __init__(self):
        self.seconds = defaultdict(float)

    @contextmanager
    def __call__(self, name):
        started = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[name] += time.perf_counter() - started


def timed(method):
    @functools.wraps(method)
    def wrapper(self, *args, **kwargs):
        with self.timers(method.__name__):
            return method(self, *args, **kwargs)

    return wrapper


class Fields(dict):
    """Named arrays, which can also be read as attributes."""

    def __getattr__(self, name):
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    def plus(self, factor, other):
        return Fields({name: value + factor * other[name] for name, value in self.items()})


class Solver:
    def __init__(self, roughness, gain, **options):
        self.options = {"dx": 1.0, "dt": 0.05, "delay": 12, "boundary": "wall"} | options
        self.roughness, self.gain = roughness, gain
        self.timers = Timers()
        self.readings = deque([1.0], maxlen=self.options["delay"])

    def pad_wall(self, state):
        return np.pad(state.h, 1, mode="edge"), np.concatenate(
            [-state.q[:1], state.q, -state.q[-1:]]
        )

    def pad_open(self, state):
        return np.pad(state.h, 1, mode="edge"), np.pad(state.q, 1, mode="edge")

    @timed
    def tendency(self, state):
        h, q = getattr(self, f"pad_{self.options['boundary']}")(state)
        with np.errstate(divide="ignore", invalid="ignore"):
            u = np.where(h > 1e-8, q / h, 0.0)
        celerity = np.sqrt(u * u + GRAVITY * h)
        speed = 0.5 * (celerity[1:] + celerity[:-1])
        result = Fields()
        for name, value, flux in (("h", h, q), ("q", q, q * u + 0.5 * GRAVITY * h**2)):
            faces = 0.5 * (flux[1:] + flux[:-1] - speed * np.diff(value))
            result[name] = -np.diff(faces) / self.options["dx"]
        result["q"] -= GRAVITY * self.roughness**2 * state.q * np.abs(state.q) / state.h ** (7 / 3)
        result["h"][-1] -= self.gain * (self.readings[0] - 1.0)
        return result

    def evolve(self, state):
        dt = self.options["dt"]
        while True:
            state = state.plus(dt, self.tendency(state.plus(dt / 2, self.tendency(state))))
            if not all(np.isfinite(value).all() for value in state.values()):
                warnings.warn("the solution has blown up", RuntimeWarning)
                return
            self.readings.append(state.h[-10])
            yield state


def objective(roughness, gain, depth, gauges, observed):
    solver = Solver(roughness, gain, dt=0.1)
    start = Fields(h=depth.copy(), q=np.zeros_like(depth))
    misfit = 0.0
    for levels, state in zip(observed, solver.evolve(start)):
        misfit += np.sum((state.h[gauges] - levels) ** 2)
    return misfit / len(observed)


def make_args(scale=1):
    rng = np.random.default_rng(9)
    n, steps = 100, int(200 * scale)
    depth = 1.5 - 0.5 * np.tanh((np.arange(n) - 45.0) / 3.0)
    return (
        rng.uniform(0.02, 0.05, n),
        0.4,
        depth,
        np.array([20, 50, 70, 90]),
        rng.uniform(1.0, 1.6, (steps, 4)),
    )
