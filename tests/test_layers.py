"""Imports point one way, and importing s2sad stays light."""

import ast
import pathlib
import subprocess
import sys

import s2sad

LAYERS = [
    *("errors", "failures", "options", "frozen", "recursion", "versions", "cache"),
    *("ir", "frontend", "runtime", "rules", "analysis"),
    *("specialise", "passes", "autodiff", "storing", "backends", "ties", "dispatch"),
    *("budgets", "piecewise", "compiler", "api", "__init__", "dask", "cli", "__main__"),
]


def imported_on_loading(path):
    for node in ast.parse(path.read_text()).body:
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_a_layer_imports_only_earlier_ones():
    root, wrong = pathlib.Path(s2sad.__file__).parent, []
    for path in root.rglob("*.py"):
        layer = path.relative_to(root).parts[0].removesuffix(".py")
        for name in imported_on_loading(path):
            package, target, *_ = f"{name}.".split(".")
            if package == "s2sad" and target not in LAYERS[: LAYERS.index(layer) + 1]:
                wrong.append(f"{path.relative_to(root)} imports {name}")
    assert wrong == []


def test_heavy_libraries_wait_until_they_are_needed():
    code = "import sys, s2sad; print({'scipy', 'llvmlite', 'astor', 'onnx'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
