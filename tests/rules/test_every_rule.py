"""Check every registered rule at its examples against differences, real and complex.

Each rule is called as plain Python at every example, and compiled at its first. With
S2SAD_TEST_THOROUGH=1 it is compiled at all of them, which takes some minutes.
"""

import contextlib
import copy
import inspect
import os
import random
import warnings
from functools import partial, reduce
from itertools import islice

import numpy as np
import pytest
from numpy.testing import assert_allclose
from rule_examples import draw, leaves, tree_map, written_out

import s2sad
from s2sad.rules import registry
from s2sad.rules.partials import conjugate, times, wanted_slopes
from s2sad.rules.registry import Composite, Constant, Elementwise, Example, General, Linear
from s2sad.rules.samples import Sample
from s2sad.runtime import unbroadcast

THOROUGH = bool(os.environ.get("S2SAD_TEST_THOROUGH"))


def name_of(function):
    owner = getattr(function, "__self__", None) or getattr(function, "__objclass__", None)
    prefix = getattr(owner, "__name__", None) or getattr(function, "__module__", None) or ""
    return f"{prefix}.{getattr(function, '__name__', type(function).__name__)}"


RULES = [rule for rule in registry.all_rules() if not isinstance(rule, Constant)]
every_rule = pytest.mark.parametrize("rule", RULES, ids=[name_of(r.function) for r in RULES])


def is_float(x):
    if isinstance(x, np.ndarray | np.generic):
        return x.dtype.kind in "fc"
    return isinstance(x, float | complex)


def random_like(x, rng):
    """A direction for each floating-point leaf. Infinite ones are options, such as `ord`."""
    if not is_float(x) or (np.ndim(x) == 0 and not np.isfinite(x)):
        return None
    d = rng.normal(size=np.shape(x))
    d = d + 1j * rng.normal(size=np.shape(x)) if np.iscomplexobj(x) else d
    return d if isinstance(x, np.ndarray) else d.item()


def inner(a, b):
    """The real inner product of two trees, in which None is zero."""
    terms = tree_map(lambda x, y: 0 if x is None or y is None else np.sum(np.conj(x) * y), a, b)
    return sum(np.real(term) for term in leaves(terms))


def reduce_by_loop(ufunc, array, axis=0, keepdims=False, initial=None):
    dtype = ufunc.reduce(array, axis).dtype
    lines = list(np.moveaxis(array, axis, 0).astype(dtype))
    total = reduce(ufunc, lines if initial is None else [dtype.type(initial), *lines])
    return np.expand_dims(total, axis) if keepdims else total


def reduceat_by_loop(ufunc, array, indices, axis):
    stops = [*indices[1:], array.shape[axis]]
    parts = [range(start, max(stop, start + 1)) for start, stop in zip(indices, stops)]
    return np.stack([reduce_by_loop(ufunc, array.take(part, axis), axis) for part in parts], axis)


# On CPUs with AVX-512, NumPy's vectorised loops for these read a total before it is written.
BY_LOOP = {
    getattr(ufunc, name): partial(loop, ufunc)
    for ufunc in (np.power, np.arctan2)
    for name, loop in (("reduce", reduce_by_loop), ("reduceat", reduceat_by_loop))
}


def plain(function):
    """Make a function of a property, and let it work on copies of its arguments."""
    call = BY_LOOP.get(function, function) if callable(function) else function.__get__

    def run(*args, **keywords):
        args, keywords = tree_map(fresh, (args, keywords))
        np.random.seed(0)
        random.seed(0)
        result = call(*args, **keywords)
        return args if result is None else comparable(result)

    return run


def fresh(x):
    return (
        copy.deepcopy(x)
        if isinstance(x, np.ndarray | np.random.Generator | np.random.RandomState | random.Random)
        else x
    )


def comparable(result):
    return np.asarray(result) if type(result).__name__ in ("flatiter", "Flat") else result


def points(rule):
    """Yield the examples with real numbers, and with complex ones where the function takes them."""
    assert rule.examples, "a differentiable rule needs an example"
    for written in rule.examples:
        spec = written if isinstance(written, Example) else Example(written)
        samples = [x for x in leaves((spec.args, spec.keywords)) if isinstance(x, Sample)]
        for imaginary in sorted({False, any(sample.may_be_complex for sample in samples)}):
            rng = np.random.default_rng(1)
            args, keywords = tree_map(
                lambda x, rng=rng, imaginary=imaginary: draw(x, rng, imaginary),
                (spec.args, spec.keywords),
            )
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("error", np.exceptions.ComplexWarning)
                    plain(rule.function)(*args, **keywords)
            except (TypeError, np.exceptions.ComplexWarning):
                if not imaginary:
                    raise
            else:
                yield spec, args, keywords, rng


