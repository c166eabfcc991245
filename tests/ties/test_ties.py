"""A gradient that hangs on a tie is flagged at that line, and harmless ties are not."""

import contextlib
import dataclasses
import functools
import inspect
import json
import math
import warnings

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose

import s2sad
from s2sad.compile.ties import watching

ZEROS, POINTS = np.zeros(3), np.array([0.3, 1.1, -0.7])


def special_case(v):
    angle = np.linalg.norm(v)
    if angle == 0:  # here
        return 0.0
    return np.sin(angle) * v[0] / angle


def small_square(v):
    total = 0.0
    for k in range(2):
        if v @ v < 1e-9:  # here
            continue
        total += v[k]
    return total


TOLERANCE, PIVOT = 1e-9, 0.3


def tolerance_in_a_nest(v):
    total = 0.0
    for i in range(3):
        for j in range(i):
            if abs(v[i] - v[j]) > TOLERANCE:  # here
                total += v[i] - v[j]
    return total


def three_ways_in_a_nest(v):
    total = 0.0
    for i in range(3):
        for _ in range(2):
            total += v[i] if v[i] > PIVOT else v[i] if v[i] < PIVOT else PIVOT  # here
    return total


def cosine_near_one(v):
    cosine = np.cos(v[0] - 0.3)
    return 0.0 if cosine > 1 - 1e-10 else np.arccos(cosine)  # here


def masked(v):
    is_zero = v == 0  # here
    return np.sum(np.where(is_zero, 1.0, np.expm1(v) / (v + is_zero)))


def on_neither_side(v):
    return np.sum(v[v > 0]) + np.sum(np.sin(v)[v < 0])  # here


def positive_lengths(v):
    return np.sum(np.where(v * v > 0, v, 0.0))  # here


def positive_rate(v):
    return -np.expm1(-v[0]) / v[0] if v[0] > 0 else 1.0  # here


def by_truth(v):
    return v[1] + (v[0] if v[0] else 0.0)  # here


def by_any(v):
    return np.sum(v) if v.any() else 0.0  # here


def by_tolerance(v):
    return 0.0 if np.allclose(v, 0.0) else np.sum(v)  # here


def by_closeness(v):
    return 1.0 if math.isclose(v[0], 0.3) else v[0] / 0.3  # here


def by_membership(v):
    return 0.0 if v[0] in (0.0, 2.0) else v[0]  # here


def after_a_write(v):
    v += 1.0
    v *= 2.0
    return 2.0 if v[0] == 2.0 else v[0]  # here


def bisection(v):
    low, high = 0.0, 10.0
    while high - low > 1e-6:
        middle = (low + high) / 2
        if 1e7 * (middle**3 - v[1]) > 0:  # here
            high = middle
        else:
            low = middle
    return middle + v[0]


def bisection_of_arrays(v):
    low, high = np.zeros(3), v + 5
    for _ in range(30):
        middle = (low + high) / 2
        is_over = middle**3 > v + 2  # here
        low, high = np.where(is_over, low, middle), np.where(is_over, middle, high)
    return np.sum(low)


def warm_start(v):
    root = math.sqrt(1.1)
    while abs(root * root - v[1]) > 1e-12:  # here
        root = (root + v[1] / root) / 2
    return root + v[0]


def with_noise(v):
    noise = np.random.normal(size=3)
    print(end="")
    return np.sum(noise) if v[0] == 0 else noise @ v  # here


DOUBTFUL = [
    *((f, ZEROS) for f in (special_case, small_square, masked, by_truth, by_any, by_tolerance)),
    *((f, ZEROS) for f in (by_membership, after_a_write, with_noise)),
    *((f, ZEROS) for f in (on_neither_side, positive_lengths, positive_rate)),
    *((f, POINTS) for f in (cosine_near_one, by_closeness, bisection, bisection_of_arrays)),
    (warm_start, POINTS),
    (tolerance_in_a_nest, ZEROS),
    (three_ways_in_a_nest, POINTS),
    (special_case, ZEROS.astype(np.float32)),
]


def distance_to_itself(x):
    total = 0.0
    for i in range(len(x)):
        for j in range(len(x)):
            r = np.sqrt((x[i] - x[j]) ** 2)
            if r > 1e-12:
                total += 1 / r
    return total


def diagonal_of_distances(x):
    r = np.abs(x[:, None] - x)
    return np.sum(1 / r[r != 0])


