"""What a compiled call reads and changes outside itself: objects, long lists, users' rules."""

import abc
import dataclasses
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from tiers import dispatched

import s2sad


class Holder:
    def __init__(self, **fields):
        vars(self).update(fields)


@pytest.fixture(params=["", "promote"], autouse=True)
def home(request, monkeypatch):
    monkeypatch.setenv("S2SAD_DISABLE", request.param)


@pytest.mark.parametrize(
    "transform, options",
    [(s2sad.grad, {}), (s2sad.jvp, {"tangent": 1.0}), (s2sad.jacobian, {}), (s2sad.hessian, {})],
)
def test_an_exception_leaves_what_the_plain_call_leaves(transform, options):
    def advance(rate, model):
        model.steps += 1
        model.state *= rate
        if rate > 5:
            raise ValueError("unstable")
        return model.state[0]

    model = Holder(steps=0, state=np.ones(2))
    with pytest.raises(ValueError, match="unstable"):
        transform(advance, backend="numpy")(6.0, model, **options)
    assert (model.steps, list(model.state)) == (1, [6, 6])


@pytest.mark.parametrize("container", [list, tuple, lambda items: dict(enumerate(items))])
def test_a_container_that_an_instance_comes_to_hold_twice(container):
    gradient = s2sad.grad(lambda p: 3 * p.a[0] + 5 * p.b[0], backend="numpy")
    p = Holder(a=container([2.0]), b=container([2.0]))
    assert (gradient(p).a[0], gradient(p).b[0]) == (3, 5)
    p.b = p.a
    assert (gradient(p).a[0], gradient(p).b[0]) == ((3, 5) if container is tuple else (8, 8))


def test_a_view_that_an_instance_gains_shares_its_gradient():
    gradient, p = s2sad.grad(lambda p: p.all.sum(), backend="numpy"), Holder(all=np.ones(3))
    gradient(p)
    p.tail = p.all[1:]
    assert_array_equal(gradient(p).tail, [1, 1])


def test_a_long_list_keeps_its_large_integers():
    stamps = [1, *range(2**63, 2**63 + 20)]
    assert s2sad.grad(lambda a: a * (stamps[2] - stamps[1]), backend="numpy")(1.0) == 1


def test_a_pullback_may_write_its_seed():
    def double(x):
        return 2 * x

    @s2sad.rrule(double)
    def double_reverse(x):
        def pullback(seed):
            seed *= 2
            return (seed,)

        return 2 * x, pullback

    seed = np.ones(2)
    _, pullback = s2sad.vjp(lambda x: double(x) + x, backend="numpy")(np.ones(2))
    assert_array_equal(pullback(seed), [3, 3])
    assert_array_equal(seed, [1, 1])


def test_a_rule_sees_attributes_as_they_are_at_its_call():
    settings = Holder(gain=1.0)

    def amplify(x):
        return settings.gain * x

    @s2sad.rrule(amplify)
    def amplify_reverse(x):
        gain = settings.gain
        return gain * x, lambda seed: (gain * seed,)

    def twice(x):
        settings.gain = 2.0
        first = amplify(x)
        settings.gain = 3.0
        return first + amplify(x)

    assert s2sad.value_and_grad(twice, backend="numpy")(1.0) == (5, 5)


def test_a_rule_may_not_write_an_argument():
    def normalise(x):
        x /= 2
        return x.sum()

    s2sad.rrule(normalise)(lambda x: (normalise(x), lambda seed: (np.full(2, seed / 2),)))
    with pytest.raises(s2sad.DifferentiationError, match="writes an argument"):
        s2sad.grad(lambda x: normalise(x) + x[0], backend="numpy")(np.ones(2))


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_rule_must_give_a_gradient_of_the_right_shape(backend):
    def triple(x):
        return 3 * x

    def total(x):
        for _ in range(len(x)):
            x = x + triple(x)
        return x.sum()

    s2sad.rrule(triple)(lambda x: (3 * x, lambda seed: (3 * seed[:1],)))
    gradient = s2sad.grad(total, backend=backend)
    assert_array_equal(gradient(np.ones(1)), [4])
    with pytest.raises(s2sad.DifferentiationError, match="shape"):
        gradient(np.ones(2))


def test_a_function_with_a_rule_prints_at_each_call(capsys):
    def loud(x):
        print("called")
        return x * 1

    s2sad.rrule(loud)(lambda x: (loud(x), lambda seed: (seed,)))
    assert_array_equal(s2sad.grad(lambda x: loud(x) @ loud(x), backend="numpy")(np.ones(2)), [2, 2])
    assert capsys.readouterr().out == "called\ncalled\n"


def test_forward_mode_solves_for_an_array_of_integers():
    push = s2sad.jvp(lambda a: np.linalg.solve(a, np.array([1, 2])), backend="numpy")
    assert_array_equal(push(np.eye(2), tangent=np.eye(2))[1], [-1, -2])


