"""Programs that keep objects in bulk. Each takes three numbers, and returns one."""

import bisect
import heapq
import math
import operator
from collections import deque, namedtuple
from dataclasses import dataclass, field

import numpy as np

Sample = namedtuple("Sample", "time value")
STEPS = 40


def advance(u, x):
    return u + 0.1 * np.sin(u * x[0] + x[1]) - 0.05 * x[2] * u


@dataclass
class State:
    time: float
    u: np.ndarray


# Histories


def history_of_tuples(x):
    u, history = x.copy(), []
    for k in range(STEPS):
        u[:] = advance(u, x)
        history.append((0.1 * k, u.copy()))
    return sum(t * v[1] for t, v in history) + history[-1][1] @ history[3][1]


def history_of_dicts(x):
    u, history = x, []
    for k in range(STEPS):
        u = advance(u, x)
        history.append({"step": k, "peak": u.max(), "label": "usual"})
    return np.array([entry["peak"] * entry["step"] for entry in history[::2]]).sum()


def history_of_instances(x):
    history = [State(0.0, x)]
    for _ in range(STEPS):
        last = history[-1]
        history.append(State(last.time + 0.1, advance(last.u, x)))
    return np.sum(np.array([state.u * state.time for state in history]) ** 2)


def history_of_named_tuples(x):
    y, samples = x[0], []
    for k in range(STEPS):
        y = advance(y, x)
        if k % 3:
            samples.append(Sample(k * x[1], y))
    return np.sum(np.array(samples) ** 2) + samples[len(samples) // 2].value


def history_with_gaps(x):
    y, readings = x[0], []
    for k in range(STEPS):
        y = advance(y, x)
        readings.append(None if k % 4 == 0 else (y, "high" if y > 0.8 else "low"))
    return sum(r[0] * (2 if r[1] == "high" else 1) for r in readings if r is not None)


def history_that_is_never_read(x):
    u, history = x.copy(), []
    for k in range(STEPS):
        u[:] = advance(u, x)
        history.append((k, u[1:]))
    return u @ u


def list_of_lists(x):
    rows = [[x[0] * i + x[1] * j for j in range(i % 5 + 1)] for i in range(STEPS)]
    return sum(math.sin(row[-1]) * len(row) for row in rows)


# Deques, stacks and queues


def delay_line(x):
    y, recent = x[0], deque([0.1], maxlen=5)
    for _ in range(STEPS):
        y = advance(y, x) - 0.1 * recent[0] + 0.01 * np.mean(recent)
        recent.append(y)
    return y + sum(recent) + recent[-2]


def delay_line_from_the_left(x):
    u, recent = x, deque(maxlen=4)
    for _ in range(STEPS):
        recent.appendleft(u)
        u = advance(u, x) - 0.1 * recent[-1]
    recent.rotate()
    return np.sum(np.array(recent) * np.arange(4)[:, None])


def queue_of_jobs(x):
    waiting, total = deque(), 0.0
    for k in range(STEPS):
        waiting.append((k, math.sin(k * x[0])))
        while len(waiting) > k % 4:
            start, work = waiting.popleft()
            total += (k - start + 1) * work * x[1]
    return total


def stack_of_intervals(x):
    stack, total = [(0.0, x[2], 0)], 0.0
    while stack:
        a, b, depth = stack.pop()
        if depth < 2 + (a < 0.6):
            stack.extend([(a, (a + b) / 2, depth + 1), ((a + b) / 2, b, depth + 1)])
        else:
            total += (b - a) * math.exp(a * x[0])
    return total


def edited_list(x):
    values = [x[0] * k + x[1] for k in range(STEPS)]
    values.insert(7, x[2])
    del values[3]
    del values[10:14]
    first = values.pop(0) * values.pop(5) * values.pop()
    values.reverse()
    values = values + [first] * 70
    return np.array(values) ** 2 @ np.arange(len(values))


def from_arrays(x):
    rows = np.outer(np.arange(STEPS), x).tolist()
    return sum(a * b + math.sin(c) for a, b, c in rows) + list(x)[1]


# Objects that change, and refer to each other


class Particle:
    def __init__(self, position, mass):
        self.position, self.velocity, self.mass = position, 0.0, mass


class Spring:
    def __init__(self, a, b, stiffness):
        self.a, self.b, self.stiffness = a, b, stiffness

    def pull(self, dt):
        force = self.stiffness * (self.b.position - self.a.position - 1.0)
        self.a.velocity += dt * force / self.a.mass
        self.b.velocity -= dt * force / self.b.mass


def chain_of_springs(x):
    particles = [Particle(k + x[0] * math.sin(k), 1 + x[2] * (k % 3)) for k in range(STEPS)]
    springs = [Spring(a, b, 2 + x[1]) for a, b in zip(particles, particles[1:])]
    for _ in range(STEPS):
        for spring in springs:
            spring.pull(0.05)
        for particle in particles:
            particle.position += 0.05 * particle.velocity
    return sum(p.velocity**2 for p in particles) + springs[3].b.position


class Ball:
    def __init__(self, position):
        self.position, self.velocity = np.array(position), np.zeros(3)


def balls_updated_in_place(x):
    balls = [Ball(x * k) for k in range(20)]
    for _ in range(STEPS):
        for ball in balls:
            for other in balls:
                if other is not ball:
                    ball.velocity += 1e-3 * np.tanh(other.position - ball.position)
        for ball in balls:
            ball.position = ball.position + ball.velocity
            ball.velocity[0] *= 0.9
    return sum(ball.position @ ball.velocity for ball in balls)


def one_object_twice(x):
    particles = []
    for k in range(STEPS):
        particle = Particle(x[0] * k, 1.0)
        particles.append(particle)
        particles.append(particle)
    for particle in particles:
        particle.position = math.sin(particle.position) + x[1]
    return sum(p.position for p in particles) + particles.index(particles[5])


def dicts_that_change(x):
    cells = [{"level": x[0] + 0.01 * k, "visits": 0} for k in range(STEPS)]
    for k in range(3 * STEPS):
        cell = cells[k * 7 % STEPS]
        cell["level"] = advance(cell["level"], x)
        cell["visits"] += 1
    return sum(cell["level"] * cell["visits"] for cell in cells)


class Source:
    def __init__(self, rate):
        self.rate = rate

    def act(self, y):
        return y + 0.1 * self.rate


class Store:
    def __init__(self, leak):
        self.leak, self.level = leak, 0.0

    def act(self, y):
        self.level = self.leak * self.level + 0.1 * y
        return math.sin(y) + self.level


def several_classes(x):
    parts, y = [Source(x[0] * k) if k % 3 else Store(x[1]) for k in range(STEPS)], x[2]
    for _ in range(STEPS):
        for part in parts:
            y = 0.5 * part.act(y)
    return y + sum(part.level for part in parts if isinstance(part, Store))


class Link:
    def __init__(self, value, following):
        self.value, self.following = value, following


def linked_list(x):
    head, total = None, 0.0
    for k in range(STEPS):
        head = Link(x[0] * k + x[1], head)
    while head is not None:
        total, head = math.sin(total + head.value), head.following
    return total


class Branch:
    def __init__(self, key):
        self.key, self.children = key, [None, None]


def search_tree(x):
    root, total = Branch(x[0]), 0.0
    for k in range(STEPS):
        key, node = math.sin(k * k + x[1]), root
        while node.children[int(key > node.key)] is not None:
            node = node.children[int(key > node.key)]
        node.children[int(key > node.key)] = Branch(key)
        total += key * node.key
    return total


class Agent:
    def __init__(self, crowd, opinion):
        self.opinion, self.friends = opinion, []
        crowd.append(self)


def graph_of_agents(x):
    crowd = []
    for k in range(STEPS):
        Agent(crowd, math.sin(k * x[0]))
    for k in range(3 * STEPS):
        crowd[k % 31].friends.append(crowd[k * k % STEPS])
    for _ in range(5):
        for agent in crowd:
            for friend in agent.friends:
                agent.opinion += x[2] * 0.1 * (friend.opinion - agent.opinion)
    return sum(agent.opinion**2 for agent in crowd)


def grid_of_lists(x):
    grid = [[x[0] * i + j for j in range(20)] for i in range(20)]
    for i in range(1, 20):
        for j in range(1, 20):
            grid[i][j] = math.sin(grid[i - 1][j] * x[1]) + 0.5 * grid[i][j - 1]
    return grid[-1][-1]


def swapped_lists(x):
    old, new = [x[0]] * 70, [0.0] * 70
    for _ in range(STEPS):
        for k in range(1, 70):
            new[k] = math.sin(old[k - 1] + x[1]) + 0.3 * old[k]
        old, new = new, old
    return sum(old)


# Sorting and heaps


@dataclass(order=True)
class Event:
    time: float
    size: float = field(compare=False)


def sorted_by_key(x):
    samples = [Sample(k % 7, math.sin(k * x[0])) for k in range(STEPS)]
    samples.sort(key=operator.attrgetter("time"), reverse=True)
    ranked = sorted(samples)
    best = max(samples, key=lambda sample: sample.value)
    return sum(k * a.value * b.value for k, (a, b) in enumerate(zip(samples, ranked))) + best.time


def heap_of_tuples(x):
    heap, total = [(x[0], 0), (x[2], 1), (0.1, 2)], 0.0
    heapq.heapify(heap)
    for k in range(STEPS):
        time, source = heapq.heappop(heap)
        total += math.sin(time) * source
        heapq.heappush(heap, (time + 1.1 + math.sin(k * x[1]), source))
    return total


def heap_of_events(x):
    heap, total = [], 0.0
    for k in range(STEPS):
        heapq.heappush(heap, Event(k % 5, math.sin(k * x[0])))
    while heap:
        total = 0.9 * total + heapq.heappop(heap).size
    return total


def kept_in_order(x):
    values = []
    for k in range(STEPS):
        bisect.insort(values, math.sin(k * x[0] + 0.1))
    return values[bisect.bisect_left(values, x[1])] * values[7]


# Long lists from outside


class Pipe:
    def __init__(self, k):
        self.ends, self.weight = (k % 3, k * k % 3), 0.01 * (k % 9)
        self.profile, self.taps = np.arange(1.0 + k % 2, 4.0), list(range(k % 4))
        self.valve = Source(0.1 * k) if k % 5 else None

    def flow(self, u):
        a, b = self.ends
        gain = self.profile[-2] + sum(self.taps) + (self.valve.rate if self.valve else 0)
        return self.weight * gain * (u[b] - u[a])


class Pump(Pipe):
    def flow(self, u):
        return -0.5 * super().flow(u) + 0.01


PIPES = [Pump(k) if k % 4 == 1 else Pipe(k) for k in range(70)]
READINGS = [{"time": k, "value": 0.1 * k if k % 2 else k, "unit": "m"} for k in range(70)]
PAIRS = tuple((k % 3, 0.1 * k) for k in range(70))


def objects_from_outside(x):
    u = x.copy()
    for pipe in PIPES:
        if pipe is not PIPES[2]:
            u[pipe.ends[0]] += 0.1 * pipe.flow(u)
    return u @ u + PIPES[-1].flow(x)


def dicts_from_outside(x):
    return sum(math.sin(x[0] * r["time"]) * r["value"] for r in READINGS if r["unit"] == "m")


def tuples_from_outside(x):
    return sum(x[k] ** 2 * weight for k, weight in PAIRS)


# Changes to what came from outside. Each program first resets what it changes.

NODES = [Particle(0.0, 1.0 + k % 3) for k in range(70)]
RODS = [Spring(NODES[k], NODES[(k * k + 1) % 70], 0.5) for k in range(70)] * 2
BALLS = [Ball([0.0, 0.0, 0.0]) for _ in range(70)]
LOG, WINDOW = [], deque([0.0], maxlen=3)
LEVELS, GRID = [0.0] * 70, [[0.0] * 5 for _ in range(70)]


def outside_objects_written(x):
    for k, node in enumerate(NODES):
        node.position, node.velocity = k * x[0], 0.0
    for _ in range(STEPS):
        for rod in RODS:
            rod.pull(0.01 * x[2])
        for node in NODES:
            node.position += 0.01 * node.velocity
    return sum(math.sin(node.position) for node in NODES)


def outside_arrays_written(x):
    for ball in BALLS:
        ball.position[:] = 0.1
    for k in range(3 * STEPS):
        BALLS[k % 70].position += np.sin(x * k + BALLS[k * k % 70].position)
    return sum(ball.position @ ball.position for ball in BALLS)


def outside_history(x):
    y = x[0]
    for k in range(STEPS):
        y = advance(y, x)
        LOG.append((k, y))
        WINDOW.append(y * y)
    return LOG[-1][1] * LOG[-3][1] + WINDOW[0]


def outside_lists_written(x):
    for k in range(70):
        LEVELS[k] = math.sin(k * x[0]) + (LEVELS[k - 1] if k else 0.0)
    for row, level in zip(GRID, LEVELS):
        for j in range(len(row)):
            row[j] = level * j * x[1]
    return sum(row[-1] ** 2 for row in GRID)


# Dicts whose keys only the run knows, and arrays as arguments


def sparse_assembly(x):
    entries = {}
    for k in range(3 * STEPS):
        key = (k % 7, k * k % 5)
        entries[key] = entries.get(key, 0.0) + math.sin(k * x[0])
    return sum(value**2 * x[(i + j) % 3] for (i, j), value in entries.items()) + len(entries)


def memo_of_integers(x):
    known = {1: x[0]}
    for k in range(STEPS):
        n = k * k % 23
        if n not in known:
            known[n] = math.sin(n * x[1])
        known[n] *= 1 + 0.1 * x[2]
    return sum(known.values()) * known[1] + sum(known)


def cell_lists(x):
    cells = {}
    for k in range(STEPS):
        position = 3 * math.sin(k * x[0]) + 0.01
        cells.setdefault((math.floor(position), 0), []).append(position)
    return sum(a * b for members in cells.values() for a in members for b in members[:2])


def rates(a, b, c, scale=1.0):
    return np.array([b - a, a * (1 - c), a * b]) * scale


def starred_arrays(x):
    u = np.exp(x)
    for _ in range(STEPS):
        u = u + 0.01 * rates(*u, *x[:1])
    first, *others = u
    return first * others[1] + rates(*x)[2]


def starred_lists(x):
    return sum(rates(*row)[1] for row in np.outer(np.arange(STEPS), x).tolist())


PROGRAMS = {
    name: f
    for name, f in list(globals().items())
    if getattr(getattr(f, "__code__", None), "co_varnames", ())[:1] == ("x",)
}
