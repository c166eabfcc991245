"""Users' passes, and the calls of `s2sad.ir` that they are written with."""

import math
import operator
import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import s2sad
from s2sad import ir

EXAMPLES = Path(__file__).parents[2] / "examples"
clip_adjoint = runpy.run_path(str(EXAMPLES / "clip_adjoint.py"))["clip_adjoint"]
stabilise = runpy.run_path(str(EXAMPLES / "stabilise.py"))["stabilise"]
BACKENDS = "numpy", "native"
FACTOR = 10.0


def cube(x):
    return x**3


def tripling(y, steps):
    for _ in range(steps):
        y = 3 * y
    return np.sum(y)


def tripling_in_place(start, steps):
    y = start.copy()
    for _ in range(steps):
        y[:] = 3 * y
    return np.sum(y)


def sines(x, steps):
    for _ in range(steps):
        x = np.sin(x)
    return x


def scale_gradient(adjoint):
    old = adjoint.pullback.results[0]
    new = ir.insert(adjoint, lambda d: FACTOR * d, old, into=adjoint.pullback)
    ir.replace(adjoint, old, new)


@ir.before_differentiation
def sine_to_cosine(function):
    for op, (x,) in ir.find(function, np.sin):
        ir.replace(function, op, ir.insert(function, np.cos, x, before=op))
    return function


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("function", "start"),
    [(tripling, 1.0), (tripling, np.ones(1)), (tripling_in_place, np.ones(1))],
)
def test_the_adjoint_is_clipped_at_each_step(function, start, backend):
    gradient = s2sad.grad(function, backend=backend, passes=[clip_adjoint("y", 20.0)])
    assert_allclose([gradient(start, n) for n in (2, 3, 100)], [start * 9, *[start * 20] * 2])


def test_a_rewrite_before_differentiation_mends_value_and_gradient():
    def softplus(x):
        e = math.exp(x)  # which overflows
        return math.log(e + 1)

    def soft_maximum(x):
        return np.log(np.exp(x).sum())

    assert s2sad.value_and_grad(softplus, passes=[stabilise])(1000.0) == (1000.0, 1.0)
    value, gradient = s2sad.value_and_grad(soft_maximum, passes=[stabilise])(np.full(2, 1000.0))
    assert_allclose([value, *gradient], [1000 + math.log(2), 0.5, 0.5])


def test_a_pattern_does_not_match_across_a_write():
    def f(x):
        x = x.copy()
        e = np.exp(x)
        x[0] = 50.0
        return np.sum(np.log(1 + e)) + x[1]

    assert not list(ir.find(s2sad.to_ir(f, np.zeros(2)), lambda x: np.log(1 + np.exp(x))))
    value, _ = s2sad.value_and_grad(f, passes=[stabilise])(np.zeros(2))
    assert_allclose(value, 2 * math.log(2))


def test_a_repeated_parameter_of_a_pattern_is_one_value():
    function = s2sad.to_ir(lambda a, b: a * b + b * b, 1.0, 2.0)
    assert [x.name for _, (x,) in ir.find(function, lambda x: x * x)] == ["b"]


def test_every_transform_runs_its_passes():
    x, passes = np.array([0.5]), [sine_to_cosine]
    for transform, keywords, pick, expected in [
        (s2sad.jvp, {"tangent": np.ones(1)}, operator.itemgetter(1), -np.sin(x)),
        (s2sad.hvp, {"tangent": np.ones(1)}, np.sum, -np.cos(x)),
        (s2sad.jacobian, {}, np.sum, -np.sin(x)),
        (s2sad.hessian, {}, np.sum, -np.cos(x)),
        (s2sad.vjp, {}, lambda pair: pair[1](1.0), -np.sin(x)),
    ]:
        derivative = transform(lambda x: np.sum(np.sin(x)), passes=passes)
        assert_allclose(pick(derivative(x, **keywords)), expected)
    decorated = s2sad.differentiate(passes=[scale_gradient])(cube)
    assert (decorated(2.0), decorated.grad(2.0), s2sad.grad(cube)(2.0)) == (8, 120, 12)
    assert "10.0" in decorated.source(2.0)
    assert s2sad.jacobian(cube, passes=[scale_gradient])(2.0) == 120
    assert s2sad.hessian(cube, passes=[scale_gradient])(2.0) == 120


