"""Common ways to keep many objects are each one piece."""

import enum
import heapq
import itertools
import math
from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np
import pytest
from tiers import assert_compiled, assert_right_in_every_mode

from s2sad.specialise import room

N = 20


@dataclass
class Body:
    position: float
    speed: float = 0.0
    name: str = "body"
    marks: list = field(default_factory=list)


class Phase(enum.Enum):
    WAITING, MOVING = range(2)


def bodies_of(x):
    return [Body(math.sin(k * x[0])) for k in range(N)]


def unzipped(x):
    times, values = zip(*((0.1 * k, math.sin(k * x[0])) for k in range(2 * N)))
    return np.trapezoid(values, times)


def joined(x):
    history = [np.sin(k * x) for k in range(N)]
    parts = np.stack(history, axis=1)[0], np.vstack(history)[3], np.hstack(history)
    return sum(part[2] ** 2 for part in parts) + np.column_stack(history)[1, 7]


def in_pairs(x):
    for a, b in itertools.combinations(bodies := bodies_of(x), 2):
        a.speed += (pull := math.sin(a.position - b.position))
        b.speed -= pull
    return sum(body.speed**2 for body in bodies)


def kicked_in_place(x):
    bodies = [Body(np.sin(k * x), np.zeros(3)) for k in range(N)]
    for k, a in enumerate(bodies):
        for b in bodies[k + 1 :]:
            a.speed += (pull := np.tanh(a.position - b.position))
            b.speed -= pull
    return sum(body.speed @ body.position for body in bodies)


def with_names(x):
    bodies = [Body(k * x[0], name=f"body {k}") for k in range(N)]
    for body in bodies:
        body.speed += body.position
        print(body.name)
    return sum(body.speed**2 for body in bodies)


def filtered_at_each_step(x):
    bodies = bodies_of(x)
    for _ in range(N):
        bodies = [body for body in bodies if body.position < 1.5]
        for body in bodies:
            body.position += 0.05 * x[2]
        bodies.append(Body(x[1]))
    return sum(body.position for body in bodies)


def replaced_at_each_step(x):
    bodies = bodies_of(x)
    for _ in range(N):
        bodies = [replace(b, position=b.position + b.speed, speed=-b.position / 9) for b in bodies]
    return sum(body.position**2 for body in bodies)


def with_phases(x):
    bodies = [Body(k * x[0], name=Phase.WAITING) for k in range(N)]
    for body in bodies * 3:
        if body.name is Phase.MOVING:
            body.speed += body.position
        elif body.position > 3.33:
            body.name = Phase.MOVING
    return sum(body.speed**2 for body in bodies)


def with_their_own_histories(x):
    bodies = bodies_of(x)
    for _ in range(N):
        for body in bodies:
            body.position = math.sin(body.position) + x[1]
            body.marks.append(body.position)
    return sum(np.std(body.marks) for body in bodies)


def trimmed(x):
    recent = [x[0]]
    for _ in range(N):
        recent.append(math.sin(sum(recent[-3:])) + x[1])
        if len(recent) > 5:
            recent = recent[-5:]
    return recent[-1]


def grouped(x):
    groups, totals = defaultdict(list), defaultdict(float)
    for k in range(N):
        groups[k % 7].append(k * x[0])
        totals[k % 3, k % 2] += x[1] ** 2
    return sum(sum(group) ** 2 for group in groups.values()) + totals[0, 0]


def with_actions(x):
    queue, total = [], 0.0
    for k in range(N):
        heapq.heappush(queue, (2 + math.sin(k * x[0]), k, math.sin if k % 2 else math.exp))
    while queue:
        time, _, action = heapq.heappop(queue)
        total = 0.9 * total + action(time)
    return total


WEIGHTS = {(i, j): 0.1 * i + j for i in range(10) for j in range(10)}
NAMED = {f"body {k}": Body(0.1 * k, name=f"body {k}") for k in range(100)}


def long_dicts_from_outside(x):
    total = sum(weight * math.sin(x[0] * i + j) for (i, j), weight in WEIGHTS.items())
    total += sum(WEIGHTS.get((k, 3), 0.5) * x[1] ** 2 for k in range(N))
    for body in NAMED.values():
        total += math.sin(body.position * x[2])
        print(body.name)
    return total


class Tree:
    def __init__(self, key):
        self.key, self.weight, self.sides = key, 0.0, [None, None]

    def insert(self, key):
        self.weight += key * self.key
        side = int(key > self.key)
        if self.sides[side] is None:
            self.sides[side] = Tree(key)
        else:
            self.sides[side].insert(key)


def recursive_tree(x):
    root = Tree(x[0])
    for k in range(N):
        root.insert(math.sin(k * k + x[1]))
        print(k)
    return root.weight * root.sides[0].weight


IDIOMS = [
    *(unzipped, joined, in_pairs, with_names, filtered_at_each_step, replaced_at_each_step),
    *(with_phases, with_their_own_histories, trimmed, grouped, with_actions),
    *(kicked_in_place, long_dicts_from_outside),
]


@pytest.mark.parametrize("f", IDIOMS)
def test_an_idiom_is_one_piece(f):
    assert_compiled(f)


@pytest.mark.slow
@pytest.mark.parametrize("f", [*IDIOMS, recursive_tree])
def test_an_idiom_is_right_natively_and_in_every_mode(f):
    assert_compiled(f, backend="auto")
    assert_right_in_every_mode(f)


@pytest.mark.parametrize("backend", ["numpy", pytest.param("auto", marks=pytest.mark.slow)])
def test_a_tree_that_outgrows_its_table_runs_again_and_prints_once(backend, monkeypatch):
    monkeypatch.setattr(room, "_rows", [2])
    assert_compiled(recursive_tree, backend=backend)
    assert room.capacity() > 2 * N
