"""Symbolic lengths, against the shapes that NumPy gives."""

import itertools
import linecache
import random

import numpy as np
import pytest

import s2sad
from s2sad.analysis.shapes import Shapes
from s2sad.analysis.shapes.facts import Facts
from s2sad.analysis.shapes.lengths import Condition, Length, LengthOperator, Symbol
from s2sad.ir.types import Array

MEANINGS = {
    LengthOperator.QUOTIENT: lambda a, b: a // b if b else None,
    LengthOperator.MAXIMUM: max,
    LengthOperator.BROADCAST: lambda *lengths: np.broadcast_shapes(*lengths)[0],
    LengthOperator.SLICE: lambda n, start, stop: len(range(n)[start:stop]),
}


def evaluated(length, known):
    """Return a length's number, or None if it has an unknown. `known` gives the plain symbols."""

    def value_of(x):
        if x.operator not in MEANINGS:
            return known(x)
        args = [arg.evaluate(value_of) for arg in x.args]
        return None if None in args else MEANINGS[x.operator](*args)

    return length.evaluate(value_of)


def predicted_shape(function, shapes, given):
    def known(x):
        if x.source is None:
            return None
        argument = given[x.source.param.name]
        return argument if x.source.axis is None else argument.shape[x.source.axis]

    return [evaluated(length, known) for length in shapes.key(function.body.results[0])]


def agreements(f, tuples_of_arguments):
    """Check each length that is predicted, and return how many there were."""
    function, count = s2sad.to_ir(f, *tuples_of_arguments[0]), 0
    shapes = Shapes(function)
    for args in tuples_of_arguments:
        try:
            actual = np.shape(f(*args))
        except (ValueError, IndexError, np.linalg.LinAlgError):
            continue
        given = dict(zip(f.__code__.co_varnames, args))
        for predicted, length in zip(predicted_shape(function, shapes, given), actual, strict=True):
            assert predicted in (None, length), [np.shape(arg) or arg for arg in args]
            count += predicted is not None
    return count


def sliding(A, x, k):
    windows = np.zeros(len(x))
    for i in range(len(A)):
        windows = windows * A[i, 0] + x
    return windows


def growing(A, x, k):
    for _ in range(k):
        A = np.concatenate([A, A[:1]])
    return A


def chosen(A, x, k):
    return np.zeros(len(x)) if k > 1 else 2 * x


def checked(A, x, k):
    if len(x) != len(A):
        raise ValueError("they differ")
    return x + A[:, 0]


def quartered(A, x, k):
    first, second = np.split(x, 2)
    return np.stack([first * second, second])