def test_a_pass_is_never_skipped():
    def catching(x):
        try:
            return np.sin(x)
        except ValueError:
            return x

    inner = s2sad.grad(cube, passes=[scale_gradient])
    assert s2sad.grad(catching, passes=[scale_gradient])(0.0) == 10
    assert s2sad.grad(catching, passes=[sine_to_cosine])(1.0) == -np.sin(1.0)
    for call in (
        lambda: s2sad.jvp(cube, passes=[scale_gradient])(1.0, tangent=1.0),
        lambda: s2sad.grad(inner)(1.0),
        lambda: s2sad.grad(lambda x: s2sad.grad(cube, passes=[scale_gradient])(x))(1.0),
    ):
        with pytest.raises(s2sad.DifferentiationError, match="passes"):
            call()


@pytest.mark.parametrize("backend", BACKENDS)
def test_no_cache_serves_an_older_pass(backend, monkeypatch):
    gradient = s2sad.grad(tripling, backend=backend, passes=[scale_gradient])
    assert gradient(1.0, 2) == gradient(1.0, 2) == 90
    monkeypatch.setitem(globals(), "FACTOR", 2.0)
    assert gradient(1.0, 2) == 18
    monkeypatch.setattr(scale_gradient, "__code__", (lambda adjoint: None).__code__)
    assert gradient(1.0, 2) == 9


def test_a_pass_runs_once_for_each_kind_of_call():
    seen = []
    gradient = s2sad.grad(cube, passes=[lambda adjoint: seen.append(adjoint.name)])
    assert [gradient(1.0), gradient(2.0), seen] == [3, 12, ["cube"]]


def test_passes_are_pickled_with_their_transform():
    assert pickle.loads(pickle.dumps(s2sad.grad(cube, passes=[scale_gradient])))(2.0) == 120


def call_of(function, callee):
    return next(op for op in ir.walk(function) if getattr(op, "function", None) is callee)


def drops_a_definition(adjoint):
    ir.remove(adjoint, call_of(adjoint, np.cos))


def changes_a_type(adjoint):
    call_of(adjoint, np.sin).callee = ir.Const(np.isnan)


def drops_a_save(adjoint):
    next(op for op in ir.walk(adjoint) if isinstance(op, ir.Loop)).body.operations.pop()


def drops_a_result(adjoint):
    adjoint.pullback.results.clear()


def forgets_const(adjoint):
    call_of(adjoint, np.sin).args[0] = 2.0


def returns_text(adjoint):
    return str(adjoint)


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (drops_a_definition, r"`chain` at test_passes.py:\d+, in sines: .* not defined"),
        (changes_a_type, r"`np.isnan` at test_passes.py:\d+, .* gives np.bool"),
        (drops_a_save, "nothing is pushed"),
        (drops_a_result, "results of the pullback"),
        (forgets_const, r"`np.sin` .* ir.Const\(2.0\)"),
        (returns_text, "returns a str"),
    ],
)
def test_the_verifier_names_the_pass_and_the_operation(broken, message):
    with pytest.raises(ir.InvalidIR, match=f"the pass {broken.__name__} broke .*{message}"):
        s2sad.grad(sines, passes=[scale_gradient, broken])(1.0, 3)


@pytest.mark.parametrize("backend", BACKENDS)
def test_ir_that_was_edited_by_hand_can_be_called(backend):
    adjoint = s2sad.grad(sines).ir(0.5, 1)
    scale_gradient(adjoint)
    value, pullback = ir.compile(adjoint, backend=backend)(0.5, 1)
    assert_allclose([value, pullback(1)], [math.sin(0.5), 10 * math.cos(0.5)])

    function = s2sad.to_ir(sines, 0.5, 1)
    sine_to_cosine(function)
    cosines = ir.compile(function, backend=backend)
    assert_allclose(cosines(0, 2), math.cos(1))
    with pytest.raises(TypeError, match=r"takes \(x: float, steps: int\)"):
        cosines(np.ones(2), 2)
    assert_allclose(s2sad.grad(sines)(0.5, 1), math.cos(0.5))  # they were copies


def test_inserted_code_may_branch_and_read_arrays():
    weights = np.array([1.0, -2.0])

    def weigh(adjoint):
        old = adjoint.pullback.results[0]
        change = lambda d: d * weights if d[0] > 0 else d * 0  # noqa: E731
        ir.replace(adjoint, old, ir.insert(adjoint, change, old, into=adjoint.pullback))

    for backend in BACKENDS:
        assert_allclose(s2sad.grad(tripling, backend=backend, passes=[weigh])(weights, 1), [3, -6])


def test_a_pass_sees_inside_an_inner_gradient():
    def force(x):
        return s2sad.grad(lambda y: -np.cos(y))(x)

    value, slope = s2sad.value_and_grad(force, passes=[sine_to_cosine])(0.5)
    assert_allclose([value, slope], [math.cos(0.5), -math.sin(0.5)])
