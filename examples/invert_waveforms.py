"""Finds bodies of fast and slow rock from the sound that passes through them.

This is full-waveform inversion. The simulator steps the 2-D acoustic wave equation in place, with
three buffers that it swaps. s2sad derives the adjoint simulation that is usually written by hand.
"""

import sys
import time

import matplotlib.pyplot as plt
import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.optimize import minimize

import s2sad

WIDTH, DURATION = 2.0, 1.3  # km, s
BACKGROUND, FREQUENCY = 2.0, 7.0  # km/s, Hz


class Survey:
    """A ring of receivers on a square grid. Every sixth one also fires a shot."""

    def __init__(self, cells):
        self.dx = WIDTH / cells
        self.dt = 0.5 * self.dx / (1.25 * BACKGROUND)
        self.z, self.x = (np.indices((cells, cells)) + 0.5) * self.dx - WIDTH / 2
        angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
        ring = 0.7 * np.column_stack([np.sin(angles), np.cos(angles)])
        self.receivers = ((ring + WIDTH / 2) / self.dx).astype(int)
        self.shots = self.receivers[::6]
        phase = np.pi * (FREQUENCY * np.arange(0, DURATION, self.dt) - 1.2)
        self.wavelet = (1 - 2 * phase**2) * np.exp(-(phase**2))
        beyond = np.maximum(np.maximum(abs(self.x), abs(self.z)) - 0.72, 0)
        self.damping = np.exp(-500 * beyond**2 * self.dt)  # a sponge absorbs what leaves


def record(velocity, shot, survey):
    """Return the pressure at each receiver over time, for one shot."""
    courant = (velocity[1:-1, 1:-1] * survey.dt / survey.dx) ** 2
    old, u, new = np.zeros_like(velocity), np.zeros_like(velocity), np.zeros_like(velocity)
    damping = survey.damping[1:-1, 1:-1]
    traces = np.empty((len(survey.wavelet), len(survey.receivers)))
    for t, push in enumerate(survey.wavelet):
        centre = u[1:-1, 1:-1]
        laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * centre
        new[1:-1, 1:-1] = damping * (2 * centre - damping * old[1:-1, 1:-1] + courant * laplacian)
        new[shot[0], shot[1]] += push
        traces[t] = new[survey.receivers[:, 0], survey.receivers[:, 1]]
        old, u, new = u, new, old
    return traces


def to_velocity(model):
    return BACKGROUND + gaussian_filter(model, 1.5)  # the data cannot resolve single cells


@s2sad.differentiate
def misfit(model, survey, observed):
    velocity = to_velocity(model.reshape(survey.x.shape))
    total = 0.0
    for shot, traces in zip(survey.shots, observed):
        total += np.sum((record(velocity, shot, survey) - traces) ** 2)
    return total


def main(picture="invert_waveforms.png", cells=100, iterations=25):
    survey = Survey(cells)
    truth = np.full((cells, cells), BACKGROUND)
    truth[np.hypot(survey.x + 0.2, survey.z + 0.17) < 0.22] += 0.2
    truth[(abs(survey.x - 0.22) < 0.2) & (abs(survey.z - 0.25) < 0.12)] -= 0.2
    observed = np.array([record(truth, shot, survey) for shot in survey.shots])

    model, start = np.zeros(cells * cells), time.perf_counter()
    history = [misfit(model, survey, observed)]

    def report(intermediate_result):
        history.append(intermediate_result.fun)
        seconds = time.perf_counter() - start
        print(f"step {len(history) - 1:2}  misfit {history[-1]:9.5f}  {seconds:4.1f} s")

    result = minimize(
        misfit.value_and_grad,
        model,
        args=(survey, observed),
        jac=True,
        method="L-BFGS-B",
        callback=report,
        options={"maxiter": iterations},
    )
    found = to_velocity(result.x.reshape(cells, cells))
    draw(picture, survey, truth, found, history)
    return history, found - BACKGROUND, truth - BACKGROUND


def draw(picture, survey, truth, found, history):
    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(11, 3.7), layout="constrained")
    x, z = survey.x[*survey.receivers.T], survey.z[*survey.receivers.T]
    for axes, velocity, title in (left, truth, "True rock"), (middle, found, "Found from sound"):
        image = axes.pcolormesh(survey.x, survey.z, velocity, cmap="RdBu_r", vmin=1.75, vmax=2.25)
        axes.plot(x, z, "k.", label="receiver")
        axes.plot(x[::6], z[::6], "k*", markersize=12, markerfacecolor="gold", label="shot")
        axes.set(title=title, xlabel="km", aspect="equal", xlim=(-0.85, 0.85), ylim=(0.85, -0.85))
    figure.legend(handles=list(left.lines), loc="outside lower left", ncols=2, frameon=False)
    figure.colorbar(image, ax=middle, label="speed of sound (km/s)")
    right.semilogy(history, ".-")
    right.set(title="Misfit of the recordings", xlabel="step of L-BFGS")
    figure.savefig(picture)
    print("drew", picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
