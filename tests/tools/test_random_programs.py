"""A slice of the random programs, and proof that they notice a faulty compiler."""

import pytest
from random_programs.author import write_function
from random_programs.compare import Route, find_failure, routes_for
from random_programs.shrink import shrink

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


@pytest.mark.parametrize("seed", range(16))
def test_every_route_agrees_with_plain_python(seed, tmp_path):
    text = write_function(seed)
    assert not find_failure(text, seed, routes_for(seed, native=seed % 8 == 0), tmp_path), text


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_found(fault, monkeypatch, tmp_path):
    monkeypatch.setattr(*FAULTS[fault])
    routes = [Route("vjp", disabled=fault)]  # other switches, so another cache of compiled code
    assert any(find_failure(write_function(seed), seed, routes, tmp_path) for seed in range(50))


def test_shrinking_leaves_only_what_the_failure_needs():
    text = "def f(x):\n    y = x + 1\n    for i in y:\n        g(2 * x[i] + y)\n    return y"
    assert shrink(text, lambda smaller: "x[i]" in smaller) == "def f(x):\n    x[i]"
