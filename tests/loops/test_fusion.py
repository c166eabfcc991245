"""Fusion: the maps that it writes, and that NumPy gets the same from them as from the program."""

import re
import textwrap

import numpy as np
import pytest
from array_programs import PROGRAMS
from numpy.testing import assert_allclose, assert_array_equal

import s2sad
from s2sad import ir
from s2sad.loops.fusion.expansion import expand_maps

X, A = np.array([0.5, -1.0, 2.0]), np.arange(6.0).reshape(2, 3)


def maps_of(function):
    return [op for op in ir.walk(function) if isinstance(op, ir.Map)]


def outermost(function):
    return [op for op in function.body.operations if isinstance(op, ir.Map)]


def assert_reads(function, text):
    assert re.sub(r"  #.*", "", str(function)).strip() == textwrap.dedent(text).strip()


def run(function, args, backend="numpy"):
    """Return the value, the gradients, and the arguments as the call leaves them."""
    args = [arg.copy() for arg in args]
    with np.errstate(all="ignore"):
        value, pullback = ir.compile(function, backend=backend)(*args)
    gradients = pullback(value.dtype.type(1))
    return value, *(gradients if len(args) > 1 else [gradients]), *args


def assert_same_results(name, backend):
    f, arguments = PROGRAMS[name]
    args = arguments(np.random.default_rng(0))
    adjoint = s2sad.grad(f, tuple(range(len(args)))).ir(*args)
    before, fused = str(adjoint), ir.fuse(adjoint)
    assert maps_of(fused) and str(adjoint) == before
    tolerance = 1000 * np.finfo(args[0].dtype).eps
    for found, expected in zip(run(fused, args, backend), run(adjoint, args), strict=True):
        assert_allclose(found, expected, rtol=tolerance, atol=tolerance, strict=True)


@pytest.mark.parametrize("name", PROGRAMS)
def test_fused_adjoint_gives_what_the_unfused_one_does(name):
    assert_same_results(name, "numpy")


@pytest.mark.slow
@pytest.mark.parametrize("name", list(PROGRAMS)[::3])
def test_expanded_maps_run_as_native_code(name):
    assert_same_results(name, "native")


def row_norms(a):
    return np.sqrt(np.sum(a * a, axis=1))


def test_a_reduction_takes_in_its_producer_and_its_consumer():
    fused = ir.fuse(s2sad.to_ir(row_norms, A))
    assert_allclose(ir.compile(fused, backend="numpy")(A), np.sqrt([5, 50]))
    assert_reads(
        fused,
        """
        function row_norms (%a: f64[n, m]):
          %0: int = np.size(%a, 0)
          %1: int = np.size(%a, 1)
          %2: f64[n] = map %i < %0 reads %a[%i, :] (%i: int, %a.1: float64[:]):
            %3: np.float64 = map %j < %1 reads %a.1[%j] by add (%j: int, %a.2: np.float64):
              %4: np.float64 = operator.mul(%a.2, %a.2)
              yield %4
            %5: np.float64 = np.sqrt(%3)
            yield %5
          return %2
        """,
    )


def test_a_map_expands_to_a_loop_over_elements():
    def doubled(x):
        x[:] = 2 * x
        return np.max(x)

    expanded = expand_maps(ir.fuse(s2sad.to_ir(doubled, X)))
    assert ir.compile(expanded, backend="numpy")(x := X.copy()) == 4
    assert_array_equal(x, 2 * X)
    assert_reads(
        expanded,
        """
        function doubled (%x: f64[n]):
          %0: int = np.size(%x, 0)
          %1: int = at_least(%0, 1)
          %2: range = range(%0)
          %3: np.float64 = loop over %2 from np.float64(-inf) (%i: int, %4: np.float64):
            %5: np.float64 = operator.getitem(%x, %i)
            %6: np.float64 = operator.mul(2, %5)
            operator.setitem(%x, %i, %6)
            %7: np.float64 = operator.getitem(%x, %i)
            %8: np.float64 = np.maximum(%4, %7)
            yield True, %8
          return %3

        """,
    )


