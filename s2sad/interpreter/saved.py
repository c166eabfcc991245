"""Tells which files may hold values that were saved during a call."""

from __future__ import annotations

import io
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

_TICK = 0.01  # seconds by which the clock of a file system may lag
_SUFFIXES = "", ".npy", ".npz", ".mat"  # which some savers add to a name


class SavedFiles:
    """The files that a saver was given, and all that have been written since the call began."""

    def __init__(self) -> None:
        self._start = time.time()
        self._known: set[tuple[int, int]] = set()

    def add(self, given: Iterable[Any]) -> None:
        found = (_status(value, suffix) for value in given for suffix in _SUFFIXES)
        self._known.update((status.st_dev, status.st_ino) for status in found if status)

    def __contains__(self, value: Any) -> bool:
        """Tell whether a path or an open file is one of these."""
        status = _status(value) or (is_path(value) and _status(value, _SUFFIXES[-1]))
        if not status:
            return False
        is_recent = self._start - _TICK <= status.st_mtime <= time.time() + _TICK
        return is_recent or (status.st_dev, status.st_ino) in self._known


def is_path(value: Any) -> bool:
    return issubclass(type(value), str | os.PathLike)


def _status(value: Any, suffix: str = "") -> os.stat_result | None:
    with suppress(OSError, ValueError, TypeError, AttributeError):
        if is_path(value):
            return os.stat(os.fspath(value) + suffix)
        stream = vars(value).get("file") if type(value).__module__ == "tempfile" else value
        if issubclass(type(stream), io.IOBase) and not suffix:
            return os.fstat(stream.fileno())
    return None