def differences(function, point, direction, step):
    def at(t):
        return function(tree_map(lambda x, d: x if d is None else x + t * d, point, direction))

    def slope(far_left, left, right, far_right):
        if not is_float(left):
            return None
        return (8 * (right - left) - (far_right - far_left)) / (12 * step)

    return tree_map(slope, *(at(k * step) for k in (-2, -1, 1, 2)))


def accuracy(value):
    """Return the step of the differences and their tolerance, which depend on the precision."""
    low = any(is_float(x) and np.finfo(np.result_type(x)).bits < 64 for x in leaves(value))
    return (0.1, 2e-2) if low else (1e-5, 1e-6)


def assert_same(actual, expected, tolerance=1e-12):
    def compare(e, a):
        if isinstance(e, np.ndarray | np.generic | float | complex | int):
            assert np.shape(a) == np.shape(e)
            assert np.result_type(a) == np.result_type(e)
            assert isinstance(a, np.ndarray) == isinstance(e, np.ndarray)
            assert_allclose(a, e, rtol=tolerance, atol=tolerance)

    tree_map(compare, expected, actual)


def shares_memory(result, args):
    arrays = [[x for x in leaves(tree) if isinstance(x, np.ndarray)] for tree in (result, args)]
    return any(np.shares_memory(a, b) for a in arrays[0] for b in arrays[1])


def check_definition(function, definition, args, keywords):
    assert_same(plain(definition)(*args, **keywords), plain(function)(*args, **keywords))
    args, keywords = tree_map(fresh, (args, keywords))
    call = function if callable(function) else function.__get__
    shared = [shares_memory(f(*args, **keywords), args) for f in (call, definition)]
    assert shared[0] == shared[1], "the definition must be a view exactly when the function is"


def elementwise_modes(rule, args, keywords, tangents, seed):
    args = [np.asarray(x) if isinstance(x, list) else x for x in args]
    result = rule.function(*args)
    varied = [is_float(x) and d is not None for x, d in zip(args, tangents)]
    partials = wanted_slopes(rule.slopes(*args, result=result), varied)
    active = [(p, x, d) for p, x, d in zip(partials, args, tangents, strict=True) if p is not None]
    tangent = sum(times(p, d) for p, _, d in active) + np.zeros_like(result)
    pulled = sum(
        inner(unbroadcast(times(conjugate(p), seed), np.shape(x)), d) for p, x, d in active
    )
    return tangent, pulled


def linear_modes(rule, args, keywords, tangents, seed):
    first = tree_map(lambda x, d: 0 * x if d is None else d, args[0], tangents[0])
    adjoint = rule.transpose(seed, *args, **keywords)
    if isinstance(adjoint, list):
        assert [np.shape(x) for x in adjoint] == [np.shape(x) for x in args[0]]
        pulled = inner(adjoint, list(first))
    else:
        assert np.shape(adjoint) == np.shape(args[0])
        pulled = inner(adjoint, np.asarray(first))
    return rule.function(first, *args[1:], **keywords), pulled


def general_modes(rule, args, keywords, tangents, seed):
    bound = inspect.signature(rule.reverse).bind(*args, **keywords)
    bound.apply_defaults()
    args, keywords = bound.args, bound.kwargs
    tangents = [*tangents, *[None] * (len(args) - len(tangents))]
    value, pullback = rule.reverse(*args, **keywords)
    same_value, tangent = rule.forward(*args, *tangents, **keywords)
    assert_same(value, rule.function(*args, **keywords))
    assert_same(same_value, value)
    gradients = pullback(seed)
    for gradient, x in zip(gradients, args, strict=True):
        assert gradient is None or np.shape(gradient) == np.shape(x)
    return tangent, sum(inner(d, gradient) for d, gradient in zip(tangents, gradients))


MODES = {Elementwise: elementwise_modes, Linear: linear_modes, General: general_modes}