def test_a_special_method_that_a_class_gains_is_noticed():
    class Base:
        def __init__(self, amount):
            self.amount = amount

        def __add__(self, other):
            return Account(self.amount + other)

    class Account(Base):
        pass

    def deposit(x, given):
        made = Account(1.0)
        made += x
        return made.amount + (10 * x if given else 0.0)

    gradient, given = s2sad.grad(deposit, backend="numpy"), Holder()
    assert gradient(2.0, given) == 11
    Base.__iadd__ = lambda self, other: Account(self.amount + 3 * other)
    assert gradient(2.0, given) == 13
    given = type("Given", (), {})()
    assert gradient(2.0, given) == 13
    type(given).__bool__ = lambda self: False
    assert gradient(2.0, given) == 3


@pytest.mark.parametrize("backend", ["numpy", "auto"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_what_the_where_of_a_ufunc_leaves_out_is_silent(backend, dtype):
    def safe(x, b, scale):
        total = np.divide(x, b, out=np.zeros_like(x), where=b != 0)
        total += np.divide(1, x, out=np.zeros_like(x), where=x != 0)
        total += np.divide(x, scale, out=np.zeros_like(x), where=scale != 0)
        total += np.log(x, out=np.zeros_like(x), where=x > 0)
        total += np.arccosh(x, out=np.zeros_like(x), where=x > 5)
        return total.sum()

    x, b = np.array([0, -1, 2], dtype), np.array([0, 4, 0])
    with np.errstate(all="raise"):
        value, gradient = s2sad.value_and_grad(safe, backend=backend)(x, b, 0.0)
        _, slope = s2sad.jvp(safe, backend=backend)(x, b, 0.0, tangent=np.ones(3))
    assert value == safe(x, b, 0.0) and value.dtype == dtype
    assert_array_equal(gradient, [0, -0.75, 0.25])
    assert slope == -0.5


def test_keys_that_are_equal_but_of_another_class():
    gradient = s2sad.grad(lambda x, table: x * sum(k + 2**53 - 2**53 for k in table))
    assert (gradient(1.0, {1: None}), gradient(1.0, {1.0: None})) == (1, 0)


def test_an_out_that_is_given_by_position():
    def clipped(x):
        rounded = 1.0 * x
        np.round(x, 0, rounded)
        np.clip(x, 0.0, 2.0, x)
        return np.sum(rounded * x)

    x = np.array([1.25, 2.75])
    value, gradient = s2sad.value_and_grad(clipped, backend="numpy")(x)
    assert (value, list(gradient), list(x)) == (7.25, [1, 0], [1.25, 2])


def test_a_sum_accumulates_in_the_dtype_of_its_out():
    def gained(x):
        totals = np.zeros(3)
        x.cumsum(out=totals)
        return totals[2] - totals[0]

    value, gradient = s2sad.value_and_grad(gained, backend="numpy")(np.float32([1e8, 1, 1]))
    assert (value, list(gradient)) == (2, [0, 1, 1])


def test_a_compiled_piece_hands_on_its_layout_in_forward_mode():
    def doubled(x):
        u = 2 * x.T
        for i in range(2):
            u[0, i] *= 2
        return u

    def total(x):
        u = dispatched(doubled(x))
        u.ravel()[:] = 0  # of a copy, since u is in Fortran order
        return u.sum()

    assert s2sad.jvp(total)(np.ones((2, 3)), tangent=np.ones((2, 3))) == (16, 16)


def test_an_array_that_is_stored_has_the_layout_of_a_plain_call():
    def remember(x, memory):
        memory.last = 2 * x.T
        return sum(x[i, i] for i in range(2))

    s2sad.grad(remember)(np.ones((2, 3)), memory := Holder())
    assert memory.last.flags.f_contiguous


def test_a_draw_that_is_patched_after_a_first_call(monkeypatch):
    gradient = s2sad.grad(lambda x: x * np.random.uniform(), backend="numpy")
    assert 0 <= gradient(1.0) < 1
    monkeypatch.setattr(np.random, "uniform", lambda: 7.0)
    assert gradient(1.0) == 7


def test_a_draw_that_is_patched_before_the_rules_load_gets_no_rule(tmp_path):
    (script := tmp_path / "patched.py").write_text(
        "import numpy as np, numpy.random\n"
        "np.random.normal = lambda: 7.0\n"
        "import s2sad\n"
        "assert s2sad.grad(lambda x: x * np.random.normal())(1.0) == 7\n"
    )
    subprocess.run([sys.executable, script], check=True)


def test_a_generated_constructor_that_is_changed():
    @dataclasses.dataclass
    class Spring:
        stiffness: float = 2.0

    gradient = s2sad.grad(lambda x: Spring().stiffness * x, backend="numpy")
    assert gradient(1.0) == 2
    Spring.__init__.__defaults__ = (3.0,)
    assert gradient(1.0) == 3
    Spring.__init__ = lambda self: setattr(self, "stiffness", 5.0)
    assert gradient(1.0) == 5


def test_a_class_that_is_registered_with_an_abstract_one():
    stiff = abc.ABCMeta("Stiff", (), {})
    gradient = s2sad.grad(lambda x, part: x * (3 if isinstance(part, stiff) else 2))
    assert gradient(1.0, Holder()) == 2
    stiff.register(Holder)
    assert gradient(1.0, Holder()) == 3