# With A: f64[n, m], x: f64[p] and an integer k. A letter that none of these has is an unknown.
TYPES = [
    ("f64[n, m]", lambda A, x, k: np.exp(A) * k),
    ("f64[m, n]", lambda A, x, k: A.T),
    ("f64[n]", lambda A, x, k: A @ x),
    ("f64[n, n]", lambda A, x, k: A @ A.T),
    ("f64[n, p]", lambda A, x, k: np.outer(A[:, 0], x)),
    ("f64[n, q]", lambda A, x, k: A + x),
    ("f64[3n, m]", lambda A, x, k: np.vstack([A, A, A])),
    ("f64[n*m + p + 2]", lambda A, x, k: np.concatenate([A.ravel(), x, np.ones(2)])),
    ("f64[n, 2, m]", lambda A, x, k: np.stack([A, A], axis=1)),
    ("f64[n, 1]", lambda A, x, k: A.sum(axis=1, keepdims=True)),
    ("f64[m]", lambda A, x, k: (A - A.sum(0)).max(axis=0)),
    ("f64[n*m]", lambda A, x, k: np.cumsum(A)),
    ("f64[m, n]", lambda A, x, k: A.reshape(-1, len(A))),
    ("f64[p // 2, 2]", lambda A, x, k: x.reshape(-1, 2)),
    ("f64[k, 2p]", lambda A, x, k: np.zeros((k, 2 * len(x)))),
    ("f64[p, p]", lambda A, x, k: np.eye(len(x)) + np.diag(x)),
    ("f64[p]", lambda A, x, k: np.arange(len(x)) * x[::-1]),
    ("f64[max(p - 2, 0)]", lambda A, x, k: x[2:] - 2 * x[1:-1] + x[:-2]),
    ("f64[max(p - 2, 0)]", lambda A, x, k: np.diff(x, 2) + x[2:]),
    ("f64[(p + 1) // 2]", lambda A, x, k: x[::2]),
    ("f64[p // 2]", lambda A, x, k: x[: len(x) // 2]),
    ("f64[p]", lambda A, x, k: np.roll(x, k) - x),
    ("f64[p]", lambda A, x, k: np.concatenate([x, x])[len(x) :]),
    ("f64[p + 2]", lambda A, x, k: np.pad(x, 1)),
    ("f64[p*k]", lambda A, x, k: np.repeat(x, k)),
    ("f64[p, m]", lambda A, x, k: A[np.zeros(len(x), int)]),
    ("f64[q, m]", lambda A, x, k: A[A[:, 0] > 0]),
    ("c128[n, (m // 2) + 1]", lambda A, x, k: np.fft.rfft(A)),
    ("f64[n]", lambda A, x, k: np.linalg.solve(A, x)),
    ("f64[n, n]", lambda A, x, k: np.linalg.eigh(A)[1]),
    ("f64[n, m]", lambda A, x, k: A + np.random.default_rng(0).normal(size=A.shape)),
    ("f64[k, p]", lambda A, x, k: np.random.default_rng(0).standard_normal((k, len(x)))),
    ("f64[p]", sliding),
    ("f64[q, m]", growing),
    ("f64[p]", chosen),
    ("f64[n]", checked),
    ("f64[2, p // 2]", quartered),
]
SIZES = [
    (np.eye(n, m), np.ones(p), k)
    for n, m, p, k in itertools.product((2, 0, 1, 3), (2, 1, 3), (2, 0, 1, 3, 4), (2, -1, 0, 5))
]


@pytest.mark.parametrize(("expected", "f"), TYPES)
def test_the_type_of_a_result_has_the_lengths_that_numpy_gives(expected, f):
    function = s2sad.to_ir(lambda A, x, k: (f(A, x, k), A, x, k), *SIZES[0])
    assert str(function.body.results[0].type) == expected
    assert agreements(f, SIZES) > 0


def test_indexing_gives_the_lengths_that_numpy_gives():
    rng, count = random.Random(0), 0
    parts = ["0", "None", "...", ":", "1:", ":-1", "k:", ":k", "1:k", "k:-1", "-2:", "::2", "1::2"]
    parts += ["::-1", "k::-1", "k : k + 2", "rows", "rows", "rows[:, None]", "B[0, 0] >= 0"]
    sizes = itertools.product([(3, 4, 2), (1, 1, 1), (2, 0, 5)], (3, 1), range(-3, 6, 2))
    arguments = [(np.zeros(shape), np.zeros(n, int), k) for shape, n, k in sizes]
    for _ in range(150):
        index = rng.sample(parts, rng.randint(1, 4))
        if sum(part not in ("None", "...") for part in index) <= 3:
            count += agreements(written(f"B[{', '.join(index)}, None]"), arguments)
    assert count > 3000


def written(expression):
    name, text = f"<{expression}>", f"def f(B, rows, k):\n    return {expression}\n"
    linecache.cache[name] = len(text), None, text.splitlines(True), name
    exec(compile(text, name, "exec"), namespace := {})
    return namespace["f"]


def test_whatever_is_proved_holds_for_all_small_numbers():
    rng, proved = random.Random(1), 0
    symbols = [Symbol(), Symbol(), Symbol(is_natural=False)]

    def expression(depth):
        """Return a length, and the function of the symbols' values that it stands for."""
        if not depth:
            k, c = rng.randrange(4), rng.randint(-2, 3)
            return (
                (Length.of(c), lambda xs: c)
                if k == 3
                else (Length.of(symbols[k]), lambda xs: xs[k])
            )
        (a, f), (b, g), d = (
            expression(depth - 1),
            expression(rng.randrange(depth)),
            rng.randint(2, 3),
        )
        n = Length.of(symbols[0])
        return rng.choice(
            [
                (a + b, lambda xs: f(xs) + g(xs)),
                (a - b, lambda xs: f(xs) - g(xs)),
                (a * d, lambda xs: f(xs) * d),
                (a * b, lambda xs: f(xs) * g(xs)),
                (facts.apply(LengthOperator.QUOTIENT, a, Length.of(d)), lambda xs: f(xs) // d),
                (facts.apply(LengthOperator.MAXIMUM, a, b), lambda xs: max(f(xs), g(xs))),
                (
                    facts.apply(LengthOperator.SLICE, n, a, b),
                    lambda xs: len(range(xs[0])[f(xs) : g(xs)]),
                ),
            ]
        )

    for _ in range(400):
        facts, points = Facts(), list(itertools.product(range(6), range(5), range(-3, 4)))
        gap, f = expression(1)
        for _ in range(rng.randrange(3)):
            (gap, f), is_equality = expression(2), rng.random() < 0.4
            facts = facts.given(Condition(gap, is_equality))
            points = [xs for xs in points if (f(xs) == 0 if is_equality else f(xs) >= 0)]
        (more, g), scale = expression(rng.randint(0, 2)), rng.randint(0, 2)
        length = facts.reduce(gap * scale + more)
        is_natural = facts.is_natural(length)
        proved += is_natural and not length.is_plainly_natural
        for xs in points:
            value = f(xs) * scale + g(xs)
            assert evaluated(length, dict(zip(symbols, xs)).get) in (None, value)
            assert value >= 0 or not is_natural
    assert proved > 10


def test_the_adjoint_has_lengths_through_its_tape():
    def rnn(W, h, steps):
        h = W @ h
        for _ in range(steps):
            h = np.tanh(W @ (h @ W))
        return h.sum()

    adjoint = s2sad.grad(rnn).ir(np.ones((6, 2)), np.ones(2), 3)
    assert adjoint.pullback.results[0].type.lengths == adjoint.body.params[0].type.lengths
    values = [v for op in s2sad.ir.walk(adjoint) for v in op.results if isinstance(v.type, Array)]
    assert {length for v in values for length in v.type.lengths} == {"n", "m", "1"}


def test_lengths_take_no_part_in_comparing_types():
    (param,) = s2sad.to_ir(lambda x: x + 1, np.ones((2, 3))).body.params
    plain = Array(np.dtype(float), 2)
    assert (str(param.type), str(plain)) == ("f64[n, m]", "float64[:,:]")
    assert param.type == plain and hash(param.type) == hash(plain)
