"""The fast paths give what the handlers give, and leave them little to do."""

import collections
import dataclasses
import enum
import functools
import gc
import math
import operator
import sys
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

import s2sad
from s2sad.compile.compiler import compiler_for
from s2sad.interpreter import copying, record, recording
from s2sad.interpreter.fast import flat_tape
from s2sad.rules.registry import Elementwise, all_rules

X = np.array([0.7, -1.3, 0.4])
REPEATS = 40  # enough for the operations to be no longer observed, and for shortcuts


@pytest.fixture(autouse=True)
def nothing_is_compiled(monkeypatch):
    monkeypatch.setenv("S2SAD_DISABLE", "pieces")


def differences(function, x):
    steps = 1e-6 * np.eye(len(x))
    return [(function(x + step) - function(x - step)) / 2e-6 for step in steps]


def repeated(body):
    def function(x):
        total = 0.0
        for k in range(REPEATS):
            total = total + body(x, k)
        return total

    return function


def handled(monkeypatch):
    """Return the list of the callees that the handlers get from now on."""
    callees, find = [], recording.handler_of
    monkeypatch.setattr(recording, "handler_of", lambda f: callees.append(f) or find(f))
    return callees


@dataclasses.dataclass(frozen=True)
class Vector:
    x: float
    y: float = 0.5

    def __add__(self, other):
        return Vector(self.x + other.x, y=self.y + other.y)

    def __rmul__(self, factor):
        return Vector(factor * self.x, factor * self.y)

    def __getitem__(self, k):
        return self.y if k else self.x

    @property
    def length(self):
        return math.hypot(self.x, self.y)


class Body:
    __slots__ = ("mass", "speed")

    def __init__(self, mass, speed=2.0):
        self.mass, self.speed = mass, speed

    def energy(self, /, power=2, *, scale=0.5):
        return scale * self.mass * self.speed**power


class Named(dict):
    def __getattr__(self, name):
        return self[name]


Pair = collections.namedtuple("Pair", "first second")


def arithmetic(x, k):
    a, b = x[0], float(x[-2])
    return max(a, b) * abs(b) ** 1.5 / (k + 1) - math.sin(a % 0.3) + np.exp(-a) * (a > b)


def objects(x, k):
    body = Body(x[0], speed=x[1])
    body.mass += x[2]
    moved = 2 * Vector(x[0]) + Vector(x=x[1], y=x[2])
    return body.energy() + Body(x[1]).energy(3, scale=x[2]) + moved.length * moved[k % 2]


def containers(x, k):
    items, table = [x[0]], {"a": x[1]}
    items.append(table.get("a") * x[2])
    table[k] = items.pop() * len(items)
    for position, item in enumerate(items):
        table[k] += item * position
    return Pair(table[k], second=items[0]).first * Pair(items[0], k).first


def elements(x, k):
    x[1:][1] = 0.9 * x[-1] + 0.1 * np.sin(x[0] * x[1])
    x[0], x[1] = x[1], x[0]
    return x[2]


def whole_arrays(x, k):
    return (np.sin(x[::-1]) * x[0] / (2 + x * x) - x[1:2] ** 2)[k % 3]


@pytest.mark.parametrize("body", [arithmetic, objects, elements, whole_arrays, containers])
def test_everyday_operations_do_not_reach_the_handlers(body, monkeypatch):
    function, callees = repeated(body), handled(monkeypatch)
    gradient = s2sad.grad(function)
    expected = differences(function, X)
    assert_allclose(gradient(X.copy()), expected, rtol=1e-6)
    monkeypatch.setitem(globals(), "REPEATS", 1000)
    callees.clear()
    gradient(X.copy())
    assert len(callees) < 250


@pytest.mark.parametrize("body", [arithmetic, objects, elements, whole_arrays, containers])
def test_other_modes_agree_with_the_handlers(body, monkeypatch):
    function, tangent = repeated(body), np.array([1.0, 2.0, -1.0])
    fast = [how(function)(X.copy(), tangent=tangent) for how in (s2sad.jvp, s2sad.hvp)]
    monkeypatch.setenv("S2SAD_DISABLE", "promote")
    for how, found in zip((s2sad.jvp, s2sad.hvp), fast):
        assert_allclose(np.hstack(found), np.hstack(how(function)(X.copy(), tangent=tangent)))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:floating point number truncated")