def test_what_needs_a_whole_reduction_waits_for_it():
    fused = ir.fuse(s2sad.to_ir(lambda x: np.exp(x) / np.sum(x), X))
    assert [[output.reduction for output in op.outputs] for op in outermost(fused)] == [
        [np.add],
        [None],
    ]


def test_an_axis_that_stretches_unforeseen_is_an_error():
    call = ir.compile(ir.fuse(s2sad.to_ir(lambda x, y: x * y, X, X)), backend="numpy")
    assert_array_equal(call(X, X), X * X)
    with pytest.raises(ValueError, match="equal lengths, not for 3 and 1"):
        call(X, X[:1])


def test_the_maximum_of_nothing_raises_and_that_of_nan_is_nan():
    call = ir.compile(ir.fuse(s2sad.to_ir(lambda x: np.max(-x), X)), backend="numpy")
    assert call(abs(X)) == -0.5 and np.isnan(call(np.array([1.0, np.nan, 2.0])))
    with pytest.raises(ValueError, match="at least 1"):
        call(X[:0])


def sines_to_cosines(function):
    for op in maps_of(function):
        for call in ir.walk(op.body):
            if getattr(call, "function", None) is np.sin:
                ir.replace(function, call, ir.insert(function, np.cos, *call.args, before=call))


def test_one_pass_edits_the_maps_of_another():
    both = s2sad.value_and_grad(lambda a: np.sum(np.sin(a)), passes=[ir.fuse, sines_to_cosines])
    value, gradient = both(A)
    assert_allclose(value, np.cos(A).sum())
    assert_allclose(gradient, np.cos(A))


@pytest.mark.parametrize("fuse", [ir.fuse, ir.before_differentiation(ir.fuse)])
def test_maps_from_a_pass_can_be_differentiated(fuse):
    def cubes(a):
        return np.sum(np.sum(a**3, axis=0) * 2)

    assert_allclose(s2sad.grad(cubes, passes=[fuse], backend="numpy")(A), 6 * A**2)
    hvp = s2sad.hvp(cubes, passes=[fuse], backend="numpy")
    assert_allclose(hvp(A, tangent=np.ones((2, 3))), 12 * A)


def with_column_maxima(function, reduction):
    (a,), (op,) = function.body.params, function.body.operations
    rows, columns = (ir.insert(function, np.size, a, k, before=op) for k in (0, 1))
    function.body.operations.append(loop := ir.Map(rows))
    squares = ir.insert(function, np.square, loop.add_read(a), into=loop.body)
    ir.replace(function, op, loop.add_output(squares, reduction, [columns]))
    return function


def test_a_map_made_by_hand_reduces_whole_rows():
    made = with_column_maxima(s2sad.to_ir(lambda a: a[0], A), np.maximum)
    assert_array_equal(ir.compile(made, backend="numpy")(A - 2), [4, 4, 9])
    assert len(maps_of(ir.fuse(made))) == 1


@pytest.mark.parametrize("reduction", [np.subtract, np.logical_or, max])
def test_a_reduction_must_commute_and_keep_the_dtype(reduction):
    with pytest.raises(ir.InvalidIR, match="cannot reduce"):
        ir.verify(with_column_maxima(s2sad.to_ir(lambda a: a[0], A), reduction))


@pytest.mark.parametrize("index", [50, -51, 2**63 - 1, -(2**63)])
def test_a_fused_gather_raises_at_an_index_out_of_range(index):
    gradient = s2sad.grad(lambda x, picks: sum(np.sum(x[picks] ** 2) for _ in x), backend="native")
    picks = np.arange(-50, 50)
    np.testing.assert_array_equal(gradient(np.ones(50), picks), np.full(50, 200.0))
    picks[77] = index
    with pytest.raises(IndexError):
        gradient(np.ones(50), picks)
