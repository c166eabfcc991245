"""Gravitating bodies in a plane, with forces from a quadtree that is rebuilt at each step."""

import math

import numpy as np

GROUP = "loops"
WRT = (0, 1)

THETA = 0.6
SOFTENING = 0.05


class Body:
    __slots__ = ("x", "y", "vx", "vy", "mass")

    def __init__(self, x, y, vx, vy, mass):
        self.x, self.y, self.vx, self.vy, self.mass = x, y, vx, vy, mass


class Node:
    __slots__ = ("cx", "cy", "half", "mass", "mx", "my", "body", "children")

    def __init__(self, cx, cy, half):
        self.cx, self.cy, self.half = cx, cy, half
        self.mass = self.mx = self.my = 0.0
        self.body = None
        self.children = None

    def insert(self, body):
        if self.children is None and self.body is None:
            self.body = body
        else:
            if self.children is None:
                self.children = [None] * 4
                resident, self.body = self.body, None
                self.child_for(resident).insert(resident)
            self.child_for(body).insert(body)
        self.mass += body.mass
        self.mx += body.mass * body.x
        self.my += body.mass * body.y

    def child_for(self, body):
        east, north = body.x > self.cx, body.y > self.cy
        k = int(east) + 2 * int(north)
        if self.children[k] is None:
            h = self.half / 2
            self.children[k] = Node(
                self.cx + (h if east else -h), self.cy + (h if north else -h), h
            )
        return self.children[k]

    def acceleration(self, body):
        if self.body is body:
            return 0.0, 0.0
        dx = self.mx / self.mass - body.x
        dy = self.my / self.mass - body.y
        distance = math.sqrt(dx * dx + dy * dy + SOFTENING**2)
        if self.children is None or 2 * self.half < THETA * distance:
            pull = self.mass / distance**3
            return pull * dx, pull * dy
        ax = ay = 0.0
        for child in self.children:
            if child is not None:
                cx, cy = child.acceleration(body)
                ax += cx
                ay += cy
        return ax, ay


def objective(velocities, masses, positions, steps):
    bodies = [
        Body(*p, *v, m) for p, v, m in zip(positions.tolist(), velocities.tolist(), masses.tolist())
    ]
    dt = 0.02
    for _ in range(steps):
        root = Node(0.0, 0.0, 8.0)
        for body in bodies:
            root.insert(body)
        for body, (ax, ay) in zip(bodies, [root.acceleration(b) for b in bodies]):
            body.vx += dt * ax
            body.vy += dt * ay
            body.x += dt * body.vx
            body.y += dt * body.vy
    return sum(b.mass * (math.hypot(b.x, b.y) - 1.0) ** 2 for b in bodies)


def make_args(scale=1):
    rng = np.random.default_rng(2)
    n = int(100 * scale)
    positions = rng.normal(size=(n, 2))
    velocities = 0.4 * positions[:, ::-1] * [-1.0, 1.0]
    return velocities, rng.uniform(0.5, 1.5, n) / n, positions, 3
