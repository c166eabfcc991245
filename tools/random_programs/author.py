"""Writes a random program from a seed.

Each variable keeps its shape (a number, a vector, a matrix), so most programs run to their end. A
program uses a few features only: with all at once, none would compile as a whole.
"""

from __future__ import annotations

import random
import re

from random_programs.features import CHANCES, CORE, FEATURES, RARE, RESULTS, SIGNATURE, START


class _Author:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.templates: dict[str, list[str]] = {"nest": [], "leave": []}
        chosen = [name for name in FEATURES if self.random.random() < CHANCES.get(name, RARE)]
        for table in (CORE, *(FEATURES[name] for name in chosen)):
            for kind, text in table.items():
                options = [option.strip() for option in text.split(";")]
                self.templates.setdefault(kind, []).extend(options)
        self.updated = "y"
        self.result = self.fill(self.random.choice(RESULTS), 1)

    def fill(self, template: str, depth: int, nesting: int = 0, in_loop: bool = False) -> str:
        def part(hole: re.Match[str]) -> str:
            indent, kind = hole.groups(default="")
            if kind in ("body", "loop", "function"):
                can_leave = kind == "loop" or (in_loop and kind == "body")
                block = self.block(nesting - 1, can_leave, 1, 2)
                return "".join(f"\n    {line}" for line in block)
            text = self.result if kind == "result" else self.expression(kind, depth)
            return indent + text.replace("\n", indent)

        return re.sub(r"(\n +)?\{(\w+)\}", part, template)

    def expression(self, kind: str, depth: int) -> str:
        if kind == "T":
            self.updated = self.expression("V", depth)
            return self.updated
        if kind == "L":
            return self.updated if self.random.random() < 0.7 else self.expression("V", depth)
        options = self.templates[kind]
        if depth <= 0 or self.random.random() < 0.3:
            options = [option for option in options if not re.search(r"\{[svmkb]\}", option)]
        return self.fill(self.random.choice(options or self.templates[kind]), depth - 1)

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
    lines = [*author.block(3, False, 2, 5), f"return {author.result}"]
    words = set(re.findall(r"\w+", "\n".join(lines)))
    start = [f"{name} = {value}" for name, value in START.items() if name in words]
    return SIGNATURE + "".join(f"\n    {line}" for line in start + lines) + "\n"
