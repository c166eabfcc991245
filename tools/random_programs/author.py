"""Writes a random program from a seed.

Each variable keeps its shape (a number, a vector of four, a 4 by 4 matrix), so most programs run
to their end. A program uses a few features only: with all at once, none would compile as a whole.
"""

from __future__ import annotations

import random
import re

HEADER = """\
import math

import numpy as np

from random_programs.helpers import Box, checked, first_above, pairs, relax, scaled
from s2sad import checkpoint

LOW = np.float32
TABLE = np.array([0.5, -1.0, 0.25, 2.0])
SCRATCH = np.zeros(4)


"""
_START = {
    "s": "a * 0.5",
    "t": "0",
    "u": "1.5",
    "y": "np.cos(x)",
    "z": "np.zeros(4)",
    "q": "np.outer(x, TABLE)",
    "i": "1",
    "j": "n - 1",
    "picks": "np.array([2, 0, 2, 1])",
    "low": "x.astype(LOW)",
    "c": "x * (0.5 + 1j)",
    "cell": "np.array(a)",
    "items": "[a]",
    "rows": "[x * 0.5]",
    "d": "{'k': a, 'v': x + 1}",
    "box": "Box(a, x * x)",
    "last": "None",
    "turns": "0",
}
# A feature is a table of templates. In braces, `s`, `v`, `m`, `i` and `b` are expressions (a
# number, a vector, a matrix, an index, a test); capitals are places that can be assigned; `W` is
# a vector to write into; `body` and `loop` are blocks.
Templates = dict[str, str]
_CORE: Templates = {
    "S": "s; t; u; a",
    "V": "x; y; z",
    "M": "m; q",
    "W": "{V}",
    "s": "{S}; {S}; {S}; 0.5; 2; {W}[{i}]; ({s} + {s}); ({s} - {s}); ({s} * {s}); np.sin({s});"
    "math.tanh({s}); (-{S}); ({S} / (2 + {S} ** 2)); np.sum({v}); ({v} @ {v}); max({s}, {s});"
    "abs({s} + 0.137); float({S}); {v}.max(); np.mean({v}); {v}[1:].sum()",
    "v": "{W}; {W}; {W}; (TABLE * 1); ({v} + {v}); ({v} * {v}); ({s} * {v}); ({v} - {s});"
    "np.sin({v}); np.tanh({v}); np.exp(-{W} ** 2); {W}.copy(); np.cumsum({v}); (-{W});"
    "np.where({W} > 0.137, {v}, {s}); np.maximum({v}, 0.137); np.array([{s}, {S}, 1.0, {S}])",
    "m": "{M}",
    "i": "0; 2; -1; i; j; (i + j) % 4",
    "b": "{s} > 0.137; {S} < {S} + 0.137; i < j; n == 3; ({b} and {b}); (not {b})",
    "do": "{S} = {s}; {S} = {s}; {S} += {s}; {S} *= np.cos({s}); {V} = {v}; {V} = {v};"
    "{S}, {S} = {S}, {s}; i = (i + 1) % 4",
}
_FEATURES: dict[str, Templates] = {
    "branches": {
        "nest": "if {b}:{body}; if {b}:{body}\nelse:{body}; if {b}:{body}\nelif {b}:{body}",
        "s": "({s} if {b} else {s})",
        "v": "({v} if {b} else {v})",
    },
    "loops": {
        "nest": "for i in range(n):{loop}; for j in range(i, 4):{loop}; for _ in range(2):{loop};"
        "for i in reversed(range(3)):{loop}; for {S} in {v}:{loop}; for j in range(j):{loop};"
        "for j, ({S}, u) in enumerate(zip({W}, {v})):{loop}; for {V} in ({v}, {W}):{loop}",
    },
    "checkpoints": {"nest": "for i in checkpoint(range(n + 1)):{loop}"},
    "exits": {
        "nest": "while (turns := turns + 1) < 2 * n and {b}:{loop};"
        "for i in range(3):{loop}\nelse:{body}",
        "do": "if {b}:\n    return {result}",
        "leave": "if {b}:\n    break; if {b}:\n    continue",
    },
    "writes": {
        "do": "{W}[{i}] = {s}; {W}[{i}] += {s}; {W}[{i}] *= {s}; {W}[:] = {v}; {V} += {v};"
        "{V} *= np.cos({v}); {W}[1:] = {W}[:-1]; {W}[:2] -= {v}[1:3]; {W}[i:] = {s};"
        "{W}[{i}], {W}[{i}] = {W}[{i}], {s}; np.multiply({v}, 0.5, out={W}); {W}.fill({s});"
        "y[i] = y[i] + {s}; z[1:] = z[1:] - {W}[:3]",
    },
    "aliases": {
        "do": "{V} = {W}; {V}, {V} = {V}, {V}; y, z = z, y; x, y, z = y, z, x",
        "W": "{V}[::-1]; {V}[:]",
    },
    "reshapes": {
        "W": "{V}.reshape(2, 2).ravel(); np.asarray({V})",
        "v": "{v}.reshape(2, 2).T.ravel(); np.broadcast_to({s}, 4).copy(); np.roll({v}, 1);"
        "np.concatenate(({v}[:i], {v}[i:])); ({v} * {v}[i:i + 1]); np.sort({v} + TABLE)",
        "s": "({v}[:i] * {v}[:1]).sum(); np.prod({W}[j:])",
        "do": "{W}[:] = {v}[None]",
    },
    "matrices": {
        "W": "{M}[{i}]; {M}[:, {i}]; {M}.T[{i}]",
        "s": "{M}[{i}, {i}]; np.trace({m})",
        "v": "np.tanh({m} @ {v}); {m}.sum(axis=0); np.diag({m}).copy();"
        "np.linalg.solve(np.sin({m}) + 5 * np.eye(4), {v})",
        "m": "{M}; {M}.T; np.sin({m} @ {m}); ({m} * {v}); ({v}[:, None] - {m})",
        "do": "{M} = {m}; {M}[{i}, {i}] = {s}; {M}[...] = {m}; {M}[1:] += {M}[:-1]; {M}[:2] = {v};"
        "{M} -= {m}; m, q = q, m",
        "nest": "for {V} in {M}:{loop}",
    },
    "gathers": {
        "v": "{v}[picks]; {v}[[3, 3, 0, 1]]",
        "s": "{W}[{v} > 0.137].sum(); {W}[np.argmax({v} + TABLE)]",
        "do": "{W}[picks] = {v}; {W}[picks] += {v}; np.add.at({W}, picks, {v}); picks[{i}] = i;"
        "{W}[{v} > 0.137] = {s}; {W}[{v} < 0.137] *= 0.5",
    },
    "helpers": {
        "W": "scaled({V})",
        "s": "first_above({v}, {s} + 0.137); sum(pairs({W})); (lambda h: h * {S})({s});"
        "sum({s} * k for k in range(n)); max(k * {S} for k in {W})",
        "do": "relax({W}, {W}); scaled({W}, h=np.cos({s}))",
        "nest": "for {S} in pairs({W}):{body}; for i, {S} in enumerate(pairs({W})):{body}",
    },
    "lists": {
        "s": "items[-1]; items[0]; sum(items); np.sum(np.array(items) ** 2); len(items)",
        "v": "(rows[-1] * 1); np.array(rows).sum(axis=0); np.array([{s} * k for k in range(4)])",
        "do": "items.append({s}); items.append({s}); rows.append({v}); items[0] = {s};"
        "{V} = rows[-1]",
    },
    "dicts": {"S": "d['k']", "V": "d['v']", "do": "d = dict(k={s}, v={v})"},
    "objects": {
        "S": "box.k; p.k",
        "V": "box.v; p.v",
        "s": "box.step({s}); p.step(0.5)",
        "do": "box = Box({s}, {v})",
    },
    "options": {
        "do": "last = {v}; last = None; if last is not None:\n    {V} = last * {s}",
        "s": "(0 if last is None else last[{i}])",
    },
    "exceptions": {
        "nest": "try:{body}\n    {S} = checked({s}){body}\nexcept ValueError:{body};"
        "try:{body}\n    {S} = {W}[i + j]\nexcept IndexError:{body}\nfinally:{body}",
    },
    "dtypes": {
        "s": "np.float64(low[{i}]); int(3 * np.sin({s}) + 0.137); (i // 2); ({b}) * {S}",
        "v": "(low * {v}); (np.arange(4) * {s}); low.astype(float)",
        "do": "low[{i}] = {s}; low += {v}; low = np.sin(low) * 0.5; low = {v}.astype(LOW)",
    },
    "complex": {
        "s": "c[{i}].imag; abs(c[{i}] + 3j); ({s} * c.sum()).real",
        "W": "c.real",
        "v": "(c * c.conj() * {v}).real.copy(); np.exp(1j * {v}).imag.copy()",
        "do": "c[{i}] = {s}; c *= np.exp(1j * {v}); c = c[::-1] + {v}; c[1:] += 1j * c[:-1]",
    },
    "cells": {
        "s": "(cell * cell); (cell * {s}); cell[()]",
        "do": "cell[...] = {s}; cell *= np.cos({s}); cell = np.where({b}, {s}, cell)",
    },
    "effects": {
        "W": "SCRATCH",
        "s": "rng.uniform()",
        "v": "rng.normal(size=4)",
        "do": "print(i, j); print(n, {b}); SCRATCH[{i}] += {s}",
    },
}
_USUAL = ("branches", "loops", "writes", "aliases")
_RESULTS = (
    "np.sin({S}) + {S} + {V} @ TABLE + np.sum({V} * {V})",
    "s + t * u + x @ y + z @ TABLE + {s}",
    "{s} + {v} @ TABLE",
    "({S} * 1.0, {V}, {v})",
)


