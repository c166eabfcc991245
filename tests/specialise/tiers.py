"""Checks a function's derivatives against its plain calls, and tells which tier made them."""

import contextlib
import io
from unittest import mock

import numpy as np
from numpy.testing import assert_allclose

import s2sad
from s2sad.api import route

X = np.array([0.7, -0.4, 1.3])
WAY = np.array([0.3, 1.0, -0.6])


@contextlib.contextmanager
def interpreted_calls():
    """Give a mock that counts the calls which were not one piece to their end."""
    with mock.patch.object(route, "Interpreted", wraps=route.Interpreted) as counter:
        yield counter


def dispatched(value):
    """Pass a value through what the compiler cannot type, so that the caller is interpreted."""
    return {frozenset(): value}.popitem()[1]


def slope(f, x, step=1e-6):
    return (f(x + step * WAY) - f(x - step * WAY)) / (2 * step)


def printed(f, *args, **keywords):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        return f(*args, **keywords), out.getvalue()


def assert_right(f, x=X, backend="numpy"):
    """Compare the value and the prints with a plain call's, and the gradient with differences."""
    expected, text = printed(f, x.copy())
    (value, gradient), shown = printed(s2sad.value_and_grad(f, backend=backend), x.copy())
    assert shown == text
    assert_allclose(value, expected, rtol=1e-10)
    assert_allclose(gradient @ WAY, printed(slope, f, x)[0], rtol=1e-5, atol=1e-7)


def assert_right_in_every_mode(f, x=X):
    expected, text = printed(f, x.copy())
    first = printed(slope, f, x)[0]
    gradient = s2sad.grad(f, backend="numpy")
    second = printed(slope, gradient, x, 1e-5)[0]
    for transform, keywords, measure, wanted in [
        (s2sad.vjp, {}, lambda r: (r[0], r[1](1.0) @ WAY), (expected, first)),
        (s2sad.jvp, {"tangent": WAY}, lambda r: r, (expected, first)),
        (s2sad.hvp, {"tangent": WAY}, lambda r: r, second),
        (s2sad.jacobian, {}, lambda r: r @ WAY, first),
        (s2sad.hessian, {}, lambda r: r @ WAY, second),
    ]:
        result, shown = printed(transform(f, backend="numpy"), x.copy(), **keywords)
        assert shown == text, transform
        assert_allclose(measure(result), wanted, rtol=1e-4, atol=1e-6, err_msg=str(transform))


def assert_compiled(f, x=X, backend="numpy"):
    with interpreted_calls() as counter:
        assert_right(f, x, backend)
    assert not counter.called, s2sad.grad(f).explain(x)
