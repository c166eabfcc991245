"""Recursive functions are compiled, as a loop over a stack."""

import math
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from tiers import interpreted_calls

import s2sad

X = np.array([0.3, 0.9, 0.5, 0.7, 0.2, 1.1, 0.4])


def simpson(f, a, b, left, middle, right, tolerance):
    m = 0.5 * (a + b)
    first, second = f(0.5 * (a + m)), f(0.5 * (m + b))
    coarse = (b - a) * (left + 4 * middle + right) / 6
    fine = (b - a) * (left + 4 * first + 2 * middle + 4 * second + right) / 12
    if abs(fine - coarse) < tolerance:
        return fine
    lower = simpson(f, a, m, left, first, middle, tolerance / 2)
    return lower + simpson(f, m, b, middle, second, right, tolerance / 2)


def quadrature(x):
    def f(t):
        return x[0] / (x[1] + (t - x[2]) ** 2)

    return simpson(f, 0.0, 3.0, f(0.0), f(1.5), f(3.0), 1e-6)


def halves(x):
    if len(x) == 1:
        return x[0]
    middle = len(x) // 2
    return np.sin(halves(x[:middle])) * halves(x[middle:]) + x[0]


def _branches(x, depth, size):
    total, count = size, 1
    for k in reversed(range(1, 2 * depth, 2)):
        more, number = _branches(x, depth - 1, size * x[k])
        if number > 4:
            continue
        total, count = total + math.sin(more), count + number
    return total, count