class _Author:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.templates: dict[str, list[str]] = {"nest": [], "leave": []}
        chosen = [f for f in _FEATURES if self.random.random() < (0.7 if f in _USUAL else 0.2)]
        for table in (_CORE, *(_FEATURES[name] for name in chosen)):
            for kind, text in table.items():
                options = [option.strip() for option in text.split(";")]
                self.templates.setdefault(kind, []).extend(options)
        self.result = self.fill(self.random.choice(_RESULTS), 1)

    def fill(self, template: str, depth: int, nesting: int = 0, in_loop: bool = False) -> str:
        def part(hole: re.Match[str]) -> str:
            if hole[1] in ("body", "loop"):
                block = self.block(nesting - 1, in_loop or hole[1] == "loop", 1, 3)
                return "".join(f"\n    {line}" for line in block)
            return self.result if hole[1] == "result" else self.expression(hole[1], depth)

        return re.sub(r"\{(\w+)\}", part, template)

    def expression(self, kind: str, depth: int) -> str:
        options = self.templates[kind]
        if depth <= 0 or self.random.random() < 0.3:
            options = [option for option in options if not re.search(r"\{[svmb]\}", option)]
        return self.fill(self.random.choice(options), depth - 1)

    def block(self, nesting: int, in_loop: bool, least: int, most: int) -> list[str]:
        lines = []
        for _ in range(self.random.randint(least, most)):
            options, chance = self.templates["do"], self.random.random()
            if nesting and chance < 0.35:
                options = self.templates["nest"] or options
            elif in_loop and chance > 0.8:
                options = self.templates["leave"] or options
            lines += self.fill(self.random.choice(options), 2, nesting, in_loop).splitlines()
        return lines


def write_function(seed: int) -> str:
    """Return the text of a function `f`, which belongs after `HEADER`."""
    author = _Author(seed)
    lines = [*author.block(3, False, 3, 6), f"return {author.result}"]
    words = set(re.findall(r"\w+", "\n".join(lines)))
    start = [f"{name} = {value}" for name, value in _START.items() if name in words]
    return "def f(x, m, a, p, n, rng):\n" + "".join(f"    {line}\n" for line in start + lines)
