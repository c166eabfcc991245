"""Switches that the environment sets."""

import os


def enabled(optimisation: str) -> bool:
    """Tell whether `S2SAD_DISABLE`, a list of names with commas, leaves an optimisation on."""
    return optimisation not in os.environ.get("S2SAD_DISABLE", "").replace(" ", "").split(",")
