"""Lets a function be run for a look at it, without the effects of a real call."""

from __future__ import annotations

import contextlib
import copy
import io
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from s2sad.compile.ties.watching import sparing_global_generators


def copied(arguments: Any) -> Any:
    """Copy a call's arguments. Modules, such as an `xp=np`, stay as they are."""
    return copy.deepcopy(arguments, {id(module): module for module in list(sys.modules.values())})


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Drop prints and warnings, and take back the draws from the global generators."""
    with (
        contextlib.redirect_stdout(io.StringIO()),
        sparing_global_generators(),
        warnings.catch_warnings(action="ignore"),
    ):
        yield