def calls_in_a_loop(x):
    total, count = _branches(x, len(x) // 2, 1.0)
    return total / count


def _paths(x, k):
    return x[k] + sum(x[j] * _paths(x, j) for j in range(k))


def calls_in_a_generator(x):
    return _paths(x, len(x) - 1)


def _even(v, n):
    return v if n == 0 else _odd(math.cos(v), n - 1) * v


def _odd(v, n):
    return 1.0 if n == 0 else _even(v * v, n - 1) + v


def mutual(x):
    return _even(float(x[0]), 2 * len(x)) + _odd(float(x[1]), len(x))


class Tally:
    def __init__(self):
        self.calls, self.energy, self.leaves = 0, 0.0, []

    def split(self, size, ratio):
        self.calls += 1
        if size < 0.11:
            self.leaves.append(size**2)
            return
        self.split(size * ratio, ratio)
        self.energy = 0.9 * self.energy + size
        self.split(size * (1 - ratio), ratio)


def changes_fields(x):
    tally = Tally()
    tally.split(x[1], x[0])
    return tally.energy / tally.calls + np.sum(np.array(tally.leaves))


def _fill(u, low, high):
    if high - low > 1:
        middle = (low + high) // 2
        u[middle] *= u[low] + u[high]
        _fill(u, low, middle)
        _fill(u, middle, high)


def writes_one_array(x):
    u = x.copy()
    _fill(u, 0, len(u) - 1)
    return u @ u


def _force(x, depth, direction):
    total = direction * x[depth]
    for turn in range(depth):
        total += np.tanh(_force(x, depth - 1, direction[::-1] * x[turn]))
    return total


def adds_to_a_vector(x):
    return np.sum(_force(x, len(x) // 2, x[:2]) ** 2)


def _power(a, n):
    if n == 1:
        return a
    half = _power(a, n // 2)
    return half @ half if n % 2 == 0 else half @ _power(a, n - n // 2)


def returns_matrices(x):
    return np.trace(_power(x[:4].reshape(2, 2), 3 * len(x)))


def _first_above(x, k, level, best=None):
    if k == len(x):
        return best
    return _first_above(x, k + 1, level, x[k] * level if x[k] > level else best)


def optional_result(x):
    found = _first_above(x, 0, x[2] * 1.1)
    return 0.0 if found is None else found**2


def _search(x, k, z):
    while k > 0:
        k -= 2
        z = z * _search(x, k, z * x[k] + 1j)
        if abs(z) > 3.0:
            break
    return z / (1 + abs(z))


def calls_in_a_while_loop(x):
    return _search(x, len(x) - 1, x[0] + 0.5j).real


def _checked_root(v, n):
    if v < 0.25:
        raise ValueError("too small")
    try:
        return v * _checked_root(0.8 * v, n - 1) if n else v
    except ValueError:
        return v**2


def catches_its_own_exception(x):
    return _checked_root(x[1], 2 * len(x))


COMPILED = [
    *(quadrature, halves, calls_in_a_loop, calls_in_a_generator, mutual, changes_fields),
    *(writes_one_array, adds_to_a_vector, returns_matrices, optional_result, calls_in_a_while_loop),
]


def _scale(part):
    part *= part[0]
    if len(part) > 1:
        _scale(part[1:])
        part[0] += part[1]


def writes_its_slices(x):
    u = x + 0.6
    _scale(u[:5])
    return np.sum(u)


def _share(x, n):
    mine = x * n
    same = mine if n % 2 else mine.copy()
    inner = _share(x, n - 1) if n else 0.0
    mine += inner
    return np.sum(np.sin(same))


def writes_an_alias_after_the_call(x):
    return _share(x, len(x))


def _collect(x, n, found):
    found.append(x[n] * len(found))
    if n:
        mine = [x[0]]
        _collect(x, n - 1, mine)
        found.append(mine[-1] * mine[1])


def fills_its_callers_list(x):
    _collect(x, len(x) - 1, found := [x[1]])
    return found[-1]


def _product(low, high):
    middle = (low + high) // 2
    return low if low == high else _product(low, middle) * _product(middle + 1, high)


def large_integers(x):
    return np.sum(x**2) * (_product(1, 9 * len(x)) % 1009)


OTHERS = [
    *(writes_its_slices, writes_an_alias_after_the_call, fills_its_callers_list, large_integers),
    catches_its_own_exception,
]


def differences(f, x):
    return np.array([(f(x + h) - f(x - h)) / 2e-6 for h in 1e-6 * np.eye(len(x))])


@pytest.mark.parametrize("backend", ["numpy", pytest.param("auto", marks=pytest.mark.slow)])
@pytest.mark.parametrize("f", [*COMPILED, *OTHERS])
def test_gradient_of_a_recursive_function(f, backend):
    gradient_of = s2sad.value_and_grad(f, backend=backend)
    for x in X, X[:5] * 0.93:
        with interpreted_calls() as interpreted:
            value, gradient = gradient_of(x)
        assert_allclose(value, f(x), rtol=1e-12)
        assert_allclose(gradient, differences(f, x), rtol=1e-6, atol=1e-8)
    assert not (f in COMPILED and interpreted.called)


@pytest.mark.parametrize("f", [halves, changes_fields, adds_to_a_vector])
def test_forward_mode_and_curvature(f):
    direction = np.cos(np.arange(len(X)))
    slope = s2sad.jvp(f, backend="numpy")(X, tangent=direction)[1]
    assert_allclose(slope, differences(f, X) @ direction, rtol=1e-6)
    curvature = s2sad.hvp(f, backend="numpy")(X, tangent=direction)
    expected = direction @ differences(s2sad.grad(f, backend="numpy"), X)
    assert_allclose(curvature, expected, rtol=1e-5, atol=1e-7)


def countdown(x, n):
    return x if n == 0 else 0.5 * x + countdown(x, n - 1)


def test_the_recursion_limit_is_read_in_each_call():
    gradient_of, before = s2sad.grad(countdown), sys.getrecursionlimit()
    assert gradient_of(1.0, 100) == 51.0
    with pytest.raises(RecursionError):
        gradient_of(1.0, 2 * before)
    sys.setrecursionlimit(3 * before)
    try:
        assert gradient_of(1.0, 2 * before) == before + 1.0
    finally:
        sys.setrecursionlimit(before)


def test_the_dump_of_a_recursive_function_is_recursive():
    text = s2sad.grad(countdown).source(1.0, 3)
    assert text.count("countdown_on_tape(tape") == 2 and "while" not in text
