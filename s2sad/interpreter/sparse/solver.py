"""Solves with a sparse matrix that has been factorised, as a function of its entries."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from s2sad.interpreter.handlers import Args, Keywords, handles_instances
from s2sad.interpreter.primitives import call_general
from s2sad.interpreter.recording import Recording
from s2sad.rules.registry import General
from s2sad.runtime.arithmetic import chain


class Solver:
    """`solver(values, b, trans)` solves with SuperLU's factors, which are those of `values`.

    Its rules solve through it again, so they can themselves be differentiated.
    """

    def __init__(self, factors: Any, keys: Any) -> None:
        self.rows, self.columns = np.divmod(keys, factors.shape[0])
        self.__name__ = "a sparse solve"
        self._solve = partial(_solve, factors)

    def __call__(self, values: Any, b: Any, trans: str) -> Any:
        return self._solve(b, trans)

    def rule(self) -> General:
        def places(trans: str) -> tuple[Any, Any]:
            return (self.rows, self.columns) if trans == "N" else (self.columns, self.rows)

        def forward(values: Any, b: Any, trans: str, d_values: Any, d_b: Any, _: None) -> Any:
            x, (i, j) = self(values, b, trans), places(trans)
            d_values = np.conj(d_values) if trans == "H" else d_values
            right = d_b + np.zeros_like(x)
            np.add.at(right, i, chain(-d_values[:, None] if x.ndim == 2 else -d_values, x[j]))
            return x, self(values, right, trans)  # from d_a @ x + a @ d_x = d_b

        def reverse(values: Any, b: Any, trans: str) -> Any:
            x, (i, j) = self(values, b, trans), places(trans)

            def pullback(d_x: Any) -> Any:
                if trans == "T":
                    d_b = np.conj(self(values, np.conj(d_x), "N"))
                else:
                    d_b = self(values, d_x, "H" if trans == "N" else "N")
                terms = chain(-d_b[i], np.conj(x[j]))
                d_values = np.sum(terms, axis=1) if terms.ndim == 2 else terms
                return np.conj(d_values) if trans == "H" else d_values, d_b, None

            return x, pullback

        return General(reverse, forward, function=self)


def _solve(factors: Any, b: Any, trans: str) -> Any:
    if np.iscomplexobj(b) and factors.L.dtype.kind != "c":
        return factors.solve(b.real, trans) + 1j * factors.solve(b.imag, trans)
    return factors.solve(b, trans)


@handles_instances(Solver)
def _call(run: Recording, solver: Solver, args: Args, keywords: Keywords) -> Any:
    return call_general(run, solver.rule(), solver, args, keywords)
