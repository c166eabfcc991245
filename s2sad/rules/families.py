"""Importing this module registers the built-in rules, or arranges for them to load when needed."""

from s2sad.rules import (  # noqa: F401
    arithmetic,
    calculus,
    constants,
    creation,
    directives,
    einsum,
    elementary,
    factorisations,
    joining,
    linalg,
    mapping,
    methods,
    products,
    reductions,
    selection,
    shapes,
    statistics,
    ufunc_methods,
    writers,
)
from s2sad.rules.registry import load_with

load_with("logging", "s2sad.rules.logs")
load_with("numpy.fft", "s2sad.rules.fourier")
load_with("numpy.random", "s2sad.rules.draws")
load_with("random", "s2sad.rules.python_draws")
load_with("statistics", "s2sad.rules.stdlib")
