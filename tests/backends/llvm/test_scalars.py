import itertools
import math

import numpy as np
import pytest

INF, NAN = math.inf, math.nan
FLOATS = [0.0, -0.0, 0.5, -2.5, 3.0, 1e30, INF, -INF, NAN]


def real_arithmetic(a, b):
    arithmetic = a + b, a - b, a * b, a / b, a // b, a % b, a**b, -a, abs(a), a**2, a**-3
    choices = np.maximum(a, b), np.minimum(a, b), np.fmax(a, b), np.where(a < b, a, b)[()]
    tests = a <= b, a == b, a != b, np.isnan(a), np.isinf(a), np.isfinite(a), np.logical_xor(a, b)
    rounded = np.floor(a), np.ceil(a), np.rint(a), np.trunc(a), np.sign(a), np.copysign(a, b)
    return *arithmetic, *choices, *tests, *rounded, np.logaddexp(a, b), np.arctan2(a, b)


@pytest.mark.parametrize("kind", [np.float64, np.float32])
def test_numpy_floats_at_every_edge(compiled, kind):
    kernel = compiled(real_arithmetic, kind(1), kind(1))
    assert kernel.call_backs == []
    for a, b in itertools.product(FLOATS, repeat=2):
        kernel.check(kind(a), kind(b))


def integer_arithmetic(a, b):
    arithmetic = a + b, a - b, a * b, a // b, a % b, a / b, -a, abs(a), a**3, np.sign(a)
    return *arithmetic, a & b, a | b, a ^ b, ~a, a << b, a >> b, a < b, np.maximum(a, b)


@pytest.mark.parametrize("kind", [np.int8, np.uint16, np.int64, np.uint64])
def test_numpy_integers_wrap_and_divide_by_zero(compiled, kind):
    low, high = np.iinfo(kind).min, np.iinfo(kind).max
    kernel = compiled(integer_arithmetic, kind(1), kind(1))
    assert kernel.call_backs == []
    for a, b in itertools.product({0, 1, 7, 100, low, high, max(low, -1), max(low, -7)}, repeat=2):
        kernel.check(kind(a), kind(b))


def python_integers(a, b):
    return a + b, a * b, a // b, a % b, -a, a / b, a << 3, a >> 70, min(a, b), max(a, b)


def test_python_integers_stay_native_while_they_fit(compiled):
    kernel = compiled(python_integers, 1, 1)
    for a, b in itertools.product([7, -7, 0, 2**40], [2, -2, 1, -1, 2**20]):
        kernel.check(a, b)
    for a, b in (2**62, 2), (2**40, 2**40), (-(2**63), -1), (10**30, 7):
        assert kernel.run(a, b) == python_integers(a, b)
    assert kernel.bail_outs == 4


def test_overflow_in_a_loop_gives_pythons_large_integer(compiled):
    def factorial(n):
        product = 1
        for k in range(2, n + 1):
            product *= k
        return product

    kernel = compiled(factorial, 1)
    assert kernel.run(20) == (math.factorial(20),) and kernel.bail_outs == 0
    assert kernel.run(30) == (math.factorial(30),)


def test_a_large_int_is_not_rounded_to_compare_it_with_a_float(compiled):
    kernel = compiled(lambda n, x: (n > x, x == n), 1, 1.0)
    kernel.check(3, 3.0)
    kernel.check(2**53 + 1, 2.0**53, bails=True)


def test_whole_powers_are_exact(compiled):
    def series(base, n):
        total = 0
        for k in range(n):
            total += base**k
        return total, np.int64(base) ** np.int64(n)

    kernel = compiled(series, 1, 1)
    for base, n in itertools.product([0, 1, -1, 2, -3], [0, 1, 2, 13, 39]):
        kernel.check(base, n)
    assert kernel.run(2, 70)[0] == 2**70 - 1 and kernel.call_backs == []


def python_floats(x, y):
    return x / y, x % y, math.sqrt(x), math.log(x), math.exp(y), int(y), round(x), math.floor(y)


@pytest.mark.parametrize(
    ("x", "y", "error"),
    [
        (1.0, 0.0, ZeroDivisionError),
        (-1.0, 1.0, ValueError),
        (0.0, 1.0, ValueError),
        (1.0, 1000.0, OverflowError),
        (1.0, NAN, ValueError),
        (1.0, -INF, OverflowError),
    ],
)
def test_python_floats_raise_as_python_does(compiled, x, y, error):
    kernel = compiled(python_floats, x, y)
    kernel.check(2.5, -3.5)
    with pytest.raises(error):
        kernel.run(x, y)


def test_a_branch_that_is_not_taken_raises_nothing(compiled):
    def guarded(x, y):
        return x / y if y != 0 else 0.0

    compiled(guarded, 1.0, 1.0).check(1.0, 0.0)


def test_pythons_min_and_max_follow_their_pick(compiled):
    def extremes(a, b):
        return min(a, b), max(a, b)

    kernel = compiled(extremes, 1.0, 1.0)
    for a, b in itertools.product([1.0, 2.0, NAN], repeat=2):
        kernel.check(a, b)


def test_python_numbers_are_weak(compiled):
    def scaled(x, small, k):
        return x * 2.5, x + k, small + k, small * 2

    kernel = compiled(scaled, np.float32(1), np.uint8(1), 1)
    kernel.check(np.float32(0.1), np.uint8(200), 100)
    with pytest.raises(OverflowError):
        kernel.run(np.float32(0.1), np.uint8(200), 300)


@pytest.mark.parametrize("kind", [complex, np.complex128, np.complex64])
def test_complex_numbers(compiled, kind):
    def mixed(z, w):
        return z + w, z * w, z / w, 2 / w, abs(z), z**3, z == w, np.exp(z), z.real, np.conj(w)

    kernel = compiled(mixed, kind(1), kind(1))
    assert kernel.call_backs == []
    for z, w in (1 + 2j, 3 - 0.5j), (-2j, 1e-20 + 1j), (0j, 1e20 + 1e20j):
        kernel.check(kind(z), kind(w))


def test_compensated_summation_is_not_reassociated(compiled):
    def kahan(x):
        total = lost = x[0] * 0
        for value in x:
            y = value - lost
            t = total + y
            lost = (t - total) - y
            total = t
        return total

    x = np.array([1.0] + [1e-17] * 1000)
    assert compiled(kahan, x).run(x) == (kahan(x),) != (1.0,)