def newton(x):
    total = 0.0
    for a in np.linspace(1, 3, 40) * x[1]:
        root, step = 1.0, 1.0
        while abs(step) > 1e-14:
            step = (root * root - a) / (2 * root)
            root -= step
        total += root
    return total


def fixed_point(x):
    y = 0.0
    for _ in range(200):
        y, last = 0.5 * np.cos(y) * x[1], y
        if y == last:
            break
    return y


def empty_bucket(x):
    level, outflow = np.zeros(2), 0.0
    for day in range(12):
        level = np.maximum(level + x[1] * (day % 5 == 4) - 0.8, 0.0)
        if level[0] > 0:
            outflow += x[0] * level[0]
    return outflow


def fine_crossing(x):
    height, total = x[1], 0.0
    for _ in range(3000):
        height -= 7e-4
        total += height**2 if height > 0 else 0.0
    return total


def kinks(x):
    return max(x[0], 0.3) + abs(x[0] - 0.3) + np.max([x[0], 0.3]) + sorted([x[0], 0.3])[0]


def rectified(x):
    z = x - POINTS
    return np.sum(np.where(z[:2] > 0, z[:2], 0.0))


def checked(x):
    assert abs(x[0] - 0.3) < 1e-9 and np.allclose(x, POINTS)
    if x[0] < 0.3 or np.any(x > 1.1):
        raise ValueError("out of range")
    return x @ x


def silenced(x):
    first = 1.0 if s2sad.stop_gradient(x[0]) == 0.3 else 2.0
    return first * np.sum(np.where(s2sad.stop_gradient(x == 0.3), x, 2 * x))


def infinities(x):
    table = np.full(3, np.inf) + x
    return x[0] if table[0] < table[1] else x[1]


HARMLESS = [
    *(distance_to_itself, diagonal_of_distances, newton, fixed_point, empty_bucket),
    *(fine_crossing, kinks, rectified, checked, silenced, infinities),
]


def under_try(function):
    def guarded(x):
        with contextlib.nullcontext():
            return function(x * 1.0)

    return guarded


@pytest.fixture(
    params=["numpy", pytest.param("auto", marks=pytest.mark.slow), "pieces", "dispatched", "fast"]
)
def transform(request, monkeypatch):
    """Return what applies a transform of s2sad, on one of its routes."""
    disabled = {"dispatched": "promote", "fast": "pieces"}.get(request.param, "")
    monkeypatch.setenv("S2SAD_DISABLE", disabled)
    backend = "auto" if request.param in ("auto", "fast") else "numpy"
    wrap = under_try if request.param == "pieces" else lambda function: function
    return lambda how, function, **options: how(wrap(function), backend=backend, **options)


@contextlib.contextmanager
def flags():
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", s2sad.GradientWarning)
        yield seen


def marked_line(function):
    lines, first = inspect.getsourcelines(function)
    return next(first + k for k, line in enumerate(lines) if line.endswith("# here\n"))


@pytest.mark.parametrize(("function", "x"), DOUBTFUL, ids=[f.__name__ for f, _ in DOUBTFUL])
def test_doubtful_gradient_is_flagged_at_its_line(transform, function, x):
    with flags() as seen:
        transform(s2sad.grad, function)(x.copy())
    assert {(w.filename, w.lineno) for w in seen} == {(__file__, marked_line(function))}
    assert "# here" in str(seen[0].message) and "stop_gradient" in str(seen[0].message)


@pytest.mark.parametrize("function", HARMLESS)
def test_harmless_tie_is_not_flagged(transform, function):
    with flags() as seen:
        transform(s2sad.grad, function)(POINTS.copy())
    assert [str(w.message) for w in seen] == []


MODES = {
    "vjp": lambda make, f, x: make(s2sad.vjp, f)(x),
    "jvp": lambda make, f, x: make(s2sad.jvp, f)(x, tangent=np.ones(3)),
    "hvp": lambda make, f, x: make(s2sad.hvp, f)(x, tangent=np.ones(3)),
    "jacobian": lambda make, f, x: make(s2sad.jacobian, f)(x),
    "hessian": lambda make, f, x: make(s2sad.hessian, f)(x),
    "budget": lambda make, f, x: make(s2sad.grad, f, memory="1MB")(x),
    "nested": lambda make, f, x: make(s2sad.grad, lambda y: s2sad.grad(f)(y)[0])(x),
}


@pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
def test_every_mode_flags_only_the_doubtful(transform, mode):
    with flags() as seen:
        mode(transform, small_square, POINTS.copy())
        mode(transform, distance_to_itself, POINTS.copy())
        assert not seen
        mode(transform, small_square, ZEROS.copy())
    assert {w.lineno for w in seen} == {marked_line(small_square)}


def test_examination_has_no_effects(transform, capsys):
    def noisy(x, rng, log):
        print("called")
        log += 1.0
        return np.random.normal() * (x[0] if x[0] != 0 else rng.normal())

    np.random.seed(0)
    noisy(ZEROS, plain := np.random.default_rng(0), np.zeros(1))
    following = np.random.normal(), plain.normal()
    np.random.seed(0)
    with pytest.warns(s2sad.GradientWarning):
        s2sad.grad(noisy)(ZEROS, rng := np.random.default_rng(0), log := np.zeros(1))
    assert (np.random.normal(), rng.normal()) == following
    assert log == 1 and capsys.readouterr().out == "called\n" * 2


@dataclasses.dataclass
class Point:
    x: float
    y: float


class Remembering:
    last = None

    def __init__(self, key, is_same):
        self.key, self.is_same = key, is_same

    def __call__(self, x):
        if self.last is None or not self.is_same(self.key(x), self.last):
            self.last, self.result = self.key(x), np.sum(x**2)
        return self.result


MEMORIES = {
    "array_equal": (np.copy, lambda a, b: np.array_equal(a, b)),
    "all": (np.copy, lambda a, b: (a == b).all()),
    "tuple": (tuple, lambda a, b: a == b),
    "dataclass": (lambda x: Point(x[0], x[1]), lambda a, b: a == b),
    "relative": (np.copy, lambda a, b: np.max(abs(a - b)) <= 1e-12 * np.max(abs(a))),
}


@pytest.mark.parametrize("memory", MEMORIES.values(), ids=MEMORIES)
def test_remembered_result(transform, memory):
    objective = Remembering(*memory)
    gradient = transform(s2sad.grad, objective)
    for shift in range(6):
        with flags() as seen:
            assert_allclose(gradient(POINTS + shift), 2 * (POINTS + shift))
        assert not seen
    objective(POINTS)
    with pytest.warns(s2sad.GradientWarning):
        gradient(POINTS)


def test_check_grad_tries_a_gradient_after_a_plain_call():
    with flags(), pytest.raises(AssertionError, match="after a plain call"):
        s2sad.check_grad(Remembering(*MEMORIES["array_equal"]), POINTS)


def test_harmless_ties_are_examined_only_until_they_are_known(transform, monkeypatch):
    nudges, make = [], watching.Nudge.__init__
    monkeypatch.setattr(watching.Nudge, "__init__", lambda *args: nudges.append(make(*args)))
    gradient = transform(s2sad.grad, distance_to_itself)
    with flags() as seen:
        for shift in range(20):
            gradient(POINTS + shift)
        assert len(nudges) <= 4 and not seen
        gradient(np.array([0.3, 0.3, 1.0]))
    assert len(seen) == 1


def test_numpy_gives_no_warning_of_its_own_while_ties_are_counted(transform):
    def shortest(x):
        costs = np.array([np.inf, np.inf, 1.0])
        for _ in range(3):
            costs = np.where(costs + x < costs[::-1], costs + x, costs)
        return costs[2]

    with np.errstate(all="raise"):
        assert_allclose(transform(s2sad.grad, shortest)(POINTS), [0, 0, 3])


class Model:
    def __init__(self, a):
        self.a, self._gain = a, None

    @functools.cached_property
    def square(self):
        return self.a**2

    def gain(self):
        if self._gain is None:
            self._gain = self.a**2
        return self._gain


def test_cached_property_that_a_solver_fills_keeps_its_derivative():
    def root(a):
        model = Model(a)
        return scipy.optimize.brentq(lambda x: x - model.square, 0, 100)

    assert_allclose(s2sad.grad(root)(3.0), 6)


def test_cached_property_that_a_sink_fills_keeps_its_derivative():
    def saved(a):
        model = Model(a)
        json.dumps(model, default=lambda m: m.square)
        return model.square

    assert s2sad.grad(saved)(3.0) == 6


def test_number_that_a_solvers_callback_keeps_is_flagged():
    def root(a):
        model = Model(a)
        return scipy.optimize.brentq(lambda x: x - model.gain(), 0, 100)

    with pytest.warns(s2sad.GradientWarning, match="stored out of sight"):
        s2sad.grad(root)(3.0)
