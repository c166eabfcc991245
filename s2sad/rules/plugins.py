"""Finds the rules that other packages ship.

A package declares an entry point in the group `s2sad.rules`. Its name is the library that the
rules cover, and its value the module that registers them, which is imported once that library is.
"""

from __future__ import annotations

import sys
from pathlib import Path

from s2sad.rules.registry import load_with

GROUP = "s2sad.rules"


def announce_plugins() -> None:
    # Importing the standard reader takes far longer than seeing that there is nothing to read.
    listings = (
        file for folder in sys.path for file in Path(folder).glob("*-info/entry_points.txt")
    )
    if any(f"[{GROUP}]".encode() in file.read_bytes() for file in listings):
        from importlib.metadata import entry_points

        for entry in entry_points(group=GROUP):
            load_with(entry.name, entry.module)
