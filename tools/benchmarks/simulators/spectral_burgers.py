"""Burgers' equation by a spectral method, with cached operators, hooks and snapshots."""

import functools
import time

import numpy as np

GROUP = "stepping"
WRT = (0, 1)


@functools.lru_cache
def wavenumbers(n):
    k = np.fft.rfftfreq(n, 1 / n)
    return k, k < n / 3


class EnergyMonitor:
    def __init__(self, every):
        self.every, self.values = every, {}

    def __call__(self, step, u):
        if step % self.every == 0:
            self.values[step] = 0.5 * np.mean(u**2)


class Watchdog:
    def __init__(self, seconds):
        self.deadline = time.monotonic() + seconds

    def __call__(self, step, u):
        if time.monotonic() > self.deadline:
            raise TimeoutError(f"gave up at step {step}")


def integrate(u, viscosity, steps, dt=2e-3, callbacks=()):
    k, keep = wavenumbers(len(u))
    decay = np.exp(-viscosity * k**2 * dt)
    spectrum = np.fft.rfft(u)
    for step in range(1, steps + 1):
        spectrum = decay * (spectrum - 0.5j * dt * k * keep * np.fft.rfft(u * u))
        u = np.fft.irfft(spectrum)
        for callback in callbacks:
            callback(step, u)
    return u


def objective(start, viscosity, steps):
    monitor = EnergyMonitor(every=20)
    final = integrate(start, viscosity, steps, callbacks=[monitor, Watchdog(600.0)])
    return np.max(final) + sum(monitor.values.values())


def make_args(scale=1):
    x = np.linspace(0, 2 * np.pi, 128, endpoint=False)
    return np.sin(x) + 0.3 * np.cos(2 * x + 0.4), np.float64(0.05), int(300 * scale)
