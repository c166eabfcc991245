"""Checks that a function compiles as one piece, and that the piece is right."""

import ast

import numpy as np
from numpy.testing import assert_allclose
from tiers import interpreted_calls

import s2sad
from s2sad.compile.invocation import invoke
from s2sad.compile.whole import Mode, compile_whole
from s2sad.support.errors import CannotCompile


def why_interpreted(f, *args, mode=Mode.VJP):
    found = compile_whole(invoke(f, args, {}, (0,)), mode)
    return found.reason if isinstance(found, CannotCompile) else None


def differences(f, x, direction, step=1e-6):
    return (np.asarray(f(x + step * direction)) - f(x - step * direction)) / (2 * step)


def assert_same_value(actual, expected):
    assert type(actual) is type(expected)
    assert (np.shape(actual), np.result_type(actual)) == (
        np.shape(expected),
        np.result_type(expected),
    )
    assert_allclose(actual, expected, rtol=1e-10, atol=1e-12)


def assert_right(f, x, backend="numpy"):
    """Compare the value with a plain call's and, where it is finite, the slope with differences."""
    rng, expected = np.random.default_rng(0), f(x)
    value, pullback = s2sad.vjp(f, backend=backend)(x)
    assert_same_value(value, expected)
    direction, counts = rng.normal(size=np.shape(x))[()], np.isfinite(expected)
    seed = np.where(counts, rng.normal(size=np.shape(expected)), 0)
    with np.errstate(invalid="ignore"):
        slopes = np.where(counts, differences(f, x, direction), 0)
    pulled = np.sum(pullback(seed[()]) * direction)
    assert_allclose(pulled, np.sum(seed * slopes).real, rtol=1e-5, atol=1e-7)


def assert_one_piece(f, x, backend="numpy"):
    with interpreted_calls() as counter:
        assert_right(f, x, backend)
    assert not counter.called, why_interpreted(f, x)


def assert_every_mode(f, x):
    """For a function with one real value: native code, forward mode, second order and the dump."""
    direction, gradient = np.random.default_rng(1).normal(size=np.shape(x)), s2sad.grad(f)
    for mode in Mode:
        assert not (why := why_interpreted(f, x, mode=mode)), (mode, why)
    assert_right(f, x, "native")
    slope = s2sad.jvp(f)(x, tangent=direction)[1]
    assert_allclose(slope, differences(f, x, direction), rtol=1e-5, atol=1e-7)
    curvature = s2sad.hvp(f)(x, tangent=direction)
    assert_allclose(curvature, differences(gradient, x, direction), rtol=1e-4, atol=1e-6)
    text = s2sad.vjp(f).source(x)
    first = next(node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef))
    exec(compile(text, "dump.py", "exec"), module := {})
    assert_allclose(module[first.name](x)[1](1.0), gradient(x), rtol=1e-9, atol=1e-12)
