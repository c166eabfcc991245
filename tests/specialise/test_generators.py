"""Generators compile, even infinite ones, and run exactly as far as they do in Python."""

import contextlib
import itertools
from collections import namedtuple

import numpy as np
import pytest
from tiers import assert_compiled, assert_right, assert_right_in_every_mode

import s2sad

DATA = np.linspace(0.0, 1.0, 12).reshape(4, 3)
Row = namedtuple("Row", "a b c")


def evolve(x):
    print("start")
    while True:
        x = np.sin(x) + 0.1 * x[0]
        print("step")
        yield x
        print("resumed")


def limited(x, steps):
    for _ in range(steps):
        x = x * np.cos(x[1])
        if x[0] > 100:
            return
        yield x
    print("ended")


def data_first(x):
    return sum(np.sum((state - row) ** 2) for row, state in zip(DATA, evolve(x)))


def generator_first(x):
    return sum(np.sum((state - row) ** 2) for state, row in zip(evolve(x), DATA))


def no_data(x):
    return x @ x + sum(row @ state for row, state in zip(DATA[:0], evolve(x)))


def ends_before_the_data(x):
    return sum(k * state @ row for k, state, row in zip(range(9), limited(x, 2), DATA))


def two_generators(x):
    total = 0.0
    for a, b in zip(limited(x, 5), limited(2 * x, 3)):
        total += a @ b
    return total


def sliced(x):
    return sum(state @ x for state in itertools.islice(evolve(x), 1, 6, 2))


def breaks(x):
    for k, state in enumerate(evolve(x)):  # noqa: B007
        if k == 3:
            break
    else:
        state = 0 * x
    return state @ x


def returns_from_the_loop(x):
    for state in evolve(x):
        if state[2] < 0.8:
            return state @ state


def delegates(x):
    def both():
        yield x * 2
        yield from limited(x, 2)
        yield from evolve(x)

    return sum(state[0] * state[1] for _, state in zip(range(5), both()))


def pulled(x):
    states, total = evolve(x), 0.0
    next(states)
    for row in DATA:
        total += next(states) @ row
    return total


def pulled_to_the_end(x):
    states, total = limited(x, 3), 0.0
    while True:
        try:
            total += next(states) @ x
        except StopIteration:
            return total


def searched(x):
    return next(v * v for v in x if v > 1) + next((v for v in x if v > 9), 2.0) * x[0]


def primed(x):
    times, factors = iter(np.linspace(0, 1, 5) * x[0]), iter([1.0, 2.0, 3.0])
    last = next(times)
    for time in times:
        x, last = x + np.sin(x) * (time - last) * next(factors, 0.5), time
    return x @ x


def smoothing():
    mean = yield
    while True:
        mean = 0.5 * (mean + (yield mean))


def sent(x):
    smoother = smoothing()
    next(smoother)
    for _ in range(len(x)):
        x = np.sin(smoother.send(x))
    return x @ next(itertools.islice(evolve(x), 3, None)) * dict(zip("ab", x))["b"]


def tidy(x):
    try:
        with np.errstate(all="ignore"):
            while True:
                x = np.sin(x) + 0.1
                yield x
    except ValueError:
        print("not this")
    finally:
        print("closed")


def closed_with_the_loop(x):
    total = sum(state @ x for state in itertools.islice(tidy(x), 3))
    print("summed")
    for k, state in enumerate(tidy(2 * x)):  # noqa: B007
        print(k)
        if k == 2:
            break
    print("left")
    return total * state[0]


def lazy_tools(x):
    total = 0.0
    for k in itertools.count(1):
        total += x[0] ** k
        if k > 2:
            break
    total += sum(x[i] * x[j] ** 2 for i, j in itertools.product(range(3), range(len(x))))
    total += sum(x[i] * x[j] for i, j in itertools.combinations(range(len(x)), 2))
    total += sum(a * b for a, b in itertools.pairwise(x))
    total += sum(v * v for v in itertools.accumulate(itertools.chain(x, [2.0])))
    total += sum(itertools.takewhile(lambda v: v < 1, x)) + sum(filter(lambda v: v > 0, x))
    return total + sum(itertools.starmap(pow, zip(x, itertools.repeat(3))))


