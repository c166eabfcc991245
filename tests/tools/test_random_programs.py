"""A slice of the random programs, and proof that they notice a faulty compiler."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from random_programs.author import write_function
from random_programs.calls import LAYOUTS, Call, draw_calls
from random_programs.compare import Route, find_failure, routes_for
from random_programs.features import SIGNATURE
from random_programs.shrink import shrink, shrink_calls
from random_programs.truth import in_order_of_numbers

from s2sad.analysis.activity import Activity
from s2sad.analysis.aliases import Aliases
from s2sad.analysis.effects import arrays_read
from s2sad.autodiff import pullbacks
from s2sad.autodiff.snapshots import Exposure
from s2sad.ir.primitives import is_push

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::RuntimeWarning")]


def is_taped_at_its_own_depth(aliases, array):
    made = next((m for op, m in aliases.moments.items() if array in op.results), None)
    beside = (op for op, moment in aliases.moments.items() if made and moment.loops == made.loops)
    pushed = (value for op in beside if is_push(op) for value in arrays_read(op))
    return any(aliases.may_alias(array, value) for value in pushed)


VJP, GRAD = Route("vjp"), Route("value_and_grad")
# Each fault: a route that can show it, and what to patch.
FAULTS = {
    "overwritten_arrays_are_not_saved": (GRAD, Aliases, "is_written_after", lambda *_: False),
    "aliases_count_as_separate": (VJP, Activity, "_check_writes", lambda *_: None),
    "repeated_indices_all_count": (VJP, pullbacks, "_may_repeat", lambda _: False),
    "the_caller_never_writes": (
        VJP,
        Exposure,
        "may_change",
        lambda self, array, op: self._aliases.is_written_after(array, op),
    ),
    "a_possible_view_misses_the_next_write": (GRAD, Aliases, "_lasting", lambda *_: set()),
    "a_push_in_an_inner_loop_is_missed": (
        replace(GRAD, memory=40_000_000),
        Aliases,
        "is_taped",
        is_taped_at_its_own_depth,
    ),
}


@pytest.mark.parametrize("seed", range(16))
def test_every_route_agrees_with_plain_python(seed, tmp_path):
    text, routes = write_function(seed), routes_for(seed, native=seed % 8 == 0)
    assert not find_failure(text, draw_calls(seed), routes, tmp_path), text


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_found(fault, monkeypatch, tmp_path):
    route, *patch = FAULTS[fault]
    faulty = replace(route, disabled=fault)  # other switches, so another cache of compiled code

    def exposes(seed):
        program = write_function(seed), draw_calls(seed)[:1]
        with monkeypatch.context() as planted:
            planted.setattr(*patch)
            failure = find_failure(*program, [faulty], tmp_path)
        return failure and not find_failure(*program, [route], tmp_path)

    assert any(map(exposes, range(500)))


def test_shrinking_leaves_only_what_the_failure_needs():
    text = "def f(x):\n    y = x + 1\n    for i in y:\n        g(2 * x[i] + y)\n    return y"
    assert shrink(text, lambda smaller: "x[i]" in smaller) == "def f(x):\n    x[i]"


def test_shrinking_leaves_only_the_calls_that_the_failure_needs():
    def fails(calls):
        return any(a.w == "block" and b.width == 1 for a, b in zip(calls, calls[1:]))

    calls = [Call(0, n=2), Call(1, length=70, w="block"), Call(2, width=1, x="spaced")]
    assert shrink_calls(calls, fails) == [Call(1, w="block"), Call(2, width=1)]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_changes_no_element(layout):
    call = Call(0, length=6, x=layout, m=layout, w=layout, v=layout)
    point, _ = call.draw_numbers()
    arguments, _ = call.arguments(point)
    np.testing.assert_array_equal(in_order_of_numbers(arguments), point)
    assert arguments[2].flags.c_contiguous == (layout in ("dense", "subclass"))


def test_a_warning_about_a_tie_is_counted_and_is_no_failure(tmp_path):
    body = "return a * a if x[0] == stop_gradient(x[0]) else a"
    text, tally = f"from s2sad import stop_gradient\n{SIGNATURE}\n    {body}\n", Counter()
    assert not find_failure(text, [Call(0), Call(1)], [GRAD], tmp_path, tally)
    assert tally["calls with a GradientWarning"] == 2