def test_each_elementwise_rule_gives_the_same_slopes_on_the_flat_tape():
    rules = [r for r in all_rules() if isinstance(r, Elementwise) and flat_tape.operands_of(r)]
    assert len(rules) > 80
    for rule in rules:
        function = rule.function

        def apply(*args, function=function):
            for _ in range(12):
                result = function(*args)
            return result

        for args in [(0.3, 0.6), (1.7, -0.4), (0.0, 0.0)]:
            args = args[: flat_tape.operands_of(rule)]
            try:
                with np.errstate(all="raise"):
                    if not isinstance(function(*args), float):
                        continue
            except (ValueError, TypeError, ArithmeticError):
                continue
            wrt = tuple(range(len(args)))
            fast, slow = (
                record(c, apply, args, {}, wrt)[1](1.0) for c in (compiler_for("auto"), None)
            )
            assert_allclose(fast, slow, rtol=1e-13, err_msg=f"{function} at {args}")


def test_zero_times_an_infinite_slope_is_zero():
    def body(x, k):
        return 0.0 * math.sqrt(x[0] - 0.7) + (np.sqrt(abs(x) - 0.4) * 0)[2] + x[1]

    assert_allclose(s2sad.grad(repeated(body))(X), [0, REPEATS, 0])


def test_a_long_tape_can_be_swept_again():
    def function(x):
        kept = [x * k for k in range(20_000)]
        return sum(kept[::2])

    _, pullback = s2sad.vjp(function)(1.5)
    assert pullback(1.0) == sum(range(0, 20_000, 2)) == pullback(2.0) / 2


def test_a_method_that_declines_is_called_once():
    calls = []

    class Shy:
        def __add__(self, other):
            calls.append("add")
            return NotImplemented

    class Bold:
        def __init__(self, value):
            self.value = value

        def __radd__(self, other):
            return self.value**2

    gradient = s2sad.grad(repeated(lambda x, k: Shy() + Bold(x[0])))(X)
    assert_allclose(gradient, [2 * 0.7 * REPEATS, 0, 0])
    assert len(calls) == REPEATS


def test_an_heir_on_the_right_goes_first():
    class Heir(Vector):
        def __radd__(self, other):
            return Vector(self.x * other.x)

    def body(x, k):
        return (Vector(x[0]) + (Heir if k > 30 else Vector)(x[1])).x

    assert_allclose(s2sad.grad(repeated(body))(X), differences(repeated(body), X))


def test_a_class_that_gains_a_property_is_noticed():
    @dataclasses.dataclass
    class Box:
        value: float

    def square(box, value):
        box.squared = value * value

    def body(x, k):
        if k == 30:
            Box.value = property(operator.attrgetter("squared"), square)
        return Box(x[0]).value

    assert_allclose(s2sad.grad(repeated(body))(X), [30 + 10 * 2 * 0.7, 0, 0])


def test_a_rule_that_is_given_during_the_call_is_used():
    def helper(y):
        return 2 * y

    def body(x, k):
        if k == 30:
            s2sad.rrule(helper)(lambda y: (2 * y, lambda d: (5 * d,)))
        return helper(x[0])

    assert_allclose(s2sad.grad(repeated(body))(X), [30 * 2 + 10 * 5, 0, 0])


class Kind(enum.Enum):
    SOFT = 3.0


class Lazy:
    def __init__(self, value):
        self.value = value

    @functools.cached_property
    def square(self):
        return self.value * self.value


class Wrong:
    def __init__(self, is_wrong):
        return 1 if is_wrong else None  # noqa: PLE0101


def test_attributes_that_run_code_keep_their_derivatives():
    def body(x, k):
        lazy = Lazy(x[0])
        return Named(a=x[1]).a * lazy.square * lazy.square * Kind.SOFT.value + x[2].real

    assert_allclose(s2sad.grad(repeated(body))(X), differences(repeated(body), X), rtol=1e-6)


