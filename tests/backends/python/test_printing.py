"""The back end on IR that is built by hand, for what few programs would reach."""

import math
import operator
import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

from s2sad.backends.python import Signature, load, module_text
from s2sad.ir import Call, Const, Function, If, Loop, Region, Value, primitives
from s2sad.ir.types import BOOL, FLOAT, INT, RANGE, Array
from s2sad.runtime import chain
from s2sad.support.errors import CannotCompile

VECTOR = Array(np.dtype(float), 1)
TRUE = Const(True)


class Block(list):
    def call(self, function, *args, type=FLOAT, name=""):
        operands = [arg if isinstance(arg, Value) else Const(arg) for arg in args]
        results = [Value(type, name)] if type else []
        self.append(Call(Const(function), operands, results=results))
        return results[0] if type else None


def run_dump(function, signature=None):
    module = {}
    exec(module_text(function, signature), module)
    return module[function.name]


@pytest.fixture(params=["load", "dump"])
def run(request):
    return (lambda function: load(function, single=True)) if request.param == "load" else run_dump


@pytest.mark.parametrize(
    "constant",
    [-0.0, -math.inf, math.nan, 2**70, -1.5j, 1 + 2j, np.float32(0.1), np.complex64(1j), np.True_]
    + ["it's\n# \\ text", b"\xff", (1, (), (None,)), slice(1, None, -2), range(1, 9, 2)]
    + [np.eye(2, dtype=np.int8), np.linalg.norm, np.add, math.erf, ValueError, ...]
    + [random.random, np.random.normal, np.ndarray.copy, np.add.at],
)
def test_constants_keep_their_value_and_type(constant, run):
    result = run(Function("f", Region([], [], [Const(constant)])))()
    assert (type(result), repr(result)) == (type(constant), repr(constant))


def test_a_negative_base_is_bracketed(run):
    block, n = Block(), Value(INT, "n")
    power = block.call(operator.pow, -2.0, n)
    assert run(Function("f", Region([n], block, [power])))(2) == 4.0


def test_a_read_does_not_move_past_a_write(run):
    block, x = Block(), Value(VECTOR, "x")
    old = block.call(operator.getitem, x, 0)
    block.call(operator.setitem, x, 0, 5.0, type=None)
    total = block.call(operator.add, block.call(operator.getitem, x, 0), old)
    assert run(Function("f", Region([x], block, [total])))(np.ones(1)) == 6.0


def test_a_new_array_is_not_written_into_the_old_one(run):
    block, x = Block(), Value(VECTOR, "x")
    result = block.call(operator.add, x, 1.0, type=VECTOR, name="x")
    argument = np.zeros(2)
    assert_array_equal(run(Function("f", Region([x], block, [result])))(argument), [1.0, 1.0])
    assert_array_equal(argument, [0.0, 0.0])


def test_the_pullback_neither_hides_nor_rebinds_what_it_closes_over():
    x, buffer, seed = Value(FLOAT, "x"), Value(VECTOR, "buffer"), Value(FLOAT, "x")
    forward, backward = Block(), Block()
    square = forward.call(operator.mul, x, x, name="x")
    backward.call(primitives.add_item, buffer, ..., seed, type=None)
    product = backward.call(operator.mul, x, seed, name="x")
    function = Function(
        "f", Region([x, buffer], forward, [square]), Region([seed], backward, [product])
    )
    (value,), pullback = load(function)(3.0, total := np.zeros(1))
    assert (value, pullback(2.0), pullback(5.0), total[0]) == (9.0, (6.0,), (15.0,), 7.0)


def test_the_guarded_pullback_never_raises_and_zero_wins():
    x, seed, backward = Value(FLOAT, "x"), Value(FLOAT, "seed"), Block()
    slopes = [backward.call(operator.truediv, 1, x), backward.call(math.log, x)]
    slopes.append(backward.call(operator.pow, x, -1))
    results = [backward.call(chain, slope, seed) for slope in slopes]
    function = Function("f", Region([x], [], [x]), Region([seed], backward, results))
    with pytest.raises(ZeroDivisionError):
        load(function)(0.0)[1](0.0)
    pullback = load(function, guarded=True)(0.0)[1]
    with np.errstate(all="ignore"):
        assert_equal((pullback(0.0), pullback(1.0)), ((0, 0, 0), (np.inf, -np.inf, np.inf)))


def test_a_signature_gives_structure_and_may_shadow_our_names():
    block, a, b = Block(), Value(FLOAT, "a"), Value(FLOAT, "np")
    total = block.call(np.hypot, a, b)
    signature = Signature("np, pair", ["pair[1]", "np"], value=lambda r: f"{{'total': {r[0]}}}")
    dump = run_dump(Function("f", Region([a, b], block, [total])), signature)
    assert dump(3.0, (0.0, 4.0)) == {"total": 5.0}


def test_a_long_ladder_of_branches_is_written_flat(run):
    k = Value(INT, "k")
    region = Region([], [], [Const(-1.0)])
    for rung in range(300):
        block, result = Block(), Value(FLOAT, "y")
        hit = block.call(operator.eq, k, rung, type=BOOL)
        then = Block()
        value = then.call(float, rung, name="y")
        block.append(If(hit, Region([], then, [value]), region, results=[result]))
        region = Region([], block, [result])
    region.params = [k]
    assert run(Function("f", region))(3) == 3.0


def test_a_very_long_expression_is_cut_into_lines(run):
    block, x = Block(), Value(FLOAT, "x")
    total = x
    for _ in range(3000):
        total = block.call(operator.add, total, x)
    function = Function("f", Region([x], block, [total]))
    assert run(function)(1.0) == 3001.0
    assert max(map(len, module_text(function).splitlines())) <= 100


def test_loops_nested_deeper_than_python_allows_are_declined():
    operations = []
    for _ in range(25):
        block = Block()
        steps = block.call(range, 1, type=RANGE)
        operations = [*block, Loop(steps, TRUE, [], Region([Value(INT)], operations, [TRUE]))]
    with pytest.raises(CannotCompile, match="nested deeper"):
        load(Function("f", Region([], operations, [])))
