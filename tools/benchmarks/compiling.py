"""How long does a first gradient take? Times it for functions of many statements.

    python tools/benchmarks/compiling.py [--statements 1000] [--against CHECKOUT] [STYLE ...]

Each figure is the least CPU time of a few fresh processes with an empty disk cache, from
`s2sad.grad(f)` to the first result. `--against` times another checkout too, turn and turn about.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# The argument, and the statements that are repeated. `{k}` counts them and `{c}` is a new constant.
SCALAR, ARRAY = "0.3", "np.linspace(0.1, 0.9, 8)"
STYLES = {
    "scalar chain": (SCALAR, ["y = math.sin(y) * {c} + x"]),
    "scalar formulas": (
        SCALAR,
        [
            "a{k} = x * y + {c}",
            "b{k} = math.exp(-a{k} ** 2) / (1.0 + y * y)",
            "c{k} = math.sqrt(a{k} * a{k} + {c}) - b{k}",
            "y = math.tanh(c{k} + 0.5 * y)",
        ],
    ),
    "scalar elements": (ARRAY, ["y = y * {c} + x[{k} % 8] * np.cos(x[({k} + 3) % 8])"]),
    "array chain": (ARRAY, ["y = np.tanh(y * {c} + x)"]),
    "array formulas": (
        ARRAY,
        [
            "a{k} = np.exp(-y * {c}) + x",
            "b{k} = a{k} / np.sum(a{k})",
            "c{k} = np.dot(b{k}, x) * np.maximum(y, 0.1)",
            "y = np.sqrt(c{k} ** 2 + np.mean(b{k}[1:]))",
        ],
    ),
}
TIMED = """
import time, numpy as np, s2sad, subject
x = {argument}
start = time.process_time()
gradient = s2sad.grad(subject.f)(x)
print(time.process_time() - start)
"""


def source(style: str, statements: int) -> str:
    _, block = STYLES[style]
    lines = [
        line.format(k=k, c=round(0.5 + 0.4 * k / statements, 6))
        for k in range(statements // len(block))
        for line in block
    ]
    start = "y = x[0]" if style == "scalar elements" else "y = x"
    body = "".join(f"    {line}\n" for line in [start, *lines, "return np.sum(y)"])
    return f"import math\nimport numpy as np\n\n\ndef f(x):\n{body}"


def seconds(checkout: Path, style: str, statements: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "subject.py").write_text(source(style, statements))
        settings = {"PYTHONPATH": str(checkout), "S2SAD_CACHE_DIR": str(Path(folder, "cache"))}
        command = [sys.executable, "-c", TIMED.format(argument=STYLES[style][0])]
        return float(subprocess.check_output(command, cwd=folder, env=os.environ | settings))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("styles", nargs="*")
    parser.add_argument("--statements", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--against", type=Path)
    options = parser.parse_args()
    checkouts = [ROOT, options.against] if options.against else [ROOT]
    print(f"{'':20}{'seconds':>9}" + (f"{'other':>9}{'ratio':>7}" if options.against else ""))
    for style in STYLES:
        if options.styles and not any(word in style for word in options.styles):
            continue
        rounds = [
            [seconds(checkout, style, options.statements) for checkout in checkouts]
            for _ in range(options.repeats)
        ]
        here, *others = map(min, zip(*rounds))
        compared = "".join(f"{other:9.2f}{other / here:7.2f}" for other in others)
        print(f"{style:20}{here:9.2f}{compared}", flush=True)


if __name__ == "__main__":
    main()
