import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest

import s2sad
from s2sad import ir


def awkward(x, steps):
    for _ in range(steps + len('"]; \\N <b>&amp; ```')):
        print("<script>")
        x = np.sin(x) if x > 0 else x * x
    return x


def test_loops_are_boxes_and_saved_values_are_marked():
    text = ir.to_dot(s2sad.grad(awkward).ir(1.0, 2))
    assert len(re.findall(r'subgraph cluster_\d+ {\s+label="loop', text)) == 2
    marked = [line for line in text.splitlines() if "#ffd98a" in line]
    assert any("push(" in line for line in marked)
    assert not any("print(" in line for line in marked)


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
@pytest.mark.parametrize("typed", [True, False])
def test_graphviz_draws_a_users_text_as_it_is(typed):
    function = s2sad.grad(awkward).ir(1.0, 2) if typed else s2sad.to_ir(awkward)
    drawn = subprocess.run(
        ["dot", "-Tsvg"], input=ir.to_dot(function), capture_output=True, text=True, check=True
    )
    texts = (node.text for node in ElementTree.fromstring(drawn.stdout).findall(".//{*}text"))
    assert '"]; \\\\N <b>&amp; ```' in " ".join(texts)
    assert not drawn.stderr


def test_a_notebook_shows_ir_and_source_as_code():
    gradient = s2sad.grad(awkward)
    function, source = gradient.ir(1.0, 2), gradient.source(1.0, 2)
    shown = ElementTree.fromstring(function._repr_html_())
    assert "".join(shown.itertext()) == str(function) == repr(function)
    fence = source._repr_markdown_().partition("python\n")[0]
    assert source._repr_markdown_() == f"{fence}python\n{source}{fence}"
    assert fence not in source
