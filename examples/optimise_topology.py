"""Finds the stiffest beam that a given amount of material can make.

This is topology optimisation by the SIMP method. The objective blurs the densities, assembles a
sparse stiffness matrix and solves it. s2sad differentiates all three steps.
"""

import sys
import time

import matplotlib.pyplot as plt
import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.optimize import brentq
from scipy.sparse import coo_array
from scipy.sparse.linalg import spsolve

import s2sad

FRACTION, PENALTY, POISSON = 0.4, 3, 0.3
CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])  # of an element, as (x, y)


def element_stiffness():
    """Integrate the strain energy of a unit square in plane stress, at its four Gauss points."""
    hooke = np.array([[1, POISSON, 0], [POISSON, 1, 0], [0, 0, (1 - POISSON) / 2]])
    signs, stiffness = 2 * CORNERS - 1, np.zeros((8, 8))
    for point in signs / np.sqrt(3):
        d_dx, d_dy = (signs * (1 + signs * point)[:, ::-1] / 2).T
        strain = np.zeros((3, 8))
        strain[0, ::2] = strain[2, 1::2] = d_dx
        strain[1, 1::2] = strain[2, ::2] = d_dy
        stiffness += strain.T @ hooke @ strain / 4
    return stiffness / (1 - POISSON**2)


class Beam:
    """The right half of a beam that rests on its ends and is loaded at the top of its middle."""

    def __init__(self, height, length):
        unknowns = np.arange(2 * (height + 1) * (length + 1)).reshape(height + 1, length + 1, 2)
        corners = [unknowns[y : y + height, x : x + length] for x, y in CORNERS]
        each = np.concatenate(corners, axis=2).reshape(-1, 8)
        self.rows, self.columns = np.repeat(each, 8, axis=1).ravel(), np.tile(each, 8).ravel()
        self.element = element_stiffness()
        self.free = np.setdiff1d(unknowns, [*unknowns[:, 0, 0], unknowns[0, -1, 1]])
        self.load = np.zeros(unknowns.size)
        self.load[unknowns[-1, 0, 1]] = -1.0


def to_density(design, sharpness):
    """Blur, which rules out checkerboards, and then push greys towards void or solid."""
    blurred = gaussian_filter(design, 1.3)
    return 0.5 + 0.5 * np.tanh(sharpness * (blurred - 0.5)) / np.tanh(sharpness / 2)


@s2sad.differentiate
def volume(design, sharpness):
    return np.mean(to_density(design, sharpness))


@s2sad.differentiate
def compliance(design, sharpness, beam):
    """The work that the load does: less is stiffer."""
    modulus = 1e-6 + to_density(design, sharpness) ** PENALTY
    entries = np.outer(modulus, beam.element).ravel()
    stiffness = coo_array((entries, (beam.rows, beam.columns))).tocsc()
    load = beam.load[beam.free]
    return load @ spsolve(stiffness[beam.free][:, beam.free], load)


def improve(design, sharpness, benefit):
    """Move material to where it does most good, at the price that keeps the volume."""

    def moved(log_price):
        wanted = design * np.sqrt(np.maximum(benefit, 0) / np.exp(log_price))
        return np.clip(np.clip(wanted, design - 0.1, design + 0.1), 1e-3, 1)

    return moved(brentq(lambda p: volume(moved(p), sharpness) - FRACTION, -30, 30, xtol=1e-6))


def main(picture="optimise_topology.png", height=30, iterations=60):
    beam, design = Beam(height, 3 * height), np.full((height, 3 * height), FRACTION)
    history, start = [], time.perf_counter()
    for step, sharpness in enumerate(np.geomspace(1, 10, iterations)):
        value, gradient = compliance.value_and_grad(design, sharpness, beam)
        design = improve(design, sharpness, -gradient / volume.grad(design, sharpness))
        history.append(value)
        if step % 5 == 0:
            print(f"step {step:2}  compliance {value:6.1f}  {time.perf_counter() - start:4.1f} s")
    density = to_density(design, sharpness)
    draw(picture, density, history)
    return history, density


def draw(picture, density, history):
    figure, (top, bottom) = plt.subplots(2, figsize=(9, 4.5), layout="constrained")
    top.imshow(np.hstack([density[:, ::-1], density]), cmap="gray_r", extent=(-3, 3, 1, 0))
    top.plot([-3, 3], [-0.06, -0.06], "^", color="tab:blue", markersize=12)
    top.annotate("load", (0, 1), (0, 1.35), ha="center", arrowprops={"color": "tab:red"})
    top.set(xlim=(-3.1, 3.1), ylim=(-0.15, 1.5))
    top.axis("off")
    bottom.plot(history)
    bottom.set(xlabel="step", ylabel="compliance", ylim=(0, None))
    figure.suptitle(f"The stiffest beam found that fills {FRACTION:.0%} of its outline")
    figure.savefig(picture)
    print("drew", picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
