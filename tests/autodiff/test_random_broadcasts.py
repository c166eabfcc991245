"""Random programs, called in turn on small sizes at which they broadcast in different ways."""

import random
import runpy

import numpy as np
import pytest
from numpy.testing import assert_allclose

import s2sad

STATEMENTS = [
    "{u} = np.sin({u} * {v})",
    "{u} = {v}[{cut}] + {w}",
    "{u} = {v}[{cut}] * {w}[{cut}]",
    "{u} = np.concatenate([{v}[{cut}], {w}[{cut}]])",
    "{u} = np.roll({v}, k) * {w}",
    "{u} = np.zeros({count}) + {v}",
    "{u} = {v}[{v} > 0.9] * {w}",
    "{u} = np.where({v} > 0.9, {w}, {u})",
    "{u} = np.sin(A @ {v})",
    "{u} = (A * {v}).sum(axis={axis})",
    "{u} = np.sin({v}.reshape({count}, -1) * {w}).ravel()",
    "{u} = np.stack([{v}, {w}]).prod(axis=0)",
    "{u} = np.broadcast_to({v}, {w}.shape) * 0.5",
    "{u} = {v}.copy(); {u}[{cut}] = {w} * 0.5",
    "{u} = {v}.copy(); {u}[{cut}] += np.sin({w})",
    "A = np.sin(A + {v}[:, None])",
    "A = A[{cut}].T * {v}",
    "A = A - 0.5 * A.sum(axis={axis}, keepdims=True)",
    "A = ({v}[:, None, None] * A @ ({w}[:, None, None] * A.T)).sum(axis=0) * 0.1",
    "total += np.sum(np.sin({u} * {v}))",
]
HEADERS = ["for i in range({count}):", "if k > 1:", "if len({u}) == len({v}):", "if len({u}) % 2:"]
CUTS = [":", ":", "1:", ":-1", ":1", ":2", "k:", ":k", "::2", "i:", "i : i + 2", ": len(x) // 2"]
COUNTS = ["k", "2", "len(x)", "len(y) - 1"]


def program(rng):
    def filled(template):
        u, v, w = rng.choices("xyz", k=3)
        text = template.format(u=u, v=v, w=w, cut="@@", count="##", axis=rng.randrange(2))
        while "@@" in text or "##" in text:
            text = text.replace("@@", rng.choice(CUTS), 1).replace("##", rng.choice(COUNTS), 1)
        return text

    lines = ["total, i = 0.0, 0"]
    for _ in range(rng.randint(1, 4)):
        if rng.random() < 0.35:
            lines.append(filled(rng.choice(HEADERS)))
            lines += [
                f"    {filled(each)}" for each in rng.choices(STATEMENTS, k=rng.randint(1, 2))
            ]
        else:
            lines.append(filled(rng.choice(STATEMENTS)))
    lines.append("return total + " + " + ".join(f"np.sum(np.sin({v}))" for v in "xyzA"))
    return "import numpy as np\n\ndef f(x, y, z, A, k):\n" + "".join(f"    {s}\n" for s in lines)


def valid_calls(f, rng):
    numbers = np.random.default_rng(rng.randrange(2**32))
    for _ in range(60):
        usual = rng.randint(2, 4)
        n, m, p, q, r = rng.choices([usual, 1, usual - 1, 0], weights=[8, 5, 2, 0.5], k=5)
        arrays = [numbers.uniform(0.5, 1.5, shape) for shape in (n, m, p, (q, r))]
        try:
            f(*arrays, k := rng.randint(-1, 3))
        except ValueError:
            continue
        yield arrays, k, [numbers.normal(size=array.shape) for array in arrays]


@pytest.mark.parametrize("seed", range(25))
def test_every_call_gets_its_gradient_and_a_dump_is_right_or_raises(seed, tmp_path):
    rng = random.Random(seed)
    (path := tmp_path / "program.py").write_text(text := program(rng))
    f, dumped = runpy.run_path(str(path))["f"], {}
    gradient = s2sad.grad(f, wrt=(0, 1, 2, 3), backend="numpy")
    for count, (arrays, k, steps) in enumerate(valid_calls(f, rng)):
        dumped or exec(gradient.source(*arrays, k), dumped)
        found = [gradient(*arrays, k)]
        try:
            found.append(dumped["f_vjp"](*arrays, k)[1](1.0))
        except s2sad.DifferentiationError as error:
            assert count and "other shapes" in str(error), text
        ahead, behind = (f(*(a + h * s for a, s in zip(arrays, steps)), k) for h in (1e-7, -1e-7))
        for gradients in found:
            assert [g.shape for g in gradients] == [a.shape for a in arrays], text
            slope = sum(np.sum(g * step) for g, step in zip(gradients, steps))
            assert_allclose(slope, (ahead - behind) / 2e-7, rtol=1e-4, atol=1e-5, err_msg=text)