@pytest.mark.parametrize(
    "body",
    [
        lambda x, k: x[k // 13],
        lambda x, k: float(x[0]) / (k - 39),
        lambda x, k: math.sqrt(x[0] + 38 - k),
        lambda x, k: Body(*[x[0]] * (1 + 2 * (k == 39))).mass,
        lambda x, k: (Body(x[0]).energy if k < 39 else Body(x[0]).__init__)(scale=1.0),
        lambda x, k: (Body(x[0]) if k < 39 else Body.__new__(Body)).mass,
        lambda x, k: Named(a=x[0]).a if k < 39 else Named().a,
        lambda x, k: Wrong(k == 39) and x[0],
        lambda x, k: (Vector(x[0]) if k < 39 else 2 * Body(x[0]))[0],
        lambda x, k: operator.setitem(x if k < 39 else np.broadcast_to(x, 3), 0, 1.0) or x[0],
    ],
)
def test_errors_are_pythons(body):
    with pytest.raises(Exception) as plain:  # noqa: PT011
        repeated(body)(X.copy())
    with pytest.raises(plain.type) as found:
        s2sad.grad(repeated(body))(X.copy())
    assert str(found.value) == str(plain.value)


def test_an_active_key_is_refused_however_late():
    def body(x, k):
        return {0.7: x[1]}[x[0] if k == 39 else 0.7]

    with pytest.raises(s2sad.DifferentiationError, match="a lookup by value"):
        s2sad.grad(repeated(body))(X)


def test_a_late_tie_is_flagged_at_its_line():
    def body(x, k):
        y = x[0] * 2 - (1.4 if k == 39 else 0.0)
        return 0.0 if y == 0 else y

    with pytest.warns(s2sad.GradientWarning, match="0.0 if y == 0 else y"):
        s2sad.grad(repeated(body))(X)


def test_references_are_given_back():
    constant, watched = 1.25, []

    def body(x, k):
        body = Lazy(x[0] * constant)
        watched.append(weakref.ref(body))
        return objects(x, k) + body.value

    gradient = s2sad.grad(repeated(body))
    gradient(X)
    before = [sys.getrefcount(each) for each in (constant, Vector, Body.energy)]
    gradient(X)
    gc.collect()
    assert not any(each() for each in watched)
    after = [sys.getrefcount(each) for each in (constant, Vector, Body.energy)]
    assert all(map(operator.le, after, before))


def test_a_generator_that_outlives_the_call_goes_on_as_plain_code():
    def halves(y):
        while True:
            yield (y := y / 2)

    def function(y):
        steps = halves(y)
        return sum(next(steps) for _ in range(20)), steps

    gradient, steps = s2sad.grad(function, has_aux=True)(1.0)
    assert (gradient, next(steps)) == (1 - 2.0**-20, 2.0**-21)


def test_a_large_graph_of_constants_is_not_searched_at_each_call(monkeypatch):
    table = collections.ChainMap({k: [float(k)] for k in range(5000)})
    seen, reachable = [], recording.reachable
    monkeypatch.setattr(
        recording, "reachable", lambda *args: (seen.append(x) or x for x in reachable(*args))
    )
    gradient = s2sad.grad(repeated(lambda x, k: table[k][0] * x[0]))(X)
    assert_allclose(gradient, [sum(range(REPEATS)), 0, 0])
    assert len(seen) < 3 * 10_000


class Unseen:
    """Keeps a loop from being compiled."""

    def __getattribute__(self, name):
        return 0.0


class Rows:
    def __init__(self, count):
        self.u, self.last = np.ones((count, 20)), 0.0

    def fill(self, t, rate):
        for j in range(20):
            self.u[t, j] = rate * self.u[t - 1, j]
        self.last = rate * t


def test_a_piece_gives_way_rather_than_copy_a_large_array_for_each_row(monkeypatch):
    def function(rate):
        rows = Rows(2000)
        for t in range(1, 200):
            rows.fill(t, rate + Unseen().zero)
        return rows.u[199, 0]

    monkeypatch.setenv("S2SAD_DISABLE", "")
    monkeypatch.setattr(copying, "_is_copying_time", lambda seconds, copying: True)
    copies, copy = [], s2sad.interpreter.pieces.Backup
    monkeypatch.setattr(s2sad.interpreter.pieces, "Backup", lambda a: copies.append(1) or copy(a))
    assert_allclose(s2sad.grad(function)(0.99), 199 * 0.99**198)
    assert len(copies) < 40


@pytest.mark.parametrize("flatten", [np.ravel, lambda u: u.reshape(-1), lambda u: u.T.ravel()])
def test_one_element_of_a_ravel_needs_no_adjoint_of_its_own(flatten, monkeypatch):
    def function(x):
        u = np.ones((2, 3, 2)) * x[:, None]
        for t in range(-12, 12):
            u[t % 2, 1, 0] = np.sin(flatten(u)[t]) + x[0] * u[0, 1, 0]
        return u.sum()

    monkeypatch.setenv("S2SAD_DISABLE", "")
    gradient = s2sad.grad(function, backend="numpy")
    assert_allclose(gradient(X), differences(function, X), rtol=1e-6)
    assert "zeros" not in gradient.source(X).partition("in zip(")[2].partition("\n        #")[0]
