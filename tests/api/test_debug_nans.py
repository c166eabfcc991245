from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose

import s2sad


def blamed(gradient, *args):
    """Return the text of the lines that the error names, outermost first."""
    with pytest.raises(FloatingPointError, match=r"test_debug_nans\.py:\d+") as caught:
        gradient(*args)
    return [line.split(":  ")[1] for line in str(caught.value).splitlines()[1:-1]]


def distance(a, b):
    return np.sqrt(np.sum((a - b) ** 2))


def speed(depth):
    return np.sqrt(9.81 * depth)


def travel(depths):
    total = 0.0
    for k in range(len(depths)):
        total += 2 * speed(depths[k])
    return np.sin(total)


def test_names_the_line_and_the_calls_that_led_there():
    lines = blamed(s2sad.grad(travel, debug_nans=True), np.array([1.0, 0.0, 2.0]))
    assert lines == ["total += 2 * speed(depths[k])", "return np.sqrt(9.81 * depth)"]


def test_finite_gradient_is_returned():
    value, gradient = s2sad.value_and_grad(distance, debug_nans=True)(np.array([3.0, 4.0]), 0.0)
    assert value == 5.0
    assert_allclose(gradient, [0.6, 0.8])


def two_poles(x):
    y = np.cbrt(x)
    harmless = np.sqrt(np.maximum(x - 5, 0))
    return np.sum(y + harmless)


def test_infinite_adjoint_that_never_arrives_is_not_blamed():
    gradient = s2sad.grad(two_poles, debug_nans=True)
    assert_allclose(gradient(np.array([1.0, 8.0])), [1 / 3, 1 / 12 + 0.5 / 3**0.5])
    assert blamed(gradient, np.array([1.0, 0.0])) == ["y = np.cbrt(x)"]


@dataclass
class State:
    u: np.ndarray


@s2sad.differentiate(debug_nans=True)
def in_place(state):
    state.u[1:] = np.arccos(state.u[1:])
    state.u *= 2
    return state.u[::-1].sum()


def test_decorator_follows_objects_and_writes():
    state = State(np.array([0.5, 0.25, 1.0], np.float32))
    assert blamed(in_place.grad, state) == ["state.u[1:] = np.arccos(state.u[1:])"]
    assert state.u[0] == 1.0  # the function ran once


def test_overflow_is_blamed_on_the_step_that_overflows():
    def f(x):
        y = x * 1e200
        z = y * 1e200
        return z * 2

    assert blamed(s2sad.grad(f, debug_nans=True), 1e-300) == ["y = x * 1e200"]


def test_value_that_is_not_finite_is_pointed_out():
    with np.errstate(invalid="ignore"), pytest.raises(FloatingPointError, match="value is not"):
        s2sad.grad(travel, debug_nans=True)(np.array([1.0, -1.0]))


def test_pullback_blames_by_its_seed():
    _, pullback = s2sad.vjp(speed, debug_nans=True)(np.array([0.0, 9.81]))
    assert_allclose(pullback(np.array([0.0, 1.0])), [0.0, 0.5])
    assert blamed(pullback, np.ones(2)) == ["return np.sqrt(9.81 * depth)"]
    with pytest.raises(FloatingPointError, match="seed"):
        pullback(np.array([0.0, np.nan]))


def test_passes_are_not_silently_left_out():
    with pytest.raises(ValueError, match="passes"):
        s2sad.grad(speed, debug_nans=True, passes=[print])
