"""Calibrates a reaction-diffusion model against noisy measurements.

The model is plain NumPy: a time loop that updates a grid in place. Nothing in it knows of s2sad.
"""

import sys
import time

import numpy as np

import s2sad

CELLS, STEPS, EVERY = 100, 2000, 50
NAMES = ("diffusivity", "growth", "capacity")


def simulate(diffusivity, growth, capacity):
    """Return snapshots of a population that spreads from the left (Fisher's equation)."""
    u = np.zeros(CELLS)
    u[:5] = 0.5
    snapshots = np.empty((STEPS // EVERY, CELLS))
    for step in range(STEPS):
        u[1:-1] += diffusivity * (u[2:] - 2 * u[1:-1] + u[:-2])
        u += growth * u * (1 - u / capacity)
        u[0], u[-1] = u[1], u[-2]
        if step % EVERY == 0:
            snapshots[step // EVERY] = u
    return snapshots


@s2sad.differentiate
def misfit(log_parameters, measured):
    diffusivity, growth, capacity = np.exp(log_parameters)
    return np.mean((simulate(diffusivity, growth, capacity) - measured) ** 2)


def main(picture="calibrate.png"):
    truth, guess = np.array([0.08, 0.008, 0.9]), np.array([0.03, 0.012, 0.5])
    noise = np.random.default_rng(0).normal(0, 0.02, (STEPS // EVERY, CELLS))
    measured, x = simulate(*truth) + noise, np.log(guess)
    print(misfit.explain(x, measured))

    momentum, scale, start = np.zeros(3), np.zeros(3), time.perf_counter()
    for k in range(1, 401):  # Adam
        value, gradient = misfit.value_and_grad(x, measured)
        momentum += 0.1 * (gradient - momentum)
        scale += 0.01 * (gradient**2 - scale)
        x -= 0.05 * momentum / (1 - 0.9**k) / np.sqrt(scale / (1 - 0.99**k)) * 0.995**k
        if k == 1 or k % 50 == 0:
            print(f"step {k:3}  misfit {value:.6f}")
    print(f"400 gradients in {time.perf_counter() - start:.1f} s, compilation included\n")
    for name, found, true in zip(NAMES, np.exp(x), truth):
        print(f"{name:12} {found:.4f}  (true {true:.4f})")
    draw(picture, measured, simulate(*guess), simulate(*np.exp(x)))
    return np.exp(x), truth


def draw(picture, measured, guessed, fitted):
    try:
        import matplotlib.pyplot as plt
    except ImportError:
        return print("install matplotlib for a picture")
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), sharey=True, layout="constrained")
    for axes, model, title in (left, guessed, "First guess"), (right, fitted, "Calibrated"):
        for colour, k in enumerate(range(7, len(measured), 8)):
            axes.plot(measured[k], f"C{colour}.", markersize=3)
            axes.plot(model[k], f"C{colour}", label=f"step {k * EVERY}")
        axes.set(title=f"{title} (lines) and measurements (dots)", xlabel="cell")
    left.set(ylabel="population")
    figure.legend(handles=right.lines[1::2], loc="outside right", frameon=False)
    figure.savefig(picture)
    print("drew", picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
