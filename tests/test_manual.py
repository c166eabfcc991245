"""The manual's snippets and the examples do what they say."""

import pathlib
import re
import runpy
import subprocess
import sys

import pytest
from numpy.testing import assert_allclose

ROOT = pathlib.Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def snippets(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M))


@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page)], ids=lambda p: p.name)
def test_snippets_print_what_their_comments_show(page, tmp_path):
    (script := tmp_path / "snippets.py").write_text(code := snippets(page))
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for shown in re.findall(r"^print\(.*\n((?:# .*\n)+)", code, re.M):
        assert re.sub(r"(?m)^# ", "", shown) in done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def run_example(name):
    return runpy.run_path(str(ROOT / "examples" / name))["main"]()


def test_calibration_finds_the_true_parameters_natively(capsys):
    assert_allclose(*run_example("calibrate.py"), rtol=0.01)
    assert "runs as native code" in capsys.readouterr().out


def test_the_mean_on_the_sphere_is_stationary():
    assert run_example("sphere_mean.py") < 1e-12


def test_newton_finds_the_peak_of_bratus_problem():
    assert_allclose(*run_example("newton_sparse.py"), rtol=1e-6)


def test_the_controller_improves():
    assert run_example("tune_controller.py") < 0.05
