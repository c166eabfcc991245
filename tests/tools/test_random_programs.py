"""A slice of the random programs, and proof that they notice a faulty compiler."""

import numpy as np
import pytest
from random_programs.author import write_function
from random_programs.calls import LAYOUTS, Call, draw_calls
from random_programs.compare import Route, find_failure, routes_for
from random_programs.shrink import shrink, shrink_calls
from random_programs.truth import in_order_of_numbers

from s2sad.analysis.activity import Activity
from s2sad.analysis.aliases import Aliases
from s2sad.autodiff import pullbacks
from s2sad.autodiff.snapshots import Exposure

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::RuntimeWarning")]

FAULTS = {
    "overwritten_arrays_are_not_saved": (Aliases, "is_written_after", lambda *_: False),
    "aliases_count_as_separate": (Activity, "_check_writes", lambda *_: None),
    "repeated_indices_all_count": (pullbacks, "_may_repeat", lambda _: False),
    "the_caller_never_writes": (
        Exposure,
        "may_change",
        lambda self, array, op: self._aliases.is_written_after(array, op),
    ),
}


@pytest.mark.parametrize("seed", range(16, 32))
def test_every_route_agrees_with_plain_python(seed, tmp_path):
    text, routes = write_function(seed), routes_for(seed, native=seed % 8 == 0)
    assert not find_failure(text, draw_calls(seed), routes, tmp_path), text


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_found(fault, monkeypatch, tmp_path):
    def exposes(seed):
        program = write_function(seed), draw_calls(seed)
        faulty = Route("vjp", disabled=fault)  # other switches, so another cache of compiled code
        with monkeypatch.context() as planted:
            planted.setattr(*FAULTS[fault])
            failure = find_failure(*program, [faulty], tmp_path)
        return failure and not find_failure(*program, [Route("vjp")], tmp_path)

    assert any(map(exposes, range(100)))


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
