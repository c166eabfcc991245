"""The dump of each case runs as it stands, and gives the gradient that differences give."""

import ast
import pathlib

import check
import pytest

import s2sad

CASES = check.load([pathlib.Path(__file__).parent / "suites"])


def of(*suites):
    return [n for n, case in CASES.items() if n.startswith(suites) and case.outcome == "right"]


def from_the_dump(case, is_scalar):
    """An engine for `check`. The dump is made for its first inputs, and serves the second too."""
    example = check.fresh(case, check.INPUT_SEEDS[0])
    text = s2sad.vjp(case.function, wrt=case.wrt).source(*example, **case.kwargs)
    first = next(node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef))
    exec(compile(text, "dump.py", "exec"), module := {})

    def run(args, seed):
        value, pullback = module[first.name](*args, **case.kwargs)
        return value, pullback(1.0 if is_scalar else seed)

    return run


def judge(name):
    status, detail = check.verdict(CASES[name], from_the_dump, strict=False)
    assert status == "ok", detail


@pytest.mark.parametrize("name", of("programs"))
@pytest.mark.slow
def test_the_dump_of_a_whole_model(name):
    judge(name)


# The second inputs of these cases take another option, or share memory in another way.
ANOTHER_CALL = ["core/branches:string_and_none_options", "mutation/views:copy_or_alias_by_flag"]


@pytest.mark.parametrize("name", ANOTHER_CALL)
def test_a_dump_raises_on_a_call_that_it_was_not_made_for(name):
    with pytest.raises((ValueError, s2sad.DifferentiationError), match="was (made|written) for"):
        check.check(CASES[name], from_the_dump, strict=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        name
        for name in of("core", "kernels", "mutation", "python", "traps")
        # A dump has the values that globals had when it was made, and those cases rebind them.
        if name not in ANOTHER_CALL and not name.startswith("traps/names")
    ],
)
def test_the_dump_of_a_small_case(name):
    judge(name)
