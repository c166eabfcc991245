"""Each rule is typed once for each signature, and the copies are what tracing would give."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import s2sad
from s2sad.autodiff import Request, forward, reverse
from s2sad.ir.types import is_inexact
from s2sad.rules import registry
from s2sad.rules.samples import Sample
from s2sad.specialise import Tracer, specialise
from s2sad.support.errors import CannotCompile

X = np.array([0.3, 0.7, 1.1])


def step(y, x, rate):
    return np.tanh(y * rate + np.mean(x)) / np.dot(x, y)


def once(x):
    return np.sum(step(x, x + 1.0, 0.5))


def again_with_other_constants(x):
    y = np.tanh(x * 0.25 + np.mean(x + 2.0))
    y = np.tanh(y * 0.75 + np.mean(x)) / np.dot(x, y)
    return np.sum(np.tanh(y * 1.25 + np.mean(x)) / np.dot(x, y))


def test_no_rule_is_traced_again_for_a_signature_that_it_has_had(monkeypatch):
    s2sad.grad(once).ir(X)
    traced, real = [], Tracer.inline
    monkeypatch.setattr(Tracer, "inline", lambda t, f, *a: traced.append(f.name) or real(t, f, *a))
    s2sad.grad(again_with_other_constants).ir(X)
    assert traced == ["again_with_other_constants"]


def drawn(sample):
    if type(sample) in (tuple, list):
        return type(sample)(map(drawn, sample))
    if not isinstance(sample, Sample):
        return sample
    x = np.random.default_rng(0).uniform(sample.low, sample.high, sample.shape)
    x = sample.finish(x) if sample.finish else x
    return x.item() if np.shape(x) == () and isinstance(x, np.ndarray | np.generic) else x


def typed_forms(function, args, keywords):
    typed, _ = specialise(function, args, keywords, is_piece=True)
    if isinstance(typed, CannotCompile):
        return [typed.reason]
    body, texts = typed.function.body, [str(typed.function)]
    sides = (
        [k for k, v in enumerate(s) if is_inexact(v.type)] for s in (body.params, body.results)
    )
    request = Request(*sides)
    for mode in reverse, forward:
        try:
            texts.append(str(mode(typed.function, request, typed.environment).function))
        except CannotCompile as why:
            texts.append(why.reason)
    return texts


@pytest.mark.parametrize("share", [23, pytest.param(1, marks=pytest.mark.slow)])
def test_copies_are_what_tracing_in_place_gives(monkeypatch, share):
    examples = [(r.function, each) for r in registry.all_rules() for each in r.examples[:2]]
    for function, given in examples[::share]:
        call = given if isinstance(given, registry.Example) else registry.Example(given)
        args, keywords = drawn(call.args), {k: drawn(v) for k, v in call.keywords.items()}
        forms = []
        for switches in "templates", "":
            monkeypatch.setenv("S2SAD_DISABLE", switches)
            forms.append(typed_forms(function, args, keywords))
        assert forms[0] == forms[1], function


def alike_but_for_values(x, n):
    a, b = x[0], x[1]
    powers = a**2.0 + (-a) ** 3.0 + a**0.5 + a**n + a**1
    return powers + a * a + a * b + b / 4.0 + 4.0 / b + np.sum(x * True) + np.sum(x * 1) * n


def test_calls_that_differ_only_in_constants_or_repeats_are_told_apart():
    a, b, _ = X
    by_a = 2 * a - 3 * a**2 + 0.5 / a**0.5 + 3 * a**2 + 1 + 2 * a + b
    expected = np.array([by_a, a + 0.25 - 4 / b**2, 0]) + 4
    assert_allclose(s2sad.grad(alike_but_for_values)(X, 3), expected)


def test_an_axis_from_outside_is_not_compiled_into_a_copy():
    def f(x, axis):
        return np.sum(np.mean(x, axis) ** 2)

    x, gradient = np.arange(6.0).reshape(2, 3), s2sad.grad(f)
    for axis in 0, 1:
        slopes = 2 * np.mean(x, axis, keepdims=True) / x.shape[axis]
        assert_allclose(gradient(x, axis), np.broadcast_to(slopes, x.shape))
