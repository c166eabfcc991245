"""What a dump imports, and standalone modules in a process that cannot import s2sad."""

import ast
import pickle
import runpy
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import s2sad
from s2sad.cli import main

MODEL = """\
from dataclasses import dataclass

import numpy as np

TABLE = np.linspace(0, 1, 100)


def singular(x):
    return np.sum(np.where(x > 0, np.sqrt(x), 0.0)) + np.linalg.norm(0 * x)


def root(x):
    return x**0.5


def determinant(a):
    return np.linalg.det(a)


def tabulated(x, steps):
    for i in range(steps):
        x = x * TABLE[-1 - i] + 1
    return x


def reduced(x, axis, how="sum"):
    return np.sum(x.sum(axis) ** 2) if how == "sum" else x.max()


@dataclass
class Spring:
    k: float


def energy(spring):
    return spring.k**2


def both(x):
    return {"square": x * x, "copies": [x, x]}


def catching(x):
    try:
        for _ in range(3):
            x = np.sin(x)
    except ValueError:
        pass
    return x
"""
CALLS = {
    "singular": (np.array([0.0, 4.0]),),
    "root": (0.0,),
    "determinant": (np.array([[1.0, 2.0], [2.0, 4.0]]),),
    "tabulated": (2.0, 3),
    "reduced": (np.eye(2), 0),
}
WITHOUT_S2SAD = """\
import pickle, sys
sys.modules["s2sad"] = None
found = {}
for name, (text, args) in pickle.load(sys.stdin.buffer).items():
    exec(text, module := {})
    value, pullback = module[name + "_vjp"](*args)
    found[name] = value, pullback(1.0)
pickle.dump(found, sys.stdout.buffer)
"""


@pytest.fixture
def dump(tmp_path, monkeypatch, capsys):
    (file := tmp_path / "shipped_model.py").write_text(MODEL)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(name, args, *flags):
        text = args if isinstance(args, str) else repr(args).replace("array", "np.array")[1:-1]
        status = main(["dump", f"{file}:{name}", "--args", text, *flags])
        return capsys.readouterr()[bool(status)]

    run.file = file
    return run


def imports(text):
    nodes = list(ast.walk(ast.parse(text)))
    plain = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    return plain | {node.module for node in nodes if isinstance(node, ast.ImportFrom)}


def test_a_standalone_module_gives_s2sads_numbers_with_numpy_alone(dump):
    jobs = {name: (dump(name, args, "--standalone"), args) for name, args in CALLS.items()}
    assert set().union(*(imports(text) for text, _ in jobs.values())) == {"numpy"}
    command = [sys.executable, "-W", "error", "-c", WITHOUT_S2SAD]
    ran = subprocess.run(command, input=pickle.dumps(jobs), stdout=subprocess.PIPE, check=True)
    found, model = pickle.loads(ran.stdout), runpy.run_path(str(dump.file))
    assert_allclose(found["singular"][1], [0, 0.25])
    for name, args in CALLS.items():
        expected = s2sad.value_and_grad(model[name], backend="numpy")(*args)
        for ours, theirs in zip(found[name], expected):
            assert_allclose(ours, theirs, equal_nan=False)


def test_a_standalone_module_checks_the_options_that_it_was_made_for(dump):
    exec(dump("reduced", CALLS["reduced"], "--standalone"), module := {})
    for options in (1,), (0, "max"):
        with pytest.raises(ValueError, match="was made for"):
            module["reduced_vjp"](np.eye(2), *options)


def test_the_gradient_of_an_object_needs_no_s2sad(dump):
    text = dump("energy", "Spring(3.0)", "--standalone")
    exec(text, module := {})
    assert imports(text) <= {"numpy", "types"}
    assert module["energy_vjp"](module["Tangent"](k=3.0))[1](1.0).k == 6


def test_a_seed_has_the_form_of_the_value(dump):
    exec(dump("both", (3.0,), "--standalone"), module := {})
    assert module["both_vjp"](3.0)[1]({"square": 1.0, "copies": [10.0, 100.0]}) == 116


def test_dispatched_code_is_refused_by_line(dump):
    assert "in catching:  try:" in dump("catching", (1.0,), "--standalone")


@pytest.mark.parametrize("name", [*CALLS, "catching"])
def test_an_ordinary_dump_imports_only_public_names(dump, name):
    text = dump(name, CALLS.get(name, (1.0,)))
    assert {m for m in imports(text) if m.startswith("s2sad")} <= {"s2sad", "s2sad.runtime"}
    assert "= ..." not in text
    exec(text, {})
