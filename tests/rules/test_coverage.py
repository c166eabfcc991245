import runpy
import subprocess
import sys
from pathlib import Path

import pytest

TOOL = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "coverage_table.py"))


@pytest.mark.parametrize("path", TOOL["WALKED"])
def test_every_public_name_has_a_rule_or_a_reason(path):
    assert [name for name in TOOL["public_names"](path) if not TOOL["status"](path, name)] == []


def test_rules_load_no_library_that_the_program_has_not_imported():
    program = """
import sys, numpy, s2sad
from s2sad.rules.registry import find_rule
assert find_rule(numpy.sin) and not find_rule(len)
assert "scipy" not in sys.modules
import scipy.special
assert find_rule(scipy.special.erf) and "scipy.stats" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