class Clock:
    def __init__(self, rate):
        self.rate, self.time = rate, 0.0

    def __iter__(self):
        return self

    def __next__(self):
        if self.time > 2:
            raise StopIteration
        self.time += self.rate
        return self.time


class Trajectory:
    def __init__(self, x):
        self.x = x

    def __iter__(self):
        yield from limited(self.x, 3)


def own_iterables(x):
    return sum(t * t for t in Clock(x[0])) + sum(k * s @ x for k, s in enumerate(Trajectory(x)))


def rows_as_named_tuples(x):
    return sum(row.a * x[0] ** 2 + row.c for row in map(Row._make, DATA * x))


class Model:
    def __init__(self, gain):
        self.gain = gain

    @contextlib.contextmanager
    def scaled(self, factor):
        before = self.gain
        self.gain = before * factor
        print("in")
        try:
            yield before
        finally:
            self.gain = before + 0.1 * self.gain
            print("out")


def managed(x):
    model = Model(x[0])
    for _ in range(3):
        with model.scaled(x[1]) as before:
            x = np.sin(model.gain * x) + before
    with model.scaled(2.0):
        return x @ x * model.gain


@contextlib.contextmanager
def forgiving(notes):
    try:
        yield
    except ValueError:
        notes["failures"] += 1


def exceptions_reach_the_manager(x):
    model, notes = Model(x[2]), {"failures": 0}
    for k in range(3):
        with forgiving(notes), model.scaled(x[0]):
            if x[k] < 0:
                raise ValueError("negative")
            x = x * model.gain
        with contextlib.suppress(KeyError):
            x = x + notes["missing"]
    return x @ x * notes["failures"] * model.gain


COMPILED = [
    *(data_first, generator_first, no_data, ends_before_the_data, two_generators, sliced, breaks),
    *(returns_from_the_loop, delegates, pulled, pulled_to_the_end, searched, lazy_tools),
    *(own_iterables, rows_as_named_tuples, managed, exceptions_reach_the_manager, primed, sent),
    closed_with_the_loop,
]


@pytest.mark.parametrize("f", COMPILED)
def test_it_is_one_piece(f):
    assert_compiled(f)


@pytest.mark.slow
@pytest.mark.parametrize("f", COMPILED)
def test_it_is_right_in_every_mode_and_as_native_code(f):
    assert_right_in_every_mode(f)
    assert_compiled(f, backend="auto")


def goes_on_after_a_break(x):
    states, total = evolve(x), 0.0
    for _, state in zip(range(2), states):
        total += state[0]
    for state in itertools.islice(states, 2):
        total *= state[1]
    return total + next(states)[2]


def cleans_up_late(x):
    def guarded():
        try:
            yield from evolve(x)
        finally:
            print("closed")

    states = guarded()
    total = sum(state @ x for state in itertools.islice(states, 2))
    print("summed")
    states.close()
    return total


def is_kept_beyond_the_loop(x):
    kept = [tidy(x)]
    total = sum(state @ x for state in itertools.islice(kept[0], 3))
    print("summed")
    kept[0].close()
    return total


def skips_steps(x):
    def sampled():
        for k in range(9):
            if k % 3 == 0:
                yield x * k

    samples = sampled()
    return sum([next(samples) @ x for _ in range(3)])


def writes_what_is_zipped(x):
    weights = np.ones(3)

    def spoiling():
        for k in range(3):
            weights[k] = 5.0
            yield x[k]

    return sum(w * v * v for w, v in zip(weights, spoiling()))


@pytest.mark.parametrize(
    "f",
    [
        goes_on_after_a_break,
        cleans_up_late,
        is_kept_beyond_the_loop,
        skips_steps,
        writes_what_is_zipped,
    ],
)
def test_harder_uses_are_right_on_some_route(f):
    assert_right(f)


def test_a_dump_of_a_loop_over_an_infinite_generator_runs():
    x, namespace = np.array([0.7, -0.4, 1.3]), {}
    exec(s2sad.grad(breaks).source(x), namespace)
    value, pullback = namespace["breaks_vjp"](x)
    assert value == pytest.approx(breaks(x))
    assert pullback(1.0) == pytest.approx(s2sad.grad(breaks)(x))
