"""Finds the mean of points on a sphere, with geometry code that only ever writes in place.

Each operation takes the array that it fills, as a library for manifolds would have it. The same
code serves the optimiser and, through `outputs=` and `into=`, its derivatives.
"""

import sys

import numpy as np

import s2sad


def project(v, p):
    v -= (p @ v) * p


def exp_into(out, p, v):
    angle = np.linalg.norm(v)
    out[:] = np.cos(angle) * p + np.sinc(angle / np.pi) * v
    out /= np.linalg.norm(out)


def log_into(out, p, q):
    out[:] = q
    project(out, p)
    out *= np.arctan2(np.linalg.norm(out), p @ q) / np.linalg.norm(out)


def spread(p, points):
    """Half the mean squared distance along the sphere."""
    tangent, total = np.empty(3), 0.0
    for q in points:
        log_into(tangent, p, q)
        total += tangent @ tangent
    return 0.5 * total / len(points)


def main(picture="sphere_mean.png"):
    rng = np.random.default_rng(0)
    points = rng.normal([1.0, 0.5, 2.0], 0.6, (200, 3))
    points /= np.linalg.norm(points, axis=1, keepdims=True)

    p, descend = np.array([1.0, 0.0, 0.0]), s2sad.value_and_grad(spread)
    path = [p.copy()]
    for step in range(12):
        value, gradient = descend(p, points)
        project(gradient, p)
        exp_into(p, p, -gradient)
        path.append(p.copy())
        print(f"step {step:2}  spread {value:.8f}  slope {np.linalg.norm(gradient):.1e}")
    print("mean", p)

    # How does the first coordinate of a step's end depend on its direction?
    step_from = s2sad.vjp(exp_into, wrt="v", outputs="out")
    _, pullback = step_from(np.empty(3), p, np.cross(p, [0.0, 0.0, 0.3]))
    sensitivity = np.zeros(3)
    pullback(np.array([1.0, 0.0, 0.0]), into=sensitivity)
    print("sensitivity", sensitivity)
    draw(picture, points, np.array(path))
    return np.linalg.norm(gradient)


def draw(picture, points, path):
    try:
        import matplotlib.pyplot as plt
    except ImportError:
        return print("install matplotlib for a picture")
    figure, axes = plt.subplots(figsize=(6, 5), subplot_kw={"polar": True}, layout="constrained")

    def plot(on_sphere, style, **options):
        x, y, z = on_sphere.T
        axes.plot(np.arctan2(y, x), np.degrees(np.arccos(z)), style, **options)

    plot(points, ".", label="points")
    plot(path, "o-", label="steps")
    plot(path[-1], "k*", markersize=15, markerfacecolor="gold", label="mean")
    axes.set(title="The mean on a sphere, seen from the pole", rticks=[30, 60, 90], rmax=95)
    axes.set_rlabel_position(200)
    axes.yaxis.set_major_formatter("{x:.0f}°")
    figure.legend(loc="outside right", frameon=False)
    figure.savefig(picture)
    print("drew", picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
