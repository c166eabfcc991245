"""Objects in bulk compile: histories, deques, tables of instances, heaps and growing dicts."""

import bulk_programs
import pytest
from tiers import assert_compiled, assert_right_in_every_mode

EVERY = pytest.mark.parametrize("f", bulk_programs.PROGRAMS.values(), ids=bulk_programs.PROGRAMS)


@EVERY
def test_a_program_is_one_piece(f):
    assert_compiled(f)


@pytest.mark.slow
@EVERY
def test_a_program_is_right_as_native_code(f):
    assert_compiled(f, backend="auto")
    assert_compiled(f, backend="native")


@pytest.mark.slow
@EVERY
def test_a_program_is_right_in_every_mode(f):
    assert_right_in_every_mode(f)
