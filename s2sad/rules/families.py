"""Importing this module registers the built-in rules, or arranges for them to load when needed."""

from s2sad.rules import (  # noqa: F401
    arithmetic,
    constants,
    creation,
    directives,
    elementary,
    joining,
    linalg,
    methods,
    products,
    reductions,
    selection,
    shapes,
    writers,
)
from s2sad.rules.registry import load_with

load_with("logging", "s2sad.rules.logs")
