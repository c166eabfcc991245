"""Attributes that may be missing, descriptors, wrappers and subclasses of dict all compile."""

import functools
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose
from tiers import X, assert_compiled, assert_right, assert_right_in_every_mode, interpreted_calls

import s2sad


class Solver:
    def __init__(self, u, **options):
        self.u = u.copy()
        self.__dict__.update(options)

    def with_work_array(self):
        if not hasattr(self, "work"):
            print("allocating")
            self.work = np.zeros(3)
        self.work += self.u
        self.u = np.sin(self.work)

    def with_last_state(self):
        last = getattr(self, "last", None)
        self.last = self.u
        self.u = np.cos(self.u) if last is None else 1.5 * self.u - 0.5 * last**2

    def asking_forgiveness(self):
        try:
            self.mean += 0.5 * (self.u - self.mean)
        except AttributeError:
            self.mean = self.u.copy()
        self.u = self.u * np.cos(self.mean)

    @functools.cached_property
    def norm(self):
        print("measuring")
        return np.sqrt(self.u @ self.u)

    def with_cached_property(self):
        self.u = np.sin(self.u) / self.norm

    def by_name(self):
        getattr(self, f"with_{self.scheme}")()
        setattr(self, "u", self.u * getattr(self, "gain", 1.0) * vars(self)["damping"])  # noqa: B010


