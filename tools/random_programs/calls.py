"""The calls that one gradient function is given in turn: their sizes, layouts and globals."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from random_programs import helpers

LENGTHS = {4: 50, 6: 8, 7: 4, 10: 10, 38: 8, 70: 6, 75: 3, 340: 4, 1030: 4, 120_002: 1}  # weights
LARGEST_ORDER = 340  # of the square matrix, which a longer call gives four rows
FILLER = 0.625  # of the memory around an argument
View = Callable[[np.ndarray], np.ndarray]
# For each layout: the shape of the memory that holds an array of some shape, and the array in it.
LAYOUTS: dict[str, tuple[Callable[..., tuple[int, ...]], View]] = {
    "dense": (lambda *shape: shape, lambda memory: memory),
    "Fortran": (lambda *shape: shape[::-1], lambda memory: memory.T),
    "reversed": (lambda *shape: shape, lambda memory: memory[::-1]),
    "mirrored": (lambda *shape: shape, lambda memory: memory[..., ::-1]),
    "block": (lambda *shape: (*shape[:-1], shape[-1] + 3), lambda memory: memory[..., 1:-2]),
    "spaced": (lambda *shape: (*shape, 3), lambda memory: memory[..., 1]),
    "subclass": (lambda *shape: shape, lambda memory: memory.view(helpers.Labelled)),
}
_LAYOUT_WEIGHTS = 10, 4, 3, 2, 4, 3, 0.3
# Each global, with its usual value and the one to which a call may find it changed.
GLOBALS = {
    "RATE": (0.75, -0.5),
    "POWER": (2, 3),
    "IS_DAMPED": (False, True),
    "squash": (np.tanh, helpers.soft_sign),
    "Settings.rate": (0.5, 1.25),
    "Settings.shape": (staticmethod(helpers.halve), staticmethod(helpers.soft_sign)),
    "Law.apply": (staticmethod(helpers.halve), staticmethod(helpers.soft_sign)),
    "OPTIONS.rate": (0.5, -0.25),
    "OPTIONS.order": (1, 2),
    "TABLE": (1.0, -0.75),  # a factor
}


@dataclass(frozen=True)
class Call:
    """One call of a program. `x`, `m`, `w` and `v` name the layouts of the arrays."""

    point: int  # the seed of the arguments' values
    n: int = 3
    length: int = 4
    width: int = 3
    dtype: str = "float64"
    x: str = "dense"
    m: str = "dense"
    w: str = "dense"
    v: str = "dense"
    changed: tuple[str, ...] = ()

    def __str__(self) -> str:
        unusual = (f.name for f in fields(self) if getattr(self, f.name) != f.default)
        return f"Call({', '.join(f'{name}={getattr(self, name)!r}' for name in unusual)})"

    def simpler(self) -> Iterator[Call]:
        """Yield the calls that are usual in one more way."""
        for field in fields(self)[1:]:
            if getattr(self, field.name) != field.default:
                yield replace(self, **{field.name: field.default})

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        order = self.length if self.length <= LARGEST_ORDER else 4
        return [(self.length,), (order, order), (self.length, self.width), (self.length,)]

    def draw_numbers(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a point and a direction, which hold what the arguments hold, end to end."""
        count = 2 + sum(map(np.prod, self.shapes))
        numbers = np.random.default_rng(self.point).uniform(-1, 1, (2, count))
        point, direction = numbers.astype(self.dtype).astype(float)
        return point, direction

    def arguments(self, numbers: np.ndarray) -> tuple[tuple[Any, ...], list[np.ndarray]]:
        """Return the differentiated arguments, and the memory in which their arrays lie."""
        arrays, memories, start = [], [], 2
        for shape, layout in zip(self.shapes, (self.x, self.m, self.w, self.v)):
            outer, view = LAYOUTS[layout]
            memories.append(np.full(outer(*shape), FILLER, self.dtype))
            arrays.append(array := view(memories[-1]))
            array[...] = numbers[start : (start := start + array.size)].reshape(shape)
        x, m, w, v = arrays
        return (x, m, w, float(numbers[0]), helpers.Box(float(numbers[1]), v)), memories

    def set_globals(self, names: dict[str, Any]) -> None:
        """Arrays are written in place while their length holds, and are rebound otherwise."""
        values = {name: both[name in self.changed] for name, both in GLOBALS.items()}
        steps, factor = np.arange(self.length), values.pop("TABLE")
        arrays = {
            "TABLE": factor * np.array([0.5, -1.0, 0.25, 2.0])[steps % 4],
            "PICKS": (3 * (steps // 2) + 2) % self.length,
            "SCRATCH": np.full(self.length, 0.25),
        }
        for name, array in arrays.items():
            if len(names.get(name, ())) == self.length:
                names[name][:] = array
            else:
                names[name] = array
        for name, value in values.items():
            owner, _, member = name.rpartition(".")
            holder = getattr(helpers, owner) if owner else names
            if isinstance(holder, dict):
                holder[member] = value
            else:
                setattr(holder, member, value)


def draw_calls(seed: int) -> list[Call]:
    """Draw three calls. Each differs from the one before in a few ways, since a change that one
    guard notices would hide another that none does.
    """
    draws = random.Random(f"calls {seed}")

    def layout() -> str:
        return draws.choices(list(LAYOUTS), _LAYOUT_WEIGHTS)[0]

    changes: dict[str, tuple[float, Callable[[], Any]]] = {
        "n": (0.6, lambda: draws.choice([1, 2, 2, 3, 3])),
        "length": (0.4, lambda: draws.choices(list(LENGTHS), list(LENGTHS.values()))[0]),
        "width": (0.6, lambda: draws.choice([1, 1, 2, 3, 5])),
        "dtype": (0.02, lambda: draws.choice(["float32", "float64"])),
        "changed": (0.6, lambda: tuple(draws.sample(list(GLOBALS), draws.randint(1, 3)))),
        **dict.fromkeys("xmwv", (0.4, layout)),
    }
    call, calls = Call(0, dtype="float32" if draws.random() < 0.1 else "float64"), []
    for k in range(3):
        new = {name: draw() for name, (chance, draw) in changes.items() if draws.random() < chance}
        calls.append(call := replace(call, point=3 * seed + k, **new))
    return calls