def check_slopes(rule, args, keywords, rng):
    value = rule.function(*args, **keywords)
    assert rule.view or not shares_memory(value, args), "a view must be declared"
    tangents = tree_map(lambda x: random_like(x, rng), args)
    if isinstance(rule, Linear):
        tangents = (tangents[0], *[None] * (len(args) - 1))
    seed = tree_map(lambda x: random_like(x, rng), value)
    if seed is None:
        return
    step, tolerance = accuracy(value)
    expected = differences(lambda x: rule.function(*x, **keywords), args, tangents, step)
    before = copy.deepcopy(seed)
    tangent, pulled = MODES[type(rule)](rule, args, keywords, tangents, seed)
    assert_same(seed, before, 0)

    def compare(e, t):
        if e is not None:
            assert np.shape(t) == np.shape(e)
            assert_allclose(t, e, rtol=tolerance, atol=tolerance)

    tree_map(compare, expected, tangent)
    assert_allclose(pulled, inner(seed, expected), rtol=tolerance, atol=tolerance)


@every_rule
@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_rule_agrees_with_its_function(rule):
    for spec, args, keywords, rng in points(rule):
        chosen = rule.for_call(len(args), keywords)
        if isinstance(chosen, Composite):
            check_definition(rule.function, chosen.definition, args, keywords)
            if not any(isinstance(x, np.ndarray) and x.dtype.kind == "c" for x in leaves(args)):
                check_other_dtypes(rule.function, chosen.definition, spec, args, keywords)
        elif getattr(chosen, "complex_definition", None) and np.iscomplexobj(args[0]):
            check_definition(rule.function, chosen.complex_definition, args, keywords)
        else:
            check_slopes(chosen, args, keywords, rng)


def repeatable(function):
    """Let every call start from the same arrays and generators."""
    start = {name: fresh(value) for name, value in function.__globals__.items() if name[0] == "k"}

    def run(call, inputs):
        function.__globals__.update(tree_map(fresh, start))
        np.random.seed(0)
        random.seed(0)
        return call(*tree_map(fresh, inputs))

    return run


def check_compiled(call, inputs, rng):
    run = repeatable(call)
    expected = run(call, inputs)
    if not inputs or isinstance(expected, dict) or not any(map(is_float, leaves(expected))):
        return
    value, pullback = run(s2sad.vjp(call, tuple(range(len(inputs))), backend="numpy"), inputs)
    assert_same(value, expected, 1e-10)

    def where_finite(tree):
        return tree_map(
            lambda y, d: d if d is None else np.where(np.isfinite(y), d, 0)[()], expected, tree
        )

    seed, direction = tree_map(lambda x: random_like(x, rng), (expected, inputs))
    step, tolerance = accuracy(expected)
    slopes = where_finite(differences(lambda x: run(call, x), inputs, direction, step))
    pulled = inner(direction, pullback(where_finite(seed)))
    assert_allclose(pulled, inner(seed, slopes), rtol=tolerance, atol=tolerance)


def code_of(rule):
    parts = [
        getattr(rule, name, None) for name in ("partials", "transpose", "definition", "reverse")
    ]
    return next(part for part in parts if part).__code__


COMPILED = RULES if THOROUGH else list({code_of(rule): rule for rule in reversed(RULES)}.values())


@pytest.mark.parametrize("rule", COMPILED, ids=[name_of(rule.function) for rule in COMPILED])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.slow
def test_compiled_rule_agrees_with_differences(rule, tmp_path):
    for k, (spec, args, keywords, rng) in enumerate(islice(points(rule), None if THOROUGH else 1)):
        path = tmp_path / f"call{k}.py"
        check_compiled(*written_out(rule.function, spec, args, keywords, path), rng)


def converted(written, x, dtype):
    if not isinstance(written, Sample) or not isinstance(x, np.ndarray):
        return x
    return (x if dtype is np.float32 else 3 * np.abs(np.nan_to_num(x))).astype(dtype)


def check_other_dtypes(function, definition, spec, args, keywords):
    """A composite is inlined whether or not its arguments are differentiated."""
    for dtype in np.float32, np.int64, np.uint8:
        positional, named = tree_map(
            partial(converted, dtype=dtype), (spec.args, spec.keywords), (args, keywords)
        )
        try:
            expected = plain(function)(*positional, **named)
        except (ArithmeticError, LookupError, TypeError, ValueError, RuntimeError):
            continue
        with contextlib.suppress(s2sad.DifferentiationError):
            assert_same(plain(definition)(*positional, **named), expected, 2e-3)