def stepping(name):
    def f(x):
        solver = Solver(x, scheme="last_state", damping=x[0])
        for _ in range(40 * len(x) // 30):
            getattr(solver, name)()
        return solver.u @ x

    f.__name__ = name
    return f


class Fields(dict):
    def __getattr__(self, name):
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    def plus(self, factor, other):
        return Fields({name: value + factor * other[name] for name, value in self.items()})


class Bunch(dict):
    __getattr__ = dict.get
    __setattr__ = dict.__setitem__


class Doubling(dict):
    def __init__(self, scale, **items):
        super().__init__(**items)
        self.scale = scale

    def __setitem__(self, key, value):
        super().__setitem__(key, self.scale * value)

    def __missing__(self, key):
        return self.scale


def named_fields(x):
    state = Fields(h=x * 2, q=np.zeros(3))
    for _ in range(len(x)):
        slope = Fields()
        slope["h"], slope["q"] = -state.q, np.sin(state.h)
        state = state.plus(0.1, slope)
    extra = 2.0 if hasattr(state, "z") or "z" in state or len(state) != 2 else 1.0
    return state.h @ state.q * extra * getattr(state, "z", 3.0) + sum(state[k][0] for k in state)


def bunches(x):
    bunch = Bunch(a=x[0])
    bunch.b = x[1] * bunch.a
    other = Doubling(x[2], first=x[0])
    other["second"] = bunch["b"]
    other.update(third=x[1])  # which does not call __setitem__
    total = (lambda a, b: a * b)(**bunch) + (1.0 if bunch.c is None else 0.0)
    return total * other["second"] * other["unknown"] + sum(dict(other).values())


class Positive:
    def __set_name__(self, owner, name):
        self.name = f"_{name}"

    def __get__(self, instance, owner):
        return np.exp(getattr(instance, self.name))

    def __set__(self, instance, value):
        setattr(instance, self.name, np.log(value))


class Proxy:
    rate = Positive()

    def __init__(self, inner, rate):
        self.inner, self.rate = inner, rate

    @property
    def damping(self):
        return self.inner.no_such_thing

    def __getattr__(self, name):
        return getattr(self.inner, name)


class Slotted:
    __slots__ = ("total",)


def delegating(x):
    proxy, slotted = Proxy(Solver(x, damping=x[1]), x[0]), Slotted()
    for value in x:
        slotted.total = getattr(slotted, "total", 0.0) + value * proxy.rate
    kinds = hasattr(x, "shape") + hasattr(2.0, "__len__") + hasattr(np, "sin")
    return proxy.u @ x * proxy.damping * slotted.total * kinds


def announced(function):
    @functools.wraps(function)
    def wrapper(*args, **keywords):
        print(function.__name__)
        return function(*args, **keywords)

    return wrapper


@announced
def square(x):
    return x @ x


def wrapping(x):
    return square(x) * announced(square)(np.sin(x))


def remembering(x):
    cache, total = {}, 0.0
    for name in "a", "b", "a":
        try:
            total += cache[name]
        except KeyError:
            cache[name] = x[0] * total + x[1]
    return total * cache["b"]


def counting(function):
    def wrapper(x):
        wrapper.calls += 1
        return function(x)

    wrapper.calls = 0
    return wrapper


counted_sine = counting(np.sin)


def counts_its_calls(x):
    before = counted_sine.calls
    for _ in range(len(x)):
        x = counted_sine(x)
    return x @ x * (counted_sine.calls - before)


def through_the_namespace(x):
    solver = Solver(x, gain=x[0])
    twin = Solver(**{name: 2 * value for name, value in vars(solver).items()})
    for k in range(len(x)):
        twin.with_cached_property()
        if k == 1:
            twin.__dict__.pop("norm", None)
    return twin.u @ x * twin.gain


METHODS = "with_work_array with_last_state asking_forgiveness with_cached_property by_name"
COMPILED = [*map(stepping, METHODS.split()), named_fields, bunches, delegating, wrapping]
COMPILED += [remembering, counts_its_calls, through_the_namespace]


@pytest.mark.parametrize("f", COMPILED)
def test_it_is_one_piece(f):
    assert_compiled(f)


@pytest.mark.slow
@pytest.mark.parametrize("f", COMPILED)
def test_it_is_right_in_every_mode_and_as_native_code(f):
    assert_right_in_every_mode(f)
    assert_compiled(f, backend="auto")


def advance(x, solver, steps):
    solver.u = x
    for _ in range(steps):
        solver.with_last_state()
    return solver.u @ x


@pytest.mark.parametrize("steps", [0, 1, 3])
def test_an_object_from_outside_gets_its_new_attribute_only_if_that_is_set(steps):
    plain, ours = Solver(X), Solver(X)
    for _ in range(2):
        value, _ = s2sad.value_and_grad(advance, backend="numpy")(X, ours, steps)
        assert value == pytest.approx(advance(X, plain, steps))
        assert vars(ours).keys() == vars(plain).keys()


def test_a_missing_attribute_raises_as_it_does_in_python():
    def f(x):
        solver = Solver(x)
        if x[0] > 1:
            solver.gain = 2.0
        return solver.gain * x[0]

    assert_allclose(s2sad.grad(f)(X * 2), [2, 0, 0])
    with pytest.raises(AttributeError, match="'Solver' object has no attribute 'gain'"):
        s2sad.grad(f)(X)


def test_a_subclass_of_dict_is_differentiated_and_returned_as_one():
    def f(state):
        return state.plus(state.k, state)

    with interpreted_calls() as counter:
        value, pullback = s2sad.vjp(f)(Fields(h=X, k=2.0))
        gradient = pullback(Fields(h=np.ones(3), k=0.0))
    assert not counter.called and type(value) is type(gradient) is Fields
    assert_allclose(value.h, 3 * X)
    assert_allclose([*gradient.h, gradient.k], [3, 3, 3, X.sum()])


class SelfNamed(dict):
    def __init__(self, **items):
        super().__init__(**items)
        self.__dict__ = self


def test_a_dict_that_is_its_own_namespace_is_right():
    def f(x):
        named = SelfNamed(a=x[0])
        named.b = x[1]
        return named["b"] * named.a

    assert_compiled(f)
    assert s2sad.grad(lambda p: p.a * p["a"])(SelfNamed(a=3.0))["a"] == 6.0


def test_python_may_change_the_attribute_of_a_function_that_compiled_code_reads():
    plainly = s2sad.non_differentiable(lambda: counted_sine(0.0))

    def f(x):
        before, total = counted_sine.calls, 0.0
        for k in range(40):
            total += plainly() + (counted_sine.calls - before) * x[k % 3]
        return total

    assert_right(f)


def test_a_subclass_of_dict_from_outside_is_changed_in_place():
    def f(x, state):
        state["h"] = state.h * x[0]
        return state.h @ x

    state = Fields(h=np.ones(3))
    s2sad.grad(f)(X, state)
    assert_allclose(state["h"], X[0])
    assert not vars(state)


def test_a_namespace_from_outside_is_assigned():
    common = types.SimpleNamespace(calls=0)

    def f(x):
        for _ in range(20):
            common.calls += 1
            x = np.sin(x)
        return x @ x

    assert_compiled(f)
    common.calls = 0
    s2sad.grad(f)(X)
    assert common.calls == 20
